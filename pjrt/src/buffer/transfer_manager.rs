//! The plugin's transfer manager, which the writers of one upload share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pjrt_sys::{
    PJRT_AsyncHostToDeviceTransferManager, PJRT_AsyncHostToDeviceTransferManager_Destroy_Args as DestroyArgs,
    PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args, PJRT_Buffer_Destroy_Args, PJRT_Event,
    PJRT_ShapeSpec,
};

use super::Buffer;
use super::c_shape::CShape;
use super::place::Destination;
use crate::event::raw;
use crate::event::status::Status;
use crate::process::gate;
use crate::raw::dispatch::dispatch;
use crate::raw::{Api, Handle, callback, named};
use crate::stats::Counter;
use crate::{Device, Error, Options, Result, Shape};

/// Destroying it waits for the transfers under way, so each of those holds it.
pub(super) struct Manager {
    handle: Handle<PJRT_AsyncHostToDeviceTransferManager>,
    pub device: Device,
    /// The CPU plugin counts a transfer that it refused as under way for ever.
    refused_a_transfer: AtomicBool,
}

impl Manager {
    pub fn new(to: &Destination, shapes: &[Shape], metadata: &Options) -> Result<Arc<Self>> {
        let client = to.device.client();
        let api = client.api();
        raw::require_events(api)?;
        api.require::<DestroyArgs>()?;
        api.require::<PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args>()?;
        api.require::<PJRT_Buffer_Destroy_Args>()?;
        if i32::try_from(shapes.len()).is_err() {
            return Err(Error::invalid(format!("an upload has {} arrays", shapes.len())).advise("Split it."));
        }
        let arrays = shapes.iter().map(|shape| CShape::new(api, shape)).collect::<Result<Vec<_>>>()?;
        let spec = |array: &CShape| {
            let mut spec = PJRT_ShapeSpec::new();
            (spec.dims, spec.num_dims) = (array.dims.as_ptr(), array.dims.len());
            spec.element_type = array.element_type;
            spec
        };
        let mut specs: Vec<_> = arrays.iter().map(spec).collect();
        // SAFETY: the shapes, the types and the place have been checked, and the lists outlive the call.
        let out = unsafe {
            call!(
                api,
                PJRT_Client_CreateBuffersForAsyncHostToDevice_Args {
                    client: client.ptr(),
                    shape_specs: specs.as_mut_ptr(),
                    num_shape_specs: specs.len(),
                    memory: to.named_memory()?.facts().handle.ptr(),
                }
            )
        }?;
        let handle = api.handle(&out, out.transfer_manager)?;
        Counter::Others.add(1);
        let manager = Self { handle, device: to.device.clone(), refused_a_transfer: false.into() };
        manager.confirm(shapes.len())?;
        manager.label(metadata)?;
        Ok(Arc::new(manager))
    }

    pub fn api(&self) -> &'static Api {
        self.device.client().api()
    }

    /// The plugin does not check an index.
    fn confirm(&self, count: usize) -> Result<()> {
        let (api, transfer_manager) = (self.api(), self.handle.ptr());
        // SAFETY: the manager is alive.
        let found = unsafe {
            (
                call!(api, PJRT_AsyncHostToDeviceTransferManager_BufferCount_Args { transfer_manager })?
                    .buffer_count,
                call!(api, PJRT_AsyncHostToDeviceTransferManager_Device_Args { transfer_manager })?
                    .device_out,
            )
        };
        if found != (count, self.device.facts().handle.ptr()) {
            let returned = "another number of buffers, or another device, than was asked for";
            return Err(api.misbehaved("PJRT_Client_CreateBuffersForAsyncHostToDevice", returned));
        }
        Ok(())
    }

    /// Only before any buffer is complete: XLA labels the event of each, which is gone by then.
    fn label(&self, metadata: &Options) -> Result<()> {
        let values = named::encode(metadata);
        if values.is_empty() {
            return Ok(());
        }
        // SAFETY: the manager is alive, and the values outlive the call.
        unsafe {
            call!(
                self.api(),
                PJRT_AsyncHostToDeviceTransferManager_AddMetadata_Args {
                    transfer_manager: self.handle.ptr(),
                    transfer_metadata: values.as_ptr(),
                    num_metadata: values.len(),
                }
            )
        }
        .map(drop)
    }

    /// Returns one of the manager's buffers, and its size on the device.
    ///
    /// # Safety
    ///
    /// `index` must be that of one of its buffers, and not have been retrieved before.
    pub unsafe fn retrieve(&self, buffer_index: i32, shape: &Shape) -> Result<(Buffer, usize)> {
        let (api, transfer_manager) = (self.api(), self.handle.ptr());
        // SAFETY: the caller's promise. The buffer that comes back is ours.
        unsafe {
            let size = call!(
                api,
                PJRT_AsyncHostToDeviceTransferManager_BufferSize_Args { transfer_manager, buffer_index }
            )?;
            let out = call!(
                api,
                PJRT_AsyncHostToDeviceTransferManager_RetrieveBuffer_Args { transfer_manager, buffer_index }
            )?;
            Ok((
                Buffer::confirmed(&out, out.buffer_out, &self.device, shape)?.with_own_memory(true),
                size.buffer_size,
            ))
        }
    }

    /// # Safety
    ///
    /// The buffer must be neither complete nor failed, and `data` must fit at `offset` and stay valid
    /// until the event is ready. `is_last` makes the buffer readable, so every byte must then be written.
    pub unsafe fn send_bytes(
        &self,
        buffer_index: i32,
        offset: usize,
        data: &[u8],
        is_last: bool,
    ) -> Result<*mut PJRT_Event> {
        // SAFETY: the caller's promise.
        let out = unsafe {
            call!(
                self.api(),
                PJRT_AsyncHostToDeviceTransferManager_TransferData_Args {
                    transfer_manager: self.handle.ptr(),
                    buffer_index,
                    data: data.as_ptr().cast(),
                    offset: offset as i64,
                    transfer_size: data.len() as i64,
                    is_last_transfer: is_last,
                }
            )
        };
        out.map(|out| out.done_with_h2d_transfer).inspect_err(|_| self.note_refusal())
    }

    /// # Safety
    ///
    /// The buffer must be untouched and of this shape, and `data` must be its elements in row-major
    /// order and stay valid until the event is ready.
    pub unsafe fn send_array(
        &self,
        buffer_index: i32,
        shape: &Shape,
        data: &[u8],
    ) -> Result<*mut PJRT_Event> {
        let array = CShape::new(self.api(), shape)?;
        // Without one, the plugin aborts.
        let mut layout = array.layout();
        // SAFETY: the caller's promise, and the shape outlives the call.
        let out = unsafe {
            call!(
                self.api(),
                PJRT_AsyncHostToDeviceTransferManager_TransferLiteral_Args {
                    transfer_manager: self.handle.ptr(),
                    buffer_index,
                    data: data.as_ptr().cast(),
                    shape_dims: array.dims.as_ptr(),
                    shape_num_dims: array.dims.len(),
                    shape_element_type: array.element_type,
                    shape_layout: &raw mut layout,
                }
            )
        };
        out.map(|out| out.done_with_h2d_transfer).inspect_err(|_| self.note_refusal())
    }

    fn note_refusal(&self) {
        self.refused_a_transfer.store(true, Ordering::Relaxed);
    }

    /// # Safety
    ///
    /// The buffer must be neither complete nor failed. The plugin wakes its waiters with the manager
    /// locked, so this must not be a waker.
    pub unsafe fn fail(&self, buffer_index: i32, failure: &Status) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            call!(
                self.api(),
                PJRT_AsyncHostToDeviceTransferManager_SetBufferError_Args {
                    transfer_manager: self.handle.ptr(),
                    buffer_index,
                    error_code: failure.code,
                    error_message: failure.text(),
                    error_message_size: failure.text_size(),
                }
            )
        }
        .map(drop)
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        let (handle, device) = (self.handle, self.device.clone());
        let destroy = move || {
            let fill = |args: &mut DestroyArgs| args.transfer_manager = handle.ptr();
            // SAFETY: we own the manager, and `device` keeps its client alive.
            unsafe { device.client().api().destroy(fill) };
            Counter::Others.add(-1);
        };
        let may_block = callback::is_inside() || *self.refused_a_transfer.get_mut();
        if may_block && !gate::is_forked() { dispatch(destroy) } else { destroy() }
    }
}
