//! Initialisation. Two frameworks in one process each do it, and neither knows of the other.

use std::sync::Barrier;

use pjrt::probing;
use pjrt::supervise::Phase;
use pjrt_sys::*;

use super::{INITIALIZED, Probe, VERSION, probe};
use crate::check::api;
use crate::check::subject::Subject;
use crate::check::verdict::{Probed, Stop};

const THREADS: usize = 8;

pub fn probes() -> Vec<Probe> {
    vec![
        probe(INITIALIZED, VERSION, "the plugin initialises", |subject| subject.plugin().map(drop)),
        probe("init.repeated", INITIALIZED, "a second initialisation succeeds", repeated),
        probe("init.concurrent", INITIALIZED, "8 threads can all make the first one at once", concurrent),
        probe("init.attributes", INITIALIZED, "the plugin's attributes have names, each once", attributes),
    ]
}

fn repeated(subject: &Subject<'_>) -> Probed {
    let api = subject.api()?;
    probing::keeping_signal_handlers(&api.table, || api.call(&mut PJRT_Plugin_Initialize_Args::new()))?
}

fn concurrent(subject: &Subject<'_>) -> Probed {
    let api = subject.opened()?;
    let (initialize, start) = (api.slot::<PJRT_Plugin_Initialize_Args>()?, Barrier::new(THREADS));
    // Here and not in each thread, where the lock on the socket would put them in order.
    crate::worker::fix_phase(Phase::Calling("PJRT_Plugin_Initialize from several threads"));
    let race = || {
        leave_signal_stack();
        start.wait();
        // SAFETY: it takes no arguments. Whether it survives the other threads is the question.
        let error = unsafe { api::call_slot(initialize, &mut PJRT_Plugin_Initialize_Args::new()) }?;
        api.outcome(PJRT_Plugin_Initialize_Args::NAME, error)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(race)).collect();
        let lost = |_| Err(Stop::Fail("a thread ended inside the call".into()));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(lost))
    })
}

/// libtpu's handler would overflow the small one that Rust gives a thread, and so disguise an abort.
fn leave_signal_stack() {
    let none =
        libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: libc::SIGSTKSZ };
    // SAFETY: it only reads `none`, and no handler is running on this thread.
    unsafe { libc::sigaltstack(&none, std::ptr::null_mut()) };
}

fn attributes(subject: &Subject<'_>) -> Probed {
    let out = call!(subject.api()?, PJRT_Plugin_Attributes_Args {})?;
    let mut names = Vec::new();
    for attribute in api::array(&out, out.attributes, out.num_attributes)? {
        let name = api::bytes(&out, attribute.name, attribute.name_size)?;
        expect!(!name.is_empty(), "an attribute has no name");
        expect!(!names.contains(&name), "it has the attribute {} twice", name.escape_ascii());
        names.push(name);
    }
    // This reads the values.
    Ok(subject.plugin()?.attributes().map(drop)?)
}
