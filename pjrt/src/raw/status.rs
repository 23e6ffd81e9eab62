//! From a plugin's error to ours.

use std::ffi::{c_char, c_void};
use std::ptr::NonNull;

use pjrt_sys::{
    PJRT_Error, PJRT_Error_Destroy_Args, PJRT_Error_ForEachPayload_Args, PJRT_Error_GetCode_Args,
    PJRT_Error_Message_Args,
};

use super::{Api, catching, read};
use crate::backend::{means_out_of_memory, original_message};
use crate::{ApiVersion, Code, Error, ErrorKind};

type Payloads = Vec<(String, Vec<u8>)>;

impl Api {
    /// Copies and frees an error. This goes through the table, because the errors of older plugins
    /// have no vtable.
    ///
    /// # Safety
    ///
    /// `error` must be a live error of this plugin, which the caller owns and gives up.
    #[cold]
    pub unsafe fn take_error(&self, function: &'static str, error: NonNull<PJRT_Error>) -> Error {
        // SAFETY: the error is live until the second call, and is not used afterwards.
        let (payloads, (code, text)) = unsafe { (self.error_payloads(error), self.take_status(error)) };
        self.record(function, if code == Code::UNIMPLEMENTED { "unimplemented" } else { "failed" });
        let kind = match code {
            Code::UNIMPLEMENTED => ErrorKind::Unsupported,
            Code::INVALID_ARGUMENT => ErrorKind::InvalidArgument,
            // A plugin that is starting has asked for no memory, and may mean any other resource.
            Code::RESOURCE_EXHAUSTED if function != "PJRT_Plugin_Initialize" => ErrorKind::OutOfMemory,
            _ => ErrorKind::Plugin,
        };
        let error = self
            .error(kind, function, format!("{function} failed with {code}: {text}"))
            .edit(|details| (details.code, details.payloads) = (Some(code), payloads));
        if kind == ErrorKind::OutOfMemory {
            return error.advise(
                "Free some buffers, or use smaller arrays. `memory_use` gives what a program needs.",
            );
        }
        if !(text.contains("_Args size") || text.contains("struct_size")) {
            return error;
        }
        error.explain(ErrorKind::Incompatible, "the plugin refused the size of an argument struct").advise(format!(
            "It has PJRT API {}, and this program was built for {}. Use a plugin that accepts other versions' sizes.",
            self.version,
            ApiVersion::HEADER
        ))
    }

    /// Returns an error's code and message, and frees it.
    ///
    /// # Safety
    ///
    /// As for [`take_error`](Self::take_error).
    pub unsafe fn take_status(&self, error: NonNull<PJRT_Error>) -> (Code, String) {
        // SAFETY: the error is live until the last of these, and is not used afterwards.
        let (code, text, ()) =
            unsafe { (self.error_code(error), self.error_text(error), self.free_error(error)) };
        let text = text.unwrap_or_else(|| "the plugin gave no reason".into());
        let has_lost_code = matches!(code, Code::INTERNAL | Code::UNKNOWN) && means_out_of_memory(&text);
        (if has_lost_code { Code::RESOURCE_EXHAUSTED } else { code }, text)
    }

    unsafe fn error_code(&self, error: NonNull<PJRT_Error>) -> Code {
        let Some(get_code) = self.table.PJRT_Error_GetCode else { return Code::UNKNOWN };
        let mut args = PJRT_Error_GetCode_Args::new();
        args.error = error.as_ptr();
        // SAFETY: the caller keeps the error alive.
        match unsafe { catching(get_code, &raw mut args) }.map(NonNull::new) {
            Ok(None) if args.code.0 != 0 => return Code(args.code.0),
            // SAFETY: a second error is ours too. Asking for its code could go on for ever.
            Ok(Some(second)) if second != error => unsafe { self.free_error(second) },
            _ => {}
        }
        Code::UNKNOWN
    }

    unsafe fn error_text(&self, error: NonNull<PJRT_Error>) -> Option<String> {
        let mut args = PJRT_Error_Message_Args::new();
        args.error = error.as_ptr();
        // SAFETY: the caller keeps the error alive, and with it the message.
        let text = unsafe {
            catching(self.table.PJRT_Error_Message?, &raw mut args).ok()?;
            read::slice(args.message.cast::<u8>(), args.message_size, read::MAX_TEXT_BYTES).ok()?
        };
        (!text.is_empty()).then(|| original_message(&String::from_utf8_lossy(text)).trim_end().to_owned())
    }

    unsafe fn error_payloads(&self, error: NonNull<PJRT_Error>) -> Payloads {
        let mut payloads = Payloads::new();
        let Some(for_each) = self.table.PJRT_Error_ForEachPayload else { return payloads };
        let mut args = PJRT_Error_ForEachPayload_Args::new();
        (args.error, args.visitor, args.user_arg) =
            (error.as_ptr(), Some(copy_payload as _), (&raw mut payloads).cast());
        // SAFETY: the caller keeps the error alive, and the visitor is only used during the call.
        let second = unsafe { catching(for_each, &raw mut args) }.ok().and_then(NonNull::new);
        if let Some(second) = second.filter(|second| *second != error) {
            // SAFETY: a second error is ours too.
            unsafe { self.free_error(second) };
        }
        payloads
    }

    unsafe fn free_error(&self, error: NonNull<PJRT_Error>) {
        let mut args = PJRT_Error_Destroy_Args::new();
        args.error = error.as_ptr();
        if let Some(destroy) = self.table.PJRT_Error_Destroy {
            // SAFETY: the caller gives the error up.
            drop(unsafe { catching(destroy, &raw mut args) });
        }
    }
}

/// Nothing here can panic. A payload that cannot be read is left out.
unsafe extern "C" fn copy_payload(
    key: *const c_char,
    key_size: usize,
    value: *const c_char,
    value_size: usize,
    payloads: *mut c_void,
) {
    // SAFETY: the plugin lends both strings for this call.
    let read =
        |start: *const c_char, size| unsafe { read::slice(start.cast::<u8>(), size, read::MAX_TEXT_BYTES) };
    if let (Ok(key), Ok(value)) = (read(key, key_size), read(value, value_size)) {
        // SAFETY: this is the list of `error_payloads`, which does not use it during its call.
        unsafe { &mut *payloads.cast::<Payloads>() }
            .push((String::from_utf8_lossy(key).into(), value.into()));
    }
}
