//! The layouts of a handler's arrays.

use pjrt::ffi::{self, Call};

use super::*;
use crate::ffi::calling;

/// Gives the minor dimension of its operand and of its first result, its number of attributes, and its operand's second element.
fn report(call: &Call) -> ffi::Result {
    let minor = |layout: pjrt::Layout| layout.minor_to_major()[0] as f32;
    let attributes = call.attributes()?.names().count() as f32;
    let facts =
        [minor(call.input_layout(0)?), minor(call.output_layout(0)?), attributes, call.input::<f32>(0)?[1]];
    call.output::<f32>(1)?.copy_from_slice(&facts);
    Ok(())
}

#[test]
fn a_handler_can_tell_the_layouts_that_its_call_gives() {
    let client = client();
    client.plugin().register_handler("report_layouts", report).unwrap();
    let x = client.buffer(&[0.0_f32, 1.0, 2.0, 3.0, 4.0, 5.0], [2, 3]).unwrap();
    let facts = |code: Vec<u8>| floats(&client.compile(code).unwrap().run([&x]).unwrap()[1]);
    for (format, code) in crate::program::formats("column_major_call") {
        assert_eq!(facts(code), [0.0, 1.0, 1.0, 3.0], "{format}");
    }
    let layouts = "operand_layouts = [dense<[1, 0]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>, dense<0> : tensor<1xindex>]";
    for (attributes, right) in [("", [1.0, 1.0, 0.0, 1.0]), (layouts, [1.0, 0.0, 0.0, 1.0])] {
        let text = calling(
            "report_layouts",
            &["tensor<2x3xf32>"],
            &["tensor<2x3xf32>", "tensor<4xf32>"],
            attributes,
        );
        assert_eq!(facts(text.into()), right, "{attributes}");
    }
}
