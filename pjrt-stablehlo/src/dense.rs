//! Decodes the attributes that list integers.

use crate::ir::{Attribute, Elements, Module, Type};
use crate::text::{Cursor, hex_byte};
use crate::types;

/// One integer that stands for more copies than this is left unread.
const MAX_COPIES: usize = 2 * crate::MAX_RANK;

pub(crate) fn from_little_endian(bytes: &[u8]) -> Vec<i64> {
    bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect()
}

/// Returns the elements of a list or a table of 64-bit integers, row after row.
pub(crate) fn integers(module: &Module<'_>, attribute: &Attribute<'_>) -> Option<Vec<i64>> {
    let (table, elements) = match attribute {
        Attribute::Integers(listed) => return Some(listed.clone()),
        Attribute::Dense(table, elements) => (*table, *elements),
        _ => return None,
    };
    matches!(types::element(module, table), Type::Element(element) if element.bits() == 64).then_some(())?;
    let listed = match elements {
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
    let count = usize::try_from(types::element_count(module, table)?).ok()?;
    match listed[..] {
        [one] if count <= MAX_COPIES => Some(vec![one; count]),
        _ => (listed.len() == count).then_some(listed),
    }
}
