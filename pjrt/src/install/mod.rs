//! Installs the official plugins from their makers' wheels, where [`Plugin::load`](crate::Plugin::load)
//! finds them.
//!
//! This module needs the feature `install`.
//!
//! ```no_run
//! pjrt::install::Installer::new("cpu")?.install()?;
//! let client = pjrt::Client::cpu()?;
//! # Ok::<(), pjrt::Error>(())
//! ```

mod fetch;
mod library;
mod pins;
mod record;
mod tool;
mod wheel;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fetch::Fetched;
pub use library::LibraryInstaller;
use pins::{PACKAGES, Package, Release};
use wheel::Wheel;

use crate::error::none_if;
use crate::plugin::names::Spec;
use crate::plugin::{file_name, home, inspect, try_entries};
use crate::{Error, ErrorKind, PluginSource, Result};

/// The current step of an installation.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`bytes` of `total` needs no more words")]
pub enum Progress {
    /// Another process is installing the same plugin.
    Waiting,
    /// pip or uv is fetching the wheel.
    #[non_exhaustive]
    Downloading { bytes: u64 },
    /// The checksums of the wheel, or of the installed files, are being taken.
    #[non_exhaustive]
    Verifying { bytes: u64, total: u64 },
    /// The wheel is being unpacked.
    #[non_exhaustive]
    Unpacking { bytes: u64, total: u64 },
}

/// A plugin that has been installed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Installed {
    /// The plugin, ready to load.
    pub source: PluginSource,
    /// Whether the plugin was installed already, so that nothing was done.
    pub already_present: bool,
    /// Whether this version has a pinned SHA-256. If not, its wheel could not be verified.
    pub pinned: bool,
}

/// Installs or removes one plugin. Any number of processes may do so at once: a plugin appears whole
/// or not at all, and a library that is in use is never written to.
#[derive(Clone, Debug)]
#[must_use = "call `install` or `uninstall`"]
pub struct Installer {
    spec: Spec,
    home: Option<PathBuf>,
    wheel: Option<PathBuf>,
    repairs: bool,
}

fn failure(message: impl Into<String>, advice: impl Into<String>) -> Error {
    Error::new(ErrorKind::Install, message).advise(advice)
}

impl Installer {
    /// Makes an installer for `cpu`, `tpu` or `cuda`, with `@VERSION` for a version other than the default.
    pub fn new(plugin: &str) -> Result<Self> {
        let mut spec = Spec::parse(plugin)?;
        if spec.name == "gpu" {
            spec.name = "cuda".into();
        }
        let installer = Self { spec, home: None, wheel: None, repairs: false };
        installer.package().map(|_| installer)
    }

    /// Uses this folder instead of `PJRT_HOME`.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Takes the plugin from this file instead of downloading it. The wheel says which version it is.
    pub fn wheel(self, file: impl Into<PathBuf>) -> Self {
        Self { wheel: Some(file.into()), ..self }
    }

    /// Has [`install`](Self::install) first [verify](Self::verify) what is there, and replace it if that fails.
    pub fn repair(self) -> Self {
        Self { repairs: true, ..self }
    }

    /// Compares each installed file with the checksum that its wheel gave, and returns the plugin. It changes nothing.
    ///
    /// A plugin that is absent is [`ErrorKind::NotFound`], and one that has changed is [`ErrorKind::BadLibrary`].
    pub fn verify(&self) -> Result<Installed> {
        let release = self.release(None)?;
        let folder = self.folder(&release)?;
        verify(&folder)?;
        let source = home::source_in(&folder).ok_or_else(|| not_installed(&folder))?;
        Ok(Installed { source, already_present: true, pinned: release.sha256.is_some() })
    }

    /// Installs the plugin, unless it is already there. That check reads only the library's size and headers.
    pub fn install(&self) -> Result<Installed> {
        self.install_with_progress(|_| {})
    }

    /// Installs the plugin as [`install`](Self::install) does, calling `report` many times a second.
    pub fn install_with_progress(&self, mut report: impl FnMut(Progress)) -> Result<Installed> {
        let wheel = self.wheel.as_deref().map(Wheel::open).transpose()?;
        let release = self.release(wheel.as_ref())?;
        let folder = self.folder(&release)?;
        let check = |library: &Path| inspect::plugin(library).map(drop);
        let (source, already_present) =
            install(&release, wheel, &folder, self.repairs, whole, check, &mut report)?;
        Ok(Installed { source, already_present, pinned: release.sha256.is_some() })
    }

    /// Removes the version that was named, or else every version, and returns what it removed.
    /// Processes that have the plugin loaded carry on unharmed.
    pub fn uninstall(&self) -> Result<Vec<PluginSource>> {
        let home = home_or_default(self.home.as_deref())?;
        let mut sources = home::installed(&try_entries(&home::plugins_folder(&home))?);
        sources.retain(|source| self.spec.matches(source.name(), source.version()));
        if sources.is_empty() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{} is not installed in {}", self.spec, home.display()),
            )
            .advise("`pjrt plugins` lists what is, and where each plugin comes from."));
        }
        for source in &sources {
            let spec = Spec { name: source.name.clone(), version: source.version.clone() };
            let folder = home::plugins_folder(&home).join(spec.to_string());
            StagingDir::open(&folder, &mut |_| {})?.set_aside(&folder)?;
        }
        Ok(sources)
    }

    fn folder(&self, release: &Release) -> Result<PathBuf> {
        Ok(home::plugins_folder(&home_or_default(self.home.as_deref())?).join(release.folder_name()))
    }

    fn package(&self) -> Result<&'static Package> {
        PACKAGES.iter().find(|package| package.plugin == self.spec.name).ok_or_else(|| {
            Error::invalid(format!("{} is not a plugin that can be installed", self.spec.name))
                .advise("Choose cpu, tpu or cuda. Register any other in PJRT_NAMES_AND_LIBRARY_PATHS.")
        })
    }

    fn release(&self, wheel: Option<&Wheel>) -> Result<Release> {
        let package = self.package()?;
        let inside = wheel.map(|wheel| wheel.version(package)).transpose()?.flatten();
        if let (Some(inside), Some(named)) = (&inside, &self.spec.version)
            && inside != named
        {
            let advice = "Leave the version out, or give the right file.";
            return Err(failure(format!("the wheel is version {inside}, not {named}"), advice));
        }
        let default = || home::default_version(package.plugin).unwrap_or_default().to_owned();
        Ok(Release::of_plugin(*package, inside.or(self.spec.version.clone()).unwrap_or_else(default)))
    }
}

fn home_or_default(home: Option<&Path>) -> Result<PathBuf> {
    match home {
        Some(home) => std::path::absolute(home).map_err(|cause| Error::io("find", home, cause)),
        None => home::home_folder(),
    }
}

fn not_installed(folder: &Path) -> Error {
    let (name, parent) = (file_name(folder), folder.parent().unwrap_or(folder).display());
    Error::new(ErrorKind::NotFound, format!("{name} is not installed in {parent}"))
        .advise(format!("Check PJRT_HOME, or run `pjrt install {name}`."))
}

/// Returns the library in a folder, once all the files there have been read.
fn verify(folder: &Path) -> Result<PathBuf> {
    if !folder.try_exists().map_err(|cause| Error::io("read", folder, cause))? {
        return Err(not_installed(folder));
    }
    let library = home::library_in(folder)?;
    record::verify(folder, &mut |_| {}).map(|()| library)
}

/// Returns what `whole` finds in the folder, and whether that was there before. `check` is for the new library.
fn install<T>(
    release: &Release,
    wheel: Option<Wheel>,
    folder: &Path,
    repairs: bool,
    whole: fn(&Path) -> Result<Option<T>>,
    check: fn(&Path) -> Result<()>,
    report: &mut dyn FnMut(Progress),
) -> Result<(T, bool)> {
    let present = || match whole(folder)? {
        Some(found) if repairs => Ok(none_if(ErrorKind::BadLibrary, || verify(folder))?.map(|_| found)),
        other => Ok::<_, Error>(other),
    };
    // Before the lock too, so that a read-only home works.
    if let Some(found) = present()? {
        return Ok((found, true));
    }
    let staging = StagingDir::open(folder, report)?;
    if let Some(found) = present()? {
        return Ok((found, true));
    }
    let staged = stage(release, wheel, &staging.scratch, check, report)?;
    staging.set_aside(folder)?;
    fs::rename(&staged, folder).map_err(|cause| Error::io("create", folder, cause))?;
    let gone = || failure(format!("{} changed as it was installed", folder.display()), "Try again.");
    Ok((whole(folder)?.ok_or_else(gone)?, false))
}

/// The plugin in a folder, unless it is absent or damaged. A newer release's is left alone.
fn whole(folder: &Path) -> Result<Option<PluginSource>> {
    let Some(source) = home::source_in(folder) else { return Ok(None) };
    match source.setup.clone().and_then(|_| inspect::plugin(source.path())) {
        Ok(_) => Ok(Some(source)),
        Err(error) if error.kind() == ErrorKind::Incompatible => Err(error),
        Err(_) => Ok(None),
    }
}

/// Makes, inside `scratch`, the folder that is to be published.
fn stage(
    release: &Release,
    wheel: Option<Wheel>,
    scratch: &Path,
    check: fn(&Path) -> Result<()>,
    report: &mut dyn FnMut(Progress),
) -> Result<PathBuf> {
    let staged = scratch.join("staged");
    let wheel = match wheel {
        Some(wheel) => Some(wheel),
        None => match fetch::fetch(release, scratch, &staged, report)? {
            Fetched::Wheel(path) => Some(Wheel::open(&path)?),
            Fetched::Unpacked => None,
        },
    };
    let mut sha256 = release.sha256.map(str::to_owned);
    if let Some(wheel) = wheel {
        sha256 = Some(wheel.verify(release, report)?);
        wheel.unpack(&staged, report)?;
    }
    record::check_identity(&staged, release)?;
    let library = staged.join(release.package.library);
    check(&library).map_err(|error| {
        let problem = error.details().message.replace(&format!("{}/", staged.display()), "");
        failure(
            format!("the wheel has no usable plugin: {problem}"),
            "Check that it is the makers' wheel for this machine.",
        )
    })?;

    let publish = || {
        let file = File::open(&library)?;
        let manifest = serde_json::json!({
            "format": home::FORMAT,
            "package": release.package.name,
            "version": release.version,
            "wheel_sha256": sha256,
            "library": release.package.library,
            "library_bytes": file.metadata()?.len(),
        });
        fs::write(staged.join(home::MANIFEST), format!("{manifest:#}\n"))?;
        // Otherwise a power cut could leave the rename on disk without the data.
        file.sync_all()?;
        File::open(staged.join(home::MANIFEST))?.sync_all()
    };
    publish().map_err(|cause| Error::io("write", &staged, cause))?;
    Ok(staged)
}

/// The sole right to change one plugin's folder, and a scratch folder on the same file system.
struct StagingDir {
    scratch: PathBuf,
    _lock: File,
}

impl StagingDir {
    fn open(folder: &Path, report: &mut dyn FnMut(Progress)) -> Result<Self> {
        let sibling = |suffix| folder.with_file_name(format!(".{}.{suffix}", file_name(folder)));
        let (lock_path, scratch) = (sibling("lock"), sibling("work"));
        let mut open = || {
            fs::create_dir_all(folder.parent().unwrap_or(folder))?;
            let lock = File::options().append(true).create(true).open(&lock_path)?;
            if lock.try_lock().is_err() {
                report(Progress::Waiting);
                lock.lock()?;
            }
            // Whatever is here was left by an interrupted run.
            let _ = fs::remove_dir_all(&scratch);
            fs::create_dir(&scratch).map(|()| lock)
        };
        let lock = open().map_err(|cause| {
            Error::io("write in", folder.parent().unwrap_or(folder), cause)
                .advise("Set PJRT_HOME to a folder that you can write to.")
        })?;
        Ok(Self { scratch, _lock: lock })
    }

    /// Removes a folder in one step. Its files are unlinked later, which those who use them survive.
    fn set_aside(&self, folder: &Path) -> Result<()> {
        match fs::rename(folder, self.scratch.join("old")) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::io("remove", folder, cause))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for StagingDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
