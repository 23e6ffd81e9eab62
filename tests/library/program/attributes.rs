//! Attributes, shardings and calls that StableHLO's verifier passes, and on which XLA crashes.

use pjrt::{ErrorKind, Program};

use super::*;
use crate::support::assert_error;

const ARRAY: &str = "tensor<4xf32>";

fn program(of_module: &str, of_parameter: &str, body: &str) -> String {
    let body = if body.is_empty() { format!("%y = stablehlo.negate %x : {ARRAY}") } else { body.into() };
    format!(
        "module attributes {{{of_module}}} {{
           func.func @main(%x: {ARRAY} {{{of_parameter}}}) -> {ARRAY} {{ {body}\nreturn %y : {ARRAY} }} }}"
    )
}

#[test]
fn an_attribute_in_the_wrong_form_is_refused_and_the_right_one_compiles() {
    let client = client();
    let alias = r#"[{alias = {kind = "may_alias", parameter_index = array<i64>, parameter_number = 0 : i64}, output_index = array<i64>}]"#;
    for (key, wrong, right) in [
        ("mhlo.input_output_alias", &["[1]", "[{a = 1}]", &alias.replace("\"may_alias\"", "1")][..], alias),
        ("mhlo.spmd_parameters_shardings", &["[1]", "[{a = 1}]"], r#"["{replicated}"]"#),
        ("mhlo.cross_program_prefetches", &["[1]"], "[]"),
        (
            "mhlo.frontend_attributes",
            &["{xla.sdy.meshes = 1}", r#"{xla.sdy.sharding = "1"}"#],
            r#"{a = "1"}"#,
        ),
        ("mhlo.parameter_replication", &["[{a = 1}]"], "[true]"),
    ] {
        let with = |value: &str| match format!("{key} = {value}") {
            attribute if key.contains("replication") => program("", &attribute, ""),
            attribute => program(&attribute, "", ""),
        };
        for value in wrong {
            assert_error(client.compile(with(value)), ErrorKind::InvalidArgument, &[key, "(line "]);
        }
        client.compile(with(right)).expect(key);
    }
}

#[test]
fn an_index_for_a_handler_is_refused() {
    for (_, program) in formats("index_attribute") {
        let words = ["custom_call in @main (", "backend_config", "such as i64"];
        assert_error(client().compile(program), ErrorKind::InvalidArgument, &words);
    }
}

#[test]
fn a_malformed_sharding_is_refused() {
    for (sharding, kind, words) in [
        ("{devices=[0]<=[0]}", ErrorKind::InvalidArgument, "not all positive"),
        ("{devices=[-2]<=[-2]}", ErrorKind::InvalidArgument, "not all positive"),
        ("{devices=[2]0,1,2}", ErrorKind::InvalidArgument, "another number of devices"),
        ("{devices=[2]<=[1,2]T(0,0)}", ErrorKind::InvalidArgument, "not a permutation"),
        ("{manual}", ErrorKind::Unsupported, "a parameter with a manual sharding"),
        ("{devices=[1,2]<=[2] last_tile_dims={manual}}", ErrorKind::Unsupported, "manual sharding"),
    ] {
        let text = program("mhlo.num_partitions = 2 : i32", &format!("mhlo.sharding = \"{sharding}\""), "");
        assert_error(client().compile(text), kind, &["@main (line 2", words]);
    }
}

#[test]
fn a_manual_sharding_that_does_not_fit_its_shapes_is_refused() {
    let text = String::from_utf8(fixture("psum_gspmd.mlir")).unwrap();
    for (right, wrong, words) in [
        (
            "{devices=[1,2,2]<=[2,2]T(1,0) last",
            "{devices=[2,1,2]<=[2,2]T(1,0) last",
            "takes [2, 3] on each device, and gives [1, 6]",
        ),
        ("{devices=[2,2]<=[4]}", "{devices=[4,1]<=[4]}", "takes [1, 6] on each device, and gives [2, 3]"),
        ("{manual}", "{replicated}", "no manual sharding"),
    ] {
        assert_error(
            client().compile(text.replace(right, wrong)),
            ErrorKind::InvalidArgument,
            &["custom_call in @main", words],
        );
    }
}

#[test]
fn what_only_looks_like_these_faults_compiles() {
    let sharded = |of_parameter| program("mhlo.num_partitions = 2 : i32", of_parameter, "");
    let manual = r#"mhlo.sharding = "{manual}""#;
    for text in [
        sharded(r#"mhlo.sharding = "{devices=[2] <= [2]}""#),
        sharded(manual).replace(&format!("-> {ARRAY}"), &format!("-> ({ARRAY} {{{manual}}})")),
        program(
            "",
            "",
            &format!("%y = stablehlo.negate %x {{backend_config = {{a = 1 : index}}}} : {ARRAY}"),
        ),
    ] {
        client().compile(&text).expect(&text);
    }
}

#[test]
fn a_call_of_xlas_own_with_too_few_operands_is_refused() {
    for (target, operands, words) in [
        ("Sharding", 0, "0 of the 1"),
        ("Qr", 0, "0 of the 1"),
        ("ragged_all_to_all", 1, "1 of the 6"),
        ("TopK", 1, "2 results"),
    ] {
        let call = format!(
            "%y = stablehlo.custom_call @{target}({}) : ({}) -> {ARRAY}",
            "%x".repeat(operands),
            ARRAY.repeat(operands)
        );
        assert_error(client().compile(program("", "", &call)), ErrorKind::InvalidArgument, &[target, words]);
    }
}

#[test]
fn an_fft_must_have_the_length_of_its_axes() {
    let client = client();
    for (_, program) in formats("fft_short") {
        let words = ["fft in @main (", "the length [4]", "operand are [8]", "Slice or pad"];
        assert_error(client.compile(program), ErrorKind::InvalidArgument, &words);
    }
    let complex = "tensor<3x2x8xcomplex<f32>>";
    for (length, fits) in [("8", true), ("2, 8", true), ("16", false), ("3, 8", false), ("8, 2", false)] {
        for operation in [
            format!("stablehlo.fft %x, type = IFFT, length = [{length}]"),
            format!(
                r#""stablehlo.fft"(%x) <{{fft_length = array<i64: {length}>, fft_type = #stablehlo<fft_type FFT>}}>"#
            ),
        ] {
            let text = format!(
                "func.func @main(%x: {complex}) -> {complex} {{ %y = {operation} : ({complex}) -> {complex} return %y : {complex} }}"
            );
            assert_eq!(client.compile(&text).is_ok(), fits, "{text}");
        }
    }
}

#[test]
fn an_onnx_model_and_an_hlo_proto_without_a_name_are_known() {
    // By onnx.proto: ir_version 8, producer_name "x", a graph named "g", and an opset of version 17.
    let onnx = b"\x08\x08\x12\x01x\x3a\x03\x12\x01g\x42\x02\x10\x11";
    assert_error(
        Program::from(onnx).summary(),
        ErrorKind::InvalidArgument,
        &["is an ONNX model", "jax.export", "docs/onnx-and-pytorch.md"],
    );
    // `torch.save` writes a zip archive, and used to write a pickle.
    for start in [&b"PK\x03\x04\0\0"[..], b"\x80\x02\x8a\x0a"] {
        crate::support::assert_contains(
            Program::from(start).summary().unwrap_err(),
            &["PyTorch", "docs/onnx-and-pytorch.md"],
        );
    }

    let named = fixture("matmul.pb");
    assert_eq!(named[0], b'\n');
    let nameless = &named[2 + usize::from(named[1])..];
    crate::executable::assert_matches_jax(&client().compile(nameless).unwrap(), "matmul");
}
