//! Arrays, tasks and the pool on the fake plugin, where each call can fail and the sanitizers can see.

use pjrt::ErrorKind::{InvalidArgument, Unsupported};
use pjrt::array::{Array, Mesh};
use pjrt::safetensors::{Checkpoint, TensorFile};
use pjrt::{CompileOptions, ExecutableCache, Plugin, Result};

use super::{assert_shards_count, counting};
use crate::raw::sweep::{MACHINE, sweep, sweep_with_quirks};
use crate::support::{Fake, assert_error, scratch};

const IDENTITY: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";
const VALUES: [f32; 8] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];

#[test]
fn any_call_of_an_array_may_fail() {
    sweep(|plugin: &Plugin| -> Result<()> {
        let (client, folder) = (plugin.client().build()?, scratch());
        let mesh = Mesh::new(&client, [("x", 2)])?;
        let rows = Array::from_slice(&mesh.placement(["x"])?, [2, 4], &VALUES)?;
        let copies = rows.reshard(&mesh.placement([None, Some("x")])?)?.reshard(&mesh.replicated()?)?;
        assert_eq!(copies.reshard(&(&client.devices()[1]).into())?.to_vec::<f32>()?, VALUES);

        let path = folder.path().join("rows");
        Checkpoint::new().array("rows", &rows).save(&path)?;
        let identity =
            client.compile(format!("module attributes {{mhlo.num_replicas = 2 : i32}} {{ {IDENTITY} }}"))?;
        let stacked =
            TensorFile::open(path)?.tensor("rows")?.upload_sharded(identity.parameter_placement(0)?)?;
        identity.run_arrays([&stacked])?.wait()?;
        let outputs = identity.run_arrays([stacked])?;
        outputs.wait()?;
        assert_eq!(outputs[0].to_vec::<f32>()?, VALUES);
        Ok(())
    });
}

#[test]
fn any_call_of_a_task_may_fail() {
    sweep(|plugin: &Plugin| -> Result<()> {
        let (client, cache) = (plugin.client().build()?, ExecutableCache::new(1));
        pollster::block_on(async {
            let identity = client.compile_async(IDENTITY, &CompileOptions::new()).await?;
            let own = client.clone();
            let cached = cache.get_or_compile_async((), move || own.compile(IDENTITY)).await?;
            let [x] = identity.run_async([client.buffer(&VALUES[..4], [4])?]).await?.into_array()?;
            let [x] = identity.run([x])?.await?.into_array()?;
            let x = Array::from_buffers(identity.output_placement(0)?, [4], [x])?;
            let [x] = cached.run_arrays_async([x]).await?.into_array()?;
            let [x] = cached.run_arrays([x])?.await?.into_array()?;
            assert_eq!(x.await?.to_vec_async::<f32>().await?, VALUES[..4]);
            Ok(())
        })
    });
}

#[test]
fn any_call_of_a_pooled_upload_may_fail() {
    sweep_with_quirks(&["uploads_to_small_pages"], |plugin: &Plugin| -> Result<()> {
        let (client, data) = (plugin.client().build()?, vec![7_u8; (4 << 20) + 1]);
        for length in [data.len(), data.len() - 1000] {
            assert!(client.buffer(&data[..length], [length])?.to_vec::<u8>()? == data[..length]);
        }
        Ok(())
    });
}

#[test]
fn a_process_holds_only_its_own_shards() {
    let (fake, folder) = (Fake::new(&MACHINE), scratch());
    let client = fake.load().unwrap().client().build().unwrap();
    let mesh = Mesh::new(&client, [("x", 3)]).unwrap();
    let (by_rows, everywhere) = (mesh.placement(["x"]).unwrap(), mesh.replicated().unwrap());
    let whole = Array::from_slice(&everywhere, [5, 3], &counting(&[5, 3])).unwrap();
    let rows = whole.reshard(&by_rows).unwrap();
    assert_shards_count(&rows, &by_rows);
    assert_eq!((rows.shards().len(), by_rows.devices().len(), whole.to_bytes().unwrap().len()), (2, 3, 60));

    assert_error(rows.to_vec::<i32>(), Unsupported, &["other processes", "Array::shards"]);
    assert_error(rows.reshard(&everywhere), Unsupported, &["other processes"]);
    assert_error(
        Checkpoint::new().array("rows", &rows).save(folder.path().join("rows")),
        Unsupported,
        &["rows"],
    );
    let remote = client.devices().into_iter().find(|device| !device.is_addressable()).unwrap();
    let elsewhere = whole.reshard(&(&remote).into()).unwrap();
    assert!(elsewhere.shards().is_empty());
    assert_error(elsewhere.to_bytes(), Unsupported, &["other processes"]);
}

#[test]
fn a_mesh_does_not_span_slices() {
    let fake = Fake::with_quirks(&["devices 8", "kind TPU v5 lite", "torus 2 2 1 1"], &["has_torus"]);
    let client = fake.load().unwrap().client().build().unwrap();
    assert_eq!(Mesh::new(&client, [("x", 4)]).unwrap().device_ids(), [0, 1, 3, 2]);
    assert_error(Mesh::new(&client, [("x", 8)]), InvalidArgument, &["several slices", "from_devices"]);
}
