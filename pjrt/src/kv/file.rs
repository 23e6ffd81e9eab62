//! `file://`: a store in a folder that all hosts share.
//!
//! Format 1 is the subfolder `v1`, with a file for each key: the key's length as four little-endian
//! bytes, the key, and the value. A file is written aside and then linked to its name, which
//! succeeds for only one writer, on NFS too.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::deadline::{Backoff, Deadline};
use super::heartbeats::{BuiltIn, Heartbeat, Heartbeats};
use super::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Store};
use crate::digest::sha256_hex;
use crate::{Error, Result};

/// A name this long stands for a longer key: its start, `~`, and its hash.
const READABLE_BYTES: usize = 180;
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A file that is being written is named by a dot and this many letters and digits. No key's file has a dot.
const ASIDE_LETTERS: usize = 32;
/// A file that was written aside this long ago has lost its writer.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(super) struct FileStore {
    root: PathBuf,
    folder: PathBuf,
}

/// Keeps only what every file system tells apart, so capitals and dots are encoded too.
fn encode(key: &str) -> String {
    let byte = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
        _ => format!("%{byte:02x}"),
    };
    key.bytes().map(byte).collect()
}

pub(crate) fn file_name(key: &str) -> String {
    let encoded = encode(key);
    match encoded.get(..READABLE_BYTES) {
        Some(start) => format!("{start}~{}", sha256_hex(&[key.as_bytes()])),
        None => encoded,
    }
}

fn absent_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause)
            if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Returns a file's key, and the file at the start of its value.
fn read_key(path: &Path) -> io::Result<(String, File)> {
    let damaged = || io::Error::other("it is not one of this store's files");
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > (4 + MAX_KEY_BYTES + MAX_VALUE_BYTES) as u64 {
        return Err(damaged());
    }
    let (mut file, mut length) = (File::open(path)?, [0; 4]);
    file.read_exact(&mut length)?;
    let mut key = String::new();
    (&file).take(u32::from_le_bytes(length).min(MAX_KEY_BYTES as u32).into()).read_to_string(&mut key)?;
    if path.ends_with(file_name(&key)) { Ok((key, file)) } else { Err(damaged()) }
}

impl FileStore {
    pub fn open(root: PathBuf) -> Result<Self> {
        let folder = root.join("v1");
        fs::create_dir_all(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
        Ok(Self { root, folder })
    }

    fn link(&self, key: &str, value: &[u8]) -> io::Result<()> {
        // The job's other users read it too.
        let mut file = tempfile::Builder::new()
            .prefix(".")
            .rand_bytes(ASIDE_LETTERS)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.folder)?;
        [&(key.len() as u32).to_le_bytes(), key.as_bytes(), value]
            .iter()
            .try_for_each(|part| file.write_all(part))?;
        file.as_file().sync_data()?;
        // When NFS loses the reply to a link that worked, its retry reports a conflict.
        fs::hard_link(&file, self.folder.join(file_name(key))).or_else(|cause| {
            match file.path().metadata()?.nlink() {
                2 => Ok(()),
                _ => Err(cause),
            }
        })
    }

    fn names(&self) -> Result<Vec<String>> {
        let names = || -> io::Result<_> {
            fs::read_dir(&self.folder)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect()
        };
        names().map_err(|cause| Error::io("list", &self.folder, cause))
    }
}

impl Store for FileStore {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.link(key, value).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => Error::key_exists(key),
            _ if matches!(cause.raw_os_error(), Some(libc::EPERM | libc::EOPNOTSUPP | libc::ENOSYS)) => {
                Error::io("link files in", &self.folder, cause)
                    .advise("Use a file system with hard links, not a mounted bucket.")
            }
            _ => Error::io("write in", &self.folder, cause),
        })
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let (deadline, mut backoff) =
            (Deadline::after(timeout), Backoff::between(FIRST_PAUSE, LONGEST_PAUSE));
        loop {
            if let Some(value) = self.try_get(key)? {
                return Ok(value);
            }
            if deadline.left().is_zero() {
                return Err(Error::key_timed_out(key, timeout));
            }
            std::thread::sleep(backoff.pause(deadline));
        }
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        // Opening the folder makes an NFS client forget that the name was missing.
        File::open(&self.folder).map_err(|cause| Error::io("open", &self.folder, cause))?;
        let path = self.folder.join(file_name(key));
        let mut value = Vec::new();
        let read = absent_as_none(read_key(&path).and_then(|(_, mut file)| file.read_to_end(&mut value)));
        Ok(read.map_err(|cause| Error::io("read", &path, cause))?.map(|_| value))
    }

    fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let encoded = encode(prefix);
        let start = encoded.get(..READABLE_BYTES).unwrap_or(&encoded);
        let key_of = |name: &String| match name.contains('~') {
            true => read_key(&self.folder.join(name)).ok().map(|(key, _)| key),
            // The test leaves out files that are not ours.
            false => Some(percent_encoding::percent_decode_str(name).decode_utf8().ok()?.into_owned())
                .filter(|key| encode(key) == *name),
        };
        let mut keys: Vec<_> =
            self.names()?.iter().filter(|name| name.starts_with(start)).filter_map(key_of).collect();
        keys.retain(|key| key.starts_with(prefix));
        keys.sort();
        Ok(keys)
    }

    fn delete(&self, key: &str) -> Result<()> {
        let path = self.folder.join(file_name(key));
        absent_as_none(fs::remove_file(&path)).map(drop).map_err(|cause| Error::io("remove", &path, cause))
    }

    /// Also clears what killed writers left aside.
    fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let is_aside = |name: &&String| {
            name.strip_prefix('.').is_some_and(|rest| {
                rest.len() == ASIDE_LETTERS && rest.bytes().all(|b| b.is_ascii_alphanumeric())
            })
        };
        for path in self.names()?.iter().filter(is_aside).map(|name| self.folder.join(name)) {
            let age =
                path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED) {
                let _ = fs::remove_file(path);
            }
        }
        self.list(prefix)?.iter().try_for_each(|key| self.delete(key))
    }

    fn address(&self) -> String {
        format!("file://{}", self.root.display())
    }

    fn __built_in(&self, _: Duration) -> Option<BuiltIn> {
        Some(BuiltIn(Arc::new(self.clone())))
    }
}

/// A heartbeat is a key whose value is a counter, so the hosts need no common clock.
impl Heartbeats for FileStore {
    fn beat(&self, key: &str, count: u64, _: Duration) -> Result<()> {
        let (path, count) = (self.folder.join(file_name(key)), count.to_le_bytes());
        // In place: a change to the folder would make every NFS client look its names up again.
        let overwrite = File::options()
            .write(true)
            .open(&path)
            .and_then(|file| file.write_all_at(&count, 4 + key.len() as u64));
        match absent_as_none(overwrite).map_err(|cause| Error::io("write", &path, cause))? {
            Some(()) => Ok(()),
            None => self.put(key, &count),
        }
    }

    fn heartbeat(&self, key: &str) -> Result<Option<Heartbeat>> {
        let count = self.try_get(key)?.and_then(|value| value.try_into().ok());
        Ok(count.map(|count| Heartbeat::Count(u64::from_le_bytes(count))))
    }

    fn remove_heartbeat(&self, key: &str) -> Result<()> {
        self.delete(key)
    }
}
