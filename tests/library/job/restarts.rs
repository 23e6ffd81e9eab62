//! A restart with the same prefix gets fresh keys, and old ones do not pile up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use pjrt::Error;
use pjrt::kv::Store;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{begin, finish, join_in_order, node, on_each_store, start, would_wait};
use crate::support::{in_child, memory, probe};

/// Runs a node that dies after `requests`, or when it would have to wait.
fn crash(store: &Arc<dyn Store>, id: usize, nodes: usize, requests: usize) {
    let (inner, made) = (store.clone(), AtomicUsize::new(0));
    let dying = probe(store, move |request| {
        if made.fetch_add(1, SeqCst) >= requests || would_wait(&inner, request) {
            made.store(requests, SeqCst);
            return Err(Error::store("killed"));
        }
        Ok(())
    });
    node(&dying, id, nodes).join().unwrap_err();
}

#[track_caller]
fn assert_at_most(store: &Arc<dyn Store>, limit: usize) {
    let mut keys = store.list("").unwrap_or_default();
    // Above the two that a finished job leaves, there are nodes, and each has its heartbeats.
    keys.retain(|key| limit <= 2 || !key.contains("/live/"));
    assert!(keys.len() <= limit, "{keys:#?}");
}

#[test]
fn after_a_success_whether_or_not_its_nodes_left() {
    on_each_store(|store| {
        // These nodes reach the store through a probe, so they send no heartbeats, and are not waited for.
        let orders = [&[0, 1][..], &[2, 1, 0], &[1, 0], &[0, 3, 2, 1], &[1, 0]];
        let mut still_there: Vec<_> = orders.iter().map(|order| join_in_order(store, order)).collect();
        assert!(still_there.iter().all(|jobs| jobs[0].store().try_get("topology").unwrap().is_some()));
        // Nodes of earlier attempts that leave late take nothing of the newest with them.
        let newest = still_there.pop().unwrap();
        drop(still_there);
        assert!(newest[0].store().try_get("topology").unwrap().is_some());
        drop(newest);
        drop(join_in_order(store, &[0, 1]));
        assert_at_most(store, 2);
    });
}

#[test]
fn after_a_crash_at_any_request() {
    on_each_store(|store| {
        for requests in 0..12 {
            for order in [&[0, 1][..], &[1, 0], &[3, 1, 2, 0], &[2, 1, 0]] {
                crash(store, 0, 3, usize::MAX);
                crash(store, 1, 3, requests);
                crash(store, 0, 3, requests);
                join_in_order(store, order);
                assert_at_most(store, 2);
            }
        }
    });
}

#[test]
fn nodes_that_outlive_node_0_join_its_successor() {
    on_each_store(|store| {
        crash(store, 0, 3, usize::MAX);
        finish(vec![start(store, 1, 3), start(store, 2, 3), start(store, 0, 3)]);
    });
}

#[test]
fn after_timeouts() {
    on_each_store(|store| {
        for _ in 0..10 {
            node(store, 0, 3).timeout(Duration::ZERO).join().unwrap_err();
            assert_at_most(store, 10);
        }
        join_in_order(store, &[1, 0]);
        assert_at_most(store, 2);
    });
}

#[test]
fn the_last_node_to_leave_clears_the_attempt() {
    for nodes in 1..=9 {
        for last in 0..nodes {
            let store = memory();
            let mut jobs = join_in_order(&store, &(0..nodes).collect::<Vec<_>>());
            let last = jobs.swap_remove(last);
            drop(jobs);
            assert!(last.store().try_get("topology").unwrap().is_some());
            drop(last);
            assert_at_most(&store, if nodes == 1 { 0 } else { 2 });
        }
    }
}

#[test]
fn a_forked_child_does_not_leave_for_its_parent() {
    in_child(&[], || {
        let folder = crate::support::scratch();
        let store = pjrt::kv::open(&crate::support::file_url(folder.path())).unwrap();
        let jobs = join_in_order(&store, &[0, 1]);
        // SAFETY: no other thread holds a lock, and the child only drops the jobs and ends.
        unsafe {
            if libc::fork() == 0 {
                drop(jobs);
                libc::_exit(0);
            }
            libc::wait(std::ptr::null_mut());
        }
        assert!(jobs[0].store().try_get("topology").unwrap().is_some());
    });
}

/// The nodes in their order, whether each waits its turn, the crashes before, and whether they leave.
fn attempt() -> impl Strategy<Value = (Vec<usize>, bool, Vec<(usize, usize)>, bool)> {
    let order = (2..8usize).prop_flat_map(|nodes| Just((0..nodes).collect::<Vec<_>>()).prop_shuffle());
    (order, any::<bool>(), prop::collection::vec((0..3usize, 0..15usize), 0..4), any::<bool>())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(4), failure_persistence: None, max_shrink_iters: 0, ..Default::default()
    })]

    #[test]
    fn random_orders_crashes_and_restarts(attempts in prop::collection::vec(attempt(), 1..8)) {
        on_each_store(|store| {
            let mut lingering = Vec::new();
            for (order, in_turn, crashes, leave) in &attempts {
                crashes.iter().for_each(|(id, requests)| crash(store, *id, 3, *requests));
                let lingers = |id| node(store, id, order.len()).heartbeat_timeout(Duration::MAX);
                let at_once = || finish(order.iter().map(|id| begin(lingers(*id))).collect());
                let jobs = if *in_turn { join_in_order(store, order) } else { at_once() };
                assert_at_most(store, order.len() + 3 + 3 * lingering.len());
                lingering.extend(jobs.into_iter().filter(|_| !leave));
            }
        });
    }
}
