//! Topologies by name, on each real libtpu.

use std::collections::HashSet;

use pjrt::{ErrorKind, Options, Plugin};

use super::LIBTPUS;
use crate::support::{assert_error, in_child};

/// Name, first libtpu that knows it, kind, chips along each axis, and devices on each chip.
const KNOWN: [(&str, usize, &str, [i64; 3], usize); 6] = [
    ("v5e:2x2", 0, "TPU v5 lite", [2, 2, 1], 1),
    ("v4:2x2x1", 0, "TPU v4", [2, 2, 1], 2),
    ("v5p:2x2x2", 0, "TPU v5", [2, 2, 2], 1),
    ("v6e:2x4", 1, "TPU v6 lite", [2, 4, 1], 1),
    ("tpu7x:2x2x1", 2, "TPU7x", [2, 2, 1], 2),
    // The largest real pod.
    ("tpu7x:16x24x24", 2, "TPU7x", [16, 24, 24], 2),
];

fn check(libtpu: usize, api: &str) {
    in_child(&[LIBTPUS[libtpu]], || {
        let plugin = Plugin::load(LIBTPUS[libtpu]).unwrap();
        assert_eq!(plugin.api_version().to_string(), api);
        for (name, since, kind, mesh, per_chip) in KNOWN {
            if libtpu < since {
                assert_error(plugin.topology(name), ErrorKind::InvalidArgument, &["new libtpu"]);
                continue;
            }
            let topology = plugin.topology(name).unwrap();
            assert_eq!(topology.platform_name(), "tpu");
            assert_eq!(topology.devices().len(), mesh.iter().product::<i64>() as usize * per_chip, "{name}");
            let mut places = HashSet::new();
            for (index, device) in topology.devices().iter().enumerate() {
                let coords = device.attributes()["coords"].as_ints().unwrap();
                assert_eq!((device.id() as usize, device.kind()), (index, kind));
                assert!(coords.iter().zip(mesh).all(|(at, size)| (0..size).contains(at)), "{device:?}");
                assert!(places.insert((coords, device.attributes()["core_on_chip"].as_int().unwrap())));
            }
        }
        let with = |name, option: &str| {
            let mut options = Options::new();
            options.set_from_str(option).unwrap();
            plugin.topology_with(name, &options)
        };
        let megacore = with("v4:2x2x1", "chip_config_name=megacore").unwrap();
        assert_eq!(
            (megacore.devices().len(), megacore.devices()[0].attributes()["num_cores"].as_int()),
            (4, Some(2))
        );
        assert_eq!(with("v5e:2x2", "num_slices=3").unwrap().devices().len(), 12);
        assert_eq!(with("v4:4x4x8_twisted", "wrap=1,1,1").unwrap().devices().len(), 256);
        assert_eq!(plugin.topology("v5p:16x20x28").unwrap().devices().len(), 8960);
        assert_eq!(pjrt::stats().topologies, 1);

        // Each of these aborts some libtpu, exhausts its memory, or gives other hardware.
        for (name, option, words) in [
            ("", "num_slices=1", "cannot be the name"),
            ("v5e:2x2\0", "num_slices=1", "cannot be the name"),
            ("v5p:64x64x64", "num_slices=1", "too large"),
            ("V5P=64X64X64_untwisted", "num_slices=1", "too large"),
            ("v5e:99999999999999999999x2", "num_slices=1", "too large"),
            ("v5e:16x16", "num_slices=4096", "too large"),
            ("v5e:2x2", "num_slices=0", "from 1 to 4096"),
            ("v5e:2x0", "num_slices=1", "no chips"),
            ("v5e:2x2", "chips_per_host_bounds=0,0,0", "from 1 to"),
            ("v5e:2x2", "chips_per_host_bound=1,1,1", "Did you mean chips_per_host_bounds?"),
            ("v4:4x4x4_twisted", "wrap=1,1,1", "cannot be twisted"),
            ("v4:1x1x2_twisted", "wrap=1,1,1", "cannot be twisted"),
        ] {
            let error = assert_error(with(name, option), ErrorKind::InvalidArgument, &[words]);
            assert_eq!(error.function(), None, "it reached the plugin");
        }
    });
}

#[test]
fn libtpu_0_0_1() {
    check(0, "0.55");
}

#[test]
fn libtpu_0_0_19() {
    check(1, "0.73");
}

#[test]
fn libtpu_0_0_55() {
    check(2, "0.120");
}

/// Finds aborts that no rule covers yet: the child must survive whatever passes the checks.
#[test]
fn no_name_and_options_abort_libtpu() {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::strategy::ValueTree;

    in_child(&LIBTPUS, || {
        let axes = || prop::collection::vec(select(vec![1_i64, 1, 2, 2, 2, 3, 4, 4, 8]), 1..5);
        let cases = (
            select(vec!["v2", "v3", "v4", "v5e", "v5p", "v6e", "tpu7x"]),
            axes(),
            select(vec!["", "", "", "_twisted", "_untwisted"]),
            prop::option::weighted(0.3, axes()),
            prop::option::weighted(0.3, prop::collection::vec(0..2_i64, 3..5)),
            prop::option::weighted(
                0.3,
                select(vec!["default", "megacore", "legacy", "megachip", "inference", ""]),
            ),
            1..3_i64,
        );
        let mut runner = proptest::test_runner::TestRunner::deterministic();
        let plugins = LIBTPUS.map(|name| Plugin::load(name).unwrap());
        let count = std::env::var("TOPOLOGY_CASES").map_or(500, |count| count.parse().unwrap());
        let mut made = 0;
        for _ in 0..count {
            let (generation, mesh, twist, bounds, wrap, config, slices) =
                cases.new_tree(&mut runner).unwrap().current();
            let name = format!(
                "{generation}:{}{twist}",
                mesh.iter().map(i64::to_string).collect::<Vec<_>>().join("x")
            );
            let mut options = Options::new().with("num_slices", slices);
            options.extend(bounds.map(|bounds| ("chips_per_host_bounds", bounds)));
            options.extend(wrap.map(|wrap| ("wrap", wrap)));
            options.extend(config.map(|config| ("chip_config_name", config)));
            for plugin in &plugins {
                println!("{:?} {name} {:?}", plugin.source().version(), options.iter().collect::<Vec<_>>());
                if let Ok(topology) = plugin.topology_with(&name, &options) {
                    assert!(!topology.devices().is_empty());
                    made += 1;
                }
            }
        }
        assert!(made > count / 10, "only {made} were valid");
    });
}
