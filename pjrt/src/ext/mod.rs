//! The types of PJRT's extensions. Most start from a method of another type, and fail with
//! [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported) on a plugin that lacks the extension.
//!
//! | extension | start at |
//! |---|---|
//! | FFI | the [`ffi`](crate::ffi) module |
//! | Profiler | [`Plugin::profile`](crate::Plugin::profile) |
//! | Layouts | [`Client::default_layout`](crate::Client::default_layout) |
//! | MemoryDescriptions | [`DeviceDescription::memory_kinds`](crate::DeviceDescription::memory_kinds) |
//! | TpuTopology | [`Topology::tpu_slice`](crate::Topology::tpu_slice) |
//! | Shardings | [`Compiled::parameter_sharding_protos`](crate::Compiled::parameter_sharding_protos) |
//! | AbiVersion | [`Client::runtime_abi`](crate::Client::runtime_abi) |
//! | PhaseCompile | [`Topology::compile_in_phases`](crate::Topology::compile_in_phases) |
//! | RawBuffer | [`RawBuffer::new`] |
//! | Stream | [`Device::external_stream`](crate::Device::external_stream) |
//! | any other | [`Plugin::raw_extension`](crate::Plugin::raw_extension) |

mod abi_version;
mod phase_compile;
mod profiler;
mod raw_buffer;
mod shardings;
mod stream;
mod tpu_topology;

pub use abi_version::{ExecutableAbi, RuntimeAbi};
pub use phase_compile::{PartialProgram, PhasedCompilation};
pub use profiler::{HostDetail, Profile, ProfileOptions, Profiler, TpuTraceMode};
pub use raw_buffer::RawBuffer;
pub use tpu_topology::{TpuChip, TpuCounts, TpuDevice, TpuGeneration, TpuProcess, TpuSlice, TpuSliceConfig};

pub use crate::memory_kind::MemoryKind;
