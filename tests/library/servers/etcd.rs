//! A real etcd, and what the store does while it is healthy.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::kv::Store;

use super::harness::{Port, Process, inside_tokio, installed, without_proxy};
use crate::kv::contract::{self, LONG};
use crate::support::{assert_error, clean, run, scratch};

pub struct Etcd {
    process: Option<Process>,
    pub port: Port,
    peer_port: Port,
    pub folder: tempfile::TempDir,
    /// `http` or `https`.
    pub scheme: &'static str,
    pub flags: Vec<&'static str>,
    /// The peer ports of its cluster's other members.
    others: Vec<String>,
}

impl Etcd {
    pub fn start() -> Self {
        let mut etcd = Self::stopped();
        etcd.resume();
        etcd
    }

    pub fn stopped() -> Self {
        let (port, peer_port) = (Port::free(), Port::free());
        Self {
            process: None,
            port,
            peer_port,
            folder: scratch(),
            scheme: "http",
            flags: Vec::new(),
            others: Vec::new(),
        }
    }

    pub fn cluster() -> [Self; 3] {
        let mut members = [(); 3].map(|()| Self::stopped());
        let addresses = members.each_ref().map(|member| member.peer_port.address());
        // None serves until it has a quorum.
        std::thread::scope(|scope| {
            for member in &mut members {
                member.others =
                    addresses.iter().filter(|other| **other != member.peer_port.address()).cloned().collect();
                scope.spawn(|| member.resume());
            }
        });
        members
    }

    /// Starts it, with any data from before, and waits until it serves.
    pub fn resume(&mut self) {
        let clients = format!("{}://{}", self.scheme, self.port.address());
        let peers = format!("http://{}", self.peer_port.address());
        let own = self.peer_port.address();
        let members: Vec<_> =
            self.others.iter().chain([&own]).map(|member| format!("{member}=http://{member}")).collect();
        let mut command = without_proxy(clean(installed("bin/etcd")));
        command
            .current_dir(self.folder.path())
            .args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers])
            .args(["--initial-cluster", &members.join(","), "--name", &own, "--bcrypt-cost=4"])
            .args(&self.flags);
        let mut process = Process(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut log = String::new();
        let is_ready = |line: String| {
            log += &format!("{line}\n");
            line.contains("ready to serve client requests")
        };
        assert!(lines.any(is_ready), "etcd did not start:\n{log}");
        std::thread::spawn(move || lines.for_each(drop));
        self.process = Some(process);
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn url(&self) -> String {
        format!("etcd://{}", self.port.address())
    }

    pub fn open(&self) -> Arc<dyn Store> {
        pjrt::kv::open_with_timeout(&self.url(), LONG).unwrap()
    }

    pub fn etcdctl(&self, arguments: &[&str]) -> Command {
        let mut command = without_proxy(clean(installed("bin/etcdctl")));
        command.args(["--endpoints", &self.port.address(), "--command-timeout=120s", "--dial-timeout=120s"]);
        command.args(arguments);
        command
    }

    pub fn member_id(&self) -> String {
        let status = run(&mut self.etcdctl(&["endpoint", "status", "-w", "json"])).exits(0).json();
        format!("{:x}", status[0]["Status"]["header"]["member_id"].as_u64().unwrap())
    }

    /// All keys, as etcd has them.
    pub fn raw_keys(&self) -> Vec<String> {
        let listing = run(&mut self.etcdctl(&["get", "", "--prefix", "--keys-only"])).exits(0).stdout;
        listing.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()
    }
}

#[test]
fn keeps_the_contract() {
    let etcd = Etcd::start();
    contract::all(&etcd.open(), &etcd.open());
    assert!(!etcd.raw_keys().iter().any(|key| key.starts_with("pjrt/1/c/")), "chunks were left behind");
}

/// Written out by hand, so that a change to the store cannot move it along.
#[test]
fn format_1_opens() {
    use std::os::unix::ffi::OsStrExt;
    let (etcd, stamp) = (Etcd::start(), "0123456789abcdef".repeat(2));
    let write = |key: &[&[u8]], value: &[&[u8]]| {
        let file = etcd.folder.path().join("value");
        std::fs::write(&file, value.concat()).unwrap();
        let mut put = etcd.etcdctl(&["put"]);
        put.arg(std::ffi::OsStr::from_bytes(&key.concat())).stdin(std::fs::File::open(file).unwrap());
        run(&mut put).exits(0);
    };
    write(&[b"pjrt/1/k/small"], &[stamp.as_bytes(), b"\0\0\0\0value"]);
    write(&[b"pjrt/1/k/split"], &[stamp.as_bytes(), b"\x02\0\0\0"]);
    write(&[b"pjrt/1/c/split\xff", stamp.as_bytes(), b"0000"], &[b"one "]);
    let store = etcd.open();
    assert_error(store.try_get("split"), ErrorKind::Store, &["damaged"]);
    write(&[b"pjrt/1/c/split\xff", stamp.as_bytes(), b"0001"], &[b"two"]);
    assert_eq!(store.list("").unwrap(), ["small", "split"]);
    assert_eq!(["small", "split"].map(|key| store.get(key, LONG).unwrap()), [&b"value"[..], b"one two"]);
}

#[test]
fn the_losers_of_a_race_remove_their_chunks() {
    let etcd = Etcd::start();
    let store = &etcd.open();
    let winners: Vec<u8> = std::thread::scope(|scope| {
        let write = |id: u8| scope.spawn(move || store.put("large", &vec![id; 3 << 20]).ok().map(|()| id));
        [1, 2, 3, 4].map(write).into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(winners.len() == 1 && store.get("large", LONG).unwrap() == winners.repeat(3 << 20));
    assert_eq!(etcd.raw_keys().len(), 4);
    store.delete_prefix("l").unwrap();
    assert_eq!(etcd.raw_keys(), [""; 0]);
}

#[test]
fn a_list_goes_past_one_page() {
    let etcd = Etcd::start();
    let (store, keys) = (&etcd.open(), (0..1100).map(|number| format!("{number:04}")).collect::<Vec<_>>());
    std::thread::scope(|scope| {
        for part in keys.chunks(20) {
            scope.spawn(move || part.iter().for_each(|key| store.put(key, b"").unwrap()));
        }
    });
    assert_eq!(store.list("").unwrap(), keys);
}

#[test]
fn works_inside_tokio() {
    let etcd = Etcd::start();
    inside_tokio(|| {
        let store = etcd.open();
        store.put("key", b"value").unwrap();
        assert_eq!(store.get("key", Duration::ZERO).unwrap(), b"value");
    });
}

#[test]
fn a_restarted_job_has_fresh_keys() {
    let etcd = Etcd::start();
    for nodes in [2, 3] {
        let node = |id: usize| {
            let job = pjrt::Job::builder()
                .store_url(etcd.url())
                .node(id, nodes)
                .heartbeat_timeout(Duration::MAX)
                .timeout(LONG)
                .join()
                .unwrap();
            job.store().put(&format!("count/{id}"), &[nodes as u8]).unwrap();
            job.barrier("written", LONG).unwrap();
            assert_eq!(job.store().list("count/").unwrap().len(), nodes);
            assert_eq!(job.store().get("count/0", LONG).unwrap(), [nodes as u8]);
            job.barrier("read", LONG).unwrap();
            // As after a crash, the keys stay.
            std::mem::forget(job);
        };
        std::thread::scope(|scope| (0..nodes).for_each(|id| drop(scope.spawn(move || node(id)))));
    }
}
