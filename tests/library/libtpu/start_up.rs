//! Loading libtpu, and forking and exiting with it loaded.

use pjrt::{ApiVersion, Client, ErrorKind, Plugin};

use super::Tier;
use crate::client::startup_race::{after_twelve_cpu_devices, with_store};
use crate::plugin::loading::race;
use crate::process::exit::end_while_busy;
use crate::process::fork::{assert_forked, in_fork};
use crate::support::{assert_error, in_child};

on_both_tiers!(
    twelve_cpu_devices_and_then_libtpu,
    plugins_work_side_by_side,
    a_tpu_client_without_hardware_says_so,
    libtpu_is_an_error_in_the_child_and_harmless_to_drop,
    main_returns_among_tpu_topologies,
    another_thread_exits_among_tpu_topologies,
);

fn twelve_cpu_devices_and_then_libtpu(tier: &Tier) {
    after_twelve_cpu_devices(&["cpu", tier.old], || {
        let tpu = Plugin::load(tier.old).unwrap();
        assert_eq!(tpu.api_version(), ApiVersion::new(0, 73));
        assert_eq!(tpu.topology("v5e:2x2").unwrap().devices().len(), 4);
        assert_error(with_store(&tpu).build(), ErrorKind::NoDevices, &["no TPU chips"]);
    });
}

fn plugins_work_side_by_side(tier: &Tier) {
    in_child(&[&["cpu"], tier.all].concat(), || {
        let cpu = Client::cpu().unwrap();
        for (name, minor) in tier.all.iter().zip(tier.minor_versions) {
            for plugin in race(|| Plugin::load(name).unwrap()) {
                assert_eq!(plugin.api_version(), ApiVersion::new(0, *minor));
            }
        }
        for name in tier.all {
            assert_eq!(Plugin::load(name).unwrap().topology("v5e:2x2").unwrap().devices().len(), 4);
        }
        assert_eq!(cpu.topology().unwrap().devices().len(), 4);
        assert_eq!(pjrt::stats().plugin_initializations as usize, 1 + tier.all.len());
    });
}

fn a_tpu_client_without_hardware_says_so(tier: &Tier) {
    in_child(&[&["cpu"], tier.all].concat(), || {
        for name in tier.all.iter().chain(&["tpu"]) {
            let error =
                assert_error(Client::new(name), ErrorKind::NoDevices, &["no TPU chips", "--topology"]);
            assert_eq!(error.function(), Some("PJRT_Client_Create"));
        }
        assert_eq!(pjrt::stats().clients, 0);
        assert_eq!(Client::auto().unwrap().platform_name(), "cpu");
    });
}

fn libtpu_is_an_error_in_the_child_and_harmless_to_drop(tier: &Tier) {
    in_child(tier.all, || {
        for name in tier.all {
            let plugin = Plugin::load(name).unwrap();
            in_fork(plugin.topology("v5e:2x2").unwrap(), |topology| {
                assert_forked(topology.plugin().topology("v5e:2x2"));
                assert_forked(Client::new(name));
            });
            assert_eq!(plugin.topology("v5e:2x2").unwrap().devices().len(), 4);
        }
    });
}

fn main_returns_among_tpu_topologies(tier: &Tier) {
    end_while_busy(tier.old, false);
}

fn another_thread_exits_among_tpu_topologies(tier: &Tier) {
    end_while_busy(tier.old, true);
}
