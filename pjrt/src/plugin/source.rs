//! A plugin that has been found, and not yet loaded.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Plugin, config, discover, inspect, load, names};
use crate::{Error, ErrorKind, Options, Result};

/// How a plugin was found. The variants are in the order of the search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// The program gave its path.
    Path,
    /// `PJRT_NAMES_AND_LIBRARY_PATHS` names it.
    NamesAndLibraryPaths,
    /// `TPU_LIBRARY_PATH` points to it.
    TpuLibraryPath,
    /// The plugin is in a folder of `PJRT_PLUGIN_LIBRARY_PATH`.
    PluginLibraryPath,
    /// `pjrt install` put it under `PJRT_HOME`.
    Installed,
    /// The plugin is a package of the active virtual or conda environment, or of the Python interpreter that this process is.
    SitePackages,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Path => "path",
            Self::NamesAndLibraryPaths => "PJRT_NAMES_AND_LIBRARY_PATHS",
            Self::TpuLibraryPath => "TPU_LIBRARY_PATH",
            Self::PluginLibraryPath => "PJRT_PLUGIN_LIBRARY_PATH",
            Self::Installed => "installed",
            Self::SitePackages => "site-packages",
        })
    }
}

/// A plugin's file and how to start it. Finding one runs none of its code.
///
#[doc = libtpu_example!()]
/// use std::time::Duration;
///
/// let tpu = pjrt::PluginSource::find("tpu")?.wait_if_busy(Duration::from_secs(60)).load()?;
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PluginSource {
    pub(crate) name: String,
    pub(crate) version: Option<String>,
    pub(crate) path: PathBuf,
    pub(crate) origin: Origin,
    /// The client options of its configuration file, or why it cannot be loaded. A bad entry is
    /// still listed, so that it neither hides the other plugins nor is silently passed over.
    pub(crate) setup: Result<Options>,
    pub(crate) wait: Duration,
    pub(crate) restore_signal_handlers: bool,
    pub(crate) forced_quirks: Vec<String>,
}

impl PluginSource {
    /// Finds a plugin by `NAME` or `NAME@VERSION`, in any letter case. `gpu` means `cuda` or `rocm`.
    ///
    /// The first match wins, in the order of [`Origin`]'s variants. The working directory is never
    /// searched. If there is none, the error lists the places and gives the install command.
    pub fn find(name: &str) -> Result<Self> {
        discover::find(&names::Spec::parse(name)?)
    }

    /// Finds every plugin on this machine, in the order of the search. Names may repeat.
    ///
    /// A folder that cannot be read is [`ErrorKind::Io`] if nothing is found elsewhere.
    pub fn all() -> Result<Vec<Self>> {
        discover::all()
    }

    /// Finds one plugin for each platform, best first: those that `JAX_PLATFORMS` or `PJRT_DEVICE` names, or
    /// else all that are found, in the order CUDA, others, TPU, CPU.
    pub fn preferred() -> Result<Vec<Self>> {
        discover::preferred()
    }

    /// Returns the names that `JAX_PLATFORMS`, or else `PJRT_DEVICE`, asks for, in order and in lower case.
    pub fn requested_names() -> Result<Vec<String>> {
        discover::requested_platforms()
    }

    /// Describes each place of the search, in order and with its present value, for a message to the user.
    pub fn searched_places() -> Result<Vec<String>> {
        discover::searched_places()
    }

    /// Describes the library at a path, or the one that a `.json` configuration at that path names.
    ///
    /// # Safety
    ///
    /// Loading runs the library's code. Files that are damaged or plainly not plugins are refused,
    /// but one that passes must be a sound PJRT plugin, and must not be changed while it is loaded.
    pub unsafe fn from_path(path: impl AsRef<Path>) -> Self {
        let mut source = Self::configured("", path.as_ref(), Origin::Path);
        let stem = || source.path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        source.name = names::from_file(&source.path).unwrap_or_else(stem);
        source
    }

    pub(crate) fn new(name: &str, path: &Path, origin: Origin) -> Self {
        Self {
            name: name.to_lowercase(),
            version: None,
            path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            origin,
            setup: Ok(Options::new()),
            wait: Duration::ZERO,
            restore_signal_handlers: true,
            forced_quirks: Vec::new(),
        }
    }

    /// As [`new`](Self::new), but the path may be that of a configuration file.
    pub(super) fn configured(name: &str, path: &Path, origin: Origin) -> Self {
        let source = Self::new(name, path, origin);
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            return source;
        }
        match config::read(&source.path) {
            Ok((path, options)) => Self { path, setup: Ok(options), ..source },
            Err(error) => source.broken(error),
        }
    }

    pub(super) fn broken(self, error: Error) -> Self {
        Self { setup: Err(error), ..self }
    }

    /// Returns the plugin's name, in lower case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the version of the plugin's package, if it came from one.
    pub fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Returns the absolute path of the plugin's library.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the client options of the plugin's configuration file, if it has one.
    pub fn options(&self) -> Options {
        self.setup.clone().unwrap_or_default()
    }

    /// Returns how the plugin was found.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Sets how long to keep trying while initialisation fails in a way that can pass, as when another
    /// process holds the TPU.
    ///
    /// By default the first failure is returned, and the next load tries again.
    #[must_use]
    pub fn wait_if_busy(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Sets whether to put back the signal handlers that the plugin replaces as it starts; true by default.
    ///
    /// libtpu takes `SIGTERM` and `SIGABRT`, among others. Only the first load matters.
    #[must_use]
    pub fn restore_signal_handlers(self, restore_signal_handlers: bool) -> Self {
        Self { restore_signal_handlers, ..self }
    }

    /// Fails as [`load`](Self::load) would, as far as that can be told without running any of the plugin.
    pub fn inspect(&self) -> Result<()> {
        self.setup.clone()?;
        inspect::plugin(self.path()).map(drop).map_err(|error| self.blame_origin(error))
    }

    /// Inspects, opens and initialises the library, unless this process already has.
    pub fn load(&self) -> Result<Plugin> {
        self.setup.as_ref().map_err(Error::clone)?;
        // SAFETY: a source comes from the search, whose places are trusted as the dynamic linker
        // trusts its own, or from `from_path`, whose caller vouched for it.
        let (loaded, identity) = unsafe { load::load(self) }.map_err(|error| self.blame_origin(error))?;
        Ok(Plugin { loaded, source: Arc::new(self.clone()), identity: Arc::new(identity) })
    }

    /// Says which setting led to a file that cannot be used.
    fn blame_origin(&self, error: Error) -> Error {
        let kind = error.kind();
        if !matches!(kind, ErrorKind::NotFound | ErrorKind::BadLibrary) {
            return error;
        }
        match (self.origin, &self.version) {
            (Origin::Installed, Some(version)) if kind == ErrorKind::NotFound => {
                error.advise(format!("Repair it with `pjrt install {}@{version}`.", self.name))
            }
            (Origin::Path | Origin::Installed | Origin::SitePackages, _) => error,
            (variable, _) => {
                error.explain(kind, format!("{variable} gives an unusable {} plugin", self.name))
            }
        }
    }
}
