//! Counts the open promises, and keeps a run that is donated a buffer from waiting for them.
//!
//! On the CPU, destroying the handle of a donated buffer blocks until its run has started. That run
//! may need, or be queued behind, a buffer that the same thread has yet to fill. So while any promise
//! is open, such handles are destroyed on another thread. They hold no device memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use pjrt_sys::{PJRT_Buffer, PJRT_Buffer_Destroy_Args};

use super::{Buffer, Facts};
use crate::raw::Handle;
use crate::raw::dispatch::dispatch;
use crate::stats::Counter;

static OPEN_PROMISES: AtomicUsize = AtomicUsize::new(0);

/// `None` while no job is draining it. There is only one, so that the pool cannot fill up with them.
static QUEUE: Mutex<Option<Vec<Donated>>> = Mutex::new(None);

/// Held by whatever a buffer may be waiting for on the host.
pub(crate) struct OpenPromise(());

impl OpenPromise {
    pub fn new() -> Self {
        OPEN_PROMISES.fetch_add(1, Ordering::SeqCst);
        Self(())
    }

    /// Whether some buffer, of any client, may be waiting for the host.
    #[inline]
    pub fn any() -> bool {
        OPEN_PROMISES.load(Ordering::SeqCst) > 0
    }
}

impl Drop for OpenPromise {
    fn drop(&mut self) {
        OPEN_PROMISES.fetch_sub(1, Ordering::SeqCst);
    }
}

struct Donated(Handle<PJRT_Buffer>, Arc<Facts>);

impl Buffer {
    #[inline]
    pub(super) fn may_block_on_release(&self) -> bool {
        OpenPromise::any() && self.blocks_as_donated()
    }

    #[cold]
    fn blocks_as_donated(&self) -> bool {
        // SAFETY: the handle is alive.
        let deleted = || unsafe { call!(self.api(), PJRT_Buffer_IsDeleted_Args { buffer: self.ptr() }) };
        self.client().quirks().blocks_on_releasing_donated && deleted().is_ok_and(|out| out.is_deleted)
    }

    /// # Safety
    ///
    /// As for [`release`](Self::release), and it must have no external reference.
    #[cold]
    pub(super) unsafe fn release_elsewhere(&mut self) {
        Counter::Buffers.add(1);
        let mut queue = QUEUE.lock();
        if queue.is_none() {
            dispatch(drain);
        }
        queue.get_or_insert_default().push(Donated(self.handle, self.facts.clone()));
    }
}

fn drain() {
    loop {
        let batch = {
            let mut queue = QUEUE.lock();
            let Some(batch) = queue.take().filter(|batch| !batch.is_empty()) else { return };
            *queue = Some(Vec::new());
            batch
        };
        for Donated(handle, facts) in batch {
            let fill = |args: &mut PJRT_Buffer_Destroy_Args| args.buffer = handle.ptr();
            // SAFETY: the handle was given up to us, and `facts` keeps its client alive.
            unsafe { facts.device.client().api().destroy(fill) };
            Counter::Buffers.add(-1);
        }
    }
}
