//! Model-checks the registry: loom runs each test under every interleaving of its threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use loom::cell::UnsafeCell;

use super::registry::{Failure, Registry};

/// loom's mutex and condition variable, with parking_lot's signatures.
pub struct Mutex<T>(loom::sync::Mutex<T>);
pub struct Guard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);
pub struct Condvar(loom::sync::Condvar);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }
    pub fn lock(&self) -> Guard<'_, T> {
        Guard(Some(self.0.lock().unwrap()))
    }
}

impl<T> std::ops::Deref for Guard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> std::ops::DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

impl Condvar {
    pub fn new() -> Self {
        Self(loom::sync::Condvar::new())
    }
    pub fn wait<T>(&self, guard: &mut Guard<'_, T>) {
        guard.0 = Some(self.0.wait(guard.0.take().unwrap()).unwrap());
    }
    pub fn notify_one(&self) {
        self.0.notify_one();
    }
}

type Outcome = Result<u32, Failure<&'static str>>;

struct World {
    registry: Registry<u32, &'static str>,
    /// Unsynchronised, like a plugin's globals: loom fails the test if two starts overlap.
    starts: UnsafeCell<u32>,
}

// SAFETY: loom checks every access to the cell.
unsafe impl Sync for World {}

impl World {
    /// `start` is told which start of the process this is.
    fn load(&self, key: usize, start: impl FnOnce(u32) -> Outcome) -> Outcome {
        self.registry.turn().get_or_start(key, || {
            // SAFETY: loom checks that no other thread is in here.
            start(self.starts.with_mut(|count| unsafe {
                *count += 1;
                *count
            }))
        })
    }
}

fn race(threads: usize, body: fn(&World, usize) -> Outcome, check: fn(Vec<Outcome>)) {
    loom::model(move || {
        let world = Arc::new(World { registry: Registry::new(), starts: UnsafeCell::new(0) });
        let spawn = |index| {
            let world = world.clone();
            loom::thread::spawn(move || body(&world, index))
        };
        let others: Vec<_> = (1..threads).map(spawn).collect();
        let mut outcomes = vec![body(&world, 0)];
        outcomes.extend(others.into_iter().map(|thread| thread.join().unwrap()));
        outcomes.sort_by_key(|outcome| *outcome.as_ref().unwrap_or(&0));
        check(outcomes);
    });
}

#[test]
fn one_start_serves_all_threads() {
    race(3, |world, _| world.load(1, Ok), |all| assert_eq!(all, [Ok(1), Ok(1), Ok(1)]));
}

#[test]
fn different_plugins_never_start_at_once() {
    race(3, |world, index| world.load(index, Ok), |all| assert_eq!(all, [Ok(1), Ok(2), Ok(3)]));
}

#[test]
fn a_passing_failure_is_retried_once_for_all() {
    race(
        3,
        |world, _| world.load(1, |nth| if nth == 1 { Err(Failure::Passing("busy")) } else { Ok(nth) }),
        |all| assert_eq!(all, [Err(Failure::Passing("busy")), Ok(2), Ok(2)]),
    );
}

#[test]
fn a_lasting_failure_is_never_retried() {
    race(
        2,
        |world, _| world.load(1, |nth| if nth == 1 { Err(Failure::Lasting("broken")) } else { Ok(nth) }),
        |all| assert_eq!(all, [Err(Failure::Lasting("broken")), Err(Failure::Lasting("broken"))]),
    );
}

#[test]
fn a_panic_does_not_poison_the_other_thread() {
    race(
        2,
        |world, _| {
            let load = || world.load(1, |nth| if nth == 1 { resume_unwind(Box::new(())) } else { Ok(nth) });
            catch_unwind(AssertUnwindSafe(load)).unwrap_or(Err(Failure::Passing("panicked")))
        },
        |all| assert_eq!(all, [Err(Failure::Passing("panicked")), Ok(2)]),
    );
}

#[test]
fn plugins_that_load_each_other_do_not_deadlock() {
    race(
        2,
        |world, index| {
            world.load(index, |nth| {
                assert_eq!(world.load(index, Ok), Err(Failure::Reentered));
                world.load(1 - index, Ok).and(Ok(nth))
            })
        },
        |all| assert_eq!(all, [Ok(1), Ok(2)]),
    );
}
