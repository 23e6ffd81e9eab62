//! The sequence that segfaulted, on some runs only, in the framework that led to this project.

use pjrt::{ClientBuilder, Plugin};

use crate::support::{Child, install, memory};

/// The prefix was the argument that crashed. Ours is overwritten and freed before the client is made.
pub fn with_store(plugin: &Plugin) -> ClientBuilder {
    let mut prefix = match &*Child::case().unwrap() {
        "empty" => String::new(),
        "long" => "p".repeat(8000),
        "non-ASCII" => "tâche/作业:".to_owned(),
        _ => "tpu:".to_owned(),
    };
    let builder = plugin.client().store(memory()).key_prefix(&prefix);
    prefix.replace_range(.., &"\0".repeat(prefix.len()));
    builder
}

/// Runs `then` beside a CPU client of twelve devices, in 100 fresh processes.
pub fn after_twelve_cpu_devices(plugins: &[&str], then: impl FnOnce()) {
    if Child::case().is_none() {
        plugins.iter().for_each(|plugin| drop(install(plugin)));
        for run in 0..100 {
            Child::new(["empty", "long", "non-ASCII", "short"][run % 4]).passes();
        }
        return;
    }
    let cpu = with_store(&Plugin::load("cpu").unwrap()).option("cpu_device_count", 12).build().unwrap();
    then();
    assert_eq!(cpu.topology().unwrap().devices().len(), 12);
    assert_eq!(pjrt::stats().plugin_initializations as usize, plugins.len());
}

#[test]
fn twelve_cpu_devices() {
    after_twelve_cpu_devices(&["cpu"], || {});
}
