//! Lends each call a connection of its own, and tries again when one is lost.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::{Connection, Failure};
use super::tls::Tls;
use super::url::Target;
use crate::kv::deadline::{Backoff, Deadline};
use crate::kv::tls_files::Renewed;
use crate::{Error, ErrorKind, Result};

/// Connections in use have no limit: a waiter that queued for one could miss a key that is there.
const MAX_IDLE: usize = 4;
/// Gateways forget a quiet connection without a word, and finding that out is slower than connecting.
const IDLE_LIFE: Duration = Duration::from_secs(60);

pub(super) struct Pool {
    target: Target,
    tls: Option<Renewed<Tls>>,
    /// Each with the time at which it is too old.
    idle: Mutex<Vec<(Connection, Deadline)>>,
    lost: AtomicU64,
}

impl Pool {
    pub fn new(target: Target) -> Result<Self> {
        let host = target.host.clone();
        let tls = target
            .tls
            .clone()
            .map(|files| Renewed::new(files, move |files| Tls::new(&host, files)))
            .transpose()?;
        Ok(Self { target, tls, idle: Mutex::default(), lost: AtomicU64::new(0) })
    }

    pub fn address(&self) -> &str {
        &self.target.address
    }

    pub fn connections_lost(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }

    fn take(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, expiry)| !expiry.left().is_zero());
        idle.pop().map(|(connection, _)| connection)
    }

    fn try_once<T>(
        &self,
        connection: Option<Connection>,
        cutoff: Deadline,
        work: &mut impl FnMut(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut connection = connection.map_or_else(
            || Connection::open(&self.target, self.tls.as_ref().map(Renewed::get).as_deref(), cutoff),
            Ok,
        )?;
        connection.set_cutoff(cutoff);
        // After a failure, replies may still be on their way, so the connection is not kept.
        let outcome = work(&mut connection)?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE {
            idle.push((connection, Deadline::after(IDLE_LIFE)));
        }
        Ok(outcome)
    }

    /// Repeats `work` until `deadline`. A try that is under way then has until `cutoff`.
    pub fn run<T>(
        &self,
        deadline: Deadline,
        cutoff: Deadline,
        mut work: impl FnMut(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T> {
        let (address, mut backoff, mut kept) = (self.address(), Backoff::default(), self.take());
        loop {
            let was_kept = kept.is_some();
            let cause = match self.try_once(kept.take(), cutoff, &mut work) {
                Ok(outcome) => return Ok(outcome),
                Err(Failure::Lost(cause)) => cause,
                Err(Failure::Refused { cause, advice }) => {
                    return Err(Error::store(format_args!("{address}: {cause}")).advise(advice));
                }
            };
            tracing::debug!(address, cause, "no answer from the store");
            self.lost.fetch_add(1, Ordering::Relaxed);
            // What ended one connection has most likely ended the others.
            self.idle.lock().clear();
            // An old connection says nothing about the server as it is now.
            if was_kept && !cutoff.left().is_zero() {
                continue;
            }
            std::thread::sleep(backoff.pause(deadline));
            // A last try with no time for it would hide the real cause behind a timeout.
            if deadline.left().is_zero() {
                let message = format!("cannot reach {address} within {:.1?}: {cause}", deadline.allowed);
                return Err(Error::new(ErrorKind::Unreachable, message).advise(match cause.split(' ').next() {
                    Some("READONLY" | "MASTERDOWN") => "This server is a replica. Name the primary, or an address that follows it.",
                    Some("NOREPLICAS") => "Bring the server's replicas back, or lower its min-replicas-to-write.",
                    Some("LOADING" | "BUSY") => "Allow more time: the server is loading its data, or running a script.",
                    _ => "Check that the server is running there, and that the URL has rediss:// if and only if it uses TLS.",
                }));
            }
        }
    }
}
