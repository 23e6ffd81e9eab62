//! Compiling and running without blocking.

mod cache;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once, mpsc};
use std::time::Duration;

use pjrt::ErrorKind::{Busy, InvalidArgument, Panicked};
use pjrt::array::Array;
use pjrt::{Buffer, Client, Code, CompileOptions, ElementType, Executable, Outputs, Task};

use crate::support::{assert_contains, assert_error, cpu, eventually};

/// Each run that has reached the plugin, by its argument.
static SEEN: Mutex<Vec<i32>> = Mutex::new(Vec::new());
/// The arguments whose runs the handler holds.
static HELD: Mutex<Vec<i32>> = Mutex::new(Vec::new());

/// Passes its argument through the handler. Each test has a thousand numbers of its own.
const HELD_IDENTITY: &str = "func.func @main(%x: tensor<i32>) -> tensor<i32> {
    %y = stablehlo.custom_call @hold_task(%x) {api_version = 4 : i32, has_side_effect = true, backend_config = {}}
      : (tensor<i32>) -> tensor<i32>
    return %y : tensor<i32> }";

fn client() -> Client {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        let hold = |x: &[i32], y: &mut [i32]| {
            SEEN.lock().unwrap().push(x[0]);
            eventually("the run is released", || !HELD.lock().unwrap().contains(&x[0]));
            y[0] = x[0];
            Ok(())
        };
        cpu().register_handler("hold_task", hold).unwrap();
    });
    cpu().client().build().unwrap()
}

fn seen(thousand: i32) -> Vec<i32> {
    SEEN.lock().unwrap().iter().copied().filter(|number| number / 1000 == thousand / 1000).collect()
}

fn release(number: i32) {
    HELD.lock().unwrap().retain(|held| *held != number);
}

fn request(executable: &Executable, number: i32) -> Task<Outputs> {
    executable.run_async([executable.client().scalar(number).unwrap()])
}

fn hold(executable: &Executable, number: i32) -> Task<Outputs> {
    HELD.lock().unwrap().push(number);
    let task = request(executable, number);
    eventually("the run has started", || seen(number).contains(&number));
    task
}

fn scalar(outputs: pjrt::Result<Outputs>) -> i32 {
    outputs.unwrap()[0].to_scalar().unwrap()
}

#[tokio::test]
async fn timers_fire_during_a_run_and_dropped_requests_never_reach_the_plugin() {
    let executable = client().compile_async(HELD_IDENTITY, &CompileOptions::new()).await.unwrap();
    let soon = Duration::from_millis(5);
    // The plugin runs this one inside its call, so `run` would hold the only thread.
    let mut held = hold(&executable, 1000);
    assert!(tokio::time::timeout(soon, &mut held).await.is_err());
    let first = tokio::spawn(request(&executable, 1001));
    for number in 1002..1020 {
        assert!(tokio::time::timeout(soon, request(&executable, number)).await.is_err());
    }
    let last = request(&executable, 1020);
    release(1000);
    assert_eq!([scalar(last.await), scalar(first.await.unwrap()), scalar(held.await)], [1020, 1001, 1000]);
    assert_eq!(seen(1000), [1000, 1001, 1020]);
}

#[test]
fn a_queue_is_bounded_and_a_dropped_task_leaves_it() {
    let client = client();
    let executable = client.compile_with(HELD_IDENTITY, &CompileOptions::new().portable(true)).unwrap();
    let (held, shared) = (hold(&executable, 2000), Arc::new(client.scalar(2001).unwrap()));
    let mut waiting: Vec<_> = (1..1024).map(|_| executable.run_async([shared.clone()])).collect();
    assert!(!waiting.iter().any(Task::is_ready));
    assert_error(request(&executable, 2002).wait(), Busy, &["1024 tasks", "drop"]);

    let on_another_device = client.upload([]).to(&client.devices()[1]).copy(&[2003]).unwrap();
    assert_eq!(scalar(executable.run_async([on_another_device]).wait()), 2003);
    waiting.clear();
    eventually("the arguments are released", || Arc::strong_count(&shared) == 1);
    let next = request(&executable, 2004);
    // A run that has started goes on without its task.
    drop(held);
    release(2000);
    assert_eq!((scalar(next.wait()), seen(2000)), (2004, vec![2000, 2003, 2004]));
}

#[test]
fn a_run_on_several_devices_keeps_its_place_on_each() {
    let client = client();
    let one = client.compile_with(HELD_IDENTITY, &CompileOptions::new().portable(true)).unwrap();
    let both = client.compile_with(HELD_IDENTITY, &CompileOptions::new().replicas(2)).unwrap();
    let pair = |number| {
        both.run_arrays_async([
            Array::from_slice(both.parameter_placement(0).unwrap(), [2], &[number; 2]).unwrap()
        ])
    };
    let second =
        |number| one.run_async([client.upload([]).to(&client.devices()[1]).copy(&[number]).unwrap()]);
    let _held = hold(&one, 3000);
    let (dropped, freed) = (pair(3001), second(3002));
    drop(dropped);
    assert_eq!(scalar(freed.wait()), 3002);
    let (_kept, behind) = (pair(3003), second(3004));
    release(3000);
    assert_eq!((scalar(behind.wait()), seen(3000)), (3004, vec![3000, 3002, 3003, 3003, 3004]));
}

#[test]
fn every_failure_ends_its_task_and_no_other() {
    let client = client();
    let executable = client.compile(HELD_IDENTITY).unwrap();
    assert_contains(client.compile_async("func.func", &CompileOptions::new()).wait().unwrap_err(), &["func"]);
    assert_error(executable.run_async(None::<Buffer>).wait(), InvalidArgument, &["takes 1 arguments"]);
    assert_error(executable.schedule::<()>(|_| panic!("on purpose")).wait(), Panicked, &["on purpose"]);
    assert_error(executable.schedule(|own| request(own, 4000).wait()).wait(), Busy, &["blocking call"]);
    let mut task = request(&executable, 4001);
    assert_eq!(scalar(pollster::block_on(&mut task)), 4001);
    assert_error(pollster::block_on(task), InvalidArgument, &["Await it once"]);
    assert_eq!(seen(4000), [4001]);
}

#[tokio::test]
async fn outputs_can_be_awaited() {
    let client = client();
    let executable = client.compile(HELD_IDENTITY).unwrap();
    for succeeds in [true, false] {
        let (x, promise) = client.upload([]).promise(ElementType::S32).unwrap();
        let mut outputs = executable.run([x]).unwrap().into_future();
        assert!(tokio::time::timeout(Duration::from_millis(5), &mut outputs).await.is_err());
        if succeeds {
            promise.fulfill(client.scalar(5000).unwrap()).unwrap();
            assert_eq!(scalar(outputs.await), 5000);
        } else {
            promise.fail(Code::ABORTED, "on purpose").unwrap();
            assert_contains(outputs.await.unwrap_err(), &["on purpose"]);
        }
    }
}

#[test]
fn a_download_does_not_wait_behind_unfinished_arrays() {
    let client = client();
    let promise = |_| {
        client
            .upload([])
            .promise(ElementType::S32)
            .map(|(buffer, promise)| (Array::from(buffer).to_vec_async::<i32>(), promise))
    };
    let waiting: Vec<_> = (0..40).map(promise).map(Result::unwrap).collect();
    let ready = client.scalar(7).unwrap().into_future().wait().unwrap();
    assert_eq!(Array::from(ready).to_vec_async::<i32>().wait().unwrap(), [7]);
    for (task, promise) in waiting {
        promise.fulfill(client.scalar(8).unwrap()).unwrap();
        assert_eq!(task.wait().unwrap(), [8]);
    }
}

#[test]
fn many_threads_queue_and_drop_tasks() {
    let (executable, running) = (client().compile(HELD_IDENTITY).unwrap(), Arc::new(AtomicUsize::new(0)));
    let (sender, finished) = mpsc::channel();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (executable, running, sender) = (&executable, &running, sender.clone());
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..500 {
                    let running = running.clone();
                    let task = executable
                        .schedule(move |_| Ok(running.fetch_add(1, SeqCst) + running.fetch_sub(1, SeqCst)));
                    random.bool().then(|| sender.send(task.wait().unwrap()).unwrap());
                }
            });
        }
    });
    let overlaps: Vec<usize> = finished.try_iter().collect();
    assert!(overlaps.len() > 900 && overlaps.iter().all(|count| *count == 1));
}
