//! The real CUDA plugin on a stand-in driver: the only real plugin that calls the store without hardware.

mod arrays;
mod cache;
pub mod compiler;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{c_library, home, run, scratch};

pub const DRIVER: &str = include_str!("driver.c");

/// A home of its own, so that the other tests do not find the plugin.
pub fn cuda_home() -> PathBuf {
    home().join("cuda")
}

pub fn install_cuda(plugin: &str) -> PathBuf {
    pjrt::install::Installer::new(plugin)
        .unwrap()
        .home(cuda_home())
        .install()
        .unwrap()
        .source
        .path()
        .to_owned()
}

/// Installs the plugin, and returns a folder with a stand-in driver for it whose memory is the host's.
pub fn driver_with_memory(plugin: &str) -> tempfile::TempDir {
    let folder = scratch();
    build_driver(folder.path(), &install_cuda(plugin));
    // The stand-in's runtime has all of its driver's functions, and serves those that this lacks.
    let flags = ["-Wl,--no-as-needed", "-l:libcudart.so.12"];
    c_library(folder.path(), "libcuda.so.1", include_str!("../../buffer/transfers/memory.c"), &flags);
    folder
}

/// Builds the four libraries that the plugin opens, with every function that it may look for.
pub fn build_driver(folder: &Path, plugin: &Path) {
    let symbols = run(Command::new("nm").arg("-p").arg(plugin)).exits(0).stdout;
    let is_nvidias = |name: &&str| {
        let rest = ["cudnn", "cuda", "cu", "nvml"].iter().find_map(|start| name.strip_prefix(start));
        rest.is_some_and(|rest| rest.starts_with(char::is_uppercase) && !rest.contains('.'))
    };
    let written: BTreeSet<_> = DRIVER.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let names: BTreeSet<_> =
        symbols.lines().filter_map(|line| line.rsplit(' ').next()).filter(is_nvidias).collect();
    let stub = |name: &&str| {
        let not_supported = name.starts_with("nvml") && !name.starts_with("nvmlInit");
        format!("int {name}(void) {{ return {}; }}\n", if not_supported { 3 } else { 0 })
    };
    let source = DRIVER.to_owned() + &names.difference(&written).map(stub).collect::<String>();
    let library = c_library(folder, "libcuda.so.1", &source, &[]);
    for name in ["libcudart.so.12", "libcudnn.so.9", "libnvidia-ml.so.1"] {
        std::fs::copy(&library, folder.join(name)).unwrap();
    }
}
