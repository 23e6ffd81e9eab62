//! The host's end of a program's `send` and `recv` operations.

use std::ffi::c_void;
use std::fmt;
use std::ptr::null_mut;

use pjrt_sys::{
    PJRT_CallbackError, PJRT_Chunk, PJRT_CopyToDeviceStream, PJRT_CopyToDeviceStream_AddChunk_Args,
    PJRT_CopyToDeviceStream_CurrentBytes_Args, PJRT_CopyToDeviceStream_Destroy_Args,
    PJRT_CopyToDeviceStream_GranuleSize_Args, PJRT_CopyToDeviceStream_TotalBytes_Args, PJRT_Error,
    PJRT_Error_Code, PJRT_Event, PJRT_ExecuteOptions, PJRT_RecvCallbackInfo, PJRT_SendCallbackInfo,
};

use super::run::{Found, Lease, Run};
use super::{code_of, guard, list};
use crate::buffer::host::Allocation;
use crate::element::{Plain, bytes_of};
use crate::event::raw;
use crate::raw::dispatch::dispatch;
use crate::raw::{Api, Handle};
use crate::{Device, Element, Error, ErrorKind, Result};

/// All or part of an array that a program sends to the host, in row-major order.
/// [`RunOptions::on_send`](crate::RunOptions::on_send) has an example.
#[derive(Clone, Copy)]
pub struct SendChunk<'a> {
    bytes: &'a [u8],
    total_bytes: usize,
    is_last: bool,
    device: &'a Device,
}

impl<'a> SendChunk<'a> {
    /// Returns the chunk's bytes.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Copies the chunk to a new vector, if its bytes are a whole number of elements.
    ///
    /// The plugin does not say their type.
    pub fn to_vec<T: Plain>(&self) -> Result<Vec<T>> {
        if !self.bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(Error::invalid(format!(
                "a chunk of {} bytes is not an array of {}",
                self.bytes.len(),
                T::TYPE
            ))
            .advise("Use the type that the program sends, or collect the bytes."));
        }
        // SAFETY: each piece has the size of a `T`, and any bits are one.
        let read = |piece: &[u8]| unsafe { piece.as_ptr().cast::<T>().read_unaligned() };
        Ok(self.bytes.chunks_exact(size_of::<T>()).map(read).collect())
    }

    /// Returns the size of the whole array in bytes.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// Returns whether this is the array's last chunk.
    pub fn is_last(&self) -> bool {
        self.is_last
    }

    /// Returns the device that sent the chunk.
    pub fn device(&self) -> &'a Device {
        self.device
    }
}

impl fmt::Debug for SendChunk<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "SendChunk({} of {} bytes from device {})",
            self.bytes.len(),
            self.total_bytes,
            self.device.id()
        )
    }
}

/// An array that a program is waiting for, to be written in row-major order, at once or in parts.
/// [`RunOptions::on_recv`](crate::RunOptions::on_recv) has an example.
pub struct RecvStream {
    handle: Handle<PJRT_CopyToDeviceStream>,
    device: Device,
    /// The end of each part's transfer.
    transfers: Vec<Handle<PJRT_Event>>,
}

macro_rules! byte_count {
    ($stream:ident, $args:ident => $field:ident) => {{
        // SAFETY: we own the stream.
        let out = unsafe { call!($stream.api(), $args { stream: $stream.handle.ptr() }) }?;
        let name = <pjrt_sys::$args as pjrt_sys::Function>::NAME;
        usize::try_from(out.$field).map_err(|_| $stream.api().misbehaved(name, "a negative size"))
    }};
}

impl RecvStream {
    /// Returns the device that is waiting.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Returns the size of the whole array in bytes.
    #[doc(alias = "PJRT_CopyToDeviceStream_TotalBytes")]
    pub fn total_bytes(&self) -> Result<usize> {
        byte_count!(self, PJRT_CopyToDeviceStream_TotalBytes_Args => total_bytes)
    }

    /// Returns the number of bytes that have been written.
    #[doc(alias = "PJRT_CopyToDeviceStream_CurrentBytes")]
    pub fn written_bytes(&self) -> Result<usize> {
        byte_count!(self, PJRT_CopyToDeviceStream_CurrentBytes_Args => current_bytes)
    }

    /// Returns the number of bytes that each part must be a multiple of.
    #[doc(alias = "PJRT_CopyToDeviceStream_GranuleSize")]
    pub fn granule_bytes(&self) -> Result<usize> {
        byte_count!(self, PJRT_CopyToDeviceStream_GranuleSize_Args => granule_size_in_bytes)
    }

    /// Copies the next part, and starts its transfer. Only its size can be checked, not its type, so give
    /// `bool`s where the program receives them.
    #[doc(alias = "PJRT_CopyToDeviceStream_AddChunk")]
    pub fn write<T: Element>(&mut self, elements: &[T]) -> Result<()> {
        self.write_bytes(bytes_of(elements))
    }

    fn api(&self) -> &'static Api {
        self.device.client().api()
    }

    fn missing_bytes(&self) -> Result<usize> {
        Ok(self.total_bytes()?.saturating_sub(self.written_bytes()?))
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let (length, room, granule) = (bytes.len(), self.missing_bytes()?, self.granule_bytes()?.max(1));
        if length > room || length % granule != 0 {
            let message = format!(
                "cannot write {length} bytes: the array has room for {room}, in multiples of {granule}"
            );
            return Err(Error::invalid(message).advise("Write the type and shape that the program receives."));
        }
        if length == 0 { Ok(()) } else { self.add(Allocation::copy_of(bytes)?) }
    }

    fn add(&mut self, memory: Allocation) -> Result<()> {
        unsafe extern "C" fn delete(_: *mut c_void, memory: *mut c_void) {
            // SAFETY: it is the box from below, which is released once.
            drop(unsafe { Box::from_raw(memory.cast::<Allocation>()) });
        }
        let (data, size, deleter_arg) =
            (memory.start().cast(), memory.len(), Box::into_raw(Box::new(memory)).cast());
        let mut chunk = PJRT_Chunk { data, size, deleter: Some(delete), deleter_arg };
        // SAFETY: we own the stream, and the chunk fits.
        let out = unsafe {
            call!(
                self.api(),
                PJRT_CopyToDeviceStream_AddChunk_Args { stream: self.handle.ptr(), chunk: &raw mut chunk }
            )
        };
        // The header gives the plugin the chunk, whatever the outcome. XLA reports a failure through the event, and
        // returns one only for the size of the arguments, before it has looked at them.
        if out.as_ref().is_err_and(|error| error.code().is_none() || error.kind() == ErrorKind::Incompatible)
        {
            // SAFETY: the plugin has not seen the chunk.
            unsafe { delete(data, deleter_arg) };
        }
        let out = out?;
        self.transfers.push(self.api().handle(&out, out.transfer_complete)?);
        Ok(())
    }

    /// PJRT has no way to fail a `recv`, and the device would wait for ever. So the rest is zeros.
    fn fill(&mut self) -> Result<()> {
        match self.missing_bytes()? {
            0 => Ok(()),
            missing => self.add(Allocation::zeroed(missing)?),
        }
    }

    fn end_if_empty(&mut self) -> Result<()> {
        if self.device.client().quirks().needs_chunk_for_empty_recv && self.total_bytes()? == 0 {
            self.add(Allocation::zeroed(0)?)?;
        }
        Ok(())
    }

    fn serve(mut self, run: &Run, index: usize) {
        let (channel, callback) = &run.hooks.recvs[index];
        let what = format!("the callback for receiving on channel {channel}");
        let write = || match callback(&mut self).and_then(|()| Ok(self.missing_bytes()?))? {
            0 => Ok(()),
            missing => Err(Error::invalid(format!("it left {missing} bytes unwritten"))
                .advise("Write the whole array.")
                .into()),
        };
        if let Err(error) = run.failure().and_then(|()| guard(&what, write)) {
            run.fail(error);
            self.fill().unwrap_or_else(|error| run.fail(error));
        }
        self.end_if_empty().unwrap_or_else(|error| run.fail(error));
        let api = self.api();
        for transfer in self.transfers {
            // SAFETY: we own the event.
            unsafe { raw::finish(api, transfer) }.unwrap_or_else(|error| run.fail(error));
        }
        // SAFETY: the plugin gave us the stream, and this is its last use.
        unsafe {
            api.destroy(|args: &mut PJRT_CopyToDeviceStream_Destroy_Args| args.stream = self.handle.ptr())
        };
    }
}

impl fmt::Debug for RecvStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RecvStream(to device {})", self.device.id())
    }
}

/// The run, the device and the callback that a number stands for.
fn route(number: *mut c_void) -> Option<(Found, usize, usize)> {
    let (run, offset) = Run::find(number)?;
    let (device, index) = (offset / run.channels(), offset % run.channels());
    Some((run, device, index))
}

unsafe extern "C" fn on_send(
    chunk: *mut PJRT_Chunk,
    make_error: *mut PJRT_CallbackError,
    total_bytes: usize,
    is_last: bool,
    number: *mut c_void,
) -> *mut PJRT_Error {
    // SAFETY: the plugin lends both for the call, and the chunk's memory is now ours.
    let (chunk, make_error) = unsafe { (*chunk, make_error.as_ref().copied().flatten()) };
    let deliver = |(run, device, index): (Found, usize, usize)| {
        // After a failed `recv`, this would be computed from zeros.
        run.failure()?;
        let (channel, callback) = &run.hooks.sends[index];
        guard(&format!("the callback for sending on channel {channel}"), || {
            // SAFETY: the memory is released only below.
            let bytes = unsafe { list(chunk.data.cast(), chunk.size) }?;
            callback(SendChunk { bytes, total_bytes, is_last, device: &run.devices[device] })
        })
    };
    let outcome =
        route(number).map_or_else(|| Err(Error::new(ErrorKind::NotFound, "the run has ended")), deliver);
    // SAFETY: it is called once, with what it came with, after the last use of the memory.
    chunk.deleter.inspect(|delete| unsafe { delete(chunk.data, chunk.deleter_arg) });
    outcome.err().zip(make_error).map_or(null_mut(), |(error, make_error)| {
        let message = error.to_string();
        // SAFETY: the function copies the message.
        unsafe { make_error(PJRT_Error_Code(code_of(&error).0), message.as_ptr().cast(), message.len()) }
    })
}

unsafe extern "C" fn on_recv(stream: *mut PJRT_CopyToDeviceStream, number: *mut c_void) {
    let (Some(handle), Some((run, device, index))) = (Handle::new(stream), route(number)) else { return };
    run.receiver_starts();
    // The callback may wait for what the program sends, which this thread may have to deliver.
    dispatch(move || {
        RecvStream { handle, device: run.devices[device].clone(), transfers: Vec::new() }.serve(&run, index);
        run.receiver_ends();
    });
}

/// For each device, a list of each kind of callback.
pub(crate) struct CallbackLists {
    sends: Lists<PJRT_SendCallbackInfo>,
    recvs: Lists<PJRT_RecvCallbackInfo>,
}

struct Lists<T> {
    each: Vec<Vec<T>>,
    starts: Vec<*mut T>,
}

impl<T> Lists<T> {
    fn new<C>(lease: &Lease, callbacks: &[(i64, C)], describe: fn(i64, *mut c_void) -> T) -> Self {
        let list = |device: usize| {
            let numbers =
                (lease.first_number + device * lease.run.channels()..).map(std::ptr::without_provenance_mut);
            callbacks.iter().zip(numbers).map(|((channel, _), number)| describe(*channel, number)).collect()
        };
        let mut each: Vec<Vec<T>> = (0..lease.run.devices.len()).map(list).collect();
        Self { starts: each.iter_mut().map(Vec::as_mut_ptr).collect(), each }
    }

    fn start_and_width(&mut self) -> (*mut *mut T, usize) {
        (self.starts.as_mut_ptr(), self.each[0].len())
    }
}

impl CallbackLists {
    pub fn new(lease: &Lease) -> Result<Self> {
        let (hooks, api) = (&lease.run.hooks, lease.run.devices[0].client().api());
        // Once a device waits, it is too late to find that it cannot be answered.
        if !hooks.recvs.is_empty() {
            api.require::<PJRT_CopyToDeviceStream_AddChunk_Args>()?;
            api.require::<PJRT_CopyToDeviceStream_CurrentBytes_Args>()?;
            api.require::<PJRT_CopyToDeviceStream_Destroy_Args>()?;
            api.require::<PJRT_CopyToDeviceStream_GranuleSize_Args>()?;
            api.require::<PJRT_CopyToDeviceStream_TotalBytes_Args>()?;
        }
        let send = |channel_id, user_arg| PJRT_SendCallbackInfo {
            channel_id,
            user_arg,
            send_callback: Some(on_send),
        };
        let recv = |channel_id, user_arg| PJRT_RecvCallbackInfo {
            channel_id,
            user_arg,
            recv_callback: Some(on_recv),
        };
        Ok(Self {
            sends: Lists::new(lease, &hooks.sends, send),
            recvs: Lists::new(lease, &hooks.recvs, recv),
        })
    }

    /// The options then point into `self`.
    pub fn attach(&mut self, options: &mut PJRT_ExecuteOptions) {
        (options.send_callbacks, options.num_send_ops) = self.sends.start_and_width();
        (options.recv_callbacks, options.num_recv_ops) = self.recvs.start_and_width();
        // Plugins that are too old for this field always do so.
        options.use_major_to_minor_data_layout_for_callbacks = true;
    }
}
