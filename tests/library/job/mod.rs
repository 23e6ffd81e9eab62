//! The rendezvous, with a thread for each node.

mod barriers;
mod failures;
mod refusals;
mod restarts;
pub mod rivals;
mod without_job;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use pjrt::kv::Store;
use pjrt::{Job, JobBuilder, Result};

use crate::kv::contract::LONG;
use crate::support::{Request, file_url, memory, probe, scratch};

/// A user's store with only the three methods that are required.
struct Minimal(Arc<dyn Store>);

impl Store for Minimal {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.put(key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        self.0.get(key, timeout)
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.try_get(key)
    }
}

fn on_each_store(test: impl Fn(&Arc<dyn Store>)) {
    let folder = scratch();
    for store in [memory(), pjrt::kv::open(&file_url(folder.path())).unwrap(), Arc::new(Minimal(memory()))] {
        println!("on {}", store.address());
        test(&store);
    }
}

fn node(store: &Arc<dyn Store>, id: usize, nodes: usize) -> JobBuilder {
    Job::builder().store(store.clone()).node(id, nodes).prefix("job").launch("only").timeout(LONG)
}

fn would_wait(store: &Arc<dyn Store>, request: &Request) -> bool {
    request.verb == "get" && !request.timeout.is_zero() && store.try_get(request.key).unwrap().is_none()
}

type Joining = JoinHandle<Result<Job>>;

fn begin(builder: JobBuilder) -> Joining {
    std::thread::spawn(|| builder.join())
}

/// Returns once the node has to wait for another, or has finished.
///
/// Every wait is stretched, so that only a `timeout` of zero runs out, however slow the machine is.
fn start_within(timeout: Duration, store: &Arc<dyn Store>, id: usize, nodes: usize) -> Joining {
    let (inner, (idle, is_idle)) = (store.clone(), mpsc::channel());
    let finished = idle.clone();
    let watched = probe(store, move |request| {
        if would_wait(&inner, request) {
            request.timeout = LONG;
            let _ = idle.send(());
        }
        Ok(())
    });
    let thread = std::thread::spawn(move || {
        let outcome = node(&watched, id, nodes).timeout(timeout).join();
        let _ = finished.send(());
        outcome
    });
    is_idle.recv().unwrap();
    thread
}

fn start(store: &Arc<dyn Store>, id: usize, nodes: usize) -> Joining {
    start_within(LONG, store, id, nodes)
}

/// Starts the nodes in this order, and checks that they share keys, and that those are fresh.
fn join_in_order(store: &Arc<dyn Store>, order: &[usize]) -> Vec<Job> {
    finish(order.iter().map(|id| start(store, *id, order.len())).collect())
}

fn finish(nodes: Vec<Joining>) -> Vec<Job> {
    let mut jobs: Vec<Job> = nodes.into_iter().map(|node| node.join().unwrap().unwrap()).collect();
    jobs.sort_by_key(Job::node_id);
    jobs[0].store().put("topology", &[jobs.len() as u8]).unwrap();
    for (id, job) in jobs.iter().enumerate() {
        assert_eq!((job.node_id(), job.nodes()), (id, jobs.len()));
        assert_eq!(job.store().try_get("topology").unwrap(), Some(vec![jobs.len() as u8]));
    }
    jobs
}

#[test]
fn nodes_may_start_in_any_order() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        on_each_store(|store| drop(join_in_order(store, &order)));
    }
}

#[test]
fn jobs_with_different_prefixes_do_not_meet() {
    on_each_store(|store| {
        let pair = |prefix| [1, 0].map(|id| begin(node(store, id, 2).prefix(prefix))).into();
        let jobs = ["", "a", "a/", "a/attempt/0", "../é"].map(pair);
        drop(jobs.map(finish));
    });
}

#[test]
fn requests_grow_linearly() {
    for nodes in [4, 16, 64] {
        let (sender, requests) = mpsc::channel();
        let store = probe(&memory(), move |_| {
            let _ = sender.send(());
            Ok(())
        });
        let jobs = finish((0..nodes).map(|id| begin(node(&store, id, nodes))).collect());
        // `finish` made one for each node, and one more.
        let joining = requests.try_iter().count() - nodes - 1;
        barriers::all_pass(&jobs, "once");
        let barrier = requests.try_iter().count();
        drop(jobs);
        let leaving = requests.try_iter().count();
        let counts = format!("{nodes} nodes: {joining}, {barrier}, {leaving}");
        assert!(joining <= 6 * nodes && barrier <= 3 * nodes && leaving <= 5 * nodes + 5, "{counts}");
    }
}
