//! Tells a client the state of the other processes of its job.

use std::sync::Arc;
use std::time::Duration;

use crate::job::check_node;
use crate::kv::Store;
use crate::kv::bridge::Bridge;
use crate::kv::fresh::Fresh;
use crate::kv::scoped::{Scoped, check_prefix};
use crate::{Error, Job, Options, Plugin, Result, Value};

#[derive(Clone, Debug, Default)]
pub(super) struct Peers {
    pub store: Option<Arc<dyn Store>>,
    pub key_prefix: Option<String>,
    pub node: Option<(usize, usize)>,
    pub job: Option<Job>,
}

/// What must last as long as the client.
pub(super) struct Link {
    pub bridge: Bridge,
    _membership: Option<Job>,
}

impl Peers {
    /// Checks the node's numbers, adds them to the options, and starts serving the store. Also returns their count.
    pub fn link(mut self, plugin: &Plugin, options: &mut Options) -> Result<(usize, Option<Link>)> {
        if let Some(job) = &self.job {
            if self.store.is_some() || self.node.is_some() {
                return Err(Error::invalid("the client was given a job, and also a store or a node")
                    .advise("Give it only the job, which has both."));
            }
            (self.store, self.node) = (Some(job.store().clone()), Some((job.node_id(), job.nodes())));
        }
        let option = |name| options.get(name).and_then(Value::as_int).map(|number| number as usize);
        let given = (option("node_id"), option("num_nodes"));
        let (node_id, nodes) = self.node.unwrap_or((given.0.unwrap_or(0), given.1.unwrap_or(1)));
        if given.0.is_some_and(|given| given != node_id) || given.1.is_some_and(|given| given != nodes) {
            return Err(Error::invalid(format!(
                "the options node_id and num_nodes contradict the job: this is node {node_id} of {nodes}"
            ))
            .advise("Leave those options out."));
        }
        check_node(node_id, nodes)?;
        self.key_prefix.iter().try_for_each(|prefix| check_prefix(prefix))?;
        // Several nodes without a store abort the CUDA plugin, unless it only pretends to have them.
        if nodes > 1 && self.store.is_none() && options.get("enable_mock_nccl") != Some(&Value::Bool(true)) {
            return Err(Error::invalid(format!(
                "there are {nodes} nodes, but no key-value store for them to meet in"
            ))
            .advise("Join a Job and give it to ClientBuilder::job, or use --store."));
        }
        if nodes > 1 && !plugin.quirks().refuses_node_options {
            options.extend([("node_id", node_id), ("num_nodes", nodes)]);
        }
        if plugin.quirks().takes_gpus_from_options {
            super::gpu_options::add(options, nodes > 1 && self.job.is_some())?;
        }

        let Some(store) = self.store else { return Ok((nodes, None)) };
        let prefix = self.key_prefix.unwrap_or_else(|| format!("{}:", plugin.identity().platform));
        let prefix = self.job.iter().fold(prefix, |prefix, job| job.next_client_prefix(prefix));
        let mut store: Arc<dyn Store> = Arc::new(Scoped::new(store, prefix.clone()));
        if self.job.is_none() && nodes > 1 {
            store = Arc::new(Fresh { store, prefix, node: node_id });
        }
        let bridge = Bridge::new(store, self.job.as_ref().map_or(Duration::MAX, Job::timeout));
        Ok((nodes, Some(Link { bridge, _membership: self.job })))
    }
}
