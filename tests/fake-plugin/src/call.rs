//! The one wrapper around every function: it counts calls and injects faults.

use std::ffi::c_void;
use std::sync::Mutex;
use std::time::Duration;

use crate::error::{Outcome, Status};
use crate::{counters, die, faults, libtpu, nonconformance};

pub type Callback = extern "C" fn(*mut c_void);

/// Functions' names, each with a callback for its next call and that callback's argument.
pub static CALLBACKS: Mutex<Vec<(String, Callback, usize)>> = Mutex::new(Vec::new());

const INITIALIZE: &str = "PJRT_Plugin_Initialize";

pub fn wrap(function: &str, body: impl FnOnce() -> Outcome) -> Outcome {
    libtpu::check_usable(function);
    let initialized = counters::get("successes PJRT_Plugin_Initialize") > 0;
    if function == INITIALIZE {
        let is_repeated = initialized && !libtpu::is_on();
        if (counters::add("initializing", 1) > 1 || is_repeated) && !nonconformance::is_conforming() {
            die("PJRT_Plugin_Initialize overlapped with itself, or came after a success");
        }
    } else if !initialized {
        die(format!("{function} came before PJRT_Plugin_Initialize"));
    }

    let outcome = match inject(function) {
        // A destructor has no second chance, so it releases its object even when it fails.
        Err(status) if function.ends_with("_Destroy") || function.contains("_Decrease") => {
            counters::add("failed destructors", 1);
            body().and(Err(status))
        }
        injected => injected.and_then(|()| body()),
    };
    counters::add(&format!("successes {function}"), outcome.is_ok().into());
    if function == INITIALIZE {
        counters::add("initializing", -1);
    }
    outcome
}

fn inject(function: &str) -> Outcome {
    let (nth_overall, nth) = (counters::add("calls", 1), counters::add(&format!("calls {function}"), 1));
    let due = |action| {
        let rest = faults::find(&[action, function])?;
        let words: Vec<&str> = rest.split(' ').collect();
        let is_due = match words[..] {
            [.., "after", count] => counters::get(&format!("successes {function}")) >= faults::parse(count),
            [.., "times", count] => nth <= faults::parse(count),
            _ => true,
        };
        is_due.then(|| words[0].to_owned())
    };

    let callback = CALLBACKS.lock().unwrap().extract_if(.., |(name, ..)| name == function).next();
    if let Some((_, callback, argument)) = callback {
        callback(std::ptr::with_exposed_provenance_mut(argument));
    }
    if let Some(milliseconds) = due("slow") {
        std::thread::sleep(Duration::from_millis(faults::parse(&milliseconds)));
    }
    if let Some(signal) = due("crash") {
        eprintln!("fake plugin: last words");
        crash(&signal);
    }
    if let Some(status) = due("exit") {
        eprintln!("fake plugin: last words");
        // SAFETY: this is the call that real plugins make, with whatever it does to other threads.
        unsafe { libc::exit(faults::parse(&status)) };
    }
    if due("hang").is_some() {
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
    if faults::has(&["exact-sizes", function]) {
        return Err(Status::new(3, format!("Unexpected {function}_Args size: expected 8, got 16")));
    }
    match due("fail").or_else(|| faults::find(&["fail-call", &nth_overall.to_string()])) {
        Some(code) => Err(Status::new(faults::parse(&code), "fake plugin: told to fail")),
        None => Ok(()),
    }
}

fn crash(name: &str) -> ! {
    let signal = match name {
        "SIGABRT" => libc::SIGABRT,
        "SIGBUS" => libc::SIGBUS,
        "SIGFPE" => libc::SIGFPE,
        "SIGILL" => libc::SIGILL,
        "SIGKILL" => libc::SIGKILL,
        "SIGSEGV" => libc::SIGSEGV,
        "SIGTERM" => libc::SIGTERM,
        "SIGTRAP" => libc::SIGTRAP,
        _ => die(format!("{name} is not a signal that it knows")),
    };
    // SAFETY: the calls take only numbers and a live struct. The host's handler goes first, since
    // Rust's would return from a SIGSEGV that was raised by hand.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        if matches!(signal, libc::SIGSEGV | libc::SIGBUS) {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::raise(signal);
    }
    die(format!("{name} is blocked"))
}
