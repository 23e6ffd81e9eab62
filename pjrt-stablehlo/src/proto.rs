//! The parts of XLA's HLO messages that the reader and its client use. They are not part of the API.
//!
//! Each field has the meaning of the one with its tag in XLA's `hlo.proto` or `xla_data.proto`.

#![allow(missing_docs)]

use std::collections::BTreeMap;

use prost::Message;

/// Each field of a valid message: its number, and all of its bytes.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let start = message;
        let (tag, kind) = prost::encoding::decode_key(&mut message).ok()?;
        prost::encoding::skip_field(kind, tag, &mut message, Default::default()).ok()?;
        Some((tag, &start[..start.len() - message.len()]))
    })
}

/// Any message whose field 1 is a list of integers.
#[derive(Clone, PartialEq, Message)]
pub struct Numbers {
    #[prost(int64, repeated, tag = "1")]
    pub numbers: Vec<i64>,
}

/// The contents of each field of this number, which must be a message or a string.
pub fn embedded(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).filter(move |(tag, _)| *tag == number).filter_map(|(_, mut field)| {
        prost::encoding::decode_key(&mut field).ok()?;
        prost::encoding::decode_varint(&mut field).ok()?;
        Some(field)
    })
}

/// The field of an `HloModuleProto`'s computations, and that of each one's instructions.
pub(crate) const COMPUTATIONS: u32 = 3;
pub(crate) const INSTRUCTIONS: u32 = 2;

/// Each `HloInstructionProto` of an `HloModuleProto`.
pub fn instructions(module: &[u8]) -> impl Iterator<Item = &[u8]> {
    embedded(module, COMPUTATIONS).flat_map(|computation| embedded(computation, INSTRUCTIONS))
}

/// An `HloInstructionProto`'s opcode.
pub fn opcode(instruction: &[u8]) -> &[u8] {
    embedded(instruction, 2).last().unwrap_or_default()
}

/// The list that follows the shape in an `HloInstructionProto`'s literal. That of floats has their bytes.
pub(crate) fn literal_data(instruction: &[u8]) -> Option<&[u8]> {
    let literal = embedded(instruction, 8).last()?;
    embedded(literal, fields(literal).find(|(tag, _)| *tag != 1)?.0).last()
}

pub fn is_collective(opcode: &[u8]) -> bool {
    [&b"all-"[..], b"collective-", b"ragged-all-", b"reduce-scatter"]
        .iter()
        .any(|start| opcode.starts_with(start))
}

/// `FrontendAttributes`
#[derive(Clone, PartialEq, Message)]
pub struct FrontendAttributes {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub entries: BTreeMap<String, Vec<u8>>,
}

/// `HloModuleProto`
#[derive(Clone, PartialEq, Message)]
pub struct Module {
    #[prost(message, optional, tag = "4")]
    pub signature: Option<ProgramShape>,
    #[prost(message, optional, tag = "8")]
    pub aliases: Option<Aliases>,
    #[prost(message, optional, tag = "12")]
    pub output_sharding: Option<Sharding>,
    #[prost(message, repeated, tag = "14")]
    pub parameter_shardings: Vec<Sharding>,
    #[prost(message, optional, tag = "18")]
    pub donors: Option<Donors>,
}

impl Module {
    /// Undoes the compiler's putting `count` parameters in one tuple. A run still takes them one by one.
    pub fn untuple(&mut self, count: usize) {
        let Some(signature) = &mut self.signature else { return };
        let [tuple] = &mut signature.parameters[..] else { return };
        if count < 2 || tuple.tuple.len() != count {
            return;
        }
        signature.parameters = std::mem::take(&mut tuple.tuple);
        self.parameter_shardings = match self.parameter_shardings.pop() {
            Some(sharding) if sharding.kind == Sharding::TUPLE => sharding.tuple,
            one_for_all => one_for_all.into_iter().cycle().take(count).collect(),
        };
        for alias in self.aliases.iter_mut().flat_map(|aliases| &mut aliases.entries) {
            alias.parameter = alias.within.pop().unwrap_or(-1);
        }
        for donor in self.donors.iter_mut().flat_map(|donors| &mut donors.entries) {
            donor.parameter = donor.within.pop().unwrap_or(-1);
        }
    }

    /// Returns the numbers of the parameters that an output may take the memory of.
    pub fn donatable_parameters(&self) -> impl Iterator<Item = i64> {
        let aliased = self.aliases.iter().flat_map(|aliases| &aliases.entries).map(|alias| alias.parameter);
        aliased.chain(self.donors.iter().flat_map(|donors| &donors.entries).map(|donor| donor.parameter))
    }
}

/// The code of an `HloModuleProto`, which is slow to decode and seldom needed.
#[derive(Clone, PartialEq, Message)]
pub struct ModuleBody {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    pub computations: Vec<Computation>,
    #[prost(int64, tag = "6")]
    pub entry: i64,
    #[prost(message, optional, tag = "19")]
    pub attributes: Option<FrontendAttributes>,
}

/// `HloComputationProto`
#[derive(Clone, PartialEq, Message)]
pub struct Computation {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    pub instructions: Vec<Instruction>,
    #[prost(int64, tag = "5")]
    pub id: i64,
    #[prost(int64, tag = "6")]
    pub root: i64,
}

/// `HloInstructionProto`
#[derive(Clone, PartialEq, Message)]
pub struct Instruction {
    #[prost(bytes, tag = "1")]
    pub name: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub opcode: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub shape: Option<Shape>,
    #[prost(message, optional, tag = "7")]
    pub metadata: Option<Metadata>,
    #[prost(int64, tag = "9")]
    pub parameter_number: i64,
    #[prost(int64, tag = "13")]
    pub tuple_index: i64,
    #[prost(int64, repeated, tag = "14")]
    pub dimensions: Vec<i64>,
    #[prost(int64, tag = "26")]
    pub channel: i64,
    #[prost(bytes, tag = "28")]
    pub custom_call_target: Vec<u8>,
    #[prost(message, optional, tag = "15")]
    pub window: Option<Window>,
    #[prost(message, optional, tag = "16")]
    pub convolution: Option<ConvolutionDimensions>,
    #[prost(message, optional, tag = "21")]
    pub padding: Option<PaddingConfig>,
    #[prost(message, optional, tag = "8")]
    pub literal: Option<Literal>,
    #[prost(message, repeated, tag = "17")]
    pub slice: Vec<SliceDimension>,
    #[prost(bytes, tag = "63")]
    pub comparison_direction: Vec<u8>,
    #[prost(message, optional, tag = "68")]
    pub attributes: Option<FrontendAttributes>,
    #[prost(bytes, tag = "43")]
    pub backend_config: Vec<u8>,
    #[prost(bool, tag = "56")]
    pub constrains_layout: bool,
    #[prost(message, repeated, tag = "57")]
    pub operand_shapes: Vec<Shape>,
    #[prost(int32, tag = "77")]
    pub api_version: i32,
    #[prost(int64, repeated, tag = "32")]
    pub fft_length: Vec<i64>,
    #[prost(int64, tag = "35")]
    pub id: i64,
    #[prost(int64, repeated, tag = "36")]
    pub operands: Vec<i64>,
    #[prost(int64, repeated, tag = "38")]
    pub called_computations: Vec<i64>,
    #[prost(message, optional, tag = "40")]
    pub sharding: Option<Sharding>,
    #[prost(message, repeated, tag = "52")]
    pub pairs: Vec<Pair>,
    #[prost(bool, tag = "60")]
    pub is_stable: bool,
    #[prost(bool, tag = "47")]
    pub is_host_transfer: bool,
    #[prost(bool, tag = "71")]
    pub uses_global_ids: bool,
    /// A collective has its groups in one of these four fields, by the version of XLA.
    #[prost(message, repeated, tag = "49")]
    pub groups: Vec<Numbers>,
    #[prost(message, optional, tag = "87")]
    pub device_list: Option<DeviceList>,
    #[prost(message, optional, tag = "92")]
    pub iota_groups: Option<IotaGroups>,
    #[prost(bytes, optional, tag = "93")]
    pub mesh_groups: Option<Vec<u8>>,
}

impl Instruction {
    /// Returns a collective's groups as lists, and in their short form if it has that.
    pub fn replica_groups(&self) -> (&[Numbers], Option<&IotaGroups>) {
        let listed = self.device_list.as_ref();
        let iota = self.iota_groups.as_ref().or(listed.and_then(|list| list.iota_groups.as_ref()));
        (listed.map_or(&self.groups, |list| &list.groups), iota)
    }
}

/// `LiteralProto`, with only the elements of a 64-bit one.
#[derive(Clone, PartialEq, Message)]
pub struct Literal {
    #[prost(message, optional, tag = "1")]
    pub shape: Option<Shape>,
    #[prost(int64, repeated, tag = "5")]
    pub integers: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SliceDimension {
    #[prost(int64, tag = "1")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    pub limit: i64,
    #[prost(int64, tag = "3")]
    pub stride: i64,
}

/// `Window`
#[derive(Clone, PartialEq, Message)]
pub struct Window {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<WindowDimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WindowDimension {
    #[prost(int64, tag = "1")]
    pub size: i64,
    #[prost(int64, tag = "2")]
    pub stride: i64,
    #[prost(int64, tag = "5")]
    pub window_dilation: i64,
    #[prost(int64, tag = "6")]
    pub base_dilation: i64,
    #[prost(int64, tag = "3")]
    pub low: i64,
    #[prost(int64, tag = "4")]
    pub high: i64,
    #[prost(bool, tag = "7")]
    pub is_reversed: bool,
}

/// `PaddingConfig`
#[derive(Clone, PartialEq, Message)]
pub struct PaddingConfig {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<PaddingDimension>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PaddingDimension {
    #[prost(int64, tag = "1")]
    pub low: i64,
    #[prost(int64, tag = "2")]
    pub high: i64,
    #[prost(int64, tag = "3")]
    pub interior: i64,
}

/// `ConvolutionDimensionNumbers`
#[derive(Clone, PartialEq, Message)]
pub struct ConvolutionDimensions {
    #[prost(int64, tag = "3")]
    pub kernel_input_feature: i64,
    #[prost(int64, tag = "4")]
    pub kernel_output_feature: i64,
    #[prost(int64, repeated, tag = "6")]
    pub kernel_spatial: Vec<i64>,
    #[prost(int64, tag = "7")]
    pub input_batch: i64,
    #[prost(int64, tag = "8")]
    pub input_feature: i64,
    #[prost(int64, tag = "9")]
    pub output_batch: i64,
    #[prost(int64, tag = "10")]
    pub output_feature: i64,
    #[prost(int64, repeated, tag = "11")]
    pub input_spatial: Vec<i64>,
    #[prost(int64, repeated, tag = "12")]
    pub output_spatial: Vec<i64>,
}

impl ConvolutionDimensions {
    /// The reverse of [`positions`](Self::positions).
    pub(crate) fn at(positions: &[Vec<i64>; 3]) -> Self {
        let [input, kernel, output] = positions.each_ref().map(|all| {
            all.split_last_chunk().map_or((&[][..], [0; 2]), |(spatial, others)| (spatial, *others))
        });
        Self {
            input_spatial: input.0.into(),
            input_batch: input.1[0],
            input_feature: input.1[1],
            kernel_spatial: kernel.0.into(),
            kernel_input_feature: kernel.1[0],
            kernel_output_feature: kernel.1[1],
            output_spatial: output.0.into(),
            output_batch: output.1[0],
            output_feature: output.1[1],
        }
    }

    pub(crate) fn positions(&self) -> [Vec<i64>; 3] {
        [
            [&self.input_spatial[..], &[self.input_batch, self.input_feature]].concat(),
            [&self.kernel_spatial[..], &[self.kernel_input_feature, self.kernel_output_feature]].concat(),
            [&self.output_spatial[..], &[self.output_batch, self.output_feature]].concat(),
        ]
    }
}

/// `OpMetadata`
#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(bytes, tag = "2")]
    pub name: Vec<u8>,
}

/// `SourceTarget`
#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(int64, tag = "1")]
    pub source: i64,
    #[prost(int64, tag = "2")]
    pub target: i64,
}

/// `CollectiveDeviceListProto`
#[derive(Clone, PartialEq, Message)]
pub struct DeviceList {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Numbers>,
    #[prost(message, optional, tag = "2")]
    pub iota_groups: Option<IotaGroups>,
}

/// `IotaReplicaGroupListProto`
#[derive(Clone, PartialEq, Message)]
pub struct IotaGroups {
    #[prost(int64, tag = "2")]
    pub group_size: i64,
    #[prost(int64, repeated, tag = "3")]
    pub dims: Vec<i64>,
    #[prost(int32, repeated, tag = "4")]
    pub permutation: Vec<i32>,
}

/// `HloInputOutputAliasProto`
#[derive(Clone, PartialEq, Message)]
pub struct Aliases {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Alias>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Alias {
    #[prost(int64, tag = "2")]
    pub parameter: i64,
    /// The index within the parameter, if the parameter is a tuple.
    #[prost(int64, repeated, tag = "3")]
    pub within: Vec<i64>,
}

/// `HloBufferDonorProto`
#[derive(Clone, PartialEq, Message)]
pub struct Donors {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Donor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Donor {
    #[prost(int64, tag = "1")]
    pub parameter: i64,
    #[prost(int64, repeated, tag = "2")]
    pub within: Vec<i64>,
}

/// `ProgramShapeProto`
#[derive(Clone, PartialEq, Message)]
pub struct ProgramShape {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Shape>,
    #[prost(message, optional, tag = "2")]
    pub result: Option<Shape>,
}

/// `ShapeProto`
#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(int32, tag = "2")]
    pub element_type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub dims: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub tuple: Vec<Shape>,
    #[prost(message, optional, tag = "5")]
    pub layout: Option<Layout>,
    #[prost(bool, repeated, tag = "6")]
    pub dynamic: Vec<bool>,
}

impl Shape {
    pub const TUPLE: i32 = 13;
    pub const TOKEN: i32 = 17;
}

/// `LayoutProto`
#[derive(Clone, PartialEq, Message)]
pub struct Layout {
    #[prost(int64, repeated, tag = "1")]
    pub minor_to_major: Vec<i64>,
    #[prost(message, repeated, tag = "6")]
    pub tiles: Vec<Numbers>,
    #[prost(int64, tag = "8")]
    pub memory_space: i64,
}

impl Layout {
    const MEMORY_KINDS: [(i64, &str); 3] = [(0, "device"), (5, "pinned_host"), (6, "unpinned_host")];

    pub fn memory_kind(&self) -> Option<&'static str> {
        Self::MEMORY_KINDS.iter().find(|(space, _)| *space == self.memory_space).map(|(_, kind)| *kind)
    }

    pub fn memory_space(kind: &str) -> Option<i64> {
        Self::MEMORY_KINDS.iter().find(|(_, known)| *known == kind).map(|(space, _)| *space)
    }
}

/// `OpSharding`
#[derive(Clone, PartialEq, Message)]
pub struct Sharding {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(int64, repeated, tag = "3")]
    pub grid: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub partitions: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    pub tuple: Vec<Sharding>,
    #[prost(int32, repeated, tag = "8")]
    pub extra_axes: Vec<i32>,
    #[prost(int64, repeated, tag = "9")]
    pub iota_dims: Vec<i64>,
    #[prost(int32, repeated, tag = "10")]
    pub iota_permutation: Vec<i32>,
}

impl Sharding {
    pub const REPLICATED: i32 = 0;
    pub const TUPLE: i32 = 2;
    pub const TILED: i32 = 3;
}
