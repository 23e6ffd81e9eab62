//! ABI versions.

use pjrt::ErrorKind;
use pjrt::ext::{ExecutableAbi, RuntimeAbi};

use super::*;
use crate::support::{assert_error, in_child};

/// What the runtime of a v5e would say, if there were one here: libtpu 0.0.55's numbers.
fn runtime_bytes(executable: &[u8]) -> Vec<u8> {
    let field = |number: u8, body: &[u8]| [&[number << 3 | 2, body.len() as u8], body].concat();
    let hardware =
        [&[1 << 3, 4][..], &field(2, b"lite"), &field(3, b"default"), &[4 << 3, 0x81, 0x80, 4]].concat();
    let runtime = [&[1 << 3, 0xa8, 1][..], &field(2, &hardware), &field(3, b"a hash")].concat();
    // Both kinds start with the platform's id.
    [&executable[..11], &field(2, &runtime)].concat()
}

#[test]
fn libtpu_compares_them_without_hardware() {
    in_child(&[NEWEST], || {
        let plugin = Plugin::load(NEWEST).unwrap();
        let [v5e, v4] = ["v5e:2x2", "v4:2x2x1"]
            .map(|name| compile(&plugin.topology(name).unwrap(), "matmul.mlir").abi().unwrap());
        let bytes = v5e.serialize().unwrap();
        let copy = ExecutableAbi::from_serialized(&plugin, &bytes).unwrap();
        assert_eq!(copy.serialize().unwrap(), bytes);

        let runtime = RuntimeAbi::from_serialized(&plugin, &runtime_bytes(&bytes)).unwrap();
        assert_eq!(runtime.platform_id().unwrap(), v4.platform_id().unwrap());
        runtime.check_executable(&copy).unwrap();
        assert_error(runtime.check_executable(&v4), ErrorKind::Incompatible, &["cannot run the executable"]);
        let again = RuntimeAbi::from_serialized(&plugin, &runtime.serialize().unwrap()).unwrap();
        again.check_executable(&v5e).unwrap();
        assert_error(runtime.check_runtime(&again), ErrorKind::Unsupported, &["not implemented"]);
        assert_error(
            RuntimeAbi::from_serialized(&plugin, &bytes),
            ErrorKind::InvalidArgument,
            &["Failed to parse"],
        );
        assert_error(
            RuntimeAbi::from_serialized(&plugin, &vec![0; 2 << 20]),
            ErrorKind::InvalidArgument,
            &["too many"],
        );
    });
}

/// This is why `from_serialized` is safe.
#[test]
fn libtpu_survives_any_change_to_one_byte() {
    in_child(&[NEWEST], || {
        let topology = slice(NEWEST);
        let (plugin, executable) = (topology.plugin(), compile(&topology, "matmul.mlir").abi().unwrap());
        let bytes = executable.serialize().unwrap();
        let runtime = RuntimeAbi::from_serialized(plugin, &runtime_bytes(&bytes)).unwrap();
        let damaged = |bytes: Vec<u8>| {
            (0..bytes.len() * 256)
                .map(move |case| [&bytes[..case / 256], &[case as u8], &bytes[case / 256 + 1..]].concat())
        };
        let mut verdicts = [0; 2];
        for bytes in damaged(bytes.clone()).chain(damaged(runtime_bytes(&bytes))) {
            if let Ok(changed) = ExecutableAbi::from_serialized(plugin, &bytes) {
                changed.serialize().unwrap();
                verdicts[usize::from(runtime.check_executable(&changed).is_ok())] += 1;
            }
            if let Ok(changed) = RuntimeAbi::from_serialized(plugin, &bytes) {
                changed.serialize().unwrap();
                let all = [
                    changed.check_executable(&executable),
                    changed.check_runtime(&runtime),
                    runtime.check_runtime(&changed),
                ];
                all.iter().for_each(|verdict| verdicts[usize::from(verdict.is_ok())] += 1);
            }
        }
        assert!(verdicts.iter().all(|count| *count > 100), "{verdicts:?}");
        assert_eq!(pjrt::stats().others, 2);
    });
}
