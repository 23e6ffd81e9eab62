//! Reads the section of operations, with a stack of its own for their regions.

use std::ops::Range;

use super::{Cursor, File, OPERATIONS, properties, since};
use crate::ir::{Attribute, Definition, Kind, Module, Operation, OperationId, Place, TypeId, ValueId};

// The bits that say which parts an operation has.
pub(super) const HAS_ATTRIBUTES: u8 = 0x01;
pub(super) const HAS_RESULTS: u8 = 0x02;
pub(super) const HAS_OPERANDS: u8 = 0x04;
pub(super) const HAS_SUCCESSORS: u8 = 0x08;
pub(super) const HAS_REGIONS: u8 = 0x10;
pub(super) const HAS_USE_LISTS: u8 = 0x20;
pub(super) const HAS_PROPERTIES: u8 = 0x40;

/// What rewriting needs to know of an operation.
pub(super) struct Record {
    pub name: usize,
    /// The index of its properties, and where that is encoded.
    pub properties: Option<(usize, Range<usize>)>,
    pub has_regions: bool,
    /// The innermost of the nested sections that hold it.
    pub section: Option<usize>,
    pub block: usize,
    pub first_result: ValueId,
    /// All of its bytes, its regions' included.
    pub whole: Range<usize>,
    /// Where the bits are that say which parts it has.
    pub parts_at: usize,
    /// These two are empty if it lacks that part.
    pub attributes_at: Range<usize>,
    pub operands_at: Range<usize>,
    pub use_lists: Option<Range<usize>>,
}

#[derive(Default)]
pub(super) struct Region {
    /// The region whose values are numbered before this one's.
    pub follows: Option<usize>,
    pub values: usize,
    pub values_at: Range<usize>,
    pub section: Option<usize>,
}

pub(super) struct Block {
    pub region: usize,
    /// Its number of operations, above a bit that says whether it has arguments.
    pub header: usize,
    pub header_at: Range<usize>,
    /// The orders of its arguments' uses, with the byte before them.
    pub use_lists: Option<Range<usize>>,
}

/// A section that holds the regions of one operation.
pub(super) struct NestedSection {
    pub length: usize,
    pub length_encoded_at: Range<usize>,
    pub parent: Option<usize>,
}

/// The unread part of one operation's regions.
#[derive(Default)]
struct Level {
    owner: Option<OperationId>,
    regions: usize,
    blocks: usize,
    operations: usize,
    section: Option<usize>,
    /// Values are numbered from here, which an isolated operation sets anew.
    first_visible: usize,
    /// The places that the current region has reserved for its values, and not yet filled.
    free: Range<usize>,
    first_own: usize,
    follows: Option<usize>,
    /// The region and the block that are being read.
    region: usize,
    block: usize,
}

struct Reader<'a, 'm> {
    file: &'m mut File<'a>,
    module: &'m mut Module<'a>,
    cursor: Cursor<'a>,
    /// The type of the value that has each number, once it has been defined.
    values: Vec<Option<(TypeId, ValueId)>>,
    /// How many more values the file has room for.
    value_budget: usize,
    level: Level,
}

impl<'a> File<'a> {
    pub(super) fn read_operations(&mut self, module: &mut Module<'a>) -> Option<()> {
        let (cursor, level) = (self.section(OPERATIONS)?, Level { blocks: 1, ..Level::default() });
        self.regions.push(Region::default());
        let mut reader = Reader {
            file: self,
            module,
            cursor,
            values: Vec::new(),
            value_budget: cursor.rest().len(),
            level,
        };
        let mut outer = Vec::new();
        loop {
            if reader.level.operations > 0 {
                reader.level.operations -= 1;
                let inner = reader.read_operation()?;
                outer.extend(inner.map(|inner| std::mem::replace(&mut reader.level, inner)));
            } else if reader.level.blocks > 0 {
                reader.read_block_header()?;
            } else if reader.level.regions > 0 {
                reader.read_region_header()?;
            } else {
                reader.values.truncate(reader.level.first_own);
                reader
                    .level
                    .owner
                    .into_iter()
                    .for_each(|owner| reader.file.records[owner].whole.end = reader.cursor.at);
                let Some(level) = outer.pop() else { return reader.cursor.rest().is_empty().then_some(()) };
                reader.level = level;
            }
        }
    }
}

impl Reader<'_, '_> {
    fn read_region_header(&mut self) -> Option<()> {
        self.level.regions -= 1;
        self.level.blocks = self.cursor.number()?;
        let (start, count) = (self.cursor.at, if self.level.blocks > 0 { self.cursor.number()? } else { 0 });
        let (follows, section) = (self.level.follows, self.level.section);
        self.level.region = self.file.regions.len();
        self.file.regions.push(Region { follows, values: count, values_at: start..self.cursor.at, section });
        self.value_budget = self.value_budget.checked_sub(count)?;
        self.level.free = self.level.first_own..self.level.first_own + count;
        self.values.resize(self.level.free.end, None);
        Some(())
    }

    fn define(&mut self, value_type: TypeId, definition: Definition) -> Option<()> {
        *self.values.get_mut(self.level.free.next()?)? =
            Some((value_type, self.module.add_value(definition)));
        self.file.region_of_value.push(self.level.region);
        Some(())
    }

    fn read_block_header(&mut self) -> Option<()> {
        let (start, header) = (self.cursor.at, self.cursor.number()?);
        (self.level.blocks, self.level.operations) = (self.level.blocks - 1, header >> 1);
        self.level.block = self.file.blocks.len();
        self.file.blocks.push(Block {
            region: self.level.region,
            header,
            header_at: start..self.cursor.at,
            use_lists: None,
        });
        if header & 1 == 0 {
            return Some(());
        }
        let version = self.file.version;
        let arguments = self.cursor.list(|cursor| {
            let (value_type, has_location) = if version >= since::OPTIONAL_LOCATIONS {
                cursor.flagged()?
            } else {
                (cursor.number()?, true)
            };
            Some((value_type, if has_location { Some(cursor.number()?) } else { None }))
        })?;
        let definition = Definition::Argument(self.level.owner?);
        arguments.iter().try_for_each(|(value_type, _)| self.define(*value_type, definition))?;
        let owner = &mut self.module.operations[self.level.owner?];
        if owner.kind == Kind::Function && owner.parameter_locations.is_empty() {
            owner.parameter_locations = arguments.iter().map(|(_, location)| *location).collect();
        }
        let start = self.cursor.at;
        if version >= since::USE_LISTS && self.cursor.byte()? != 0 {
            self.skip_use_lists(arguments.len())?;
            self.file.blocks[self.level.block].use_lists = Some(start..self.cursor.at);
        }
        Some(())
    }

    fn skip_use_lists(&mut self, values: usize) -> Option<()> {
        for _ in 0..if values > 1 { self.cursor.number()? } else { 1 } {
            let _value = if values > 1 { self.cursor.number()? } else { 0 };
            (0..self.cursor.flagged()?.0).try_for_each(|_| self.cursor.number().map(drop))?;
        }
        Some(())
    }

    /// Returns the level of its regions, if it has any.
    fn read_operation(&mut self) -> Option<Option<Level>> {
        let (id, start, name) = (self.module.operations.len(), self.cursor.at, self.cursor.number()?);
        let (parts_at, parts) = (self.cursor.at, self.cursor.byte()?);
        let (named, place) = (self.file.names.get(name)?, Place::Location(self.cursor.number()?));
        let (dialect, kind, parent) = (named.dialect, Kind::of(named.dialect, named.name), self.level.owner);
        let mut operation =
            Operation { dialect, name: named.name, kind, place, parent, ..Operation::default() };
        let has = |part| parts & part != 0;
        let (mut properties, mut use_lists, attributes_start) = (None, None, self.cursor.at);
        if has(HAS_ATTRIBUTES) {
            operation.dictionaries.push(self.cursor.number()?);
        }
        let attributes_at = attributes_start..self.cursor.at;
        if has(HAS_PROPERTIES) {
            let (start, index) = (self.cursor.at, self.cursor.number()?);
            properties = Some((index, start..self.cursor.at));
            let mut encoded = *self.file.properties.get(index)?;
            if !named.is_registered {
                operation.dictionaries.push(encoded.number()?);
            } else if let Some(decoded) = properties::decode(dialect, named.name, encoded) {
                let entries =
                    decoded.into_iter().filter_map(|each| Some((each.name.as_bytes().into(), each.value?)));
                operation
                    .dictionaries
                    .push(self.module.add_attribute(Attribute::Dictionary(entries.collect())));
            }
        }
        let mut list_if = |part| {
            let (start, list) =
                (self.cursor.at, if has(part) { self.cursor.list(Cursor::number)? } else { Vec::new() });
            Some((list, start..self.cursor.at))
        };
        let ((results, _), (operands, operands_at), _successors) =
            (list_if(HAS_RESULTS)?, list_if(HAS_OPERANDS)?, list_if(HAS_SUCCESSORS)?);
        for operand in operands {
            let (value_type, value) = (*self.values.get(self.level.first_visible.checked_add(operand)?)?)?;
            operation.operand_types.push(value_type);
            operation.operands.push(value);
        }
        if has(HAS_USE_LISTS) {
            let start = self.cursor.at;
            use_lists = self.skip_use_lists(results.len()).map(|()| Some(start..self.cursor.at))?;
        }
        let first_result = self.module.values.len();
        results.iter().try_for_each(|result| self.define(*result, Definition::Result(id)))?;
        (operation.has_results, operation.result_types) = (!results.is_empty(), results.into());
        self.module.operations.push(operation);
        self.file.records.push(Record {
            name,
            properties,
            has_regions: has(HAS_REGIONS),
            section: self.level.section,
            block: self.level.block,
            first_result,
            whole: start..self.cursor.at,
            parts_at,
            attributes_at,
            operands_at,
            use_lists,
        });
        if has(HAS_REGIONS) { self.enter_regions(id).map(Some) } else { Some(None) }
    }

    fn enter_regions(&mut self, owner: OperationId) -> Option<Level> {
        let ((regions, is_isolated), first_own) = (self.cursor.flagged()?, self.values.len());
        let mut section = self.level.section;
        if is_isolated && self.file.version >= since::NESTED_SECTIONS {
            self.cursor.byte().filter(|id| *id == OPERATIONS)?;
            let (start, length) =
                (self.cursor.at, self.cursor.number().filter(|length| *length <= self.cursor.rest().len())?);
            let parent = section.replace(self.file.nested_sections.len());
            self.file.nested_sections.push(NestedSection {
                length,
                length_encoded_at: start..self.cursor.at,
                parent,
            });
        }
        let first_visible = if is_isolated { first_own } else { self.level.first_visible };
        let follows = (!is_isolated).then_some(self.level.region);
        Some(Level {
            owner: Some(owner),
            regions,
            section,
            first_visible,
            first_own,
            follows,
            ..Level::default()
        })
    }
}
