//! Hands a buffer's memory on to a new one, of another type or with another thing to wait for.

use std::ffi::c_void;

use pjrt_sys::{
    Function, PJRT_Buffer, PJRT_Buffer_Bitcast_Args, PJRT_Buffer_DonateWithControlDependency_Args,
    PJRT_Buffer_DonateWithControlDependency_Callback_Args as CallbackArgs,
};

use super::Buffer;
use super::c_shape::CShape;
use super::open_promise::OpenPromise;
use crate::error::optional;
use crate::event::status::Status;
use crate::process::gate;
use crate::{Client, Code, ElementType, Error, ErrorKind, Event, Result, Shape};

impl Buffer {
    /// Consumes the buffer, and reinterprets its row-major bytes as an array of another type or other
    /// dimensions, of the same size.
    ///
    /// Elements of under a byte can only become others of the same width. Bytes that become booleans are made
    /// 0 or 1, through the host.
    ///
    /// With PJRT API 0.98, a plain row-major buffer keeps its memory, and this does not wait. Any
    /// other goes through the host. It is consumed even if this fails.
    ///
    /// ```
    /// let one = pjrt::Client::cpu()?.scalar(1.0_f32)?;
    /// assert_eq!(one.bitcast(pjrt::ElementType::U32, [1])?.to_vec::<u32>()?, [0x3f80_0000]);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    #[doc(alias = "PJRT_Buffer_Bitcast")]
    pub fn bitcast(self, element_type: ElementType, dims: impl AsRef<[usize]>) -> Result<Buffer> {
        self.bitcast_to(&Shape::new(element_type, dims.as_ref())?)
    }

    fn bitcast_to(mut self, shape: &Shape) -> Result<Buffer> {
        let api = self.api();
        let from = if self.shape().is_dynamic() { self.actual_shape()? } else { self.shape().clone() };
        let size = |shape: &Shape| (shape.byte_count(), shape.element_type().bits().min(8));
        if size(&from) != size(shape) {
            return Err(Error::invalid(format!("cannot read {from} as {shape}, which has another size"))
                .advise("Keep the number of bytes, and the width of elements that are under a byte."));
        }
        let in_place =
            api.has::<PJRT_Buffer_Bitcast_Args>() && shape.byte_count() > 0 && !self.shape().is_dynamic();
        let makes_booleans =
            shape.element_type() == ElementType::Pred && from.element_type() != ElementType::Pred;
        if !in_place || makes_booleans || !self.extent()?.dense {
            return self.copy_through_host((&self.memory()?).into(), shape);
        }
        let array = CShape::new(api, shape)?;
        // The device's default for the new shape could be another order.
        let mut layout = array.layout();
        self.unpin();
        // SAFETY: the shape was checked. The buffer has no external reference, and is only destroyed
        // after this.
        unsafe {
            let out = call!(
                api,
                PJRT_Buffer_Bitcast_Args {
                    buffer: self.ptr(),
                    element_type: array.element_type,
                    dims: array.dims.as_ptr(),
                    num_dims: array.dims.len(),
                    device_layout: &raw mut layout,
                }
            )?;
            self.succeeded_by(&out, out.out_buffer, shape)
        }
    }

    /// Returns a buffer with the same contents, which is not ready until `event` has ended too, and fails if
    /// the event does.
    ///
    /// It does not wait, and the buffer is consumed even if this fails.
    ///
    /// Before PJRT API 0.88 this makes a [`BufferPromise`](crate::BufferPromise), and has its limits.
    ///
    /// ```
    /// let client = pjrt::Client::cpu()?;
    /// let (first, second) = (client.scalar(1)?, client.scalar(2)?);
    /// assert_eq!(second.after(first.ready()?)?.to_scalar::<i32>()?, 2);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    #[doc(alias = "PJRT_Buffer_DonateWithControlDependency")]
    pub fn after(mut self, event: Event) -> Result<Buffer> {
        let api = self.api();
        if !api.has::<PJRT_Buffer_DonateWithControlDependency_Args>() {
            return self.promise_after(event);
        }
        self.unpin();
        // SAFETY: the buffer has no external reference, and is only destroyed after this.
        let out = unsafe { call!(api, PJRT_Buffer_DonateWithControlDependency_Args { buffer: self.ptr() }) }?;
        let mut dependency = Dependency {
            callback: out.dependency_ready_callback,
            data: out.callback_data,
            _client: self.client().clone(),
            _open: OpenPromise::new(),
        };
        let shape = self.shape().clone();
        // SAFETY: the plugin just gave us the buffer.
        let held_back = unsafe { self.succeeded_by(&out, out.out_buffer, &shape) }?;
        if dependency.callback.is_none() {
            return Err(api.misbehaved("PJRT_Buffer_DonateWithControlDependency", "no callback"));
        }
        event.then(move |outcome| dependency.end(&Status::of(&outcome)));
        // It now has two events, and the CUDA plugin fulfils a promise only with a buffer that has one.
        Ok(held_back.with_own_memory(false).with_settled(false))
    }

    fn promise_after(self, event: Event) -> Result<Buffer> {
        let shape = self.shape();
        let layout = if shape.has_order() { optional(|| self.layout())? } else { None };
        if shape.is_dynamic() || layout.is_some_and(|layout| !layout.is_row_major(shape)) {
            let message = format!("this plugin cannot hold back {self:?}, which is dynamic or not row-major");
            return Err(
                Error::new(ErrorKind::Unsupported, message).advise("Use a plugin of PJRT API 0.88 or later.")
            );
        }
        let (memory, produced) = (self.memory()?, self.ready()?);
        let (held_back, mut promise) =
            self.client().upload(shape.dims()).to(&memory).promise(shape.element_type())?;
        // A failure of either call reaches the new buffer, and nobody else is there to tell.
        event.then(move |outcome| match outcome {
            // So that `fulfill` does not keep one of our threads waiting.
            Ok(()) => produced.then(move |_| drop(promise.fulfill(self))),
            Err(error) => drop(promise.reject(&Status::of_error(&error))),
        });
        Ok(held_back)
    }

    /// # Safety
    ///
    /// The function of `args` must have just donated `self` to `heir`, which the caller gives up.
    unsafe fn succeeded_by<F: Function>(
        mut self,
        args: &F,
        heir: *mut PJRT_Buffer,
        shape: &Shape,
    ) -> Result<Buffer> {
        if heir == self.ptr() {
            return Err(self.api().misbehaved(F::NAME, "the buffer that it was given"));
        }
        // SAFETY: the caller's promise.
        let mut heir = unsafe { Buffer::confirmed(args, heir, self.device(), shape) }?;
        heir.inherit_readers(&mut self);
        // A run prepares only the arguments that are not settled.
        let is_settled = self.is_settled() && !heir.has_inherited_readers;
        Ok(heir.with_producer_of(&self).with_own_memory(self.owns_memory).with_settled(is_settled))
    }
}

/// The extra work that a buffer waits for, besides its contents.
struct Dependency {
    callback: Option<unsafe extern "C" fn(*mut CallbackArgs)>,
    data: *mut c_void,
    _client: Client,
    _open: OpenPromise,
}

// SAFETY: `data` is only handed back to the plugin, which takes it on any thread.
unsafe impl Send for Dependency {}

impl Dependency {
    fn end(&mut self, status: &Status) {
        let (Some(callback), Some(_pass)) = (self.callback.take(), gate::try_enter()) else { return };
        let mut args = CallbackArgs::new();
        (args.callback_data, args.error_code) = (self.data, status.code);
        (args.error_message, args.error_message_size) = (status.text(), status.text_size());
        // SAFETY: the plugin gave this pair, its client is alive, and it is called once.
        drop(unsafe { crate::raw::exception::catching(callback, &raw mut args) });
    }
}

impl Drop for Dependency {
    fn drop(&mut self) {
        if self.callback.is_some() {
            self.end(&Status::failure(Code::CANCELLED, "the buffer could not be held back"));
        }
    }
}
