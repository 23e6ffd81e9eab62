//! A failure reaches the runs that depend on it, and no others, at a cost that does not grow.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;

use pjrt::ElementType::F32;
use pjrt::ffi::InPlace;
use pjrt::{Code, ErrorKind};

use super::*;
use crate::executable::overhead::peak_growth;
use crate::support::{assert_contains, assert_error};

const STEPS: usize = 8000;
/// The losses and their errors take about 10 MB, and a message that grew with each step would take 1 GB.
const FLAT: usize = 100 << 20;

fn register_batch(client: &Client) {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let batch =
        |_: &mut [f32]| if CALLS.fetch_add(1, SeqCst) == 10 { Err("no more data".into()) } else { Ok(()) };
    client.plugin().register_handler("batch", batch).unwrap();
}

#[track_caller]
fn assert_first_failure(buffer: &Buffer) {
    let error = buffer.wait().unwrap_err();
    let (_, words) = error.full_message().split_once(": ").unwrap();
    assert_eq!(words, "the custom call `batch` failed: no more data");
}

#[test]
fn a_training_loop_keeps_the_first_error() {
    on_four_threads(|client| {
        register_batch(&client);
        let step = client.compile(case("training_step")).unwrap();
        let mut losses = Vec::new();
        let growth = peak_growth(|| {
            let mut weights = client.buffer(&[1.0_f32; 4096], [4096]).unwrap();
            for _ in 0..STEPS {
                let [loss, next] = step.run([weights]).unwrap().into_array().unwrap();
                losses.push(loss);
                weights = next;
            }
        });
        assert_eq!(losses[9].to_scalar::<f32>().unwrap(), 4096.0);
        [10, 11, 100, STEPS - 1].into_iter().for_each(|step| assert_first_failure(&losses[step]));
        assert!(growth < FLAT, "{growth}");
    });
}

/// No step has ended when the next is started, since each waits for a promise. The state hops between two devices.
#[test]
fn a_loop_that_is_always_ahead_of_its_failure() {
    on_four_threads(|client| {
        register_batch(&client);
        let text = case("training_step").replace(" {tf.aliasing_output = 1 : i32}", ", %turn: tensor<4xf32>");
        let step = client.compile_with(text, &CompileOptions::new().portable(true)).unwrap();
        let (mut losses, mut weights) = (Vec::new(), client.buffer(&[1.0_f32; 4096], [4096]).unwrap());
        let (devices, mut open) = (client.devices(), std::collections::VecDeque::new());
        let growth = peak_growth(|| {
            for device in devices[..2].iter().cycle().take(STEPS) {
                let (turn, promise) = client.upload([4]).to(device).promise(F32).unwrap();
                let [loss, next] = step.run([&weights, &turn]).unwrap().into_array().unwrap();
                weights = next.copy_to(&devices[usize::from(*device == devices[0])]).unwrap();
                losses.push(loss);
                open.push_back((promise, filled(device, 0.0)));
                open.drain(..open.len().saturating_sub(3))
                    .for_each(|(promise, turn)| promise.fulfill(turn).unwrap());
            }
            open.into_iter().for_each(|(promise, turn)| promise.fulfill(turn).unwrap());
            assert_first_failure(&losses[STEPS - 1]);
        });
        assert!(growth < FLAT, "{growth}");
    });
}

#[test]
fn an_array_of_dynamic_shape_passes_its_failure_on() {
    on_four_threads(|client| {
        client.plugin().register_handler("fails", |_: InPlace<f32>| Err("no more data".into())).unwrap();
        let bounded = "tensor<?xf32, #stablehlo.bounds<4>>";
        let text = format!(
            "func.func @main(%x: {ARRAY}, %w: tensor<4096xf32>) -> ({bounded}, tensor<4096xf32>) {{
               %y = {}
               %n = stablehlo.constant dense<2> : tensor<i32>
               %z = stablehlo.set_dimension_size %y, %n, dim = 0 : ({ARRAY}, tensor<i32>) -> {bounded}
               %v = stablehlo.add %w, %w : tensor<4096xf32>
               return %z, %v : {bounded}, tensor<4096xf32> }}",
            call("fails", "%x")
        );
        let arguments = [filled(&client.devices()[0], 1.0), client.buffer(&[0.0_f32; 4096], [4096]).unwrap()];
        let failed = client.compile(text).unwrap().run(arguments).unwrap();
        failed.wait().unwrap_err();
        let identity = client
            .compile(format!("func.func @main(%x: {bounded}) -> {bounded} {{ return %x : {bounded} }}"));
        let outcome = identity.unwrap().run([&failed[0]]).and_then(|outputs| outputs.wait());
        assert_contains(outcome.unwrap_err(), &["`fails` failed: no more data"]);
    });
}

#[test]
fn a_run_that_overwrites_a_buffer_does_not_fail_with_one_that_read_it() {
    on_four_threads(|client| {
        let (entered, has_entered) = mpsc::channel();
        let fails = move |_: InPlace<f32>| {
            entered.send(())?;
            // So that the next run is started meanwhile. A slow machine can miss that, but not fail.
            std::thread::sleep(std::time::Duration::from_millis(100));
            Err("out of luck".into())
        };
        client.plugin().register_handler("fails", fails).unwrap();
        let (reader, update) = (queued(&client, &call("fails", "%x"), false), queued(&client, ABS, true));
        let donating = case("all_reduce")
            .replace("%x: tensor<4xf32>", "%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}");
        let (total, first) = (client.compile(donating).unwrap(), &client.devices()[0]);

        let x = filled(first, 1.0);
        let (address, read) = (x.view::<f32>().unwrap().as_ptr(), reader.run([&x]).unwrap());
        has_entered.recv().unwrap();
        let updated = update.run([x]).unwrap();
        assert_eq!(updated[0].view::<f32>().unwrap(), [4096.0; 4]);
        assert_eq!(updated[0].view::<f32>().unwrap().as_ptr(), address, "its memory was not reused");
        assert_error(read.wait(), ErrorKind::Plugin, &["out of luck"]);

        let inputs = ones(&total);
        let read = reader.run(&inputs[1]).unwrap();
        assert_all(total.run_all(inputs), 4.0);
        read.wait().unwrap_err();

        // Behind a promise the reader cannot be waited for, whether the buffer is that promise or is ready.
        let ((promised, promise), x) = (client.upload([4]).promise(F32).unwrap(), filled(first, 2.0));
        let reads = [&promised, &x].map(|buffer| reader.run([buffer]).unwrap());
        let updates = [promised, x].map(|buffer| update.run([buffer]).unwrap());
        promise.fulfill(filled(first, 2.0)).unwrap();
        assert_all(Ok(updates.into()), 8192.0);
        assert!(reads.iter().all(|read| read.wait().is_err()));

        let (promised, promise) = client.upload([4]).promise(F32).unwrap();
        let (_read, updated) = (reader.run([&promised]).unwrap(), update.run([promised]).unwrap());
        promise.fail(Code::DATA_LOSS, "a bad checksum").unwrap();
        assert_contains(updated.wait().unwrap_err(), &["a bad checksum"]);
    });
}
