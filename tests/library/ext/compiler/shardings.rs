//! Shardings, whole arrays, and moving a compiled program between clients.

use pjrt::{Client, ErrorKind, Executable};
use serde_json::Value as Json;

use super::*;
use crate::executable::fixture;
use crate::support::{assert_error, cpu};

fn client() -> Client {
    cpu().client().build().unwrap()
}

/// Negates five numbers on four devices.
const UNEVEN: &str = r#"func.func @main(%x: tensor<5xi32> {mhlo.sharding = "{devices=[4]<=[4]}"})
    -> (tensor<5xi32> {mhlo.sharding = "{devices=[4]<=[4]}"}) {
  %y = stablehlo.negate %x : tensor<5xi32>
  return %y : tensor<5xi32>
}"#;

#[track_caller]
fn assert_matches_jax(executable: &Executable, name: &str) {
    let case: Json = serde_json::from_slice(&fixture(&format!("{name}.json"))).unwrap();
    let values = |array: &Json| serde_json::from_value::<Vec<f32>>(array["values"].clone()).unwrap();
    let inputs = case["inputs"].as_array().unwrap().iter().enumerate();
    let inputs: Vec<_> =
        inputs.map(|(index, array)| executable.split(index, &values(array)).unwrap()).collect();
    let lists =
        (0..executable.devices().len()).map(|device| inputs.iter().map(move |shards| &shards[device]));
    let (shape, whole) = executable.join::<f32>(0, &executable.run_all(lists).unwrap()).unwrap();
    assert_eq!(shape, executable.whole_shape(&executable.outputs()[0]).unwrap());
    assert_eq!(
        (Json::from(shape.dims()), whole),
        (case["outputs"][0]["dims"].clone(), values(&case["outputs"][0]))
    );
}

#[test]
fn whole_arrays_are_split_and_joined_as_jax_does() {
    for name in ["matmul", "matmul_gspmd", "matmul_shardy", "psum_gspmd", "psum_shardy"] {
        assert_matches_jax(&client().compile(fixture(&format!("{name}.mlir"))).unwrap(), name);
    }
}

#[test]
fn ranges_say_what_a_partition_holds() {
    let matmul = client().compile(fixture("matmul_gspmd.mlir")).unwrap();
    let [left, right] = [0, 1].map(|index| matmul.parameters()[index].sharding().unwrap());
    assert_eq!(left.ranges_of(1, &[4, 6]), Some(vec![0..2, 3..6]));
    assert_eq!(
        [1, 2].map(|partition| right.ranges_of(partition, &[6, 8]).unwrap()),
        [[3..6, 0..8], [0..3, 0..8]]
    );
    assert_eq!((left.ranges_of(4, &[4, 6]), left.ranges_of(0, &[4])), (None, None));
    assert_eq!(left.ranges_of(3, &[usize::MAX, 0]), Some(vec![1 << 63..usize::MAX, 0..0]));
}

#[test]
fn an_uneven_grid_is_padded() {
    let negate = client().compile(UNEVEN).unwrap();
    let port = &negate.parameters()[0];
    let range = |partition| port.sharding().unwrap().ranges_of(partition, &[5]).unwrap().remove(0);
    assert_eq!([0, 1, 2, 3].map(range), [0..2, 2..4, 4..5, 5..5]);
    assert_eq!(negate.whole_shape(port).unwrap().dims(), [5]);
    let shards = negate.split(0, &[1, 2, 3, 4, 5, 0, 0, 0]).unwrap();
    let results = negate.run_all(shards.into_iter().map(|shard| [shard])).unwrap();
    assert_eq!(negate.join::<i32>(0, &results).unwrap().1[..5], [-1, -2, -3, -4, -5]);
}

#[test]
fn replicas_are_stacked_and_a_portable_program_has_one_piece() {
    for (options, dims) in
        [(CompileOptions::new().replicas(2), &[2, 4][..]), (CompileOptions::new().portable(true), &[4])]
    {
        let identity = client().compile_with(IDENTITY, &options).unwrap();
        let bytes: Vec<u8> = (0..dims.iter().product::<usize>() as u8 * 4).collect();
        let pieces = identity.split_bytes(0, &bytes).unwrap();
        let results = match &pieces[..] {
            [only] => vec![identity.run([only]).unwrap()],
            all => identity.run_all(all.iter().map(|piece| [piece])).unwrap(),
        };
        let (shape, joined) = identity.join_bytes(0, &results).unwrap();
        assert_eq!((shape.dims(), joined), (dims, bytes));
    }
}

#[test]
fn mistakes_with_whole_arrays_are_refused() {
    let (negate, invalid) = (client().compile(UNEVEN).unwrap(), ErrorKind::InvalidArgument);
    assert_error(negate.split(1, &[0; 8]), invalid, &["no parameter 1"]);
    assert_error(negate.split(0, &[0.0_f32; 8]), invalid, &["s32 elements, not f32"]);
    assert_error(negate.split(0, &[0; 9]), invalid, &["s32[5], of 20 bytes, and the data has 36"]);
    let mut results =
        negate.run_all(negate.split(0, &[0; 8]).unwrap().into_iter().map(|shard| [shard])).unwrap();
    assert_error(negate.join::<i32>(1, &results), invalid, &["no output 1"]);
    assert_error(negate.join::<u8>(0, &results), invalid, &["s32"]);
    assert_error(negate.join::<i32>(0, &results[..3]), invalid, &["not the results of one run"]);
    assert_error(negate.join::<i32>(0, &[]), invalid, &["not the results of one run"]);
    let other = negate.client().compile(fixture("matmul_gspmd.mlir")).unwrap();
    assert_error(other.join_bytes(0, &results), invalid, &["not the results of one run"]);
    results.swap(0, 1);
    assert_error(negate.join::<i32>(0, &results), invalid, &["in its order"]);
}

#[test]
fn a_program_moves_to_another_client_with_the_same_devices() {
    let matmul = client().compile(fixture("matmul_shardy.mlir")).unwrap();
    let moved = client().load_compiled(&matmul).unwrap();
    let larger = cpu().client().option("cpu_device_count", 5).build().unwrap();
    assert_error(larger.load_compiled(&matmul), ErrorKind::Incompatible, &["4 × cpu", "5 × cpu"]);
    drop(matmul);
    assert_matches_jax(&moved, "matmul_shardy");
    assert_error(moved.output_sharding_protos(), ErrorKind::Unsupported, &["no Shardings extension"]);
}
