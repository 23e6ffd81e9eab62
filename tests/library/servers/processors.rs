//! Saved code on older processors than this one, which qemu plays. The plugin's compiler sees them through CPUID.

use std::path::Path;

use pjrt::{Client, CompilationCache, CompileOptions, ErrorKind, Executable};

use crate::support::{Child, assert_error, install, scratch};

/// Its kernels use the widest vectors, fused multiply-add and shifts of bytes.
const PROGRAM: &str =
    "func.func @main(%x: tensor<256xf32>, %n: tensor<256xui8>) -> (tensor<256xf32>, tensor<256xui8>) {
  %square = stablehlo.multiply %x, %x : tensor<256xf32>
  %y = stablehlo.add %square, %x : tensor<256xf32>
  %three = stablehlo.constant dense<3> : tensor<256xui8>
  %m = stablehlo.shift_right_logical %n, %three : tensor<256xui8>
  return %y, %m : tensor<256xf32>, tensor<256xui8> }";

fn check(executable: &Executable) {
    let (client, bytes) = (executable.client(), Vec::from_iter(0..=255_u8));
    let outputs = executable
        .run([client.buffer(&[3.0_f32; 256], [256]).unwrap(), client.buffer(&bytes, [256]).unwrap()]);
    let outputs = outputs.unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [12.0; 256]);
    assert_eq!(outputs[1].to_vec::<u8>().unwrap(), Vec::from_iter(bytes.iter().map(|byte| byte / 8)));
}

fn on_processor(model: &str, case: &str, folder: &Path) {
    let mut child = Child::new(case).under(&["qemu-x86_64-static", "-cpu", model]);
    child.0.current_dir(folder);
    child.passes();
}

fn load(client: &Client, name: &str) -> pjrt::Result<Executable> {
    // SAFETY: the test has just saved it.
    unsafe { client.load_executable(&std::fs::read(name).unwrap()) }
}

#[test]
fn a_cache_entry_of_a_newer_processor_is_compiled_again() {
    if let Some(hits) = Child::case() {
        let cache = CompilationCache::open("cache").unwrap();
        check(&Client::cpu().unwrap().compile_with(PROGRAM, &CompileOptions::new().cache(&cache)).unwrap());
        return assert_eq!(cache.hits().to_string(), hits);
    }
    install("cpu");
    let folder = scratch();
    let native = |hits, threads: Option<&str>, cores: &str| {
        let mut child = Child::new(hits).under(&["taskset", "--cpu-list", cores]);
        child.0.envs(threads.map(|threads| ("PJRT_NPROC", threads))).current_dir(folder.path());
        child.passes();
    };
    native("0", None, "0-1023");
    native("1", None, "0-1023");
    on_processor("Nehalem", "0", folder.path());
    // The compiler splits its loops by the number of threads.
    native("0", Some("7"), "0-1023");
    // SAFETY: it has no preconditions.
    native("0", None, &unsafe { libc::sched_getcpu() }.to_string());
}

#[test]
fn code_that_is_built_for_an_older_processor_runs_there() {
    let levels = ["SSE4_2", "avx", "AVX2"];
    match Child::case().as_deref() {
        None => {}
        Some("flags") => {
            let saved = Client::cpu().unwrap().compile(PROGRAM).unwrap().serialize().unwrap();
            return std::fs::write("from the environment", saved).unwrap();
        }
        Some(newest) => {
            let (client, newest) = (Client::cpu().unwrap(), newest.parse::<usize>().unwrap());
            check(&load(&client, "from the environment").unwrap());
            levels[..=newest].iter().for_each(|level| check(&load(&client, level).unwrap()));
            for level in &levels[newest + 1..] {
                assert_error(load(&client, level), ErrorKind::Incompatible, &["avx", "xla_cpu_max_isa"]);
            }
            return;
        }
    }
    let (client, folder) = (crate::executable::client(), scratch());
    for level in levels {
        let executable =
            client.compile_with(PROGRAM, &CompileOptions::new().xla_flag("xla_cpu_max_isa", level));
        // What has been loaded is saved for the same processors.
        let loaded = client.load_compiled(&executable.unwrap()).unwrap();
        std::fs::write(folder.path().join(level), loaded.serialize().unwrap()).unwrap();
    }
    let mut child = Child::new("flags");
    child.0.env("XLA_FLAGS", "--xla_cpu_max_isa=SSE4_2").current_dir(folder.path());
    child.passes();
    for (newest, model) in ["Nehalem", "SandyBridge", "Haswell"].into_iter().enumerate() {
        on_processor(model, &newest.to_string(), folder.path());
    }
}
