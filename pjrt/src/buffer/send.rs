//! Hands an upload's checked data to the plugin.

use std::sync::Arc;

use pjrt_sys::{PJRT_Buffer_Destroy_Args, PJRT_HostBufferSemantics as Semantics};
use smallvec::SmallVec;

use super::foreign::view::require_order;
use super::host::Allocation;
use super::place::Destination;
use super::upload::drop_elsewhere;
use super::{Buffer, Facts};
use crate::error::optional;
use crate::event::raw::{self, RawEvent};
use crate::process::gate;
use crate::raw::layout::CLayout;
use crate::{Layout, Result, Shape};

/// Who keeps the data alive while the plugin uses it.
pub(super) enum DataOwner {
    /// The caller, for the call only.
    Caller,
    Ours(Allocation),
    Theirs(Arc<dyn Send + Sync>, Semantics),
}

/// The buffer that an upload is to make.
pub(super) struct Target<'a> {
    pub shape: Shape,
    pub to: Destination,
    /// Unless it has the default order.
    pub layout: Option<&'a Layout>,
}

impl<'a> Target<'a> {
    /// Returns the order in which the plugin needs the data, unless that is row-major.
    ///
    /// The CPU plugin gives no upload another layout, but it views memory that has one.
    pub fn host_order(&self) -> Option<&'a Layout> {
        self.layout.filter(|_| self.to.device.client().quirks().has_one_address_space)
    }

    pub fn allocate(&self) -> Result<Allocation> {
        Allocation::for_upload(self.to.device.client(), self.shape.byte_count())
    }

    /// `memory` must be from [`allocate`](Self::allocate), and have been filled in the [host's order](Self::host_order).
    pub fn take(self, memory: Allocation) -> Result<Buffer> {
        assert_eq!(memory.len(), self.shape.byte_count());
        // SAFETY: the allocation is aligned, has the shape's size, and is its own keeper.
        unsafe { send(memory.start(), DataOwner::Ours(memory), self) }
    }
}

/// # Safety
///
/// `data` must point to the shape's elements in the target's [order](Target::host_order), for as long as `keeper` says.
/// If that is not row-major, it must be aligned for the plugin and not be the caller's.
pub(super) unsafe fn send(data: *const u8, keeper: DataOwner, target: Target<'_>) -> Result<Buffer> {
    if let Some(layout) = target.host_order() {
        let memory = target.to.named_memory()?;
        let view =
            memory.client().foreign_memory(&target.shape).on(&memory).minor_to_major(layout.minor_to_major());
        let is_lent = matches!(keeper, DataOwner::Theirs(..));
        // SAFETY: the keeper holds the whole array, which nothing writes to, and the CPU plugin does not either.
        let mut buffer = unsafe { view.into_buffer(data.cast(), keeper) }?;
        Arc::get_mut(&mut buffer.facts).filter(|_| !is_lent).into_iter().for_each(|facts| facts.lent = 0);
        return Ok(buffer.with_settled(true));
    }
    let Target { shape, to, layout } = target;
    let client = to.device.client();
    let api = client.api();
    let order = layout.map(CLayout::new);
    let mut device_layout = order.as_ref().map(CLayout::describe);
    raw::require_events(api)?;
    api.require::<PJRT_Buffer_Destroy_Args>()?;
    let dims = shape.c_dims();
    // Without strides, a plugin takes narrow elements to be packed.
    let narrow = shape.element_type().bits() < 8;
    let strides: SmallVec<[i64; 4]> = if narrow {
        shape.row_major_strides().iter().map(|stride| *stride as i64).collect()
    } else {
        SmallVec::new()
    };
    let lent = matches!(keeper, DataOwner::Theirs(_, Semantics::PJRT_HostBufferSemantics_kImmutableZeroCopy));
    let _pass = gate::enter()?;
    // SAFETY: the shape, the type and the place have been checked, and the caller vouches for `data`.
    let out = unsafe {
        call!(
            api,
            PJRT_Client_BufferFromHostBuffer_Args {
                client: client.ptr(),
                data: data.cast(),
                type_: shape.element_type().to_pjrt(api.version)?,
                dims: dims.as_ptr(),
                num_dims: dims.len(),
                byte_strides: if strides.is_empty() { std::ptr::null() } else { strides.as_ptr() },
                num_byte_strides: strides.len(),
                host_buffer_semantics: match &keeper {
                    DataOwner::Caller => Semantics::PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
                    // Mutable, so that a donated buffer is reused. Nobody else can see this memory.
                    DataOwner::Ours(_) => Semantics::PJRT_HostBufferSemantics_kMutableZeroCopy,
                    DataOwner::Theirs(_, semantics) => *semantics,
                },
                device: to.device_ptr(),
                memory: to.memory,
                device_layout: device_layout.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut),
            }
        )
    };
    let out = match out {
        Err(error) if error.details().is_thrown => {
            // The plugin may have begun to read it.
            std::mem::forget(keeper);
            return Err(error);
        }
        other => other?,
    };

    // The CPU plugin has made such a buffer by the time that its call returns.
    let is_complete = client.quirks().has_one_address_space && !matches!(keeper, DataOwner::Theirs(..));
    // Never waited for: after a zero-copy upload, it comes only when the buffer has gone.
    let released = match (api.handle(&out, out.done_with_host_buffer), keeper) {
        (done, DataOwner::Caller) => {
            // SAFETY: the plugin just gave us the event.
            done.into_iter().for_each(|done| unsafe { raw::destroy(api, done.ptr()) });
            Ok(())
        }
        // SAFETY: the plugin just gave us the event.
        (Ok(done), keeper) => unsafe { RawEvent::new(client, done) }.then(Box::new(|_| match keeper {
            DataOwner::Theirs(owner, _) => drop_elsewhere(owner),
            DataOwner::Ours(memory) => drop(memory),
            DataOwner::Caller => {}
        })),
        (Err(error), keeper) => {
            // There is no knowing when the plugin has done with it.
            std::mem::forget(keeper);
            Err(error)
        }
    };
    let facts = Facts::of_loan(to.device, shape, if lent { data.addr() } else { 0 });
    // SAFETY: the plugin just gave us a buffer of that shape, on that device.
    let buffer = unsafe { Buffer::new(api.handle(&out, out.buffer)?, facts) };
    released?;
    if !is_complete && optional(|| buffer.has_been_produced())? == Some(false) {
        let ticket = buffer.device().backlog().ticket();
        // SAFETY: the plugin just gave us the event.
        let ready = unsafe { RawEvent::new(buffer.client(), buffer.ready_event()?) };
        // If the plugin refuses the callback, a thread of ours waits for the event instead.
        let _ = ready.then(Box::new(|_| drop(ticket)));
    }
    layout.map_or(Ok(()), |layout| require_order(&buffer, layout))?;
    Ok(buffer.with_own_memory(!lent).with_settled(true))
}
