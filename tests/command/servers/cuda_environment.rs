//! What a scheduler, JAX's variables and NVIDIA's packages mean for a CUDA client.

use std::path::Path;
use std::process::Command;

use serde_json::{Value as Json, json};

use crate::support::{assert_contains, file_url, pjrt, run, run_together};
use library_tests::servers::cuda::{cuda_home, driver_with_memory};
use library_tests::servers::harness::installed;

fn driver() -> tempfile::TempDir {
    driver_with_memory("cuda@0.12.1")
}

fn command(driver: &Path, arguments: &[&str]) -> Command {
    let mut command = pjrt(arguments);
    command.arg("--plugin=cuda@0.12.1").env("PJRT_HOME", cuda_home()).env("LD_LIBRARY_PATH", driver);
    command
        .env("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        .env_remove("CUDA_ROOT")
        .env_remove("CUDA_VISIBLE_DEVICES");
    command
}

#[test]
fn ranks_on_one_host_get_a_gpu_each_and_a_lone_rank_gets_all() {
    let driver = driver();
    for (ranks_on_host, expected) in [(2, json!([[0], [1]])), (1, json!([[0, 1], [0, 1]]))] {
        let rank = |rank: usize| {
            let mut command =
                command(driver.path(), &["devices", "--json", "--store", &file_url(driver.path())]);
            let variables = [
                ("RANK", rank),
                ("SIZE", 2),
                ("LOCAL_RANK", rank % ranks_on_host),
                ("LOCAL_SIZE", ranks_on_host),
            ];
            command
                .envs(variables.map(|(name, value)| (format!("OMPI_COMM_WORLD_{name}"), value.to_string())));
            command.env("STAND_IN_GPUS", "2");
            command
        };
        let own = run_together([0, 1].map(rank)).into_iter().map(|ran| {
            let ran = ran.exits(0);
            assert!(!ran.stderr.contains("does not span"), "{}", ran.stderr);
            let devices = ran.json()["platforms"][0]["devices"].as_array().unwrap().clone();
            assert_eq!(devices.len(), 4 / ranks_on_host);
            devices
                .iter()
                .filter(|device| device["addressable"] == true)
                .map(|device| device["local_hardware_id"].clone())
                .collect::<Json>()
        });
        assert_eq!(own.collect::<Json>(), expected);
    }
}

#[test]
fn jaxs_variables_size_the_allocator_unless_an_option_does() {
    let driver = driver();
    let devices = |variable: &str, value: &str, more: &[&str]| {
        run(command(driver.path(), &["devices", "--json"]).args(more).env(variable, value))
    };
    let limit = |variable, more| {
        let report = devices(variable, ".25", more).exits(0).json();
        report["platforms"][0]["devices"][0]["bytes_limit"].as_u64().unwrap_or_else(|| panic!("{report}"))
            >> 20
    };
    assert_eq!(
        ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"].map(|variable| limit(variable, &[])),
        [256; 2]
    );
    assert_eq!(limit("XLA_CLIENT_MEM_FRACTION", &["-o", "memory_fraction=0.5"]), 512);
    for value in ["half", "0", "nan"] {
        let ran = devices("XLA_CLIENT_MEM_FRACTION", value, &[]).exits(1);
        assert_contains(ran.stdout + &ran.stderr, &["XLA_CLIENT_MEM_FRACTION is", value]);
    }
}

#[test]
fn the_compiler_finds_libdevice_in_the_active_environment() {
    let (driver, environment) = (driver(), installed("nvcc"));
    let path = driver.path().join("sine.mlir");
    let sine = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %y = stablehlo.sine %x : tensor<4xf32>
        return %y : tensor<4xf32> }";
    std::fs::write(&path, sine).unwrap();
    run(command(driver.path(), &["compile"]).arg(&path).env("VIRTUAL_ENV", &environment)).exits(0);
    let elsewhere = ["compile", "--xla-flag", "xla_gpu_cuda_data_dir=/missing"];
    let refused = run(command(driver.path(), &elsewhere).arg(&path).env("VIRTUAL_ENV", &environment));
    // A system that has CUDA compiles it all the same.
    assert!(refused.status.success() || refused.stderr.contains("/missing/bin/ptxas"), "{}", refused.stderr);

    let mut doctor = command(driver.path(), &["doctor"]);
    doctor
        .env("VIRTUAL_ENV", &environment)
        .envs([("OMPI_COMM_WORLD_LOCAL_RANK", "1"), ("OMPI_COMM_WORLD_LOCAL_SIZE", "2")]);
    assert_contains(
        run(&mut doctor).exits(0).stdout,
        &["local rank  1", "job's GPUs  1", "nvidia/cuda_nvcc"],
    );
}
