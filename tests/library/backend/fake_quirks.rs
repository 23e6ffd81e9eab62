//! Each workaround on the fake plugin, where the sanitizers can see it. None may change a result or leak.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pjrt::ElementType::F32;
use pjrt::ffi::InPlace;
use pjrt::{Arg, Buffer, Client, Code, Executable, Result};

use crate::raw::sweep::{MACHINE, everything, sweep_with_quirks};
use crate::support::{Fake, assert_contains, eventually, in_child};

const VALUES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const REPLICATED: &str = "mhlo.num_replicas = 2";

/// The fake reads only the words that it knows.
fn compile(client: &Client, words: &str) -> Result<Executable> {
    client.compile(format!(
        "// {words}\nfunc.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{ return %x : tensor<4xf32> }}"
    ))
}

fn on_both(client: &Client) -> Result<Vec<[Buffer; 1]>> {
    client.devices()[..2].iter().map(|device| Ok([client.upload([4]).to(device).copy(&VALUES)?])).collect()
}

/// More steps than a device may have in flight, which donate and borrow by turns.
fn steps(identity: &Executable, mut state: Buffer, count: usize) -> Result<Vec<f32>> {
    for step in 0..count {
        let argument = if step % 3 == 0 { Arg::Borrow(&state) } else { Arg::Donate(state) };
        [state] = identity.run([argument])?.into_array()?;
    }
    state.to_vec()
}

fn collectives(client: &Client, count: usize) -> Result<()> {
    let (total, mut state) = (compile(client, &format!("{REPLICATED} all_reduce"))?, on_both(client)?);
    for _ in 0..count {
        state =
            total.run_all(state)?.into_iter().map(|outputs| outputs.into_array()).collect::<Result<_>>()?;
    }
    state.iter().try_for_each(|[buffer]| buffer.to_vec::<f32>().map(|values| assert_eq!(values, VALUES)))
}

fn failures(client: &Client, identity: &Executable) {
    let (promised, promise) = client.upload([4]).promise(F32).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| promise.fail(Code::DATA_LOSS, "a bad checksum").unwrap());
        assert_contains(steps(identity, promised, 40).unwrap_err(), &["a bad checksum"]);
    });
    client.plugin().register_handler("fails", |_: InPlace<f32>| Err("out of luck".into())).unwrap();
    let failing = compile(client, &format!("{REPLICATED} all_reduce custom_call @fails(")).unwrap();
    let outcome = failing.run_all(on_both(client).unwrap()).and_then(|outputs| outputs[0].wait());
    assert_contains(outcome.unwrap_err(), &["out of luck"]);
}

/// Three threads start work, and a fourth ends it.
fn loops(fake: &Fake) {
    let (client, is_done) = (fake.load().unwrap().client().build().unwrap(), AtomicBool::new(false));
    let identity = compile(&client, "").unwrap();
    fake.set(&[&MACHINE[..], &["hold-events"]].concat());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                fake.release_events();
                std::thread::yield_now();
            }
        });
        let ended = [
            scope.spawn(|| {
                assert_eq!(steps(&identity, client.buffer(&VALUES, [4]).unwrap(), 80).unwrap(), VALUES)
            }),
            scope.spawn(|| collectives(&client, 10).unwrap()),
            scope.spawn(|| failures(&client, &identity)),
        ]
        .map(|thread| thread.join());
        is_done.store(true, SeqCst);
        assert!(ended.iter().all(std::result::Result::is_ok));
    });
    fake.set(&MACHINE);
    fake.release_events();
}

#[test]
fn each_quirk_alone_and_all_together() {
    in_child(&[], || {
        for quirks in pjrt::test_util::QUIRKS.chunks(1).chain([&[], pjrt::test_util::QUIRKS]) {
            println!("{quirks:?}");
            let fake = Fake::with_quirks(&MACHINE, quirks);
            everything(&fake).unwrap();
            loops(&fake);
            // A plugin that has a handler keeps one execute context, which has no handle of ours.
            eventually("nothing else is alive", || {
                (fake.count("alive"), pjrt::stats().live_handles()) == (1, 0)
            });
        }
    });
}

#[test]
fn sweep_runs_with_every_quirk() {
    sweep_with_quirks(pjrt::test_util::QUIRKS, |plugin| {
        let client = plugin.client().build()?;
        assert_eq!(steps(&compile(&client, "")?, client.buffer(&VALUES, [4])?, 4)?, VALUES);
        collectives(&client, 2)
    });
}

#[test]
fn a_gpu_plugin_is_known_by_its_extension_under_any_name() {
    let copies = |faults: &[&str]| {
        let fake = Fake::new(&[faults, &["quirk copies-in-place"]].concat());
        let client = fake.load().unwrap().client().build().unwrap();
        let x = client.buffer(&VALUES, [4]).unwrap();
        let before = fake.count("created Buffer");
        assert_eq!(steps(&compile(&client, "").unwrap(), x, 1).unwrap(), VALUES);
        fake.count("created Buffer") - before - 1
    };
    // Extension 0 is that of custom calls on a GPU. Before 0.115, a borrowed donor has to be copied.
    assert!(copies(&["extensions 0", "version 0 114"]) > 0);
    assert_eq!(copies(&["extensions 0", "version 0 115"]), 0);
    assert_eq!(copies(&["extensions none", "version 0 114"]), 0);
}
