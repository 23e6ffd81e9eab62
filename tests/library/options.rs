//! Client options that would abort, hang or mislead the real CPU plugin.

use pjrt::{ErrorKind, Value};

use crate::support::{assert_error, cpu, install, scratch};

#[track_caller]
fn refused(name: &str, value: impl Into<Value>, words: &[&str]) {
    let error = assert_error(cpu().client().option(name, value).build(), ErrorKind::InvalidArgument, words);
    assert_eq!(error.function(), None, "it reached the plugin");
}

#[test]
fn the_device_count_is_an_integer_in_range() {
    refused("cpu_device_count", "12", &["cannot be a string", "from 1 to 2048"]);
    refused("cpu_device_count", 12.0, &["cannot be a float"]);
    refused("cpu_device_count", true, &["cannot be true or false"]);
    for count in [0, -1, 2049, 100_000, (1_i64 << 32) + 4] {
        refused("cpu_device_count", count, &[&format!("cannot be {count}")]);
    }
    assert_eq!(cpu().client().option("cpu_device_count", 2048).build().unwrap().devices().len(), 2048);
}

#[test]
fn a_near_miss_gets_a_suggestion_whatever_the_file_is_called() {
    let folder = scratch();
    let renamed = folder.path().join("other.so");
    std::os::unix::fs::symlink(install("cpu"), &renamed).unwrap();
    // SAFETY: it is the real CPU plugin.
    let renamed = unsafe { pjrt::Plugin::from_path(renamed) }.unwrap();
    for name in ["cpu_device_cont", "CPU_DEVICE_COUNT", "cpu-device-count", "cpu_devices_count"] {
        refused(name, 8, &["Did you mean cpu_device_count?"]);
        assert_error(renamed.client().option(name, 8).build(), ErrorKind::InvalidArgument, &["Did you mean"]);
    }
    assert_eq!(cpu().client().option("for_a_newer_plugin", "é").build().unwrap().devices().len(), 4);
}

#[test]
fn malformed_and_oversized_options_never_cross() {
    refused("", 1, &["cannot be the name"]);
    refused("a\0b", 1, &["cannot be the name"]);
    refused(&"n".repeat(257), 1, &["1 to 256 bytes"]);
    refused("text", "a\0b", &["NUL"]);
    refused("text", "x".repeat((16 << 20) + 1), &["too long"]);
    refused("list", vec![0; 65_537], &["too long"]);
    refused("number", f32::NAN, &["not finite"]);
    let many = (0..1025).map(|index| (format!("option{index}"), index)).collect();
    assert_error(cpu().client().options(many).build(), ErrorKind::InvalidArgument, &["at most 1024"]);
}

#[test]
fn several_nodes_need_a_store() {
    refused("num_nodes", 2, &["no key-value store"]);
    refused("node_id", 1, &["no node 1 in a job of 1"]);
}
