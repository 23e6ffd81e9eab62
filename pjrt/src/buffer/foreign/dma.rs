//! Host memory that devices can reach directly.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use pjrt_sys::PJRT_Client_DmaUnmap_Args;

use crate::event::raw::refuse_to_block_the_plugin;
use crate::process::gate;
use crate::raw::dispatch::dispatch;
use crate::raw::{Handle, callback};
use crate::stats::Counter;
use crate::{Client, Element, Error, ErrorKind, Result};

/// A boxed slice that is registered with a client, so that transfers need no staging copy.
/// [`Client::dma_array`] makes one.
///
/// Registering is slow, so keep it for many uploads with [`Shared`](crate::Shared).
///
/// ```no_run
/// let client = pjrt::Plugin::load("cuda")?.client().build()?;
/// let mut batch = client.dma_array::<f32>(1024)?;
/// batch.fill(0.5);
/// let buffer = client.upload([32, 32]).take(batch)?;
/// # Ok::<(), pjrt::Error>(())
/// ```
pub struct DmaArray<T> {
    mapping: Mapping,
    length: usize,
    element: PhantomData<T>,
}

/// Whole pages of its own, since drivers register pages and refuse to do one twice.
#[derive(Clone, Copy)]
struct Pages {
    start: Handle<libc::c_void>,
    bytes: usize,
}

struct Mapping {
    pages: Pages,
    /// `None` once it has been unmapped.
    client: Option<Client>,
}

impl Client {
    /// Allocates an array of all zero bits, and registers it for direct memory access. The CPU
    /// plugin has no use for that, and fails with [`ErrorKind::Unsupported`].
    #[inline]
    #[doc(alias = "PJRT_Client_DmaMap")]
    pub fn dma_array<T: Element>(&self, length: usize) -> Result<DmaArray<T>> {
        let mapping = Mapping::new(self, length.saturating_mul(size_of::<T>()))?;
        Ok(DmaArray { mapping, length, element: PhantomData })
    }
}

impl Pages {
    fn new(wanted: usize) -> Result<Self> {
        let refuse = || {
            Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {wanted} bytes on the host"))
                .advise("Use a smaller array, or free some memory.")
        };
        // SAFETY: it takes only a number.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes = wanted.max(1).checked_next_multiple_of(page).ok_or_else(refuse)?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping replaces nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        let start = Handle::new(start).filter(|_| start != libc::MAP_FAILED).ok_or_else(refuse)?;
        Ok(Self { start, bytes })
    }

    /// # Safety
    ///
    /// Neither we nor the plugin may use the pages again.
    unsafe fn free(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(self.start.ptr(), self.bytes) };
    }

    /// Pages that stay registered are leaked: the plugin would take whatever reused their address
    /// for them.
    ///
    /// # Safety
    ///
    /// They must be registered with `client`, and not be used again.
    unsafe fn unmap(self, client: &Client) -> Result<()> {
        Counter::Others.add(-1);
        // SAFETY: the caller's promise.
        unsafe {
            call!(client.api(), PJRT_Client_DmaUnmap_Args { client: client.ptr(), data: self.start.ptr() })?;
            self.free();
        }
        Ok(())
    }
}

impl Mapping {
    fn new(client: &Client, bytes: usize) -> Result<Self> {
        refuse_to_block_the_plugin()?;
        client.api().require::<PJRT_Client_DmaUnmap_Args>()?;
        let pages = Pages::new(bytes)?;
        let (data, size) = (pages.start.ptr(), pages.bytes);
        // SAFETY: the pages are ours, and are freed only if the plugin refuses them.
        unsafe {
            call!(client.api(), PJRT_Client_DmaMap_Args { client: client.ptr(), data, size })
                .inspect_err(|_| pages.free())
        }?;
        Counter::Others.add(1);
        Ok(Self { pages, client: Some(client.clone()) })
    }

    fn unmap(mut self) -> Result<()> {
        refuse_to_block_the_plugin()?;
        // SAFETY: the pages are registered, and `self` goes with this call.
        self.client.take().map_or(Ok(()), |client| unsafe { self.pages.unmap(&client) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (pages, Some(client)) = (self.pages, self.client.take()) else { return };
        let unmap = move || {
            // SAFETY: the pages are registered, and their only owner has gone.
            let outcome = gate::try_enter().map(|_pass| unsafe { pages.unmap(&client) });
            if let Some(Err(error)) = outcome {
                crate::raw::warn_of_failed_release(error);
            }
        };
        // The plugin does this on one of its threads and waits, and this may be that thread.
        if callback::is_inside() { dispatch(unmap) } else { unmap() }
    }
}

impl<T> DmaArray<T> {
    /// Unregisters and frees the array.
    ///
    /// Dropping it does the same, but cannot report a failure, after which the memory is leaked.
    #[doc(alias = "PJRT_Client_DmaUnmap")]
    pub fn unmap(self) -> Result<()> {
        self.mapping.unmap()
    }
}

impl<T: Element> Deref for DmaArray<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the pages hold `length` elements, which began as zero: a value of every element type.
        unsafe { std::slice::from_raw_parts(self.mapping.pages.start.ptr().cast(), self.length) }
    }
}

impl<T: Element> DerefMut for DmaArray<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.pages.start.ptr().cast(), self.length) }
    }
}

impl<T: Element> AsRef<[T]> for DmaArray<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for DmaArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
