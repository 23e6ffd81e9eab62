//! Sets variables without disturbing a thread that is reading them.
//!
//! To add a variable, `setenv` frees the array that such a thread may be in the middle of. We publish a longer copy, and
//! leave the old one. It changes a value in place, and never frees that, which is safe as it is.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;

use super::imports::Import;

type Setenv = unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> c_int;

// SAFETY: that is its type, and the variable ends up set.
static SETENV: Import<Setenv> = unsafe { Import::new(c"setenv", setenv) };

/// Each array that has been published. They are never freed, and this keeps them from being taken for leaks.
static ARRAYS: Mutex<Vec<Vec<usize>>> = Mutex::new(Vec::new());

/// Has the plugin that holds `address` set its own variables in this way.
pub(crate) fn guard_against(address: *const c_void) {
    SETENV.redirect_in(address);
}

/// `name` must not be empty, or have an `=`.
pub(crate) fn set(name: &CStr, value: &CStr) {
    let mut arrays = ARRAYS.lock();
    // SAFETY: both are C strings. For a variable that exists, `setenv` stores one pointer.
    if unsafe {
        !libc::getenv(name.as_ptr()).is_null() && libc::setenv(name.as_ptr(), value.as_ptr(), 1) == 0
    } {
        return;
    }
    let Ok(entry) = CString::new([name.to_bytes(), b"=", value.to_bytes()].concat()) else { return };
    let (environ, mut array) = (environ(), Vec::new());
    let old = environ.load(Ordering::Acquire);
    // SAFETY: the array is null, or ends with a null pointer. A thread that changes the environment meanwhile
    // races with every reader, this one included.
    let read = |index| (!old.is_null()).then(|| unsafe { *old.add(index) }).filter(|entry| !entry.is_null());
    array.extend((0..).map_while(read).chain([entry.into_raw()]).map(|entry| entry.expose_provenance()));
    array.push(0);
    environ.store(array.as_mut_ptr().cast(), Ordering::Release);
    arrays.push(array);
}

fn environ() -> &'static AtomicPtr<*mut c_char> {
    #[cfg(target_os = "macos")]
    // SAFETY: it has no preconditions.
    let variable = unsafe { libc::_NSGetEnviron() };
    #[cfg(not(target_os = "macos"))]
    let variable = {
        unsafe extern "C" {
            static mut environ: *mut *mut c_char;
        }
        &raw mut environ
    };
    // SAFETY: it is an aligned pointer that lasts for ever, and C reads it with one load.
    unsafe { AtomicPtr::from_ptr(variable) }
}

unsafe extern "C" fn setenv(name: *const c_char, value: *const c_char, overwrite: c_int) -> c_int {
    // SAFETY: the plugin passes C strings, and this is the replacement.
    unsafe {
        let is_valid = !name.is_null() && *name != 0 && !CStr::from_ptr(name).to_bytes().contains(&b'=');
        if !is_valid || !libc::getenv(name).is_null() {
            return SETENV.next()(name, value, overwrite);
        }
        set(CStr::from_ptr(name), CStr::from_ptr(value));
    }
    0
}
