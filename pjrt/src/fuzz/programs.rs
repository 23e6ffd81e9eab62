//! The parsers of programs, their options, their signatures and their saved form.

use pjrt_stablehlo::Summary;
use prost::Message;

use crate::ApiVersion;
use crate::backend::Quirks;
use crate::executable::compile_options::Destination;
use crate::executable::saved::{self, Target};
use crate::executable::signature::Signature;
use crate::program::{Compiler, Format};
use crate::{CompileOptions, DeviceAssignment, Program, proto};

/// A plugin for which every check is made, and everything rewritten.
const COMPILER: Compiler<'_> = Compiler {
    quirks: &Quirks::ALL,
    api_version: ApiVersion::HEADER,
    stablehlo_version: Some(&[1, 12, 1]),
    without_mends: &[],
    is_own_handler: &|_| true,
};

/// Whatever passes names a distinct, real device for each replica and partition.
fn resolve(program: &[u8], options: &CompileOptions) {
    let program = Program::from(program);
    let Ok(program) = program.prepare(&COMPILER) else { return };
    let ids: Vec<i32> = (0..8).collect();
    let choose = |replicas, parts| DeviceAssignment::new(replicas, parts, &ids[..replicas * parts]);
    let Ok(resolved) = options.resolve(
        &program,
        &Destination {
            given_flag: &|_| None,
            cuda_data_dir: None,
            limits_parameters: true,
            ids: ids.clone(),
            choose: &choose,
        },
    ) else {
        return;
    };
    let build = proto::CompileOptions::decode(&*resolved.bytes).unwrap().build.unwrap();
    let (replicas, partitions) = (build.replicas.unwrap(), build.partitions.unwrap());
    assert!(
        replicas >= 1 && partitions >= 1 && program.sharded_over().is_none_or(|count| count == partitions)
    );
    assert_eq!(build.assignment.is_none(), resolved.portable);
    let Some(assignment) = build.assignment else { return };
    let used: Vec<i64> = assignment.devices.into_iter().flat_map(|devices| devices.numbers).collect();
    assert_eq!(used.len() as i64, replicas * partitions);
    assert_eq!((0..8).filter(|id| used.contains(id)).count(), used.len());
}

/// Text comes out as plain UTF-8. What is rewritten keeps its summary.
pub fn program(data: &[u8]) {
    let original = Program::from(data);
    if let Ok(prepared) = original.prepare(&COMPILER) {
        if prepared.format == Format::Text {
            assert!(!str::from_utf8(prepared.code()).unwrap().contains(['\0', '\r']));
        }
        let rewritten = Program::from(prepared.code());
        // The reader passes over some invalid text, which an edit may leave unreadable. A plugin refuses both.
        if original.summary().is_ok() && (prepared.format != Format::Text || rewritten.summary().is_ok()) {
            let summary = &prepared.summary;
            let again = rewritten.prepare(&Compiler { without_mends: &["all".into()], ..COMPILER }).unwrap();
            let shown = |summary: &Summary| {
                format!("{:?}", (summary.parameters(), summary.results(), summary.custom_call_targets()))
            };
            assert_eq!(shown(&again.summary), shown(summary));
            for value in summary.parameters().iter().chain(summary.results()) {
                drop((value.sharding(), value.on_device(summary.partitions(), false)));
            }
        }
    }
    resolve(data, &CompileOptions::new());
}

/// Serialised options are checked like our own, with and without ours on top.
pub fn compile_options(data: &[u8]) {
    let Ok(options) = CompileOptions::from_serialized(data) else { return };
    resolve(b"module {}", &options);
    let assignment = DeviceAssignment::new(2, 1, [5, 3]).unwrap();
    resolve(b"module {}", &options.device_assignment(&assignment).propagate_to_parameters(true));
}

/// Each of four partitions has a shard inside the grid, and every shard has a partition.
pub fn signature(data: &[u8]) {
    let Ok(signature) = Signature::decode(data, 4) else { return };
    for port in signature.parameters.iter().chain(&signature.outputs) {
        let Some(sharding) = port.sharding() else { continue };
        let shards: std::collections::HashSet<_> = (0..4).map(|at| sharding.shard_of(at).unwrap()).collect();
        assert_eq!(sharding.grid().len(), port.shape().dims().len());
        assert_eq!(shards.len(), sharding.grid().iter().product::<usize>());
        assert!(shards.iter().all(|shard| shard.iter().zip(sharding.grid()).all(|(at, size)| at < size)));
    }
}

/// The data gets a magic and a true checksum, so that the header is reached. Another platform's never passes.
pub fn saved_executable(data: &[u8]) {
    drop(saved::open(&crate::envelope::EXECUTABLE, data));
    let mut sealed = [b"\x89PJRTEXE", data].concat();
    sealed.extend(crate::digest::sha256(&[&sealed]));
    let Ok(opened) = saved::open(&crate::envelope::EXECUTABLE, &sealed) else { return };
    assert!(data.ends_with(opened.payload));
    let here = Target(serde_json::json!({"platform": crate::digest::sha256_hex(&[data])}));
    assert!(opened.check(&here, None).is_err());
}

#[cfg(test)]
mod properties {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn fixtures() -> Vec<Vec<u8>> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/exported");
        let mut paths =
            std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect::<Vec<_>>();
        paths.retain(|path| path.extension().is_some_and(|extension| extension != "json"));
        paths.sort();
        paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
    }

    proptest! {
        #![proptest_config(super::super::properties::config())]

        #[test]
        fn any_bytes_are_survived(data in vec(any::<u8>(), 0..200)) {
            for parser in [program, compile_options, signature, saved_executable] {
                parser(&data);
            }
            program(&[b"ML\xefR\x0d\0", &data[..]].concat());
        }

        #[test]
        fn damaged_programs_and_options_are_survived(changes in vec(any::<(Index, u8)>(), 0..4)) {
            for mut bytes in fixtures() {
                changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
                for parser in [program, compile_options, signature] {
                    parser(&bytes);
                }
            }
        }

        #[test]
        fn any_header_is_survived(header in r#"\{"target":(1|\[\]|\{"(platform|cpu_features)":(1|"é"|\[1\])\})\}?"#) {
            saved_executable(&[&[1, 0, 0, 0, header.len() as u8, 0, 0, 0], header.as_bytes(), b"code"].concat());
        }

        #[test]
        fn shardings_cover_their_grid(
            grid in prop_oneof![Just(vec![2, 2]), Just(vec![1, 2, 2]), vec(-1..5i64, 0..4)],
            partitions in prop_oneof![Just(vec![]), Just(vec![0, 1, 2, 3]).prop_shuffle(), vec(-1..5i64, 0..6)],
            iota_dims in prop_oneof![Just(vec![2, 2]), vec(-1..5i64, 0..3)],
            iota_permutation in vec(-1..3i32, 1..3),
        ) {
            let array = proto::Shape { element_type: 11, dims: vec![2, 3], ..Default::default() };
            let kind = proto::Sharding::TILED;
            let sharding = proto::Sharding { kind, grid, partitions, iota_dims, iota_permutation, ..Default::default() };
            let shapes = proto::ProgramShape { parameters: vec![], result: Some(array) };
            let module = proto::Module { signature: Some(shapes), output_sharding: Some(sharding), ..Default::default() };
            signature(&module.encode_to_vec());
        }
    }
}
