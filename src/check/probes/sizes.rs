//! Argument structs from callers whose header is older or newer than the plugin's.

use std::mem::offset_of;

use pjrt::probing;
use pjrt_sys::*;

use super::{CLIENT, EXECUTED, INITIALIZED, Probe, probe};
use crate::check::api::{self, Api};
use crate::check::session::PROGRAM;
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Stop, optional, refused};

pub fn probes() -> Vec<Probe> {
    vec![
        probe(
            "size.newer-start",
            INITIALIZED,
            "initialisation accepts the longer structs of a later header",
            newer_start,
        ),
        probe("size.newer-run", EXECUTED, "so do uploading, compiling, running and downloading", newer_run),
        probe(
            "size.older-client",
            CLIENT,
            "API 0.55's PJRT_Client_Create_Args is not read past its end",
            older_client,
        ),
        probe(
            "size.older-options",
            EXECUTED,
            "API 0.55's PJRT_ExecuteOptions is not read past its end",
            older_options,
        ),
        probe("size.too-small", INITIALIZED, "a struct with no room for its results is refused", too_small),
    ]
}

fn newer_start(subject: &Subject<'_>) -> Probed {
    let api = Api { as_newer_caller: true, ..subject.opened()? };
    probing::keeping_signal_handlers(&api.table, || api.call(&mut PJRT_Plugin_Initialize_Args::new()))??;
    optional(api.call(&mut PJRT_Plugin_Attributes_Args::new())).map(drop)
}

fn newer_run(subject: &Subject<'_>) -> Probed {
    let mut session = subject.session()?;
    session.api.as_newer_caller = true;
    session.run_as_usual(session.compile(PROGRAM)?)
}

/// A lasting copy of a struct's first `size` bytes, after which any access is a segfault.
fn cut_short<T: Versioned>(whole: &T, size: usize) -> Probed<*mut T> {
    // A multiple of every page size.
    const PAGE: usize = 1 << 16;
    assert!((size_of::<usize>()..=size_of::<T>()).contains(&size) && size.is_multiple_of(align_of::<T>()));
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new and never unmapped, and the copy lies in its accessible half.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
        if start == libc::MAP_FAILED || libc::mprotect(start, PAGE, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            return Err(Stop::Skip(format!("cannot map memory: {}", std::io::Error::last_os_error())));
        }
        let copy = start.byte_add(PAGE - size);
        copy.copy_from((&raw const *whole).cast(), size);
        copy.cast::<usize>().write(size);
        Ok(copy.cast())
    }
}

/// The header lets a plugin choose whether to serve older callers.
fn may_refuse<T>(outcome: Probed<T>) -> Probed<T> {
    outcome.map_err(|stop| match stop {
        Stop::Refused(refusal) => Stop::Unimplemented(format!("it refuses the older struct\n{refusal}")),
        other => other,
    })
}

fn older_client(subject: &Subject<'_>) -> Probed {
    let (api, options) = (subject.api()?, subject.client_options());
    let (mut whole, encoded) = (PJRT_Client_Create_Args::new(), probing::named_values(&options));
    (whole.create_options, whole.num_options) = (encoded.as_ptr(), encoded.len());
    let older = cut_short(&whole, offset_of!(PJRT_Client_Create_Args, kv_try_get_callback))?;
    may_refuse(api.call_at(older))?;
    // SAFETY: this field lies inside the copy.
    api::handle(&whole, unsafe { (*older).client }).map(drop)
}

fn older_options(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let (executable, input) = (session.compile(PROGRAM)?, session.input()?);
    let older = cut_short(&PJRT_ExecuteOptions::new(), offset_of!(PJRT_ExecuteOptions, context))?;
    session.expect_usual_output(may_refuse(session.execute_with(executable, &[input], older))?)
}

/// Asks for the plugin's attributes with a struct that claims to end before them. The memory is
/// there all the same.
pub fn call_with_no_room(api: &Api) -> Probed {
    let mut args = PJRT_Plugin_Attributes_Args::new();
    args.struct_size = offset_of!(PJRT_Plugin_Attributes_Args, attributes);
    let outcome = api.call(&mut args);
    expect!(args.attributes.is_null(), "PJRT_Plugin_Attributes wrote past the struct_size that it was given");
    outcome
}

fn too_small(subject: &Subject<'_>) -> Probed {
    refused(call_with_no_room(&subject.api()?), "a struct with no room for its results").map(drop)
}
