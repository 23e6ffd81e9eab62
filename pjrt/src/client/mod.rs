//! A plugin's connection to its hardware.

pub(crate) mod admission;
mod assignment;
pub(crate) mod backlog;
mod builder;
mod discover;
mod gpu_options;
pub(crate) mod inventory;
mod liveness;
mod peers;
mod processes;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pjrt_sys::{PJRT_Client, PJRT_Client_Destroy_Args};

use admission::Admission;
pub use assignment::DeviceAssignment;
pub use builder::ClientBuilder;
use inventory::Inventory;
pub use processes::ProcessInfo;

use crate::backend::Quirks;
use crate::raw::{Api, Handle, callback};
use crate::stats::Counter;
use crate::{Device, Isolation, Memory, Options, Plugin};

/// A platform's devices, and the runtime that drives them.
///
/// Clones share one client, which is destroyed with the last of them and of all that came from it.
///
/// ```
/// let client = pjrt::Client::cpu()?;
/// println!("{} has {} devices", client.platform_name(), client.devices().len());
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "PJRT_Client_Destroy")]
pub struct Client(Arc<Shared>);

struct Shared {
    inventory: Inventory,
    owner: Owner,
    plugin: Plugin,
    runtime: Runtime,
}

/// What compiling and running need of a client.
struct Runtime {
    quirks: Quirks,
    options: Options,
    isolation: Option<Isolation>,
    /// The number of nodes in its job.
    nodes: usize,
    local_collectives: bool,
    roster: OnceLock<liveness::Roster>,
    general_paths_only: AtomicBool,
    launch_order: Mutex<()>,
    admission: Option<Arc<Admission>>,
    /// One for each device.
    backlogs: Vec<Arc<backlog::Backlog>>,
    /// Whether its plugin allocates from the memory that is reserved for a run.
    takes_reservations: bool,
    /// The cores that it could use when it was made, and the number that the environment asked for instead.
    threads: (usize, Option<usize>),
}

/// Destroys the client. It exists from the moment that the client does, so that a failure while
/// reading the inventory leaves nothing behind.
struct Owner {
    api: &'static Api,
    handle: Handle<PJRT_Client>,
    /// Outlives the client, which may use its store until it is destroyed.
    link: Option<peers::Link>,
}

impl Owner {
    fn new(api: &'static Api, handle: Handle<PJRT_Client>, link: Option<peers::Link>) -> Self {
        Counter::Clients.add(1);
        Self { api, handle, link }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let (api, handle, link) = (self.api, self.handle, self.link.take());
        let destroy = move || {
            // SAFETY: all that uses the client holds a `Client`, and the last of those has gone.
            unsafe { api.destroy(|args: &mut PJRT_Client_Destroy_Args| args.client = handle.ptr()) };
            drop(link);
            Counter::Clients.add(-1);
        };
        // Destroying a client waits for its threads, and this may be one.
        if callback::is_inside() {
            crate::raw::dispatch::dispatch(destroy);
        } else {
            destroy();
        }
    }
}

impl Client {
    /// Returns the plugin that made the client.
    pub fn plugin(&self) -> &Plugin {
        &self.0.plugin
    }

    /// Returns the platform's own name for itself, such as `cpu`, `tpu` or `cuda`.
    #[doc(alias = "PJRT_Client_PlatformName")]
    pub fn platform_name(&self) -> &str {
        &self.inventory().platform_name
    }

    #[inline]
    pub(crate) fn quirks(&self) -> &Quirks {
        &self.0.runtime.quirks
    }

    /// Returns the version of the platform's runtime or driver, as free text.
    #[doc(alias = "PJRT_Client_PlatformVersion")]
    pub fn platform_version(&self) -> &str {
        &self.inventory().platform_version
    }

    /// Returns this process's number in a multi-process job, or 0.
    #[doc(alias = "PJRT_Client_ProcessIndex")]
    pub fn process_index(&self) -> i32 {
        self.inventory().process_index
    }

    /// Returns whether the client has devices of every node of its job. It is true for a client with no job.
    ///
    /// With several nodes, it is false on the CPU plugin: each node has only its own devices, so collectives are refused without
    /// [`ClientBuilder::local_collectives`].
    pub fn spans_job(&self) -> bool {
        let processes = self.inventory().devices.iter().map(|device| device.description.process_index());
        processes.collect::<std::collections::HashSet<_>>().len() >= self.0.runtime.nodes
    }

    /// Returns the devices of all processes. There is at least one.
    #[doc(alias = "PJRT_Client_Devices")]
    pub fn devices(&self) -> Vec<Device> {
        (0..self.inventory().devices.len()).map(|index| Device::new(self, index)).collect()
    }

    /// Returns the devices that this process can use.
    #[doc(alias = "PJRT_Client_AddressableDevices")]
    pub fn addressable_devices(&self) -> Vec<Device> {
        self.inventory().addressable.iter().map(|index| Device::new(self, *index)).collect()
    }

    /// Returns the device with this [`id`](Device::id).
    #[doc(alias = "PJRT_Client_LookupDevice")]
    pub fn device(&self, id: i32) -> Option<Device> {
        self.inventory().by_id.get(&id).map(|index| Device::new(self, *index))
    }

    /// Returns the addressable device with this [`local_hardware_id`](Device::local_hardware_id).
    #[doc(alias = "PJRT_Client_LookupAddressableDevice")]
    pub fn device_by_hardware_id(&self, local_hardware_id: i32) -> Option<Device> {
        self.addressable_devices()
            .into_iter()
            .find(|device| device.local_hardware_id() == Some(local_hardware_id))
    }

    /// Returns the memories of the addressable devices.
    #[doc(alias = "PJRT_Client_AddressableMemories")]
    pub fn memories(&self) -> Vec<Memory> {
        (0..self.inventory().memories.len()).map(|index| Memory::new(self, index)).collect()
    }

    /// Fails if a collective would look as if it covered the job, and leave the other nodes out.
    pub(crate) fn allow_collective(&self, program: &str) -> crate::Result<()> {
        if self.nodes() == 1 || self.0.runtime.local_collectives || self.spans_job() {
            return Ok(());
        }
        let (platform, nodes) = (self.platform_name(), self.nodes());
        let message = format!(
            "{program} has a collective, and the {platform} client has the devices of only one of its job's {nodes} nodes"
        );
        Err(crate::Error::new(crate::ErrorKind::Unsupported, message).advise(
            "Use a plugin that joins processes, such as CUDA's. To cover only this node's devices, say ClientBuilder::local_collectives.",
        ))
    }

    #[cfg(feature = "test-util")]
    pub(crate) fn use_general_paths_only(&self) {
        self.0.runtime.general_paths_only.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn fast_paths(&self) -> bool {
        !self.0.runtime.general_paths_only.load(Ordering::Relaxed)
    }

    /// Held while a run on several devices is being started.
    pub(crate) fn launch_order(&self) -> &Mutex<()> {
        &self.0.runtime.launch_order
    }

    /// Returns what limits and follows its runs, if its plugin needs that.
    #[inline]
    pub(crate) fn admission(&self) -> Option<&Arc<Admission>> {
        self.0.runtime.admission.as_ref()
    }

    pub(crate) fn backlog(&self, device: usize) -> &Arc<backlog::Backlog> {
        &self.0.runtime.backlogs[device]
    }

    pub(crate) fn takes_reservations(&self) -> bool {
        self.0.runtime.takes_reservations
    }

    /// Returns what decides the number of its plugin's threads on the host, besides the number of devices.
    pub(crate) fn threads(&self) -> (usize, Option<usize>) {
        self.0.runtime.threads
    }

    /// The number of nodes in its job.
    pub(crate) fn nodes(&self) -> usize {
        self.0.runtime.nodes
    }

    pub(crate) fn isolation(&self) -> Option<&Isolation> {
        self.0.runtime.isolation.as_ref()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.0.runtime.options
    }

    #[inline]
    pub(crate) fn inventory(&self) -> &Inventory {
        &self.0.inventory
    }

    #[inline]
    pub(crate) fn api(&self) -> &'static Api {
        self.0.owner.api
    }

    pub(crate) fn ptr(&self) -> *mut PJRT_Client {
        self.0.owner.handle.ptr()
    }
}

/// Two clients are equal if one is a clone of the other.
impl PartialEq for Client {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Client {}

impl Hash for Client {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("platform", &self.platform_name())
            .field("process_index", &self.process_index())
            .field("devices", &self.inventory().devices.len())
            .finish()
    }
}
