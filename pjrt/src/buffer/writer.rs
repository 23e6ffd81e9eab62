//! Fills one buffer of an upload in pieces.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use pjrt_sys::{PJRT_AsyncHostToDeviceTransferManager_TransferLiteral_Args as TransferLiteral, PJRT_Event};

use super::Buffer;
use super::open_promise::OpenPromise;
use super::raw_range::Extent;
use super::transfer_manager::Manager;
use super::upload::{are_booleans, drop_elsewhere};
use crate::element::{Plain, bytes_of};
use crate::event::raw::{self, RawEvent};
use crate::event::status::Status;
use crate::process::gate;
use crate::raw::dispatch::PROGRESS;
use crate::raw::{Handle, callback};
use crate::{Code, Element, ElementType, Error, Event, Result, Shape};

/// Fills a buffer of a [`PiecewiseUpload`](crate::PiecewiseUpload), which is ready once each of its
/// bytes has been written. Dropping it sooner fails the buffer with [`Code::CANCELLED`].
///
/// Like a channel's sender, it deadlocks a thread that holds it and waits for the buffer. On the CPU,
/// a run that takes the buffer also holds up the device's later runs. On CUDA, starting such a run
/// waits for the buffer.
///
/// ```
/// use pjrt::{Client, ElementType, Shape};
///
/// let shape = Shape::new(ElementType::F32, [2, 2])?;
/// let (matrix, mut writer) = Client::cpu()?.upload_in_pieces([shape]).start()?.remove(0);
/// writer.copy(2, &[3.0_f32, 4.0])?;
/// writer.copy(0, &[1.0_f32, 2.0])?;
/// assert_eq!(matrix.to_vec::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[must_use = "dropping it fails the buffer"]
#[doc(alias = "PJRT_AsyncHostToDeviceTransferManager_Destroy")]
pub struct BufferWriter {
    manager: Arc<Manager>,
    index: i32,
    extent: Extent,
    /// The start and end of each piece so far.
    written: BTreeMap<usize, usize>,
    missing: usize,
    /// The buffer's event, until we complete or fail it. After that, or once the plugin has failed
    /// it, one more call about it would abort.
    open: Option<Event>,
    _promise: OpenPromise,
}

/// Data that a transfer is reading, and that transfer's hold on its manager.
struct InUse {
    owner: Option<Arc<dyn Send + Sync>>,
    _manager: Arc<Manager>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.owner.take().into_iter().for_each(drop_elsewhere);
    }
}

impl BufferWriter {
    /// # Safety
    ///
    /// As for [`Manager::retrieve`].
    pub(super) unsafe fn retrieve(
        manager: &Arc<Manager>,
        index: i32,
        shape: &Shape,
    ) -> Result<(Buffer, Self)> {
        // SAFETY: the caller's promise.
        let (buffer, size) = unsafe { manager.retrieve(index, shape) }?;
        let (extent, open) = (buffer.extent_of(size)?, Some(buffer.ready()?));
        let mut writer = Self {
            manager: manager.clone(),
            index,
            extent,
            written: BTreeMap::new(),
            missing: size,
            open,
            _promise: OpenPromise::new(),
        };
        if size == 0 {
            // SAFETY: an empty range fits any buffer, and overlaps nothing.
            unsafe { writer.copy_now(0..0, &[]) }?;
        }
        Ok((buffer, writer))
    }

    /// Returns the number of bytes that the buffer takes on the device, with any padding.
    #[doc(alias = "PJRT_AsyncHostToDeviceTransferManager_BufferSize")]
    pub fn size_on_device(&self) -> usize {
        self.extent.size
    }

    /// Returns the number of bytes that have yet to be written.
    pub fn missing_bytes(&self) -> usize {
        self.missing
    }

    /// Copies a piece to the element at `offset`, and waits until the slice is free again. Pieces may
    /// come in any order, and must not overlap.
    ///
    /// `T` is the buffer's element type, which takes a plain row-major layout, or else `u8` for the
    /// bytes of the device's own layout, as [`Buffer::read_raw`] gives them. A boolean's byte must be
    /// 0 or 1.
    #[inline]
    #[doc(alias = "PJRT_AsyncHostToDeviceTransferManager_TransferData")]
    pub fn copy<T: Plain>(&mut self, offset: usize, piece: &[T]) -> Result<()> {
        let bytes = self.check(T::TYPE, offset, piece.len())?;
        // SAFETY: `check` just gave `bytes`.
        if bytes.is_empty() { Ok(()) } else { unsafe { self.copy_now(bytes, bytes_of(piece)) } }
    }

    /// Takes ownership of a piece, and starts copying it to the element at `offset` without blocking.
    ///
    /// `piece` is dropped once it has been read, on a thread of this library's.
    #[inline]
    pub fn take<T: Plain>(
        &mut self,
        offset: usize,
        piece: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<()> {
        lend(piece, |piece, owner| {
            let bytes = self.check(T::TYPE, offset, piece.len())?;
            // SAFETY: `owner` keeps the piece alive.
            if bytes.is_empty() { Ok(()) } else { unsafe { self.copy_later(bytes, bytes_of(piece), owner) } }
        })
    }

    /// Writes the whole array at once from its row-major elements, or their bytes as `u8`, and leaves the
    /// layout to the plugin.
    ///
    /// It does not wait, and drops `data` as [`take`](Self::take) does.
    ///
    /// Any layout but a plain row-major one needs PJRT API 0.83. If this fails, so does the buffer.
    #[inline]
    #[doc(alias = "PJRT_AsyncHostToDeviceTransferManager_TransferLiteral")]
    pub fn fill<T: Element>(mut self, data: impl AsRef<[T]> + Send + Sync + 'static) -> Result<()> {
        // SAFETY: `owner` keeps the data alive.
        lend(data, |data, owner| unsafe { self.fill_later(T::TYPE, bytes_of(data), owner) })
            .inspect_err(|error| self.abandon(Status::of_error(error)))
    }

    /// Fails the buffer, and so the work that uses it, with this error.
    #[doc(alias = "PJRT_AsyncHostToDeviceTransferManager_SetBufferError")]
    pub fn fail(mut self, code: Code, message: &str) -> Result<()> {
        self.require_open()?;
        self.open = None;
        // SAFETY: the buffer was open until now, and `require_open` refuses a waker.
        unsafe { self.manager.fail(self.index, &Status::failure(code, message)) }
    }

    fn require_open(&self) -> Result<()> {
        gate::refuse_if_forked()?;
        // The manager is locked while it wakes the waiters of a failed buffer.
        raw::refuse_to_block_the_plugin()?;
        match &self.open {
            Some(event) if !event.is_ready() => Ok(()),
            ended => {
                ended.as_ref().map_or(Ok(()), Event::wait)?;
                Err(Error::invalid(format!("the buffer of {} is complete or has failed", self.extent.shape))
                    .advise("Start another upload."))
            }
        }
    }

    fn check(&self, unit: ElementType, offset: usize, count: usize) -> Result<Range<usize>> {
        let bytes = self.extent.bytes(unit, offset, count)?;
        let before = self.written.range(..bytes.end).next_back();
        match before.filter(|(_, end)| !bytes.is_empty() && **end > bytes.start) {
            Some((start, end)) => Err(Error::invalid(format!(
                "the bytes {bytes:?} of {} overlap {start}..{end}, which were written before",
                self.extent.shape
            ))
            .advise("Write each part once.")),
            None => Ok(bytes),
        }
    }

    fn check_booleans(&self, data: &[u8]) -> Result<()> {
        let shape = &self.extent.shape;
        if shape.element_type() == ElementType::Pred && !are_booleans(data) {
            return Err(Error::invalid(format!("the data for {shape} has a byte that is neither 0 nor 1"))
                .advise("Give 1 for true."));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `bytes` must have passed `check`.
    unsafe fn copy_now(&mut self, bytes: Range<usize>, data: &[u8]) -> Result<()> {
        // One pass for both calls, so that the wait cannot be refused once the copy has started.
        let _pass = gate::enter()?;
        // SAFETY: the caller checked `bytes`, `data` outlives the wait, and the plugin just gave us the event.
        unsafe {
            let event = self.send(bytes, data)?;
            raw::finish(self.manager.api(), self.event_handle(event)?)
        }
    }

    /// # Safety
    ///
    /// `owner` must keep `data` alive, and `bytes` must have passed `check`.
    unsafe fn copy_later(
        &mut self,
        bytes: Range<usize>,
        data: &[u8],
        owner: Arc<dyn Send + Sync>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the plugin just gave us the event.
        unsafe {
            let event = self.send(bytes, data)?;
            self.keep_until(event, owner)
        }
    }

    /// # Safety
    ///
    /// `data` must stay valid until the event is ready, and `bytes` must have passed `check`.
    unsafe fn send(&mut self, bytes: Range<usize>, data: &[u8]) -> Result<*mut PJRT_Event> {
        assert_eq!(bytes.len(), data.len());
        // Another layout may pack them.
        if self.extent.dense {
            self.check_booleans(data)?;
        }
        self.require_open()?;
        let is_last = data.len() == self.missing;
        // SAFETY: the buffer is open. Pieces fit and never overlap, so the last leaves no gap.
        let event = unsafe { self.manager.send_bytes(self.index, bytes.start, data, is_last) }
            .inspect_err(|error| self.abandon(Status::of_error(error)))?;
        self.record(bytes);
        Ok(event)
    }

    fn record(&mut self, bytes: Range<usize>) {
        self.missing -= bytes.len();
        self.written.insert(bytes.start, bytes.end);
        self.open.take_if(|_| self.missing == 0);
    }

    /// # Safety
    ///
    /// `owner` must keep `data` alive.
    unsafe fn fill_later(
        &mut self,
        given: ElementType,
        data: &[u8],
        owner: Arc<dyn Send + Sync>,
    ) -> Result<()> {
        let (shape, size) = (&self.extent.shape, self.extent.size);
        if (given != shape.element_type() && given != ElementType::U8) || data.len() != shape.byte_count() {
            return Err(Error::invalid(format!(
                "cannot fill {shape} with {} {given}",
                data.len() / given.bytes()
            ))
            .advise("Give all of its elements, or their bytes as u8."));
        }
        if size == 0 {
            return Ok(());
        }
        let bytes = self.check(ElementType::U8, 0, size)?;
        if self.extent.dense && !self.manager.api().has::<TransferLiteral>() {
            // SAFETY: the caller's promise.
            return unsafe { self.copy_later(bytes, data, owner) };
        }
        self.check_booleans(data)?;
        self.require_open()?;
        // SAFETY: the buffer is open and untouched, `data` was checked, and the event is then ours.
        unsafe {
            let event = self.manager.send_array(self.index, shape, data)?;
            self.record(bytes);
            self.keep_until(event, owner)
        }
    }

    fn event_handle(&self, event: *mut PJRT_Event) -> Result<Handle<PJRT_Event>> {
        Handle::new(event).ok_or_else(|| {
            self.manager.api().misbehaved("PJRT_AsyncHostToDeviceTransferManager", "a null event")
        })
    }

    /// # Safety
    ///
    /// `event` must be null or a live event of the client, which the caller gives up.
    unsafe fn keep_until(&self, event: *mut PJRT_Event, owner: Arc<dyn Send + Sync>) -> Result<()> {
        // Without the event, there is no knowing when the plugin has done with it.
        let event = self.event_handle(event).inspect_err(|_| std::mem::forget(owner.clone()))?;
        let in_use = InUse { owner: Some(owner), _manager: self.manager.clone() };
        // SAFETY: the caller's promise.
        unsafe { RawEvent::new(self.manager.device.client(), event) }.then(Box::new(|_| drop(in_use)))
    }

    /// Fails the buffer if it is still open. If that fails too, destroying the manager does it.
    fn abandon(&mut self, failure: Status) {
        let Some(event) = self.open.take().filter(|_| !gate::is_forked()) else { return };
        let (manager, index) = (self.manager.clone(), self.index);
        let fail = move || {
            if let Some(_pass) = gate::try_enter().filter(|_| !event.is_ready()) {
                // SAFETY: the buffer was open until now, and this is not a waker.
                drop(unsafe { manager.fail(index, &failure) });
            }
        };
        if callback::is_inside() { PROGRESS.run(fail) } else { fail() }
    }
}

/// Calls `send` with the data and a reference that keeps its owner alive.
#[inline]
fn lend<T>(
    data: impl AsRef<[T]> + Send + Sync + 'static,
    send: impl FnOnce(&[T], Arc<dyn Send + Sync>) -> Result<()>,
) -> Result<()> {
    // Even an empty piece is dropped elsewhere, and a forked child has no threads of ours.
    gate::refuse_if_forked()?;
    // The owner never moves or changes again, so the slice stays good for as long as it lives.
    let owner = Arc::new(data);
    send((*owner).as_ref(), owner.clone())?;
    // If the plugin has finished already, this is the last reference.
    drop_elsewhere(owner);
    Ok(())
}

impl Drop for BufferWriter {
    fn drop(&mut self) {
        if self.open.is_some() {
            let (missing, size) = (self.missing, self.extent.size);
            let message =
                format!("the buffer's writer was dropped with {missing} of its {size} bytes missing");
            self.abandon(Status::failure(Code::CANCELLED, message));
        }
    }
}

impl fmt::Debug for BufferWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BufferWriter({} with {} bytes missing)", self.extent.shape, self.missing)
    }
}
