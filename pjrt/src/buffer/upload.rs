//! From the host to a device.

use std::sync::Arc;

use pjrt_sys::{PJRT_Buffer_Destroy_Args, PJRT_HostBufferSemantics as Semantics};
use smallvec::SmallVec;

use super::download::{contents, normalise};
use super::host::Allocation;
use super::place::Destination;
use super::strided::Strided;
use super::{Buffer, Facts, Place};
use crate::element::bytes_of;
use crate::event::raw::{self, RawEvent};
use crate::process::gate;
use crate::raw::dispatch::dispatch;
use crate::shape::Dims;
use crate::{Client, Element, ElementType, Error, Result, Shape};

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
}

/// Who keeps the data alive while the plugin uses it.
enum DataOwner {
    /// The caller, for the call only.
    Caller,
    Ours(Allocation),
    Theirs(Arc<dyn Send + Sync>, Semantics),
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
    /// They may be zero or negative. Unless they are row-major, the elements are first gathered in one pass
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
    #[inline]
    pub fn zero_copy<T: Element>(self, data: impl AsRef<[T]> + Send + Sync + 'static) -> Result<Buffer> {
        self.lend(data, Semantics::PJRT_HostBufferSemantics_kImmutableZeroCopy)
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

    /// For an array that has no data to go by.
    pub(super) fn target(&self, element_type: ElementType) -> Result<(Shape, Destination)> {
        Ok((Shape::new(element_type, &self.dims)?, Destination::new(self.client, self.place)?))
    }

    /// Makes an array of all zero bits.
    pub fn zeros(self, element_type: ElementType) -> Result<Buffer> {
        let (shape, to) = self.target(element_type)?;
        from_our_memory(Allocation::for_upload(self.client, shape.byte_count())?.with_zeros(), shape, to)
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
        let shape = Shape::new(self.bytes_of.unwrap_or(given), &self.dims)?;
        let to = Destination::new(self.client, self.place)?;
        let booleans_as_bytes = self.bytes_of == Some(ElementType::Pred);
        if self.strides.is_some() || self.offset.is_some() {
            let dense = shape.row_major_strides();
            let (first, strides) = (self.offset.unwrap_or(0), self.strides.as_ref().unwrap_or(&dense));
            let source = Strided::new(data, &shape, first, strides)?;
            if *strides != dense || shape.byte_count() == 0 {
                let gathered = Allocation::for_upload(self.client, shape.byte_count())?;
                // SAFETY: the allocation is ours alone, and `gather` fills it.
                unsafe {
                    source.gather(contents(&gathered));
                    if booleans_as_bytes {
                        normalise(ElementType::Pred, contents(&gathered));
                    }
                }
                return from_our_memory(gathered, shape, to);
            }
            data = &data[first * shape.element_type().bytes()..][..shape.byte_count()];
        }
        if data.len() != shape.byte_count() {
            let (unit, size) =
                if self.bytes_of.is_some() { ("bytes", 1) } else { ("elements", given.bytes()) };
            let message = format!(
                "the shape {shape} has {} {unit}, and the data has {}",
                shape.byte_count() / size,
                data.len() / size
            );
            return Err(Error::invalid(message).advise("Check the dimensions."));
        }
        if booleans_as_bytes && !are_booleans(data) {
            let copy = Allocation::copy_of(data)?;
            // SAFETY: the allocation is ours alone, and has been filled.
            unsafe { normalise(ElementType::Pred, contents(&copy)) };
            return from_our_memory(copy, shape, to);
        }
        // The plugin has to pack narrow types itself.
        if matches!(keeper, DataOwner::Caller)
            && shape.element_type().bits() >= 8
            && Allocation::is_pooled_for(self.client, data.len())
        {
            return from_our_memory(
                Allocation::for_upload(self.client, data.len())?.with_copy_of(data),
                shape,
                to,
            );
        }
        // SAFETY: `data` has the shape's size, and is the caller's for the call or else `keeper`'s.
        unsafe { transfer(data.as_ptr(), keeper, shape, to) }
    }
}

/// The CPU plugin aborts when a program branches on any other byte.
pub(super) fn are_booleans(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |bits, byte| bits | byte) <= 1
}

/// A user's destructor may block, or call the plugin.
pub(super) fn drop_elsewhere(owner: Arc<dyn Send + Sync>) {
    dispatch(|| drop(owner));
}

/// `memory` must have been filled with the shape's elements.
fn from_our_memory(memory: Allocation, shape: Shape, to: Destination) -> Result<Buffer> {
    assert_eq!(memory.len(), shape.byte_count());
    // SAFETY: the allocation has the shape's size, and is its own keeper.
    unsafe { transfer(memory.start(), DataOwner::Ours(memory), shape, to) }
}

/// # Safety
///
/// `data` must point to the shape's elements in row-major order, for as long as `keeper` says.
unsafe fn transfer(data: *const u8, keeper: DataOwner, shape: Shape, to: Destination) -> Result<Buffer> {
    let client = to.device.client();
    let api = client.api();
    raw::require_events(api)?;
    api.require::<PJRT_Buffer_Destroy_Args>()?;
    let dims = shape.c_dims();
    // Without strides, a plugin takes narrow elements to be packed.
    let narrow = shape.element_type().bits() < 8;
    let strides: SmallVec<[i64; 4]> = if narrow {
        shape.row_major_strides().iter().map(|stride| *stride as i64).collect()
    } else {
        SmallVec::new()
    };
    let lent = matches!(keeper, DataOwner::Theirs(_, Semantics::PJRT_HostBufferSemantics_kImmutableZeroCopy));
    let _pass = gate::enter()?;
    // SAFETY: the shape, the type and the place have been checked, and the caller vouches for `data`.
    let out = unsafe {
        call!(
            api,
            PJRT_Client_BufferFromHostBuffer_Args {
                client: client.ptr(),
                data: data.cast(),
                type_: shape.element_type().to_pjrt(api.version)?,
                dims: dims.as_ptr(),
                num_dims: dims.len(),
                byte_strides: if strides.is_empty() { std::ptr::null() } else { strides.as_ptr() },
                num_byte_strides: strides.len(),
                host_buffer_semantics: match &keeper {
                    DataOwner::Caller => Semantics::PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
                    // Mutable, so that a donated buffer is reused. Nobody else can see this memory.
                    DataOwner::Ours(_) => Semantics::PJRT_HostBufferSemantics_kMutableZeroCopy,
                    DataOwner::Theirs(_, semantics) => *semantics,
                },
                device: to.device_ptr(),
                memory: to.memory,
            }
        )
    };
    let out = match out {
        Err(error) if error.details().is_thrown => {
            // The plugin may have begun to read it.
            std::mem::forget(keeper);
            return Err(error);
        }
        other => other?,
    };

    // Never waited for: after a zero-copy upload, it comes only when the buffer has gone.
    let released = match (api.handle(&out, out.done_with_host_buffer), keeper) {
        (done, DataOwner::Caller) => {
            // SAFETY: the plugin just gave us the event.
            done.into_iter().for_each(|done| unsafe { raw::destroy(api, done.ptr()) });
            Ok(())
        }
        // SAFETY: the plugin just gave us the event.
        (Ok(done), keeper) => unsafe { RawEvent::new(client, done) }.then(Box::new(|_| match keeper {
            DataOwner::Theirs(owner, _) => drop_elsewhere(owner),
            DataOwner::Ours(memory) => drop(memory),
            DataOwner::Caller => {}
        })),
        (Err(error), keeper) => {
            // There is no knowing when the plugin has done with it.
            std::mem::forget(keeper);
            Err(error)
        }
    };
    // SAFETY: the plugin just gave us a buffer of that shape, on that device.
    let buffer = unsafe { Buffer::new(api.handle(&out, out.buffer)?, Facts::new(to.device, shape)) };
    released.map(|()| buffer.with_own_memory(!lent).with_settled(true))
}
