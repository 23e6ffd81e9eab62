//! Arrays as text and as JSON.

use std::io::{self, Write};

use anyhow::{Result, bail};
use pjrt::{ElementType, Shape, element};
use serde_json::{Value as Json, json};

/// Past this many elements, text shows only the [`EDGE`]s of each axis.
const MAX_SHOWN: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 100;

enum Scalar {
    Whole(Json),
    Real(f64),
    Complex(f64, f64),
}

/// Keeps the shortest digits that give back the `f32`: 0.1, not 0.10000000149011612.
fn widen(value: f32) -> f64 {
    format!("{value:e}").parse().unwrap_or(f64::NAN)
}

fn scalar(element_type: ElementType, data: &[u8], index: usize) -> Result<Scalar> {
    use ElementType as T;
    let bytes = &data[index * element_type.bytes()..];
    macro_rules! get {
        ($type:ty) => {
            get!($type, 0)
        };
        ($type:ty, $part:expr) => {
            <$type>::from_ne_bytes(bytes[$part * size_of::<$type>()..][..size_of::<$type>()].try_into()?)
        };
    }
    macro_rules! small_floats {
        ($($name:ident: $bits:ty),*) => {
            match element_type {
                $(T::$name => widen(element::$name::from_bits(get!($bits)).to_f32()),)*
                other => bail!("{other} cannot be printed\nUse --output-dir."),
            }
        };
    }
    let spare_bits = 8 * element_type.bytes() - element_type.bits();
    Ok(match element_type {
        T::Pred => Scalar::Whole(json!(bytes[0] != 0)),
        T::S1 | T::S2 | T::S4 | T::S8 => Scalar::Whole(json!(get!(i8) << spare_bits >> spare_bits)),
        T::U1 | T::U2 | T::U4 | T::U8 => Scalar::Whole(json!(get!(u8) << spare_bits >> spare_bits)),
        T::S16 => Scalar::Whole(json!(get!(i16))),
        T::S32 => Scalar::Whole(json!(get!(i32))),
        T::S64 => Scalar::Whole(json!(get!(i64))),
        T::U16 => Scalar::Whole(json!(get!(u16))),
        T::U32 => Scalar::Whole(json!(get!(u32))),
        T::U64 => Scalar::Whole(json!(get!(u64))),
        T::F32 => Scalar::Real(widen(get!(f32))),
        T::F64 => Scalar::Real(get!(f64)),
        T::C64 => Scalar::Complex(widen(get!(f32)), widen(get!(f32, 1))),
        T::C128 => Scalar::Complex(get!(f64), get!(f64, 1)),
        _ => Scalar::Real(small_floats!(
            F16: u16, BF16: u16, F8E3M4: u8, F8E4M3: u8, F8E4M3B11FNUZ: u8, F8E4M3FN: u8, F8E4M3FNUZ: u8,
            F8E5M2: u8, F8E5M2FNUZ: u8, F8E8M0FNU: u8, F6E2M3FN: u8, F6E3M2FN: u8, F4E2M1FN: u8
        )),
    })
}

impl Scalar {
    fn json(self) -> Json {
        let real = |value: f64| match value {
            f64::INFINITY => json!("Infinity"),
            f64::NEG_INFINITY => json!("-Infinity"),
            _ if value.is_nan() => json!("NaN"),
            _ => json!(value),
        };
        match self {
            Self::Whole(value) => value,
            Self::Real(value) => real(value),
            Self::Complex(re, im) => json!([real(re), real(im)]),
        }
    }

    fn text(self) -> String {
        match self {
            Self::Whole(value) => value.to_string(),
            Self::Real(value) => format!("{value:?}"),
            Self::Complex(re, im) => format!(
                "{re:?}{}{:?}j",
                if im.is_sign_negative() && !im.is_nan() { '-' } else { '+' },
                im.abs()
            ),
        }
    }
}

/// Nested lists with every element, on one line. As a tree of values they would take many times the memory.
pub fn json(to: &mut dyn Write, shape: &Shape, data: &[u8]) -> io::Result<()> {
    fn nest(
        to: &mut dyn Write,
        of: ElementType,
        dims: &[usize],
        data: &[u8],
        number: usize,
    ) -> io::Result<()> {
        let [length, inner @ ..] = dims else {
            return write!(to, "{}", scalar(of, data, number).map_err(io::Error::other)?.json());
        };
        to.write_all(b"[")?;
        for index in 0..*length {
            to.write_all(if index > 0 { b", " } else { b"" })?;
            nest(to, of, inner, data, number * length + index)?;
        }
        to.write_all(b"]")
    }
    nest(to, shape.element_type(), shape.dims(), data, 0)
}

/// Aligned rows, much as NumPy prints them.
pub fn text(shape: &Shape, data: &[u8]) -> Result<String> {
    if data.is_empty() {
        return Ok("[]".into());
    }
    let mut printer = Printer { shape, data, width: 0, shown: 0 };
    // The first pass finds the widest element.
    printer.block(0, 0)?;
    printer.shown = 0;
    printer.block(0, 0)
}

struct Printer<'a> {
    shape: &'a Shape,
    data: &'a [u8],
    width: usize,
    shown: usize,
}

impl Printer<'_> {
    fn block(&mut self, axis: usize, number: usize) -> Result<String> {
        let Some(&length) = self.shape.dims().get(axis) else {
            let text = scalar(self.shape.element_type(), self.data, number)?.text();
            (self.width, self.shown) = (self.width.max(text.len()), self.shown + 1);
            return Ok(format!("{text:>0$}", self.width));
        };
        let abbreviate = self.shape.element_count() > MAX_SHOWN && length > 2 * EDGE;
        let (mut parts, mut index) = (Vec::new(), 0);
        while index < length {
            // Many short axes have no middles to leave out.
            if self.shown >= 2 * MAX_SHOWN {
                parts.push("...".into());
                break;
            }
            if abbreviate && index == EDGE {
                parts.push("...".into());
                index = length - EDGE;
            }
            parts.push(self.block(axis + 1, number * length + index)?);
            index += 1;
        }
        let inner_axes = self.shape.dims().len() - axis - 1;
        let to_a_line = if inner_axes == 0 { (LINE_WIDTH / (self.width + 2)).max(1) } else { 1 };
        let lines: Vec<String> = parts.chunks(to_a_line).map(|line| line.join(", ")).collect();
        let separator = format!(",{}{}", "\n".repeat(inner_axes.clamp(1, 2)), " ".repeat(axis + 1));
        Ok(format!("[{}]", lines.join(&separator)))
    }
}
