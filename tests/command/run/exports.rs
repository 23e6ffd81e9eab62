//! Files that `jax.export` saved. servers/convert.rs has what needs Python.

use serde_json::json;

use super::{DOUBLE, Desk};
use crate::support::{assert_contains, install, run};
use library_tests::jax::cases::{Array, Case};
use library_tests::jax::saved;
use library_tests::jax::weights::save;

/// A desk with a case's export as `f.jax`, and its inputs, which are `f32`, as `0.npy` and so on.
fn desk_with(name: &str) -> (Desk, Case) {
    let (desk, case) = (Desk::new(DOUBLE), Case::named(&saved(), name));
    desk.write("f.jax", case.export().as_bytes());
    for (index, Array { shape, bytes, .. }) in case.inputs.iter().enumerate() {
        let dims: String = shape.dims().iter().map(|dim| format!("{dim},")).collect();
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({dims})}}");
        desk.write(&format!("{index}.npy"), super::arrays::with_header(&header, bytes));
    }
    (desk, case)
}

#[track_caller]
fn assert_wrote(desk: &Desk, case: &Case) {
    for (index, jaxs) in case.outputs.iter().enumerate() {
        let file = desk.read(&format!("out/{index}.npy"));
        jaxs.assert_near(&file[file.len() - jaxs.bytes.len()..], "the command");
    }
    std::fs::remove_dir_all(desk.path("out")).unwrap();
}

#[test]
fn inputs_go_in_order_or_by_name() {
    for (name, inputs) in [
        ("unused", "0.npy --input 1.npy --input 2.npy"),
        ("unused", "y=2.npy --input 0.npy --input 1.npy"),
        ("unused", "y=2.npy --input x=0.npy"),
        ("tokens", "0.npy"),
        ("platforms", "x=0.npy"),
        ("sharded", "0.npy --input 1.npy"),
    ] {
        let (desk, case) = desk_with(name);
        let report = desk.json(&format!("run f.jax --input {inputs} --output-dir out"));
        assert_eq!(report["outputs"][0]["name"], case.outputs[0].path);
        assert_wrote(&desk, &case);
    }
}

#[test]
fn compile_names_arguments_and_results_as_run_does() {
    // Each has this many parameters and outputs that are not the function's own, and perhaps an unused argument.
    for (name, extra, unused) in [
        ("mlp", [0, 0], "params/spare"),
        ("unused", [0, 0], "ignored"),
        ("tokens", [2, 1], ""),
        ("platforms", [1, 0], ""),
    ] {
        let (desk, case) = desk_with(name);
        let report = desk.json("compile f.jax");
        for ((key, jaxs), extra) in
            [("parameters", &case.inputs), ("outputs", &case.outputs)].into_iter().zip(extra)
        {
            let names: Vec<_> = report[key].as_array().unwrap()[extra..]
                .iter()
                .map(|port| port["name"].as_str().unwrap())
                .collect();
            let paths: Vec<_> =
                jaxs.iter().map(|array| array.path.as_str()).filter(|path| *path != unused).collect();
            assert_eq!(names, paths, "{name}");
        }
    }
}

#[test]
fn weights_come_from_several_files() {
    let (desk, case) = desk_with("mlp");
    save(&desk.path("layers.safetensors"), &case.inputs[..4], |path| path["params/layers/".len()..].into());
    save(&desk.path("rest.safetensors"), &case.inputs[4..6], str::to_owned);
    let weights = "--weights params/layers=layers.safetensors --weights rest.safetensors";
    desk.json(&format!("run f.jax {weights} --input 6.npy --output-dir out"));
    assert_wrote(&desk, &case);
    assert_contains(
        desk.prints(&format!("run f.jax {weights} --input x=6.npy")),
        &["output 2: f32[8] stats/1"],
    );
    let refusal = desk.fails("run f.jax --weights rest.safetensors --input 6.npy");
    assert_contains(refusal, &["missing: \"params/layers/0/b\"", "missing: \"params/layers/1/w\""]);
}

#[test]
fn mistakes_are_explained_without_rust() {
    let (desk, _) = desk_with("unused");
    desk.write("cut.jax", &desk.read("f.jax")[..500]);
    for name in ["for_tpu", "for_cuda", "mlp_symbolic", "platforms"] {
        desk.write(name, std::fs::read(saved().join(name).with_extension("jax")).unwrap());
    }
    let call =
        "stablehlo.custom_call @mine(%x) {api_version = 4 : i32, backend_config = {}} : (tensor<2x3xf32>) ->";
    desk.write("call.mlir", DOUBLE.replace("stablehlo.add %x, %x :", call));
    for (line, words) in [
        ("run f.jax --input 0.npy --input 2.npy", "still needs 3 arguments, and got 2"),
        ("run f.jax --input z=0.npy", "has no argument \"z\""),
        ("run f.jax --input x=0.npy --input x=1.npy", "given twice"),
        ("run f.jax @f64 @f64 @f64", "astype(numpy.float32)"),
        ("run f.jax --weights 0.npy", "0.npy"),
        ("run p.mlir --weights 0.npy", "not a file that jax.export saved"),
        ("run cut.jax", "cut short"),
        ("compile f.jax --dim b=1", "has no symbolic dimensions"),
        ("compile for_tpu", "exported for [\"tpu\"]"),
        ("compile for_cuda", "only jaxlib's Python package has"),
        ("compile call.mlir", "only JAX's own CPU kernels"),
        ("compile mlp_symbolic --dim b=4", "`pjrt convert mlp_symbolic --dim b=4 "),
        ("compile platforms --output saved", "for several platforms"),
        ("convert mlp_symbolic --dim b=4 --python /no/python --output new", "needs Python with JAX"),
    ] {
        let message = desk.fails(line);
        assert!(message.contains(words) && !message.contains("::"), "{line}: {message}");
    }
}

#[test]
fn lapack_is_installed_when_a_program_needs_it() {
    let (desk, case) = desk_with("linalg");
    let in_new_home = |line: &str| {
        let mut command = desk.pjrt(line);
        command
            .env("PJRT_HOME", desk.path("home"))
            .env("PJRT_NAMES_AND_LIBRARY_PATHS", format!("cpu:{}", install("cpu").display()));
        run(command.arg("--json")).exits(0).json()
    };
    in_new_home("run p.mlir @f32 --install");
    assert!(!desk.path("home/libraries").exists());
    in_new_home("compile f.jax --install --output saved");
    // With a LAPACK of the system's, that needs no download.
    let has_none = ["libopenblas.so.0", "liblapack.so.3"].iter().all(|name| {
        // SAFETY: it is the system's library, whose initialisers any program may run.
        unsafe { libloading::Library::new(*name) }.map(std::mem::forget).is_err()
    });
    assert_eq!(in_new_home("install lapack")["already_present"], json!(has_none));

    let file = desk.read("f.jax");
    let (before, module) = file.split_at(file.windows(4).position(|window| window == b"ML\xefR").unwrap());
    desk.write("bare.mlirbc", &module[..u32::from_le_bytes(*before.last_chunk().unwrap()) as usize]);
    for program in ["f.jax", "saved", "bare.mlirbc"] {
        in_new_home(&format!("run {program} --input 0.npy --input 1.npy --input 2.npy --output-dir out"));
        assert_wrote(&desk, &case);
    }
    assert_eq!(in_new_home("uninstall lapack")["removed"][0]["name"], "lapack");
    assert!(
        desk.list(&format!("home/libraries/{}", std::env::consts::ARCH))
            .iter()
            .all(|name| name.starts_with('.'))
    );
}
