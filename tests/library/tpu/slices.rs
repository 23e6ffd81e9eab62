//! The TPU extension.

use pjrt::ext::TpuSlice;
use pjrt::{CompileOptions, ErrorKind};

use super::*;
use crate::ext::hardware::client;
use crate::support::{assert_error, in_child};

fn slice(name: &str, options: &[&str]) -> TpuSlice {
    tpu(name, options).unwrap().tpu_slice().unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    assert_eq!(
        assert_error(result, ErrorKind::InvalidArgument, &[words]).function(),
        None,
        "it reached libtpu"
    );
}

/// Every route to a device's place agrees with the others, and with its description.
fn assert_consistent(slice: &TpuSlice) {
    for description in slice.topology().devices() {
        let (id, device) = (description.id(), slice.device(description.id()).unwrap());
        let coords: Vec<i64> = device.chip_coords.iter().map(|at| *at as i64).collect();
        assert_eq!(description.attributes()["coords"].as_ints().unwrap(), coords);
        assert_eq!(description.process_index(), device.process_id);
        let (chip, process) =
            (slice.chip_at(&device.chip_coords).unwrap(), slice.process(device.process_id).unwrap());
        assert_eq!((chip.device_ids[device.index_on_chip], chip.process_id), (id, device.process_id));
        assert_eq!(process.device_ids[device.index_in_process], id);
        assert_eq!(chip.index_in_process, device.index_in_process / slice.counts().devices_per_chip);
        let owner =
            device.chip_coords.iter().zip(slice.chips_per_process_bounds()).map(|(at, size)| at / size);
        assert_eq!(process.coords, owner.collect::<Vec<_>>());
    }
}

#[test]
fn a_slice_knows_its_chips_and_processes() {
    in_child(&[NEWEST], || {
        let megacore = slice("v4:2x4x4", &["chip_config_name=megacore"]);
        let counts = megacore.counts();
        assert_eq!((counts.processes, counts.chips, counts.cores, counts.devices), (8, 32, 64, 32));
        assert_eq!(
            (counts.chips_per_process, counts.cores_per_process, counts.devices_per_process),
            (4, 8, 4)
        );
        assert_eq!((counts.cores_per_chip, counts.devices_per_chip), (2, 1));
        assert_eq!(megacore.process_ids(), Vec::from_iter(0..8));
        assert_eq!(megacore.chip_bounds(), [2, 4, 4]);
        assert_eq!(megacore.process_bounds(), [1, 2, 4]);
        assert_eq!(megacore.chips_per_process_bounds(), [2, 2, 1]);
        assert!(!megacore.is_subslice() && megacore.has_enhanced_barrier() && !megacore.has_limited_ici());
        assert_eq!(megacore.routing_strategy().unwrap(), "mesh");
        assert_error(megacore.is_reachable(0, 1), ErrorKind::InvalidArgument, &["must be 2d"]);
        assert_consistent(&megacore);
        for name in ["v3:4x4", "v5e:4x8", "v6e:1x1", "tpu7x:2x2x2"] {
            assert_consistent(&slice(name, &[]));
        }

        let pod = slice("v5e:16x16", &[]);
        assert_eq!((pod.has_limited_ici(), &*pod.routing_strategy().unwrap()), (true, "nhop"));
        let reaches = |coords: [usize; 3]| pod.is_reachable(0, pod.chip_at(&coords).unwrap().id).unwrap();
        assert_eq!([[1, 0, 0], [0, 1, 0], [1, 1, 0]].map(reaches), [true, true, false]);
    });
}

#[test]
fn a_slice_can_be_cut_and_grown() {
    in_child(&[NEWEST], || {
        let whole = slice("v5e:4x4", &[]);
        let part = whole.subslice(&[2, 2, 1], &[1, 2, 1]).unwrap();
        assert_eq!((part.is_subslice(), part.chip_bounds()), (true, &[2, 4, 1][..]));
        for id in 0..16 {
            let at = whole.device(id).unwrap().chip_coords;
            let expected = (at[0] >= 2).then(|| part.chip_at(&[at[0] - 2, at[1], 0]).unwrap().device_ids[0]);
            assert_eq!(whole.device_id_in(&part, &[2, 0, 0], id).unwrap(), expected);
        }
        let grown = whole.subslice(&[2, 2, 1], &[2, 2, 1]).unwrap().with_process_bounds(&[2, 4, 1]).unwrap();
        assert_eq!((grown.chip_bounds(), grown.topology().devices().len()), (&[4, 8, 1][..], 32));
        drop(whole);
        for slice in [part, grown] {
            assert_consistent(&slice);
            assert_eq!(
                slice.topology().compile(IDENTITY, &CompileOptions::new()).unwrap().outputs().len(),
                1
            );
        }
        let twisted = slice("v4:4x4x8_twisted", &["wrap=1,1,1"]).with_process_bounds(&[2, 4, 8]).unwrap();
        assert_eq!(twisted.chip_bounds(), [4, 8, 8]);
        drop(twisted);
        assert_eq!(pjrt::stats().live_handles(), 0);
    });
}

#[test]
fn what_would_abort_libtpu_is_refused() {
    in_child(&[NEWEST], || {
        let whole = slice("v5e:8x16", &[]);
        let part = whole.subslice(&[2, 2, 1], &[1, 1, 1]).unwrap();
        for id in [-1, i32::MIN, 128] {
            assert_refused(whole.device(id), "no device");
            assert_refused(whole.process(id), "no process");
            assert_refused(whole.is_reachable(0, id), "no chip");
            assert_refused(whole.is_reachable(id, 0), "no chip");
            assert_refused(whole.device_id_in(&part, &[0; 3], id), "no device");
        }
        for coords in [&[0, 0][..], &[8, 0, 0], &[1 << 32, 0, 0], &[usize::MAX, 0, 0], &[0; 4]] {
            assert_refused(whole.chip_at(coords), "no chip at");
            assert_refused(whole.device_id_in(&part, coords, 0), "do not fit");
        }
        assert_refused(whole.device_id_in(&slice("v3:2x2", &[]), &[0; 3], 0), "other hardware");
        assert_refused(whole.subslice(&[2, 2, 1, 2], &[1; 4]), "Give 3 axes");
        assert_refused(whole.subslice(&[2, 2, 1], &[(1 << 32) + 1, 1, 1]), "processes");
        assert_refused(whole.with_process_bounds(&[1, 0, 1]), "at least 1");
        assert_refused(whole.with_process_bounds(&[usize::MAX, 2, 1]), "too large");
        let twisted = slice("v4:4x4x8_twisted", &["wrap=1,1,1"]);
        for slice in [twisted.subslice(&[2, 2, 1], &[1, 1, 1]).unwrap(), twisted] {
            assert_refused(slice.with_process_bounds(&[1, 1, 2]), "cannot be twisted");
            assert_refused(slice.with_process_bounds(&[5, 5, 5]), "k even");
        }
        for name in ["v4:10x10x5_twisted", "v4:2x2x4_twisted"] {
            assert_refused(tpu(name, &["wrap=1,1,1"]), "k even and at least 4");
        }
        // These would abort the compiler.
        assert_refused(whole.with_process_bounds(&[1, 1, 2]), "third axis");
        assert_refused(tpu("v5e:8x16x2", &[]), "third axis");
        // libtpu would read this as if it were one slice.
        let several = tpu("v5e:2x2", &["num_slices=2"]).unwrap();
        assert_error(several.tpu_slice(), ErrorKind::Unsupported, &["not one TPU slice", "num_slices"]);
    });
}

#[test]
fn a_generation_lists_its_slices() {
    in_child(&[NEWEST], || {
        let plugin = Plugin::load(NEWEST).unwrap();
        let generation = plugin.tpu_generation("tpu7x").unwrap();
        assert_eq!((generation.chips_per_tray(), generation.trays()), (4, 1));
        let (small, twisted) =
            (generation.slice_config("2x2x1").unwrap(), generation.slice_config("4x4x8_twisted").unwrap());
        assert_eq!(
            (&*small.chip_bounds, &*small.wrap, small.twisted),
            (&[2, 2, 1][..], &[false; 3][..], false)
        );
        assert_eq!(
            (&*twisted.chip_bounds, &*twisted.wrap, twisted.twisted),
            (&[4, 4, 8][..], &[true; 3][..], true)
        );
        let all = generation.slice_configs().unwrap();
        assert!(all.len() == 880 && all.contains(&small) && all.contains(&twisted));
        for (name, count) in
            [("tpuv2", 6), ("tpuv3", 10), ("tpuv4", 1609), ("tpuv5", 839), ("tpuv5e", 8), ("tpuv6e", 8)]
        {
            assert_eq!(plugin.tpu_generation(name).unwrap().slice_configs().unwrap().len(), count);
        }
        for name in ["", "v5e", "2x2\0", "é", "0x0x0", &"9x".repeat(1 << 16)] {
            assert_error(plugin.tpu_generation(name), ErrorKind::InvalidArgument, &["such as tpuv4"]);
            assert_error(generation.slice_config(name), ErrorKind::InvalidArgument, &["slice_configs"]);
        }
    });
}

#[test]
fn other_plugins_have_no_slices() {
    in_child(&[LIBTPUS[0], LIBTPUS[1], "cpu"], || {
        let old = |name| Plugin::load(name).unwrap().topology("v5e:2x2").unwrap();
        for topology in [old(LIBTPUS[0]), old(LIBTPUS[1]), client().topology().unwrap()] {
            assert_error(topology.tpu_slice(), ErrorKind::Unsupported, &["no TpuTopology extension"]);
            assert_error(topology.plugin().tpu_generation("tpu7x"), ErrorKind::Unsupported, &["TpuTopology"]);
        }
    });
}
