//! Finding and loading a LAPACK with 32-bit integers.

use std::env::consts::ARCH;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;
use parking_lot::Mutex;
use pjrt::element::Complex;
use pjrt::install::LibraryInstaller;
use pjrt::{Error, ErrorKind, Result};

use super::scalar::Scalar;
use super::{generated, memory, permit};

const VERSION: &str = "0.3.34.481.6";
const IN_WHEEL: &str = "scipy_openblas32/lib/libscipy_openblas.so";
const PINS: [(&str, &str); 2] = [
    ("x86_64", "39441e1d14e4606bfef29e4ba2460ac81da1f31de08b47e39944167867fb7511"),
    ("aarch64", "4692c659e2c4bd1546c10f481aebb256beb600d3db3e76a25393fd50e71926ff"),
];
/// The system's, which the dynamic loader finds.
const SYSTEM_NAMES: [&str; 2] = ["libopenblas.so.0", "liblapack.so.3"];

pub struct Lapack {
    path: PathBuf,
    pub single: Routines<f32>,
    pub double: Routines<f64>,
    pub single_complex: Routines<Complex<f32>>,
    pub double_complex: Routines<Complex<f64>>,
    pub threads: Option<ThreadControls>,
}

/// OpenBLAS's functions that get and set its number of threads.
pub type ThreadControls = (extern "C" fn() -> c_int, extern "C" fn(c_int));

pub struct Routines<T: Scalar> {
    pub common: generated::Common<T, T::Real>,
    pub own: Family<T>,
}

/// The routines whose real and complex versions take different parameters. In `Real`, `T` is `T::Real`.
pub enum Family<T: Scalar> {
    Real(generated::Real<T::Real>),
    Complex(generated::Complex<T, T::Real>),
}

/// The routines of one library for one element type.
pub struct Symbols<'a> {
    library: &'a Library,
    /// The builds for SciPy put `scipy_` before each name. The type's letter comes next.
    prefix: String,
    is_complex: bool,
}

impl Symbols<'_> {
    /// # Safety
    ///
    /// `F` must be the routine's type, and must not be called once the library is closed.
    pub unsafe fn get<F: Copy>(&self, real: &str, complex: &str) -> Result<F, libloading::Error> {
        let name = format!("{}{}_", self.prefix, if self.is_complex { complex } else { real });
        // SAFETY: the caller's promise.
        unsafe { self.library.get::<F>(name.as_str()) }.map(|symbol| *symbol)
    }
}

/// Returns the installer of the pinned OpenBLAS, which `pjrt install lapack` uses. The download is 8 MB.
pub fn lapack_installer() -> Result<LibraryInstaller> {
    let (_, sha256) =
        PINS.iter().find(|(arch, _)| *arch == ARCH && cfg!(target_os = "linux")).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "no OpenBLAS is pinned for this kind of machine")
                .advise("Install the system's LAPACK.")
        })?;
    LibraryInstaller::new("lapack", "scipy-openblas32", VERSION, sha256, IN_WHEEL)
}

/// Loads LAPACK, unless that has been done, and returns the path or the name of its library.
///
/// It takes the first that loads and has all the routines: [the installed one](lapack_installer), then the active
/// Python environment's (`scipy-openblas32`, SciPy's or conda's), then the system's OpenBLAS or LAPACK. If there is
/// none, the error is [`ErrorKind::NotFound`], and the next call looks again. It is [`ErrorKind::OutOfMemory`] if the
/// process may not map what OpenBLAS would take.
pub fn load_lapack() -> Result<&'static Path> {
    get().map(|lapack| lapack.path.as_path())
}

pub fn get() -> Result<&'static Lapack> {
    static LOADED: OnceLock<Lapack> = OnceLock::new();
    static LOADING: Mutex<()> = Mutex::new(());
    if let Some(loaded) = LOADED.get() {
        return Ok(loaded);
    }
    let (_alone, mut refusals) = (LOADING.lock(), String::new());
    for path in candidates() {
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        memory::check_load(&path)?;
        match load(&path) {
            Ok(lapack) => return Ok(LOADED.get_or_init(|| lapack)),
            Err(cause) if path.is_absolute() => {
                let detail =
                    std::error::Error::source(&cause).map_or_else(|| cause.to_string(), ToString::to_string);
                refusals += &format!("\n  {}: {detail}", path.display());
            }
            Err(_) => {}
        }
    }
    Err(Error::new(ErrorKind::NotFound, format!("JAX's linear algebra needs LAPACK, and none was found{refusals}"))
        .advise("Run `pjrt install lapack`, activate a Python environment that has SciPy, or install the system's OpenBLAS."))
}

fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = all
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

fn candidates() -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(lapack_installer().and_then(|installer| installer.find()).ok().flatten());
    for packages in pjrt::python_package_folders().unwrap_or_default() {
        paths.push(packages.join(IN_WHEEL));
        paths.extend(entries(&packages.join("scipy.libs"), "libscipy_openblas-"));
    }
    paths.extend(crate::python_environments().map(|environment| environment.join("lib/liblapack.so.3")));
    paths.retain(|path| path.is_file());
    paths.extend(SYSTEM_NAMES.map(PathBuf::from));
    paths
}

fn load(path: &Path) -> Result<Lapack, libloading::Error> {
    // SAFETY: it is the pinned OpenBLAS, or one that the user installed where libraries are trusted.
    let library = unsafe { Library::new(path) }?;
    // OpenBLAS has started its threads, so it is never closed, even if it lacks a routine.
    let library = &*Box::leak(Box::new(library));
    // SAFETY: the symbol is not used.
    let prefix = if unsafe { library.get::<*const ()>("scipy_dpotrf_") }.is_ok() { "scipy_" } else { "" };
    let [get, set] = ["get", "set"].map(|verb| format!("{prefix}openblas_{verb}_num_threads"));
    // SAFETY: these are their types in cblas.h, they take any number, and the library stays open.
    let threads = unsafe { library.get(get.as_str()).ok().zip(library.get(set.as_str()).ok()) };
    let lapack = Lapack {
        threads: threads.map(|(get, set)| (*get, *set)),
        path: path.into(),
        single: routines(library, prefix)?,
        double: routines(library, prefix)?,
        single_complex: routines(library, prefix)?,
        double_complex: routines(library, prefix)?,
    };
    reserve_buffer(&lapack);
    permit::guard_fork();
    Ok(lapack)
}

/// Has OpenBLAS map a caller's buffer now, while the memory is known to be there.
fn reserve_buffer(lapack: &Lapack) {
    // Smaller matrices may be factorised on the stack.
    const N: i32 = 256;
    let (mut a, mut pivots, mut info) = (vec![0.0; (N * N) as usize], [0; N as usize], 0);
    // SAFETY: `a` is N by N, and `pivots` has N elements.
    unsafe { (lapack.single.common.getrf)(&N, &N, a.as_mut_ptr(), &N, pivots.as_mut_ptr(), &mut info) };
}

fn routines<T: Scalar>(library: &'static Library, prefix: &str) -> Result<Routines<T>, libloading::Error> {
    let symbols = Symbols { library, prefix: format!("{prefix}{}", T::LETTER), is_complex: T::IS_COMPLEX };
    // SAFETY: the declarations are generated from LAPACK's header for this letter, and the library stays open.
    unsafe {
        let own = match T::IS_COMPLEX {
            true => Family::Complex(generated::Complex::load(&symbols)?),
            false => Family::Real(generated::Real::load(&symbols)?),
        };
        Ok(Routines { common: generated::Common::load(&symbols)?, own })
    }
}
