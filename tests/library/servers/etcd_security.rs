//! Passwords and TLS for etcd.

use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::kv::open;

use super::etcd::Etcd;
use super::harness::make_certificates;
use crate::kv::contract::LONG;
use crate::support::{assert_error, run};

#[test]
fn a_password_is_checked_renewed_and_never_shown() {
    let mut etcd = Etcd::start();
    let address = etcd.port.address();
    let login = |password: &str| open(&format!("etcd://root:{password}@{address}")).unwrap();
    let store = login("s3cret%3F%40");
    store.put("before", b"a server that asks for no password").unwrap();
    for step in ["user add root:s3cret?@", "role add root", "user grant-role root root", "auth enable"] {
        run(&mut etcd.etcdctl(&step.split(' ').collect::<Vec<_>>())).exits(0);
    }
    store.put("during", b"").unwrap();
    assert_error(store.get("missing", Duration::from_millis(50)), ErrorKind::TimedOut, &[]);

    let wrong = assert_error(login("s3cret").get("key", Duration::MAX), ErrorKind::Store, &["password"]);
    assert_error(etcd.open().get("key", Duration::MAX), ErrorKind::Store, &["password"]);
    assert!(!format!("{wrong:#?} {store:?}").contains("s3cret"));
    assert_eq!(store.address(), etcd.url());

    // The server forgets its tokens.
    etcd.kill();
    etcd.resume();
    std::thread::scope(|scope| {
        scope.spawn(|| store.get("after", LONG).unwrap());
        store.put("after", b"").unwrap();
    });
}

#[test]
fn tls_checks_both_sides() {
    let mut etcd = Etcd::stopped();
    let folder = etcd.folder.path().to_owned();
    make_certificates(&folder);
    etcd.scheme = "https";
    etcd.flags = vec![
        "--cert-file=server.pem",
        "--key-file=server.key",
        "--trusted-ca-file=ca.pem",
        "--client-cert-auth",
    ];
    etcd.resume();

    let url = |query: &str| {
        format!("etcds://{}?{}", etcd.port.address(), query.replace('=', &format!("={}/", folder.display())))
    };
    let store = open(&url("ca=ca.pem&cert=client.pem&key=client.key")).unwrap();
    store.put("key", b"value").unwrap();
    assert_eq!(store.get("key", LONG).unwrap(), b"value");
    for query in
        ["ca=ca.pem", "ca=other.pem&cert=client.pem&key=client.key", "cert=client.pem&key=client.key"]
    {
        assert_error(open(&url(query)).unwrap().get("key", LONG), ErrorKind::Store, &["TLS"]);
    }
    for query in ["cert=client.pem", "ca=ca.key", "cert=client.pem&key=other.key", "authority=ca.pem"] {
        assert_error(open(&url(query)), ErrorKind::InvalidArgument, &[]);
    }
    assert_error(open(&url("ca=missing.pem")), ErrorKind::NotFound, &["missing.pem"]);
}
