//! The example that profiles.

use crate::support::{example, install, run, scratch};
use library_tests::ext::compiler::{files, has};
use library_tests::tpu::profiler::*;
use std::path::Path;

#[test]
fn the_example_writes_a_profile() {
    install("tpu");
    let logs = scratch();
    let printed = run(example("profile").arg(logs.path())).exits(0).stdout;
    assert_eq!(files(logs.path()), [Path::new(printed.trim_end())]);
    assert!(has(&std::fs::read(printed.trim_end()).unwrap(), SPAN));
}
