//! How a child died, and the likely reason.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::StackFrame;
use crate::progress::Phase;

const SHOWN_FRAMES: usize = 12;

/// How a child process ended without finishing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The child process died of the signal with this number.
    Signal(i32),
    /// The plugin called `exit` with this status.
    Exit(i32),
    /// The child process made no progress for this long, and was killed.
    Timeout(Duration),
    /// The child process had more than this many bytes of memory, and was killed.
    MemoryLimit(u64),
}

impl Ending {
    /// The signal's name, such as `SIGSEGV`, if there was one.
    pub fn signal_name(self) -> Option<String> {
        macro_rules! name {
            ($number:expr; $($signal:ident)*) => {
                match $number {
                    $(libc::$signal => stringify!($signal).to_owned(),)*
                    other => format!("signal {other}"),
                }
            };
        }
        let Self::Signal(number) = self else { return None };
        Some(
            name!(number; SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
            SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGSYS),
        )
    }
}

/// A plugin's crash, `exit()` or hang in a child process. `Display` gives the whole account.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Crash {
    /// What the child was doing, such as "creating a client".
    pub phase: String,
    /// How it ended.
    pub ending: Ending,
    /// The plugin's fatal messages, or else the last lines that it printed.
    pub last_words: Vec<String>,
    /// Our best guess at the reason, and what to do.
    pub likely_cause: String,
    /// The innermost calls of the thread that crashed or called `exit`, or of one that was running when it was
    /// killed, innermost first. It is empty without the feature `backtrace`, and after a signal from outside.
    pub stack: Vec<StackFrame>,
}

impl Crash {
    pub(super) fn new(
        phase: String,
        suspect: Suspect,
        ending: Ending,
        last_words: Vec<String>,
        stack: Vec<StackFrame>,
    ) -> Self {
        let likely_cause = likely_cause(suspect, ending, &last_words.join("\n")).to_owned();
        Self { phase, ending, last_words, likely_cause, stack }
    }
}

/// What is most likely at fault for a crash in some phase.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Suspect {
    /// The child has not yet said anything, so it may not have reached its hook.
    Main,
    Plugin,
    ProgramBeingCompiled,
    ProgramBeingRun,
    /// A call that `pjrt check` makes.
    Call,
}

impl Suspect {
    pub fn of(phase: Phase<'_>) -> Self {
        match phase {
            Phase::Compiling => Self::ProgramBeingCompiled,
            Phase::Running => Self::ProgramBeingRun,
            Phase::Calling(_) => Self::Call,
            _ => Self::Plugin,
        }
    }
}

fn fault_of_program(suspect: Suspect, ending: Ending) -> Option<&'static str> {
    use libc::{SIGABRT, SIGFPE, SIGSEGV, SIGTRAP};
    Some(match (suspect, ending) {
        (Suspect::Main, Ending::Exit(_) | Ending::Timeout(_)) => {
            "the child never reached its hook. Call pjrt::trial::hook() first in main, before arguments are parsed."
        }
        (Suspect::ProgramBeingCompiled, Ending::Signal(SIGSEGV | SIGABRT | SIGTRAP | SIGFPE)) => {
            "a bug in the compiler, which even a valid program can meet. Write the operations that it was working \
             on another way, or try another version of the plugin."
        }
        (Suspect::ProgramBeingCompiled, Ending::Timeout(_)) => {
            "the program is very large, or has constants that are slow to fold. Allow it more time."
        }
        (Suspect::ProgramBeingCompiled, Ending::MemoryLimit(_)) => {
            "the program is very large, or has constants that take much memory to fold. Allow it more memory."
        }
        (Suspect::ProgramBeingRun, Ending::Timeout(_)) => {
            "the program loops for ever, waits at a collective, or is just slow. Check its \
             loops' conditions, or allow it more time."
        }
        (Suspect::ProgramBeingRun, Ending::Signal(SIGSEGV | SIGABRT | SIGTRAP | SIGFPE)) => {
            "a bug in a custom call's handler or in the code that the compiler made, or a value that the plugin does \
             not check, such as a dynamic size. Run the program's parts by themselves to find which."
        }
        (Suspect::Call, Ending::Signal(SIGSEGV | SIGABRT | SIGTRAP | SIGFPE)) => {
            "the plugin does not expect this call, or does not check its arguments. Tell its makers."
        }
        (Suspect::Call, Ending::Timeout(_)) => {
            "the call never ends, or is slow. Allow it more time, or tell the plugin's makers."
        }
        _ => return None,
    })
}

fn likely_cause(suspect: Suspect, ending: Ending, words: &str) -> &'static str {
    // A child that was killed has no last words about that. A slow compiler, for one, suggests XLA_FLAGS.
    let has_died = matches!(ending, Ending::Signal(_) | Ending::Exit(_));
    let said = |any: &[&str]| has_died && any.iter().any(|phrase| words.contains(phrase));
    if said(&["Termination timeout"]) {
        return "a device did not reach a collective in time, because it was slow or took another branch. If it was \
                slow, raise XLA_FLAGS=--xla_cpu_collective_call_terminate_timeout_seconds=N, or leave it out.";
    }
    if said(&[
        "flag in XLA_FLAGS",
        "flags in XLA_FLAGS",
        "variable XLA_FLAGS",
        "Couldn't interpret value",
        "Flag parsing failed",
    ]) {
        return "XLA_FLAGS has a flag or a value that this plugin does not take. Correct it or unset it.";
    }
    if said(&["host_bounds"]) {
        return "TPU_CHIPS_PER_HOST_BOUNDS or another *_BOUNDS variable is wrong. Write it as in 2,2,1.";
    }
    if said(&["command line flag", "specified for flag", "Missing the value for the flag"]) {
        return "LIBTPU_INIT_ARGS has a flag or a value that this libtpu does not take. Correct it or unset it.";
    }
    if said(&["pthread_create", "Resource temporarily unavailable", "Thread creation"]) {
        return "the process cannot start more threads. Raise `ulimit -u`, `ulimit -v` or the container's pids limit.";
    }
    if said(&["bad_alloc", "out of memory", "Out of memory", "memory allocation of"]) {
        return "the process ran out of memory. Raise `ulimit -v` or the container's limit, or ask for less.";
    }
    if let Some(cause) = fault_of_program(suspect, ending) {
        return cause;
    }
    match ending {
        Ending::Signal(libc::SIGXFSZ) => "a file grew past the limit on its size. Raise `ulimit -f`.",
        Ending::Timeout(_) => {
            "it is waiting for a driver, a metadata server or another host. Check those, or allow it more time."
        }
        Ending::MemoryLimit(_) => "the limit is too low for this plugin. Allow it more memory.",
        Ending::Exit(_) => "it gave up of its own accord. Its last words, or its whole log, may say why.",
        Ending::Signal(libc::SIGKILL) => {
            "the kernel killed it for want of memory, or somebody else did. See `dmesg`."
        }
        Ending::Signal(libc::SIGTERM | libc::SIGINT | libc::SIGHUP) => {
            "it was stopped from outside. Try again."
        }
        Ending::Signal(libc::SIGILL) => {
            "it was built for a newer processor than this one. Install another build."
        }
        Ending::Signal(libc::SIGBUS) => {
            "its file was overwritten or cut short while in use. Install it again."
        }
        Ending::Signal(_) => {
            "a fault in the plugin or its driver, or a damaged file. Install it again, or try another version."
        }
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ending {
            Ending::Signal(_) => {
                write!(f, "the plugin crashed with {}", self.ending.signal_name().unwrap_or_default())
            }
            Ending::Exit(status) => write!(f, "the plugin called exit({status})"),
            Ending::Timeout(time) => write!(f, "the plugin timed out: it hung for {time:?}"),
            Ending::MemoryLimit(bytes) => write!(f, "the plugin passed its limit of {bytes} bytes of memory"),
        }?;
        write!(f, " while {}", self.phase)?;
        if !self.last_words.is_empty() {
            write!(f, "\nIts last words:\n  {}", self.last_words.join("\n  "))?;
        }
        for (depth, frame) in self.stack.iter().take(SHOWN_FRAMES).enumerate() {
            write!(f, "{}\n  {frame}", if depth == 0 { "\nIts stack:" } else { "" })?;
        }
        write!(f, "\nLikely cause: {}", self.likely_cause)
    }
}

#[test]
fn a_setting_is_blamed_only_when_the_plugin_has_refused_it() {
    let alarm =
        "Very slow compile? If you want to file a bug, run with envvar XLA_FLAGS=--xla_dump_to=/tmp/foo";
    let endings = [
        Ending::Timeout(Duration::ZERO),
        Ending::MemoryLimit(1),
        Ending::Signal(libc::SIGSEGV),
        Ending::Exit(1),
    ];
    for (ending, words) in endings.into_iter().flat_map(|ending| [(ending, alarm), (ending, "")]) {
        let cause = likely_cause(Suspect::ProgramBeingCompiled, ending, words);
        assert!(!cause.contains("XLA_FLAGS") && !cause.contains("malformed"), "{ending:?}: {cause}");
    }
    assert!(
        likely_cause(Suspect::Plugin, Ending::Exit(1), "Unknown flag in XLA_FLAGS: --a")
            .contains("XLA_FLAGS")
    );
}
