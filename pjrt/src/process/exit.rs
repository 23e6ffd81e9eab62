//! Closes the gate of every copy before any plugin's static destructor runs, whichever thread exits.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::gate::{self, EXITING, GRACE, OPEN};
use super::imports::Import;
use super::{Shared, leader, members, workers};
use crate::stats::Counter;

pub(super) const PENDING: u32 = 0;
const IDLE: u32 = 1;
const TIMED_OUT: u32 = 2;
const POLL_EVERY: Duration = Duration::from_micros(200);

type Destructor = unsafe extern "C" fn(*mut c_void);
type CxaAtexit = unsafe extern "C" fn(Destructor, *mut c_void, *mut c_void) -> c_int;

// SAFETY: that is its type, and the destructor is still called unless the process ends first.
static CXA_ATEXIT: Import<CxaAtexit> = unsafe { Import::new(c"__cxa_atexit", cxa_atexit) };

/// Makes the gate close before the static destructors that plugins have registered so far.
///
/// Exit handlers run newest first, and plugins register more as they run. [`close_before_destructors_of`] covers those.
pub(crate) fn watch_for_exit() {
    extern "C" fn at_exit() {
        may_destroy();
    }
    // SAFETY: the handler is a plain function, which does not unwind.
    unsafe { libc::atexit(at_exit) };
}

/// Makes the gate close before each static destructor that the plugin at `address` has registered, or ever will.
pub(crate) fn close_before_destructors_of(address: *const c_void) {
    CXA_ATEXIT.redirect_in(address);
    watch_for_exit();
}

unsafe extern "C" fn cxa_atexit(destructor: Destructor, object: *mut c_void, library: *mut c_void) -> c_int {
    unsafe extern "C" fn destroy(pair: *mut c_void) {
        // SAFETY: it is the box from below, and the C library calls once.
        let (destructor, object) = *unsafe { Box::from_raw(pair.cast::<(Destructor, *mut c_void)>()) };
        if may_destroy() {
            // SAFETY: the plugin registered this pair.
            unsafe { destructor(object) }
        }
    }
    // SAFETY: this is the replacement, and it registers a function with its own argument.
    unsafe { CXA_ATEXIT.next()(destroy, Box::into_raw(Box::new((destructor, object))).cast(), library) }
}

/// Returns whether the plugins are idle. If not, the next exit handler ends the process.
fn may_destroy() -> bool {
    // libtpu's exit handlers wait for its threads, which a forked child does not have.
    if gate::is_forked() {
        skip_remaining_exit_handlers();
        return false;
    }
    close_gates()
}

static EXIT_HOOK: OnceLock<fn(i32)> = OnceLock::new();

/// Sets the one function that is called as the process exits, even if the other exit handlers are skipped. It is given
/// the exit status, or 0 where the C library does not tell.
pub(crate) fn set_exit_hook(hook: fn(i32)) {
    super::shared();
    if EXIT_HOOK.set(hook).is_ok() {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        main_thread::call_hook_at_exit();
        #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
        {
            extern "C" fn at_exit() {
                call_own_hook(0);
            }
            // SAFETY: the handler is a plain function, which does not unwind.
            unsafe { libc::atexit(at_exit) };
        }
    }
}

pub(super) extern "C" fn call_own_hook(status: c_int) {
    EXIT_HOOK.get().inspect(|hook| hook(status));
}

pub(super) extern "C" fn clients() -> usize {
    Counter::Clients.total()
}

/// Exits the process from any thread, such as one that handles Ctrl-C, once the work inside plugins has ended.
///
/// On Linux, [`std::process::exit`] and returning from `main` do the same. This also goes before the exit handlers
/// of a plugin's own dependencies.
pub fn exit(status: i32) -> ! {
    watch_for_exit();
    std::process::exit(status)
}

/// Returns whether the work under way has ended in time.
fn close_gates() -> bool {
    let Some(shared) = leader::known().filter(|_| !gate::is_forked()) else { return true };
    if shared.drain.load(SeqCst) == PENDING {
        // This thread may have taken our last exit handler, and another that exits now must meet one too.
        watch_for_exit();
        if shared.gate.compare_exchange(OPEN, EXITING, SeqCst, SeqCst).is_ok() {
            shared.drain.store(if drain(shared) { IDLE } else { TIMED_OUT }, SeqCst);
        }
    }
    // Before 2.41, glibc lets two threads run the exit handlers at once, and crashes. The first will end the process.
    if !gate::runs_exit() {
        std::thread::sleep(GRACE * 3);
        gate::close(EXITING);
    }
    let is_idle = shared.drain.load(SeqCst) == IDLE;
    if !is_idle {
        skip_remaining_exit_handlers();
    }
    is_idle
}

fn drain(shared: &Shared) -> bool {
    members().for_each(|member| (member.close_gate)(EXITING));
    if shared.has_plugin.load(SeqCst) != 0 {
        fence_all_threads();
    }
    let deadline = Instant::now() + GRACE;
    // A plugin may itself call `exit`, from inside one of our calls. A run outlasts its call, and static
    // destructors unmap the CPU plugin's matrix kernels.
    while members().any(|member| (member.calls)(false) > 0)
        || (members().any(|member| (member.clients)() > 0) && workers::are_busy())
    {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(POLL_EVERY);
    }
    true
}

fn skip_remaining_exit_handlers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    main_thread::skip_remaining_exit_handlers();
}

/// Has the effect of a full memory fence on every thread of the process.
fn fence_all_threads() {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: it takes only numbers.
        let membarrier =
            |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
        if membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
            && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
        {
            return;
        }
    }
    // A processor holds a store back for far less than this.
    std::thread::sleep(Duration::from_millis(5));
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod main_thread {
    use std::ffi::{c_int, c_void};

    /// glibc's `exit` drops the calling thread's thread-locals before it runs any exit handler.
    struct Sentinel;

    impl Drop for Sentinel {
        fn drop(&mut self) {
            super::close_gates();
        }
    }

    // The main thread may never call this crate, so the sentinel is planted as the program starts.
    #[used]
    #[unsafe(link_section = ".init_array")]
    static PLANT: extern "C" fn() = {
        extern "C" fn plant() {
            thread_local!(static SENTINEL: Sentinel = const { Sentinel });
            // SAFETY: neither call has preconditions. They differ when another thread opens a
            // library that contains this crate, and that thread's end is not the process's.
            if unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) } {
                SENTINEL.with(|_| ());
            }
        }
        plant
    };

    unsafe extern "C" {
        // Missing from the libc crate.
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    pub fn call_hook_at_exit() {
        extern "C" fn call(status: c_int, _: *mut c_void) {
            super::call_own_hook(status);
        }
        // SAFETY: the handler ignores its argument, and does not unwind.
        unsafe { on_exit(call, std::ptr::null_mut()) };
    }

    /// Ends the process with the status that `exit` was given, for when the handlers that remain
    /// would hang, or crash a thread that is still inside a plugin.
    pub fn skip_remaining_exit_handlers() {
        extern "C" fn leave(status: c_int, _: *mut c_void) {
            crate::process::members().for_each(|member| (member.exit_hook)(status));
            // SAFETY: a null stream means all streams, and `_exit` has no preconditions.
            unsafe {
                libc::fflush(std::ptr::null_mut());
                libc::_exit(status)
            }
        }
        // SAFETY: the handler ignores its argument. One registered during `exit` runs next.
        unsafe { on_exit(leave, std::ptr::null_mut()) };
    }
}
