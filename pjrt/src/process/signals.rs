//! Takes back the signal handling that a plugin takes over as it starts, and nothing that the host sets meanwhile.
//!
//! Once a plugin is open, its own calls tell what it replaced. Its constructors have run before that, and are judged by
//! which library each handler is in.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use libc::sighandler_t;
use parking_lot::Mutex;

use super::imports::Import;
use super::library::Holder;

/// How a user or a scheduler stops a process. These are restored even to their default.
const STOPPING: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// The signals of a crash, whose handlers are restored too. libtpu's handler for them overflows the small
/// signal stacks of Rust's threads, which turns any abort into a segfault.
const CRASHING: [c_int; 6] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGTRAP];

/// Those that libtpu ignores. Ignoring is in no library, so without the plugin's own calls only these are put down to it.
const IGNORED: [c_int; 3] = [libc::SIGHUP, libc::SIGPIPE, libc::SIGPROF];

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type Signal = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;

// SAFETY: those are their types, and each makes the call that it was given.
static SIGACTION: Import<Sigaction> = unsafe { Import::new(c"sigaction", sigaction) };
// SAFETY: as above.
static SIGNAL: Import<Signal> = unsafe { Import::new(c"signal", signal) };

/// While a plugin starts, for each signal, what the host last had and the handler that the plugin put in its place.
static REPLACED: Mutex<Option<BTreeMap<c_int, (libc::sigaction, sighandler_t)>>> = Mutex::new(None);

/// Restores what it saved when it is dropped.
///
/// Other signals that the host left alone stay the plugin's: it may send them to itself, and their
/// default is to kill the process.
pub(crate) struct HostSignals {
    actions: Vec<(c_int, libc::sigaction)>,
    /// Where this thread handles a stack overflow.
    stack: libc::stack_t,
    /// The base addresses of the plugin, and of the libraries that it brought in.
    libraries: Vec<usize>,
    sees_calls: bool,
    /// Whether this began the record of the plugin's calls. A plugin may load another.
    is_outermost: bool,
}

impl HostSignals {
    /// The caller must have the turn.
    pub fn save() -> Self {
        let signals = (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal));
        let actions = signals.filter_map(|signal| Some((signal, exchange(signal, None)?))).collect();
        let mut stack = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: with no new stack, this only writes to `stack`.
        unsafe { libc::sigaltstack(null(), &mut stack) };
        Self { actions, stack, libraries: Vec::new(), sees_calls: false, is_outermost: false }
    }

    /// Takes the handlers in these libraries for the plugin's.
    pub fn suspect(&mut self, libraries: &[usize]) {
        self.libraries.extend(libraries);
    }

    /// Follows the calls of the plugin that holds `address`, from now on.
    pub fn follow(&mut self, address: *const c_void) {
        self.libraries.extend(Holder::of(address).map(|holder| holder.base));
        self.sees_calls = SIGACTION.redirect_in(address) | SIGNAL.redirect_in(address);
        let mut replaced = REPLACED.lock();
        self.is_outermost = replaced.is_none();
        replaced.get_or_insert_default();
    }

    fn seems_the_plugins(&self, signal: c_int, handler: sighandler_t) -> bool {
        match handler {
            libc::SIG_IGN => !self.sees_calls && IGNORED.contains(&signal),
            _ => Holder::of(handler as *const c_void)
                .is_some_and(|holder| self.libraries.contains(&holder.base)),
        }
    }
}

impl Drop for HostSignals {
    fn drop(&mut self) {
        let replaced = if self.is_outermost { REPLACED.lock().take() } else { REPLACED.lock().clone() };
        for (signal, saved) in &self.actions {
            let Some(now) = exchange(*signal, None).map(|action| action.sa_sigaction) else { continue };
            let hosts = match replaced.as_ref().and_then(|replaced| replaced.get(signal)) {
                Some((hosts, plugins)) if *plugins == now => hosts,
                _ if now != saved.sa_sigaction && self.seems_the_plugins(*signal, now) => saved,
                _ => continue,
            };
            if hosts.sa_sigaction != libc::SIG_DFL || STOPPING.contains(signal) || CRASHING.contains(signal) {
                // The host may have set another since we looked.
                let displaced =
                    exchange(*signal, Some(hosts)).filter(|displaced| displaced.sa_sigaction != now);
                displaced.inspect(|newer| _ = exchange(*signal, Some(newer)));
            }
        }
        if self.stack.ss_flags == 0 {
            // SAFETY: this thread was using that stack a moment ago, and has not ended since.
            unsafe { libc::sigaltstack(&self.stack, null_mut()) };
        }
    }
}

/// Returns a signal's action, and replaces it by one that the host has had.
fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    // SAFETY: zeros are a valid `sigaction`, and the host had installed exactly the new one.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        (libc::sigaction(signal, new.map_or(null(), std::ptr::from_ref), &mut old) == 0).then_some(old)
    }
}

/// A plugin may call from a signal handler, so this never waits for the lock, and allocates only during a start.
fn record(signal: c_int, old: libc::sigaction, new: sighandler_t) {
    if let Some(replaced) = REPLACED.try_lock().as_mut().and_then(|replaced| replaced.as_mut()) {
        let hosts = replaced
            .get(&signal)
            .filter(|(_, plugins)| *plugins == old.sa_sigaction)
            .map_or(old, |(hosts, _)| *hosts);
        replaced.insert(signal, (hosts, new));
    }
}

unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: this is the call that the plugin made, with a place of ours for the result. `new` may be `old`.
    unsafe {
        let (handler, mut found) = (new.as_ref().map(|new| new.sa_sigaction), std::mem::zeroed());
        let outcome = SIGACTION.next()(signal, new, &mut found);
        if outcome == 0 {
            handler.inspect(|handler| record(signal, found, *handler));
            old.as_mut().into_iter().for_each(|old| *old = found);
        }
        outcome
    }
}

/// `signal` gives only the old handler, and restoring needs the whole action. So this does what it does, through `sigaction`.
unsafe extern "C" fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    // SAFETY: zeros are a valid `sigaction`.
    let action = libc::sigaction {
        sa_sigaction: handler,
        sa_flags: libc::SA_RESTART,
        ..unsafe { std::mem::zeroed() }
    };
    let Some(old) = exchange(signal, Some(&action)) else { return libc::SIG_ERR };
    record(signal, old, handler);
    old.sa_sigaction
}
