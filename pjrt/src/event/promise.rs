//! Events that the host ends.

use std::fmt;
use std::sync::Arc;

use pjrt_sys::PJRT_Event_Set_Args;

use super::Event;
use super::raw::{self, RawEvent};
use super::status::Status;
use crate::process::gate;
use crate::{Code, Plugin, Result};

/// Ends an [`Event`] that [`Plugin::event`] made. Dropping it fails the event with [`Code::CANCELLED`].
///
/// ```no_run
/// # fn example(client: pjrt::Client, buffer: pjrt::Buffer) -> pjrt::Result<()> {
/// let (checked, promise) = client.plugin().event()?;
/// let held_back = buffer.after(checked)?;
/// promise.fulfill()?;
/// held_back.wait()?;
/// # Ok(()) }
/// ```
#[must_use = "dropping it fails the event"]
pub struct EventPromise(Option<Arc<RawEvent>>);

impl Plugin {
    /// Makes an event, and the promise with which you end it. It needs PJRT API 0.89.
    #[doc(alias = "PJRT_Event_Create")]
    pub fn event(&self) -> Result<(Event, EventPromise)> {
        let api = self.api();
        raw::require_events(api)?;
        api.require::<PJRT_Event_Set_Args>()?;
        gate::refuse_if_forked()?;
        crate::raw::dispatch::prepare();
        // SAFETY: it takes no arguments, and the event that it gives is ours and has no client.
        let event = unsafe {
            let out = call!(api, PJRT_Event_Create_Args {})?;
            RawEvent::without_client(api, api.handle(&out, out.event)?)
        };
        let promise = EventPromise(Some(event.clone()));
        Ok((Event::of(event, ())?, promise))
    }
}

impl EventPromise {
    /// Ends the event with success.
    #[doc(alias = "PJRT_Event_Set")]
    pub fn fulfill(mut self) -> Result<()> {
        self.set(&Status::OK)
    }

    /// Ends the event with this error.
    pub fn fail(mut self, code: Code, message: &str) -> Result<()> {
        self.set(&Status::failure(code, message))
    }

    fn set(&mut self, status: &Status) -> Result<()> {
        let Some(event) = self.0.take() else { return Ok(()) };
        // SAFETY: `Event_Create` made the event, which is alive, and is set only this once.
        unsafe {
            call!(
                event.api,
                PJRT_Event_Set_Args {
                    event: event.handle.ptr(),
                    error_code: status.code,
                    error_message: status.text(),
                    error_message_size: status.text_size(),
                }
            )
        }
        .map(drop)
    }
}

impl Drop for EventPromise {
    fn drop(&mut self) {
        if self.0.is_some()
            && let Some(_pass) = gate::try_enter()
        {
            drop(self.set(&Status::failure(Code::CANCELLED, "the event's promise was dropped")));
        }
    }
}

impl fmt::Debug for EventPromise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EventPromise")
    }
}
