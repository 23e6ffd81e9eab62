//! Liveness in etcd, Redis or a folder: each node watches the next, so a round costs each the same few requests.
//!
//! These are the keys under an attempt's `live/`:
//!
//! | key | value |
//! |---|---|
//! | `timeout/ID` | the node's heartbeat timeout in milliseconds. A node without one sends no heartbeats, and is passed over |
//! | `beat/ID` | its heartbeat, in the store's own way |
//! | `left/ID` | empty: the node has left |
//! | `first-left` | the id of the first node to leave |
//! | `failure` | the first failure, as `{"died": ID}` or `{"left": ID}` |

use std::sync::Arc;
use std::time::Duration;

use super::attempt::Attempt;
use super::failure::JobFailure;
use super::health::Health;
use super::journal::Journal;
use super::monitor::{FailureDetector, HeartbeatTiming, Stopwatch};
use super::rendezvous::claim;
use crate::Result;
use crate::kv::deadline::Deadline;
use crate::kv::heartbeats::{Heartbeat, Heartbeats};

pub(super) struct Ring {
    store: Arc<dyn Heartbeats>,
    attempt: Attempt,
    /// The whole prefix of the attempt's `live/`.
    prefix: String,
    node: usize,
    nodes: usize,
    timing: HeartbeatTiming,
    beats: u64,
    /// Without a heartbeat by then, another launch may take the whole job for dead.
    beat_by: Deadline,
    /// Until then each round looks for such a launch.
    in_doubt: Deadline,
    /// The node that is watched, or is to be looked at next. It is this one when no other remains.
    next: usize,
    neighbour: Option<Neighbour>,
    /// The nodes before `next` that have left.
    departed: Vec<usize>,
    stopwatch: Stopwatch,
    has_published: bool,
    journal: Arc<Journal>,
    losses: u64,
}

pub(super) struct Neighbour {
    pub timing: HeartbeatTiming,
    pub last: Option<Heartbeat>,
    /// Counts only the time in which the store answered this node, so that an outage is not held against the other.
    pub silence: Duration,
}

impl Neighbour {
    /// Reads the key of a node's timeout. It is `None` for one that sends no heartbeats.
    pub fn read(store: &dyn Heartbeats, key: &str, nodes: usize) -> Result<Option<Self>> {
        let timeout = store
            .try_get(key)?
            .and_then(|value| serde_json::from_slice(&value).ok())
            .map(Duration::from_millis);
        let timing =
            timeout.map(|timeout| HeartbeatTiming::new(timeout.min(HeartbeatTiming::LONGEST_TIMEOUT), nodes));
        Ok(timing.map(|timing| Self { timing, last: None, silence: Duration::ZERO }))
    }

    /// Returns whether it has died.
    pub fn observe(&mut self, heartbeat: Option<Heartbeat>, step: Duration) -> bool {
        let (lifetime, before) = (self.timing.lifetime(), std::mem::replace(&mut self.last, heartbeat));
        self.silence += step;
        match heartbeat {
            Some(Heartbeat::ExpiresIn(left)) => {
                self.silence = self.silence.min(lifetime.saturating_sub(left))
            }
            Some(Heartbeat::Count(_)) if heartbeat != before => self.silence = Duration::ZERO,
            _ => return self.silence >= lifetime,
        }
        false
    }
}

impl Ring {
    pub fn new(
        store: Arc<dyn Heartbeats>,
        attempt: &Attempt,
        (node, nodes): (usize, usize),
        timing: HeartbeatTiming,
        journal: Arc<Journal>,
    ) -> Self {
        let (next, stopwatch, losses) =
            ((node + 1) % nodes, Stopwatch::start(timing), store.possible_losses());
        let (beats, neighbour, departed, has_published) = (1, None, Vec::new(), false);
        Self {
            attempt: attempt.through(store.clone()),
            store,
            prefix: attempt.liveness_prefix(),
            node,
            nodes,
            timing,
            beats,
            beat_by: Deadline::after(timing.timeout + timing.interval),
            in_doubt: Deadline::after(Duration::ZERO),
            next,
            neighbour,
            departed,
            stopwatch,
            has_published,
            journal,
            losses,
        }
    }

    /// Promises heartbeats, if the server allows them. This comes before the node registers at the rendezvous, so that no death goes unseen.
    pub fn enrol(store: &dyn Heartbeats, prefix: &str, node: usize, timing: HeartbeatTiming) -> Result<()> {
        let key = format!("{prefix}beat/{node}");
        store.heartbeat(&key)?;
        crate::error::none_if(crate::ErrorKind::AlreadyExists, || store.beat(&key, 0, timing.lifetime()))?;
        claim(store, &format!("{prefix}timeout/{node}"), timing.timeout.as_millis().to_string().as_bytes())
            .map(drop)
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn key_of(&self, name: &str, node: usize) -> String {
        format!("{}{name}/{node}", self.prefix)
    }

    fn number(&self, key: &str) -> Result<Option<u64>> {
        Ok(self.store.try_get(key)?.and_then(|value| serde_json::from_slice(&value).ok()))
    }

    /// Reads the next node's timeout, unless that is known. Doing so at the join keeps a restart of Redis from hiding it.
    pub fn load_neighbour(&mut self) -> Result<()> {
        if self.neighbour.is_none() {
            self.neighbour = Neighbour::read(&*self.store, &self.key_of("timeout", self.next), self.nodes)?;
        }
        Ok(())
    }

    /// Returns the neighbour if it has died. It moves on past nodes that have left or send no heartbeats.
    fn watch(&mut self) -> Result<Option<usize>> {
        // After a long row of nodes that have left, the next heartbeat may be due.
        let turn = Deadline::after(self.timing.interval);
        while self.next != self.node {
            self.load_neighbour()?;
            let key = self.key_of("beat", self.next);
            if let Some(neighbour) = &mut self.neighbour {
                let heartbeat = self.store.heartbeat(&key)?;
                let has_died = neighbour.observe(heartbeat, self.stopwatch.step());
                if heartbeat.is_some() && !has_died {
                    break;
                }
                if self.store.try_get(&self.key_of("left", self.next))?.is_none() {
                    return Ok(has_died.then_some(self.next));
                }
                self.departed.push(self.next);
            }
            (self.next, self.neighbour) = ((self.next + 1) % self.nodes, None);
            if turn.left().is_zero() {
                break;
            }
        }
        Ok(None)
    }

    /// Offers a failure if there is one, and returns the one that stands for the whole job.
    fn settle(&mut self, failure: Option<JobFailure>) -> Result<Option<JobFailure>> {
        let key = self.key("failure");
        if let Some(failure) = failure {
            claim(&*self.store, &key, failure.encode().to_string().as_bytes())?;
        }
        let standing = self.store.try_get(&key)?.and_then(|value| serde_json::from_slice(&value).ok());
        let standing = standing.as_ref().and_then(JobFailure::decode);
        self.has_published = standing.is_some();
        Ok(standing)
    }

    /// Returns whether another launch took the prefix, and so the job's keys, while this node was silent.
    fn was_replaced(&mut self) -> Result<bool> {
        let from_now = Deadline::after(self.timing.timeout + self.timing.interval);
        if std::mem::replace(&mut self.beat_by, from_now).left().is_zero() {
            self.in_doubt = from_now;
        }
        Ok(!self.in_doubt.left().is_zero() && self.attempt.is_replaced()?)
    }

    /// Writes again what the other nodes may still need from this one, if the server may have forgotten it.
    fn restore(&mut self) -> Result<()> {
        let losses = self.store.possible_losses();
        if losses != self.losses {
            self.journal.replay(&*self.store)?;
            Self::enrol(&*self.store, &self.prefix, self.node, self.timing)?;
            if let Some(leaver) = self.departed.first() {
                claim(&*self.store, &self.key("first-left"), leaver.to_string().as_bytes())?;
            }
            (self.losses, self.has_published) = (losses, false);
        }
        Ok(())
    }
}

impl FailureDetector for Ring {
    fn round(&mut self, health: &Health) -> Result<()> {
        self.beats += 1;
        self.store.beat(&self.key_of("beat", self.node), self.beats, self.timing.lifetime())?;
        if self.was_replaced()? {
            health.fail(JobFailure::NodeDied(self.node));
        }
        self.restore()?;
        let (failed, needs_leaver) =
            health.read(|state| (state.failed, state.waiting > 0 && state.first_to_leave.is_none()));
        if self.has_published {
            return Ok(());
        }
        let died = self.watch()?.map(JobFailure::NodeDied);
        let leaver = if needs_leaver { self.number(&self.key("first-left"))? } else { None };
        // Last, so that a node which left because of a failure is not blamed for it.
        let failure = self.settle(failed.or(died))?;
        health.update(|state| {
            state.failed = state.failed.or(failure);
            state.first_to_leave = state.first_to_leave.or(leaver.map(|node| node as usize));
            state.is_alone = self.departed.len() == self.nodes - 1;
        });
        Ok(())
    }

    fn leave(&mut self, health: &Health) -> Result<()> {
        claim(&*self.store, &self.key_of("left", self.node), b"")?;
        self.restore()?;
        let own = |state: &super::health::State| {
            state.is_leaving_in_error.then_some(JobFailure::NodeLeft(self.node))
        };
        if let Some(failure) =
            health.read(|state| state.failed.or(own(state))).filter(|_| !self.has_published)
        {
            self.settle(Some(failure))?;
        }
        claim(&*self.store, &self.key("first-left"), self.node.to_string().as_bytes())?;
        self.store.remove_heartbeat(&self.key_of("beat", self.node))
    }
}
