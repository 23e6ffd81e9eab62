//! `pjrt kv` on etcd.

use crate::support::{pjrt, run};
use library_tests::servers::etcd::*;
use library_tests::servers::harness::{Port, with_dead_proxy};

#[test]
fn the_command_ignores_proxy_variables() {
    let (etcd, dead) = (Etcd::start(), Port::free());
    run(with_dead_proxy(&mut pjrt(&["kv", "--store", &etcd.url(), "put", "key", "value"]), &dead)).exits(0);
    assert_eq!(etcd.open().try_get("key").unwrap().unwrap(), b"value");
}
