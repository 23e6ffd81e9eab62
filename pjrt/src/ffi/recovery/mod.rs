//! Brings the devices of a run to an end after a handler has failed on one of them.
//!
//! A device that stops, or that takes another path than its peers, leaves them at a collective for
//! ever. So the plugin is not told of the failure until all devices can stop at the same point.
//! Until then no handler is called, and results are made up. A [`Plan`], which is read from the compiled
//! program, gives each handler a [`Role`] in this.

mod graph;
mod plan;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::arrays::{Results, Snapshot};
pub(crate) use plan::Plan;
use plan::Role;

/// How many calls a device skips before it gives up on a loop that may be endless.
const SKIPPED_CALLS: u64 = 4096;

/// The state of one run.
pub(crate) struct Recovery {
    plan: Arc<Plan>,
    devices: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The calls of [`Role::Checkpoint`] handlers, counted together.
    checkpoints: Counts,
    /// The highest checkpoint that any device has gone on from.
    passed: u64,
    /// The checkpoint at which every device stops.
    stop_at: Option<u64>,
    /// The devices that are waiting at a checkpoint.
    waiting: Vec<i32>,
    /// Once a device has ended, the others cannot expect it at a checkpoint.
    has_lost_a_device: bool,
    /// For each [`Role::Mirrored`] handler, by name.
    mirrors: HashMap<String, Mirror>,
    /// The calls of all handlers, and the count at which a device gives up.
    calls: Counts,
    give_up_at: Option<u64>,
}

/// How many calls each device has ended.
#[derive(Default)]
struct Counts(HashMap<i32, u64>);

#[derive(Default)]
struct Mirror {
    calls: Counts,
    /// The results of the first device to end each call, or `None` if it failed, until all devices have ended it.
    first_results: HashMap<u64, Option<Snapshot>>,
}

impl Counts {
    /// Counts a call, and returns its number, from 1.
    fn next(&mut self, device: i32) -> u64 {
        *self.0.entry(device).and_modify(|count| *count += 1).or_insert(1)
    }

    /// The count that all of so many devices have reached.
    fn least(&self, devices: usize) -> u64 {
        self.0.values().copied().min().filter(|_| self.0.len() >= devices).unwrap_or(0)
    }
}

impl Recovery {
    pub fn new(plan: Arc<Plan>, devices: usize) -> Self {
        Self { plan, devices, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Call when a handler has returned or has been skipped. If the device is to go on, `results` are fit for that.
    pub(super) fn end_call(
        &self,
        name: &str,
        device: Option<i32>,
        has_failed: bool,
        results: &Results,
    ) -> ControlFlow<()> {
        // A plugin that cannot name the device leaves no way to match its calls with those of the others.
        let role = device.map_or(Role::Zeroed, |_| self.plan.role_of(name));
        if self.plan.may_loop_for_ever || device.is_none() {
            self.give_up_if_overdue(device.unwrap_or(0), has_failed)?;
        }
        let device = device.unwrap_or(0);
        match role {
            Role::Checkpoint => self.pass_checkpoint(device, has_failed)?,
            Role::Mirrored => {
                self.mirror(name, device, has_failed, results);
                return ControlFlow::Continue(());
            }
            Role::Zeroed => {}
        }
        if has_failed {
            results.overwrite(&[]);
        }
        ControlFlow::Continue(())
    }

    fn pass_checkpoint(&self, device: i32, has_failed: bool) -> ControlFlow<()> {
        let (mut state, in_lockstep) = (self.state.lock(), self.plan.in_lockstep);
        let mut number = state.checkpoints.next(device);
        if has_failed {
            // In lockstep, no device has reached a collective that comes after this call.
            let earliest = if in_lockstep { number } else { state.passed + 1 };
            state.stop_at = Some(state.stop_at.map_or(earliest, |stop_at| stop_at.min(earliest)));
        }
        self.changed.notify_all();
        let must_stop = |state: &State, number| state.stop_at.is_some_and(|stop_at| number >= stop_at);
        // A device's calls can overlap, and the plugin may have only one thread for each device. So only one
        // call waits. It keeps its device from the next collective, on behalf of the others too.
        if in_lockstep && !state.waiting.contains(&device) {
            state.waiting.push(device);
            self.changed.wait_while(&mut state, |state| {
                number = state.checkpoints.0[&device];
                !(must_stop(state, number)
                    || state.has_lost_a_device
                    || state.checkpoints.least(self.devices) >= number)
            });
            state.waiting.retain(|waiting| *waiting != device);
        }
        if must_stop(&state, number) {
            return ControlFlow::Break(());
        }
        state.passed = state.passed.max(number);
        ControlFlow::Continue(())
    }

    /// Either every device gets results that some device really had for this call, or all get zeros.
    fn mirror(&self, name: &str, device: i32, has_failed: bool, results: &Results) {
        let mut state = self.state.lock();
        let mirror = state.mirrors.entry(name.to_owned()).or_default();
        let number = mirror.calls.next(device);
        match mirror.first_results.entry(number).or_insert_with(|| (!has_failed).then(|| results.snapshot()))
        {
            Some(snapshot) if has_failed => results.overwrite(snapshot),
            Some(_) => {}
            None => results.overwrite(&[]),
        }
        mirror.first_results.remove(&mirror.calls.least(self.devices));
    }

    /// The last resort, which may strand the other devices.
    fn give_up_if_overdue(&self, device: i32, has_failed: bool) -> ControlFlow<()> {
        let mut state = self.state.lock();
        let number = state.calls.next(device);
        let most = state.calls.0.values().copied().max().unwrap_or(number);
        if has_failed && number >= *state.give_up_at.get_or_insert(most + SKIPPED_CALLS) {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    /// Releases the devices that wait at a checkpoint, now and from now on.
    pub(super) fn stop_waiting(&self) {
        self.state.lock().has_lost_a_device = true;
        self.changed.notify_all();
    }
}
