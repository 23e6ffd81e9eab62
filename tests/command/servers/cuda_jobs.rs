//! Jobs of the real CUDA plugin on a stand-in driver, through each store.

use crate::support::{file_url, pjrt, run_together, scratch};
use library_tests::servers::cuda::*;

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
    let server = library_tests::servers::etcd::Etcd::start();
    comes_up_and_restarts(|_| server.url());
}

#[test]
fn through_redis() {
    let server = library_tests::servers::redis::Redis::start();
    comes_up_and_restarts(|_| server.url());
}

#[test]
fn through_both_xla_protocols() {
    for jaxlib in ["0.9.2", "0.10.2"] {
        let mut server = None;
        comes_up_and_restarts(|nodes| {
            server.insert(library_tests::servers::xla::Xla::start(jaxlib, nodes)).url()
        });
    }
}
