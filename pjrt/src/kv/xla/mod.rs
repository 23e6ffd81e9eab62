//! `xla://`: membership of a JAX job, through XLA's coordination service.

mod barrier;
mod keys;
mod losses;
mod register;
mod session;
mod settings;
mod wire;

use std::time::Duration;

use prost::bytes::Bytes;
use tokio::sync::oneshot;

pub(crate) use barrier::Outcome;
pub(crate) use losses::Loss;
use register::register;
use session::Session;

use super::Store;
use super::deadline::Deadline;
use super::grpc::{Driver, Link};
use crate::{Error, Result};

/// How long dropping a job waits for the other nodes to finish. The wait then goes on in the background.
const LEAVING_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Member {
    driver: Driver<Session>,
    timeout: Duration,
}

impl Member {
    /// `timeout` is for each later call.
    pub fn join(
        url: &str,
        (node_id, nodes): (usize, usize),
        deadline: Deadline,
        timeout: Duration,
    ) -> Result<Self> {
        let (address, endpoint) = settings::parse(url)?;
        let link = || Link::new(address.clone(), endpoint.clone());
        // Its connection goes with this driver, and with it any registration that is still waiting.
        let identity = Driver::start(link())?
            .run(|link| async move { register(&link, node_id, nodes, deadline).await })?;
        let driver = Driver::start(Session::new(link(), identity, nodes))?;
        driver.begin(|session| async { drop(tokio::spawn(session.keep_beating())) })?;
        Ok(Self { driver, timeout })
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout)
    }

    /// Starts listening for a [`loss`](Self::loss), and sends heartbeats at least once in each `interval`.
    pub fn poll_for_errors(&self, interval: Duration) -> Result<()> {
        let mut own = self.driver.state().interval.lock();
        *own = interval.min(*own);
        self.driver.begin(|session| async { drop(tokio::spawn(session.poll_for_errors())) }).map(drop)
    }

    pub fn loss(&self) -> Option<Loss> {
        *self.driver.state().loss.borrow()
    }

    /// Waits for the next heartbeat's outcome, or until a task is lost.
    pub fn await_news(&self) -> Result<()> {
        self.driver.run(|session| async move { session.await_news().await })
    }

    pub fn leavers(&self) -> Result<Vec<usize>> {
        self.driver.run(|session| async move { session.read_leavers().await })
    }

    /// Waits at a barrier, or until the sender of `abandoned` is dropped.
    pub fn barrier(
        &self,
        name: &str,
        round: u64,
        timeout: Duration,
        abandoned: oneshot::Receiver<()>,
    ) -> Result<Outcome> {
        let (name, deadline) = (name.to_owned(), Deadline::after(timeout));
        self.driver.run(|session| async move {
            tokio::select! {
                outcome = session.barrier(&name, round as i64, deadline) => outcome,
                _ = abandoned => Err(Error::store("the barrier was abandoned")),
            }
        })
    }

    pub fn leave(&self, is_in_error: bool) {
        let deadline = self.deadline();
        if let Ok(left) =
            self.driver.begin(|session| async move { session.leave(deadline, is_in_error).await })
        {
            let _ = left.recv_timeout(LEAVING_TIME);
        }
    }
}

impl Store for Member {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let (key, value, deadline) = (keys::check(key)?, Bytes::copy_from_slice(value), self.deadline());
        self.driver.run(|session| async move { session.put(&key, &value, deadline).await })
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let (key, deadline) = (keys::check(key)?, Deadline::after(timeout));
        self.driver.run(|session| async move { session.get(&key, deadline).await }).map(Vec::from)
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let (key, deadline) = (keys::check(key)?, self.deadline());
        Ok(self.driver.run(|session| async move { session.try_get(&key, deadline).await })?.map(Vec::from))
    }

    fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let (prefix, timeout) = (prefix.to_owned(), self.timeout);
        self.driver.run(|session| async move { session.list(&prefix, timeout).await })
    }

    fn delete(&self, key: &str) -> Result<()> {
        let (key, deadline) = (keys::check(key)?, self.deadline());
        self.driver.run(|session| async move { session.delete(&key, deadline).await })
    }

    fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let (prefix, timeout) = (prefix.to_owned(), self.timeout);
        self.driver.run(|session| async move { session.delete_prefix(&prefix, timeout).await })
    }

    fn address(&self) -> String {
        self.driver.state().link.address.clone()
    }
}
