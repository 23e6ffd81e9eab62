//! Reads attributes and types from text. One that is unfamiliar is passed over, and is `Unknown`.

use std::collections::HashMap;

use super::{Cursor, Reader, booleans};
use crate::ir::{self, Attribute, AttributeId, Elements, Mesh, Type, TypeId};
use crate::{ElementType, types};

/// Deeper attributes and types are passed over, so that the reader needs little stack.
const MAX_DEPTH: usize = 32;

impl<'a> Reader<'a> {
    /// Runs `read` one level deeper, unless that is too deep.
    fn nested<T: Default>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == MAX_DEPTH {
            return self.cursor.skip_item().map(|()| T::default());
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads items up to the bracket `close`, and passes over what `item` leaves of each.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.cursor.eat(close) {
            if !items.is_empty() {
                self.cursor.expect(",")?;
            }
            items.push(item(self)?);
            self.cursor.skip_item()?;
        }
        Some(items)
    }

    /// Returns the slot of an attribute's alias. A location's may be defined after its use.
    pub(super) fn alias(&mut self, name: &'a [u8]) -> AttributeId {
        *self.attribute_aliases.entry(name).or_insert_with(|| self.module.add_attribute(Attribute::Unknown))
    }

    pub(super) fn attribute(&mut self) -> Option<AttributeId> {
        if self.cursor.sees("#") {
            let mut ahead = self.cursor;
            let name = ahead.prefixed();
            if !ahead.sees("<") {
                self.cursor = ahead;
                return Some(self.alias(name));
            }
        }
        let attribute = self.nested(Self::attribute_value)?;
        Some(self.module.add_attribute(attribute))
    }

    pub(super) fn attribute_value(&mut self) -> Option<Attribute<'a>> {
        let attribute = match self.cursor.peek()? {
            b'"' => Attribute::String(self.cursor.string()?),
            b'@' => return self.symbol(),
            b'{' => return self.dictionary(),
            b'[' => {
                self.cursor.at += 1;
                return self.list("]", Self::attribute).map(Attribute::Array);
            }
            b'-' | b'0'..=b'9' => match self.cursor.integer() {
                Some(number) => Attribute::Integer(number),
                None => return Some(Attribute::Unknown),
            },
            b'#' => {
                let name = self.cursor.prefixed();
                if !self.cursor.sees("<") {
                    let alias = self.alias(name);
                    return Some(Attribute::Within(alias));
                }
                let contents = self.cursor.group()?;
                return Some(self.dialect_attribute(name, Cursor::new(contents)).unwrap_or_default());
            }
            b'(' => return self.any_type().map(Attribute::Type),
            _ => return self.keyword_attribute(),
        };
        let written_type = if self.cursor.eat(":") { self.any_type()? } else { usize::MAX };
        Some(match (attribute, self.module.type_of(written_type)) {
            (Attribute::Integer(number), Type::Index) => Attribute::Index(number),
            (attribute, _) => attribute,
        })
    }

    pub(super) fn symbol(&mut self) -> Option<Attribute<'a>> {
        self.cursor.expect("@")?;
        self.cursor.name().map(Attribute::String)
    }

    pub(super) fn dictionary(&mut self) -> Option<Attribute<'a>> {
        self.cursor.expect("{")?;
        let entry = |reader: &mut Self| {
            let key = reader.cursor.name().unwrap_or_default();
            reader.module.note_name(&key);
            if !reader.cursor.eat("=") {
                return Some((key, reader.module.add_attribute(Attribute::Bool(true))));
            }
            Some((key, reader.attribute()?))
        };
        self.list("}", entry).map(Attribute::Dictionary)
    }

    fn keyword_attribute(&mut self) -> Option<Attribute<'a>> {
        let word = self.cursor.word();
        Some(match word {
            b"true" | b"unit" => Attribute::Bool(true),
            b"false" => Attribute::Bool(false),
            b"loc" if self.cursor.sees("(") => self.location_value()?,
            _ if self.cursor.sees("<") => {
                let contents = self.cursor.group()?;
                let end = self.cursor.at - 1;
                let shaped = if self.cursor.eat(":") { Some(self.any_type()?) } else { None };
                match (word, shaped) {
                    (b"dense", Some(shaped)) => {
                        let count = types::element_count(&self.module, shaped);
                        if matches!(types::element(&self.module, shaped), Type::Element(ElementType::Pred))
                            && count.is_some_and(|count| booleans::are_bytes(contents, count))
                        {
                            self.module.boolean_bytes.push(end - contents.len()..end);
                        }
                        Attribute::Dense(shaped, Elements::Text(contents))
                    }
                    (b"array", _) => {
                        let mut items = Cursor::new(contents);
                        let is_known = matches!(items.word(), b"i64" | b"i1")
                            && (items.eat(":") || items.peek().is_none());
                        is_known
                            .then(|| items.integers())
                            .flatten()
                            .map_or(Attribute::Unknown, Attribute::Integers)
                    }
                    (b"dense_resource", _) => Attribute::Resource,
                    _ => Attribute::Unknown,
                }
            }
            _ => Attribute::Unknown,
        })
    }

    /// Reads the brackets after `loc`.
    pub(super) fn location(&mut self) -> Option<AttributeId> {
        Some(match self.location_value()? {
            Attribute::Within(alias) => alias,
            other => self.module.add_attribute(other),
        })
    }

    fn location_value(&mut self) -> Option<Attribute<'a>> {
        self.cursor.expect("(")?;
        let location = self.nested(|reader| {
            Some(match reader.cursor.peek()? {
                b'#' => Attribute::Within(reader.attribute()?),
                b'"' => match (reader.cursor.string()?, reader.cursor.peek()?) {
                    (file, b':') => {
                        reader.cursor.at += 1;
                        Attribute::FileAndLine(file, reader.cursor.digits()?)
                    }
                    (name, _) => Attribute::Name(name, None),
                },
                _ => Attribute::Unknown,
            })
        })?;
        self.cursor.close().map(|()| location)
    }

    fn dialect_attribute(&mut self, name: &[u8], mut contents: Cursor<'a>) -> Option<Attribute<'a>> {
        let bound = |item: &mut Cursor<'_>| if item.eat("?") { Some(None) } else { item.digits().map(Some) };
        match name.strip_prefix(b"#stablehlo.").or(name.strip_prefix(b"#mhlo.")).unwrap_or(name) {
            // `#stablehlo<name<…>>` is another way to write `#stablehlo.name<…>`.
            b"#stablehlo" | b"#mhlo" => {
                let name = contents.word();
                if name == b"comparison_type" {
                    return Some(Attribute::String(contents.word().into()));
                }
                contents.sees("<").then_some(())?;
                self.dialect_attribute(
                    Some(name).filter(|name| !name.is_empty())?,
                    Cursor::new(contents.group()?),
                )
            }
            b"channel_handle" => {
                if contents.field("type").is_some() {
                    contents.integer().and_then(|_| contents.expect(","))?;
                }
                contents.field("handle").and_then(|()| contents.integer()).map(Attribute::Integer)
            }
            b"conv" => convolution_dimensions(&mut contents),
            b"bounds" => {
                let item = || bound(&mut contents).inspect(|_| _ = contents.eat(","));
                Some(Attribute::Bounds(std::iter::from_fn(item).collect()))
            }
            b"type_extensions" => {
                contents.field("bounds").and_then(|()| contents.expect("["))?;
                contents.list("]", bound).map(Attribute::Bounds)
            }
            b"replica_group_mesh_axes" => {
                contents.field("mesh")?;
                let mesh = self.mesh_or_symbol(&mut contents)?;
                contents.field("axes").and_then(|()| contents.expect("["))?;
                let axis = |item: &mut Cursor<'_>| {
                    item.expect("#stablehlo.axis_ref<").and_then(|()| item.field("name"))?;
                    axis_name(item).filter(|_| item.eat(">"))
                };
                Some(Attribute::MeshGroups(mesh, contents.list("]", axis)?))
            }
            b"#sdy.mesh" => {
                self.module.uses_shardy = true;
                mesh(contents).map(Attribute::Mesh)
            }
            b"#sdy.sharding" => {
                self.module.uses_shardy = true;
                let mesh = self.mesh_or_symbol(&mut contents)?;
                contents.expect("[")?;
                let dims =
                    contents.list("]", |dim| dim.expect("{").and_then(|()| dim.list("}", axis_name)))?;
                let is_whole = memchr::memmem::find(contents.rest(), b"unreduced").is_none();
                is_whole.then_some(Attribute::NamedSharding(mesh, dims))
            }
            _ => None,
        }
    }

    /// Also reads the comma that follows.
    fn mesh_or_symbol(&mut self, contents: &mut Cursor<'a>) -> Option<AttributeId> {
        let attribute = if contents.eat("@") {
            Attribute::String(contents.name()?)
        } else {
            (contents.word() == b"mesh" && contents.sees("<")).then_some(())?;
            Attribute::Mesh(mesh(Cursor::new(contents.group()?))?)
        };
        contents.expect(",").map(|()| self.module.add_attribute(attribute))
    }

    pub(super) fn sees_type(&mut self) -> bool {
        let mut ahead = self.cursor;
        matches!(ahead.peek(), Some(b'(' | b'!'))
            || (matches!(ahead.word(), b"tensor" | b"tuple") && ahead.sees("<"))
    }

    /// Reads a type. Each spelling is only decoded once.
    pub(super) fn any_type(&mut self) -> Option<TypeId> {
        if self.cursor.eat("(") {
            let function = self.nested(Self::function_type)?;
            return Some(self.module.add_type(function));
        }
        let start = self.cursor.at;
        let name = if self.cursor.sees("!") { self.cursor.prefixed() } else { self.cursor.word() };
        let contents = if self.cursor.sees("<") { self.cursor.group()? } else { &[] };
        let spelling = if contents.is_empty() { name } else { self.cursor.since(start) };
        if let Some(known) = self.type_ids.get(spelling) {
            return Some(*known);
        }
        let outer = std::mem::replace(&mut self.cursor, Cursor::new(contents));
        let new = self.nested(|reader| reader.named_type(name)).unwrap_or_default();
        self.cursor = outer;
        let id = self.module.add_type(new);
        self.type_ids.insert(spelling, id);
        Some(id)
    }

    fn function_type(&mut self) -> Option<Type> {
        let inputs = self.list(")", Self::any_type)?;
        if !self.cursor.eat("->") {
            return Some(Type::Unknown);
        }
        let results =
            if self.cursor.eat("(") { self.list(")", Self::any_type)? } else { vec![self.any_type()?] };
        Some(Type::Function(inputs, results))
    }

    /// The cursor holds only what was in the type's angle brackets.
    fn named_type(&mut self, name: &[u8]) -> Option<Type> {
        Some(match name {
            b"tensor" if self.cursor.sees("*") => Type::Unranked,
            b"tensor" => {
                let mut dims = Vec::new();
                while matches!(self.cursor.peek()?, b'?' | b'0'..=b'9') {
                    dims.push(if self.cursor.eat("?") { None } else { self.cursor.digits() });
                    self.cursor.expect("x")?;
                }
                let element = self.any_type()?;
                let encoding = if self.cursor.eat(",") { Some(self.attribute()?) } else { None };
                Type::Tensor { dims, element, encoding }
            }
            b"tuple" => {
                let mut elements = Vec::new();
                while self.cursor.peek().is_some() && (elements.is_empty() || self.cursor.eat(",")) {
                    elements.push(self.any_type()?);
                }
                Type::Tuple(elements)
            }
            b"complex" => self.any_type().map(|part| ir::complex_of(self.module.type_of(part)))?,
            b"index" => Type::Index,
            b"!stablehlo.token" | b"!mhlo.token" => Type::Token,
            _ if name.starts_with(b"!quant.") => Type::Quantized,
            _ => Type::Element(crate::ElementType::from_mlir(str::from_utf8(name).ok()?)?),
        })
    }
}

/// Reads `[b, 0, f]x[0, i, o]->[b, 0, f]`, or the same as `raw input_batch_dimension = 0, …`.
pub(super) fn convolution_dimensions(text: &mut Cursor<'_>) -> Option<Attribute<'static>> {
    let mut all: [Vec<i64>; 3] = Default::default();
    if text.eat("raw") {
        let mut fields = HashMap::new();
        while text.peek().is_some() {
            let (name, start) = (text.word(), text.expect("=").map(|()| text.at)?);
            text.skip_item().or_else(|| text.peek().is_none().then_some(()))?;
            fields.insert(name, Cursor::new(text.since(start)).integers()?);
            text.eat(",");
        }
        let field = |name: &&str| {
            fields.get(name.as_bytes()).cloned().unwrap_or_else(|| vec![0; usize::from(!name.ends_with('s'))])
        };
        all = ir::CONVOLUTION_FIELDS.map(|names| names.iter().flat_map(field).collect());
    } else {
        for (positions, (others, then)) in
            all.iter_mut().zip([(["b", "f"], "x"), (["i", "o"], "->"), (["b", "f"], "")])
        {
            text.expect("[")?;
            let labels = text.list("]", |label| Some(label.word()))?;
            (labels.len() <= crate::MAX_RANK && (then.is_empty() || text.eat(then))).then_some(())?;
            let wanted = (0..labels.len().checked_sub(2)?)
                .map(|spatial| spatial.to_string())
                .chain(others.map(Into::into));
            let position = |wanted: String| {
                labels.iter().position(|label| *label == wanted.as_bytes()).map(|at| at as i64)
            };
            *positions = wanted.map(position).collect::<Option<_>>()?;
        }
    }
    Some(Attribute::ConvolutionDimensions(all.into()))
}

fn axis_name(cursor: &mut Cursor<'_>) -> Option<String> {
    cursor.string().map(|name| ir::lossy(&name))
}

/// Reads `["x"=2, "y"=2]`, which a list of devices may follow.
pub(super) fn mesh(mut contents: Cursor<'_>) -> Option<Mesh> {
    contents.expect("[")?;
    let axes =
        contents.list("]", |axis| axis_name(axis).zip(axis.expect("=").and_then(|()| axis.integer())))?;
    Some(Mesh { axes, lists_devices: contents.peek().is_some() })
}
