//! Saving and fingerprinting topologies.

use pjrt::ErrorKind;

use super::*;
use crate::ext::hardware::{client, load};
use crate::support::{assert_error, in_child};

#[test]
fn a_loaded_topology_is_the_same_hardware() {
    in_child(&[NEWEST], || {
        let plugin = Plugin::load(NEWEST).unwrap();
        let part =
            tpu("v5e:4x4", &[]).unwrap().tpu_slice().unwrap().subslice(&[2, 2, 1], &[1, 1, 1]).unwrap();
        let all = [
            tpu("v5e:2x2", &[]).unwrap(),
            tpu("v4:2x2x1", &[]).unwrap(),
            tpu("v4:2x2x1", &["chip_config_name=megacore"]).unwrap(),
            tpu("v4:4x4x8_twisted", &["wrap=1,1,1"]).unwrap(),
            part.topology().clone(),
        ];
        let mut fingerprints = std::collections::HashSet::new();
        for topology in all {
            let loaded = load(&plugin, &topology.serialize().unwrap()).unwrap();
            assert_eq!(format!("{:?}", loaded.devices()), format!("{:?}", topology.devices()));
            assert_eq!(loaded.attributes(), topology.attributes());
            assert_eq!(loaded.fingerprint().unwrap(), topology.fingerprint().unwrap());
            assert!(fingerprints.insert(loaded.fingerprint().unwrap()));
            drop(topology);
            assert_eq!(loaded.compile(IDENTITY, &CompileOptions::new()).unwrap().outputs().len(), 1);
        }
        drop(part);
        assert_eq!(pjrt::stats().live_handles(), 0);
    });
}

#[test]
fn each_libtpu_saves_and_none_loads_anothers() {
    in_child(&[&LIBTPUS[..], &["cpu"]].concat(), || {
        let plugins = LIBTPUS.map(|name| Plugin::load(name).unwrap());
        let of_cpu = client().topology().unwrap().serialize().unwrap();
        for (age, plugin) in plugins.iter().enumerate() {
            let topology = plugin.topology("v5e:2x2").unwrap();
            let saved = topology.serialize().unwrap();
            assert_ne!(saved, plugin.topology("v5e:2x4").unwrap().serialize().unwrap());
            assert_error(load(plugin, &of_cpu), ErrorKind::Incompatible, &["cpu, API 0.81"]);
            for other in plugins.iter().filter(|other| *other != plugin) {
                let version = format!("tpu, API {}", plugin.api_version());
                assert_eq!(
                    assert_error(load(other, &saved), ErrorKind::Incompatible, &[&version]).function(),
                    None
                );
            }
            let several = plugin.topology_with("v5e:2x2", &Options::new().with("num_slices", 2)).unwrap();
            if age < 2 {
                assert_error(load(plugin, &saved), ErrorKind::Unsupported, &["Deserialize"]);
                assert_error(topology.fingerprint(), ErrorKind::Unsupported, &["Fingerprint"]);
                assert_ne!(several.serialize().unwrap(), saved);
            } else {
                assert_error(several.serialize(), ErrorKind::Unsupported, &["Serialize"]);
                assert_ne!(several.fingerprint().unwrap(), topology.fingerprint().unwrap());
            }
        }
    });
}
