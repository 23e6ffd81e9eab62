//! Valid programs that nest deeply, from a thread with a small stack.

use pjrt::ErrorKind;

use super::*;
use crate::support::{assert_error, in_child};

/// Negates `%x` inside this many branches, if `%p` is true.
fn nested_branches(depth: usize) -> String {
    let open: String = (0..depth).map(|level| format!("%r{level} = \"stablehlo.if\"(%p) ({{\n")).collect();
    let close = |level| {
        format!(
            "stablehlo.return %r{} : tensor<f32> }}, {{ stablehlo.return %x : tensor<f32> }}) : (tensor<i1>) -> tensor<f32>\n",
            level + 1
        )
    };
    format!(
        "func.func @main(%x: tensor<f32>, %p: tensor<i1>) -> tensor<f32> {{
           {open} %r{depth} = stablehlo.negate %x : tensor<f32>
           {} return %r0 : tensor<f32> }}",
        (0..depth).rev().map(close).collect::<String>()
    )
}

fn nested_calls(depth: usize) -> String {
    let function = |level: usize| {
        let name = if level == 0 { "@main".into() } else { format!("private @f{level}") };
        let body = match level == depth {
            true => "stablehlo.negate %x : tensor<f32>".into(),
            false => format!("func.call @f{}(%x, %p) : (tensor<f32>, tensor<i1>) -> tensor<f32>", level + 1),
        };
        format!(
            "func.func {name}(%x: tensor<f32>, %p: tensor<i1>) -> tensor<f32> {{ %y = {body}\nreturn %y : tensor<f32> }}\n"
        )
    };
    (0..=depth).map(function).collect()
}

#[test]
fn they_are_compiled_run_saved_loaded_and_dropped() {
    in_child(&["cpu"], || {
        let work = || {
            let client = client();
            let run = |executable: pjrt::Executable| {
                let outputs = executable.run([client.scalar(2.0_f32).unwrap(), client.scalar(true).unwrap()]);
                assert_eq!(floats(&outputs.unwrap()[0]), [-2.0]);
                executable.serialize().unwrap()
            };
            let saved =
                [nested_branches(300), nested_calls(1000)].map(|text| run(client.compile(text).unwrap()));
            // SAFETY: we have just made them.
            let [branches, calls] = saved.map(|saved| unsafe { client.load_executable(&saved) });
            run(calls.unwrap());
            assert_error(branches, ErrorKind::Plugin, &["cannot load branches and loops that nest"]);
        };
        std::thread::Builder::new().stack_size(512 << 10).spawn(work).unwrap().join().unwrap();
    });
}

#[test]
fn past_the_limit_they_are_refused() {
    for program in [nested_branches(10_000), nested_calls(10_000)] {
        assert_error(
            client().compile(program),
            ErrorKind::InvalidArgument,
            &["10001 deep", "limit is 10000"],
        );
    }
}

#[test]
fn brackets_have_the_same_limit() {
    let program = |depth| {
        format!(
            "func.func @main() attributes {{my.note = {}{}}} {{ return }}",
            "[".repeat(depth),
            "]".repeat(depth)
        )
    };
    client().compile(program(10_000)).unwrap();
    assert_error(client().compile(program(400_000)), ErrorKind::InvalidArgument, &["nests brackets"]);
}
