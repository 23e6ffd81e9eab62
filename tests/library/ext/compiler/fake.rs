//! What needs a client of a plugin that has these extensions, and their faults.

use pjrt::ext::{ExecutableAbi, RuntimeAbi};
use pjrt::{Client, ErrorKind, Executable, Result};

use super::*;
use crate::raw::sweep::sweep;
use crate::support::{Fake, assert_error};

fn start(faults: &[&str]) -> (Fake, Client) {
    let fake = Fake::new(faults);
    let client = fake.load().unwrap().client().build().unwrap();
    (fake, client)
}

fn ahead_of_time(client: &Client) -> Result<Compiled> {
    client.topology()?.compile(IDENTITY, &CompileOptions::new())
}

fn assert_runs(identity: &Executable) -> Result<()> {
    let values = [1.0_f32, 2.0, 3.0, 4.0];
    assert_eq!(identity.run([identity.client().buffer(&values, [4])?])?[0].view::<f32>()?, values);
    Ok(())
}

fn loading(plugin: &Plugin) -> Result<()> {
    let client = plugin.client().build()?;
    let compiled = ahead_of_time(&client)?;
    assert_eq!([compiled.parameter_sharding_protos()?, compiled.output_sharding_protos()?], [[[8, 1]]; 2]);
    assert_runs(&client.load_compiled(&compiled)?)
}

fn abi_versions(plugin: &Plugin) -> Result<()> {
    let client = plugin.client().build()?;
    let (runtime, executable) = (client.runtime_abi()?, client.compile(IDENTITY)?.abi()?);
    drop(client);
    assert_eq!([runtime.platform_id()?, executable.platform_id()?], [0xfa4e; 2]);
    runtime.check_runtime(&RuntimeAbi::from_serialized(plugin, &runtime.serialize()?)?)?;
    runtime.check_executable(&ExecutableAbi::from_serialized(plugin, &executable.serialize()?)?)
}

fn phases(plugin: &Plugin) -> Result<()> {
    let client = plugin.client().build()?;
    let topology = client.topology()?;
    let mut compilation = topology.compile_in_phases(IDENTITY, &CompileOptions::new())?;
    let [lowered, _notes] = compilation.advance()? else { panic!("it makes two") };
    assert_eq!(
        (lowered.name(), lowered.format(), lowered.producer(), lowered.code()),
        ("lowered", "ir", "lower", &b"code"[..])
    );
    // SAFETY: both have only just been saved.
    assert_runs(&unsafe {
        client.load_executable(&topology.resume_compilation(&compilation.serialize()?)?.finish()?)
    }?)
}

#[test]
fn sweep_loading() {
    sweep(loading);
}

#[test]
fn sweep_abi_versions() {
    sweep(abi_versions);
}

#[test]
fn sweep_phases() {
    sweep(phases);
}

#[test]
fn faults_are_errors() {
    type Scenario = fn(&Plugin) -> Result<()>;
    let cases: [(Scenario, _, _); 12] = [
        (loading, "reply PJRT_Client_Load null", ErrorKind::Misbehaved),
        (loading, "reply PJRT_Shardings_PJRT_Executable_ParameterShardings null", ErrorKind::Misbehaved),
        (loading, "reply PJRT_Shardings_PJRT_Executable_OutputShardings huge", ErrorKind::Misbehaved),
        (loading, "table ends-before PJRT_Shardings_PJRT_Executable_OutputShardings", ErrorKind::Unsupported),
        (abi_versions, "null-slot PJRT_ExecutableAbiVersion_Destroy", ErrorKind::Unsupported),
        (abi_versions, "reply PJRT_Client_RuntimeAbiVersion null", ErrorKind::Misbehaved),
        (abi_versions, "reply PJRT_RuntimeAbiVersion_ToProto huge", ErrorKind::Misbehaved),
        (phases, "null-slot PJRT_PhaseCompile_Destroy_Compiler", ErrorKind::Unsupported),
        (phases, "table ends-before PJRT_PhaseCompile_C_Buffers_Destroy", ErrorKind::Unsupported),
        (phases, "reply PJRT_PhaseCompile_Get_Compiler null", ErrorKind::Misbehaved),
        (phases, "quirk phases garbage", ErrorKind::Misbehaved),
        (phases, "quirk phases no-executable", ErrorKind::Unsupported),
    ];
    for (scenario, fault, kind) in cases {
        let fake = Fake::new(&[fault]);
        assert_eq!(scenario(&fake.load().unwrap()).map_err(|error| error.kind()), Err(kind), "{fault}");
        assert_eq!(fake.count("alive"), 0, "{fault}");
    }
}

#[test]
fn a_compiled_program_loads_again_and_again_and_may_go_first() {
    let (fake, client) = start(&[]);
    let compiled =
        client.plugin().topology("any").unwrap().compile(IDENTITY, &CompileOptions::new()).unwrap();
    let loaded = [(); 2].map(|()| client.load_compiled(&compiled).unwrap());
    drop(compiled);
    loaded.iter().try_for_each(assert_runs).unwrap();
    // The fake would die if it got one that belongs to a client.
    assert_runs(&client.load_compiled(&loaded[0]).unwrap()).unwrap();
    assert_eq!(
        ["calls PJRT_Client_Load", "calls PJRT_Executable_DeserializeAndLoad"].map(|name| fake.count(name)),
        [2, 1]
    );
}

#[test]
fn an_older_plugin_loads_by_way_of_bytes() {
    for fault in ["table ends-before PJRT_Client_Load", "fail PJRT_Client_Load 12"] {
        let (fake, client) = start(&[fault]);
        assert_runs(&client.load_compiled(&ahead_of_time(&client).unwrap()).unwrap()).unwrap();
        assert_eq!(fake.count("calls PJRT_Executable_DeserializeAndLoad"), 1);
    }
}

#[test]
fn what_is_for_another_plugin_or_machine_is_refused() {
    let ((fake, client), (other_fake, other)) = (start(&[]), start(&[]));
    let compiled = ahead_of_time(&client).unwrap();
    assert_error(other.load_compiled(&compiled), ErrorKind::Incompatible, &["is from the plugin"]);
    let larger = client.plugin().client().option("device_count", 3).build().unwrap();
    assert_error(
        larger.load_compiled(&compiled),
        ErrorKind::Incompatible,
        &["another topology: 2 ×", "has 3 ×"],
    );
    assert_eq!([&fake, &other_fake].map(|fake| fake.count("calls PJRT_Client_Load")), [0, 0]);

    let (runtime, others) = (client.runtime_abi().unwrap(), other.runtime_abi().unwrap());
    assert_error(others.check_runtime(&runtime), ErrorKind::InvalidArgument, &["from_serialized"]);
    assert_error(
        others.check_executable(&compiled.abi().unwrap()),
        ErrorKind::InvalidArgument,
        &["belongs to"],
    );
}

#[test]
fn a_newer_abi_is_incompatible() {
    let (fake, client) = start(&[]);
    let older = client.runtime_abi().unwrap();
    fake.set(&["quirk abi 2"]);
    let (newer, executable) =
        (client.runtime_abi().unwrap(), client.compile(IDENTITY).unwrap().abi().unwrap());
    newer.check_executable(&executable).and(newer.check_runtime(&older)).unwrap();
    assert_error(
        older.check_executable(&executable),
        ErrorKind::Incompatible,
        &["cannot run", "2 is past 1"],
    );
    assert_error(older.check_runtime(&newer), ErrorKind::Incompatible, &["not compatible"]);
}

#[test]
fn a_failed_phase_can_be_tried_again() {
    let (_fake, client) = start(&["fail PJRT_PhaseCompile_Run_Phase 14 times 1"]);
    let mut compilation =
        client.topology().unwrap().compile_in_phases(IDENTITY, &CompileOptions::new()).unwrap();
    assert_error(compilation.advance(), ErrorKind::Plugin, &["in the phase lower", "UNAVAILABLE"]);
    for (phase, made) in [(Some("lower"), 2), (Some("link"), 1), (None, 0)] {
        assert_eq!(compilation.next_phase(), phase);
        assert_eq!(compilation.advance().unwrap().len(), made);
    }
}

#[test]
fn null_lists_mean_no_shardings() {
    let (_fake, client) = start(&["quirk no-shardings"]);
    assert!(client.compile(IDENTITY).unwrap().parameter_sharding_protos().unwrap().is_empty());
}
