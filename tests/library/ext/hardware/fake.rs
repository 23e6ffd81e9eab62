//! What no real plugin does on demand.

use pjrt::ErrorKind;
use pjrt::test_util::{buffer_layout, output_layouts, parameter_layouts};

use super::*;
use crate::support::{Fake, assert_error};

fn topologies(plugin: &Plugin) -> Result<()> {
    let topology = load(plugin, &plugin.topology("fake")?.serialize()?)?;
    assert_eq!(topology.fingerprint()?, 2);
    assert_eq!(names(&topology.memory_kinds()?), ["device", "kind 99"]);
    assert_eq!(topology.layout_in("kind 99", &floats(&[2, 3]), None)?.to_string(), "{0,1:S(5)}");
    assert_eq!(topology.default_layout(&floats(&[2, 3]))?.to_string(), "{1,0}");
    Ok(())
}

fn layouts(plugin: &Plugin) -> Result<()> {
    let client = plugin.client().build()?;
    let (shape, identity) = (floats(&[4]), client.compile(IDENTITY)?);
    let expected = [client.default_layout(&shape)?];
    assert_eq!(buffer_layout(&client.buffer(&[0_f32; 4], [4])?)?, expected[0]);
    assert_eq!(parameter_layouts(&identity)?, expected);
    assert_eq!(output_layouts(&identity)?, expected);
    Ok(())
}

fn slices(plugin: &Plugin) -> Result<()> {
    let pair = plugin.topology("fake")?.tpu_slice()?;
    assert_eq!((pair.process(1)?.device_ids, pair.chip_at(&[1, 0, 0])?.id), (vec![1], 1));
    assert_eq!((pair.is_reachable(0, 1)?, &*pair.routing_strategy()?), (true, "row"));
    assert_eq!(pair.device_id_in(&pair.subslice(&[1; 3], &[1; 3])?, &[1, 0, 0], 1)?, Some(0));
    assert_eq!(pair.with_process_bounds(&[3, 1, 1])?.counts().chips, 3);
    let generation = plugin.tpu_generation("any")?;
    assert_eq!(generation.slice_configs()?, [generation.slice_config("any")?]);
    Ok(())
}

fn everything(plugin: &Plugin) -> Result<()> {
    [topologies, layouts, slices].iter().try_for_each(|scenario| scenario(plugin))
}

#[test]
fn sweep_topologies() {
    crate::raw::sweep::sweep(topologies);
}

#[test]
fn sweep_layouts() {
    crate::raw::sweep::sweep(layouts);
}

#[test]
fn sweep_slices() {
    crate::raw::sweep::sweep(slices);
}

#[test]
fn a_spoilt_reply_is_an_error_and_leaks_nothing() {
    let fake = Fake::new(&[]);
    let plugin = fake.load().unwrap();
    for (function, faults) in [
        ("TopologyDescription_Serialize", "null huge"),
        ("TopologyDescription_Deserialize", "null"),
        ("TopologyDescription_GetMemorySpaceKindIds", "null huge misaligned"),
        ("TopologyDescription_MakeCanonicalShapeForMemorySpace", "null huge"),
        ("DeviceDescription_MemoryDescriptions", "null huge misaligned"),
        ("MemoryDescription_Kind", "null huge"),
        ("Layouts_MemoryLayout_Serialize", "null huge"),
        ("Layouts_PJRT_Client_GetDefaultLayout", "null"),
        ("Layouts_PJRT_Topology_GetDefaultLayout", "null"),
        ("Layouts_PJRT_Buffer_MemoryLayout", "null"),
        ("Layouts_PJRT_Executable_GetOutputLayouts", "null huge misaligned"),
        ("Layouts_PJRT_Executable_GetParameterLayouts", "null huge misaligned"),
        ("TpuTopology_Subslice", "null"),
        ("TpuTopology_ReplaceHostBounds", "null"),
        ("TpuTopology_ProcessIds", "huge"),
        ("TpuTopology_ChipBounds", "huge"),
        ("TpuTopology_GetSliceConfigs", "huge"),
    ] {
        for fault in faults.split(' ') {
            fake.set(&[&format!("reply PJRT_{function} {fault}")]);
            assert_error(everything(&plugin), ErrorKind::Misbehaved, &[function]);
            crate::support::eventually("everything is released", || fake.count("alive") == 0);
        }
    }
    for count in ["-1", "2000000000"] {
        fake.set(&[&format!("quirk tpu-count {count}")]);
        assert_error(slices(&plugin), ErrorKind::Misbehaved, &["ProcessCount", "impossible"]);
    }
    fake.set(&["unterminated"]);
    everything(&plugin).unwrap();
}

#[test]
fn a_layout_keeps_what_is_unknown_but_must_fit_its_shape() {
    let fake = Fake::new(&["quirk layout {0,1:T(2,*)NEW(a(b))S(1)}"]);
    let topology = fake.load().unwrap().topology("any").unwrap();
    assert_eq!(topology.default_layout(&floats(&[2, 3])).unwrap().annotations(), "NEW(a(b))S(1)");
    assert_error(topology.default_layout(&floats(&[2])), ErrorKind::Misbehaved, &["{0,1:T(2,*)", "f32[2]"]);
    assert_error(
        topology.layout_in("device", &floats(&[2]), None),
        ErrorKind::Misbehaved,
        &["no layout of f32[2]"],
    );
    fake.set(&["quirk layout by rows"]);
    assert_error(topology.default_layout(&floats(&[2])), ErrorKind::Misbehaved, &["by rows"]);
    assert_eq!(fake.count("alive"), 1);
}

#[test]
fn a_clients_devices_describe_their_memories() {
    let describe = |faults: &[&str]| {
        let client = Fake::new(faults).load().unwrap().client().build().unwrap();
        client.devices()[0].description().clone()
    };
    let device = describe(&[]);
    assert_eq!(names(device.memory_kinds()), ["pinned_host", "device"]);
    assert_eq!(device.default_memory_kind().map(|kind| (kind.name(), kind.id())), Some(("device", 10)));
    let device = describe(&["quirk no-default-memory"]);
    assert_eq!((device.memory_kinds().len(), device.default_memory_kind()), (2, None));
    // An optional extension never stops a client from starting.
    for fault in [
        "extensions none",
        "table ends-before PJRT_MemoryDescription_Kind",
        "fail PJRT_DeviceDescription_MemoryDescriptions 12",
    ] {
        assert_eq!(describe(&[fault]).memory_kinds(), []);
    }
}

#[test]
fn nothing_is_made_that_could_not_be_destroyed() {
    let fake = Fake::new(&[
        "null-slot PJRT_Layouts_MemoryLayout_Destroy",
        "null-slot PJRT_TopologyDescription_Destroy",
    ]);
    let topology = fake.load().unwrap().client().build().unwrap().topology().unwrap();
    let slice = topology.tpu_slice().unwrap();
    assert_error(topology.default_layout(&floats(&[2])), ErrorKind::Unsupported, &["Layout_Destroy"]);
    assert_error(
        load(topology.plugin(), &topology.serialize().unwrap()),
        ErrorKind::Unsupported,
        &["Destroy"],
    );
    assert_error(slice.subslice(&[1; 3], &[1; 3]), ErrorKind::Unsupported, &["Destroy"]);
    assert_error(slice.with_process_bounds(&[1; 3]), ErrorKind::Unsupported, &["Destroy"]);
    assert_eq!(fake.count("alive"), 1);
}

#[test]
fn a_shorter_tpu_extension_gives_what_it_has() {
    let plugin = Fake::new(&["table ends-before PJRT_TpuTopology_GetRoutingStrategy"]).load().unwrap();
    let slice = plugin.topology("any").unwrap().tpu_slice().unwrap();
    assert_eq!(slice.chip_bounds(), [2, 1, 1]);
    assert_error(slice.routing_strategy(), ErrorKind::Unsupported, &["GetRoutingStrategy"]);
    assert_error(plugin.tpu_generation("any"), ErrorKind::Unsupported, &["GetDefaultPlatformConfig"]);
}

#[test]
fn slices_of_two_plugins_do_not_mix() {
    let [ours, theirs] =
        [(); 2].map(|()| Fake::new(&[]).load().unwrap().topology("any").unwrap().tpu_slice().unwrap());
    assert_error(ours.device_id_in(&theirs, &[0; 3], 0), ErrorKind::InvalidArgument, &["another plugin"]);
}

#[test]
fn a_line_of_subslices_keeps_only_its_ends_and_their_client() {
    let fake = Fake::new(&[]);
    let mut slice = fake.load().unwrap().client().build().unwrap().topology().unwrap().tpu_slice().unwrap();
    for _ in 0..100 {
        slice = slice.subslice(&[1; 3], &[1; 3]).unwrap();
    }
    assert_eq!((fake.count("alive"), fake.count("destroyed Client")), (2, 0));
    drop(slice);
    assert_eq!(fake.count("alive"), 0);
}
