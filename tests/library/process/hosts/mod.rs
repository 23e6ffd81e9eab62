//! The library inside other hosts than a Rust executable. `.ci/hosts` builds those and runs these.

mod extension;

use std::path::{Path, PathBuf};

use crate::support::{STAND_IN, assert_contains, built_library, clean, install, run, with_stand_in};

/// One of the things that `.ci/hosts` has built.
fn built(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/hosts").join(name);
    assert!(path.exists(), "{} is missing: run .ci/hosts", path.display());
    path
}

/// Runs a case of copies.py in so many processes, with this workspace's copy and another.
#[track_caller]
fn always_holds(case: &str, plugin: &str, other: &str, runs: usize) {
    install(plugin);
    // The interpreter itself, since a launcher in its place can take longer than a case.
    let python = run(clean("python3").args(["-c", "import sys; print(end=sys.executable)"])).exits(0).stdout;
    let run_one = |number: usize| {
        let mut python = clean(&python);
        python.args(["-S", concat!(env!("CARGO_MANIFEST_DIR"), "/process/hosts/copies.py"), case, plugin]);
        run(python.arg(number.to_string()).args([built_library("pjrt_host_library"), built(other)]))
    };
    let failed: Vec<_> = (0..runs).map(run_one).filter(|ran| !ran.status.success()).collect();
    if let Some(first) = failed.first() {
        panic!("{} of {runs} runs failed, the first with {}:\n{}", failed.len(), first.status, first.stderr);
    }
}

macro_rules! cases {
    ($module:ident: $within:expr, $plugin:expr, $($case:ident $other:literal $runs:literal,)*) => {
        mod $module {$(
            #[test]
            fn $case() {
                $within(|| super::always_holds(stringify!($case), $plugin, $other, $runs));
            }
        )*}
    };
}

cases! { cpu: (|body: fn()| body()), "cpu",
    load_together "second.so" 100,
    call_the_others_handler "second.so" 100,
    register_together "second.so" 100,
    fork_and_use_the_other "second.so" 100,
    return_while_busy "second.so" 100,
    install_a_handler_during_a_load "second.so" 100,
    close_a_copy "second.so" 100,
    exit_from_a_thread "second.so" 100,
    exit_from_two_threads "second.so" 100,
    fail_in_the_others_handler "second.so" 10,
    sum_together "second.so" 10,
    work_beside_the_release "released.so" 10,
}

// libtpu 0.0.19 takes no handlers, and so nor does its stand-in.
cases! { stand_in: super::with_stand_in, super::STAND_IN,
    load_together "second.so" 500,
    fork_and_use_the_other "second.so" 100,
    return_while_busy "second.so" 100,
    install_a_handler_during_a_load "second.so" 100,
    close_a_copy "second.so" 100,
    exit_from_a_thread "second.so" 100,
    work_beside_the_release "released.so" 10,
}

#[test]
fn a_static_executable_is_refused_with_the_reason() {
    install("cpu");
    for _ in 0..100 {
        assert_contains(
            run(&mut clean(built("static"))).exits(1).stderr,
            &["linked statically", "crt-static"],
        );
    }
}
