//! The parts of the device API that no real plugin shows without hardware.

use pjrt::{Attributes, Device, ErrorKind, Value};

use crate::support::{Fake, assert_error};

#[test]
fn memory_stats_have_only_the_figures_that_were_set() {
    let client = Fake::new(&[]).load().unwrap().client().build().unwrap();
    let stats = client.devices()[0].memory_stats().unwrap().unwrap();
    assert_eq!((stats.bytes_in_use, stats.peak_bytes_in_use), (1024, Some(2048)));
    assert_eq!((stats.bytes_limit, stats.num_allocs, stats.pool_bytes), (Some(1 << 30), None, None));
}

#[test]
fn another_process_s_devices_are_listed_but_never_used() {
    let client = Fake::new(&["remote 2"]).load().unwrap().client().option("device_count", 3).build().unwrap();
    let ids = |devices: Vec<Device>| devices.iter().map(Device::id).collect::<Vec<_>>();
    assert_eq!(ids(client.devices()), [0, 1, 2, 3, 4]);
    assert_eq!(ids(client.addressable_devices()), [0, 1, 2]);
    assert_eq!(client.device_by_hardware_id(102), client.device(2));
    assert_eq!(client.device_by_hardware_id(103), None);

    let remote = client.device(4).unwrap();
    assert!(!remote.is_addressable() && remote.memories().is_empty());
    assert_eq!(
        (remote.process_index(), remote.local_hardware_id(), remote.default_memory()),
        (1, None, None)
    );
    assert_error(remote.memory_stats(), ErrorKind::InvalidArgument, &["device 4 belongs to process 1"]);
}

#[test]
fn attributes_of_every_known_type_are_read() {
    let expected = [
        ("text", Value::from("words")),
        ("bytes", Value::Bytes(vec![0xff, 0])),
        ("int", Value::Int(-7)),
        ("ints", Value::from([1, 2, 3])),
        ("float", Value::Float(0.5)),
        ("bool", Value::Bool(true)),
    ];
    let expected = Attributes::from(expected.map(|(name, value)| (name.to_owned(), value)));
    let plugin = Fake::new(&[]).load().unwrap();
    assert_eq!(plugin.attributes().unwrap(), &expected);
    assert_eq!(plugin.client().build().unwrap().devices()[0].attributes(), &expected);
    assert_eq!(plugin.topology("any").unwrap().attributes(), &expected);
}

#[test]
fn the_last_handle_of_any_kind_destroys_the_client() {
    let fake = Fake::new(&[]);
    let client = fake.load().unwrap().client().build().unwrap();
    let (memory, topology) = (client.devices()[1].default_memory().unwrap(), client.topology().unwrap());
    drop(client);
    assert_eq!(memory.to_string(), "FakeMemory(device, id=1)");
    assert!(memory.devices()[0].memory_stats().unwrap().is_some());
    drop(memory);
    assert_eq!(topology.devices().iter().map(|device| device.id()).collect::<Vec<_>>(), [0, 1]);
    assert_eq!(fake.count("destroyed Client"), 0);
    drop(topology);
    assert_eq!((fake.count("destroyed Client"), fake.count("destroyed Topology")), (1, 0));
}
