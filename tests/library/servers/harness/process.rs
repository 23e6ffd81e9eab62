//! Finding, starting and ending servers.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Port;

pub fn installed(name: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join("target/servers");
    let path = std::env::var_os("PJRT_TEST_SERVERS").map_or_else(default, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing: run .ci/servers", path.display());
    // Servers run in folders of their own.
    std::path::absolute(path).unwrap()
}

const PROXY_VARIABLES: [&str; 7] =
    ["http_proxy", "https_proxy", "grpc_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

pub fn without_proxy(mut command: Command) -> Command {
    for name in PROXY_VARIABLES {
        command.env_remove(name);
    }
    command
}

pub fn with_dead_proxy<'a>(command: &'a mut Command, dead: &Port) -> &'a mut Command {
    let url = format!("http://{}", dead.address());
    command.envs(PROXY_VARIABLES.map(|name| (name, &url))).env_remove("no_proxy").env_remove("NO_PROXY")
}

/// Killed when dropped.
pub struct Process(pub std::process::Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    pub fn paused<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        // SAFETY: it takes only numbers, and the id is that of a child which has not been waited for.
        let send = |signal| assert_eq!(unsafe { libc::kill(self.0.id() as i32, signal) }, 0);
        send(libc::SIGSTOP);
        let outcome = meanwhile();
        send(libc::SIGCONT);
        outcome
    }
}
