//! One tensor, from its file to a device.

use std::fmt;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;

use super::header::Entry;
use super::{Contents, Source};
use crate::buffer::copy;
use crate::process::block::PLUGIN_ALIGNMENT;
use crate::{Buffer, ElementType, Error, ErrorKind, HostArray, Place, Result, Shape};

/// A named array in a [`TensorFile`](super::TensorFile). It keeps the file open or mapped.
#[derive(Clone)]
pub struct Tensor {
    source: Arc<Source>,
    entry: Entry,
}

enum Bytes {
    Read(HostArray<u8>),
    Mapped(Arc<Mmap>, Range<usize>),
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Read(bytes) => bytes,
            Self::Mapped(map, range) => &map[range.clone()],
        }
    }
}

impl Tensor {
    pub(super) fn new(source: &Arc<Source>, entry: Entry) -> Self {
        Self { source: source.clone(), entry }
    }

    /// Returns the tensor's name in the file.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Returns the tensor's element type and dimensions. The format's `F8_E4M3` is [`ElementType::F8E4M3FN`].
    pub fn shape(&self) -> &Shape {
        &self.entry.shape
    }

    /// Starts uploading the tensor to a device or a memory.
    ///
    /// The file may be dropped meanwhile, and is not written to if the buffer is donated.
    pub fn upload<'a>(&self, place: impl Into<Place<'a>>) -> Result<Buffer> {
        self.upload_to(place.into())
    }

    fn upload_to(&self, place: Place<'_>) -> Result<Buffer> {
        let element_type = self.shape().element_type();
        let upload = place.client().upload(self.shape().dims()).to(place).bytes_of(element_type);
        match &self.source.contents {
            // SAFETY: a read that succeeds fills its target.
            Contents::Open(..) if element_type.bits() >= 8 => unsafe {
                upload.written_by(element_type, &mut |target| self.read_at(0, target))
            },
            Contents::Mapped(_) if element_type.bits() >= 8 => upload.zero_copy(self.stored()?),
            _ => upload.take(self.bytes()?),
        }
    }

    /// Makes a buffer whose memory is the [mapped](super::TensorFile::map) file's own, or else fails with
    /// [`ErrorKind::Unsupported`] and the reason.
    pub fn try_zero_copy<'a>(&self, place: impl Into<Place<'a>>) -> Result<Buffer> {
        let (place, shape) = (place.into(), self.shape());
        let upload = place.client().upload(shape.dims()).to(place).bytes_of(shape.element_type());
        let refuse = |reason: &str, advice| Err(Error::new(ErrorKind::Unsupported, reason).advise(advice));
        match self.source.contents {
            Contents::Open(..) => refuse("the file is not mapped", "Open it with TensorFile::map."),
            _ if shape.element_type().bits() < 8 => refuse("its elements have to be unpacked", "Use upload."),
            _ if shape.element_count() > 0 && !self.entry.range.start.is_multiple_of(PLUGIN_ALIGNMENT) => {
                refuse(
                    "it does not start at a multiple of 64 bytes in the file",
                    "Use upload, which copies it.",
                )
            }
            _ => self.stored().and_then(|bytes| upload.try_zero_copy(bytes)),
        }
        .map_err(|error| error.context(format!("cannot share {}", self.described())))
    }

    /// Returns the tensor's row-major elements as [`Upload::bytes_of`](crate::Upload::bytes_of) takes them,
    /// for an upload of your own, such as of a shard or a transpose.
    ///
    /// From a map, this normally copies nothing.
    ///
    /// Booleans are made 0 or 1. Four-bit floats are unpacked to a byte each, the low half of each byte
    /// first, as PyTorch packs them. Six-bit floats are [`ErrorKind::Unsupported`].
    pub fn bytes(&self) -> Result<impl AsRef<[u8]> + Send + Sync + use<>> {
        let element_type = self.shape().element_type();
        match element_type.bits() {
            4 => self.convert(&self.stored()?, |stored, index| stored[index / 2] >> (index % 2 * 4) & 0xf),
            ..8 => {
                let message = format!("cannot unpack the {element_type} elements of {}", self.described());
                Err(Error::new(ErrorKind::Unsupported, message).advise(
                    "Their order within a byte is not settled. Store them as U8, or in a wider type.",
                ))
            }
            _ => {
                let stored = self.stored()?;
                // Compiled code takes it that a boolean is 0 or 1.
                if element_type == ElementType::Pred && stored.as_ref().iter().any(|byte| *byte > 1) {
                    return self.convert(&stored, |stored, index| (stored[index] != 0).into());
                }
                Ok(stored)
            }
        }
    }

    fn stored(&self) -> Result<Bytes> {
        let range = self.entry.range.clone();
        if let Contents::Mapped(map) = &self.source.contents {
            return Ok(Bytes::Mapped(map.clone(), range));
        }
        // SAFETY: a read that succeeds fills its target.
        unsafe { HostArray::written_by(range.len(), |target| self.read_at(0, target)) }.map(Bytes::Read)
    }

    pub(super) fn read_over(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        // SAFETY: `MaybeUninit<u8>` has the layout of `u8`, and only initialised bytes are written.
        self.read_at(offset, unsafe { &mut *(&raw mut *target as *mut [MaybeUninit<u8>]) })
    }

    /// Fills `target` with the stored bytes that start `offset` bytes into the tensor.
    pub(super) fn read_at(&self, offset: usize, target: &mut [MaybeUninit<u8>]) -> Result<()> {
        let start = self.entry.range.start + offset;
        let (file, stamp) = match &self.source.contents {
            Contents::Mapped(map) => {
                copy::copy(&map[start..][..target.len()], target);
                return Ok(());
            }
            Contents::Open(file, stamp) => (file, stamp),
        };
        let failure = OnceLock::new();
        copy::fill(target, &|at, part| {
            read_exact_at(file, part, start + at).unwrap_or_else(|cause| _ = failure.set(cause))
        });
        let fate = match failure.into_inner().map_or(Ok(()), Err).and_then(|()| stamp.is_stale(file)) {
            Ok(false) => return Ok(()),
            Ok(true) => "changed",
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => "truncated",
            Err(cause) => return Err(Error::io("read", &self.source.path, cause)),
        };
        let message = format!("cannot read {}: it was {fate} while open", self.described());
        Err(Error::new(ErrorKind::Damaged, message)
            .advise("Open it again once it is whole, and read every tensor again."))
    }

    /// A byte for each element.
    fn convert(&self, stored: &Bytes, element: impl Fn(&[u8], usize) -> u8) -> Result<Bytes> {
        let (stored, mut converted) = (stored.as_ref(), HostArray::zeroed(self.shape().element_count())?);
        converted.iter_mut().enumerate().for_each(|(index, byte)| *byte = element(stored, index));
        Ok(Bytes::Read(converted))
    }

    fn described(&self) -> String {
        format!("{:?} in {}", self.name(), self.source.path.display())
    }
}

/// The standard library reads only into memory that has been written once already, which would double the work.
fn read_exact_at(file: &File, mut target: &mut [MaybeUninit<u8>], mut offset: usize) -> io::Result<()> {
    while !target.is_empty() {
        // SAFETY: it writes at most that many bytes.
        let count = unsafe {
            libc::pread(file.as_raw_fd(), target.as_mut_ptr().cast(), target.len(), offset as libc::off_t)
        };
        match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => (target, offset) = (&mut target[count..], offset + count),
            Err(cause) if cause.kind() != io::ErrorKind::Interrupted => return Err(cause),
            Err(_) => {}
        }
    }
    Ok(())
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {})", self.name(), self.shape())
    }
}
