//! The real CUDA plugin on a stand-in driver: the only real plugin that calls the store without hardware.

mod arrays;
mod cache;
mod compiler;
mod environment;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{c_library, file_url, home, pjrt, run, run_together, scratch};

const DRIVER: &str = include_str!("driver.c");

/// A home of its own, so that the other tests do not find the plugin.
pub(crate) fn cuda_home() -> PathBuf {
    home().join("cuda")
}

fn install_cuda(plugin: &str) -> PathBuf {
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
pub(crate) fn driver_with_memory(plugin: &str) -> tempfile::TempDir {
    let folder = scratch();
    build_driver(folder.path(), &install_cuda(plugin));
    // The stand-in's runtime has all of its driver's functions, and serves those that this lacks.
    let flags = ["-Wl,--no-as-needed", "-l:libcudart.so.12"];
    c_library(folder.path(), "libcuda.so.1", include_str!("../../transfers/memory.c"), &flags);
    folder
}

/// Builds the four libraries that the plugin opens, with every function that it may look for.
fn build_driver(folder: &Path, plugin: &Path) {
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

/// Starts a job of two processes, and then one of three with the same prefix. `url` is given the
/// node count, since an `xla://` server is made for one.
fn comes_up_and_restarts(mut url: impl FnMut(usize) -> String) {
    let driver = scratch();
    build_driver(driver.path(), &install_cuda("cuda@0.12.1"));
    for nodes in [2, 3] {
        let url = url(nodes);
        let node = |id: usize| {
            let mut command = pjrt(&["devices", "--json", "--plugin=cuda@0.12.1", "-o", "preallocate=false"]);
            command.args([
                "--store",
                &url,
                "--prefix=cuda",
                &format!("--node-id={id}"),
                &format!("--nodes={nodes}"),
            ]);
            command.env("PJRT_HOME", cuda_home()).env("LD_LIBRARY_PATH", driver.path());
            command
        };
        for (id, ran) in run_together((0..nodes).map(node)).into_iter().enumerate() {
            let platform = &ran.exits(0).json()["platforms"][0];
            let devices = platform["devices"].as_array().unwrap();
            let own = devices.iter().filter(|device| device["addressable"] == true);
            assert_eq!(own.map(|device| &device["process_index"]).collect::<Vec<_>>(), [id], "{platform}");
            assert_eq!((devices.len(), &platform["process_index"]), (nodes, &id.into()), "{platform}");
        }
    }
}

#[test]
fn through_a_folder() {
    let folder = scratch();
    comes_up_and_restarts(|_| file_url(folder.path()));
}

#[test]
fn through_etcd() {
    let server = super::etcd::Etcd::start();
    comes_up_and_restarts(|_| server.url());
}

#[test]
fn through_redis() {
    let server = super::redis::Redis::start();
    comes_up_and_restarts(|_| server.url());
}

#[test]
fn through_both_xla_protocols() {
    for jaxlib in ["0.9.2", "0.10.2"] {
        let mut server = None;
        comes_up_and_restarts(|nodes| server.insert(super::xla::Xla::start(jaxlib, nodes)).url());
    }
}
