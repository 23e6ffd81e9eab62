//! Collects edits to a file's sections, and new entries for its tables, and writes the result.
//!
//! Operations share the entries of every table, so no entry is changed. New ones are added at the end.

use std::collections::HashMap;
use std::hash::Hash;

use super::{
    DIALECTS, ENTRIES, ENTRY_SIZES, File, IS_ALIGNED, OPERATIONS, PROPERTIES, STRINGS, encode, since,
};
use crate::ir::{AttributeId, Edit, TypeId, edited};

/// The new entries of one table, each once.
struct Additions<T> {
    first: usize,
    entries: Vec<T>,
    indices: HashMap<T, usize>,
}

impl<T: Clone + Eq + Hash> Additions<T> {
    fn after(first: usize) -> Self {
        Self { first, entries: Vec::new(), indices: HashMap::new() }
    }

    fn count(&self) -> usize {
        self.first + self.entries.len()
    }

    fn add(&mut self, entry: T) -> usize {
        let next = self.count();
        *self.indices.entry(entry).or_insert_with_key(|entry| (self.entries.push(entry.clone()), next).1)
    }
}

/// The dialect of an attribute or a type, whether it is in that dialect's encoding, and its bytes.
type Entry = (usize, bool, Vec<u8>);

pub(super) struct Writer<'a, 'f> {
    pub file: &'f File<'a>,
    /// By the id of their section.
    edits: HashMap<u8, Vec<Edit>>,
    /// How many bytes each nested section has gained.
    growth: Vec<isize>,
    strings: Additions<String>,
    /// Each with its dialect and its string.
    names: Additions<(usize, usize)>,
    attributes: Additions<Entry>,
    types: Additions<Entry>,
    properties: Additions<Vec<u8>>,
}

fn as_text(text: &str) -> Entry {
    (0, false, [text.as_bytes(), b"\0"].concat())
}

impl<'a, 'f> Writer<'a, 'f> {
    pub fn new(file: &'f File<'a>) -> Self {
        Self {
            file,
            edits: HashMap::new(),
            growth: vec![0; file.nested_sections.len()],
            strings: Additions::after(file.strings.len()),
            names: Additions::after(file.names.len()),
            attributes: Additions::after(file.attributes.len()),
            types: Additions::after(file.types.len()),
            properties: Additions::after(file.properties.len()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    fn dialect(&self, name: &[u8]) -> Option<usize> {
        self.file.dialects.iter().position(|dialect| *dialect == name)
    }

    pub fn string(&mut self, text: &str) -> usize {
        self.strings.add(text.to_owned())
    }

    pub fn operation_name(&mut self, dialect: &[u8], name: &str) -> Option<usize> {
        let entry = (self.dialect(dialect)?, self.string(name));
        Some(self.names.add(entry))
    }

    pub fn attribute_from_text(&mut self, text: &str) -> AttributeId {
        self.attributes.add(as_text(text))
    }

    /// Adds an attribute that is a list of numbers, the first of which is its dialect's code for its kind.
    pub fn encoded_attribute(&mut self, dialect: &[u8], numbers: &[usize]) -> Option<AttributeId> {
        Some(self.attributes.add((
            self.dialect(dialect)?,
            true,
            numbers.iter().copied().flat_map(encode).collect(),
        )))
    }

    pub fn type_from_text(&mut self, text: &str) -> TypeId {
        self.types.add(as_text(text))
    }

    pub fn properties(&mut self, encoded: Vec<u8>) -> usize {
        self.properties.add(encoded)
    }

    pub fn edit(&mut self, section: u8, edit: Edit) {
        self.edits.entry(section).or_default().push(edit);
    }

    /// `section` is the innermost of the nested sections that hold the bytes.
    pub fn edit_operations(&mut self, section: Option<usize>, edit: Edit) {
        if let Some(section) = section {
            self.growth[section] += edit.1.len() as isize - edit.0.len() as isize;
        }
        self.edit(OPERATIONS, edit);
    }

    fn insert(&mut self, section: u8, at: usize, bytes: Vec<u8>) {
        self.edit(section, (at..at, bytes));
    }

    /// Changes the numbers at the start of a table, and returns where they end.
    fn set_counts(&mut self, section: u8, counts: &[usize]) -> Option<usize> {
        let mut table = self.file.section(section)?;
        let start = table.at;
        counts.iter().try_for_each(|_| table.number().map(drop))?;
        self.edit(section, (start..table.at, counts.iter().copied().flat_map(encode).collect()));
        Some(table.at)
    }

    fn append(&mut self, section: u8, bytes: Vec<u8>) -> Option<()> {
        self.file.section(section).map(|table| self.insert(section, table.end, bytes))
    }

    fn add_to_tables(&mut self) -> Option<()> {
        let file = self.file;
        // The lengths come last string first.
        let first_length = self.set_counts(STRINGS, &[self.strings.count()])?;
        let strings = &self.strings.entries;
        let lengths = strings.iter().rev().flat_map(|string| encode(string.len() + 1)).collect();
        let strings = strings.iter().flat_map(|string| string.bytes().chain([0])).collect();
        self.insert(STRINGS, first_length, lengths);
        self.append(STRINGS, strings)?;

        if file.version >= since::OPTIONAL_LOCATIONS {
            self.edit(DIALECTS, (file.name_count_at.clone(), encode(self.names.count())));
        }
        let name = |string: usize| if file.version >= since::PROPERTIES { string << 1 | 1 } else { string };
        let groups = self.names.entries.iter().flat_map(|(dialect, string)| [*dialect, 1, name(*string)]);
        self.append(DIALECTS, groups.flat_map(encode).collect())?;

        self.set_counts(ENTRY_SIZES, &[self.attributes.count(), self.types.count()])?;
        let [attributes, types] = [&self.attributes, &self.types].map(|table| {
            let group = |(dialect, is_encoded, bytes): &Entry| {
                [*dialect, 1, bytes.len() << 1 | usize::from(*is_encoded)]
            };
            let sizes: Vec<u8> = table.entries.iter().flat_map(group).flat_map(encode).collect();
            (sizes, table.entries.iter().flat_map(|(.., bytes)| bytes).copied().collect::<Vec<_>>())
        });
        self.insert(ENTRY_SIZES, file.attribute_sizes_end, attributes.0);
        self.insert(ENTRIES, file.attributes.last()?.contents.end, attributes.1);
        self.append(ENTRY_SIZES, types.0)?;
        self.append(ENTRIES, types.1)?;

        if !self.properties.entries.is_empty() {
            self.set_counts(PROPERTIES, &[self.properties.count()])?;
            let entries = self
                .properties
                .entries
                .iter()
                .flat_map(|bytes| [encode(bytes.len()), bytes.clone()].concat());
            self.append(PROPERTIES, entries.collect())?;
        }
        Some(())
    }

    pub fn finish(mut self) -> Option<Vec<u8>> {
        let file = self.file;
        self.add_to_tables()?;
        // Each section comes after the one that holds it.
        for (index, section) in file.nested_sections.iter().enumerate().rev() {
            let growth = self.growth[index];
            if growth != 0 {
                section.parent.into_iter().for_each(|parent| self.growth[parent] += growth);
                let length = encode(section.length.checked_add_signed(growth)?);
                self.edit_operations(section.parent, (section.length_encoded_at.clone(), length));
            }
        }
        let mut bytes = file.bytes[..file.header_length].to_vec();
        for section in &file.sections {
            let edits = self.edits.remove(&section.id).unwrap_or_default();
            let contents = edited(file.bytes, section.contents.range(), edits);
            bytes.push(section.id | section.alignment.map_or(0, |_| IS_ALIGNED));
            bytes.extend(encode(contents.len()));
            if let Some(alignment) = section.alignment {
                const PADDING: u8 = 0xcb;
                bytes.extend(encode(alignment));
                bytes.resize(bytes.len().next_multiple_of(alignment), PADDING);
            }
            bytes.extend(contents);
        }
        Some(bytes)
    }
}
