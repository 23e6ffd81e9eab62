//! Gives each attempt at a job its own keys, on a store that outlives the job.
//!
//! Node 0 opens attempt N by writing `attempt/N`, which names a random namespace, and holds a
//! [`Rendezvous`] there. The others cannot tell a live attempt from a dead one by looking, and need not:
//! a verdict that appears after they have come proves that its node 0 is alive, and a new node 0
//! first sends those who wait at the old rendezvous on to its own. It opens no attempt while the last one
//! has a live node, and only clears one that is known to be over.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::Settings;
use super::predecessor::{self, Fate};
use super::rendezvous::{Rendezvous, Verdict, claim, wait};
use crate::digest::random_hex;
use crate::error::optional;
use crate::kv::Store;
use crate::kv::deadline::Deadline;
use crate::kv::errors::quoted;
use crate::kv::scoped::Scoped;
use crate::kv::with_deadline::WithDeadline;
use crate::{Error, ErrorKind, Result};

const JOINING: &str = "joining the job";
/// Launches without names can only be told apart by two processes having one id. This is the time for the second to say so.
const HEARING: Duration = Duration::from_millis(300);
/// The time that a node 0 has to promise heartbeats after it has opened its attempt.
const ENROLMENT: Duration = Duration::from_secs(3);
/// The key that says that all of an attempt's nodes were found dead or gone.
const OVER: &str = "over";

/// Is called before the node takes part in an attempt's rendezvous.
type Enrol<'a> = &'a mut dyn FnMut(&Attempt) -> Result<()>;

#[derive(Clone)]
pub(super) struct Attempt {
    /// The keys of all attempts with this prefix.
    store: Arc<dyn Store>,
    /// The prefix of the keys in `store`.
    scope: String,
    number: u64,
    namespace: String,
    nodes: usize,
    launch: Option<String>,
}

fn header_key(number: u64) -> String {
    format!("attempt/{number}")
}

impl Attempt {
    pub fn join(store: &Arc<WithDeadline>, settings: &Settings, enrol: Enrol<'_>) -> Result<Self> {
        let (Settings { node_id, nodes, prefix, launch, .. }, deadline) = (settings, store.deadline);
        // The 1 is the format. The length keeps one job's prefix from being the start of another's.
        let scope = format!("job1/{}:{prefix}/", prefix.len());
        let fresh = Self {
            store: Arc::new(Scoped::new(store.clone(), scope.clone())),
            scope,
            number: 0,
            namespace: random_hex(),
            nodes: *nodes,
            launch: launch.clone(),
        };
        match (node_id, nodes) {
            // It meets nobody, and must not disturb a job that has the same prefix.
            (_, 1) => fresh.store.try_get(&header_key(0)).map(|_| fresh),
            (0, _) => fresh.host(store, settings, enrol),
            _ => fresh.attend(settings, deadline, enrol),
        }
    }

    /// The same attempt, reached through another handle of its store.
    pub fn through(&self, store: Arc<dyn Store>) -> Self {
        Self { store: Arc::new(Scoped::new(store, self.scope.clone())), ..self.clone() }
    }

    /// Turns a key of one of its rendezvous into the store's.
    pub fn whole_key(&self, key: &str) -> String {
        format!("{}{key}", self.scope)
    }

    pub fn liveness_prefix(&self) -> String {
        self.whole_key(&self.area("live/"))
    }

    fn area(&self, name: &str) -> String {
        format!("run/{}/{name}", self.namespace)
    }

    /// The keys that the job's own code and its plugins see.
    pub fn data(&self) -> Arc<dyn Store> {
        Arc::new(Scoped::new(self.store.clone(), self.area("data/")))
    }

    pub fn rendezvous(&self, name: &str) -> Rendezvous<'_> {
        Rendezvous { store: &*self.store, prefix: self.area(&format!("{name}/")), nodes: self.nodes }
    }

    fn with_header(&self, number: u64, header: &[u8]) -> Result<Self> {
        let header: Json = serde_json::from_slice(header).unwrap_or_default();
        let nodes = header["nodes"].as_u64().filter(|nodes| *nodes <= super::MAX_NODES as u64);
        let (Some(namespace), Some(nodes)) = (header["namespace"].as_str(), nodes) else {
            return Err(Error::store(format!("{} has a damaged record of this job", self.store.address()))
                .advise("Use another prefix."));
        };
        let launch = header["launch"].as_str().map(Into::into);
        Ok(Self { number, namespace: namespace.to_owned(), nodes: nodes as usize, launch, ..self.clone() })
    }

    fn is_of_another_launch_than(&self, other: &Self) -> bool {
        self.launch.as_ref().zip(other.launch.as_ref()).is_some_and(|(own, other)| own != other)
    }

    /// Returns whether an attempt that began is known to have no node left.
    fn is_over(&self) -> Result<bool> {
        Ok(self.rendezvous("join").is_cleared()? || self.store.try_get(&self.area(OVER))?.is_some())
    }

    /// Returns whether a later attempt has taken this one for over.
    pub fn is_replaced(&self) -> Result<bool> {
        Ok(self.newest()? > Some(self.number))
    }

    /// Waits until this earlier attempt can be followed by `next`.
    fn outwait(&self, next: &Self, store: &WithDeadline, prefix: &str) -> Result<()> {
        let (rendezvous, live) = (self.rendezvous("join"), self.liveness_prefix());
        let watch = |watched, is_moot: &dyn Fn() -> Result<bool>| {
            let Some(beats) = store.store.__built_in(store.deadline.left()) else { return Ok(Fate::Unknown) };
            match predecessor::watch(&*beats.0, &live, (watched, self.nodes), store.deadline, is_moot) {
                Ok(Fate::Alive(node)) => Err(Error::new(
                    ErrorKind::Busy,
                    format!("the prefix {} is in use in {}: node {node} of an earlier job has not left or been found dead", quoted(prefix), self.store.address()),
                )
                .advise("Give this job another prefix, or end that one. After a crash, allow more time than its heartbeat timeout.")),
                // As when a Redis user has only the commands that keys need.
                Err(error) if error.kind() == ErrorKind::Store => Ok(Fate::Unknown),
                other => other,
            }
        };
        if self.is_of_another_launch_than(next) && rendezvous.verdict()?.is_none() {
            // A third launch may clear it meanwhile, with its verdict.
            let is_gone = || Ok(self.store.try_get(&header_key(self.number))?.is_none());
            wait(&*self.store, &self.area("live/timeout/0"), ENROLMENT.min(store.deadline.left()))?;
            watch(0..1, &|| Ok(rendezvous.verdict()?.is_some() || is_gone()?))?;
            if is_gone()? {
                return Ok(());
            }
        }
        rendezvous.supersede()?;
        if rendezvous.verdict()? == Some(Verdict::Complete)
            && !self.is_over()?
            && watch(0..self.nodes, &|| self.is_over())? == Fate::Over
        {
            claim(&*self.store, &self.area(OVER), b"")?;
        }
        Ok(())
    }

    /// Does `work` while sending node 0's heartbeats, if another launch could tell by them that it should wait.
    fn showing_life<T>(&self, store: &WithDeadline, settings: &Settings, work: impl FnOnce() -> T) -> T {
        let beats =
            store.store.__built_in(Duration::ZERO).zip(settings.timing).filter(|_| self.launch.is_some());
        let (_until_done, done) = mpsc::channel::<()>();
        if let Some((beats, timing)) = beats {
            let key = format!("{}beat/0", self.liveness_prefix());
            // Counting down keeps each apart from the job's own.
            let counts = (0..u64::MAX).rev();
            let beat = move || {
                let is_due =
                    |_: &u64| done.recv_timeout(timing.timeout / 4) == Err(mpsc::RecvTimeoutError::Timeout);
                counts.take_while(is_due).for_each(|count| _ = beats.0.beat(&key, count, timing.lifetime()));
            };
            let _ = std::thread::Builder::new().name("pjrt-heartbeat".into()).spawn(beat);
        }
        work()
    }

    fn read(&self, number: u64) -> Result<Option<Self>> {
        self.store.try_get(&header_key(number))?.map(|header| self.with_header(number, &header)).transpose()
    }

    /// The numbers of the attempts, or `None` if the store cannot list.
    fn numbers(&self) -> Result<Option<Vec<u64>>> {
        let number = |key: &String| key.strip_prefix("attempt/")?.parse().ok();
        Ok(optional(|| self.store.list("attempt/"))?.map(|keys| keys.iter().filter_map(number).collect()))
    }

    /// The number of the newest attempt, if there is one.
    fn newest(&self) -> Result<Option<u64>> {
        if let Some(numbers) = self.numbers()? {
            return Ok(numbers.into_iter().max());
        }
        if self.store.try_get(&header_key(0))?.is_none() {
            return Ok(None);
        }
        // Nothing is ever deleted from such a store, so the numbers have no gaps.
        let (mut known, mut step) = (0, 1);
        while step > 0 {
            (known, step) = match self.store.try_get(&header_key(known + step))? {
                Some(_) => (known + step, step * 2),
                None => (known, step / 2),
            };
        }
        Ok(Some(known))
    }

    fn host(self, store: &WithDeadline, settings: &Settings, enrol: Enrol<'_>) -> Result<Self> {
        let mut header = json!({"namespace": self.namespace, "nodes": self.nodes});
        self.launch.iter().for_each(|launch| header["launch"] = json!(launch));
        let (header, deadline) = (header.to_string(), store.deadline);
        let mut number = self.newest()?.unwrap_or(0);
        while !claim(&*self.store, &header_key(number), header.as_bytes())? {
            if let Some(earlier) = self.read(number)? {
                earlier.outwait(&self, store, &settings.prefix)?;
            }
            // Other launches may have come and gone during the wait, and the numbers that they cleared stay unused.
            number = self.newest()?.unwrap_or(0).max(number + 1);
        }

        enrol(&self)?;
        let rendezvous = self.rendezvous("join");
        let hearing =
            if self.launch.is_none() && store.built_in().is_some() { HEARING } else { Duration::ZERO };
        let mut verdict = self.showing_life(store, settings, || rendezvous.host(deadline, hearing))?;
        if verdict == Verdict::Superseded {
            // Only this process knows that the attempt which was replaced was alive.
            let objection = "two processes joined as node 0";
            if let Some(header) = wait(&*self.store, &header_key(number + 1), deadline.left())? {
                self.with_header(number + 1, &header)?.rendezvous("join").close(objection)?;
            }
            verdict = Verdict::Refused(objection.into());
        }
        let outcome = rendezvous.explain(verdict, JOINING, deadline);
        let hosted = Self { number, ..self };
        outcome.inspect_err(|_| hosted.clear_earlier(false)).map(|()| hosted)
    }

    pub fn has_earlier(&self) -> bool {
        self.number > 0
    }

    /// After a success this may take long, so node 0 calls it only once its heartbeats have begun.
    pub fn clear_earlier(&self, succeeded: bool) {
        if let Err(error) = optional(|| self.clear_before(self.number, succeeded)) {
            tracing::warn!(%error, "earlier attempts stay in the store");
        }
    }

    /// A failed attempt spares the one before it, from which a node may yet be on its way. Any spares one
    /// that began and is not known to be over, since that may still be running.
    fn clear_before(&self, own: u64, succeeded: bool) -> Result<()> {
        let first_kept = own.saturating_sub(u64::from(!succeeded));
        for number in self.numbers()?.into_iter().flatten().filter(|number| *number < first_kept) {
            if let Some(old) = self.read(number)? {
                if old.rendezvous("join").verdict()? == Some(Verdict::Complete) && !old.is_over()? {
                    continue;
                }
                self.store.delete_prefix(&old.area(""))?;
            }
            self.store.delete(&header_key(number))?;
        }
        Ok(())
    }

    fn attend(self, settings: &Settings, deadline: Deadline, enrol: Enrol<'_>) -> Result<Self> {
        let (node, prefix, newest_on_arrival) = (settings.node_id, quoted(&settings.prefix), self.newest()?);
        let mut passed_over = None;
        for number in newest_on_arrival.unwrap_or(0).. {
            let Some(header) = wait(&*self.store, &header_key(number), deadline.left())? else { break };
            let attempt = self.with_header(number, &header)?;
            if attempt.is_of_another_launch_than(&self) {
                passed_over = Some(Verdict::Complete);
                continue;
            }
            passed_over = attempt.rendezvous("join").verdict()?;
            // One that opened after we came is ours, even if it is over before we get to it.
            if passed_over.is_some() && Some(number) == newest_on_arrival {
                continue;
            }
            if passed_over.is_none() && attempt.nodes == self.nodes {
                enrol(&attempt)?;
            }
            match attempt.take_part(node, self.nodes, passed_over.take(), deadline)? {
                // To register with no time left would only end the next attempt too.
                Verdict::Superseded | Verdict::NoHost if deadline.left().is_zero() => break,
                Verdict::Superseded | Verdict::NoHost => {}
                verdict => {
                    return attempt.rendezvous("join").explain(verdict, JOINING, deadline).map(|()| attempt);
                }
            }
        }
        // A node that is late for its own attempt cannot tell that from being early for the next.
        let history = match passed_over {
            Some(Verdict::Complete) => {
                format!(
                    "; the last attempt with the prefix {prefix} began without this process, and may still be running. If that is this job, check the ids and the count"
                )
            }
            Some(Verdict::Missing(nodes)) => format!("; the last attempt gave up waiting for {nodes}"),
            Some(Verdict::Refused(objection)) => format!("; the last attempt failed because {objection}"),
            _ => String::new(),
        };
        let outcome = self.rendezvous("join").explain(Verdict::NoHost, JOINING, deadline);
        outcome.map(|()| self).map_err(|error| error.edit(|details| details.message += &history))
    }

    /// Registers as `node` of `nodes` or objects, unless there is a verdict already.
    fn take_part(
        &self,
        node: usize,
        nodes: usize,
        verdict: Option<Verdict>,
        deadline: Deadline,
    ) -> Result<Verdict> {
        let rendezvous = self.rendezvous("join");
        let objection = if nodes != self.nodes {
            Some(format!(
                "the nodes disagree on the count: node 0 says {}, and node {node} says {nodes}",
                self.nodes
            ))
        } else {
            (verdict.is_some() || !rendezvous.register(node)?)
                .then(|| format!("two processes joined as node {node}"))
        };
        let verdict = match verdict {
            Some(verdict) => verdict,
            None => {
                objection.iter().try_for_each(|objection| rendezvous.close(objection))?;
                rendezvous.await_verdict(deadline)?
            }
        };
        Ok(match (verdict, objection) {
            // The objection came too late for node 0 to hear.
            (Verdict::Complete, Some(objection)) => Verdict::Refused(objection),
            (verdict, _) => verdict,
        })
    }

    /// Says that this node has finished. The last one to do so clears the attempt.
    ///
    /// Nodes pair off as in a knock-out: the first of a pair writes their key and is done, and the
    /// second finds it written and goes on to the next round. That is two requests for each node.
    pub fn leave(&self, node: usize) -> Result<()> {
        let (mut place, mut rivals) = (node, self.nodes);
        while rivals > 1 {
            let has_partner = (place ^ 1) < rivals;
            (place, rivals) = (place / 2, rivals.div_ceil(2));
            if has_partner && claim(&*self.store, &self.area(&format!("left/{rivals}/{place}")), b"")? {
                return Ok(());
            }
        }
        // The verdict stays, to tell the next attempt's nodes that this one is over.
        let areas = ["data/", "barrier/", "join/seat/", "join/closed", "left/", "live/"];
        optional(|| areas.iter().try_for_each(|area| self.store.delete_prefix(&self.area(area)))).map(drop)
    }
}
