//! Uploads of another library's strided arrays. The gaps between their elements may be uninitialised,
//! or borrowed by another thread, so no slice is formed over those.

use std::mem::MaybeUninit;

use crate::buffer::strided::{Window, copy_between};
use crate::{Buffer, Client, Place, Result, Shape};

/// The elements of an array in host memory.
pub(crate) struct Scattered<'a> {
    pub shape: &'a Shape,
    /// The element whose indices are all 0.
    pub first: *const u8,
    /// The stride of each dimension, in elements.
    pub strides: &'a [isize],
    /// Whether narrow elements share bytes, from the low bits up.
    pub packed: bool,
}

impl Scattered<'_> {
    /// Copies them to a row-major buffer.
    ///
    /// # Safety
    ///
    /// Every element must be initialised, and not be written to during the call.
    pub unsafe fn upload(&self, client: &Client, place: Option<Place<'_>>) -> Result<Buffer> {
        let upload = client.upload(self.shape.dims()).bytes_of(self.shape.element_type());
        let upload = place.into_iter().fold(upload, |upload, place| upload.to(place));
        if self.shape.element_count() == 0 {
            return upload.copy::<u8>(&[]);
        }
        let (dims, element_type) = (self.shape.dims(), self.shape.element_type());
        let dense = Window::dense(dims);
        if !self.packed && dense.is_like(&Window { offset: 0, strides: self.strides.into() }, dims) {
            // SAFETY: every byte of a row-major array belongs to an element.
            return upload.copy(unsafe { std::slice::from_raw_parts(self.first, self.shape.byte_count()) });
        }
        let mut gather = |target: &mut [MaybeUninit<u8>]| {
            let place = (target.as_mut_ptr().cast(), &dense.strides[..]);
            // SAFETY: the caller vouches for the source, and the target is new and has the shape's size.
            unsafe {
                match self.packed {
                    true => self.unpack(0, 0, target),
                    false => copy_between(dims, element_type.bytes(), (self.first, self.strides), place),
                }
            }
            Ok(())
        };
        // SAFETY: either way, it writes every element.
        unsafe { upload.written_by(element_type, &mut gather) }
    }

    /// Fills `target` with the part that starts `position` elements from the first, and has the
    /// dimensions from `axis` on.
    unsafe fn unpack(&self, axis: usize, position: isize, target: &mut [MaybeUninit<u8>]) {
        let (dims, stride) = (self.shape.dims(), self.strides.get(axis).copied().unwrap_or(0));
        if axis + 1 >= dims.len() {
            // SAFETY: the positions are those of a row's elements.
            return unsafe { self.unpack_row(position, stride, target) };
        }
        for (index, part) in target.chunks_exact_mut(target.len() / dims[axis]).enumerate() {
            // SAFETY: the position is that of an element.
            unsafe { self.unpack(axis + 1, position + index as isize * stride, part) };
        }
    }

    unsafe fn unpack_row(&self, position: isize, stride: isize, target: &mut [MaybeUninit<u8>]) {
        let bits = self.shape.element_type().bits() as isize;
        for (index, slot) in target.iter_mut().enumerate() {
            let low = (position + index as isize * stride) * bits;
            // SAFETY: each byte that is read holds a bit of an element of the row.
            let byte_with = |bit: isize| unsafe { self.first.offset(bit.div_euclid(8)).read() };
            let pair = u16::from_le_bytes([byte_with(low), byte_with(low + bits - 1)]);
            slot.write((pair >> low.rem_euclid(8)) as u8 & ((1 << bits) - 1));
        }
    }
}
