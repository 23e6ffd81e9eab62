//! Joining a job.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::monitor::HeartbeatTiming;
use super::store_coordinator::StoreCoordinator;
use super::watched::{Purpose, Watched};
use super::{Coordinator, Job, Membership, Settings, check_node, cluster};
use crate::kv::deadline::Deadline;
use crate::kv::owner::Owner;
use crate::kv::{self, Store};
use crate::plugin::load::reading_environment;
use crate::progress::Phase;
use crate::{Error, ErrorKind, Result};

const DEFAULT_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
enum Place {
    Url(String),
    Store(Arc<dyn Store>),
}

/// Collects the settings with which a process joins a [`Job`].
///
/// [Multi-host jobs](crate::manual::multi_host) lists the variables that fill in what is not given.
#[derive(Clone, Default)]
#[must_use = "call `join` to meet the other nodes"]
pub struct JobBuilder {
    place: Option<Place>,
    node_id: Option<usize>,
    nodes: Option<usize>,
    prefix: Option<String>,
    launch: Option<String>,
    timeout: Option<Duration>,
    heartbeat_timeout: Option<Duration>,
}

impl JobBuilder {
    /// Sets the URL of the store where the nodes meet: any that [`kv::open`] takes, or `xla://host:port`.
    ///
    /// The default is `PJRT_STORE`; or else, for several nodes, JAX's coordinator if one is detected.
    pub fn store_url(self, url: impl Into<String>) -> Self {
        Self { place: Some(Place::Url(url.into())), ..self }
    }

    /// Sets a store of your own as the place where the nodes meet.
    pub fn store(self, store: Arc<dyn Store>) -> Self {
        Self { place: Some(Place::Store(store)), ..self }
    }

    /// Sets this process's number, from 0, and the number of processes.
    pub fn node(self, node_id: usize, nodes: usize) -> Self {
        self.node_id(node_id).nodes(nodes)
    }

    /// Sets this process's number, from 0.
    pub fn node_id(self, node_id: usize) -> Self {
        Self { node_id: Some(node_id), ..self }
    }

    /// Sets the number of processes, which a Kubernetes job does not reveal.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes: Some(nodes), ..self }
    }

    /// Sets the prefix that tells this job from others that use the store at the same time.
    ///
    /// A restart keeps the same one. While a job with the prefix is alive, a join waits, and at its timeout node 0 fails with
    /// [`ErrorKind::Busy`].
    ///
    /// The default is the scheduler's name for the job, if the node's id came from there.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
    }

    /// Names this launch of the job, so that its nodes are never taken for those of another launch with the same prefix.
    ///
    /// All its nodes give the same name. The default is `PJRT_LAUNCH`, or else the scheduler's name for the job, if the
    /// node's id came from there. A node without a name cannot be told from those of any launch.
    pub fn launch(self, name: impl Into<String>) -> Self {
        Self { launch: Some(name.into()), ..self }
    }

    /// Sets how long to wait for the store and for the other nodes; five minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sets how long this node may be silent, or the store unreachable, before that is a
    /// [failure](Job::failure).
    ///
    /// The default is 30 seconds, and the least is one. More than a day turns heartbeats off. On `xla://`, the
    /// service's own `heartbeat_timeout_seconds` decides when a node is dead.
    pub fn heartbeat_timeout(self, timeout: Duration) -> Self {
        Self { heartbeat_timeout: Some(timeout), ..self }
    }

    /// Joins the job, and blocks until all its nodes have arrived.
    ///
    /// It may be called from an async runtime, but blocks the thread.
    pub fn join(self) -> Result<Job> {
        let (cluster, [default_url, default_launch, given_id]) = reading_environment(|| {
            Ok((
                cluster::detect(&cluster::variable),
                ["PJRT_STORE", "PJRT_LAUNCH", "JAX_PROCESS_ID"].map(cluster::variable),
            ))
        })?;
        let place = self.place.or(default_url.map(Place::Url));
        // A scheduler's broken variables matter only if something is wanted from them.
        let all_given = self.node_id.is_some() && self.nodes.is_some() && place.is_some();
        let cluster = if all_given { cluster::Cluster::default() } else { cluster? };

        let (node_id, nodes) = match (self.node_id.or(cluster.node_id), self.nodes.or(cluster.nodes)) {
            (Some(node_id), Some(nodes)) => (node_id, nodes),
            (None, None | Some(1)) => (0, 1),
            (Some(node_id), None) => {
                return Err(unknown(
                    format!("this is node {node_id}, but the number of nodes"),
                    "--nodes",
                    "JAX_NUM_PROCESSES",
                ));
            }
            (None, Some(nodes)) => {
                return Err(unknown(
                    format!("there are {nodes} nodes, but this node's id"),
                    "--node-id",
                    "JAX_PROCESS_ID",
                ));
            }
        };
        check_node(node_id, nodes)?;
        let name = cluster.name.filter(|_| self.node_id.is_none());
        // Nodes that are numbered by hand may come from several of the scheduler's jobs.
        let launch = self.launch.or(default_launch).or(name.clone().filter(|_| given_id.is_none()));
        let prefix = self.prefix.or(name).unwrap_or_default();
        kv::scoped::check_prefix(&prefix)?;
        let timeout = self.timeout.unwrap_or(kv::DEFAULT_TIMEOUT);
        let timing = timing(self.heartbeat_timeout.unwrap_or(DEFAULT_HEARTBEAT_TIMEOUT), nodes)?;
        let settings = Settings { node_id, nodes, prefix, launch, timeout, timing };

        let _span = tracing::info_span!("pjrt.join", node_id, nodes).entered();
        Phase::JoiningJob.begin();
        let meet = |place| meet(place, &settings);
        let coordinator = match (place, cluster.coordinator.filter(|_| nodes > 1)) {
            (Some(place), _) => meet(place)?,
            (None, None) => meet(Place::Url("memory://".into()))?,
            (None, Some(address)) => meet(Place::Url(format!("xla://{address}"))).map_err(|error| match error.kind() {
                ErrorKind::Unreachable | ErrorKind::Unsupported => error.advise(format!(
                    "No store was named, so {address} was tried, where a JAX process 0 would host one (feature `xla`). {NAME_A_STORE}"
                )),
                _ => error,
            })?,
        };
        let (mut store, health) = (coordinator.store(), coordinator.health().clone());
        if health.is_watched() {
            store = Arc::new(Watched {
                store,
                health: health.clone(),
                purpose: Purpose::Keys,
                owner: Owner::this_process(),
            });
        }
        let (owner, uses, interrupted) = (Owner::this_process(), Default::default(), Default::default());
        Ok(Job(Arc::new(Membership {
            node_id,
            nodes,
            timeout,
            store,
            coordinator,
            health,
            owner,
            uses,
            interrupted,
        })))
    }
}

const NAME_A_STORE: &str = "Name a store that all nodes reach, as in PJRT_STORE=file:///shared/folder.";

fn unknown(what: String, flag: &str, variable: &str) -> Error {
    Error::invalid(format!("{what} is not known"))
        .advise(format!("Give it to JobBuilder::node or {flag}, or set {variable}."))
}

fn timing(timeout: Duration, nodes: usize) -> Result<Option<HeartbeatTiming>> {
    if timeout < HeartbeatTiming::SHORTEST_TIMEOUT {
        return Err(Error::invalid(format!("a heartbeat timeout of {timeout:?} is too short"))
            .advise("Allow at least a second, or Duration::MAX for no heartbeats."));
    }
    Ok((nodes > 1 && timeout <= HeartbeatTiming::LONGEST_TIMEOUT)
        .then(|| HeartbeatTiming::new(timeout, nodes)))
}

/// Finding out who is missing, or that the store has gone, takes time too. A short timeout has none to spare for that.
fn time_to_wait(timeout: Duration, nodes: usize) -> Duration {
    let last_steps = Duration::from_millis(5000 + 2 * nodes as u64);
    if timeout >= 10 * last_steps { timeout - last_steps } else { timeout }
}

fn meet(place: Place, settings: &Settings) -> Result<Arc<dyn Coordinator>> {
    let Settings { nodes, timeout, .. } = *settings;
    let deadline = Deadline::after(time_to_wait(timeout, nodes));
    let store = match place {
        Place::Store(store) => store,
        Place::Url(url) => match kv::url::scheme(&url)?.as_str() {
            #[cfg(feature = "xla")]
            "xla" => {
                return Ok(Arc::new(super::xla_coordinator::XlaCoordinator::join(&url, settings, deadline)?));
            }
            #[cfg(not(feature = "xla"))]
            "xla" => return Err(kv::needs_feature("xla")),
            "memory" if nodes > 1 => {
                return Err(Error::invalid(format!(
                    "there are {nodes} nodes, but no key-value store that they share"
                ))
                .advise(NAME_A_STORE));
            }
            _ => kv::open_with_timeout(&url, timeout)?,
        },
    };
    Ok(Arc::new(StoreCoordinator::join(store, settings, deadline)?))
}

/// Leaves out the URL, which may hold a password.
impl fmt::Debug for JobBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobBuilder")
            .field("node_id", &self.node_id)
            .field("nodes", &self.nodes)
            .finish_non_exhaustive()
    }
}
