//! Barriers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pjrt::{ErrorKind, Job};

use super::{LONG, begin, finish, join_in_order, node, on_each_store};
use crate::support::{assert_error, memory};

pub fn all_pass(jobs: &[Job], name: &str) {
    let arrived = AtomicUsize::new(0);
    let pass = |job: &Job| {
        arrived.fetch_add(1, SeqCst);
        job.barrier(name, LONG).unwrap();
        assert_eq!(arrived.load(SeqCst), jobs.len());
    };
    std::thread::scope(|scope| jobs.iter().for_each(|job| drop(scope.spawn(|| pass(job)))));
}

#[test]
fn a_name_may_be_used_again() {
    on_each_store(|store| {
        let jobs = join_in_order(store, &[0, 1, 2]);
        ["step", "step", "step/seat/1", "é", "step"].iter().for_each(|name| all_pass(&jobs, name));
        assert_error(jobs[0].barrier("", LONG), ErrorKind::InvalidArgument, &["name"]);
    });
}

#[test]
fn a_timeout_fails_that_use_for_every_node() {
    on_each_store(|store| {
        let jobs = join_in_order(store, &[0, 1, 2]);
        let words = ["barrier \"step\"", "nodes 1, 2 never arrived", &store.address()];
        for (job, timeout) in jobs.iter().zip([Duration::ZERO, LONG, Duration::MAX]) {
            assert_error(job.barrier("step", timeout), ErrorKind::TimedOut, &words);
        }
        all_pass(&jobs, "step");
    });
}

#[test]
fn a_late_node_0_does_not_pass_alone() {
    // Not through `start`, which would stretch node 1's last wait for node 0.
    let store = memory();
    let jobs = finish(vec![begin(node(&store, 0, 2)), begin(node(&store, 1, 2))]);
    assert_error(jobs[1].barrier("step", Duration::ZERO), ErrorKind::TimedOut, &["node 0"]);
    assert_error(jobs[0].barrier("step", LONG), ErrorKind::TimedOut, &["node 0"]);
    all_pass(&jobs, "step");
}

#[test]
fn a_barrier_that_the_store_interrupts_is_resumed() {
    let (store, is_faulty, arrivals) =
        (memory(), std::sync::Arc::new(AtomicUsize::new(0)), AtomicUsize::new(0));
    let faulty = |seed: usize| {
        let (random, is_faulty) =
            (std::sync::Mutex::new(fastrand::Rng::with_seed(seed as u64)), is_faulty.clone());
        crate::support::probe(&store, move |_| {
            match is_faulty.load(SeqCst) == 1 && random.lock().unwrap().u8(..4) == 0 {
                true => Err(pjrt::Error::store("an outage")),
                false => Ok(()),
            }
        })
    };
    let jobs = finish((0..3).map(|id| begin(node(&faulty(id), id, 3))).collect());
    is_faulty.store(1, SeqCst);
    let pass_all = |job: &Job| {
        let mut retries = 0;
        for step in 1..=200 {
            arrivals.fetch_add(1, SeqCst);
            while let Err(error) = job.barrier("step", LONG) {
                assert_eq!(error.kind(), ErrorKind::Store, "{error}");
                retries += 1;
            }
            assert!(arrivals.load(SeqCst) >= 3 * step);
        }
        assert!(retries > 50);
    };
    std::thread::scope(|scope| jobs.iter().for_each(|job| drop(scope.spawn(|| pass_all(job)))));
}
