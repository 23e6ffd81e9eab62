//! Compiling in phases.

use pjrt::ErrorKind;

use super::*;
use crate::support::{assert_error, cpu, in_child};

/// The plugin's own bytes in a saved executable.
fn payload(saved: &[u8]) -> &[u8] {
    &saved[16 + u32::from_le_bytes(saved[12..16].try_into().unwrap()) as usize..saved.len() - 32]
}

#[test]
fn libtpu_stops_and_resumes_after_any_phase() {
    in_child(&[NEWEST], || {
        let (topology, program) = (slice(NEWEST), fixture("sort.mlirbc"));
        let mut compilation = topology.compile_in_phases(&program, &CompileOptions::new()).unwrap();
        assert_eq!(compilation.phases().len(), 5);
        let mut steps = Vec::new();
        while let Some(phase) = compilation.next_phase().map(str::to_owned) {
            // SAFETY: it has only just been saved.
            compilation =
                unsafe { slice(NEWEST).resume_compilation(&compilation.serialize().unwrap()) }.unwrap();
            let made = compilation.advance().unwrap();
            assert!(made.iter().all(|program| program.producer() == phase && !program.code().is_empty()));
            steps.push((phase, made[0].name().to_owned()));
        }
        let phases: Vec<_> = steps.iter().map(|(phase, _)| phase).collect();
        assert_eq!(
            phases,
            ["phase1_hlo_opts", "phase2a_tlp_lowering", "phase2b_deduped_lowering", "phase3_linking"]
        );
        assert_eq!([&steps[0].1, &steps[3].1], ["opt_hlo", "pjrt_executable"]);

        // Only a TPU could load it. It is in the same container as one that was compiled at one go.
        let (saved, whole) =
            (compilation.finish().unwrap(), compile(&topology, "sort.mlirbc").serialize().unwrap());
        assert_eq!(payload(&saved)[..128], payload(&whole)[..128]);
        assert!(has(&payload(&saved)[..160], "xla.TpuExecutableProto"));
        // SAFETY: it has only just been saved.
        let loaded = unsafe { cpu().client().build().unwrap().load_executable(&saved) };
        assert_error(loaded, ErrorKind::Incompatible, &["tpu platform", "4 × TPU v5 lite"]);
        assert_eq!(pjrt::stats().others, 0);
    });
}

#[test]
fn libtpu_takes_all_kinds_of_program_from_several_threads() {
    in_child(&[NEWEST], || {
        let (topology, plain) = (slice(NEWEST), CompileOptions::new());
        let check = |program: &[u8], options: &CompileOptions| {
            let saved = topology.compile_in_phases(program, options).unwrap().finish().unwrap();
            assert!(has(payload(&saved), "xla.TpuExecutableProto"));
        };
        std::thread::scope(|scope| {
            for name in [
                "matmul_shardy.mlir",
                "matmul_gspmd.mlirbc",
                "psum_shardy.mlir",
                "while_loop.mlir",
                "several.mlir",
            ] {
                scope.spawn(|| check(&fixture(name), &plain));
            }
        });
        for options in [plain.clone(), plain.clone().portable(true), plain.clone().replicas(4)] {
            check(IDENTITY.as_bytes(), &options);
        }
        check(b"func.func @main() { return }", &plain);
    });
}

#[test]
fn libtpu_is_kept_from_what_would_crash_it() {
    in_child(&[NEWEST], || {
        let (topology, plain) = (slice(NEWEST), CompileOptions::new());
        let start = |program: &[u8], options| topology.compile_in_phases(program, options);
        assert_error(
            start(&fixture("matmul.pb"), &plain),
            ErrorKind::Unsupported,
            &["HLO proto", "StableHLO"],
        );
        let none = plain.clone().replicas(0);
        assert_error(start(IDENTITY.as_bytes(), &none), ErrorKind::InvalidArgument, &["0 replicas"]);
        let error = start(b"func.func @main(", &plain).unwrap().finish().unwrap_err();
        crate::support::assert_contains(error, &["in the phase phase1_hlo_opts"]);

        let mut compilation = start(IDENTITY.as_bytes(), &plain).unwrap();
        compilation.advance().unwrap();
        let mut saved = compilation.serialize().unwrap();
        let larger = topology.plugin().topology("v5e:2x4").unwrap();
        // SAFETY: none of these gets as far as the plugin.
        unsafe {
            assert_error(larger.resume_compilation(&saved), ErrorKind::Incompatible, &["another topology"]);
            assert_error(
                cpu().client().build().unwrap().load_executable(&saved),
                ErrorKind::InvalidArgument,
                &["not a saved exec"],
            );
            let executable = compilation.finish().unwrap();
            assert_error(
                topology.resume_compilation(&executable),
                ErrorKind::InvalidArgument,
                &["not a saved comp"],
            );
            let middle = saved.len() / 2;
            saved[middle] ^= 1;
            assert_error(topology.resume_compilation(&saved), ErrorKind::Damaged, &["checksum"]);
        }
    });
}

#[test]
fn libtpu_is_given_only_one_slice_or_a_part_of_one() {
    in_child(&[NEWEST], || {
        let slices = |count: i64| {
            let options = pjrt::Options::new().with("num_slices", count);
            Plugin::load(NEWEST).unwrap().topology_with("v5e:4x4", &options).unwrap()
        };
        let compile = |topology: &Topology| {
            topology.compile_in_phases(IDENTITY, &CompileOptions::new())?.finish().map(drop)
        };
        assert_error(
            compile(&slices(2)),
            ErrorKind::Unsupported,
            &["not one TPU slice", "Topology::compile"],
        );
        let whole = slices(1).tpu_slice().unwrap();
        let part = whole.subslice(&[2, 2, 1], &[1, 2, 1]).unwrap();
        for slice in [whole.with_process_bounds(&[2, 4, 1]).unwrap(), part, whole] {
            compile(slice.topology()).unwrap();
        }
    });
}
