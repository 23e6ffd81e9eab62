//! Events: the three ways to learn of one must agree.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, Sender, channel};

use pjrt::Code;
use pjrt::supervise::Phase;
use pjrt_sys::*;

use super::{CLIENT, INITIALIZED, Probe, probe};
use crate::check::api::Api;
use crate::check::session::{F32, INPUT, Session};
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, refused};

type Event = *mut PJRT_Event;

pub fn probes() -> Vec<Probe> {
    vec![
        probe("event.await", CLIENT, "an event that was awaited is ready, and has no error", awaited),
        probe("event.callback", CLIENT, "a callback runs once, whether set early or late", callback),
        probe(
            "event.upload-done",
            CLIENT,
            "an upload has done with the host's data when it says so",
            upload_done,
        ),
        probe(
            "event.deleted-buffer",
            CLIENT,
            "the ready event of a deleted buffer has an error",
            deleted_buffer,
        ),
        probe(
            "event.host-made",
            INITIALIZED,
            "an event made by the host waits, then gives its error",
            host_made,
        ),
    ]
}

fn ready_event(session: &Session) -> Probed<Event> {
    call_for_handle!(session.api, PJRT_Buffer_ReadyEvent_Args { buffer: session.input()? } => event)
}

fn is_ready(api: &Api, event: Event) -> Probed<bool> {
    Ok(call!(api, PJRT_Event_IsReady_Args { event })?.is_ready)
}

/// What a callback was called with, each time: the address of an error, or 0.
struct Calls(Receiver<usize>);

impl Calls {
    fn of(api: &Api, event: Event) -> Probed<Self> {
        unsafe extern "C" fn callback(error: *mut PJRT_Error, sender: *mut c_void) {
            // SAFETY: it is the sender below, which is never freed.
            let _ = unsafe { &*sender.cast::<Sender<usize>>() }.send(error.expose_provenance());
        }
        let (sender, receiver) = channel::<usize>();
        let user_arg = Box::into_raw(Box::new(sender)).cast();
        call!(api, PJRT_Event_OnReady_Args { event, callback: Some(callback), user_arg })?;
        Ok(Self(receiver))
    }

    /// Waits for the first. If it never comes, the parent reports a hang.
    fn first(&self, api: &Api) -> Probed {
        Phase::Other("waiting for the callback of PJRT_Event_OnReady").begin();
        let error = std::ptr::with_exposed_provenance_mut(self.0.recv().unwrap_or_default());
        api.outcome("the callback of PJRT_Event_OnReady", error)
    }

    fn any_more(&self) -> bool {
        self.0.try_recv().is_ok()
    }
}

fn awaited(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let event = ready_event(&session)?;
    call!(session.api, PJRT_Event_Await_Args { event })?;
    expect_eq!(is_ready(&session.api, event)?, true, "PJRT_Event_IsReady after PJRT_Event_Await");
    call!(session.api, PJRT_Event_Error_Args { event })?;
    session.wait(event)
}

fn callback(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let (api, event) = (&session.api, ready_event(&session)?);
    let early = Calls::of(api, event)?;
    early.first(api)?;
    let late = Calls::of(api, event)?;
    late.first(api)?;
    session.wait(event)?;
    expect!(!early.any_more() && !late.any_more(), "a callback ran twice");
    Ok(())
}

fn upload_done(subject: &Subject<'_>) -> Probed {
    /// As a plugin may need, to use the host's memory in place.
    #[repr(align(64))]
    struct Aligned([f32; 4]);
    let session = subject.session()?;
    let data = &mut Box::leak(Box::new(Aligned(INPUT))).0;
    let mut args = session.upload_args(F32, &[4], data);
    args.host_buffer_semantics =
        PJRT_HostBufferSemantics::PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes;
    let buffer = session.send(args)?;
    data.fill(0.0);
    std::hint::black_box(data);
    expect_eq!(session.floats(buffer, &[0], 4)?, INPUT, "the buffer, once the host has reused its data,");
    Ok(())
}

fn deleted_buffer(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let buffer = session.input()?;
    call!(session.api, PJRT_Buffer_Delete_Args { buffer })?;
    let event = call_for_handle!(session.api, PJRT_Buffer_ReadyEvent_Args { buffer } => event)?;
    refused(session.wait(event), "a wait for a deleted buffer").map(drop)
}

fn host_made(subject: &Subject<'_>) -> Probed {
    const MESSAGE: &str = "set by pjrt check";
    let api = subject.api()?;
    let event = call_for_handle!(api, PJRT_Event_Create_Args {} => event)?;
    let calls = Calls::of(&api, event)?;
    expect!(!is_ready(&api, event)? && !calls.any_more(), "the event was ready before it was set");
    call!(
        api,
        PJRT_Event_Set_Args {
            event,
            error_code: PJRT_Error_Code::PJRT_Error_Code_DATA_LOSS,
            error_message: MESSAGE.as_ptr().cast(),
            error_message_size: MESSAGE.len(),
        }
    )?;
    let outcomes = [
        call!(api, PJRT_Event_Await_Args { event }).map(drop),
        call!(api, PJRT_Event_Error_Args { event }).map(drop),
        calls.first(&api),
    ];
    for outcome in outcomes {
        let error = refused(outcome, "an error for the event, and then reported success")?;
        let is_ours =
            error.code == Ok(Code::DATA_LOSS) && error.message.iter().any(|text| text.contains(MESSAGE));
        expect!(is_ours, "the event was set to DATA_LOSS: {MESSAGE}, and {error}");
    }
    call!(api, PJRT_Event_Destroy_Args { event }).map(drop)
}
