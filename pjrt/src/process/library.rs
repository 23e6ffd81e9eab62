//! Asks the dynamic linker whose an address is.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The program or the library that holds some address.
pub(crate) struct Holder {
    pub base: usize,
    pub path: PathBuf,
}

impl Holder {
    pub fn of(address: *const c_void) -> Option<Self> {
        // SAFETY: zeros are a valid `Dl_info`. `dladdr` only compares the address, and gives a C string if it succeeds.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0).then(|| Self {
                base: info.dli_fbase.addr(),
                path: OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into(),
            })
        }
    }
}

/// Returns whether an address is in the program's own file, and not in a library's.
pub(crate) fn is_in_program(address: *const c_void) -> bool {
    #[cfg(target_os = "linux")]
    let header = super::image::program_segments().as_ptr().cast();
    #[cfg(target_os = "macos")]
    // SAFETY: `dlsym` only looks the name up. The linker defines it in every executable.
    let header = unsafe { libc::dlsym(libc::RTLD_MAIN_ONLY, c"_mh_execute_header".as_ptr()) }.cast_const();
    let base = |address| Holder::of(address).map(|holder| holder.base);
    base(address) == base(header)
}
