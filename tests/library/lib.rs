//! The library's integration tests, in modules that are named for its own. Those that run the command are in `tests/command`.
//!
//! This is a library so that the command's tests and the benchmarks can borrow its helpers.

// Without the tests, what only they use is unused.
#![cfg_attr(not(test), allow(dead_code, unused_imports, unused_macros))]
#![allow(missing_docs, clippy::new_without_default, reason = "it is public only to other tests")]

pub mod array;
pub mod backend;
pub mod buffer;
pub mod client;
pub mod executable;
pub mod ext;
pub mod ffi;
pub mod interchange;
pub mod isolate;
pub mod jax;
pub mod job;
pub mod kv;
pub mod options;
pub mod plugin;
pub mod process;
pub mod program;
pub mod raw;
pub mod safetensors;
pub mod supervise;
pub mod task;

// What crosses modules, or needs more than the CPU plugin.
#[cfg(feature = "gpu-tests")]
pub mod gpu;
pub mod libtpu;
pub mod released;
#[cfg(feature = "server-tests")]
pub mod servers;
pub mod support;
#[cfg(feature = "tpu-tests")]
pub mod tpu;
