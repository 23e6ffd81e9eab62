//! Programs on several devices, and programs that go wrong.

use serde_json::json;

use super::{CRASHING, DOUBLE, Desk, ENDLESS, identity};
use crate::support::{assert_contains, install, run};

/// Transposes a 4×4 array on a 2×2 mesh.
pub fn sharded(input: &str, output: &str) -> String {
    format!(
        r#"module @transpose attributes {{mhlo.num_partitions = 4 : i32}} {{
  sdy.mesh @mesh = <["a"=2, "b"=2]>
  func.func @main(%x: tensor<4x4xi32> {{sdy.sharding = #sdy.sharding<@mesh, [{input}]>}})
      -> (tensor<4x4xi32> {{sdy.sharding = #sdy.sharding<@mesh, [{output}]>}}) {{
    %y = stablehlo.transpose %x, dims = [1, 0] : (tensor<4x4xi32>) -> tensor<4x4xi32>
    return %y : tensor<4x4xi32>
  }}
}}"#
    )
}

#[test]
fn a_sharded_program_takes_and_gives_whole_arrays() {
    let transposed = json!([[0, 4, 8, 12], [1, 5, 9, 13], [2, 6, 10, 14], [3, 7, 11, 15]]);
    let cuts = [r#"{"a"}, {"b"}"#, r#"{"b"}, {"a"}"#, r#"{}, {"b"}"#, r#"{"b", "a"}, {}"#, "{}, {}"];
    for (input, output) in cuts.iter().zip(cuts.iter().cycle().skip(1)) {
        let desk = Desk::new(&sharded(input, output));
        for name in ["grid", "grid_fortran"] {
            assert_eq!(desk.values(&format!("run p.mlir @{name}")), transposed, "{input} to {output}");
        }
    }
    assert_contains(Desk::new(&sharded(cuts[0], cuts[0])).fails("run p.mlir @f32"), &["is s32[4,4]"]);
}

#[test]
fn replicas_have_a_leading_axis() {
    let desk = Desk::new(
        r#"func.func @main(%x: tensor<4xi32>) -> (tensor<4xi32>, tensor<ui32>) {
  %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
  }) {replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>} : (tensor<4xi32>) -> tensor<4xi32>
  %id = stablehlo.replica_id : tensor<ui32>
  return %sum, %id : tensor<4xi32>, tensor<ui32>
}"#,
    );
    let outputs = desk.json("run p.mlir --replicas 4 @grid_fortran")["outputs"].take();
    assert_eq!(outputs[0]["values"], json!(vec![[24, 28, 32, 36]; 4]));
    assert_eq!(outputs[1]["values"], json!([0, 1, 2, 3]));
    assert_contains(
        desk.fails("run p.mlir --replicas 4 @f32"),
        &["s32[4,4]", "first axis is for the 4 replicas"],
    );
    assert_contains(desk.fails("run p.mlir --replicas 5 @grid"), &["5 replicas", "cpu_device_count"]);

    let both = Desk::new(&identity("3xf32", 1)).values("run p.mlir --replicas 2 --partitions 2 @f32");
    assert_eq!(both, json!([[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]));
}

#[test]
fn manual_partitions_have_a_leading_axis() {
    let desk = Desk::new(
        r#"func.func @main(%x: tensor<3xf32> {mhlo.sharding = "{manual}"}) -> (tensor<3xf32> {mhlo.sharding = "{manual}"}) {
  %y = stablehlo.add %x, %x {mhlo.sharding = "{manual}"} : tensor<3xf32>
  return %y : tensor<3xf32>
}"#,
    );
    assert_eq!(desk.values("run p.mlir --partitions 2 @f32"), json!([[0.0, 2.0, 4.0], [6.0, 8.0, 10.0]]));
}

#[test]
fn outputs_may_be_dynamic_or_absent() {
    let desk = Desk::new(
        "func.func @main(%x: tensor<4xf32>) -> tensor<?xf32, #stablehlo.bounds<4>> {
           %n = stablehlo.constant dense<2> : tensor<i32>
           %y = stablehlo.set_dimension_size %x, %n, dim = 0
             : (tensor<4xf32>, tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<4>>
           return %y : tensor<?xf32, #stablehlo.bounds<4>>
         }",
    );
    assert_eq!(desk.values("run p.mlir @specials"), json!(["NaN", "Infinity"]));
    assert_eq!(Desk::new("func.func @main() { return }").json("run p.mlir")["outputs"], json!([]));
}

#[test]
fn a_crash_of_the_compiler_is_reported_with_its_stack() {
    if cfg!(target_arch = "aarch64") {
        // Arm does not trap on a division by zero, and XLA defines `x % 0` as `x`.
        return assert_eq!(Desk::new(CRASHING).values("run p.mlir"), json!(1));
    }
    for line in ["run p.mlir --without-mend=all --json", "compile p.mlir --without-mend=all --json"] {
        let ran = run(&mut Desk::new(CRASHING).pjrt(line)).exits(1);
        assert_contains(&ran.stderr, &["crashed with SIGFPE", "Likely cause: a bug in the compiler"]);
        let crash = &ran.json()["crash"];
        assert_eq!(crash["phase"], "compiling the program");
        assert_contains(&crash["stack"][0], &["xla_cpu_pjrt.so", "llvm::APInt::urem"]);
    }
}

#[test]
fn an_endless_loop_times_out() {
    let desk = Desk::new(ENDLESS);
    // On a slow machine, an earlier step may be the one to time out.
    let reaches_the_run = |seconds: &u32| {
        let crash =
            run(&mut desk.pjrt(&format!("run p.mlir --json --timeout {seconds}"))).exits(1).json()["crash"]
                .take();
        assert_eq!(crash["timed_out"], true);
        crash["phase"] == "running the program"
            && crash["likely_cause"].to_string().contains("loops for ever")
    };
    assert!([0, 10, 100].iter().any(reaches_the_run));
}

#[test]
fn mistakes_are_explained() {
    let desk = Desk::new(&DOUBLE.replace("stablehlo.add", "stablehlo.plus"));
    assert_contains(desk.fails("run p.mlir @f32"), &["cannot compile p.mlir", "stablehlo.plus"]);
    assert_contains(desk.fails("run absent.mlir"), &["absent.mlir", "No such file"]);
    desk.write("p.mlir", DOUBLE);
    assert_contains(desk.fails("compile p.mlir --xla-flag xla_no_such=1"), &["xla_no_such"]);
    desk.prints("compile p.mlir --xla-flag --xla_cpu_enable_fast_math=false");
    for line in [
        "run",
        "run -",
        "run p.mlir --replicas 0",
        "run p.mlir --topology v5e:2x2",
        "run p.mlir --plugin cpu --plugin tpu",
        "compile p.mlir --xla-flag bare",
        "compile p.mlir --cache --topology v5e:2x2",
    ] {
        run(&mut desk.pjrt(line)).exits(2);
    }
}

#[test]
fn text_may_be_as_windows_saves_it() {
    let desk = Desk::new(&format!("\u{feff}{}", DOUBLE.replace('\n', "\r\n")));
    assert_eq!(desk.values("run p.mlir @f32")[0], json!([0.0, 2.0, 4.0]));
}

#[test]
fn the_cache_is_used_only_when_asked_for() {
    let desk = Desk::new(DOUBLE);
    let outcome = |line: &str| {
        let mut command = desk.pjrt(line);
        command.args(["--json", "--plugin"]).arg(install("cpu")).env("PJRT_HOME", desk.path("home"));
        run(&mut command).exits(0).json()["cache"].take()
    };
    assert_eq!(outcome("run p.mlir @f32"), json!(null));
    assert!(!desk.path("home/cache").exists());
    assert_eq!(outcome("compile p.mlir --cache"), "miss");
    assert_eq!(outcome("run p.mlir @f32 --cache"), "hit");
    assert_eq!(outcome("run p.mlir @f32 --cache --xla-flag xla_cpu_enable_fast_math=true"), "miss");
}
