//! Shared libraries that are not plugins, in `PJRT_HOME/libraries/ARCH/NAME@VERSION/`.

use std::path::{Path, PathBuf};

use super::pins::{Package, Release};
use super::wheel::Wheel;
use super::{Progress, StagingDir, home_or_default, install, verify};
use crate::plugin::home;
use crate::plugin::names::Spec;
use crate::{Error, ErrorKind, Result};

/// Installs, finds or removes a shared library that comes in a wheel, such as one that custom calls need.
///
/// It gives the guarantees of an [`Installer`](super::Installer), and never loads the library.
#[derive(Debug)]
#[must_use = "call `install`, `find` or `uninstall`"]
pub struct LibraryInstaller {
    release: Release,
    home: Option<PathBuf>,
    wheel: Option<PathBuf>,
    repairs: bool,
}

impl LibraryInstaller {
    /// Describes a library by its own short name, its wheel's package, version and SHA-256, and its path in the wheel.
    pub fn new(
        name: &'static str,
        package: &'static str,
        version: &str,
        sha256: &'static str,
        library: &'static str,
    ) -> Result<Self> {
        // Both become part of a path.
        Spec::parse(&format!("{name}@{version}"))?;
        if !home::stays_inside(Path::new(library)) {
            return Err(Error::invalid(format!("{library:?} is not a path inside a wheel"))
                .advise("Give it as `unzip -l` shows it."));
        }
        let package = Package { plugin: name, name: package, library };
        Ok(Self {
            release: Release { package, version: version.into(), sha256: Some(sha256) },
            home: None,
            wheel: None,
            repairs: false,
        })
    }

    /// Uses this folder instead of `PJRT_HOME`.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Takes the library from this copy of the wheel instead of downloading it.
    pub fn wheel(self, file: impl Into<PathBuf>) -> Self {
        Self { wheel: Some(file.into()), ..self }
    }

    /// Has [`install`](Self::install) first [verify](Self::verify) what is there, and replace it if that fails.
    pub fn repair(self) -> Self {
        Self { repairs: true, ..self }
    }

    /// Checks the installed files as [`Installer::verify`](super::Installer::verify) does, and returns the library's path.
    pub fn verify(&self) -> Result<PathBuf> {
        verify(&self.folder()?)
    }

    /// Returns the version of the wheel.
    pub fn version(&self) -> &str {
        &self.release.version
    }

    /// Returns the library's path, if it is installed and whole.
    pub fn find(&self) -> Result<Option<PathBuf>> {
        whole(&self.folder()?)
    }

    /// Installs the library, unless it is already there and whole, and returns its path.
    pub fn install(&self) -> Result<PathBuf> {
        self.install_with_progress(|_| {})
    }

    /// Installs the library as [`install`](Self::install) does, calling `report` many times a second.
    pub fn install_with_progress(&self, mut report: impl FnMut(Progress)) -> Result<PathBuf> {
        let wheel = self.wheel.as_deref().map(Wheel::open).transpose()?;
        let exists =
            |library: &Path| library.metadata().map(drop).map_err(|cause| Error::io("find", library, cause));
        install(&self.release, wheel, &self.folder()?, self.repairs, whole, exists, &mut report)
            .map(|(path, _)| path)
    }

    /// Removes the library. Processes that have it loaded carry on unharmed.
    pub fn uninstall(&self) -> Result<()> {
        let folder = self.folder()?;
        if !folder.exists() {
            let message = format!("{} is not installed in {}", self.release.package.plugin, folder.display());
            return Err(Error::new(ErrorKind::NotFound, message).advise("Check PJRT_HOME."));
        }
        StagingDir::open(&folder, &mut |_| {})?.set_aside(&folder)
    }

    fn folder(&self) -> Result<PathBuf> {
        let libraries = home_or_default(self.home.as_deref())?.join("libraries");
        Ok(libraries.join(std::env::consts::ARCH).join(self.release.folder_name()))
    }
}

fn whole(folder: &Path) -> Result<Option<PathBuf>> {
    match home::library_in(folder) {
        Err(error) if error.kind() == ErrorKind::Incompatible => Err(error),
        other => Ok(other.ok()),
    }
}
