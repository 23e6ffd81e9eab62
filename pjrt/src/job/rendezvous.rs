//! Brings all nodes together once, using only write-once keys and blocking gets.
//!
//! Each node but 0 writes its `seat/ID`. Node 0 waits for the seats in turn and then writes the
//! `verdict`, which the others wait for: three requests for each node, and no polling.
//!
//! A node that gives up or has an objection writes it to `closed`, and fills the empty seats with a
//! marker. That wakes node 0, which then knows who never came and tells everybody. If node 0 stays
//! silent, that node writes the verdict itself, so that all nodes come away with the same one.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::JobFailure;
use crate::error::none_if;
use crate::kv::Store;
use crate::kv::deadline::Deadline;
use crate::progress::Phase;
use crate::{Error, ErrorKind, Result};

const PRESENT: &[u8] = b"present";
const ABSENT: &[u8] = b"absent";
const TIMED_OUT: &str = "timed out";
/// How long a node that has given up waits for node 0 to say who was missing, before the time that
/// node 0 needs to read the seats.
const GRACE: Duration = Duration::from_secs(1);
const GRACE_PER_NODE: Duration = Duration::from_millis(2);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Complete,
    /// These nodes had not come when somebody's time ran out, as in "2, 5-7".
    Missing(String),
    /// A node objected, in these words.
    Refused(String),
    /// A later node 0 has opened another rendezvous.
    Superseded,
    /// Node 0 did not answer.
    NoHost,
    /// A node died or left.
    Failed(JobFailure),
}

impl Verdict {
    fn encode(&self) -> Vec<u8> {
        let json = match self {
            Self::Complete => json!({"complete": true}),
            Self::Missing(nodes) => json!({"missing": nodes}),
            Self::Refused(objection) => json!({"refused": objection}),
            Self::NoHost => json!({"no_host": true}),
            Self::Failed(failure) => failure.encode(),
            Self::Superseded => json!({}),
        };
        json.to_string().into_bytes()
    }

    fn decode(bytes: &[u8]) -> Self {
        let json: Json = serde_json::from_slice(bytes).unwrap_or_default();
        if let Some(failure) = JobFailure::decode(&json) {
            return Self::Failed(failure);
        }
        match (json["missing"].as_str(), json["refused"].as_str()) {
            (Some(nodes), _) => Self::Missing(nodes.to_owned()),
            (_, Some(objection)) => Self::Refused(objection.to_owned()),
            _ if json["complete"] == true => Self::Complete,
            _ if json["no_host"] == true => Self::NoHost,
            _ => Self::Superseded,
        }
    }
}

/// Writes a key, and says whether this call was the one that did.
pub(super) fn claim(store: &dyn Store, key: &str, value: &[u8]) -> Result<bool> {
    Ok(none_if(ErrorKind::AlreadyExists, || store.put(key, value))?.is_some())
}

/// Waits for a key, and gives `None` if it does not come.
pub(super) fn wait(store: &dyn Store, key: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
    none_if(ErrorKind::TimedOut, || store.get(key, timeout))
}

pub(super) struct Rendezvous<'a> {
    pub store: &'a dyn Store,
    /// Ends with a slash.
    pub prefix: String,
    pub nodes: usize,
}

impl Rendezvous<'_> {
    fn key(&self, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.prefix)
    }

    fn seat(&self, node: usize) -> String {
        self.key(format_args!("seat/{node}"))
    }

    /// The key and the value that [`register`](Self::register) writes.
    pub fn arrival_entry(&self, node: usize) -> (String, Vec<u8>) {
        (self.seat(node), PRESENT.into())
    }

    pub fn verdict_entry(&self, verdict: &Verdict) -> (String, Vec<u8>) {
        (self.key("verdict"), verdict.encode())
    }

    /// `None` until the rendezvous is over.
    pub fn verdict(&self) -> Result<Option<Verdict>> {
        Ok(self.store.try_get(&self.key("verdict"))?.map(|bytes| Verdict::decode(&bytes)))
    }

    /// Proposes a verdict, and returns the one that stands.
    pub fn propose(&self, verdict: &Verdict) -> Result<Verdict> {
        match claim(self.store, &self.key("verdict"), &verdict.encode())? {
            true => Ok(verdict.clone()),
            false => Ok(self.verdict()?.unwrap_or(Verdict::Superseded)),
        }
    }

    /// Returns whether the seats are gone, as they are once all nodes have left.
    pub fn is_cleared(&self) -> Result<bool> {
        Ok(self.store.try_get(&self.seat(1))?.is_none())
    }

    /// Node 0's part. Once all have come, objections are heard for `hearing` longer.
    pub fn host(&self, deadline: Deadline, hearing: Duration) -> Result<Verdict> {
        let mut missing = Vec::new();
        for node in 1..self.nodes {
            let mut seat = wait(self.store, &self.seat(node), deadline.left())?;
            if seat.is_none() {
                Phase::FindingMissingNodes.begin();
                self.close(TIMED_OUT)?;
                seat = self.store.try_get(&self.seat(node))?;
            }
            if seat.as_deref() != Some(PRESENT) {
                missing.push(node);
            }
        }
        if missing.is_empty() {
            std::thread::sleep(hearing.min(deadline.left()));
        }
        // Writing it shuts out any later objection, which would otherwise go unheard.
        let objection = match claim(self.store, &self.key("closed"), TIMED_OUT.as_bytes())? {
            true => None,
            false => self.store.try_get(&self.key("closed"))?.filter(|reason| reason != TIMED_OUT.as_bytes()),
        };
        let verdict = match objection {
            Some(objection) => Verdict::Refused(String::from_utf8_lossy(&objection).into_owned()),
            None if missing.is_empty() => Verdict::Complete,
            None => Verdict::Missing(ranges(&missing)),
        };
        Ok(match self.propose(&verdict)? {
            // Both are failures, and ours says more.
            Verdict::NoHost if verdict != Verdict::Complete => verdict,
            standing => standing,
        })
    }

    /// Records this node's arrival in its `seat` key, unless another process has.
    pub fn register(&self, node: usize) -> Result<bool> {
        claim(self.store, &self.seat(node), PRESENT)
    }

    /// The part of any other node, once it has registered or objected.
    pub fn await_verdict(&self, deadline: Deadline) -> Result<Verdict> {
        let mut verdict = wait(self.store, &self.key("verdict"), deadline.left())?;
        if verdict.is_none() {
            Phase::FindingMissingNodes.begin();
            self.close(TIMED_OUT)?;
            verdict = wait(self.store, &self.key("verdict"), GRACE + GRACE_PER_NODE * self.nodes as u32)?;
        }
        verdict.map_or_else(|| self.propose(&Verdict::NoHost), |bytes| Ok(Verdict::decode(&bytes)))
    }

    /// Ends the rendezvous early. Only the first node to do so fills the seats.
    pub fn close(&self, reason: &str) -> Result<()> {
        if claim(self.store, &self.key("closed"), reason.as_bytes())? {
            (1..self.nodes).try_for_each(|node| claim(self.store, &self.seat(node), ABSENT).map(drop))?;
        }
        Ok(())
    }

    /// Sends whoever still waits here on to the next rendezvous.
    pub fn supersede(&self) -> Result<()> {
        if claim(self.store, &self.key("verdict"), &Verdict::Superseded.encode())? {
            self.close("superseded")?;
        }
        Ok(())
    }

    /// `occasion` completes "timed out …", as in "joining the job".
    pub fn explain(&self, verdict: Verdict, occasion: &str, deadline: Deadline) -> Result<()> {
        let place = format!("{occasion} through {}", self.store.address());
        let absence = match verdict {
            Verdict::Complete => return Ok(()),
            Verdict::Refused(objection) => {
                return Err(Error::invalid(format!("failed {place}: {objection}")).advise(
                    "Give each process its own id and the same count. Jobs that share a store need different prefixes.",
                ));
            }
            Verdict::Failed(failure) => {
                return Err(Error::new(ErrorKind::NodeFailed, format!("{failure} {place}")));
            }
            Verdict::Missing(nodes) => {
                format!("node{} {nodes}", if nodes.contains([',', '-']) { "s" } else { "" })
            }
            Verdict::NoHost | Verdict::Superseded => "node 0, which keeps the roll,".to_owned(),
        };
        let waited = deadline.allowed - deadline.left();
        Err(Error::new(ErrorKind::TimedOut, format!("timed out after {waited:.1?} {place}: of {} nodes, {absence} never arrived", self.nodes))
            .advise("Check that all were started, each with its own id and the same store and prefix, or allow more time."))
    }
}

/// Writes ascending numbers as in "2, 5-7". Short runs are spelt out, to be easy to search for.
fn ranges(numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, _, _, _, _, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(", ")
}
