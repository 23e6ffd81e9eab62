//! XLA's real coordination service, in both protocols, and jobs that go well.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use pjrt::{ErrorKind, Job, JobBuilder};

use super::harness::{Port, Process, inside_tokio, installed, without_proxy};
use crate::kv::contract::{self, LONG};
use crate::support::{assert_error, clean};

/// Makes two tests of each function, which takes jaxlib's version.
macro_rules! on_both_protocols {
    ($($test:ident),* $(,)?) => {
        mod jaxlib_0_9 { $(#[test] fn $test() { super::$test("0.9.2") })* }
        mod jaxlib_0_10 { $(#[test] fn $test() { super::$test("0.10.2") })* }
    };
}
pub(super) use on_both_protocols;

pub fn python(jaxlib_version: &str, script: &str) -> Command {
    let mut command = without_proxy(clean(installed(&format!("jax-{jaxlib_version}/bin/python"))));
    command.arg(format!("{}/servers/{script}", env!("CARGO_MANIFEST_DIR")));
    command.env("JAX_PLATFORMS", "cpu");
    command
}

pub struct Xla {
    process: Option<Process>,
    pub port: Port,
    jaxlib_version: String,
    nodes: usize,
    /// The service's keyword arguments, as JSON.
    pub options: String,
}

impl Xla {
    pub fn start(jaxlib_version: &str, nodes: usize) -> Self {
        let mut xla = Self::stopped(jaxlib_version, nodes);
        xla.resume();
        xla
    }

    pub fn stopped(jaxlib_version: &str, nodes: usize) -> Self {
        Self {
            process: None,
            port: Port::free(),
            jaxlib_version: jaxlib_version.to_owned(),
            nodes,
            options: "{}".into(),
        }
    }

    /// Starts a new service, and waits until it listens.
    pub fn resume(&mut self) {
        let mut command = python(&self.jaxlib_version, "xla_service.py");
        command.args([self.port.address(), self.nodes.to_string(), self.options.clone()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut process, mut line) = (Process(command.spawn().unwrap()), String::new());
        BufReader::new(process.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "{command:?} did not start");
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn url(&self) -> String {
        format!("xla://{}", self.port.address())
    }

    pub fn node(&self, id: usize) -> JobBuilder {
        Job::builder().store_url(self.url()).node(id, self.nodes).timeout(LONG)
    }

    /// Joins as every node, and after `body` leaves as every node: both wait for all.
    pub fn with_all_nodes(&self, body: impl FnOnce(&[Job])) {
        std::thread::scope(|scope| {
            let join = |node: JobBuilder| scope.spawn(|| node.join().unwrap());
            let joining: Vec<_> = (0..self.nodes).map(|id| join(self.node(id))).collect();
            let jobs: Vec<_> = joining.into_iter().map(|thread| thread.join().unwrap()).collect();
            body(&jobs);
            jobs.into_iter().for_each(|job| drop(scope.spawn(|| drop(job))));
        });
    }
}

on_both_protocols!(keeps_the_contract, joins_a_jax_job, works_inside_tokio);

pub fn keeps_the_contract(version: &str) {
    Xla::start(version, 2).with_all_nodes(|jobs| contract::all(jobs[0].store(), jobs[1].store()));
}

pub fn joins_a_jax_job(version: &str) {
    let port = Port::free();
    let mut jax = Process(python(version, "xla_peer.py").arg(port.address()).spawn().unwrap());
    let node = Job::builder().store_url(format!("xla://{}", port.address())).node(1, 2);
    let job = node.prefix("not for JAX").timeout(LONG).join().unwrap();
    assert_eq!(job.store().get("from/jax", LONG).unwrap(), b"\0\xffjax");
    job.store().put("from/rust", b"\0\xffrust").unwrap();
    assert_eq!(job.store().list("from/").unwrap(), ["from/jax", "from/rust"]);
    job.barrier("step", LONG).unwrap();
    job.barrier("step", Duration::MAX).unwrap();
    drop(job);
    assert_eq!(jax.0.wait().unwrap().code(), Some(0));
}

pub fn works_inside_tokio(version: &str) {
    let xla = Xla::start(version, 1);
    inside_tokio(|| {
        let job = xla.node(0).join().unwrap();
        let store = job.store().clone();
        store.put("key", b"value").unwrap();
        job.barrier("alone", LONG).unwrap();
        drop(job);
        assert_error(store.try_get("key"), ErrorKind::Store, &["has left the job"]);
    });
}
