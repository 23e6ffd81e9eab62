//! What a release stored must still open. Each saved program doubles an `f32[2]`.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use pjrt::kv::Store;
use pjrt::{CompilationCache, CompileOptions, ErrorKind, Job};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::fixture;
use crate::kv::contract::LONG;
use crate::support::{assert_error, clean, cpu, file_url, in_child, memory, run, scratch};

pub fn saved(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

#[test]
fn an_executable_of_format_1() {
    let client = cpu().client().build().unwrap();
    // SAFETY: this project saved it.
    match unsafe { client.load_executable(&saved("executable-1")) } {
        Ok(double) => {
            let outputs = double.run([client.buffer(&[1.0_f32, 2.0], [2]).unwrap()]).unwrap();
            assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [2.0, 4.0]);
        }
        // It is machine code for AVX2. That is the last thing to be checked, so all else was read.
        refused => drop(assert_error(refused, ErrorKind::Incompatible, &["is for a processor with"])),
    }
}

/// libtpu saved them, so another plugin gets as far as to say so. `.ci/tpu` loads them.
#[test]
fn the_headers_of_a_topology_and_a_compilation_of_format_1() {
    let topology = cpu().client().build().unwrap().topology().unwrap();
    // SAFETY: this project saved it.
    let loaded = unsafe { topology.plugin().load_topology(&saved("topology-1")) };
    assert_error(loaded, ErrorKind::Incompatible, &["e58caf686471 (tpu, API 0.120)"]);
    // SAFETY: as above.
    let resumed = unsafe { topology.resume_compilation(&saved("compilation-1")) };
    assert_error(resumed, ErrorKind::Incompatible, &["tpu platform", "4 × TPU v5 lite"]);
}

/// The header of a saved executable, and the plugin's bytes.
pub fn unseal(saved: &[u8]) -> (Json, &[u8]) {
    let length = u32::from_le_bytes(saved[12..16].try_into().unwrap());
    let (header, payload) = saved[16..saved.len() - 32].split_at(length as usize);
    (serde_json::from_slice(header).unwrap(), payload)
}

#[test]
fn a_cache_entry_of_format_1() {
    const DOUBLE: &str = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { \
        %y = stablehlo.add %x, %x : tensor<2xf32> return %y : tensor<2xf32> }";
    const OPTIONS: &[u8] = b"\x1a\x00\x3a\x21\x0a\x1bxla_cpu_enable_fast_min_max\x12\x02\x10\x00\
        \x1a\x22\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x20\x01\x28\x01\x30\x00\
        \x4a\x09\x08\x01\x10\x01\x1a\x03\x0a\x01\x00\x98\x01\x00\xb8\x01\x01";
    /// Format 1's key of that program for a target, with no flags in the environment.
    fn key(target: &Json, threads: &str) -> String {
        let hex =
            |bytes: &[u8]| Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let target =
            ["platform", "plugin_build", "topology", "cpu_features"].map(|key| target[key].to_string());
        let (target, flags) = (target.join("\n") + threads, hex(b"\0\0").repeat(2));
        let parts = [target.as_bytes(), flags.as_bytes(), b"[]", OPTIONS, DOUBLE.as_bytes()];
        hex(&[format!("{:?}", parts.map(<[u8]>::len)).as_bytes(), &parts.concat()].concat())
    }
    in_child(&["cpu"], || {
        let entry = fixture("cache-1/v1").read_dir().unwrap().next().unwrap().unwrap();
        let saved = fs::read(entry.path()).unwrap();
        let (mut header, payload) = unseal(&saved);
        assert_eq!(entry.file_name(), *key(&header["target"], ""));

        let (client, folder) = (cpu().client().build().unwrap(), scratch());
        let cache = CompilationCache::open(folder.path()).unwrap();
        let options = CompileOptions::new()
            .xla_flag("xla_cpu_enable_fast_min_max", false)
            .without_mend("all")
            .cache(&cache);
        let fresh = client.compile_with(DOUBLE, &options).unwrap().serialize().unwrap();
        let cores = run(&mut clean("nproc")).stdout;
        let key_here = key(&unseal(&fresh).0["target"], &format!("\n({}, None)", cores.trim()));
        let path = folder.path().join("v1").join(&key_here);
        assert!(path.exists(), "the key has changed");

        // The key has the processor's features and its number of cores, so the entry is filed anew.
        header["key"] = key_here.into();
        let header = header.to_string();
        let body = [&saved[..12], &(header.len() as u32).to_le_bytes(), header.as_bytes(), payload].concat();
        fs::write(&path, [&body[..], &Sha256::digest(&body)].concat()).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        let double = client.compile_with(DOUBLE, &options).unwrap();
        let outputs = double.run([client.buffer(&[1.0_f32, 2.0], [2]).unwrap()]).unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [2.0, 4.0]);
        if cache.hits() == 0 {
            // SAFETY: this project saved it.
            let refused = unsafe { client.load_executable(&saved) };
            assert_error(refused, ErrorKind::Incompatible, &["is for a processor with"]);
        }
    });
}

/// A copy of a file store, which lasts as long as the folder.
pub fn copy_of_store(name: &str) -> (Arc<dyn Store>, tempfile::TempDir) {
    let folder = scratch();
    fs::create_dir(folder.path().join("v1")).unwrap();
    for file in fixture(name).join("v1").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.path().join("v1").join(file.file_name())).unwrap();
    }
    (pjrt::kv::open(&file_url(folder.path())).unwrap(), folder)
}

#[test]
fn a_file_store_of_format_1() {
    let ((store, _folder), long) = (copy_of_store("file-store-1"), "Long".repeat(40));
    let entries = [("Capitals/and.dots été", &b"\0\xff\n\r\n"[..]), (&long, b""), ("plain", b"value")];
    assert_eq!(store.list("").unwrap(), entries.map(|(key, _)| key));
    for (key, value) in entries {
        assert_eq!(store.try_get(key).unwrap().unwrap(), value);
        assert_error(store.put(key, b"again"), ErrorKind::AlreadyExists, &[]);
    }
}

/// Three nodes join, write a key each and pass a barrier. Then node 1 leaves, and the others are returned.
pub fn run_job(store: &Arc<dyn Store>) -> Vec<Job> {
    let node = |id| {
        let job = Job::builder().store(store.clone()).node(id, 3).prefix("job").timeout(LONG).join().unwrap();
        job.store().put(&format!("from/{id}"), b"hello").unwrap();
        job.barrier("ready", LONG).unwrap();
        (id != 1).then_some(job)
    };
    std::thread::scope(|scope| {
        let nodes = [0, 1, 2].map(|id| scope.spawn(move || node(id)));
        nodes.into_iter().filter_map(|node| node.join().unwrap()).collect()
    })
}

/// Each key with its value, but for the random name of the first attempt.
pub fn contents(store: &Arc<dyn Store>) -> BTreeSet<String> {
    let value = |key: &str| String::from_utf8(store.try_get(key).unwrap().unwrap()).unwrap();
    let header: Json = serde_json::from_str(&value("job1/3:job/attempt/0")).unwrap();
    let line =
        |key: &String| format!("{key} = {}", value(key)).replace(header["namespace"].as_str().unwrap(), "*");
    store.list("").unwrap().iter().map(line).collect()
}

#[test]
fn a_job_writes_the_keys_of_format_1_and_restarts_on_them() {
    let ((released, _folder), today) = (copy_of_store("job-1"), memory());
    let _nodes = run_job(&today);
    let missing = &contents(&released) - &contents(&today);
    assert!(missing.is_empty(), "a job no longer writes {missing:#?}");

    let old_keys = released.list("").unwrap();
    let _restarted = run_job(&released);
    assert!(released.try_get("job1/3:job/attempt/1").unwrap().is_some());
    // That job sent no heartbeats, so it may still be running.
    assert!(old_keys.iter().all(|key| released.try_get(key).unwrap().is_some()));
}

#[test]
fn a_converted_export_of_format_1() {
    let (client, cache) = (cpu().client().build().unwrap(), scratch());
    run(std::process::Command::new("cp").arg("-r").arg(fixture("converted-1/1")).arg(cache.path())).exits(0);
    let export = pjrt_jax::Export::open(fixture("converted-1/original.jax")).unwrap();
    let converter = pjrt_jax::Converter::new(&client).cache_in(cache.path()).python("/no/python");
    let double = pjrt_jax::Model::new(&client, &converter.convert(&export, &[("b", 2)]).unwrap()).unwrap();
    let results = double.call([client.buffer(&[1.0_f32, 2.0], [2]).unwrap()]).unwrap();
    assert_eq!(results[0].to_vec::<f32>().unwrap(), [2.0, 4.0]);
}
