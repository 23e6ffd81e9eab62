//! Compiling and running on real plugins. `tests/programs/export.py` wrote the programs from JAX.

mod cache;
mod compiling;
mod failures;
pub mod introspection;
mod jax;
pub mod loops;
mod options;
pub mod overhead;
mod running;
mod saved;

use pjrt::{Buffer, Client, Executable, Port};
use serde_json::Value as Json;

pub const ADD: &str = "func.func @main(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %sum = stablehlo.add %x, %y : tensor<2x3xf32>
  return %sum : tensor<2x3xf32>
}";

/// Its result may take the place of its argument.
pub const DOUBLE: &str =
    "func.func @main(%x: tensor<3xf32> {tf.aliasing_output = 0 : i32}) -> tensor<3xf32> {
  %y = stablehlo.add %x, %x : tensor<3xf32>
  return %y : tensor<3xf32>
}";

pub const ALL_REDUCE: &str = r#"module attributes {mhlo.num_replicas = 4 : i32} {
  func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
    %total = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) {replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>} : (tensor<3xf32>) -> tensor<3xf32>
    return %total : tensor<3xf32>
  }
}"#;

pub fn client() -> Client {
    client_of(4)
}

pub fn client_of(devices: i64) -> Client {
    crate::support::cpu().client().option("cpu_device_count", devices).build().unwrap()
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../programs/exported/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn floats(buffer: &Buffer) -> Vec<f32> {
    buffer.to_vec().unwrap()
}

/// One argument for each device: three times `first`, then three times `first + 1`, and so on.
fn one_each(executable: &Executable, first: f32) -> Vec<[Buffer; 1]> {
    let upload = |(index, device)| {
        [executable.client().upload([3]).to(device).copy(&[first + index as f32; 3]).unwrap()]
    };
    executable.devices().iter().enumerate().map(upload).collect()
}

/// A whole array, as JAX had it.
struct Array {
    dims: Vec<usize>,
    values: Vec<f32>,
}

impl Array {
    /// The `inputs` or `outputs` of a program.
    fn all(name: &str, side: &str) -> Vec<Self> {
        let case: Json = serde_json::from_slice(&fixture(&format!("{name}.json"))).unwrap();
        let read = |array: &Json| Self {
            dims: serde_json::from_value(array["dims"].clone()).unwrap(),
            values: serde_json::from_value(array["values"].clone()).unwrap(),
        };
        case[side].as_array().unwrap().iter().map(read).collect()
    }

    /// Uploads the part that one partition has at this port.
    fn shard(&self, executable: &Executable, port: &Port, partition: usize) -> Buffer {
        let (dims, rank) = (port.shape().dims(), self.dims.len());
        let stride = |axis: usize| self.dims[axis + 1..].iter().product::<usize>();
        let place = port.sharding().map_or(vec![0; rank], |sharding| sharding.shard_of(partition).unwrap());
        let grid = port.sharding().map_or(vec![1; rank], |sharding| sharding.grid().to_vec());
        assert!((0..rank).all(|axis| dims[axis] * grid[axis] == self.dims[axis]), "{port:?}");
        let upload = executable.client().upload(dims).to(&executable.devices()[partition]);
        let upload = upload.strides((0..rank).map(|axis| stride(axis) as isize).collect::<Vec<_>>());
        let offset = (0..rank).map(|axis| place[axis] * dims[axis] * stride(axis)).sum();
        upload.offset(offset).copy(&self.values).unwrap()
    }
}

#[track_caller]
pub fn assert_matches_jax(executable: &Executable, name: &str) {
    let shards = |side, ports: &[Port], partition| -> Vec<Buffer> {
        let arrays = Array::all(name, side);
        assert_eq!(arrays.len(), ports.len());
        arrays.iter().zip(ports).map(|(array, port)| array.shard(executable, port, partition)).collect()
    };
    let inputs = (0..executable.partitions()).map(|at| shards("inputs", executable.parameters(), at));
    for (partition, outputs) in executable.run_all(inputs).unwrap().iter().enumerate() {
        for (ours, jax) in outputs.iter().zip(shards("outputs", executable.outputs(), partition)) {
            assert_eq!((ours.shape(), ours.device()), (jax.shape(), jax.device()));
            assert_eq!(floats(ours), floats(&jax), "{name}, partition {partition}");
        }
    }
}
