//! The profiler's files and faults.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use pjrt::ext::ProfileOptions;
use pjrt::{Code, ErrorKind};

use super::*;
use crate::support::{Fake, assert_error, eventually, scratch};

fn start(faults: &[&str]) -> (Fake, Plugin) {
    let fake = Fake::new(faults);
    let plugin = fake.load().unwrap();
    (fake, plugin)
}

fn record(plugin: &Plugin, options: &ProfileOptions) -> pjrt::Result<pjrt::ext::Profile> {
    plugin.profile_with(options)?.finish()
}

#[test]
fn sweep() {
    crate::raw::sweep::sweep(|plugin| {
        let logs = scratch();
        let mut profiler = plugin.profile(logs.path())?;
        assert!(has(profiler.drain()?.as_bytes(), "/host:fake"));
        let finished = profiler.finish();
        assert_eq!(files(logs.path()).len(), usize::from(finished.is_ok()));
        finished.map(drop)
    });
}

#[test]
fn each_profile_is_a_run_of_its_own_unless_named() {
    let ((_fake, plugin), logs) = (start(&[]), scratch());
    let runs = logs.path().join("plugins/profile");
    let profile = record(&plugin, &ProfileOptions::new()).unwrap();
    assert_eq!(profile.path(), None);
    let [first, second] = [(); 2].map(|()| profile.save(logs.path()).unwrap());
    let run = |path: &Path| path.parent().unwrap().strip_prefix(&runs).unwrap().to_str().unwrap().to_owned();
    assert_eq!((run(&first).len(), run(&second)), ("2025_01_31_23_59_59".len(), run(&first) + "_2"));
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    assert!(first.ends_with(format!("{}.xplane.pb", host.trim_end())));

    let named = ProfileOptions::new().log_dir(logs.path()).run("step 1");
    for host in ["a", "b", "a"] {
        record(&plugin, &named.clone().host_name(host)).unwrap();
    }
    assert_eq!(
        files(&runs.join("step 1")),
        ["a", "b"].map(|host| runs.join(format!("step 1/{host}.xplane.pb")))
    );
}

#[test]
fn bad_options_are_refused_at_the_start() {
    let ((fake, plugin), logs) = (start(&[]), scratch());
    let options = ProfileOptions::new().log_dir(logs.path());
    for name in ["", "..", "a/b", "a\0", &"a".repeat(201)] {
        assert_error(
            plugin.profile_with(&options.clone().run(name)),
            ErrorKind::InvalidArgument,
            &["cannot name"],
        );
        assert_error(plugin.profile_with(&options.clone().host_name(name)), ErrorKind::InvalidArgument, &[]);
    }
    // SAFETY: the fake ignores its settings.
    let options = unsafe { options.setting("rate", 0.5) };
    assert_error(plugin.profile_with(&options), ErrorKind::InvalidArgument, &["rate"]);
    std::fs::write(logs.path().join("file"), "").unwrap();
    assert_error(plugin.profile(logs.path().join("file")), ErrorKind::Io, &["cannot create"]);
    assert_eq!(fake.count("alive"), 0);
}

#[test]
fn a_failed_write_leaves_no_file() {
    let ((_fake, plugin), logs) = (start(&[]), scratch());
    std::fs::create_dir_all(logs.path().join("plugins/profile/run/host.xplane.pb")).unwrap();
    let options = ProfileOptions::new().log_dir(logs.path()).run("run").host_name("host");
    assert_error(record(&plugin, &options), ErrorKind::Io, &["cannot write", "host.xplane.pb"]);
    drop(plugin.profile_with(&options).unwrap());
    assert!(files(logs.path()).is_empty());
}

#[test]
fn both_ways_of_handing_over_the_data_work() {
    for faults in [&["unterminated"], &["quirk profile copies"]] {
        let profile = record(&start(faults).1, &ProfileOptions::new()).unwrap();
        // The plugin's plane, and then at once the next field.
        assert!(profile.as_bytes().starts_with(b"\n\x0c\x12\n/host:fake\n"), "{faults:?}");
    }
}

#[test]
fn faults_are_errors() {
    for (fault, kind, words) in [
        ("extensions none", ErrorKind::Unsupported, "no Profiler extension"),
        ("quirk profile no-table", ErrorKind::Misbehaved, "without a table"),
        ("quirk profile garbage", ErrorKind::Misbehaved, "not a profile"),
        ("table ends-before PLUGIN_Profiler_Create", ErrorKind::Unsupported, "has no PLUGIN_Profiler_"),
        ("table ends-before PLUGIN_Profiler_Consume", ErrorKind::Unsupported, "no PLUGIN_Profiler_Consume"),
        ("null-slot PLUGIN_Profiler_Destroy", ErrorKind::Unsupported, "no PLUGIN_Profiler_Destroy"),
        ("null-slot PLUGIN_Profiler_ConsumeResult_Destroy", ErrorKind::Unsupported, "ConsumeResult_Destroy"),
        ("reply PLUGIN_Profiler_Create null", ErrorKind::Misbehaved, "a null handle"),
        ("reply PLUGIN_Profiler_Consume null", ErrorKind::Misbehaved, "a null handle"),
        ("reply PLUGIN_Profiler_Serialize null", ErrorKind::Misbehaved, "a null pointer"),
        ("reply PLUGIN_Profiler_CollectData huge", ErrorKind::Misbehaved, "an impossible length"),
        (
            "fail PLUGIN_Profiler_Start 14",
            ErrorKind::Plugin,
            "Start failed with UNAVAILABLE: fake plugin: told to",
        ),
    ] {
        let (fake, plugin) = start(&[fault]);
        let profiler = plugin.profile_with(&ProfileOptions::new());
        assert_error(profiler.and_then(|mut it| it.drain().and_then(|_| it.finish())), kind, &[words]);
        assert_eq!(fake.count("alive"), 0, "{fault}");
    }
    let (fake, plugin) = start(&[
        "fail PLUGIN_Profiler_Stop 14",
        "errors code-fails",
        "reply PLUGIN_Profiler_Error_Message huge",
    ]);
    let error = assert_error(record(&plugin, &ProfileOptions::new()), ErrorKind::Plugin, &["gave no reason"]);
    assert_eq!((error.code(), fake.count("alive")), (Some(Code::UNKNOWN), 0));
}

#[test]
fn two_plugins_are_profiled_at_once() {
    let both = [start(&[]), start(&[])];
    let profilers = both.each_ref().map(|(_, plugin)| plugin.profile_with(&ProfileOptions::new()).unwrap());
    assert!(profilers.into_iter().all(|profiler| has(profiler.finish().unwrap().as_bytes(), "/host:fake")));
}

#[test]
fn it_is_not_stopped_on_the_plugins_thread() {
    struct Finisher(Mutex<Option<pjrt::ext::Profiler>>, mpsc::Sender<pjrt::Result<pjrt::ext::Profile>>);
    impl Wake for Finisher {
        fn wake(self: Arc<Self>) {
            self.1.send(self.0.lock().unwrap().take().unwrap().finish()).unwrap();
        }
    }
    let ((fake, plugin), logs) = (start(&["hold-events"]), scratch());
    let ((finished, outcome), (stopped, stopper)) = (mpsc::channel(), mpsc::channel());
    let waker = Waker::from(Arc::new(Finisher(Mutex::new(plugin.profile(logs.path()).ok()), finished)));
    let mut event = plugin.client().build().unwrap().scalar(0).unwrap().ready().unwrap();
    assert!(Pin::new(&mut event).poll(&mut Context::from_waker(&waker)).is_pending());
    fake.during("PLUGIN_Profiler_Stop", move || stopped.send(std::thread::current().id()).unwrap());
    fake.release_events();
    assert_error(outcome.recv().unwrap(), ErrorKind::Busy, &["plugin's own threads"]);
    assert_ne!(stopper.recv().unwrap(), std::thread::current().id());
    eventually("the file is written", || {
        files(logs.path()).iter().any(|path| path.extension().unwrap() == "pb")
    });
}
