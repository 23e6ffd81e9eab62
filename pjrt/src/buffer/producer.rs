//! Follows a queued run to its end, and knows before then whether it is bound to fail.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use pjrt_sys::{PJRT_Error, PJRT_Event};

use crate::client::admission::Slot;
use crate::raw::{Api, Handle};
use crate::{Code, Result};

/// More than a device can have in flight.
const RECYCLED: usize = 64;

thread_local! {
    /// This thread's latest producers. One that nothing else holds is used again, so that a run need not allocate.
    static RECENT: RefCell<Vec<Arc<Producer>>> = const { RefCell::new(Vec::new()) };
}

/// One device's part of a run that had not ended when the plugin's call returned. Its outputs share it.
pub(crate) struct Producer {
    api: &'static Api,
    has_succeeded: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slot: Option<Slot>,
    /// The failure of this run, or of a run whose output this one takes.
    failure: Option<Arc<Failure>>,
    /// The queued runs that take one of its outputs.
    consumers: Vec<Arc<Producer>>,
}

/// A failure in the plugin's words.
pub(crate) struct Failure {
    pub code: Code,
    pub message: String,
}

impl Producer {
    pub fn new(api: &'static Api, slot: Slot) -> Arc<Self> {
        let fresh = || Arc::new(Self { api, has_succeeded: false.into(), state: Mutex::default() });
        let recycle = |recent: &RefCell<Vec<Arc<Self>>>| {
            let mut recent = recent.borrow_mut();
            for producer in recent.iter_mut() {
                if let Some(unused) = Arc::get_mut(producer) {
                    (unused.api, unused.has_succeeded, unused.state.get_mut().failure) =
                        (api, false.into(), None);
                    return producer.clone();
                }
            }
            if recent.len() == RECYCLED {
                recent.remove(0);
            }
            let producer = fresh();
            recent.push(producer.clone());
            producer
        };
        let producer = RECENT.try_with(recycle).unwrap_or_else(|_| fresh());
        producer.state.lock().slot = Some(slot);
        producer
    }

    #[inline]
    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded.load(Ordering::Acquire)
    }

    /// Returns the failure that the run has ended with, or is going to.
    pub fn failure(&self) -> Option<Arc<Failure>> {
        if self.has_succeeded() { None } else { self.state.lock().failure.clone() }
    }

    /// Records that this run takes an output of `source`.
    pub fn consume(self: &Arc<Self>, source: &Self) {
        if source.has_succeeded() {
            return;
        }
        let mut state = source.state.lock();
        if let Some(failure) = state.failure.clone() {
            drop(state);
            self.fail(failure);
        } else if state.slot.is_some() && state.consumers.last().is_none_or(|last| !Arc::ptr_eq(last, self)) {
            state.consumers.push(self.clone());
        }
    }

    /// Marks it and all that depends on it. A run keeps the first failure that reaches it.
    fn fail(self: &Arc<Self>, failure: Arc<Failure>) {
        let mut reached = vec![self.clone()];
        while let Some(producer) = reached.pop() {
            let mut state = producer.state.lock();
            state.failure.get_or_insert_with(|| failure.clone());
            reached.append(&mut state.consumers);
        }
    }

    /// Has the plugin report the end of the run.
    ///
    /// # Safety
    ///
    /// `event` must be the live completion event of this run.
    pub unsafe fn watch(self: &Arc<Self>, event: Handle<PJRT_Event>) -> Result<()> {
        let counted = Arc::into_raw(self.clone());
        // SAFETY: the event is alive. XLA keeps the callback with the run, so the event may be destroyed first.
        let registered = unsafe {
            call!(
                self.api,
                PJRT_Event_OnReady_Args {
                    event: event.ptr(),
                    callback: Some(on_end),
                    user_arg: counted.cast_mut().cast(),
                }
            )
        };
        registered.map(drop).inspect_err(|error| {
            if !error.details().is_thrown {
                // SAFETY: a registration that returns an error leaves the count with us.
                drop(unsafe { Arc::from_raw(counted) });
            }
            self.release_slot()
        })
    }

    fn release_slot(&self) {
        let mut state = self.state.lock();
        state.consumers.clear();
        let slot = state.slot.take();
        drop(state);
        drop(slot);
    }
}

/// Nothing here panics, waits for the plugin, or runs a user's code.
unsafe extern "C" fn on_end(error: *mut PJRT_Error, producer: *mut c_void) {
    // SAFETY: this is the count that `watch` gave up, and the plugin calls back once.
    let producer = unsafe { Arc::from_raw(producer.cast_const().cast::<Producer>()) };
    match NonNull::new(error) {
        None => producer.has_succeeded.store(true, Ordering::Release),
        Some(error) => {
            // SAFETY: the callback owns its error.
            let (code, message) = unsafe { producer.api.take_status(error) };
            producer.fail(Arc::new(Failure { code, message }));
        }
    }
    producer.release_slot();
}
