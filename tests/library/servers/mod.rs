//! Tests against real servers on loopback. `.ci/servers` installs the servers and runs these.

pub mod cuda;
mod dlpack;
pub mod etcd;
mod etcd_faults;
mod etcd_metrics;
mod etcd_security;
mod foreign_handler;
mod generated;
mod hardships;
pub mod harness;
pub mod jax_exports;
pub mod jax_meshes;
mod jax_programs;
mod liveness;
#[cfg(target_arch = "x86_64")]
mod processors;
pub mod redis;
pub mod startup;
pub mod xla;
mod xla_faults;
pub mod xprof;
