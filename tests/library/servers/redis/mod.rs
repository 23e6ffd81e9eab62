//! The Redis store, on Redis and Valkey.

mod access;
mod faults;
pub mod server;

use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::kv::open;

use super::harness::inside_tokio;
use super::startup::{self, Metered, join, on_threads};
use crate::kv::contract::{self, LONG};
use crate::support::assert_error;
pub use server::Redis;

#[test]
fn contract_on_redis() {
    let server = Redis::start();
    contract::all(&open(&server.url()).unwrap(), &open(&server.url()).unwrap());
}

#[test]
fn contract_on_valkey() {
    let server = Redis::start_with("valkey-server", &[]);
    contract::all(&open(&server.url()).unwrap(), &open(&server.url().replace("redis", "valkey")).unwrap());
}

#[test]
fn works_inside_tokio() {
    let server = Redis::start();
    inside_tokio(|| {
        let job = join(&server.url(), "", 0, 1);
        job.store().put("key", b"value").unwrap();
        assert_eq!(job.store().get("key", Duration::ZERO).unwrap(), b"value");
    });
}

/// Spelt out, so that a change to the store cannot move it along.
#[test]
fn format_1_is_read_and_written() {
    let server = Redis::start();
    server.ask("XADD {pjrt}:1:key:a/B 0-1 writer someone value old\r\nZADD {pjrt}:1:index 0 a/B");
    let store = open(&server.url()).unwrap();
    assert_eq!(store.get("a/B", LONG).unwrap(), b"old");
    assert_eq!(store.list("a/").unwrap(), ["a/B"]);

    store.put("c", b"new").unwrap();
    let words = |command| {
        let reply = server.ask(command);
        reply.lines().filter(|line| !line.starts_with(['*', '$'])).map(String::from).collect::<Vec<_>>()
    };
    let entry = words("XRANGE {pjrt}:1:key:c - +");
    assert_eq!(entry, ["0-1", "writer", &entry[2], "value", "new"]);
    assert_eq!(words("ZRANGE {pjrt}:1:index 0 -1 WITHSCORES"), ["a/B", "0", "c", "0"]);
    assert_eq!(words("DBSIZE"), [":3"]);
}

#[test]
fn other_keys_and_databases_are_left_alone() {
    let server = Redis::start();
    server.ask("SET theirs 1\r\nSET pjrt:key 2");
    let (store, other) = (open(&server.url()).unwrap(), open(&format!("{}/3", server.url())).unwrap());
    store.put("theirs", b"ours").unwrap();
    other.put("theirs", b"elsewhere").unwrap();
    assert_eq!(store.list("").unwrap(), ["theirs"]);
    store.delete_prefix("").unwrap();
    assert_eq!(server.ask("DBSIZE\r\nGET theirs"), ":2\r\n$1\r\n1\r\n");
    assert_eq!(other.try_get("theirs").unwrap().unwrap(), b"elsewhere");

    assert_error(
        open(&format!("{}/99", server.url())).unwrap().list(""),
        ErrorKind::Store,
        &["database number"],
    );

    server.ask("SET {pjrt}:1:key:odd 1\r\nXADD {pjrt}:1:key:short 0-1 a b");
    assert_error(store.get("odd", LONG), ErrorKind::Store, &["WRONGTYPE"]);
    assert_error(store.get("short", LONG), ErrorKind::Store, &["not written by this store"]);
}

#[test]
fn a_list_costs_only_what_it_finds() {
    let server = Redis::start();
    let store = open(&server.url()).unwrap();
    let keys: Vec<_> = (0..2500).map(|number| format!("many/{number:04}")).collect();
    keys.iter().for_each(|key| store.put(key, b"").unwrap());
    let before = server.counts().requests;
    assert_eq!(store.list("many/0007").unwrap().len(), 1);
    assert_eq!(server.counts().requests, before + 1);
    assert_eq!(store.list("many/").unwrap(), keys);
    store.delete_prefix("many/").unwrap();
    assert_eq!(server.ask("DBSIZE"), ":0\r\n");
}

#[test]
fn a_restarted_job_starts_afresh_and_attempts_do_not_pile_up() {
    let server = Redis::start();
    let (url, mut sizes) = (server.url(), Vec::new());
    for nodes in [2, 3, 5, 2, 3, 5] {
        let jobs = on_threads(0..nodes, |node| {
            let job = join(&url, "same", node, nodes);
            if node == 0 {
                job.store().put("count", &[nodes as u8]).unwrap();
            }
            assert_eq!(job.store().get("count", LONG).unwrap(), [nodes as u8]);
            job.barrier("done", LONG).unwrap();
            job
        });
        sizes.push(server.ask("ZCARD {pjrt}:1:index"));
        drop(jobs);
    }
    assert_eq!(sizes[..3], sizes[3..]);
}

#[test]
fn start_up_is_linear_and_does_not_poll() {
    let server = Redis::start();
    for nodes in [4, 32] {
        for (phase, each) in
            startup::measure(&server, nodes, Duration::from_secs(2)).iter().zip([10, 3, 0, 4])
        {
            let (name, requests, time) = (phase.name, phase.counts.requests, phase.time);
            // A node makes a round of up to five requests, and not more often than twice a second.
            let rounds = time.as_millis() as u64 / 500 + 1;
            assert!(
                requests <= (each + 5 * rounds) * nodes as u64 + 10,
                "{name}, {nodes} nodes: {requests} in {time:?}"
            );
        }
    }
    assert_eq!(startup::requests_while_waiting(&server, 8, Duration::from_secs(1)), 0);
}
