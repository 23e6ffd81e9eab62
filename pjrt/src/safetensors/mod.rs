//! Weights from safetensors files, and [checkpoints](Checkpoint) to them.
//!
//! This module needs the feature `safetensors`.
//!
//! ```
//! use pjrt::safetensors::TensorFile;
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("model.safetensors");
//! # let header = br#"{"bias":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}"#;
//! # let (length, one) = ((header.len() as u64).to_le_bytes(), 1.0_f32.to_le_bytes());
//! # std::fs::write(&path, [&length[..], header, &one, &one].concat()).unwrap();
//! let device = pjrt::Client::cpu()?.default_device()?;
//! let file = TensorFile::open(path)?;
//! for tensor in file.tensors() {
//!     println!("{} {}", tensor.name(), tensor.shape());
//! }
//! let bias = file.tensor("bias")?.upload(&device)?;
//! assert_eq!(bias.to_vec::<f32>()?, [1.0, 1.0]);
//! # Ok::<(), pjrt::Error>(())
//! ```

mod checkpoint;
mod header;
mod partial;
mod runs;
mod shards;
mod stamp;
mod tensor;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use checkpoint::Checkpoint;
use header::Header;
use memmap2::{Mmap, MmapOptions};
use stamp::Stamp;
pub use tensor::Tensor;

use crate::error::near_miss;
use crate::{Error, ErrorKind, Result};

#[cfg(target_endian = "big")]
compile_error!("safetensors files are little-endian, and nothing here swaps their bytes");

/// A safetensors file whose header has been checked. A tensor's data is read only when it is asked for.
#[derive(Clone)]
pub struct TensorFile {
    source: Arc<Source>,
    /// In order of name.
    tensors: Vec<Tensor>,
    metadata: BTreeMap<String, String>,
}

struct Source {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    Open(File, Box<Stamp>),
    Mapped(Arc<Mmap>),
}

impl TensorFile {
    /// Opens a file to read from. Each upload reads its tensor into new memory, which on the CPU
    /// becomes the buffer. If the file has been written to since it was opened, that fails with [`ErrorKind::Damaged`].
    /// Removing the file, or renaming another over it, is harmless.
    ///
    /// A file that is cut short is [`ErrorKind::Damaged`], and one of another format is
    /// [`ErrorKind::InvalidArgument`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, file) = (path.as_ref(), open(path.as_ref())?);
        let stamp = Stamp::of(&file, path).map_err(|cause| Error::io("read", path, cause))?;
        let header = Header::read(&file, path)?;
        Ok(Self::new(path, Contents::Open(file, stamp.into()), header))
    }

    /// Maps a file into memory. Uploads go straight from the map, and on the CPU, a tensor that starts
    /// at a multiple of 64 bytes in the file is not copied at all. Most files align their tensors less, and those are copied:
    /// [`Buffer::is_zero_copy`](crate::Buffer::is_zero_copy) tells, and [`Tensor::try_zero_copy`] refuses to copy.
    ///
    /// # Safety
    ///
    /// No process may write to the file or truncate it while the map is in use: until this value, its
    /// tensors, their bytes and buffers, and the work on those have all gone. Removing the file, or
    /// renaming another over it, is harmless.
    pub unsafe fn map(path: impl AsRef<Path>) -> Result<Self> {
        let (path, file) = (path.as_ref(), open(path.as_ref())?);
        let header = Header::read(&file, path)?;
        // SAFETY: the caller promises that the file keeps its contents, and the length that was checked.
        let map = unsafe { MmapOptions::new().len(header.file_length).map(&file) }
            .map_err(|cause| Error::io("map", path, cause).advise("Use TensorFile::open instead."))?;
        Ok(Self::new(path, Contents::Mapped(Arc::new(map)), header))
    }

    fn new(path: &Path, contents: Contents, header: Header) -> Self {
        let source = Arc::new(Source { path: path.into(), contents });
        let tensors = header.entries.into_iter().map(|entry| Tensor::new(&source, entry)).collect();
        Self { source, tensors, metadata: header.metadata }
    }

    /// Returns all the file's tensors, in order of name.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// Returns the tensor with this name.
    ///
    /// If there is none, the error is [`ErrorKind::NotFound`] and suggests one.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name).ok_or_else(|| self.missing(name))
    }

    /// Returns the tensor with this name, or `None`, without the search for a similar name that [`tensor`](Self::tensor) makes.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.binary_search_by(|tensor| tensor.name().cmp(name)).ok().map(|index| &self.tensors[index])
    }

    /// Returns the header's free-form text, such as `format` = `pt`.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    #[cold]
    fn missing(&self, name: &str) -> Error {
        let names = || self.tensors.iter().map(Tensor::name);
        // Checkpoints of one model often differ in a prefix, such as `transformer.`.
        let extends = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|it| it.ends_with('.'));
        let similar = names().find(|own| extends(own, name) || extends(name, own));
        let advice = match (similar.or_else(|| near_miss(name, names())), names().next()) {
            (Some(similar), _) => format!("Did you mean {similar:?}?"),
            (None, Some(first)) => {
                format!("Check that it is the right file: the first of its {} is {first:?}.", names().len())
            }
            (None, None) => "Check that it is the right file: it has none at all.".into(),
        };
        Error::new(ErrorKind::NotFound, format!("{} has no tensor {name:?}", self.source.path.display()))
            .advise(advice)
    }
}

fn open(path: &Path) -> Result<File> {
    // Without the flag, opening a named pipe would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    file.map_err(|cause| Error::io("read", path, cause))
}

impl fmt::Debug for TensorFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorFile({:?}, {} tensors)", self.source.path, self.tensors.len())
    }
}
