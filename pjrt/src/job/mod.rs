//! The processes of a multi-host job, and how they find each other.

#[cfg(feature = "safetensors")]
pub(crate) mod agreement;
mod attempt;
mod builder;
pub(crate) mod cluster;
pub(crate) mod failure;
mod health;
mod journal;
pub(crate) mod local;
mod monitor;
mod predecessor;
mod rendezvous;
mod ring;
mod store_coordinator;
mod watched;
#[cfg(feature = "xla")]
mod xla_coordinator;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use builder::JobBuilder;
pub use failure::JobFailure;
use health::Health;
use monitor::HeartbeatTiming;

use crate::kv::Store;
use crate::kv::owner::Owner;
use crate::progress::Phase;
use crate::{Error, Result};

const MAX_NODES: usize = crate::options::known::MAX_NODES as usize;

/// This process's membership of a multi-host job. All its nodes have arrived, and its keys are fresh.
///
/// Clones share the membership, which ends with the last of them and of the clients that use it.
///
/// ```
/// let job = pjrt::Job::builder().store_url("memory://").node(0, 1).join()?;
/// job.barrier("ready", std::time::Duration::from_secs(60))?;
/// # Ok::<(), pjrt::Error>(())
/// ```
///
/// ```no_run
/// // The node's id and the count come from Slurm, Open MPI, GKE, Kubernetes or JAX's variables.
/// let job = pjrt::Job::builder().store_url("file:///shared/jobs").join()?;
/// let client = pjrt::Plugin::load("cuda")?.client().job(&job).build()?;
/// println!("node {} of {} sees {} devices", job.node_id(), job.nodes(), client.devices().len());
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone)]
pub struct Job(Arc<Membership>);

struct Membership {
    node_id: usize,
    nodes: usize,
    timeout: Duration,
    store: Arc<dyn Store>,
    coordinator: Arc<dyn Coordinator>,
    health: Arc<Health>,
    owner: Owner,
    /// How often each barrier, and each prefix of a client's keys, has been used.
    uses: Mutex<HashMap<String, u64>>,
    /// The name and the round of each barrier whose outcome a failure of the store kept from this node.
    interrupted: Mutex<Vec<(String, u64)>>,
}

/// What a node joins with, once the defaults are filled in.
struct Settings {
    node_id: usize,
    nodes: usize,
    prefix: String,
    launch: Option<String>,
    timeout: Duration,
    /// `None` if the node is to send no heartbeats.
    timing: Option<HeartbeatTiming>,
}

/// What keeps track of a job's members: our own keys in a store, or XLA's coordination service.
trait Coordinator: Send + Sync {
    fn health(&self) -> &Arc<Health>;
    /// The job's own keys.
    fn store(&self) -> Arc<dyn Store>;
    /// `round` counts the earlier uses of this name. The inner result is the outcome that all nodes get. After an outer
    /// error, the same round may be tried again.
    fn barrier(&self, name: &str, round: u64, timeout: Duration) -> Result<Result<()>>;
    /// Called once, as the membership ends.
    fn leave(&self);
}

fn barrier_failed(health: &Health, name: &str, failure: JobFailure) -> Error {
    health.fail(failure).context(format_args!("the barrier {name:?} cannot pass"))
}

impl Drop for Membership {
    fn drop(&mut self) {
        if !self.owner.is_this_process() {
            // The membership is the parent's, and so are the store's threads and connections.
            return std::mem::forget(self.coordinator.clone());
        }
        // Leaving can take long enough for the command to lose patience with its child.
        Phase::LeavingJob.begin();
        self.health.dismiss_listeners();
        self.health.update(|state| state.is_leaving_in_error = std::thread::panicking());
        self.coordinator.leave();
    }
}

impl Job {
    /// Starts describing a job to join. What is not given is read from the environment.
    pub fn builder() -> JobBuilder {
        JobBuilder::default()
    }

    /// Returns this process's number, from 0.
    pub fn node_id(&self) -> usize {
        self.0.node_id
    }

    /// Returns the number of processes.
    pub fn nodes(&self) -> usize {
        self.0.nodes
    }

    /// Returns the store that holds this attempt's keys. No earlier or later attempt sees them.
    ///
    /// A wait for a key ends early if the job [fails](Self::failure), or soon after all the other nodes have left.
    pub fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    /// Blocks until every node has called `barrier` with the same name. A name may be used again.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](crate::ErrorKind::TimedOut) and [`NodeFailed`](crate::ErrorKind::NodeFailed) are the outcome of this use for
    /// all nodes. After a failure of the store, such as
    /// [`Unreachable`](crate::ErrorKind::Unreachable), the outcome is not known: the next call with the name resumes this use.
    pub fn barrier(&self, name: &str, timeout: Duration) -> Result<()> {
        self.0.owner.check()?;
        if name.is_empty() || name.len() > 1024 {
            return Err(
                Error::invalid("a barrier's name is empty or too long").advise("Use 1 to 1024 bytes.")
            );
        }
        let resumed = self.0.interrupted.lock().extract_if(.., |(own, _)| own == name).next();
        let round = resumed.map_or_else(|| self.count_use(format!("barrier {name}")), |(_, round)| round);
        self.0
            .coordinator
            .barrier(name, round, timeout)
            .inspect_err(|_| self.0.interrupted.lock().push((name.into(), round)))?
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// The first client with a prefix gets it as it is, as in JAX. Later ones must not see its keys.
    pub(crate) fn next_client_prefix(&self, prefix: String) -> String {
        match self.count_use(format!("client {prefix}")) {
            0 => prefix,
            earlier => format!("{prefix}#{earlier}:"),
        }
    }

    fn count_use(&self, what: String) -> u64 {
        *self.0.uses.lock().entry(what).and_modify(|count| *count += 1).or_insert(0)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("node_id", &self.node_id())
            .field("nodes", &self.nodes())
            .field("store", self.store())
            .finish()
    }
}

pub(crate) fn check_node(node_id: usize, nodes: usize) -> Result<()> {
    if node_id >= nodes || nodes > MAX_NODES {
        return Err(Error::invalid(format!("there can be no node {node_id} in a job of {nodes}"))
            .advise(format!("Number the nodes from 0. There may be 1 to {MAX_NODES}.")));
    }
    Ok(())
}
