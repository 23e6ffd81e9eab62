//! The one barrier for calls out of a plugin. No panic passes it, and nor does the plugin's floating-point mode.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::float_mode::NormalMode;
use crate::{Error, ErrorKind, Result};

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

/// Whether a plugin called the code that is running, so that waiting for the plugin could deadlock.
#[inline]
pub(crate) fn is_inside() -> bool {
    INSIDE.get()
}

/// Runs the body of a callback. `what` completes "… panicked", as in "the store".
pub(crate) fn guard<T>(what: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = INSIDE.replace(true);
    let mode = NormalMode::enter();
    let result = contain(what, body);
    drop(mode);
    INSIDE.set(outer);
    result
}

/// Turns a panic into an error.
pub(crate) fn contain<T>(what: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text =
            payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        let error =
            Error::new(ErrorKind::Panicked, format!("{what} panicked: {}", text.unwrap_or("no message")));
        // A payload's destructor can panic in turn.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(second);
        }
        Err(error)
    })
}
