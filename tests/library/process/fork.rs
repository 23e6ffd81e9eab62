//! Real plugins abort, hang or segfault in a forked child, so the library never calls them there.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::Duration;

use pjrt::{Client, ErrorKind, PluginSource};

use crate::support::{assert_error, in_child};

/// The child runs `body` and then `exit`, with the plugins' exit handlers. The parent gets `kept` back.
pub fn in_fork<T>(kept: T, body: impl FnOnce(T)) -> T {
    // SAFETY: under `in_child` the only other threads are the harness's, which waits, and the plugins'.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        // SAFETY: it takes only a number. It turns a hang into a failure.
        unsafe { libc::alarm(60) };
        std::process::exit(if catch_unwind(AssertUnwindSafe(|| body(kept))).is_ok() { 42 } else { 1 });
    }
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    let status = ExitStatus::from_raw(status);
    assert_eq!(status.code(), Some(42), "{status}");
    kept
}

#[track_caller]
pub fn assert_forked<T: std::fmt::Debug>(result: pjrt::Result<T>) {
    assert_error(result, ErrorKind::Forked, &["was forked", "fresh process"]);
}

#[test]
fn a_task_is_an_error_in_the_child() {
    in_child(&["cpu"], || {
        let executable = Client::cpu().unwrap().compile("func.func @main() { return }").unwrap();
        let (release, held) = std::sync::mpsc::channel();
        let tasks =
            [executable.schedule(move |_| Ok(held.recv().is_ok())), executable.schedule(|_| Ok(true))];
        let tasks = in_fork(tasks, |[running, waiting]| {
            assert_forked(running.wait());
            assert_forked(pollster::block_on(waiting));
            assert_forked(executable.run_async(None::<pjrt::Buffer>).wait());
        });
        release.send(()).unwrap();
        assert!(tasks.into_iter().all(|task| task.wait().unwrap()));
    });
}

#[test]
fn a_cpu_client_is_an_error_in_the_child_and_harmless_to_drop() {
    in_child(&["cpu"], || {
        let client = in_fork(Client::cpu().unwrap(), |client| {
            assert_forked(Client::cpu());
            assert_forked(PluginSource::all());
            assert_forked(client.plugin().client().build());
            assert_forked(client.plugin().attributes());
            assert_forked(client.topology());
            assert_forked(client.default_device_assignment(1, 1));
            assert_forked(client.devices()[0].memory_stats());
            assert_eq!(client.devices()[3].kind(), "cpu");
            drop(client);
            assert_eq!(pjrt::stats().live_handles(), 0);
        });
        assert_eq!(client.topology().unwrap().devices().len(), 4);
    });
}

#[test]
fn forking_before_any_load_is_fine() {
    in_child(&["cpu"], || {
        let source = in_fork(PluginSource::find("cpu").unwrap(), |source| {
            assert_eq!(source.load().unwrap().client().build().unwrap().devices().len(), 4);
        });
        assert_eq!(source.load().unwrap().client().build().unwrap().devices().len(), 4);
    });
}

/// No plugin is loaded, and no server is needed: opening connects to nothing.
#[cfg(feature = "stores")]
#[test]
fn a_store_or_a_job_is_an_error_in_the_child_and_harmless_to_drop() {
    in_child(&[], || {
        let stores = ["memory://", "redis://127.0.0.1:1", "etcd://127.0.0.1:1"]
            .map(|url| pjrt::kv::open_with_timeout(url, Duration::ZERO).unwrap());
        let job = pjrt::Job::builder().node(0, 1).join().unwrap();
        let (_, job) = in_fork((stores, job), |(stores, job)| {
            for store in stores.iter().chain([job.store()]) {
                assert_error(store.try_get("key"), ErrorKind::Forked, &["was forked"]);
            }
            assert_error(job.barrier("step", Duration::ZERO), ErrorKind::Forked, &["was forked"]);
            pjrt::kv::open("memory://").unwrap().put("key", b"").unwrap();
        });
        job.barrier("step", Duration::ZERO).unwrap();
    });
}

/// Capturing a backtrace takes a lock, which the child can inherit held.
#[test]
fn making_an_error_in_the_child_takes_no_lock() {
    in_child(&["cpu"], || {
        in_fork(Client::cpu().unwrap(), |client| {
            let error = client.default_device_assignment(0, 0).unwrap_err();
            assert_eq!(error.backtrace().status(), std::backtrace::BacktraceStatus::Disabled);
        });
    });
}
