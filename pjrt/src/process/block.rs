//! Host memory that can be refused without an abort, in huge pages where the system has them.

use std::alloc::{self, GlobalAlloc, Layout, System};
use std::ptr::NonNull;

use super::pool;
use crate::{Error, ErrorKind, Result};

/// The CPU plugin copies memory that is less aligned than this.
pub(crate) const PLUGIN_ALIGNMENT: usize = 64;
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Bytes that need not be initialised.
pub(crate) struct Block {
    start: NonNull<u8>,
    layout: Layout,
    /// Whether it is from C's allocator, and not from the program's global one.
    is_from_c: bool,
}

// SAFETY: it is the sole owner of plain bytes.
unsafe impl Send for Block {}
// SAFETY: a shared reference gives only a raw pointer.
unsafe impl Sync for Block {}

impl Block {
    pub const EMPTY: Self =
        Self { start: NonNull::dangling(), layout: Layout::new::<()>(), is_from_c: false };

    /// Returns memory that can become a vector's.
    pub fn new(bytes: usize, alignment: usize) -> Result<Self> {
        Self::allocate(bytes, alignment, false)
    }

    /// Returns memory that the CPU plugin can use in place, and could even free.
    pub fn for_plugin(bytes: usize) -> Result<Self> {
        Self::allocate(bytes, if bytes >= 2 * HUGE_PAGE { HUGE_PAGE } else { PLUGIN_ALIGNMENT }, true)
    }

    fn allocate(bytes: usize, alignment: usize, is_from_c: bool) -> Result<Self> {
        let allocate = || {
            let layout = Layout::from_size_align(bytes, alignment).ok()?;
            let start = if bytes == 0 {
                std::ptr::without_provenance_mut(alignment)
            } else {
                // SAFETY: the size is not zero.
                unsafe { if is_from_c { System.alloc(layout) } else { alloc::alloc(layout) } }
            };
            Some(Self { start: NonNull::new(start)?, layout, is_from_c })
        };
        let block = allocate().or_else(|| pool::clear().then(allocate).flatten()).ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {bytes} bytes on the host"))
                .advise("Use a smaller array, or free some memory.")
        })?;
        block.prefer_huge_pages();
        Ok(block)
    }

    /// Page faults cost more than the copy that fills fresh memory, and this makes 512 times fewer.
    fn prefer_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        {
            let skipped = self.start.align_offset(HUGE_PAGE);
            let length = self.size().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
            if length > 0 {
                // SAFETY: the range lies inside the block, and the advice changes no contents.
                unsafe { libc::madvise(self.start().add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
            }
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn size(&self) -> usize {
        self.layout.size()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (start, layout) = (self.start(), self.layout);
        if self.size() > 0 {
            // SAFETY: it came from that allocator, with this layout.
            unsafe {
                if self.is_from_c { System.dealloc(start, layout) } else { alloc::dealloc(start, layout) }
            }
        }
    }
}
