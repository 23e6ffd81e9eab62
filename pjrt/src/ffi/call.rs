//! One call of a handler.

use std::any::{Any, type_name};
use std::ffi::c_void;
use std::fmt;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use pjrt_sys::{XLA_FFI_ArgType, XLA_FFI_Attrs, XLA_FFI_CallFrame, XLA_FFI_InvokeContext, XLA_FFI_RetType};

use super::arrays::{self, Array, Arrays, Role};
use super::run::Run;
use super::xla::Xla;
use super::{Attribute, Dictionary, InPlace, Input, Output, list, malformed};
use crate::element::Plain;
use crate::{ElementType, Error, ErrorKind, Layout, Result, Shape};

/// One call of a [handler](super::Handler): its attributes, its run's data, and its arrays by number.
/// Tokens are left out of the numbering.
///
/// ```
/// // It adds up any number of operands.
/// fn sum(call: &pjrt::ffi::Call) -> pjrt::ffi::Result {
///     let mut total = call.output::<f32>(0)?;
///     for index in 0..call.input_shapes().len() {
///         total.iter_mut().zip(call.input::<f32>(index)?.iter()).for_each(|(total, x)| *total += x);
///     }
///     Ok(())
/// }
/// pjrt::Plugin::load("cpu")?.register_handler("sum", sum)?;
/// # Ok::<(), pjrt::Error>(())
/// ```
// It is only ever lent, so nothing that borrows from it outlives the frame that it points into.
pub struct Call {
    operands: Arrays,
    results: Arrays,
    attributes: XLA_FFI_Attrs,
    on_host: bool,
    xla: Xla,
    context: *mut XLA_FFI_InvokeContext,
    run: Option<*const Run>,
}

impl Call {
    /// # Safety
    ///
    /// The frame and `run` must outlive the result. If `on_host`, its buffers must be host memory.
    pub(super) unsafe fn new(
        frame: *const XLA_FFI_CallFrame,
        xla: Xla,
        on_host: bool,
        run: Option<&Run>,
    ) -> Result<Self> {
        // SAFETY: the frame has these fields in every version, and owns the lists.
        let (operands, results, attributes, context) = unsafe {
            let (args, rets) = ((*frame).args, (*frame).rets);
            let (arg_count, ret_count) = (args.size as usize, rets.size as usize);
            if list(args.types, arg_count)?
                .iter()
                .any(|kind| *kind != XLA_FFI_ArgType::XLA_FFI_ArgType_BUFFER)
                || list(rets.types, ret_count)?
                    .iter()
                    .any(|kind| *kind != XLA_FFI_RetType::XLA_FFI_RetType_BUFFER)
            {
                return Err(malformed("an operand or a result that is not a buffer"));
            }
            (
                arrays::read(list(args.args, arg_count)?, Role::Operand)?,
                arrays::read(list(rets.rets, ret_count)?, Role::Result)?,
                (*frame).attrs,
                (*frame).ctx,
            )
        };
        if on_host {
            operands.iter().chain(&results).try_for_each(Array::check_for_host)?;
        }
        Ok(Self { operands, results, attributes, on_host, xla, context, run: run.map(std::ptr::from_ref) })
    }

    /// Returns the entry of the call's `backend_config` with this name. [`Attribute`] lists the types.
    pub fn attribute<'a, T: Attribute<'a>>(&'a self, name: &str) -> Result<T> {
        self.attributes()?.get(name)
    }

    /// Returns the call's whole `backend_config`.
    pub fn attributes(&self) -> Result<Dictionary<'_>> {
        // SAFETY: they are the frame's, which outlives `self`.
        unsafe { Dictionary::new(&self.attributes) }
    }

    /// Returns the value of this type that the run was given with
    /// [`RunOptions::data`](crate::RunOptions::data).
    pub fn data<T: Any + Send + Sync>(&self) -> Result<&T> {
        // SAFETY: the run outlives `self`.
        let all = self.run.map_or(&[][..], |run| unsafe { &(*run).hooks.data });
        all.iter().find_map(|data| data.downcast_ref()).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("the run has no data of the type {}", type_name::<T>()))
                .advise("Give it with RunOptions::data.")
        })
    }

    /// Returns the ordinal, within this process, of the device that is making the call.
    pub fn device_ordinal(&self) -> Result<i32> {
        // SAFETY: the call is under way.
        unsafe { self.xla.device_ordinal(self.context) }
    }

    /// Returns the shape of each operand.
    pub fn input_shapes(&self) -> impl ExactSizeIterator<Item = &Shape> {
        self.operands.iter().map(Array::shape)
    }

    /// Returns the shape of each result.
    pub fn output_shapes(&self) -> impl ExactSizeIterator<Item = &Shape> {
        self.results.iter().map(Array::shape)
    }

    /// Returns the order of the elements of the operand at `index`. It is row-major unless the call has `operand_layouts`.
    pub fn input_layout(&self, index: usize) -> Result<Layout> {
        self.layout(self.array(Role::Operand, index, self.on_host)?, index)
    }

    /// Returns the order of the elements of the result at `index`. It is row-major unless the call has `result_layouts`.
    pub fn output_layout(&self, index: usize) -> Result<Layout> {
        self.layout(self.array(Role::Result, index, self.on_host)?, self.operands.len() + index)
    }

    /// XLA tells a handler no layouts, so the reader lists them in an attribute.
    fn layout(&self, array: &Array, position: usize) -> Result<Layout> {
        match self.attribute::<Option<&str>>(pjrt_stablehlo::LAYOUTS_ATTRIBUTE)? {
            Some(all) => {
                format!("{{{}}}", all.split(';').nth(position).ok_or_else(|| malformed("too few layouts"))?)
                    .parse()
            }
            None => Ok(Layout::row_major(array.shape().dims().len())),
        }
    }

    /// Borrows the operand at `index`. It is refused if a result that shares its memory has been taken.
    pub fn input<T: Plain>(&self, index: usize) -> Result<Input<'_, T>> {
        let (array, start) = self.lend(Role::Operand, index, element::<T>())?;
        // SAFETY: it is host memory of this type, initialised, and no mutable slice overlaps it.
        let elements = unsafe { from_raw_parts(start.cast(), array.shape().element_count()) };
        Ok(Input { elements, array: &array.described })
    }

    /// Borrows the result at `index`, filled with zeros.
    ///
    /// It is refused if it, or anything that shares its memory, has been taken. One that is never taken is
    /// zeros too, or else the operand that it is aliased to.
    pub fn output<T: Plain>(&self, index: usize) -> Result<Output<'_, T>> {
        let (array, start) = self.lend(Role::Result, index, element::<T>())?;
        // SAFETY: it is host memory of this type that no other slice overlaps, and zero is a `T`.
        let elements = unsafe {
            start.write_bytes(0, array.shape().byte_count());
            from_raw_parts_mut(start.cast(), array.shape().element_count())
        };
        Ok(Output { elements, array: &array.described })
    }

    /// Borrows a result, filled with an operand of the same shape.
    pub fn in_place<T: Plain>(&self, input: usize, output: usize) -> Result<InPlace<'_, T>> {
        let (array, start) = self.lend_in_place(input, output, element::<T>())?;
        // SAFETY: it is host memory of this type, initialised, and no other slice overlaps it.
        let elements = unsafe { from_raw_parts_mut(start.cast(), array.shape().element_count()) };
        Ok(InPlace { elements, array: &array.described })
    }

    /// Returns the device address of an operand, for a [device's
    /// handler](crate::Client::register_device_handler).
    pub fn input_pointer(&self, index: usize) -> Result<*const c_void> {
        Ok(self.array(Role::Operand, index, false)?.start.cast())
    }

    /// Returns the device address of a result, for a device's handler.
    pub fn output_pointer(&self, index: usize) -> Result<*mut c_void> {
        Ok(self.array(Role::Result, index, false)?.start.cast())
    }

    /// Returns the stream, such as a `CUstream`, on which a device's handler should queue its work.
    ///
    /// The CPU has none.
    pub fn stream(&self) -> Result<isize> {
        // SAFETY: the call is under way.
        unsafe { call!(self.xla, XLA_FFI_Stream_Get_Args { ctx: self.context }) }
            .map(|out| out.stream.expose_provenance() as isize)
    }

    fn array(&self, role: Role, index: usize, as_slice: bool) -> Result<&Array> {
        let all = if role == Role::Operand { &self.operands } else { &self.results };
        let name = || arrays::name(role, index);
        match (self.on_host, as_slice) {
            (true, false) => {
                Err(Error::invalid(format!("{} is not on a device", name())).advise("Take it as a slice."))
            }
            (false, true) => Err(Error::invalid(format!("{} is on a device, and cannot be a slice", name()))
                .advise("Use input_pointer and output_pointer.")),
            _ => all.get(index).ok_or_else(|| {
                Error::invalid(format!("the handler takes {}, and there are {}", name(), all.len()))
                    .advise("Make the handler match the program's call.")
            }),
        }
    }

    fn lend(&self, role: Role, index: usize, element: (ElementType, usize)) -> Result<(&Array, *mut u8)> {
        let array = self.array(role, index, true)?;
        Ok((array, array.lend(element, self.operands.iter().chain(&self.results))?))
    }

    fn lend_in_place(
        &self,
        input: usize,
        output: usize,
        element: (ElementType, usize),
    ) -> Result<(&Array, *mut u8)> {
        let (operand, result) =
            (self.array(Role::Operand, input, true)?, self.array(Role::Result, output, true)?);
        if operand.shape() != result.shape() {
            return Err(result.described.mismatch(&format!("it in place of {}", operand.shape())));
        }
        if operand.start == result.start {
            return self.lend(Role::Result, output, element);
        }
        let (_, source) = self.lend(Role::Operand, input, element)?;
        let (_, target) = self.lend(Role::Result, output, element)?;
        // SAFETY: both have this shape, and lending has shown that they do not overlap.
        unsafe { target.copy_from_nonoverlapping(source, result.shape().byte_count()) };
        Ok((result, target))
    }
}

fn element<T: Plain>() -> (ElementType, usize) {
    (T::TYPE, align_of::<T>())
}

impl Xla {
    /// # Safety
    ///
    /// `context` must be that of a call that is under way.
    pub(super) unsafe fn device_ordinal(&self, context: *mut XLA_FFI_InvokeContext) -> Result<i32> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, XLA_FFI_DeviceOrdinal_Get_Args { ctx: context }) }.map(|out| out.device_ordinal)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        for result in self.results.iter().filter(|_| self.on_host) {
            // SAFETY: `new` checked it, and every slice borrowed `self`.
            unsafe { result.settle(&self.operands) };
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("inputs", &self.input_shapes().collect::<Vec<_>>())
            .field("outputs", &self.output_shapes().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
