//! A plugin's table, strings and errors are not trusted.

use pjrt::{ApiVersion, Client, Code, ErrorKind};

use crate::support::{Fake, assert_contains, assert_error};

/// Whatever happens, nothing of the plugin's may be left alive.
fn with_client<T>(faults: &[&str], read: impl FnOnce(&Client) -> T) -> pjrt::Result<T> {
    let fake = Fake::new(faults);
    let result = fake.load().and_then(|plugin| plugin.client().build()).map(|client| read(&client));
    assert_eq!(fake.count("alive"), 0, "{faults:?}");
    result
}

fn client(faults: &[&str]) -> pjrt::Result<()> {
    with_client(faults, |_| ())
}

#[track_caller]
fn assert_refused(fault: &str, parts: &[&str]) {
    let fake = Fake::new(&[fault]);
    for _ in 0..2 {
        let error = assert_error(fake.load(), ErrorKind::Incompatible, parts);
        assert_eq!(error.plugin(), Some(fake.path()));
    }
    assert_eq!(fake.count("calls"), 0, "{fault}");
}

#[test]
fn a_table_that_cannot_be_read_is_refused() {
    assert_refused("table null", &["null or misaligned table", "Reinstall"]);
    assert_refused("table misaligned", &["null or misaligned table"]);
    for size in [0, 8, 39, usize::MAX] {
        assert_refused(&format!("table size {size}"), &[&format!("has {size} bytes")]);
    }
}

#[test]
fn unusable_versions_are_refused() {
    assert_refused("version 1 115", &["API 1.115", "major version", &ApiVersion::HEADER.to_string()]);
    assert_refused("version 0 54", &["API 0.54", "oldest supported is 0.55", "newer plugin"]);
    assert_refused("version 0 -1", &["oldest supported"]);
    assert_refused("version 0 56", &["API 0.56", "ordered unlike"]);
}

#[test]
fn the_oldest_and_a_future_version_work() {
    let version = |faults| with_client(faults, |client| client.plugin().api_version()).unwrap();
    assert_eq!(version(&["version 0 55"]), ApiVersion::OLDEST);
    assert_eq!(version(&["version 0 57"]), ApiVersion::new(0, 57));
    assert_eq!(version(&["version 0 999", "table longer"]), ApiVersion::new(0, 999));
}

#[test]
fn a_missing_essential_function_is_refused() {
    for function in ["Error_Destroy", "Error_Message", "Plugin_Initialize", "Client_Create", "Client_Destroy"]
    {
        for fault in ["null-slot", "table ends-before"] {
            assert_refused(
                &format!("{fault} PJRT_{function}"),
                &["essential", &format!("no PJRT_{function}")],
            );
        }
    }
}

#[test]
fn a_function_past_the_end_or_null_is_unsupported() {
    const FUNCTION: &str = "PJRT_Client_TopologyDescription";
    for fault in ["table ends-before", "null-slot"] {
        let topology = with_client(&[&format!("{fault} {FUNCTION}"), "version 0 60"], |client| {
            client.topology().map(drop)
        });
        let parts = [FUNCTION, "0.60", &ApiVersion::HEADER.to_string()];
        assert_eq!(
            assert_error(topology.unwrap(), ErrorKind::Unsupported, &parts).function(),
            Some(FUNCTION)
        );
    }
}

#[test]
fn half_a_slot_is_no_slot() {
    let size = <pjrt_sys::PJRT_Client_Destroy_Args as pjrt_sys::Function>::OFFSET + 4;
    assert_refused(&format!("table size {size}"), &["no PJRT_Client_Destroy"]);
}

#[test]
fn optional_functions_do_not_stop_start_up() {
    let optional = [
        "Plugin_Attributes",
        "Client_PlatformVersion",
        "Device_LocalHardwareId",
        "Device_AddressableMemories",
        "Device_MemoryStats",
        "DeviceDescription_Attributes",
        "DeviceDescription_ToString",
        "DeviceDescription_DebugString",
    ];
    for fault in ["null-slot PJRT_{}", "fail PJRT_{} 12"] {
        let faults = optional.map(|function| fault.replace("{}", function));
        let check = |client: &Client| {
            let device = &client.devices()[1];
            assert!(client.plugin().attributes().unwrap().is_empty() && device.attributes().is_empty());
            assert_eq!(client.platform_version(), "");
            assert_eq!(device.to_string(), "fake device:1");
            assert_eq!((device.local_hardware_id(), device.default_memory()), (None, None));
            assert_eq!(device.memory_stats().unwrap(), None);
        };
        with_client(&faults.each_ref().map(String::as_str), check).unwrap();
    }
}

#[test]
fn a_topology_that_could_not_be_destroyed_is_not_made() {
    let fake = Fake::new(&["null-slot PJRT_TopologyDescription_Destroy"]);
    let topology = fake.load().unwrap().topology("any");
    assert_error(topology, ErrorKind::Unsupported, &["PJRT_TopologyDescription_Destroy"]);
    assert_eq!(fake.count("created Topology"), 0);
}

#[test]
fn extension_chains_may_loop_or_be_unknown() {
    let extensions = |fault| Fake::new(&[fault]).load().unwrap().extensions();
    assert_eq!(extensions("extensions 5 9999 4"), ["FFI", "type 9999", "Layouts"]);
    assert_eq!(extensions("extensions 5 4 loop"), ["FFI", "Layouts"]);
    assert_eq!(extensions("extensions 5 loop"), ["FFI"]);
}

#[test]
fn null_and_oversized_strings_and_arrays_are_errors() {
    for function in [
        "PJRT_Client_PlatformName",
        "PJRT_Client_PlatformVersion",
        "PJRT_Client_Devices",
        "PJRT_Client_AddressableDevices",
        "PJRT_Device_AddressableMemories",
        "PJRT_DeviceDescription_Kind",
        "PJRT_DeviceDescription_Attributes",
        "PJRT_Memory_Kind",
    ] {
        for (fault, words) in [("null", "a null pointer"), ("huge", "an impossible length")] {
            let result = client(&[&format!("reply {function} {fault}")]);
            assert_error(result, ErrorKind::Misbehaved, &[&format!("{function} returned {words}")]);
        }
    }
    assert_error(client(&["reply PJRT_Client_Devices misaligned"]), ErrorKind::Misbehaved, &["misaligned"]);
}

#[test]
fn null_handles_are_errors() {
    for function in [
        "PJRT_Client_Create",
        "PJRT_Device_GetDescription",
        "PJRT_Client_TopologyDescription",
        "PJRT_TopologyDescription_Create",
    ] {
        let result = with_client(&[&format!("reply {function} null")], |client| {
            client.topology().and(client.plugin().topology("any")).map(drop)
        });
        assert_error(result.flatten(), ErrorKind::Misbehaved, &[function, "a null handle"]);
    }
}

#[test]
fn strings_are_read_by_length_alone() {
    let names = |client: &Client| format!("{}/{}", client.platform_name(), client.devices()[0].kind());
    assert_eq!(with_client(&["unterminated"], names).unwrap(), "fake/fake device");
    assert_eq!(with_client(&[r"kind a\xff\x00b"], names).unwrap(), "fake/a\u{fffd}\0b");
    assert_eq!(with_client(&["kind", "reply PJRT_DeviceDescription_Kind null"], names).unwrap(), "fake/");
    assert_error(
        client(&["unterminated", "fail PJRT_Client_Create 13"]),
        ErrorKind::Plugin,
        &["told to fail"],
    );
}

#[test]
fn an_error_has_its_code_function_and_plugin() {
    for (number, kind, name) in [
        (3, ErrorKind::InvalidArgument, "INVALID_ARGUMENT"),
        (8, ErrorKind::OutOfMemory, "RESOURCE_EXHAUSTED"),
        (12, ErrorKind::Unsupported, "UNIMPLEMENTED"),
        (99, ErrorKind::Plugin, "code 99"),
    ] {
        let message = format!("PJRT_Client_Create failed with {name}: fake plugin: told to fail");
        let result = client(&[&format!("fail PJRT_Client_Create {number}")]);
        let error = assert_error(result, kind, &[&message, "pjrt_plugin_fake"]);
        assert_eq!(error.code().map(Code::number), Some(number));
        assert_eq!(error.function(), Some("PJRT_Client_Create"));
    }
}

#[test]
fn an_error_whose_accessors_fail_is_still_an_error() {
    let error = |fault| client(&["fail PJRT_Client_Create 13", fault]).unwrap_err();
    for fault in
        ["errors code-fails", "errors code-returns-itself", "errors code-ok", "null-slot PJRT_Error_GetCode"]
    {
        assert_contains(error(fault), &["UNKNOWN: fake plugin: told to fail"]);
    }
    for fault in ["reply PJRT_Error_Message null", "reply PJRT_Error_Message huge"] {
        assert_contains(error(fault), &["INTERNAL: the plugin gave no reason"]);
    }
}

#[test]
fn a_complaint_about_sizes_gives_both_versions() {
    for function in ["PJRT_Plugin_Initialize", "PJRT_Client_Create"] {
        let result = client(&[&format!("exact-sizes {function}"), "version 0 60"]);
        let parts = ["size of an argument struct", function, "API 0.60", &ApiVersion::HEADER.to_string()];
        assert_error(result, ErrorKind::Incompatible, &parts);
    }
}

#[test]
fn impossible_device_lists_are_errors() {
    assert_error(client(&["devices 0"]), ErrorKind::NoDevices, &["found no devices"]);
    assert_error(client(&["same-ids"]), ErrorKind::Misbehaved, &["two devices with one id"]);
}
