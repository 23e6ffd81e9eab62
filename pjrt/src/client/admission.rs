//! Decides when a run may reach a plugin whose devices share one pool of threads.
//!
//! XLA's CPU client lets each device have 32 runs, and runs them on a pool with one thread for each device
//! or core. Its one-device runs go in order on each device, and its runs on several devices go in order
//! among themselves. Two things then keep a collective from its threads for ever:
//!
//! - A run on several devices waits for a full device on a thread of the pool. So every run waits here
//!   instead, on its caller's thread, until each of its devices has room.
//! - A long run has one of the threads. So a collective waits until enough of them are free.
//!
//! A run that needs a promised buffer takes no thread, and holds up the later runs of its device. Nothing
//! waits for such a device unless it is full, since the caller may be the one to fulfil the promise.
//!
//! Later runs wait behind a waiting one, or a stream of them could keep it waiting for ever. But a run that it
//! waits for may need one of those, as a handler needs the thread that prepares its batches. So after a time, it
//! lets runs on idle devices pass until the runs then in flight have ended. That time grows until it has its turn.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use once_cell::race::OnceNonZeroUsize;
use parking_lot::{Condvar, Mutex};

use crate::backend::RUNS_PER_DEVICE;
use crate::plugin::interpose::reservation::Reservation;
use crate::{Device, Error, ErrorKind, Result};

/// How long a waiting run keeps later ones behind it at first. Each further time is four times as long.
const FIRST_PRECEDENCE: Duration = Duration::from_millis(10);

// A whole word, since copying a `Launch` with a byte in it stalls the processor.
#[repr(usize)]
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunKind {
    OneDevice,
    /// On several devices, which do not wait for each other.
    Parallel,
    /// On several devices, which must all have a thread at once.
    Collective,
}

/// Counts the devices' parts of a client's runs that outlast their calls, in the order in which those calls return.
pub(crate) type RunNumber = NonZeroU64;

/// One client's runs in flight.
pub(crate) struct Admission {
    /// For each device, the runs that are being launched or have not ended.
    occupancy: Box<[Occupancy]>,
    /// Whether a caller is waiting, or a collective is being launched. Until then, a one-device run takes no lock.
    is_contended: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
    /// What the environment asked of the pool's size, in place of the number of cores.
    requested_threads: Option<usize>,
    cores: OnceNonZeroUsize,
}

/// One device's count of runs. It has its own cache line, so that threads on different devices do not slow each other.
#[derive(Default)]
#[repr(align(128))]
struct Occupancy(AtomicU32);

struct State {
    queues: Vec<Queue>,
    /// In the order of arrival.
    waiters: VecDeque<Waiter>,
    next_ticket: u64,
    next_number: RunNumber,
    is_launching_collective: bool,
    /// Whether a run's devices have been given up for waiting at a collective. They keep the plugin's threads.
    is_stranded: bool,
}

/// The runs that the plugin has queued for one device.
#[derive(Default)]
struct Queue {
    /// How many one-device runs have been queued, and how many of those have ended.
    queued: u64,
    ended: u64,
    /// The launches and slots of runs on several devices.
    shared_runs: u32,
    shared_runs_ended: u64,
    holds: Vec<Hold>,
    /// The numbers of the slots, in order.
    in_flight: VecDeque<RunNumber>,
}

/// An argument of a one-device run that may be waiting for a promise.
struct Hold {
    /// The value of [`Queue::ended`] at which its run is the next.
    turn: u64,
    is_ready: Box<dyn Fn() -> bool + Send>,
}

struct Waiter {
    ticket: u64,
    devices: Vec<usize>,
    kind: RunKind,
    /// While it lets later runs pass, each queue's [`Queue::end`] when that began.
    yields_until: Option<Vec<[u64; 2]>>,
}

impl Queue {
    /// Returns how many runs, on one device and on several, will have ended once those in flight have.
    fn end(&self) -> [u64; 2] {
        [self.queued, self.shared_runs_ended + u64::from(self.shared_runs)]
    }

    /// Whether a run from before `end` is under way.
    fn is_short_of(&self, end: &[u64; 2]) -> bool {
        (self.ended < end[0] && !self.is_held()) || self.shared_runs_ended < end[1]
    }

    fn has_run_up_to(&self, last: RunNumber) -> bool {
        self.in_flight.front().is_some_and(|first| *first <= last)
    }

    fn end_shared_run(&mut self) {
        (self.shared_runs, self.shared_runs_ended) = (self.shared_runs - 1, self.shared_runs_ended + 1);
    }

    /// Returns whether the queue's next run may be waiting for a promise.
    fn is_held(&self) -> bool {
        self.holds.iter().any(|hold| hold.turn <= self.ended && !(hold.is_ready)())
    }

    /// Whether a one-device run has a thread, or will have one with no help from the host.
    fn is_running(&self) -> bool {
        self.queued > self.ended && !self.is_held()
    }
}

impl State {
    fn is_yielding(&self, waiter: &Waiter) -> bool {
        let mut ends = waiter.yields_until.iter().flatten().zip(&self.queues);
        ends.any(|(end, queue)| queue.is_short_of(end))
    }
}

impl Admission {
    pub fn new(devices: usize, requested_threads: Option<usize>) -> Arc<Self> {
        let queue =
            |_| Queue { in_flight: VecDeque::with_capacity(RUNS_PER_DEVICE as usize), ..Queue::default() };
        let queues = (0..devices).map(queue).collect();
        Arc::new(Self {
            occupancy: (0..devices).map(|_| Occupancy::default()).collect(),
            is_contended: false.into(),
            state: Mutex::new(State {
                queues,
                waiters: VecDeque::new(),
                next_ticket: 0,
                next_number: RunNumber::MIN,
                is_launching_collective: false,
                is_stranded: false,
            }),
            changed: Condvar::new(),
            requested_threads,
            cores: OnceNonZeroUsize::new(),
        })
    }

    /// Returns whether a run with this number, or an earlier one, has yet to end on a device.
    pub fn has_run_up_to(&self, device: &Device, last: RunNumber) -> bool {
        self.state.lock().queues[device.index()].has_run_up_to(last)
    }

    /// Refuses all runs until those on several devices have ended, which may be never.
    pub fn strand(&self) {
        self.update(|state| state.is_stranded = true);
    }

    pub fn refuse_if_stranded(&self) -> Result<()> {
        if self.state.lock().is_stranded { Err(stranded()) } else { Ok(()) }
    }

    #[inline(always)]
    fn try_occupy(&self, device: &Occupancy) -> bool {
        // Counting before looking means that a waiter either sees this run, or is seen by it.
        let earlier = device.0.fetch_add(1, SeqCst);
        let is_free = earlier < RUNS_PER_DEVICE && !self.is_contended.load(SeqCst);
        if !is_free {
            self.vacate(device);
        }
        is_free
    }

    #[inline(always)]
    fn vacate(&self, device: &Occupancy) {
        device.0.fetch_sub(1, SeqCst);
        if self.is_contended.load(SeqCst) {
            self.update(|_| ());
        }
    }

    /// Occupies the devices, and returns whether some of their runs up to `drain` have not ended.
    #[cold]
    fn wait_for_turn(&self, devices: &[Device], kind: RunKind, drain: Option<RunNumber>) -> Result<bool> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.waiters.push_back(Waiter {
            ticket,
            devices: devices.iter().map(Device::index).collect(),
            kind,
            yields_until: None,
        });
        self.is_contended.store(true, SeqCst);
        let (mut precedence, mut yields_at) = (FIRST_PRECEDENCE, Instant::now() + FIRST_PRECEDENCE);
        let waiter = loop {
            let place = state.waiters.partition_point(|waiter| waiter.ticket < ticket);
            if state.is_stranded {
                state.waiters.remove(place);
                return Err(stranded());
            }
            if self.may_start(&state, place, drain) {
                break state.waiters.remove(place).expect("only this thread removes its waiter");
            }
            if state.is_yielding(&state.waiters[place]) {
                self.changed.wait(&mut state);
            } else if state.waiters[place].yields_until.take().is_some() {
                precedence *= 4;
                yields_at = Instant::now() + precedence;
            } else if Instant::now() < yields_at {
                self.changed.wait_until(&mut state, yields_at);
            } else {
                state.waiters[place].yields_until = Some(state.queues.iter().map(Queue::end).collect());
                self.changed.notify_all();
            }
        };
        for device in &waiter.devices {
            self.occupancy[*device].0.fetch_add(1, SeqCst);
            state.queues[*device].shared_runs += u32::from(kind != RunKind::OneDevice);
        }
        state.is_launching_collective = kind == RunKind::Collective;
        self.publish(&state);
        Ok(drain.is_some_and(|last| {
            waiter.devices.iter().any(|device| state.queues[*device].has_run_up_to(last))
        }))
    }

    fn may_start(&self, state: &State, place: usize, drain: Option<RunNumber>) -> bool {
        let own = &state.waiters[place];
        let is_full = |device: &usize| self.occupancy[*device].0.load(SeqCst) >= RUNS_PER_DEVICE;
        let is_idle = |device: &usize| state.queues[*device].queued == state.queues[*device].ended;
        let goes_first = |earlier: &Waiter| {
            let competes = earlier.kind == RunKind::Collective
                || earlier.devices.iter().any(|device| own.devices.contains(device));
            let needs_promise = |device: &usize| is_full(device) && state.queues[*device].is_held();
            competes
                && !earlier.devices.iter().any(needs_promise)
                && !(own.devices.iter().all(is_idle) && state.is_yielding(earlier))
        };
        let is_draining = |device: &usize| {
            let queue = &state.queues[*device];
            drain.is_some_and(|last| queue.has_run_up_to(last))
                && (queue.shared_runs > 0 || queue.is_running())
        };
        let has_threads = || {
            let running = state.queues.iter().filter(|queue| queue.is_running()).count();
            state.queues.iter().all(|queue| queue.shared_runs == 0)
                && (running == 0 || running + own.devices.len() <= self.threads())
        };
        let must_wait = state.is_launching_collective
            || own.devices.iter().any(is_full)
            || state.waiters.iter().take(place).any(goes_first)
            || own.devices.iter().any(is_draining)
            || (own.kind == RunKind::Collective && !has_threads());
        !must_wait
    }

    /// At most the size of the plugin's pool: unlike XLA, the standard library also heeds a container's quota.
    fn threads(&self) -> usize {
        let count = || std::thread::available_parallelism().unwrap_or(std::num::NonZeroUsize::MIN);
        self.requested_threads
            .unwrap_or_else(|| self.cores.get_or_init(count).get())
            .max(self.occupancy.len())
    }

    /// Call after each change to `state`, with its lock held.
    fn publish(&self, state: &State) {
        self.is_contended
            .store(state.is_launching_collective || state.is_stranded || !state.waiters.is_empty(), SeqCst);
        self.changed.notify_all();
    }

    #[inline(never)]
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.is_stranded = state.is_stranded && state.queues.iter().any(|queue| queue.shared_runs > 0);
        self.publish(&state);
    }
}

fn stranded() -> Error {
    Error::new(
        ErrorKind::Busy,
        "a handler's failure has left devices of this client stranded at a collective",
    )
    .advise("Make a new client. The warning from compiling that program says how to prevent this.")
}

/// Permission to give one run to the plugin. Drop it once the plugin's call has returned, and each device
/// whose part has not ended has a [`Slot`].
pub(crate) struct Launch<'a> {
    admission: &'a Arc<Admission>,
    devices: &'a [Device],
    /// The first device's occupancy, so that a one-device run looks it up only once.
    occupancy: &'a Occupancy,
    kind: RunKind,
}

impl<'a> Launch<'a> {
    /// Blocks until the run may be given to the plugin. It also waits for the devices' runs up to
    /// `drain`, and sets `has_earlier_runs` if some have not ended because they wait for a promise.
    #[inline(always)]
    pub fn admit(
        admission: Option<&'a Arc<Admission>>,
        devices: &'a [Device],
        kind: RunKind,
        drain: Option<RunNumber>,
        has_earlier_runs: &mut bool,
    ) -> Result<Option<Self>> {
        let Some(admission) = admission else { return Ok(None) };
        let occupancy = &admission.occupancy[devices[0].index()];
        if !(kind == RunKind::OneDevice && drain.is_none() && admission.try_occupy(occupancy)) {
            *has_earlier_runs = admission.wait_for_turn(devices, kind, drain)?;
        }
        Ok(Some(Self { admission, devices, occupancy, kind }))
    }

    /// Does what dropping does. This is always inlined, and a destructor is not.
    #[inline(always)]
    pub fn end(self) {
        ManuallyDrop::new(self).release();
    }

    #[inline(always)]
    fn release(&self) {
        match self.kind {
            RunKind::OneDevice => self.admission.vacate(self.occupancy),
            _ => self.end_shared_launch(),
        }
    }

    /// Records that the run, which is on one device, cannot start until `is_ready` says so.
    pub fn hold_until(&self, is_ready: impl Fn() -> bool + Send + 'static) {
        self.admission.update(|state| {
            let queue = &mut state.queues[self.devices[0].index()];
            queue.holds.retain(|hold| !(hold.is_ready)());
            queue.holds.push(Hold { turn: queue.queued, is_ready: Box::new(is_ready) });
        });
    }

    /// Keeps the run's place on one of its devices, and its memory, until the result is dropped.
    pub fn slot(&self, device: &Device, reservation: Option<Arc<Reservation>>) -> Slot {
        let (_ticket, device, kind) = (device.backlog().ticket(), device.index(), self.kind);
        self.admission.occupancy[device].0.fetch_add(1, SeqCst);
        let mut state = self.admission.state.lock();
        let number = state.next_number;
        state.next_number = number.saturating_add(1);
        let queue = &mut state.queues[device];
        queue.in_flight.push_back(number);
        match kind {
            RunKind::OneDevice => queue.queued += 1,
            _ => queue.shared_runs += 1,
        }
        Slot { admission: self.admission.clone(), device, kind, number, _reservation: reservation, _ticket }
    }

    #[inline(never)]
    fn end_shared_launch(&self) {
        self.admission.update(|state| {
            for device in self.devices.iter().map(Device::index) {
                self.admission.occupancy[device].0.fetch_sub(1, SeqCst);
                state.queues[device].end_shared_run();
            }
            state.is_launching_collective &= self.kind != RunKind::Collective;
        });
    }
}

impl Drop for Launch<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

/// One device's part of a run that has not ended.
pub(crate) struct Slot {
    admission: Arc<Admission>,
    device: usize,
    kind: RunKind,
    pub number: RunNumber,
    _reservation: Option<Arc<Reservation>>,
    _ticket: super::backlog::Ticket,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.admission.update(|state| {
            self.admission.occupancy[self.device].0.fetch_sub(1, SeqCst);
            state.queues[self.device].in_flight.retain(|number| *number != self.number);
            match self.kind {
                RunKind::OneDevice => state.queues[self.device].ended += 1,
                _ => state.queues[self.device].end_shared_run(),
            }
        });
    }
}
