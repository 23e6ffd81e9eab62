//! What `pjrt run`, `pjrt compile` and `pjrt convert` share: the program, how to compile it, and the child that does.

pub mod compile;
pub mod convert;
mod export;
mod kernels;
mod npy;
mod publish;
pub mod run;
mod show;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use clap::builder::RangedU64ValueParser;
use pjrt::supervise::Phase;
use pjrt::{CompilationCache, CompileOptions, Options, Value};
use serde_json::{Value as Json, json};

use crate::cli::{self, Global, Selection};
use crate::output::{self, plain};
use crate::worker;

/// A saved executable may be larger than any program.
const MAX_FILE_BYTES: u64 = 4 << 30;
const ONE_PLUGIN: &str = "cpu, tpu, tpu@0.0.19, cuda, a registered name, or a path [default: the best found]";

#[derive(clap::Args)]
#[command(next_help_heading = "Compiling")]
struct CompileFlags {
    /// The number of copies that run side by side [default: what the program declares, or 1]
    #[arg(long, value_name = "N", value_parser = positive())]
    replicas: Option<usize>,
    /// The number of devices that each copy is sharded over [default: what the program declares, or 1]
    #[arg(long, value_name = "N", value_parser = positive())]
    partitions: Option<usize>,
    /// Override one of XLA_FLAGS for this program; may be repeated
    #[arg(long = "xla-flag", value_name = "KEY=VALUE", value_parser = cli::option, allow_hyphen_values = true)]
    #[arg(value_hint = ValueHint::Other)]
    xla_flags: Vec<Options>,
    /// Turn off a mend of the compiler's faults, or `all`; may be repeated
    #[arg(long = "without-mend", value_name = "NAME", value_hint = ValueHint::Other)]
    without_mends: Vec<String>,
    /// Use the compilation cache in PJRT_HOME
    #[arg(long, conflicts_with = "topology")]
    cache: bool,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=i32::MAX as u64)
}

impl CompileFlags {
    fn change_the_result(&self) -> bool {
        self.replicas.is_some()
            || self.partitions.is_some()
            || !self.xla_flags.is_empty()
            || !self.without_mends.is_empty()
    }

    fn options(&self) -> Result<(CompileOptions, Option<CompilationCache>)> {
        let options = self.replicas.into_iter().fold(CompileOptions::new(), CompileOptions::replicas);
        let options = self.without_mends.iter().fold(options, CompileOptions::without_mend);
        let mut options = self.partitions.into_iter().fold(options, CompileOptions::partitions);
        for (name, value) in self.xla_flags.iter().cloned().flatten() {
            options = match value {
                // XLA takes a list as text.
                Value::Ints(list) if !list.is_empty() => options.xla_flag(&name, plain(&json!(list))),
                other => options.xla_flag(&name, other),
            };
        }
        let cache = self.cache.then(CompilationCache::in_home).transpose()?;
        Ok((cache.iter().fold(options, CompileOptions::cache), cache))
    }
}

/// `"hit"`, `"miss"`, or null if it was not consulted.
fn cache_outcome(cache: Option<CompilationCache>) -> Json {
    let used = cache.filter(|cache| cache.hits() + cache.misses() > 0);
    json!(used.map(|cache| if cache.hits() > 0 { "hit" } else { "miss" }))
}

fn read_program(path: &Path) -> Result<Vec<u8>> {
    Phase::Other("reading the program").begin();
    let unreadable = |cause| pjrt::Error::io("read", path, cause);
    let (file, mut bytes) = (File::open(path).map_err(unreadable)?, Vec::new());
    let too_long = || {
        format!("{} has more than {MAX_FILE_BYTES} bytes\nCheck that it is the right file.", path.display())
    };
    let length = file.metadata().map_err(unreadable)?.len();
    ensure!(length <= MAX_FILE_BYTES, too_long());
    bytes.try_reserve_exact(length as usize)?;
    ensure!(
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 <= MAX_FILE_BYTES,
        too_long()
    );
    ensure!(
        !bytes.starts_with(npy::MAGIC),
        "{} is an array, not a program\nName the program first, and put --input before each array.",
        path.display()
    );
    Ok(bytes)
}

fn wrong_usage(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

/// The checks that need no plugin.
fn check_usage<'a>(selection: &Selection, files: impl IntoIterator<Item = &'a PathBuf>) {
    if selection.plugins.len() > 1 {
        wrong_usage("a program uses one plugin\nGive --plugin once.");
    }
    // The child reads the files, and its standard input is not ours.
    if files
        .into_iter()
        .any(|file| ["-", "/dev/stdin", "/dev/fd/0"].iter().any(|name| file == Path::new(name)))
    {
        wrong_usage("standard input cannot be read here\nName a file, or a pipe such as <(command).");
    }
}

/// Does the command's work in a child. `None` means that it failed, and that this has been reported.
fn in_child(global: &Global, selection: &Selection, spool: Option<&File>) -> Result<Option<Json>> {
    let source = selection.named_or_best()?.pop().context("no plugin was found")?.source?;
    match worker::run_with_spool(global, selection.wait, std::slice::from_ref(&source), spool, drop) {
        Ok(report) => Ok(Some(report)),
        Err(failure) => {
            output::note(format!("error: {failure}"));
            if global.json {
                output::json(&json!({"error": failure.to_string(), "crash": failure.crash_json()}))?;
            }
            Ok(None)
        }
    }
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}
