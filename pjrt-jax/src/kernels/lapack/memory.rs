//! Whether the process has room for what OpenBLAS allocates. It exits, or spins, when it gets none.
//!
//! It maps a buffer for each of its threads as it loads, and one for each caller that finds the others in use, and keeps
//! them all. Besides, a call on several threads allocates a table, and the first after a `fork` starts those threads again.

use std::path::Path;
use std::sync::LazyLock;

use pjrt::{Error, ErrorKind, Result};

const MIB: usize = 1 << 20;
/// A buffer in the builds for SciPy, and in those with OpenBLAS's own settings.
const SCIPY_BUFFER: usize = 33 * MIB;
const LARGEST_BUFFER: usize = 129 * MIB;
/// The library and Fortran's runtime.
const CODE: usize = 64 * MIB;
const TABLES: usize = 8 * MIB;

/// The threads that OpenBLAS may start, with the caller.
static THREADS: LazyLock<usize> = LazyLock::new(|| {
    // OpenBLAS goes by the affinity, and unlike the standard library ignores a container's quota.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:")).unwrap_or_default();
    let cores =
        mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum::<u32>().max(1) as usize;
    let asked = std::env::var("OPENBLAS_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    cores.min(asked.filter(|count| *count > 0).unwrap_or(128))
});

macro_rules! soft_limit {
    ($resource:ident) => {{
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it writes only to the struct.
        let is_known = unsafe { libc::getrlimit(libc::$resource, &mut limit) } == 0;
        (is_known && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as usize)
    }};
}

/// Returns whether the kernel may refuse a mapping of these sizes. Then callers take turns, since only one buffer is reserved.
pub fn is_limited() -> bool {
    static NEVER_OVERCOMMITS: LazyLock<bool> = LazyLock::new(|| {
        std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
    });
    *NEVER_OVERCOMMITS || soft_limit!(RLIMIT_AS).or_else(|| soft_limit!(RLIMIT_DATA)).is_some()
}

/// Checks that so many bytes can be mapped, besides what any call may need.
fn require(bytes: usize) -> Result<()> {
    if !is_limited() {
        return Ok(());
    }
    let stacks = soft_limit!(RLIMIT_STACK).unwrap_or(8 * MIB).saturating_mul(*THREADS - 1);
    let bytes = (bytes + TABLES).saturating_add(stacks);
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE);
    // SAFETY: the kernel chooses the address.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
    if address == libc::MAP_FAILED {
        let message = format!("LAPACK needs {} MiB more memory than the process may map", bytes / MIB);
        return Err(Error::new(ErrorKind::OutOfMemory, message)
            .advise("Raise the limit (ulimit -v or -d), free some arrays, or set OPENBLAS_NUM_THREADS=1."));
    }
    // SAFETY: it is the mapping above, which nothing has used.
    unsafe { libc::munmap(address, bytes) };
    Ok(())
}

/// Checks that a library can start its threads and give one caller a buffer.
pub fn check_load(library: &Path) -> Result<()> {
    let is_for_scipy =
        library.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libscipy"));
    require(CODE + (*THREADS + 1) * if is_for_scipy { SCIPY_BUFFER } else { LARGEST_BUFFER })
}

/// Checks that a caller which has a buffer can go on. Call it again after allocating.
pub fn check_call() -> Result<()> {
    require(0)
}
