//! Clients, devices and memories of the real CPU plugin.

use pjrt::{Client, Code, Device, ErrorKind, Memory, Plugin, Topology, Value};

use crate::support::{assert_contains, assert_error, cpu, in_child};

#[test]
fn the_cpu_client_describes_itself() {
    let client = cpu().client().build().unwrap();
    assert_eq!(
        (client.platform_name(), client.platform_version(), client.process_index()),
        ("cpu", "cpu", 0)
    );
    let plugin = client.plugin();
    assert_eq!(plugin.api_version().to_string(), "0.81");
    assert_eq!(plugin.attributes().unwrap()["stablehlo_current_version"], Value::from([1, 13, 3]));
    assert_eq!(plugin.extensions(), ["PhaseCompile", "FFI", "MemoryDescriptions", "Layouts"]);
}

#[test]
fn devices_can_be_listed_and_looked_up() {
    let client = cpu().client().option("cpu_device_count", 12).build().unwrap();
    let devices = client.devices();
    assert_eq!(devices.iter().map(Device::id).collect::<Vec<_>>(), (0..12).collect::<Vec<_>>());
    assert_eq!(client.addressable_devices(), devices);
    assert_eq!(
        (client.device(7), client.device_by_hardware_id(7)),
        (Some(devices[7].clone()), Some(devices[7].clone()))
    );
    assert_eq!((client.device(12), client.device(-1), client.device_by_hardware_id(12)), (None, None, None));
    let device = &devices[3];
    assert_eq!((device.kind(), device.process_index(), device.is_addressable()), ("cpu", 0, true));
    assert_eq!(
        (device.to_string().as_str(), device.description().debug_string()),
        ("CpuDevice(id=3)", "TFRT_CPU_3")
    );
    assert_eq!(device.memory_stats().unwrap(), None);
    assert_ne!(cpu().client().build().unwrap().devices()[0], devices[0]);
}

#[test]
fn memories_lead_back_to_their_device() {
    let client = cpu().client().build().unwrap();
    assert_eq!(client.memories().len(), 12);
    for device in client.devices() {
        let memories = device.memories();
        assert_eq!(
            memories.iter().map(Memory::kind).collect::<Vec<_>>(),
            ["device", "pinned_host", "unpinned_host"]
        );
        assert_eq!(device.default_memory().unwrap(), memories[0]);
        assert!(memories.iter().all(|memory| memory.devices() == [device.clone()]));
    }
}

#[test]
fn the_default_assignment_covers_distinct_devices() {
    let client = cpu().client().option("cpu_device_count", 6).build().unwrap();
    let assignment = client.default_device_assignment(3, 2).unwrap();
    assert_eq!((assignment.replicas(), assignment.partitions()), (3, 2));
    let mut ids = assignment.device_ids().to_vec();
    assert_eq!(
        (assignment.device_id(2, 1), assignment.device_id(3, 0), assignment.device_id(0, 2)),
        (Some(ids[5]), None, None)
    );
    ids.sort();
    assert_eq!(ids, [0, 1, 2, 3, 4, 5]);
    for (replicas, partitions) in [(0, 1), (1, 0), (7, 1), (usize::MAX, 2), (1 << 32, 1 << 32)] {
        assert_error(
            client.default_device_assignment(replicas, partitions),
            ErrorKind::InvalidArgument,
            &["at most 6"],
        );
    }
}

#[test]
fn handles_outlive_their_client_on_any_thread() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Plugin, Client, Device, Memory, Topology, pjrt::Error)>();
    in_child(&["cpu"], || {
        let client = Client::cpu().unwrap();
        let (device, memory, topology) =
            (client.device(1).unwrap(), client.memories().remove(0), client.topology().unwrap());
        drop(client);
        std::thread::spawn(move || assert_eq!(device.memory_stats().unwrap(), None)).join().unwrap();
        assert_eq!((topology.platform_name(), topology.devices().len()), ("cpu", 4));
        drop(topology);
        assert_eq!(
            (memory.client().default_device_assignment(1, 1).unwrap().device_ids(), pjrt::stats().clients),
            (&[0][..], 1)
        );
        std::thread::spawn(move || drop(memory)).join().unwrap();
        assert_eq!(pjrt::stats().live_handles(), 0);
    });
}

#[test]
fn errors_carry_code_function_plugin_and_backtrace() {
    let plugin = cpu();
    let error = assert_error(plugin.topology("v5e:2x2"), ErrorKind::Unsupported, &["the tpu plugin can"]);
    assert_eq!(
        (error.code(), error.function()),
        (Some(Code::UNIMPLEMENTED), Some("PJRT_TopologyDescription_Create"))
    );
    assert_eq!(error.plugin(), Some(plugin.source().path()));
    assert_contains(error.backtrace(), &["errors_carry_code_function_plugin_and_backtrace"]);
}

#[test]
fn handles_cross_catch_unwind() {
    fn can_cross<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    can_cross::<(
        pjrt::Args<'_>,
        pjrt::CompileOptions,
        pjrt::PluginSource,
        pjrt::ext::TpuSlice,
        pjrt::safetensors::TensorFile,
    )>();
    can_cross::<(
        pjrt::HostArray<f32>,
        pjrt::DmaArray<f32>,
        pjrt::CompilationCache,
        pjrt::Program<'_>,
        pjrt::Upload<'_>,
    )>();
    let buffer = crate::executable::client().scalar(7).unwrap();
    assert!(std::panic::catch_unwind(|| buffer.to_scalar::<f32>().unwrap()).is_err());
    assert_eq!(buffer.to_scalar::<i32>().unwrap(), 7);
}
