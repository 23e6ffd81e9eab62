//! Jobs that cannot start, and what each node is told.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use pjrt::{ErrorKind, Job};

use super::{Joining, join_in_order, node, on_each_store, start, start_within};
use crate::support::{assert_error, memory, probe};

fn all_fail(nodes: impl IntoIterator<Item = Joining>, kind: ErrorKind, words: &[&str]) {
    nodes.into_iter().for_each(|node| drop(assert_error(node.join().unwrap(), kind, words)));
}

#[test]
fn two_nodes_with_one_id() {
    for (order, id) in [([0, 1, 1], 1), ([1, 1, 0], 1), ([0, 1, 0], 0), ([1, 0, 0], 0)] {
        on_each_store(|store| {
            let words = format!("two processes joined as node {id}");
            all_fail(order.map(|id| start(store, id, 3)), ErrorKind::InvalidArgument, &[&words]);
            join_in_order(store, &[1, 0, 2]);
        });
    }
}

#[test]
fn counts_that_disagree() {
    for order in [[(0, 3), (2, 3), (1, 4)], [(1, 4), (2, 3), (0, 3)]] {
        on_each_store(|store| {
            let nodes = order.map(|(id, nodes)| start(store, id, nodes));
            all_fail(nodes, ErrorKind::InvalidArgument, &["node 0 says 3, and node 1 says 4"]);
        });
    }
}

#[test]
fn a_slow_node_hears_how_its_attempt_ended() {
    let (store, (waiting, is_waiting), (release, released)) =
        (memory(), mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let held = probe(&store, move |request| {
        if request.verb == "get" {
            let _ = waiting.send(());
            let _ = released.lock().unwrap().recv();
        }
        Ok(())
    });
    let slow = std::thread::spawn(move || node(&held, 2, 3).join());
    is_waiting.recv().unwrap();
    all_fail([start(&store, 0, 3), start(&store, 1, 4)], ErrorKind::InvalidArgument, &["disagree"]);
    drop(release);
    all_fail([slow], ErrorKind::InvalidArgument, &["disagree"]);
}

#[test]
fn a_timeout_names_the_missing_nodes_and_the_address() {
    on_each_store(|store| {
        let address = store.address();
        let alone = |id| node(store, id, 12).timeout(Duration::ZERO).join();
        assert_error(
            alone(1),
            ErrorKind::TimedOut,
            &["node 0, which keeps the roll, never arrived", &address],
        );
        assert_error(alone(0), ErrorKind::TimedOut, &["nodes 1-11 never arrived", &address]);
        assert_error(alone(1), ErrorKind::TimedOut, &["the last attempt gave up waiting for 1-11"]);

        let nodes = [start(store, 0, 12), start(store, 1, 12), start_within(Duration::ZERO, store, 4, 12)];
        all_fail(nodes, ErrorKind::TimedOut, &["of 12 nodes, nodes 2, 3, 5-11 never arrived", &address]);
    });
}

#[test]
fn strays_do_not_disturb_a_running_job() {
    on_each_store(|store| {
        let jobs = join_in_order(store, &[0, 1]);
        let stray = |id| node(store, id, 2).timeout(Duration::ZERO).join();
        assert_error(stray(1), ErrorKind::TimedOut, &["began without this process"]);
        (0..4).for_each(|_| drop(assert_error(stray(0), ErrorKind::TimedOut, &["node 1 never arrived"])));
        join_in_order(store, &[0]);
        assert!(jobs[1].store().try_get("topology").unwrap().is_some());
    });
}

#[test]
fn bad_arguments() {
    let store = memory();
    for (builder, words) in [
        (node(&store, 2, 2), "no node 2 in a job of 2"),
        (node(&store, 0, 0), "no node 0 in a job of 0"),
        (node(&store, 0, 2).prefix("\0"), "cannot be a key prefix"),
        (Job::builder().store_url("memory://").node(0, 2), "no key-value store that they share"),
        (Job::builder().store_url("file://relative").node(0, 2), "absolute path"),
    ] {
        assert_error(builder.join(), ErrorKind::InvalidArgument, &[words]);
    }
    assert_eq!(store.list("").unwrap(), [""; 0]);
}
