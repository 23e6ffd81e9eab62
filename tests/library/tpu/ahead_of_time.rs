//! Compiling for TPUs that are not here.

use pjrt::{CompileOptions, ErrorKind, Plugin};

use super::in_child_for_each_libtpu;
use crate::backend::tpu_quirks::{COUNT, wide_program};
use crate::executable::loops::case;
use crate::executable::loops::settings::FAST;
use crate::executable::{ADD, ALL_REDUCE, client, fixture};
use crate::ffi::host_transfers::ECHO;
use crate::support::{assert_error, in_child};

fn check(libtpu: &str) {
    in_child(&[libtpu], || {
        let topology = Plugin::load(libtpu).unwrap().topology("v5e:2x2").unwrap();
        for name in ["matmul_shardy.mlir", "matmul_gspmd.mlir", "matmul_gspmd.mlirbc"] {
            let compiled = topology.compile(fixture(name), &CompileOptions::new()).unwrap();
            assert_eq!(format!("{compiled:?}"), "jit_matmul(f32[2,3], f32[3,8]) -> (f32[4,4])");
            assert_eq!(compiled.parameters()[1].sharding().unwrap().shard_of(1).unwrap(), [1, 0]);
            let memory = compiled.memory_use().unwrap();
            assert!(memory.argument_bytes >= 120 && memory.output_bytes >= 64 && memory.code_bytes > 0);
            assert!(compiled.cost_analysis().unwrap()["flops"].as_float().unwrap() > 0.0);
            // SAFETY: we have just made it.
            let loaded = unsafe { client().load_executable(&compiled.serialize().unwrap()) };
            assert_error(loaded, ErrorKind::Incompatible, &["tpu platform", "4 × TPU v5 lite", "is cpu"]);
            let halved = topology.compile(fixture(name), &CompileOptions::new().partitions(2));
            assert_error(halved, ErrorKind::InvalidArgument, &["sharded over 4"]);
        }
        let hlo = topology.compile(fixture("matmul_gspmd.pb"), &CompileOptions::new());
        match libtpu {
            // It would abort.
            "tpu@0.0.19" => drop(assert_error(hlo, ErrorKind::Incompatible, &["newer XLA", "API 0.73"])),
            _ => assert_eq!(hlo.unwrap().partitions(), 4),
        }
        for options in [CompileOptions::new(), CompileOptions::new().portable(true)] {
            assert_eq!(topology.compile(ADD, &options).unwrap().partitions(), 1);
        }
        assert_eq!(topology.compile(ALL_REDUCE, &CompileOptions::new()).unwrap().replicas(), 4);
    });
}

#[test]
fn libtpu_0_0_19() {
    check("tpu@0.0.19");
}

#[test]
fn libtpu_0_0_55() {
    check("tpu@0.0.55");
}

#[test]
fn libtpu_compiles_5000_parameters_for_a_v3() {
    in_child(&["tpu"], || {
        let topology = Plugin::load("tpu").unwrap().topology("v3:2x2").unwrap();
        let compiled = topology.compile(wide_program(COUNT, "{replicated}"), &CompileOptions::new()).unwrap();
        assert!(compiled.parameters().len() == COUNT && compiled.parameters()[COUNT - 1].is_donatable());
    });
}

#[test]
fn an_accelerator_gets_the_flag_only_for_what_it_computes_on_the_host() {
    in_child(&["tpu"], || {
        let topology = Plugin::load("tpu").unwrap().topology("v5e:2x2").unwrap();
        let on_host = r#"%x, %zero {mhlo.frontend_attributes = {_xla_compute_type = "host"}}"#;
        for (text, expected) in
            [(case("nan_max"), false), (case("nan_max").replace("%x, %zero", on_host), true)]
        {
            let saved = topology.compile(text, &CompileOptions::new()).unwrap().serialize().unwrap();
            assert_eq!(saved.windows(FAST.len()).any(|bytes| bytes == FAST.as_bytes()), expected);
        }
    });
}

#[test]
fn the_channels_are_read_from_what_libtpu_compiles() {
    in_child_for_each_libtpu(|name| {
        let topology = Plugin::load(name).unwrap().topology("v5e:2x2").unwrap();
        let compiled = topology.compile(ECHO, &CompileOptions::new()).unwrap();
        assert_eq!((compiled.send_channels(), compiled.recv_channels()), (vec![1], vec![2]));
    });
}
