//! `pjrt kv` on XLA's coordination service.

use crate::support::{pjrt, run};
use library_tests::servers::harness::{Port, with_dead_proxy};
use library_tests::servers::xla::*;

fn the_command_can_come_back(version: &str) {
    let (xla, dead) = (Xla::start(version, 1), Port::free());
    let kv = |arguments: &[&str]| {
        let mut command = pjrt(&["kv", "--store", &xla.url(), "--node-id", "0", "--nodes", "1"]);
        run(with_dead_proxy(command.args(arguments), &dead))
    };
    kv(&["put", "key", "value"]).exits(0);
    assert_eq!(kv(&["get", "key"]).exits(0).stdout, "value");
    assert!(kv(&["put", "key", "value"]).exits(1).stderr.contains("already exists"));
    assert_eq!(kv(&["list"]).exits(0).stdout, "key\n");
}

#[test]
fn the_command_can_come_back_on_both_protocols() {
    ["0.9.2", "0.10.2"].into_iter().for_each(the_command_can_come_back);
}
