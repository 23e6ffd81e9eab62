//! `pjrt check`: docs/check.md describes the probes.

#[macro_use]
mod verdict;
#[macro_use]
mod api;

mod cases;
mod probes;
mod report;
mod session;
mod slots;
mod subject;

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use pjrt::PluginSource;
use serde_json::{Value as Json, json};

use crate::cli::{Global, Selection};
use crate::worker::{self, Failure, Message};
use crate::{Succeeded, output};
use probes::Probe;
use report::{Report, Row};
use subject::Subject;
use verdict::Verdict;

#[derive(clap::Args)]
#[command(
    mut_arg("plugins", |flag| flag.help(
        "cpu, tpu, tpu@0.0.19, cuda, a registered name, or a path [default: the best found]"
    )),
    mut_arg("topology", |flag| flag.help("The topology for the probes that need one [default for tpu: v5e:2x2]")),
)]
pub struct Arguments {
    /// Probes such as layout.host, or families such as layout [default: all]
    #[arg(value_name = "PROBE", value_parser = PossibleValuesParser::new(probes::names()))]
    #[arg(hide_possible_values = true)]
    probes: Vec<String>,
    /// List the probes instead of running them
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(global: &Global, Arguments { probes, list, selection }: &Arguments) -> Result<Succeeded> {
    if *list {
        return report::list(global, &probes::named(probes)).map(|()| true);
    }
    if selection.plugins.len() > 1 {
        let message = "a check is of one plugin\nGive --plugin once.\n";
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).exit()
    }
    let source = selection.named_or_best()?.pop().context("no plugin was found")?.source?;
    let probes = probes::with_prerequisites(&probes::named(probes));

    let mut report = Report::new(&source);
    let progress = output::progress_bar(probes.len() as u64, "{bar:30} {pos}/{len} {msg}");
    if global.verbose {
        // The log names each probe, and would tear the bar.
        progress.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }
    // One at a time, since a TPU admits no more.
    for probe in probes {
        progress.set_message(probe.name.as_str());
        let row = match report.obstacle_to(probe) {
            Some(reason) => Row { probe, verdict: Verdict::Skipped, detail: Some(reason), crash: Json::Null },
            None => in_child(global, selection, &source, probe, &mut report.api_version)?,
        };
        report.rows.push(row);
        progress.inc(1);
    }
    drop(progress);
    if global.json { output::json(&report.json()) } else { output::text(report.render()) }?;
    Ok(!report.rows.iter().any(|row| row.verdict.is_fault()))
}

fn in_child(
    global: &Global,
    selection: &Selection,
    source: &PluginSource,
    probe: &'static Probe,
    api_version: &mut Json,
) -> Result<Row> {
    worker::log(global, &format!("probe {}", probe.name));
    let note_version = |message| {
        if let Message::ApiVersion(version) = message {
            *api_version = version.into();
        }
    };
    match worker::run_task(global, selection.wait, source, &probe.name, note_version) {
        Ok(reply) => {
            let (verdict, detail) = serde_json::from_value(reply)?;
            Ok(Row { probe, verdict, detail, crash: Json::Null })
        }
        Err(Failure::Error(message)) => bail!(message),
        Err(crash) => Ok(Row {
            probe,
            verdict: Verdict::Crash,
            detail: Some(crash.to_string()),
            crash: crash.crash_json(),
        }),
    }
}

/// Runs one probe. An error is no verdict: it means that the plugin cannot be checked here and now.
pub fn work(arguments: &Arguments, source: &PluginSource, name: &str) -> Result<Json> {
    let probe = probes::find(name).context("there is no such probe")?;
    let subject = Subject { source, selection: &arguments.selection };
    Ok(json!(verdict::judge((probe.run)(&subject))?))
}
