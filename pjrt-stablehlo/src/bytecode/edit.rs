//! Makes changes to bytecode. A value is known by its number, so each new one renumbers those after it.

use std::ops::Range;

use super::operations::{HAS_ATTRIBUTES, HAS_OPERANDS, HAS_REGIONS, HAS_RESULTS, HAS_USE_LISTS, Record};
use super::writer::Writer;
use super::{Cursor, OPERATIONS, encode, since};
use crate::Tensor;
use crate::edit::{Change, Dialect, Literal, Source, Step};
use crate::ir::{Attribute, AttributeId, Module, OperationId, Place, TypeId};
use crate::structure::Structure;

/// The codes of a dictionary and of a string.
const BUILTIN: (&[u8], usize, usize) = (b"builtin", 1, 2);
const VHLO: (&[u8], usize, usize) = (b"vhlo", 6, 14);

fn list(numbers: &[usize]) -> Vec<u8> {
    [numbers.len()].iter().chain(numbers).copied().flat_map(encode).collect()
}

struct Editor<'a, 'f, 'w> {
    writer: &'w mut Writer<'a, 'f>,
    module: &'w Module<'a>,
    /// The new number of each value.
    numbers: Vec<usize>,
}

/// `changes` must be in the order of their operations.
pub(super) fn apply<'a>(
    writer: &mut Writer<'a, '_>,
    structure: &Structure<'a>,
    changes: &[Change],
) -> Option<()> {
    let (file, module) = (writer.file, &structure.module);
    let (mut gained_values, mut gained_operations) =
        (vec![0; file.regions.len()], vec![0; file.blocks.len()]);
    let mut gained_before = vec![0; module.values.len()];
    for change in changes.iter().filter(|change| !change.steps.is_empty()) {
        let record = &file.records[change.operation];
        gained_values[file.blocks[record.block].region] += change.new_values();
        gained_operations[record.block] += change.new_operations();
        *gained_before.get_mut(record.first_result)? = change.new_values();
    }
    let mut functions = Vec::new();
    for (change, step) in
        changes.iter().flat_map(|change| change.steps.iter().map(move |step| (change, step)))
    {
        if let Some(name) = step.function() {
            let next = structure.function_around(change.operation)?;
            gained_operations[file.records[next].block] += 1;
            functions.push((next, change.dialect, name, &step.result));
        }
    }
    // A region's values follow those of the region that it is in, unless it is isolated.
    let mut first = Vec::<usize>::with_capacity(file.regions.len());
    for region in &file.regions {
        first.push(
            region
                .follows
                .map_or(0, |outer| first[outer] + file.regions[outer].values + gained_values[outer]),
        );
    }
    let number = |(region, gained): (&usize, usize)| {
        first[*region] += gained + 1;
        first[*region] - 1
    };
    let numbers = file.region_of_value.iter().zip(gained_before).map(number).collect();

    // What lies inside an operation that goes must not be edited.
    let removed: Vec<Range<usize>> = (changes.iter().filter(|change| change.is_replaced))
        .map(|change| file.records[change.operation].whole.clone())
        .collect();
    let stays = |at: usize| {
        !removed
            .get(removed.partition_point(|range| range.end <= at))
            .is_some_and(|range| range.contains(&at))
    };
    for (region, gained) in file.regions.iter().zip(gained_values).filter(|(_, gained)| *gained > 0) {
        writer.edit_operations(region.section, (region.values_at.clone(), encode(region.values + gained)));
    }
    let has_steps = changes.iter().any(|change| !change.steps.is_empty());
    for (block, gained) in file
        .blocks
        .iter()
        .zip(gained_operations)
        .filter(|(block, _)| has_steps && stays(block.header_at.start))
    {
        let section = file.regions[block.region].section;
        writer.edit_operations(section, (block.header_at.clone(), encode(block.header + (gained << 1))));
        // The order of a value's uses means nothing, and MLIR refuses one that no longer has them all.
        block.use_lists.iter().for_each(|lists| writer.edit_operations(section, (lists.clone(), vec![0])));
    }
    let (mut editor, mut changes) = (Editor { writer, module, numbers }, changes.iter().peekable());
    for (next, dialect, name, tensor) in functions {
        let (Place::Location(location), record) = (module.operations[next].place, &file.records[next]) else {
            return None;
        };
        let function = editor.identity(dialect, name, tensor, location)?;
        editor.writer.edit_operations(record.section, (record.whole.start..record.whole.start, function));
    }
    for (id, record) in file.records.iter().enumerate() {
        let change = changes.next_if(|change| change.operation == id);
        if change.is_some() || has_steps && stays(record.whole.start) {
            editor.operation(id, record, change)?;
        }
    }
    Some(())
}

impl Editor<'_, '_, '_> {
    fn operation(&mut self, id: OperationId, record: &Record, change: Option<&Change>) -> Option<()> {
        let (operation, section) = (&self.module.operations[id], record.section);
        let mut operands: Vec<usize> = operation.operands.iter().map(|value| self.numbers[*value]).collect();
        let mut parts = self.writer.file.bytes[record.parts_at] & !HAS_USE_LISTS;
        if let Some(change) = change.filter(|change| !change.steps.is_empty()) {
            let (own, first_step) = (operands, self.numbers[record.first_result] - change.new_values());
            let number = |source| match source {
                Source::Operand(index) => own[index],
                Source::Step(index) => first_step + index,
            };
            let Place::Location(location) = operation.place else { return None };
            let mut steps = Vec::new();
            for step in change.steps.iter().filter(|step| step.results() > 0) {
                let operands: Vec<usize> =
                    step.operands.iter().map(|operand| number(operand.source)).collect();
                steps.extend(self.step(change.dialect, step, &operands, location)?);
            }
            let end = if change.is_replaced { record.whole.end } else { record.whole.start };
            self.writer.edit_operations(section, (record.whole.start..end, steps));
            if change.is_replaced {
                return Some(());
            }
            operands = change.operands.iter().map(|operand| number(operand.source)).collect();
        }
        // MLIR lets an attribute in the dictionary take the place of a property.
        if let Some(change) = change.filter(|change| !change.attributes.is_empty()) {
            let own = (parts & HAS_ATTRIBUTES != 0).then(|| operation.dictionaries[0]);
            let dictionary = self.dictionary(BUILTIN, own, change, &change.attributes)?;
            self.writer.edit_operations(section, (record.attributes_at.clone(), encode(dictionary)));
            parts |= HAS_ATTRIBUTES;
        }
        self.writer.edit_operations(section, (record.parts_at..record.parts_at + 1, vec![parts]));
        if parts & HAS_OPERANDS != 0 {
            self.writer.edit_operations(section, (record.operands_at.clone(), list(&operands)));
        }
        record
            .use_lists
            .iter()
            .for_each(|lists| self.writer.edit_operations(section, (lists.clone(), Vec::new())));
        Some(())
    }

    /// Adds a dictionary that has these entries, and the others of `old`.
    fn dictionary(
        &mut self,
        (dialect, code, string_code): (&[u8], usize, usize),
        old: Option<AttributeId>,
        change: &Change,
        entries: &[(&str, Literal)],
    ) -> Option<AttributeId> {
        let mut pairs = Vec::new();
        if let Some(old) = old {
            let mut fields = self.writer.file.attributes.get(old).filter(|entry| entry.is_encoded)?.contents;
            fields.number().filter(|own| *own == code)?;
            pairs = fields.list(|pair: &mut Cursor<'_>| Some([pair.number()?, pair.number()?]))?;
            let is_new = |key: &[u8]| entries.iter().any(|(new, _)| new.as_bytes() == key);
            pairs.retain(|[key, _]| !self.module.attribute(*key).as_string().is_some_and(is_new));
        }
        for (key, value) in entries {
            let value = match value {
                Literal::WithEntry(inner, value) => {
                    let own = self.module.find(&self.module.operations[change.operation], key);
                    let own =
                        own.filter(|own| matches!(self.module.attribute(*own), Attribute::Dictionary(_)));
                    let codes = if change.dialect == Dialect::Vhlo { VHLO } else { BUILTIN };
                    self.dictionary(codes, own, change, &[(inner, (**value).clone())])?
                }
                _ => self.writer.attribute_from_text(&change.dialect.literal(value)),
            };
            let key = self.writer.string(key);
            pairs.push([self.writer.encoded_attribute(dialect, &[string_code, key])?, value]);
        }
        self.writer.encoded_attribute(dialect, &[&[code, pairs.len()], pairs.as_flattened()].concat())
    }

    /// Writes the start of an operation. `owner` is its dialect, unless that is VHLO.
    fn header(
        &mut self,
        dialect: Dialect,
        (owner, name): (&str, &str),
        parts: u8,
        location: AttributeId,
    ) -> Option<Vec<u8>> {
        let name = match dialect {
            Dialect::Stablehlo => self.writer.operation_name(owner.as_bytes(), name),
            Dialect::Vhlo => self.writer.operation_name(b"vhlo", &format!("{name}_v1")),
        };
        Some([encode(name?), vec![parts], encode(location)].concat())
    }

    fn step(
        &mut self,
        dialect: Dialect,
        step: &Step,
        operands: &[usize],
        location: AttributeId,
    ) -> Option<Vec<u8>> {
        let parts = HAS_ATTRIBUTES | HAS_RESULTS | HAS_OPERANDS | step.combiner.map_or(0, |_| HAS_REGIONS);
        let mut bytes = self.header(
            dialect,
            (step.function().map_or("stablehlo", |_| "func"), step.name),
            parts,
            location,
        )?;
        bytes.extend(encode(self.writer.attribute_from_text(&format!("{{{}}}", step.entries(dialect)))));
        bytes.extend(list(&vec![self.writer.type_from_text(&dialect.tensor(&step.result)); step.results()]));
        bytes.extend(list(operands));
        let Some(combiner) = step.combiner else { return Some(bytes) };
        let scalar = self.writer.type_from_text(&dialect.tensor(&step.result.with_dims([])));
        let combine = self.header(dialect, ("stablehlo", combiner), HAS_RESULTS | HAS_OPERANDS, location)?;
        let end = self.header(dialect, ("stablehlo", "return"), HAS_OPERANDS, location)?;
        let count = step.results();
        let combined =
            (0..count).map(|at| [combine.clone(), list(&[scalar]), list(&[at, at + count])].concat());
        let operations: Vec<_> =
            combined.chain([[end, list(&Vec::from_iter(2 * count..3 * count))].concat()]).collect();
        Some([bytes, self.region(&vec![scalar; 2 * count], &operations, location)].concat())
    }

    /// Writes a function that returns its argument.
    fn identity(
        &mut self,
        dialect: Dialect,
        name: &str,
        tensor: &Tensor,
        location: AttributeId,
    ) -> Option<Vec<u8>> {
        let header = self.header(dialect, ("func", "func"), HAS_ATTRIBUTES | HAS_REGIONS, location)?;
        let attributes = encode(self.writer.attribute_from_text(&dialect.function(name, tensor)));
        let end = [self.header(dialect, ("func", "return"), HAS_OPERANDS, location)?, list(&[0])].concat();
        let argument = self.writer.type_from_text(&dialect.tensor(tensor));
        Some([header, attributes, self.region(&[argument], &[end], location)].concat())
    }

    /// Writes an operation's one region, of one block. Each operation but the last has one result.
    fn region(&self, arguments: &[TypeId], operations: &[Vec<u8>], location: AttributeId) -> Vec<u8> {
        let (version, values) = (self.writer.file.version, arguments.len() + operations.len() - 1);
        let argument =
            |id: &TypeId| [if version >= since::OPTIONAL_LOCATIONS { id << 1 | 1 } else { *id }, location];
        let header = [1, values, operations.len() << 1 | 1, arguments.len()]
            .into_iter()
            .chain(arguments.iter().flat_map(argument));
        let no_use_lists = (version >= since::USE_LISTS).then_some(0);
        let region: Vec<u8> =
            header.flat_map(encode).chain(no_use_lists).chain(operations.concat()).collect();
        let section =
            (version >= since::NESTED_SECTIONS).then(|| [vec![OPERATIONS], encode(region.len())].concat());
        // It is isolated, so that its values are numbered from 0.
        [encode(1 << 1 | 1), section.unwrap_or_default(), region].concat()
    }
}
