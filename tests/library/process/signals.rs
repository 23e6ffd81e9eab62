//! A plugin may take over signals as it loads, and the host gets its own back.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::support::{Fake, in_child};

static HANDLED: AtomicI32 = AtomicI32::new(0);

pub fn handle(signal: c_int) {
    extern "C" fn checkpoint(signal: c_int) {
        HANDLED.store(signal, Ordering::SeqCst);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(signal, checkpoint as *const () as libc::sighandler_t) };
}

pub fn reaches_our_handler(signal: c_int) -> bool {
    // SAFETY: it takes only a number.
    unsafe { libc::raise(signal) };
    HANDLED.swap(0, Ordering::SeqCst) == signal
}

/// libtpu spares most handlers that it finds, so the fake plays one that does not.
#[test]
fn a_handler_that_a_plugin_replaced_is_put_back() {
    in_child(&[], || {
        for restore in [true, false] {
            handle(libc::SIGTERM);
            let fake = Fake::new(&[&format!("quirk ignores-signal {}", libc::SIGTERM)]);
            fake.source().restore_signal_handlers(restore).load().unwrap();
            assert_eq!(reaches_our_handler(libc::SIGTERM), restore);
        }
    });
}

#[test]
fn a_handler_that_the_host_installs_during_a_load_stays() {
    in_child(&[], || {
        // The plugin leaves the first alone, and then replaces the second.
        let (fake, signals) =
            (Fake::new(&[&format!("quirk ignores-signal {}", libc::SIGINT)]), [libc::SIGTERM, libc::SIGINT]);
        fake.during("PJRT_Plugin_Initialize", move || {
            std::thread::spawn(move || signals.map(handle)).join().map(drop).unwrap()
        });
        fake.source().load().unwrap();
        assert_eq!(signals.map(reaches_our_handler), [true; 2]);
    });
}
