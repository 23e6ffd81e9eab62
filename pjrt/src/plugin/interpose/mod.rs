//! Stands between a plugin and a few functions of the C library, where PJRT has no way to keep it from a crash or from page faults.

mod flags;
pub(crate) mod mappings;
mod recycling;
pub(crate) mod reservation;

use crate::backend::Quirks;
use crate::raw::Api;

/// Call before the plugin reads its flags.
pub(super) fn before_start(api: &Api, quirks: &Quirks) {
    if quirks.times_out_collectives {
        flags::GETENV.redirect_in(api.code_address());
    }
}

/// Call once a client has shown which platform the plugin is. Returns whether the plugin's allocations are served from
/// [reservations](reservation::Reservation).
pub(crate) fn before_compiling(api: &Api, quirks: &Quirks) -> bool {
    if quirks.crashes_without_mappings {
        mappings::MPROTECT.redirect_in(api.code_address());
        mappings::MMAP.redirect_in(api.code_address());
    }
    if quirks.uploads_to_small_pages {
        recycling::start_in(api.code_address());
    }
    (quirks.strands_devices_without_memory || quirks.uploads_to_small_pages)
        && reservation::POSIX_MEMALIGN.redirect_in(api.code_address())
}
