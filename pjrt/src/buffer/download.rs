//! From a device to the host, always in row-major order.

use std::mem::MaybeUninit;

use pjrt_sys::PJRT_Event;

use super::Buffer;
use super::copy::copy;
use super::host::Allocation;
use super::strided::Strided;
use crate::element::{self, Plain};
use crate::error::optional;
use crate::event::raw;
use crate::process::gate;
use crate::raw::{Handle, layout::CLayout};
use crate::{Element, ElementType, Error, ErrorKind, Layout, Result, Shape};

/// How the plugin will write an array, and what is left to do then.
pub(super) struct Plan {
    pub shape: Shape,
    /// The layout that it comes in, unless that is row-major.
    pub reorder: Option<Layout>,
}

impl Plan {
    pub(super) fn gather(&self, source: &[u8], target: &mut [MaybeUninit<u8>]) -> Result<()> {
        match &self.reorder {
            Some(layout) => {
                let strides = self.shape.strides(layout.minor_to_major().iter().copied());
                Strided::new(source, &self.shape, 0, &strides)?.gather(target);
            }
            None => copy(source, target),
        }
        Ok(())
    }
}

/// Makes each element one that its Rust type can hold.
///
/// # Safety
///
/// `bytes` must be initialised.
pub(super) unsafe fn normalise(element_type: ElementType, bytes: &mut [MaybeUninit<u8>]) {
    // SAFETY: the caller's promise.
    let bytes = unsafe { &mut *(&raw mut *bytes as *mut [u8]) };
    match element_type.bits() {
        _ if element_type == ElementType::Pred => {
            bytes.iter_mut().for_each(|byte| *byte = (*byte != 0).into())
        }
        bits @ ..8 => bytes.iter_mut().for_each(|byte| *byte &= (1 << bits) - 1),
        _ => {}
    }
}

/// # Safety
///
/// Nothing else may use the allocation during `'a`.
pub(super) unsafe fn contents<'a>(memory: &Allocation) -> &'a mut [MaybeUninit<u8>] {
    // SAFETY: the allocation has this length, and the caller vouches for the rest.
    unsafe { std::slice::from_raw_parts_mut(memory.start().cast(), memory.len()) }
}

impl Buffer {
    /// Waits for the buffer, and copies its elements to a new row-major vector.
    ///
    /// It fails if the work that produces the buffer has failed, if `T` is not the element type, or if the
    /// vector cannot be allocated.
    #[inline]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        // SAFETY: the type was checked, and every element has been written and normalised.
        self.read_new(T::TYPE, align_of::<T>()).map(|memory| unsafe { memory.into_vec() })
    }

    /// Waits for the buffer, and copies its elements to a new vector as native-endian bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        // SAFETY: every byte has been written.
        self.read_new(self.shape().element_type(), 1).map(|memory| unsafe { memory.into_vec() })
    }

    /// Waits for the buffer, and converts its elements to the nearest `f32`. They may be of any type but a
    /// complex one, and booleans become 0 and 1.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        match self.shape().element_type() {
            ElementType::F32 => self.to_vec(),
            other => element::to_f32s(other, &self.to_bytes()?),
        }
    }

    /// Waits for the buffer, and converts its elements to `f64`, which is exact for every real type but the
    /// 64-bit integers.
    pub fn to_f64_vec(&self) -> Result<Vec<f64>> {
        match self.shape().element_type() {
            ElementType::F64 => self.to_vec(),
            other => element::to_f64s(other, &self.to_bytes()?),
        }
    }

    /// Waits for a buffer of one element, and returns that element.
    #[inline]
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        // SAFETY: zero is a value of every element type.
        let mut value = [unsafe { std::mem::zeroed() }];
        self.read_into(&mut value).map(|()| value[0])
    }

    /// Waits for the buffer, and copies its elements into a slice of exactly their number.
    #[inline]
    pub fn read_into<T: Element>(&self, target: &mut [T]) -> Result<()> {
        // SAFETY: the slice is ours for the call, and holds values of the type.
        unsafe { self.read_over(T::TYPE, target.as_mut_ptr().cast(), size_of_val(target)) }
    }

    /// Waits for the buffer, and copies its elements into a slice as native-endian bytes.
    pub fn read_bytes_into(&self, target: &mut [u8]) -> Result<()> {
        // SAFETY: the slice is ours for the call, and any bytes may be left in it.
        unsafe { self.read_over(self.shape().element_type(), target.as_mut_ptr(), target.len()) }
    }

    /// Waits for the buffer, and borrows its elements without a copy.
    ///
    /// That takes a row-major buffer in host memory, as on the CPU; for any other this fails with
    /// [`ErrorKind::Unsupported`].
    ///
    /// The buffer cannot be dropped or donated while it is viewed, and `bool` cannot be viewed:
    ///
    /// ```compile_fail,E0505
    /// # fn example(buffer: pjrt::Buffer) -> pjrt::Result<f32> {
    /// let view = buffer.view::<f32>()?;
    /// drop(buffer);
    /// Ok(view[0])
    /// # }
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # fn example(buffer: pjrt::Buffer) {
    /// buffer.view::<bool>();
    /// # }
    /// ```
    #[inline]
    #[doc(alias = "PJRT_Buffer_IsOnCpu")]
    pub fn view<T: Plain>(&self) -> Result<&[T]> {
        let (start, length) = self.view_elements(T::TYPE, align_of::<T>())?;
        // SAFETY: the elements are aligned and pinned for as long as `self`, and any bits are a `T`.
        Ok(unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// [`view`](Self::view) in any order of dimensions, with the actual shape and the layout.
    #[cfg(feature = "ndarray-0_17")]
    pub(crate) fn view_as_it_lies<T: Plain>(&self) -> Result<(&[T], Shape, Layout)> {
        let mut plan = self.plan(T::TYPE)?;
        let layout = plan.reorder.take().unwrap_or_else(|| Layout::row_major(plan.shape.dims().len()));
        let (start, length) = self.view_planned(&plan, align_of::<T>())?;
        // SAFETY: as in `view`.
        Ok((unsafe { std::slice::from_raw_parts(start.cast(), length) }, plan.shape, layout))
    }

    fn view_elements(&self, wanted: ElementType, alignment: usize) -> Result<(*const u8, usize)> {
        self.view_planned(&self.plan(wanted)?, alignment)
    }

    fn view_planned(&self, plan: &Plan, alignment: usize) -> Result<(*const u8, usize)> {
        if plan.shape.element_count() == 0 {
            return self.wait().map(|()| (std::ptr::without_provenance(alignment), 0));
        }
        let bytes = if plan.reorder.is_none() { self.in_place()? } else { None };
        let bytes = bytes.filter(|bytes| bytes.as_ptr().addr() % alignment == 0).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("{self:?} is not a row-major array in host memory"))
                .advise("Copy it with to_vec.")
        })?;
        Ok((bytes.as_ptr(), plan.shape.element_count()))
    }

    /// The CPU plugin ignores a request for another layout and others honour it, so all are asked
    /// for the buffer's own, and we reorder.
    pub(super) fn plan(&self, wanted: ElementType) -> Result<Plan> {
        if wanted != self.shape().element_type() {
            return Err(Error::invalid(format!("cannot read a buffer of {} as {wanted}", self.shape()))
                .advise("Use the matching Rust type, or to_bytes."));
        }
        let shape = self.static_shape()?.into_owned();
        let layout = if shape.has_order() { optional(|| self.layout())? } else { None };
        Ok(Plan { reorder: layout.filter(|layout| !layout.is_row_major(&shape)).cloned(), shape })
    }

    pub(crate) fn read_new(&self, wanted: ElementType, alignment: usize) -> Result<Allocation> {
        let plan = self.plan(wanted)?;
        let memory = Allocation::new(plan.shape.byte_count(), alignment)?;
        // SAFETY: the allocation is ours alone, and a read that succeeds fills it.
        unsafe {
            self.read(&plan, contents(&memory))?;
            normalise(wanted, contents(&memory));
        }
        Ok(memory)
    }

    /// # Safety
    ///
    /// `start` and `length` must be initialised bytes that nothing else uses during the call.
    unsafe fn read_over(&self, wanted: ElementType, start: *mut u8, length: usize) -> Result<()> {
        let plan = self.plan(wanted)?;
        if length != plan.shape.byte_count() {
            let message = format!(
                "a buffer of {} has {} bytes, and the slice has {length}",
                plan.shape,
                plan.shape.byte_count()
            );
            return Err(Error::invalid(message).advise("Give a slice of exactly its size."));
        }
        /// Runs after a failure or a panic too, since part of the slice may have been written.
        struct Target<'a>(&'a mut [MaybeUninit<u8>], ElementType);
        impl Drop for Target<'_> {
            fn drop(&mut self) {
                // SAFETY: the bytes were initialised before, and only bytes have been written since.
                unsafe { normalise(self.1, self.0) }
            }
        }
        // SAFETY: the caller's promise.
        let target = Target(unsafe { std::slice::from_raw_parts_mut(start.cast(), length) }, wanted);
        self.read(&plan, target.0)
    }

    fn read(&self, plan: &Plan, target: &mut [MaybeUninit<u8>]) -> Result<()> {
        if target.is_empty() {
            return self.wait();
        }
        // This saves the plugin's hop to another thread and back.
        if self.client().fast_paths()
            && let Some(source) = self.in_place()?
        {
            return plan.gather(source, target);
        }
        raw::refuse_to_block_the_plugin()?;
        let staging = plan.reorder.as_ref().map(|_| Allocation::new(target.len(), 1)).transpose()?;
        let landing = staging.as_ref().map_or(target.as_mut_ptr().cast(), Allocation::start);
        // One pass for both calls, so that the wait cannot be refused once the copy has started.
        let _pass = gate::enter()?;
        // SAFETY: the landing place has the shape's size, and outlives the wait.
        unsafe { raw::finish(self.api(), self.start_copy(self.ptr(), plan, landing)?) }?;
        staging.map_or(Ok(()), |staging| {
            // SAFETY: the plugin has filled it.
            plan.gather(unsafe { std::slice::from_raw_parts(staging.start(), staging.len()) }, target)
        })
    }

    /// # Safety
    ///
    /// `source` must be the buffer's handle. `landing` must have the shape's size, and be left alone until the event is ready.
    pub(super) unsafe fn start_copy(
        &self,
        source: *mut pjrt_sys::PJRT_Buffer,
        plan: &Plan,
        landing: *mut u8,
    ) -> Result<Handle<PJRT_Event>> {
        raw::require_events(self.api())?;
        // A plugin that cannot say what its layout is can still be asked for ours.
        let row_major = CLayout::row_major(plan.shape.dims().len());
        let mut layout = row_major.describe();
        let unknown = plan.shape.has_order() && self.facts.layout.get().is_none();
        // SAFETY: the buffer is alive, the layout outlives the call, and the caller vouches for `landing`.
        let out = unsafe {
            call!(
                self.api(),
                PJRT_Buffer_ToHostBuffer_Args {
                    src: source,
                    host_layout: if unknown { &raw mut layout } else { std::ptr::null_mut() },
                    dst: landing.cast(),
                    dst_size: plan.shape.byte_count(),
                }
            )
        }?;
        self.api().handle(&out, out.event)
    }
}
