//! Switches that steer the library into paths which real plugins rarely need, for tests and benchmarks.
//!
//! This module needs the feature `test-util`. It follows the library's insides, so any release may change it.

use crate::backend::Quirks;
use crate::{Buffer, Client, CompileOptions, Compiled, Layout, PluginSource, Program, Result};

/// The names of the rows in the library's table of quirks.
pub const QUIRKS: &[&str] = Quirks::NAMES;

/// Has the library take a plugin to have one of the [`QUIRKS`], and so work around it.
///
/// # Safety
///
/// Some workarounds rely on what the plugins with that quirk do, such as keeping buffers in host memory. This
/// plugin must do the same.
pub unsafe fn force_quirk(mut source: PluginSource, name: &str) -> PluginSource {
    source.forced_quirks.push(name.to_owned());
    source
}

/// Turns a client's fast paths off, so that they can be compared with the general ones.
pub fn use_general_paths_only(client: &Client) {
    client.use_general_paths_only();
}

/// Reads, checks and mends a program as compiling does, and stops before the plugin's compiler.
pub fn prepare(client: &Client, program: &Program<'_>) -> Result<()> {
    client.plugin().prepare(client.quirks(), program, &CompileOptions::new()).map(drop)
}

/// Returns a buffer's layout as the plugin's layouts extension gives it.
pub fn buffer_layout(buffer: &Buffer) -> Result<Layout> {
    buffer.layout_from_extension()
}

/// Returns the layouts of a program's parameters as the plugin's layouts extension gives them.
pub fn parameter_layouts(compiled: &Compiled) -> Result<Vec<Layout>> {
    compiled.parameter_layouts_from_extension()
}

/// Returns the layouts of a program's outputs as the plugin's layouts extension gives them.
pub fn output_layouts(compiled: &Compiled) -> Result<Vec<Layout>> {
    compiled.output_layouts_from_extension()
}
