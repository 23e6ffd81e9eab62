//! The `ca=`, `cert=` and `key=` of a network store's URL.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;

use crate::{Error, Result};

const MAX_PEM_BYTES: u64 = 16 << 20;

#[derive(Clone, Default)]
pub(super) struct TlsFiles {
    pub ca: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    /// A fault completes "the store's URL …".
    pub fn parse(query: &str) -> std::result::Result<Self, &'static str> {
        let (mut ca, mut cert, mut key) = (None, None, None);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, path) = parameter.split_once('=').unwrap_or((parameter, ""));
            let slot = match name {
                "ca" => &mut ca,
                "cert" => &mut cert,
                "key" => &mut key,
                _ => return Err("has a parameter other than ca, cert and key"),
            };
            let path = OsString::from_vec(percent_encoding::percent_decode_str(path).collect());
            if path.is_empty() || slot.replace(PathBuf::from(path)).is_some() {
                return Err("has an empty or repeated parameter");
            }
        }
        if cert.is_some() != key.is_some() {
            return Err("has only one of cert= and key=");
        }
        Ok(Self { ca, identity: cert.zip(key) })
    }

    fn stamp(&self) -> Stamp {
        let paths = self.ca.iter().chain(self.identity.iter().flat_map(|(cert, key)| [cert, key]));
        paths
            .map(|path| {
                path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
            })
            .collect()
    }
}

/// Changes when any of the files does.
type Stamp = Vec<Option<(u64, u64, i64, i64)>>;

/// Settings that are made from the files, and made again once those have been renewed.
pub(super) struct Renewed<T> {
    files: TlsFiles,
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    current: Mutex<(Stamp, Arc<T>)>,
}

impl<T> Renewed<T> {
    pub fn new(
        files: TlsFiles,
        make: impl Fn(&TlsFiles) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (current, own) = (Mutex::new((files.stamp(), Arc::new(make(&files)?))), files.clone());
        Ok(Self { files, make: Box::new(move || make(&own)), current })
    }

    /// While the files cannot be used, as when only one of a pair has been written, the earlier ones stand.
    pub fn get(&self) -> Arc<T> {
        let (stamp, mut current) = (self.files.stamp(), self.current.lock());
        if stamp != current.0 {
            match (self.make)() {
                Ok(renewed) => *current = (stamp, Arc::new(renewed)),
                Err(error) => tracing::debug!(%error, "the store's earlier certificates stay in use"),
            }
        }
        current.1.clone()
    }
}

/// Returns at least one.
pub(super) fn read_items<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>> {
    read_pem(path, what, |pem| {
        T::pem_slice_iter(&pem).collect::<Result<Vec<T>, _>>().ok().filter(|items| !items.is_empty())
    })
}

/// `parse` gives no reason for failing: a parser's own errors can quote a private key.
pub(super) fn read_pem<T>(path: &Path, what: &str, parse: impl FnOnce(Vec<u8>) -> Option<T>) -> Result<T> {
    let unusable = || {
        Error::invalid(format!("{} does not hold a {what}", path.display()))
            .advise("Name a regular PEM file that is not encrypted.")
    };
    let unreadable = |cause| Error::io("read", path, cause);
    // A pipe or a device might never end.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(unusable());
    }
    let mut pem = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_PEM_BYTES).read_to_end(&mut pem))
        .map_err(unreadable)?;
    parse(pem).ok_or_else(unusable)
}
