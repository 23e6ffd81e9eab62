//! The stand-in's topologies, by names such as `v5e:2x2`.

use std::sync::Once;

use pjrt_sys::*;

use super::process;
use crate::device::Description;
use crate::error::Status;
use crate::table::Table;
use crate::topology::Topology;
use crate::{objects, reply};

/// The name, the kind of device, the number of axes, and the devices on each chip.
const GENERATIONS: [(&str, &str, usize, usize); 4] = [
    ("v4", "TPU v4", 3, 2),
    ("v5e", "TPU v5 lite", 2, 1),
    ("v5p", "TPU v5", 3, 1),
    ("v6e", "TPU v6 lite", 2, 1),
];

/// A host has two chips by two.
fn slice(name: &str) -> Option<Topology> {
    let (generation, mesh) = name.split_once(':')?;
    let (_, kind, axes, cores) = GENERATIONS.into_iter().find(|(known, ..)| *known == generation)?;
    let mesh: Vec<usize> = mesh.split('x').map(|axis| axis.parse().ok()).collect::<Option<_>>()?;
    let [x, y, z] = (mesh.len() == axes).then(|| [mesh[0], mesh[1], *mesh.get(2).unwrap_or(&1)])?;
    let describe = |id: usize| {
        let chip = id / cores;
        let host = chip % x / 2 + x.div_ceil(2) * (chip / x % y / 2 + y.div_ceil(2) * (chip / x / y));
        Description::on_torus(id, host, kind, &format!("{x} {y} {z} {cores}"))
    };
    Some(Topology::of((0..x * y * z * cores).map(describe)))
}

pub fn install(table: &mut Table) {
    static STATICS: [Once; 2] = [const { Once::new() }; 2];
    table.wrap::<PJRT_TopologyDescription_Destroy_Args>(|args, inner| {
        process::use_static(&STATICS[1]);
        inner(args)
    });
    table.wrap::<PJRT_TopologyDescription_Create_Args>(|args, _| {
        process::use_static(&STATICS[0]);
        if args.num_options > 0 {
            return Err(Status::new(12, "stand-in for libtpu: it takes no option"));
        }
        // SAFETY: they are this call's name.
        let name = unsafe { std::slice::from_raw_parts(args.topology_name.cast(), args.topology_name_size) };
        let name = String::from_utf8_lossy(name);
        let unknown = || Status::new(3, format!("stand-in for libtpu: invalid topology name {name}"));
        args.topology = objects::create(slice(&name).ok_or_else(unknown)?);
        Ok(())
    });
    table.wrap::<PJRT_TopologyDescription_PlatformName_Args>(|args, inner| {
        inner(args)?;
        (args.platform_name, args.platform_name_size) = reply::text(args, "tpu");
        Ok(())
    });
    table.wrap::<PJRT_TopologyDescription_PlatformVersion_Args>(|args, inner| {
        inner(args)?;
        (args.platform_version, args.platform_version_size) =
            reply::text(args, "a stand-in for libtpu 0.0.19");
        Ok(())
    });
}
