//! The packages of the Python interpreter that this library has been loaded into, if it has.

use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use libloading::os::unix::Library;

use crate::process::library::Holder;

/// Returns the folder of packages that this library is installed in, and then the interpreter's own.
pub(super) fn site_packages() -> Vec<PathBuf> {
    let Some(of_interpreter) = of_interpreter() else { return Vec::new() };
    let own = Holder::of(site_packages as _).map(|holder| holder.path).unwrap_or_default();
    let holds_packages =
        |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
    own.ancestors().find(holds_packages).map(Path::to_owned).into_iter().chain(of_interpreter).collect()
}

/// These three functions of Python's stable ABI need no lock of the interpreter's, which another thread may hold while it waits for us.
fn of_interpreter() -> Option<[PathBuf; 4]> {
    let process = Library::this();
    // SAFETY: these are the signatures of the stable ABI. Once Python has started, both strings last until it ends.
    let (version, program) = unsafe {
        (process.get::<extern "C" fn() -> c_int>("Py_IsInitialized").ok()?() != 0).then_some(())?;
        let version = process.get::<extern "C" fn() -> *const c_char>("Py_GetVersion").ok()?();
        let program = process.get::<extern "C" fn() -> *const libc::wchar_t>("Py_GetProgramFullPath").ok()?();
        (!program.is_null())
            .then(|| (CStr::from_ptr(version), std::slice::from_raw_parts(program, libc::wcslen(program))))?
    };
    let program: String = program
        .iter()
        .map(|unit| char::from_u32(u32::from_ne_bytes(unit.to_ne_bytes())))
        .collect::<Option<_>>()?;
    let version = version.to_str().ok()?;
    let (major, rest) = version.split_once('.')?;
    let threading = if version.contains("free-threading") { "t" } else { "" };
    let python = format!("python{major}.{}{threading}", rest.split('.').next()?);
    // The program of a virtual environment is a link, which must not be followed.
    let prefix = Path::new(&program).parent()?.parent()?;
    // The usual folder, Fedora's, and Debian's two.
    let folders = [
        "lib/PYTHON/site-packages",
        "lib64/PYTHON/site-packages",
        "local/lib/PYTHON/dist-packages",
        "lib/python3/dist-packages",
    ];
    Some(folders.map(|folder| prefix.join(folder.replace("PYTHON", &python))))
}
