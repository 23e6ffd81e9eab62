//! What a test in the same process can ask of the plugin. `tests/library/support/fake.rs` wraps these.

use std::ffi::{CStr, c_char, c_void};

use crate::error::Status;
use crate::{call, counters, event, faults};

#[unsafe(no_mangle)]
extern "C" fn fake_reload() {
    faults::reload();
    counters::reset("calls");
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fake_count(name: *const c_char) -> i64 {
    // SAFETY: the test passes a C string.
    counters::get(&unsafe { CStr::from_ptr(name) }.to_string_lossy())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fake_during(function: *const c_char, callback: call::Callback, argument: *mut c_void) {
    // SAFETY: the test passes a C string.
    let function = unsafe { CStr::from_ptr(function) }.to_string_lossy().into_owned();
    call::CALLBACKS.lock().unwrap().push((function, callback, argument.expose_provenance()));
}

/// An event that ends with this status code.
#[unsafe(no_mangle)]
extern "C" fn fake_event(code: u32) -> *mut pjrt_sys::PJRT_Event {
    event::new(if code == 0 { Ok(()) } else { Err(Status::new(code, "fake plugin: the work failed")) })
}

#[unsafe(no_mangle)]
extern "C" fn fake_release_events() {
    event::release_all();
}
