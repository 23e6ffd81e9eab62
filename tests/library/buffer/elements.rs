//! Every element type, and our conversions against the compiler's.

use std::fmt::Debug;

use pjrt::element::*;
use pjrt::{Buffer, Client, ErrorKind};

use super::{both_paths, both_paths_of, client, cpu_client, known_types, only, tensor};
use crate::support::assert_error;

pub fn convert(buffer: &Buffer, to: ElementType) -> Buffer {
    let dims = buffer.shape().dims();
    let (from, to) = (tensor(buffer.shape().element_type(), dims), tensor(to, dims));
    let text = format!(
        "func.func @main(%x: {from}) -> {to} {{
           %y = stablehlo.convert %x : ({from}) -> {to}
           return %y : {to}
         }}"
    );
    only(buffer.client().compile(&text).unwrap().run([buffer]))
}

fn round_trip<T: Element + PartialEq + Debug>(client: &Client, values: [T; 3]) {
    let buffer = client.buffer(&values, [3]).unwrap();
    assert_eq!(buffer.shape().element_type(), T::TYPE);
    assert_eq!(buffer.to_vec::<T>().unwrap(), values);
    assert_eq!(buffer.download::<T>().unwrap().wait().unwrap(), values);
    assert_eq!(client.scalar(values[2]).unwrap().to_scalar::<T>().unwrap(), values[2]);
    let bytes = buffer.to_bytes().unwrap();
    assert_eq!(client.upload([3]).bytes_of(T::TYPE).copy(&bytes).unwrap().to_vec::<T>().unwrap(), values);
}

#[test]
fn every_type_round_trips_typed_and_as_bytes() {
    for client in &both_paths() {
        macro_rules! each {
            ($values:expr, $($name:ident),*) => { $({ type T = $name; round_trip::<T>(client, $values); })* };
        }
        each!([T::MIN, 1 as T, T::MAX], i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);
        each!([0.5, 1.0, 4.0].map(T::from_f32), F16, BF16, F8E3M4, F8E4M3, F8E4M3B11FNUZ, F8E4M3FN);
        each!([0.5, 1.0, 4.0].map(T::from_f32), F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0FNU, F4E2M1FN);
        each!([1, 0, -2].map(|value| T::new(value).unwrap()), I2, I4);
        each!([1, 0, 3].map(|value| T::new(value).unwrap()), U2, U4);
        round_trip(client, [true, false, true]);
        round_trip(client, [1.0_f32, 2.0, 3.0].map(|re| Complex { re, im: -re }));
        round_trip(client, [1.0_f64, 2.0, 3.0].map(|re| Complex { re, im: -re }));
    }
}

#[test]
fn a_type_newer_than_the_plugin_is_refused() {
    let client = cpu_client();
    for element in ElementType::ALL.iter().copied().filter(|each| !known_types().any(|known| known == *each))
    {
        let words = [&element.to_string(), "0.81", "newer plugin"];
        assert_error(client.upload([1]).bytes_of(element).copy(&[0_u8]), ErrorKind::Unsupported, &words);
        assert_error(client.upload([1]).zeros(element), ErrorKind::Unsupported, &words);
        // SAFETY: it is never read.
        assert_error(unsafe { client.upload([1]).uninitialized(element) }, ErrorKind::Unsupported, &words);
    }
}

fn same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

/// Decodes every pattern, and encodes every value, every tie, and the neighbours of both.
fn check_float<T: Element>(patterns: &[T], from_f32: fn(f32) -> T, to_f32: fn(T) -> f32) {
    let client = client();
    // The plugin flushes the subnormals of `f32` to zero.
    let comparable = |value: &f32| !value.is_subnormal();
    let ours: Vec<f32> = patterns.iter().copied().map(to_f32).collect();
    let theirs = convert(&client.buffer(patterns, [patterns.len()]).unwrap(), ElementType::F32);
    for (bits, (ours, theirs)) in ours.iter().zip(theirs.to_vec::<f32>().unwrap()).enumerate() {
        assert!(!comparable(ours) || same(*ours, theirs), "{} {bits:#x}: {ours} and {theirs}", T::TYPE);
    }

    let mut values: Vec<f32> = ours.into_iter().filter(|value| value.is_finite()).collect();
    values.sort_by(f32::total_cmp);
    let [.., below, top] = values[..] else { unreachable!() };
    let past_the_top = top + (top - below) / 2.0;
    let ties: Vec<f32> = values.windows(2).map(|pair| pair[0].midpoint(pair[1])).collect();
    let edges = [0.0, past_the_top, top * 2.0, f32::MAX, f32::INFINITY, f32::NAN, 1e-30];
    let inputs = values.into_iter().chain(ties).chain(edges).chain(edges.map(|edge| -edge));
    let inputs: Vec<f32> = inputs.flat_map(|x| [x.next_down(), x, x.next_up()]).filter(comparable).collect();
    let theirs = convert(&client.buffer(&inputs, [inputs.len()]).unwrap(), T::TYPE).to_vec::<T>().unwrap();
    let all =
        inputs.iter().zip(theirs).map(|(input, theirs)| (*input, to_f32(from_f32(*input)), to_f32(theirs)));
    let wrong: Vec<_> = all.filter(|(_, ours, theirs)| !same(*ours, *theirs)).take(8).collect();
    assert!(wrong.is_empty(), "{} (input, ours, theirs): {wrong:?}", T::TYPE);
}

macro_rules! floats {
    ($($test:ident: $name:ident,)*) => {$(
        #[test]
        fn $test() {
            let patterns = (0..1_u32 << $name::TYPE.bits()).map(|bits| $name::from_bits(bits as _));
            check_float(&patterns.collect::<Vec<_>>(), $name::from_f32, $name::to_f32);
        }
    )*};
}

floats! {
    f16_converts_as_the_compiler_does: F16,
    bf16_converts_as_the_compiler_does: BF16,
    f8e3m4_converts_as_the_compiler_does: F8E3M4,
    f8e4m3_converts_as_the_compiler_does: F8E4M3,
    f8e4m3b11fnuz_converts_as_the_compiler_does: F8E4M3B11FNUZ,
    f8e4m3fn_converts_as_the_compiler_does: F8E4M3FN,
    f8e4m3fnuz_converts_as_the_compiler_does: F8E4M3FNUZ,
    f8e5m2_converts_as_the_compiler_does: F8E5M2,
    f8e5m2fnuz_converts_as_the_compiler_does: F8E5M2FNUZ,
    f8e8m0fnu_converts_as_the_compiler_does: F8E8M0FNU,
    f4e2m1fn_converts_as_the_compiler_does: F4E2M1FN,
}

#[test]
fn the_types_that_the_plugin_lacks_have_their_stated_ranges() {
    for bits in 0..64 {
        assert_eq!(F6E2M3FN::from_f32(F6E2M3FN::from_bits(bits).to_f32()).to_bits(), bits);
        assert_eq!(F6E3M2FN::from_f32(F6E3M2FN::from_bits(bits).to_f32()).to_bits(), bits);
    }
    assert_eq!((F6E2M3FN::from_f32(1e9).to_f32(), F6E3M2FN::from_f32(-1e9).to_f32()), (7.5, -28.0));
    assert_eq!((I1::new(-1).map(I1::get), I1::new(1), U1::new(2)), (Some(-1), None, None));
}

#[test]
fn programs_read_and_write_sub_byte_integers() {
    let client = client();
    for (element, lowest) in [(I4::TYPE, -8), (U4::TYPE, 0), (I2::TYPE, -2), (U2::TYPE, 0)] {
        for dims in [&[][..], &[1], &[7], &[3, 5], &[3, 1, 3]] {
            let count = dims.iter().product::<usize>() as i8;
            let wide: Vec<i8> =
                (0..count).map(|index| lowest + (index + 1) % (1 << element.bits())).collect();
            let low_bits: Vec<u8> =
                wide.iter().map(|value| *value as u8 & ((1 << element.bits()) - 1)).collect();
            let computed = convert(&client.buffer(&wide, dims).unwrap(), element);
            assert_eq!(computed.to_bytes().unwrap(), low_bits, "{computed:?}");
            // The spare bits are ignored.
            let spoilt: Vec<u8> = low_bits.iter().map(|byte| byte | 0xf0).collect();
            let uploaded = client.upload(dims).bytes_of(element).copy(&spoilt).unwrap();
            assert_eq!(convert(&uploaded, ElementType::S8).to_vec::<i8>().unwrap(), wide, "{uploaded:?}");
        }
    }
}

#[test]
fn any_byte_of_a_pred_becomes_a_valid_bool() {
    for client in both_paths_of(cpu_client) {
        // An upload would mend them before the download could.
        let bytes = pjrt::HostArray::from_slice(&[0_u8, 1, 2, 255]).unwrap();
        let memory = client.foreign_memory(&pjrt::Shape::new(ElementType::Pred, [4]).unwrap());
        // SAFETY: the array holds four bytes on the heap, and no program is given them.
        let buffer = unsafe { memory.into_buffer(bytes.as_ptr().cast(), bytes) }.unwrap();
        let mut slice = [false; 4];
        buffer.read_into(&mut slice).unwrap();
        for read in [buffer.to_vec().unwrap(), buffer.download().unwrap().wait().unwrap(), slice.to_vec()] {
            assert_eq!(read.into_iter().map(u8::from).collect::<Vec<_>>(), [0, 1, 1, 1]);
        }
        assert_eq!(buffer.to_bytes().unwrap(), [0, 1, 1, 1]);
    }
}
