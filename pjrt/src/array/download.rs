//! From an array's shards to the host.

use super::window::{self, Window};
use super::{Array, Placement};
use crate::buffer::convert;
use crate::buffer::host::Allocation;
use crate::task::Lane;
use crate::{Buffer, Element, ElementType, Error, ErrorKind, Result, Shape, Task};

impl Array {
    /// Returns the array's shape with the real sizes of any dynamic dimensions, and blocks until those are
    /// known.
    pub fn actual_shape(&self) -> Result<Shape> {
        self.view().actual_shapes().map(|(whole, _)| whole)
    }

    /// Waits for the array, and copies it to a new row-major vector, without any padding. `T` must be its element type.
    ///
    /// If some shard is only in other processes, this fails with [`ErrorKind::Unsupported`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.view().to_vec().map(|(_, elements)| elements)
    }

    /// Waits for the array, and copies its elements to a new vector as native-endian bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.view().to_bytes().map(|(_, bytes)| bytes)
    }

    /// Waits for the array, and converts its elements as [`Buffer::to_f32_vec`] does.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        match self.shape().element_type() {
            ElementType::F32 => self.to_vec(),
            other => convert::to_f32s(other, &self.to_bytes()?),
        }
    }

    /// Waits for the array, and converts its elements as [`Buffer::to_f64_vec`] does.
    pub fn to_f64_vec(&self) -> Result<Vec<f64>> {
        match self.shape().element_type() {
            ElementType::F64 => self.to_vec(),
            other => convert::to_f64s(other, &self.to_bytes()?),
        }
    }

    /// Waits for an array of one element, and returns that element.
    pub fn to_scalar<T: Element>(&self) -> Result<T> {
        let one = (self.actual_shape()?.element_count() == 1).then(|| self.to_vec()).transpose()?;
        one.and_then(|mut elements| elements.pop()).ok_or_else(|| {
            Error::invalid(format!("an array of {} is not one value", self.shape())).advise("Use to_vec.")
        })
    }

    /// Starts downloading the array, and returns a [`Task`] for what [`to_vec`](Self::to_vec) would return.
    pub fn to_vec_async<T: Element>(&self) -> Task<Vec<T>> {
        let array = self.clone();
        Task::queue_after(self.shards().iter().map(Buffer::ready).collect(), Lane::Downloads, move || {
            array.to_vec()
        })
    }

    pub(super) fn view(&self) -> View<'_> {
        View { shape: self.shape(), placement: self.placement(), shards: self.shards().iter().collect() }
    }
}

/// An array whose shards are borrowed.
pub(super) struct View<'a> {
    pub shape: &'a Shape,
    pub placement: &'a Placement,
    pub shards: Vec<&'a Buffer>,
}

impl View<'_> {
    pub fn to_vec<T: Element>(&self) -> Result<(Shape, Vec<T>)> {
        let (shape, memory) = self.read(T::TYPE, align_of::<T>())?;
        // SAFETY: it was allocated for `T`, and is filled with what buffers of that type gave.
        Ok((shape, unsafe { memory.into_vec() }))
    }

    pub fn to_bytes(&self) -> Result<(Shape, Vec<u8>)> {
        let (shape, memory) = self.read(self.shape.element_type(), 1)?;
        // SAFETY: it was allocated for bytes, and all have been written.
        Ok((shape, unsafe { memory.into_vec() }))
    }

    /// Returns the static shapes of the whole array and of each buffer.
    pub fn actual_shapes(&self) -> Result<(Shape, Shape)> {
        if !self.shape.is_dynamic() {
            return Ok((self.shape.clone(), self.placement.shard_shape(self.shape)?));
        }
        let shard = self.shards.first().ok_or_else(|| self.is_elsewhere())?.actual_shape()?;
        for other in &self.shards[1..] {
            let other = other.actual_shape()?;
            if other != shard {
                return Err(Error::invalid(format!(
                    "the array is {shard} on one device and {other} on another"
                ))
                .advise("Pad it to one size in the program."));
            }
        }
        let axes =
            self.placement.unstacked(&shard).into_iter().zip(self.placement.grid()).zip(self.shape.dims());
        let dims: Vec<usize> = axes.map(|((dim, shards), unpadded)| (dim * shards).min(*unpadded)).collect();
        Ok((Shape::new(shard.element_type(), dims)?, shard))
    }

    fn read(&self, wanted: ElementType, alignment: usize) -> Result<(Shape, Allocation)> {
        if wanted != self.shape.element_type() {
            return Err(Error::invalid(format!("cannot read an array of {} as {wanted}", self.shape))
                .advise("Use the matching Rust type, to_f32_vec or to_bytes."));
        }
        let groups = self.placement.local_shards();
        if groups.len() < self.placement.shard_count() {
            return Err(self.is_elsewhere());
        }
        let (whole, _) = self.actual_shapes()?;
        if groups.len() == 1 {
            return Ok((whole, self.shards[0].read_new(wanted, alignment)?));
        }
        let (memory, window) = (Allocation::new(whole.byte_count(), alignment)?, Window::dense(whole.dims()));
        // SAFETY: the allocation is ours alone.
        let target = unsafe { std::slice::from_raw_parts_mut(memory.start().cast(), memory.len()) };
        // Every shard is here, and their ranges cover the array.
        for (number, holders) in groups {
            let ranges = self.placement.ranges(number, whole.dims());
            self.shards[holders[0]].read_window(
                &window::extents(&ranges),
                target,
                &window.at_start_of(&ranges),
            )?;
        }
        Ok((whole, memory))
    }

    pub fn is_elsewhere(&self) -> Error {
        let message = format!(
            "{} is {}, and shards that are needed are in other processes",
            self.shape, self.placement
        );
        Error::new(ErrorKind::Unsupported, message)
            .advise("Read this process's with Array::shards, or move them with a program whose result has the sharding that you need.")
    }
}
