//! Types and shapes as text, and other crates' numbers.

use pjrt::ErrorKind::InvalidArgument;
use pjrt::element::*;
use pjrt::{ApiVersion, Options, Shape};

use super::{client, known_types};
use crate::support::{assert_error, cpu};

#[test]
fn the_compiler_reads_each_spelling_as_its_shape() {
    let client = cpu().client().build().unwrap();
    let bounded = ["s32[<=8]", "f32[2,<=3,<=1]"].map(|text| text.parse().unwrap());
    let shapes: Vec<Shape> =
        known_types().map(|element| Shape::new(element, [2, 0, 3]).unwrap()).chain(bounded).collect();
    let list = |item: &dyn Fn(usize, String) -> String| {
        shapes
            .iter()
            .enumerate()
            .map(|(index, shape)| item(index, shape.to_mlir()))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let (parameters, values, types) =
        (list(&|i, it| format!("%x{i}: {it}")), list(&|i, _| format!("%x{i}")), list(&|_, it| it));
    let executable = client
        .compile(format!("func.func @main({parameters}) -> ({types}) {{ return {values} : {types} }}"))
        .unwrap();
    assert!(executable.parameters().iter().map(pjrt::Port::shape).eq(&shapes));
}

#[test]
fn text_is_parsed_or_refused() {
    for element in ElementType::ALL {
        assert_eq!(ElementType::from_mlir(&element.to_mlir()).unwrap(), *element);
        for dims in ["", "0", "2,<=3"] {
            let shape: Shape = format!("{element}[{dims}]").parse().unwrap();
            assert_eq!(
                (shape.to_string(), Shape::from_mlir(&shape.to_mlir()).unwrap()),
                (format!("{element}[{dims}]"), shape)
            );
        }
    }
    assert_eq!(Shape::from_mlir(" tensor<2 x 3 x complex<f32>>\n").unwrap(), " c64[2, 3] ".parse().unwrap());
    for text in [
        "",
        "f32",
        "tensor<>",
        "tensor<?xf32>",
        "tensor<*xf32>",
        "tensor<2f32>",
        "tensor<xf32>",
        "tensor<2xs32>",
        "tensor<-1xf32>",
        "tensor<1 2xf32>",
        "tensor<2xf32, #stablehlo.bounds<2>>",
        "tensor<?xf32, #stablehlo.bounds<2, 2>>",
        "tensor<é>",
    ] {
        assert_error(Shape::from_mlir(text), InvalidArgument, &["tensor<2x3xf32>"]);
    }
    for text in ["", "f32", "f32[", "f32[,]", "f32[-1]", "f32[?]", "i32[2]", "f32[2]{0}", "tensor<f32>"] {
        assert_error(text.parse::<Shape>(), InvalidArgument, &["f32[2,3]"]);
    }
    assert_error("f32[99999999999,99999999999]".parse::<Shape>(), InvalidArgument, &["too large"]);
    assert_eq!("0.81".parse::<ApiVersion>().unwrap(), ApiVersion::new(0, 81));
    assert_error("0.-1".parse::<ApiVersion>(), InvalidArgument, &["0.81"]);
    assert!("-8".parse::<I4>().unwrap() < "7".parse().unwrap() && "8".parse::<I4>().is_err());
    assert!("-2".parse::<BF16>().unwrap() < BF16::from_f32(1.0));
    assert_eq!(
        format!("{:.1} {}", Complex { re: 1.0, im: -2.0 }, Complex { re: 0.5, im: 0.0 }),
        "1.0-2.0i 0.5+0i"
    );
}

#[test]
fn any_real_type_is_read_as_the_compiler_converts_it() {
    let (client, mut random) = (cpu().client().build().unwrap(), fastrand::Rng::with_seed(19));
    for element in known_types() {
        let mask =
            if element == ElementType::Pred { 1 } else { u8::MAX >> 8_usize.saturating_sub(element.bits()) };
        let bytes: Vec<u8> = (0..2000 * element.bytes()).map(|_| random.u8(..) & mask).collect();
        let buffer = client.upload([2000]).bytes_of(element).copy(&bytes).unwrap();
        if matches!(element, ElementType::C64 | ElementType::C128) {
            assert_error(buffer.to_f32_vec(), InvalidArgument, &["Complex"]);
            continue;
        }
        let widen = |all: Vec<f32>| all.into_iter().map(f64::from).collect::<Vec<_>>();
        let singles = (
            widen(buffer.to_f32_vec().unwrap()),
            widen(super::elements::convert(&buffer, ElementType::F32).to_vec().unwrap()),
        );
        let doubles = (
            buffer.to_f64_vec().unwrap(),
            super::elements::convert(&buffer, ElementType::F64).to_vec().unwrap(),
        );
        for (ours, theirs) in
            [singles, doubles].into_iter().flat_map(|(ours, theirs)| ours.into_iter().zip(theirs))
        {
            // The plugin flushes subnormals to zero.
            let is_flushed = theirs == 0.0 && ours.abs() < f32::MIN_POSITIVE.into();
            assert!(
                ours == theirs || (ours.is_nan() && theirs.is_nan()) || is_flushed,
                "{element}: {ours} and {theirs}"
            );
        }
    }
}

#[test]
fn other_crates_numbers_are_elements() {
    let client = client();
    assert_eq!(client.scalar(half::f16::from_f32(1.5)).unwrap().to_scalar::<F16>().unwrap().to_f32(), 1.5);
    assert_eq!(
        client.scalar(BF16::from_f32(-3.0)).unwrap().to_scalar::<half::bf16>().unwrap().to_f32(),
        -3.0
    );
    let single = client.scalar(num_complex::Complex32::new(1.0, 2.0)).unwrap();
    assert_eq!(single.to_scalar::<Complex<f32>>().unwrap(), Complex { re: 1.0, im: 2.0 });
    let double = client.scalar(Complex { re: 3.0, im: 4.0 }).unwrap();
    assert_eq!(double.to_scalar::<num_complex::Complex64>().unwrap().norm(), 5.0);
}

#[test]
fn options_and_errors_give_their_parts() {
    let mut options = Options::new().with("a", 1).with("b", "text");
    assert_eq!((options.remove("a"), options.remove("a"), options.len()), (Some(1.into()), None, 1));
    assert_eq!(options.get("b").unwrap().as_bytes(), Some(&b"text"[..]));
    let error = client().buffer(&[1], [2]).unwrap_err();
    assert_eq!(
        (error.advice(), error.kind().to_string().as_str()),
        (Some("Check the dimensions."), "InvalidArgument")
    );
}
