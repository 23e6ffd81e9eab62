//! What a program says about itself, with no plugin, and the names that its ports get.

use pjrt::summary::{Grouping, Summary, Value};
use pjrt::{ErrorKind, Program};

use super::*;
use crate::support::assert_error;

pub fn summary(program: impl AsRef<[u8]>) -> Summary {
    Program::from(program.as_ref()).summary().unwrap()
}

pub fn shapes(values: &[Value]) -> Vec<String> {
    values.iter().map(|value| value.shape().unwrap().to_string()).collect()
}

#[test]
fn it_agrees_with_the_compiler_on_jaxs_programs() {
    let client = client();
    let names =
        "matmul convolution while_loop sort several matmul_gspmd matmul_shardy psum_gspmd psum_shardy";
    for (name, format) in
        names.split(' ').flat_map(|name| ["mlir", "mlirbc", "pb"].map(|format| (name, format)))
    {
        let program = fixture(&format!("{name}.{format}"));
        let (summary, compiled) = (summary(&program), client.compile(&program).unwrap());
        let counts = (summary.name(), summary.replicas(), summary.partitions());
        assert_eq!(
            counts,
            (Some(compiled.name()), compiled.replicas(), compiled.partitions()),
            "{name}.{format}"
        );
        for (values, ports) in
            [(summary.parameters(), compiled.parameters()), (summary.results(), compiled.outputs())]
        {
            let whole: Vec<_> =
                ports.iter().map(|port| compiled.whole_shape(port).unwrap().to_string()).collect();
            assert_eq!(shapes(values), whole, "{name}.{format}");
            // HLO has Shardy's shardings only as text that its passes read.
            if !(format == "pb" && name.ends_with("shardy")) {
                let declared = values.iter().map(Value::sharding);
                assert!(declared.eq(ports.iter().map(|port| port.sharding().cloned())), "{name}.{format}");
            }
        }
    }
}

#[test]
fn collectives_have_their_groups() {
    for name in
        ["psum_gspmd.mlir", "psum_gspmd.mlirbc", "psum_gspmd.pb", "psum_shardy.mlir", "psum_shardy.mlirbc"]
    {
        let summary = summary(fixture(name));
        let [sum] = summary.collectives() else { panic!("{name}: {summary:?}") };
        assert_eq!((sum.operation(), sum.grouping()), ("all_reduce", Some(Grouping::FlattenedIds)), "{name}");
        // The sum is over the first axis of a 2 × 2 mesh.
        assert_eq!(sum.groups().unwrap(), [[0, 2], [1, 3]], "{name}");
    }
    let by_mesh = summary(file("newer/psum.mlirbc").unwrap());
    assert_eq!(by_mesh.collectives()[0].groups().unwrap(), [[0, 1, 2, 3]]);
}

pub const GENERIC: &str = r#""builtin.module"() <{sym_name = "tiny"}> ({
  "func.func"() <{arg_attrs = [{jax.buffer_donor = true}, {}], function_type = (tensor<2xbf16>, tensor<i1>) -> tensor<2xbf16>,
      res_attrs = [{jax.result_info = "loss"}], sym_name = "main"}> ({
  ^bb0(%arg0: tensor<2xbf16> loc("params['w']"), %arg1: tensor<i1>):
    %0 = "func.call"(%arg0) <{callee = @"the end"}> : (tensor<2xbf16>) -> tensor<2xbf16>
    "func.return"(%0) : (tensor<2xbf16>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<2xbf16>) -> tensor<2xbf16>, sym_name = "the end", sym_visibility = "private"}> ({
  ^bb0(%arg0: tensor<2xbf16>):
    %0 = "stablehlo.custom_call"(%arg0) <{call_target_name = "kernel"}> : (tensor<2xbf16>) -> tensor<2xbf16>
    "func.return"(%0) : (tensor<2xbf16>) -> ()
  }) : () -> ()
}) {mhlo.num_replicas = 3 : i32} : () -> ()"#;

pub const CUSTOM: &str = r#"#weights = loc("params['w']")
!pair = tensor<2xbf16>
module @tiny attributes {mhlo.num_replicas = 3 : i32} {
  func.func public @main(%arg0: !pair {jax.buffer_donor = true} loc(#weights), %arg1: tensor<i1>) -> (!pair {jax.result_info = "loss"}) {
    %0 = call @"the end"(%arg0) : (!pair) -> !pair
    return %0 : !pair
  }
  func.func private @"the end"(%x: !pair) -> !pair {
    %0 = stablehlo.custom_call @kernel(%x) : (!pair) -> !pair
    return %0 : !pair
  }
}"#;

#[test]
fn both_forms_of_text_give_names_calls_and_targets() {
    for summary in [summary(GENERIC), summary(CUSTOM)] {
        assert_eq!((summary.name(), summary.replicas(), summary.partitions()), (Some("tiny"), 3, 1));
        assert_eq!(shapes(summary.parameters()), ["bf16[2]", "pred[]"]);
        let values: Vec<_> = summary
            .parameters()
            .iter()
            .chain(summary.results())
            .map(|each| (each.name(), each.is_donatable()))
            .collect();
        assert_eq!(values, [(Some("params['w']"), true), (None, false), (Some("loss"), false)]);
        let calls: Vec<_> = summary.functions().iter().map(|each| (each.name(), each.callees())).collect();
        assert_eq!(calls, [("main", &[1][..]), ("the end", &[])]);
        assert_eq!(summary.custom_call_targets(), ["kernel"]);
    }
}

#[test]
fn what_cannot_be_read_has_no_summary() {
    let refused =
        |text: &str, words| assert_error(Program::from(text).summary(), ErrorKind::InvalidArgument, &[words]);
    refused(&CUSTOM[..CUSTOM.len() - 9], "cut short");
    refused(&CUSTOM.replace("@main", "@other"), "`main`");
}
