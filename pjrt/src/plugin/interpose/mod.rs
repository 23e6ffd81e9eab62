//! Stands between a plugin and four functions of the C library, where PJRT has no way to keep it from a crash.
//!
//! Only the plugin's own table of imports changes. The host and its other libraries call the C library as before.

mod flags;
pub(crate) mod mappings;
pub(crate) mod reservation;

use std::ffi::CStr;

use crate::backend::Quirks;
use crate::raw::Api;

/// Call before the plugin reads its flags, with the loader's turn.
pub(super) fn before_start(api: &Api, quirks: &Quirks) {
    if quirks.times_out_collectives {
        // SAFETY: it has the signature of `getenv`, and gives strings that last.
        unsafe { redirect(api, c"getenv", flags::getenv as _) };
    }
}

/// Call once a client has shown which platform the plugin is, with the loader's turn. Returns whether the plugin's
/// allocations are served from [reservations](reservation::Reservation).
pub(crate) fn before_compiling(api: &Api, quirks: &Quirks) -> bool {
    if quirks.crashes_without_mappings {
        // SAFETY: each has the signature of its namesake, and gives at least the access that is asked for.
        unsafe {
            redirect(api, c"mprotect", mappings::mprotect as _);
            redirect(api, c"mmap", mappings::mmap as _);
        }
    }
    // SAFETY: it has the signature of `posix_memalign`, and gives only blocks that came from there.
    quirks.strands_devices_without_memory
        && unsafe { redirect(api, c"posix_memalign", reservation::posix_memalign as _) }
}

/// # Safety
///
/// `replacement` must have the function's signature and keep its contract, and the caller must have the loader's turn.
#[cfg(target_os = "linux")]
unsafe fn redirect(api: &Api, function: &CStr, replacement: *const ()) -> bool {
    let image = super::image::Image::holding(api.code_address());
    // SAFETY: the caller's promise.
    image.is_some_and(|image| unsafe { image.redirect(function, replacement) })
}

#[cfg(not(target_os = "linux"))]
unsafe fn redirect(_: &Api, _: &CStr, _: *const ()) -> bool {
    false
}
