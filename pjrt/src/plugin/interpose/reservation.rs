//! Memory that is set aside for a run's devices before any of them starts.
//!
//! Each device allocates for itself, and one that fails leaves the others waiting at their first collective. So the
//! blocks are allocated beforehand, where a failure is an error, and the plugin is handed them when it asks for their sizes.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::process::imports::Import;
use crate::process::{gate, pool};
use crate::raw::Handle;
use crate::{Error, ErrorKind, Result};

/// A process that cannot get a smaller block is about to abort in `operator new` anyway.
pub(crate) const MIN_BYTES: usize = 16 << 10;
/// What XLA's CPU client asks for.
const ALIGNMENT: usize = 64;
/// A run frees its scratch memory just after it reports its end, so the next may have to wait for that.
const RELEASE_TIME: Duration = Duration::from_millis(50);
const RIVAL_TIME: Duration = Duration::from_secs(10);

type Block = Option<Handle<c_void>>;
type PosixMemalign = unsafe extern "C" fn(*mut *mut c_void, usize, usize) -> c_int;

// SAFETY: that is its type, and it gives only blocks that `free` takes.
pub(super) static POSIX_MEMALIGN: Import<PosixMemalign> =
    unsafe { Import::new(c"posix_memalign", posix_memalign) };

/// The blocks of all reservations, by size and then by a number of their own. One that the plugin has taken is `None`.
static BLOCKS: Mutex<BTreeMap<(usize, u64), Block>> = Mutex::new(BTreeMap::new());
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
            blocks.insert(key, Some(block));
            HAS_BLOCKS.store(true, SeqCst);
            reservation.0.push(key);
        }
        Ok(reservation)
    }
}

fn retry(patience: Duration, mut allocate: impl FnMut() -> c_int) -> c_int {
    let began = Instant::now();
    loop {
        match allocate() {
            libc::ENOMEM if began.elapsed() < patience => std::thread::sleep(Duration::from_millis(1)),
            outcome => return outcome,
        }
    }
}

/// Tries again, if the pool had memory to free.
fn with_idle_memory(mut allocate: impl FnMut() -> c_int) -> c_int {
    match allocate() {
        libc::ENOMEM if pool::clear() => allocate(),
        outcome => outcome,
    }
}

fn allocate(size: usize) -> Option<Handle<c_void>> {
    let mut block = std::ptr::null_mut();
    // SAFETY: it writes only to `block`, and the alignment is a power of two.
    retry(RELEASE_TIME, || with_idle_memory(|| unsafe { libc::posix_memalign(&mut block, ALIGNMENT, size) }));
    Handle::new(block)
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut blocks = BLOCKS.lock();
        for block in self.0.iter().filter_map(|key| blocks.remove(key)?) {
            // SAFETY: it came from `posix_memalign`, and nobody was given it.
            unsafe { libc::free(block.ptr()) };
        }
        HAS_BLOCKS.store(!blocks.is_empty(), SeqCst);
    }
}

unsafe extern "C" fn posix_memalign(block: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    // SAFETY: the plugin passes a place for the result.
    let give = |start| (unsafe { block.write(start) }, 0).1;
    // SAFETY: this is the call that the plugin made.
    let ask_c = || unsafe { POSIX_MEMALIGN.next()(block, alignment, size) };
    let ask_next = || super::recycling::lend(size, alignment).map_or_else(|| with_idle_memory(ask_c), give);
    // The devices of a collective allocate on the plugin's threads, and uploads, copies and light runs on their callers'.
    if size < MIN_BYTES || alignment > ALIGNMENT || !HAS_BLOCKS.load(SeqCst) || gate::is_inside() {
        return ask_next();
    }
    let mut blocks = BLOCKS.lock();
    let mut of_size = blocks.range_mut((size, 0)..=(size, u64::MAX)).peekable();
    let was_reserved = of_size.peek().is_some();
    if let Some(reserved) = of_size.find_map(|(_, block)| block.take()) {
        return give(reserved.ptr());
    }
    drop(blocks);
    // A queued run on one device may have taken this device's block, and frees its scratch memory as it ends.
    retry(if was_reserved { RIVAL_TIME } else { Duration::ZERO }, ask_next)
}
