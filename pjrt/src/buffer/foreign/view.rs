//! Buffers whose memory belongs to another library.

use std::collections::HashMap;
use std::ffi::c_void;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use pjrt_sys::PJRT_Buffer_Destroy_Args;

use crate::buffer::Facts;
use crate::buffer::place::Destination;
use crate::process::gate;
use crate::raw::dispatch::dispatch;
use crate::raw::{callback, layout::CLayout};
use crate::shape::Dims;
use crate::stats::Counter;
use crate::version::since;
use crate::{Buffer, Client, Code, Error, ErrorKind, Layout, Place, Result, Shape};

/// The owners of the memory that plugins are using, by number. A plugin that refuses a view may or
/// may not call back, so whoever removes the entry first drops the owner.
static OWNERS: Mutex<HashMap<usize, Box<dyn Send>, BuildHasherDefault<DefaultHasher>>> =
    Mutex::new(HashMap::with_hasher(BuildHasherDefault::new()));

/// An array that is already in a device's memory, and is about to become a buffer without a copy.
/// [`Client::foreign_memory`] starts one. For host memory that Rust owns,
/// [`Upload::zero_copy`](crate::Upload::zero_copy) is safe.
///
/// ```
/// use pjrt::{ElementType, HostArray, Shape};
///
/// let client = pjrt::Client::cpu()?;
/// let columns = HostArray::from_slice(&[1, 4, 2, 5, 3, 6])?;
/// let memory = client.foreign_memory(&Shape::new(ElementType::S32, [2, 3])?).minor_to_major([0, 1]);
/// // SAFETY: the array holds six `i32` on the heap, and nothing else can reach it.
/// let buffer = unsafe { memory.into_buffer(columns.as_ptr().cast(), columns) }?;
/// assert_eq!(buffer.to_vec::<i32>()?, [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `into_buffer` to make the buffer"]
pub struct ForeignMemory<'a> {
    client: &'a Client,
    shape: Shape,
    place: Option<Place<'a>>,
    minor_to_major: Option<Dims>,
    stream: isize,
}

impl Client {
    /// Starts describing a buffer over device memory that another library allocated.
    pub fn foreign_memory(&self, shape: &Shape) -> ForeignMemory<'_> {
        ForeignMemory { client: self, shape: shape.clone(), place: None, minor_to_major: None, stream: 0 }
    }
}

impl<'a> ForeignMemory<'a> {
    /// Sets the device or memory that holds the data, instead of the default device.
    pub fn on(self, place: impl Into<Place<'a>>) -> Self {
        Self { place: Some(place.into()), ..self }
    }

    /// Sets the order of the array's dimensions, from the one that varies fastest, instead of row-major.
    pub fn minor_to_major(self, order: impl AsRef<[usize]>) -> Self {
        Self { minor_to_major: Some(order.as_ref().into()), ..self }
    }

    /// Sets the stream whose queued work fills the memory, by the platform's handle.
    ///
    /// The buffer is ready when that work ends. CUDA takes only the device's
    /// [`external_stream`](crate::Device::external_stream), which you make wait for your own. The CPU has no
    /// streams, and refuses any but 0.
    pub fn after_stream(self, stream: isize) -> Self {
        Self { stream, ..self }
    }

    /// Makes the buffer. `owner` is dropped once the buffer and the work on it are gone, on a thread
    /// of this library's. If there is an error, it is dropped too.
    ///
    /// The CPU plugin refuses memory that is not aligned to 64 bytes, and never writes to it. Other
    /// plugins overwrite it if the buffer is donated.
    ///
    /// # Safety
    ///
    /// - `start` must point to the whole array, initialised, in that place. It lies as the device's
    ///   own arrays do: with their tiles if they have any, and with narrow elements packed. A boolean is
    ///   0 or 1.
    /// - Until `owner` is dropped, the memory must stay there and nothing else may write to it.
    /// - Except on the CPU, the buffer may be donated only if the memory is writable and nothing
    ///   else reads it.
    /// - A stream must be a live one of that device.
    #[inline]
    #[doc(alias = "PJRT_Client_CreateViewOfDeviceBuffer")]
    pub unsafe fn into_buffer(self, start: *const c_void, owner: impl Send + 'static) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { self.lend(start, Box::new(owner)) }
    }

    unsafe fn lend(self, start: *const c_void, owner: Box<dyn Send>) -> Result<Buffer> {
        let (api, to) = (self.client.api(), self.checked_place()?);
        self.check_shape(start)?;
        api.require::<PJRT_Buffer_Destroy_Args>()?;
        let (element_type, wanted) = (self.shape.element_type().to_pjrt(api.version)?, self.layout()?);
        let (dims, order) = (self.shape.c_dims(), CLayout::new(&wanted));
        let mut layout = order.describe();
        let is_row_major = wanted.is_row_major(&self.shape);
        let needs_layout = self.client.quirks().needs_layout_of_foreign_memory;
        // The C API's layout cannot say that they are packed.
        if needs_layout && self.shape.element_type().bits() < 8 {
            return Err(not_packed(&self.shape));
        }

        let pass = gate::enter()?;
        let loan = register(owner);
        // SAFETY: the shape, the order and the place have been checked, and the caller vouches for the rest.
        let made = unsafe {
            call!(
                api,
                PJRT_Client_CreateViewOfDeviceBuffer_Args {
                    client: self.client.ptr(),
                    device_buffer_ptr: start.cast_mut(),
                    dims: dims.as_ptr(),
                    num_dims: dims.len(),
                    element_type,
                    layout: if is_row_major && !needs_layout { null_mut() } else { &raw mut layout },
                    device: to.device_ptr(),
                    memory: to.memory,
                    on_delete_callback: Some(on_delete),
                    on_delete_callback_arg: std::ptr::without_provenance_mut(loan),
                    stream: self.stream,
                }
            )
        };
        drop(pass);
        let out = made.inspect_err(|_| drop(unregister(loan))).map_err(|error| match error.code() {
            Some(Code::NOT_FOUND) if self.stream != 0 => {
                error.advise("Make Device::external_stream wait for your stream, and name that one.")
            }
            _ => error,
        })?;
        // SAFETY: the plugin just gave us a buffer of that shape, on that device.
        let buffer = unsafe {
            Buffer::new(api.handle(&out, out.buffer)?, Facts::of_loan(to.device, self.shape, start.addr()))
        };
        if !is_row_major {
            require_order(&buffer, &wanted)?;
        }
        require_packing(&buffer).map(|()| buffer)
    }

    fn checked_place(&self) -> Result<Destination> {
        let (to, version) = (Destination::new(self.client, self.place)?, self.client.api().version);
        let default = to.device.default_memory().map(|memory| memory.facts().handle.ptr());
        if version < since::MEMORY_OF_VIEW && !to.memory.is_null() && Some(to.memory) != default {
            let message = format!(
                "a view of another memory than a device's default needs PJRT API {}, and the plugin has {version}",
                since::MEMORY_OF_VIEW
            );
            return Err(Error::new(ErrorKind::Unsupported, message).advise("Use a newer plugin."));
        }
        Ok(to)
    }

    fn check_shape(&self, start: *const c_void) -> Result<()> {
        if self.shape.is_dynamic() {
            return Err(Error::invalid(format!(
                "foreign memory cannot have the dynamic shape {}",
                self.shape
            ))
            .advise("Give its actual shape."));
        }
        if start.is_null() && self.shape.element_count() > 0 {
            return Err(Error::invalid(format!("the pointer to {} is null", self.shape))
                .advise("Only an empty array may have no memory."));
        }
        Ok(())
    }

    fn layout(&self) -> Result<Layout> {
        let rank = self.shape.dims().len();
        let Some(order) = &self.minor_to_major else { return Ok(Layout::row_major(rank)) };
        Layout::new(rank, &Vec::from_iter(order.iter().map(|axis| *axis as i64)), Vec::new()).ok_or_else(
            || {
                Error::invalid(format!("{order:?} is not an order of the dimensions of {}", self.shape))
                    .advise("Name each dimension once, counting from 0.")
            },
        )
    }
}

/// Some plugins ignore the order, and would read the array transposed.
pub(in crate::buffer) fn require_order(buffer: &Buffer, wanted: &Layout) -> Result<()> {
    let shape = buffer.shape();
    if !shape.has_order() || buffer.layout()?.order(shape).eq(wanted.order(shape)) {
        return Ok(());
    }
    let message = format!("the plugin cannot take {shape} in the order {:?}", wanted.minor_to_major());
    Err(Error::new(ErrorKind::Unsupported, message)
        .advise("Leave the array and the program in the default layout."))
}

/// A plugin that gives each narrow element a byte would read past the end.
fn require_packing(buffer: &Buffer) -> Result<()> {
    let shape = buffer.shape();
    let bits = shape.element_type().bits();
    if bits >= 8 || buffer.size_on_device()? == (shape.element_count() * bits).div_ceil(8) {
        return Ok(());
    }
    Err(not_packed(shape))
}

fn not_packed(shape: &Shape) -> Error {
    Error::new(ErrorKind::Unsupported, format!("the plugin does not pack a view of {shape}"))
        .advise("Upload it instead, or use a wider type.")
}

fn register(owner: Box<dyn Send>) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    let loan = NEXT.fetch_add(1, Ordering::Relaxed);
    OWNERS.lock().insert(loan, owner);
    Counter::Others.add(1);
    loan
}

fn unregister(loan: usize) -> Option<Box<dyn Send>> {
    OWNERS.lock().remove(&loan).inspect(|_| Counter::Others.add(-1))
}

extern "C" fn on_delete(_: *mut c_void, loan: *mut c_void) {
    let _ = callback::guard("the release of foreign memory", || {
        if let Some(owner) = unregister(loan.addr()) {
            dispatch(|| drop(owner));
        }
        Ok(())
    });
}
