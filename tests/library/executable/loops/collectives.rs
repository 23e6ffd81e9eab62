//! A collective always gets its devices.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use pjrt::ElementType::F32;
use pjrt::ffi::InPlace;

use super::*;
use crate::support::eventually;

/// How long a test gives a call that must not happen to happen. A slow machine can miss a fault, but not fail.
const CHANCE: Duration = Duration::from_millis(300);

#[test]
fn a_loop_that_never_waits() {
    on_four_threads(|client| {
        let total = client.compile(case("all_reduce")).unwrap();
        let inputs = ones(&total);
        let runs: Vec<_> = (0..5000).map(|_| total.run_all(&inputs)).collect();
        runs.into_iter().for_each(|run| assert_all(run, 4.0));
    });
}

#[test]
fn a_loop_beside_threads_that_keep_the_queues_full() {
    on_four_threads(|client| {
        let (total, single) = (client.compile(case("all_reduce")).unwrap(), queued(&client, ABS, false));
        let (inputs, done) = (ones(&total), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for [x] in [&inputs[0], &inputs[0], &inputs[3]] {
                scope.spawn(|| {
                    while !done.load(SeqCst) {
                        let runs: Vec<_> = (0..100).map(|_| single.run([&*x]).unwrap()).collect();
                        assert_all(Ok(runs), 4096.0);
                    }
                });
            }
            (0..300).for_each(|_| assert_all(total.run_all(&inputs), 4.0));
            done.store(true, SeqCst);
        });
    });
}

#[test]
fn runs_without_a_collective_pass_a_queue_that_waits_for_a_promise() {
    on_four_threads(|client| {
        let slow = |_: InPlace<f32>| {
            std::thread::yield_now();
            Ok(())
        };
        client.plugin().register_handler("slow", slow).unwrap();
        let text = format!(
            "func.func @main(%x: {ARRAY}) -> {ARRAY} {{ %y = {} return %y : {ARRAY} }}",
            call("slow", "%x")
        );
        let parallel = client.compile_with(text, &CompileOptions::new().replicas(4)).unwrap();
        let (single, inputs) = (queued(&client, ABS, false), ones(&parallel));
        let (promised, promise) = client.upload([4]).promise(F32).unwrap();
        let held: Vec<_> = (0..31).map(|_| single.run([&promised]).unwrap()).collect();
        let runs: Vec<_> = (0..500).map(|_| parallel.run_all(&inputs)).collect();
        promise.fulfill(filled(promised.device(), 1.0)).unwrap();
        runs.into_iter().for_each(|run| assert_all(run, 1.0));
        assert_all(Ok(held), 4096.0);
    });
}

#[test]
fn it_waits_for_a_device_that_is_full_behind_a_promise_and_holds_up_no_other() {
    on_four_threads(|client| {
        let (total, single) = (client.compile(case("all_reduce")).unwrap(), queued(&client, ABS, false));
        let (promised, promise) = client.upload([4]).promise(F32).unwrap();
        let held: Vec<_> = (0..32).map(|_| single.run([&promised]).unwrap()).collect();
        let (returned, has_returned) = mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| returned.send(total.run_all(ones(&total))).unwrap());
            assert!(has_returned.recv_timeout(CHANCE).is_err());
            let elsewhere = single.run([filled(&client.devices()[1], 0.5)]).unwrap();
            promise.fulfill(elsewhere[0].copy_to(promised.device()).unwrap()).unwrap();
            assert_all(has_returned.recv().unwrap(), 4.0);
        });
        assert_all(Ok(held), 2048.0 * 4096.0);
    });
}

#[test]
fn its_result_can_fulfil_a_promise_that_earlier_runs_wait_for() {
    on_four_threads(|client| {
        let donating = case("all_reduce")
            .replace("%x: tensor<4xf32>", "%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}");
        let (total, single) = (client.compile(donating).unwrap(), queued(&client, ABS, false));
        let ((promised, promise), inputs) = (client.upload([4]).promise(F32).unwrap(), ones(&total));
        let first = single.run([&promised]).unwrap();
        let second = single.run([first[0].copy_to(&client.devices()[2]).unwrap()]).unwrap();
        // It reads what the collective is donated, and cannot start yet.
        let reader = single.run(&inputs[0]).unwrap();
        let [sum] = total.run_all(inputs).unwrap().remove(0).into_array().unwrap();
        promise.fulfill(sum).unwrap();
        assert_all(Ok(vec![second]), 4.0 * 4096.0 * 4096.0);
        assert_all(Ok(vec![reader]), 4096.0);
    });
}

/// The steps wait for batches, which a thread prepares with runs of its own. It has to pass the run that waits
/// for the steps: a collective that needs their thread, or any run that needs room on their device.
#[test]
fn a_waiting_run_does_not_hold_up_the_thread_that_feeds_the_runs_before_it() {
    on_four_threads(|client| {
        let (sender, batches) = mpsc::sync_channel::<f32>(0);
        let batches = Mutex::new(batches);
        let batch =
            move |mut x: InPlace<f32>| Ok(batches.lock().unwrap().recv().map(|value| x.fill(value))?);
        client.plugin().register_handler("batch", batch).unwrap();
        let (prepare, step) = (queued(&client, ABS, false), queued(&client, &call("batch", "%x"), false));
        let identity = format!("func.func @main(%x: {ARRAY}) -> {ARRAY} {{ return %x : {ARRAY} }}");
        let parallel = client.compile_with(identity, &CompileOptions::new().replicas(4)).unwrap();
        let (total, devices) = (client.compile(case("all_reduce")).unwrap(), client.devices());
        for (later, steps, expected) in [(&total, 1, 4.0), (&total, 31, 4.0), (&parallel, 32, 1.0)] {
            let runs: Vec<_> = (0..steps).map(|_| step.run([filled(&devices[0], 0.0)]).unwrap()).collect();
            std::thread::scope(|scope| {
                let (returned, has_returned) = mpsc::channel();
                scope.spawn(move || returned.send(later.run_all(ones(later))).unwrap());
                assert!(has_returned.recv_timeout(CHANCE).is_err());
                for _ in 0..steps {
                    let batch = prepare.run([filled(&devices[3], -0.5)]).unwrap();
                    sender.send(batch[0].to_vec::<f32>().unwrap()[0]).unwrap();
                }
                assert_all(has_returned.recv().unwrap(), expected);
            });
            assert_all(Ok(runs), 2048.0 * 4096.0);
        }
    });
}

/// Each run outlasts the time for which a collective at first keeps later runs behind it.
#[test]
fn threads_whose_slow_runs_always_overlap_do_not_keep_it_waiting() {
    on_four_threads(|client| {
        let slow = |_: InPlace<f32>| {
            std::thread::sleep(Duration::from_millis(60));
            Ok(())
        };
        client.plugin().register_handler("slow", slow).unwrap();
        let (total, single) =
            (client.compile(case("all_reduce")).unwrap(), queued(&client, &call("slow", "%x"), false));
        let (inputs, done) = (ones(&total), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for [x] in &inputs {
                scope.spawn(|| {
                    while !done.load(SeqCst) {
                        single.run([&*x]).unwrap().wait().unwrap();
                    }
                });
            }
            (0..10).for_each(|_| assert_all(total.run_all(&inputs), 4.0));
            done.store(true, SeqCst);
        });
    });
}

/// Starts a long one-device run, and then a collective. Returns whether that started before the other had ended.
fn overlaps_a_long_run(client: &Client, patience: Duration) -> bool {
    static IS_RUNNING: AtomicBool = AtomicBool::new(false);
    let ((release, released), (started, has_started)) = (mpsc::channel::<()>(), mpsc::channel());
    let released = Mutex::new(released);
    let long = move |_: InPlace<f32>| {
        IS_RUNNING.store(true, SeqCst);
        Ok(released.lock().unwrap().recv()?)
    };
    client.plugin().register_handler("long", long).unwrap();
    client.plugin().register_handler("starts", move |_: InPlace<f32>| Ok(started.send(())?)).unwrap();
    let text = case("all_reduce").replace(
        "%y = \"stablehlo.all_reduce\"(%x)",
        &format!("%s = {}\n%y = \"stablehlo.all_reduce\"(%s)", call("starts", "%x")),
    );
    let (total, single) = (client.compile(text).unwrap(), queued(client, &call("long", "%x"), false));
    let long_run = single.run([filled(&client.devices()[0], 1.0)]).unwrap();
    eventually("the long run has a thread", || IS_RUNNING.load(SeqCst));
    std::thread::scope(|scope| {
        scope.spawn(|| assert_all(total.run_all(ones(&total)), 4.0));
        let overlaps = has_started.recv_timeout(patience).is_ok();
        release.send(()).unwrap();
        long_run.wait().unwrap();
        overlaps
    })
}

#[test]
fn it_waits_for_a_long_run_that_has_one_of_its_threads() {
    on_four_threads(|client| assert!(!overlaps_a_long_run(&client, CHANCE)));
}

#[test]
fn it_does_not_wait_if_there_is_a_thread_to_spare() {
    with_threads(5, |client| assert!(overlaps_a_long_run(&client, Duration::from_secs(120))));
}

#[test]
fn it_does_not_wait_for_a_run_on_its_callers_own_thread() {
    on_four_threads(|client| {
        let (entered, has_entered) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        let waits =
            move |_: InPlace<f32>| Ok(entered.send(()).map(|()| released.lock().unwrap().recv())??);
        client.plugin().register_handler("waits", waits).unwrap();
        let text = format!(
            "func.func @main(%x: {ARRAY}) -> {ARRAY} {{ %y = {} return %y : {ARRAY} }}",
            call("waits", "%x")
        );
        let (light, total) = (client.compile(text).unwrap(), client.compile(case("all_reduce")).unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| light.run([filled(&client.devices()[0], 1.0)]).unwrap().wait().unwrap());
            has_entered.recv().unwrap();
            assert_all(total.run_all(ones(&total)), 4.0);
            release.send(()).unwrap();
        });
    });
}

/// The manual says so, and a later release will offer calls that never block.
#[test]
fn a_loop_that_looks_cheap_runs_inside_the_call() {
    on_four_threads(|client| {
        let arguments = [client.scalar(1000).unwrap(), client.buffer(&[0.0_f32; 1024], [1024]).unwrap()];
        let outputs = client.compile(case("long_loop")).unwrap().run(arguments).unwrap();
        outputs.try_wait().expect("it has ended").unwrap();
        // The fixed point of the cosine.
        assert!((outputs[0].to_vec::<f32>().unwrap()[1023] - 0.739_085_1).abs() < 1e-6);
    });
}

/// By itself, the plugin aborts 40 seconds after its warning, which this brings forward.
#[test]
fn it_waits_for_a_device_that_is_very_late() {
    if Child::case().is_none() {
        install("cpu");
        let mut child = Child::new("");
        child.0.env("XLA_FLAGS", "--xla_cpu_collective_call_warn_stuck_timeout_seconds=0");
        child.passes();
        return;
    }
    let client = Client::cpu().unwrap();
    let late = |_: InPlace<f32>, call: &pjrt::ffi::Call| {
        std::thread::sleep(Duration::from_secs(if call.device_ordinal()? == 2 { 42 } else { 0 }));
        Ok(())
    };
    client.plugin().register_handler("late", late).unwrap();
    let text = case("all_reduce").replace("(%x) (", "(%late) (");
    let text = text.replace("-> tensor<4xf32> {", &format!("-> {ARRAY} {{ %late = {}", call("late", "%x")));
    let total = client.compile(text).unwrap();
    assert_all(total.run_all(ones(&total)), 4.0);
}
