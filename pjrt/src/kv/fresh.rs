//! Keeps an earlier run's topologies from a client that has a store and no job.
//!
//! In XLA's exchange, each node puts `local_topology/PLATFORM/ID`, and node 0 reads them all and puts `global_topology/PLATFORM`.
//! A node that finds its own key or the global one already there knows that they are old. That leaves node 0 reading the key of a
//! node that waited in vain for an earlier node 0. So a node says that it will vouch for its key, and does so once it has seen node 0's.
//! JAX's nodes say nothing, and are not waited for.

use std::sync::Arc;
use std::time::Duration;

use super::Store;
use super::deadline::Deadline;
use super::errors::quoted;
use crate::error::none_if;
use crate::{Error, ErrorKind, Result};

const LOCAL: &str = "local_topology/";
const GLOBAL: &str = "global_topology/";
/// The 1 is the format. The first is empty, and the second is empty or [`STALE`].
const WILL_VOUCH: &str = "pjrt-will-vouch-1/";
const VOUCHED: &str = "pjrt-vouched-1/";
const STALE: &[u8] = b"stale";

pub(crate) struct Fresh {
    pub store: Arc<dyn Store>,
    /// The prefix of the keys in `store`, for messages.
    pub prefix: String,
    pub node: usize,
}

impl Fresh {
    fn claim(&self, key: &str, value: &[u8]) -> Result<bool> {
        Ok(none_if(ErrorKind::AlreadyExists, || self.store.put(key, value))?.is_some())
    }

    fn stale(&self) -> Error {
        let (prefix, address) = (quoted(&self.prefix), self.store.address());
        Error::invalid(format!("the keys under the prefix {prefix} in {address} are an earlier run's"))
            .advise("Give each attempt and each client a new key_prefix, or use a Job, which does that.")
    }
}

impl Store for Fresh {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let Some((platform, _)) = key.strip_prefix(LOCAL).and_then(|rest| rest.rsplit_once('/')) else {
            return self.store.put(key, value);
        };
        let own = format!("{platform}/{}", self.node);
        let is_fresh = self.store.try_get(&format!("{GLOBAL}{platform}"))?.is_none()
            && (self.node == 0 || self.claim(&format!("{WILL_VOUCH}{own}"), b"")?)
            && self.claim(key, value)?;
        if is_fresh { Ok(()) } else { self.claim(&format!("{VOUCHED}{own}"), STALE).and(Err(self.stale())) }
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let deadline = Deadline::after(timeout);
        if let Some(platform) = key.strip_prefix(GLOBAL).filter(|_| self.node > 0) {
            self.store.get(&format!("{LOCAL}{platform}/0"), timeout)?;
            self.claim(&format!("{VOUCHED}{platform}/{}", self.node), b"")?;
            return self.store.get(key, deadline.left());
        }
        let value = self.store.get(key, timeout)?;
        if let Some(other) = key.strip_prefix(LOCAL).filter(|_| self.node == 0)
            && self.store.try_get(&format!("{WILL_VOUCH}{other}"))?.is_some()
            && self.store.get(&format!("{VOUCHED}{other}"), deadline.left())? == STALE
        {
            return Err(self.stale());
        }
        Ok(value)
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.store.try_get(key)
    }

    fn address(&self) -> String {
        self.store.address()
    }
}
