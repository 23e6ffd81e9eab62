//! Compile options, good and bad.

use pjrt::{CompileOptions, DeviceAssignment, ErrorKind, Value};

use super::*;
use crate::support::{any_client, assert_contains, assert_error, in_child, scratch};

fn assigned(replicas: usize, partitions: usize, ids: &[i32]) -> CompileOptions {
    CompileOptions::new().device_assignment(&DeviceAssignment::new(replicas, partitions, ids).unwrap())
}

#[test]
fn impossible_devices_are_refused() {
    in_child(&[], || {
        let (client, new) = (client(), CompileOptions::new);
        let serialised = |bytes: &[u8]| CompileOptions::from_serialized(bytes).unwrap();
        let minus_one = [&b"\x1a\x0b\x20"[..], &[0xff; 9], b"\x01"].concat();
        for (options, words) in [
            (new().replicas(0), "0 replicas"),
            (new().partitions(0), "0 partitions"),
            (new().replicas(5), "for 4 devices"),
            (new().replicas(usize::MAX).partitions(usize::MAX), "for 4 devices"),
            (serialised(&minus_one), "-1 replicas"),
            (serialised(b"\x10\x01"), "one tuple"),
            (serialised(b"\x1a\x06\x4a\x04\x08\x01\x10\x01"), "device assignment"),
            (assigned(1, 1, &[4]), "device 4"),
            (assigned(2, 1, &[0, 1]).replicas(3), "device assignment"),
            (assigned(1, 1, &[1]).portable(true), "portable"),
            (new().replicas(2).portable(true), "portable"),
        ] {
            assert_error(client.compile_with(ADD, &options), ErrorKind::InvalidArgument, &[words]);
        }
        assert_error(CompileOptions::from_serialized(*b"\x1a\x7f"), ErrorKind::InvalidArgument, &["Proto"]);
        // Given to the plugin as they are, empty options abort it.
        client.compile_with(ADD, &serialised(b"")).unwrap();
    });
}

#[test]
fn an_assignment_orders_the_devices() {
    let executable = client().compile_with(DOUBLE, &assigned(2, 2, &[3, 0, 1, 2])).unwrap();
    assert_eq!((executable.replicas(), executable.partitions()), (2, 2));
    assert!(executable.devices().iter().map(pjrt::Device::id).eq([3, 0, 1, 2]));
    for (index, outputs) in executable.run_all(one_each(&executable, 0.0)).unwrap().iter().enumerate() {
        assert_eq!(outputs[0].device(), &executable.devices()[index]);
        assert_eq!(floats(&outputs[0]), [2.0 * index as f32; 3]);
    }
}

#[test]
fn only_a_portable_executable_moves() {
    let client = client();
    let portable = client.compile_with(DOUBLE, &CompileOptions::new().portable(true)).unwrap();
    let fixed = client.compile_with(DOUBLE, &assigned(1, 1, &[2])).unwrap();
    assert_eq!(portable.devices(), client.devices());
    for [x] in one_each(&portable, 1.0) {
        for outputs in [portable.run([&x]).unwrap(), portable.run_on(x.device(), [&x]).unwrap()] {
            assert_eq!((outputs[0].device(), floats(&outputs[0])[0]), (x.device(), 2.0 * floats(&x)[0]));
        }
        match x.device().id() {
            2 => fixed.run([&x]).unwrap().wait().unwrap(),
            _ => {
                drop(assert_error(fixed.run_on(x.device(), [&x]), ErrorKind::InvalidArgument, &["portable"]))
            }
        }
    }
}

#[test]
fn shardings_propagate_only_when_asked() {
    let program = r#"func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[4]<=[4]}"}) -> tensor<8xf32> {
      %y = stablehlo.negate %x : tensor<8xf32>
      return %y : tensor<8xf32>
    }"#;
    for (propagate, length) in [(false, 8), (true, 2)] {
        let options = CompileOptions::new().propagate_to_outputs(propagate);
        let executable = client().compile_with(program, &options).unwrap();
        assert_eq!(executable.outputs()[0].shape().dims(), [length]);
    }
}

#[test]
fn xla_flags_reach_the_compiler() {
    let folder = scratch();
    let options = CompileOptions::new()
        .xla_flag("--xla_dump_to", folder.path().to_str().unwrap())
        .xla_flag("xla_cpu_enable_fast_math", false)
        .xla_flag("xla_backend_optimization_level", 1);
    any_client().compile_with(ADD, &options).unwrap();
    assert!(folder.path().read_dir().unwrap().next().is_some());
}

#[test]
fn bad_xla_flags_are_errors() {
    in_child(&[], || {
        let client = any_client();
        for (name, value) in [
            ("xla_no_such_flag", Value::Int(1)),
            ("xla_cpu_enable_fast_math", Value::Str("perhaps".into())),
            ("xla_backend_optimization_level", Value::Float(1.5)),
            ("xla_disable_hlo_passes", Value::Ints(vec![1])),
            // Each of the rest aborts the plugin.
            ("xla_cpu_parallel_codegen_split_count", Value::Int(-1)),
            ("xla_cpu_parallel_codegen_split_count", Value::Str("-1".into())),
            ("xla_unsupported_crash_on_hlo_pass_noop_change", Value::Bool(true)),
        ] {
            let options = CompileOptions::new().xla_flag(name, value);
            assert_contains(client.compile_with(fixture("while_loop.mlir"), &options).unwrap_err(), &[name]);
        }
    });
}
