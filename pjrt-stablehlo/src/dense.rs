//! Decodes the attributes that list numbers.

use crate::ir::{Attribute, Elements, Module, Type};
use crate::text::{Cursor, hex_byte};
use crate::{ElementType, types};

/// One integer that stands for more copies than this is left unread.
const MAX_COPIES: usize = 2 * crate::MAX_RANK;

pub(crate) fn from_little_endian(bytes: &[u8]) -> Vec<i64> {
    bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect()
}

/// Returns the elements of a list or a table of 64-bit integers or booleans, row after row.
pub(crate) fn integers(module: &Module<'_>, attribute: &Attribute<'_>) -> Option<Vec<i64>> {
    let (table, elements) = match attribute {
        Attribute::Integers(listed) => return Some(listed.clone()),
        Attribute::Integer(one) => return Some(vec![*one]),
        // A convolution's custom form has these, with pairs for its padding.
        Attribute::Array(items) => {
            let row = |item: &usize| match module.attribute(*item) {
                Attribute::Array(pair) if pair.len() == 2 => pair.clone(),
                _ => vec![*item],
            };
            let number = |item| {
                module.attribute(item).as_integer().or(module.attribute(item).as_bool().map(i64::from))
            };
            return items.iter().flat_map(row).map(number).collect();
        }
        Attribute::Dense(table, elements) => (*table, *elements),
        _ => return None,
    };
    let count = usize::try_from(types::element_count(module, table)?).ok()?;
    let are_bools = match types::element(module, table) {
        Type::Element(ElementType::Pred) if count <= MAX_COPIES => true,
        Type::Element(ElementType::S64 | ElementType::U64) | Type::Index => false,
        _ => return None,
    };
    let listed = match elements {
        // MLIR has packed booleans into bits, with a byte of ones for all true, and has also given each a byte.
        Elements::LittleEndian(bytes) if are_bools && bytes.len() == count => {
            bytes.iter().map(|byte| (*byte != 0).into()).collect()
        }
        Elements::LittleEndian(bytes) if are_bools => (0..count)
            .map(|at| Some((bytes.get(at / 8).or(bytes.first())? >> (at % 8) & 1).into()))
            .collect::<Option<_>>()?,
        Elements::LittleEndian(bytes) => from_little_endian(bytes),
        // MLIR prints more than a hundred elements as their bytes.
        Elements::Text(text) => match Cursor::new(text).raw_string() {
            Some(hex) => {
                let digits = hex.strip_prefix(b"0x")?.as_chunks().0;
                from_little_endian(&digits.iter().copied().map(hex_byte).collect::<Option<Vec<_>>>()?)
            }
            None => Cursor::new(text).integers()?,
        },
    };
    match listed[..] {
        [one] if count <= MAX_COPIES => Some(vec![one; count]),
        _ => (listed.len() == count).then_some(listed),
    }
}

/// Returns the finite elements of a table of floats that have two zeros, one by one. One element may stand for all.
pub(crate) fn floats<'m>(
    module: &Module<'_>,
    attribute: &'m Attribute<'_>,
) -> Option<Box<dyn Iterator<Item = Option<f64>> + 'm>> {
    let Attribute::Dense(table, elements) = attribute else { return None };
    let Type::Element(element) = *types::element(module, *table) else { return None };
    let (width, fraction_bits) = (element.bits() / 8, element.fraction_bits()?);
    let decode = move |bits: u64| {
        let exponent_bits = 8 * width as u32 - 1 - fraction_bits;
        let (one, bias) = (1 << fraction_bits, (1 << (exponent_bits - 1)) - 1);
        let exponent = (bits >> fraction_bits) as i32 & ((1 << exponent_bits) - 1);
        let significand = (bits % one + if exponent == 0 { 0 } else { one }) as f64 / one as f64;
        let sign = if bits >> (8 * width - 1) == 0 { 1.0 } else { -1.0 };
        sign * significand * 2.0_f64.powi(exponent.max(1) - bias)
    };
    let join = |bits: u64, byte: u8| bits << 8 | u64::from(byte);
    Some(match *elements {
        Elements::LittleEndian(bytes) => Box::new(
            bytes.chunks(width).map(move |each| Some(decode(each.iter().rev().copied().fold(0, join)))),
        ),
        Elements::Text(text) => match text.trim_ascii().strip_prefix(b"\"0x") {
            Some(digits) => Box::new(digits.as_chunks().0.chunks(width).map(move |each| {
                each.iter().rev().try_fold(0, |bits, pair| Some(join(bits, hex_byte(*pair)?))).map(decode)
            })),
            None => Box::new(text.split(|byte| *byte == b',').map(move |item| {
                let item =
                    str::from_utf8(item).ok()?.trim_matches(|c: char| c.is_whitespace() || "[]".contains(c));
                match item.strip_prefix("0x") {
                    Some(digits) => u64::from_str_radix(digits, 16).ok().map(decode),
                    None => item.parse().ok(),
                }
            })),
        },
    })
}
