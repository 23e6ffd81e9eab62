//! Send and receive callbacks. The device waits for the stream, and dies if that is left incomplete.

use std::ffi::{c_char, c_void};
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Mutex, mpsc};

use pjrt_sys::*;

use crate::error::{Outcome, Status};
use crate::objects::{self, get};
use crate::table::Table;
use crate::{die, event};

const TOTAL: usize = 16;
const GRANULE: usize = 4;

struct Stream {
    received: Mutex<Vec<u8>>,
    complete: mpsc::Sender<Vec<u8>>,
}

struct Chunk(Vec<u8>);

struct CallbackError(Status);

pub fn prepare(options: &PJRT_ExecuteOptions, device: usize) -> impl FnOnce() -> Outcome + Send + use<> {
    if options.num_send_ops == 0
        || options.num_recv_ops == 0
        || !options.use_major_to_minor_data_layout_for_callbacks
    {
        die("the run has no callbacks, or wants them in the device's layout");
    }
    // SAFETY: there is a list for each device, of the length that the options give.
    let (sends, recvs) = unsafe {
        (
            std::slice::from_raw_parts(*options.send_callbacks.add(device), options.num_send_ops),
            std::slice::from_raw_parts(*options.recv_callbacks.add(device), options.num_recv_ops),
        )
    };
    let found =
        sends.iter().find(|info| info.channel_id == 1).zip(recvs.iter().find(|info| info.channel_id == 2));
    let (send, recv) = found.unwrap_or_else(|| die("a channel has no callback"));
    let (send, send_arg) = (send.send_callback, send.user_arg.expose_provenance());
    let (recv, recv_arg) = (recv.recv_callback.unwrap(), recv.user_arg.expose_provenance());
    move || {
        let (complete, completed) = mpsc::channel();
        let stream = objects::create(Stream { received: Mutex::default(), complete });
        // SAFETY: the host gave this pair, and takes the stream.
        unsafe { recv(stream, with_exposed_provenance_mut(recv_arg)) };
        let bytes = completed.recv().unwrap_or_else(|_| die("the stream was left incomplete"));
        let (first, last) = bytes.split_at(TOTAL / 2);
        send_chunk(send, send_arg, first, false)?;
        send_chunk(send, send_arg, last, true)
    }
}

fn send_chunk(send: PJRT_SendCallback, argument: usize, bytes: &[u8], is_last: bool) -> Outcome {
    extern "C" fn delete(_: *mut c_void, chunk: *mut c_void) {
        objects::destroy::<Chunk>(chunk);
    }
    unsafe extern "C" fn make_error(
        code: PJRT_Error_Code,
        text: *const c_char,
        length: usize,
    ) -> *mut PJRT_Error {
        // SAFETY: the host lends its message for the call.
        let message = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), length) });
        objects::create(CallbackError(Status::new(code.0, message)))
    }
    let deleter_arg = objects::create(Chunk(bytes.to_vec()));
    let data = get::<Chunk>(deleter_arg).0.as_ptr().cast_mut().cast();
    let mut chunk = PJRT_Chunk { data, size: bytes.len(), deleter: Some(delete), deleter_arg };
    let mut make_error: PJRT_CallbackError = Some(make_error);
    // SAFETY: the host gave this pair, and takes the chunk.
    let error = unsafe {
        send.unwrap()(&mut chunk, &mut make_error, TOTAL, is_last, with_exposed_provenance_mut(argument))
    };
    if error.is_null() {
        return Ok(());
    }
    let status = get::<CallbackError>(error).0.clone();
    objects::destroy::<CallbackError>(error);
    Err(status)
}

/// The header gives it the chunk, so it releases that even when it is told to fail.
extern "C" fn add_chunk(args: &mut PJRT_CopyToDeviceStream_AddChunk_Args) -> *mut PJRT_Error {
    // SAFETY: the chunk is ours from this call on, and is released after its last use.
    let bytes = unsafe {
        let chunk = *args.chunk;
        let bytes = std::slice::from_raw_parts(chunk.data.cast::<u8>(), chunk.size).to_vec();
        chunk.deleter.unwrap()(chunk.data, chunk.deleter_arg);
        bytes
    };
    crate::error::to_handle(crate::call::wrap("PJRT_CopyToDeviceStream_AddChunk", || receive(args, &bytes)))
}

fn receive(args: &mut PJRT_CopyToDeviceStream_AddChunk_Args, bytes: &[u8]) -> Outcome {
    let stream = get::<Stream>(args.stream);
    let mut received = stream.received.lock().unwrap();
    received.extend(bytes);
    if received.len() > TOTAL || !received.len().is_multiple_of(GRANULE) {
        die("the chunk does not fit");
    }
    if received.len() == TOTAL {
        stream.complete.send(received.clone()).unwrap();
    }
    args.transfer_complete = event::new(Ok(()));
    Ok(())
}

pub fn install(table: &mut Table) {
    table.add_bare(add_chunk);
    table.add(|args: &mut PJRT_CopyToDeviceStream_Destroy_Args| {
        objects::destroy::<Stream>(args.stream);
        Ok(())
    });
    table.add(|args: &mut PJRT_CopyToDeviceStream_TotalBytes_Args| {
        get::<Stream>(args.stream);
        args.total_bytes = TOTAL as i64;
        Ok(())
    });
    table.add(|args: &mut PJRT_CopyToDeviceStream_GranuleSize_Args| {
        get::<Stream>(args.stream);
        args.granule_size_in_bytes = GRANULE as i64;
        Ok(())
    });
    table.add(|args: &mut PJRT_CopyToDeviceStream_CurrentBytes_Args| {
        args.current_bytes = get::<Stream>(args.stream).received.lock().unwrap().len() as i64;
        Ok(())
    });
}
