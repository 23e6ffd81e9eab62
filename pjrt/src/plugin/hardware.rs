//! Whether the machine has what a plugin needs.

use std::path::Path;

use super::load::reading_environment;
use super::{Origin, PluginSource, cuda, open, tpu};
use crate::backend::{Hardware, means_no_devices};
use crate::{Error, ErrorKind};

/// Returns whether the machine has a plugin's hardware, if that can be told without running the plugin.
pub fn has_hardware(source: &PluginSource) -> Option<bool> {
    Some(match Hardware::of(source.name())? {
        Hardware::TpuChips => !tpu::chips().is_empty(),
        Hardware::NvidiaDriver => cuda::has_driver(),
        Hardware::Driver { files, variables } => {
            let is_simulated = || Ok(variables.iter().any(|name| std::env::var_os(name).is_some()));
            files.iter().any(|file| Path::new(file).exists()) || reading_environment(is_simulated).ok()?
        }
    })
}

/// Returns whether this is the plugin of an accelerator that the machine plainly does not have.
pub fn lacks_hardware(source: &PluginSource) -> bool {
    has_hardware(source) == Some(false)
}

/// Returns whether a failure to start shows that the plugin is for some other machine: it finds no devices, or its
/// vendor's libraries are missing and nothing shows it to be meant for this one.
pub fn is_for_other_machine(source: &PluginSource, error: &Error) -> bool {
    let is_meant = || has_hardware(source) == Some(true) || source.origin() == Origin::NamesAndLibraryPaths;
    error.kind() == ErrorKind::NoDevices || open::lacks_library(error) && !is_meant()
}

/// Gives the kind [`ErrorKind::NoDevices`] to a plugin's own report that it has none.
pub(crate) fn explain_no_devices(error: Error) -> Error {
    if error.kind() != ErrorKind::Plugin || !means_no_devices(error.full_message()) {
        return error;
    }
    error
        .explain(ErrorKind::NoDevices, "the plugin found no devices")
        .advise("Run on a machine with its hardware and its driver, or choose another plugin.")
}
