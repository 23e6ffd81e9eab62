//! Runs pip or uv, and finds one that works.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::plugin::load::reading_environment;
use crate::{Error, Result};

/// The first that takes several platforms at once.
const OLDEST_PIP: (u32, u32) = (20, 3);
const PIPS: [(&str, &[&str]); 4] =
    [("pip3", &[]), ("pip", &[]), ("python3", &["-m", "pip"]), ("python", &["-m", "pip"])];

/// A program on the `PATH` that can fetch a wheel.
pub(super) struct Tool {
    program: PathBuf,
    /// The arguments that make a Python run pip.
    prefix: &'static [&'static str],
    pub is_uv: bool,
}

/// How a tool ended.
pub(super) struct Ran {
    /// In a program that ignores `SIGCHLD` this is never known, so it is false.
    pub is_known_to_have_failed: bool,
    pub output: String,
}

impl Tool {
    /// Returns the first pip that works, or else the first uv. The `Err` has a line for each that was passed over.
    pub fn find(scratch: &Path) -> Result<Result<Self, Vec<String>>> {
        let path = reading_environment(|| Ok(std::env::var_os("PATH").unwrap_or_default()))?;
        let folders: Vec<PathBuf> =
            std::env::split_paths(&path).filter_map(|folder| std::path::absolute(folder).ok()).collect();
        let mut passed_over = Vec::new();
        for (name, prefix) in PIPS.into_iter().chain([("uv", &[][..])]) {
            for program in folders.iter().map(|folder| folder.join(name)).filter(|program| program.is_file())
            {
                let tool = Self { program, prefix, is_uv: name == "uv" };
                match tool.problem(scratch) {
                    None => return Ok(Ok(tool)),
                    Some(problem) => passed_over.push(format!("{}: {problem:.200}", tool.program.display())),
                }
            }
        }
        Ok(Err(passed_over))
    }

    fn problem(&self, scratch: &Path) -> Option<String> {
        let output = match run(self.command(scratch).arg("--version"), scratch, &mut || {}) {
            Ok(ran) => ran.output,
            Err(error) => return Some(error.full_message().into()),
        };
        let version = output.lines().find_map(|line| {
            let mut numbers = line.strip_prefix(if self.is_uv { "uv " } else { "pip " })?.split(['.', ' ']);
            Some((numbers.next()?.parse::<u32>().ok()?, numbers.next()?.parse::<u32>().unwrap_or(0)))
        });
        match version {
            Some((major, minor)) if !self.is_uv && (major, minor) < OLDEST_PIP => {
                Some(format!("its version {major}.{minor} is older than {}.{}", OLDEST_PIP.0, OLDEST_PIP.1))
            }
            Some(_) => None,
            None => Some(output.lines().last().unwrap_or("it does not give its version").into()),
        }
    }

    pub fn command(&self, scratch: &Path) -> Command {
        let mut command = Command::new(&self.program);
        // `python -m` would import from the working directory.
        if !self.prefix.is_empty() {
            command.current_dir(scratch);
        }
        command.args(self.prefix).env_remove("PIP_PYTHON").stdin(Stdio::null());
        command
    }
}

/// Runs a command to its end, and calls `meanwhile` many times a second.
pub(super) fn run(command: &mut Command, scratch: &Path, meanwhile: &mut dyn FnMut()) -> Result<Ran> {
    let log_path = scratch.join("log");
    let io_error = |cause| Error::io("write", &log_path, cause);
    let log = File::create(&log_path).map_err(io_error)?;
    // Its temporary files go where we can measure them, and where an interrupted run's are cleared.
    command.env("TMPDIR", scratch).stdout(log.try_clone().map_err(io_error)?).stderr(log);
    #[cfg(target_os = "linux")]
    // SAFETY: `prctl` is async-signal-safe. It ends the tool if we are killed.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    let program = PathBuf::from(command.get_program());
    let unrunnable = |cause| Error::io("run", &program, cause);
    let mut child = reading_environment(|| command.spawn().map_err(unrunnable))?;
    let is_known_to_have_failed = loop {
        match child.try_wait() {
            Ok(Some(status)) => break !status.success(),
            Err(cause) if cause.raw_os_error() == Some(libc::ECHILD) => break false,
            Err(cause) => return Err(unrunnable(cause)),
            Ok(None) => meanwhile(),
        }
        std::thread::sleep(Duration::from_millis(25));
    };
    let output = String::from_utf8_lossy(&fs::read(&log_path).map_err(io_error)?).into_owned();
    Ok(Ran { is_known_to_have_failed, output })
}
