//! Tells one build of a plugin from another.

use std::ffi::c_void;

/// The library's GNU build id, or else a hash of its segment table and its index of functions,
/// which moves with almost any change. `None` if no library holds `address`.
#[cfg(target_os = "linux")]
pub(super) fn of_library_at(address: *const c_void) -> Option<String> {
    use crate::digest::{hex, sha256_hex};

    let image = crate::process::image::Image::holding(address)?;
    let build_id = image.notes(b"GNU", object::elf::NT_GNU_BUILD_ID.0).next().map(hex);
    build_id.or_else(|| {
        let sizes: Vec<u8> = image
            .segments
            .iter()
            .flat_map(|segment| [segment.p_vaddr, segment.p_memsz])
            .flat_map(u64::to_le_bytes)
            .collect();
        Some(sha256_hex(&[&sizes, image.contents(libc::PT_GNU_EH_FRAME).next().unwrap_or_default()]))
    })
}

#[cfg(not(target_os = "linux"))]
pub(super) fn of_library_at(_: *const c_void) -> Option<String> {
    None
}
