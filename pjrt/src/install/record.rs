//! What an unpacked wheel says of itself, in its `NAME-VERSION.dist-info` folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::pins::Release;
use super::wheel::sha256_of;
use super::{Progress, failure};
use crate::plugin::{file_name, home, try_entries};
use crate::{Error, Result};

/// Reads a folder's name as a package and a version, spelt as a requirement has them.
pub(super) fn package_and_version(folder: &str) -> Option<(String, String)> {
    let (name, version) = folder.strip_suffix(".dist-info")?.split_once('-')?;
    Some((normalized(name), version.to_lowercase()))
}

fn normalized(package: &str) -> String {
    package.to_lowercase().replace(['_', '.'], "-")
}

pub(super) fn folder_in(unpacked: &Path) -> Result<Option<PathBuf>> {
    Ok(try_entries(unpacked)?.into_iter().find(|folder| package_and_version(&file_name(folder)).is_some()))
}

/// Fails unless the wheel is the one that was asked for. An index, or a tool's settings, can substitute another.
pub(super) fn check_identity(unpacked: &Path, release: &Release) -> Result<()> {
    let wanted = (normalized(release.package.name), release.version.clone());
    let found = match folder_in(unpacked)?.and_then(|folder| package_and_version(&file_name(&folder))) {
        Some(found) if found == wanted => return Ok(()),
        Some((name, version)) => format!("is {name:?} of version {version:?}"),
        None => "does not say what it is".into(),
    };
    Err(failure(
        format!("{} was asked for, and the wheel {found}", release.requirement()),
        "Check the file, or the overrides and the index in the settings of pip or uv. Nothing was installed.",
    ))
}

/// Compares each file with the SHA-256 that the wheel's `RECORD` has for it.
pub(super) fn verify(unpacked: &Path, report: &mut dyn FnMut(Progress)) -> Result<()> {
    let damaged = |problem: &str| home::damaged(unpacked, problem);
    let unreadable = |path: &Path, cause: std::io::Error| match cause.kind() {
        std::io::ErrorKind::NotFound => damaged(&format!("{:?} is missing", file_name(path))),
        _ => Error::io("read", path, cause),
    };
    let record =
        folder_in(unpacked)?.ok_or_else(|| damaged("its .dist-info folder is missing"))?.join("RECORD");
    let record = fs::read(&record).map_err(|cause| unreadable(&record, cause))?;
    let record = String::from_utf8_lossy(&record);
    // Each line is `PATH,sha256=DIGEST,SIZE`, and a path with a comma is in quotes.
    let files: Vec<(PathBuf, &str, u64)> = (record.lines())
        .filter_map(|line| {
            let (name, rest) = line.rsplit_once(",sha256=")?;
            let (digest, size) = rest.split_once(',')?;
            Some((
                unpacked.join(name.trim_matches('"')),
                digest.trim_end_matches('='),
                size.parse().unwrap_or(0),
            ))
        })
        .collect();
    let library = home::library_in(unpacked).ok();
    if files.is_empty() || library.is_some_and(|library| files.iter().all(|(path, ..)| *path != library)) {
        return Err(damaged("its RECORD is incomplete"));
    }
    let (mut bytes, total) = (0, files.iter().fold(0_u64, |total, file| total.saturating_add(file.2)));
    for (path, digest, _) in files {
        // Opening a pipe would block.
        let is_file = path.metadata().map_err(|cause| unreadable(&path, cause))?.is_file();
        let found = is_file.then(|| {
            let file = File::open(&path).map_err(|cause| unreadable(&path, cause))?;
            sha256_of(&file, &path, |more| {
                bytes += more;
                report(Progress::Verifying { bytes, total: total.max(bytes) });
            })
        });
        if found.transpose()?.is_none_or(|found| URL_SAFE_NO_PAD.encode(found) != digest) {
            return Err(damaged(&format!("{:?} fails its checksum", file_name(&path))));
        }
    }
    Ok(())
}
