//! Keeps tasks' work from the plugin until its turn, so that it can still be cancelled.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};

use parking_lot::Mutex;

use crate::buffer::copy::cores;
use crate::process::gate;
use crate::raw::dispatch::{TASKS, dispatch};
use crate::{Device, Error, ErrorKind, Result};

/// The most tasks in one lane, running or waiting.
pub(crate) const MAX_QUEUED: usize = 1024;

/// Something that tasks take turns at, in the order of their arrival.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    /// The address of a client's inventory, and a device's index in it.
    Device(usize, usize),
    Compiler,
    Downloads,
}

impl Lane {
    pub fn of(device: &Device) -> Self {
        Self::Device(std::ptr::from_ref(device.client().inventory()).addr(), device.index())
    }

    /// Returns how many tasks may run in it at once.
    fn width(self) -> usize {
        match self {
            Self::Device(..) => 1,
            Self::Compiler => cores().clamp(2, 16),
            Self::Downloads => 16,
        }
    }
}

/// Is called with its turn, or at once with the reason why it gets none.
type Work = Box<dyn FnOnce(Result<Turn>) + Send>;

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    next_ticket: 0,
    lanes: HashMap::with_hasher(BuildHasherDefault::new()),
    waiting: HashMap::with_hasher(BuildHasherDefault::new()),
});

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

struct Queue {
    next_ticket: u64,
    /// The tickets of the tasks that are running or waiting in each lane that has any.
    lanes: HashMap<Lane, BTreeSet<u64>, BuildHasherDefault<DefaultHasher>>,
    waiting: HashMap<u64, (Vec<Lane>, Work), BuildHasherDefault<DefaultHasher>>,
}

impl Queue {
    fn front(&self, lane: Lane) -> impl Iterator<Item = u64> {
        self.lanes.get(&lane).into_iter().flatten().copied().take(lane.width())
    }

    fn start_if_due(&mut self, ticket: u64) {
        let is_due = |lanes: &[Lane]| lanes.iter().all(|lane| self.front(*lane).any(|first| first == ticket));
        if self.waiting.get(&ticket).is_some_and(|(lanes, _)| is_due(lanes))
            && let Some((lanes, work)) = self.waiting.remove(&ticket)
        {
            TASKS.run(move || holding_up_tasks(|| work(Ok(Turn { ticket, lanes }))));
        }
    }

    fn leave(&mut self, ticket: u64, lanes: &[Lane]) {
        for lane in lanes {
            if self.lanes.get_mut(lane).is_some_and(|tickets| tickets.remove(&ticket) && tickets.is_empty()) {
                self.lanes.remove(lane);
            }
        }
        let next: Vec<u64> = lanes.iter().flat_map(|lane| self.front(*lane)).collect();
        next.into_iter().for_each(|ticket| self.start_if_due(ticket));
    }
}

/// A running task's place in its lanes. Dropping it lets the next tasks start.
pub(crate) struct Turn {
    ticket: u64,
    lanes: Vec<Lane>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        QUEUE.lock().leave(self.ticket, &self.lanes);
    }
}

/// Returns the work's ticket, unless it was refused.
pub(crate) fn push(lanes: Vec<Lane>, work: Work) -> Option<u64> {
    if let Err(error) = gate::refuse_if_forked() {
        work(Err(error));
        return None;
    }
    let mut queue = QUEUE.lock();
    if lanes.iter().any(|lane| queue.lanes.get(lane).is_some_and(|tickets| tickets.len() >= MAX_QUEUED)) {
        drop(queue);
        work(Err(queue_is_full()));
        return None;
    }
    let ticket = queue.next_ticket;
    queue.next_ticket += 1;
    for lane in &lanes {
        queue.lanes.entry(*lane).or_default().insert(ticket);
    }
    queue.waiting.insert(ticket, (lanes, work));
    queue.start_if_due(ticket);
    Some(ticket)
}

/// Does nothing if the work has started.
pub(super) fn cancel(ticket: u64) {
    // A forked child may have inherited the lock.
    if gate::is_forked() {
        return;
    }
    let mut queue = QUEUE.lock();
    if let Some((lanes, work)) = queue.waiting.remove(&ticket) {
        queue.leave(ticket, &lanes);
        drop(queue);
        // It may hold the last handle of a client, whose destructor waits for its runs.
        dispatch(|| drop(work));
    }
}

pub(crate) fn queue_is_full() -> Error {
    Error::new(ErrorKind::Busy, format!("{MAX_QUEUED} tasks are queued already"))
        .advise("Await or drop some of them first, or turn the request away.")
}

/// Runs code that tasks may be waiting for, and which therefore must not wait for one.
pub(crate) fn holding_up_tasks<T>(code: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_INSIDE.set(self.0);
        }
    }
    let _outer = Restore(IS_INSIDE.replace(true));
    code()
}

pub(super) fn refuse_inside_a_task() -> Result<()> {
    if IS_INSIDE.get() {
        return Err(Error::new(
            ErrorKind::Busy,
            "cannot wait for a task here, since it may be waiting for this code",
        )
        .advise("Make the blocking call here, such as run or compile."));
    }
    Ok(())
}
