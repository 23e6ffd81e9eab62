//! Compiled programs on disk.
//!
//! Format 1 is the subfolder `v1`, with a saved executable for each key, named by the key. A file's
//! time is that of its last use.

mod eviction;
mod in_memory;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

pub use in_memory::ExecutableCache;

use crate::digest::sha256_hex;
use crate::error::none_if;
use crate::executable::compile_options::Resolved;
use crate::executable::saved::Target;
use crate::plugin::home;
use crate::program::{Prepared, read_limited};
use crate::{Client, Error, ErrorKind, Executable, Result};

const NAME: &str = "cache";
const FORMAT: &str = "v1";
const DEFAULT_MAX_BYTES: u64 = 4 << 30;

/// Keeps compiled programs between runs. Any number of threads and processes may share one.
///
/// The key covers the program, its options, the client's options, `XLA_FLAGS`, `LIBTPU_INIT_ARGS`,
/// the plugin's build, the topology, and for the CPU the processor's features and number of cores. A damaged entry is
/// compiled again, and a failure to write one is only logged.
///
/// ```
/// # let client = pjrt::Client::cpu()?;
/// # let program = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";
/// let cache = pjrt::CompilationCache::in_home()?;
/// let executable = client.compile_with(program, &pjrt::CompileOptions::new().cache(&cache))?;
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CompilationCache {
    folder: Arc<Path>,
    /// Where else entries are looked for.
    read_only: Option<Arc<Path>>,
    max_bytes: u64,
    /// Hits and misses.
    counts: Arc<[AtomicU64; 2]>,
}

impl CompilationCache {
    /// Opens the cache in its [default folder](Self::default_folder).
    ///
    /// If that is not in `PJRT_HOME`, this user's entries there are still found.
    pub fn in_home() -> Result<Self> {
        let (folder, in_home) = (Self::default_folder()?, home::home_folder()?.join(NAME));
        let read_only = (folder != in_home).then(|| in_home.join(FORMAT).into());
        Ok(Self { read_only, ..Self::open(folder)? })
    }

    /// Returns the folder that [`in_home`](Self::in_home) opens, which is in `PJRT_HOME` unless
    /// [that is read-only](crate::cache_folder).
    pub fn default_folder() -> Result<PathBuf> {
        home::cache_folder(NAME)
    }

    /// Opens the cache in a folder, which is created if it is missing.
    ///
    /// Its entries are machine code, so it is kept private, and one that another user could write to is
    /// refused.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref().join(FORMAT);
        let made = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .and_then(|()| folder.canonicalize());
        let folder = made.map_err(|cause| Error::io("create", &folder, cause))?;
        if !is_private(&folder.metadata().map_err(|cause| Error::io("read", &folder, cause))?) {
            return Err(Error::new(
                ErrorKind::Io,
                format!("the cache {} belongs to another user, or others can write to it", folder.display()),
            )
            .advise("Make it yours alone, with `chmod 700`, or choose another folder."));
        }
        Ok(Self {
            folder: folder.into(),
            read_only: None,
            max_bytes: DEFAULT_MAX_BYTES,
            counts: Arc::default(),
        })
    }

    /// Sets the size past which the entries used longest ago are removed; 4 GiB by default.
    ///
    /// With more than 256 entries, a tenth of this is freed at a time.
    #[must_use]
    pub fn max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Returns how many programs this value and its clones have found in the cache.
    pub fn hits(&self) -> u64 {
        self.counts[0].load(Relaxed)
    }

    /// Returns how many programs this value and its clones have had to compile.
    pub fn misses(&self) -> u64 {
        self.counts[1].load(Relaxed)
    }

    pub(crate) fn get_or_compile(
        &self,
        client: &Client,
        program: &Prepared<'_>,
        options: &Resolved,
        compile: &dyn Fn() -> Result<Executable>,
    ) -> Result<Executable> {
        let mut target = Target::of_client(client).limited_to(&options.max_isa, None).identity();
        // The compiler splits its loops for that many threads.
        if client.quirks().runs_host_code {
            target += &format!("\n{:?}", client.threads());
        }
        let flags = client.plugin().compiler_settings()?;
        let client_options = format!("{:?}", client.options().iter().collect::<Vec<_>>());
        let parts =
            [target.as_bytes(), flags.as_bytes(), client_options.as_bytes(), &options.bytes, program.code()];
        // With the lengths, so that bytes cannot move from one part to the next.
        let key = sha256_hex(&[&[format!("{:?}", parts.map(<[u8]>::len)).as_bytes()][..], &parts].concat());
        let path = self.folder.join(&key);
        let read = |path: &Path| none_if(ErrorKind::NotFound, || self.read(client, path, &key, program));
        let elsewhere = || read(&self.read_only.as_ref()?.join(&key)).ok()?;
        match read(&path).map(|found| found.or_else(elsewhere)) {
            Ok(Some(executable)) => {
                self.counts[0].fetch_add(1, Relaxed);
                return Ok(executable);
            }
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "a cache entry cannot be used"),
        }
        self.counts[1].fetch_add(1, Relaxed);
        let executable = compile()?;
        let stored = executable
            .serialize_with_key(&key)
            .and_then(|saved| self.write(&path, &saved).map_err(|cause| Error::io("write", &path, cause)));
        if let Err(error) = stored {
            tracing::warn!(%error, "a compiled program was not cached");
        }
        Ok(executable)
    }

    fn read(&self, client: &Client, path: &Path, key: &str, program: &Prepared<'_>) -> Result<Executable> {
        let unreadable = |cause| Error::io("read", path, cause);
        // Neither a link to elsewhere, nor a pipe that would block.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(path).map_err(unreadable)?;
        // The open file, not its path: the folder may be swapped at any moment.
        let metadata = file.metadata().map_err(unreadable)?;
        if !is_private(&metadata) || !metadata.is_file() {
            return Err(Error::new(ErrorKind::Io, format!("{} is not a private file", path.display())));
        }
        let saved = read_limited(&file, path, self.max_bytes.min(1 << 40))?;
        // SAFETY: only this user can write to the entry, which is as far as the cache is trusted.
        let executable = unsafe { client.load_saved(&saved, Some((key, program))) }?;
        let _ = file.set_modified(SystemTime::now());
        Ok(executable)
    }

    /// Not synced: after a power cut, the checksum finds what was lost.
    fn write(&self, path: &Path, saved: &[u8]) -> io::Result<()> {
        // Somebody may have cleared the cache by removing the folder.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        if saved.len() as u64 <= self.max_bytes {
            let mut file = tempfile::Builder::new().suffix(eviction::PARTIAL).tempfile_in(&self.folder)?;
            file.write_all(saved)?;
            file.as_file().set_modified(SystemTime::now())?;
            file.persist(path)?;
        }
        eviction::after_write(&self.folder, saved.len() as u64, self.max_bytes)
    }
}

fn is_private(metadata: &fs::Metadata) -> bool {
    // SAFETY: it has no preconditions.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}
