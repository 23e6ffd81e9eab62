//! The work that a device has yet to finish.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    shrunk: Condvar,
}

#[derive(Default)]
struct State {
    started: u64,
    /// The numbers of the tickets, in order.
    unfinished: VecDeque<u64>,
}

/// One run or copy. Drop it when that has ended.
pub(crate) struct Ticket(Arc<Backlog>, u64);

impl Backlog {
    pub fn ticket(self: &Arc<Self>) -> Ticket {
        let mut state = self.state.lock();
        let number = state.started;
        state.started += 1;
        state.unfinished.push_back(number);
        Ticket(self.clone(), number)
    }

    /// Returns a wait for the tickets that exist now, which tells whether they have gone. Later ones do not prolong it.
    pub fn waiter(&self, patience: Duration) -> impl FnMut() -> bool {
        let later = self.state.lock().started;
        let is_waiting =
            move |state: &mut State| state.unfinished.front().is_some_and(|first| *first < later);
        move || !self.shrunk.wait_while_for(&mut self.state.lock(), is_waiting, patience).timed_out()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        if let Ok(index) = state.unfinished.binary_search(&self.1) {
            state.unfinished.remove(index);
        }
        self.0.shrunk.notify_all();
    }
}
