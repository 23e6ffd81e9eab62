//! An outcome on its way into a plugin.

use std::ffi::c_char;

use pjrt_sys::PJRT_Error_Code;

use crate::{Code, Error, ErrorKind, Result};

/// How much of each end of a message is passed on. A plugin may add to it for each buffer that a failure
/// goes through, so that along a chain the messages would take memory without bound.
const KEPT_BYTES: usize = 2000;

pub(crate) struct Status {
    pub code: PJRT_Error_Code,
    message: String,
}

impl Status {
    pub const OK: Self = Self { code: PJRT_Error_Code::PJRT_Error_Code_OK, message: String::new() };

    pub fn failure(code: Code, message: impl Into<String>) -> Self {
        // A plugin aborts on a failure that says OK, and another plugin's code may be new to it.
        let known = (Code::CANCELLED.0..=Code::UNAUTHENTICATED.0).contains(&code.0);
        Self { code: PJRT_Error_Code(if known { code.0 } else { Code::UNKNOWN.0 }), message: message.into() }
    }

    pub fn of_error(error: &Error) -> Self {
        let own_code =
            if error.kind() == ErrorKind::OutOfMemory { Code::RESOURCE_EXHAUSTED } else { Code::ABORTED };
        Self::failure(error.code().unwrap_or(own_code), abridged(error.original_message()))
    }

    pub fn of(outcome: &Result<()>) -> Self {
        outcome.as_ref().map_or_else(Self::of_error, |()| Self::OK)
    }

    pub fn text(&self) -> *const c_char {
        self.message.as_ptr().cast()
    }

    pub fn text_size(&self) -> usize {
        self.message.len()
    }
}

fn abridged(message: &str) -> String {
    if message.len() <= 2 * KEPT_BYTES {
        return message.into();
    }
    let boundary = |from: usize| (0..=from).rfind(|index| message.is_char_boundary(*index)).unwrap_or(0);
    format!("{} … {}", &message[..boundary(KEPT_BYTES)], &message[boundary(message.len() - KEPT_BYTES)..])
}
