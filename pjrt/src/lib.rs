//! A client for PJRT, the C API of XLA's CPU, TPU and GPU plugins, in which no safe call can crash,
//! hang or corrupt the process. The [safety](manual::safety) page states the few exceptions.
//!
//! # From a plugin to a result
//!
//! A [`Plugin`] is the shared library that drives one kind of hardware. Install one with the command
//! `pjrt install cpu`, and load it by name. It makes a [`Client`], which owns the [`Device`]s.
//!
//! ```
//! let plugin = pjrt::Plugin::load("cpu")?;
//! let client = plugin.client().option("cpu_device_count", 2).build()?;
//! assert_eq!(client.devices().len(), 2);
//! # Ok::<(), pjrt::Error>(())
//! ```
//!
//! [`Client::cpu`] does both steps with the default options, and [`Client::auto`] picks the best hardware present.
//! The client compiles a [`Program`] in StableHLO into an [`Executable`], and uploads data into [`Buffer`]s.
//!
//! ```
//! let client = pjrt::Client::cpu()?;
//! let double = client.compile(
//!     "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
//!        %y = stablehlo.add %x, %x : tensor<2xf32>
//!        return %y : tensor<2xf32> }",
//! )?;
//! let x = client.buffer(&[1.0_f32, 2.0], [2])?;
//!
//! // A run checks its arguments, starts, and may return before it ends. `&x` lends the buffer, and `x` would donate it.
//! let outputs = double.run([&x])?;
//!
//! // Reading a buffer blocks until the run has ended, and returns the run's error if it failed.
//! assert_eq!(outputs[0].to_vec::<f32>()?, [2.0, 4.0]);
//!
//! // A mistake is an `Error` that gives the cause and the next step.
//! let too_long = client.buffer(&[1.0_f32; 3], [3])?;
//! assert_eq!(double.run([&too_long]).unwrap_err().kind(), pjrt::ErrorKind::InvalidArgument);
//! # Ok::<(), pjrt::Error>(())
//! ```
//!
//! Every handle is `Send + Sync + 'static` and keeps alive what it depends on, so handles may be dropped in any order.
//!
//! # Where to go next
//!
//! | to | see |
//! |---|---|
//! | run a function that `jax.export` saved | the crate `pjrt_jax`, and [JAX's exports](manual::jax) |
//! | shard arrays over a mesh of devices, and train on them | [`mod@array`] |
//! | compile or run without blocking | [`Task`] |
//! | call Rust from a program | [`ffi`] |
//! | join the processes of several hosts | [`Job`] |
//! | ship inside a shared library, such as a Python extension | [Hosts](manual::hosts) |
//! | compile for hardware that is not present | [`Topology`] |
//! | profile, or use another extension | [`ext`] |
//! | find the wrapper of a C function | search for its name, such as `PJRT_Client_Compile` |
//! | say what a machine has, or run work in a child that may crash | [`host`], [`supervise`] |
//! | test a plugin of your own against the C API | [`pjrt check`](manual::check), which is built on [`probing`] |
//! | work around a plugin's fault in this crate | the table of quirks, in [Design](manual::design) |
//!
//! # Features
//!
//! - `install`: the `install` module, which fetches plugins. Nothing else downloads anything.
//! - `etcd`, `redis`, `xla`: the [key-value stores](kv) that need a network client.
//! - `safetensors`, `dlpack`: the modules of those names, for weights and checkpoints, and for other libraries' arrays.
//! - `backtrace`: the native stack in the [report of a crash](trial::Crash).
//! - `ndarray-0_17`: uploads, downloads and views of ndarray's arrays.
//! - `num-complex-0_4`: that crate's numbers as [`Element`]s. Those of `half` need no feature.
//! - `test-util`: the module `test_util`, which steers the library into its rarer paths, for tests.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(all(any(target_os = "linux", target_os = "macos"), target_pointer_width = "64")))]
compile_error!(
    "PJRT plugins exist only for 64-bit Linux and macOS. To build for other targets too, depend on this crate under \
     [target.'cfg(all(any(target_os = \"linux\", target_os = \"macos\"), target_pointer_width = \"64\"))'.dependencies], \
     and put the same cfg on the code that uses it"
);

#[cfg(all(doc, not(doctest)))]
pub mod manual;

/// The line that opens an example which needs libtpu. Only `.ci/tpu` runs those.
#[cfg(feature = "__tpu-tests")]
macro_rules! libtpu_example {
    () => {
        "```"
    };
}
#[cfg(not(feature = "__tpu-tests"))]
macro_rules! libtpu_example {
    () => {
        "```no_run"
    };
}

// Each layer uses only those before it, which `cargo xtask layers` checks.

// Layer: values
mod digest;
pub mod element;
mod envelope;
mod error;
mod isolation;
mod options;
mod progress;
mod proto;
mod shape;
mod stats;
mod version;

pub use element::{Element, ElementType};
pub use error::{Code, Error, ErrorKind, Result};
pub use isolation::Isolation;
pub use options::{Attributes, Options, Value};
#[doc(inline)]
pub use pjrt_stablehlo::Sharding;
/// The C declarations, for [`Plugin::raw_extension`].
#[doc(no_inline)]
pub use pjrt_sys as sys;
pub use shape::{Layout, Shape};
pub use stats::{Stats, stats};
pub use version::ApiVersion;

// Layer: call
mod process;
#[macro_use]
mod raw;
mod backend;

pub use process::exit;

// Layer: source
mod program;

pub use program::{Program, summary};

// Layer: plugins and stores
#[cfg(feature = "install")]
pub mod install;
pub mod kv;
mod plugin;

pub use plugin::discover::python_package_folders;
pub use plugin::home::{cache_folder, home_folder};
pub use plugin::{Origin, Plugin, PluginSource};

// Layer: jobs
mod job;

pub use job::{Job, JobBuilder, JobFailure};

// Layer: hardware
mod client;
mod description;
mod device;
mod layouts;
mod memory;
mod memory_kind;
mod placement;
mod topology;

pub use client::{Client, ClientBuilder, DeviceAssignment, ProcessInfo};
pub use description::DeviceDescription;
pub use device::{Device, PendingWork};
pub use memory::{Memory, MemoryStats};
pub use topology::Topology;

// Layer: data
mod buffer;
mod event;
mod task;

pub use buffer::{
    Buffer, BufferPromise, BufferWriter, DmaArray, Download, ExternalReference, ForeignMemory, HostArray,
    PiecewiseUpload, Place, Shared, Upload,
};
pub use event::{Event, EventPromise};
pub use task::{Task, wait_interruptibly};

// Layer: execution
mod cache;
mod executable;
pub mod ffi;
mod isolate;

pub use cache::{CompilationCache, ExecutableCache};
pub use executable::{
    Arg, Args, CompileOptions, Compiled, Executable, MemoryUse, OptimizedProgram, Outputs, Port, RunOptions,
};

// Layer: composed
pub mod array;
#[cfg(feature = "dlpack")]
pub mod dlpack;
pub mod ext;
#[cfg(any(test, fuzzing))]
#[allow(missing_docs, reason = "it is in no build but the fuzzers'")]
pub mod fuzz;
pub mod host;
#[cfg(feature = "ndarray-0_17")]
mod ndarray;
pub mod probing;
#[cfg(feature = "safetensors")]
pub mod safetensors;
pub mod supervise;
#[cfg(feature = "test-util")]
pub mod test_util;
pub mod trial;
mod unchecked;
mod unwind_safe;

#[cfg(feature = "ndarray-0_17")]
pub use self::ndarray::NdArray;
