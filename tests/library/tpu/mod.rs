//! What only the real libtpu can show, with no chips. `.ci/tpu` runs these, and `.ci/run` only compiles them.
//!
//! libtpu changes the process that loads it, so each test does that in a child.

mod abi;
mod ahead_of_time;
mod handlers;
#[cfg(feature = "server-tests")]
mod jax_meshes;
mod layouts;
mod newest;
mod phases;
pub mod profiler;
mod queries;
pub mod released;
mod saved;
mod slices;
mod survival;
mod topologies;
#[cfg(feature = "server-tests")]
mod xprof;

use pjrt::{CompileOptions, Compiled, Options, Plugin, Result, Topology};

use crate::executable::fixture;
use crate::ext::compiler::{IDENTITY, files, has};
use crate::libtpu::{LIBTPUS, REAL};

pub const NEWEST: &str = "tpu@0.0.55";

/// Runs `body` in a fresh process for each libtpu, and gives it that one's name.
#[track_caller]
pub fn in_child_for_each_libtpu(body: impl FnOnce(&str)) {
    REAL.in_child_for_each(body);
}

/// Only in a child.
pub fn slice(libtpu: &str) -> Topology {
    Plugin::load(libtpu).unwrap().topology("v5e:2x2").unwrap()
}

pub fn compile(topology: &Topology, name: &str) -> Compiled {
    topology.compile(fixture(name), &CompileOptions::new()).unwrap()
}

/// Only for use in a child.
pub fn tpu(name: &str, options: &[&str]) -> Result<Topology> {
    let mut parsed = Options::new();
    options.iter().for_each(|option| parsed.set_from_str(option).unwrap());
    Plugin::load(NEWEST)?.topology_with(name, &parsed)
}
