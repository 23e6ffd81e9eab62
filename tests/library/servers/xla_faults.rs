//! XLA's service when nodes, servers and connections fail.

use std::sync::mpsc;
use std::thread::spawn;
use std::time::Duration;

use pjrt::{ErrorKind, Job};

use super::etcd::Etcd;
use super::harness::{Port, Relay, Then};
use super::xla::{Xla, on_both_protocols};
use crate::kv::contract::LONG;
use crate::support::assert_error;

const SHORT: Duration = Duration::from_millis(100);

on_both_protocols!(
    a_client_may_start_first,
    a_restart_is_an_error,
    a_dead_server_is_unreachable,
    a_wait_survives_a_silent_connection,
    a_lost_reply_is_no_conflict,
    a_wrong_count_is_refused,
    a_second_process_is_refused_and_the_job_goes_on,
    of_two_waiting_processes_one_is_refused,
    timeouts_name_the_missing,
);

fn join_through(relay: &Relay, xla: &Xla) -> Job {
    xla.node(0).store_url(format!("xla://{}", relay.address)).join().unwrap()
}

fn a_client_may_start_first(version: &str) {
    let mut xla = Xla::stopped(version, 1);
    let (door, node) = (std::net::TcpListener::bind(xla.port.address()).unwrap(), xla.node(0));
    let joining = spawn(|| node.join());
    // Its first try fails.
    drop((door.accept().unwrap(), door));
    xla.resume();
    joining.join().unwrap().unwrap();
}

fn a_restart_is_an_error(version: &str) {
    let mut xla = Xla::start(version, 1);
    let relay = Relay::new(&xla.port, "awaited", 1, || Then::Pass);
    let job = join_through(&relay, &xla);
    let store = job.store().clone();
    let get = spawn(move || store.get("awaited", Duration::MAX));
    relay.await_request();
    xla.kill();
    xla.resume();
    assert_error(job.store().put("key", b""), ErrorKind::Store, &["restarted", &relay.address]);
    assert_error(get.join().unwrap(), ErrorKind::Store, &["restarted"]);
}

fn a_dead_server_is_unreachable(version: &str) {
    let mut xla = Xla::start(version, 1);
    let job = xla.node(0).join().unwrap();
    xla.kill();
    assert_error(job.store().get("key", SHORT), ErrorKind::Unreachable, &[&xla.url()]);
}

fn a_wait_survives_a_silent_connection(version: &str) {
    let xla = Xla::start(version, 1);
    let relay = Relay::new(&xla.port, "awaited", 4, || Then::Mute);
    let job = join_through(&relay, &xla);
    job.store().put("awaited", b"value").unwrap();
    // The put names the key at most three times, so one of these gets meets the silence.
    while relay.is_waiting() {
        assert_eq!(job.store().get("awaited", Duration::MAX).unwrap(), b"value");
    }
}

fn a_lost_reply_is_no_conflict(version: &str) {
    let xla = Xla::start(version, 2);
    let (relay, other) = (Relay::new(&xla.port, "precious", 1, || Then::Mute), xla.node(1));
    let node = xla.node(0).store_url(format!("xla://{}", relay.address));
    let writer = spawn(|| {
        let job = node.join().unwrap();
        job.store().put("key", b"precious").unwrap();
        assert_error(job.store().put("key", b"precious"), ErrorKind::AlreadyExists, &[]);
    });
    let reader = other.join().unwrap();
    reader.store().get("key", LONG).unwrap();
    relay.cut();
    drop(reader);
    writer.join().unwrap();
}

fn a_wrong_count_is_refused(version: &str) {
    let xla = Xla::start(version, 2);
    for (id, nodes) in [(0, 1), (1, 3), (2, 3)] {
        assert_error(xla.node(id).nodes(nodes).join(), ErrorKind::InvalidArgument, &["the service says 2"]);
    }
}

fn a_second_process_is_refused_and_the_job_goes_on(version: &str) {
    let xla = Xla::start(version, 1);
    let job = xla.node(0).join().unwrap();
    assert_error(xla.node(0).join(), ErrorKind::InvalidArgument, &["two processes joined as node 0"]);
    job.barrier("unharmed", LONG).unwrap();
}

fn of_two_waiting_processes_one_is_refused(version: &str) {
    let (xla, (tell, outcomes)) = (Xla::start(version, 2), mpsc::channel());
    for (node, tell) in [(xla.node(1), tell.clone()), (xla.node(1), tell)] {
        spawn(move || tell.send(node.join().map(drop)));
    }
    assert_error(outcomes.recv().unwrap(), ErrorKind::InvalidArgument, &["two processes joined as node 1"]);
    drop(xla.node(0).join().unwrap());
    outcomes.recv().unwrap().unwrap();
}

fn timeouts_name_the_missing(version: &str) {
    let xla = Xla::start(version, 3);
    let parts = [&xla.url(), "of 3 nodes, nodes 0, 2 never arrived"];
    assert_error(xla.node(1).timeout(Duration::from_secs(2)).join(), ErrorKind::TimedOut, &parts);
    Xla::start(version, 3).with_all_nodes(|jobs| {
        assert_error(jobs[0].barrier("late", SHORT), ErrorKind::TimedOut, &["\"late\"", "nodes 1, 2 never"]);
    });
}

#[test]
fn other_things_at_the_address_are_named() {
    let join =
        |address| Job::builder().store_url(format!("xla://{address}")).node(0, 1).timeout(SHORT).join();
    let (etcd, dead) = (Etcd::start(), Port::free());
    assert_error(join(dead.address()), ErrorKind::Unreachable, &[&dead.address(), "refused"]);
    assert_error(join(etcd.port.address()), ErrorKind::Store, &["is not XLA's coordination service"]);
    assert_error(
        join(format!("me:secret@{}", dead.address())),
        ErrorKind::InvalidArgument,
        &["xla://host:port"],
    );
}
