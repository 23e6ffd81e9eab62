//! Real etcd and Redis that are frozen, full, read-only, or have unusual certificates.

use std::path::Path;
use std::time::{Duration, Instant};

use pjrt::ErrorKind;
use pjrt::kv::{Store, open, open_with_timeout};

use super::etcd::Etcd;
use super::harness::make_certificates;
use super::redis::Redis;
use crate::kv::contract::LONG;
use crate::support::{assert_error, scratch};

const SHORT: Duration = Duration::from_millis(200);

#[test]
fn a_frozen_member_of_etcd_is_passed_over() {
    let members = Etcd::cluster();
    members[0].open().put("key", b"value").unwrap();
    // One of them is the leader.
    for frozen in 0..3 {
        let addresses = [0, 1, 2].map(|next| members[(frozen + next) % 3].port.address());
        members[frozen].process().paused(|| {
            // The pings would take 20 seconds to give a member up.
            let store =
                open_with_timeout(&format!("etcd://{}", addresses.join(",")), Duration::from_secs(15));
            let began = Instant::now();
            assert_eq!(store.unwrap().try_get("key").unwrap().unwrap(), b"value");
            println!("member {frozen} frozen: answered in {:.1?}", began.elapsed());
        });
    }
}

fn empty(store: &dyn Store) {
    store.delete("0").unwrap();
    assert!(store.try_get("0").unwrap().is_none() && store.try_get("1").unwrap().is_some());
    store.delete_prefix("").unwrap();
    assert!(store.list("").unwrap().is_empty() && store.try_get("1").unwrap().is_none());
}

#[test]
fn a_full_etcd_can_be_emptied() {
    let mut etcd = Etcd::stopped();
    etcd.flags = vec!["--quota-backend-bytes=12000000"];
    etcd.resume();
    let (store, value) = (etcd.open(), vec![7; 1_200_000]);
    let refused = (0..100).map(|key| store.put(&key.to_string(), &value)).find(Result::is_err).unwrap();
    assert_error(refused, ErrorKind::Store, &["space exceeded"]);
    empty(&*store);
    let left = crate::support::run(&mut etcd.etcdctl(&["get", "--prefix", "--keys-only", "pjrt/"])).exits(0);
    assert_eq!(left.stdout.trim(), "");
}

#[test]
fn a_full_redis_can_be_emptied() {
    for program in ["redis-server", "valkey-server"] {
        let server = Redis::start_with(program, &[]);
        let store = open(&server.url()).unwrap();
        ["0", "1"].iter().for_each(|key| store.put(key, b"value").unwrap());
        server.ask("CONFIG SET maxmemory 1");
        assert_error(store.put("2", b""), ErrorKind::Store, &["OOM"]);
        empty(&*store);
    }
}

#[test]
fn a_redis_that_takes_no_writes_says_why_and_is_waited_for() {
    let (server, primary) = (Redis::start(), Redis::start());
    let (hasty, patient) = (open_with_timeout(&server.url(), SHORT).unwrap(), open(&server.url()).unwrap());
    server.ask("CONFIG SET min-replicas-to-write 1");
    assert_error(hasty.put("key", b""), ErrorKind::Unreachable, &["NOREPLICAS", "min-replicas-to-write"]);
    let waiting = std::thread::spawn(move || patient.put("key", b"value"));
    assert_error(hasty.get("key", SHORT), ErrorKind::TimedOut, &[]);
    server.ask("CONFIG SET min-replicas-to-write 0");
    waiting.join().unwrap().unwrap();

    server.ask(&format!("REPLICAOF 127.0.0.1 {}", primary.port.number));
    assert_error(hasty.put("other", b""), ErrorKind::Unreachable, &["READONLY", "Name the primary"]);
}

#[test]
fn a_sentinel_is_named() {
    let sentinel = Redis::sentinel();
    assert_error(open(&sentinel.url()).unwrap().put("key", b""), ErrorKind::Store, &["not a Sentinel"]);
}

/// Starts both servers with `NAME.pem` and `NAME.key`, and returns their URLs. With `clients`, they demand a certificate.
fn with_tls(folder: &Path, name: &str, clients: bool) -> (Etcd, Redis, [String; 2]) {
    let [ca, cert, key] = ["ca.pem", &format!("{name}.pem"), &format!("{name}.key")]
        .map(|file| folder.join(file).display().to_string());
    let mut etcd = Etcd::stopped();
    let flags =
        [format!("--cert-file={cert}"), format!("--key-file={key}"), format!("--trusted-ca-file={ca}")];
    etcd.flags = flags.into_iter().take(2 + usize::from(clients)).map(|flag| &*flag.leak()).collect();
    etcd.scheme = "https";
    etcd.resume();
    let files = ["--tls-ca-cert-file", &ca, "--tls-cert-file", &cert, "--tls-key-file", &key];
    let ports =
        ["--port", "0", "--tls-port", "PORT", "--tls-auth-clients", if clients { "yes" } else { "no" }];
    let redis = Redis::start_with("redis-server", &[ports, files].concat());
    let urls = [format!("etcds://{}", etcd.port.address()), format!("rediss://{}", redis.port.address())];
    (etcd, redis, urls)
}

#[test]
fn a_self_signed_certificate_serves_as_its_own_authority_and_no_other_does() {
    let folder = scratch();
    make_certificates(folder.path());
    let (_etcd, _redis, urls) = with_tls(folder.path(), "other", false);
    for url in urls {
        let store = |ca: &str| open(&format!("{url}?ca={}", folder.path().join(ca).display())).unwrap();
        store("other.pem").put("key", b"value").unwrap();
        assert_error(store("ca.pem").try_get("key"), ErrorKind::Store, &["TLS", "UnknownIssuer"]);
    }
}

#[test]
fn certificates_that_are_renewed_on_disk_are_used() {
    let folder = scratch();
    make_certificates(folder.path());
    let (_etcd, _redis, urls) = with_tls(folder.path(), "server", true);
    let install = |name: &str, ends: &[&str]| {
        let file = |stem: &str, end| folder.path().join(format!("{stem}.{end}"));
        ends.iter().for_each(|end| _ = std::fs::copy(file(name, end), file("mine", end)).unwrap());
    };
    for url in urls {
        install("other", &["pem", "key"]);
        let query =
            "ca=ca.pem&cert=mine.pem&key=mine.key".replace('=', &format!("={}/", folder.path().display()));
        let store = open_with_timeout(&format!("{url}?{query}"), LONG).unwrap();
        assert_error(store.try_get("key"), ErrorKind::Store, &["TLS"]);
        // Until both are there, the earlier pair stands.
        install("client", &["pem"]);
        assert_error(store.try_get("key"), ErrorKind::Store, &["TLS"]);
        install("client", &["key"]);
        store.put("key", b"value").unwrap();
    }
}
