//! A real Redis or Valkey on a loopback port. The benchmark uses this file too.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::servers::harness::{Port, Process, installed};
use crate::servers::startup::{Counts, Metered};

pub struct Redis {
    program: PathBuf,
    settings: Vec<String>,
    process: Option<Process>,
    pub port: Port,
    folder: tempfile::TempDir,
    /// The bytes and connections of [`Redis::ask`], which are left out of the counts.
    own: [AtomicU64; 2],
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with("redis-server", &[])
    }

    /// `PORT` in a setting stands for the port.
    pub fn start_with(program: &str, settings: &[&str]) -> Self {
        let program = installed(&format!("bin/{program}"));
        let settings = settings.iter().map(|setting| setting.to_string()).collect();
        // Not under the target folder: a socket's path must be short.
        let folder = tempfile::tempdir().unwrap();
        let mut server =
            Self { program, settings, port: Port::free(), process: None, folder, own: Default::default() };
        server.restart();
        server
    }

    /// One that watches nothing.
    #[allow(dead_code, reason = "the benchmark has no use for it")]
    pub fn sentinel() -> Self {
        Self::start_with("redis-server", &["--sentinel"])
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Starts it on the same port, and waits until it serves.
    pub fn restart(&mut self) {
        self.kill();
        let port = self.port.number.to_string();
        let _ = std::fs::remove_file(self.folder.path().join("log"));
        // A Sentinel must have one.
        std::fs::write(self.folder.path().join("settings"), "").unwrap();
        let child = Command::new(&self.program)
            .current_dir(self.folder.path())
            .arg("settings")
            .args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--logfile", "log"])
            .args(["--unixsocket", "socket"])
            .args(self.settings.iter().map(|setting| if setting == "PORT" { &port } else { setting }))
            .spawn();
        let mut process = Process(child.unwrap());
        while !["Ready to accept connections", "Sentinel ID is"]
            .iter()
            .any(|words| self.log().contains(words))
        {
            assert!(process.0.try_wait().unwrap().is_none(), "the server did not start:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
        self.process = Some(process);
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.address())
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Runs commands, one a line, and gives the replies as they came. The store's code is not used.
    pub fn ask(&self, commands: &str) -> String {
        let mut socket = UnixStream::connect(self.folder.path().join("socket")).unwrap();
        let (request, mut reply) = (format!("{commands}\r\nQUIT\r\n"), String::new());
        socket.write_all(request.as_bytes()).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        self.own[0].fetch_add((request.len() + reply.len()) as u64, Ordering::Relaxed);
        self.own[1].fetch_add(1, Ordering::Relaxed);
        reply.strip_suffix("+OK\r\n").unwrap().to_owned()
    }
}

/// The number that follows `label`, or 0.
fn number(info: &str, label: &str) -> u64 {
    let digits = |line: &str| line.strip_prefix(label)?.split(',').next()?.parse().ok();
    info.lines().find_map(digits).unwrap_or(0)
}

impl Metered for Redis {
    fn url(&self) -> String {
        self.url()
    }

    fn counts(&self) -> Counts {
        let [own_bytes, own_connections] = self.own.each_ref().map(|own| own.load(Ordering::Relaxed));
        let info = self.ask("INFO stats commandstats");
        let calls = |command: &str| number(&info, &format!("cmdstat_{command}:calls="));
        let commands =
            info.lines().filter_map(|line| Some(line.strip_prefix("cmdstat_")?.split_once(':')?.0));
        // A transaction is sent in one piece, and counted by its EXEC.
        let left_out = ["info", "quit", "multi", "xadd", "zadd", "unlink", "zrem"];
        Counts {
            requests: commands.filter(|command| !left_out.contains(command)).map(calls).sum(),
            bytes: (number(&info, "total_net_input_bytes:") + number(&info, "total_net_output_bytes:"))
                .saturating_sub(own_bytes),
            connections: Some(number(&info, "total_connections_received:") - own_connections),
        }
    }

    fn waiters(&self) -> usize {
        number(&self.ask("INFO clients"), "blocked_clients:") as usize
    }
}
