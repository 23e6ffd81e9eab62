//! Notices that an open file has been written to.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A file's times move with the kernel's ticks, and on some file systems only every other second.
const TICK: Duration = Duration::from_millis(11);
const COARSE_TICK: Duration = Duration::from_secs(2);

/// What a file was like before any of it was read.
pub(super) struct Stamp {
    opened: Metadata,
    path: PathBuf,
    samples: Vec<u8>,
}

/// Returns a few bytes from each part of a file.
fn samples(file: &File, length: u64) -> io::Result<Vec<u8>> {
    const COUNT: u64 = 32;
    const BYTES: u64 = 128;
    let mut all = vec![0; (COUNT * BYTES.min(length)) as usize];
    for (index, sample) in (0..).zip(all.chunks_mut(BYTES.min(length).max(1) as usize)) {
        file.read_exact_at(sample, length.saturating_sub(BYTES) / (COUNT - 1) * index)?;
    }
    Ok(all)
}

impl Stamp {
    /// If the file has only just been written, this waits until a further write would get another time.
    pub fn of(file: &File, path: &Path) -> io::Result<Self> {
        let opened = file.metadata()?;
        let changed =
            SystemTime::UNIX_EPOCH + Duration::new(opened.ctime().max(0) as u64, opened.ctime_nsec() as u32);
        let tick = if opened.ctime_nsec() == 0 { COARSE_TICK } else { TICK };
        std::thread::sleep(changed.elapsed().map_or(Duration::ZERO, |age| tick.saturating_sub(age)));
        let samples = samples(file, if opened.is_file() { opened.len() } else { 0 })?;
        Ok(Self { opened, path: std::path::absolute(path)?, samples })
    }

    /// Call after a read. A write sets the file's times before it changes any byte.
    pub fn is_stale(&self, file: &File) -> io::Result<bool> {
        let (then, now) = (&self.opened, file.metadata()?);
        let contents = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
        let change = |file: &Metadata| (file.ctime(), file.ctime_nsec());
        // A writer can put the time of modification back, as `cp -p` does, but not the time of change.
        let explains_change = || {
            let entry = |file: &Metadata| (file.nlink(), file.mode(), file.uid(), file.gid());
            entry(then) != entry(&now) || !self.path.metadata().is_ok_and(|there| there.ino() == now.ino())
        };
        // Such a write may also have come with a move or a new mode.
        Ok(contents(then) != contents(&now)
            || change(then) != change(&now)
                && (!explains_change() || samples(file, now.len())? != self.samples))
    }
}
