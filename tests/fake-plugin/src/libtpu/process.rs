//! What the stand-in for libtpu does to its process and its machine.

use std::ffi::{CString, c_int};
use std::fs::{File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Once, OnceLock};

use crate::die;
use crate::error::{Outcome, Status};

const LOCK_FILE: &str = "/tmp/libtpu_lockfile";
const BOUNDS: [&str; 4] =
    ["TPU_CHIPS_PER_HOST_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_HOST_BOUNDS", "TPU_PROCESS_BOUNDS"];

static INITIALIZED_IN: OnceLock<u32> = OnceLock::new();
static IS_DESTROYED: AtomicBool = AtomicBool::new(false);

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

pub fn initialize() -> Outcome {
    if INITIALIZED_IN.get().is_some() {
        return Ok(());
    }
    if variable("TPU_SKIP_MDS_QUERY") != "1" {
        die("libtpu would have asked a cloud server for metadata");
    }
    parse_variables();
    if variable("ALLOW_MULTIPLE_LIBTPU_LOAD") != "1" {
        lock_machine()?;
    }
    take_signals(false);
    set_variables();
    INITIALIZED_IN.get_or_init(std::process::id);
    Ok(())
}

fn parse_variables() {
    let exit = |words: String| {
        eprintln!("stand-in for libtpu: {words}");
        std::process::exit(1)
    };
    let is_known = |flag: &str| flag.starts_with("--xla_") || flag.starts_with("--install_signal_handlers");
    let xla_flags = std::fs::read_to_string(variable("XLA_FLAGS")).unwrap_or_else(|_| variable("XLA_FLAGS"));
    for (flags, kind) in
        [(variable("LIBTPU_INIT_ARGS"), "command line flag"), (xla_flags, "flag in XLA_FLAGS")]
    {
        if let Some(flag) = flags.split_whitespace().find(|flag| !is_known(flag)) {
            exit(format!("unknown {kind} {flag}"));
        }
    }
    for bounds in BOUNDS.map(variable).iter().filter(|bounds| !bounds.is_empty()) {
        let axes: Result<Vec<i32>, _> = bounds.split(',').map(|axis| axis.trim().parse()).collect();
        if !axes.is_ok_and(|axes| axes.len() == 3 && axes.iter().all(|axis| *axis > 0)) {
            exit(format!("malformed bounds {bounds}"));
        }
    }
}

/// A POSIX lock, which lasts until the process ends.
fn lock_machine() -> Outcome {
    // Any user may be the next to lock it, and /tmp may refuse `O_CREAT` on another's file.
    if let Ok(new) = File::create_new(LOCK_FILE) {
        new.set_permissions(Permissions::from_mode(0o666)).unwrap();
    }
    let file = File::options().append(true).open(LOCK_FILE);
    let file = file
        .map_err(|cause| Status::new(13, format!("stand-in for libtpu: cannot open {LOCK_FILE}: {cause}")))?;
    // SAFETY: the file is open.
    if unsafe { libc::lockf(file.as_raw_fd(), libc::F_TLOCK, 0) } != 0 {
        return Err(Status::new(10, "stand-in for libtpu: the TPU is in use"));
    }
    std::mem::forget(file);
    Ok(())
}

/// As it is opened it spares the handlers that it finds, as libtpu does.
pub fn take_signals(spares_handlers: bool) {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTERM, SIGTRAP};
    extern "C" fn end_process(signal: c_int) {
        // SAFETY: it takes only a number, and may be called from a handler.
        unsafe { libc::_exit(128 + signal) }
    }
    let taken = [SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM, libc::SIGPWR];
    let handled = taken.map(|signal| (signal, end_process as *const () as libc::sighandler_t));
    let ignored = [libc::SIGHUP, libc::SIGPIPE, libc::SIGPROF].map(|signal| (signal, libc::SIG_IGN));
    for (signal, action) in handled.into_iter().chain(ignored) {
        // SAFETY: zeros are a valid action, and the handler only exits.
        unsafe {
            let (mut found, ours) =
                (std::mem::zeroed(), libc::sigaction { sa_sigaction: action, ..std::mem::zeroed() });
            libc::sigaction(signal, &ours, &mut found);
            if spares_handlers && action != libc::SIG_IGN && found.sa_sigaction != libc::SIG_DFL {
                libc::sigaction(signal, &found, std::ptr::null_mut());
            }
        }
    }
}

/// It goes around the lock of Rust's `std::env`, as C++ does.
fn set_variables() {
    for index in 0..64 {
        let name = CString::new(format!("TPU_STAND_IN_{index}")).unwrap();
        // SAFETY: both are C strings. Racing with the host's `getenv` is the behaviour that this stands in for.
        unsafe { libc::setenv(name.as_ptr(), c"1".as_ptr(), 1) };
    }
}

/// Registers a destructor, as a static of C++ does when it is first used.
pub fn use_static(registered: &Once) {
    extern "C" fn destroy() {
        IS_DESTROYED.store(true, SeqCst);
    }
    // SAFETY: the handler does not unwind, and the library is never unloaded.
    registered.call_once(|| _ = unsafe { libc::atexit(destroy) });
}

/// Aborts in a forked child, and once the static destructors have run. It takes no lock.
pub fn check_usable(function: &str) {
    if INITIALIZED_IN.get().is_some_and(|id| *id != std::process::id()) {
        die(format!("{function} was called in a forked child"));
    }
    if IS_DESTROYED.load(SeqCst) {
        die(format!("{function} was called after the static destructors"));
    }
}
