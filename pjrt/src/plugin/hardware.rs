//! Whether the machine has what a plugin needs.

use std::path::Path;

use super::load::reading_environment;
use super::{Origin, PluginSource, cuda, open, tpu};
use crate::backend::{Hardware, means_no_devices};
use crate::{Error, ErrorKind};

impl PluginSource {
    /// Returns whether this machine has the plugin's accelerator, or `None` if only running the plugin can tell.
    pub fn has_hardware(&self) -> Option<bool> {
        Some(match Hardware::of(self.name())? {
            Hardware::TpuChips => !tpu::chips().is_empty(),
            Hardware::NvidiaDriver => cuda::has_driver(),
            Hardware::Driver { files, variables } => {
                let is_simulated = || Ok(variables.iter().any(|name| std::env::var_os(name).is_some()));
                files.iter().any(|file| Path::new(file).exists()) || reading_environment(is_simulated).ok()?
            }
        })
    }

    /// Returns whether the plugin's failure to start shows that it is for some other machine, so that
    /// [`Client::auto`](crate::Client::auto) would go on to the next.
    ///
    /// That is so if it finds no devices, or if its vendor's libraries are missing and nothing shows it to be meant for this machine.
    pub fn is_for_other_machine(&self, error: &Error) -> bool {
        let is_meant = || self.has_hardware() == Some(true) || self.origin() == Origin::NamesAndLibraryPaths;
        error.kind() == ErrorKind::NoDevices || open::lacks_library(error) && !is_meant()
    }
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
