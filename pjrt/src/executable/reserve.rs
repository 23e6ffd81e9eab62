//! Works out which blocks of memory the devices of a collective will allocate, so that they can be reserved.

use std::sync::Arc;

use super::arguments::Arguments;
use super::{Arg, Compiled, Executable};
use crate::error::optional;
use crate::plugin::interpose::reservation::{MIN_BYTES, Reservation};
use crate::{Result, Shape};

/// The size that XLA's CPU client allocates. Narrow elements are packed, and a dynamic array ends with its dimensions.
fn block_size(shape: &Shape) -> usize {
    let dimensions = if shape.is_dynamic() { shape.dims().len() * size_of::<i32>() } else { 0 };
    (shape.element_count() * shape.element_type().bits()).div_ceil(8) + dimensions
}

/// Returns the sizes of one device's outputs and of its scratch memory, in order, without the small ones.
pub(super) fn blocks_of(compiled: &Compiled) -> Result<Vec<usize>> {
    let scratch = optional(|| compiled.memory_use())?.map_or(0, |memory| memory.temp_bytes as usize);
    let mut sizes: Vec<_> = compiled.outputs().iter().map(|port| block_size(port.shape())).collect();
    sizes.push(scratch);
    sizes.retain(|size| *size >= MIN_BYTES);
    sizes.sort_unstable();
    Ok(sizes)
}

impl Executable {
    /// `kept` has the donatable parameters whose memory no output may reuse, in order.
    #[inline(never)]
    pub(super) fn reserve(
        &self,
        arguments: &Arguments<'_, '_>,
        kept: &[i64],
    ) -> Result<Option<Arc<Reservation>>> {
        let mut sizes = Vec::new();
        for offset in 0..self.devices().len() {
            let mut own = self.0.blocks.clone();
            for index in
                self.0.donatable.iter().filter(|index| kept.binary_search(&(**index as i64)).is_err())
            {
                if let Arg::Donate(buffer) = &arguments.all[offset * self.parameters().len() + index]
                    && buffer.owns_memory()
                    && let Ok(at) = own.binary_search(&block_size(buffer.shape()))
                {
                    own.remove(at);
                }
            }
            sizes.append(&mut own);
        }
        let reservation =
            Reservation::new(&sizes).map_err(|error| error.context(format!("cannot run {}", self.name())))?;
        // Where the plugin cannot be handed the blocks, they have at least been seen to fit.
        Ok(self.client().takes_reservations().then(|| Arc::new(reservation)))
    }
}
