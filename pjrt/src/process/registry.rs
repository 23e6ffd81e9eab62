//! Starts each plugin once, whichever threads ask.
//!
//! One thread at a time has the turn, because starting a plugin changes the whole process: its
//! environment and its signal handlers. The turn is re-entrant, and the lock is never held while
//! foreign code runs. Checked with loom: see `.ci/full`.

#[cfg(all(test, loom))]
use loom::thread::{self, ThreadId};
#[cfg(not(all(test, loom)))]
use std::thread::{self, ThreadId};

#[cfg(all(test, loom))]
use super::registry_model::{Condvar, Mutex};
#[cfg(not(all(test, loom)))]
use parking_lot::{Condvar, Mutex};

pub(super) struct Registry<T, E> {
    state: Mutex<State<T, E>>,
    turn_ended: Condvar,
}

struct State<T, E> {
    turn: Option<ThreadId>,
    entries: Vec<(usize, Entry<T, E>)>,
}

enum Entry<T, E> {
    Starting,
    Settled(Result<T, E>),
}

/// Why a start gave no plugin.
#[derive(Debug, PartialEq)]
pub(crate) enum Failure<E> {
    /// The next caller tries again.
    Passing(E),
    /// Every later caller gets the same error.
    Lasting(E),
    /// This thread is already starting the same plugin, further up its stack.
    Reentered,
}

/// The right to start plugins and to read the environment.
pub(super) struct Turn<'a, T, E> {
    registry: &'a Registry<T, E>,
    outermost: bool,
}

impl<T: Clone, E: Clone> Registry<T, E> {
    pub fn new() -> Self {
        Self { state: Mutex::new(State { turn: None, entries: Vec::new() }), turn_ended: Condvar::new() }
    }

    pub fn turn(&self) -> Turn<'_, T, E> {
        let me = thread::current().id();
        let mut state = self.state.lock();
        while state.turn.is_some_and(|owner| owner != me) {
            self.turn_ended.wait(&mut state);
        }
        Turn { registry: self, outermost: state.turn.replace(me).is_none() }
    }
}

impl<T: Clone, E: Clone> Turn<'_, T, E> {
    pub fn get_or_start(
        &self,
        key: usize,
        start: impl FnOnce() -> Result<T, Failure<E>>,
    ) -> Result<T, Failure<E>> {
        {
            let mut state = self.registry.state.lock();
            match state.entries.iter().find(|(known, _)| *known == key) {
                Some((_, Entry::Starting)) => return Err(Failure::Reentered),
                Some((_, Entry::Settled(result))) => {
                    return result.clone().map_err(Failure::Lasting);
                }
                None => state.entries.push((key, Entry::Starting)),
            }
        }
        let mut attempt = Attempt { registry: self.registry, key, settled: None };
        let result = start();
        attempt.settled = match &result {
            Ok(plugin) => Some(Ok(plugin.clone())),
            Err(Failure::Lasting(error)) => Some(Err(error.clone())),
            Err(_) => None,
        };
        result
    }
}

impl<T, E> Drop for Turn<'_, T, E> {
    fn drop(&mut self) {
        if self.outermost {
            self.registry.state.lock().turn = None;
            self.registry.turn_ended.notify_one();
        }
    }
}

/// Replaces the `Starting` entry when it is dropped, so that a panic leaves nothing half-made.
struct Attempt<'a, T, E> {
    registry: &'a Registry<T, E>,
    key: usize,
    settled: Option<Result<T, E>>,
}

impl<T, E> Drop for Attempt<'_, T, E> {
    fn drop(&mut self) {
        let mut state = self.registry.state.lock();
        state.entries.retain(|(known, _)| *known != self.key);
        state.entries.extend(self.settled.take().map(|result| (self.key, Entry::Settled(result))));
    }
}
