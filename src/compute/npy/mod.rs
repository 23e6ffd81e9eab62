//! NumPy's `.npy` files. The data stays bytes, which suits every element type.

mod dtype;
mod header;

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pjrt::{Buffer, Client, ElementType, Shape};

use dtype::Dtype;
pub use dtype::python_name;
use header::Header;
pub use header::header;

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: u64 = 10_000;
const SAVE_AGAIN: &str = "Save it again with numpy.save.";
const SAVE_NUMBERS: &str = "Save an array of numbers, as with numpy.save(file, x.astype(numpy.float32)).";

pub struct Array {
    /// The array's shape. An `untyped` array has unsigned integers of its elements' size.
    pub shape: Shape,
    untyped: bool,
    /// In elements.
    pub strides: Vec<isize>,
    /// In this machine's byte order.
    pub data: Vec<u8>,
}

impl Array {
    pub fn can_be(&self, wanted: ElementType) -> bool {
        let own = self.shape.element_type();
        if self.untyped { dtype::void_can_be(wanted, own.bytes(), &self.data) } else { own == wanted }
    }

    /// Returns its shape, with `wanted` for the type if the file leaves that open.
    pub fn shape_as(&self, wanted: ElementType) -> pjrt::Result<Shape> {
        Shape::new(if self.can_be(wanted) { wanted } else { self.shape.element_type() }, self.shape.dims())
    }

    /// Uploads it whole, with the type that [`shape_as`](Self::shape_as) gives.
    pub fn upload(self, client: &Client, wanted: ElementType) -> pjrt::Result<Buffer> {
        let shape = self.shape_as(wanted)?;
        let upload = client.upload(shape.dims()).bytes_of(shape.element_type());
        if self.data.is_empty() { upload } else { upload.strides(&self.strides) }.copy(&self.data)
    }

    pub fn describe(&self) -> String {
        let shape = self.shape.to_string();
        if self.untyped { shape.replacen('u', "void", 1) } else { shape }
    }
}

fn open(path: &Path) -> pjrt::Result<File> {
    File::open(path).map_err(|cause| pjrt::Error::io("read", path, cause))
}

pub fn read(path: &Path) -> Result<Array> {
    let mut file = open(path)?;
    let mut read = || {
        let length = Some(file.metadata()?).filter(Metadata::is_file).map(|metadata| metadata.len());
        parse(&mut Source { reader: &mut file, length })
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Reads the arrays of a `.npz` archive one by one, and gives each to `take` with its name.
pub fn read_archive(path: &Path, mut take: impl FnMut(&str, Array) -> Result<()>) -> Result<()> {
    let file = open(path)?;
    let mut read = || -> Result<()> {
        let archive = zip::ZipArchive::new(BufReader::new(&file));
        let mut archive =
            archive.map_err(|cause| anyhow!("{cause}\nCopy it again, or save it with numpy.savez."))?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index)?;
            let (name, length) = (entry.name()?.into_owned(), Some(entry.size()));
            let array = parse(&mut Source { reader: &mut entry, length });
            let taken = array.and_then(|array| take(name.strip_suffix(".npy").unwrap_or(&name), array));
            taken.with_context(|| format!("in {name:?}"))?;
        }
        Ok(())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// A file, a pipe, or a member of an archive.
struct Source<'a> {
    reader: &'a mut dyn Read,
    length: Option<u64>,
}

/// Memory grows with what arrives, not with what was promised.
fn up_to(file: &mut Source<'_>, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length.min(file.length.unwrap_or(0)) as usize)?;
    file.reader.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn parse(file: &mut Source<'_>) -> Result<Array> {
    let text = read_header(file)?;
    let header = Header::parse(&text)?;
    let Dtype { element_type, is_void: untyped, is_swapped } = Dtype::parse(header.descr)?;
    let shape = Shape::new(element_type, &header.dims)?;

    let needed = shape.byte_count() as u64;
    let truncated =
        || format!("it is truncated: {shape} needs {needed} bytes of data\nCopy or save it again.");
    ensure!(file.length.is_none_or(|length| needed <= length), truncated());
    let mut data = up_to(file, needed)?;
    ensure!(data.len() as u64 == needed, truncated());
    ensure!(
        up_to(file, 1)?.is_empty(),
        "it has more data than the {shape} in its header\nSave one array to each file."
    );

    if is_swapped {
        let parts = if matches!(element_type, ElementType::C64 | ElementType::C128) { 2 } else { 1 };
        match element_type.bytes() / parts {
            2 => swap_each(&mut data, |word| u16::from_be_bytes(word).to_le_bytes()),
            4 => swap_each(&mut data, |word| u32::from_be_bytes(word).to_le_bytes()),
            8 => swap_each(&mut data, |word| u64::from_be_bytes(word).to_le_bytes()),
            width => data.chunks_exact_mut(width).for_each(<[u8]>::reverse),
        }
    }
    if element_type == ElementType::Pred {
        data.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    Ok(Array { shape, untyped, strides: header.strides(), data })
}

/// A word's width is a constant here, so that the loop is fast at any level of optimisation.
fn swap_each<const WIDTH: usize>(data: &mut [u8], swap: impl Fn([u8; WIDTH]) -> [u8; WIDTH]) {
    for word in data.as_chunks_mut().0 {
        *word = swap(*word);
    }
}

fn read_header(file: &mut Source<'_>) -> Result<String> {
    let start = up_to(file, 8)?;
    let length_bytes = match (&start[..], start.strip_prefix(MAGIC)) {
        (_, Some([1, 0])) => 2,
        (_, Some([2 | 3, 0])) => 4,
        (_, Some([major, minor])) => {
            bail!("it has .npy version {major}.{minor}, which is unknown\n{SAVE_AGAIN}")
        }
        ([], _) => bail!("it is empty\n{SAVE_AGAIN}"),
        (_, rest) if rest.is_some() || MAGIC.starts_with(&start) => bail!("it is truncated\n{SAVE_AGAIN}"),
        ([b'P', b'K', ..], _) => {
            bail!(
                "it is a .npz or other zip archive\nUnzip it, and give each .npy file with its own --input. An export takes it with --weights."
            )
        }
        ([0x80, 2..=5, ..], _) => bail!("it is a pickle\n{SAVE_AGAIN}"),
        _ => bail!("it is not a .npy file\nWrite the array with numpy.save."),
    };
    let field = up_to(file, length_bytes)?;
    let length = field.iter().rev().fold(0, |length, byte| length << 8 | u64::from(*byte));
    ensure!(length <= MAX_HEADER_BYTES, "its header claims to have {length} bytes\n{SAVE_NUMBERS}");
    let text = up_to(file, length)?;
    ensure!(
        field.len() as u64 == length_bytes && text.len() as u64 == length,
        "it is truncated in its header\nCopy or save it again."
    );
    Ok(String::from_utf8_lossy(&text).into_owned())
}
