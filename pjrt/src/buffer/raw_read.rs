//! Copies of part of a buffer, as it lies on its device.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use pjrt_sys::{
    PJRT_Buffer_CopyRawToHostFuture_Args, PJRT_Buffer_CopyRawToHostFuture_Callback_Args as CallbackArgs,
    PJRT_Event,
};

use super::host::Allocation;
use super::{Buffer, Download};
use crate::element::Plain;
use crate::event::raw::{self, RawEvent};
use crate::event::status::Status;
use crate::process::gate;
use crate::raw::Handle;
use crate::{Client, Code, ElementType, Event, Result};

/// Where a copy goes, once that has been allocated.
pub(super) type Landing = Arc<Mutex<Option<Allocation>>>;

impl Buffer {
    /// Waits for the buffer, and fills `target` with its elements, starting at the element `offset`.
    ///
    /// `T` is its element type, which takes a plain row-major layout, or else `u8` for the bytes of
    /// any [`layout`](Self::layout), padding included.
    ///
    /// ```
    /// let matrix = pjrt::Client::cpu()?.buffer(&[1, 2, 3, 4, 5, 6], [3, 2])?;
    /// let mut last_row = [0; 2];
    /// matrix.read_raw::<i32>(4, &mut last_row)?;
    /// assert_eq!(last_row, [5, 6]);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    #[inline]
    #[doc(alias = "PJRT_Buffer_CopyRawToHost")]
    pub fn read_raw<T: Plain>(&self, offset: usize, target: &mut [T]) -> Result<()> {
        // SAFETY: the slice is ours for the call, and any bits are a `T`.
        unsafe { self.read_raw_over(T::TYPE, offset, target.len(), target.as_mut_ptr().cast()) }
    }

    /// Starts downloading `count` elements from the element `offset`, and returns a future for them.
    ///
    /// The buffer may be dropped or donated meanwhile.
    ///
    /// The vector is not allocated until the buffer is ready. Before PJRT API 0.84, and on the CPU,
    /// this call waits for that.
    #[inline]
    #[doc(alias = "PJRT_Buffer_CopyRawToHostFuture")]
    pub fn download_raw<T: Plain>(&self, offset: usize, count: usize) -> Result<Download<T>> {
        let (event, landing) = self.start_raw_download(T::TYPE, offset, count, align_of::<T>())?;
        // SAFETY: the memory is allocated for `T`, the plugin fills it, and any bits are a `T`.
        Ok(unsafe { Download::of_part(event, landing) })
    }

    /// # Safety
    ///
    /// `target` must have room for `count` of `unit`, and nothing else may use it during the call.
    unsafe fn read_raw_over(
        &self,
        unit: ElementType,
        offset: usize,
        count: usize,
        target: *mut u8,
    ) -> Result<()> {
        let bytes = self.extent()?.bytes(unit, offset, count)?;
        self.wait()?;
        if bytes.is_empty() {
            return Ok(());
        }
        // One pass for both calls, so that the wait cannot be refused once the copy has started.
        let _pass = gate::enter()?;
        // SAFETY: the buffer is ready, the range was checked, and `target` outlives the wait.
        unsafe { raw::finish(self.api(), self.start_raw_copy(self.ptr(), &bytes, target)?) }
    }

    /// # Safety
    ///
    /// `source` must be the buffer's handle, and ready: the CPU plugin crashes on one whose memory is still to come.
    /// `bytes` must lie inside it, and `target` must have room for them until the event is ready.
    unsafe fn start_raw_copy(
        &self,
        source: *mut pjrt_sys::PJRT_Buffer,
        bytes: &Range<usize>,
        target: *mut u8,
    ) -> Result<Handle<PJRT_Event>> {
        raw::require_events(self.api())?;
        // SAFETY: the caller's promise.
        let out = unsafe {
            call!(
                self.api(),
                PJRT_Buffer_CopyRawToHost_Args {
                    buffer: source,
                    dst: target.cast(),
                    offset: bytes.start as i64,
                    transfer_size: bytes.len() as i64,
                }
            )
        }?;
        self.api().handle(&out, out.event)
    }

    fn start_raw_download(
        &self,
        unit: ElementType,
        offset: usize,
        count: usize,
        alignment: usize,
    ) -> Result<(Event, Landing)> {
        let bytes = self.extent()?.bytes(unit, offset, count)?;
        let can_defer = self.api().has::<PJRT_Buffer_CopyRawToHostFuture_Args>()
            && !self.client().quirks().crashes_on_early_raw_copy;
        if can_defer && !bytes.is_empty() {
            return self.copy_when_ready(bytes, alignment);
        }
        self.wait()?;
        let memory = Allocation::new(bytes.len(), alignment)?;
        let (target, landing) = (memory.start(), Arc::new(Mutex::new(Some(memory))));
        if bytes.is_empty() {
            return Ok((self.ready()?, landing));
        }
        let reading = self.start_reading();
        // SAFETY: the buffer is ready, the range was checked, and the event shares the memory.
        let copied =
            unsafe { RawEvent::new(self.client(), self.start_raw_copy(reading.source(), &bytes, target)?) };
        Ok((Event::of(copied, (landing.clone(), reading))?, landing))
    }

    fn copy_when_ready(&self, bytes: Range<usize>, alignment: usize) -> Result<(Event, Landing)> {
        let (api, ready, reading) = (self.api(), self.ready()?, self.start_reading());
        // SAFETY: the buffer is alive, and the range was checked.
        let out = unsafe {
            call!(
                api,
                PJRT_Buffer_CopyRawToHostFuture_Args {
                    buffer: reading.source(),
                    offset: bytes.start as i64,
                    transfer_size: bytes.len() as i64,
                }
            )
        }?;
        let mut copy = WaitingCopy {
            callback: out.future_ready_callback,
            data: out.callback_data,
            _client: self.client().clone(),
        };
        // SAFETY: the plugin just gave us the event.
        let copied = unsafe { RawEvent::new(self.client(), api.handle(&out, out.event)?) };
        if copy.callback.is_none() {
            return Err(api.misbehaved("PJRT_Buffer_CopyRawToHostFuture", "no callback"));
        }
        let landing = Landing::default();
        let (event, shared) = (Event::of(copied, (landing.clone(), reading))?, landing.clone());
        ready.then(move |outcome| match outcome.and_then(|()| Allocation::new(bytes.len(), alignment)) {
            Ok(memory) => {
                let target = shared.lock().insert(memory).start();
                // SAFETY: it has the range's size, and the event shares it until the copy has ended.
                unsafe { copy.resume(&Status::OK, target) }
            }
            Err(error) => copy.cancel(&Status::of_error(&error)),
        });
        Ok((event, landing))
    }
}

/// A copy that the plugin holds until it is given somewhere to go. Work that is to overwrite the
/// buffer waits for it, so it is never left to the user.
struct WaitingCopy {
    callback: Option<unsafe extern "C" fn(*mut CallbackArgs)>,
    data: *mut c_void,
    _client: Client,
}

// SAFETY: `data` is only handed back to the plugin, which takes it on any thread.
unsafe impl Send for WaitingCopy {}

impl WaitingCopy {
    /// # Safety
    ///
    /// If `status` is OK, `target` must have room for the copy until its event is ready.
    unsafe fn resume(&mut self, status: &Status, target: *mut u8) {
        let (Some(callback), Some(_pass)) = (self.callback.take(), gate::try_enter()) else { return };
        let mut args = CallbackArgs::new();
        (args.callback_data, args.dst, args.error_code) = (self.data, target.cast(), status.code);
        (args.error_message, args.error_message_size) = (status.text(), status.text_size());
        // SAFETY: the plugin gave this pair, its client is alive, and it is called once.
        drop(unsafe { crate::raw::exception::catching(callback, &raw mut args) });
    }

    fn cancel(&mut self, failure: &Status) {
        // SAFETY: a failure writes nothing.
        unsafe { self.resume(failure, std::ptr::null_mut()) }
    }
}

impl Drop for WaitingCopy {
    fn drop(&mut self) {
        if self.callback.is_some() {
            self.cancel(&Status::failure(Code::CANCELLED, "the download could not be started"));
        }
    }
}
