//! The order of a real topology's devices, against JAX's.

use pjrt::array::Mesh;
use pjrt::{Options, Plugin};

use super::LIBTPUS;
use crate::servers::jax_meshes::{assert_jax_agrees, orders};
use crate::support::in_child;

#[test]
fn libtpus_topologies_are_ordered_as_in_jax() {
    in_child(&[LIBTPUS[1]], || {
        let (plugin, megacore) =
            (Plugin::load(LIBTPUS[1]).unwrap(), Options::new().with("chip_config_name", "megacore"));
        for name in
            ["v4:2x2x1", "v4:4x4x4", "v5e:2x2", "v5e:4x4", "v5p:2x2x2", "v5p:4x4x4", "v6e:2x4", "v6e:4x4"]
        {
            // JAX has no mesh for the two cores of a v4 chip.
            let options = if name.starts_with("v4") { &megacore } else { &Options::new() };
            let topology = plugin.topology_with(name, options).unwrap();
            assert!(
                assert_jax_agrees(orders(topology.devices(), |axes| Mesh::for_topology(&topology, axes))) > 5,
                "{name}"
            );
        }
    });
}
