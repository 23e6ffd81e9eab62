//! The one copy between arrays with strides, for uploads, downloads, shards and other libraries' arrays.

mod blocks;
mod transpose;

use std::mem::MaybeUninit;

use smallvec::SmallVec;

pub(crate) use blocks::copy_between;

use crate::{Error, Layout, Result, Shape};

/// Where a box of elements lies in a slice. Both fields count elements.
#[derive(Clone)]
pub(crate) struct Window {
    pub offset: usize,
    pub strides: SmallVec<[isize; 4]>,
}

impl Window {
    /// Returns the start of a row-major array.
    pub fn dense(dims: &[usize]) -> Self {
        let stride = |axis: usize| dims[axis + 1..].iter().product::<usize>() as isize;
        Self { offset: 0, strides: (0..dims.len()).map(stride).collect() }
    }

    /// Returns the start of an array with no gaps, which is row-major if it has no layout.
    pub fn of(shape: &Shape, layout: Option<&Layout>) -> Self {
        match layout {
            Some(layout) => {
                Self { offset: 0, strides: shape.strides(layout.minor_to_major().iter().copied()) }
            }
            None => Self::dense(shape.dims()),
        }
    }

    /// Takes a user's window, if all of a shape's elements are then inside so many bytes.
    pub fn within(bytes: usize, shape: &Shape, offset: usize, strides: &[isize]) -> Result<Self> {
        if strides.len() != shape.dims().len() {
            return Err(Error::invalid(format!("there are {} strides for the shape {shape}", strides.len()))
                .advise("Give one for each dimension."));
        }
        let (window, available) =
            (Self { offset, strides: strides.into() }, bytes / shape.element_type().bytes());
        if !window.fits(shape.dims(), available) {
            let [lowest, highest] = window.reach(shape.dims());
            return Err(Error::invalid(format!("{shape} with strides {strides:?} covers elements {lowest} to {highest}, and the data has {available}"))
                .advise("Strides and the offset count elements, not bytes."));
        }
        Ok(window)
    }

    fn axes<'a>(&'a self, dims: &'a [usize]) -> impl Iterator<Item = (usize, isize)> + 'a {
        dims.iter().copied().zip(self.strides.iter().copied()).filter(|(length, _)| *length > 1)
    }

    /// Returns the lowest and the highest position. Lengths are below 2⁵⁶ in all, so this does not overflow.
    fn reach(&self, dims: &[usize]) -> [i128; 2] {
        let reaches = self.axes(dims).map(|(length, stride)| (length as i128 - 1) * stride as i128);
        reaches.fold([self.offset as i128; 2], |[low, high], reach| [low + reach.min(0), high + reach.max(0)])
    }

    fn fits(&self, dims: &[usize], available: usize) -> bool {
        let [lowest, highest] = self.reach(dims);
        self.strides.len() == dims.len() && (dims.contains(&0) || lowest >= 0 && highest < available as i128)
    }

    /// Returns whether each stride steps over all the shorter ones, so that no two elements share a place.
    pub fn keeps_apart(&self, dims: &[usize]) -> bool {
        let mut axes: SmallVec<[_; 4]> =
            self.axes(dims).map(|(length, stride)| (stride.unsigned_abs() as u128, length as u128)).collect();
        axes.sort_unstable();
        let step = |span: u128, (stride, length)| (stride >= span).then(|| span + stride * (length - 1));
        dims.contains(&0) || axes.into_iter().try_fold(1, step).is_some()
    }

    /// Returns whether both have the elements at the same distances. A dimension of length 1 may have any stride.
    pub fn is_like(&self, other: &Self, dims: &[usize]) -> bool {
        self.axes(dims).eq(other.axes(dims))
    }

    /// Returns the window that starts this far into this one, along each dimension.
    pub fn at(&self, origin: impl Iterator<Item = usize>) -> Self {
        let distance = origin.zip(&self.strides).map(|(index, stride)| index as isize * stride).sum();
        Self { offset: self.offset.wrapping_add_signed(distance), strides: self.strides.clone() }
    }

    /// Returns the window with dimensions of length 1 in front, up to this rank.
    pub fn stacked_to(&self, rank: usize) -> Self {
        let front = std::iter::repeat_n(0, rank - self.strides.len());
        Self { offset: self.offset, strides: front.chain(self.strides.iter().copied()).collect() }
    }

    pub fn at_start_of(&self, ranges: &[std::ops::Range<usize>]) -> Self {
        self.at(ranges.iter().map(|range| range.start))
    }
}

/// Copies a box of elements of `width` bytes. Only initialised bytes are written, and the gaps are left alone.
pub(crate) fn copy(
    dims: &[usize],
    width: usize,
    (source, from): (&[u8], &Window),
    (target, to): (&mut [MaybeUninit<u8>], &Window),
) {
    assert!(
        from.fits(dims, source.len() / width) && to.fits(dims, target.len() / width) && to.keeps_apart(dims)
    );
    if !dims.contains(&0) {
        let (first, place) = (source.as_ptr().wrapping_add(from.offset * width), target.as_mut_ptr());
        let place = place.cast::<u8>().wrapping_add(to.offset * width);
        // SAFETY: every element is inside both slices, which are borrowed, and has a place of its own in the target.
        unsafe { copy_between(dims, width, (first, &from.strides), (place, &to.strides)) }
    }
}
