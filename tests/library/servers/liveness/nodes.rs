//! Nodes in processes of their own, which can be paused and killed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use pjrt::{ErrorKind, Job};

use crate::kv::contract::LONG;
use crate::servers::harness::Process;
use crate::support::{Child, eventually};

#[derive(Clone, Copy)]
pub struct Plan {
    pub heartbeat_timeout: Duration,
    pub barriers: usize,
    /// Whether some barriers have so little time that they may or may not pass.
    pub is_hasty: bool,
    /// Whether each node checks now and then that a key of its own is still there.
    pub keeps_key: bool,
}

/// In a child, this is the whole test: it prints a line for each barrier.
pub fn act_as_node(plan: Plan) -> bool {
    let Some(case) = Child::case() else { return false };
    let (id, url) = case.split_once(' ').unwrap();
    let node = Job::builder().store_url(url).node(id.parse().unwrap(), 3);
    let job = node.heartbeat_timeout(plan.heartbeat_timeout).timeout(LONG).join().unwrap();
    assert!(job.has_heartbeats());
    let mut random = fastrand::Rng::with_seed(job.node_id() as u64);
    job.store().put(id, b"kept").unwrap();
    for step in 0..plan.barriers {
        assert!(
            !plan.keeps_key || step % 10 > 0 || job.store().try_get(id).unwrap().is_some(),
            "a key was lost"
        );
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
        let mut timeout = if plan.is_hasty && step % 3 == 1 { Duration::from_millis(10) } else { LONG };
        let outcome = loop {
            match job.barrier("step", timeout) {
                Err(error) if error.kind() == ErrorKind::Unreachable && timeout != LONG => timeout = LONG,
                outcome => break outcome,
            }
        };
        match outcome {
            Ok(()) => println!("\n> passed"),
            Err(error) if error.kind() == ErrorKind::TimedOut && plan.is_hasty => println!("\n> timed out"),
            Err(error) => {
                println!("\n> {} {:?} {}", error.kind(), job.failure(), error.full_message());
                break;
            }
        }
    }
    true
}

pub struct Node {
    pub process: Process,
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Node {
    pub fn start(id: usize, url: &str) -> Self {
        let mut process =
            Process(Child::new(&format!("{id} {url}")).0.stdout(Stdio::piped()).spawn().unwrap());
        let (output, lines) =
            (BufReader::new(process.0.stdout.take().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let outcomes = output.lines().filter_map(|line| Some(line.ok()?.strip_prefix("> ")?.to_owned()));
        let seen = lines.clone();
        let reader = std::thread::spawn(move || outcomes.for_each(|line| seen.lock().unwrap().push(line)));
        Self { process, lines, reader }
    }

    pub fn await_barriers(&self, count: usize) {
        eventually("a node has done its barriers", || {
            let (is_over, lines) = (self.reader.is_finished(), self.lines.lock().unwrap());
            assert!(
                lines.len() >= count || !is_over,
                "the node ended at {}: {:?}",
                lines.len(),
                lines.last()
            );
            lines.len() >= count
        });
    }

    /// Returns each barrier's outcome, once the process has ended.
    pub fn outcomes(self) -> Vec<String> {
        eventually("a node has ended", || self.reader.is_finished());
        self.lines.lock().unwrap().clone()
    }
}
