//! Decodes the attributes that list integers.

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
