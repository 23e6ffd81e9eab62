//! Boxes of elements inside larger arrays.

use std::ops::Range;

pub(crate) use crate::buffer::strided::Window;

pub(crate) fn extents(ranges: &[Range<usize>]) -> Vec<usize> {
    ranges.iter().map(Range::len).collect()
}
