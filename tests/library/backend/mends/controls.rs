//! Seeing the mends, and turning them off.

use super::*;
use crate::support::Child;

pub const PASSES: &str = "xla_disable_hlo_passes";

/// Returns whether a case gives its right result, and has this mend.
pub fn outcome(name: &str, mend: &str, options: CompileOptions) -> (bool, bool) {
    let executable = case(name).compile(&client(), case(name).text.as_bytes(), options).unwrap();
    (case(name).fault(&executable).unwrap().is_none(), executable.mends().iter().any(|each| each == mend))
}

#[test]
fn one_can_be_turned_off_by_its_name() {
    let without =
        |mend| outcome("shifted-update", "overlapping-update", CompileOptions::new().without_mend(mend));
    assert_eq!(
        ["overlapping-update", "all", "sort-ties"].map(without),
        [(false, false), (false, false), (true, true)]
    );
    for (name, advice) in
        [("constant_foldin", "Did you mean constant-folding?"), ("x", "Give one of constant-folding, ")]
    {
        let compiled =
            client().compile_with(crate::executable::ADD, &CompileOptions::new().without_mend(name));
        assert_error(compiled, ErrorKind::InvalidArgument, &[name, advice]);
    }
}

#[test]
fn a_users_own_flag_wins_and_a_list_of_passes_keeps_ours() {
    let with = |flag, value: &str| {
        outcome("constant-convolution", "constant-folding", CompileOptions::new().xla_flag(flag, value))
    };
    assert_eq!(with(PASSES, "cse"), (true, true));
    assert_eq!(with(PASSES, ""), (false, false));
    let emitters = CompileOptions::new().xla_flag("xla_cpu_use_fusion_emitters", true);
    assert_eq!(outcome("select-and-scatter", "select-and-scatter", emitters), (false, false));
    // JAX's options hold its defaults for every flag, which are no choice of the user's.
    let jaxs = || CompileOptions::from_serialized(fixture("options.pb")).unwrap().partitions(1).spmd(false);
    let assignment = pjrt::DeviceAssignment::new(1, 1, [0]).unwrap();
    assert_eq!(
        outcome("constant-convolution", "constant-folding", jaxs().device_assignment(&assignment)),
        (true, true)
    );
}

#[test]
fn the_passes_in_the_variable_stay_disabled() {
    if Child::case().is_none() {
        let mut child = Child::new("");
        child.0.env("XLA_FLAGS", format!("--{PASSES}=algsimp"));
        return drop(child.passes());
    }
    // Unmended, only that pass keeps this one from crashing.
    assert_eq!(
        outcome("cropped-window", "constant-folding", CompileOptions::new().without_mend("negative-padding")),
        (true, true)
    );
}

#[test]
fn each_is_logged_with_its_place() {
    crate::support::in_child(&["cpu"], logs)
}

pub fn logs() {
    let (client, log) = (client(), tempfile::NamedTempFile::new().unwrap());
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    tracing::subscriber::with_default(subscriber, || client.compile(case("cropped-window").text).unwrap());
    assert_contains(
        std::fs::read_to_string(log.path()).unwrap(),
        &["negative-padding", "stablehlo.reduce_window in @main (line "],
    );
}
