//! Finds out whether an earlier attempt with the same prefix still has a live node.

use std::time::Duration;

use super::monitor::{HeartbeatTiming, Stopwatch};
use super::ring::Neighbour;
use crate::Result;
use crate::kv::deadline::Deadline;
use crate::kv::heartbeats::Heartbeats;

/// How long a live node may need to renew a heartbeat that an outage has let expire, besides two intervals.
const RECONNECTION: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    /// Each of the nodes has left or died.
    Over,
    /// One that has not left sends no heartbeats, and the others have gone.
    Unknown,
    /// This node was not known to be gone when the time ran out.
    Alive(usize),
}

/// Watches some of an attempt's nodes until none is alive. `prefix` is its whole `live/`, and `nodes` its count.
///
/// `is_moot` may end the watch early, with `Unknown`.
pub(super) fn watch(
    store: &dyn Heartbeats,
    prefix: &str,
    (watched, nodes): (std::ops::Range<usize>, usize),
    deadline: Deadline,
    is_moot: &dyn Fn() -> Result<bool>,
) -> Result<Fate> {
    let key = |name: &str, node: usize| format!("{prefix}{name}/{node}");
    let has_left = |node| Ok::<_, crate::Error>(store.try_get(&key("left", node))?.is_some());
    // The job itself may have found one dead already.
    let failure =
        store.try_get(&format!("{prefix}failure"))?.and_then(|json| serde_json::from_slice(&json).ok());
    let failure = failure.as_ref().and_then(super::JobFailure::decode);
    let (mut remaining, mut fate) = (Vec::new(), Fate::Over);
    for node in watched {
        match Neighbour::read(store, &key("timeout", node), nodes)? {
            Some(neighbour) => remaining.push((node, neighbour)),
            None if has_left(node)? => {}
            None => fate = Fate::Unknown,
        }
    }
    let timing = HeartbeatTiming::new(HeartbeatTiming::LONGEST_TIMEOUT, nodes);
    let interval =
        remaining.iter().map(|(_, each)| each.timing.interval).fold(timing.interval, Duration::min);
    let mut stopwatch = Stopwatch::start(HeartbeatTiming { interval, ..timing });
    loop {
        let (step, mut alive) = (stopwatch.step(), Vec::new());
        for (node, mut neighbour) in remaining {
            let heartbeat = store.heartbeat(&key("beat", node))?;
            let is_first_look = neighbour.silence.is_zero() && neighbour.last.is_none();
            if heartbeat.is_none() && is_first_look {
                // It has been silent for its whole lifetime, by the server's clock.
                let grace = RECONNECTION + 2 * neighbour.timing.interval;
                neighbour.silence = neighbour.timing.lifetime().saturating_sub(grace);
            }
            let before = neighbour.last;
            let has_died = neighbour.observe(heartbeat, step)
                || failure == Some(super::JobFailure::NodeDied(node))
                    && (heartbeat.is_none() || before == heartbeat);
            if !(has_died || heartbeat.is_none() && has_left(node)?) {
                alive.push((node, neighbour));
            }
        }
        remaining = alive;
        match remaining.first() {
            None => return Ok(fate),
            Some(_) if is_moot()? => return Ok(Fate::Unknown),
            Some((node, _)) if deadline.left().is_zero() => return Ok(Fate::Alive(*node)),
            Some(_) => std::thread::sleep(interval.min(deadline.left())),
        }
    }
}
