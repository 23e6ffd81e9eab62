//! A job whose nodes do not all have a program in their caches.

use std::path::Path;
use std::time::Duration;

use pjrt::{CompilationCache, CompileOptions, Job, Plugin};

use super::{cuda_home, driver_with_memory};
use crate::support::{Child, file_url, run_together};

const PLUGIN: &str = "cuda@0.12.1";
/// XLA tunes a reduction, and needs no cuBLAS for it.
const PROGRAM: &str = "func.func @main(%x: tensor<256x256xf32>) -> tensor<256xf32> {
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]
        : (tensor<256x256xf32>, tensor<f32>) -> tensor<256xf32>
    return %y : tensor<256xf32> }";

fn node(id: usize, folder: &Path) {
    // SAFETY: it takes only a number. It turns a hang into a failure.
    unsafe { libc::alarm(100) };
    let job = Job::builder().store_url(file_url(&folder.join("store"))).node(id, 2).join().unwrap();
    let client =
        Plugin::load(PLUGIN).unwrap().client().option("preallocate", false).job(&job).build().unwrap();
    let cache = CompilationCache::open(folder.join(format!("cache {id}"))).unwrap();
    let options = CompileOptions::new().replicas(2).cache(&cache);
    client.compile_with(PROGRAM, &options).unwrap();
    job.barrier("compiled", Duration::from_secs(120)).unwrap();
    println!("hits: {}", cache.hits());
}

#[test]
fn one_node_hits_and_the_other_misses() {
    if let Some(case) = Child::case() {
        let (id, folder) = case.split_once(' ').unwrap();
        return node(id.parse().unwrap(), folder.as_ref());
    }
    let folder = driver_with_memory(PLUGIN);
    let child = |id: usize| {
        let mut child = Child::new(&format!("{id} {}", folder.path().display())).0;
        child.env("PJRT_HOME", cuda_home()).env("LD_LIBRARY_PATH", folder.path());
        child.env("VIRTUAL_ENV", crate::servers::harness::installed("nvcc"));
        child
    };
    let hits =
        || run_together([0, 1].map(child)).into_iter().map(|ran| ran.exits(0).stdout.contains("hits: 1"));
    assert!(hits().eq([false, false]));
    for missing in [0, 1] {
        std::fs::remove_dir_all(folder.path().join(format!("cache {missing}"))).unwrap();
        assert!(hits().eq([missing != 0, missing != 1]));
    }
}
