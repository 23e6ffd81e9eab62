//! Making a client by a platform's name, or for the best platform that is found.

use crate::plugin::discover;
use crate::{Client, Plugin, PluginSource, Result};

impl Client {
    /// Creates a client of the plugin with this name, with default options. It never falls back to another.
    pub fn new(plugin: &str) -> Result<Self> {
        Plugin::load(plugin)?.client().build()
    }

    /// Creates a client of the CPU plugin.
    ///
    /// # Errors
    ///
    /// If the plugin is not installed, the error is [`NotFound`](crate::ErrorKind::NotFound) and says how to install it.
    pub fn cpu() -> Result<Self> {
        Self::new("cpu")
    }

    /// Creates a client of libtpu. Without TPU chips this fails with [`NoDevices`](crate::ErrorKind::NoDevices).
    pub fn tpu() -> Result<Self> {
        Self::new("tpu")
    }

    /// Creates a client of the CUDA plugin.
    pub fn cuda() -> Result<Self> {
        Self::new("cuda")
    }

    /// Creates a client of the first platform that `JAX_PLATFORMS` or `PJRT_DEVICE` names, or else of the
    /// first of [`PluginSource::preferred`] whose hardware is here.
    ///
    /// A plugin that finds no devices is passed over, and so is one whose vendor's libraries are missing.
    /// An accelerator that is here but does not start is an error: it is not traded for the CPU.
    pub fn auto() -> Result<Self> {
        if let Some(name) = discover::requested_platforms()?.first() {
            return Self::new(name);
        }
        let mut sources = PluginSource::preferred()?;
        let last = sources.pop().expect("an empty list is an error");
        for source in sources.iter().filter(|source| source.has_hardware() != Some(false)) {
            match source.load().and_then(|plugin| plugin.client().build()) {
                Err(error) if source.is_for_other_machine(&error) => {
                    tracing::warn!(%error, "the {} plugin does not start here, so the next is tried", source.name())
                }
                result => return result,
            }
        }
        last.load()?.client().build()
    }
}
