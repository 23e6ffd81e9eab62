//! Checks and unpacks a wheel, which is a zip archive.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use zip::ZipArchive;

use super::pins::{Package, Release};
use super::{Progress, failure, record};
use crate::plugin::{home, names};
use crate::{Error, Result};

/// The largest real one has 12 files and 520 MB.
const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 8 << 30;

/// One open file serves the checksum and the unpacking, so that both see the same bytes.
pub(super) struct Wheel {
    path: PathBuf,
    file: File,
}

impl Wheel {
    pub fn open(path: &Path) -> Result<Self> {
        let unreadable = |cause| Error::io("read", path, cause);
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() > MAX_BYTES {
            let problem =
                format!("{} is not a regular file of at most {} GiB", path.display(), MAX_BYTES >> 30);
            return Err(failure(problem, "Give the path of a .whl file."));
        }
        Ok(Self { path: path.to_owned(), file: File::open(path).map_err(unreadable)? })
    }

    fn refuse(&self, problem: impl std::fmt::Display) -> Error {
        failure(
            format!("{} {problem}", self.path.display()),
            "Download the makers' wheel again. Nothing was installed.",
        )
    }

    fn archive(&self) -> Result<ZipArchive<&File>> {
        let archive = ZipArchive::new(&self.file)
            .map_err(|cause| self.refuse(format!("is not a whole wheel: {cause}")))?;
        if archive.len() > MAX_FILES {
            return Err(self.refuse(format!("has more than {MAX_FILES} files")));
        }
        Ok(archive)
    }

    /// The version that its `NAME-VERSION.dist-info` folder gives, if it has one.
    pub fn version(&self, package: &Package) -> Result<Option<String>> {
        let archive = self.archive()?;
        let found = (archive.file_names().flatten())
            .find_map(|name| record::package_and_version(name.split_once('/')?.0));
        match found {
            Some((name, _)) if name != package.name => Err(failure(
                format!(
                    "{} is the package {name:?}, but the {} plugin is in {}",
                    self.path.display(),
                    package.plugin,
                    package.name
                ),
                "Check the plugin's name and the file.",
            )),
            other => Ok(other.map(|(_, version)| version).filter(|version| names::is_version(version))),
        }
    }

    /// Compares the file with the release's pin, if it has one, and returns its SHA-256.
    pub fn verify(&self, release: &Release, report: &mut dyn FnMut(Progress)) -> Result<String> {
        let unreadable = |cause| Error::io("read", &self.path, cause);
        let (mut bytes, total) = (0, self.file.metadata().map_err(unreadable)?.len());
        (&self.file).rewind().map_err(unreadable)?;
        let found = crate::digest::hex(&sha256_of(&self.file, &self.path, |more| {
            bytes += more;
            report(Progress::Verifying { bytes, total });
        })?);
        match release.sha256 {
            Some(pinned) if pinned != found => Err(failure(
                format!(
                    "{} fails its checksum: its SHA-256 is {found}, and {} is pinned to {pinned}",
                    self.path.display(),
                    release.folder_name()
                ),
                format!(
                    "It is damaged, or is another build. Nothing was installed. The pinned one comes from `{}`.",
                    release.pip_command()
                ),
            )),
            _ => Ok(found),
        }
    }

    pub fn unpack(&self, folder: &Path, report: &mut dyn FnMut(Progress)) -> Result<()> {
        let mut archive = self.archive()?;
        let too_large = || self.refuse(format!("unpacks to more than {} GiB", MAX_BYTES >> 30));
        let total =
            u64::try_from(archive.decompressed_size().unwrap_or(0)).ok().filter(|total| *total <= MAX_BYTES);
        let (mut bytes, total) = (0, total.ok_or_else(too_large)?);
        let damaged = |cause: io::Error| self.refuse(format!("is damaged: {cause}"));
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(|cause| damaged(cause.into()))?;
            let name = entry.name().map_err(|cause| damaged(cause.into()))?.into_owned();
            // With no links and only plain names, nothing can land outside the folder.
            let plain = home::stays_inside(Path::new(&name));
            if !plain || name.is_empty() || name.contains(['\\', '\0']) || entry.is_symlink() {
                return Err(
                    self.refuse(format!("has the entry {name:?}, which could lead outside its folder"))
                );
            }
            if entry.is_dir() {
                continue;
            }
            let path = folder.join(&name);
            let unwritable = |cause| Error::io("write", &path, cause);
            fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(unwritable)?;
            let mut output = File::create_new(&path).map_err(unwritable)?;
            each_chunk(entry, damaged, |chunk| {
                bytes += chunk.len() as u64;
                report(Progress::Unpacking { bytes, total: total.max(bytes) });
                if bytes > MAX_BYTES { Err(too_large()) } else { output.write_all(chunk).map_err(unwritable) }
            })?;
        }
        Ok(())
    }
}

/// Hashes the rest of a file, and tells `advance` the size of each piece.
pub(super) fn sha256_of(file: &File, path: &Path, mut advance: impl FnMut(u64)) -> Result<[u8; 32]> {
    let mut hasher = Sha256::new();
    each_chunk(
        file,
        |cause| Error::io("read", path, cause),
        |chunk| {
            hasher.update(chunk);
            advance(chunk.len() as u64);
            Ok(())
        },
    )?;
    Ok(hasher.finalize().into())
}

fn each_chunk(
    mut reader: impl Read,
    unreadable: impl Fn(io::Error) -> Error,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; 1 << 20];
    loop {
        match reader.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => take(&buffer[..length])?,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(unreadable(cause)),
        }
    }
}
