//! Reading a file's header, and saying what a file is if it has none.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use ::safetensors::tensor::{Dtype, Metadata, TensorInfo};

use crate::{ElementType, Error, ErrorKind, Result, Shape};

/// The size of the number that starts a file, which is the length of the JSON that follows.
pub(super) const PREFIX: usize = 8;
/// The format's own limit.
pub(super) const MAX_JSON_BYTES: u64 = 100_000_000;
const DOWNLOAD_AGAIN: &str = "Download or write it again.";
const CONVERT: &str = "Use the model's .safetensors file, or convert this one.";

/// How the files start that are taken for weights, what they are, and what to do.
const IMPOSTORS: &[(&[u8], &str, &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to fetch the real file."),
    (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint of pickles", CONVERT),
    (b"\x80\x02", "a Python pickle", CONVERT),
    (b"\x80\x03", "a Python pickle", CONVERT),
    (b"\x80\x04", "a Python pickle", CONVERT),
    (b"\x80\x05", "a Python pickle", CONVERT),
    (b"GGUF", "a GGUF file", CONVERT),
    (b"<", "a web page", "Download the file itself, not the page about it."),
    (b"{", "JSON", "If it is the index of a split checkpoint, open the files that it names."),
];

pub(super) struct Header {
    /// In order of name.
    pub entries: Vec<Entry>,
    pub metadata: BTreeMap<String, String>,
    pub file_length: usize,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub name: String,
    pub shape: Shape,
    /// Inside the file, and as long as the shape's elements are when packed.
    pub range: Range<usize>,
}

impl Header {
    pub fn read(file: &File, path: &Path) -> Result<Self> {
        let unreadable = |cause| Error::io("read", path, cause);
        let damaged = |problem: String| {
            Error::new(ErrorKind::Damaged, format!("{} {problem}", path.display())).advise(DOWNLOAD_AGAIN)
        };
        let facts = file.metadata().map_err(unreadable)?;
        if !facts.is_file() {
            return Err(Error::invalid(format!("{} is not a regular file", path.display()))
                .advise("Give the path of a .safetensors file."));
        }
        let file_length = facts.len() as usize;
        let truncated = |needed: usize| {
            damaged(format!("is truncated: it has {file_length} bytes, and needs at least {needed}"))
        };

        let start = &mut [0; 32][..file_length.min(32)];
        file.read_exact_at(start, 0).map_err(unreadable)?;
        let Some((prefix, rest)) = start.split_first_chunk::<PREFIX>() else { return Err(truncated(PREFIX)) };
        let json_length = u64::from_le_bytes(*prefix);
        if !(2..=MAX_JSON_BYTES).contains(&json_length)
            || rest.trim_ascii().first().is_some_and(|c| *c != b'{')
        {
            return Err(another_format(path, start));
        }
        let data_start = PREFIX + json_length as usize;
        if file_length < data_start {
            return Err(truncated(data_start));
        }
        let mut json = crate::HostArray::<u8>::zeroed(json_length as usize)?;
        file.read_exact_at(&mut json, PREFIX as u64).map_err(unreadable)?;
        // This also checks that the tensors follow each other, and that each has the size of its shape.
        let parsed: Metadata = serde_json::from_slice(&json).map_err(|cause| {
            unknown_type(&json, path).unwrap_or_else(|| {
                damaged(format!("has a header that cannot be read: {cause}")).with_source(cause)
            })
        })?;

        let end = data_start.saturating_add(parsed.data_len());
        if file_length < end {
            return Err(truncated(end));
        } else if file_length > end {
            return Err(damaged(format!("has {file_length} bytes, and its header accounts for only {end}")));
        }
        let by_name: BTreeMap<_, _> = parsed.tensors().into_iter().collect();
        let entries = by_name.into_iter().map(|(name, info)| Entry::new(name, info, data_start, path));
        let metadata = parsed.metadata().clone().into_iter().flatten().collect();
        Ok(Self { entries: entries.collect::<Result<_>>()?, metadata, file_length })
    }
}

impl Entry {
    fn new(name: String, info: &TensorInfo, data_start: usize, path: &Path) -> Result<Self> {
        let shape = element_type(info.dtype).and_then(|element| Shape::new(element, &info.shape));
        let shape = shape.map_err(|error| {
            error.context(format!("cannot use the tensor {name:?} of {}", path.display()))
        })?;
        let (first, last) = info.data_offsets;
        Ok(Self { name, shape, range: data_start + first..data_start + last })
    }
}

/// Returns the error for a tensor whose type is newer than this library, if the header has one.
fn unknown_type(json: &[u8], path: &Path) -> Option<Error> {
    #[derive(serde::Deserialize)]
    struct Typed {
        dtype: Option<String>,
    }
    let mut tensors: BTreeMap<String, Option<Typed>> = serde_json::from_slice(json).ok()?;
    tensors.remove("__metadata__");
    tensors.into_iter().find_map(|(name, tensor)| {
        let dtype = tensor?.dtype?;
        serde_json::from_value::<Dtype>(dtype.as_str().into()).err()?;
        Some(
            unsupported(format!("{dtype:.40?}"))
                .context(format!("cannot use the tensor {name:?} of {}", path.display())),
        )
    })
}

fn unsupported(dtype: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("its type {dtype} is unknown"))
        .advise("Convert it to another type, or use a newer release of this library.")
}

fn another_format(path: &Path, start: &[u8]) -> Error {
    let path = path.display();
    match IMPOSTORS.iter().find(|(magic, ..)| start.trim_ascii_start().starts_with(magic)) {
        Some((_, what, advice)) => {
            Error::invalid(format!("{path} is {what}, not a safetensors file")).advise(*advice)
        }
        None => Error::invalid(format!("{path} is not a safetensors file")).advise(CONVERT),
    }
}

const TYPES: &[(Dtype, ElementType)] = &[
    (Dtype::BOOL, ElementType::Pred),
    (Dtype::I8, ElementType::S8),
    (Dtype::I16, ElementType::S16),
    (Dtype::I32, ElementType::S32),
    (Dtype::I64, ElementType::S64),
    (Dtype::U8, ElementType::U8),
    (Dtype::U16, ElementType::U16),
    (Dtype::U32, ElementType::U32),
    (Dtype::U64, ElementType::U64),
    (Dtype::F4, ElementType::F4E2M1FN),
    (Dtype::F6_E2M3, ElementType::F6E2M3FN),
    (Dtype::F6_E3M2, ElementType::F6E3M2FN),
    // The format's name is for PyTorch's `float8_e4m3fn`, not for XLA's `f8e4m3`.
    (Dtype::F8_E4M3, ElementType::F8E4M3FN),
    (Dtype::F8_E4M3FNUZ, ElementType::F8E4M3FNUZ),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E5M2FNUZ, ElementType::F8E5M2FNUZ),
    (Dtype::F8_E8M0, ElementType::F8E8M0FNU),
    (Dtype::BF16, ElementType::BF16),
    (Dtype::F16, ElementType::F16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
    (Dtype::C64, ElementType::C64),
];

fn element_type(dtype: Dtype) -> Result<ElementType> {
    TYPES
        .iter()
        .find(|(known, _)| *known == dtype)
        .map(|(_, element_type)| *element_type)
        .ok_or_else(|| unsupported(dtype))
}

/// Returns the format's type for an array that can be written.
pub(super) fn dtype(shape: &Shape) -> Result<Dtype> {
    // The order of 6-bit elements within a byte is not settled.
    let fills_bytes = match shape.element_type().bits() {
        4 => shape.element_count().is_multiple_of(2),
        bits => bits >= 8,
    };
    let known = TYPES.iter().find(|(_, known)| *known == shape.element_type() && fills_bytes);
    known.map(|(dtype, _)| *dtype).ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, format!("a safetensors file cannot hold {shape}"))
            .advise("Convert it to another type, or bitcast it to bytes.")
    })
}
