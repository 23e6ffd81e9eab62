//! Programs of StableHLO 1.25 on a plugin that reads 1.13. `tests/programs/newer.py` wrote the bytecode.

use pjrt::ErrorKind;
use pjrt::ffi::Call;

use super::*;
use crate::support::{assert_error, cpu};

fn newer(name: &str) -> Vec<u8> {
    file(&format!("newer/{name}")).unwrap()
}

#[test]
fn composites_give_jaxs_result() {
    let (client, case): (_, serde_json::Value) =
        (client(), serde_json::from_slice(&newer("composites.json")).unwrap());
    let [input, expected] = ["inputs", "outputs"]
        .map(|side| serde_json::from_value::<Vec<f32>>(case[side][0]["values"].clone()).unwrap());
    let outputs =
        client.compile(newer("composites.mlirbc")).unwrap().run([client.buffer(&input, [8]).unwrap()]);
    assert_eq!(floats(&outputs.unwrap()[0]), expected);
}

#[test]
fn text_may_give_each_boolean_a_byte_or_a_bit() {
    let client = client();
    for count in [2, 8, 9, 203] {
        let flags: Vec<f32> = (0..count).map(|at| f32::from(at % 3 == 0)).collect();
        let bytes: String = flags.iter().map(|flag| format!("0{flag}")).collect();
        let byte = |eight: &[f32]| eight.iter().zip(0..).map(|(flag, at)| (*flag as u8) << at).sum::<u8>();
        let bits: String = flags.chunks(8).map(|eight| format!("{:02X}", byte(eight))).collect();
        let (booleans, numbers) = (format!("tensor<{count}xi1>"), format!("tensor<{count}xf32>"));
        // The `add` is mended, so both kinds of edit meet.
        for combine in ["or", "add"] {
            let program = format!(
                r#"func.func @main() -> {numbers} {{
                  %a = stablehlo.constant dense<"0x{bytes}"> : {booleans}
                  %b = "stablehlo.constant"() <{{value = dense<"0x{bytes}"> : {booleans}}}> : () -> {booleans}
                  %c = stablehlo.constant dense<"0x{bits}"> : {booleans}
                  %d = stablehlo.and %a, %b : {booleans}
                  %e = stablehlo.{combine} %d, %c : {booleans}
                  %f = stablehlo.and %d, %e : {booleans}
                  %g = stablehlo.convert %f : ({booleans}) -> {numbers}
                  return %g : {numbers} }}"#
            );
            let outputs = client.compile(program).unwrap().run(Vec::<pjrt::Buffer>::new()).unwrap();
            assert_eq!(floats(&outputs[0]), flags);
        }
    }
}

#[test]
fn a_custom_call_keeps_an_attribute_that_is_spelt_as_its_operation() {
    let twice = |call: &Call| -> pjrt::ffi::Result {
        assert_eq!(call.attribute::<&str>("note")?, "custom_call_v2");
        let x = call.input::<f32>(0)?;
        call.output::<f32>(0)?.iter_mut().zip(x.iter()).for_each(|(y, x)| *y = 2.0 * x);
        Ok(())
    };
    cpu().register_handler("twice", twice).unwrap();
    let client = client();
    let outputs = client
        .compile(newer("custom_call.mlirbc"))
        .unwrap()
        .run([client.buffer(&[3.0_f32; 8], [8]).unwrap()]);
    assert_eq!(floats(&outputs.unwrap()[0]), [6.0; 8]);
}

#[test]
fn what_means_more_than_its_older_version_is_refused_with_both_versions() {
    let refused = |name, words: &[&str]| {
        assert_error(
            client().compile(newer(name)),
            ErrorKind::Incompatible,
            &[words, &["up to 1.13.3"]].concat(),
        );
    };
    refused("with_region.mlirbc", &["stablehlo.composite in @main", "regions", "1.14.0"]);
    refused("with_tiling.mlirbc", &["stablehlo.custom_call in @main", "result_tilings", "1.18.0"]);
    refused("psum.mlirbc", &["stablehlo.all_reduce in @main", "axes of a mesh", "1.25.1"]);
}
