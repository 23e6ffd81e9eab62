//! From a tensor to a buffer.

use std::sync::Arc;

use dlpark::ffi::DLDeviceType;

use super::Tensor;
use crate::buffer::Scattered;
use crate::error::optional;
use crate::shape::Dims;
use crate::{Buffer, Device, Error, ErrorKind, Result};

/// The CPU plugin refuses memory that is less aligned.
const CPU_ALIGNMENT: usize = 64;
/// The CUDA plugin takes memory that is less aligned, and then refuses to run a program on it.
const CUDA_ALIGNMENT: usize = 16;

impl Tensor {
    /// Consumes the tensor, and makes a row-major buffer of it on `device`.
    ///
    /// It shares the tensor's memory if it can, and is otherwise a copy.
    ///
    /// A tensor on the host can go to any device. One on a CUDA device must stay there, and its
    /// elements must lie without gaps, repeats or reversals.
    pub fn into_buffer(self, device: &Device) -> Result<Buffer> {
        self.check_reach(device)?;
        if self.shape.element_count() == 0 {
            return self.copy_from_host(device);
        }
        let (order, tensor) = (self.order(), Arc::new(self));
        let shareable =
            order.as_ref().filter(|order| tensor.is_row_major(order) && tensor.obstacle(device).is_none());
        // A plugin may have no views, or none of this type.
        if let Some(order) = shareable
            && let Some(shared) = optional(|| tensor.view(device, order))?
        {
            return Ok(shared);
        }
        match order {
            _ if tensor.is_on_host() => tensor.copy_from_host(device),
            // Nobody else sees this view, so it is neither donated nor run on.
            Some(order) if !tensor.is_padded() => tensor.view(device, &order)?.copy_to(device),
            _ => Err(Error::new(ErrorKind::Unsupported, format!("{tensor:?} is not a dense array"))
                .advise("Make it contiguous in the library that it came from.")),
        }
    }

    /// Makes a buffer that shares the tensor's memory, or fails with [`ErrorKind::Unsupported`] and
    /// says why it cannot.
    ///
    /// The buffer keeps the tensor's order of dimensions. Unless that is row-major, a program must
    /// be compiled for it.
    pub fn into_buffer_without_copy(self, device: &Device) -> Result<Buffer> {
        self.check_reach(device)?;
        let obstacle = match (self.order(), self.obstacle(device)) {
            _ if self.shape.element_count() == 0 => return self.copy_from_host(device),
            (Some(order), None) => return Arc::new(self).view(device, &order),
            (None, _) => "its elements have gaps, repeat, or run backwards".into(),
            (_, Some(obstacle)) => obstacle,
        };
        Err(Error::new(ErrorKind::Unsupported, format!("cannot share the memory of {self:?}: {obstacle}"))
            .advise("Use into_buffer, which copies where it must."))
    }

    /// Names the CUDA stream whose queued work fills the tensor.
    ///
    /// That must be [`Device::external_stream`], which is the one to pass to `__dlpack__`. A buffer that is
    /// made from it is ready when that work ends.
    ///
    /// # Safety
    ///
    /// `stream` must be a stream of the tensor's device, and be alive when the buffer is made.
    pub unsafe fn after_stream(self, stream: isize) -> Self {
        Self { stream, ..self }
    }

    fn is_on_host(&self) -> bool {
        [DLDeviceType::CPU, DLDeviceType::CUDAHOST].contains(&self.device.device_type)
    }

    fn check_reach(&self, device: &Device) -> Result<()> {
        let (platform, ordinal) = (device.client().platform_name(), self.device.device_id);
        match self.device.device_type {
            _ if self.is_on_host() && self.stream != 0 => {
                Err(Error::invalid(format!("{self:?} is on the host, which has no streams"))
                    .advise("Wait for the stream first."))
            }
            _ if self.is_on_host() => Ok(()),
            DLDeviceType::CUDA
                if device.client().quirks().has_cuda_pointers
                    && device.local_hardware_id() == Some(ordinal) =>
            {
                Ok(())
            }
            DLDeviceType::CUDA => Err(Error::invalid(format!(
                "the tensor is on CUDA device {ordinal}, and {platform} device {} is another",
                device.id()
            ))
            .advise("Find its own with Client::device_by_hardware_id, on a CUDA client.")),
            DLDeviceType(kind) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("the tensor is on a device of DLPack's kind {kind}"),
            )
            .advise("Move it to the host or to a CUDA device.")),
        }
    }

    /// The dimensions from minor to major, if the strides are those of a dense array.
    fn order(&self) -> Option<Dims> {
        let dims = self.shape.dims();
        let mut order: Dims = (0..dims.len()).rev().collect();
        order.sort_by_key(|axis| self.strides[*axis]);
        let dense = self.shape.strides(order.iter().copied());
        (0..dims.len()).all(|axis| dims[axis] == 1 || dense[axis] == self.strides[axis]).then_some(order)
    }

    fn is_row_major(&self, order: &[usize]) -> bool {
        order
            .iter()
            .filter(|axis| self.shape.dims()[**axis] > 1)
            .is_sorted_by(|faster, slower| faster > slower)
    }

    /// What keeps `device` from using the memory in place, apart from the strides.
    fn obstacle(&self, device: &Device) -> Option<String> {
        let alignment = if self.is_on_host() { CPU_ALIGNMENT } else { CUDA_ALIGNMENT };
        if self.is_on_host() && !device.client().quirks().has_one_address_space {
            Some(format!("it is on the host, and device {} is not a CPU", device.id()))
        } else if !self.first.addr().is_multiple_of(alignment) {
            Some(format!("its address {:p} is not aligned to {alignment} bytes", self.first))
        } else if self.is_padded() {
            Some("its elements take a byte each, and the device packs them".into())
        } else if self.read_only && !self.is_on_host() {
            Some("it is read-only, and the CUDA plugin overwrites a donated buffer".into())
        } else {
            None
        }
    }

    fn view(self: &Arc<Self>, device: &Device, order: &[usize]) -> Result<Buffer> {
        let memory = device.client().foreign_memory(&self.shape).on(device);
        // SAFETY: the tensor is dense in this order, on this device, and keeps its memory unchanged.
        // One that must not be overwritten is only handed out on the CPU.
        unsafe {
            memory.minor_to_major(order).after_stream(self.stream).into_buffer(self.as_ptr(), self.clone())
        }
    }

    /// Copies the tensor to a device. The tensor must be on the host, or empty.
    fn copy_from_host(&self, device: &Device) -> Result<Buffer> {
        let Self { shape, first, strides, packed, .. } = self;
        let elements = Scattered { shape, first: *first, strides, packed: *packed };
        // SAFETY: its elements are in host memory, which the tensor keeps unchanged.
        unsafe { elements.upload(device.client(), Some(device.into())) }
    }
}
