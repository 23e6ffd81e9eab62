//! Programs, as users give them and as plugins take them.

mod explain;
pub(crate) mod mending;
mod prepared;
pub mod summary;

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::path::Path;

pub(crate) use mending::Applied;
pub(crate) use pjrt_stablehlo::Format;
pub(crate) use prepared::{Compiler, Prepared};
use summary::Summary;

use crate::{Error, Result};

/// Protobuf's limit, which XLA's compiler shares.
const MAX_BYTES: usize = i32::MAX as usize;

/// Source code for the compiler: StableHLO as text or bytecode, or a serialised `HloModuleProto`.
///
/// Strings and bytes convert into it, and bytes are told apart by their contents. Text may be as
/// editors save it: with a byte order mark, with CRLF, or as UTF-16.
#[derive(Clone)]
pub struct Program<'a>(Cow<'a, [u8]>);

impl Program<'static> {
    /// Reads a program in any of the formats, of up to 2 GiB.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        read_file(path.as_ref(), MAX_BYTES as u64).map(Self::from)
    }
}

/// Reads a whole file or pipe of up to `limit` bytes.
pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    read_limited(&File::open(path).map_err(|cause| Error::io("read", path, cause))?, path, limit)
}

/// Reads a whole file or pipe, and refuses one that is too long without filling memory.
pub(crate) fn read_limited(file: &File, path: &Path, limit: u64) -> Result<Vec<u8>> {
    use std::io::Read;
    let unreadable = |cause| Error::io("read", path, cause);
    let too_long = || {
        Error::invalid(format!("{} has more than {limit} bytes", path.display()))
            .advise("Check that it is the right file.")
    };
    let length = Some(file.metadata().map_err(unreadable)?.len())
        .filter(|length| *length <= limit)
        .ok_or_else(too_long)?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length as usize).map_err(|cause| unreadable(cause.into()))?;
    file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > limit { Err(too_long()) } else { Ok(bytes) }
}

/// ONNX's `ModelProto` starts with its version, and has its graph in field 7.
fn is_onnx(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x08") && crate::proto::fields(bytes).any(|(_, field)| field.starts_with(b"\x3a"))
}

impl Program<'_> {
    /// Reads the program's signature, devices, collectives and calls, with no plugin.
    ///
    /// This is not a check that the program is valid. It takes time and memory in proportion to the program.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the program cannot be read as far as the signature of `main`.
    pub fn summary(&self) -> Result<Summary> {
        let (format, code) = self.decode()?;
        let read = pjrt_stablehlo::Program::read(&code, format);
        match read.summary() {
            summary if summary.has_signature() => Ok(Summary::new(summary)),
            _ if read.is_complete() => {
                Err(Error::invalid("the program has no function `main` that can be read")
                    .advise("Name the entry function main."))
            }
            _ => Err(Error::invalid(
                "the program is cut short, malformed or in a form that this release cannot read",
            )
            .advise("Compile it, to see what the plugin makes of it.")),
        }
    }

    /// Text comes out as UTF-8 with line feeds.
    fn decode(&self) -> Result<(Format, Cow<'_, [u8]>)> {
        const EXPORT: &str = "Give StableHLO. From JAX, save jax.export.export(jax.jit(f))(x).serialize(), \
             which `pjrt run` and the crate pjrt-safe-jax open.";
        const RECIPES: &str = "PJRT compiles StableHLO. Turn the model into a file of jax.export's, by a recipe in \
             docs/onnx-and-pytorch.md.";
        let refuse = |problem: &str, advice: &str| {
            Err(Error::invalid(format!("the program {problem}")).advise(advice))
        };
        let bytes = &*self.0;
        if bytes.len() > MAX_BYTES {
            return refuse("is larger than 2 GiB", "Pass large arrays as arguments, not as constants.");
        }
        if crate::envelope::EXECUTABLE.is_claimed_by(bytes) {
            return refuse("is a saved executable", "Load it with Client::load_executable.");
        }
        if let binary @ (Format::Bytecode | Format::Hlo) = Format::of(bytes) {
            return Ok((binary, bytes.into()));
        }
        if is_onnx(bytes) {
            return refuse("is an ONNX model", RECIPES);
        }
        if let [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] = bytes {
            return refuse("is a zip archive or a pickle, as PyTorch saves them", RECIPES);
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed || text.contains('\0') {
            return refuse("is not UTF-8 text, StableHLO bytecode or an HLO proto", EXPORT);
        }
        match text.trim_start() {
            "" => refuse("is empty", EXPORT),
            start if start.starts_with("HloModule") => {
                refuse("is HLO text, which plugins do not read", EXPORT)
            }
            _ if text.contains('\r') => {
                Ok((Format::Text, text.replace("\r\n", "\n").replace('\r', "\n").into_bytes().into()))
            }
            _ => Ok((
                Format::Text,
                match text {
                    Cow::Borrowed(text) => text.as_bytes().into(),
                    Cow::Owned(text) => text.into_bytes().into(),
                },
            )),
        }
    }
}

macro_rules! from {
    ($($source:ty => |$value:ident| $bytes:expr;)*) => {$(
        impl<'a> From<$source> for Program<'a> {
            fn from($value: $source) -> Self {
                Self($bytes.into())
            }
        }
    )*};
}

from! {
    &'a str => |text| text.as_bytes();
    &'a String => |text| text.as_bytes();
    String => |text| text.into_bytes();
    &'a [u8] => |bytes| bytes;
    &'a Vec<u8> => |bytes| bytes;
    Vec<u8> => |bytes| bytes;
    &'a Program<'_> => |program| &*program.0;
}

impl<'a, const N: usize> From<&'a [u8; N]> for Program<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(bytes.as_slice().into())
    }
}

impl fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} bytes)", self.0.len())
    }
}
