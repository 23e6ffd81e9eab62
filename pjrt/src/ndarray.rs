//! The arrays of the ndarray crate.
//!
//! No name here mentions its version, so that a later one can be added beside this.

use ::ndarray::{Array, ArrayBase, ArrayRef, ArrayView, Data, Dimension, ShapeBuilder};

use crate::buffer::Scattered;
use crate::element::Plain;
use crate::{Buffer, Client, Element, Error, Layout, Place, Result, Shape};

mod sealed {
    use super::{Buffer, Client, Place, Result};

    pub trait Sealed {
        fn copy_to_buffer(&self, client: &Client, place: Option<Place<'_>>) -> Result<Buffer>;
    }
}

/// An array or view of the ndarray crate that can be uploaded. It is sealed.
///
/// The way back is `TryFrom<&Buffer>`, which downloads to an `Array`, or borrows an `ArrayView`.
///
/// ```
/// use ndarray::{Array2, ArrayView2, array, s};
///
/// let client = pjrt::Client::cpu()?;
/// let matrix = array![[1, 2, 3], [4, 5, 6]];
/// let buffer = client.upload_ndarray(&matrix.slice(s![..;-1, ..;2]))?;
/// assert_eq!(Array2::<i32>::try_from(&buffer)?, array![[4, 6], [1, 3]]);
/// assert_eq!(ArrayView2::<i32>::try_from(&buffer)?.sum(), 14);
/// # Ok::<(), pjrt::Error>(())
/// ```
pub trait NdArray: sealed::Sealed {}

impl<T: Element, D: Dimension> NdArray for ArrayRef<T, D> {}

impl<T: Element, D: Dimension> sealed::Sealed for ArrayRef<T, D> {
    fn copy_to_buffer(&self, client: &Client, place: Option<Place<'_>>) -> Result<Buffer> {
        let shape = &Shape::new(T::TYPE, self.shape())?;
        let elements =
            Scattered { shape, first: self.as_ptr().cast(), strides: self.strides(), packed: false };
        // SAFETY: the array's elements are borrowed for the call.
        unsafe { elements.upload(client, place) }
    }
}

impl<S: Data<Elem: Element>, D: Dimension> NdArray for ArrayBase<S, D> {}

impl<S: Data<Elem: Element>, D: Dimension> sealed::Sealed for ArrayBase<S, D> {
    fn copy_to_buffer(&self, client: &Client, place: Option<Place<'_>>) -> Result<Buffer> {
        (**self).copy_to_buffer(client, place)
    }
}

impl Client {
    /// Copies an array with any strides to the [default device](Self::default_device), row-major.
    pub fn upload_ndarray(&self, array: &(impl NdArray + ?Sized)) -> Result<Buffer> {
        array.copy_to_buffer(self, None)
    }

    /// Copies an array with any strides to a device or a memory, row-major.
    pub fn upload_ndarray_to<'a>(
        &self,
        array: &(impl NdArray + ?Sized),
        place: impl Into<Place<'a>>,
    ) -> Result<Buffer> {
        array.copy_to_buffer(self, Some(place.into()))
    }
}

/// Waits for the buffer, and downloads it in row-major order. The type and the rank must match.
impl<T: Element, D: Dimension> TryFrom<&Buffer> for Array<T, D> {
    type Error = Error;

    fn try_from(buffer: &Buffer) -> Result<Self> {
        let shape = buffer.actual_shape()?;
        check_rank(&shape, D::NDIM)?;
        Self::from_shape_vec(dimension::<D>(shape.dims()), buffer.to_vec()?).map_err(refused)
    }
}

/// Waits for the buffer, and borrows its elements as [`Buffer::view`] does, but in any order of
/// dimensions.
impl<'a, T: Plain, D: Dimension> TryFrom<&'a Buffer> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(buffer: &'a Buffer) -> Result<Self> {
        check_rank(buffer.shape(), D::NDIM)?;
        let shape = buffer.actual_shape()?;
        let layout = buffer.own_order()?.cloned().unwrap_or_else(|| Layout::row_major(shape.dims().len()));
        let elements = buffer.view_with_layout(&layout)?;
        let dims = dimension::<D>(shape.dims());
        if elements.is_empty() {
            return Self::from_shape(dims, elements).map_err(refused);
        }
        let strides = shape.strides(layout.minor_to_major().iter().copied());
        let strides = Vec::from_iter(strides.iter().map(|stride| stride.unsigned_abs()));
        Self::from_shape(dims.strides(dimension(&strides)), elements).map_err(refused)
    }
}

fn check_rank(shape: &Shape, wanted: Option<usize>) -> Result<()> {
    match wanted {
        Some(rank) if rank != shape.dims().len() => {
            Err(Error::invalid(format!("cannot read a buffer of {shape} as an array of {rank} dimensions"))
                .advise("Use the matching rank, or IxDyn."))
        }
        _ => Ok(()),
    }
}

fn dimension<D: Dimension>(sizes: &[usize]) -> D {
    let mut dimension = D::zeros(sizes.len());
    sizes.iter().enumerate().for_each(|(axis, size)| dimension[axis] = *size);
    dimension
}

fn refused(cause: ::ndarray::ShapeError) -> Error {
    Error::invalid(format!("ndarray refused the buffer's shape: {cause}")).advise("Download it with to_vec.")
}
