//! Events, which can be held so that a test sees "not ready" without depending on timing.

use std::ffi::{c_char, c_void};
use std::sync::{Arc, Condvar, Mutex};

use pjrt_sys::*;

use crate::error::{self, Outcome, Status};
use crate::objects::{self, get};
use crate::table::Table;
use crate::{call, counters, die, faults, reply};

type Callback = unsafe extern "C" fn(*mut PJRT_Error, *mut c_void);

/// Held work goes on after its event is destroyed, as a real plugin's does.
static HELD: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());

struct Event(Arc<Work>);

#[derive(Default)]
pub struct Work {
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    callbacks: Vec<(Callback, usize)>,
    followers: Vec<Box<dyn FnOnce(Outcome) + Send>>,
}

impl Work {
    /// Work that the function of `args` starts. Unless it or `input` fails, `effect` is its last step.
    pub fn start<F: Function>(
        _: &F,
        input: Option<&Arc<Self>>,
        effect: impl FnOnce() + Send + 'static,
    ) -> Arc<Self> {
        let code = faults::number(&["fail-work", F::NAME]);
        Self::schedule(input.cloned(), move || {
            code.map_or(Ok(()), |code| Err(Status::new(code, "fake plugin: the work failed")))?;
            effect();
            Ok(())
        })
    }

    /// Runs `body` once `input` has ended well, and under `hold-events` not before it is released.
    fn schedule(input: Option<Arc<Self>>, body: impl FnOnce() -> Outcome + Send + 'static) -> Arc<Self> {
        let work = Arc::<Self>::default();
        let own = work.clone();
        let run = move || match input {
            Some(input) => input.then(move |outcome| own.finish(outcome.and_then(|()| body()))),
            None => own.finish(body()),
        };
        if faults::has(&["hold-events"]) {
            HELD.lock().unwrap().push(Box::new(run));
            counters::add("held", 1);
        } else {
            run();
        }
        work
    }

    /// Runs `follower` as the work ends, before the host's callbacks, or at once if it has.
    pub fn then(&self, follower: impl FnOnce(Outcome) + Send + 'static) {
        let mut state = self.state.lock().unwrap();
        let Some(outcome) = state.outcome.clone() else { return state.followers.push(Box::new(follower)) };
        drop(state);
        follower(outcome);
    }

    pub fn finish(&self, outcome: Outcome) {
        let followers = {
            let mut state = self.state.lock().unwrap();
            state.outcome = Some(outcome.clone());
            std::mem::take(&mut state.followers)
        };
        self.finished.notify_all();
        followers.into_iter().for_each(|follower| follower(outcome.clone()));
        self.run_callbacks_if_ready();
    }

    pub fn event(self: &Arc<Self>) -> *mut PJRT_Event {
        objects::create(Event(self.clone()))
    }

    pub fn wait(&self) -> Outcome {
        let state = self.finished.wait_while(self.state.lock().unwrap(), |state| state.outcome.is_none());
        state.unwrap().outcome.clone().unwrap()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.state.lock().unwrap().outcome.clone()
    }

    fn run_callbacks_if_ready(&self) {
        let Some(outcome) = self.outcome() else { return };
        let callbacks = std::mem::take(&mut self.state.lock().unwrap().callbacks);
        for (callback, argument) in callbacks {
            let argument = std::ptr::with_exposed_provenance_mut(argument);
            // SAFETY: the host gave this pair to `OnReady`, and it is called once.
            unsafe { callback(error::to_handle(outcome.clone()), argument) };
        }
    }
}

/// An event that ends with `outcome`: at once, or under `hold-events` when it is released.
pub fn new(outcome: Outcome) -> *mut PJRT_Event {
    Work::schedule(None, || outcome).event()
}

/// Work ends in the order that it was started, and callbacks run on the calling thread.
pub fn release_all() {
    let held = std::mem::take(&mut *HELD.lock().unwrap());
    counters::reset("held");
    held.into_iter().for_each(|finish| finish());
}

/// The outcome that the host gives in a call's arguments.
///
/// # Safety
///
/// Unless `code` is OK, `text` and `size` must be a string.
pub unsafe fn hosts_outcome(code: PJRT_Error_Code, text: *const c_char, size: usize) -> Outcome {
    if code == PJRT_Error_Code::PJRT_Error_Code_OK {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    Err(Status::new(
        code.0,
        String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), size) }),
    ))
}

/// The host has no second chance, so the event ends even when this is told to fail.
extern "C" fn set(args: &mut PJRT_Event_Set_Args) -> *mut PJRT_Error {
    let (work, injected) = (get::<Event>(args.event).0.clone(), call::wrap("PJRT_Event_Set", || Ok(())));
    if work.outcome().is_some() {
        die("the event is set twice");
    }
    // SAFETY: it is this call's message.
    work.finish(
        injected
            .clone()
            .and(unsafe { hosts_outcome(args.error_code, args.error_message, args.error_message_size) }),
    );
    error::to_handle(injected)
}

pub fn install(table: &mut Table) {
    table.add_bare(set);
    table.add(|args: &mut PJRT_Event_Create_Args| {
        args.event = reply::handle(args, || Arc::<Work>::default().event());
        Ok(())
    });
    table.add(|args: &mut PJRT_Event_Destroy_Args| {
        if !args.event.is_null() {
            objects::destroy::<Event>(args.event);
        }
        Ok(())
    });
    table.add(|args: &mut PJRT_Event_IsReady_Args| {
        args.is_ready = get::<Event>(args.event).0.outcome().is_some();
        Ok(())
    });
    table.add(|args: &mut PJRT_Event_Error_Args| {
        get::<Event>(args.event).0.outcome().unwrap_or_else(|| die("the event is not ready"))
    });
    table.add(|args: &mut PJRT_Event_Await_Args| get::<Event>(args.event).0.wait());
    table.add(|args: &mut PJRT_Event_OnReady_Args| {
        let work = &get::<Event>(args.event).0;
        work.state
            .lock()
            .unwrap()
            .callbacks
            .push((args.callback.unwrap(), args.user_arg.expose_provenance()));
        work.run_callbacks_if_ready();
        Ok(())
    });
}
