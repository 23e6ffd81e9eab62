//! What libtpu says of itself, of a topology and of a compiled program.

use pjrt::ErrorKind;

use super::*;
use crate::executable::introspection::{PAIR, assert_extensions_are_as_listed};
use crate::ext::compiler::queries::{PROGRAMS, ask_a_program, ask_a_topology};
use crate::ext::hardware::client;
use crate::support::{assert_error, in_child};

#[test]
fn each_real_plugin_has_the_extensions_that_the_manual_lists() {
    assert_extensions_are_as_listed(&[&["cpu"][..], &LIBTPUS].concat());
}

fn ahead_of_time(libtpu: &str, is_new: bool) {
    in_child(&[libtpu], || {
        let topology = Plugin::load(libtpu).unwrap().topology("v5e:2x2").unwrap();
        let compiled = topology.compile(PAIR, &CompileOptions::new().replicas(2)).unwrap();
        assert!(compiled.code_size().unwrap().unwrap() > 0);
        assert!(!compiled.fingerprint().unwrap().is_empty());
        assert_eq!(compiled.output_memory_kinds().unwrap(), ["device"; 2]);
        if is_new {
            assert_eq!(compiled.parameter_memory_kinds().unwrap(), ["device"]);
            assert_eq!(topology.compile(PAIR, &compiled.compile_options().unwrap()).unwrap().replicas(), 2);
        }
    });
}

#[test]
fn libtpu_0_0_19_describes_what_it_compiled() {
    ahead_of_time("tpu@0.0.19", false);
}

#[test]
fn libtpu_0_0_55_describes_what_it_compiled() {
    ahead_of_time("tpu@0.0.55", true);
}

#[test]
fn each_libtpu_says_which_memory_a_parameter_is_in() {
    in_child_for_each_libtpu(|name| {
        let topology = Plugin::load(name).unwrap().topology("v5e:2x2").unwrap();
        let unpinned = if name == NEWEST { "unpinned_host" } else { "pinned_host" };
        for (asked, kind) in
            [("device", "device"), ("pinned_host", "pinned_host"), ("unpinned_host", unpinned)]
        {
            let compiled =
                topology.compile(PROGRAMS[3].replace("pinned_host", asked), &CompileOptions::new()).unwrap();
            let ports = [&compiled.parameters()[0], &compiled.outputs()[0]];
            assert_eq!(ports.map(pjrt::Port::memory_kind), [Some(kind); 2], "{asked}");
        }
    });
}

#[test]
fn libtpu_answers_for_one_slice_and_for_two() {
    in_child(&[NEWEST], || {
        for (slices, portable) in [(1, true), (2, false)] {
            let options = Options::new().with("num_slices", slices);
            let topology = Plugin::load(NEWEST).unwrap().topology_with("v5e:2x2", &options).unwrap();
            ask_a_topology(&topology);
            for text in PROGRAMS {
                ask_a_program(&topology.compile(text, &CompileOptions::new().portable(portable)).unwrap());
            }
        }
    });
}

#[test]
fn libtpus_protos_agree_with_the_ports() {
    in_child(&[NEWEST], || {
        let topology = slice(NEWEST);
        let compiled = compile(&topology, "matmul_gspmd.mlir");
        let read =
            || [compiled.parameter_sharding_protos().unwrap(), compiled.output_sharding_protos().unwrap()];
        // The plugin makes them on first use.
        let answers =
            std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(read)).map(|it| it.join().unwrap()));
        assert!(answers.iter().all(|answer| *answer == answers[0]));
        let (protos, ports) = (answers[0].concat(), [compiled.parameters(), compiled.outputs()].concat());
        assert_eq!(protos.len(), ports.len());
        for (proto, port) in protos.iter().zip(ports) {
            let grid: Vec<u8> = port.sharding().unwrap().grid().iter().map(|shards| *shards as u8).collect();
            // A tiled sharding, and then its grid, with an axis more where shards are repeated.
            assert!(
                proto.starts_with(&[1 << 3, 3, 3 << 3 | 2]) && proto[4..].starts_with(&grid),
                "{proto:?}"
            );
        }
        assert!(compile(&topology, "matmul.mlir").output_sharding_protos().unwrap().is_empty());
        assert_error(
            client().load_compiled(&compiled),
            ErrorKind::Incompatible,
            &["libtpu.so", "xla_cpu_pjrt.so"],
        );
    });
}
