//! Handles go in any order, on any thread, while work is under way.

use std::sync::{Barrier, Mutex, OnceLock};

use fastrand::Rng;
use pjrt::{Buffer, Event, Executable, HostArray};

use super::{
    SIDE, both_paths, chain, client, cpu_client, end_a_hang, idempotent, only, squarer, viewed,
    wait_for_no_handles,
};
use crate::support::{Child, in_child, install, nth_device};

#[test]
fn a_buffer_outlives_the_handles_that_it_came_from() {
    let buffer = chain(&squarer(&client()), 2);
    assert!(std::thread::spawn(move || buffer.to_vec::<f32>()).join().unwrap().unwrap() == idempotent());
}

#[test]
fn the_client_may_go_with_runs_in_flight() {
    in_child(&[], || {
        for runs in [1, 2, 5, 50, 50] {
            drop(chain(&squarer(&client()), runs));
            wait_for_no_handles();
        }
    });
}

/// The plugin starts a run only once its argument is ready, so here it has work that no thread holds.
#[test]
fn the_client_may_go_with_runs_that_wait_for_other_devices() {
    in_child(&[], || {
        for hops in [2, 4, 8, 16, 16, 16] {
            let client = client();
            let square = super::squarer_with(&client, &pjrt::CompileOptions::new().portable(true));
            let (devices, first) = (client.devices(), chain(&square, 5));
            let hop =
                |x: Buffer, hop: usize| only(square.run([x.copy_to(&devices[hop % devices.len()]).unwrap()]));
            drop((1..hops).fold(first, hop));
            drop((square, devices, client));
            wait_for_no_handles();
        }
    });
}

/// The ends of a chain of runs on four replicas, which meet in each run.
fn chain_of_collectives(runs: usize) -> Vec<Buffer> {
    let (client, array) = (cpu_client(), super::tensor(pjrt::ElementType::F32, &[SIDE, SIDE]));
    let text = format!(
        r#"func.func @main(%x: {array}) -> {array} {{
             %y = stablehlo.dot %x, %x : ({array}, {array}) -> {array}
             %z = "stablehlo.all_reduce"(%y) ({{
               ^bb0(%a: tensor<f32>, %b: tensor<f32>):
                 %c = stablehlo.maximum %a, %b : tensor<f32>
                 stablehlo.return %c : tensor<f32>
             }}) {{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}} : ({array}) -> {array}
             return %z : {array}
           }}"#
    );
    let program = client.compile_with(&text, &pjrt::CompileOptions::new().replicas(4)).unwrap();
    let upload = |device| client.upload([SIDE, SIDE]).to(device).copy(&idempotent()).unwrap();
    let run = |inputs: Vec<Buffer>, _| {
        program.run_all(inputs.into_iter().map(|x| [x])).unwrap().into_iter().flatten().collect()
    };
    (0..runs).fold(program.devices().iter().map(upload).collect(), run)
}

#[test]
fn the_client_may_go_with_collectives_in_flight() {
    in_child(&[], || {
        end_a_hang();
        for runs in [1, 2, 20, 20] {
            drop(chain_of_collectives(runs));
            wait_for_no_handles();
        }
    });
}

#[test]
fn the_client_may_go_with_copies_in_flight() {
    in_child(&[], || {
        for runs in [0, 1, 5, 50, 50] {
            let last = chain(&squarer(&client()), runs);
            let devices = last.client().devices();
            drop((1..20).fold(last, |buffer, hop| buffer.copy_to(&devices[hop % devices.len()]).unwrap()));
            drop(devices);
            wait_for_no_handles();
        }
    });
}

#[test]
fn the_process_may_end_with_runs_in_flight() {
    static LAST_RUN: OnceLock<Event> = OnceLock::new();
    /// A run that overlaps the plugin's static destructors crashes only now and then.
    extern "C" fn static_destructor() {
        assert!(LAST_RUN.get().unwrap().is_ready());
    }
    if Child::case().is_none() {
        install("cpu");
        let runs = std::env::var("PJRT_TEST_EXIT_RUNS").map_or(4, |runs| runs.parse().unwrap());
        return (0..runs).for_each(|_| {
            Child::new("return").passes();
            crate::support::run(&mut Child::new("exit").0).exits(42);
        });
    }
    end_a_hang();
    // SAFETY: a panic in the handler aborts, which is how this test fails.
    unsafe { libc::atexit(static_destructor) };
    let square = squarer(&cpu_client());
    std::mem::forget(chain_of_collectives(20));
    let last = chain(&square, 30);
    LAST_RUN.set(last.ready().unwrap()).unwrap();
    std::mem::forget((last.download::<f32>(), last, square));
    if Child::case().unwrap() == "exit" {
        // Tests do not run on the main thread.
        std::process::exit(42);
    }
}

#[test]
fn many_threads_read_one_buffer() {
    in_child(&[], || {
        for square in both_paths().iter().map(squarer) {
            for _ in 0..10 {
                let (buffer, start) = (chain(&square, 1), Barrier::new(6));
                let read = |route| {
                    start.wait();
                    match route % 3 {
                        0 => buffer.to_vec::<f32>(),
                        1 => Ok(viewed(&buffer)),
                        _ => buffer.download().unwrap().wait(),
                    }
                };
                std::thread::scope(|scope| {
                    (0..6).for_each(|route| {
                        drop(scope.spawn(move || assert!(read(route).unwrap() == idempotent())))
                    });
                });
                only(square.run([buffer])).wait().unwrap();
            }
        }
    });
}

#[test]
fn a_download_or_a_copy_survives_the_end_of_its_buffer() {
    const LENGTH: usize = 1 << 18;
    in_child(&[], || {
        let client = client();
        let (double, second) = (super::doubler(&client, LENGTH), &nth_device(&client, 1));
        for round in 0..60 {
            let mut buffer = client.buffer(&vec![1.0_f32; LENGTH], [LENGTH]).unwrap();
            for _ in 0..round % 4 {
                buffer = only(double.run([buffer]));
            }
            let (download, copy) = (buffer.download::<f32>().unwrap(), buffer.copy_to(second).unwrap());
            let borrower = only(double.run([&buffer]));
            match round % 3 {
                0 => drop(buffer),
                1 => buffer.delete().unwrap(),
                _ => drop(double.run([buffer]).unwrap()),
            }
            let expected = |doublings: i32| vec![2.0_f32.powi(doublings); LENGTH];
            assert!(download.wait().unwrap() == expected(round % 4), "the download of round {round}");
            assert!(viewed::<f32>(&copy) == expected(round % 4), "the copy of round {round}");
            assert!(viewed::<f32>(&borrower) == expected(round % 4 + 1), "the run of round {round}");
        }
    });
}

/// One random use of the pool's buffers, all of which hold the same matrix.
fn step(random: &mut Rng, square: &Executable, pool: &Mutex<Vec<Buffer>>, expected: &[f32]) {
    let client = square.client();
    let device = random.choice(client.devices()).unwrap();
    let taken = {
        let mut pool = pool.lock().unwrap();
        random.choice(0..pool.len()).map(|index| pool.swap_remove(index))
    };
    let buffer = taken.unwrap_or_else(|| {
        let upload = client.upload([SIDE, SIDE]);
        match random.u8(..3) {
            0 => upload.copy(expected),
            1 => upload.take(expected.to_vec()),
            _ => upload.zero_copy(HostArray::from_slice(expected).unwrap()),
        }
        .unwrap()
    });
    let keep = |buffer| pool.lock().unwrap().push(buffer);
    let can_run = buffer.device() == &square.devices()[0];
    match random.u8(..12) {
        0 => return drop(buffer),
        1 => return buffer.delete().unwrap(),
        2..5 if can_run => return keep(only(square.run([buffer]))),
        5 if can_run => keep(only(square.run([&buffer]))),
        2..6 => return keep(buffer.copy_to(&square.devices()[0]).unwrap()),
        6 => keep(buffer.copy_to(&device).unwrap()),
        7 => assert!(buffer.to_vec::<f32>().unwrap() == expected),
        8 => assert!(viewed::<f32>(&buffer) == expected),
        9 => drop(buffer.download::<f32>().unwrap()),
        10 => std::mem::forget(buffer.ready().unwrap()),
        _ => return buffer.ready().unwrap().on_ready(move |_| drop(buffer)),
    }
    keep(buffer);
}

#[test]
fn random_calls_and_drops_across_threads_leave_no_handle() {
    in_child(&[], || {
        for seed in 0..8 {
            end_a_hang();
            let (square, pool) = (squarer(&client()), std::sync::Arc::new(Mutex::new(Vec::new())));
            if seed % 2 == 0 {
                pjrt::test_util::use_general_paths_only(square.client());
            }
            let threads = [0, 1, 2, 3].map(|thread| {
                let (square, pool) = (square.clone(), pool.clone());
                std::thread::spawn(move || {
                    let (mut random, expected) = (Rng::with_seed(seed * 4 + thread), idempotent());
                    (0..60).for_each(|_| step(&mut random, &square, &pool, &expected));
                })
            });
            drop((square, pool));
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            wait_for_no_handles();
        }
    });
}
