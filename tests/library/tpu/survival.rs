//! Finds aborts that no rule covers yet: the child must survive whatever passes the checks. Each case
//! is printed first, so the last line names the culprit. `TOPOLOGY_CASES` sets how many there are.

use pjrt::ext::TpuSlice;
use pjrt::{CompileOptions, ElementType, Layout, Shape};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;
use crate::ext::hardware::load;
use crate::support::in_child;

/// Over all replicas, so that the compiler has to route between the chips.
const ALL_REDUCE: &str = r#"func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %total = "stablehlo.all_reduce"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<3xf32>) -> tensor<3xf32>
  return %total : tensor<3xf32>
}"#;

/// The same cases in every run.
fn cases<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let count = std::env::var("TOPOLOGY_CASES").map_or(count, |count| count.parse().unwrap());
    let mut runner = TestRunner::deterministic();
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

fn axes(sizes: &[usize]) -> impl Strategy<Value = Vec<usize>> + use<> {
    let size = prop_oneof![30 => select(sizes.to_vec()), 1 => select(vec![0, 1 << 31, 1 << 32, usize::MAX])];
    prop_oneof![6 => vec(size.clone(), 3), 2 => vec(size.clone(), 4), 1 => vec(size, 0..6)]
}

/// Asks about every part of it that exists, and about some that may not.
fn explore(slice: &TpuSlice, coords: &[usize], ids: [i32; 2]) {
    for id in (0..slice.counts().devices as i32).rev().take(40) {
        let device = slice.device(id).unwrap();
        drop((slice.chip_at(&device.chip_coords), slice.process(device.process_id)));
    }
    drop((slice.chip_at(coords), slice.device(ids[0]), slice.process(ids[1])));
    drop((slice.is_reachable(ids[0], ids[1]), slice.is_reachable(0, slice.counts().chips as i32 - 1)));
    assert!(!slice.routing_strategy().unwrap().is_empty());
}

#[test]
fn no_id_or_bounds_abort_libtpu() {
    in_child(&[NEWEST], || {
        let names = "v2:2x2 v3:4x4 v4:2x2x4 v4:4x4x8_twisted v5e:1x1 v5e:4x4 v5e:8x16 v5p:4x4x4 v6e:2x4 \
            tpu7x:2x2x2 tpu7x:4x4x8_twisted tpu7x:2x2x1x2 tpu7x:2x2x2x1";
        let options = "chip_config_name=megacore chip_config_name=inference chips_per_host_bounds=1,1,1 \
            chips_per_host_bounds=1,1,1,1 chips_per_host_bounds=1,1,1,2 chips_per_host_bounds=2,4,1 num_slices=2";
        let words = |list: &'static str| select(list.split(' ').collect::<Vec<_>>());
        let id = || prop_oneof![8 => -2..20, 1 => any::<i32>()];
        let step = (
            any::<bool>(),
            axes(&[1, 2, 2]),
            axes(&[1, 1, 1, 2, 2, 3, 4]),
            axes(&[0, 0, 0, 1, 2]),
            [id(), id()],
        );
        let (mut made, mut mapped, mut compiled) = (0, 0, 0);
        for (name, option, steps) in
            cases((words(names), prop::option::of(words(options)), vec(step, 8)), 400)
        {
            println!("{name} {option:?}");
            let wrap = name.ends_with("twisted").then_some("wrap=1,1,1");
            let options: Vec<_> = option.into_iter().chain(wrap).collect();
            let Ok(first) = tpu(name, &options).and_then(|topology| topology.tpu_slice()) else { continue };
            let mut slice = first.clone();
            for (cut, chips, processes, coords, ids) in steps {
                println!("  {slice:?} {cut} {chips:?} {processes:?} {coords:?} {ids:?}");
                explore(&slice, &coords, ids);
                let next = if cut {
                    slice.subslice(&chips, &processes)
                } else {
                    slice.with_process_bounds(&processes)
                };
                let Ok(next) = next else { continue };
                for (whole, part) in [(&slice, &next), (&next, &slice), (&first, &next)] {
                    for id in ids.into_iter().chain(0..16) {
                        mapped += usize::from(matches!(whole.device_id_in(part, &coords, id), Ok(Some(_))));
                    }
                }
                let loaded = load(next.topology().plugin(), &next.topology().serialize().unwrap()).unwrap();
                assert_eq!(loaded.devices().len(), next.topology().devices().len());
                made += 1;
                if made % 16 == 0 {
                    let options = CompileOptions::new().replicas(next.counts().devices);
                    println!("  compiling for {next:?}");
                    compiled += usize::from(next.topology().compile(ALL_REDUCE, &options).is_ok());
                }
                slice = next;
            }
        }
        assert!(mapped > 100 && compiled > 10, "only {mapped} devices and {compiled} programs were valid");
    });
}

#[test]
fn no_shape_or_layout_aborts_libtpu() {
    in_child(&[NEWEST], || {
        let topologies =
            ["v2:2x2", "v4:2x2x1", "v5e:2x2", "v6e:2x2", "tpu7x:2x2x1"].map(|name| tpu(name, &[]).unwrap());
        let dim = select(vec![0, 1, 1, 1, 2, 3, 128, 129, 1 << 20, 1 << 31, 1 << 52]);
        let dims = prop_oneof![9 => vec(dim, 0..5), 1 => vec(select(vec![1, 2]), 0..65)];
        let dims_and_order = dims.prop_flat_map(|dims| {
            (
                Just(dims.clone()),
                Just(Vec::from_iter((0..dims.len()).map(|axis| axis.to_string()))).prop_shuffle(),
            )
        });
        let size = select(vec![
            "1",
            "2",
            "3",
            "8",
            "8",
            "128",
            "128",
            "0",
            "-1",
            "*",
            "4294967296",
            "9223372036854775807",
        ]);
        let tiles = vec(vec(size, 0..4).prop_map(|sizes| format!("T({})", sizes.join(","))), 0..4);
        let mut completed = 0;
        for (topology, kind, element_type, (dims, order), tiles) in
            cases((0..topologies.len(), 0..4_usize, select(ElementType::ALL), dims_and_order, tiles), 4000)
        {
            let Ok(shape) = Shape::new(element_type, &dims) else { continue };
            let wanted: Layout = format!("{{{}:{}}}", order.join(","), tiles.concat()).parse().unwrap();
            println!("{topology} {kind} {shape} {wanted}");
            let topology = &topologies[topology];
            let kind = &topology.memory_kinds().unwrap()[kind];
            assert_eq!(topology.default_layout(&shape).unwrap().minor_to_major().len(), dims.len());
            assert_eq!(
                topology.layout_in(kind.name(), &shape, None).unwrap().minor_to_major().len(),
                dims.len()
            );
            completed += usize::from(topology.layout_in(kind.name(), &shape, Some(&wanted)).is_ok());
        }
        assert!(completed > 100, "only {completed} were valid");
    });
}
