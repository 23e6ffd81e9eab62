//! A plugin's own event.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use pjrt_sys::{
    PJRT_Error, PJRT_Event, PJRT_Event_Await_Args, PJRT_Event_Destroy_Args, PJRT_Event_OnReady_Args,
};

use crate::raw::dispatch::dispatch;
use crate::raw::{Api, Handle, callback};
use crate::stats::Counter;
use crate::{Client, Error, ErrorKind, Result};

/// Call before starting work that uses our memory, which could otherwise never be released.
pub(crate) fn require_events(api: &Api) -> Result<()> {
    api.require::<PJRT_Event_Await_Args>()?;
    api.require::<PJRT_Event_OnReady_Args>()?;
    api.require::<PJRT_Event_Destroy_Args>()
}

/// Call before anything that waits for the plugin.
#[inline]
pub(crate) fn refuse_to_block_the_plugin() -> Result<()> {
    if callback::is_inside() {
        return Err(Error::new(
            ErrorKind::Busy,
            "waiting here would block one of the plugin's own threads, and could deadlock it",
        )
        .advise("Wait on another thread, or use Event::on_ready."));
    }
    Ok(())
}

/// # Safety
///
/// `event` must be a live event of `api`, which the caller gives up.
#[inline]
pub(crate) unsafe fn destroy(api: &Api, event: *mut PJRT_Event) {
    // SAFETY: the caller's promise.
    unsafe { api.destroy(|args: &mut PJRT_Event_Destroy_Args| args.event = event) }
}

/// Waits for an event and destroys it, without allocating.
///
/// # Safety
///
/// As for [`destroy`].
#[inline]
pub(crate) unsafe fn finish(api: &Api, event: Handle<PJRT_Event>) -> Result<()> {
    // SAFETY: the event is live until the second call. `Await` also gives the error of an event
    // that was ready already.
    unsafe {
        let outcome = call!(api, PJRT_Event_Await_Args { event: event.ptr() });
        // A wait that threw has not waited, and the work may be using the caller's memory.
        while outcome.as_ref().is_err_and(|error| error.details().is_thrown)
            && matches!(has_ended(api, event), Ok(false))
        {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        destroy(api, event.ptr());
        outcome.map(drop)
    }
}

/// # Safety
///
/// `event` must be a live event of `api`.
#[inline]
pub(crate) unsafe fn has_ended(api: &Api, event: Handle<PJRT_Event>) -> Result<bool> {
    // SAFETY: the caller's promise.
    Ok(unsafe { call!(api, PJRT_Event_IsReady_Args { event: event.ptr() }) }?.is_ready)
}

/// An event that keeps its client alive, if it has one.
pub(crate) struct RawEvent {
    pub(super) handle: Handle<PJRT_Event>,
    pub(super) api: &'static Api,
    /// Older plugins let only one thread wait for an event: see the quirk `awaits_events_without_lock`.
    waiter: Mutex<()>,
    _client: Option<Client>,
}

/// What the plugin holds for us until the event is ready.
struct Pending {
    event: Arc<RawEvent>,
    then: Box<dyn FnOnce(Result<()>) + Send>,
}

impl RawEvent {
    /// # Safety
    ///
    /// `handle` must be a live event of `client`, which the caller gives up.
    pub unsafe fn new(client: &Client, handle: Handle<PJRT_Event>) -> Arc<Self> {
        Counter::Events.add(1);
        Arc::new(Self { handle, api: client.api(), waiter: Mutex::new(()), _client: Some(client.clone()) })
    }

    /// # Safety
    ///
    /// `handle` must be a live event of `api` that needs no client, which the caller gives up.
    pub(super) unsafe fn without_client(api: &'static Api, handle: Handle<PJRT_Event>) -> Arc<Self> {
        Counter::Events.add(1);
        Arc::new(Self { handle, api, waiter: Mutex::new(()), _client: None })
    }

    fn wait(&self) -> Result<()> {
        let _alone = self.waiter.lock();
        // SAFETY: `self` keeps the event alive, and no other thread is waiting for it here.
        unsafe { call!(self.api, PJRT_Event_Await_Args { event: self.handle.ptr() }) }.map(drop)
    }

    /// Runs `then` once the work has ended, and never sooner, even if this returns an error. So
    /// `then` may own memory that the work uses. It may run on a plugin's thread, and must not block.
    pub fn then(self: Arc<Self>, then: Box<dyn FnOnce(Result<()>) + Send>) -> Result<()> {
        let pending = Box::into_raw(Box::new(Pending { event: self.clone(), then }));
        // SAFETY: `self` keeps the event alive for the call, and `Pending` until the callback.
        let registered = unsafe {
            call!(
                self.api,
                PJRT_Event_OnReady_Args {
                    event: self.handle.ptr(),
                    callback: Some(on_ready),
                    user_arg: pending.cast(),
                }
            )
        };
        registered.map(drop).inspect_err(|error| {
            if !leaves_work_unknown(error) {
                // SAFETY: a registration that returns an error leaves the box with us.
                let pending = unsafe { Box::from_raw(pending) };
                dispatch(|| pending.complete_by_waiting())
            }
        })
    }
}

/// Whether a call never reached the plugin, or threw. The event's work may then still be under way.
fn leaves_work_unknown(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Forked | ErrorKind::Exiting) || error.details().is_thrown
}

impl Pending {
    /// The event goes first, so that whoever is woken finds it released.
    fn complete(self, outcome: Result<()>) {
        drop(self.event);
        (self.then)(outcome);
    }

    fn complete_by_waiting(self: Box<Self>) {
        match self.event.wait() {
            Err(error) if leaves_work_unknown(&error) => std::mem::forget(self),
            outcome => self.complete(outcome),
        }
    }
}

unsafe extern "C" fn on_ready(error: *mut PJRT_Error, pending: *mut c_void) {
    // SAFETY: this is the box that `then` gave up, and the plugin calls back once.
    let pending = unsafe { Box::from_raw(pending.cast::<Pending>()) };
    let _ = callback::guard("a waker", || {
        let api = pending.event.api;
        // SAFETY: the callback owns its error.
        let error = NonNull::new(error).map(|error| unsafe { api.take_error("PJRT_Event_OnReady", error) });
        pending.complete(error.map_or(Ok(()), Err));
        Ok(())
    });
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        // SAFETY: we own the event, and its client is dropped after this.
        unsafe { destroy(self.api, self.handle.ptr()) };
        Counter::Events.add(-1);
    }
}
