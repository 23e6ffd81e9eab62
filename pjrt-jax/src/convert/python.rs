//! Runs the script of a conversion.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use pjrt::{Error, ErrorKind, Result};

use crate::{invalid, python_environments};

const SCRIPT: &str = include_str!("convert.py");

fn interpreter(chosen: Option<&Path>) -> PathBuf {
    let inside = |environment: &Path| Some(environment.join("bin/python")).filter(|program| program.exists());
    match chosen {
        Some(chosen) => inside(chosen).unwrap_or(chosen.into()),
        None => {
            python_environments().find_map(|environment| inside(&environment)).unwrap_or("python3".into())
        }
    }
}

/// Returns the converted export. `elsewhere` is the command for a machine that has JAX.
pub fn run(
    chosen: Option<&Path>,
    request: &str,
    export: &[u8],
    timeout: Duration,
    elsewhere: &str,
) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir().map_err(|cause| Error::io("write in", &std::env::temp_dir(), cause))?;
    let (python, file) = (interpreter(chosen), |name| scratch.path().join(name));
    let unwritable = |cause| Error::io("write in", scratch.path(), cause);
    for (name, contents) in
        [("convert.py", SCRIPT.as_bytes()), ("request.json", request.as_bytes()), ("input.jax", export)]
    {
        fs::write(file(name), contents).map_err(unwritable)?;
    }
    let lacks_jax = |cause: &str| {
        Error::new(ErrorKind::NotFound, format!("it needs Python with JAX, and {} {cause}", python.display()))
            .advise(format!(
                "Run `pip install jax flatbuffers`, or on a machine that has them, `{elsewhere}`."
            ))
    };

    // As a file in a folder of its own, the script imports nothing from the working directory.
    let mut command = Command::new(&python);
    command.arg(file("convert.py")).arg(scratch.path());
    // JAX is to leave accelerators alone, and 64-bit types as they are.
    command.envs([("JAX_PLATFORMS", "cpu"), ("TPU_SKIP_MDS_QUERY", "1"), ("JAX_ENABLE_X64", "1")]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(file("log")).map_err(unwritable)?);
    let status =
        run_within(command, timeout).map_err(|cause| lacks_jax(&format!("does not start: {cause}")))?;
    let status = status.ok_or_else(|| {
        Error::new(ErrorKind::TimedOut, format!("{} did not finish in {timeout:?}", python.display()))
            .advise("Give it a longer timeout.")
    })?;
    if let Some(converted) = fs::read(file("output.jax")).ok().filter(|_| status.success()) {
        return Ok(converted);
    }

    let log = String::from_utf8_lossy(&fs::read(file("log")).unwrap_or_default()).into_owned();
    let lines: Vec<String> = log.lines().map(|line| line.chars().take(600).collect()).collect();
    if let Some(missing) =
        lines.last().filter(|last| last.starts_with("ModuleNotFoundError") || last.starts_with("ImportError"))
    {
        return Err(lacks_jax(&format!("says: {missing}")));
    }
    let said = lines[lines.len().saturating_sub(8)..].join("\n  ");
    Err(invalid(format!("{} gave no result ({status}):\n  {said}", python.display()))
        .advise("Check the sizes, and that this JAX is at least as new as the one that saved the file. An operation that cannot be legalized needs a newer plugin."))
}

/// Returns `None` if the command had to be killed.
fn run_within(mut command: Command, timeout: Duration) -> std::io::Result<Option<ExitStatus>> {
    let (mut child, start) = (command.spawn()?, Instant::now());
    loop {
        match child.try_wait() {
            // A program that ignores `SIGCHLD` gets no status. The script's output appears whole or not at all.
            Err(cause) if cause.raw_os_error() == Some(libc::ECHILD) => {
                return Ok(Some(ExitStatus::default()));
            }
            Ok(None) => {}
            ended => return ended,
        }
        if start.elapsed() > timeout {
            child.kill()?;
            let _ = child.wait();
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
