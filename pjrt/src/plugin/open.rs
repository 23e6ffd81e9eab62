//! Opens a library for good, and explains the dynamic linker's refusals.

use std::error::Error as _;
use std::fs::File;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use parking_lot::Mutex;
use pjrt_sys::PJRT_Api;

use super::inspect::{self, FileProblem};
#[cfg(target_os = "linux")]
use crate::process::image::{self, Image};
use crate::process::library::Holder;
use crate::process::{self, gate};
use crate::raw::exception::catching;
use crate::{Error, ErrorKind, Result};

/// Opens a plugin and returns its table, which is the same for every path to the same file.
///
/// # Safety
///
/// As for [`library`], and its `GetPjrtApi` must be PJRT's.
pub(super) unsafe fn table(path: &Path) -> Result<*const PJRT_Api> {
    // SAFETY: the caller's promise.
    let library = unsafe { library(path) }?;
    // SAFETY: it ignores its argument, and may be called any number of times.
    let table = unsafe { catching(entry_point(&library, path)?, std::ptr::null_mut()) };
    table.map_err(|exception| exception.into_error(inspect::ENTRY_POINT).about(path))
}

/// PJRT's entry point takes nothing. In the C convention, a function may be passed more than it takes.
type EntryPoint = unsafe extern "C" fn(*mut ()) -> *const PJRT_Api;

fn entry_point(library: &Library, path: &Path) -> Result<EntryPoint> {
    // SAFETY: every plugin has this function, and the library is never unloaded.
    let found = unsafe { library.get::<EntryPoint>(inspect::ENTRY_POINT) };
    found.map(|symbol| *symbol).map_err(|_| inspect::not_a_plugin().into_error(path))
}

/// Opens the plugin that the dynamic linker finds under a name, and returns its path.
///
/// # Safety
///
/// As for [`library`].
pub(super) unsafe fn by_name(name: &Path) -> Result<PathBuf> {
    // SAFETY: the caller's promise.
    let library = unsafe { open(name) }.map_err(|said| {
        if !said.starts_with(&format!("{}: cannot open shared object file", name.display())) {
            return explain(&said).into_error(name);
        }
        Error::new(ErrorKind::NotFound, format!("the dynamic linker finds no {}", name.display()))
            .advise("Put its folder on LD_LIBRARY_PATH, or give its path to Plugin::from_path.")
    })?;
    Holder::of(entry_point(&library, name)? as _)
        .map(|holder| holder.path)
        .ok_or_else(|| inspect::not_a_plugin().into_error(name))
}

/// Returns the base address of the program and of each library.
pub(super) fn loaded_libraries() -> Vec<usize> {
    #[allow(unused_mut)]
    let mut all = Vec::new();
    #[cfg(target_os = "linux")]
    Image::find_map(|image| {
        all.push(image.start());
        None::<()>
    });
    all
}

/// Such a program can open a library, which then brings a second C library that has never been started.
pub(super) fn refuse_static_executable() -> Result<()> {
    #[cfg(target_os = "linux")]
    if !image::program_segments().iter().any(|segment| segment.p_type == libc::PT_INTERP) {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "this program is linked statically, so it cannot load a plugin",
        )
        .advise("Build it for a gnu target, without `-C target-feature=+crt-static`."));
    }
    Ok(())
}

/// # Safety
///
/// The library's constructors run, so it must be trusted. It should have passed inspection.
pub(super) unsafe fn library(path: &Path) -> Result<Library> {
    let name = literal_name(path).map_err(|cause| Error::io("open", path, cause))?;
    // SAFETY: the caller's promise.
    unsafe { open(&name) }.map_err(|said| explain(&said).into_error(path))
}

/// Fails with the linker's words.
///
/// # Safety
///
/// As for [`library`].
unsafe fn open(name: &Path) -> Result<Library, String> {
    // NOW, so that a missing symbol is an error here and not an exit later. NODELETE, because
    // plugins leave threads and exit handlers behind.
    // SAFETY: the caller trusts the library.
    let opened = unsafe { Library::open(Some(name), RTLD_NOW | RTLD_LOCAL | libc::RTLD_NODELETE) };
    let library =
        opened.map_err(|error| error.source().map_or_else(|| error.to_string(), ToString::to_string))?;
    gate::note_plugin_opened();
    process::watch_for_exit();
    Ok(library)
}

/// A name that `dlopen` takes literally: it would search for a bare name, and expand `$LIB`.
/// Links are resolved, so that `$ORIGIN` inside the library is the folder that it is really in.
fn literal_name(path: &Path) -> std::io::Result<PathBuf> {
    let path = path.canonicalize()?;
    let text = path.to_string_lossy();
    let expands = |token| text.contains(&format!("${token}")) || text.contains(&format!("${{{token}}}"));
    if cfg!(target_os = "linux") && ["ORIGIN", "LIB", "PLATFORM"].into_iter().any(expands) {
        return Ok(format!("/proc/self/fd/{}", lasting_descriptor(&path)?).into());
    }
    Ok(path)
}

/// One for each file. It stays open, since the linker would take a reused number for this library.
fn lasting_descriptor(path: &Path) -> std::io::Result<RawFd> {
    static OPENED: Mutex<Vec<((u64, u64), RawFd)>> = Mutex::new(Vec::new());
    let file = File::open(path)?;
    let identity = file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))?;
    let mut opened = OPENED.lock();
    if let Some((_, descriptor)) = opened.iter().find(|(known, _)| *known == identity) {
        return Ok(*descriptor);
    }
    let descriptor = file.into_raw_fd();
    opened.push((identity, descriptor));
    Ok(descriptor)
}

const LACKS_LIBRARY: &str = "needs a library that is missing";

/// Returns whether the linker refused a plugin for want of another library.
pub(super) fn lacks_library(error: &Error) -> bool {
    error.kind() == ErrorKind::BadLibrary && error.full_message().contains(LACKS_LIBRARY)
}

fn explain(linker_said: &str) -> FileProblem {
    let says = |words| linker_said.contains(words);
    let (problem, remedy) = if says("`GLIBC_") {
        (
            "needs a newer glibc than this system has",
            "Use a newer distribution or container, or an older plugin.",
        )
    } else if says("`GLIBCXX_") || says("`CXXABI_") {
        (
            "needs a newer libstdc++ than this system has",
            "Install one, and put its folder on LD_LIBRARY_PATH.",
        )
    } else if says("cannot open shared object file") || says("Library not loaded") {
        (LACKS_LIBRARY, "Install that library, or put its folder on LD_LIBRARY_PATH.")
    } else if says("undefined symbol") {
        (
            "needs a symbol that no library here has",
            "Install the versions of its dependencies that it was built with.",
        )
    } else if says("failed to map segment") {
        ("cannot be mapped", "Move it off any file system mounted noexec, and check `ulimit -v`.")
    } else {
        ("was refused by the dynamic linker", "Check it with `ldd`, or install it again.")
    };
    FileProblem(format!("{problem}: {linker_said}"), remedy)
}
