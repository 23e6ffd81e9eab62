//! From the host to an array's shards.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::window::{self, Window};
use super::{Array, Placement};
use crate::buffer::{copy, strided};
use crate::element::bytes_of;
use crate::{Buffer, Device, Element, Error, Layout, Place, Result, Shape};

impl Array {
    /// Cuts a whole row-major array into shards, and uploads this process's. In a job, each process gives the same data.
    ///
    /// Where a dimension does not divide, the last shards are padded with zeros.
    #[doc(alias = "device_put")]
    pub fn from_slice<T: Element>(
        placement: &Placement,
        dims: impl AsRef<[usize]>,
        data: &[T],
    ) -> Result<Self> {
        Self::from_bytes(placement, &Shape::new(T::TYPE, dims)?, bytes_of(data))
    }

    /// Uploads this process's shards as [`from_slice`](Self::from_slice) does, from the native-endian bytes
    /// of elements of any type.
    pub fn from_bytes(placement: &Placement, shape: &Shape, bytes: &[u8]) -> Result<Self> {
        check_length(shape.dims(), shape, bytes)?;
        Self::from_window(placement, shape, bytes, &Window::dense(shape.dims()))
    }

    pub(super) fn from_window(
        placement: &Placement,
        shape: &Shape,
        bytes: &[u8],
        whole: &Window,
    ) -> Result<Self> {
        Self::build(placement, shape, &mut |shard| shard.upload(bytes, &whole.at_start_of(&shard.ranges)))
    }

    /// Makes an array from the row-major elements that `shard` returns for some indices along each dimension.
    ///
    /// It is called once for each different shard that this process holds, so no host needs the whole array.
    ///
    /// ```
    /// use pjrt::array::{Array, Mesh};
    ///
    /// let placement = Mesh::new(&pjrt::Client::cpu()?, [("x", 4)])?.placement(["x"])?;
    /// let squares = Array::from_fn(&placement, [6], |ranges| Ok(ranges[0].clone().map(|i| (i * i) as u32).collect()))?;
    /// assert_eq!(squares.to_vec::<u32>()?, [0, 1, 4, 9, 16, 25]);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    #[doc(alias = "make_array_from_callback")]
    pub fn from_fn<T: Element>(
        placement: &Placement,
        dims: impl AsRef<[usize]>,
        mut shard: impl FnMut(&[Range<usize>]) -> Result<Vec<T>>,
    ) -> Result<Self> {
        Self::build(placement, &Shape::new(T::TYPE, dims)?, &mut |new| {
            new.upload_dense(bytes_of(&shard(&new.ranges)?))
        })
    }

    /// Makes an array of all zero bits. A dynamic dimension gets the size of its bound.
    pub fn zeros(placement: &Placement, shape: &Shape) -> Result<Self> {
        Self::build(placement, shape, &mut |shard| {
            shard.on_each_device(|_, place| {
                placement.client().upload(shard.shape.dims()).to(place).zeros(shape.element_type())
            })
        })
    }

    /// Returns the same array with each shard in a layout, such as a [parameter's](crate::Port::layout).
    ///
    /// If all have it already, or none is given, that is the array itself. Otherwise it waits, and copies them as
    /// [`Buffer::copy_with_layout`] does.
    pub fn into_layout<'a>(self, layout: impl Into<Option<&'a Layout>>) -> Result<Self> {
        let Some(layout) = layout.into() else { return Ok(self) };
        if self.shards().iter().try_fold(true, |all, shard| shard.has_layout(layout).map(|has| all && has))? {
            return Ok(self);
        }
        let shards =
            self.shards().iter().map(|shard| shard.copy_with_layout(layout)).collect::<Result<_>>()?;
        Ok(Self::new(self.actual_shape()?, self.placement().clone(), shards))
    }

    /// Makes an array of a shape's bounds. `make` returns the buffers of each different shard that this process holds.
    pub(crate) fn build(
        placement: &Placement,
        shape: &Shape,
        make: &mut dyn FnMut(&NewShard<'_>) -> Result<Vec<Buffer>>,
    ) -> Result<Self> {
        let whole = Shape::new(shape.element_type(), shape.dims())?;
        let (shape, mut shards) = (&placement.shard_shape(&whole)?, super::Shards::new());
        for (number, holders) in placement.local_shards() {
            shards.extend(make(&NewShard {
                ranges: placement.ranges(number, whole.dims()),
                shape,
                placement,
                holders,
            })?);
        }
        super::sort_by_device(&mut shards);
        Ok(Self::new(whole, placement.clone(), shards))
    }
}

type Writer<'a> = dyn Fn(&mut [MaybeUninit<u8>], &Window) -> Result<()> + 'a;

/// A shard that is to be put on one or more devices.
pub(crate) struct NewShard<'a> {
    /// The part of the whole array that it holds.
    pub ranges: Vec<Range<usize>>,
    /// With any padding.
    pub shape: &'a Shape,
    placement: &'a Placement,
    /// Positions among the placement's addressable devices.
    holders: Vec<usize>,
}

impl NewShard<'_> {
    pub fn on_each_device(&self, make: impl Fn(&Device, Place<'_>) -> Result<Buffer>) -> Result<Vec<Buffer>> {
        let devices = self.holders.iter().map(|position| &self.placement.local()[*position].0);
        devices.map(|device| to_place(self.placement, device, |place| make(device, place))).collect()
    }

    /// Takes exactly the elements of its ranges.
    pub fn upload_dense(&self, bytes: &[u8]) -> Result<Vec<Buffer>> {
        let extents = window::extents(&self.ranges);
        check_length(&extents, self.shape, bytes)
            .map_err(|error| error.context(format!("cannot make the shard {:?}", self.ranges)))?;
        self.upload(bytes, &Window::dense(&extents))
    }

    /// Takes the elements of its ranges from where `source` says that they start.
    pub fn upload(&self, bytes: &[u8], source: &Window) -> Result<Vec<Buffer>> {
        let (extents, padded) = (window::extents(&self.ranges), self.placement.unstacked(self.shape));
        let (dims, element_type) = (self.shape.dims(), self.shape.element_type());
        if extents != padded || extents.contains(&0) {
            let write = |target: &mut [_], to: &Window| {
                strided::copy(&extents, element_type.bytes(), (bytes, source), (target, to));
                Ok(())
            };
            // SAFETY: the copy writes all the elements of its ranges.
            return unsafe { self.written_by(&write) };
        }
        let upload = || self.placement.client().upload(dims).bytes_of(element_type);
        let strides = &source.strides[padded.len() - dims.len()..];
        self.on_each_device(|_, place| upload().to(place).offset(source.offset).strides(strides).copy(bytes))
    }

    /// Has `write` put the elements of its ranges in a window of each buffer's memory. The padding is zero.
    ///
    /// # Safety
    ///
    /// If `write` succeeds, it must have written all of those elements, and only initialised bytes.
    pub unsafe fn written_by(&self, write: &Writer<'_>) -> Result<Vec<Buffer>> {
        let padded = self.placement.unstacked(self.shape);
        let write_all = |target: &mut [_]| {
            if window::extents(&self.ranges) != padded {
                copy::zero(target);
            }
            write(target, &Window::dense(&padded))
        };
        self.on_each_device(|_, place| {
            let upload = self.placement.client().upload(self.shape.dims()).to(place);
            // SAFETY: what `write` leaves is padding, which has been zeroed.
            unsafe { upload.written_by(self.shape.element_type(), &mut &write_all) }
        })
    }
}

/// Calls `make` with the memory in which a placement has a device's shard.
pub(super) fn to_place<T>(placement: &Placement, device: &Device, make: impl FnOnce(Place<'_>) -> T) -> T {
    let memory =
        placement.memory_kind().and_then(|kind| device.memories().into_iter().find(|own| own.kind() == kind));
    make(memory.as_ref().map_or(device.into(), Place::from))
}

/// `shape` gives the element type.
fn check_length(dims: &[usize], shape: &Shape, bytes: &[u8]) -> Result<()> {
    let wanted = Shape::new(shape.element_type(), dims)?;
    if bytes.len() != wanted.byte_count() {
        let (count, given) =
            (wanted.element_count(), bytes.len() as f64 / shape.element_type().bytes() as f64);
        return Err(Error::invalid(format!(
            "the shape {wanted} has {count} elements, and the data has {given}"
        ))
        .advise("Check the dimensions."));
    }
    Ok(())
}
