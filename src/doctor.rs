//! `pjrt doctor`

use anyhow::Result;
use pjrt::host;
use pjrt::trial::{Outcome, Trial};
use pjrt::{ApiVersion, ErrorKind, PluginSource};
use serde_json::{Value as Json, json};

use crate::cli::{Global, Selection, VERSION};
use crate::output::{self, count, hang, plain};
use crate::redact::Secrets;
use crate::select::Choice;
use crate::worker::{self, Failure};
use crate::{Succeeded, plugins};

const PREFIXES: [&str; 7] = ["PJRT_", "XLA_", "TPU_", "LIBTPU_", "MEGASCALE_", "JAX_", "CUDA_"];
const VARIABLES: [&str; 5] =
    ["ALLOW_MULTIPLE_LIBTPU_LOAD", "CONDA_PREFIX", "LD_LIBRARY_PATH", "LD_PRELOAD", "VIRTUAL_ENV"];

pub fn run(global: &Global, selection: &Selection) -> Result<Succeeded> {
    let mut secrets = Secrets::default();
    let mut environment = std::collections::BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned());
        secrets.learn(&name, &value);
        if VARIABLES.contains(&&*name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            environment.insert(name, value);
        }
    }
    let choices = with_official_platforms(selection.choices()?);
    let configured = choices.iter().flat_map(|choice| &choice.source).map(PluginSource::options);
    for (name, value) in selection.options.iter().cloned().chain(configured).flatten() {
        secrets.learn(&name, &value.to_string());
    }
    // Before our own trial takes the lock.
    let holder = host::tpu_lock_holder().map(|(pid, name)| json!({"pid": pid, "name": name}));
    let platforms =
        choices.iter().map(|choice| examine(global, selection, choice)).collect::<Result<Vec<_>>>()?;
    let succeeded =
        platforms.iter().all(|platform| platform["works"] == true || platform["requested"] == false);
    let local = host::LocalRank::detect();
    let mut report = json!({
        "pjrt": VERSION,
        "header_api_version": ApiVersion::HEADER.to_string(),
        "kernel": std::fs::read_to_string("/proc/sys/kernel/osrelease").ok().map(|release| release.trim().to_owned()),
        "tpu_chips": host::tpu_chips(),
        "tpu_lock_holder": holder,
        "local_rank": local.as_ref().ok().and_then(|local| local.rank),
        "job_gpus": local.as_ref().ok().and_then(|local| local.gpus.as_ref()),
        "local_rank_error": local.as_ref().err().map(ToString::to_string),
        "environment": environment,
        "searched": PluginSource::searched_places()?,
        "platforms": platforms,
    });
    secrets.hide_in(&mut report);
    if global.json { output::json(&report) } else { output::text(render(&report)) }?;
    Ok(succeeded)
}

/// With nothing asked for, the platforms that are not installed get a word too.
fn with_official_platforms(mut choices: Vec<Choice>) -> Vec<Choice> {
    if choices.iter().all(|choice| !choice.requested) {
        for name in ["cpu", "tpu", "cuda"] {
            if choices.iter().all(|choice| choice.name != name) {
                choices.push(Choice {
                    name: name.into(),
                    source: PluginSource::find(name),
                    requested: false,
                });
            }
        }
    }
    choices
}

fn examine(global: &Global, selection: &Selection, choice: &Choice) -> Result<Json> {
    let mut entry = json!({"name": choice.name, "requested": choice.requested, "works": false});
    let source = match &choice.source {
        Ok(source) => source,
        Err(error) => {
            // The report lists the places of the search once.
            let reason = error.to_string();
            let missing = error.kind() == ErrorKind::NotFound;
            entry["reason"] = if missing {
                format!("no plugin was found\n{}", reason.lines().last().unwrap_or_default())
            } else {
                reason
            }
            .into();
            return Ok(entry);
        }
    };
    entry["plugin"] = plugins::describe(source);
    if source.name() == "cuda" {
        entry["cuda_data_folder"] =
            json!(host::cuda_data_folder(source.path()).map(|folder| folder.display().to_string()));
    }
    let trial = Trial::new(source).options(selection.options_for(source)).timeout(worker::patience(global));
    let outcome = selection.topology.iter().fold(trial, Trial::topology).run_with_progress(
        |version, extensions| {
            (entry["api_version"], entry["extensions"]) = (version.to_string().into(), extensions.into())
        },
        |line| worker::log(global, line),
    )?;
    let failure = match outcome {
        Outcome::Started(report) => {
            (entry["works"], entry["devices"]) = (true.into(), report.devices.into());
            entry["platform_version"] = report.platform_version.into();
            return Ok(entry);
        }
        Outcome::Crashed(crash) => Failure::Crash(crash),
        other => Failure::Error(other.to_string()),
    };
    (entry["reason"], entry["crash"]) = (failure.to_string().into(), failure.crash_json());
    Ok(entry)
}

fn render(report: &Json) -> String {
    let list = |json: &Json| json.as_array().into_iter().flatten().map(plain).collect::<Vec<_>>();
    let or_none =
        |items: Vec<String>, between| if items.is_empty() { "none".into() } else { items.join(between) };
    let field = |name: &str, value: String| format!("\n  {name:<12}{}", hang(value, &" ".repeat(14)));

    let mut text =
        format!("pjrt {}, PJRT API {}", plain(&report["pjrt"]), plain(&report["header_api_version"]));
    text += &field("kernel", plain(&report["kernel"]));
    text += &field("TPU chips", or_none(list(&report["tpu_chips"]), ", "));
    text += &field(
        "TPU lock",
        match &report["tpu_lock_holder"] {
            Json::Null => "free".into(),
            holder => format!("held by process {} ({})", holder["pid"], plain(&holder["name"])),
        },
    );
    let rank = [&report["local_rank"], &report["local_rank_error"]].into_iter().find(|it| !it.is_null());
    text += &field("local rank", rank.map_or("none".into(), plain));
    let gpus = Some(list(&report["job_gpus"]).join(", ")).filter(|gpus| !gpus.is_empty());
    text += &field("job's GPUs", gpus.unwrap_or("all that are visible".into()));
    let variables = report["environment"].as_object().into_iter().flatten();
    text += &field(
        "variables",
        or_none(variables.map(|(name, value)| format!("{name}={}", plain(value))).collect(), "\n"),
    );
    text += &field("searched", list(&report["searched"]).join("\n"));

    for platform in report["platforms"].as_array().into_iter().flatten() {
        let verdict = match platform["devices"].as_u64() {
            Some(devices) => format!("works, with {}", count(devices as usize, "device")),
            None => "does not work".into(),
        };
        text += &format!("\n\n{}: {verdict}", plain(&platform["name"]));
        let plugin = &platform["plugin"];
        let rows = [
            ("plugin", &plugin["path"]),
            ("found in", &plugin["source"]),
            ("package", &plugin["version"]),
            ("PJRT API", &platform["api_version"]),
            ("runtime", &platform["platform_version"]),
            ("extensions", &platform["extensions"]),
            ("CUDA data", &platform["cuda_data_folder"]),
            ("why", &platform["reason"]),
        ];
        text.extend(
            rows.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| field(name, plain(value))),
        );
    }
    text
}
