//! Keeps the cache's folder within its size, without reading all of it at each miss.
//!
//! A small folder is trimmed to the limit after every write. A large one is trimmed to nine tenths of the
//! limit each time that another tenth has been written, so the cost of a miss does not grow with the folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The most files that are looked at after every write.
const SMALL_FOLDER: usize = 256;
/// Format 1 of the count of what has been written since a large folder was trimmed: a file with a zero byte
/// for each KiB. Any number of processes can append to that without a lock.
const WRITTEN: &str = "written-1";
/// How the name of an entry ends while it is being written.
pub(super) const PARTIAL: &str = ".partial";
/// A partial file this old has lost its writer.
const ABANDONED: Duration = Duration::from_secs(3600);

/// Call after adding `bytes` to the folder.
pub(super) fn after_write(folder: &Path, bytes: u64, max_bytes: u64) -> io::Result<()> {
    if fs::read_dir(folder)?.nth(SMALL_FOLDER).is_none() {
        return trim(folder, max_bytes);
    }
    // Neither a link to elsewhere, nor a pipe that would block.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut written = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(flags)
        .open(folder.join(WRITTEN))?;
    written.write_all(&vec![0; bytes.div_ceil(1024) as usize])?;
    let headroom = max_bytes / 10;
    if written.metadata()?.len().saturating_mul(1024) < headroom {
        return Ok(());
    }
    // First, so that other processes do not trim too.
    written.set_len(0)?;
    trim(folder, max_bytes - headroom)
}

/// Removes the entries that were used longest ago, until the rest fit in `bytes`. Another process may be
/// doing the same, so a file that has gone is no failure.
fn trim(folder: &Path, bytes: u64) -> io::Result<()> {
    let is_key = |name: &str| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut entries: Vec<(SystemTime, u64, PathBuf)> = Vec::new();
    for file in fs::read_dir(folder)?.flatten() {
        let Ok((used, size)) = file.metadata().and_then(|about| Ok((about.modified()?, about.len()))) else {
            continue;
        };
        let name = file.file_name().into_string().unwrap_or_default();
        if is_key(&name) {
            entries.push((used, size, file.path()));
        } else if name.ends_with(PARTIAL) && used.elapsed().is_ok_and(|age| age > ABANDONED) {
            let _ = fs::remove_file(file.path());
        }
    }
    entries.sort();
    let mut total = 0_u64;
    for (_, size, path) in entries.into_iter().rev() {
        total = total.saturating_add(size);
        if total > bytes {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
