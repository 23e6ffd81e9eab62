//! XLA FFI's own table, which a plugin hands to each handler. Its version is not PJRT's.

use std::ffi::{CStr, CString};

use pjrt_sys::{
    Function, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR, XLA_FFI_Api, XLA_FFI_Error, XLA_FFI_Error_Code,
    XLA_FFI_Error_Create_Args, XLA_FFI_Error_Destroy_Args, XLA_FFI_Error_GetDetails_Args,
};

use crate::raw::exception::catching;
use crate::raw::extension::copy_table;
use crate::{Error, ErrorKind, Result};

pub(super) const HEADER_VERSION: (i32, i32) = (XLA_FFI_API_MAJOR as i32, XLA_FFI_API_MINOR as i32);

/// Our own copy, in which the slots that the plugin's is too short for are null. `call!` takes it.
///
/// Since 0.1, the slots that we use have kept their places, and their structs have only grown.
#[derive(Clone, Copy)]
pub(super) struct Xla(XLA_FFI_Api);

pub(super) trait XlaCall: Function<Table = XLA_FFI_Api, Output = *mut XLA_FFI_Error> {}
impl<F: Function<Table = XLA_FFI_Api, Output = *mut XLA_FFI_Error>> XlaCall for F {}

impl Xla {
    /// `None` for a table through which no failure could be reported.
    ///
    /// # Safety
    ///
    /// `table` must be from a call frame.
    pub unsafe fn new(table: *const XLA_FFI_Api) -> Option<Self> {
        // SAFETY: a frame's table starts with its size, and lasts as long as the plugin.
        let table = (!table.is_null() && table.is_aligned()).then(|| unsafe { copy_table(table) })?;
        table.XLA_FFI_Error_Create.map(|_| Self(table))
    }

    pub fn version(&self) -> (i32, i32) {
        (self.0.api_version.major_version, self.0.api_version.minor_version)
    }

    /// # Safety
    ///
    /// `args` must meet the header's contract for the function.
    pub unsafe fn call<F: XlaCall>(&self, args: &mut F) -> Result<()> {
        let Some(function) = F::slot(&self.0) else {
            let (major, minor) = self.version();
            let message = format!("the plugin's XLA FFI {major}.{minor} has no {}", F::NAME);
            return Err(Error::new(ErrorKind::Unsupported, message).advise("A newer plugin may have it."));
        };
        // SAFETY: the caller vouches for `args`.
        let error = unsafe { catching(function, &raw mut *args) }
            .map_err(|exception| exception.into_error(F::NAME))?;
        // SAFETY: the error is ours.
        match unsafe { self.take_error(error) } {
            Some(text) => Err(Error::new(ErrorKind::Plugin, format!("{} failed: {text}", F::NAME))),
            None => Ok(()),
        }
    }

    /// Frees an error, unless it is null, and returns its message.
    ///
    /// # Safety
    ///
    /// The error must be from this table, and the caller gives it up.
    pub unsafe fn take_error(&self, error: *mut XLA_FFI_Error) -> Option<String> {
        // SAFETY: the error is read before it is freed.
        (!error.is_null()).then(|| unsafe { (self.text_of(error), self.free(error)).0 })
    }

    /// [`call`](Self::call) where failure is usual, and not worth a backtrace.
    ///
    /// # Safety
    ///
    /// As for `call`.
    pub unsafe fn succeeds<F: XlaCall>(&self, args: &mut F) -> bool {
        // SAFETY: the caller vouches for `args`, and the error is ours.
        F::slot(&self.0).is_some_and(|function| unsafe {
            catching(function, &raw mut *args)
                .inspect(|error| self.free(*error))
                .is_ok_and(|error| error.is_null())
        })
    }

    /// An error for a handler to return.
    pub fn make_error(&self, error: &Error) -> *mut XLA_FFI_Error {
        let message = CString::new(error.to_string().replace('\0', "\\0")).unwrap_or_default();
        let mut args = XLA_FFI_Error_Create_Args::new();
        (args.message, args.errc) = (message.as_ptr(), XLA_FFI_Error_Code(super::code_of(error).0));
        // SAFETY: the message is a C string, which the function copies.
        self.0
            .XLA_FFI_Error_Create
            .and_then(|create| unsafe { catching(create, &raw mut args) }.ok())
            .unwrap_or_default()
    }

    /// Before 0.4 this slot was `GetMessage`, which leaves the code out.
    unsafe fn text_of(&self, error: *mut XLA_FFI_Error) -> String {
        let mut args = XLA_FFI_Error_GetDetails_Args::new();
        args.error = error;
        // SAFETY: the caller keeps the error alive, and with it the message, which is a C string.
        unsafe {
            self.0.XLA_FFI_Error_GetDetails.inspect(|get| drop(catching(*get, &raw mut args)));
            match args.message.is_null() {
                true => "the plugin gave no reason".to_owned(),
                false => CStr::from_ptr(args.message).to_string_lossy().into_owned(),
            }
        }
    }

    unsafe fn free(&self, error: *mut XLA_FFI_Error) {
        let mut args = XLA_FFI_Error_Destroy_Args::new();
        args.error = error;
        if let Some(destroy) = self.0.XLA_FFI_Error_Destroy.filter(|_| !error.is_null()) {
            // SAFETY: the caller gives the error up.
            drop(unsafe { catching(destroy, &raw mut args) });
        }
    }
}
