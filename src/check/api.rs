//! Calls into a plugin, without the library's checks.
//!
//! Probes break the header's rules on purpose, and meet plugins that do, so nothing can make these
//! calls sound. What contains them is the process: an [`Api`] exists only in a child that runs one
//! probe, and whose death is a result. For the same reason, probes release only what they test.

use std::ffi::c_char;

use pjrt::probing;
use pjrt::supervise::Phase;
use pjrt::{ApiVersion, Code};
use pjrt_sys::*;

use super::verdict::{Probed, Refusal, Stop};

/// Fills in an argument struct, makes the call, and gives the struct back with its results.
macro_rules! call {
    ($api:expr, $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut args = pjrt_sys::$args::new();
        $(args.$field = call!(@value $field $($value)?);)*
        $api.call(&mut args).map(|()| args)
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

/// [`call!`] for a function that returns an array, which it copies.
macro_rules! call_for_array {
    ($api:expr, $args:ident $fields:tt => $start:ident, $length:ident) => {
        call!($api, $args $fields).and_then(|out| $crate::check::api::array(&out, out.$start, out.$length))
    };
}

/// [`call!`] for a function that returns a string or bytes, which it copies.
macro_rules! call_for_bytes {
    ($api:expr, $args:ident $fields:tt => $start:ident, $length:ident) => {
        call!($api, $args $fields).and_then(|out| $crate::check::api::bytes(&out, out.$start, out.$length))
    };
}

/// [`call!`] for a function that returns a handle, which must not be null.
macro_rules! call_for_handle {
    ($api:expr, $args:ident $fields:tt => $handle:ident) => {
        call!($api, $args $fields).and_then(|out| $crate::check::api::handle(&out, out.$handle))
    };
}

/// A function of the main table that can fail.
pub trait Call: Function<Table = PJRT_Api, Output = *mut PJRT_Error> {}
impl<F: Function<Table = PJRT_Api, Output = *mut PJRT_Error>> Call for F {}

#[derive(Clone, Copy)]
pub struct Api {
    /// A copy, in which the slots that the plugin's table is too short for are null.
    pub table: PJRT_Api,
    /// Whether each argument struct gets more fields, as a caller with a later header has.
    pub as_newer_caller: bool,
}

// SAFETY: the table never changes, and PJRT's functions may be called from any thread.
unsafe impl Sync for Api {}

#[repr(C)]
struct Lengthened<F> {
    args: F,
    /// Zeros, since a plugin that is newer than we are knows the first of them.
    later_fields: [usize; 32],
}

impl Api {
    pub fn new(table: PJRT_Api) -> Self {
        Self { table, as_newer_caller: false }
    }

    pub fn version(&self) -> ApiVersion {
        ApiVersion::new(self.table.pjrt_api_version.major_version, self.table.pjrt_api_version.minor_version)
    }

    /// Gives a struct the size of the plugin's own version, unless a probe has chosen another.
    pub fn fit<T: Versioned>(&self, name: &str, args: &mut T) {
        // SAFETY: every such struct starts with its size.
        let size = unsafe { &mut *(&raw mut *args).cast::<usize>() };
        if *size == T::STRUCT_SIZE {
            *size = probing::older_size(name, self.version()).unwrap_or(T::STRUCT_SIZE);
        }
    }

    pub fn call<F: Call>(&self, args: &mut F) -> Probed {
        if !self.as_newer_caller {
            self.fit(F::NAME, args);
            return self.call_at(args);
        }
        let mut longer = Lengthened { args: *args, later_fields: [0; _] };
        // SAFETY: every argument struct starts with its size.
        unsafe { (&raw mut longer).cast::<usize>().write(size_of_val(&longer)) };
        let outcome = self.call_at((&raw mut longer).cast::<F>());
        *args = longer.args;
        outcome
    }

    /// For a struct that may be shorter or longer than an `F`.
    pub fn call_at<F: Call>(&self, args: *mut F) -> Probed {
        self.outcome(F::NAME, self.enter(args)?)
    }

    /// Makes the call, and leaves the result as it is.
    pub fn enter<F: Function<Table = PJRT_Api>>(&self, args: *mut F) -> Probed<F::Output> {
        let function = self.slot::<F>()?;
        Phase::Calling(F::NAME).begin();
        // SAFETY: the slot lay inside the plugin's table. For the arguments, see the top of this file.
        unsafe { call_slot(function, args) }
    }

    pub fn slot<F: Function<Table = PJRT_Api>>(&self) -> Probed<unsafe extern "C" fn(*mut F) -> F::Output> {
        F::slot(&self.table).ok_or_else(|| Stop::Unimplemented(format!("it has no {}", F::NAME)))
    }

    /// Reads and frees what `function` returned.
    pub fn outcome(&self, function: &'static str, error: *mut PJRT_Error) -> Probed {
        if error.is_null() {
            return Ok(());
        }
        let refusal = Refusal { function, code: self.code_of(error), message: self.message_of(error) };
        self.destroy_error(error)?;
        Err(Stop::Refused(refusal))
    }

    pub fn destroy_error(&self, error: *mut PJRT_Error) -> Probed {
        let mut args = PJRT_Error_Destroy_Args::new();
        args.error = error;
        self.enter(&raw mut args)
    }

    fn code_of(&self, error: *mut PJRT_Error) -> Result<Code, String> {
        let mut args = PJRT_Error_GetCode_Args::new();
        args.error = error;
        match self.enter(&raw mut args) {
            Ok(second) if second.is_null() => Ok(probing::code(args.code.0)),
            Ok(_) => Err("PJRT_Error_GetCode returned an error of its own".into()),
            Err(_) => Err("it has no PJRT_Error_GetCode".into()),
        }
    }

    fn message_of(&self, error: *mut PJRT_Error) -> Result<String, String> {
        let mut args = PJRT_Error_Message_Args::new();
        args.error = error;
        self.enter(&raw mut args).map_err(|_| "it has no PJRT_Error_Message")?;
        let text = copy(&args, args.message.cast(), args.message_size)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

/// Makes a call, whose exception fails the probe.
///
/// # Safety
///
/// As for the call itself.
pub unsafe fn call_slot<F: Function>(
    function: unsafe extern "C" fn(*mut F) -> F::Output,
    args: *mut F,
) -> Probed<F::Output> {
    // SAFETY: the caller's promise.
    unsafe { probing::catching(function, args) }
        .map_err(|exception| Stop::Fail(format!("{} threw {exception}", F::NAME)))
}

fn copy<F: Function, T: Copy>(_: &F, start: *const T, length: usize) -> Result<Vec<T>, String> {
    // SAFETY: the plugin just returned the array, and it is copied at once.
    let items = unsafe { probing::array(start, length) };
    items.map(<[T]>::to_vec).map_err(|fault| format!("{} returned {fault}", F::NAME))
}

pub fn array<F: Function, T: Copy>(args: &F, start: *const T, length: usize) -> Probed<Vec<T>> {
    copy(args, start, length).map_err(Stop::Fail)
}

pub fn bytes<F: Function>(args: &F, start: *const c_char, length: usize) -> Probed<Vec<u8>> {
    array(args, start.cast(), length)
}

pub fn handle<F: Function, T>(_: &F, handle: *mut T) -> Probed<*mut T> {
    expect!(!handle.is_null(), "{} returned a null handle", F::NAME);
    Ok(handle)
}
