//! Reads MLIR's text, in its generic and custom forms.
//!
//! Each custom form has a grammar of its own, and only those of functions and meshes are followed. Of the
//! others, the reader takes what they have in common: results, a name, operands, dictionaries, regions and types.

mod attributes;
pub(crate) mod booleans;
mod cursor;
pub(crate) mod edit;

use std::collections::HashMap;

pub(crate) use cursor::{Cursor, hex_byte};

use crate::ir::{
    Attribute, AttributeId, Definition, Kind, Module, Operation, OperationId, Place, Type, TypeId, ValueId,
};

/// Reads a module, and also returns the offset at which each operation starts.
pub(crate) fn read(code: &[u8]) -> (Module<'_>, Vec<u32>) {
    let mut reader = Reader::new(code);
    reader.module.is_complete = reader.read_operations().is_some();
    reader.module.bracket_depth = reader.cursor.deepest;
    (reader.module, reader.starts)
}

/// Reads one attribute into a module of its own.
pub(crate) fn read_attribute(code: &[u8]) -> Module<'_> {
    let mut reader = Reader::new(code);
    reader.attribute();
    reader.module
}

/// Reads a type that bytecode holds as text, if it refers to no other.
pub(crate) fn read_simple_type(code: &[u8]) -> Type {
    let mut reader = Reader::new(code);
    match reader.any_type().map(|id| reader.module.type_of(id)) {
        Some(simple @ (Type::Element(_) | Type::Index | Type::Quantized | Type::Token)) => simple.clone(),
        _ => Type::Unknown,
    }
}

struct Reader<'a> {
    cursor: Cursor<'a>,
    module: Module<'a>,
    /// How deeply the attribute or the type at the cursor is nested.
    depth: usize,
    attribute_aliases: HashMap<&'a [u8], AttributeId>,
    /// By spelling, aliases included.
    type_ids: HashMap<&'a [u8], TypeId>,
    /// The values that are in scope.
    values: HashMap<&'a [u8], ValueId>,
    /// Each definition in the open regions, with the value that its name stood for until then.
    shadowed: Vec<(&'a [u8], Option<ValueId>)>,
    /// The names before the `=` of the operation that comes next.
    results: Vec<&'a [u8]>,
    /// Where the first of those is.
    results_start: usize,
    level: Level,
    /// A level for each region that is open.
    outer: Vec<Level>,
    starts: Vec<u32>,
    lines: Lines,
}

/// The state of reading in one region.
#[derive(Clone, Copy, Default)]
struct Level {
    current: Option<OperationId>,
    open_parentheses: usize,
    /// The length of `shadowed` when the region opened.
    outer_definitions: usize,
}

/// Counts lines as far as the last operation.
#[derive(Default)]
struct Lines {
    counted_to: usize,
    ended: usize,
    start: usize,
}

impl<'a> Reader<'a> {
    fn new(code: &'a [u8]) -> Self {
        let (module, depth, attribute_aliases, type_ids, values, results) = Default::default();
        let (level, outer, results_start, starts, lines, shadowed) = Default::default();
        let cursor = Cursor::new(code);
        Self {
            cursor,
            module,
            depth,
            attribute_aliases,
            type_ids,
            values,
            shadowed,
            results,
            level,
            outer,
            results_start,
            starts,
            lines,
        }
    }

    fn read_operations(&mut self) -> Option<()> {
        while let Some(byte) = self.cursor.peek() {
            let (start, is_in_parentheses) = (self.cursor.at, self.level.open_parentheses > 0);
            match byte {
                b'{' if self.cursor.eat("{-#") => self.cursor.close()?,
                b'{' if self.cursor.sees_dictionary() => self.read_dictionary()?,
                b'{' => {
                    self.cursor.at += 1;
                    let inner = Level { outer_definitions: self.shadowed.len(), ..Level::default() };
                    self.outer.push(std::mem::replace(&mut self.level, inner));
                }
                b'}' => self.close_region()?,
                b'(' => {
                    (self.level.open_parentheses, self.cursor.at) =
                        (self.level.open_parentheses + 1, start + 1)
                }
                b')' => {
                    self.level.open_parentheses = self.level.open_parentheses.checked_sub(1)?;
                    self.cursor.at += 1;
                }
                b'<' => self.read_angle_brackets()?,
                b'[' => drop(self.cursor.group()?),
                b'%' => self.read_values(),
                b'^' => self.read_block_label()?,
                b'#' | b'!' => self.read_alias()?,
                b'@' => self.read_symbol()?,
                b':' if !is_in_parentheses => self.read_signature()?,
                b'"' => {
                    let name = self.cursor.raw_string()?;
                    if self.cursor.sees("(") && !is_in_parentheses {
                        self.begin(name, start);
                    }
                }
                _ => self.read_word()?,
            }
        }
        (self.outer.is_empty() && self.level.open_parentheses == 0).then_some(())
    }

    /// A region may reuse the name of its own operation's result, which is only defined after it.
    fn close_region(&mut self) -> Option<()> {
        for (name, earlier) in self.shadowed.drain(self.level.outer_definitions..).rev() {
            match earlier {
                Some(value) => self.values.insert(name, value),
                None => self.values.remove(name),
            };
        }
        (self.level, self.cursor.at) = (self.outer.pop()?, self.cursor.at + 1);
        Some(())
    }

    fn current(&mut self) -> Option<&mut Operation<'a>> {
        self.level.current.map(|id| &mut self.module.operations[id])
    }

    fn current_of(&self, kind: Kind) -> Option<OperationId> {
        self.level.current.filter(|id| self.module.operations[*id].kind == kind)
    }

    fn begin(&mut self, full_name: &'a [u8], start: usize) -> OperationId {
        let (id, dot) = (self.module.operations.len(), memchr::memchr(b'.', full_name));
        let (dialect, name) =
            dot.map_or((&[][..], full_name), |dot| (&full_name[..dot], &full_name[dot + 1..]));
        let (kind, place) = (Kind::of(dialect, name), self.place_of(start));
        let (parent, has_results) =
            (self.outer.last().and_then(|level| level.current), !self.results.is_empty());
        self.starts.push(if has_results { self.results_start } else { start } as u32);
        self.define_all(Definition::Result(id));
        self.module.note_name(full_name);
        self.module.operations.push(Operation {
            dialect,
            name,
            kind,
            place,
            parent,
            has_results,
            ..Default::default()
        });
        *self.level.current.insert(id)
    }

    /// Defines the names in `results`.
    fn define_all(&mut self, definition: Definition) {
        for name in self.results.drain(..) {
            self.shadowed.push((name, self.values.insert(name, self.module.add_value(definition))));
        }
    }

    fn place_of(&mut self, start: usize) -> Place {
        let (lines, passed) = (&mut self.lines, self.cursor.since(0));
        for end in memchr::memchr_iter(b'\n', &passed[lines.counted_to..start]) {
            (lines.ended, lines.start) = (lines.ended + 1, lines.counted_to + end + 1);
        }
        lines.counted_to = start;
        Place::Text { line: lines.ended as u32 + 1, column: (start - lines.start) as u32 + 1 }
    }

    fn read_dictionary(&mut self) -> Option<()> {
        let dictionary = self.dictionary()?;
        let id = self.module.add_attribute(dictionary);
        self.current().into_iter().for_each(|operation| operation.dictionaries.push(id));
        Some(())
    }

    /// Reads a group in angle brackets, which holds an operation's properties, a mesh, or something of no
    /// interest.
    fn read_angle_brackets(&mut self) -> Option<()> {
        let mut ahead = self.cursor;
        if ahead.eat("<") && ahead.sees("{") {
            self.cursor = ahead;
            return self.read_dictionary().and_then(|()| self.cursor.close());
        }
        let contents = self.cursor.group()?;
        if let Some(operation) = self.current_of(Kind::Mesh) {
            let mesh = attributes::mesh(Cursor::new(contents));
            self.module.attach(operation, "mesh", mesh.map_or(Attribute::Unknown, Attribute::Mesh));
        }
        Some(())
    }

    /// Reads a list of operands, or of the next operation's results.
    fn read_values(&mut self) {
        (self.results_start, _) = (self.cursor.at, self.results.clear());
        loop {
            self.results.push(self.cursor.value());
            let mut ahead = self.cursor;
            if !(ahead.eat(",") && ahead.sees("%")) {
                break;
            }
            self.cursor = ahead;
        }
        if self.level.open_parentheses == 0 && self.cursor.eat("=") {
            self.level.current = None;
        } else if self.level.open_parentheses > 0 && (self.cursor.sees(":") || self.cursor.sees("=")) {
            // A block's argument, or one that a custom form declares before its region.
            let owner = self.level.current.or(self.outer.last().and_then(|level| level.current));
            self.define_all(owner.map_or(Definition::Unknown, Definition::Argument));
        } else if let Some(user) = self.level.current {
            for name in self.results.drain(..) {
                let value =
                    *self.values.entry(name).or_insert_with(|| self.module.add_value(Definition::Unknown));
                self.module.operations[user].operands.push(value);
            }
        } else {
            self.results.clear();
        }
    }

    fn read_block_label(&mut self) -> Option<()> {
        self.cursor.prefixed();
        self.level.current = None;
        let function = self
            .outer
            .last()
            .and_then(|level| level.current)
            .filter(|id| *id + 1 == self.module.operations.len());
        if let Some(function) = function.filter(|id| self.module.operations[*id].kind == Kind::Function)
            && self.cursor.eat("(")
        {
            let parameters = self.list(")", Self::read_parameter)?;
            self.module.operations[function].parameter_locations =
                parameters.iter().map(|each| each.location).collect();
        }
        Some(())
    }

    /// Reads the definition of an alias, or passes over a use.
    fn read_alias(&mut self) -> Option<()> {
        let name = self.cursor.prefixed();
        if !(self.outer.is_empty() && self.cursor.eat("=")) {
            return Some(());
        }
        self.level.current = None;
        if name.starts_with(b"!") {
            let id = self.any_type()?;
            self.type_ids.insert(name, id);
        } else {
            let (slot, value) = (self.alias(name), self.attribute_value()?);
            if let Attribute::Within(target) = value {
                self.attribute_aliases.insert(name, target);
            }
            self.module.attributes[slot] = value;
        }
        Some(())
    }

    fn read_symbol(&mut self) -> Option<()> {
        let symbol = self.symbol()?;
        self.module.note_name(symbol.as_string()?);
        let Some(operation) = self.level.current else { return Some(()) };
        let key = match self.module.operations[operation].kind {
            Kind::Module | Kind::Mesh => "sym_name",
            Kind::Call => "callee",
            Kind::CustomCall => "call_target_name",
            _ => return Some(()),
        };
        self.module.attach(operation, key, symbol);
        Some(())
    }

    /// Reads the types after a colon: a function's, or a list that stands for the results.
    fn read_signature(&mut self) -> Option<()> {
        self.cursor.at += 1;
        while self.sees_type() {
            // An alias of a long function type would be copied for each use.
            let (most, id) = (if self.cursor.sees("!") { 8 } else { usize::MAX }, self.any_type()?);
            let first = |types: &[TypeId]| types[..types.len().min(most)].to_vec();
            let (operands, results) = match self.module.type_of(id) {
                Type::Function(operands, results) => (first(operands), first(results)),
                _ => (Vec::new(), vec![id]),
            };
            if let Some(operation) = self.current() {
                operation.operand_types.extend(operands);
                operation.result_types.extend(results);
            }
            if !self.cursor.eat(",") {
                break;
            }
        }
        Some(())
    }

    fn read_word(&mut self) -> Option<()> {
        let (before, start) = (self.cursor, self.cursor.at);
        let word = self.cursor.word();
        let names_operation = word.first().is_some_and(u8::is_ascii_alphabetic)
            && (word.contains(&b'.') || matches!(word, b"module" | b"call" | b"return"))
            && self.level.open_parentheses == 0;
        match word {
            b"" => self.cursor.at += 1,
            b"loc" if self.cursor.sees("(") => drop(self.cursor.group()?),
            // The short form of a reduction names its one operation.
            b"applies" => {
                let combiner = Attribute::String(self.cursor.word().into());
                self.module.attach(self.level.current?, "applies", combiner);
            }
            b"length" => self.read_list(b"fft", "fft_length")?,
            b"low" => self.read_list(b"pad", "edge_padding_low")?,
            b"high" => self.read_list(b"pad", "edge_padding_high")?,
            b"interior" => self.read_list(b"pad", "interior_padding")?,
            b"dimensions" => self.read_list(b"reduce", "dimensions")?,
            b"dim_numbers" if self.cursor.eat("=") => {
                let numbers = attributes::convolution_dimensions(&mut self.cursor);
                self.module.attach(self.level.current?, "dimension_numbers", numbers.unwrap_or_default());
            }
            b"SIGNED" | b"TOTALORDER" if self.level.current.is_some() => {
                self.module.attach(self.level.current?, "compare_type", Attribute::String(word.into()))
            }
            b"dense" | b"dense_resource" => {
                self.cursor = before;
                let value = self.attribute_value()?;
                if let Some(constant) = self.level.current {
                    if let Attribute::Dense(shaped, _) = value {
                        self.module.operations[constant].result_types.push(shaped);
                    }
                    self.module.attach(constant, "value", value);
                }
            }
            _ if names_operation => {
                let operation = self.begin(word, start);
                match self.module.operations[operation].kind {
                    Kind::Function => self.read_function_header(operation)?,
                    // Its name would pass for that of an operation in the generic form.
                    Kind::Composite => drop(self.cursor.raw_string()),
                    _ => {}
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Reads the `= [1, 2]` of a custom form as the attribute that the generic form has for it.
    fn read_list(&mut self, operation: &[u8], key: &'static str) -> Option<()> {
        if self.current().is_some_and(|current| current.name == operation)
            && self.cursor.eat("=")
            && self.cursor.sees("[")
        {
            let list = Cursor::new(self.cursor.group()?).integers();
            self.module.attach(
                self.level.current?,
                key,
                list.map_or(Attribute::Unknown, Attribute::Integers),
            );
        }
        Some(())
    }

    /// Gives a function in the custom form the attributes of the generic one.
    fn read_function_header(&mut self, function: OperationId) -> Option<()> {
        let visibility = Attribute::String(self.cursor.word().into());
        let name = self.symbol()?;
        self.cursor.expect("(")?;
        let parameters = self.list(")", Self::read_parameter)?;
        let results = match (self.cursor.eat("->"), self.cursor.sees("(")) {
            (false, _) => Vec::new(),
            (true, true) => self.cursor.expect("(").and_then(|()| self.list(")", Self::read_parameter))?,
            (true, false) => {
                vec![Parameter { value_type: self.any_type()?, attributes: usize::MAX, location: None }]
            }
        };
        let types = |list: &[Parameter]| list.iter().map(|each| each.value_type).collect();
        let attributes =
            |list: &[Parameter]| Attribute::Array(list.iter().map(|each| each.attributes).collect());
        let function_type =
            Attribute::Type(self.module.add_type(Type::Function(types(&parameters), types(&results))));
        for (key, value) in [
            ("sym_name", name),
            ("sym_visibility", visibility),
            ("function_type", function_type),
            ("arg_attrs", attributes(&parameters)),
            ("res_attrs", attributes(&results)),
        ] {
            self.module.attach(function, key, value);
        }
        self.module.operations[function].parameter_locations =
            parameters.iter().map(|each| each.location).collect();
        Some(())
    }

    /// Reads `%name: type {attributes} loc(…)`, of which only the type is needed.
    fn read_parameter(&mut self) -> Option<Parameter> {
        let name = self.cursor.sees("%").then(|| self.cursor.prefixed());
        let value = name.map_or(&[][..], |name| &name[1..]);
        self.results.extend(name);
        self.define_all(Definition::Argument(self.module.operations.len() - 1));
        self.cursor.eat(":");
        let value_type = self.any_type()?;
        let attributes = if self.cursor.sees("{") { self.attribute()? } else { usize::MAX };
        // MLIR's printer makes up `%0` and `%arg0`. Any other name is the author's.
        let is_chosen = !value.strip_prefix(b"arg").unwrap_or(value).iter().all(u8::is_ascii_digit);
        let location = match self.cursor.eat("loc") {
            true => Some(self.location()?),
            false => is_chosen.then(|| self.module.add_attribute(Attribute::Name(value.into(), None))),
        };
        Some(Parameter { value_type, attributes, location })
    }
}

/// A parameter or a result in a function's header.
struct Parameter {
    value_type: TypeId,
    attributes: AttributeId,
    location: Option<AttributeId>,
}
