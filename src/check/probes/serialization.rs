//! Executables and topologies, to bytes and back.

use std::ffi::c_char;

use pjrt_sys::Function;

use super::topologies::{Topology, platform_name, sorted_ids, topology_of};
use super::{CLIENT, COMPILED, Probe, RUN, TOPOLOGY, probe};
use crate::check::api::{self, Api};
use crate::check::session::{Loaded, PROGRAM, Session};
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Stop, refused};

pub fn probes() -> Vec<Probe> {
    vec![
        probe(
            "serialization.executable",
            RUN,
            "an executable that is saved and loaded gives the right result",
            executable,
        ),
        probe("serialization.truncated", COMPILED, "half of a saved executable is refused", truncated),
        probe(
            "serialization.client-topology",
            CLIENT,
            "a client's topology comes back the same",
            |subject| {
                let session = subject.session()?;
                round_trip(&session.api, topology_of(&session)?)
            },
        ),
        probe("serialization.topology", TOPOLOGY, "a topology made by name comes back the same", |subject| {
            round_trip(&subject.api()?, subject.topology()?.as_raw())
        }),
    ]
}

/// Copies the bytes, and frees their owner.
fn take<F: Function, T>(
    out: &F,
    (start, length): (*const c_char, usize),
    owner: *mut T,
    deleter: Option<unsafe extern "C" fn(*mut T)>,
) -> Probed<Vec<u8>> {
    let bytes = api::bytes(out, start, length)?;
    expect!(!bytes.is_empty(), "{} returned no bytes", F::NAME);
    let deleter = deleter.ok_or_else(|| Stop::Fail(format!("{} returned no deleter", F::NAME)))?;
    // SAFETY: the plugin gave the two together, and this is the only call.
    unsafe { pjrt::probing::catching(deleter, owner) }
        .map_err(|exception| Stop::Fail(format!("the deleter of {} threw {exception}", F::NAME)))?;
    Ok(bytes)
}

fn saved(session: &Session) -> Probed<Vec<u8>> {
    let executable = session.executable_of(session.compile(PROGRAM)?)?;
    let out = call!(session.api, PJRT_Executable_Serialize_Args { executable })?;
    let bytes = (out.serialized_bytes, out.serialized_bytes_size);
    take(&out, bytes, out.serialized_executable, out.serialized_executable_deleter)
}

fn load(session: &Session, saved: &[u8]) -> Probed<Loaded> {
    call_for_handle!(session.api, PJRT_Executable_DeserializeAndLoad_Args {
        client: session.client, serialized_executable: saved.as_ptr().cast(), serialized_executable_size: saved.len()
    } => loaded_executable)
}

fn executable(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    session.run(load(&session, &saved(&session)?)?)
}

fn truncated(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let saved = saved(&session)?;
    refused(load(&session, &saved[..saved.len() / 2]), "half of a saved executable").map(drop)
}

fn round_trip(api: &Api, topology: Topology) -> Probed {
    let out = call!(api, PJRT_TopologyDescription_Serialize_Args { topology })?;
    let bytes = (out.serialized_bytes, out.serialized_bytes_size);
    let saved = take(&out, bytes, out.serialized_topology, out.serialized_topology_deleter)?;
    let copy = call_for_handle!(api, PJRT_TopologyDescription_Deserialize_Args {
        serialized_topology: saved.as_ptr().cast(), serialized_topology_size: saved.len()
    } => topology)?;
    expect_eq!(platform_name(api, copy)?, platform_name(api, topology)?, "the copy's platform");
    expect_eq!(sorted_ids(api, copy)?, sorted_ids(api, topology)?, "the list of the copy's device ids");
    call!(api, PJRT_TopologyDescription_Destroy_Args { topology: copy }).map(drop)
}
