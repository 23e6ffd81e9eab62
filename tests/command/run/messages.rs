//! What the command says of slow collectives and long errors.

use crate::support::{assert_contains, install, pjrt, run, scratch};
use library_tests::executable::loops::settings::*;
use library_tests::executable::loops::*;

#[test]
fn the_command_shows_the_warning_and_names_the_flag_when_a_collective_times_out() {
    // Only replica 0 reaches the collective.
    let text = case("handler_picks_branch").replace("%x: tensor<4xf32>)", ")").replace(
        "%k = stablehlo.custom_call @has_batch() {api_version = 4 : i32, has_side_effect = true, backend_config = {}} : () -> tensor<i32>",
        "%x = stablehlo.constant dense<1.0> : tensor<4xf32>
         %id = stablehlo.replica_id : tensor<ui32>
         %k = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>",
    );
    let folder = scratch();
    std::fs::write(folder.path().join("p.mlir"), text).unwrap();
    install("cpu");
    let mut command = pjrt(&["run", "p.mlir", "--plugin=cpu", "--json", "-o", "colour=blue", "--xla-flag"]);
    let flags = format!("--{TIMEOUT}=1 --xla_cpu_collective_call_warn_stuck_timeout_seconds=1");
    let ran = run(command.arg(format!("{TIMEOUT}=500")).env("XLA_FLAGS", flags).current_dir(folder.path()))
        .exits(1);
    assert_contains(
        &ran.stderr,
        &[&format!("warning: {TIMEOUT} has no effect"), "warning: the cpu plugin is not known"],
    );
    assert_contains(&ran.json()["crash"]["likely_cause"], &[&format!("XLA_FLAGS=--{TIMEOUT}")]);
}

#[test]
fn a_long_compiler_error_is_cut_and_can_be_had_whole() {
    let body: String =
        (0..20_000).map(|at| format!("%x{} = stablehlo.sine %x{at} : tensor<f32>\n", at + 1)).collect();
    let text =
        format!("func.func @mian(%x0: tensor<f32>) -> tensor<f32> {{\n{body}return %x20000 : tensor<f32> }}");
    let error = crate::support::cpu().client().build().unwrap().compile(&text).unwrap_err();
    for shown in [format!("{error}"), format!("{error:?}")] {
        assert!(shown.len() < 2000, "{shown}");
        assert_contains(
            shown,
            &["module with `main` function", "sym_name = \"mian\"", "full_message", "Name the entry"],
        );
    }
    assert_eq!(error.full_message().matches("stablehlo.sine").count(), 20_000);

    let folder = scratch();
    std::fs::write(folder.path().join("p.mlir"), text).unwrap();
    let stderr = |more: &[&str]| {
        run(pjrt(&["compile", "p.mlir", "--plugin=cpu"]).args(more).current_dir(folder.path()))
            .exits(1)
            .stderr
    };
    assert!(stderr(&[]).len() < 2000);
    assert!(stderr(&["-v"]).matches("stablehlo.sine").count() >= 20_000);
}
