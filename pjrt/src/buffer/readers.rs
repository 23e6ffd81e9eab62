//! The unfinished work that reads a buffer's memory.
//!
//! A plugin keeps a run from overwriting a donated buffer that is still being read, but it forgets the readers when the
//! memory passes to another buffer. So the buffer knows them too. Any call that reads a buffer after it has returned
//! takes the handle from [`Buffer::start_reading`], or is a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::race::OnceBox;
use pjrt_sys::PJRT_Buffer;

use super::Buffer;
use crate::Result;
use crate::client::admission::RunNumber;
use crate::error::optional;
use crate::event::raw::{self, RawEvent};
use crate::raw::Handle;

#[derive(Default)]
pub(super) struct Readers {
    /// The [`RunNumber`] of the last run that was given the buffer and outlasted its call, or 0.
    last_run: AtomicU64,
    /// Each copy or download has a clone until it ends.
    transfers: OnceBox<Arc<()>>,
}

impl Readers {
    #[inline(always)]
    pub fn has_had_transfers(&self) -> bool {
        self.transfers.get().is_some()
    }
}

/// The mark of work whose end the library does not hear of.
const UNFOLLOWED: u64 = u64::MAX;

/// One copy or download of a buffer. Drop it once that has ended.
pub(crate) struct Reading {
    source: Handle<PJRT_Buffer>,
    _count: Arc<()>,
}

impl Reading {
    /// Returns the handle to start the transfer with, while the buffer is still borrowed.
    pub fn source(&self) -> *mut PJRT_Buffer {
        self.source.ptr()
    }
}

impl Buffer {
    pub(crate) fn start_reading(&self) -> Reading {
        Reading { source: self.handle, _count: self.readers.transfers.get_or_init(Box::default).clone() }
    }

    /// Ends `reading` once its `copy` has been made.
    pub(super) fn read_until_produced(&self, reading: Reading, copy: &Self) -> Result<()> {
        let followed = optional(|| {
            raw::require_events(self.api())?;
            let ticket = copy.device().backlog().ticket();
            // SAFETY: the plugin just gave us the event.
            unsafe { RawEvent::new(self.client(), copy.ready_event()?) }
                .then(Box::new(|_| drop((reading, ticket))))
        });
        if !matches!(followed, Ok(Some(()))) {
            self.note_run(None);
        }
        followed.map(drop)
    }

    /// Records a run that takes the buffer, and has not ended. It has no number if runs are not followed.
    #[inline]
    pub(crate) fn note_run(&self, run: Option<RunNumber>) {
        let number = run.map_or(UNFOLLOWED, RunNumber::get);
        if self.readers.last_run.load(Relaxed) < number {
            self.readers.last_run.fetch_max(number, Relaxed);
        }
    }

    /// Returns the last run that may still read the buffer. Only its owner can rely on there being none, since a borrower
    /// may be about to start one.
    pub(crate) fn last_reading_run(&self) -> Option<RunNumber> {
        let admission = self.client().admission();
        RunNumber::new(self.readers.last_run.load(Relaxed)).filter(|last| {
            last.get() == UNFOLLOWED
                || admission.is_none_or(|admission| admission.has_run_up_to(self.device(), *last))
        })
    }

    /// Returns whether a run, a copy or a download may still read the buffer.
    pub(super) fn is_being_read(&self) -> bool {
        let has_transfers = self.readers.transfers.get().is_some_and(|count| Arc::strong_count(count) > 1);
        // What a finished transfer read comes before what the caller goes on to write.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        has_transfers || self.last_reading_run().is_some()
    }

    /// Takes over the readers of the buffer whose memory this one has been given.
    pub(super) fn inherit_readers(&mut self, source: &mut Self) {
        self.has_inherited_readers = source.is_being_read();
        self.readers = std::mem::take(&mut source.readers);
    }

    /// Returns whether the buffer may be read by work that the plugin has forgotten, so that no run may overwrite it.
    #[inline]
    pub(crate) fn has_forgotten_readers(&self) -> bool {
        self.has_inherited_readers && self.is_being_read()
    }
}
