//! Operands and results.

use std::sync::{Arc, Mutex};

use pjrt::element::{BF16, Complex};
use pjrt::ffi::{self, Call, InPlace, Input, Output};
use pjrt::{Arg, ErrorKind};

use super::*;
use crate::support::assert_error;

const ALIASED: &str = "backend_config = {}, output_operand_aliases = \
    [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>]";

#[test]
fn parameters_take_operands_and_results_in_order() {
    fn mixed(
        x: Input<f32>,
        mut t: Output<f32>,
        z: &[Complex<f64>],
        none: &[i8],
        n: &mut [BF16],
    ) -> ffi::Result {
        let [rows, columns] = x.dims()?;
        assert_eq!((t.dims()?, x.shape().to_string(), none), ([columns, rows], "f32[2,3]".into(), &[][..]));
        (0..x.len()).for_each(|at| t[at % columns * rows + at / columns] = x[at]);
        n[0] = BF16::from_f32(z[0].re.hypot(z[0].im) as f32);
        Ok(())
    }
    let client = client();
    client.plugin().register_handler("mixed", mixed).unwrap();
    let operands = ["tensor<2x3xf32>", "tensor<complex<f64>>", "tensor<0xi8>"];
    let program =
        client.compile(calling("mixed", &operands, &["tensor<3x2xf32>", "tensor<bf16>"], "")).unwrap();
    let x = client.buffer(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3]).unwrap();
    let (z, none) =
        (client.scalar(Complex { re: 3.0_f64, im: 4.0 }).unwrap(), client.buffer::<i8>(&[], [0]).unwrap());
    let outputs = program.run([x, z, none]).unwrap();
    assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    assert_eq!(outputs[1].to_scalar::<BF16>().unwrap().to_f32(), 5.0);
}

#[test]
fn a_wrong_type_rank_or_count_fails_the_run() {
    let (client, plugin) = (client(), cpu());
    plugin.register_handler("wrong_operand", |_: &[i32], _: &mut [f32]| Ok(())).unwrap();
    plugin.register_handler("wrong_result", |_: &[f32], _: &mut [f64]| Ok(())).unwrap();
    plugin.register_handler("wrong_rank", |x: InPlace<f32>| Ok(x.dims::<2>().map(drop)?)).unwrap();
    plugin.register_handler("too_many", |_: &[f32], _: &[f32], _: &mut [f32]| Ok(())).unwrap();
    plugin.register_handler("too_few", |_: &[f32], _: &Call| Ok(())).unwrap();
    plugin.register_handler("none", || Ok(())).unwrap();
    plugin.register_handler("past_the_end", |call: &Call| Ok(call.input::<f32>(1).map(drop)?)).unwrap();
    plugin.register_handler("pointer", |call: &Call| Ok(call.output_pointer(0).map(drop)?)).unwrap();
    for (name, words) in [
        ("wrong_operand", "operand 0 is f32[4], and the handler takes s32"),
        ("wrong_result", "result 0 is f32[4], and the handler takes f64"),
        ("wrong_rank", "result 0 is f32[4], and the handler takes rank 2"),
        ("too_many", "it has 1 operands and 1 results, and the handler takes 2 and 1"),
        ("too_few", "the handler takes 1 and 0"),
        ("none", "the handler takes 0 and 0"),
        ("past_the_end", "the handler takes operand 1, and there are 1"),
        ("pointer", "result 0 is not on a device"),
    ] {
        let what = format!("the custom call `{name}` failed: ");
        assert_error(run_unary(&client, name, ""), ErrorKind::InvalidArgument, &[&what, words]);
    }
    let longer = client.compile(calling("wrong_rank", &[F32_BY_4], &["tensor<5xf32>"], "")).unwrap();
    let words = "result 0 is f32[5], and the handler takes it in place of f32[4]";
    assert_error(floats(longer.run([one_to_four(&client)])), ErrorKind::InvalidArgument, &[words]);
    let narrow = client.compile(calling("pointer", &[], &["tensor<64xi4>"], "")).unwrap();
    let outcome = narrow.run::<Arg>([]).and_then(|run| run.wait());
    assert_error(outcome, ErrorKind::InvalidArgument, &["s4[64]", "whole bytes"]);
}

#[test]
fn results_are_zeros_whether_or_not_they_are_taken() {
    let (client, plugin) = (client(), cpu());
    let dirty = |y: &mut [u32]| {
        assert!(y.iter().all(|y| *y == 0));
        y.fill(u32::MAX);
        Ok(())
    };
    plugin.register_handler("dirty", dirty).unwrap();
    plugin.register_handler("idle", |_: &Call| Ok(())).unwrap();
    let programs = [("dirty", u32::MAX), ("idle", 0)]
        .map(|(name, value)| (client.compile(calling(name, &[], &["tensor<500xui32>"], "")).unwrap(), value));
    for (program, value) in programs.iter().cycle().take(40) {
        assert_eq!(program.run::<Arg>([]).unwrap()[0].to_vec::<u32>().unwrap(), [*value; 500]);
    }
}

#[test]
fn in_place_works_with_an_alias_and_without() {
    let (client, seen) = (client(), Arc::new(Mutex::new(0)));
    let address = seen.clone();
    let negate = move |mut x: InPlace<f32>| {
        *address.lock().unwrap() = x.as_ptr().addr();
        x.iter_mut().for_each(|x| *x = -*x);
        Ok(())
    };
    client.plugin().register_handler("negate", negate).unwrap();
    let (negated, x) = ([-1.0, -2.0, -3.0, -4.0], one_to_four(&client));
    for attributes in ["", ALIASED] {
        assert_eq!(floats(unary(&client, "negate", attributes).run([&x])).unwrap(), negated);
        assert_eq!(x.to_vec::<f32>().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    }
    let donating = calling("negate", &[F32_BY_4], &[F32_BY_4], ALIASED).replacen(
        ">)",
        "> {tf.aliasing_output = 0 : i32})",
        1,
    );
    let own = client.compile(donating).unwrap();
    let [x] = own.run([&x]).unwrap().into_array().unwrap();
    let before = x.view::<f32>().unwrap().as_ptr().addr();
    assert_eq!(floats(own.run([x])).unwrap(), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(*seen.lock().unwrap(), before, "a donated operand was copied");
}

#[test]
fn memory_is_never_lent_twice() {
    let (client, plugin) = (client(), cpu());
    plugin.register_handler("read_then_write", |_: &[f32], _: &mut [f32]| Ok(())).unwrap();
    plugin.register_handler("write_then_read", |_: &mut [f32], _: &[f32]| Ok(())).unwrap();
    plugin
        .register_handler("again", |_: InPlace<f32>, call: &Call| Ok(call.output::<f32>(0).map(drop)?))
        .unwrap();
    plugin
        .register_handler("only_read", |call: &Call| {
            Ok(call.input::<f32>(0).and(call.input::<f32>(0)).map(drop)?)
        })
        .unwrap();
    for (name, words) in [
        ("read_then_write", "result 0 shares its memory with operand 0"),
        ("write_then_read", "operand 0 shares its memory with result 0"),
        ("again", "took result 0 twice"),
    ] {
        assert_error(run_unary(&client, name, ALIASED), ErrorKind::InvalidArgument, &[words]);
    }
    assert_eq!(run_unary(&client, "only_read", ALIASED).unwrap(), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn pred_is_bytes_and_is_normalised() {
    let client = client();
    let invert = |x: &[u8], y: &mut [u8]| {
        y.iter_mut().zip(x).for_each(|(y, x)| *y = if *x == 0 { 0x80 } else { 0 });
        Ok(())
    };
    client.plugin().register_handler("invert", invert).unwrap();
    let program = "func.func @main(%x: tensor<2xi1>) -> tensor<2xi32> {
        %y = stablehlo.custom_call @invert(%x) {api_version = 4 : i32, backend_config = {}} : (tensor<2xi1>) -> tensor<2xi1>
        %n = stablehlo.convert %y : (tensor<2xi1>) -> tensor<2xi32>
        return %n : tensor<2xi32> }";
    let outputs =
        client.compile(program).unwrap().run([client.buffer(&[false, true], [2]).unwrap()]).unwrap();
    assert_eq!(outputs[0].to_vec::<i32>().unwrap(), [1, 0]);
}

#[test]
fn tokens_are_not_counted() {
    let client = client();
    client.plugin().register_handler("ordered", |_: InPlace<f32>| Ok(())).unwrap();
    let program = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %before = stablehlo.after_all : !stablehlo.token
        %after, %y = stablehlo.custom_call @ordered(%before, %x)
          {api_version = 4 : i32, backend_config = {}, has_side_effect = true}
          : (!stablehlo.token, tensor<4xf32>) -> (!stablehlo.token, tensor<4xf32>)
        return %y : tensor<4xf32> }";
    assert_eq!(
        floats(client.compile(program).unwrap().run([one_to_four(&client)])).unwrap(),
        [1.0, 2.0, 3.0, 4.0]
    );
}
