//! Servers that are late, restarted, silent or full, and replies that are lost.

use std::net::TcpListener;
use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::kv::{open, open_with_timeout};

use super::Redis;
use crate::kv::contract::LONG;
use crate::servers::harness::{Relay, Then};
use crate::servers::startup::{Metered, on_threads};
use crate::support::assert_error;

const SHORT: Duration = Duration::from_millis(100);

#[test]
fn a_wait_outlives_a_restart() {
    let mut server = Redis::start_with("redis-server", &["--appendonly", "yes", "--appendfsync", "always"]);
    let (store, writer) = (open(&server.url()).unwrap(), open(&server.url()).unwrap());
    writer.put("before", b"kept").unwrap();
    let waiter = std::thread::spawn(move || store.get("after", Duration::MAX));
    server.await_waiters(1);
    server.restart();
    // Its connection is from before the restart, and it has no time to wait.
    assert_eq!(writer.get("before", Duration::ZERO).unwrap(), b"kept");
    server.await_waiters(1);
    writer.put("after", b"came").unwrap();
    assert_eq!(waiter.join().unwrap().unwrap(), b"came");
    assert_eq!(writer.list("").unwrap(), ["after", "before"]);
}

#[test]
fn a_client_may_start_before_its_server() {
    let mut server = Redis::start();
    server.kill();
    let store = open(&server.url()).unwrap();
    let early = store.clone();
    let writer = std::thread::spawn(move || early.put("early", b"bird"));
    assert_error(store.get("early", SHORT), ErrorKind::Unreachable, &[&server.url(), "refused"]);
    server.restart();
    writer.join().unwrap().unwrap();
    assert_eq!(store.get("early", LONG).unwrap(), b"bird");
}

#[test]
fn a_server_that_is_loading_is_waited_for() {
    let slow = ["--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024"];
    let mut server = Redis::start_with("redis-server", &slow);
    let store = open(&server.url()).unwrap();
    (0..1000).for_each(|number| store.put(&number.to_string(), b"saved").unwrap());
    server.ask("SAVE");
    server.kill();
    let reader = std::thread::spawn(move || store.try_get("999"));
    server.restart();
    assert_eq!(reader.join().unwrap().unwrap().unwrap(), b"saved");
}

#[test]
fn a_lost_reply_is_no_conflict_and_hides_none() {
    let server = Redis::start();
    let put = || {
        let relay = Relay::new(&server.port, "precious", 1, || Then::Mute);
        let store = open(&format!("redis://{}", relay.address)).unwrap();
        let put = std::thread::spawn(move || store.put("key", b"precious"));
        relay.await_request();
        open(&server.url()).unwrap().get("key", LONG).unwrap();
        relay.cut();
        put.join().unwrap()
    };
    put().unwrap();
    assert_error(put(), ErrorKind::AlreadyExists, &[]);
}

#[test]
fn a_silently_dead_connection_is_replaced() {
    let server = Redis::start();
    let relay = Relay::new(&server.port, "XREAD", 1, || Then::Mute);
    let store = open(&format!("redis://{}", relay.address)).unwrap();
    store.put("key", b"value").unwrap();
    assert_eq!(store.get("key", Duration::MAX).unwrap(), b"value");
    relay.await_request();
}

#[test]
fn a_server_that_never_answers_is_unreachable() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let store = open_with_timeout(&url, SHORT).unwrap();
    on_threads(0..4, |call| {
        let outcome = match call {
            0 => store.get("key", Duration::ZERO).map(drop),
            1 => store.list("").map(drop),
            2 => store.put("key", b""),
            // More than the socket's buffers take.
            _ => store.put("key", &vec![0; 64 << 20]),
        };
        assert_error(outcome, ErrorKind::Unreachable, &[&url, "did not answer"]);
    });
}

#[test]
fn a_full_server_says_so() {
    let server = Redis::start_with("redis-server", &["--maxmemory", "1"]);
    let store = open(&server.url()).unwrap();
    assert_error(store.put("key", b""), ErrorKind::Store, &["OOM", "maxmemory"]);
    assert!(store.list("").unwrap().is_empty());
}

#[test]
fn an_ipv6_literal_is_reached() {
    let server = Redis::start_with("redis-server", &["--bind", "::1"]);
    let url = format!("redis://[::1]:{}", server.port.number);
    let store = open(&url).unwrap();
    assert_eq!((store.try_get("key").unwrap(), store.address()), (None, url));
}
