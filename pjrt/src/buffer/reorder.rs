//! Downloads in other orders than row-major, and copies in other layouts.

use std::mem::MaybeUninit;

use super::Buffer;
use super::host::Allocation;
use super::strided::{self, Window};
use crate::element::Plain;
use crate::{Element, ElementType, Error, Layout, Result, Shape};

/// A buffer's elements in host memory, in the order that they have on the device.
pub(crate) struct OnHost<'a> {
    pub shape: Shape,
    pub window: Window,
    memory: Memory<'a>,
}

enum Memory<'a> {
    InPlace(&'a [u8]),
    Downloaded(Allocation),
}

impl OnHost<'_> {
    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::InPlace(bytes) => bytes,
            // SAFETY: the download has filled it.
            Memory::Downloaded(memory) => unsafe { std::slice::from_raw_parts(memory.start(), memory.len()) },
        }
    }
}

impl Buffer {
    /// Waits for the buffer, and copies its elements to a new vector, with the dimensions in a layout's order.
    ///
    /// If that is the buffer's own order, this is one plain copy. The layout's tiles are ignored. It fails as
    /// [`to_vec`](Self::to_vec) does, and if the layout has another rank.
    ///
    /// ```
    /// let matrix = pjrt::Client::cpu()?.buffer(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(matrix.to_vec_with_layout::<i32>(&pjrt::Layout::column_major(2))?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    pub fn to_vec_with_layout<T: Element>(&self, layout: &Layout) -> Result<Vec<T>> {
        let memory = self.read_planned(&self.plan(T::TYPE, Some(layout))?, align_of::<T>())?;
        // SAFETY: the type was checked, and every element has been written and normalised.
        Ok(unsafe { memory.into_vec() })
    }

    /// Waits for the buffer, and borrows its elements as [`view`](Self::view) does, if they lie in a layout's order.
    pub fn view_with_layout<T: Plain>(&self, layout: &Layout) -> Result<&[T]> {
        self.view_planned(&self.plan(T::TYPE, Some(layout))?)
    }

    /// Waits for the buffer, and copies each element to its place in a larger or reordered array. The rest is left alone.
    ///
    /// `offset` is the index of the first element, and `strides` the distance along each dimension, in elements.
    ///
    /// # Errors
    ///
    /// Strides may be negative. If they leave the slice, or one does not step over all the shorter ones, the error is
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) and nothing is written.
    ///
    /// ```
    /// let mut matrix = [0; 6];
    /// pjrt::Client::cpu()?.buffer(&[7, 8], [2])?.read_strided_into(&mut matrix, 1, [3])?;
    /// assert_eq!(matrix, [0, 7, 0, 0, 8, 0]);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    pub fn read_strided_into<T: Element>(
        &self,
        target: &mut [T],
        offset: usize,
        strides: impl AsRef<[isize]>,
    ) -> Result<()> {
        self.require_type(T::TYPE)?;
        // SAFETY: the slice is ours for the call, and gets only whole values of its type.
        let target =
            unsafe { std::slice::from_raw_parts_mut(target.as_mut_ptr().cast(), size_of_val(target)) };
        self.scatter(target, offset, strides.as_ref())
    }

    /// Waits for the buffer, and copies it as [`read_strided_into`](Self::read_strided_into) does, as native-endian bytes.
    /// The offset and the strides still count elements.
    pub fn read_bytes_strided_into(
        &self,
        target: &mut [u8],
        offset: usize,
        strides: impl AsRef<[isize]>,
    ) -> Result<()> {
        // SAFETY: the slice is ours for the call, and gets only initialised bytes.
        self.scatter(unsafe { &mut *(&raw mut *target as *mut [MaybeUninit<u8>]) }, offset, strides.as_ref())
    }

    fn scatter(&self, target: &mut [MaybeUninit<u8>], offset: usize, strides: &[isize]) -> Result<()> {
        let shape = self.static_shape()?;
        let window = Window::within(target.len(), &shape, offset, strides)?;
        if !window.keeps_apart(shape.dims()) {
            return Err(Error::invalid(format!(
                "with strides {strides:?}, the elements of {shape} may share places"
            ))
            .advise("Make each stride at least as long as all that the shorter ones cover."));
        }
        self.read_window(shape.dims(), target, &window)
    }

    /// Waits, and copies the first `dims` elements along each dimension to a window. Even if it fails, it writes only values of its type.
    ///
    /// `dims` may start with dimensions of length 1 that the buffer lacks.
    pub(crate) fn read_window(
        &self,
        dims: &[usize],
        target: &mut [MaybeUninit<u8>],
        to: &Window,
    ) -> Result<()> {
        let (element_type, rank) = (self.shape().element_type(), self.shape().dims().len());
        let (dims, width) = (&dims[dims.len() - rank..], element_type.bytes());
        let to = Window { offset: to.offset, strides: to.strides[to.strides.len() - rank..].into() };
        if dims.contains(&0) {
            return self.wait();
        }
        let plan = self.plan(element_type, self.own_order()?)?;
        let arrival = Window::of(&plan.shape, self.own_order()?);
        if is_plain(element_type) && dims == plan.shape.dims() && to.is_like(&arrival, dims) {
            return self.read(&plan, &mut target[to.offset * width..][..plan.shape.byte_count()]);
        }
        let source = self.on_host()?;
        strided::copy(dims, width, (source.bytes(), &source.window), (target, &to));
        Ok(())
    }

    /// Waits, and gives the elements with at most one copy, and that a plain one.
    pub(crate) fn on_host(&self) -> Result<OnHost<'_>> {
        let (element_type, order) = (self.shape().element_type(), self.own_order()?);
        let plan = self.plan(element_type, order)?;
        let can_stay = is_plain(element_type) && plan.shape.element_count() > 0 && self.client().fast_paths();
        let memory = match can_stay.then(|| self.in_place()).transpose()?.flatten() {
            Some(bytes) => Memory::InPlace(bytes),
            None => Memory::Downloaded(self.read_planned(&plan, 1)?),
        };
        Ok(OnHost { window: Window::of(&plan.shape, order), shape: plan.shape, memory })
    }

    /// Returns whether the buffer's dimensions lie in a layout's order, so that a parameter with that layout takes it.
    pub fn has_layout(&self, layout: &Layout) -> Result<bool> {
        layout.require_rank_of(self.shape())?;
        Ok(Layout::orders_agree(self.shape(), self.own_order()?, Some(layout)))
    }

    /// Waits for the buffer, and copies it through the host to a new one in the same memory, with another layout.
    ///
    /// It fails as an upload with that [`layout`](crate::Upload::layout) does.
    pub fn copy_with_layout(&self, layout: &Layout) -> Result<Buffer> {
        let (source, memory) = (self.on_host()?, self.memory()?);
        let upload = self.client().upload(source.shape.dims()).to(&memory).layout(layout);
        upload.bytes_of(source.shape.element_type()).strides(&source.window.strides).copy(source.bytes())
    }
}

/// Returns whether any bytes are a value of the type, so that none has to be normalised.
fn is_plain(element_type: ElementType) -> bool {
    element_type != ElementType::Pred && element_type.bits() >= 8
}
