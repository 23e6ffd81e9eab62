//! Saving a topology, in an envelope that keeps damaged and foreign bytes from the plugin.

use pjrt_sys::{PJRT_TopologyDescription_Deserialize_Args, PJRT_TopologyDescription_Destroy_Args};
use serde_json::json;

use crate::envelope::Envelope;
use crate::process::gate;
use crate::raw::read::then_delete;
use crate::{Error, ErrorKind, Plugin, Result, Topology};

pub(crate) const TOPOLOGY: Envelope =
    Envelope { magic: b"\x89PJRTTOP", noun: "topology", writer: "Topology::serialize" };

impl Topology {
    /// Serialises the topology for [`Plugin::load_topology`].
    ///
    /// It has a checksum, and names the plugin's build. With it, a machine without the hardware can compile
    /// for a client's.
    #[doc(alias = "PJRT_TopologyDescription_Serialize")]
    pub fn serialize(&self) -> Result<Vec<u8>> {
        let (plugin, api) = (self.plugin(), self.plugin().api());
        let pass = gate::enter()?;
        let header = json!({
            "platform": self.platform_name(),
            "plugin_build": plugin.build_id(),
            "api_version": plugin.api_version().to_string(),
        });
        // SAFETY: the topology is alive.
        let out = unsafe { call!(api, PJRT_TopologyDescription_Serialize_Args { topology: self.ptr() }) }?;
        // SAFETY: the bytes last until the deleter is called.
        unsafe {
            then_delete(&pass, (out.serialized_topology, out.serialized_topology_deleter), || {
                TOPOLOGY.seal(&header, api.bytes(&out, out.serialized_bytes, out.serialized_bytes_size)?)
            })
        }
    }
}

impl Plugin {
    /// Loads a topology that [`Topology::serialize`] saved.
    ///
    /// One that is damaged, or is from another plugin or another build of this one, is refused before the
    /// plugin sees it.
    ///
    /// # Safety
    ///
    /// The plugin trusts what it is given. The checksum catches accidents, not forgery, so the bytes
    /// must come from somewhere that you trust.
    #[doc(alias = "PJRT_TopologyDescription_Deserialize")]
    pub unsafe fn load_topology(&self, saved: &[u8]) -> Result<Topology> {
        drop(gate::enter()?);
        let (api, (header, payload)) = (self.api(), TOPOLOGY.open(saved)?);
        let text = |field: &str| header[field].as_str().unwrap_or("unknown");
        if text("plugin_build") != self.build_id() {
            let theirs = format!(
                "{:.12} ({:.40}, API {:.12})",
                text("plugin_build"),
                text("platform"),
                text("api_version")
            );
            let ours = format!("{:.12} ({}, API {})", self.build_id(), self.name(), self.api_version());
            let message = format!("the saved topology is from the plugin build {theirs}, and this is {ours}");
            return Err(Error::new(ErrorKind::Incompatible, message)
                .advise("Load it with the plugin that saved it, or save it again with this one."));
        }
        api.require::<PJRT_TopologyDescription_Deserialize_Args>()?;
        api.require::<PJRT_TopologyDescription_Destroy_Args>()?;
        // SAFETY: the bytes are as this build of the plugin wrote them.
        let out = unsafe {
            call!(
                api,
                PJRT_TopologyDescription_Deserialize_Args {
                    serialized_topology: payload.as_ptr().cast(),
                    serialized_topology_size: payload.len(),
                }
            )
        };
        self.note_first_use();
        let out = out.map_err(|error| match error.details().message.contains("No compiler registered") {
            true => error
                .explain(ErrorKind::Unsupported, "this plugin cannot load a topology")
                .advise("Use Client::topology instead."),
            false => error,
        })?;
        // SAFETY: the plugin just gave us the topology.
        unsafe { Topology::adopt(self, api.handle(&out, out.topology)?, None) }
    }
}
