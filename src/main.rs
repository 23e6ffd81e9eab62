//! The `pjrt` command. Scripts depend on its flags, JSON keys and exit codes: see docs/command.md.

mod cache;
mod check;
mod cli;
mod compute;
mod devices;
mod doctor;
mod install;
mod job;
mod kv;
mod output;
mod plugins;
mod redact;
mod select;
mod stress;
mod table;
mod warnings;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use serde_json::{Value as Json, json};

use cli::{Cli, Command};

/// Whether the command did what was asked. If not, it has said why.
type Succeeded = bool;

fn main() -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        let what = panic.payload().downcast_ref::<String>().map(String::as_str);
        let what = what.or(panic.payload().downcast_ref::<&str>().copied()).unwrap_or_default();
        output::note(format!("error: a fault in pjrt itself, at {place}: {what}\nPlease report it."));
        std::process::exit(1)
    }));
    // SAFETY: no other thread has been started. The command is its own helper.
    unsafe { std::env::remove_var("PJRT_HELPER") };
    // SAFETY: it installs no handler. A parent that ignores the signal passes that on, and our children's statuses would be lost.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    pjrt::trial::hook();
    worker::hook(work);

    let cli = Cli::parse();
    match run(&cli) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let error = output::describe(&error);
            output::note(format!("error: {error}"));
            if cli.global.json {
                let _ = output::json(&json!({"error": error}));
            }
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { global, command }: &Cli) -> Result<Succeeded> {
    match command {
        Command::Devices(arguments) => devices::run(global, arguments),
        Command::Plugins => plugins::run(global),
        Command::Install(arguments) => install::install(global, arguments),
        Command::Uninstall { plugin } => install::uninstall(global, plugin),
        Command::Cache(arguments) => cache::run(global, arguments),
        Command::Doctor(arguments) => doctor::run(global, arguments),
        Command::Stress(arguments) => stress::run(global, arguments),
        Command::Kv(arguments) => kv::run(global, arguments),
        Command::Run(arguments) => compute::run::run(global, arguments),
        Command::Compile(arguments) => compute::compile::run(global, arguments),
        Command::Convert(arguments) => compute::convert::run(global, arguments),
        Command::Check(arguments) => check::run(global, arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "pjrt", &mut script);
            output::bytes(&script).map(|()| true)
        }
    }
}

/// The part of a command that runs in the child.
fn work(cli: &Cli, sources: &[pjrt::PluginSource], task: &str) -> Result<Json> {
    match &cli.command {
        Command::Devices(arguments) => devices::work(&cli.global, arguments, &sources[0]),
        Command::Stress(arguments) => stress::work(&cli.global, arguments, sources, task),
        Command::Run(arguments) => compute::run::work(arguments, &sources[0]),
        Command::Compile(arguments) => compute::compile::work(arguments, &sources[0]),
        Command::Convert(arguments) => compute::convert::work(arguments, &sources[0]),
        Command::Check(arguments) => check::work(arguments, &sources[0], task),
        _ => anyhow::bail!("this command has no work for a child"),
    }
}
