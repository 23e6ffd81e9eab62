//! MLIR prints more than a hundred booleans as hexadecimal bytes. It gives each a byte, where it used to give each a bit.

use std::ops::Range;

use super::hex_byte;

/// The newest version of StableHLO that is known to come with an MLIR that reads only bits.
const LAST_WITH_BITS: &[i64] = &[1, 13, 3];

/// Returns whether the inside of a `dense<…>` of this many booleans gives each a byte.
pub(super) fn are_bytes(contents: &[u8], count: u64) -> bool {
    let digits = contents.strip_prefix(b"\"0x").and_then(|rest| rest.strip_suffix(b"\""));
    digits.is_some_and(|digits| count > 1 && count.checked_mul(2) == Some(digits.len() as u64))
}

/// Returns the text with bits at these places, if a compiler of this version needs that. All offsets stay as they were.
pub(crate) fn packed(code: &[u8], places: &[Range<usize>], version: &[i64]) -> Option<Vec<u8>> {
    let mut packed = (!places.is_empty() && version <= LAST_WITH_BITS).then(|| code.to_vec())?;
    for place in places {
        let eight = |bytes: &[[u8; 2]]| {
            let add = |bits: u8, byte: &[u8; 2]| Some(bits << 1 | hex_byte(*byte).filter(|bit| *bit <= 1)?);
            Some(format!("{:02X}", bytes.iter().rev().try_fold(0, add)?))
        };
        let digits: String =
            code[place.start + 3..place.end - 1].as_chunks().0.chunks(8).map(eight).collect::<Option<_>>()?;
        let literal = format!("\"0x{digits}\"");
        packed[place.clone()].fill(b' ');
        packed[place.start..][..literal.len()].copy_from_slice(literal.as_bytes());
    }
    Some(packed)
}
