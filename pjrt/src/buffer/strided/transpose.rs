//! Transposes squares of elements in vector registers.

use super::blocks::{self, Axis, Cursor};

const VECTOR_BYTES: usize = 16;
type Vector = [u8; VECTOR_BYTES];

/// Returns whether `rows` has no gaps in the source, `columns` has none in the target, and both fill a vector.
pub(super) fn fits<const N: usize>(rows: Axis, columns: Axis) -> bool {
    matches!(N, 1 | 2 | 4 | 8)
        && [rows.from, columns.to] == [N as isize; 2]
        && rows.length.min(columns.length) * N >= VECTOR_BYTES
}

/// # Safety
///
/// The axes must [fit](fits), and their elements be as [`copy_between`](super::copy_between) needs.
#[inline]
pub(super) unsafe fn plane<const N: usize>(at: Cursor, rows: Axis, columns: Axis) {
    let side = VECTOR_BYTES / N.max(1);
    let [height, width] = [rows, columns].map(|axis| axis.length / side * side);
    // Lines that are a power of two apart evict each other, so half of a cache line is used at each visit.
    for band in (0..height).step_by(2 * side) {
        for left in (0..width).step_by(side) {
            for top in [band, band + side].into_iter().filter(|top| *top < height) {
                // SAFETY: the square lies inside the plane.
                unsafe { square::<N>(at.along(rows, top).along(columns, left), rows, columns) };
            }
        }
    }
    if width < columns.length {
        let (right, rows) =
            (Axis { length: columns.length - width, ..columns }, Axis { length: height, ..rows });
        // SAFETY: it is the plane's right edge.
        unsafe { blocks::plane::<N>(at.along(columns, width), right, rows, N) };
    }
    if height < rows.length {
        let bottom = Axis { length: rows.length - height, ..rows };
        // SAFETY: it is the plane's bottom edge.
        unsafe { blocks::plane::<N>(at.along(rows, height), bottom, columns, N) };
    }
}

#[inline(always)]
unsafe fn square<const N: usize>(at: Cursor, rows: Axis, columns: Axis) {
    let (side, mut lines) = (VECTOR_BYTES / N.max(1), [[0; VECTOR_BYTES]; VECTOR_BYTES]);
    for (column, line) in lines[..side].iter_mut().enumerate() {
        // SAFETY: a column of the square fills a vector in the source.
        *line = unsafe { at.along(columns, column).from.cast::<Vector>().read() };
    }
    // Each perfect shuffle moves one bit of an element's index from its line to its place in the line.
    for _ in 0..side.ilog2() {
        let before = lines;
        for pair in 0..side / 2 {
            [lines[2 * pair], lines[2 * pair + 1]] = interleave::<N>(before[pair], before[pair + side / 2]);
        }
    }
    for (row, line) in lines[..side].iter().enumerate() {
        // SAFETY: a row of the square fills a vector in the target.
        unsafe { at.along(rows, row).to.cast::<Vector>().write(*line) };
    }
}

/// Returns the elements of two vectors by turns.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn interleave<const N: usize>(left: Vector, right: Vector) -> [Vector; 2] {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and its vectors are any 16 bytes.
    unsafe {
        let [a, b] = std::mem::transmute::<[Vector; 2], [__m128i; 2]>([left, right]);
        std::mem::transmute::<[__m128i; 2], _>(match N {
            1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        })
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn interleave<const N: usize>(left: Vector, right: Vector) -> [Vector; 2] {
    let byte = |at: usize| [left, right][at / N % 2][at / N / 2 * N + at % N];
    [0, VECTOR_BYTES].map(|start| std::array::from_fn(|at| byte(start + at)))
}
