//! Saving and fingerprinting topologies.

use pjrt::ErrorKind;
use sha2::{Digest, Sha256};

use super::*;
use crate::support::assert_error;

#[test]
fn the_cpu_saves_but_cannot_load() {
    let topology = client().topology().unwrap();
    let loaded = load(topology.plugin(), &topology.serialize().unwrap());
    assert_error(loaded, ErrorKind::Unsupported, &["cannot load a topology", "Client::topology"]);
    assert_error(topology.fingerprint(), ErrorKind::Unsupported, &["Fingerprint"]);
}

#[test]
fn no_damage_reaches_the_plugin() {
    let topology = client().topology().unwrap();
    let (plugin, saved) = (topology.plugin(), topology.serialize().unwrap());
    for at in 0..saved.len() {
        let mut flipped = saved.clone();
        flipped[at] ^= 1 << (at % 8);
        assert_error(load(plugin, &flipped), ErrorKind::Damaged, &["saved topology"]);
        let kind = if at < 7 { ErrorKind::InvalidArgument } else { ErrorKind::Damaged };
        assert_error(load(plugin, &saved[..at]), kind, &["saved topology"]);
    }
    let mut newer = saved[..saved.len() - 32].to_vec();
    newer[8] = 2;
    newer.extend(Sha256::digest(&newer));
    assert_error(load(plugin, &newer), ErrorKind::Incompatible, &["format 2", "Update"]);
    let executable = client().compile(IDENTITY).unwrap().serialize().unwrap();
    assert_error(load(plugin, &executable), ErrorKind::InvalidArgument, &["not a saved topology"]);
}
