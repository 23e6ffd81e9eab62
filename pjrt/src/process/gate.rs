//! Keeps calls out of plugins once they would crash: after `fork`, and during `exit`.
//!
//! A forked child has the plugin's locks but not its threads. `exit` runs the plugin's static
//! destructors under the feet of other threads, so the gate closes first and waits for those inside.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};
use std::time::Duration;

use super::{members, shared};
use crate::stats::Counter;
use crate::{Error, ErrorKind, Result};

/// How long `exit` waits for work under way, and how long a new call waits for `exit` to finish.
pub(super) const GRACE: Duration = Duration::from_secs(2);

pub(super) const OPEN: u32 = 0;
const FORKED: u32 = 1;
pub(super) const EXITING: u32 = 2;

/// This copy's own record of the shared state, so that a call reads one static.
static STATE: AtomicU32 = AtomicU32::new(OPEN);

thread_local! {
    /// Passes that this thread holds. Only the outermost is counted.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static RUNS_EXIT: Cell<bool> = const { Cell::new(false) };
}

/// Proof that this thread may be inside a plugin.
pub(crate) struct Pass(PhantomData<*const ()>);

impl Drop for Pass {
    #[inline(always)]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        if DEPTH.get() == 0 {
            Counter::Calls.add(-1);
        }
    }
}

#[inline(always)]
pub(crate) fn try_enter() -> Option<Pass> {
    let outermost = DEPTH.replace(DEPTH.get() + 1) == 0;
    let pass = Pass(PhantomData);
    if outermost {
        Counter::Calls.add(1);
    }
    // Counting before looking means that `exit` either sees us or is seen by us. It pays
    // for the processor's half of this fence, so that calls do not.
    compiler_fence(Ordering::SeqCst);
    match STATE.load(Ordering::Acquire) {
        OPEN => Some(pass),
        EXITING if !outermost => Some(pass),
        _ => None,
    }
}

/// Returns whether this thread is in a call of a plugin, or in a plugin's call of us.
pub(crate) fn is_inside() -> bool {
    DEPTH.get() > 0
}

/// Counts a call that a plugin makes of us, which cannot be refused.
pub(crate) fn enter_from_plugin() -> Pass {
    if DEPTH.replace(DEPTH.get() + 1) == 0 {
        Counter::Calls.add(1);
    }
    Pass(PhantomData)
}

#[inline]
pub(crate) fn enter() -> Result<Pass> {
    try_enter().ok_or_else(refusal)
}

#[inline]
pub(crate) fn is_forked() -> bool {
    STATE.load(Ordering::SeqCst) == FORKED
}

/// For what a fork breaks and `exit` does not.
#[inline]
pub(crate) fn refuse_if_forked() -> Result<()> {
    if is_forked() { Err(refusal()) } else { Ok(()) }
}

#[cold]
fn refusal() -> Error {
    if is_forked() {
        return Error::new(
            ErrorKind::Forked,
            "this process was forked from one that uses PJRT, and plugins do not survive fork",
        )
        .advise("Start a fresh process instead (exec or spawn), or fork before loading any plugin.");
    }
    // The process will most likely be gone before this returns. An error at once would make
    // `unwrap` panic, which can abort; never returning would hang an exit handler that joins us.
    if !RUNS_EXIT.get() {
        std::thread::sleep(GRACE * 2);
    }
    Error::new(ErrorKind::Exiting, "the process is exiting, so plugins can no longer be called")
        .advise("Finish with PJRT before returning from main or calling exit.")
}

/// [`enter`] for the first call that this copy may make. Call it before taking a lock or logging.
pub(crate) fn join_and_enter() -> Result<Pass> {
    shared();
    enter()
}

/// Registering twice is harmless.
pub(super) fn register_fork_handler() {
    extern "C" fn in_child() {
        let Some(shared) = super::leader::known() else { return };
        if shared.has_plugin.load(Ordering::SeqCst) != 0 || members().any(|member| (member.calls)(true) > 0) {
            shared.gate.store(FORKED, Ordering::SeqCst);
            members().for_each(|member| (member.close_gate)(FORKED));
        }
    }
    // SAFETY: the handler only uses atomics, so it is safe in a forked child.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

pub(crate) fn note_plugin_opened() {
    shared().has_plugin.store(1, Ordering::SeqCst);
}

pub(super) fn adopt(state: u32) {
    STATE.fetch_max(state, Ordering::SeqCst);
    if state == FORKED {
        STATE.store(FORKED, Ordering::SeqCst);
        crate::error::OTHER_THREADS_ARE_GONE.store(true, Ordering::Relaxed);
    }
}

/// The thread that forked or that exits calls this, in every copy.
pub(super) extern "C" fn close(state: u32) {
    adopt(state);
    if state == EXITING {
        RUNS_EXIT.set(true);
    }
}

pub(super) fn runs_exit() -> bool {
    RUNS_EXIT.get()
}

pub(super) extern "C" fn calls(with_own: bool) -> usize {
    Counter::Calls.total().saturating_sub(usize::from(!with_own && is_inside()))
}
