//! Runs programs in an environment that the developer's own settings do not reach.

use std::ffi::OsStr;
use std::process::{Command, ExitStatus, Stdio};

const CLEARED_PREFIXES: [&str; 14] = [
    "PJRT_",
    "JAX_",
    "XLA_",
    "TPU_",
    "LIBTPU_",
    "CLOUD_TPU_",
    "ALLOW_MULTIPLE_",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "SLURM_",
    "OMPI_",
    "PMIX_",
    "MEGASCALE_",
    "JOB_COMPLETION_",
];

/// A command that finds only the plugins in the tests' home.
pub fn clean(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if CLEARED_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.env("PJRT_HOME", super::home()).env("PJRT_TEST_HOME", super::home());
    // Without this, libtpu would contact a cloud metadata address.
    command.env("TPU_SKIP_MDS_QUERY", "1").stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Runs the commands at the same time.
pub fn run_together(commands: impl IntoIterator<Item = Command>) -> Vec<Ran> {
    let start = |mut command| std::thread::spawn(move || run(&mut command));
    let running: Vec<_> = commands.into_iter().map(start).collect();
    running.into_iter().map(|thread| thread.join().unwrap()).collect()
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }
}
