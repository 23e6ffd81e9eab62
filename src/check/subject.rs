//! The plugin under test, and the stages of starting it. Where it can, each stage uses the library.

use pjrt::probing;
use pjrt::{Client, Code, Options, Plugin, PluginSource, Topology};
use pjrt_sys::{PJRT_Api, PJRT_Api_Version};

use super::api::Api;
use super::session::Session;
use super::verdict::{Probed, Stop, essential};
use crate::cli::Selection;

/// One that every libtpu knows.
const TPU_TOPOLOGY: &str = "v5e:2x2";
/// Where the slots begin.
pub const HEAD_BYTES: usize =
    std::mem::offset_of!(PJRT_Api, pjrt_api_version) + size_of::<PJRT_Api_Version>();
const MAX_TABLE_BYTES: usize = 1 << 16;

pub struct Subject<'a> {
    pub source: &'a PluginSource,
    pub selection: &'a Selection,
}

impl Subject<'_> {
    /// The plugin, open and not initialised.
    pub fn opened(&self) -> Probed<Api> {
        let start = essential(probing::open(self.source))?;
        expect!(!start.is_null(), "GetPjrtApi returned null");
        expect!(start.is_aligned(), "GetPjrtApi returned a misaligned table");
        // SAFETY: every version of the table starts with its size.
        let size = unsafe { start.cast::<usize>().read() };
        expect!((HEAD_BYTES..=MAX_TABLE_BYTES).contains(&size), "its table claims to have {size} bytes");
        // SAFETY: it is aligned, and its size is plausible.
        Ok(Api::new(unsafe { probing::copy_table(start) }))
    }

    pub fn plugin(&self) -> Probed<Plugin> {
        essential(self.source.load())
    }

    /// The plugin, initialised.
    pub fn api(&self) -> Probed<Api> {
        Ok(Api::new(*self.plugin()?.raw_api()))
    }

    /// Returns the options of the plugin's configuration, and those of `-o` unless they are the topology's.
    pub fn client_options(&self) -> Options {
        let mut options = self.source.options();
        if self.selection.topology.is_none() {
            options.extend(self.selection.options_for(self.source));
        }
        options
    }

    pub fn client(&self) -> Probed<Client> {
        essential(self.plugin()?.client().options(self.client_options()).build())
    }

    pub fn session(&self) -> Probed<Session> {
        Session::new(self.api()?, self.client()?)
    }

    pub fn topology(&self) -> Probed<Topology> {
        let plugin = self.plugin()?;
        if let Some(name) = &self.selection.topology {
            let topology = plugin.topology_with(name, &self.selection.options_for(self.source));
            // The name and the options are the user's, and the plugin is right to refuse bad ones.
            return topology.map_err(|error| match error.code() {
                Some(Code::INVALID_ARGUMENT) => Stop::CannotCheck(error),
                _ => error.into(),
            });
        }
        if probing::needs_tpu_chips(&plugin) {
            return Ok(plugin.topology(TPU_TOPOLOGY)?);
        }
        // Only its makers know the names, so a refusal of our guess is no fault.
        plugin.topology(plugin.name()).map_err(|error| match error.kind() {
            pjrt::ErrorKind::Unsupported | pjrt::ErrorKind::Misbehaved => error.into(),
            _ => Stop::Skip(format!("name a topology with --topology\n{error}")),
        })
    }
}
