//! DLPack against NumPy and JAX, in a Python process that loads `tests/dlpack-bridge`.

use std::path::Path;

use crate::support::{clean, install, run};

/// Runs the function of dlpack_peer.py that has the test's name.
#[track_caller]
fn in_python() {
    install("cpu");
    let test = std::thread::current().name().unwrap().rsplit("::").next().unwrap().to_owned();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("servers/dlpack_peer.py");
    let bridge = crate::support::built_library("pjrt_dlpack_bridge");
    let mut python = clean(super::harness::installed("jax-0.10.2/bin/python"));
    let ran = run(python.env("JAX_PLATFORMS", "cpu").arg(script).arg(bridge).arg(test)).exits(0);
    assert_eq!(ran.stdout, "passed\n");
}

#[test]
fn numpy_arrays_become_buffers_in_place() {
    in_python();
}

#[test]
fn buffers_become_numpy_arrays_in_place() {
    in_python();
}

#[test]
fn awkward_numpy_arrays_are_copied_or_refused() {
    in_python();
}

#[test]
fn jax_agrees_on_the_types_that_numpy_lacks() {
    in_python();
}

#[test]
fn python_may_exit_while_memory_is_shared() {
    in_python();
}

#[test]
fn python_may_exit_while_a_deleter_waits_for_it() {
    in_python();
}
