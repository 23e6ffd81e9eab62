//! DLPack on the CPU plugin, as C functions for `tests/library/servers/dlpack_peer.py`.
//!
//! A handle is a boxed `Arc<Buffer>`. A function that fails returns null, and `last_error` says why.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, LazyLock};

use pjrt::dlpack::Tensor;
use pjrt::{Buffer, Client};

type Handle = Arc<Buffer>;

static CLIENT: LazyLock<Client> = LazyLock::new(|| Client::cpu().unwrap());

thread_local!(static TEXT: RefCell<CString> = RefCell::default());

/// It lasts until the next one.
fn text(value: impl ToString) -> *const c_char {
    TEXT.set(CString::new(value.to_string()).unwrap());
    last_error()
}

fn report<T>(result: pjrt::Result<T>) -> Option<T> {
    result.map_err(text).ok()
}

fn handle(result: pjrt::Result<Buffer>) -> Option<Box<Handle>> {
    report(result).map(Arc::new).map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn last_error() -> *const c_char {
    TEXT.with_borrow(|text| text.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn import_tensor(
    managed: *mut c_void,
    legacy: bool,
    may_copy: bool,
) -> Option<Box<Handle>> {
    // SAFETY: the script gives up a tensor of this kind, and leaves its array alone.
    let tensor = unsafe { if legacy { Tensor::from_raw_legacy(managed) } else { Tensor::from_raw(managed) } };
    let into_buffer = if may_copy { Tensor::into_buffer } else { Tensor::into_buffer_without_copy };
    handle(tensor.and_then(|tensor| into_buffer(tensor, &CLIENT.default_device()?)))
}

#[unsafe(no_mangle)]
extern "C" fn export_tensor(buffer: &Handle, legacy: bool) -> *mut c_void {
    let into_raw = if legacy { Tensor::into_raw_legacy } else { Tensor::into_raw };
    report(Tensor::from_buffer(buffer.clone()).and_then(into_raw)).unwrap_or_default()
}

/// Donates the buffer to a program of one argument and one result.
#[unsafe(no_mangle)]
unsafe extern "C" fn run_program(program: *const c_char, buffer: Box<Handle>) -> Option<Box<Handle>> {
    // SAFETY: the script passes a C string.
    let program = unsafe { CStr::from_ptr(program) }.to_str().unwrap();
    let buffer = Arc::into_inner(*buffer).unwrap();
    handle(
        CLIENT
            .compile(program)
            .and_then(|program| program.run([buffer])?.into_array())
            .map(|[result]| result),
    )
}

#[unsafe(no_mangle)]
extern "C" fn shape_of(buffer: &Handle) -> *const c_char {
    text(buffer.shape())
}

/// Its elements as a download gives them, in hexadecimal.
#[unsafe(no_mangle)]
extern "C" fn bytes_of(buffer: &Handle) -> *const c_char {
    text(String::from_iter(buffer.to_bytes().unwrap().iter().map(|byte| format!("{byte:02x}"))))
}

#[unsafe(no_mangle)]
extern "C" fn address_of(buffer: &Handle) -> usize {
    buffer.address().unwrap()
}

/// The exported tensors whose deleter has not run.
#[unsafe(no_mangle)]
extern "C" fn tensors_of(buffer: &Handle) -> usize {
    Arc::strong_count(buffer) - 1
}

#[unsafe(no_mangle)]
extern "C" fn drop_buffer(_: Box<Handle>) {}

/// All but the client.
#[unsafe(no_mangle)]
extern "C" fn live_handles() -> usize {
    let stats = pjrt::stats();
    stats.live_handles() - stats.clients
}
