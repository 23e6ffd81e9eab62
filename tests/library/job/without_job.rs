//! A client with a store and no job, on the fake plugin, which exchanges topologies as XLA's GPU client does.

use std::sync::Arc;

use pjrt::Result;
use pjrt::kv::Store;

use crate::support::{Fake, assert_contains, memory};

fn start(store: &Arc<dyn Store>, ids: &[usize], nodes: usize) -> Vec<Result<()>> {
    let build =
        |id: usize| Fake::new(&[]).load()?.client().store(store.clone()).node(id, nodes).build().map(drop);
    std::thread::scope(|scope| {
        let running: Vec<_> = ids.iter().map(|id| scope.spawn(move || build(*id))).collect();
        running.into_iter().map(|each| each.join().unwrap()).collect()
    })
}

fn assert_stale(outcomes: Vec<Result<()>>) {
    for outcome in outcomes {
        assert_contains(outcome.unwrap_err(), &["the prefix \"fake:\"", "an earlier run's", "key_prefix"]);
    }
}

#[test]
fn an_earlier_runs_keys_fail_every_node() {
    let store = memory();
    start(&store, &[0, 1], 2).into_iter().for_each(Result::unwrap);
    assert_stale(start(&store, &[0, 1, 2], 3));
}

#[test]
fn so_do_those_of_a_node_whose_node_0_never_came() {
    let store = memory();
    let killed = crate::support::probe(&store, |request| match request.verb {
        "get" => Err(pjrt::Error::store("killed")),
        _ => Ok(()),
    });
    start(&killed, &[1], 2)[0].as_ref().unwrap_err();
    assert_stale(start(&store, &[0, 1], 2));
}
