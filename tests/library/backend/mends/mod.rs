//! The mends of the CPU compiler's faults. `servers/generated.rs` tries them together, on random programs.

#[path = "../../../../src/check/cases/mod.rs"]
#[allow(dead_code)]
mod cases;
pub mod controls;
mod extrema;
mod handlers;

use std::collections::BTreeSet;

use cases::{CASES, Case};
use pjrt::{CompileOptions, ErrorKind};

use crate::executable::{client, fixture, floats};
use crate::support::{assert_contains, assert_error};

pub fn case(name: &str) -> &'static Case {
    CASES.iter().find(|case| case.name == name).unwrap()
}

/// A case as text, and in each other format that `export.py` could write.
pub fn formats(case: &Case) -> Vec<(&'static str, Vec<u8>)> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../programs/exported");
    let other = |suffix| Some((suffix, std::fs::read(format!("{folder}/case_{}.{suffix}", case.name)).ok()?));
    let others: Vec<_> = ["mlirbc", "plain.mlirbc", "pb"].into_iter().filter_map(other).collect();
    assert!(others.len() >= 2, "{}", case.name);
    [vec![("mlir", case.text.into())], others].concat()
}

#[test]
fn each_case_gives_its_right_result_in_each_format_and_each_mend_is_in_the_manual() {
    let (client, mut used) = (client(), BTreeSet::from(["large-maximum", "window-counts"].map(String::from)));
    for case in CASES {
        for (format, code) in formats(case) {
            let context = format!("{}.{format}", case.name);
            let executable = case.compile(&client, &code, CompileOptions::new()).expect(&context);
            assert_eq!(case.fault(&executable).expect(&context), None, "{context}");
            used.extend(executable.mends().iter().cloned());
        }
    }
    let (_, table) = include_str!("../../../../docs/mends.md").split_once("## What is mended").unwrap();
    let rows = table.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    assert_eq!(rows.map(|(name, _)| name.to_owned()).collect::<BTreeSet<_>>(), used);
}

#[test]
fn a_pooling_over_constants_is_left_to_the_run() {
    let client = client();
    let executable = client.compile(include_str!("../../../programs/cases/average_pool.mlir")).unwrap();
    assert!(executable.optimized_program().unwrap().code.len() < 1 << 20);
    let dims = [4, 128, 128, 32];
    let outputs =
        executable.run([client.buffer(&vec![3.0_f32; dims.iter().product()], dims).unwrap()]).unwrap();
    assert!(floats(&outputs[0]).iter().all(|mean| *mean == 3.0));
}

#[test]
fn windows_are_counted_once_for_all_batches_and_channels() {
    let client = client();
    // The windows have 2, 3 and 2 rows, and 2 and 1 columns.
    let batch = [4.0, 2.0, 6.0, 3.0, 4.0, 2.0].map(|count| [count * 0.5_f32; 2]).concat();
    for (format, code) in crate::program::formats("window_counts") {
        let executable = client.compile(code).unwrap();
        assert_contains(executable.mends().join(" "), &["window-counts"]);
        let outputs = executable.run([client.buffer(&[0.5_f32], []).unwrap()]).unwrap();
        assert_eq!(floats(&outputs[0]), batch.repeat(2), "{format}");
    }
}

#[test]
fn an_operation_keeps_its_line_however_it_is_written() {
    // The convolution is on three lines, with a comment, a location and a name like those of the new values.
    let program =
        "func.func @main(%mended0_1_0: tensor<1x3x1xf32>, %k: tensor<1x1x1xf32>) -> tensor<1x2x1xf32> {
        %y = stablehlo.convolution(%mended0_1_0, // not %k
            %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[-1, 0]]}
            {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x3x1xf32>,
            tensor<1x1x1xf32>) -> tensor<1x2x1xf32> loc(\"conv\")
        return %y : tensor<1x2x1xf32> }";
    let client = client();
    let inputs = [
        client.buffer(&[1.0_f32, 2.0, 3.0], [1, 3, 1]).unwrap(),
        client.buffer(&[2.0_f32], [1, 1, 1]).unwrap(),
    ];
    assert_eq!(floats(&client.compile(program).unwrap().run(inputs).unwrap()[0]), [4.0, 6.0]);
    assert_contains(client.compile(program.replace("return %y", "return %z")).unwrap_err(), &["-:6:"]);
}

#[test]
fn a_program_without_the_risks_is_left_as_it_is() {
    let client = client();
    for name in ["matmul", "convolution", "while_loop", "psum_shardy"] {
        let executable = client.compile(fixture(&format!("{name}.mlirbc"))).unwrap();
        assert_eq!(executable.mends(), ["constant-folding", "nan-maximum"], "{name}");
    }
}

#[test]
fn an_update_is_traced_through_calls() {
    let program = "func.func @main(%x: tensor<5x1xf32>) -> tensor<5xf32> {
        %b = stablehlo.add %x, %x : tensor<5x1xf32>
        %top = func.call @top(%b) : (tensor<5x1xf32>) -> tensor<4x1xf32>
        %moved = func.call @put(%b, %top) : (tensor<5x1xf32>, tensor<4x1xf32>) -> tensor<5x1xf32>
        %y = stablehlo.reshape %moved : (tensor<5x1xf32>) -> tensor<5xf32>
        return %y : tensor<5xf32> }
      func.func private @top(%b: tensor<5x1xf32>) -> tensor<4x1xf32> {
        %top = stablehlo.slice %b [0:4, 0:1] : (tensor<5x1xf32>) -> tensor<4x1xf32>
        return %top : tensor<4x1xf32> }
      func.func private @put(%into: tensor<5x1xf32>, %part: tensor<4x1xf32>) -> tensor<5x1xf32> {
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %one = stablehlo.constant dense<1> : tensor<i32>
        %y = stablehlo.dynamic_update_slice %into, %part, %one, %zero : (tensor<5x1xf32>, tensor<4x1xf32>, tensor<i32>, tensor<i32>) -> tensor<5x1xf32>
        return %y : tensor<5x1xf32> }";
    let case = case("shifted-update");
    assert_eq!(case.fault(&client().compile(program).unwrap()).unwrap(), None);
}

#[test]
fn updates_of_an_array_that_nothing_else_reads_are_left_as_they_are() {
    let update = |index: usize| {
        format!(
            "%x{} = stablehlo.dynamic_update_slice %x{index}, %part, %at : (tensor<9xf32>, tensor<2xf32>, tensor<i32>) -> tensor<9xf32>\n",
            index + 1
        )
    };
    let chain = format!(
        "func.func @main(%x0: tensor<9xf32>, %part: tensor<2xf32>, %at: tensor<i32>) -> tensor<9xf32> {{
        {} return %x300 : tensor<9xf32> }}",
        (0..300).map(update).collect::<String>()
    );
    let layers = include_str!("../../../../examples/gpt2/programs/step.mlir");
    for program in [&chain, layers] {
        let mends = client().compile(program).unwrap().mends().join(" ");
        assert!(!mends.contains("overlapping-update"), "{mends}");
    }
}

#[test]
fn an_update_from_an_equal_array_is_mended_however_that_is_computed() {
    let scaled = |name: &str| {
        format!(
            "%i{name} = stablehlo.iota dim = 0 : tensor<5x1xf32>
             %k{name} = stablehlo.broadcast_in_dim %k, dims = [] : (tensor<f32>) -> tensor<5x1xf32>
             %{name} = stablehlo.multiply %i{name}, %k{name} : tensor<5x1xf32>"
        )
    };
    let called = |name: &str| format!("%{name} = func.call @scaled(%k) : (tensor<f32>) -> tensor<5x1xf32>");
    for [whole, again] in [["a", "b"].map(scaled), ["a", "b"].map(called), [scaled("a"), called("b")]] {
        let program = format!(
            "func.func @main(%k: tensor<f32>) -> tensor<5xf32> {{ {whole} \n {again}
               %top = stablehlo.slice %b [0:4, 0:1] : (tensor<5x1xf32>) -> tensor<4x1xf32>
               %zero = stablehlo.constant dense<0> : tensor<i32>
               %one = stablehlo.constant dense<1> : tensor<i32>
               %moved = stablehlo.dynamic_update_slice %a, %top, %one, %zero : (tensor<5x1xf32>, tensor<4x1xf32>, tensor<i32>, tensor<i32>) -> tensor<5x1xf32>
               %y = stablehlo.reshape %moved : (tensor<5x1xf32>) -> tensor<5xf32>
               return %y : tensor<5xf32> }}
             func.func private @scaled(%k: tensor<f32>) -> tensor<5x1xf32> {{ {} \n return %c : tensor<5x1xf32> }}",
            scaled("c")
        );
        let client = client();
        let outputs = client.compile(&program).unwrap().run([client.scalar(3.0_f32).unwrap()]).unwrap();
        assert_eq!(floats(&outputs[0]), [0.0, 0.0, 3.0, 6.0, 9.0], "{program}");
    }
}

#[test]
fn adding_zero_changes_only_a_negative_zero() {
    let program = "func.func @main(%x: tensor<4xf64>) -> tensor<4xf64> {
        %zero = stablehlo.constant dense<0.0> : tensor<4xf64>
        %y = stablehlo.add %x, %zero : tensor<4xf64>
        return %y : tensor<4xf64> }";
    let (client, values) = (client(), [-0.0, -1e-310, 1e-310, f64::NEG_INFINITY]);
    let outputs = client.compile(program).unwrap().run([client.buffer(&values, [4]).unwrap()]).unwrap();
    assert!(
        outputs[0]
            .to_vec::<f64>()
            .unwrap()
            .into_iter()
            .map(f64::to_bits)
            .eq(values.map(|x| (x + 0.0).to_bits()))
    );
}

#[test]
fn what_cannot_be_mended_is_refused_with_the_remedy() {
    let program = r#"func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
        %y:2 = "stablehlo.all_reduce"(%x, %x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.maximum %a, %b : tensor<f32>
          stablehlo.return %c : tensor<f32>
        }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<3xf32>, tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>)
        return %y#0, %y#1 : tensor<3xf32>, tensor<3xf32> }"#;
    let compiled = client().compile_with(program, &CompileOptions::new().replicas(2));
    assert_error(
        compiled,
        ErrorKind::Unsupported,
        &["all_reduce in @main (line 2", "nan-all-reduce", "one array of static shape at a time"],
    );
    let program = "func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> tensor<i32> {
        %some = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<4xf32>, tensor<i32>) -> tensor<?xf32, #stablehlo.bounds<4>>
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %cut = stablehlo.pad %some, %zero, low = [-1], high = [0], interior = [0]
          : (tensor<?xf32, #stablehlo.bounds<4>>, tensor<f32>) -> tensor<?xf32, #stablehlo.bounds<3>>
        %size = stablehlo.get_dimension_size %cut, dim = 0 : (tensor<?xf32, #stablehlo.bounds<3>>) -> tensor<i32>
        return %size : tensor<i32> }";
    assert_error(
        client().compile(program),
        ErrorKind::Unsupported,
        &["negative-padding", "no dynamic dimension"],
    );
}

#[test]
fn a_result_without_a_name_is_replaced_too() {
    let program = "func.func @main(%x: tensor<2xi1>) -> tensor<2xi1> {
        stablehlo.add %x, %x : tensor<2xi1>
        return %x : tensor<2xi1> }";
    assert_contains(client().compile(program).unwrap().mends().join(" "), &["boolean-arithmetic"]);
}
