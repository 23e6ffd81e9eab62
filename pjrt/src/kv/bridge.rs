//! Hands a [`Store`] to `PJRT_Client_Create`.
//!
//! The callbacks' `user_arg` is a number, not a pointer. A plugin that calls late, after its client
//! has failed or gone, finds nothing under that number and gets an error.
//!
//! XLA leaves `struct_size` and `extension_start` of the arguments uninitialised, so the structs are
//! only touched field by field, through the pointer.

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pjrt_sys::{
    PJRT_CallbackError, PJRT_Client_Create_Args, PJRT_Error, PJRT_Error_Code, PJRT_KeyValueGetCallback_Args,
    PJRT_KeyValuePutCallback_Args, PJRT_KeyValueTryGetCallback_Args,
};

use super::Store;
use super::errors::quoted;
use crate::process::gate;
use crate::raw::{callback, read};
use crate::{Code, Error, ErrorKind, Result};

static OPEN: Mutex<HashMap<usize, Served, BuildHasherDefault<DefaultHasher>>> =
    Mutex::new(HashMap::with_hasher(BuildHasherDefault::new()));

#[derive(Clone)]
struct Served {
    store: Arc<dyn Store>,
    longest_wait: Duration,
    /// The key and the value behind each `ALREADY_EXISTS` that the plugin has yet to look into.
    conflicts: Arc<Mutex<Vec<Entry>>>,
}

type Entry = (String, Vec<u8>);

impl Served {
    /// XLA follows `ALREADY_EXISTS` with a try-get whose result it uses unchecked. So the value is
    /// read here, where a failure can still be reported, and kept for that try-get.
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let outcome = self.store.put(key, value);
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            let vanished = || Error::store(format!("the key {} was set, and then was not", quoted(key)));
            let existing = self.store.try_get(key).map_err(Error::store)?.ok_or_else(vanished)?;
            self.conflicts.lock().push((key.to_owned(), existing));
        }
        outcome
    }

    fn try_get(&self, key: &str) -> Result<Vec<u8>> {
        if let Some((_, value)) = self.conflicts.lock().extract_if(.., |entry| entry.0 == key).next() {
            return Ok(value);
        }
        // The code marks this as the one NOT_FOUND that the plugin may take for a missing key.
        let missing = || Error::new(ErrorKind::NotFound, format!("the key {} is not set", quoted(key)));
        self.store.try_get(key)?.ok_or_else(|| missing().edit(|details| details.code = Some(Code::NOT_FOUND)))
    }
}

/// Serves a store until it is dropped.
pub(crate) struct Bridge(usize);

impl Bridge {
    /// Until [`started`](Self::started), no get waits for more than `longest_wait`.
    pub fn new(store: Arc<dyn Store>, longest_wait: Duration) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        OPEN.lock().insert(id, Served { store, longest_wait, conflicts: Arc::default() });
        Self(id)
    }

    pub fn attach(&self, args: &mut PJRT_Client_Create_Args) {
        let id = std::ptr::without_provenance_mut(self.0);
        args.kv_get_callback = Some(get);
        args.kv_try_get_callback = Some(try_get);
        args.kv_put_callback = Some(put);
        [args.kv_get_user_arg, args.kv_try_get_user_arg, args.kv_put_user_arg] = [id; 3];
    }

    /// From here on, the plugin alone says how long to wait: its peers may be busy compiling.
    pub fn started(&self) {
        OPEN.lock().entry(self.0).and_modify(|served| served.longest_wait = Duration::MAX);
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if !gate::is_forked() {
            let served = OPEN.lock().remove(&self.0);
            // Outside the lock: this runs the user's destructor.
            drop(served);
        }
    }
}

/// Runs one request, and converts its failure.
///
/// # Safety
///
/// `key` and `make_error` must be from the arguments of a callback that is under way.
unsafe fn serve(
    id: *mut c_void,
    key: (*const c_char, usize),
    make_error: *mut PJRT_CallbackError,
    request: impl FnOnce(&Served, &str) -> Result<()>,
) -> *mut PJRT_Error {
    let outcome = callback::guard("the store", || {
        // SAFETY: the key lasts for the callback.
        let key = str::from_utf8(unsafe { bytes(key.0, key.1) }?)
            .map_err(|_| Error::invalid("the plugin's key is not UTF-8"))?;
        let served = OPEN.lock().get(&id.addr()).cloned();
        request(&served.ok_or_else(|| Error::store("its client has been destroyed"))?, key)
    });
    let Err(error) = outcome else { return std::ptr::null_mut() };
    let code = match error.kind() {
        ErrorKind::NotFound if error.code() == Some(Code::NOT_FOUND) => Code::NOT_FOUND,
        ErrorKind::AlreadyExists => Code::ALREADY_EXISTS,
        ErrorKind::TimedOut => Code::DEADLINE_EXCEEDED,
        ErrorKind::Unreachable => Code::UNAVAILABLE,
        ErrorKind::InvalidArgument => Code::INVALID_ARGUMENT,
        _ => Code::INTERNAL,
    };
    let message = error.to_string();
    // SAFETY: `callback_error` is a pointer to a function pointer, valid for the callback, and the
    // function copies the message. Without one, there is no way to make an error.
    unsafe {
        let make = make_error.as_ref().copied().flatten();
        make.map_or(std::ptr::null_mut(), |make| {
            make(PJRT_Error_Code(code.0), message.as_ptr().cast(), message.len())
        })
    }
}

/// # Safety
///
/// The bytes must last for `'a`, which is at most the callback that they were given to.
unsafe fn bytes<'a>(start: *const c_char, length: usize) -> Result<&'a [u8]> {
    // SAFETY: the caller passes a pointer and a length that the plugin gave for this callback.
    unsafe { read::slice(start.cast(), length, isize::MAX as usize) }
        .map_err(|fault| Error::invalid(format!("the plugin passed {fault}")))
}

/// A copy that [`free_value`] can release from its pointer alone.
fn copy_value(value: &[u8]) -> Result<*mut c_char> {
    // SAFETY: any size may be asked for. At least one byte, so that null means only failure.
    let copy = unsafe { libc::malloc(value.len().max(1)) }.cast::<u8>();
    if copy.is_null() {
        return Err(Error::store("there is no memory for its value"));
    }
    // SAFETY: the new allocation has room for the value.
    unsafe { copy.copy_from_nonoverlapping(value.as_ptr(), value.len()) };
    Ok(copy.cast())
}

unsafe extern "C" fn free_value(value: *mut c_char) {
    // SAFETY: it came from `copy_value` or is null, and the plugin releases it once.
    unsafe { libc::free(value.cast()) }
}

/// The two kinds of get differ only in their struct and in how they read.
macro_rules! answer {
    ($args:ident, $read:expr) => {{
        ((*$args).value, (*$args).value_size) = (std::ptr::null_mut(), 0);
        (*$args).value_deleter_callback = Some(free_value);
        serve((*$args).user_arg, ((*$args).key, (*$args).key_size), (*$args).callback_error, |served, key| {
            let value: Vec<u8> = $read(served, key)?;
            ((*$args).value, (*$args).value_size) = (copy_value(&value)?, value.len());
            Ok(())
        })
    }};
}

unsafe extern "C" fn get(args: *mut PJRT_KeyValueGetCallback_Args) -> *mut PJRT_Error {
    // SAFETY: the plugin lends us the struct for the call. A negative timeout means no limit.
    let timeout =
        u64::try_from(unsafe { (*args).timeout_in_ms }).map_or(Duration::MAX, Duration::from_millis);
    let read = |served: &Served, key: &str| served.store.get(key, timeout.min(served.longest_wait));
    // SAFETY: the plugin lends us the struct, and all that it points to, for the call.
    unsafe { answer!(args, read) }
}

unsafe extern "C" fn try_get(args: *mut PJRT_KeyValueTryGetCallback_Args) -> *mut PJRT_Error {
    // SAFETY: the plugin lends us the struct, and all that it points to, for the call.
    unsafe { answer!(args, Served::try_get) }
}

unsafe extern "C" fn put(args: *mut PJRT_KeyValuePutCallback_Args) -> *mut PJRT_Error {
    // SAFETY: the plugin lends us the struct, and all that it points to, for the call.
    unsafe {
        serve((*args).user_arg, ((*args).key, (*args).key_size), (*args).callback_error, |served, key| {
            served.put(key, bytes((*args).value, (*args).value_size)?)
        })
    }
}
