//! The extensions that the real CPU plugin lacks.

use pjrt::ErrorKind;

use super::*;
use crate::support::{assert_error, cpu, scratch};

#[test]
fn the_cpu_plugin_has_no_abi_versions() {
    let client = cpu().client().build().unwrap();
    assert_error(client.runtime_abi(), ErrorKind::Unsupported, &["no AbiVersion extension"]);
    assert_error(
        client.compile(IDENTITY).unwrap().abi(),
        ErrorKind::Unsupported,
        &["no AbiVersion extension"],
    );
}

#[test]
fn the_cpu_plugin_lists_the_extension_and_has_no_compiler() {
    let topology = cpu().client().build().unwrap().topology().unwrap();
    let refused = topology.compile_in_phases(IDENTITY, &CompileOptions::new());
    assert_error(refused, ErrorKind::Unsupported, &["no PJRT_PhaseCompile_Get_Compiler", "libtpu 0.0.55"]);
}

#[test]
fn the_cpu_plugin_has_no_profiler() {
    let logs = scratch();
    assert_error(cpu().profile(logs.path()), ErrorKind::Unsupported, &["no Profiler extension", "libtpu"]);
    assert_eq!(std::fs::read_dir(logs.path()).unwrap().count(), 0);
}
