//! Turns Linux's limit on a process's memory mappings into an error.
//!
//! Each kernel is one block that the plugin splits into code, constants and data, which makes three mappings. It crashes
//! if one is refused, and nothing tells beforehand how many kernels a program will have. So once few mappings are
//! left, the remaining blocks get every kind of access, which lets the system merge them all. The plugin then finishes,
//! and its executable is dropped unused.

use std::ffi::{c_int, c_void};
use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::process::imports::Import;
use crate::{Error, ErrorKind, Result};

const PER_BLOCK: usize = 3;
/// What is left to the rest of the process, for its threads' stacks and its large allocations.
const SPARE: usize = 2048;
/// The host's own mappings are seen only by counting. It cannot make those of one block in less time than this.
const TIME_PER_BLOCK: Duration = Duration::from_micros(1);
/// Counting takes up to 20 ms, so within one program it is not repeated sooner than this.
const RECOUNT_WITHIN_PROGRAM: Duration = Duration::from_millis(200);
const ANY_ACCESS: c_int = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;

type Mmap = unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, libc::off_t) -> *mut c_void;
type Mprotect = unsafe extern "C" fn(*mut c_void, usize, c_int) -> c_int;

// SAFETY: that is its type, and it gives at least the access that is asked for.
pub(super) static MMAP: Import<Mmap> = unsafe { Import::new(c"mmap", mmap) };
// SAFETY: as above.
pub(super) static MPROTECT: Import<Mprotect> = unsafe { Import::new(c"mprotect", mprotect) };

static STATE: Mutex<State> = Mutex::new(State { watchers: 0, blocks_left: 0, overflows: 0, counted: None });
static IS_MERGING: AtomicBool = AtomicBool::new(false);

struct State {
    watchers: usize,
    /// How many more blocks are sure to fit.
    blocks_left: usize,
    /// How many blocks have not fitted.
    overflows: u64,
    counted: Option<Instant>,
}

impl State {
    fn count(&mut self) {
        self.blocks_left = free_mappings().map_or(usize::MAX, |free| free.saturating_sub(SPARE) / PER_BLOCK);
        self.counted = Some(Instant::now());
    }

    /// Returns whether the count is older than `least`, and the host could have used up what it left.
    fn is_stale(&self, least: Duration) -> bool {
        let lasts = TIME_PER_BLOCK.saturating_mul(self.blocks_left.try_into().unwrap_or(u32::MAX));
        self.counted.is_none_or(|counted| counted.elapsed() >= lasts.max(least))
    }
}

/// Returns `None` where there is no such limit, or no way to read it.
fn free_mappings() -> Option<usize> {
    let limit: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()?;
    let maps = BufReader::new(std::fs::File::open("/proc/self/maps").ok()?);
    Some(limit.saturating_sub(maps.split(b'\n').map_while(Result::ok).count()))
}

struct Watch {
    overflows: u64,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.watchers -= 1;
        IS_MERGING.fetch_and(state.watchers > 0, SeqCst);
    }
}

/// Runs `load`, which has a plugin map machine code, and drops its result if that did not fit.
pub(crate) fn within_limit<T>(load: impl FnOnce() -> Result<T>) -> Result<T> {
    let watch = {
        let mut state = STATE.lock();
        if state.is_stale(Duration::ZERO) {
            state.count();
            IS_MERGING.fetch_and(state.blocks_left == 0, SeqCst);
        }
        if state.blocks_left == 0 {
            return Err(too_many());
        }
        state.watchers += 1;
        Watch { overflows: state.overflows }
    };
    let loaded = load()?;
    let has_overflowed = STATE.lock().overflows != watch.overflows;
    if has_overflowed { Err(too_many()) } else { Ok(loaded) }
}

fn too_many() -> Error {
    let message =
        "another executable would take this process past its limit of memory mappings, vm.max_map_count";
    Error::new(ErrorKind::OutOfMemory, message).advise(
        "Drop some executables: each kernel takes three. Or raise the limit, as with `sysctl vm.max_map_count=1048576`.",
    )
}

/// Counts a block, and returns whether it must be merged with the others.
fn overflows() -> bool {
    let mut state = STATE.lock();
    if state.watchers == 0 {
        return false;
    }
    if (state.blocks_left == 0 || state.is_stale(RECOUNT_WITHIN_PROGRAM)) && !IS_MERGING.load(SeqCst) {
        state.count();
    }
    match state.blocks_left.checked_sub(1) {
        Some(left) => state.blocks_left = left,
        None => {
            state.overflows += 1;
            IS_MERGING.store(true, SeqCst);
        }
    }
    IS_MERGING.load(SeqCst)
}

unsafe extern "C" fn mmap(
    address: *mut c_void,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    let is_block = flags & libc::MAP_ANONYMOUS != 0 && access == libc::PROT_READ | libc::PROT_WRITE;
    let access = if is_block && overflows() { ANY_ACCESS } else { access };
    // SAFETY: this is the call that the plugin made, with at least the access that it asked for.
    unsafe { MMAP.next()(address, length, access, flags, file, offset) }
}

unsafe extern "C" fn mprotect(address: *mut c_void, length: usize, access: c_int) -> c_int {
    let access = if access != libc::PROT_NONE && IS_MERGING.load(SeqCst) { ANY_ACCESS } else { access };
    // SAFETY: as in `mmap`.
    unsafe { MPROTECT.next()(address, length, access) }
}
