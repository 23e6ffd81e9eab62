//! What no real plugin here does on demand.

use std::sync::{Arc, mpsc};

use pjrt::ffi::{self, Call, InPlace};
use pjrt::{ErrorKind, RunOptions};

use super::*;
use crate::support::{Fake, assert_error, eventually};

fn nothing(_: InPlace<f32>) -> ffi::Result {
    Ok(())
}

fn client_of(fake: &Fake) -> Client {
    fake.load().unwrap().client().build().unwrap()
}

#[test]
fn a_handler_speaks_the_plugins_version_if_it_can() {
    for versions in ["1 1", "2 2", "3 9"] {
        let fake = Fake::new(&[&format!("quirk ffi-version {versions}")]);
        fake.load().unwrap().register_handler("nothing", nothing).unwrap();
        run_unary(&client_of(&fake), "nothing", "").unwrap();
    }
}

#[test]
fn a_registration_that_does_not_take_is_an_error() {
    for (fault, kind, words) in [
        (
            "quirk ffi-version 8 9",
            ErrorKind::Incompatible,
            "It has XLA FFI 0.9, and this program speaks up to 0.4",
        ),
        ("quirk ffi-silent", ErrorKind::Incompatible, "did not take the custom call `held`"),
        ("fail PJRT_FFI_Register_Handler 13", ErrorKind::Plugin, "told to fail"),
        ("fail PJRT_ExecuteContext_Create 13", ErrorKind::Plugin, "told to fail"),
    ] {
        let (fake, captured) = (Fake::new(&[fault]), Arc::new(()));
        let (plugin, held) = (fake.load().unwrap(), captured.clone());
        let handler = move |_: &Call| Err(format!("{held:?}").into());
        assert_error(plugin.register_handler("held", handler), kind, &[words]);
        assert_eq!(Arc::strong_count(&captured), 1);
        fake.set(&[]);
        plugin.register_handler("held", nothing).unwrap();
    }
    let old = Fake::new(&["table ends-before PJRT_FFI_Register_Handler"]).load().unwrap();
    assert_error(
        old.register_handler("nothing", nothing),
        ErrorKind::Unsupported,
        &["no PJRT_FFI_Register_Handler"],
    );
}

#[test]
fn a_name_that_only_the_plugin_knows_is_refused() {
    let fake = Fake::new(&[]);
    let client = client_of(&fake);
    client.plugin().register_handler("shared", nothing).unwrap();
    // SAFETY: it never succeeds. The fake has one table for all platforms, and we have two.
    let outcome = unsafe { client.register_device_handler("shared", |_| Err("never".into())) };
    assert_error(outcome, ErrorKind::AlreadyExists, &["`shared`"]);
}

#[test]
fn a_devices_memory_is_never_a_slice() {
    let (fake, (report, reports)) = (Fake::new(&[]), mpsc::channel());
    let client = client_of(&fake);
    let launch = move |call: &Call| {
        for outcome in [
            call.input::<f32>(0).map(drop),
            call.output::<f32>(0).map(drop),
            call.in_place::<f32>(0, 0).map(drop),
        ] {
            assert_error(outcome, ErrorKind::InvalidArgument, &["is on a device"]);
        }
        assert_error(call.device_ordinal(), ErrorKind::Unsupported, &["has no XLA_FFI_DeviceOrdinal_Get"]);
        Ok(report.send([
            call.input_pointer(0)?.addr(),
            call.output_pointer(0)?.addr(),
            call.stream()? as usize,
        ])?)
    };
    // SAFETY: the fake's output is its argument, whatever the handler does.
    unsafe { client.register_device_handler("launch", launch) }.unwrap();
    run_unary(&client, "launch", "").unwrap();
    assert_eq!(reports.try_recv(), Ok([0x100, 0x200, 0x300]));
}

#[test]
fn data_lasts_until_the_run_has_ended_and_is_dropped_on_our_thread() {
    struct Noisy(mpsc::Sender<String>);
    impl Drop for Noisy {
        fn drop(&mut self) {
            self.0.send(format!("dropped on {}", std::thread::current().name().unwrap())).unwrap();
        }
    }
    let (fake, (report, reports)) = (Fake::new(&[]), mpsc::channel());
    let client = client_of(&fake);
    client
        .plugin()
        .register_handler("uses", |call: &Call| Ok(call.data::<Noisy>()?.0.send("used".into())?))
        .unwrap();
    let (program, x) = (unary(&client, "uses", ""), one_to_four(&client));
    fake.set(&["hold-events"]);
    drop(program.run_with([x], &RunOptions::new().data(Noisy(report))).unwrap());
    assert_eq!((reports.try_recv().ok(), fake.count("destroyed ExecuteContext")), (None, 0));
    fake.release_events();
    assert_eq!(reports.iter().collect::<Vec<_>>(), ["used", "dropped on pjrt-callback"]);
    eventually("the context is destroyed", || fake.count("destroyed ExecuteContext") == 1);
}

#[test]
fn options_reach_a_plugin_that_is_new_enough() {
    for (options, name, since) in [
        (RunOptions::new().data(1), "data", 64),
        (RunOptions::new().call_location("a.rs\0:7"), "call_location", 76),
        (RunOptions::new().incarnations([(0, 5), (3, 9)]), "incarnations", 78),
    ] {
        let run = |minor: i32| {
            let fake = Fake::new(&[&format!("version 0 {minor}")]);
            let client = client_of(&fake);
            client.compile(IDENTITY)?.run_with([one_to_four(&client)], &options)?.wait()?;
            let counted = ["successes PJRT_FFI_UserData_Add", r"location a.rs\0:7", "incarnation 3"];
            Ok(counted.map(|name| fake.count(name)))
        };
        assert_error(
            run(since - 1),
            ErrorKind::Unsupported,
            &[&format!("`{name}` needs PJRT API 0.{since}")],
        );
        assert_eq!(
            run(since).unwrap(),
            [(since == 64).into(), (since == 76).into(), if since == 78 { 9 } else { 0 }]
        );
    }
}

const IDENTITY: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";

#[test]
fn try_wait_never_waits() {
    for version in ["version 0 73", "version 0 81"] {
        let fake = Fake::new(&[version]);
        let client = client_of(&fake);
        let (program, x) = (client.compile(IDENTITY).unwrap(), one_to_four(&client));
        fake.set(&["hold-events"]);
        let good = program.run([&x]).unwrap();
        fake.set(&["hold-events", "fail-work PJRT_LoadedExecutable_Execute 15"]);
        let bad = program.run([&x]).unwrap();
        assert!(good.try_wait().is_none() && bad.try_wait().is_none());
        fake.release_events();
        good.try_wait().unwrap().unwrap();
        assert_error(bad.try_wait().unwrap(), ErrorKind::Plugin, &["DATA_LOSS"]);
    }
}

#[test]
fn sweep_a_run_with_data() {
    crate::raw::sweep::sweep(|plugin| {
        let run = |client: Client| {
            let x = client.buffer(&[1.0_f32; 4], [4])?;
            client.compile(IDENTITY)?.run_with([x], &RunOptions::new().data(1))?.try_wait().unwrap()
        };
        let outcome = run(plugin.client().build()?);
        // The context goes on another thread, and its destructor is one of the scenario's calls.
        eventually("the run is released", || pjrt::stats().live_handles() == 0);
        outcome
    });
}
