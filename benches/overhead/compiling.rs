//! The rows about what comes before the compiler: reading a program, mending it, and sending it to a helper.

use pjrt::{Client, CompileOptions, Isolation, Program};

use crate::measure::{Row, Side};
use crate::programs;

const PREFILL: &str = include_str!("../../examples/gpt2/programs/prefill.mlir");
const STEP: &str = include_str!("../../examples/gpt2/programs/step.mlir");

pub fn rows(client: &Client) -> Vec<Row<'_>> {
    let compile = move |text: &'static str, options: CompileOptions| -> Side<'_> {
        Box::new(move |_| assert!(!client.compile_with(text, &options).unwrap().outputs().is_empty()))
    };
    let read = move |text: String, times: usize| -> Side<'_> {
        let program = Program::from(text);
        Box::new(move |check| {
            (0..times).for_each(|_| pjrt::test_util::prepare(client, &program).unwrap());
            assert!(!check || !program.summary().unwrap().results().is_empty());
        })
    };
    let reading = |name, text: &'static str| Row {
        name,
        sides: Box::new(move || vec![read(text.into(), 1), compile(text, CompileOptions::new())]),
    };
    // The baseline reads a program of a tenth of the size ten times.
    let scaling = |name, program: fn(usize) -> String, size: usize| Row {
        name,
        sides: Box::new(move || vec![read(program(size), 1), read(program(size / 10), 10)]),
    };
    let comparing = |name, text: &'static str, both: [CompileOptions; 2]| Row {
        name,
        sides: Box::new(move || both.clone().map(|options| compile(text, options)).into()),
    };
    let plain = CompileOptions::new;
    let mending = |name, text| comparing(name, text, [plain(), plain().without_mend("all")]);
    let isolating = |name, text| comparing(name, text, [plain().isolate_compiler(Isolation::new()), plain()]);
    vec![
        reading("read_gpt2_prefill", PREFILL),
        reading("read_gpt2_step", STEP),
        mending("mended_gpt2_prefill", PREFILL),
        mending("mended_gpt2_step", STEP),
        scaling("read_200mb_of_constants", constants, 200),
        scaling("read_800000_shardings", shardings, 800_000),
        isolating("isolated_scalar", programs::SCALAR_ADD),
        isolating("isolated_gpt2_prefill", PREFILL),
        isolating("isolated_gpt2_step", STEP),
    ]
}

/// A program with a megabyte of text for each constant. Half are in decimal, and half in hexadecimal.
fn constants(count: usize) -> String {
    let forms =
        [format!("[{}0.5]", "0.12345,".repeat(124_999)), format!("\"0x{}\"", "0000803F".repeat(125_000))];
    let constant = |index: usize| {
        format!("%c{index} = stablehlo.constant dense<{}> : tensor<125000xf32>\n", forms[index % 2])
    };
    let body: String = (0..count).map(constant).collect();
    format!("func.func @main() -> tensor<125000xf32> {{\n{body}return %c0 : tensor<125000xf32> }}")
}

/// A program on one line, with a sharding on each of its operations.
fn shardings(count: usize) -> String {
    let negation = |index| {
        format!(
            r#"%v{} = stablehlo.negate %v{index} {{mhlo.sharding = "{{devices=[1]<=[1]}}"}} : tensor<4xf32> "#,
            index + 1
        )
    };
    let body: String = (0..count).map(negation).collect();
    format!(
        "func.func @main(%v0: tensor<4xf32>) -> tensor<4xf32> {{ {body}return %v{count} : tensor<4xf32> }}"
    )
}
