//! One processor of a client.

mod runtime;

use std::fmt;
use std::hash::{Hash, Hasher};

pub use runtime::PendingWork;

use crate::client::inventory::DeviceFacts;
use crate::{Attributes, Client, DeviceDescription, Error, Memory, Result};

/// A CPU, TPU core or GPU. It keeps its client alive, and clones are cheap.
///
/// ```
/// let client = pjrt::Client::cpu()?;
/// let last = client.devices().pop().unwrap();
/// assert_eq!(client.upload([]).to(&last).copy(&[7])?.device(), &last);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    client: Client,
    index: usize,
}

impl Device {
    pub(crate) fn new(client: &Client, index: usize) -> Self {
        Self { client: client.clone(), index }
    }

    /// Returns the device's index in [`Client::devices`].
    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    pub(crate) fn backlog(&self) -> &std::sync::Arc<crate::client::backlog::Backlog> {
        self.client.backlog(self.index)
    }

    pub(crate) fn facts(&self) -> &DeviceFacts {
        &self.client.inventory().devices[self.index]
    }

    /// Returns the client that the device belongs to.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Returns the description of the device, which is what a topology would say of it.
    #[doc(alias = "PJRT_Device_GetDescription")]
    pub fn description(&self) -> &DeviceDescription {
        &self.facts().description
    }

    /// Returns the device's id, which is unique among the platform's devices on all hosts.
    ///
    /// Ids need not be consecutive.
    pub fn id(&self) -> i32 {
        self.description().id()
    }

    /// Returns the device's model, such as `cpu` or `TPU v5 lite`.
    pub fn kind(&self) -> &str {
        self.description().kind()
    }

    /// Returns the index of the process that can address the device.
    pub fn process_index(&self) -> i32 {
        self.description().process_index()
    }

    /// Returns the device's platform-specific attributes, such as a TPU's `coords`.
    pub fn attributes(&self) -> &Attributes {
        self.description().attributes()
    }

    /// Returns whether this process can use the device.
    #[doc(alias = "PJRT_Device_IsAddressable")]
    pub fn is_addressable(&self) -> bool {
        self.facts().addressable
    }

    /// Returns the driver's number for the device, such as the CUDA ordinal, if it is addressable and has
    /// one.
    #[doc(alias = "PJRT_Device_LocalHardwareId")]
    pub fn local_hardware_id(&self) -> Option<i32> {
        self.facts().local_hardware_id
    }

    /// Returns the memories that the device can use. Empty if it is not addressable.
    #[doc(alias = "PJRT_Device_AddressableMemories")]
    pub fn memories(&self) -> Vec<Memory> {
        self.facts().memories.iter().map(|index| Memory::new(&self.client, *index)).collect()
    }

    /// Returns the memory where the device's buffers go unless another is chosen.
    #[doc(alias = "PJRT_Device_DefaultMemory")]
    pub fn default_memory(&self) -> Option<Memory> {
        self.facts().default_memory.map(|index| Memory::new(&self.client, index))
    }

    pub(crate) fn require_addressable(&self) -> Result<()> {
        if self.is_addressable() {
            return Ok(());
        }
        Err(Error::invalid(format!("device {} belongs to process {}", self.id(), self.process_index()))
            .advise("Use one of Client::addressable_devices."))
    }
}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.facts().handle.ptr().hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.description(), f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("id", &self.id()).field("kind", &self.kind()).finish()
    }
}
