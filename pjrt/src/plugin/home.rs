//! The folder of installed plugins: `PJRT_HOME/plugins/ARCH/NAME@VERSION/`.
//!
//! Each holds the unpacked wheel and a `manifest.json`, and appears by a single rename.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde_json::Value as Json;

use super::names::{Spec, is_word, version_key};
use super::{Origin, PluginSource, config, file_name};
use crate::{Error, ErrorKind, Result};

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const FORMAT: u64 = 1;

/// The version that a bare name means, for each plugin that can be installed.
pub(crate) const DEFAULT_VERSIONS: [(&str, &str); 3] =
    [("cpu", "0.0.1"), ("tpu", "0.0.55"), ("cuda", "0.12.1")];

pub(crate) fn default_version(name: &str) -> Option<&'static str> {
    DEFAULT_VERSIONS.iter().find(|(known, _)| *known == name).map(|(_, version)| *version)
}

/// Returns the folder of installed plugins: `PJRT_HOME`, or `pjrt` in the user's cache directory.
pub fn home_folder() -> Result<PathBuf> {
    super::load::reading_environment(folder)
}

/// Returns where this user's cache of this name belongs, which need not exist yet.
///
/// That is in the [home folder](home_folder), unless the home is read-only or the cache there is another user's. Then
/// it is in `pjrt` in the user's cache directory.
pub fn cache_folder(name: &str) -> Result<PathBuf> {
    if !is_word(name) {
        return Err(Error::invalid(format!("{name:.200?} cannot be the name of a cache"))
            .advise("Give one word, such as `kernels`."));
    }
    super::load::reading_environment(|| {
        let in_home = folder()?.join(name);
        // SAFETY: it has no preconditions.
        let is_foreign = in_home.metadata().is_ok_and(|cache| cache.uid() != unsafe { libc::geteuid() });
        let is_usable =
            !is_foreign && in_home.ancestors().find(|path| path.exists()).is_some_and(is_writable);
        Ok(users_folder().filter(|_| !is_usable).map_or(in_home, |own| own.join(name)))
    })
}

fn is_writable(folder: &Path) -> bool {
    CString::new(folder.as_os_str().as_bytes()).is_ok_and(|folder| {
        // SAFETY: the path is a C string that outlives the call.
        unsafe {
            libc::faccessat(libc::AT_FDCWD, folder.as_ptr(), libc::W_OK | libc::X_OK, libc::AT_EACCESS) == 0
        }
    })
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// [`home_folder`], for a caller that holds the lock on the environment.
pub(crate) fn folder() -> Result<PathBuf> {
    if let Some(home) = variable("PJRT_HOME") {
        return std::path::absolute(&home).map_err(|cause| Error::io("find", &home, cause));
    }
    users_folder().ok_or_else(|| {
        Error::new(ErrorKind::NotFound, "this user has no home directory")
            .advise("Set PJRT_HOME to a folder for plugins.")
    })
}

fn users_folder() -> Option<PathBuf> {
    let in_home = || {
        Some(std::env::home_dir()?.join(if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" }))
    };
    // A relative default would mean searching the working directory.
    let cache = variable("XDG_CACHE_HOME").into_iter().chain(in_home()).find(|path| path.is_absolute());
    cache.map(|cache| cache.join("pjrt"))
}

/// By architecture, since one home directory may be mounted on unlike machines.
pub(crate) fn plugins_folder(home: &Path) -> PathBuf {
    home.join("plugins").join(std::env::consts::ARCH)
}

/// The plugins in these entries of the [`plugins_folder`]: for each name, the default version first and then the newest.
pub(crate) fn installed(folders: &[PathBuf]) -> Vec<PluginSource> {
    let mut sources: Vec<_> = folders.iter().filter_map(|folder| source_in(folder)).collect();
    sources.sort_by_cached_key(|source| {
        let is_default = source.version() == default_version(source.name());
        (source.name.clone(), std::cmp::Reverse((is_default, source.version().map(version_key))))
    });
    sources
}

pub(crate) fn source_in(folder: &Path) -> Option<PluginSource> {
    let Spec { name, version } =
        Spec::parse(&file_name(folder)).ok().filter(|spec| spec.version.is_some())?;
    let source = PluginSource { version, ..PluginSource::new(&name, folder, Origin::Installed) };
    Some(match library_in(folder) {
        Ok(path) => PluginSource { path, ..source },
        Err(error) => source.broken(error),
    })
}

/// Returns whether a path leads only downwards from a folder.
pub(crate) fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

pub(crate) fn damaged(folder: &Path, problem: &str) -> Error {
    Error::new(
        ErrorKind::BadLibrary,
        format!("the installation in {} is damaged: {problem}", folder.display()),
    )
    .advise(format!("Repair it with `pjrt install {}`.", file_name(folder)))
}

pub(crate) fn library_in(folder: &Path) -> Result<PathBuf> {
    let damaged = |problem| damaged(folder, problem);
    let bytes = match config::read_small(&folder.join(MANIFEST)) {
        Err(error) if error.kind() == ErrorKind::Io => return Err(error),
        other => other.unwrap_or_default(),
    };
    let manifest: Json = serde_json::from_slice(&bytes).unwrap_or_default();
    if let Some(format) = manifest["format"].as_u64().filter(|format| *format > FORMAT) {
        let message = format!("{} was installed by a newer release, in format {format}", folder.display());
        return Err(Error::new(ErrorKind::Incompatible, message)
            .advise("Update this program, or use another PJRT_HOME."));
    }
    let library = manifest["library"].as_str().map(Path::new);
    let library = library.filter(|path| stays_inside(path));
    let library = folder.join(library.ok_or_else(|| damaged("its manifest is missing or unreadable"))?);
    match library.metadata() {
        Ok(file) if Some(file.len()) == manifest["library_bytes"].as_u64() => Ok(library),
        Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {
            Err(Error::io("read", &library, cause))
        }
        _ => Err(damaged("its library is missing or has changed size")),
    }
}
