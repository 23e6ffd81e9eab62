//! From one placement to another.

use std::ops::Range;

use once_cell::unsync::OnceCell;

use super::window::{self, Window};
use super::{Array, Placement};
use crate::Result;
use crate::buffer::strided;

impl Array {
    /// Returns the same array in another placement, which may be on another mesh or another client.
    ///
    /// For an equal placement that is a clone. A shard that exists already is copied between devices, without waiting.
    /// Any other is put together on the host, which waits for the array.
    ///
    /// # Errors
    ///
    /// No data moves between processes. If this one lacks some that its new shards need, the error is
    /// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported).
    pub fn reshard(&self, placement: &Placement) -> Result<Self> {
        placement.shard_shape(self.shape())?;
        if placement == self.placement() {
            return Ok(self.clone());
        }
        let (view, old) = (self.view(), self.placement());
        let (shape, old_shard) = view.actual_shapes()?;
        let width = shape.element_type().bytes();
        let ranges_of = |(number, holders)| (old.ranges(number, shape.dims()), holders);
        let sources: Vec<(Vec<Range<usize>>, Vec<usize>)> =
            old.local_shards().into_iter().map(ranges_of).collect();
        let downloads: Vec<_> = sources.iter().map(|_| OnceCell::new()).collect();

        Self::build(placement, &shape, &mut |new| {
            let same = sources.iter().find(|(ranges, _)| *ranges == new.ranges && old_shard == *new.shape);
            if let Some((_, holders)) = same.filter(|_| old.client() == placement.client()) {
                return new.on_each_device(|device, place| {
                    // A copy from another device is the plugin's own, where one to the same place goes through the host.
                    let other = holders.iter().find(|holder| self.shards()[**holder].device() != device);
                    self.shards()[*other.unwrap_or(&holders[0])].copy_to(place)
                });
            }
            let mut parts = Vec::new();
            for ((ranges, holders), download) in sources.iter().zip(&downloads) {
                let overlap = |(a, b): (&Range<usize>, &Range<usize>)| a.start.max(b.start)..a.end.min(b.end);
                let common: Vec<Range<usize>> = ranges.iter().zip(&new.ranges).map(overlap).collect();
                if !common.iter().any(Range::is_empty) {
                    parts.push((
                        download.get_or_try_init(|| self.shards()[holders[0]].on_host())?,
                        ranges,
                        common,
                    ));
                }
            }
            let count = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).product::<usize>();
            if parts.iter().map(|(.., common)| count(common)).sum::<usize>() < count(&new.ranges) {
                return Err(view.is_elsewhere());
            }
            if shape.element_count() == 0 {
                self.wait()?;
            }
            let write = |target: &mut [_], whole: &Window| {
                for (source, ranges, common) in &parts {
                    let within = |window: &Window, outer: &[Range<usize>]| {
                        window.at(common.iter().zip(outer).map(|(common, outer)| common.start - outer.start))
                    };
                    let (from, to) =
                        (within(&source.window.stacked_to(ranges.len()), ranges), within(whole, &new.ranges));
                    strided::copy(
                        &window::extents(common),
                        width,
                        (source.bytes(), &from),
                        (&mut *target, &to),
                    );
                }
                Ok(())
            };
            // SAFETY: the parts do not overlap, and have been counted to cover its ranges.
            unsafe { new.written_by(&write) }
        })
    }
}
