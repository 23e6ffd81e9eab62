//! `pjrt compile`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use indicatif::HumanBytes;
use pjrt::supervise::Phase;
use pjrt::{Compiled, ErrorKind, PluginSource, Port, Sharding};
use pjrt_jax::{Converter, Export, Leaf, Model};
use serde_json::{Value as Json, json};

use super::export::ConvertFlags;
use super::{
    CompileFlags, ONE_PLUGIN, cache_outcome, check_usage, in_child, items, kernels, publish, read_program,
};
use crate::cli::{Global, Selection};
use crate::output::{self, count, escape, plain};
use crate::{Succeeded, devices, table, worker};

/// The rest of the compiler's estimates are for each operand, and are left to `--json`.
const MAIN_COSTS: [&str; 4] = ["flops", "transcendentals", "bytes accessed", "optimal_seconds"];

#[derive(clap::Args)]
#[command(mut_arg("plugins", |flag| flag.help(ONE_PLUGIN)))]
pub struct Arguments {
    /// What jax.export saved, StableHLO as text or bytecode, or an HLO proto
    #[arg(value_hint = ValueHint::FilePath)]
    program: PathBuf,
    /// Save the executable, for `pjrt run` or Client::load_executable
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    flags: CompileFlags,
    #[command(flatten)]
    conversion: ConvertFlags,
}

pub fn run(global: &Global, Arguments { program, output, selection, .. }: &Arguments) -> Result<Succeeded> {
    check_usage(selection, [program]);
    let spool = output.as_deref().map(publish::spool_for_file).transpose()?;
    let Some(mut report) = in_child(global, selection, spool.as_ref())? else { return Ok(false) };
    if let Some((path, spool)) = output.as_ref().zip(spool) {
        publish::file(&spool, path, worker::patience(global))?;
        report["output"] = json!({"file": path.display().to_string(), "bytes": spool.metadata()?.len()});
    }
    if global.json { output::json(&report) } else { output::text(render(&report)) }.map(|()| true)
}

pub fn work(arguments: &Arguments, source: &PluginSource) -> Result<Json> {
    let Arguments { program, selection, flags, .. } = arguments;
    let code = read_program(program)?;
    ensure!(
        !pjrt::Compiled::is_serialized(&code),
        "{} is compiled already\nRun it with `pjrt run`.",
        program.display()
    );
    if selection.topology.is_none() {
        kernels::install_lapack_if_needed(selection, &code)?;
    }
    if Export::is_export(&code) {
        return compile_export(arguments, source, Export::from_file_bytes(program, code)?);
    }
    arguments.conversion.refuse_for(program)?;
    let (options, cache) = flags.options()?;
    let (plugin, failed) = (source.load()?, || format!("cannot compile {}", program.display()));
    if let Some(name) = &selection.topology {
        let topology = plugin.topology_with(name, &selection.options_for(source))?;
        let compiled = topology.compile(&code, &options).map_err(kernels::explain).with_context(failed)?;
        return save_and_describe(arguments, &compiled, topology.platform_name(), Json::Null);
    }
    let client = plugin.client().options(selection.options_for(source)).build()?;
    let executable = kernels::compile(&client, &code, &options).with_context(failed)?;
    save_and_describe(arguments, &executable, client.platform_name(), cache_outcome(cache))
}

fn compile_export(arguments: &Arguments, source: &PluginSource, export: Export) -> Result<Json> {
    let Arguments { program, output, selection, flags, conversion } = arguments;
    // A saved executable would take the platform's index as an argument, and a wrong one runs another's branch.
    let convert = |converter: Converter| {
        let command = converter.command_line(&export, &[]);
        let export = conversion.convert_if_asked(converter, export.clone(), &[])?;
        ensure!(
            output.is_none() || export.platforms().len() == 1,
            "{} is for several platforms, and an executable is for one\nAdd --python, or first run `{command}`.",
            program.display()
        );
        Ok(export)
    };
    let ((options, cache), plugin) = (flags.options()?, source.load()?);
    if let Some(name) = &selection.topology {
        let topology = plugin.topology_with(name, &selection.options_for(source))?;
        let export = convert(Converter::for_topology(&topology))?;
        let compiled = export.compile_for(&topology, &options).map_err(kernels::explain)?;
        let report = save_and_describe(arguments, &compiled, topology.platform_name(), Json::Null)?;
        return Ok(with_paths(report, &export));
    }
    let client = plugin.client().options(selection.options_for(source)).build()?;
    let model = Model::with_options(&client, &convert(Converter::new(&client))?, &options)
        .map_err(kernels::explain)?;
    let report =
        save_and_describe(arguments, model.executable(), client.platform_name(), cache_outcome(cache))?;
    Ok(with_paths(report, model.export()))
}

/// Names a report's parameters and outputs by their paths, which is how `pjrt run` takes and prints them.
fn with_paths(mut report: Json, export: &Export) -> Json {
    for (key, leaves) in [("parameters", export.parameters()), ("outputs", export.results())] {
        // The platform's index and the tokens come first, and have no path.
        let ports = report[key].as_array_mut().into_iter().flatten().rev();
        for (port, path) in ports.zip(leaves.iter().rev().filter(|leaf| leaf.is_used()).map(Leaf::path)) {
            port["name"] = path.into();
        }
    }
    report
}

/// A plugin need not give estimates.
fn if_supported<T>(result: pjrt::Result<T>) -> pjrt::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        other => other.map(Some),
    }
}

fn save_and_describe(
    arguments: &Arguments,
    compiled: &Compiled,
    platform: &str,
    cache: Json,
) -> Result<Json> {
    if arguments.output.is_some() {
        Phase::Other("saving the executable").begin();
        worker::spool()?.write_all(&compiled.serialize()?).context("cannot write the executable to disk")?;
    }
    Phase::Other("analysing the executable").begin();
    let port = |port: &Port| {
        Ok(json!({
            "name": port.name(),
            "type": port.shape().element_type().to_string(),
            "shape": compiled.whole_shape(port)?.dims(),
            "device_shape": port.shape().dims(),
            "dynamic": port.shape().is_dynamic(),
            "shards": port.sharding().map(Sharding::grid),
            "donatable": port.is_donatable(),
        }))
    };
    let memory = if_supported(compiled.memory_use())?.map(|memory| {
        json!({
            "argument_bytes": memory.argument_bytes,
            "output_bytes": memory.output_bytes,
            "alias_bytes": memory.alias_bytes,
            "temp_bytes": memory.temp_bytes,
            "host_temp_bytes": memory.host_temp_bytes,
            "code_bytes": memory.code_bytes,
            "peak_bytes": memory.peak_bytes,
        })
    });
    Ok(json!({
        "name": compiled.name(),
        "platform": platform,
        "topology": arguments.selection.topology,
        "replicas": compiled.replicas(),
        "partitions": compiled.partitions(),
        "cache": cache,
        "parameters": compiled.parameters().iter().map(port).collect::<Result<Json>>()?,
        "outputs": compiled.outputs().iter().map(port).collect::<Result<Json>>()?,
        "mends": compiled.mends(),
        "memory": memory,
        "cost": if_supported(compiled.cost_analysis())?.as_ref().map(devices::attributes),
        "output": null,
    }))
}

fn render(report: &Json) -> String {
    let number = |key: &str| report[key].as_u64().unwrap_or_default() as usize;
    let topology = report["topology"].as_str().map(|name| format!(" {name}")).unwrap_or_default();
    let mut sections = vec![escape(format!(
        "{} for {}{topology}: {}, {}",
        plain(&report["name"]),
        plain(&report["platform"]),
        count(number("replicas"), "replica"),
        count(number("partitions"), "partition")
    ))];
    let mut section = |title: &str, rows: Vec<Vec<String>>| {
        let body = if rows.is_empty() { "none".into() } else { table::render(rows) };
        sections.push(format!("{title}\n  {}", output::hang(body, "  ")));
    };

    let ports = |key: &'static str, noun: &'static str| {
        items(&report[key]).iter().enumerate().map(move |(index, port)| {
            let shape = |key: &str| format!("{}{}", plain(&port["type"]), port[key]);
            let notes = [
                port["name"].as_str().map(|name| format!("{name:.200}")),
                (port["shape"] != port["device_shape"]).then(|| shape("device_shape") + " on each device"),
                (port["dynamic"] == true).then(|| "at most".into()),
                (port["donatable"] == true).then(|| "donatable".into()),
            ];
            let notes: Vec<String> = notes.into_iter().flatten().collect();
            vec![format!("{noun} {index}"), shape("shape"), notes.join(", ")]
        })
    };
    section("signature", ports("parameters", "argument").chain(ports("outputs", "output")).collect());
    section("mends", items(&report["mends"]).iter().map(|name| vec![plain(name)]).collect());
    let size = |(key, bytes): (&String, &Json)| {
        Some(vec![key.strip_suffix("_bytes")?.replace('_', " "), HumanBytes(bytes.as_u64()?).to_string()])
    };
    section(
        "memory on each device",
        report["memory"].as_object().into_iter().flatten().filter_map(size).collect(),
    );
    // A negative estimate means that the compiler does not know.
    let cost = |key: &&str| {
        let estimate = report["cost"][key].as_f64().filter(|estimate| *estimate >= 0.0)?;
        Some(vec![key.replace('_', " "), (estimate as f32).to_string()])
    };
    section("estimated cost", MAIN_COSTS.iter().filter_map(cost).collect());
    if let Some(bytes) = report["output"]["bytes"].as_u64() {
        sections.push(escape(format!("saved {} ({})", plain(&report["output"]["file"]), HumanBytes(bytes))));
    }
    sections.join("\n\n")
}
