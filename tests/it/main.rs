//! The integration tests: one binary, and a module for each topic.

mod arrays;
mod bridge;
mod buffers;
mod check;
mod command;
mod custom_calls;
mod devices;
mod discovery;
mod doctor;
mod environment;
mod examples;
mod exit;
mod ext_compiler;
mod ext_hardware;
mod fake_buffers;
mod fake_devices;
mod fake_quirks;
mod fake_rules;
mod fork;
#[cfg(feature = "gpu-tests")]
mod gpu;
mod host_transfers;
#[cfg(feature = "server-tests")]
mod hosts;
mod inspection;
mod install;
mod interchange;
mod introspection;
mod isolation;
mod jax;
mod job_command;
mod jobs;
mod kv_command;
mod libtpu;
mod loading;
mod loops;
mod mends;
mod options;
mod overhead;
mod programs;
mod reading;
mod released;
mod run_command;
#[cfg(feature = "server-tests")]
mod servers;
mod signals;
mod startup_race;
mod stores;
mod stress;
mod support;
mod sweep;
mod table;
mod tasks;
mod third_party_plugins;
#[cfg(feature = "tpu-tests")]
mod tpu;
mod tpu_quirks;
mod transfers;
mod weights;
