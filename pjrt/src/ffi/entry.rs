//! The C functions that plugins call.
//!
//! A handler is a bare function pointer, with no argument of ours and no name in its frame. So there
//! is a fixed supply of functions, each of which knows its own slot.

use std::cell::Cell;
use std::ffi::c_void;
use std::ops::ControlFlow;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use pjrt_sys::{
    XLA_FFI_CallFrame, XLA_FFI_Error, XLA_FFI_InternalExtension_Type, XLA_FFI_Metadata_Extension,
};

use super::registry::Registry;
use super::run::Run;
use super::xla::{HEADER_VERSION, Xla};
use super::{Call, arrays};
use crate::process::handlers::{self, Offer};
use crate::{Error, ErrorKind, Result};

pub(super) type Function = unsafe extern "C" fn(*mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error;

pub(super) enum Body {
    Rust(Box<dyn Fn(&Call) -> super::Result + Send + Sync>),
    /// Another library's `XLA_FFI_Handler`.
    Foreign(Function),
}

pub(super) struct Registered {
    pub name: String,
    /// As in "the custom call `name`".
    pub what: String,
    /// Whether the handler is lent slices.
    pub on_host: bool,
    /// Whether the handler's arrays are in host memory, as those of a device's handler are on the CPU.
    pub has_host_memory: bool,
    pub registry: &'static Registry,
    pub body: Body,
}

const SIDE: usize = 32;

macro_rules! square_of_functions {
    ($($index:literal)*) => { square_of_functions!(@rows [$($index)*] $($index)*) };
    (@rows $columns:tt $($row:literal)*) => { [$(square_of_functions!(@row $row $columns)),*] };
    (@row $row:literal [$($column:literal)*]) => { [$(function::<{ $row * SIDE + $column }>),*] };
}

#[allow(clippy::erasing_op, clippy::identity_op)]
static FUNCTIONS: [[Function; SIDE]; SIDE] = square_of_functions!(
    0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31
);
static SLOTS: [OnceLock<Box<Registered>>; SIDE * SIDE] = [const { OnceLock::new() }; SIDE * SIDE];

thread_local! {
    /// The table of the plugin that last asked a handler for its version, on this thread.
    pub(super) static ASKED_BY: Cell<Option<Xla>> = const { Cell::new(None) };
}

/// A function, and the slot that it serves. None is given out twice: a plugin may have kept it.
pub(super) fn claim() -> Result<(Function, &'static OnceLock<Box<Registered>>)> {
    static CLAIMED: AtomicUsize = AtomicUsize::new(0);
    let index = CLAIMED.fetch_add(1, Ordering::Relaxed);
    let slot = SLOTS.get(index).ok_or_else(|| {
        Error::new(ErrorKind::Unsupported, format!("a process can register only {} handlers", SLOTS.len()))
            .advise("Let one handler serve several operations, and tell them apart by an attribute.")
    })?;
    Ok((FUNCTIONS[index / SIDE][index % SIDE], slot))
}

unsafe extern "C" fn function<const SLOT: usize>(frame: *mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error {
    // SAFETY: the plugin lends the frame for the call.
    unsafe { serve(frame, SLOT) }
}

/// An older plugin's frame is shorter than our struct, so it is only read field by field.
#[inline(never)]
unsafe fn serve(frame: *mut XLA_FFI_CallFrame, slot: usize) -> *mut XLA_FFI_Error {
    // SAFETY: the plugin lends the frame, and all that it points to, for the call.
    let (xla, asked) = unsafe {
        let xla = Xla::new((*frame).api);
        (xla, answer_for_version(frame, xla))
    };
    let registered = SLOTS[slot].get();
    if let Some(Body::Foreign(handler)) = registered.filter(|_| asked).map(|registered| &registered.body) {
        // SAFETY: its registration vouches for it. It replaces our version with that of its own headers.
        return unsafe { handler(frame) };
    }
    let Some(xla) = xla.filter(|_| !asked) else { return null_mut() };
    // A handler may sleep while other threads work for it, and `exit` would take its run for finished.
    let _pass = crate::process::gate::enter_from_plugin();
    match registered {
        // SAFETY: as above.
        Some(handler) => unsafe { handler.serve(frame, xla) },
        None => {
            xla.make_error(&Error::new(ErrorKind::NotFound, "the registration of this custom call failed"))
        }
    }
}

/// Whether this call only asks which version we speak. A plugin drops a handler that is newer than
/// itself, so we speak its own if we can.
unsafe fn answer_for_version(frame: *mut XLA_FFI_CallFrame, xla: Option<Xla>) -> bool {
    // SAFETY: the caller's frame owns its chain, and a link's type says which struct it starts.
    unsafe {
        let mut link = (*frame).extension_start;
        while !link.is_null() && (*link).type_ != XLA_FFI_InternalExtension_Type::XLA_FFI_Extension_Metadata {
            link = (*link).next;
        }
        if link.is_null() {
            return false;
        }
        let version = &mut (*(*link.cast::<XLA_FFI_Metadata_Extension>()).metadata).api_version;
        (version.major_version, version.minor_version) =
            xla.map_or(HEADER_VERSION, |xla| xla.version().min(HEADER_VERSION));
    }
    ASKED_BY.set(xla);
    true
}

impl Registered {
    unsafe fn serve(&self, frame: *mut XLA_FFI_CallFrame, xla: Xla) -> *mut XLA_FFI_Error {
        unsafe extern "C" fn call(
            frame: *mut XLA_FFI_CallFrame,
            handler: *const c_void,
        ) -> *mut XLA_FFI_Error {
            // SAFETY: they are the frame and the handler of the offer below.
            unsafe {
                let (handler, Some(xla)) = (&*handler.cast::<Registered>(), Xla::new((*frame).api)) else {
                    return null_mut();
                };
                for_plugin(xla, handler.call(frame, xla, None))
            }
        }
        // SAFETY: the caller's frame lasts for this call, and has the context of a call that is under way.
        unsafe {
            if let Some(run) = self.registry.run_of(&xla, (*frame).ctx) {
                let call = || self.call(frame, xla, Some(&run));
                return for_plugin(
                    xla,
                    supervise(&run, (&self.name, self.has_host_memory), frame, xla, call),
                );
            }
            let mut offer = Offer {
                size: size_of::<Offer>(),
                plugin: self.registry.plugin(),
                frame,
                name: self.name.as_ptr(),
                name_length: self.name.len(),
                call,
                handler: std::ptr::from_ref(self).cast(),
                outcome: null_mut(),
                has_host_memory: self.has_host_memory,
            };
            if handlers::offer_to_others(&mut offer) {
                offer.outcome
            } else {
                for_plugin(xla, self.call(frame, xla, None))
            }
        }
    }

    /// A run's data is Rust's, so a handler is given only that of its own copy's runs.
    unsafe fn call(&self, frame: *mut XLA_FFI_CallFrame, xla: Xla, run: Option<&Run>) -> Result<()> {
        super::guard(&self.what, || match &self.body {
            // SAFETY: the frame outlives the `Call`, and "Host" handlers get only host memory.
            Body::Rust(handler) => handler(&unsafe { Call::new(frame, xla, self.on_host, run) }?),
            Body::Foreign(handler) => {
                // SAFETY: its registration vouches for it, and a handler gives up the error that it returns.
                unsafe { xla.take_error(handler(frame)) }.map_or(Ok(()), |text| Err(text.into()))
            }
        })
    }
}

fn for_plugin(xla: Xla, outcome: Result<()>) -> *mut XLA_FFI_Error {
    outcome.map_or_else(|error| xla.make_error(&error), |()| null_mut())
}

/// Makes one call of a handler for one of our runs, and returns what the plugin is to be told.
///
/// # Safety
///
/// `frame` must be that of the call, which is under way.
unsafe fn supervise(
    run: &Run,
    (name, has_host_memory): (&str, bool),
    frame: *mut XLA_FFI_CallFrame,
    xla: Xla,
    call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // After a failure, a handler's operands may have been computed from made-up results.
    let outcome = run.failure().and_then(|()| call());
    let Some(recovery) = &run.recovery else { return outcome };
    let has_failed = outcome.map_err(|error| run.fail(error)).is_err();
    // SAFETY: the call is under way.
    let device = unsafe { xla.device_ordinal((*frame).ctx) }.ok();
    // SAFETY: the frame outlives the results, which are in host memory, and the handler has returned.
    let results = has_host_memory.then(|| unsafe { arrays::Results::of(frame) });
    match recovery.end_call(name, device, has_failed, &results.unwrap_or_default()) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(()) => run.failure(),
    }
}

pub(super) unsafe extern "C" fn supervise_for_another_copy(offer: &mut Offer) -> bool {
    // SAFETY: the offer is of a call that is under way, and the handler gives up the error that it returns.
    unsafe {
        let Some((xla, registry)) = Xla::new((*offer.frame).api).zip(Registry::find(offer.plugin)) else {
            return false;
        };
        let Some(run) = registry.run_of(&xla, (*offer.frame).ctx) else { return false };
        let name = String::from_utf8_lossy(std::slice::from_raw_parts(offer.name, offer.name_length));
        let call = || {
            let failure = xla.take_error((offer.call)(offer.frame, offer.handler));
            failure.map_or(Ok(()), |message| Err(Error::new(ErrorKind::Plugin, message)))
        };
        offer.outcome =
            for_plugin(xla, supervise(&run, (&name, offer.has_host_memory), offer.frame, xla, call));
    }
    true
}
