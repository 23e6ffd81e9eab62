//! The few fields of XLA's protobuf messages that we read or write. Those of programs come from the reader.

use std::collections::BTreeMap;

pub(crate) use pjrt_stablehlo::proto::*;
use prost::{Message, Oneof};

/// `CompileOptionsProto`, with its build options as they came.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct RawBuildOptions {
    #[prost(bytes, tag = "3")]
    pub build: Vec<u8>,
}

/// `CompileOptionsProto`, with only the shapes whose layouts it asks for.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct RequestedLayouts {
    #[prost(message, repeated, tag = "1")]
    pub arguments: Vec<Shape>,
    #[prost(message, optional, tag = "3")]
    pub build: Option<RequestedResult>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RequestedResult {
    #[prost(message, optional, tag = "2")]
    pub result: Option<Shape>,
}

/// `CompileOptionsProto`
#[derive(Clone, PartialEq, Message)]
pub(crate) struct CompileOptions {
    #[prost(bool, optional, tag = "2")]
    pub tupled_arguments: Option<bool>,
    #[prost(message, optional, tag = "3")]
    pub build: Option<BuildOptions>,
    #[prost(bool, optional, tag = "4")]
    pub portable: Option<bool>,
    #[prost(btree_map = "string, message", tag = "7")]
    pub overrides: BTreeMap<String, Override>,
}

/// `ExecutableBuildOptionsProto`
#[derive(Clone, PartialEq, Message)]
pub(crate) struct BuildOptions {
    #[prost(int64, optional, tag = "1")]
    pub device_ordinal: Option<i64>,
    #[prost(message, optional, tag = "3")]
    pub debug: Option<DebugOptions>,
    #[prost(int64, optional, tag = "4")]
    pub replicas: Option<i64>,
    #[prost(int64, optional, tag = "5")]
    pub partitions: Option<i64>,
    #[prost(bool, optional, tag = "6")]
    pub spmd: Option<bool>,
    #[prost(message, optional, tag = "9")]
    pub assignment: Option<DeviceAssignment>,
    #[prost(bool, repeated, tag = "12")]
    pub propagate_to_outputs: Vec<bool>,
    #[prost(bool, repeated, tag = "18")]
    pub propagate_to_parameters: Vec<bool>,
    #[prost(bool, optional, tag = "19")]
    pub shardy: Option<bool>,
    #[prost(int64, optional, tag = "23")]
    pub process_count: Option<i64>,
}

/// `DebugOptions`
#[derive(Clone, PartialEq, Message)]
pub(crate) struct DebugOptions {
    #[prost(string, repeated, tag = "30")]
    pub disabled_passes: Vec<String>,
    #[prost(string, repeated, tag = "124")]
    pub only_passes: Vec<String>,
    #[prost(string, optional, tag = "61")]
    pub cuda_data_dir: Option<String>,
    #[prost(bool, optional, tag = "140")]
    pub cpu_fast_min_max: Option<bool>,
    #[prost(string, optional, tag = "333")]
    pub cpu_max_isa: Option<String>,
}

/// `OptionOverrideProto`
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Override {
    #[prost(oneof = "OverrideValue", tags = "1, 2, 3, 4")]
    pub value: Option<OverrideValue>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum OverrideValue {
    #[prost(string, tag = "1")]
    Str(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(double, tag = "4")]
    Double(f64),
}

/// `DeviceAssignmentProto`
#[derive(Clone, PartialEq, Message)]
pub(crate) struct DeviceAssignment {
    #[prost(int32, tag = "1")]
    pub replicas: i32,
    #[prost(int32, tag = "2")]
    pub partitions: i32,
    /// For each partition, the device of each replica.
    #[prost(message, repeated, tag = "3")]
    pub devices: Vec<Numbers>,
}

/// The `HloModuleProto` in an `HloModuleProtoWithConfig`.
pub(crate) fn module_within(outer: &[u8]) -> Option<&[u8]> {
    embedded(outer, 1).next()
}

/// The fields of an `HloInstructionProto` that say whom it calls.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Callee {
    #[prost(int64, tag = "26")]
    pub channel: i64,
    #[prost(bytes, tag = "28")]
    pub target: Vec<u8>,
    #[prost(bool, tag = "47")]
    pub is_host_transfer: bool,
    #[prost(message, optional, tag = "68")]
    pub attributes: Option<FrontendAttributes>,
}
