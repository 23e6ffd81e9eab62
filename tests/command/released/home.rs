//! A home that an earlier release installed a plugin in.

use crate::support::{install, pjrt, run, scratch};
use library_tests::released::formats::*;
use std::fs;

#[test]
fn an_installed_plugin_of_format_1() {
    let home = scratch();
    let folder = home.path().join("plugins").join(std::env::consts::ARCH).join("cpu@0.0.1");
    let library = folder.join("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    fs::hard_link(install("cpu"), &library)
        .or_else(|_| fs::copy(install("cpu"), &library).map(drop))
        .unwrap();
    fs::write(folder.join("manifest.json"), saved("manifest-1")).unwrap();
    let json = |arguments| run(pjrt(arguments).arg("--json").env("PJRT_HOME", home.path())).exits(0).json();
    assert_eq!(json(&["devices"])["platforms"][0]["plugin"], library.to_str().unwrap());
    assert_eq!(json(&["install", "cpu@0.0.1"])["already_present"], true);
}
