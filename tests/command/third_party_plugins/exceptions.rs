//! A plugin that throws C++ exceptions.

use library_tests::plugin::third_party::exceptions::*;

use crate::support::{assert_contains, example, pjrt, run, scratch};

#[test]
fn the_readmes_program_and_the_check_survive_one_at_each_step() {
    let folder = scratch();
    let library = throwing(folder.path(), &[]);
    let readme = |place| {
        let plugins = format!("cpu:{}", library.display());
        run(example("readme").env("PJRT_NAMES_AND_LIBRARY_PATHS", plugins).env("THROW_IN", place))
    };
    for place in ["", "PJRT_Buffer_Destroy"] {
        assert_eq!(readme(place).exits(0).stdout, "[2.0, 4.0] on CpuDevice(id=0)\n");
    }
    for place in
        ["GetPjrtApi", "PJRT_Plugin_Initialize", "PJRT_Client_Create", "PJRT_LoadedExecutable_Execute"]
    {
        let thrown = format!("{place} threw a C++ exception: the firmware is too old");
        assert_contains(readme(place).exits(1).stderr, &[&thrown]);
        let mut check = pjrt(&["check", "--json", "executable.run", "--plugin"]);
        let report = run(check.arg(&library).env("THROW_IN", place)).exits(1).json();
        assert_eq!(report["counts"]["crash"], 0);
        assert_contains(report, &[&thrown]);
    }
}
