//! The RawBuffer extension: a buffer's memory, outside the order of the work on it.

use std::fmt;
use std::ptr::NonNull;

use pjrt_sys::{PJRT_RawBuffer, PJRT_RawBuffer_Destroy_Args, PJRT_RawBuffer_Extension};

use crate::buffer::raw_range::Extent;
use crate::element::{Plain, bytes_of};
use crate::event::raw;
use crate::process::gate;
use crate::raw::Handle;
use crate::raw::extension::Ext;
use crate::stats::Counter;
use crate::{Buffer, ElementType, Error, Memory, Result};

/// A buffer whose memory can be read and overwritten in place. libtpu has this extension.
///
/// Offsets and types are as for [`Buffer::read_raw`].
///
/// ```no_run
/// # fn example(client: pjrt::Client) -> pjrt::Result<()> {
/// let mut raw = pjrt::ext::RawBuffer::new(client.buffer(&[1, 2, 3, 4], [4])?)?;
/// // SAFETY: the buffer was copied from the host, and no work has been given it.
/// unsafe { raw.write(2, &[0, 0]) }?;
/// assert_eq!(raw.into_buffer().to_vec::<i32>()?, [1, 2, 0, 0]);
/// # Ok(()) }
/// ```
pub struct RawBuffer {
    // Dropped before the buffer, which keeps the client alive.
    alias: Alias,
    extent: Extent,
    buffer: Buffer,
}

struct Alias {
    ext: Ext<PJRT_RawBuffer_Extension>,
    handle: Handle<PJRT_RawBuffer>,
}

impl Drop for Alias {
    fn drop(&mut self) {
        // SAFETY: we own the alias, and no copy outlasts the call that starts it.
        unsafe { self.ext.destroy(|args: &mut PJRT_RawBuffer_Destroy_Args| args.buffer = self.handle.ptr()) };
        Counter::Others.add(-1);
    }
}

impl RawBuffer {
    /// Waits for a buffer, which must not be empty or dynamic, and takes it over. It is consumed even
    /// if this fails.
    pub fn new(buffer: Buffer) -> Result<Self> {
        let ext = buffer.api().extension::<PJRT_RawBuffer_Extension>()?;
        ext.require::<PJRT_RawBuffer_Destroy_Args>()?;
        raw::require_events(&ext)?;
        let size = buffer.extent()?.size;
        if size == 0 {
            return Err(Error::invalid(format!("{buffer:?} has no memory")).advise("Leave empty arrays out."));
        }
        // An alias does not wait for the contents, and would read stale bytes.
        buffer.wait()?;
        // SAFETY: the buffer is alive and ready.
        let out = unsafe { call!(ext, PJRT_RawBuffer_CreateRawAliasOfBuffer_Args { buffer: buffer.ptr() }) }?;
        let alias = Alias { ext, handle: ext.handle(&out, out.raw_buffer)? };
        Counter::Others.add(1);
        // SAFETY: the alias is alive.
        let out =
            unsafe { call!(ext, PJRT_RawBuffer_GetOnDeviceSizeInBytes_Args { buffer: alias.handle.ptr() }) }?;
        // Its allocation may be longer than the array, with bytes that were never written.
        let extent = buffer.extent_of(size.min(out.on_device_size_in_bytes))?;
        Ok(Self { alias, extent, buffer })
    }

    /// Returns the buffer, to read or to lend to a run.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Ends raw access, and returns the buffer.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    /// Returns the number of bytes that can be read and written, with any padding.
    pub fn size_on_device(&self) -> usize {
        self.extent.size
    }

    /// Returns the memory that the buffer is in.
    pub fn memory(&self) -> Result<Memory> {
        let Alias { ext, handle } = &self.alias;
        // SAFETY: the alias is alive.
        let out = unsafe { call!(ext, PJRT_RawBuffer_GetMemorySpace_Args { buffer: handle.ptr() }) }?;
        let mut memories = self.buffer.device().memories().into_iter();
        memories.find(|memory| memory.facts().handle.ptr() == out.memory_space).ok_or_else(|| {
            ext.misbehaved("PJRT_RawBuffer_GetMemorySpace", "a memory that its device does not have")
        })
    }

    /// Returns the address of the buffer's first byte, if the host can use it.
    ///
    /// It is good for as long as `self`. Writing through it has the conditions of [`write`](Self::write), and
    /// no view may be alive.
    pub fn host_pointer(&self) -> Result<Option<NonNull<u8>>> {
        let Alias { ext, handle } = &self.alias;
        // SAFETY: the alias is alive.
        let out = unsafe { call!(ext, PJRT_RawBuffer_GetHostPointer_Args { buffer: handle.ptr() }) }?;
        Ok(NonNull::new(out.host_pointer.cast()))
    }

    /// Fills `target` with the buffer's elements, starting at the element `offset`.
    #[inline]
    pub fn read<T: Plain>(&self, offset: usize, target: &mut [T]) -> Result<()> {
        // SAFETY: the slice is ours for the call, and any bits are a `T`.
        unsafe { self.read_over(T::TYPE, offset, target.len(), target.as_mut_ptr().cast()) }
    }

    /// Overwrites the buffer's elements, starting at the element `offset`, and blocks until that is done.
    ///
    /// # Safety
    ///
    /// No run, copy or download that reads the buffer may be under way, since this does not wait for
    /// them. Its memory must be the plugin's own, not lent as by [`zero_copy`](crate::Upload::zero_copy),
    /// [`ForeignMemory`](crate::ForeignMemory) or DLPack. A boolean must be left 0 or 1.
    #[inline]
    pub unsafe fn write<T: Plain>(&mut self, offset: usize, data: &[T]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.write_bytes(T::TYPE, offset, bytes_of(data)) }
    }

    /// # Safety
    ///
    /// `target` must have room for `count` of `unit`, and nothing else may use it during the call.
    unsafe fn read_over(
        &self,
        unit: ElementType,
        offset: usize,
        count: usize,
        target: *mut u8,
    ) -> Result<()> {
        let (Alias { ext, handle }, bytes) = (&self.alias, self.extent.bytes(unit, offset, count)?);
        if bytes.is_empty() {
            return Ok(());
        }
        raw::refuse_to_block_the_plugin()?;
        // One pass for both calls, so that the wait cannot be refused once the copy has started.
        let _pass = gate::enter()?;
        // SAFETY: the range was checked, `target` outlives the wait, and the event is ours.
        unsafe {
            let out = call!(
                ext,
                PJRT_RawBuffer_CopyRawDeviceToHost_Args {
                    buffer: handle.ptr(),
                    dst: target.cast(),
                    offset: bytes.start as i64,
                    transfer_size: bytes.len() as i64,
                }
            )?;
            raw::finish(ext, ext.handle(&out, out.event)?)
        }
    }

    /// # Safety
    ///
    /// As for [`write`](Self::write).
    unsafe fn write_bytes(&mut self, unit: ElementType, offset: usize, data: &[u8]) -> Result<()> {
        let Alias { ext, handle } = &self.alias;
        let bytes = self.extent.bytes(unit, offset, data.len() / unit.bytes())?;
        if bytes.is_empty() {
            return Ok(());
        }
        raw::refuse_to_block_the_plugin()?;
        let _pass = gate::enter()?;
        // SAFETY: the range was checked, and `data` outlives the wait. `&mut self` shows that no view
        // remains, and the caller vouches for other readers.
        unsafe {
            let out = call!(
                ext,
                PJRT_RawBuffer_CopyRawHostToDevice_Args {
                    buffer: handle.ptr(),
                    src: data.as_ptr().cast(),
                    offset: bytes.start as i64,
                    transfer_size: bytes.len() as i64,
                }
            )?;
            raw::finish(ext, ext.handle(&out, out.event)?)
        }
    }
}

impl fmt::Debug for RawBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Raw{:?}", self.buffer)
    }
}
