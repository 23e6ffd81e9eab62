//! Memory that is set aside for a run's devices before any of them starts.
//!
//! Each device allocates for itself, and one that fails leaves the others waiting at their first collective. So the
//! blocks are allocated beforehand, where a failure is an error, and the plugin is handed them when it asks for their sizes.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::raw::Handle;
use crate::{Error, ErrorKind, Result};

/// A process that cannot get a smaller block is about to abort in `operator new` anyway.
pub(crate) const MIN_BYTES: usize = 16 << 10;
/// What XLA's CPU client asks for.
const ALIGNMENT: usize = 64;
/// A run frees its scratch memory just after it reports its end, so the next may have to wait for that.
const RELEASE_TIME: Duration = Duration::from_millis(50);

/// The blocks that the plugin has not taken, by size and then by a number of their own.
static BLOCKS: Mutex<BTreeMap<(usize, u64), Handle<c_void>>> = Mutex::new(BTreeMap::new());
static HAS_BLOCKS: AtomicBool = AtomicBool::new(false);

/// Frees the blocks that the plugin has not taken when it is dropped.
pub(crate) struct Reservation(Vec<(usize, u64)>);

impl Reservation {
    pub fn new(sizes: &[usize]) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut reservation = Self(Vec::with_capacity(sizes.len()));
        for size in sizes {
            let block = allocate(*size).ok_or_else(|| {
                let total = sizes.iter().fold(0_usize, |total, size| total.saturating_add(*size));
                Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {total} bytes for the devices of one run"))
                    .advise("Free some buffers, or use fewer devices or smaller arrays. `memory_use` gives each device's share.")
            })?;
            let (key, mut blocks) = ((*size, NEXT.fetch_add(1, Relaxed)), BLOCKS.lock());
            blocks.insert(key, block);
            HAS_BLOCKS.store(true, SeqCst);
            reservation.0.push(key);
        }
        Ok(reservation)
    }
}

fn allocate(size: usize) -> Option<Handle<c_void>> {
    let (mut block, began) = (std::ptr::null_mut(), Instant::now());
    // SAFETY: it writes only to `block`, and the alignment is a power of two.
    while unsafe { libc::posix_memalign(&mut block, ALIGNMENT, size) } != 0 && began.elapsed() < RELEASE_TIME
    {
        std::thread::sleep(Duration::from_millis(1));
    }
    Handle::new(block)
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut blocks = BLOCKS.lock();
        for block in self.0.iter().filter_map(|key| blocks.remove(key)) {
            // SAFETY: it came from `posix_memalign`, and nobody was given it.
            unsafe { libc::free(block.ptr()) };
        }
        HAS_BLOCKS.store(!blocks.is_empty(), SeqCst);
    }
}

pub(super) unsafe extern "C" fn posix_memalign(
    block: *mut *mut c_void,
    alignment: usize,
    size: usize,
) -> c_int {
    if size >= MIN_BYTES && alignment <= ALIGNMENT && HAS_BLOCKS.load(SeqCst) {
        let mut blocks = BLOCKS.lock();
        let key = blocks.range((size, 0)..=(size, u64::MAX)).next().map(|(key, _)| *key);
        if let Some(reserved) = key.and_then(|key| blocks.remove(&key)) {
            // SAFETY: the plugin passes a place for the result.
            unsafe { block.write(reserved.ptr()) };
            return 0;
        }
    }
    // SAFETY: this is the call that the plugin made.
    unsafe { libc::posix_memalign(block, alignment, size) }
}
