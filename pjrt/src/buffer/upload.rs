//! From the host to a device.

use std::mem::MaybeUninit;
use std::sync::Arc;

use pjrt_sys::PJRT_HostBufferSemantics as Semantics;
use smallvec::SmallVec;

use super::download::{contents, normalise};
use super::host::Allocation;
use super::place::Destination;
use super::send::{DataOwner, Target, send};
use super::strided::{self, Window};
use super::{Buffer, Facts, Place};
use crate::element::bytes_of;
use crate::error::optional;
use crate::process::block::PLUGIN_ALIGNMENT;
use crate::raw::dispatch::dispatch;
use crate::shape::Dims;
use crate::{Client, Element, ElementType, Error, ErrorKind, Layout, Result, Shape};

/// Writes an array's elements into the memory that is to be uploaded.
type Writer<'a> = dyn FnMut(&mut [MaybeUninit<u8>]) -> Result<()> + 'a;

/// An array that is about to be put on a device. [`Client::upload`] starts one.
///
/// ```
/// # let client = pjrt::Client::cpu()?;
/// let second = &client.devices()[1];
/// let columns = [1.0_f32, 4.0, 2.0, 5.0, 3.0, 6.0];
/// let matrix = client.upload([2, 3]).to(second).strides([1, 2]).copy(&columns)?;
/// assert_eq!(matrix.to_vec::<f32>()?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `copy`, `take`, `zero_copy` or `zeros` to make the buffer"]
pub struct Upload<'a> {
    client: &'a Client,
    dims: Dims,
    place: Option<Place<'a>>,
    strides: Option<SmallVec<[isize; 4]>>,
    offset: Option<usize>,
    bytes_of: Option<ElementType>,
    layout: Option<&'a Layout>,
}

impl Client {
    /// Copies a row-major array to the [default device](Self::default_device).
    ///
    /// # Errors
    ///
    /// Data whose length is not the product of `dims` is [`InvalidArgument`](crate::ErrorKind::InvalidArgument).
    #[inline]
    pub fn buffer<T: Element>(&self, data: &[T], dims: impl AsRef<[usize]>) -> Result<Buffer> {
        self.upload(dims).copy(data)
    }

    /// Copies one value to the [default device](Self::default_device).
    #[inline]
    pub fn scalar<T: Element>(&self, value: T) -> Result<Buffer> {
        self.buffer(&[value], [])
    }

    /// Makes an array of all zero bits on the [default device](Self::default_device).
    ///
    /// A dynamic dimension gets the size of its bound.
    pub fn zeros(&self, shape: &Shape) -> Result<Buffer> {
        self.upload(shape.dims()).zeros(shape.element_type())
    }

    /// Starts an upload with a choice of place, strides and ownership.
    #[doc(alias = "PJRT_Client_BufferFromHostBuffer")]
    pub fn upload(&self, dims: impl AsRef<[usize]>) -> Upload<'_> {
        Upload {
            client: self,
            dims: dims.as_ref().into(),
            place: None,
            strides: None,
            offset: None,
            bytes_of: None,
            layout: None,
        }
    }
}

impl<'a> Upload<'a> {
    /// Sets the device or memory for the buffer, instead of the default device.
    pub fn to(self, place: impl Into<Place<'a>>) -> Self {
        Self { place: Some(place.into()), ..self }
    }

    /// Sets the data's stride along each dimension, in elements.
    ///
    /// They may be zero or negative. Unless they are the buffer's own, the elements are first gathered in one pass
    /// on the host.
    pub fn strides(self, strides: impl AsRef<[isize]>) -> Self {
        Self { strides: Some(strides.as_ref().into()), ..self }
    }

    /// Sets the index in the data of the array's first element.
    ///
    /// With this or with strides, the data may be longer than the array.
    pub fn offset(self, offset: usize) -> Self {
        Self { offset: Some(offset), ..self }
    }

    /// Sets the buffer's layout on the device, such as a [parameter's](crate::Port::layout), instead of the default.
    ///
    /// The data is still row-major, unless it has [`strides`](Self::strides). If the plugin cannot make a buffer with that
    /// order of dimensions, the upload fails with [`ErrorKind::Unsupported`].
    ///
    /// ```
    /// # let client = pjrt::Client::cpu()?;
    /// let by_columns = pjrt::Layout::column_major(2);
    /// let matrix = client.upload([2, 3]).strides([1, 2]).layout(&by_columns).copy(&[1, 4, 2, 5, 3, 6])?;
    /// assert_eq!(matrix.view_with_layout::<i32>(&by_columns)?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    pub fn layout(self, layout: impl Into<Option<&'a Layout>>) -> Self {
        Self { layout: layout.into(), ..self }
    }

    /// Treats the data, which must be `u8`, as the native-endian bytes of elements of this type.
    ///
    /// Booleans are made 0 or 1.
    pub fn bytes_of(self, element_type: ElementType) -> Self {
        Self { bytes_of: Some(element_type), ..self }
    }

    /// Copies a slice into a new buffer, and blocks until the slice is no longer needed.
    #[inline]
    pub fn copy<T: Element>(self, data: &[T]) -> Result<Buffer> {
        self.send(T::TYPE, bytes_of(data), DataOwner::Caller)
    }

    /// Takes ownership of `data`, and starts copying it into a new buffer without blocking.
    ///
    /// `data` is dropped once the copy has been made, on a thread of this library's. Give it an `Arc<[T]>` to
    /// keep the data too.
    #[inline]
    pub fn take<T: Element>(self, data: impl AsRef<[T]> + Send + Sync + 'static) -> Result<Buffer> {
        self.lend(data, Semantics::PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes)
    }

    /// Takes ownership of `data` as [`take`](Self::take) does, and on the CPU uses it as the buffer's memory.
    ///
    /// For that it must be aligned to 64 bytes, as a [`HostArray`](crate::HostArray) is. It is never written
    /// to, even if the buffer is donated, and is dropped once the buffer and the work on it are gone.
    ///
    /// Other data is copied, as a large `Vec` usually is. [`Buffer::is_zero_copy`] tells which happened.
    #[inline]
    pub fn zero_copy<T: Element>(self, data: impl AsRef<[T]> + Send + Sync + 'static) -> Result<Buffer> {
        self.lend(data, Semantics::PJRT_HostBufferSemantics_kImmutableZeroCopy)
    }

    /// Uses `data` as the buffer's memory as [`zero_copy`](Self::zero_copy) does, or else fails with
    /// [`ErrorKind::Unsupported`] and the reason. Give it an `Arc` to keep the data in that case.
    pub fn try_zero_copy<T: Element>(self, data: impl AsRef<[T]> + Send + Sync + 'static) -> Result<Buffer> {
        let (owner, width) = (Arc::new(data), self.bytes_of.unwrap_or(T::TYPE).bytes());
        let first =
            (*owner).as_ref().as_ptr().addr().wrapping_add(self.offset.unwrap_or(0).wrapping_mul(width));
        let buffer = self.zero_copy(super::Shared::new(&owner))?;
        if buffer.shape().element_count() == 0 || buffer.is_zero_copy()? {
            return Ok(buffer);
        }
        let (reason, advice) = match buffer.shape().element_type() {
            _ if optional(|| buffer.is_on_cpu())? != Some(true) => {
                ("the device has memory of its own", "Use take.")
            }
            narrow if narrow.bits() < 8 => ("the plugin packs its elements", "Use take."),
            _ if !first.is_multiple_of(PLUGIN_ALIGNMENT) => {
                ("the data is not aligned to 64 bytes", "Keep it in a HostArray, or let zero_copy copy it.")
            }
            _ => (
                "the data had to be rewritten, or the plugin chose to copy it",
                "Give it in the buffer's layout with no gaps, and booleans as 0 or 1.",
            ),
        };
        let message = format!("cannot upload {} without a copy: {reason}", buffer.shape());
        Err(Error::new(ErrorKind::Unsupported, message).advise(advice))
    }

    #[inline]
    fn lend<T: Element>(
        self,
        data: impl AsRef<[T]> + Send + Sync + 'static,
        semantics: Semantics,
    ) -> Result<Buffer> {
        // The owner never moves or changes again, so the slice stays good for as long as it lives.
        let owner = Arc::new(data);
        let sent =
            self.send(T::TYPE, bytes_of((*owner).as_ref()), DataOwner::Theirs(owner.clone(), semantics));
        // If the plugin has finished already, this is the last reference.
        if sent.is_ok()
            && let Some(data) = Arc::into_inner(owner)
        {
            drop_elsewhere(Arc::new(data));
        }
        sent
    }

    #[inline]
    fn checked(&self, element_type: ElementType) -> Result<Target<'a>> {
        let (shape, to) = (Shape::new(element_type, &self.dims)?, Destination::new(self.client, self.place)?);
        let layout = self.layout.map(|layout| self.unless_default(layout, &shape)).transpose()?.flatten();
        Ok(Target { shape, to, layout })
    }

    fn unless_default(&self, layout: &'a Layout, shape: &Shape) -> Result<Option<&'a Layout>> {
        layout.require_rank_of(shape)?;
        let may_differ = shape.has_order() && !self.client.quirks().has_one_address_space;
        let default = if may_differ { optional(|| self.client.default_layout(shape))? } else { None };
        if Layout::orders_agree(shape, Some(layout), default.as_ref()) {
            return Ok(None);
        }
        if !layout.tiles().all(|tile| {
            (1..=shape.dims().len()).contains(&tile.len())
                && tile.iter().all(|size| (1..=1 << 20).contains(size))
        }) {
            return Err(Error::invalid(format!("the tiles of {layout} do not fit {shape}"))
                .advise("Take the layout from a parameter."));
        }
        // The C API's layouts cannot say that they are packed.
        if shape.element_type().bits() < 8 {
            return Err(only_default(format!("an upload of {shape}, whose elements share bytes,")));
        }
        Ok(Some(layout))
    }

    /// For an array that has no data to go by.
    pub(super) fn target(&self, element_type: ElementType) -> Result<(Shape, Destination)> {
        match self.checked(element_type)? {
            Target { shape, to, layout: None } => Ok((shape, to)),
            _ => Err(only_default("an array with no data".into())),
        }
    }

    /// Makes an array of all zero bits.
    pub fn zeros(self, element_type: ElementType) -> Result<Buffer> {
        let target = self.checked(element_type)?;
        let memory = target.allocate()?.with_zeros();
        target.take(memory)
    }

    /// Makes a row-major array of what `write` puts in its memory. Booleans are then made 0 or 1.
    ///
    /// # Safety
    ///
    /// If `write` succeeds, it must have written every byte.
    pub(crate) unsafe fn written_by(
        self,
        element_type: ElementType,
        write: &mut Writer<'_>,
    ) -> Result<Buffer> {
        // SAFETY: the caller's promise, and the target is row-major.
        unsafe { write_and_send(self.layout(None).checked(element_type)?, write) }
    }

    /// Allocates an array without filling it, for a program that overwrites a donated argument.
    ///
    /// # Safety
    ///
    /// It holds stale bytes. They must not be downloaded or viewed, nor anything computed from them.
    #[doc(alias = "PJRT_Client_CreateUninitializedBuffer")]
    pub unsafe fn uninitialized(self, element_type: ElementType) -> Result<Buffer> {
        let (shape, to) = self.target(element_type)?;
        let (api, dims) = (self.client.api(), shape.c_dims());
        // SAFETY: the shape, the type and the place have been checked, and `dims` outlives the call.
        let out = unsafe {
            call!(
                api,
                PJRT_Client_CreateUninitializedBuffer_Args {
                    client: self.client.ptr(),
                    shape_dims: dims.as_ptr(),
                    shape_num_dims: dims.len(),
                    shape_element_type: element_type.to_pjrt(api.version)?,
                    // Given both, this function ignores the memory.
                    device: if to.memory.is_null() { to.device_ptr() } else { std::ptr::null_mut() },
                    memory: to.memory,
                }
            )
        }?;
        // SAFETY: the plugin just gave us a buffer of that shape, on that device.
        Ok(unsafe { Buffer::new(api.handle(&out, out.buffer)?, Facts::new(to.device, shape)) })
    }

    fn send(self, given: ElementType, mut data: &[u8], keeper: DataOwner) -> Result<Buffer> {
        if self.bytes_of.is_some() && given != ElementType::U8 {
            return Err(Error::invalid(format!("bytes_of takes u8 data, not {given}"))
                .advise("Leave it out for typed data."));
        }
        let target = self.checked(self.bytes_of.unwrap_or(given))?;
        let (shape, width) = (&target.shape, target.shape.element_type().bytes());
        let has_window = self.strides.is_some() || self.offset.is_some();
        if !has_window && data.len() != shape.byte_count() {
            let (unit, size) = if self.bytes_of.is_some() { ("bytes", 1) } else { ("elements", width) };
            let message = format!(
                "the shape {shape} has {} {unit}, and the data has {}",
                shape.byte_count() / size,
                data.len() / size
            );
            return Err(Error::invalid(message).advise("Check the dimensions."));
        }
        if has_window || target.layout.is_some() {
            let strides = self.strides.unwrap_or_else(|| shape.row_major_strides());
            let from = Window::within(data.len(), shape, self.offset.unwrap_or(0), &strides)?;
            let to = Window::of(shape, target.host_order());
            if shape.byte_count() == 0 || !from.is_like(&to, &self.dims) {
                let mut gather = |memory: &mut [_]| {
                    strided::copy(&self.dims, width, (data, &from), (memory, &to));
                    Ok(())
                };
                // SAFETY: `to` has no gaps, so the copy writes every byte.
                return unsafe { write_and_send(target, &mut gather) };
            }
            data = &data[from.offset * width..][..shape.byte_count()];
        }
        let needs_own_copy = match keeper {
            _ if self.bytes_of == Some(ElementType::Pred) && !are_booleans(data) => true,
            DataOwner::Theirs(_, Semantics::PJRT_HostBufferSemantics_kImmutableZeroCopy)
                if data.as_ptr().addr().is_multiple_of(PLUGIN_ALIGNMENT) =>
            {
                false
            }
            _ if target.host_order().is_some() => true,
            // The plugin has to pack narrow types itself.
            DataOwner::Caller => {
                shape.element_type().bits() >= 8 && Allocation::is_pooled_for(self.client, data.len())
            }
            _ => false,
        };
        if needs_own_copy {
            let mut copy = |memory: &mut [_]| {
                super::copy::copy(data, memory);
                Ok(())
            };
            // SAFETY: the copy writes every byte.
            return unsafe { write_and_send(target, &mut copy) };
        }
        // SAFETY: `data` has the shape's size and the host's order, and is the caller's for the call or else `keeper`'s.
        // For any order but row-major, it is aligned and lent.
        unsafe { send(data.as_ptr(), keeper, target) }
    }
}

impl Buffer {
    /// Returns whether the buffer is the very memory that was given to [`Upload::zero_copy`], and not a copy of it.
    /// An empty array has no memory, so it is not.
    ///
    /// For a buffer that was made in that way, this waits until it is ready.
    pub fn is_zero_copy(&self) -> Result<bool> {
        Ok(self.facts.lent != 0 && self.in_place()?.is_some_and(|own| own.as_ptr().addr() == self.facts.lent))
    }
}

/// # Safety
///
/// If `write` succeeds, it must have written every byte, in the [host's order](Target::host_order).
unsafe fn write_and_send(target: Target<'_>, write: &mut Writer<'_>) -> Result<Buffer> {
    let memory = target.allocate()?;
    // SAFETY: the allocation is ours alone.
    let bytes = unsafe { contents(&memory) };
    write(bytes)?;
    if target.shape.element_type() == ElementType::Pred {
        // SAFETY: the caller's promise.
        unsafe { normalise(ElementType::Pred, bytes) };
    }
    target.take(memory)
}

fn only_default(subject: String) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{subject} can only have the default layout"))
        .advise("Leave the array and the program in the default layout.")
}

/// The CPU plugin aborts when a program branches on any other byte.
pub(super) fn are_booleans(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |bits, byte| bits | byte) <= 1
}

/// A user's destructor may block, or call the plugin.
pub(super) fn drop_elsewhere(owner: Arc<dyn Send + Sync>) {
    dispatch(|| drop(owner));
}
