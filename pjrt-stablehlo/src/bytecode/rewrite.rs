//! Rewrites bytecode: operations become older versions that mean the same, and sorts become stable.
//!
//! Operations share the entries of every table, so no entry is changed. New ones are added at the end.

use std::collections::{BTreeMap, HashMap};

use super::properties::{self, Property};
use super::{
    DIALECTS, ENTRIES, ENTRY_SIZES, File, IS_ALIGNED, OPERATIONS, PROPERTIES, STRINGS, encode, since,
};
use crate::ir::{Attribute, AttributeId, Edit, Kind, Module, OperationId, edited};

/// A version of a VHLO operation that adds to the one before it.
pub(crate) struct Upgrade {
    name: &'static str,
    older_name: &'static str,
    /// The version of StableHLO that brought it.
    pub since: [i64; 3],
    pub addition: Addition,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Addition {
    Regions,
    Property(&'static str),
}

const UPGRADES: [Upgrade; 3] = [
    Upgrade {
        name: "composite_v2",
        older_name: "composite_v1",
        since: [1, 14, 0],
        addition: Addition::Regions,
    },
    Upgrade {
        name: "custom_call_v2",
        older_name: "custom_call_v1",
        since: [1, 18, 0],
        addition: Addition::Property("result_tilings"),
    },
    Upgrade {
        name: "collective_broadcast_v2",
        older_name: "collective_broadcast_v1",
        since: [1, 20, 0],
        addition: Addition::Property("has_dynamic_root"),
    },
];

/// VHLO's code for the type `none`, which stands for an attribute that is absent.
const VHLO_NONE: usize = 33;

/// An operation that uses what its newer version added.
pub(crate) type TooNew = (OperationId, &'static Upgrade);

struct Rewriter<'a, 'f> {
    file: &'f File<'a>,
    module: &'f Module<'a>,
    /// By the id of their section.
    edits: HashMap<u8, Vec<Edit>>,
    /// How many bytes each nested section has gained.
    growth: Vec<isize>,
    /// The new entries of the table of properties, with their indices.
    properties: HashMap<Vec<u8>, usize>,
    /// The dialects of the new attributes, each of which is `true`.
    truths: Vec<usize>,
}

impl File<'_> {
    /// Returns the file for a plugin that reads StableHLO up to `version`, or `None` if it needs no change.
    pub fn rewrite(
        &self,
        module: &Module<'_>,
        version: Option<&[i64]>,
        stable_sorts: bool,
    ) -> Result<Option<Vec<u8>>, TooNew> {
        if !module.is_complete || self.version < since::PROPERTIES {
            return Ok(None);
        }
        let upgrade_of = |name: &super::OperationName<'_>| {
            let is_too_new = |upgrade: &&Upgrade| version.is_some_and(|version| upgrade.since[..] > *version);
            let is_known = name.dialect == b"vhlo" && name.is_registered;
            UPGRADES
                .iter()
                .filter(is_too_new)
                .find(|upgrade| is_known && upgrade.name.as_bytes() == name.name)
        };
        let upgrades: Vec<_> = self.names.iter().map(upgrade_of).collect();
        let (edits, properties, truths) = Default::default();
        let mut rewriter = Rewriter {
            file: self,
            module,
            edits,
            growth: vec![0; self.nested_sections.len()],
            properties,
            truths,
        };
        for (id, record) in self.records.iter().enumerate() {
            if let Some(upgrade) = upgrades[record.name] {
                rewriter.downgrade(id, upgrade).ok_or((id, upgrade))?;
            } else if stable_sorts && module.operations[id].kind == Kind::Sort {
                rewriter.make_stable(id);
            }
        }
        rewriter.rename(&upgrades);
        Ok(if rewriter.edits.is_empty() { None } else { rewriter.finish() })
    }
}

impl Rewriter<'_, '_> {
    fn edit(&mut self, section: u8, edit: Edit) {
        self.edits.entry(section).or_default().push(edit);
    }

    /// Changes the number at the start of a table, and returns where it ends.
    fn set_count(&mut self, section: u8, count: usize) -> Option<usize> {
        let mut table = self.file.section(section)?;
        let start = table.at;
        table.number()?;
        self.edit(section, (start..table.at, encode(count)));
        Some(table.at)
    }

    fn insert(&mut self, section: u8, at: usize, bytes: Vec<u8>) {
        self.edit(section, (at..at, bytes));
    }

    fn properties_of(&self, id: OperationId) -> Option<Vec<Property>> {
        let (operation, record) = (&self.module.operations[id], &self.file.records[id]);
        let (index, _) = record.properties.as_ref().filter(|_| self.file.names[record.name].is_registered)?;
        properties::decode(operation.dialect, operation.name, self.file.properties[*index])
    }

    fn set_properties(&mut self, id: OperationId, properties: &[Property]) -> Option<()> {
        let (record, next) = (&self.file.records[id], self.file.properties.len() + self.properties.len());
        let index = encode(*self.properties.entry(properties::to_bytes(properties)).or_insert(next));
        self.edit_operations(record.section, (record.properties.clone()?.1, index));
        Some(())
    }

    fn edit_operations(&mut self, section: Option<usize>, edit: Edit) {
        if let Some(section) = section {
            self.growth[section] += edit.1.len() as isize - edit.0.len() as isize;
        }
        self.edit(OPERATIONS, edit);
    }

    /// Fails unless the part that the upgrade added is empty.
    fn downgrade(&mut self, id: OperationId, upgrade: &Upgrade) -> Option<()> {
        let Addition::Property(name) = upgrade.addition else {
            return (!self.file.records[id].has_regions).then_some(());
        };
        let mut properties = self.properties_of(id)?;
        let added = properties.remove(properties.iter().position(|property| property.name == name)?);
        self.is_empty(added.value?).then(|| self.set_properties(id, &properties))?
    }

    fn is_empty(&self, attribute: AttributeId) -> bool {
        match self.module.attribute(attribute) {
            Attribute::Array(items) => items.is_empty(),
            Attribute::Bool(flag) => !flag,
            Attribute::Type(id) => (self.file.types.get(*id))
                .is_some_and(|entry| entry.dialect == b"vhlo" && entry.contents.rest() == encode(VHLO_NONE)),
            _ => false,
        }
    }

    fn make_stable(&mut self, id: OperationId) -> Option<()> {
        let mut properties = self.properties_of(id)?;
        let stability = properties.iter_mut().find(|property| property.name == "is_stable")?;
        if stability.value.and_then(|value| self.module.attribute(value).as_bool()) == Some(true) {
            return None;
        }
        let wanted: &[u8] = if self.module.operations[id].dialect == b"vhlo" { b"vhlo" } else { b"builtin" };
        let dialect = self.file.dialects.iter().position(|dialect| *dialect == wanted)?;
        if !self.truths.contains(&dialect) {
            self.truths.push(dialect);
        }
        stability.value =
            Some(self.file.attributes.len() + self.truths.iter().position(|each| *each == dialect)?);
        self.set_properties(id, &properties)
    }

    /// A program's own string may be the one that names an operation, so the older name is a new string.
    fn rename(&mut self, upgrades: &[Option<&Upgrade>]) -> Option<()> {
        let (file, mut lengths, mut strings, mut count) =
            (self.file, Vec::new(), Vec::new(), self.file.strings.len());
        for (name, upgrade) in file.names.iter().zip(upgrades) {
            let Some(upgrade) = upgrade else { continue };
            self.edit(DIALECTS, (name.encoded_at.clone(), encode(count << 1 | 1)));
            lengths.push(encode(upgrade.older_name.len() + 1));
            strings.extend(upgrade.older_name.bytes().chain([0]));
            count += 1;
        }
        if !strings.is_empty() {
            let first_length = self.set_count(STRINGS, count)?;
            self.insert(STRINGS, first_length, lengths.into_iter().rev().flatten().collect());
            self.insert(STRINGS, file.section(STRINGS)?.end, strings);
        }
        Some(())
    }

    fn add_truths(&mut self) -> Option<()> {
        let file = self.file;
        self.set_count(ENTRY_SIZES, file.attributes.len() + self.truths.len())?;
        for dialect in self.truths.clone() {
            // VHLO's boolean has the code 2. The builtin one refers to a type, unless it is given as text.
            let is_encoded = file.dialects[dialect] == b"vhlo";
            let bytes = if is_encoded { [encode(2), encode(1)].concat() } else { b"true\0".to_vec() };
            let group = [dialect, 1, bytes.len() << 1 | usize::from(is_encoded)];
            self.insert(ENTRY_SIZES, file.attribute_sizes_end, group.map(encode).concat());
            self.insert(ENTRIES, file.attributes.last()?.contents.end, bytes);
        }
        Some(())
    }

    fn finish(mut self) -> Option<Vec<u8>> {
        let file = self.file;
        if !self.truths.is_empty() {
            self.add_truths()?;
        }
        if !self.properties.is_empty() {
            let added: BTreeMap<_, _> =
                self.properties.drain().map(|(bytes, index)| (index, bytes)).collect();
            self.set_count(PROPERTIES, file.properties.len() + added.len())?;
            let entries = added.into_values().flat_map(|bytes| [encode(bytes.len()), bytes].concat());
            self.insert(PROPERTIES, file.section(PROPERTIES)?.end, entries.collect());
        }
        // Each section comes after the one that holds it.
        for (index, section) in file.nested_sections.iter().enumerate().rev() {
            let growth = self.growth[index];
            section.parent.into_iter().for_each(|parent| self.growth[parent] += growth);
            let length = encode(section.length.checked_add_signed(growth)?);
            self.edit_operations(section.parent, (section.length_encoded_at.clone(), length));
        }
        let mut bytes = file.bytes[..file.header_length].to_vec();
        for section in &file.sections {
            let contents = edited(
                file.bytes,
                section.contents.range(),
                self.edits.remove(&section.id).unwrap_or_default(),
            );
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
