//! The command and the examples, on plugins that are not built on XLA.

mod discovery;
mod exceptions;

use crate::support::{assert_contains, example, pjrt, run};
use library_tests::plugin::third_party::*;

#[test]
fn the_readmes_program_runs() {
    for behaviours in BEHAVIOURS {
        let (_folder, library) = wrapper(behaviours);
        let ran =
            run(example("readme").env("PJRT_NAMES_AND_LIBRARY_PATHS", format!("cpu:{}", library.display())));
        assert_eq!(ran.exits(0).stdout, "[2.0, 4.0] on CpuDevice(id=0)\n", "{behaviours}");
    }
}

#[test]
fn the_check_still_judges_them() {
    let (_folder, library) = wrapper(ALL_AT_ONCE);
    let probes =
        ["check", "--json", "executable.run", "donation", "serialization.executable", "size.newer-run"];
    let report = run(pjrt(&probes).arg("--plugin").arg(library)).exits(1).json();
    let faults: Vec<_> =
        report["probes"].as_array().unwrap().iter().filter(|probe| probe["result"] != "pass").collect();
    assert_eq!((faults.len(), &faults[0]["name"]), (1, &"size.newer-run".into()), "{report:#}");
    assert_contains(&faults[0]["detail"], &["PJRT_ExecuteOptions has a struct_size of 144"]);
}
