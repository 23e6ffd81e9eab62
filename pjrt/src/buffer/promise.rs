//! Buffers that stand for another that is yet to be made, or for a failure.

use std::fmt;
use std::sync::Arc;

use pjrt_sys::{
    PJRT_Buffer, PJRT_Buffer_Destroy_Args, PJRT_Client_CreateErrorBuffer_Args,
    PJRT_Client_FulfillAliasBuffer_Args, PJRT_FulfillAliasBufferCallback,
};

use super::c_shape::CShape;
use super::open_promise::OpenPromise;
use super::{Buffer, Facts, Upload};
use crate::error::optional;
use crate::event::status::Status;
use crate::process::gate;
use crate::raw::Handle;
use crate::stats::Counter;
use crate::{Client, Code, ElementType, Error, ErrorKind, Layout, Memory, Result, Shape};

/// Supplies the contents of the buffer that [`Upload::promise`] made.
///
/// Dropping it fails that buffer with [`Code::CANCELLED`].
///
/// Like a channel's sender, it deadlocks a thread that holds it and waits for the buffer. On the CPU,
/// a run that takes the buffer also holds up the device's later runs, so those cannot fulfil it. On
/// CUDA, starting such a run waits for the buffer.
///
/// ```
/// let client = pjrt::Client::cpu()?;
/// let (later, promise) = client.upload([2]).promise(pjrt::ElementType::S32)?;
/// let download = later.download::<i32>()?;
/// promise.fulfill(client.buffer(&[1, 2], [2])?)?;
/// assert_eq!(download.wait()?, [1, 2]);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[must_use = "dropping it fails the buffer"]
pub struct BufferPromise {
    /// The plugin frees it in the one call that takes it.
    callback: Option<Handle<PJRT_FulfillAliasBufferCallback>>,
    facts: Arc<Facts>,
    memory: Memory,
    layout: Layout,
    _open: OpenPromise,
}

/// The plugin takes this for the buffer's layout on the device, as it is. A TPU's is tiled, and often transposed.
fn default_layout(client: &Client, shape: &Shape) -> Result<Layout> {
    Ok(optional(|| client.default_layout(shape))?.unwrap_or_else(|| Layout::row_major(shape.dims().len())))
}

impl Upload<'_> {
    /// Makes a buffer in the device's default layout that has no memory yet, and a promise to give it another buffer's. It
    /// needs PJRT API 0.77, and elements of at least a byte.
    #[doc(alias = "PJRT_Client_CreateAliasBuffer")]
    pub fn promise(self, element_type: ElementType) -> Result<(Buffer, BufferPromise)> {
        let (shape, to) = self.target(element_type)?;
        let (client, memory) = (to.device.client(), to.named_memory()?);
        let api = client.api();
        api.require::<PJRT_Client_FulfillAliasBuffer_Args>()?;
        api.require::<PJRT_Buffer_Destroy_Args>()?;
        // The C API's layout cannot say that they are packed, so the plugin would get the size wrong.
        if element_type.bits() < 8 {
            return Err(Error::new(ErrorKind::Unsupported, format!("cannot promise a buffer of {shape}"))
                .advise("Use elements of at least a byte."));
        }
        let promised = default_layout(client, &shape)?;
        let array = CShape::with_layout(api, &shape, &promised)?;
        let mut layout = array.layout();
        // SAFETY: the shape, the type and the place have been checked, and `array` outlives the call.
        let out = unsafe {
            call!(
                api,
                PJRT_Client_CreateAliasBuffer_Args {
                    client: client.ptr(),
                    memory: memory.facts().handle.ptr(),
                    shape_dims: array.dims.as_ptr(),
                    shape_num_dims: array.dims.len(),
                    shape_element_type: array.element_type,
                    shape_layout: &raw mut layout,
                }
            )
        }?;
        Counter::Others.add(1);
        let callback = Handle::new(out.fulfill_alias_buffer_cb);
        let mut promise = BufferPromise {
            callback,
            facts: Facts::new(to.device.clone(), shape.clone()),
            memory,
            layout: promised,
            _open: OpenPromise::new(),
        };
        // SAFETY: the plugin just gave us the buffer.
        let buffer = unsafe { Buffer::confirmed(&out, out.alias_buffer, &to.device, &shape) }?;
        api.handle(&out, out.fulfill_alias_buffer_cb)?;
        promise.facts = buffer.facts.clone();
        Ok((buffer.with_own_memory(true), promise))
    }

    /// Makes a buffer that has already failed with this error, so that any work that uses it fails too.
    ///
    /// ```
    /// use pjrt::{Client, Code, ElementType};
    ///
    /// let lost = Client::cpu()?.upload([2]).failed(ElementType::F32, Code::DATA_LOSS, "a bad checksum")?;
    /// assert_eq!(lost.to_vec::<f32>().unwrap_err().code(), Some(Code::DATA_LOSS));
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    #[doc(alias = "PJRT_Client_CreateErrorBuffer")]
    pub fn failed(self, element_type: ElementType, code: Code, message: &str) -> Result<Buffer> {
        let (shape, to) = self.target(element_type)?;
        let client = to.device.client();
        let api = client.api();
        if !api.has::<PJRT_Client_CreateErrorBuffer_Args>() {
            let (buffer, promise) = self.promise(element_type)?;
            return promise.fail(code, message).map(|()| buffer);
        }
        api.require::<PJRT_Buffer_Destroy_Args>()?;
        let (array, failure) = (
            CShape::with_layout(api, &shape, &default_layout(client, &shape)?)?,
            Status::failure(code, message),
        );
        let mut layout = array.layout();
        // SAFETY: the shape, the type and the place have been checked, and the buffer is then ours.
        unsafe {
            let out = call!(
                api,
                PJRT_Client_CreateErrorBuffer_Args {
                    client: client.ptr(),
                    error_code: failure.code,
                    error_message: failure.text(),
                    error_message_size: failure.text_size(),
                    shape_dims: array.dims.as_ptr(),
                    shape_num_dims: array.dims.len(),
                    shape_element_type: array.element_type,
                    shape_layout: &raw mut layout,
                    memory: to.named_memory()?.facts().handle.ptr(),
                }
            )?;
            Buffer::confirmed(&out, out.buffer, &to.device, &shape)
        }
    }
}

impl BufferPromise {
    /// Waits for `buffer`, which must have the promised shape and memory, and moves its contents into the
    /// promised buffer.
    ///
    /// If this fails, so does the promised buffer.
    ///
    /// It is first copied through the host if it has another layout, is still being read, has been held back,
    /// or lies in memory that was lent to the plugin.
    #[doc(alias = "PJRT_Client_FulfillAliasBuffer")]
    pub fn fulfill(mut self, buffer: Buffer) -> Result<()> {
        match self.prepare(buffer) {
            // SAFETY: `prepare` has checked it, and it is only destroyed after this.
            Ok(buffer) => unsafe { self.settle(buffer.ptr(), &Status::OK) },
            Err(error) => {
                drop(self.reject(&Status::of_error(&error)));
                Err(error)
            }
        }
    }

    /// Fails the promised buffer, and so any work that uses it, with this error.
    pub fn fail(mut self, code: Code, message: &str) -> Result<()> {
        self.reject(&Status::failure(code, message))
    }

    fn prepare(&self, mut buffer: Buffer) -> Result<Buffer> {
        let Facts { shape, device, .. } = &*self.facts;
        if Arc::ptr_eq(&buffer.facts, &self.facts) {
            return Err(Error::invalid("a buffer cannot fulfil its own promise").advise("Give another."));
        }
        if (buffer.shape(), buffer.device()) != (shape, device) || buffer.memory()? != self.memory {
            let (kind, id) = (self.memory.kind(), device.id());
            return Err(Error::invalid(format!(
                "{buffer:?} cannot fulfil a promise of {shape} in the {kind} memory of device {id}"
            ))
            .advise("Give that shape, from the same client. Buffer::copy_to moves a buffer."));
        }
        // Otherwise it could depend on the promised buffer, and nothing would be left to end that.
        buffer.wait()?;
        let in_order = optional(|| buffer.layout())?.is_none_or(|layout| *layout == self.layout);
        if !in_order || !buffer.owns_memory() || buffer.is_being_read() || shape.may_be_token() {
            return buffer.copy_through_host((&self.memory).into(), shape);
        }
        buffer.unpin();
        Ok(buffer)
    }

    pub(super) fn reject(&mut self, failure: &Status) -> Result<()> {
        // SAFETY: a failure takes no buffer.
        match unsafe { self.settle(std::ptr::null_mut(), failure) } {
            // The plugin gives our own error back.
            Err(error) if error.code() == Some(Code(failure.code.0)) => Ok(()),
            other => other,
        }
    }

    /// # Safety
    ///
    /// If `status` is OK, `buffer` must be like the promised one, with memory of its own and no
    /// external reference, and may only be destroyed afterwards.
    unsafe fn settle(&mut self, buffer: *mut PJRT_Buffer, status: &Status) -> Result<()> {
        let Some(callback) = self.callback.take() else { return Ok(()) };
        let client = self.memory.client();
        // SAFETY: the caller's promise, and the callback is used only this once.
        unsafe {
            call!(
                client.api(),
                PJRT_Client_FulfillAliasBuffer_Args {
                    client: client.ptr(),
                    buffer,
                    status_code: status.code,
                    error_message: status.text(),
                    error_message_size: status.text_size(),
                    fulfill_alias_buffer_cb: callback.ptr(),
                }
            )
        }
        .map(drop)
    }
}

impl Drop for BufferPromise {
    fn drop(&mut self) {
        if self.callback.is_some()
            && let Some(_pass) = gate::try_enter()
        {
            drop(self.reject(&Status::failure(Code::CANCELLED, "the buffer's promise was dropped")));
        }
        Counter::Others.add(-1);
    }
}

impl fmt::Debug for BufferPromise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BufferPromise({} on device {})", self.facts.shape, self.facts.device.id())
    }
}
