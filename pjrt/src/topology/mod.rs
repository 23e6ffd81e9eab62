//! Descriptions of hardware, which need not be present.

mod gpu;
mod memory;
pub(crate) mod name;
pub(crate) mod saved;

use std::fmt;
use std::sync::{Arc, OnceLock};

use pjrt_sys::{PJRT_TopologyDescription, PJRT_TopologyDescription_Destroy_Args};

use crate::backend::{Hardware, Quirks};
use crate::error::optional;
use crate::options::known::{self, Target};
use crate::process::gate;
use crate::progress::Phase;
use crate::raw::{Handle, named};
use crate::stats::Counter;
use crate::{Attributes, Client, DeviceDescription, Error, ErrorKind, Options, Plugin, Result};

/// A set of devices and how they are connected. Clones are cheap.
///
#[doc = libtpu_example!()]
/// let topology = pjrt::Plugin::load("tpu")?.topology("v5e:2x2")?;
/// assert_eq!(topology.devices().len(), 4);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "PJRT_TopologyDescription_Destroy")]
pub struct Topology(Arc<Shared>);

struct Shared {
    platform_name: String,
    platform_version: String,
    quirks: Quirks,
    attributes: Attributes,
    devices: Vec<DeviceDescription>,
    /// What [`Plugin::topology_with`] was given, if that made it.
    name_and_options: OnceLock<(String, Options)>,
    owner: Owner,
}

struct Owner {
    plugin: Plugin,
    handle: Handle<PJRT_TopologyDescription>,
    source: Source,
}

enum Source {
    /// The client owns the topology, and destroys it.
    Client { _owner: Client },
    /// We made it, perhaps from another. Only the first of such a line is kept, so that dropping a
    /// long one does not recurse.
    Made { root: Option<Topology> },
}

impl Drop for Owner {
    fn drop(&mut self) {
        if matches!(self.source, Source::Made { .. }) {
            let fill = |args: &mut PJRT_TopologyDescription_Destroy_Args| args.topology = self.handle.ptr();
            // SAFETY: we created it, and the last `Topology` that could use it is going.
            unsafe { self.plugin.api().destroy(fill) };
            Counter::Topologies.add(-1);
        }
    }
}

impl Plugin {
    /// Describes hardware by name: TPUs such as `v5e:2x2`, without having them, or a cluster of this
    /// machine's kind of GPU, such as `1x2x8`. The CPU plugin cannot.
    #[doc(alias = "PJRT_TopologyDescription_Create")]
    pub fn topology(&self, name: &str) -> Result<Topology> {
        self.topology_with(name, &Options::new())
    }

    /// Describes hardware as [`topology`](Self::topology) does, with options such as `chip_config_name` or
    /// `num_slices`.
    pub fn topology_with(&self, name: &str, options: &Options) -> Result<Topology> {
        drop(gate::enter()?);
        let topology = self.check_and_create_topology(name, options)?;
        topology.0.name_and_options.get_or_init(|| (name.to_owned(), options.clone()));
        Ok(topology)
    }

    fn check_and_create_topology(&self, name: &str, options: &Options) -> Result<Topology> {
        if self.quirks().takes_topology_from_options {
            name::check_text(name)?;
            let options = gpu::options_for(self, name, options)?;
            let created = self.create_topology(name, &options);
            return gpu::require_cores(created.map_err(|error| gpu::explain(self, &options, error))?);
        }
        options.check(Target::Topology)?;
        known::check_spelling(&self.identity().platform, Target::Topology, options)?;
        name::check(name, options)?;
        self.create_topology(name, options)
    }

    /// The name and the options must have been checked.
    fn create_topology(&self, name: &str, options: &Options) -> Result<Topology> {
        let span = tracing::info_span!("pjrt.create_topology", plugin = self.name(), name, ?options);
        let _span = span.entered();

        Phase::CreatingTopology.begin();
        let api = self.api();
        api.require::<PJRT_TopologyDescription_Destroy_Args>()?;
        let encoded = named::encode(options);
        // SAFETY: the plugin is initialised, and the checked name and options outlive the call.
        let created = unsafe {
            call!(
                api,
                PJRT_TopologyDescription_Create_Args {
                    topology_name: name.as_ptr().cast(),
                    topology_name_size: name.len(),
                    create_options: encoded.as_ptr(),
                    num_options: encoded.len(),
                }
            )
        };
        self.note_first_use();
        let created = created.map_err(|error| match (error.kind(), self.identity().hardware) {
            (ErrorKind::Unsupported, _) => {
                error.advise("This plugin cannot describe hardware by name; the tpu plugin can.")
            }
            (ErrorKind::InvalidArgument, Some(Hardware::TpuChips))
                if error.details().message.contains(" name") =>
            {
                error.advise(
                    "Give a generation and a mesh of chips, as in v5e:2x2. New ones need a new libtpu.",
                )
            }
            _ => error,
        })?;
        // SAFETY: the plugin just gave us the topology.
        unsafe { Topology::adopt(self, api.handle(&created, created.topology)?, None) }
    }
}

impl Client {
    /// Returns the topology of this client's devices.
    #[doc(alias = "PJRT_Client_TopologyDescription")]
    pub fn topology(&self) -> Result<Topology> {
        // SAFETY: the client is alive.
        let out = unsafe { call!(self.api(), PJRT_Client_TopologyDescription_Args { client: self.ptr() }) }?;
        let handle = self.api().handle(&out, out.topology)?;
        let source = Source::Client { _owner: self.clone() };
        Topology::read(Owner { plugin: self.plugin().clone(), handle, source })
    }
}

impl Topology {
    /// # Safety
    ///
    /// `handle` must be a live topology of `plugin`, which the caller gives up.
    pub(crate) unsafe fn adopt(
        plugin: &Plugin,
        handle: Handle<PJRT_TopologyDescription>,
        parent: Option<&Self>,
    ) -> Result<Self> {
        Counter::Topologies.add(1);
        let root = parent.map(|parent| match &parent.0.owner.source {
            Source::Made { root: Some(root) } => root.clone(),
            _ => parent.clone(),
        });
        let topology = Self::read(Owner { plugin: plugin.clone(), handle, source: Source::Made { root } })?;
        topology.refuse_stacked_v5e()?;
        Ok(topology)
    }

    /// libtpu describes a v5e with a third axis, and then aborts when it compiles for a large one.
    fn refuse_stacked_v5e(&self) -> Result<()> {
        let height =
            |device: &DeviceDescription| device.attributes().get("coords")?.as_ints()?.get(2).copied();
        if self.devices().iter().any(|device| device.kind() == "TPU v5 lite" && height(device) > Some(0)) {
            return Err(Error::invalid("a TPU v5e slice cannot have a third axis")
                .advise("Give it two, as in v5e:4x8, or make the third 1."));
        }
        Ok(())
    }

    fn read(owner: Owner) -> Result<Self> {
        let (api, topology) = (owner.plugin.api(), owner.handle.ptr());
        // SAFETY: each call takes only the topology, which `owner` keeps alive with all that they return.
        let (platform_name, platform_version, attributes, devices) = unsafe {
            (
                call_for_text!(api, PJRT_TopologyDescription_PlatformName_Args { topology }
                    => platform_name, platform_name_size)?,
                optional(|| {
                    call_for_text!(api, PJRT_TopologyDescription_PlatformVersion_Args { topology }
                        => platform_version, platform_version_size)
                })?,
                optional(|| {
                    call_for_attributes!(api, PJRT_TopologyDescription_Attributes_Args { topology }
                        => attributes, num_attributes)
                })?,
                call_for_handles!(api, PJRT_TopologyDescription_GetDeviceDescriptions_Args { topology }
                    => descriptions, num_descriptions)?,
            )
        };
        // SAFETY: the topology owns the descriptions.
        let devices = devices.into_iter().map(|handle| unsafe { DeviceDescription::read(api, handle) });
        let mut devices = devices.collect::<Result<Vec<_>>>()?;
        devices.sort_by_key(DeviceDescription::id);
        let (platform_version, attributes) =
            (platform_version.unwrap_or_default(), attributes.unwrap_or_default());
        let quirks = owner.plugin.quirks_as(&platform_name);
        let name_and_options = OnceLock::new();
        Ok(Self(Arc::new(Shared {
            platform_name,
            platform_version,
            quirks,
            attributes,
            devices,
            name_and_options,
            owner,
        })))
    }

    pub(crate) fn ptr(&self) -> *mut PJRT_TopologyDescription {
        self.0.owner.handle.ptr()
    }

    pub(crate) fn name_and_options(&self) -> Option<&(String, Options)> {
        self.0.name_and_options.get()
    }

    pub(crate) fn quirks(&self) -> &Quirks {
        &self.0.quirks
    }

    /// Returns the plugin that made the topology.
    pub fn plugin(&self) -> &Plugin {
        &self.0.owner.plugin
    }

    /// Returns the platform's own name for itself, such as `tpu`.
    #[doc(alias = "PJRT_TopologyDescription_PlatformName")]
    pub fn platform_name(&self) -> &str {
        &self.0.platform_name
    }

    /// Returns the version of the platform's runtime, as free text.
    #[doc(alias = "PJRT_TopologyDescription_PlatformVersion")]
    pub fn platform_version(&self) -> &str {
        &self.0.platform_version
    }

    /// Returns the topology's platform-specific attributes, such as which axes of a TPU mesh `wrap`.
    #[doc(alias = "PJRT_TopologyDescription_Attributes")]
    pub fn attributes(&self) -> &Attributes {
        &self.0.attributes
    }

    /// Returns the topology's devices, ordered by id.
    #[doc(alias = "PJRT_TopologyDescription_GetDeviceDescriptions")]
    pub fn devices(&self) -> &[DeviceDescription] {
        &self.0.devices
    }

    /// Returns a fingerprint that is equal for equal hardware, for cache keys.
    ///
    /// Another build of the plugin may give another.
    #[doc(alias = "PJRT_TopologyDescription_Fingerprint")]
    pub fn fingerprint(&self) -> Result<u64> {
        let api = self.plugin().api();
        // SAFETY: the topology is alive.
        Ok(unsafe { call!(api, PJRT_TopologyDescription_Fingerprint_Args { topology: self.ptr() }) }?
            .fingerprint)
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topology")
            .field("platform", &self.platform_name())
            .field("devices", &self.devices().len())
            .finish()
    }
}
