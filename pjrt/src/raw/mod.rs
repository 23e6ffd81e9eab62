//! The one path into a plugin.

pub(crate) mod callback;
pub(crate) mod dispatch;
pub(crate) mod exception;
pub(crate) mod extension;
pub(crate) mod float_mode;
pub(crate) mod layout;
pub(crate) mod named;
pub(crate) mod read;
mod record;
pub(crate) mod stack;
mod status;
mod table;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use pjrt_sys::{Function, PJRT_Api, PJRT_Error};

use exception::{Exception, catching};
pub(crate) use table::Extension;

use crate::backend::sizes;
use crate::process::gate;
use crate::{ApiVersion, Error, ErrorKind, Result};

/// Fills in an argument struct, makes the call, and gives the struct back with its results.
/// Unsafe as [`Api::call`] is.
macro_rules! call {
    ($api:expr, $args:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut args = pjrt_sys::$args::new();
        $(args.$field = call!(@value $field $($value)?);)*
        $api.call(&mut args).map(|()| args)
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

/// [`call!`] for a function that returns a string, which it copies.
macro_rules! call_for_text {
    ($api:expr, $args:ident $fields:tt => $text:ident, $size:ident) => {
        call!($api, $args $fields).and_then(|out| $api.text(&out, out.$text, out.$size))
    };
}

/// [`call!`] for a function that returns an array of handles, which it copies.
macro_rules! call_for_handles {
    ($api:expr, $args:ident $fields:tt => $list:ident, $length:ident) => {
        call!($api, $args $fields).and_then(|out| $api.handles(&out, out.$list, out.$length))
    };
}

/// [`call!`] for a function that returns named values, which it copies.
macro_rules! call_for_attributes {
    ($api:expr, $args:ident $fields:tt => $list:ident, $length:ident) => {
        call!($api, $args $fields).and_then(|out| $api.attributes(&out, out.$list, out.$length))
    };
}

/// A plugin's checked function table.
pub(crate) struct Api {
    /// Our own copy, in which the slots that the plugin's table is too short for are null.
    table: PJRT_Api,
    pub version: ApiVersion,
    pub extensions: Vec<Extension>,
    pub path: Arc<Path>,
}

// SAFETY: nothing here changes after construction, and the pointers lead to a library that is
// never unloaded, whose functions PJRT requires to be callable from any thread.
unsafe impl Send for Api {}
// SAFETY: as for `Send`.
unsafe impl Sync for Api {}

/// A plugin's object. It is only ever handed back to the plugin, never dereferenced.
#[repr(transparent)]
pub(crate) struct Handle<T>(NonNull<T>);

// SAFETY: we do not touch what it points to, and PJRT's objects are not tied to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub fn new(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    pub fn ptr(self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// A function of the main table that can fail.
pub(crate) trait Call: Function<Table = PJRT_Api, Output = *mut PJRT_Error> {}
impl<F: Function<Table = PJRT_Api, Output = *mut PJRT_Error>> Call for F {}

impl Api {
    /// Calls the function that takes `args`, if the plugin has it and this process may still use it.
    ///
    /// # Safety
    ///
    /// `args` must meet the header's contract for the function, with live handles of this plugin.
    #[inline]
    pub unsafe fn call<F: Call>(&self, args: &mut F) -> Result<()> {
        let _pass = gate::enter()?;
        // SAFETY: the caller's promise.
        unsafe { self.call_in(&self.table, args) }
    }

    /// Returns a handle for making several calls after entering the exit gate once.
    #[inline(always)]
    pub fn under<'a>(&'a self, _: &'a gate::Pass) -> Entered<'a> {
        Entered(self)
    }

    /// [`call`](Self::call) for a caller that holds a pass, on our copy of one of this plugin's tables.
    #[inline(always)]
    unsafe fn call_in<F: Function<Output = *mut PJRT_Error>>(
        &self,
        table: &F::Table,
        args: &mut F,
    ) -> Result<()> {
        let Some(function) = F::slot(table) else { return Err(self.missing(F::NAME)) };
        if const { sizes::has_grown(F::NAME) }
            && let Some(size) = sizes::older_size(F::NAME, self.version)
        {
            // SAFETY: every argument struct starts with its size.
            unsafe { (&raw mut *args).cast::<usize>().write(size) };
        }
        // SAFETY: the slot lay inside the plugin's table, and the caller vouches for `args`.
        match unsafe { catching(function, &raw mut *args) }.map(NonNull::new) {
            Ok(None) => {
                self.record(F::NAME, "ok");
                Ok(())
            }
            // SAFETY: the function handed this error over to us.
            Ok(Some(error)) => Err(unsafe { self.take_error(F::NAME, error) }),
            Err(exception) => Err(self.threw(F::NAME, exception)),
        }
    }

    /// [`call`](Self::call) for a destructor, which has nobody to report to. In a forked or exiting
    /// process it does nothing, and the object is left to the operating system.
    ///
    /// # Safety
    ///
    /// As for `call`, and the object must not be used again.
    #[inline]
    pub unsafe fn destroy<F: Call>(&self, fill: impl FnOnce(&mut F)) {
        let Some(pass) = gate::try_enter() else { return };
        let mut args = F::default();
        fill(&mut args);
        // SAFETY: the caller's promise.
        unsafe { self.destroy_with(&pass, &mut args) }
    }

    /// [`destroy`](Self::destroy) for many objects under one pass.
    ///
    /// # Safety
    ///
    /// As for `destroy`.
    #[inline(always)]
    pub unsafe fn destroy_with<F: Call>(&self, _: &gate::Pass, args: &mut F) {
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { self.call_in(&self.table, args) } {
            warn_of_failed_release(error);
        }
    }

    /// An address inside the plugin's own code.
    pub fn code_address(&self) -> *const std::ffi::c_void {
        self.table.PJRT_Client_Create.map_or(std::ptr::null(), |function| function as _)
    }

    pub fn table(&self) -> &PJRT_Api {
        &self.table
    }

    pub fn has<F: Function<Table = PJRT_Api>>(&self) -> bool {
        F::slot(&self.table).is_some()
    }

    /// Fails as a call would if the slot is empty, for use before making what only `F` can release.
    #[inline]
    pub fn require<F: Function<Table = PJRT_Api>>(&self) -> Result<()> {
        if self.has::<F>() { Ok(()) } else { Err(self.missing(F::NAME)) }
    }

    #[cold]
    pub(crate) fn missing(&self, function: &'static str) -> Error {
        let versions = format!("its API is {}, and ours is {}", self.version, ApiVersion::HEADER);
        self.error(ErrorKind::Unsupported, function, format!("the plugin has no {function}: {versions}"))
            .advise("A newer plugin may have it.")
    }

    #[cold]
    pub(crate) fn threw(&self, function: &'static str, exception: Exception) -> Error {
        self.record(function, "failed");
        exception.into_error(function).about(self.path.clone())
    }

    #[cold]
    pub fn misbehaved(&self, function: &'static str, returned: &str) -> Error {
        self.error(ErrorKind::Misbehaved, function, format!("{function} returned {returned}"))
            .advise("This is a fault in the plugin: report it to its makers, or try another version.")
    }

    pub(crate) fn error(&self, kind: ErrorKind, function: &'static str, message: String) -> Error {
        Error::new(kind, message)
            .about(self.path.clone())
            .edit(|details| details.function = Some(function.into()))
    }
}

/// A plugin that this thread has a pass for. `call!` takes it.
#[derive(Clone, Copy)]
pub(crate) struct Entered<'a>(&'a Api);

impl Entered<'_> {
    /// # Safety
    ///
    /// As for [`Api::call`].
    #[inline(always)]
    pub unsafe fn call<F: Call>(self, args: &mut F) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.call_in(&self.0.table, args) }
    }
}

#[cold]
pub(crate) fn warn_of_failed_release(error: Error) {
    // A subscriber's panic would cut the owner's `drop` short, or abort if it is unwinding.
    let warn = || tracing::warn!(%error, "the plugin failed to release an object");
    drop(catch_unwind(AssertUnwindSafe(warn)));
}
