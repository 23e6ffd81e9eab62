//! DLPack tensors as another library would make them.

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, ManagedTensorBase};
use pjrt::dlpack::Tensor;
use pjrt::{Element, Result};

use super::{Owner, Watch};

pub const fn dtype(code: u8, bits: u8) -> DLDataType {
    DLDataType { code: DLDataTypeCode(code), bits, lanes: 1 }
}

/// A tensor of `i32` on the host, until it is edited.
pub struct Made<M>(*mut M, Watch);

impl<M: ManagedTensorBase> Made<M> {
    fn of<T: Element>(data: &[T], dims: &[i64], strides: &[i64]) -> Self {
        let (owner, watch) = Owner::new(data);
        let start = owner.start().cast_mut();
        let mut new = Dynamic::new(dims, strides).initialize_as::<M>(Box::new(owner)).unwrap();
        new.set_data(start).set_device(DLDevice::CPU).set_dtype(dtype(0, 32));
        // SAFETY: the tests describe their data, or expect the tensor to be refused.
        Self(unsafe { new.finish() }.into_raw(), watch)
    }

    pub fn edit(self, change: impl FnOnce(&mut M)) -> Self {
        // SAFETY: the tensor is still ours.
        change(unsafe { &mut *self.0 });
        self
    }

    pub fn offset(self, bytes: u64) -> Self {
        self.edit(|managed| managed.tensor_mut().byte_offset = bytes)
    }

    pub fn typed(self, dtype: DLDataType) -> Self {
        self.edit(|managed| managed.tensor_mut().dtype = dtype)
    }

    pub fn on(self, device: DLDevice) -> Self {
        self.edit(|managed| managed.tensor_mut().device = device)
    }
}

pub fn versioned<T: Element>(data: &[T], dims: &[i64], strides: &[i64]) -> Made<DLManagedTensorVersioned> {
    Made::of(data, dims, strides)
}

pub fn legacy<T: Element>(data: &[T], dims: &[i64], strides: &[i64]) -> Made<DLManagedTensor> {
    Made::of(data, dims, strides)
}

impl Made<DLManagedTensorVersioned> {
    pub fn flagged(self, flags: DlpackFlags) -> Self {
        self.edit(|managed| managed.flags = flags)
    }

    pub fn try_take(self) -> (Result<Tensor>, Watch) {
        // SAFETY: it is given up here, and nothing writes to its data.
        (unsafe { Tensor::from_raw(self.0.cast()) }, self.1)
    }

    #[track_caller]
    pub fn take(self) -> (Tensor, Watch) {
        let (tensor, watch) = self.try_take();
        (tensor.unwrap(), watch)
    }
}

impl Made<DLManagedTensor> {
    #[track_caller]
    pub fn take(self) -> (Tensor, Watch) {
        // SAFETY: it is given up here, and nothing writes to its data.
        (unsafe { Tensor::from_raw_legacy(self.0.cast()) }.unwrap(), self.1)
    }
}
