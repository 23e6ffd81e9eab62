//! Reading a buffer where it lies, under an external reference.

use pjrt_sys::PJRT_Buffer_DecreaseExternalReferenceCount_Args;

use super::Buffer;
use crate::Result;
use crate::error::optional;
use crate::process::gate;
use crate::raw::Handle;

impl Buffer {
    /// Waits, and gives the buffer's own bytes if the plugin says that they are plain host memory.
    pub(super) fn in_place(&self) -> Result<Option<&[u8]>> {
        let shape = self.shape();
        // Narrow types are packed, and dynamic ones are padded.
        if shape.element_type().bits() < 8 || shape.is_dynamic() {
            return Ok(None);
        }
        gate::refuse_if_forked()?;
        let start = match self.pinned.get() {
            Some(start) => start,
            None if optional(|| self.can_be_pinned())? == Some(true) => {
                // Outside the cell's lock, on which a plugin's thread could otherwise be made to wait.
                self.wait()?;
                // SAFETY: `pinned` lets one thread at a time in here, and guards take none of their own.
                self.pinned.get_or_try_init(|| optional(|| unsafe { self.pin() }))?
            }
            None => self.pinned.get_or_init(|| None),
        };
        // SAFETY: the array is complete, dense and immutable, and our external reference holds it in
        // place until `unpin`, which takes `&mut self`.
        Ok(start.map(|start| unsafe { std::slice::from_raw_parts(start.ptr(), shape.byte_count()) }))
    }

    pub(crate) fn is_on_cpu(&self) -> Result<bool> {
        // SAFETY: the buffer is alive.
        Ok(unsafe { call!(self.api(), PJRT_Buffer_IsOnCpu_Args { buffer: self.ptr() }) }?.is_on_cpu)
    }

    fn can_be_pinned(&self) -> Result<bool> {
        self.api().require::<PJRT_Buffer_DecreaseExternalReferenceCount_Args>()?;
        if !self.is_on_cpu()? || (self.shape().has_order() && self.layout()?.tiles().next().is_some()) {
            return Ok(false);
        }
        // An accelerator's host memory may be padded to its tiles, whatever the shape.
        Ok(self.client().quirks().has_one_address_space
            || self.size_on_device()? == self.shape().byte_count())
    }

    /// Takes an external reference, and gives the start of the data.
    ///
    /// # Safety
    ///
    /// No other thread may take or release one for this buffer meanwhile.
    pub(super) unsafe fn pin(&self) -> Result<Handle<u8>> {
        let (api, buffer) = (self.api(), self.ptr());
        let _pass = gate::enter()?;
        // SAFETY: the buffer is alive, and the caller keeps other threads out.
        unsafe {
            call!(api, PJRT_Buffer_IncreaseExternalReferenceCount_Args { buffer })?;
            call!(api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args { buffer })
                .and_then(|out| api.handle(&out, out.device_memory_ptr.cast()))
                .inspect_err(|_| {
                    api.destroy(|args: &mut PJRT_Buffer_DecreaseExternalReferenceCount_Args| {
                        args.buffer = buffer
                    })
                })
        }
    }
}
