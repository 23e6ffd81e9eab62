//! The client of the tests that hold on any platform: the CPU's, or under `.ci/gpu` a real GPU's.

use pjrt::{Client, ClientBuilder, Device, Plugin};

/// The path of the CUDA plugin. It has none of the prefixes that children lose.
const GPU_PLUGIN: &str = "TEST_GPU_PLUGIN";

/// A client that is about to be made on the GPU, if the tests were given one.
pub fn gpu() -> Option<ClientBuilder> {
    // SAFETY: whoever runs the tests has chosen the library.
    let plugin = unsafe { Plugin::from_path(std::env::var_os(GPU_PLUGIN)?) }.unwrap();
    // Each client would otherwise take three quarters of the memory.
    Some(plugin.client().option("preallocate", false))
}

pub fn any_client() -> Client {
    gpu().unwrap_or_else(|| super::cpu().client()).build().unwrap()
}

/// It wraps around, since a machine may have only one GPU.
pub fn nth_device(client: &Client, index: usize) -> Device {
    client.devices().into_iter().cycle().nth(index).unwrap()
}
