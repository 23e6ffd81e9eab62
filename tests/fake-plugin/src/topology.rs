//! Topologies. Any name gives as many devices as the `devices` line says.

use pjrt_sys::*;

use crate::client::{PLATFORM, VERSION, device_count};
use crate::device::Description;
use crate::objects::{self, Part, get};
use crate::table::Table;
use crate::{attributes, counters, die, reply};

const SAVED: &str = "a fake topology of ";
/// The ids of `device`, as its devices describe it, and of a kind that they do not have.
static MEMORY_KIND_IDS: [i32; 2] = [10, 99];

struct SerializedTopology(String);

pub struct Topology {
    _descriptions: Vec<Part<Description>>,
    handles: Vec<usize>,
}

impl Topology {
    pub fn new(count: usize, addressable: usize) -> Self {
        // Backwards, since nothing promises an order.
        Self::of((0..count).rev().map(|id| Description::new(id, id < addressable)))
    }

    pub fn of(descriptions: impl Iterator<Item = Description>) -> Self {
        let all: Vec<_> = descriptions.map(Part::new).collect();
        Self { handles: all.iter().map(|description| description.address).collect(), _descriptions: all }
    }

    pub fn device_count(&self) -> usize {
        self.handles.len()
    }
}

pub fn install(table: &mut Table) {
    table.add(|args: &mut PJRT_TopologyDescription_Create_Args| {
        args.topology =
            reply::handle(args, || objects::create(Topology::new(device_count(), device_count())));
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_Destroy_Args| {
        objects::destroy::<Topology>(args.topology);
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_PlatformName_Args| {
        get::<Topology>(args.topology);
        (args.platform_name, args.platform_name_size) = reply::text(args, PLATFORM);
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_PlatformVersion_Args| {
        get::<Topology>(args.topology);
        (args.platform_version, args.platform_version_size) = reply::text(args, VERSION);
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_Attributes_Args| {
        get::<Topology>(args.topology);
        (args.attributes, args.num_attributes) = reply::array(args, attributes::of_every_type());
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_GetDeviceDescriptions_Args| {
        (args.descriptions, args.num_descriptions) =
            reply::array(args, &get::<Topology>(args.topology).handles);
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_Fingerprint_Args| {
        args.fingerprint = get::<Topology>(args.topology).device_count() as u64;
        Ok(())
    });
    install_saving(table);
    install_memories(table);
}

fn install_saving(table: &mut Table) {
    extern "C" fn delete(serialized: *mut PJRT_SerializedTopology) {
        objects::destroy::<SerializedTopology>(serialized);
    }
    table.add(|args: &mut PJRT_TopologyDescription_Serialize_Args| {
        let text = format!("{SAVED}{}", get::<Topology>(args.topology).device_count());
        args.serialized_topology = objects::create(SerializedTopology(text));
        (args.serialized_bytes, args.serialized_bytes_size) =
            reply::text(args, &get::<SerializedTopology>(args.serialized_topology).0);
        args.serialized_topology_deleter = Some(delete);
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_Deserialize_Args| {
        let (start, length) = (args.serialized_topology.cast::<u8>(), args.serialized_topology_size);
        // SAFETY: they are this call's bytes.
        let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start, length) });
        let count = text.strip_prefix(SAVED).and_then(|count| count.parse().ok());
        let count = count.unwrap_or_else(|| die("the saved topology is not its own"));
        args.topology = reply::handle(args, || objects::create(Topology::new(count, count)));
        Ok(())
    });
}

fn install_memories(table: &mut Table) {
    /// A `ShapeProto` with only a layout, `{0,1:S(5)}`.
    static SHAPE: [u8; 8] = [5 << 3 | 2, 6, 1 << 3, 0, 1 << 3, 1, 8 << 3, 5];
    extern "C" fn delete(_: *const std::ffi::c_char) {
        counters::add("alive", -1);
    }
    table.add(|args: &mut PJRT_TopologyDescription_GetMemorySpaceKindIds_Args| {
        get::<Topology>(args.topology);
        (args.memory_space_kind_ids, args.num_memory_space_kind_ids) = reply::array(args, &MEMORY_KIND_IDS);
        Ok(())
    });
    table.add(|args: &mut PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace_Args| {
        get::<Topology>(args.topology);
        if !MEMORY_KIND_IDS.contains(&args.memory_space_kind_id) {
            die("there is no such kind of memory");
        }
        counters::add("alive", 1);
        (args.serialized_shape, args.serialized_shape_size) = reply::text(args, &SHAPE);
        args.serialized_shape_deleter = Some(delete);
        Ok(())
    });
}
