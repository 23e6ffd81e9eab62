//! Runs plugin work in a child, so that the command reports a crash instead of dying of it.

use std::fmt;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use pjrt::PluginSource;
use pjrt::supervise::{self, Parent, Phase, Report};
use pjrt::trial::{Crash, Ending, StackFrame};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::cli::{Cli, Global};
use crate::{output, warnings};

/// How long after `--timeout` the child is killed, so that its own message comes first.
const LAST_CHANCE: Duration = Duration::from_secs(3);

static SPOOL: OnceLock<File> = OnceLock::new();
static PARENT: OnceLock<Parent> = OnceLock::new();

/// The command's report, or its error.
type Reply = Result<Json, String>;

#[derive(Default, Serialize, Deserialize)]
struct Request {
    sources: Vec<String>,
    /// The descriptor of the file for results.
    spool: Option<i32>,
    task: String,
}

/// What a child reports along the way.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Warning(String),
    /// How many clients it has made, or runs.
    Progress(u64),
    ApiVersion(String),
}

/// In a child, tells the parent.
pub fn send(message: &Message) {
    PARENT.get().inspect(|parent| parent.send(&json!(message).to_string()));
}

/// In a child, begins a phase that the library's own do not replace.
pub fn fix_phase(phase: Phase<'_>) {
    PARENT.get().inspect(|parent| parent.fix_phase(phase));
}

pub enum Failure {
    Error(String),
    Crash(Crash),
}

impl Failure {
    /// The crash's details, or null.
    pub fn crash_json(&self) -> Json {
        let Self::Crash(crash) = self else { return Json::Null };
        let frame = |frame: &StackFrame| {
            let library = frame.library.as_ref().map(|path| path.display().to_string());
            json!({"library": library, "offset": frame.offset, "symbol": frame.symbol})
        };
        json!({
            "phase": crash.phase,
            "signal": crash.ending.signal_name(),
            "exit_code": if let Ending::Exit(code) = crash.ending { Some(code) } else { None },
            "timed_out": matches!(crash.ending, Ending::Timeout(_)),
            "last_words": crash.last_words,
            "likely_cause": crash.likely_cause,
            "stack": crash.stack.iter().map(frame).collect::<Json>(),
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(message) => f.write_str(message),
            Self::Crash(crash) => crash.fmt(f),
        }
    }
}

impl From<pjrt::Error> for Failure {
    fn from(error: pjrt::Error) -> Self {
        Self::Error(error.to_string())
    }
}

pub fn patience(global: &Global) -> Duration {
    global.timeout + LAST_CHANCE
}

pub fn log(global: &Global, line: &str) {
    if global.verbose {
        output::note(line);
    }
}

/// Runs this command line again in a child, which does its work on `sources`.
pub fn run(
    global: &Global,
    wait: Option<Duration>,
    sources: &[PluginSource],
    on_message: impl FnMut(Message),
) -> Result<Json, Failure> {
    run_with_spool(global, wait, sources, None, on_message)
}

/// [`run`], with a file for results that are too large for a reply. The child gets it from [`spool`].
pub fn run_with_spool(
    global: &Global,
    wait: Option<Duration>,
    sources: &[PluginSource],
    spool: Option<&File>,
    on_message: impl FnMut(Message),
) -> Result<Json, Failure> {
    let spool = spool.map(File::as_raw_fd);
    if let Some(descriptor) = spool {
        // SAFETY: the descriptor is open, and this only lets the child inherit it.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) };
    }
    supervise(global, wait, sources, Request { spool, ..Request::default() }, on_message)
}

/// [`run`], for one named part of the command's work.
pub fn run_task(
    global: &Global,
    wait: Option<Duration>,
    source: &PluginSource,
    task: &str,
    on_message: impl FnMut(Message),
) -> Result<Json, Failure> {
    supervise(
        global,
        wait,
        std::slice::from_ref(source),
        Request { task: task.to_owned(), ..Request::default() },
        on_message,
    )
}

fn supervise(
    global: &Global,
    wait: Option<Duration>,
    sources: &[PluginSource],
    mut request: Request,
    mut on_message: impl FnMut(Message),
) -> Result<Json, Failure> {
    request.sources = sources.iter().map(supervise::encode_source).collect();
    let (arguments, request): (Vec<_>, _) =
        (std::env::args_os().skip(1).collect(), json!(request).to_string());
    let reply =
        supervise::run(&arguments, &request, patience(global) + wait.unwrap_or_default(), |report| {
            match report {
                Report::Message(text) => match serde_json::from_str(text) {
                    Ok(Message::Warning(warning)) => warnings::show(&warning),
                    message => message.into_iter().for_each(&mut on_message),
                },
                Report::Log(line) => log(global, line),
                _ => {}
            }
        })?;
    let reply = serde_json::from_str::<Reply>(&reply.map_err(Failure::Crash)?);
    reply
        .unwrap_or_else(|cause| Err(format!("cannot read the child's reply: {cause}")))
        .map_err(Failure::Error)
}

/// In a child of [`run`], does the work and ends the process.
pub fn hook(work: fn(&Cli, &[PluginSource], &str) -> Result<Json>) {
    let Some((parent, request)) = supervise::begin() else { return };
    PARENT.get_or_init(|| parent);
    let request: Request = serde_json::from_str(&request).unwrap_or_else(|cause| finish(Err(cause.into())));
    warnings::forward();
    // The marker stands where the program's name would.
    let cli = Cli::parse_from(std::env::args_os().skip(1));
    if let Some(descriptor) = request.spool {
        // SAFETY: the parent left it open for us, and nothing else in this process owns it.
        SPOOL.get_or_init(|| unsafe { File::from_raw_fd(descriptor) });
    }
    // SAFETY: `run` made the request from sources.
    let sources = request.sources.iter().map(|source| unsafe { supervise::decode_source(source) });
    finish(
        sources
            .collect::<Result<Vec<_>, _>>()
            .map_err(Into::into)
            .and_then(|sources| work(&cli, &sources, &request.task)),
    )
}

/// In a child of [`run_with_spool`], that file.
pub fn spool() -> Result<&'static File> {
    SPOOL.get().context("the child was given no file for its results")
}

/// Gives the parent the outcome, and ends the child.
pub fn finish(outcome: Result<Json>) -> ! {
    // The parent shows this with `-v`, as it does the plugin's log.
    if let Some(error) = outcome.as_ref().err().and_then(|error| error.downcast_ref::<pjrt::Error>())
        && !error.to_string().contains(error.full_message())
    {
        eprintln!("{}", error.full_message());
    }
    let reply: Reply = outcome.map_err(|error| output::describe(&error));
    PARENT.get().expect("only a child has work to finish").finish(&json!(reply).to_string())
}
