//! The turn to start a plugin or to read the environment, and the record of which plugins have started.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use once_cell::sync::Lazy;

pub(crate) use super::registry::Failure;
use super::registry::Registry;
use super::{Callback, shared};

/// The outcomes of a start, as they pass between copies.
const STARTED: u32 = 0;
const PASSING: u32 = 1;
const LASTING: u32 = 2;
const REENTERED: u32 = 3;

/// Keyed by the address of the table, so that links to one file are one plugin.
static REGISTRY: Lazy<Registry<(), ()>> = Lazy::new(Registry::new);

/// Runs `work` while no other thread has the turn. This thread may have it already.
pub(crate) fn with_turn<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the leader calls back once, before it returns.
    let lend = |callback, closure| unsafe { (shared().with_turn)(callback, closure) };
    call_through(lend, work, |_| 0).1.expect("the leader has called back")
}

/// Runs `start` with the turn, unless some copy has started this plugin, or has failed to for good.
///
/// A lasting failure has its error only in the call that ran `start`.
pub(crate) fn start_once<E>(
    table: usize,
    start: impl FnOnce() -> Result<(), Failure<E>>,
) -> Result<(), Failure<Option<E>>> {
    // SAFETY: the leader calls back at most once, before it returns.
    let lend = |callback, closure| unsafe { (shared().start_once)(table, callback, closure) };
    match call_through(lend, start, encode) {
        (_, Some(Err(Failure::Passing(error)))) => Err(Failure::Passing(Some(error))),
        (_, Some(Err(Failure::Lasting(error)))) => Err(Failure::Lasting(Some(error))),
        (outcome, _) => decode(outcome, None),
    }
}

/// Lends `work` to another copy. That is told what `summary` makes of the result, and a panic goes around it.
fn call_through<T, R>(
    lend: impl FnOnce(Callback, *mut c_void) -> R,
    work: impl FnOnce() -> T,
    summary: impl Fn(&T) -> u32,
) -> (R, Option<T>) {
    unsafe extern "C" fn callback(closure: *mut c_void) -> u32 {
        // SAFETY: it is the closure below, whose frame is still waiting.
        unsafe { (*closure.cast::<&mut dyn FnMut() -> u32>())() }
    }
    let (mut work, mut result) = (Some(work), None);
    let mut closure: &mut dyn FnMut() -> u32 = &mut || {
        result = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
        result.iter().flatten().next().map_or(PASSING, &summary)
    };
    let returned = lend(callback, (&raw mut closure).cast());
    (returned, result.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))))
}

fn encode<E>(outcome: &Result<(), Failure<E>>) -> u32 {
    match outcome {
        Ok(()) => STARTED,
        Err(Failure::Passing(_)) => PASSING,
        Err(Failure::Lasting(_)) => LASTING,
        Err(Failure::Reentered) => REENTERED,
    }
}

fn decode<E>(outcome: u32, error: E) -> Result<(), Failure<E>> {
    match outcome {
        STARTED => Ok(()),
        PASSING => Err(Failure::Passing(error)),
        REENTERED => Err(Failure::Reentered),
        _ => Err(Failure::Lasting(error)),
    }
}

pub(super) unsafe extern "C" fn lead_with_turn(callback: Callback, closure: *mut c_void) {
    let _turn = REGISTRY.turn();
    // SAFETY: the caller gave this pair.
    unsafe { callback(closure) };
}

pub(super) unsafe extern "C" fn lead_start_once(
    table: usize,
    callback: Callback,
    closure: *mut c_void,
) -> u32 {
    // SAFETY: the caller gave this pair.
    encode(&REGISTRY.turn().get_or_start(table, || decode(unsafe { callback(closure) }, ())))
}
