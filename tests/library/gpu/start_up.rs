//! Options, saved executables, the profiler and the end of the process.

use pjrt::{CompilationCache, CompileOptions, ErrorKind, ProcessInfo};

use super::{DOUBLED, builder, doubler, filled, floats, on_gpu};
use crate::ext::compiler::queries::{PROGRAMS, ask_a_program, ask_a_topology};
use crate::support::{Child, assert_contains, assert_error, in_child, run, scratch};

const SQUARE: &str =
    "func.func @main(%x: tensor<2048x2048xf32> {jax.buffer_donor = true}) -> tensor<2048x2048xf32> {
  %y = stablehlo.dot %x, %x : (tensor<2048x2048xf32>, tensor<2048x2048xf32>) -> tensor<2048x2048xf32>
  return %y : tensor<2048x2048xf32>
}";

#[test]
fn another_process_finds_a_program_in_the_cache() {
    let Some(folder) = Child::case() else {
        let folder = scratch();
        for expected in ["hits 0", "hits 1"] {
            assert_contains(
                Child::new(folder.path().join("cache").to_str().unwrap()).passes().stdout,
                &[expected],
            );
        }
        return;
    };
    let (client, cache) = (builder().build().unwrap(), CompilationCache::open(folder).unwrap());
    let square = client.compile_with(SQUARE, &CompileOptions::new().cache(&cache)).unwrap();
    let ones = client.upload([2048, 2048]).strides([0, 0]).copy(&[1.0_f32]).unwrap();
    assert!(floats(&square.run([ones]).unwrap()[0]).iter().all(|x| *x == 2048.0));
    println!("hits {}", cache.hits());
}

#[test]
fn a_program_compiled_for_the_clients_topology_is_loaded() {
    on_gpu(|client| {
        let saved = client.topology().unwrap().serialize().unwrap();
        // SAFETY: the bytes have only just been saved.
        let topology = unsafe { client.plugin().load_topology(&saved) }.unwrap();
        let text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
            %y = stablehlo.add %x, %x : tensor<4xf32>
            return %y : tensor<4xf32> }";
        for topology in [client.topology().unwrap(), topology] {
            let compiled = topology.compile(text, &CompileOptions::new()).unwrap();
            let program = client.load_compiled(&compiled).unwrap();
            assert_eq!(floats(&program.run([filled(client)]).unwrap()[0]), DOUBLED);
        }
    });
}

#[test]
fn a_cluster_by_name_answers_and_compiles() {
    on_gpu(|client| {
        let topology = client.plugin().topology("2x2x8").unwrap();
        assert_eq!(topology.devices().len(), 32);
        ask_a_topology(&topology);
        for text in PROGRAMS {
            ask_a_program(&topology.compile(text, &CompileOptions::new()).unwrap());
        }
        let spread = topology.compile(PROGRAMS[0], &CompileOptions::new().replicas(32)).unwrap();
        assert_error(client.load_compiled(&spread), ErrorKind::Incompatible, &["topology"]);
    });
}

#[test]
fn a_device_and_a_client_answer_the_newer_calls() {
    on_gpu(|client| {
        let device = client.default_device().unwrap();
        let allowed = |outcome: pjrt::Result<()>| {
            outcome.is_ok() || outcome.unwrap_err().kind() == ErrorKind::Unsupported
        };
        assert!(device.runtime_attributes().unwrap().contains_key("compute_capability"));
        assert!(allowed(device.announce_work("a step").map(drop)));
        client.update_processes(&[ProcessInfo::connected(1)]).unwrap();
        let abi = client.runtime_abi().unwrap();
        abi.check_executable(&doubler(client).abi().unwrap()).unwrap();
        assert_eq!(floats(&doubler(client).run([filled(client)]).unwrap()[0]), DOUBLED);
    });
}

#[test]
fn one_host_of_a_pretended_job_runs_its_own_replica() {
    in_child(&[], || {
        let client = builder().option("enable_mock_nccl", true).option("num_nodes", 4).option("node_id", 2);
        let client = client.build().unwrap();
        let text = "func.func @main() -> tensor<ui32> {
            %replica = stablehlo.replica_id : tensor<ui32>
            return %replica : tensor<ui32> }";
        let program = client.compile_with(text, &CompileOptions::new().replicas(4)).unwrap();
        assert_eq!(program.run_all([pjrt::Args::new()]).unwrap()[0][0].to_scalar::<u32>().unwrap(), 2);
        assert_error(
            filled(&client).copy_to(&client.devices()[0]),
            ErrorKind::InvalidArgument,
            &["device 0"],
        );
        let own = client.compile(text).unwrap();
        assert_eq!(own.run(pjrt::Args::new()).unwrap()[0].device().id(), 2);
    });
}

#[test]
fn the_profiler_records_a_kernel() {
    on_gpu(|client| {
        let (double, logs) = (doubler(client), scratch());
        let profiler = client.plugin().profile(logs.path()).unwrap();
        double.run([filled(client)]).unwrap().wait().unwrap();
        let profile = profiler.finish().unwrap();
        let text = String::from_utf8_lossy(profile.as_bytes());
        assert!(text.contains("/device:GPU:0") && text.contains("_add"));
    });
}

#[test]
fn the_process_may_end_with_runs_in_flight() {
    let Some(case) = Child::case() else {
        for _ in 0..3 {
            Child::new("return").passes();
            run(&mut Child::new("exit").0).exits(42);
        }
        return;
    };
    let client = builder().build().unwrap();
    let (square, first) =
        (client.compile(SQUARE).unwrap(), client.upload([2048, 2048]).zeros(pjrt::ElementType::F32));
    let (started, has_started) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut x = first.unwrap();
        for round in 0_u64.. {
            if round == 100 {
                started.send(()).unwrap();
            }
            drop(x.download::<f32>());
            x = square.run([x]).unwrap().into_vec().remove(0);
        }
    });
    has_started.recv().unwrap();
    if case == "exit" {
        pjrt::exit(42);
    }
}
