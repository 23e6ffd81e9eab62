//! Programs from JAX give JAX's results.

use pjrt::{CompileOptions, DeviceAssignment, ErrorKind};

use super::*;
use crate::support::{any_client, assert_error};

const FORMATS: [&str; 3] = ["mlir", "mlirbc", "pb"];

fn check(name: &str, partitions: usize) {
    let client = if partitions == 1 { any_client() } else { client() };
    for format in FORMATS {
        let executable = client.compile(fixture(&format!("{name}.{format}"))).unwrap();
        assert_eq!((executable.replicas(), executable.partitions()), (1, partitions), "{name}.{format}");
        assert_matches_jax(&executable, name);
    }
}

#[test]
fn on_one_device() {
    for name in ["matmul", "convolution", "while_loop", "sort", "several"] {
        check(name, 1);
    }
}

#[test]
fn sharded_by_shardy() {
    check("matmul_shardy", 4);
    check("psum_shardy", 4);
}

#[test]
fn sharded_by_gspmd() {
    check("matmul_gspmd", 4);
    check("psum_gspmd", 4);
}

#[test]
fn an_all_reduce_on_four_replicas() {
    let client = client();
    let executable = client.compile(ALL_REDUCE).unwrap();
    let [inputs, results] = ["inputs", "outputs"].map(|side| Array::all("all_reduce", side).remove(0).values);
    let upload = |(row, device)| [client.upload([3]).to(device).copy::<f32>(row).unwrap()];
    let outputs = executable.run_all(inputs.chunks(3).zip(executable.devices()).map(upload)).unwrap();
    assert_eq!(outputs.iter().flat_map(|outputs| floats(&outputs[0])).collect::<Vec<_>>(), results);
}

#[test]
fn another_number_of_partitions_is_refused_in_every_format() {
    let client = client_of(8);
    for name in ["matmul_shardy", "matmul_gspmd", "psum_shardy", "psum_gspmd"] {
        for format in FORMATS {
            let program = fixture(&format!("{name}.{format}"));
            let refused = |options, words| {
                assert_error(client.compile_with(&program, &options), ErrorKind::InvalidArgument, &[words]);
            };
            for partitions in [1, 2, 8] {
                refused(CompileOptions::new().partitions(partitions), "sharded over 4 partitions");
            }
            refused(CompileOptions::new().spmd(false), "partitioner");
            refused(CompileOptions::new().portable(true), "one device");
            if name.ends_with("shardy") {
                refused(CompileOptions::new().shardy(false), "partitioner");
            }
        }
    }
}

#[test]
fn shardings_give_the_partitions_of_text_that_declares_none() {
    for name in ["matmul_shardy", "matmul_gspmd"] {
        let text = String::from_utf8(fixture(&format!("{name}.mlir"))).unwrap();
        let executable = client().compile(text.replace("mhlo.num_partitions = 4 : i32, ", "")).unwrap();
        assert_eq!(executable.partitions(), 4);
        assert_matches_jax(&executable, name);
    }
    let commented = format!("  // mhlo.num_partitions = 4, {{devices=[2,2]<=[4]}}\n{ADD}");
    assert_eq!(client().compile(commented).unwrap().partitions(), 1);
}

#[test]
fn its_serialised_options_are_used_and_can_be_overridden() {
    let (client, options) = (client(), CompileOptions::from_serialized(fixture("options.pb")).unwrap());
    let check = |options: &CompileOptions, ids: [i32; 4]| {
        let executable = client.compile_with(fixture("matmul_shardy.mlirbc"), options).unwrap();
        assert!(executable.devices().iter().map(pjrt::Device::id).eq(ids), "{:?}", executable.devices());
        assert_matches_jax(&executable, "matmul_shardy");
    };
    check(&options, [3, 2, 1, 0]);
    let assignment = DeviceAssignment::new(1, 4, [1, 3, 0, 2]).unwrap();
    check(
        &options.device_assignment(&assignment).propagate_to_parameters(true).propagate_to_outputs(true),
        [1, 3, 0, 2],
    );
}

#[test]
fn newer_bytecode_runs_as_its_text_and_its_older_form_do() {
    let client = client();
    for name in ["top_k.mlirbc", "top_k.mlir", "top_k.older.mlirbc"] {
        assert_matches_jax(&client.compile(fixture(name)).unwrap(), "top_k");
    }
    let options = CompileOptions::new().xla_flag("no_such_flag", 1);
    let error = client.compile_with(fixture("matmul.mlirbc"), &options).unwrap_err();
    assert_ne!(error.kind(), ErrorKind::Incompatible, "{error}");
}
