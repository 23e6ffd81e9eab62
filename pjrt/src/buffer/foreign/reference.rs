//! Letting another library read a buffer's memory.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use pjrt_sys::PJRT_Buffer_DecreaseExternalReferenceCount_Args as Decrease;

use crate::process::gate;
use crate::raw::Handle;
use crate::stats::Counter;
use crate::{Buffer, Result};

/// Plugins do not lock a buffer's list of external references.
static REFERENCES: Mutex<()> = Mutex::new(());

/// Keeps a buffer's memory alive and in one place, on any platform, so that other code can read it.
///
/// It shares the buffer, which can still be read and borrowed by runs, but not donated.
///
/// ```
/// use std::sync::Arc;
///
/// let client = pjrt::Client::cpu()?;
/// let buffer = Arc::new(client.buffer(&[1.5_f32, 2.5], [2])?);
/// let reference = pjrt::ExternalReference::new(buffer.clone())?;
/// // SAFETY: the CPU's memory is the host's, and the reference is alive.
/// assert_eq!(unsafe { *reference.as_ptr().cast::<f32>() }, 1.5);
/// drop(reference);
/// assert!(Arc::into_inner(buffer).is_some());
/// # Ok::<(), pjrt::Error>(())
/// ```
#[doc(alias = "PJRT_Buffer_DecreaseExternalReferenceCount")]
pub struct ExternalReference {
    buffer: Arc<Buffer>,
    hold: Hold,
}

enum Hold {
    /// An empty array has no memory, and may really be a token.
    Nothing,
    /// The reference that the buffer keeps for everything that reads it in place.
    Readers(Handle<u8>),
    Own(Handle<u8>),
}

impl ExternalReference {
    /// Waits for the buffer, and then holds its memory.
    #[doc(alias = "PJRT_Buffer_IncreaseExternalReferenceCount")]
    pub fn new(buffer: impl Into<Arc<Buffer>>) -> Result<Self> {
        Self::of(buffer.into())
    }

    fn of(buffer: Arc<Buffer>) -> Result<Self> {
        buffer.wait()?;
        let hold = if buffer.shape().element_count() == 0 {
            Hold::Nothing
        } else if let Some(start) =
            buffer.in_place()?.and_then(|bytes| Handle::new(bytes.as_ptr().cast_mut()))
        {
            Hold::Readers(start)
        } else {
            buffer.api().require::<Decrease>()?;
            let (_pass, _turn) = (gate::enter()?, REFERENCES.lock());
            // SAFETY: readers never take a reference to this buffer, and the lock keeps other guards out.
            Hold::Own(unsafe { buffer.pin() }?)
        };
        Counter::Others.add(1);
        Ok(Self { buffer, hold })
    }

    /// Returns the buffer whose memory is held.
    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    /// Returns the address of the data in the device's address space, or null for an empty array.
    ///
    /// It lies as [`Buffer::layout`] says, stays valid until this is dropped, and must not be written to.
    #[doc(alias = "PJRT_Buffer_OpaqueDeviceMemoryDataPointer")]
    pub fn as_ptr(&self) -> *const c_void {
        match self.hold {
            Hold::Nothing => std::ptr::null(),
            Hold::Readers(start) | Hold::Own(start) => start.ptr().cast(),
        }
    }
}

impl Drop for ExternalReference {
    fn drop(&mut self) {
        if let (Hold::Own(_), Some(_pass)) = (&self.hold, gate::try_enter()) {
            let _turn = REFERENCES.lock();
            // SAFETY: we hold one reference, and the lock keeps other guards out.
            unsafe { self.buffer.api().destroy(|args: &mut Decrease| args.buffer = self.buffer.ptr()) };
        }
        Counter::Others.add(-1);
    }
}

impl fmt::Debug for ExternalReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExternalReference({:?} at {:p})", self.buffer, self.as_ptr())
    }
}

impl Buffer {
    /// Waits for the buffer, and returns the current address of its data on the device, or 0 if it is empty.
    ///
    /// This is for logs, and for seeing whether memory was reused. The plugin may move the data: to
    /// read it, take an [`ExternalReference`].
    #[doc(alias = "PJRT_Buffer_UnsafePointer")]
    pub fn address(&self) -> Result<usize> {
        self.wait()?;
        if self.shape().element_count() == 0 {
            return Ok(0);
        }
        // SAFETY: the buffer is alive, and its memory exists.
        Ok(unsafe { call!(self.api(), PJRT_Buffer_UnsafePointer_Args { buffer: self.ptr() }) }?
            .buffer_pointer)
    }
}
