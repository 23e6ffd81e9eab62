//! Two launches with one prefix.

use std::sync::Arc;
use std::time::Duration;

use pjrt::kv::Store;
use pjrt::{ErrorKind, Job, JobBuilder};

use super::{begin, finish};
use crate::kv::contract::LONG;
use crate::support::{assert_error, file_url, memory, scratch};

const SHORT: Duration = Duration::from_millis(400);

fn node(store: &Arc<dyn Store>, id: usize) -> JobBuilder {
    Job::builder().store(store.clone()).node(id, 2).prefix("train").timeout(LONG)
}

fn in_a_folder(test: impl FnOnce(&Arc<dyn Store>)) {
    let folder = scratch();
    test(&pjrt::kv::open(&file_url(folder.path())).unwrap());
}

/// Needs a store with heartbeats.
pub fn a_second_job_is_refused_or_waits(store: &Arc<dyn Store>) {
    let mut first = finish([0, 1].map(|id| begin(node(store, id))).into());
    let [host, other] =
        [0, 1].map(|id| begin(node(store, id).timeout(SHORT))).map(|each| each.join().unwrap());
    assert_error(host, ErrorKind::Busy, &["the prefix \"train\" is in use", "another prefix"]);
    assert_error(other, ErrorKind::TimedOut, &["the prefix \"train\"", "may still be running"]);

    let second = [0, 1].map(|id| begin(node(store, id)));
    // One node that is left keeps the job alive.
    drop(first.remove(0));
    std::thread::sleep(SHORT * 3);
    assert!(!second.iter().any(|each| each.is_finished()));
    assert_eq!(first[0].store().try_get("topology").unwrap(), Some(vec![2]));
    drop(first);
    finish(second.into());
}

#[test]
fn a_second_job_in_a_folder() {
    in_a_folder(a_second_job_is_refused_or_waits);
}

#[test]
fn a_job_without_heartbeats_is_not_waited_for_and_keeps_its_keys() {
    let both_run = |store: &Arc<dyn Store>| {
        let launch =
            || finish([0, 1].map(|id| begin(node(store, id).heartbeat_timeout(Duration::MAX))).into());
        for jobs in [launch(), launch(), launch()] {
            assert_eq!(jobs[1].store().try_get("topology").unwrap(), Some(vec![2]));
        }
    };
    both_run(&memory());
    in_a_folder(both_run);
}

/// Starts each node of a launch so many milliseconds after the one before.
fn take_turns(store: &Arc<dyn Store>, nodes: &[(u64, &str, usize)]) {
    std::thread::scope(|scope| {
        for &(delay, launch, id) in nodes {
            std::thread::sleep(Duration::from_millis(delay));
            scope.spawn(move || {
                let job = node(store, id).launch(launch).join().unwrap();
                job.store().put(&id.to_string(), launch.as_bytes()).unwrap();
                assert_eq!(job.store().get(&(1 - id).to_string(), LONG).unwrap(), launch.as_bytes());
                job.barrier("read", LONG).unwrap();
            });
        }
    });
}

#[test]
fn named_launches_may_start_in_the_same_instant() {
    for _ in 0..3 {
        in_a_folder(|store| take_turns(store, &[(0, "a", 0), (0, "b", 0), (100, "a", 1), (0, "b", 1)]));
    }
}

#[test]
fn a_launch_goes_on_when_the_one_that_it_waits_for_is_cleared() {
    let (waiting, late) = ([(0, "a", 0), (30, "b", 0), (30, "a", 1)], [(800, "b", 1)]);
    let passing = [(100, "c", 0), (0, "c", 1), (100, "d", 0), (0, "d", 1)];
    in_a_folder(|store| take_turns(store, &[&waiting[..], &passing, &late].concat()));
}

#[test]
fn named_launches_take_turns_in_whatever_order_their_nodes_come() {
    let mut random = fastrand::Rng::with_seed(25);
    for _ in 0..4 {
        in_a_folder(|store| {
            let mut nodes = [("a", 0), ("a", 1), ("b", 0), ("b", 1)];
            random.shuffle(&mut nodes);
            take_turns(store, &nodes.map(|(launch, id)| (random.u64(..80), launch, id)));
        });
    }
}

#[test]
fn launches_without_names_that_start_together_are_refused() {
    in_a_folder(|store| {
        // The first two to come are of different launches, and make a whole job.
        let nodes = [0, 1, 1].map(|id| begin(node(store, id)));
        for each in nodes {
            assert_error(
                each.join().unwrap(),
                ErrorKind::InvalidArgument,
                &["two processes joined as node 1"],
            );
        }
    });
}
