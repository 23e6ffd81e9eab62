//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueHint};

pub const VERSION: &str =
    concat!(env!("CARGO_PKG_VERSION"), " (", env!("PJRT_COMMIT"), ", ", env!("PJRT_TARGET"), ")");

/// List devices, install plugins, run programs, and find out why XLA's PJRT plugins do not start.
#[derive(Parser)]
#[command(name = "pjrt", version = VERSION, after_help = "Plugins are kept in PJRT_HOME, by default ~/.cache/pjrt.")]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Show what plugins log
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Give up on a plugin or a store that does not answer
    #[arg(long, global = true, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    pub timeout: Duration,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the devices of each plugin, or of a named topology
    Devices(crate::devices::Arguments),
    /// List plugins, and where each was found
    Plugins,
    /// Fetch an official plugin, or LAPACK, from its makers' wheel, or repair it
    Install(InstallArguments),
    /// Remove an installed plugin
    Uninstall {
        /// NAME for all its versions, or NAME@VERSION
        plugin: String,
    },
    /// Show the caches of compiled programs and converted exports, or clear them
    Cache(crate::cache::Arguments),
    /// Say why each platform does or does not work
    Doctor(Selection),
    /// Start plugins over and over, or with --work run programs, watching for crashes, hangs and leaks
    Stress(crate::stress::Arguments),
    /// Read and write a key-value store
    Kv(crate::kv::Arguments),
    /// Run an export of JAX's, a program or a saved executable on .npy files
    Run(crate::compute::run::Arguments),
    /// Compile a program, even for hardware that is not here, and report its memory and cost
    Compile(crate::compute::compile::Arguments),
    /// Have JAX fix an export's symbolic dimensions, and write it for a plugin's StableHLO version
    Convert(crate::compute::convert::Arguments),
    /// Test a plugin against the C API, with each probe in a process of its own
    Check(crate::check::Arguments),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct InstallArguments {
    /// cpu, tpu, cuda or lapack
    #[arg(value_name = "NAME[@VERSION]")]
    pub plugin: String,
    /// Use this wheel instead of downloading one
    #[arg(long, value_name = "FILE.whl", value_hint = ValueHint::FilePath)]
    pub from: Option<PathBuf>,
    /// Only check the installed files against their checksums, and change nothing
    #[arg(long, conflicts_with = "from")]
    pub verify: bool,
}

/// Which plugins to start, and how.
#[derive(Args)]
pub struct Selection {
    /// cpu, tpu, tpu@0.0.19, cuda, a registered name, or a path; may be repeated
    #[arg(long = "plugin", value_name = "NAME|PATH", value_hint = ValueHint::FilePath)]
    pub plugins: Vec<OsString>,
    /// First install the plugin if it is missing (cpu unless another is named), and LAPACK if a program needs it
    #[arg(long)]
    pub install: bool,
    /// A client or topology option; KEY:TYPE=VALUE sets its type (str, int, ints, float, bool)
    #[arg(short, long = "option", value_name = "KEY=VALUE", value_parser = option)]
    pub options: Vec<pjrt::Options>,
    /// Use a topology such as v5e:2x2, which needs no hardware, instead of a client
    #[arg(long, value_name = "NAME")]
    pub topology: Option<String>,
    /// Wait this long for a TPU that another process holds
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub wait: Option<Duration>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let number = text.trim().parse().ok().filter(|number| (0.0..=YEAR).contains(number));
    number.map(Duration::from_secs_f64).ok_or("give a number of seconds, from 0 up to a year")
}

pub fn option(text: &str) -> pjrt::Result<pjrt::Options> {
    let mut options = pjrt::Options::new();
    options.set_from_str(text).map(|()| options)
}
