//! Runs a job's start-up with a thread for each node, and reads its cost from the server's counters.
//! The benchmark uses this file too.

use std::time::{Duration, Instant};

use pjrt::Job;

const TIMEOUT: Duration = Duration::from_secs(120);
/// Stands for the description of one host's devices.
const LOCAL_TOPOLOGY: [u8; 1024] = [7; 1024];

#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub requests: u64,
    /// In both directions.
    pub bytes: u64,
    /// Those that were opened, if the server counts them.
    pub connections: Option<u64>,
}

pub trait Metered {
    fn url(&self) -> String;
    fn counts(&self) -> Counts;
    /// The waits that the server is holding.
    fn waiters(&self) -> usize;

    fn await_waiters(&self, count: usize) {
        let began = Instant::now();
        while self.waiters() != count {
            assert!(began.elapsed() < TIMEOUT, "{} wait at the server, not {count}", self.waiters());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

pub struct Phase {
    pub name: &'static str,
    pub counts: Counts,
    pub time: Duration,
}

pub fn on_threads<T: Send, U: Send>(
    inputs: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| work(input))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Each call opens the store anew, as a process would.
pub fn join(url: &str, prefix: &str, node: usize, nodes: usize) -> Job {
    Job::builder().store_url(url).prefix(prefix).node(node, nodes).timeout(TIMEOUT).join().unwrap()
}

/// What the CUDA plugin does with the store.
fn exchange_topologies(job: &Job) {
    let (store, local) = (job.store(), |node| format!("cuda:local_topology/cuda/{node}"));
    store.put(&local(job.node_id()), &LOCAL_TOPOLOGY).unwrap();
    if job.node_id() == 0 {
        let all: Vec<_> = (0..job.nodes()).map(|node| store.get(&local(node), TIMEOUT).unwrap()).collect();
        store.put("cuda:global_topology/cuda", &all.concat()).unwrap();
    } else {
        let global = store.get("cuda:global_topology/cuda", TIMEOUT).unwrap();
        assert_eq!(global.len(), job.nodes() * LOCAL_TOPOLOGY.len());
    }
}

fn phase<T>(server: &dyn Metered, name: &'static str, work: impl FnOnce() -> T) -> (Phase, T) {
    let (before, began) = (server.counts(), Instant::now());
    let outcome = work();
    let time = began.elapsed();
    server.await_waiters(0);
    let after = server.counts();
    let counts = Counts {
        requests: after.requests - before.requests,
        bytes: after.bytes - before.bytes,
        connections: after.connections.zip(before.connections).map(|(after, before)| after - before),
    };
    (Phase { name, counts, time }, outcome)
}

/// The cost of joining, of the plugin's exchange, of the heartbeats of an idle job, and of leaving.
pub fn measure(server: &dyn Metered, nodes: usize, idle: Duration) -> [Phase; 4] {
    let (url, prefix) = (server.url(), format!("measure {nodes}"));
    let (joining, jobs) =
        phase(server, "join", || on_threads(0..nodes, |node| join(&url, &prefix, node, nodes)));
    let (exchange, _) = phase(server, "topology", || on_threads(&jobs, exchange_topologies));
    let (heartbeats, ()) = phase(server, "alive", || std::thread::sleep(idle));
    let (leaving, _) = phase(server, "leave", || on_threads(jobs, drop));
    [joining, exchange, heartbeats, leaving]
}

/// The requests that the other nodes make while the last is held back, once they all wait for it.
pub fn requests_while_waiting(server: &dyn Metered, nodes: usize, delay: Duration) -> u64 {
    let (url, prefix) = (server.url(), format!("hold {nodes}"));
    std::thread::scope(|scope| {
        let others = scope.spawn(|| on_threads(0..nodes - 1, |node| join(&url, &prefix, node, nodes)));
        server.await_waiters(nodes - 1);
        // A server may still count waits that have just been answered.
        std::thread::sleep(delay / 3);
        let before = server.counts().requests;
        std::thread::sleep(delay);
        let requests = server.counts().requests - before;
        let _jobs = (join(&url, &prefix, nodes - 1, nodes), others.join().unwrap());
        requests
    })
}
