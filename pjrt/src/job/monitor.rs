//! The threads that keep a node's [`Health`] up to date.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::health::{Health, Stage, no_thread};
use crate::Result;
use crate::kv::deadline::Deadline;
use crate::kv::owner::Owner;

/// How long leaving waits for the store. What is not cleared by then, the next attempt clears.
pub(super) const LEAVING_TIME: Duration = Duration::from_secs(3);

/// The times that follow from a heartbeat timeout.
#[derive(Clone, Copy)]
pub(super) struct HeartbeatTiming {
    pub timeout: Duration,
    /// Between heartbeats. It grows with the job, to spare the store.
    pub interval: Duration,
}

impl HeartbeatTiming {
    pub const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
    pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

    pub fn new(timeout: Duration, nodes: usize) -> Self {
        let interval = Duration::from_millis(500 + 2 * nodes as u64).min(timeout / 10);
        Self { timeout, interval }
    }

    /// The silence that means a failure. A pause may begin just before a heartbeat is due, and that takes time to arrive.
    pub fn lifetime(self) -> Duration {
        self.timeout + 2 * self.interval
    }
}

/// Measures time in steps, and leaves out most of a long one: then this process, or the store, stood still.
pub(super) struct Stopwatch {
    last: Instant,
    longest_step: Duration,
}

impl Stopwatch {
    pub fn start(timing: HeartbeatTiming) -> Self {
        Self { last: Instant::now(), longest_step: 2 * timing.interval }
    }

    pub fn step(&mut self) -> Duration {
        std::mem::replace(&mut self.last, Instant::now()).elapsed().min(self.longest_step)
    }
}

/// One kind of store's way to notice failures.
pub(super) trait FailureDetector: Send + 'static {
    /// Sends a heartbeat, and records what the store knows of the other nodes.
    fn round(&mut self, health: &Health) -> Result<()>;

    /// Tells the other nodes that this one has left.
    fn leave(&mut self, _health: &Health) -> Result<()> {
        Ok(())
    }
}

/// Runs until [`stop`].
pub(super) fn start(
    health: &Arc<Health>,
    timing: HeartbeatTiming,
    detector: impl FailureDetector,
) -> Result<()> {
    health.update(|state| state.stage = Stage::Watched);
    let thread = |name: &str| std::thread::Builder::new().name(name.into());
    let [for_clock, for_rounds] = [health.clone(), health.clone()];
    (thread("pjrt-outage").spawn(move || time_outages(&for_clock, timing)))
        .and_then(|_| thread("pjrt-heartbeat").spawn(move || make_rounds(&for_rounds, timing, detector)))
        .map_err(no_thread)
        .inspect_err(|_| health.update(|state| state.stage = Stage::Unwatched))?;
    stop_at_exit(health);
    Ok(())
}

/// Waits until the other nodes have been told.
pub(super) fn stop(health: &Health, deadline: Deadline) {
    health.update(|state| {
        if state.stage == Stage::Watched {
            state.stage = Stage::Leaving;
        }
    });
    health.wait(deadline, |state| state.stage == Stage::Unwatched);
}

fn make_rounds(health: &Health, timing: HeartbeatTiming, mut detector: impl FailureDetector) {
    let mut next = Deadline::after(timing.interval);
    while !health.wait(next, |state| state.stage != Stage::Watched) {
        next = Deadline::after(timing.interval);
        let outcome = detector.round(health);
        health.update(|state| match outcome {
            Ok(()) => (state.outage, state.outage_cause, state.is_unreachable) = Default::default(),
            Err(error) => state.outage_cause = Some(error.full_message().into()),
        });
    }
    // Through an outage too, for as long as the process lasts: the others would take silence for a death.
    let patience = Deadline::after(timing.lifetime());
    while let Err(error) = detector.leave(health) {
        if error.kind() != crate::ErrorKind::Unreachable || patience.left().is_zero() {
            tracing::warn!(%error, "the other nodes were not told that this one has left");
            break;
        }
        std::thread::sleep(timing.interval);
    }
    health.update(|state| state.stage = Stage::Unwatched);
}

/// Apart from the rounds, which a hung mount can hold up for good.
fn time_outages(health: &Health, timing: HeartbeatTiming) {
    let mut stopwatch = Stopwatch::start(timing);
    while !health.wait(Deadline::after(timing.interval), |state| state.stage != Stage::Watched) {
        health.update(|state| {
            state.outage += stopwatch.step();
            // The first step may be from before the last answer.
            state.is_unreachable = state.outage > timing.lifetime() + timing.interval;
            state.alarms += u64::from(state.is_unreachable);
        });
    }
}

/// A job in a static, or one that `std::process::exit` passes over, is never dropped. Its node has not died.
fn stop_at_exit(health: &Arc<Health>) {
    static RUNNING: Mutex<Vec<(Owner, Weak<Health>)>> = Mutex::new(Vec::new());

    crate::process::set_exit_hook(|status| {
        // A forked child may have inherited the lock.
        let Some(running) = RUNNING.try_lock() else { return };
        let deadline = Deadline::after(LEAVING_TIME);
        let own = running.iter().filter(|(owner, _)| owner.is_this_process());
        for health in own.filter_map(|(_, health)| health.upgrade()) {
            health.update(|state| state.is_leaving_in_error |= status != 0);
            stop(&health, deadline);
        }
    });
    let Some(mut running) = RUNNING.try_lock_for(LEAVING_TIME) else { return };
    running.retain(|(_, health)| health.strong_count() > 0);
    running.push((Owner::this_process(), Arc::downgrade(health)));
}
