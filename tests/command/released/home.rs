//! A home that an earlier release installed a plugin in.

use crate::support::{install, pjrt, run, scratch};
use library_tests::released::formats::*;
use std::fs;

#[test]
fn an_installed_plugin_of_format_1() {
    let home = scratch();
    let folder = home.path().join("plugins").join(std::env::consts::ARCH).join("cpu@0.0.1");
    let library = folder.join("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
    // The release unpacked the whole wheel, as we do.
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    run(std::process::Command::new("cp")
        .arg("-R")
        .arg(install("cpu").ancestors().nth(3).unwrap())
        .arg(&folder))
    .exits(0);
    fs::write(folder.join("manifest.json"), saved("manifest-1")).unwrap();
    let json = |arguments| run(pjrt(arguments).arg("--json").env("PJRT_HOME", home.path())).exits(0).json();
    assert_eq!(json(&["devices"])["platforms"][0]["plugin"], library.to_str().unwrap());
    assert_eq!(json(&["install", "cpu@0.0.1"])["already_present"], true);
}
