//! Serves the plugin's own large arrays from the pool: its copies, and a run's outputs and scratch memory.
//!
//! The C library would map each anew in small pages, whose faults cost several times as much as filling them.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::process::block::{Block, HUGE_PAGE};
use crate::process::imports::Import;
use crate::process::{gate, pool};

/// From this size, a block starts at a huge page, by which `free` tells it from nearly all others without a lock.
const MIN_BYTES: usize = 2 * HUGE_PAGE;

// SAFETY: that is its type, and it frees the block or keeps it for the pool to free.
static FREE: Import<unsafe extern "C" fn(*mut c_void)> = unsafe { Import::new(c"free", free) };
static IS_ON: AtomicBool = AtomicBool::new(false);
/// The blocks that plugins have, by address.
static LENT: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

/// Call before the plugin's `posix_memalign` is redirected.
pub(super) fn start_in(plugin: *const c_void) {
    IS_ON.fetch_or(FREE.redirect_in(plugin), SeqCst);
}

/// Returns a block for the plugin to pass to `free`, if the size is one that is recycled.
pub(super) fn lend(size: usize, alignment: usize) -> Option<*mut c_void> {
    // A forked child may have inherited the lock.
    let is_wanted = size >= MIN_BYTES && alignment <= HUGE_PAGE && IS_ON.load(SeqCst) && !gate::is_forked();
    let block = is_wanted.then(|| pool::get(size).ok())??;
    let start = block.start();
    // An entry that is there already is of a block that was freed by a way that we do not see.
    std::mem::forget(LENT.lock().insert(start.addr(), block));
    Some(start.cast())
}

unsafe extern "C" fn free(start: *mut c_void) {
    let may_be_lent = start.addr().is_multiple_of(HUGE_PAGE) && !start.is_null() && !gate::is_forked();
    match may_be_lent.then(|| LENT.lock().remove(&start.addr())).flatten() {
        // SAFETY: the plugin gives up a live block of C's allocator.
        Some(block) if unsafe { has_room(start, block.size()) } => pool::give_back(block),
        stale => {
            std::mem::forget(stale);
            // SAFETY: this is the call that the plugin made.
            unsafe { FREE.next()(start) }
        }
    }
}

/// Guards against a stale entry whose address has gone to a smaller block.
unsafe fn has_room(start: *mut c_void, size: usize) -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: the caller has a live block of C's allocator.
    return unsafe { libc::malloc_usable_size(start) } >= size;
    #[cfg(not(target_os = "linux"))]
    return (start, size, false).2;
}
