//! Which threads may be inside LAPACK.
//!
//! OpenBLAS exits when too many threads call it at once. It also stops its threads before a `fork`, under any call
//! that is in progress, which then never ends.

use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};

use super::library::{self, ThreadControls};
use super::memory;

/// Debian's and the pinned OpenBLAS both have room for 128, less their own threads.
const MOST_AT_ONCE: usize = 32;

static INSIDE: Mutex<usize> = Mutex::new(0);
static CHANGED: Condvar = Condvar::new();
/// The number of forks that are waiting or under way.
static CLOSED: AtomicUsize = AtomicUsize::new(0);
/// A forked child runs no kernels, and has inherited counts that never fall.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// The number of threads that OpenBLAS had before it was confined to its callers', or 0.
static OWN_THREADS: AtomicI32 = AtomicI32::new(0);

/// The right to call LAPACK.
pub struct Permit {
    is_one_of_several: bool,
}

impl Permit {
    /// Threads that share a batch keep the cores busy, and OpenBLAS's own would only be in their way. That setting is the
    /// whole library's, so the first thread in makes it, and the last one out undoes it.
    pub fn acquire(is_one_of_several: bool) -> Self {
        let mut inside = INSIDE.lock();
        CHANGED.wait_while(&mut inside, |inside| {
            *inside >= MOST_AT_ONCE
                || CLOSED.load(Ordering::Relaxed) > 0
                || *inside > 0 && memory::is_limited()
        });
        if let Some((get, set)) = thread_controls().filter(|_| *inside == 0 && is_one_of_several) {
            OWN_THREADS.store(get(), Ordering::Relaxed);
            set(1);
        }
        *inside += 1;
        Self { is_one_of_several }
    }

    /// Call this between matrices, so that a fork does not wait for a whole batch.
    pub fn yield_if_wanted(&mut self) {
        if CLOSED.load(Ordering::Relaxed) > 0 {
            release();
            std::mem::forget(Self::acquire(self.is_one_of_several));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        release();
    }
}

fn thread_controls() -> Option<ThreadControls> {
    library::get().ok()?.threads
}

fn release() {
    let mut inside = INSIDE.lock();
    *inside -= 1;
    if *inside == 0
        && let own @ 1.. = OWN_THREADS.swap(0, Ordering::Relaxed)
    {
        thread_controls().into_iter().for_each(|(_, set)| set(own));
    }
    drop(inside);
    CHANGED.notify_all();
}

extern "C" fn close() {
    if PROCESS.load(Ordering::Relaxed) == std::process::id() {
        CLOSED.fetch_add(1, Ordering::Relaxed);
        CHANGED.wait_while(&mut INSIDE.lock(), |inside| *inside > 0);
    }
}

extern "C" fn reopen() {
    if PROCESS.load(Ordering::Relaxed) == std::process::id() {
        let _inside = INSIDE.lock();
        CLOSED.fetch_sub(1, Ordering::Relaxed);
        CHANGED.notify_all();
    }
}

/// Call this once, after loading the library: the handlers that are registered last run first.
pub fn guard_fork() {
    PROCESS.store(std::process::id(), Ordering::Relaxed);
    // SAFETY: the handlers are plain functions, which do not unwind.
    unsafe { libc::pthread_atfork(Some(close), Some(reopen), None) };
}
