//! The rarer questions, about odd programs and topologies. Each is first asked by several threads at
//! once, since plugins work some answers out only when they are asked.

use std::fmt::Debug;
use std::sync::Barrier;

use pjrt::{ElementType, ErrorKind, Result, Shape};

use super::*;
use crate::support::{any_client, in_child};

pub const PROGRAMS: [&str; 4] = [
    "func.func @main() { return }",
    "func.func @main(%t: !stablehlo.token, %x: tensor<0xi4>) -> (!stablehlo.token, tensor<0xi4>) {
       return %t, %x : !stablehlo.token, tensor<0xi4> }",
    "func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<4>> {
       %y = stablehlo.set_dimension_size %x, %n, dim = 0
         : (tensor<4xf32>, tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<4>>
       return %y : tensor<?xf32, #stablehlo.bounds<4>> }",
    r#"func.func @main(%x: tensor<1024xf32> {mhlo.memory_kind = "pinned_host"})
           -> (tensor<1024xf32> {mhlo.memory_kind = "pinned_host"}) { return %x : tensor<1024xf32> }"#,
];

/// All threads get the same answer, or are all told that there is none.
#[track_caller]
fn agree<T: Debug>(ask: impl Fn() -> Result<T> + Sync) {
    let together = Barrier::new(4);
    let answer = || {
        together.wait();
        ask().map(|answer| format!("{answer:?}")).map_err(|error| (error.kind(), error.to_string()))
    };
    let all =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(answer)).map(|one| one.join().unwrap()));
    assert!(all.iter().all(|one| *one == all[0]), "{all:?}");
    assert!(matches!(all[0], Ok(_) | Err((ErrorKind::Unsupported, _))), "{:?}", all[0]);
}

pub fn ask_a_program(compiled: &Compiled) {
    agree(|| compiled.code_size());
    agree(|| compiled.compile_options().map(drop));
    agree(|| compiled.parameter_memory_kinds());
    agree(|| compiled.output_memory_kinds());
    agree(|| compiled.cost_analysis());
    agree(|| compiled.memory_use());
    agree(|| compiled.fingerprint());
    agree(|| compiled.serialize().map(drop));
    agree(|| compiled.parameter_sharding_protos());
    agree(|| compiled.output_sharding_protos());
    agree(|| compiled.abi()?.serialize());
}

pub fn ask_a_topology(topology: &Topology) {
    let shape = Shape::new(ElementType::F32, [300, 3]).unwrap();
    agree(|| topology.fingerprint());
    agree(|| topology.serialize().map(drop));
    agree(|| topology.memory_kinds());
    agree(|| topology.default_layout(&shape));
    agree(|| topology.layout_in("device", &shape, None));
    agree(|| topology.tpu_slice());
}

#[test]
fn a_client_answers_for_loaded_and_portable_programs() {
    in_child(&[], || {
        let client = any_client();
        agree(|| client.topology());
        ask_a_topology(&client.topology().unwrap());
        for (text, portable) in PROGRAMS.into_iter().flat_map(|text| [(text, false), (text, true)]) {
            let compiled = client.compile_with(text, &CompileOptions::new().portable(portable)).unwrap();
            for executable in [client.load_compiled(&compiled).unwrap(), compiled] {
                ask_a_program(&executable);
                agree(|| executable.device_assignment());
                agree(|| executable.replicas_and_partitions());
            }
        }
    });
}
