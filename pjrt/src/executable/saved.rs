//! The header of a saved executable, which keeps one made for another target from reaching the plugin.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::outline::Outline;
use super::processor;
use crate::backend::Quirks;
use crate::digest::sha256_hex;
use crate::envelope::{EXECUTABLE, Envelope};
use crate::{Client, DeviceDescription, Error, ErrorKind, Plugin, Result, Topology};

/// What an executable needs in order to run.
pub(crate) struct Target(pub Json);

impl Target {
    pub fn of_client(client: &Client) -> Self {
        Self::new(
            client.plugin(),
            client.platform_name(),
            client.quirks(),
            client.inventory().devices.iter().map(|device| &device.description),
        )
    }

    pub fn of_topology(topology: &Topology) -> Self {
        Self::new(topology.plugin(), topology.platform_name(), topology.quirks(), topology.devices().iter())
    }

    fn new<'a>(
        plugin: &Plugin,
        platform: &str,
        quirks: &Quirks,
        devices: impl Iterator<Item = &'a DeviceDescription>,
    ) -> Self {
        let mut devices: Vec<_> = devices.collect();
        devices.sort_by_key(|device| device.id());
        // Only what a named topology and the real hardware agree on.
        let place = |device: &&DeviceDescription| {
            let attribute = |name| device.attributes().get(name).map(ToString::to_string);
            json!([
                device.id(),
                device.kind(),
                attribute("coords"),
                attribute("core_on_chip"),
                attribute("compute_capability")
            ])
        };
        Self(json!({
            "platform": platform,
            "plugin_build": plugin.build_id(),
            "api_version": plugin.api_version().to_string(),
            "devices": format!("{} × {}", devices.len(), devices.first().map_or("", |device| device.kind())),
            "topology": sha256_hex(&[devices.iter().map(place).collect::<Json>().to_string().as_bytes()]),
            "cpu_features": if quirks.runs_host_code { processor::features("", None) } else { Vec::new() },
        }))
    }

    /// Leaves out the instruction sets that code does not need, if it was compiled for an older processor.
    pub fn limited_to(mut self, max_isa: &str, payload: Option<&[u8]>) -> Self {
        if self.0["cpu_features"] != json!([]) {
            self.0["cpu_features"] = processor::features(max_isa, payload).into();
        }
        self
    }

    /// For a cache key. It does not depend on how JSON objects are ordered.
    pub fn identity(&self) -> String {
        ["platform", "plugin_build", "topology", "cpu_features"]
            .map(|field| self.0[field].to_string())
            .join("\n")
    }
}

impl crate::Compiled {
    /// Returns whether bytes start as a [serialised](Self::serialize) executable does, and not as a program.
    pub fn is_serialized(bytes: &[u8]) -> bool {
        EXECUTABLE.is_claimed_by(bytes)
    }
}

pub(super) fn header(target: &Target, portable: bool, outline: &Outline, key: &str) -> Json {
    json!({"target": target.0, "portable": portable, "outline": outline, "key": key})
}

pub(crate) struct Opened<'a> {
    noun: &'static str,
    header: Json,
    pub portable: bool,
    pub payload: &'a [u8],
}

pub(crate) fn open<'a>(envelope: &Envelope, bytes: &'a [u8]) -> Result<Opened<'a>> {
    let (header, payload) = envelope.open(bytes)?;
    Ok(Opened { noun: envelope.noun, portable: header["portable"] == true, header, payload })
}

impl Opened<'_> {
    /// Returns an empty one if it cannot be read.
    pub fn outline(&self) -> Outline {
        Outline::deserialize(&self.header["outline"]).unwrap_or_default()
    }

    pub fn check(&self, here: &Target, key: Option<&str>) -> Result<()> {
        let (saved, here) = (&self.header["target"], &here.0);
        let text = |json: &Json, field: &str| {
            json[field].as_str().unwrap_or("unknown").chars().take(80).collect::<String>()
        };
        let both = |field| (text(saved, field), text(here, field));
        let differs = |field: &str| saved[field] != here[field];
        let missing: Vec<_> = saved["cpu_features"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Json::as_str)
            .filter(|feature| processor::lacks(feature))
            .collect();
        let ((saved_devices, devices), (saved_api, api)) = (both("devices"), both("api_version"));

        let mut advice = "Compile the program again, here.";
        let problem = if differs("platform") {
            let (theirs, ours) = both("platform");
            format!("is for the {theirs} platform ({saved_devices}), and this client is {ours}")
        } else if differs("plugin_build") {
            let (theirs, ours) = both("plugin_build");
            format!(
                "is from another build of the plugin: {theirs:.12} (API {saved_api}), and this is {ours:.12} (API {api})"
            )
        } else if differs("topology") {
            format!("is for another topology: {saved_devices}, and this client has {devices}")
        } else if !missing.is_empty() {
            advice = "Compile the program again, here or with the XLA flag xla_cpu_max_isa, such as AVX2.";
            format!("is for a processor with {}, which this one lacks", missing.join(", "))
        } else if key.is_some_and(|key| self.header["key"] != key) {
            "is of another program".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Incompatible, format!("the saved {} {problem}", self.noun)).advise(advice))
    }
}
