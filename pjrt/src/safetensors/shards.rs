//! Reading only this process's part of a tensor.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Tensor;
use crate::Result;
use crate::array::window::{self, Window};
use crate::array::{Array, Placement};
use crate::buffer::strided;

/// Gaps that are shorter than this are read too, since the system reads whole pages anyway.
const MAX_GAP: usize = 4096;
/// The most that is read at once with such gaps. It stays in the cache until it has been gathered.
const MAX_SPAN: usize = 256 << 10;

/// Reading each such shard by itself would pass over the tensor as many times.
fn are_all_here_and_interleaved(placement: &Placement, rank: usize) -> bool {
    placement.local_shards().len() == placement.shard_count()
        && placement.grid().take(rank).skip(1).any(|shards| shards > 1)
}

impl Tensor {
    /// Uploads the tensor as a sharded array, reading only this process's shards.
    ///
    /// The placement need not be the one that it was saved from. Four-bit floats are read whole, and so is a tensor whose
    /// shards are all this process's and are not runs of its rows.
    pub fn upload_sharded(&self, placement: &Placement) -> Result<Array> {
        let shape = self.shape();
        let array = if let [(device, _)] = placement.local()
            && *placement == device.into()
        {
            placement.shard_shape(shape).and_then(|_| self.upload(device)).map(Array::from)
        } else if shape.element_type().bits() < 8
            || are_all_here_and_interleaved(placement, shape.dims().len())
        {
            self.bytes().and_then(|bytes| Array::from_bytes(placement, shape, bytes.as_ref()))
        } else {
            Array::build(placement, shape, &mut |shard| {
                let read =
                    |target: &mut [_], to: &Window| self.read_box(&shard.ranges, target, to, &mut Vec::new());
                // SAFETY: a read that succeeds has written the whole box.
                unsafe { shard.written_by(&read) }
            })
        };
        array.map_err(|error| error.context(format!("cannot upload {:?}", self.name())))
    }

    /// Reads a box of elements into a window. One with long gaps, or a long one with any, is read as two halves.
    fn read_box(
        &self,
        ranges: &[Range<usize>],
        target: &mut [MaybeUninit<u8>],
        to: &Window,
        span: &mut Vec<u8>,
    ) -> Result<()> {
        let (extents, width) = (window::extents(ranges), self.shape().element_type().bytes());
        if extents.contains(&0) {
            return Ok(());
        }
        let whole = Window::dense(self.shape().dims());
        let (start, dense) = (whole.at_start_of(ranges).offset * width, Window::dense(&extents));
        let bytes_from = |axis: usize| {
            let last = whole
                .at(extents.iter().enumerate().map(|(own, extent)| if own < axis { 0 } else { extent - 1 }));
            (last.offset + 1) * width
        };
        if whole.is_like(&dense, &extents) && to.is_like(&dense, &extents) {
            return self.read_at(start, &mut target[to.offset * width..][..bytes_from(0)]);
        }
        let gap = |axis: usize| whole.strides[axis] as usize * width - bytes_from(axis + 1);
        let outermost = extents.iter().position(|extent| *extent > 1).unwrap_or_default();
        // The outermost gap is the longest.
        if bytes_from(0) <= MAX_SPAN && gap(outermost) < MAX_GAP {
            span.resize(span.len().max(bytes_from(0)), 0);
            self.read_over(start, &mut span[..bytes_from(0)])?;
            strided::copy(&extents, width, (span, &whole), (target, to));
            return Ok(());
        }
        let (mut half, Range { start: first, end }) = (ranges.to_vec(), ranges[outermost].clone());
        for part in [first..first.midpoint(end), first.midpoint(end)..end] {
            let origin = (0..ranges.len()).map(|axis| if axis == outermost { part.start - first } else { 0 });
            let to = to.at(origin);
            half[outermost] = part;
            self.read_box(&half, target, &to, span)?;
        }
        Ok(())
    }
}
