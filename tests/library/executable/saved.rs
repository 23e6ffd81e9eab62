//! Saved executables, sound, damaged and foreign.

use pjrt::{CompileOptions, DeviceAssignment, ErrorKind};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;
use crate::support::{Child, any_client, assert_error, in_child, scratch};

fn load(client: &Client, saved: &[u8]) -> pjrt::Result<Executable> {
    // SAFETY: the tests made the plugin's bytes, and change them only behind a checksum that then fails.
    unsafe { client.load_executable(saved) }
}

/// Format 1 as the manual gives it, without the library's help.
fn seal(format: u32, header: &Json, payload: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    let numbers = [format, header.len() as u32].map(u32::to_le_bytes).concat();
    let body = [b"\x89PJRTEXE", &numbers[..], header.as_bytes(), payload].concat();
    [&body[..], &Sha256::digest(&body)].concat()
}

fn unseal(saved: &[u8]) -> (Json, &[u8]) {
    let length = u32::from_le_bytes(saved[12..16].try_into().unwrap());
    let (header, payload) = saved[16..saved.len() - 32].split_at(length as usize);
    (serde_json::from_slice(header).unwrap(), payload)
}

#[test]
fn another_process_runs_them() {
    let client = client();
    let Some(folder) = Child::case() else {
        let (folder, new) = (scratch(), CompileOptions::new);
        let backwards = DeviceAssignment::new(1, 4, [3, 2, 1, 0]).unwrap();
        for (name, program, options) in [
            ("plain", fixture("several.mlir"), new()),
            ("portable", DOUBLE.into(), new().portable(true)),
            ("replicas", ALL_REDUCE.into(), new()),
            ("sharded", fixture("matmul_shardy.mlir"), new().device_assignment(&backwards)),
        ] {
            let saved = client.compile_with(program, &options).unwrap().serialize().unwrap();
            std::fs::write(folder.path().join(name), saved).unwrap();
        }
        Child::new(folder.path().to_str().unwrap()).passes();
        return;
    };
    let [plain, portable, replicas, sharded] = ["plain", "portable", "replicas", "sharded"]
        .map(|name| load(&client, &std::fs::read(format!("{folder}/{name}")).unwrap()).unwrap());
    assert_matches_jax(&plain, "several");
    assert_matches_jax(&load(&client, &plain.serialize().unwrap()).unwrap(), "several");
    assert_matches_jax(&sharded, "matmul_shardy");
    assert_eq!(sharded.devices()[0].id(), 3);
    assert_eq!(floats(&replicas.run_all(one_each(&replicas, 0.0)).unwrap()[3][0]), [6.0; 3]);
    let [x] = &one_each(&portable, 0.0)[3];
    assert!(portable.parameters()[0].is_donatable());
    assert_eq!((floats(&portable.run([x]).unwrap()[0]), floats(x)), (vec![6.0; 3], vec![3.0; 3]));
}

#[test]
fn a_sort_can_be_saved_only_until_it_runs() {
    let sort = client().compile(fixture("sort.mlir")).unwrap();
    sort.serialize().unwrap();
    assert_matches_jax(&sort, "sort");
    assert_error(sort.serialize(), ErrorKind::Unsupported, &["before its first run"]);
}

#[test]
fn any_damage_is_refused() {
    in_child(&[], || {
        let client = any_client();
        let saved = client.compile(ADD).unwrap().serialize().unwrap();
        let bits = saved.len() * 8;
        // All of the fixed fields and the checksum, and 300 spread over the whole.
        for bit in (0..128).chain(bits - 256..bits).chain((0..300).map(|step| step * bits / 300)) {
            let mut changed = saved.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert_error(load(&client, &changed), ErrorKind::Damaged, &["checksum"]);
        }
        for length in 0..saved.len() {
            let kind = if length < 7 { ErrorKind::InvalidArgument } else { ErrorKind::Damaged };
            assert_error(load(&client, &saved[..length]), kind, &["saved executable"]);
        }
        assert_error(load(&client, &[&saved[..], b"\n"].concat()), ErrorKind::Damaged, &[]);
        assert_error(load(&client, unseal(&saved).1), ErrorKind::InvalidArgument, &["not a saved"]);
    });
}

#[test]
fn a_foreign_one_is_refused_by_name() {
    let client = client();
    let saved = client.compile(ADD).unwrap().serialize().unwrap();
    assert_error(load(&client_of(2), &saved), ErrorKind::Incompatible, &["topology", "4 × cpu", "2 × cpu"]);
    let (header, payload) = unseal(&saved);
    for (field, value, words) in [
        ("platform", json!("cuda"), "for the cuda platform"),
        ("plugin_build", json!("0123abcd"), "another build of the plugin: 0123abcd"),
        ("cpu_features", json!(["avx9000"]), "a processor with avx9000"),
    ] {
        let mut header = header.clone();
        header["target"][field] = value;
        assert_error(load(&client, &seal(1, &header, payload)), ErrorKind::Incompatible, &[words]);
    }
    assert_error(load(&client, &seal(2, &header, payload)), ErrorKind::Incompatible, &["format 2"]);
}

#[test]
fn format_1_stays_readable() {
    let client = client_of(1);
    let saved = client.compile(fixture("matmul.mlir")).unwrap().serialize().unwrap();
    let (written, payload) = unseal(&saved);
    assert_eq!(seal(1, &written, payload), saved);
    let target = json!({
        "platform": "cpu",
        // This one differs from processor to processor.
        "plugin_build": written["target"]["plugin_build"],
        "api_version": "0.81",
        "devices": "1 × cpu",
        "topology": base16ct::lower::encode_string(&Sha256::digest(r#"[[0,"cpu",null,null,null]]"#)),
        "cpu_features": [std::env::consts::ARCH],
    });
    let by_hand = seal(1, &json!({"target": target, "portable": false, "key": ""}), payload);
    assert_matches_jax(&load(&client, &by_hand).unwrap(), "matmul");
}
