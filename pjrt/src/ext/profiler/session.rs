//! The profiler's C API, which has a table and an error type of its own.

use std::ptr::NonNull;

use parking_lot::Mutex;
use pjrt_sys::{
    Function, PJRT_Profiler_Extension, PLUGIN_Profiler, PLUGIN_Profiler_Api, PLUGIN_Profiler_Consume_Args,
    PLUGIN_Profiler_ConsumeResult_Destroy_Args, PLUGIN_Profiler_Destroy_Args, PLUGIN_Profiler_Error,
    PLUGIN_Profiler_Error_Destroy_Args, PLUGIN_Profiler_Error_GetCode_Args,
    PLUGIN_Profiler_Error_Message_Args, PLUGIN_Profiler_Serialize_Args, PLUGIN_Profiler_Stop_Args,
};

use crate::process::gate;
use crate::raw::exception::catching;
use crate::raw::extension::copy_table;
use crate::raw::{Api, Handle};
use crate::stats::Counter;
use crate::{Code, Error, ErrorKind, Result};

/// The plugins that are being profiled. Each has one recorder for the whole process.
static IN_USE: Mutex<Vec<&'static Api>> = Mutex::new(Vec::new());

/// A plugin's place in [`IN_USE`], and our copy of its table. `call!` takes it in place of an [`Api`].
struct Functions {
    api: &'static Api,
    table: PLUGIN_Profiler_Api,
}

// SAFETY: as for `Api`: the copy never changes, and points into a library that is never unloaded.
unsafe impl Send for Functions {}
// SAFETY: as for `Send`.
unsafe impl Sync for Functions {}

impl Functions {
    fn claim(api: &'static Api) -> Result<Self> {
        let _pass = gate::enter()?;
        let ext =
            api.extension::<PJRT_Profiler_Extension>().map_err(|error| error.advise("libtpu has it."))?;
        let start = ext.table.profiler_api;
        if start.is_null() || !start.is_aligned() {
            return Err(api.misbehaved("GetPjrtApi", "a profiler extension without a table"));
        }
        // SAFETY: it is aligned static data, which starts with its size.
        let table = unsafe { copy_table(start) };
        let mut in_use = IN_USE.lock();
        if in_use.iter().any(|other| std::ptr::eq(*other, api)) {
            return Err(Error::new(ErrorKind::Busy, "this plugin is being profiled already")
                .advise("Finish or drop that profiler first."));
        }
        in_use.push(api);
        Ok(Self { api, table })
    }

    fn require<F: Function<Table = PLUGIN_Profiler_Api>>(
        &self,
    ) -> Result<unsafe extern "C" fn(*mut F) -> F::Output> {
        F::slot(&self.table).ok_or_else(|| self.api.missing(F::NAME))
    }

    /// # Safety
    ///
    /// As for [`Api::call`].
    unsafe fn call<F>(&self, args: &mut F) -> Result<()>
    where
        F: Function<Table = PLUGIN_Profiler_Api, Output = *mut PLUGIN_Profiler_Error>,
    {
        let _pass = gate::enter()?;
        // SAFETY: the slot lay inside the plugin's table, and the caller vouches for `args`.
        let returned = unsafe { catching(self.require::<F>()?, &raw mut *args) };
        let returned = returned.map_err(|exception| self.api.threw(F::NAME, exception))?;
        let Some(error) = NonNull::new(returned) else { return Ok(()) };
        // SAFETY: the function handed the error over to us, and it is not used after it is freed.
        let (code, text) = unsafe {
            let read = (self.error_code(error), self.error_text(error));
            self.free_error(error);
            read
        };
        let kind = match code {
            Code::UNIMPLEMENTED => ErrorKind::Unsupported,
            Code::INVALID_ARGUMENT => ErrorKind::InvalidArgument,
            _ => ErrorKind::Plugin,
        };
        let text = text.as_deref().map_or("the plugin gave no reason", str::trim_end);
        let error = self.api.error(kind, F::NAME, format!("{} failed with {code}: {text}", F::NAME));
        Err(error.edit(|details| details.code = Some(code)))
    }

    unsafe fn error_code(&self, error: NonNull<PLUGIN_Profiler_Error>) -> Code {
        let Some(get_code) = self.table.error_get_code else { return Code::UNKNOWN };
        let mut args = PLUGIN_Profiler_Error_GetCode_Args::new();
        args.error = error.as_ptr();
        // SAFETY: the caller keeps the error alive.
        match unsafe { catching(get_code, &raw mut args) }.map(NonNull::new) {
            Ok(None) if args.code > 0 => return Code(args.code.unsigned_abs()),
            // SAFETY: a second error is ours too.
            Ok(Some(second)) if second != error => unsafe { self.free_error(second) },
            _ => {}
        }
        Code::UNKNOWN
    }

    unsafe fn error_text(&self, error: NonNull<PLUGIN_Profiler_Error>) -> Option<String> {
        let mut args = PLUGIN_Profiler_Error_Message_Args::new();
        args.error = error.as_ptr();
        // SAFETY: the caller keeps the error alive, and with it the message.
        unsafe {
            catching(self.table.error_message?, &raw mut args).ok()?;
            self.api.text(&args, args.message, args.message_size).ok().filter(|text| !text.is_empty())
        }
    }

    unsafe fn free_error(&self, error: NonNull<PLUGIN_Profiler_Error>) {
        let mut args = PLUGIN_Profiler_Error_Destroy_Args::new();
        args.error = error.as_ptr();
        if let Some(destroy) = self.table.error_destroy {
            // SAFETY: the caller gives the error up.
            drop(unsafe { catching(destroy, &raw mut args) });
        }
    }
}

impl Drop for Functions {
    fn drop(&mut self) {
        // A forked child may have inherited the lock.
        if !gate::is_forked() {
            IN_USE.lock().retain(|other| !std::ptr::eq(*other, self.api));
        }
    }
}

/// A profiler that has been started.
pub(super) struct Session {
    functions: Functions,
    handle: Handle<PLUGIN_Profiler>,
}

impl Session {
    /// `options` is a serialised `ProfileOptions`.
    pub fn start(api: &'static Api, options: &[u8]) -> Result<Self> {
        let functions = Functions::claim(api)?;
        functions.require::<PLUGIN_Profiler_Stop_Args>()?;
        functions.require::<PLUGIN_Profiler_Destroy_Args>()?;
        let (options, options_size) = (options.as_ptr().cast(), options.len());
        // SAFETY: the options outlive the call.
        let out = unsafe { call!(functions, PLUGIN_Profiler_Create_Args { options, options_size }) }?;
        let session = Self { handle: api.handle(&out, out.profiler)?, functions };
        Counter::Others.add(1);
        // SAFETY: the profiler is alive, and new.
        unsafe { call!(session.functions, PLUGIN_Profiler_Start_Args { profiler: session.handle.ptr() }) }?;
        Ok(session)
    }

    pub fn api(&self) -> &'static Api {
        self.functions.api
    }

    pub fn stop(&mut self) -> Result<()> {
        // SAFETY: the profiler is alive, and no other thread is using it.
        unsafe { call!(self.functions, PLUGIN_Profiler_Stop_Args { profiler: self.handle.ptr() }) }.map(drop)
    }

    /// Stops, and lends all that has not been drained.
    pub fn collect<T>(mut self, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.stop()?;
        let (functions, profiler) = (&self.functions, self.handle.ptr());
        // SAFETY: the profiler is alive and stopped.
        let out = unsafe { call!(functions, PLUGIN_Profiler_CollectData_Args { profiler }) }?;
        let size = out.buffer_size_in_bytes;
        // The header has the caller bring a buffer to a second call. XLA instead lends its own at the
        // first, and a second would write nothing.
        if !out.buffer.is_null() || size == 0 {
            // SAFETY: the buffer is the profiler's, which is destroyed afterwards.
            return read(unsafe { functions.api.bytes(&out, out.buffer.cast(), size) }?);
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {size} bytes for the profile"))
                .advise("Profile a shorter region.")
        })?;
        bytes.resize(size, 0);
        let buffer = bytes.as_mut_ptr();
        // SAFETY: the buffer has the size that the plugin asked for.
        unsafe {
            call!(
                functions,
                PLUGIN_Profiler_CollectData_Args { profiler, buffer, buffer_size_in_bytes: size }
            )
        }?;
        read(&bytes)
    }

    /// Lends what has been recorded since the last time, and records on.
    pub fn drain<T>(&mut self, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let (_pass, functions, profiler) = (gate::enter()?, &self.functions, self.handle.ptr());
        functions.require::<PLUGIN_Profiler_Consume_Args>()?;
        functions.require::<PLUGIN_Profiler_Serialize_Args>()?;
        let destroy = functions.require::<PLUGIN_Profiler_ConsumeResult_Destroy_Args>()?;
        // SAFETY: the profiler is alive, and no other thread is using it.
        let out = unsafe { call!(functions, PLUGIN_Profiler_Consume_Args { profiler }) }?;
        let consume_result = functions.api.handle(&out, out.result)?.ptr();
        // SAFETY: the result is this profiler's, and owns the bytes until it is destroyed.
        let bytes = unsafe {
            call!(functions, PLUGIN_Profiler_Serialize_Args { profiler, consume_result })
                .and_then(|out| functions.api.bytes(&out, out.serialized_bytes.cast(), out.serialized_size))
        };
        let result = bytes.and_then(read);
        let mut args = PLUGIN_Profiler_ConsumeResult_Destroy_Args::new();
        args.consume_result = consume_result;
        // SAFETY: the result is ours, and this follows the last use of its bytes.
        drop(unsafe { catching(destroy, &raw mut args) });
        result
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        Counter::Others.add(-1);
        let Some(_pass) = gate::try_enter() else { return };
        // SAFETY: we own the profiler, and nothing else refers to it.
        let destroyed =
            unsafe { call!(self.functions, PLUGIN_Profiler_Destroy_Args { profiler: self.handle.ptr() }) };
        destroyed.map(drop).unwrap_or_else(|error| super::warn(&error));
    }
}
