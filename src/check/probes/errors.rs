//! Errors, and the bad input that should cause one.

use std::ptr::null_mut;

use pjrt::Code;
use pjrt_sys::{PJRT_Buffer_Type as Type, *};

use super::sizes::call_with_no_room;
use super::{CLIENT, EXECUTED, INITIALIZED, Probe, probe};
use crate::check::api::{Api, Call};
use crate::check::session::{Buffer, F32, INPUT, PROGRAM, Session};
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Refusal, Stop, optional, refused};

pub fn probes() -> Vec<Probe> {
    vec![
        probe("error.code", INITIALIZED, "an error has one of the header's codes, and not OK", code),
        probe("error.message", INITIALIZED, "an error has a message", message),
        probe(
            "error.null-handles",
            INITIALIZED,
            "the functions that destroy an object accept null",
            null_handles,
        ),
        probe(
            "error.unknown-device",
            CLIENT,
            "a look-up of an id that no device has is refused",
            unknown_device,
        ),
        probe("error.element-type", CLIENT, "an upload of the element type INVALID is refused", element_type),
        probe(
            "error.short-destination",
            CLIENT,
            "a download into too little room is refused",
            short_destination,
        ),
        probe("error.program", EXECUTED, "text that is not a program is refused", program),
        probe("error.argument-count", EXECUTED, "a run with an argument too many is refused", |subject| {
            bad_arguments(subject, "two arguments for one", |session| {
                Ok(vec![session.input()?, session.input()?])
            })
        }),
        probe("error.argument-size", EXECUTED, "an argument with too few elements is refused", |subject| {
            bad_arguments(subject, "an f32[2] for an f32[4]", |session| {
                Ok(vec![session.upload(F32, &[2], &INPUT)?])
            })
        }),
        probe(
            "error.argument-type",
            EXECUTED,
            "an argument of the right size and another type is refused",
            |subject| {
                let integers = |session: &Session| {
                    Ok(vec![session.upload(Type::PJRT_Buffer_Type_S32, &[4], &[7; 4])?])
                };
                bad_arguments(subject, "an s32[4] for an f32[4]", integers)
            },
        ),
    ]
}

/// Gets an error in any way that works, and without hardware if it can.
fn any_error(subject: &Subject<'_>) -> Probed<Refusal> {
    if let Err(Stop::Refused(refusal)) = call_with_no_room(&subject.api()?) {
        return Ok(refusal);
    }
    let session = subject.session()?;
    match session.compile("not a program") {
        Err(Stop::Refused(refusal)) => Ok(refusal),
        _ => Err(Stop::Skip("nothing that was tried made it return an error".into())),
    }
}

fn code(subject: &Subject<'_>) -> Probed {
    let number = any_error(subject)?.code.map_err(Stop::Fail)?.number();
    let known = Code::CANCELLED.number()..=Code::UNAUTHENTICATED.number();
    expect!(known.contains(&number), "PJRT_Error_GetCode gave {number} for an error");
    Ok(())
}

fn message(subject: &Subject<'_>) -> Probed {
    let message = any_error(subject)?.message.map_err(Stop::Fail)?;
    expect!(!message.trim().is_empty(), "PJRT_Error_Message gave no text");
    Ok(())
}

fn null_handles(subject: &Subject<'_>) -> Probed {
    fn destroy_null<F: Call>(api: &Api) -> Probed {
        optional(api.call(&mut F::default())).map(drop)
    }
    let api = subject.api()?;
    api.destroy_error(null_mut())?;
    destroy_null::<PJRT_Event_Destroy_Args>(&api)?;
    destroy_null::<PJRT_Client_Destroy_Args>(&api)?;
    destroy_null::<PJRT_Buffer_Destroy_Args>(&api)?;
    destroy_null::<PJRT_Executable_Destroy_Args>(&api)?;
    destroy_null::<PJRT_LoadedExecutable_Destroy_Args>(&api)?;
    destroy_null::<PJRT_TopologyDescription_Destroy_Args>(&api)
}

fn unknown_device(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let (api, client, id) = (session.api, session.client, i32::MAX);
    refused(call!(api, PJRT_Client_LookupDevice_Args { client, id }), &format!("the device id {id}"))?;
    let local = call!(api, PJRT_Client_LookupAddressableDevice_Args { client, local_hardware_id: id });
    optional(refused(local, &format!("the hardware id {id}"))).map(drop)
}

fn element_type(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    session.input()?;
    refused(session.upload(Type::PJRT_Buffer_Type_INVALID, &[4], &INPUT), "the element type INVALID")
        .map(drop)
}

fn short_destination(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let buffer = session.input()?;
    session.floats(buffer, &[0], 4)?;
    refused(session.floats(buffer, &[0], 2), "8 bytes of room for an f32[4]").map(drop)
}

fn program(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    refused(session.compile("not a program"), "the program \"not a program\"")?;
    // The client must be none the worse.
    session.run_as_usual(session.compile(PROGRAM)?)
}

fn bad_arguments(
    subject: &Subject<'_>,
    what: &str,
    make: impl Fn(&Session) -> Probed<Vec<Buffer>>,
) -> Probed {
    let session = subject.session()?;
    let executable = session.compile(PROGRAM)?;
    refused(session.execute(executable, &make(&session)?), what)?;
    session.run_as_usual(executable)
}
