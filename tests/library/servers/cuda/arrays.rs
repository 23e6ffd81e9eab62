//! Arrays in a job of two processes, with one GPU each.

use std::path::Path;
use std::time::Duration;

use pjrt::array::{Array, Mesh};
use pjrt::safetensors::{Checkpoint, TensorFile};
use pjrt::{CompileOptions, ErrorKind, Job, Plugin};
use pjrt_jax::{Export, Model};

use super::{cuda_home, driver_with_memory};
use crate::array::{assert_shards_count, counting};
use crate::support::{Child, assert_error, clean, file_url, run, run_together};

const PLUGIN: &str = "cuda@0.12.1";
const DIMS: [usize; 2] = [512, 301];

/// The stand-in starts no kernels, and this needs none.
const EXPORT: &str = r#"
import sys, jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
rows = NamedSharding(AbstractMesh((2,), ("x",)), PartitionSpec("x"))
identity = jax.jit(lambda x: x, in_shardings=rows, out_shardings=rows, donate_argnums=0)
exported = jax.export.export(identity, platforms=["cuda"])(jax.ShapeDtypeStruct((512, 301), "int32"))
open(sys.argv[1], "wb").write(exported.serialize())
"#;

fn bytes_read() -> usize {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.split_whitespace().nth(1).unwrap().parse().unwrap()
}

fn node(id: usize, folder: &Path) {
    // SAFETY: it takes only a number. It turns a hang into a failure.
    unsafe { libc::alarm(200) };
    let job = Job::builder().store_url(file_url(&folder.join("store"))).node(id, 2).join().unwrap();
    let client = Plugin::load(PLUGIN).unwrap().client().option("preallocate", false);
    let client = client.option("abort_collectives_on_failure", true).job(&job).build().unwrap();
    let mesh = Mesh::new(&client, [("x", 2)]).unwrap();
    let placements =
        [mesh.placement(["x"]), mesh.placement([None, Some("x")]), mesh.replicated()].map(Result::unwrap);
    let [rows, columns, whole] =
        placements.each_ref().map(|it| Array::from_slice(it, DIMS, &counting(&DIMS)).unwrap());
    assert_eq!((pjrt::stats().buffers, rows.shards()[0].device().process_index()), (3, id as i32));
    assert_eq!(rows.shards()[0].to_vec::<i32>().unwrap(), counting(&DIMS)[id * 256 * 301..][..256 * 301]);
    assert_error(rows.to_vec::<i32>(), ErrorKind::Unsupported, &["other processes"]);

    let options = CompileOptions::new().device_assignment(&mesh.device_assignment());
    let model =
        Model::with_options(&client, &Export::open(folder.join("identity.jax")).unwrap(), &options).unwrap();
    let rows = model.executable().run_arrays_async([rows]).wait().unwrap().into_vec().remove(0);
    assert_shards_count(&rows, &placements[0]);
    assert_shards_count(&model.call([&whole]).unwrap()[0], &placements[0]);

    let nothing =
        client.compile_with("func.func @main() { return }", &CompileOptions::new().replicas(2)).unwrap();
    let ran = nothing.run_all_with([pjrt::Args::new()], &pjrt::RunOptions::new().launch_id(-7)).unwrap();
    assert_eq!(ran[0].launch_id(), -7);

    let path = folder.join("arrays.safetensors");
    let checkpoint = Checkpoint::from_iter([("rows", &rows), ("columns", &columns), ("whole", &whole)]);
    checkpoint.save_in_job(&job, &path, Duration::from_secs(120)).unwrap();
    for tensor in TensorFile::open(path).unwrap().tensors() {
        let before = bytes_read();
        let half = tensor.upload_sharded(&placements[0]).unwrap();
        assert!(bytes_read() - before < tensor.shape().byte_count() / 2 + 4096);
        assert_shards_count(&half, &placements[0]);
        assert_shards_count(&tensor.upload_sharded(&placements[1]).unwrap(), &placements[1]);
    }
    job.barrier("done", Duration::from_secs(120)).unwrap();
}

#[test]
fn each_process_holds_runs_saves_and_restores_its_own_shards() {
    if let Some(case) = Child::case() {
        let (id, folder) = case.split_once(' ').unwrap();
        return node(id.parse().unwrap(), folder.as_ref());
    }
    let folder = driver_with_memory(PLUGIN);
    let mut python = clean(crate::servers::harness::installed("jax-0.10.2/bin/python"));
    run(python.env("JAX_PLATFORMS", "cpu").args(["-c", EXPORT]).arg(folder.path().join("identity.jax")))
        .exits(0);
    let child = |id: usize| {
        let mut child = Child::new(&format!("{id} {}", folder.path().display())).0;
        child.env("PJRT_HOME", cuda_home()).env("LD_LIBRARY_PATH", folder.path());
        child
    };
    for ran in run_together([0, 1].map(child)) {
        assert!(ran.exits(0).stdout.contains("1 passed"));
    }
}
