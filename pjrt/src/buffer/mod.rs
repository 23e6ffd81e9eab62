//! Arrays on devices.

mod async_download;
mod c_shape;
mod confirm;
pub(crate) mod convert;
pub(crate) mod copy;
mod device;
mod donate;
mod download;
mod foreign;
pub(crate) mod host;
mod in_place;
mod layout;
pub(crate) mod open_promise;
mod pieces;
mod place;
pub(crate) mod producer;
mod promise;
pub(crate) mod raw_range;
mod raw_read;
mod readers;
pub(crate) mod reorder;
mod send;
pub(crate) mod strided;
mod transfer_manager;
mod upload;
mod writer;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use pjrt_sys::{
    PJRT_Buffer, PJRT_Buffer_DecreaseExternalReferenceCount_Args, PJRT_Buffer_Destroy_Args, PJRT_Event,
};

pub use async_download::Download;
#[cfg(any(feature = "dlpack", feature = "ndarray-0_17"))]
pub(crate) use foreign::Scattered;
pub use foreign::{DmaArray, ExternalReference, ForeignMemory, Shared};
pub use host::HostArray;
pub use pieces::PiecewiseUpload;
pub use place::Place;
pub use promise::BufferPromise;
pub use upload::Upload;
pub use writer::BufferWriter;

use producer::Producer;
use readers::Readers;

use crate::error::optional;
use crate::event::raw::{self, RawEvent};
use crate::event::watch::Watch;
use crate::process::gate;
use crate::raw::{Api, Handle};
use crate::stats::Counter;
use crate::{Client, Device, Event, Layout, Memory, Result, Shape};

/// An immutable array on one device. It may still be being computed or copied: reading it waits,
/// and gives the error if that failed.
///
/// ```
/// let client = pjrt::Client::cpu()?;
/// let copy = client.buffer(&[1, 2, 3, 4], [2, 2])?.copy_to(&client.devices()[1])?;
/// assert_eq!(copy.to_vec::<i32>()?, [1, 2, 3, 4]);
/// # Ok::<(), pjrt::Error>(())
/// ```
///
/// It cannot be used once deleted or donated, since both take it by value:
///
/// ```compile_fail,E0382
/// # fn example(add: pjrt::Executable, x: pjrt::Buffer) -> pjrt::Result<()> {
/// add.run([x])?;
/// x.to_vec::<f32>()?;
/// # Ok(()) }
/// ```
#[doc(alias("PJRT_Buffer_Destroy", "PJRT_Buffer_IsDeleted"))]
pub struct Buffer {
    handle: Handle<PJRT_Buffer>,
    pub(crate) facts: Arc<Facts>,
    /// Where its data is in host memory, once we hold the external reference that keeps it there.
    /// Plugins do not lock their list of those, so one is taken for all readers.
    pinned: OnceCell<Option<Handle<u8>>>,
    /// The queued run whose failure would be its own, on a plugin whose runs are followed. It is the output
    /// of that run if it is `settled`, and otherwise a copy of one.
    pub(crate) producer: Option<Arc<Producer>>,
    readers: Readers,
    ready: Watch,
    /// Whether some of the readers started on an earlier buffer that had this memory.
    has_inherited_readers: bool,
    /// Whether the buffer's memory is known to be the plugin's to overwrite. A [`BufferPromise`] has to know,
    /// because the plugin forgets it as it hands the memory over.
    owns_memory: bool,
    /// Whether the plugin is known to have queued the work that produces the buffer, or to know that the work failed.
    settled: AtomicBool,
}

/// What all the buffers from one output of an executable have in common.
// In this order, the check of an argument reads one cache line.
#[repr(C)]
pub(crate) struct Facts {
    /// [`Shape::key`], or 0.
    pub key: u64,
    pub device: Device,
    pub shape: Shape,
    layout: OnceBox<Layout>,
    /// The address of the caller's memory that the plugin was asked to use in place, or 0.
    lent: usize,
}

impl Facts {
    pub fn new(device: Device, shape: Shape) -> Arc<Self> {
        Self::of_loan(device, shape, 0)
    }

    fn of_loan(device: Device, shape: Shape, lent: usize) -> Arc<Self> {
        Arc::new(Self { key: shape.key().map_or(0, Into::into), device, shape, layout: OnceBox::new(), lent })
    }
}

impl Buffer {
    /// # Safety
    ///
    /// `handle` must be a live buffer that `facts` describes, and which the caller gives up.
    pub(crate) unsafe fn new(handle: Handle<PJRT_Buffer>, facts: Arc<Facts>) -> Self {
        Counter::Buffers.add(1);
        // SAFETY: the caller's promise.
        unsafe { Self::uncounted(handle, facts) }.with_own_memory(false).with_settled(false)
    }

    /// Wraps a run's output, which owns its memory.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new).
    #[inline]
    pub(crate) unsafe fn uncounted(handle: Handle<PJRT_Buffer>, facts: Arc<Facts>) -> Self {
        Self {
            handle,
            facts,
            pinned: OnceCell::new(),
            producer: None,
            readers: Readers::default(),
            ready: Watch::default(),
            has_inherited_readers: false,
            owns_memory: true,
            settled: AtomicBool::new(true),
        }
    }

    /// For a buffer that is made from `source`, and fails if that does.
    fn with_producer_of(mut self, source: &Self) -> Self {
        self.producer = source.producer.clone();
        self
    }

    fn with_own_memory(mut self, owns_memory: bool) -> Self {
        self.owns_memory = owns_memory;
        self
    }

    pub(crate) fn owns_memory(&self) -> bool {
        self.owns_memory
    }

    /// Drops what the buffer has learnt, for an owner that does not run its destructor.
    #[inline(always)]
    pub(crate) fn drop_records(&mut self) {
        self.producer = None;
        if self.readers.has_had_transfers() || self.ready.is_in_use() {
            (self.readers, self.ready) = Default::default();
        }
    }

    fn with_settled(mut self, settled: bool) -> Self {
        *self.settled.get_mut() = settled;
        self
    }

    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.settled.load(Ordering::Acquire)
    }

    /// Returns whether the buffer is known to have been produced without error.
    ///
    /// Only for a client whose runs are followed.
    #[inline]
    pub(crate) fn has_succeeded(&self) -> bool {
        self.is_settled() && self.producer.as_deref().is_none_or(Producer::has_succeeded)
    }

    /// Waits for it, unless it [has succeeded](Self::has_succeeded).
    #[inline]
    pub(crate) fn await_success(&self) -> Result<()> {
        if !self.has_succeeded() {
            self.wait()?;
            self.settled.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Waits for it, unless it is a plain upload, a run's output, or has been waited for here before.
    pub(crate) fn settle(&self) -> Result<()> {
        if !self.is_settled() {
            self.wait()?;
            self.settled.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Not for a call that goes on reading the buffer after it has returned: see [`readers`].
    #[inline]
    pub(crate) fn ptr(&self) -> *mut PJRT_Buffer {
        self.handle.ptr()
    }

    #[inline]
    pub(crate) fn api(&self) -> &'static Api {
        self.client().api()
    }

    /// Returns the client that the buffer belongs to.
    #[inline]
    pub fn client(&self) -> &Client {
        self.facts.device.client()
    }

    /// Returns the device that the buffer is on.
    #[inline]
    #[doc(alias = "PJRT_Buffer_Device")]
    pub fn device(&self) -> &Device {
        &self.facts.device
    }

    /// Returns the buffer's element type and dimensions.
    ///
    /// For a dynamic shape, see [`actual_shape`](Self::actual_shape).
    #[inline]
    #[doc(alias("PJRT_Buffer_Dimensions", "PJRT_Buffer_DynamicDimensionIndices", "PJRT_Buffer_ElementType"))]
    pub fn shape(&self) -> &Shape {
        &self.facts.shape
    }

    /// Returns the buffer's shape with the real sizes of any dynamic dimensions, and blocks until those are
    /// known.
    #[doc(alias = "PJRT_Buffer_UnpaddedDimensions")]
    pub fn actual_shape(&self) -> Result<Shape> {
        self.static_shape().map(Cow::into_owned)
    }

    fn static_shape(&self) -> Result<Cow<'_, Shape>> {
        let bounds = self.shape();
        if !bounds.is_dynamic() {
            return Ok(Cow::Borrowed(bounds));
        }
        self.wait()?;
        // SAFETY: the buffer is alive, and owns the dimensions.
        let dims = unsafe {
            let out = call!(self.api(), PJRT_Buffer_UnpaddedDimensions_Args { buffer: self.ptr() })?;
            self.api().array(&out, out.unpadded_dims, out.num_dims)?
        };
        let dims: Vec<usize> = dims.iter().map(|dim| *dim as usize).collect();
        if dims.len() != bounds.dims().len() || dims.iter().zip(bounds.dims()).any(|(dim, bound)| dim > bound)
        {
            return Err(self
                .api()
                .misbehaved("PJRT_Buffer_UnpaddedDimensions", "sizes outside the shape's bounds"));
        }
        Shape::new(bounds.element_type(), &dims).map(Cow::Owned)
    }

    /// Returns the memory that the buffer is in.
    #[doc(alias = "PJRT_Buffer_Memory")]
    pub fn memory(&self) -> Result<Memory> {
        // SAFETY: the buffer is alive.
        let out = unsafe { call!(self.api(), PJRT_Buffer_Memory_Args { buffer: self.ptr() }) }?;
        let mut own = self.device().facts().memories.iter().map(|index| Memory::new(self.client(), *index));
        own.find(|memory| memory.facts().handle.ptr() == out.memory).ok_or_else(|| {
            self.api().misbehaved("PJRT_Buffer_Memory", "a memory that its device does not have")
        })
    }

    /// Returns the number of bytes that the buffer takes on the device, with any padding.
    #[doc(alias = "PJRT_Buffer_OnDeviceSizeInBytes")]
    pub fn size_on_device(&self) -> Result<usize> {
        // SAFETY: the buffer is alive.
        Ok(unsafe { call!(self.api(), PJRT_Buffer_OnDeviceSizeInBytes_Args { buffer: self.ptr() }) }?
            .on_device_size_in_bytes)
    }

    #[inline]
    fn ready_event(&self) -> Result<Handle<PJRT_Event>> {
        // SAFETY: the buffer is alive.
        let out = unsafe { call!(self.api(), PJRT_Buffer_ReadyEvent_Args { buffer: self.ptr() }) }?;
        self.api().handle(&out, out.event)
    }

    /// Returns an event that ends when the buffer has been produced.
    #[doc(alias = "PJRT_Buffer_ReadyEvent")]
    pub fn ready(&self) -> Result<Event> {
        raw::require_events(self.api())?;
        let has_ended = optional(|| self.has_been_produced())? == Some(true);
        // SAFETY: the plugin just gave us the event.
        self.ready.event(has_ended, || Ok(unsafe { RawEvent::new(self.client(), self.ready_event()?) }))
    }

    /// Returns whether [`wait`](Self::wait) would return at once, with success or an error.
    ///
    /// It does not block, and may be called in a loop.
    pub fn is_ready(&self) -> bool {
        match optional(|| self.has_been_produced()) {
            Ok(Some(has_ended)) => has_ended,
            Ok(None) => self.ready().map_or(true, |event| event.is_ready()),
            Err(_) => true,
        }
    }

    fn has_been_produced(&self) -> Result<bool> {
        let (api, _pass) = (self.api(), gate::enter()?);
        api.require::<pjrt_sys::PJRT_Event_IsReady_Args>()?;
        let event = self.ready_event()?;
        // SAFETY: the plugin just gave us the event, which is destroyed after its last use.
        unsafe {
            let has_ended = raw::has_ended(api, event);
            raw::destroy(api, event.ptr());
            has_ended
        }
    }

    /// Blocks until the buffer has been produced, and returns the error if that failed.
    #[doc(alias = "PJRT_Event_Await")]
    pub fn wait(&self) -> Result<()> {
        raw::refuse_to_block_the_plugin()?;
        let _pass = gate::enter()?;
        // SAFETY: the plugin just gave us the event.
        unsafe { raw::finish(self.api(), self.ready_event()?) }
    }

    /// Consumes the buffer, and frees its memory once the work that uses it has ended.
    ///
    /// Dropping it does the same, but cannot report a failure.
    #[doc(alias = "PJRT_Buffer_Delete")]
    pub fn delete(mut self) -> Result<()> {
        gate::refuse_if_forked()?;
        self.unpin();
        // SAFETY: the buffer is alive, and is only destroyed after this.
        unsafe { call!(self.api(), PJRT_Buffer_Delete_Args { buffer: self.ptr() }) }.map(drop)
    }

    /// Releases our external reference, which would keep the buffer from being donated.
    #[inline(always)]
    pub(crate) fn unpin(&mut self) {
        if self.pinned.get_mut().is_some() {
            self.release_pin();
        }
    }

    #[inline(never)]
    fn release_pin(&mut self) {
        if self.pinned.take().flatten().is_some() {
            let fill = |args: &mut PJRT_Buffer_DecreaseExternalReferenceCount_Args| args.buffer = self.ptr();
            // SAFETY: we hold one reference, and `&mut self` shows that no view remains.
            unsafe { self.api().destroy(fill) };
        }
    }

    /// # Safety
    ///
    /// The buffer must not be used or dropped afterwards.
    #[inline]
    unsafe fn release(&mut self) {
        self.unpin();
        if self.may_block_on_release() {
            // SAFETY: the caller's promise, and it has just been unpinned.
            return unsafe { self.release_elsewhere() };
        }
        // SAFETY: we own the handle. The plugin keeps the memory for as long as work still uses it.
        unsafe { self.api().destroy(|args: &mut PJRT_Buffer_Destroy_Args| args.buffer = self.ptr()) };
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and `facts` keeps the client alive until after it.
        unsafe { self.release() };
        Counter::Buffers.add(-1);
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} on device {})", self.shape(), self.device().id())
    }
}
