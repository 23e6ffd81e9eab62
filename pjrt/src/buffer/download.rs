//! From a device to the host.

use std::mem::MaybeUninit;

use pjrt_sys::PJRT_Event;

use super::Buffer;
use super::copy::copy;
use super::host::Allocation;
use super::strided::{self, Window};
use crate::element::Plain;
use crate::error::optional;
use crate::event::raw;
use crate::process::gate;
use crate::raw::{Handle, layout::CLayout};
use crate::{Element, ElementType, Error, ErrorKind, Layout, Result, Shape};

/// How the plugin will write an array, and what is left to do then.
pub(super) struct Plan {
    pub shape: Shape,
    /// The order that it comes in and the one that is wanted, if they differ.
    pub reorder: Option<Box<[Window; 2]>>,
}

impl Plan {
    pub(super) fn gather(&self, source: &[u8], target: &mut [MaybeUninit<u8>]) {
        match self.reorder.as_deref() {
            Some([from, to]) => strided::copy(
                self.shape.dims(),
                self.shape.element_type().bytes(),
                (source, from),
                (target, to),
            ),
            None => copy(source, target),
        }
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
        self.view_planned(&self.plan(T::TYPE, None)?)
    }

    /// The plan must be for `T`.
    #[inline]
    pub(super) fn view_planned<T: Plain>(&self, plan: &Plan) -> Result<&[T]> {
        let (start, length) = self.view_elements(plan, align_of::<T>())?;
        // SAFETY: the elements are aligned and pinned for as long as `self`, and any bits are a `T`.
        Ok(unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    fn view_elements(&self, plan: &Plan, alignment: usize) -> Result<(*const u8, usize)> {
        if plan.shape.element_count() == 0 {
            return self.wait().map(|()| (std::ptr::without_provenance(alignment), 0));
        }
        let bytes = if plan.reorder.is_none() { self.in_place()? } else { None };
        let bytes = bytes.filter(|bytes| bytes.as_ptr().addr() % alignment == 0).ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                format!(
                    "{self:?} is not in host memory, or not row-major or in the layout that is asked for"
                ),
            )
            .advise("Copy it with to_vec.")
        })?;
        Ok((bytes.as_ptr(), plan.shape.element_count()))
    }

    pub(super) fn require_type(&self, wanted: ElementType) -> Result<()> {
        if wanted != self.shape().element_type() {
            return Err(Error::invalid(format!("cannot read a buffer of {} as {wanted}", self.shape()))
                .advise("Use the matching Rust type, or to_bytes."));
        }
        Ok(())
    }

    /// Returns the layout in which the plugin will write it, or `None` for row-major.
    pub(crate) fn own_order(&self) -> Result<Option<&Layout>> {
        if self.shape().has_order() { optional(|| self.layout()) } else { Ok(None) }
    }

    /// The CPU plugin ignores a request for another layout and others honour it, so all are asked
    /// for the buffer's own, and we reorder. No `order` means row-major.
    pub(super) fn plan(&self, wanted: ElementType, order: Option<&Layout>) -> Result<Plan> {
        self.require_type(wanted)?;
        order.map_or(Ok(()), |order| order.require_rank_of(self.shape()))?;
        let (shape, own) = (self.static_shape()?.into_owned(), self.own_order()?);
        let windows = || Box::new([own, order].map(|layout| Window::of(&shape, layout)));
        Ok(Plan { reorder: (!Layout::orders_agree(&shape, own, order)).then(windows), shape })
    }

    pub(crate) fn read_new(&self, wanted: ElementType, alignment: usize) -> Result<Allocation> {
        self.read_planned(&self.plan(wanted, None)?, alignment)
    }

    pub(super) fn read_planned(&self, plan: &Plan, alignment: usize) -> Result<Allocation> {
        let memory = Allocation::new(plan.shape.byte_count(), alignment)?;
        // SAFETY: the allocation is ours alone, and a read that succeeds fills it.
        unsafe {
            self.read(plan, contents(&memory))?;
            normalise(plan.shape.element_type(), contents(&memory));
        }
        Ok(memory)
    }

    /// # Safety
    ///
    /// `start` and `length` must be initialised bytes that nothing else uses during the call.
    unsafe fn read_over(&self, wanted: ElementType, start: *mut u8, length: usize) -> Result<()> {
        let plan = self.plan(wanted, None)?;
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

    pub(super) fn read(&self, plan: &Plan, target: &mut [MaybeUninit<u8>]) -> Result<()> {
        if target.is_empty() {
            return self.wait();
        }
        // This saves the plugin's hop to another thread and back.
        if self.client().fast_paths()
            && let Some(source) = self.in_place()?
        {
            plan.gather(source, target);
            return Ok(());
        }
        raw::refuse_to_block_the_plugin()?;
        let staging = plan.reorder.as_ref().map(|_| Allocation::new(target.len(), 1)).transpose()?;
        let landing = staging.as_ref().map_or(target.as_mut_ptr().cast(), Allocation::start);
        // One pass for both calls, so that the wait cannot be refused once the copy has started.
        let _pass = gate::enter()?;
        // SAFETY: the landing place has the shape's size, and outlives the wait.
        unsafe { raw::finish(self.api(), self.start_copy(self.ptr(), plan, landing)?) }?;
        if let Some(staging) = staging {
            // SAFETY: the plugin has filled it.
            plan.gather(unsafe { std::slice::from_raw_parts(staging.start(), staging.len()) }, target);
        }
        Ok(())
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
