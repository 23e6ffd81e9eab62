//! The etcd store when servers and connections fail.

use std::thread::spawn;
use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::kv::{open, open_with_timeout};

use super::etcd::Etcd;
use super::harness::{Port, Relay, Then};
use crate::kv::contract::LONG;
use crate::support::{assert_error, run};

/// A `get` names its key first in a read, and then in a watch.
const THE_WATCH: usize = 2;

fn get_through(relay: &Relay) -> std::thread::JoinHandle<Vec<u8>> {
    let store = open(&format!("etcd://{}", relay.address)).unwrap();
    spawn(move || store.get("awaited", LONG).unwrap())
}

#[test]
fn no_server_is_unreachable() {
    let port = Port::free();
    let url = format!("etcd://{}", port.address());
    let store = open_with_timeout(&url, Duration::from_millis(50)).unwrap();
    assert_error(store.put("key", b""), ErrorKind::Unreachable, &[&url, "refused"]);
    assert_error(store.get("key", Duration::ZERO), ErrorKind::Unreachable, &[&url, "refused"]);
}

#[test]
fn a_dead_endpoint_is_passed_over() {
    let (etcd, dead) = (Etcd::start(), Port::free());
    let store = open(&format!("etcd://{},{}", dead.address(), etcd.port.address())).unwrap();
    store.put("key", b"").unwrap();
}

#[test]
fn a_client_may_start_first() {
    let mut etcd = Etcd::stopped();
    let door = std::net::TcpListener::bind(etcd.port.address()).unwrap();
    let store = etcd.open();
    let put = spawn(move || store.put("early", b"bird"));
    // Its first try fails.
    drop((door.accept().unwrap(), door));
    etcd.resume();
    put.join().unwrap().unwrap();
}

#[test]
fn a_wait_survives_a_restart() {
    let mut etcd = Etcd::start();
    let relay = Relay::new(&etcd.port, "awaited", THE_WATCH, || Then::Pass);
    let get = get_through(&relay);
    relay.await_request();
    etcd.kill();
    etcd.resume();
    etcd.open().put("awaited", b"value").unwrap();
    assert_eq!(get.join().unwrap(), b"value");
}

#[test]
fn a_wait_survives_a_silent_connection() {
    let etcd = Etcd::start();
    let relay = Relay::new(&etcd.port, "awaited", THE_WATCH, || Then::Mute);
    let store = open(&format!("etcd://{}", relay.address)).unwrap();
    let get = spawn(move || store.get("awaited", Duration::MAX).unwrap());
    relay.await_request();
    etcd.open().put("awaited", b"value").unwrap();
    assert_eq!(get.join().unwrap(), b"value");
}

#[test]
fn a_wait_survives_compaction() {
    let etcd = Etcd::start();
    let (store, compact) = (etcd.open(), std::sync::Mutex::new(etcd.etcdctl(&["compact", "4"])));
    let relay = Relay::new(&etcd.port, "awaited", THE_WATCH, move || {
        // A new etcd is at revision 1, so the watch will ask for 2.
        ["awaited", "three", "four"].iter().for_each(|key| store.put(key, b"value").unwrap());
        run(&mut compact.lock().unwrap()).exits(0);
        Then::Pass
    });
    assert_eq!(get_through(&relay).join().unwrap(), b"value");
}

#[test]
fn a_lost_reply_is_no_conflict_and_hides_none() {
    let etcd = Etcd::start();
    let put = || {
        let relay = Relay::new(&etcd.port, "precious", 1, || Then::Mute);
        let store = open(&format!("etcd://{}", relay.address)).unwrap();
        let put = spawn(move || store.put("key", b"precious"));
        relay.await_request();
        etcd.open().get("key", LONG).unwrap();
        relay.cut();
        put.join().unwrap()
    };
    put().unwrap();
    assert_error(put(), ErrorKind::AlreadyExists, &[]);
}

#[test]
fn a_delete_during_an_upload_does_not_damage_the_value() {
    let etcd = Etcd::start();
    let (direct, value) = (etcd.open(), vec![7; 3 << 20]);
    // The first mention is a read, and the next two are chunks.
    let relay = Relay::new(&etcd.port, "large", 3, move || {
        direct.delete("large").unwrap();
        Then::Pass
    });
    open(&format!("etcd://{}", relay.address)).unwrap().put("large", &value).unwrap();
    assert!(etcd.open().get("large", LONG).unwrap() == value);
    assert_eq!(etcd.raw_keys().len(), 4);
}

#[test]
fn puts_ride_out_changes_of_leader() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    let (members, is_over) = (Etcd::cluster(), AtomicBool::new(false));
    let (ids, mut moves) = (members.each_ref().map(Etcd::member_id), 0);
    std::thread::scope(|scope| {
        for (writer, member) in members.iter().cycle().take(6).enumerate() {
            let (store, is_over) = (member.open(), &is_over);
            let put = move |number: usize| store.put(&format!("{writer}/{number}"), b"value").unwrap();
            scope.spawn(move || (0..).take_while(|_| !is_over.load(SeqCst)).for_each(put));
        }
        // Only the leader takes the command.
        for turn in 0..60 {
            let mut command = members[turn % 3].etcdctl(&["move-leader", &ids[(turn + 1) % 3]]);
            moves += usize::from(crate::support::run(&mut command).status.success());
        }
        is_over.store(true, SeqCst);
    });
    assert!(moves > 10, "{moves}");
}
