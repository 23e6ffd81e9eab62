//! `pjrt devices`

use anyhow::Result;
use pjrt::supervise::Phase;
use pjrt::{Attributes, ClientBuilder, Device, DeviceDescription, Plugin, PluginSource, Value};
use serde_json::{Value as Json, json};

use crate::cli::{Global, Selection};
use crate::job::JobFlags;
use crate::output::{self, count, escape, hang, plain};
use crate::{Succeeded, table, worker};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(global: &Global, Arguments { selection, job }: &Arguments) -> Result<Succeeded> {
    let (mut platforms, mut unavailable, mut let_down) = (Vec::new(), Vec::new(), false);
    let in_job = job.wanted() && selection.topology.is_none();
    for choice in if in_job { selection.named_or_best()? } else { selection.choices()? } {
        let listed = choice
            .source
            .clone()
            .map_err(Into::into)
            .and_then(|source| worker::run(global, selection.wait, std::slice::from_ref(&source), drop));
        match listed {
            Ok(platform) => platforms.push(platform),
            Err(failure) => {
                let_down |= choice.requested;
                unavailable.push(json!({
                    "name": choice.name,
                    "plugin": choice.source.ok().map(|source| source.path().display().to_string()),
                    "reason": failure.to_string(),
                    "crash": failure.crash_json(),
                }));
            }
        }
    }

    let succeeded = !let_down && !platforms.is_empty();
    if global.json {
        output::json(&json!({"platforms": platforms, "unavailable": unavailable}))?;
    } else if !platforms.is_empty() {
        output::text(platforms.iter().map(render).collect::<Vec<_>>().join("\n\n"))?;
    }
    for entry in unavailable.iter().filter(|_| !(global.json && succeeded)) {
        let level = if succeeded { "note" } else { "error" };
        output::note(format!(
            "{level}: {} is unavailable: {}",
            plain(&entry["name"]),
            hang(plain(&entry["reason"]), "  ")
        ));
    }
    Ok(succeeded)
}

pub fn work(
    global: &Global,
    Arguments { selection, job }: &Arguments,
    source: &PluginSource,
) -> Result<Json> {
    let plugin = source.load()?;
    let options = selection.options_for(source);
    if let Some(name) = &selection.topology {
        let topology = plugin.topology_with(name, &options)?;
        let mut platform = platform(&plugin, topology.platform_name(), topology.platform_version(), 0)?;
        platform["topology"] = json!({"name": name, "attributes": attributes(topology.attributes())});
        platform["devices"] = topology.devices().iter().map(description).collect();
        Phase::DestroyingTopology.begin();
        return Ok(platform);
    }
    let job = job.join_if_wanted(global, &selection.topology)?;
    let client = job.iter().fold(plugin.client().options(options), ClientBuilder::job).build()?;
    let mut platform =
        platform(&plugin, client.platform_name(), client.platform_version(), client.process_index())?;
    platform["devices"] = client.devices().iter().map(device).collect::<Result<_>>()?;
    if let Some(job) = &job {
        platform["job"] =
            json!({"node_id": job.node_id(), "nodes": job.nodes(), "store": job.store().address()});
    }
    Phase::DestroyingClient.begin();
    Ok(platform)
}

fn platform(plugin: &Plugin, name: &str, version: &str, process_index: i32) -> Result<Json> {
    Ok(json!({
        "name": name,
        "platform_version": version,
        "plugin": plugin.source().path().display().to_string(),
        "plugin_name": plugin.name(),
        "api_version": plugin.api_version().to_string(),
        "attributes": attributes(plugin.attributes()?),
        "process_index": process_index,
    }))
}

fn description(device: &DeviceDescription) -> Json {
    json!({
        "id": device.id(),
        "kind": device.kind(),
        "process_index": device.process_index(),
        "addressable": false,
        "attributes": attributes(device.attributes()),
        "memories": [],
    })
}

fn device(device: &Device) -> Result<Json> {
    let mut json = description(device.description());
    if device.is_addressable() {
        json["addressable"] = true.into();
        json["local_hardware_id"] = device.local_hardware_id().into();
        json["memories"] = device.memories().iter().map(pjrt::Memory::kind).collect();
        // A diagnostic extra, which must not hide the device if it fails.
        if let Ok(Some(stats)) = device.memory_stats() {
            json["bytes_in_use"] = stats.bytes_in_use.into();
            json["bytes_limit"] = stats.bytes_limit.into();
        }
    }
    Ok(json)
}

pub fn attributes(attributes: &Attributes) -> Json {
    let value = |value: &Value| match value {
        Value::Int(number) => json!(number),
        Value::Ints(list) => json!(list),
        Value::Float(number) => json!(number),
        Value::Bool(flag) => json!(flag),
        other => json!(other.to_string()),
    };
    attributes.iter().map(|(name, item)| (name, value(item))).collect()
}

/// What all devices share is said once above the table, so that a pod's table stays narrow.
fn render(platform: &Json) -> String {
    let devices = platform["devices"].as_array().map_or(&[][..], Vec::as_slice);
    let of_topology = !platform["topology"].is_null();
    let title =
        if of_topology { format!(" {}", plain(&platform["topology"]["name"])) } else { String::new() };
    let mut text = escape(format!("{}{title}: {}", plain(&platform["name"]), count(devices.len(), "device")));
    let version = plain(&platform["platform_version"]).split_whitespace().collect::<Vec<_>>().join(" ");
    text += &format!(
        "\n  plugin   {} (PJRT API {})",
        escape(plain(&platform["plugin"])),
        plain(&platform["api_version"])
    );
    text += &format!("\n  version  {version}");
    if let job @ Json::Object(_) = &platform["job"] {
        text += &format!(
            "\n  job      node {} of {}, through {}",
            job["node_id"],
            job["nodes"],
            escape(plain(&job["store"]))
        );
    }

    let names =
        devices.iter().filter_map(|device| device["attributes"].as_object()).flat_map(|all| all.keys());
    let (shared, varying): (Vec<_>, Vec<_>) = (names.collect::<std::collections::BTreeSet<_>>().into_iter())
        .partition(|name| {
            devices.iter().all(|device| device["attributes"][name] == devices[0]["attributes"][name])
        });
    if !shared.is_empty() {
        let pairs = shared.iter().map(|name| format!("{name}={}", plain(&devices[0]["attributes"][name])));
        text += &format!("\n  each     {}", escape(pairs.collect::<Vec<_>>().join(" ")));
    }

    let mut columns = vec![("ID", "id"), ("KIND", "kind"), ("PROCESS", "process_index")];
    if !of_topology {
        columns.extend([("ADDRESSABLE", "addressable"), ("MEMORIES", "memories")]);
    }
    if devices.iter().any(|device| !device["bytes_in_use"].is_null()) {
        columns.extend([("BYTES_IN_USE", "bytes_in_use"), ("BYTES_LIMIT", "bytes_limit")]);
    }
    let heading = columns
        .iter()
        .map(|(title, _)| (*title).to_owned())
        .chain(varying.iter().map(|name| name.to_uppercase()));
    let row = |device: &Json| {
        let fixed = columns.iter().map(|(_, key)| &device[key]);
        fixed.chain(varying.iter().map(|name| &device["attributes"][name])).map(plain).collect()
    };
    format!("{text}\n\n{}", table::render(std::iter::once(heading.collect()).chain(devices.iter().map(row))))
}
