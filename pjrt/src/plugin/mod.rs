//! Finding, checking and loading plugins.

mod build_id;
pub(crate) mod config;
pub(crate) mod cuda;
pub(crate) mod discover;
pub(crate) mod environment;
pub(crate) mod hardware;
pub(crate) mod home;
pub(crate) mod inspect;
pub(crate) mod interpose;
pub(crate) mod load;
pub(crate) mod names;
mod open;
mod python;
pub(crate) mod source;
pub(crate) mod tpu;
mod usage;
pub(crate) mod xla_flags;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;

pub use source::{Origin, PluginSource};

use crate::backend::{Identity, Quirks};
use crate::error::optional;
use crate::process::gate;
use crate::raw::{Api, Extension};
use crate::{ApiVersion, Attributes, Error, Result};

/// A loaded and initialised plugin. Clones are cheap.
///
/// A library is initialised once per process, however many threads ask and under whatever path, and
/// is never unloaded.
///
/// ```
/// let plugin = pjrt::Plugin::load("cpu")?;
/// let client = plugin.client().option("cpu_device_count", 12).build()?;
/// assert_eq!(client.devices().len(), 12);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone)]
pub struct Plugin {
    loaded: &'static load::Loaded,
    source: Arc<PluginSource>,
    identity: Arc<Identity>,
}

impl Plugin {
    /// Loads a plugin by name: `cpu`, `tpu`, `cuda`, `tpu@0.0.19` or any registered name, in any
    /// letter case. [`PluginSource::find`] says where it looks, and offers more control.
    ///
    /// Once a name has loaded, it means the same plugin for the rest of the process.
    #[doc(alias = "PJRT_Plugin_Initialize")]
    pub fn load(name: &str) -> Result<Self> {
        static BY_NAME: Mutex<Vec<(String, Plugin)>> = Mutex::new(Vec::new());
        let name = name.trim();
        let find = |all: &[(String, Plugin)]| {
            all.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, plugin)| plugin.clone())
        };
        if let Some(plugin) = gate::join_and_enter().map(|_pass| find(&BY_NAME.lock()))? {
            return Ok(plugin);
        }
        let plugin = PluginSource::find(name)?.load()?;
        let mut all = BY_NAME.lock();
        Ok(find(&all).unwrap_or_else(|| {
            all.push((name.to_owned(), plugin.clone()));
            plugin
        }))
    }

    /// Loads the library, or the JSON configuration, at a path.
    ///
    /// # Safety
    ///
    /// As for [`PluginSource::from_path`].
    pub unsafe fn from_path(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { PluginSource::from_path(path) }.load()
    }

    /// Loads the library that the dynamic linker finds under a file name, such as `libtpu.so`, as `dlopen` does.
    ///
    /// That searches the libraries that are loaded already, this one's run path, `LD_LIBRARY_PATH` and the system's folders.
    /// A name that it does not find is [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    ///
    /// # Safety
    ///
    /// As for [`PluginSource::from_path`], and the file must be whole: it is opened before it can be inspected.
    #[doc(alias = "dlopen")]
    pub unsafe fn from_library_name(file_name: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::from_path(load::open_by_name(file_name.as_ref())?) }
    }

    /// Returns the name that the plugin was found under, in lower case.
    pub fn name(&self) -> &str {
        self.source.name()
    }

    /// Returns the source that the plugin was loaded from.
    pub fn source(&self) -> &PluginSource {
        &self.source
    }

    /// Returns the version of the C API that the plugin implements.
    pub fn api_version(&self) -> ApiVersion {
        self.api().version
    }

    /// Returns the plugin's attributes, such as `stablehlo_current_version`. Empty if it says nothing.
    #[doc(alias = "PJRT_Plugin_Attributes")]
    pub fn attributes(&self) -> Result<&Attributes> {
        self.loaded.attributes.get_or_try_init(|| {
            let api = self.api();
            // They are static data, which `exit` must not destroy while we copy it.
            let _pass = gate::enter()?;
            // SAFETY: the plugin is initialised, and its attributes last as long as the process.
            let read = || unsafe {
                call_for_attributes!(api, PJRT_Plugin_Attributes_Args {} => attributes, num_attributes)
            };
            Ok(Box::new(optional(read)?.unwrap_or_default()))
        })
    }

    /// Returns the names of the plugin's extensions, such as `FFI`. One newer than this crate is `type N`.
    pub fn extensions(&self) -> Vec<String> {
        self.api().extensions.iter().map(Extension::name).collect()
    }

    pub(crate) fn api(&self) -> &'static Api {
        &self.loaded.api
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Returns its quirks as the platform that a client or a topology has reported.
    pub(crate) fn quirks_as(&self, platform: &str) -> Quirks {
        Quirks::of(platform, self.api(), &self.source.forced_quirks)
    }

    /// Returns its quirks as far as they are known without a client or a topology.
    pub(crate) fn quirks(&self) -> Quirks {
        self.quirks_as(&self.identity.platform)
    }
}

/// Two plugins are equal if they are the same library in memory.
impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.loaded, other.loaded)
    }
}

impl Eq for Plugin {}

impl std::hash::Hash for Plugin {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.loaded, state);
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plugin")
            .field("name", &self.name())
            .field("path", &self.source.path())
            .field("api_version", &format_args!("{}", self.api_version()))
            .finish()
    }
}

/// What is in a folder, in a fixed order. A folder that is not there is empty.
pub(crate) fn try_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = match list() {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Vec::new()
        }
        other => other.map_err(|cause| Error::io("read", folder, cause))?,
    };
    paths.sort();
    Ok(paths)
}

/// [`try_entries`], where a folder that cannot be read is as good as empty.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    try_entries(folder).unwrap_or_default()
}

pub(crate) fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
