//! Where a buffer goes, and copying one there.

use pjrt_sys::{PJRT_Device, PJRT_Memory};

use super::{Buffer, Facts};
use crate::{Client, Device, Error, ErrorKind, Layout, Memory, Result, Shape};

/// A [`Device`], meaning its default memory, or a [`Memory`]. References to both convert into it.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a>(Either<'a>);

#[derive(Clone, Copy, Debug)]
enum Either<'a> {
    Device(&'a Device),
    Memory(&'a Memory),
}

impl<'a> From<&'a Device> for Place<'a> {
    fn from(device: &'a Device) -> Self {
        Self(Either::Device(device))
    }
}

impl<'a> From<&'a Memory> for Place<'a> {
    fn from(memory: &'a Memory) -> Self {
        Self(Either::Memory(memory))
    }
}

#[cfg(feature = "safetensors")]
impl<'a> Place<'a> {
    pub(crate) fn client(self) -> &'a Client {
        match self.0 {
            Either::Device(device) => device.client(),
            Either::Memory(memory) => memory.client(),
        }
    }
}

/// A place that a client can write to.
pub(super) struct Destination {
    pub device: Device,
    /// Null for the device's default.
    pub memory: *mut PJRT_Memory,
}

impl Destination {
    /// Another client's device, or another host's, would abort the plugin.
    pub fn new(client: &Client, place: Option<Place<'_>>) -> Result<Self> {
        let (device, memory) = match place.map(|place| place.0) {
            None => (client.default_device()?, std::ptr::null_mut()),
            Some(Either::Device(device)) => (device.clone(), std::ptr::null_mut()),
            // A memory is only known through a device that has it.
            Some(Either::Memory(memory)) => {
                (Device::new(memory.client(), memory.facts().devices[0]), memory.facts().handle.ptr())
            }
        };
        if device.client() != client {
            return Err(Error::invalid(format!("device {} belongs to another client", device.id())).advise(
                "Use this client's own devices. To move an array between clients, download and upload it.",
            ));
        }
        device.require_addressable()?;
        Ok(Self { device, memory })
    }

    pub fn device_ptr(&self) -> *mut PJRT_Device {
        self.device.facts().handle.ptr()
    }

    /// For the functions that take no device.
    pub fn named_memory(&self) -> Result<Memory> {
        let chosen = |memory: &Memory| memory.facts().handle.ptr() == self.memory;
        self.device.memories().into_iter().find(chosen).or_else(|| self.device.default_memory()).ok_or_else(
            || {
                Error::new(
                    ErrorKind::Unsupported,
                    format!("device {} has no default memory", self.device.id()),
                )
                .advise("Name one of its memories.")
            },
        )
    }
}

impl Client {
    /// Returns the first addressable device, where buffers go and programs run unless another is chosen.
    pub fn default_device(&self) -> Result<Device> {
        let index = self.inventory().addressable.first().ok_or_else(|| {
            Error::new(ErrorKind::NoDevices, "this process has no addressable device")
                .advise("Check which devices it is allowed to see.")
        })?;
        Ok(Device::new(self, *index))
    }
}

impl Buffer {
    /// Starts copying the buffer to a device or a memory of the same client, and returns the copy.
    ///
    /// Some copies go through the host, which waits and gives a row-major array of the actual
    /// shape: to the same place, of a dynamic shape, and of a layout that the plugin would not keep.
    #[doc(alias("PJRT_Buffer_CopyToDevice", "PJRT_Buffer_CopyToMemory"))]
    pub fn copy_to<'a>(&self, place: impl Into<Place<'a>>) -> Result<Buffer> {
        self.copy_to_place(place.into())
    }

    fn copy_to_place(&self, place: Place<'_>) -> Result<Buffer> {
        let to = Destination::new(self.client(), Some(place))?;
        let memory = match to.device.default_memory().filter(|_| to.memory.is_null()) {
            Some(default) => default.facts().handle.ptr(),
            None => to.memory,
        };
        let stays = to.device == *self.device()
            && (memory.is_null() || self.memory()?.facts().handle.ptr() == memory);
        // Plugins refuse a copy to the same place, an empty array may really be a token, and the CPU
        // plugin's copy of a dynamic one cannot be read.
        if !stays && self.shape().element_count() > 0 && !self.shape().is_dynamic() {
            let copy = self.copy_directly(to)?;
            // The CPU plugin copies the bytes as they lie, and calls the result row-major.
            if self.shares_order_with(&copy)? {
                return Ok(copy);
            }
        }
        self.copy_through_host(place, &*self.static_shape()?)
    }

    /// Only for a static shape, and for the GPU plugins, which do not refuse a copy to the same place.
    pub(crate) fn copy_in_own_memory(&self) -> Result<Buffer> {
        let memory = self.memory()?;
        if self.shape().element_count() == 0 {
            return self.copy_to(&memory);
        }
        self.copy_directly(Destination::new(self.client(), Some((&memory).into()))?)
    }

    /// Starts copying its bytes to another memory of its device, where all memories are the host's. Returns
    /// `None` if there is no other, or if the plugin cannot copy the array.
    pub(crate) fn copy_within_device(&self) -> Result<Option<Buffer>> {
        let can_copy = self.client().quirks().has_one_address_space
            && self.shape().element_count() > 0
            && !self.shape().is_dynamic();
        let own = self.memory()?;
        let other = self.device().memories().into_iter().find(|memory| can_copy && *memory != own);
        other
            .map(|memory| self.copy_directly(Destination::new(self.client(), Some((&memory).into()))?))
            .transpose()
    }

    /// Waits, and uploads its row-major bytes as an array of `shape`.
    pub(super) fn copy_through_host(&self, place: Place<'_>, shape: &Shape) -> Result<Buffer> {
        let upload = self.client().upload(shape.dims()).to(place).bytes_of(shape.element_type());
        if shape != &*self.static_shape()? {
            return upload.copy(&self.to_bytes()?);
        }
        let source = self.on_host()?;
        upload.strides(&source.window.strides).copy(source.bytes())
    }

    fn shares_order_with(&self, copy: &Buffer) -> Result<bool> {
        self.own_order()?
            .map_or(Ok(true), |ours| Ok(Layout::orders_agree(self.shape(), Some(ours), Some(copy.layout()?))))
    }

    fn copy_directly(&self, to: Destination) -> Result<Buffer> {
        let (api, reading) = (self.api(), self.start_reading());
        // SAFETY: the buffer is alive, and the destination is an addressable one of its client.
        let copy = unsafe {
            if to.memory.is_null() {
                let out = call!(
                    api,
                    PJRT_Buffer_CopyToDevice_Args { buffer: reading.source(), dst_device: to.device_ptr() }
                )?;
                api.handle(&out, out.dst_buffer)?
            } else {
                let out = call!(
                    api,
                    PJRT_Buffer_CopyToMemory_Args { buffer: reading.source(), dst_memory: to.memory }
                )?;
                api.handle(&out, out.dst_buffer)?
            }
        };
        // SAFETY: the plugin just gave us a buffer of the same shape, on that device.
        let copy = unsafe { Buffer::new(copy, Facts::new(to.device, self.shape().clone())) };
        self.read_until_produced(reading, &copy)?;
        Ok(copy.with_producer_of(self).with_own_memory(true))
    }
}
