//! What the readers of text, bytecode and HLO protos all give: a module's operations, attributes and types.
//!
//! They refer to each other by index, so nothing here recurses, however deeply a program nests.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::SmallVec;

use crate::ElementType;

pub(crate) type OperationId = usize;
pub(crate) type AttributeId = usize;
pub(crate) type TypeId = usize;
pub(crate) type ValueId = usize;
pub(crate) type Bytes<'a> = Cow<'a, [u8]>;

#[derive(Default)]
pub(crate) struct Module<'a> {
    /// The operations in the order of the source, so each comes before those in its regions.
    pub operations: Vec<Operation<'a>>,
    pub attributes: Vec<Attribute<'a>>,
    pub types: Vec<Type>,
    /// Where each value comes from. In text, the results of `%pair:2` are one value.
    pub values: Vec<Definition>,
    /// Whether the reader reached the end. If not, only the module's own attributes may be trusted.
    pub is_complete: bool,
    /// How deeply the brackets of text's attributes and types nest.
    pub bracket_depth: usize,
    /// Where text gives booleans as hexadecimal bytes, one for each.
    pub boolean_bytes: Vec<Range<usize>>,
    /// Whether the module has Shardy's operations or attributes, which the older partitioner rejects.
    pub uses_shardy: bool,
    /// Whether the module asks an accelerator to compute some part on the host.
    pub has_host_computation: bool,
}

#[derive(Default)]
pub(crate) struct Operation<'a> {
    pub dialect: &'a [u8],
    /// The operation's name without its dialect. In portable bytecode it ends in a version, as `sort_v1` does.
    pub name: &'a [u8],
    pub kind: Kind,
    pub place: Place,
    pub parent: Option<OperationId>,
    pub operands: SmallVec<[ValueId; 2]>,
    /// Empty where a custom form leaves them out.
    pub operand_types: SmallVec<[TypeId; 2]>,
    pub result_types: SmallVec<[TypeId; 2]>,
    pub has_results: bool,
    /// The operation's properties and its other attributes.
    pub dictionaries: SmallVec<[AttributeId; 2]>,
    /// For a function, the location of each parameter.
    pub parameter_locations: Vec<Option<AttributeId>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Definition {
    Result(OperationId),
    /// An argument of a block in one of this operation's regions.
    Argument(OperationId),
    Unknown,
}

impl<'a> Operation<'a> {
    /// Returns the operation's name without its dialect or version.
    pub fn plain_name(&self) -> &'a [u8] {
        match (self.dialect, self.name) {
            (b"vhlo", [name @ .., b'_', b'v', _]) | (_, name) => name,
        }
    }

    /// Returns whether it is the operation of this name, in StableHLO's spelling or in HLO's.
    pub fn is(&self, name: &str) -> bool {
        let (own, plain) = (self.plain_name(), |byte: &u8| if *byte == b'-' { b'_' } else { *byte });
        own.len() == name.len()
            && own.iter().map(plain).eq(name.as_bytes().iter().map(plain))
            && matches!(self.dialect, b"" | b"func" | b"mhlo" | b"stablehlo" | b"vhlo")
    }

    /// A custom form that gives one type gives that of its operands too.
    pub fn operand_type(&self, index: usize) -> Option<TypeId> {
        match (&self.operand_types[..], &self.result_types[..]) {
            ([], [only]) => Some(*only),
            (all, _) => all.get(index).copied().filter(|_| all.len() == self.operands.len()),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Place {
    #[default]
    Unknown,
    Text {
        line: u32,
        column: u32,
    },
    Location(AttributeId),
}

/// The operations that the summary or a check looks at.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Kind {
    Module,
    Function,
    Call,
    Composite,
    CustomCall,
    Mesh,
    Sort,
    Fft,
    /// An infeed or an outfeed.
    Feed,
    /// One of [`COLLECTIVES`].
    Collective(&'static str),
    #[default]
    Other,
}

const COLLECTIVES: [&str; 7] = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "collective_broadcast",
    "collective_permute",
    "cross-replica-sum",
    "reduce_scatter",
];

impl Kind {
    pub fn of(dialect: &[u8], name: &[u8]) -> Self {
        match (dialect, name) {
            (b"" | b"builtin", b"module") => Self::Module,
            (b"func", b"func") => Self::Function,
            (b"" | b"func", b"call") => Self::Call,
            (b"sdy", b"mesh") => Self::Mesh,
            (b"vhlo", [name @ .., b'_', b'v', b'1'..=b'9']) => match name {
                b"func" | b"call" => Self::of(b"func", name),
                _ => Self::of(b"stablehlo", name),
            },
            (b"stablehlo" | b"mhlo", b"composite") => Self::Composite,
            (b"stablehlo" | b"mhlo", b"custom_call") => Self::CustomCall,
            (b"stablehlo" | b"mhlo", b"sort") => Self::Sort,
            (b"stablehlo" | b"mhlo", b"fft") => Self::Fft,
            (b"stablehlo" | b"mhlo", b"infeed" | b"outfeed") => Self::Feed,
            (b"stablehlo" | b"mhlo", _) => COLLECTIVES
                .into_iter()
                .find(|known| known.as_bytes() == name)
                .map_or(Self::Other, Self::Collective),
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) enum Attribute<'a> {
    /// A boolean, or a unit attribute, which is true.
    Bool(bool),
    /// An integer, or a channel's handle.
    Integer(i64),
    /// An integer of the type `index`.
    Index(i64),
    /// An `array<i64: …>`, or a list of integers in a custom form, row after row.
    Integers(Vec<i64>),
    /// A string, or a reference to a symbol.
    String(Bytes<'a>),
    Array(Vec<AttributeId>),
    Dictionary(Vec<(Bytes<'a>, AttributeId)>),
    Type(TypeId),
    Dense(TypeId, Elements<'a>),
    /// The positions of a convolution's spatial dimensions and then its other two, in its input, kernel and output.
    ConvolutionDimensions(Box<[Vec<i64>; 3]>),
    /// Lists of ids, which only HLO gives this way.
    Lists(Vec<Vec<i64>>),
    IotaGroups(Box<Iota>),
    Resource,
    /// The bound of each dimension of a tensor.
    Bounds(Vec<Option<u64>>),
    Mesh(Mesh),
    /// A mesh or its symbol, and the axes that cut each dimension.
    NamedSharding(AttributeId, Vec<Vec<String>>),
    /// A mesh or its symbol, and the axes along which the devices of one group differ.
    MeshGroups(AttributeId, Vec<String>),
    Sharding(Box<crate::proto::Sharding>),
    Name(Bytes<'a>, Option<AttributeId>),
    FileAndLine(Bytes<'a>, u64),
    /// A location that stands for another, as a call site does for its callee.
    Within(AttributeId),
    #[default]
    Unknown,
}

/// The names of the parts of [`Attribute::ConvolutionDimensions`], in its order.
pub(crate) const CONVOLUTION_FIELDS: [[&str; 3]; 3] = [
    ["input_spatial_dimensions", "input_batch_dimension", "input_feature_dimension"],
    ["kernel_spatial_dimensions", "kernel_input_feature_dimension", "kernel_output_feature_dimension"],
    ["output_spatial_dimensions", "output_batch_dimension", "output_feature_dimension"],
];

/// The ids 0, 1, 2… laid out in `dims`, transposed, and cut into groups.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Iota {
    pub dims: Vec<usize>,
    pub permutation: Vec<i32>,
    pub group_size: usize,
}

/// The elements of a dense attribute, which are only decoded on demand.
#[derive(Clone, Copy)]
pub(crate) enum Elements<'a> {
    Text(&'a [u8]),
    LittleEndian(&'a [u8]),
}

#[derive(Clone, Default)]
pub(crate) struct Mesh {
    pub axes: Vec<(String, i64)>,
    /// Whether the mesh lists its devices, instead of taking them in order.
    pub lists_devices: bool,
}

impl Mesh {
    pub fn size(&self) -> i64 {
        self.axes.iter().fold(1, |all, (_, size)| all.saturating_mul(*size))
    }
}

#[derive(Clone, Default)]
pub(crate) enum Type {
    Element(ElementType),
    Index,
    Quantized,
    /// A dynamic dimension is `None`.
    Tensor {
        dims: Vec<Option<u64>>,
        element: TypeId,
        encoding: Option<AttributeId>,
    },
    Unranked,
    Token,
    Tuple(Vec<TypeId>),
    Function(Vec<TypeId>, Vec<TypeId>),
    #[default]
    Unknown,
}

/// Bytes of a program, and what is to take their place.
pub(crate) type Edit = (Range<usize>, Vec<u8>);

/// Returns a part of `code` with the edits made, which must lie inside it and not overlap.
pub(crate) fn edited(code: &[u8], part: Range<usize>, mut edits: Vec<Edit>) -> Vec<u8> {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let growth: usize = edits.iter().map(|(_, bytes)| bytes.len()).sum();
    let (mut result, mut copied) = (Vec::with_capacity(part.len() + growth), part.start);
    for (range, replacement) in edits {
        result.extend_from_slice(&code[copied..range.start]);
        result.extend(replacement);
        copied = range.end;
    }
    result.extend_from_slice(&code[copied..part.end]);
    result
}

pub(crate) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Returns the start of a name, fit for a message.
pub(crate) fn shown(name: &[u8]) -> String {
    lossy(&name[..name.len().min(200)]).escape_debug().to_string()
}

impl<'a> Module<'a> {
    pub fn add_attribute(&mut self, attribute: Attribute<'a>) -> AttributeId {
        self.attributes.push(attribute);
        self.attributes.len() - 1
    }

    pub fn add_type(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    pub fn add_value(&mut self, definition: Definition) -> ValueId {
        self.values.push(definition);
        self.values.len() - 1
    }

    /// Returns the operation that a value is a result of.
    pub fn source(&self, value: ValueId) -> Option<OperationId> {
        if let Definition::Result(operation) = self.values[value] { Some(operation) } else { None }
    }

    /// Gives an operation one more attribute.
    pub fn attach(&mut self, operation: OperationId, key: &'static str, value: Attribute<'a>) {
        let entry = (key.as_bytes().into(), self.add_attribute(value));
        let dictionary = self.add_attribute(Attribute::Dictionary(vec![entry]));
        self.operations[operation].dictionaries.push(dictionary);
    }

    /// Call with the name of each operation and attribute.
    pub fn note_name(&mut self, name: &[u8]) {
        self.uses_shardy |= name.starts_with(b"sdy.") || name.starts_with(b"xla.sdy.");
        self.has_host_computation |= name == b"_xla_compute_type";
    }

    pub fn attribute(&self, id: AttributeId) -> &Attribute<'a> {
        self.attributes.get(id).unwrap_or(&Attribute::Unknown)
    }

    pub fn type_of(&self, id: TypeId) -> &Type {
        self.types.get(id).unwrap_or(&Type::Unknown)
    }

    /// Looks a key up in a dictionary.
    pub fn entry(&self, dictionary: AttributeId, key: &str) -> Option<&Attribute<'a>> {
        self.entry_id(dictionary, key).map(|value| self.attribute(value))
    }

    fn entry_id(&self, dictionary: AttributeId, key: &str) -> Option<AttributeId> {
        let Attribute::Dictionary(entries) = self.attribute(dictionary) else { return None };
        entries.iter().find(|(name, _)| **name == *key.as_bytes()).map(|(_, value)| *value)
    }

    pub fn find(&self, operation: &Operation<'_>, key: &str) -> Option<AttributeId> {
        operation.dictionaries.iter().find_map(|dictionary| self.entry_id(*dictionary, key))
    }

    /// Looks up one of an operation's attributes.
    pub fn get(&self, operation: &Operation<'_>, key: &str) -> Option<&Attribute<'a>> {
        self.find(operation, key).map(|value| self.attribute(value))
    }

    pub fn string(&self, operation: &Operation<'_>, key: &str) -> Option<&[u8]> {
        self.get(operation, key)?.as_string()
    }

    /// Returns a location's name, if it is just a name or is wrapped in one.
    pub fn name_in(&self, location: AttributeId) -> Option<&[u8]> {
        if let Attribute::Name(name, _) = self.attribute(location) { Some(name) } else { None }
    }

    /// Describes a location by its name and its line in the user's source, as far as it has them.
    pub fn describe_location(&self, mut id: AttributeId) -> Option<String> {
        /// Locations can refer to each other in a circle.
        const STEPS: usize = 8;
        let mut parts = Vec::new();
        for _ in 0..STEPS {
            id = match self.attribute(id) {
                Attribute::Name(name, inner) => {
                    parts.extend(parts.is_empty().then(|| format!("\"{}\"", shown(name))));
                    inner.unwrap_or(usize::MAX)
                }
                Attribute::FileAndLine(file, line) => {
                    parts.push(format!("{}:{line}", shown(file)));
                    break;
                }
                Attribute::Within(inner) => *inner,
                _ => break,
            };
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

impl Attribute<'_> {
    pub fn as_string(&self) -> Option<&[u8]> {
        if let Self::String(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(number) | Self::Index(number) = self { Some(*number) } else { None }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(flag) => Some(*flag),
            Self::Integer(number) => Some(*number != 0),
            _ => None,
        }
    }

    pub fn items(&self) -> &[AttributeId] {
        if let Self::Array(items) = self { items } else { &[] }
    }
}

/// Returns the type of the complex numbers with such parts.
pub(crate) fn complex_of(part: &Type) -> Type {
    match part {
        Type::Element(ElementType::F32) => Type::Element(ElementType::C64),
        Type::Element(ElementType::F64) => Type::Element(ElementType::C128),
        _ => Type::Unknown,
    }
}
