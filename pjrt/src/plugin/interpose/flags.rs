//! Gives a plugin a default for a flag that it takes only from `XLA_FLAGS`, and leaves the environment as it is.

use std::ffi::{CStr, CString, c_char};

use parking_lot::Mutex;

use crate::options::known::COLLECTIVE_TIMEOUT_FLAG;
use crate::plugin::xla_flags::XlaFlags;
use crate::process::imports::Import;

// SAFETY: that is its type, and the strings that it gives last.
pub(super) static GETENV: Import<unsafe extern "C" fn(*const c_char) -> *const c_char> =
    unsafe { Import::new(c"getenv", getenv) };

/// A plugin may keep what `getenv` gave it.
static GIVEN: Mutex<Vec<CString>> = Mutex::new(Vec::new());

unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the plugin passes a C string.
    let ours = (unsafe { CStr::from_ptr(name) } == c"XLA_FLAGS").then(with_defaults).flatten();
    let Some(ours) = ours else {
        // SAFETY: this is the call that the plugin made.
        return unsafe { GETENV.next()(name) };
    };
    let mut given = GIVEN.lock();
    if given.last() != Some(&ours) {
        given.push(ours);
    }
    given[given.len() - 1].as_ptr()
}

/// Returns `None` if the user has set the flag, or if the plugin is to complain of the variable.
fn with_defaults() -> Option<CString> {
    let flags = XlaFlags::read().ok().filter(|flags| flags.get(COLLECTIVE_TIMEOUT_FLAG).is_none())?;
    let theirs = flags.text()?;
    CString::new([format!("--{COLLECTIVE_TIMEOUT_FLAG}={} ", i32::MAX).as_bytes(), theirs].concat()).ok()
}
