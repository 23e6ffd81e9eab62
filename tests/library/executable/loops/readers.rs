//! A buffer that is still being read is never overwritten, whatever it has passed through.

use std::sync::mpsc::channel;

use pjrt::ElementType::F32;
use pjrt::dlpack::Tensor;

use super::*;
use crate::support::{Fake, eventually};

fn through_promise(x: Buffer) -> Buffer {
    let (promised, promise) = x.client().upload([4]).to(x.device()).promise(F32).unwrap();
    promise.fulfill(x).map(|()| promised).unwrap()
}

fn through_after(x: Buffer) -> Buffer {
    let event = x.client().scalar(0).unwrap().ready().unwrap();
    x.after(event).unwrap()
}

fn through_bitcast(x: Buffer) -> Buffer {
    x.bitcast(F32, [4]).unwrap()
}

fn through_dlpack(x: Buffer) -> Buffer {
    let device = x.device().clone();
    Tensor::from_buffer(x).unwrap().into_buffer_without_copy(&device).unwrap()
}

#[test]
fn a_queued_run_reads_what_it_was_given() {
    on_four_threads(|client| {
        let donating = case("all_reduce")
            .replace("%x: tensor<4xf32>", "%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}");
        let (total, single) = (client.compile(donating).unwrap(), queued(&client, ABS, false));
        let passages =
            [std::convert::identity, through_promise, through_after, through_bitcast, through_dlpack];
        for (first, second) in passages.iter().flat_map(|first| passages.map(|second| (first, second))) {
            let (gate, opens) = client.upload([4]).promise(F32).unwrap();
            let x = filled(gate.device(), 1.0);
            let (_held, read) = (single.run([&gate]).unwrap(), single.run([&x]).unwrap());
            let mut inputs = ones(&total);
            inputs[0] = [second(first(x))];
            assert_all(total.run_all(inputs), 4.0);
            opens.fulfill(filled(gate.device(), 0.0)).unwrap();
            assert_all(Ok(vec![read]), 4096.0);
        }
    });
}

#[test]
fn memory_is_handed_on_once_its_readers_have_ended() {
    on_four_threads(|client| {
        let (single, x) = (queued(&client, ABS, false), filled(&client.devices()[0], 1.0));
        let address = x.address().unwrap();
        single.run([&x]).unwrap().wait().unwrap();
        x.download::<f32>().unwrap().wait().unwrap();
        // A later run on the device ends only after the library has heard of the end of the first.
        single.run([filled(x.device(), 1.0)]).unwrap().ready().unwrap().wait().unwrap();
        assert_eq!(through_promise(x).address().unwrap(), address);
    });
}

#[test]
fn a_donation_does_not_wait_for_runs_that_do_not_read_the_buffer() {
    on_four_threads(|client| {
        let (go, goes) = channel();
        let goes = Mutex::new(goes);
        let waits = move |_: pjrt::ffi::InPlace<f32>| Ok(goes.lock().unwrap().recv()?);
        client.plugin().register_handler("waits", waits).unwrap();
        let (slow, update) = (queued(&client, &call("waits", "%x"), false), queued(&client, ABS, true));
        let x = filled(&client.devices()[0], 1.0);
        update.run([&x]).unwrap().wait().unwrap();
        // Otherwise the call waits for the run to start, as it releases the donated handle.
        let _open = client.upload([4]).promise(F32).unwrap();
        let _running = slow.run([filled(x.device(), 1.0)]).unwrap();
        let updated = update.run([x]).unwrap();
        go.send(()).unwrap();
        assert_all(Ok(vec![updated]), 4096.0);
    });
}

/// Newer plugins hand the memory on themselves, and PJRT does not promise that they remember its readers.
#[test]
fn the_fake_is_not_donated_memory_that_was_handed_on_while_it_was_read() {
    let fake = Fake::new(&[]);
    let client = fake.load().unwrap().client().build().unwrap();
    let identity = format!("func.func @main(%x: {ARRAY}) -> {ARRAY} {{ return %x : {ARRAY} }}");
    let identity = client.compile(identity).unwrap();
    let readers: [&dyn Fn(&Buffer); 5] = [
        &|_| (),
        &|x| drop(x.download::<f32>().unwrap()),
        &|x| drop(x.download_raw::<f32>(0, 4).unwrap()),
        &|x| drop(x.copy_to(&client.devices()[1]).unwrap()),
        &|x| drop(identity.run([x]).unwrap()),
    ];
    for (index, read) in readers.into_iter().enumerate() {
        for pass in [through_after, through_bitcast] {
            fake.set(&[]);
            let x = filled(&client.devices()[0], 1.0);
            fake.set(&["hold-events"]);
            read(&x);
            // A raw download starts on another thread.
            eventually("the reader is held", || index == 0 || fake.count("held") > 0);
            fake.set(&[]);
            let before = fake.count("donations");
            let outputs = identity.run([through_bitcast(pass(x))]).unwrap();
            assert_eq!(fake.count("donations") - before, i64::from(index == 0), "reader {index}");
            fake.release_events();
            assert_all(Ok(vec![outputs]), 1.0);
        }
    }
    drop((identity, client));
    eventually("everything is released", || fake.count("alive") == 0);
}
