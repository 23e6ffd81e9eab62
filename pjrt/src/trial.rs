//! Tries a plugin in a throw-away child process.
//!
//! A plugin can still `exit()` on a flag that it does not know, or crash in a driver. A trial finds
//! that out at no risk to this process. The child is this same program if its `main` starts with [`hook`], and
//! otherwise the `pjrt` command on the `PATH`. [`Trial::helper`] names another.
//!
//! ```no_run
//! use pjrt::trial::{self, Outcome, Trial};
//!
//! fn main() -> pjrt::Result<()> {
//!     trial::hook();
//!     let source = pjrt::PluginSource::find("tpu")?;
//!     match Trial::new(&source).run()? {
//!         Outcome::Started(report) => println!("{} devices", report.devices),
//!         other => eprintln!("the TPU does not start: {other}"),
//!     }
//!     Ok(())
//! }
//! ```

use std::fmt;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::isolate::helper_program::{HelperProgram, IS_HOOKED};
use crate::isolate::supervisor::{Child, ChildMessage};
use crate::isolate::{self, Role, child, wire};
pub use crate::isolate::{Crash, Ending, StackFrame};
use crate::process::library::is_in_program;
use crate::progress::Phase;
use crate::{ApiVersion, Error, Options, PluginSource, Result};

/// Lets this program serve as its own child process; call it first in `main`.
///
/// In a trial's child, or a helper that [compiles](crate::Isolation), it does that work and ends the process.
/// Otherwise it returns at once. A call from a shared library, such as an extension module, does nothing, since
/// the program that loaded it would not make the call again as a child.
#[track_caller]
pub fn hook() {
    // The location is a constant in the caller's own file.
    if !is_in_program(std::ptr::from_ref(Location::caller()).cast()) {
        return;
    }
    IS_HOOKED.store(true, Ordering::Relaxed);
    isolate::compiler::serve();
    if let Some(request) = child::begin::<Attempt>() {
        child::finish::<Attempt>(&attempt(request).map_err(Into::into));
    }
}

struct Attempt;

impl Role for Attempt {
    const NAME: &str = "trial";
    type Request = Request;
    type Message = Loaded;
    type Reply = Result<Started, wire::Error>;
}

#[derive(Serialize, Deserialize)]
struct Request {
    source: wire::Source,
    options: wire::Values,
    topology: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Loaded {
    major: i32,
    minor: i32,
    extensions: Vec<String>,
}

/// A [`Report`], which itself stays free of serde.
#[derive(Serialize, Deserialize)]
struct Started {
    platform_name: String,
    platform_version: String,
    devices: usize,
}

fn attempt(request: Request) -> Result<Started> {
    // SAFETY: the parent's `Trial::run` made it from a source.
    let plugin = unsafe { request.source.into_source() }.load()?;
    let (version, options) = (plugin.api_version(), request.options.collect());
    child::send::<Attempt>(&Loaded {
        major: version.major(),
        minor: version.minor(),
        extensions: plugin.extensions(),
    });
    let started = |name: &str, version: &str, devices| Started {
        platform_name: name.to_owned(),
        platform_version: version.to_owned(),
        devices,
    };
    if let Some(name) = request.topology {
        let topology = plugin.topology_with(&name, &options)?;
        Phase::DestroyingTopology.begin();
        Ok(started(topology.platform_name(), topology.platform_version(), topology.devices().len()))
    } else {
        let client = plugin.client().options(options).build()?;
        Phase::DestroyingClient.begin();
        Ok(started(client.platform_name(), client.platform_version(), client.devices().len()))
    }
}

/// One attempt to load a plugin, make a client and destroy it, in a child process.
#[derive(Clone, Debug)]
#[must_use = "call `run` to make the attempt"]
pub struct Trial {
    source: PluginSource,
    options: Options,
    topology: Option<String>,
    timeout: Duration,
    helper: Option<PathBuf>,
}

/// The result of a [`Trial`]. The child has ended, so the hardware is free again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The plugin works.
    Started(Report),
    /// The plugin failed cleanly, as it would in this process.
    Failed(Error),
    /// The plugin crashed, exited or hung. Do not load it in this process.
    Crashed(Crash),
}

/// The facts that a working plugin showed in a [`Trial`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The platform's own name for itself.
    pub platform_name: String,
    /// The version of its runtime, as free text.
    pub platform_version: String,
    /// The number of devices.
    pub devices: usize,
}

impl Trial {
    /// Makes a trial with default options and a minute for each phase.
    pub fn new(source: &PluginSource) -> Self {
        Self {
            source: source.clone(),
            options: Options::new(),
            topology: None,
            timeout: Duration::from_secs(60),
            helper: None,
        }
    }

    /// Sets the options of the client, or of the topology.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Makes the trial create the named topology instead of a client.
    pub fn topology(self, name: impl Into<String>) -> Self {
        Self { topology: Some(name.into()), ..self }
    }

    /// Sets how long any one phase may take before the child is killed.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the program that makes the attempt, as [`Isolation::helper`](crate::Isolation::helper) does.
    pub fn helper(self, program: impl Into<PathBuf>) -> Self {
        Self { helper: Some(program.into()), ..self }
    }

    /// Runs the trial in a child process, and blocks until that has ended.
    ///
    /// An `Err` means that there was no trial, as when there is no helper, or it has another version.
    pub fn run(&self) -> Result<Outcome> {
        self.run_with_progress(|_, _| {}, |_| {})
    }

    /// Runs the trial as [`run`](Self::run) does, and reports along the way.
    ///
    /// `loaded` gets the plugin's version and extensions once it has loaded, even if it crashes later, and `logged`
    /// gets each line that it prints.
    pub fn run_with_progress(
        &self,
        mut loaded: impl FnMut(ApiVersion, Vec<String>),
        mut logged: impl FnMut(&str),
    ) -> Result<Outcome> {
        let helper = HelperProgram::choose(self.helper.as_deref())
            .map_err(|error| error.context("cannot run a trial"))?;
        let (source, options) = ((&self.source).into(), wire::Values::new(self.options.iter()));
        let request = Request { source, options, topology: self.topology.clone() };
        let patience = self.timeout.saturating_add(self.source.wait);
        let ended = Child::<Attempt>::spawn_helper(&helper, |_| {})?.run(
            &request,
            patience,
            &mut |news| match news {
                ChildMessage::Log(line) => logged(line),
                ChildMessage::Message(Loaded { major, minor, extensions }) => {
                    loaded(ApiVersion::new(major, minor), extensions)
                }
            },
        )?;
        Ok(match ended {
            Err(crash) => Outcome::Crashed(crash),
            Ok(Err(error)) => Outcome::Failed(error.into_error()),
            Ok(Ok(Started { platform_name, platform_version, devices })) => {
                Outcome::Started(Report { platform_name, platform_version, devices })
            }
        })
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started(report) => {
                write!(f, "{} started with {} devices", report.platform_name, report.devices)
            }
            Self::Failed(error) => error.fmt(f),
            Self::Crashed(crash) => crash.fmt(f),
        }
    }
}
