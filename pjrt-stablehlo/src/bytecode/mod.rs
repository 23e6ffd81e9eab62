//! Reads MLIR's bytecode, portable or not, and rewrites it.
//!
//! A file is a list of sections. Most are tables, whose entries the operations refer to by index.

pub(crate) mod downgrade;
mod edit;
mod entries;
mod operations;
mod properties;
mod writer;

use std::ops::Range;

use crate::edit::Change;
use crate::ir::Module;
use crate::structure::Structure;

pub(crate) const MAGIC: &[u8] = b"ML\xefR";

// The ids of sections.
const STRINGS: u8 = 0;
const DIALECTS: u8 = 1;
const ENTRIES: u8 = 2;
const ENTRY_SIZES: u8 = 3;
const OPERATIONS: u8 = 4;
const PROPERTIES: u8 = 8;
const IS_ALIGNED: u8 = 0x80;

/// The versions of the encoding that added what the reader has to know of.
mod since {
    pub const DIALECT_VERSIONS: usize = 1;
    pub const NESTED_SECTIONS: usize = 2;
    pub const USE_LISTS: usize = 3;
    pub const OPTIONAL_LOCATIONS: usize = 4;
    pub const PROPERTIES: usize = 5;
}

/// A position in the file, which cannot pass `end`.
#[derive(Clone, Copy, Default)]
struct Cursor<'a> {
    file: &'a [u8],
    at: usize,
    end: usize,
}

impl<'a> Cursor<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.file[self.range()]
    }

    fn range(&self) -> Range<usize> {
        self.at..self.end
    }

    fn take(&mut self, count: usize) -> Option<Self> {
        let end = self.at.checked_add(count).filter(|end| *end <= self.end)?;
        Some(Self { file: self.file, at: std::mem::replace(&mut self.at, end), end })
    }

    fn byte(&mut self) -> Option<u8> {
        self.take(1).map(|byte| byte.rest()[0])
    }

    /// The first byte has a trailing zero for each byte that follows it.
    fn number(&mut self) -> Option<usize> {
        let length = self.rest().first()?.trailing_zeros() as usize + 1;
        let value = self.take(length)?.rest().iter().rev().fold(0, |all, byte| all << 8 | u128::from(*byte));
        (value >> length.min(8)).try_into().ok()
    }

    fn signed(&mut self) -> Option<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn flagged(&mut self) -> Option<(usize, bool)> {
        self.number().map(|number| (number >> 1, number & 1 == 1))
    }

    /// Reads a count, and then that many items. Each takes at least a byte, so a false count ends early.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    /// Reads a length, and then that many bytes.
    fn blob(&mut self) -> Option<Self> {
        self.number().and_then(|length| self.take(length))
    }

    fn section(&mut self) -> Option<Section<'a>> {
        let (id, length) = (self.byte()?, self.number()?);
        let alignment = if id & IS_ALIGNED == 0 { None } else { Some(self.number()?) };
        self.take(self.at.checked_next_multiple_of(alignment.unwrap_or(1))? - self.at)?;
        Some(Section { id: id & !IS_ALIGNED, alignment, contents: self.take(length)? })
    }
}

fn encode(number: usize) -> Vec<u8> {
    match (usize::BITS - number.leading_zeros()).div_ceil(7).max(1) as usize {
        length @ ..=8 => ((number << 1 | 1) << (length - 1)).to_le_bytes()[..length].to_vec(),
        _ => [&[0][..], &number.to_le_bytes()].concat(),
    }
}

struct Section<'a> {
    id: u8,
    alignment: Option<usize>,
    contents: Cursor<'a>,
}

/// An entry of the table of operations' names.
struct OperationName<'a> {
    dialect: &'a [u8],
    name: &'a [u8],
    /// Whether the operation's properties are in its dialect's own encoding.
    is_registered: bool,
    encoded_at: Range<usize>,
}

/// An attribute or a type.
#[derive(Clone, Copy)]
struct Entry<'a> {
    dialect: &'a [u8],
    /// Whether the entry is in its dialect's encoding. If not, it is text that ends in a NUL.
    is_encoded: bool,
    contents: Cursor<'a>,
}

/// A file's tables, and where its operations lie.
#[derive(Default)]
pub(crate) struct File<'a> {
    bytes: &'a [u8],
    version: usize,
    producer: &'a [u8],
    /// Where the first section starts.
    header_length: usize,
    sections: Vec<Section<'a>>,
    strings: Vec<&'a [u8]>,
    dialects: Vec<&'a [u8]>,
    names: Vec<OperationName<'a>>,
    name_count_at: Range<usize>,
    attributes: Vec<Entry<'a>>,
    /// Where the attributes' sizes end, and those of the types start.
    attribute_sizes_end: usize,
    types: Vec<Entry<'a>>,
    properties: Vec<Cursor<'a>>,
    /// For each of the module's operations.
    records: Vec<operations::Record>,
    regions: Vec<operations::Region>,
    blocks: Vec<operations::Block>,
    region_of_value: Vec<usize>,
    nested_sections: Vec<operations::NestedSection>,
}

pub(crate) fn read(bytes: &[u8]) -> (Module<'_>, File<'_>) {
    let (mut module, mut file) = (Module::default(), File { bytes, ..File::default() });
    if file.read_tables().is_some() {
        module.uses_shardy = file.dialects.contains(&&b"sdy"[..]);
        file.strings.iter().for_each(|string| module.note_name(string));
        file.decode_entries(&mut module);
        module.is_complete = file.read_operations(&mut module).is_some();
    }
    (module, file)
}

impl<'a> File<'a> {
    /// Returns the version of StableHLO that portable bytecode was written for.
    pub fn stablehlo_version(&self) -> Option<Vec<i64>> {
        let version = str::from_utf8(self.producer.strip_prefix(b"StableHLO_v")?).ok()?;
        version.split('.').map(|part| part.parse().ok()).collect()
    }

    /// Returns the file with these changes, for a plugin that reads StableHLO up to `version`. `Ok(None)` means that there
    /// is nothing to do, and `Err(None)` that the file is in a form that cannot be edited.
    pub fn rewrite(
        &self,
        structure: &Structure<'a>,
        version: Option<&[i64]>,
        changes: &[Change],
    ) -> Result<Option<Vec<u8>>, Option<downgrade::TooNew>> {
        let mut writer = writer::Writer::new(self);
        downgrade::apply(&mut writer, &structure.module, version).map_err(Some)?;
        edit::apply(&mut writer, structure, changes).ok_or(None)?;
        if writer.is_empty() { Ok(None) } else { writer.finish().map(Some).ok_or(None) }
    }

    fn section(&self, id: u8) -> Option<Cursor<'a>> {
        self.sections.iter().find(|section| section.id == id).map(|section| section.contents)
    }

    fn string(&self, index: usize) -> Option<&'a [u8]> {
        self.strings.get(index).copied()
    }

    fn read_tables(&mut self) -> Option<()> {
        let mut cursor = Cursor { file: self.bytes, at: MAGIC.len(), end: self.bytes.len() };
        self.version = cursor.number()?;
        self.producer = cursor.take(memchr::memchr(0, cursor.rest())? + 1)?.rest().strip_suffix(b"\0")?;
        self.header_length = cursor.at;
        while !cursor.rest().is_empty() {
            let section = cursor.section().filter(|section| self.section(section.id).is_none())?;
            self.sections.push(section);
        }
        // The lengths come last string first, and count a final NUL.
        let mut strings = self.section(STRINGS)?;
        let lengths = strings.list(Cursor::number)?;
        let string = |length: &usize| strings.take(*length)?.rest().strip_suffix(b"\0");
        self.strings = lengths.iter().rev().map(string).collect::<Option<_>>()?;
        self.read_dialects()?;

        let (mut sizes, mut data) = (self.section(ENTRY_SIZES)?, self.section(ENTRIES)?);
        let (attributes, types) = (sizes.number()?, sizes.number()?);
        self.attributes = self.read_entries(attributes, &mut sizes, &mut data)?;
        self.attribute_sizes_end = sizes.at;
        self.types = self.read_entries(types, &mut sizes, &mut data)?;
        self.properties =
            self.section(PROPERTIES).map_or(Some(Vec::new()), |mut table| table.list(Cursor::blob))?;
        Some(())
    }

    fn read_dialects(&mut self) -> Option<()> {
        let mut table = self.section(DIALECTS)?;
        let flagged_since = |version, cursor: &mut Cursor<'_>| {
            if self.version >= version {
                cursor.flagged()
            } else {
                cursor.number().map(|index| (index, false))
            }
        };
        let dialects = table.list(|cursor| {
            let (name, has_version) = flagged_since(since::DIALECT_VERSIONS, cursor)?;
            if has_version {
                cursor.section()?;
            }
            self.string(name)
        })?;
        let count_start = table.at;
        if self.version >= since::OPTIONAL_LOCATIONS {
            let _count = table.number()?;
        }
        let count_at = count_start..table.at;
        let mut names = Vec::new();
        while !table.rest().is_empty() {
            let dialect = *dialects.get(table.number()?)?;
            names.extend(table.list(|cursor| {
                let (start, (name, is_registered)) = (cursor.at, flagged_since(since::PROPERTIES, cursor)?);
                Some(OperationName {
                    dialect,
                    name: self.string(name)?,
                    is_registered,
                    encoded_at: start..cursor.at,
                })
            })?);
        }
        (self.dialects, self.names, self.name_count_at) = (dialects, names, count_at);
        Some(())
    }

    /// The sizes are grouped by dialect.
    fn read_entries(
        &self,
        count: usize,
        sizes: &mut Cursor<'a>,
        data: &mut Cursor<'a>,
    ) -> Option<Vec<Entry<'a>>> {
        let mut entries = Vec::new();
        while entries.len() < count {
            let dialect = *self.dialects.get(sizes.number()?)?;
            entries.extend(sizes.list(|sizes| {
                let (size, is_encoded) = sizes.flagged()?;
                Some(Entry { dialect, is_encoded, contents: data.take(size)? })
            })?);
        }
        Some(entries)
    }
}
