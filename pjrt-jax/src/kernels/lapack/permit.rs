//! Which threads may be inside LAPACK.
//!
//! OpenBLAS exits when too many threads call it at once. It also stops its threads before a `fork`, under any call
//! that is in progress, which then never ends.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};

use super::memory;

/// Debian's and the pinned OpenBLAS both have room for 128, less their own threads.
const MOST_AT_ONCE: usize = 32;

static INSIDE: Mutex<usize> = Mutex::new(0);
static CHANGED: Condvar = Condvar::new();
/// The number of forks that are waiting or under way.
static CLOSED: AtomicUsize = AtomicUsize::new(0);
/// A forked child runs no kernels, and has inherited counts that never fall.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// The right to call LAPACK.
pub struct Permit(());

impl Permit {
    pub fn acquire() -> Self {
        let mut inside = INSIDE.lock();
        CHANGED.wait_while(&mut inside, |inside| {
            *inside >= MOST_AT_ONCE || CLOSED.load(Ordering::Relaxed) > 0 || !memory::has_room_beside(*inside)
        });
        *inside += 1;
        Self(())
    }

    /// Call this between matrices, so that a fork does not wait for a whole batch.
    pub fn yield_if_wanted(&mut self) {
        if CLOSED.load(Ordering::Relaxed) > 0 {
            release();
            std::mem::forget(Self::acquire());
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        release();
    }
}

fn release() {
    *INSIDE.lock() -= 1;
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
