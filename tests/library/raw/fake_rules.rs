//! The fake plugin is as strict as libtpu, without which the tests that use it would prove nothing.

use std::os::unix::process::ExitStatusExt;

use pjrt_sys::*;

use crate::support::{Child, Fake, assert_contains, run};

/// Calls a function without the library's protection, and returns whether it succeeded.
fn call<F: Function<Table = PJRT_Api, Output = *mut PJRT_Error>>(fake: &Fake, args: &mut F) -> bool {
    // SAFETY: the table has our own header's size, and the fake checks every handle.
    unsafe {
        let table = &*fake.symbol::<extern "C" fn() -> *const PJRT_Api>("GetPjrtApi")();
        F::slot(table).unwrap()(args).is_null()
    }
}

#[test]
fn misuse_aborts() {
    let Some(case) = Child::case() else {
        for (case, words) in [("early", "came before"), ("twice", "after a success"), ("dead", "not a live")]
        {
            let ran = run(&mut Child::new(case).0);
            assert_eq!(ran.status.signal(), Some(libc::SIGABRT), "{ran:?}");
            assert_contains(ran.stderr, &[words]);
        }
        return;
    };
    let fake = Fake::new(&[]);
    if case != "early" {
        fake.load().unwrap();
    }
    fake.count("calls");
    // The abort would leave the copy behind.
    std::fs::remove_dir_all(fake.path().parent().unwrap()).unwrap();
    match &*case {
        "twice" => call(&fake, &mut PJRT_Plugin_Initialize_Args::new()),
        _ => call(&fake, &mut PJRT_Client_Destroy_Args::new()),
    };
}

#[test]
fn a_held_event_is_ready_once_released() {
    let fake = Fake::new(&["hold-events"]);
    fake.load().unwrap();
    // SAFETY: this is its signature in control.rs.
    let event = unsafe { fake.symbol::<extern "C" fn(u32) -> *mut PJRT_Event>("fake_event") }(0);
    let mut ready = PJRT_Event_IsReady_Args::new();
    ready.event = event;
    assert!(call(&fake, &mut ready) && !ready.is_ready);
    fake.release_events();
    assert!(call(&fake, &mut ready) && ready.is_ready);

    let (mut wait, mut destroy) = (PJRT_Event_Await_Args::new(), PJRT_Event_Destroy_Args::new());
    (wait.event, destroy.event) = (event, event);
    assert!(call(&fake, &mut wait) && call(&fake, &mut destroy));
    assert_eq!((fake.count("created Event"), fake.count("alive")), (1, 0));
}
