//! A job that keeps track of its members with keys of its own, in any [`Store`].

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::attempt::Attempt;
use super::health::Health;
use super::journal::Journal;
use super::monitor::{self, HeartbeatTiming};
use super::rendezvous::{Rendezvous, Verdict};
use super::ring::Ring;
use super::watched::{Purpose, Watched};
use super::{Coordinator, Settings};
use crate::kv::Store;
use crate::kv::deadline::Deadline;
use crate::kv::owner::Owner;
use crate::kv::with_deadline::WithDeadline;
use crate::{ErrorKind, Result};

pub(super) struct StoreCoordinator {
    attempt: Attempt,
    /// The same attempt, with calls that a failure of the job ends.
    barriers: Attempt,
    node_id: usize,
    health: Arc<Health>,
    journal: Arc<Journal>,
}

impl StoreCoordinator {
    pub fn join(store: Arc<dyn Store>, settings: &Settings, deadline: Deadline) -> Result<Self> {
        let Settings { node_id, nodes, .. } = *settings;
        let bounded = Arc::new(WithDeadline { store: store.clone(), deadline });
        let mut enrolled: Option<HeartbeatTiming> = None;
        let mut enrol = |attempt: &Attempt| {
            let Some((store, timing)) = bounded.built_in().zip(settings.timing) else { return Ok(()) };
            enrolled = match Ring::enrol(&*store, &attempt.liveness_prefix(), node_id, timing) {
                Ok(()) => Some(timing),
                // As when a Redis user has only the commands that keys need.
                Err(error) if error.kind() == ErrorKind::Store => {
                    tracing::warn!(%error, "this node can send no heartbeats, and will notice no failure");
                    None
                }
                Err(error) => return Err(error),
            };
            Ok(())
        };
        let attempt = Attempt::join(&bounded, settings, &mut enrol)?;
        let attempt = attempt.through(store.clone());

        let (health, journal) = (Health::new(node_id, store.address()), Arc::<Journal>::default());
        let mut barriers = attempt.clone();
        // With no time to spare, a round soon turns from a member of etcd that hangs to the next.
        if let Some((timing, impatient)) = enrolled.zip(store.__built_in(Duration::ZERO)) {
            let mut ring = Ring::new(impatient.0, &attempt, (node_id, nodes), timing, journal.clone());
            // A failure is made up for in the first round.
            let _ = ring.load_neighbour();
            monitor::start(&health, timing, ring)?;
            barriers = attempt.through(Arc::new(Watched {
                store,
                health: health.clone(),
                purpose: Purpose::Barriers,
                owner: Owner::this_process(),
            }));
        }
        if node_id == 0 && attempt.has_earlier() {
            let attempt = attempt.clone();
            wait_on_thread("pjrt-clear", deadline, move || attempt.clear_earlier(true));
        }
        Ok(Self { attempt, barriers, node_id, health, journal })
    }

    fn note(&self, (key, value): (String, Vec<u8>)) {
        self.journal.note(self.attempt.whole_key(&key), value);
    }

    fn attend(&self, rendezvous: &Rendezvous<'_>, deadline: Deadline) -> Result<Verdict> {
        if self.node_id == 0 {
            return rendezvous.host(deadline, Duration::ZERO);
        }
        if rendezvous.register(self.node_id)? {
            self.note(rendezvous.arrival_entry(self.node_id));
        }
        rendezvous.await_verdict(deadline)
    }
}

impl Coordinator for StoreCoordinator {
    fn health(&self) -> &Arc<Health> {
        &self.health
    }

    fn store(&self) -> Arc<dyn Store> {
        self.attempt.data()
    }

    fn barrier(&self, name: &str, round: u64, timeout: Duration) -> Result<Result<()>> {
        let deadline = Deadline::after(timeout);
        let rendezvous = self.barriers.rendezvous(&format!("barrier/{round}/{}:{name}", name.len()));
        let attended = self.attend(&rendezvous, deadline);
        let verdict = match (attended, self.health.read(|state| Purpose::Barriers.obstacle(state))) {
            // Node 0 may be about to pass it, so this too is only a proposal.
            (Err(error), Some(failure)) if error.kind() == ErrorKind::NodeFailed => {
                rendezvous.propose(&Verdict::Failed(failure))?
            }
            (attended, _) => attended?,
        };
        self.note(rendezvous.verdict_entry(&verdict));
        Ok(match verdict {
            Verdict::Failed(failure) => Err(super::barrier_failed(&self.health, name, failure)),
            verdict => rendezvous.explain(verdict, &format!("at the barrier {name:?}"), deadline),
        })
    }

    fn leave(&self) {
        let deadline = Deadline::after(monitor::LEAVING_TIME);
        monitor::stop(&self.health, deadline);
        let (attempt, node_id) = (self.attempt.clone(), self.node_id);
        wait_on_thread("pjrt-leave", deadline, move || drop(attempt.leave(node_id)));
    }
}

/// Waits for housekeeping until the deadline, after which it goes on in the background.
fn wait_on_thread(name: &str, deadline: Deadline, work: impl FnOnce() + Send + 'static) {
    let (done, finished) = mpsc::channel::<()>();
    let work = move || {
        work();
        drop(done);
    };
    if std::thread::Builder::new().name(name.into()).spawn(work).is_ok() {
        let _ = finished.recv_timeout(deadline.left());
    }
}
