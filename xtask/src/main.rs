//! Maintenance tasks, run as `cargo xtask TASK`.

mod bindings;
mod headers;
mod lapack;
mod layers;
mod layout_check;
mod manual;
mod released_api;
mod released_programs;
mod slots;
mod struct_sizes;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bindings::Mode;

const USAGE: &str = "usage: cargo xtask TASK

  bindgen           regenerate pjrt-sys and LAPACK's declarations from pinned headers (needs pip, libclang, cc, c++)
  bindgen --check   fail if the committed files differ; both forms check every layout with cc
  layers            fail if a layer of the library uses one that is declared after it
  manual            fail if a Rust block of the manual does not compile, or rustdoc lacks a page or a C name
  released-api      fail if either library would break a program written for the last release
  released-programs fail if an example, a block or a command line of the last release no longer works
  struct-sizes      fail if the sizes that older plugins are sent differ from their headers' (downloads 1 GB)";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["bindgen"] => lapack::run(Mode::Write).and_then(|()| bindings::run(Mode::Write)),
        ["bindgen", "--check"] => lapack::run(Mode::Check).and_then(|()| bindings::run(Mode::Check)),
        ["layers"] => layers::check(),
        ["manual"] => manual::check(),
        ["released-api"] => released_api::check(),
        ["released-programs"] => released_programs::check(),
        ["struct-sizes"] => struct_sizes::check(),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!("{USAGE}"),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Where downloads and scratch files are kept between runs.
fn scratch(name: &str) -> Result<PathBuf> {
    let folder = workspace().join("target/xtask").join(name);
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

/// Cargo, on the workspace in `folder`. The tasks share one folder for what they build.
fn cargo(folder: &Path) -> Result<Command> {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(folder).env("CARGO_TARGET_DIR", scratch("target")?);
    Ok(command)
}

/// Cargo would take one copy's libraries for another's, since their paths in the workspace are the same.
fn forget_libraries(folder: &Path) -> Result<()> {
    run(cargo(folder)?.args(["clean", "--quiet", "--package", "pjrt-safe", "--package", "pjrt-safe-sys"]))
}
