//! Executables, what they say about themselves, and donation.

use pjrt_sys::*;

use super::{CLIENT, COMPILED, EXECUTED, Probe, RUN, probe};
use crate::check::api::{self, Api};
use crate::check::session::{F32, INPUT, NOT_CODE, PROGRAM, program};
use crate::check::subject::Subject;
use crate::check::verdict::Probed;

pub fn probes() -> Vec<Probe> {
    vec![
        probe(COMPILED, CLIENT, "a small StableHLO program compiles", compile),
        probe(EXECUTED, COMPILED, "it runs to its end", execute),
        probe(RUN, EXECUTED, "it gives the right result", run),
        probe(
            "executable.outputs",
            COMPILED,
            "the outputs' count, types and dimensions are the program's",
            outputs,
        ),
        probe(
            "executable.devices",
            COMPILED,
            "one replica of one partition is on one of the client's devices",
            devices,
        ),
        probe(
            "executable.fingerprint",
            COMPILED,
            "a fingerprint is the same for the same program only",
            fingerprint,
        ),
        probe(
            "executable.delete",
            COMPILED,
            "an executable says that it is deleted once it is, and no sooner",
            delete,
        ),
        probe("executable.code-size", COMPILED, "a program's text is not read past its code_size", code_size),
        probe(
            "donation.taken",
            EXECUTED,
            "an argument that the program aliases is deleted by the run",
            taken,
        ),
        probe(
            "donation.withheld",
            EXECUTED,
            "one in non_donatable_input_indices survives unchanged",
            withheld,
        ),
    ]
}

fn compile(subject: &Subject<'_>) -> Probed {
    subject.session()?.compile(PROGRAM).map(drop)
}

fn execute(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    session.execute(session.compile(PROGRAM)?, &[session.input()?]).map(drop)
}

fn run(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    session.run(session.compile(PROGRAM)?)
}

/// Checks what an executable of [`PROGRAM`] says about its outputs.
pub fn expect_outputs(api: &Api, executable: *mut PJRT_Executable) -> Probed {
    let count = call!(api, PJRT_Executable_NumOutputs_Args { executable })?.num_outputs;
    expect_eq!(count, 1, "PJRT_Executable_NumOutputs");
    let types = call_for_array!(api, PJRT_Executable_OutputElementTypes_Args { executable } => output_types, num_output_types)?;
    expect_eq!(
        Vec::from_iter(types.iter().map(|kind| kind.0)),
        [F32.0],
        "PJRT_Executable_OutputElementTypes"
    );
    let out = call!(api, PJRT_Executable_OutputDimensions_Args { executable })?;
    expect_eq!(
        api::array(&out, out.dim_sizes, out.num_outputs)?,
        [1],
        "dim_sizes of PJRT_Executable_OutputDimensions"
    );
    expect_eq!(api::array(&out, out.dims, 1)?, [4], "dims of PJRT_Executable_OutputDimensions");
    Ok(())
}

fn outputs(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    expect_outputs(&session.api, session.executable_of(session.compile(PROGRAM)?)?)
}

fn devices(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let (api, loaded) = (session.api, session.compile(PROGRAM)?);
    let executable = session.executable_of(loaded)?;
    let replicas = call!(api, PJRT_Executable_NumReplicas_Args { executable })?.num_replicas;
    expect_eq!(replicas, 1, "PJRT_Executable_NumReplicas");
    let partitions = call!(api, PJRT_Executable_NumPartitions_Args { executable })?.num_partitions;
    expect_eq!(partitions, 1, "PJRT_Executable_NumPartitions");
    let devices = call_for_array!(api, PJRT_LoadedExecutable_AddressableDevices_Args { executable: loaded }
        => addressable_devices, num_addressable_devices)?;
    expect_eq!(devices.len(), 1, "the length of PJRT_LoadedExecutable_AddressableDevices");
    let is_the_clients =
        session.facts.addressable_devices().iter().any(|device| device.as_raw() == devices[0]);
    expect!(is_the_clients, "the executable's device is not one that the client can address");
    Ok(())
}

fn fingerprint(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let of = |text: &str| {
        let executable = session.executable_of(session.compile(text)?)?;
        call_for_bytes!(session.api, PJRT_Executable_Fingerprint_Args { executable }
            => executable_fingerprint, executable_fingerprint_size)
    };
    let first = of(PROGRAM)?;
    expect!(first == of(PROGRAM)?, "one program, compiled twice, has two fingerprints");
    expect!(first != of(&PROGRAM.replace("negate", "abs"))?, "two programs have one fingerprint");
    Ok(())
}

fn delete(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let (api, executable) = (session.api, session.compile(PROGRAM)?);
    let is_deleted =
        || call!(api, PJRT_LoadedExecutable_IsDeleted_Args { executable }).map(|out| out.is_deleted);
    expect_eq!(is_deleted()?, false, "PJRT_LoadedExecutable_IsDeleted of a new executable");
    call!(api, PJRT_LoadedExecutable_Delete_Args { executable })?;
    expect_eq!(is_deleted()?, true, "PJRT_LoadedExecutable_IsDeleted after PJRT_LoadedExecutable_Delete");
    call!(api, PJRT_LoadedExecutable_Destroy_Args { executable }).map(drop)
}

fn code_size(subject: &Subject<'_>) -> Probed {
    subject.session()?.compile_program(program(PROGRAM, NOT_CODE)).map(drop)
}

fn taken(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let buffer = session.input()?;
    let output = session.execute(session.compile(PROGRAM)?, &[buffer])?;
    expect_eq!(session.is_deleted(buffer)?, true, "PJRT_Buffer_IsDeleted of the donated argument");
    call!(session.api, PJRT_Buffer_Destroy_Args { buffer })?;
    session.expect_usual_output(output)
}

fn withheld(subject: &Subject<'_>) -> Probed {
    let session = subject.session()?;
    let (buffer, kept, mut options) = (session.input()?, [0], session.options());
    (options.non_donatable_input_indices, options.num_non_donatable_input_indices) =
        (kept.as_ptr(), kept.len());
    let output = session.execute_with(session.compile(PROGRAM)?, &[buffer], &mut options)?;
    expect_eq!(session.is_deleted(buffer)?, false, "PJRT_Buffer_IsDeleted of the withheld argument");
    expect_eq!(session.floats(buffer, &[0], 4)?, INPUT, "the withheld argument");
    session.expect_usual_output(output)
}
