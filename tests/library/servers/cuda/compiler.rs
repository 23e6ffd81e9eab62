//! The real CUDA plugin as a compiler, with no driver at all: `h100.txtpb` describes the GPU.

use std::time::Instant;

use pjrt::ext::{ExecutableAbi, HostDetail, ProfileOptions};
use pjrt::{CompileOptions, Compiled, ElementType, ErrorKind, Options, Plugin, Shape, Topology};

use super::{cuda_home, install_cuda};
use crate::executable::{ALL_REDUCE, client, fixture};
use crate::ext::compiler::queries::{PROGRAMS, ask_a_program, ask_a_topology};
use crate::ext::compiler::{files, has};
use crate::ext::hardware::load;
use crate::servers::harness::installed;
use crate::servers::xprof::span_names;
use crate::support::{Child, assert_contains, assert_error, eventually, scratch};

pub const CUDA: &str = "cuda@0.12.1";
pub const H100: &str = include_str!("h100.txtpb");

/// It needs libdevice and ptxas. Its result may take the place of its argument.
pub const SINE: &str =
    "func.func @main(%x: tensor<1024xf32> {tf.aliasing_output = 0 : i32}) -> tensor<1024xf32> {
  %y = stablehlo.sine %x : tensor<1024xf32>
  return %y : tensor<1024xf32> }";

pub fn with_compiler(command: &mut std::process::Command) -> &mut std::process::Command {
    install_cuda(CUDA);
    command.env("PJRT_HOME", cuda_home()).env("VIRTUAL_ENV", installed("nvcc")).env_remove("LD_LIBRARY_PATH")
}

/// Gives `body` two hosts of four GPUs, in a fresh process.
pub fn with_cluster(body: impl FnOnce(Topology)) {
    if Child::case().is_some() {
        body(cluster("1x2x4"));
        return eventually("no handle is alive", || pjrt::stats().live_handles() == 0);
    }
    let mut child = Child::new("");
    with_compiler(&mut child.0);
    child.passes();
}

pub fn cluster(name: &str) -> Topology {
    Plugin::load(CUDA).unwrap().topology_with(name, &Options::new().with("target_config", H100)).unwrap()
}

pub fn compile(topology: &Topology, program: impl Into<pjrt::Program<'static>>) -> Compiled {
    topology.compile(program, &CompileOptions::new()).unwrap()
}

#[test]
fn a_topology_has_the_hosts_of_its_name_and_the_gpu_of_its_option() {
    with_cluster(|topology| {
        assert_eq!(topology.platform_name(), "cuda");
        let places: Vec<_> = topology.devices().iter().map(|it| (it.id(), it.process_index())).collect();
        assert_eq!(places, (0..8).map(|id| (id, id / 4)).collect::<Vec<_>>());
        for device in topology.devices() {
            assert_eq!(device.kind(), "NVIDIA H100 80GB HBM3");
            assert_eq!(device.attributes()["core_count"].as_int(), Some(132));
            assert_eq!(device.attributes()["compute_capability"].as_str(), Some("9.0"));
        }
        let shape = Shape::new(ElementType::F32, [300, 3]).unwrap();
        assert_eq!(topology.default_layout(&shape).unwrap().to_string(), "{1,0}");
        ask_a_topology(&topology);
    });
}

#[test]
fn a_loaded_topology_is_the_same_hardware() {
    with_cluster(|topology| {
        let saved = topology.serialize().unwrap();
        let loaded = load(topology.plugin(), &saved).unwrap();
        assert_eq!(format!("{:?}", loaded.devices()), format!("{:?}", topology.devices()));
        assert_eq!(loaded.fingerprint().unwrap(), topology.fingerprint().unwrap());
        assert_ne!(cluster("1x4x2").fingerprint().unwrap(), topology.fingerprint().unwrap());
        let of_cpu = client().topology().unwrap().serialize().unwrap();
        assert_error(load(topology.plugin(), &of_cpu), ErrorKind::Incompatible, &["cpu, API 0.81"]);
        assert!(load(topology.plugin(), &saved[..saved.len() - 1]).is_err());
        drop(topology);
        assert_eq!(compile(&loaded, ALL_REDUCE).replicas(), 4);
    });
}

#[test]
fn sharded_programs_compile_and_are_saved_for_that_hardware_alone() {
    with_cluster(|topology| {
        for name in ["matmul_shardy.mlir", "matmul_gspmd.mlirbc", "matmul_gspmd.pb"] {
            let compiled = topology.compile(fixture(name), &CompileOptions::new()).unwrap();
            // f32[4,6] and f32[6,8] give f32[4,8], on a mesh of 2 by 2.
            assert_eq!(format!("{compiled:?}"), "jit_matmul(f32[2,3], f32[3,8]) -> (f32[4,4])");
            assert_eq!(compiled.parameters()[1].sharding().unwrap().shard_of(1).unwrap(), [1, 0]);
            let memory = compiled.memory_use().unwrap();
            assert_eq!((memory.argument_bytes, memory.output_bytes), (4 * (6 + 24), 4 * 16));
            // SAFETY: we have just made it.
            let loaded = unsafe { client().load_executable(&compiled.serialize().unwrap()) };
            assert_error(loaded, ErrorKind::Incompatible, &["cuda platform", "NVIDIA H100", "is cpu"]);
        }
        let too_many = topology.compile(SINE, &CompileOptions::new().replicas(9));
        assert_error(too_many, ErrorKind::InvalidArgument, &["9", "8"]);
    });
}

#[test]
fn a_kernel_has_memory_statistics_and_an_abi() {
    with_cluster(|topology| {
        let compiled = compile(&topology, SINE);
        let memory = compiled.memory_use().unwrap();
        assert_eq!([memory.argument_bytes, memory.output_bytes, memory.alias_bytes], [4096; 3]);
        assert!(memory.peak_bytes >= Some(4096), "{memory:?}");
        assert_eq!(compiled.outputs()[0].layout().unwrap().to_string(), "{0}");

        let abi = compiled.abi().unwrap().serialize().unwrap();
        assert_eq!(
            ExecutableAbi::from_serialized(topology.plugin(), &abi).unwrap().serialize().unwrap(),
            abi
        );
        PROGRAMS.into_iter().for_each(|text| ask_a_program(&compile(&topology, text)));
    });
}

#[test]
fn xprof_shows_the_profile_of_a_compilation() {
    with_cluster(|topology| {
        let (plugin, logs, start) = (topology.plugin(), scratch(), Instant::now());
        let profiler = plugin.profile(logs.path()).unwrap();
        assert_error(plugin.profile(logs.path()), ErrorKind::Busy, &["being profiled"]);
        compile(&topology, SINE);
        let profile = profiler.finish().unwrap();
        assert_eq!(files(logs.path()), [profile.path().unwrap()]);
        assert_eq!(std::fs::read(profile.path().unwrap()).unwrap(), profile.as_bytes());
        assert_contains(span_names(logs.path(), start.elapsed()).join("\n"), &["layout-assignment"]);

        let recorded = [HostDetail::Off, HostDetail::High].map(|detail| {
            let profiler = plugin.profile_with(&ProfileOptions::new().host_detail(detail)).unwrap();
            compile(&topology, SINE);
            has(profiler.finish().unwrap().as_bytes(), "layout-assignment")
        });
        assert_eq!(recorded, [false, true]);
    });
}
