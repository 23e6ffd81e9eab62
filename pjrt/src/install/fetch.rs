//! Downloads through pip or uv, which follow the user's own index, proxy and certificate settings.
//!
//! Settings about the user's Python environment are set aside, since nothing is added to it.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::pins::Release;
use super::tool::{self, Tool};
use super::{Progress, failure, record};
use crate::plugin::entries;
use crate::plugin::load::reading_environment;
use crate::{Error, Result};

/// The minor version of the newest glibc that a wheel may be tagged with.
const NEWEST_GLIBC: u32 = 39;
const REQUIREMENTS: &str = "requirements.txt";

pub(super) enum Fetched {
    /// A wheel that has yet to be checked and unpacked.
    Wheel(PathBuf),
    /// uv cannot save a wheel, so it has checked the pin and unpacked it itself.
    Unpacked,
}

/// Works in `scratch`, and for uv unpacks into `destination`.
pub(super) fn fetch(
    release: &Release,
    scratch: &Path,
    destination: &Path,
    report: &mut dyn FnMut(Progress),
) -> Result<Fetched> {
    let tool = Tool::find(scratch)?.map_err(|passed_over| {
        let message = match &passed_over[..] {
            [] => "neither pip nor uv was found on PATH".into(),
            lines => format!("no pip or uv on PATH works:\n  {}", lines.join("\n  ")),
        };
        failure(message, format!("Install one of them. {}", by_hand(release)))
    })?;
    let hash = release.sha256.map(|sha256| format!(" --hash=sha256:{sha256}")).unwrap_or_default();
    // A project of our own ends uv's search of the folders above.
    for (name, contents) in
        [(REQUIREMENTS, &*(release.requirement() + &hash)), ("pyproject.toml", "[tool.uv.workspace]")]
    {
        fs::write(scratch.join(name), contents).map_err(|cause| Error::io("write in", scratch, cause))?;
    }

    let (wheels, mut most, mut first_output) = (scratch.join("wheels"), 0, None);
    for python in release.pythons() {
        let mut command = tool.command(scratch);
        match tool.is_uv {
            true => ask_uv(&mut command, release, python, scratch, destination)?,
            false => ask_pip(&mut command, python, scratch, &wheels),
        }
        let ran = tool::run(&mut command, scratch, &mut || {
            most = largest_file(scratch).max(most);
            report(Progress::Downloading { bytes: most });
        })?;
        if !ran.is_known_to_have_failed {
            if let Some(wheel) = entries(&wheels).pop() {
                return Ok(Fetched::Wheel(wheel));
            } else if record::folder_in(destination)?.is_some() {
                return record::verify(destination, &mut *report).map(|()| Fetched::Unpacked);
            }
        }
        // pip retries an index that it cannot reach, which takes long and would not help again.
        let is_unreachable = ran.output.contains("Retrying");
        first_output.get_or_insert(ran.output);
        if is_unreachable {
            break;
        }
    }
    Err(explain(release, &tool.command(scratch), &first_output.unwrap_or_default()))
}

fn ask_pip(pip: &mut Command, python: &str, scratch: &Path, wheels: &Path) {
    pip.args(Release::pip_arguments(python, 17..=NEWEST_GLIBC));
    pip.arg("--requirement").arg(scratch.join(REQUIREMENTS)).arg("--dest").arg(wheels);
    pip.args(["--no-input", "--no-cache-dir", "--progress-bar=off", "--disable-pip-version-check"]);
    // These override its configuration files too.
    pip.envs([("PIP_REQUIRE_VIRTUALENV", "0"), ("PIP_REQUIRE_VENV", "0"), ("PIP_CONSTRAINT", "/dev/null")]);
}

fn ask_uv(
    uv: &mut Command,
    release: &Release,
    python: &str,
    scratch: &Path,
    destination: &Path,
) -> Result<()> {
    uv.args([
        "pip",
        "install",
        "--system",
        "--no-deps",
        "--only-binary=:all:",
        "--no-cache",
        "--link-mode=copy",
    ]);
    uv.arg(format!("--python-version={python}"))
        .arg(format!("--python-platform={ARCH}-manylinux_2_{NEWEST_GLIBC}"));
    uv.args(release.sha256.map(|_| "--require-hashes")).arg("--target").arg(destination);
    // On standard input, because uv splits a path given to -r at its spaces.
    let requirements = scratch.join(REQUIREMENTS);
    uv.args(["-r", "-"])
        .stdin(File::open(&requirements).map_err(|cause| Error::io("read", &requirements, cause))?);
    uv.arg("--project").arg(scratch).env("UV_PYTHON_DOWNLOADS", "never");
    // Any Python serves. Only the full path of one is more than a demand that may not be met.
    if reading_environment(|| Ok(std::env::var_os("UV_PYTHON")))?
        .is_some_and(|python| Path::new(&python).is_relative())
    {
        uv.env_remove("UV_PYTHON");
    }
    for name in ["UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE", "UV_MANAGED_PYTHON"] {
        uv.env_remove(name);
    }
    Ok(())
}

fn explain(release: &Release, tool: &Command, output: &str) -> Error {
    let lines: Vec<String> = output.lines().map(|line| line.chars().take(400).collect()).collect();
    let last = lines[lines.len().saturating_sub(8)..].join("\n  ");
    let advice = match release.sha256.is_none() && output.contains("require-hashes") {
        true => {
            "Your settings demand a checksum, and this version has no pinned one. Choose the default version."
        }
        false => "Check the version, the network and the tool's index settings.",
    };
    failure(
        format!("{} could not fetch {}:\n  {last}", tool.get_program().display(), release.requirement()),
        format!("{advice} {}", by_hand(release)),
    )
}

fn by_hand(release: &Release) -> String {
    format!(
        "Or run `{}` on another machine, and then here `pjrt install {} --from FILE.whl`.",
        release.pip_command(),
        release.package.plugin
    )
}

fn largest_file(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {
            entries(path).iter().map(|entry| largest_file(entry)).max().unwrap_or(0)
        }
        other => other.map_or(0, |metadata| metadata.len()),
    }
}
