//! Profiling libtpu's compiler, which needs no hardware.

use std::sync::atomic::{AtomicBool, Ordering};

use pjrt::ErrorKind;
use pjrt::ext::{HostDetail, ProfileOptions, TpuTraceMode};

use super::*;
use crate::support::{assert_error, in_child, scratch};

/// The span of a whole compilation.
pub const SPAN: &str = "TpuCompiler::Compile";

pub fn check(libtpu: &str) {
    in_child(&[libtpu], || {
        let (topology, logs) = (slice(libtpu), scratch());
        let plugin = topology.plugin();
        let profiler = plugin.profile(logs.path()).unwrap();
        assert_error(plugin.profile(logs.path()), ErrorKind::Busy, &["being profiled", "Finish or drop"]);
        compile(&topology, "matmul.mlir");
        let profile = std::thread::spawn(|| profiler.finish()).join().unwrap().unwrap();
        assert!(has(profile.as_bytes(), "/host:CPU") && has(profile.as_bytes(), SPAN));
        assert_eq!(files(logs.path()), [profile.path().unwrap()]);
        assert_eq!(std::fs::read(profile.path().unwrap()).unwrap(), profile.as_bytes());

        let record = |options: ProfileOptions| {
            let profiler = plugin.profile_with(&options).unwrap();
            compile(&topology, "matmul.mlir");
            profiler.finish().unwrap().as_bytes().to_vec()
        };
        let [off, low, high] = [HostDetail::Off, HostDetail::Low, HostDetail::High]
            .map(|detail| has(&record(ProfileOptions::new().host_detail(detail).devices(false)), SPAN));
        // The oldest ignores its options.
        assert_eq!([off, low, high], [libtpu == LIBTPUS[0], true, true]);

        for mode in [
            TpuTraceMode::OnlyHost,
            TpuTraceMode::OnlyXla,
            TpuTraceMode::Compute,
            TpuTraceMode::ComputeAndSync,
        ] {
            assert!(has(&record(ProfileOptions::new().tpu_trace_mode(mode)), SPAN), "{mode:?}");
        }
        if libtpu == NEWEST {
            // SAFETY: this version checks the type.
            let options = unsafe { ProfileOptions::new().setting("tpu_num_chips_to_profile_per_task", true) };
            assert_error(plugin.profile_with(&options), ErrorKind::InvalidArgument, &["Invalid value type"]);
        }

        drop(plugin.profile_with(&ProfileOptions::new()).unwrap());
        let mut profiler = plugin.profile(logs.path()).unwrap();
        compile(&topology, "matmul.mlir");
        if libtpu == NEWEST {
            assert!(has(profiler.drain().unwrap().as_bytes(), SPAN));
            assert!(!has(profiler.drain().unwrap().as_bytes(), SPAN));
        } else {
            assert_error(profiler.drain(), ErrorKind::Unsupported, &["no PLUGIN_Profiler_Consume"]);
        }
        drop(profiler);
        assert_eq!((files(logs.path()).len(), pjrt::stats().others), (2, 0));
    });
}

#[test]
fn libtpu_0_0_1() {
    check(LIBTPUS[0]);
}

#[test]
fn libtpu_0_0_19() {
    check(LIBTPUS[1]);
}

#[test]
fn libtpu_0_0_55() {
    check(LIBTPUS[2]);
}

#[test]
fn profilers_come_and_go_while_other_threads_compile() {
    in_child(&LIBTPUS, || {
        for topology in LIBTPUS.map(slice) {
            let done = AtomicBool::new(false);
            let profile = || match topology.plugin().profile_with(&ProfileOptions::new()) {
                Ok(mut profiler) => {
                    drop(profiler.drain());
                    assert!(has(profiler.finish().unwrap().as_bytes(), "profile_start_time"));
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Busy, "{error}"),
            };
            std::thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| {
                        while !done.load(Ordering::SeqCst) {
                            profile();
                            std::thread::sleep(std::time::Duration::from_millis(1));
                        }
                    });
                }
                let compiler =
                    scope.spawn(|| (0..3).for_each(|_| drop(compile(&topology, "matmul.mlir")))).join();
                done.store(true, Ordering::SeqCst);
                compiler.unwrap();
            });
        }
        assert_eq!(pjrt::stats().others, 0);
    });
}

#[test]
fn a_forked_child_neither_stops_nor_writes() {
    in_child(&[NEWEST], || {
        let (topology, logs) = (slice(NEWEST), scratch());
        let mut profiler = topology.plugin().profile(logs.path()).unwrap();
        // SAFETY: under `in_child` the only other threads are the harness's, which waits, and the plugin's.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            let errors = [profiler.drain().err(), topology.plugin().profile(logs.path()).err()];
            drop(profiler);
            let refused =
                errors.iter().all(|error| error.as_ref().is_some_and(|it| it.kind() == ErrorKind::Forked));
            std::process::exit(i32::from(!refused));
        }
        let mut status = 1;
        // SAFETY: `status` is a live integer.
        assert_eq!((unsafe { libc::waitpid(pid, &mut status, 0) }, status), (pid, 0));
        assert!(files(logs.path()).is_empty());
        compile(&topology, "matmul.mlir");
        assert!(has(profiler.finish().unwrap().as_bytes(), SPAN));
    });
}

#[test]
fn the_process_may_end_while_it_records() {
    in_child_for_each_libtpu(|libtpu| {
        let topology = slice(libtpu);
        std::mem::forget(topology.plugin().profile_with(&ProfileOptions::new()).unwrap());
        compile(&topology, "matmul.mlir");
        assert_error(topology.plugin().profile_with(&ProfileOptions::new()), ErrorKind::Busy, &[]);
    });
}
