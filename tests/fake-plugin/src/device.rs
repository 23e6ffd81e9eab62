//! Devices, their descriptions and their memories.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use pjrt_sys::*;

use crate::objects::{Part, get};
use crate::table::Table;
use crate::{attributes, die, faults, reply};

pub struct Description {
    id: i32,
    process_index: i32,
    kind: Vec<u8>,
    label: String,
    debug_string: String,
    place: Option<attributes::Place>,
}

impl Description {
    pub fn new(id: usize, addressable: bool) -> Self {
        Self {
            id: if faults::has(&["same-ids"]) { 0 } else { id as i32 },
            process_index: (!addressable).into(),
            kind: faults::unescape(faults::find(&["kind"]).as_deref().unwrap_or("fake device")),
            label: format!("FakeDevice(id={id})"),
            debug_string: format!("FAKE_{id}"),
            place: faults::find(&["torus"]).map(|sizes| attributes::Place::new(id, &sizes)),
        }
    }

    /// `sizes` is as in a `torus` line.
    pub fn on_torus(id: usize, host: usize, kind: &str, sizes: &str) -> Self {
        let place = Some(attributes::Place::new(id, sizes));
        Self { process_index: host as i32, kind: kind.into(), place, ..Self::new(id, true) }
    }
}

pub struct Memory {
    id: i32,
    kind: &'static str,
    label: String,
}

pub struct Device {
    description: Part<Description>,
    /// The default comes first.
    memories: [Part<Memory>; 2],
    pub memory_handles: [usize; 2],
    peak: AtomicI64,
}

impl Device {
    pub fn new(id: usize, addressable: bool) -> Self {
        let memory = |kind| Memory { id: id as i32, kind, label: format!("FakeMemory({kind}, id={id})") };
        let memories = ["device", "pinned_host"].map(memory).map(Part::new);
        let memory_handles = memories.each_ref().map(|memory| memory.address);
        Self {
            description: Part::new(Description::new(id, addressable)),
            memories,
            memory_handles,
            peak: 2048.into(),
        }
    }
}

pub fn addressable(handle: *mut PJRT_Device) -> Arc<Device> {
    let device = get::<Device>(handle);
    if device.description.process_index != 0 {
        die("the device belongs to another process");
    }
    device
}

pub fn default_memory(device: *mut PJRT_Device) -> usize {
    addressable(device).memory_handles[0]
}

pub fn install(table: &mut Table) {
    install_devices(table);
    install_descriptions(table);
    install_memories(table);
}

fn install_devices(table: &mut Table) {
    table.add(|args: &mut PJRT_Device_GetDescription_Args| {
        args.device_description = reply::handle(args, || get::<Device>(args.device).description.handle());
        Ok(())
    });
    table.add(|args: &mut PJRT_Device_LocalHardwareId_Args| {
        // Unlike the id, so that a test can tell them apart.
        args.local_hardware_id = 100 + addressable(args.device).description.id;
        Ok(())
    });
    table.add(|args: &mut PJRT_Device_AddressableMemories_Args| {
        (args.memories, args.num_memories) = reply::array(args, &addressable(args.device).memory_handles);
        Ok(())
    });
    table.add(|args: &mut PJRT_Device_DefaultMemory_Args| {
        args.memory = reply::handle(args, || addressable(args.device).memories[0].handle());
        Ok(())
    });
    table.add(|args: &mut PJRT_Device_ClearMemoryStats_Args| {
        addressable(args.device).peak.store(1024, SeqCst);
        Ok(())
    });
    table.add(|args: &mut PJRT_Device_MemoryStats_Args| {
        args.bytes_in_use = 1024;
        (args.peak_bytes_in_use, args.peak_bytes_in_use_is_set) =
            (addressable(args.device).peak.load(SeqCst), true);
        (args.bytes_limit, args.bytes_limit_is_set) = (1 << 30, true);
        // Without its flag, this means nothing.
        args.num_allocs = -1;
        Ok(())
    });
}

fn install_descriptions(table: &mut Table) {
    table.add(|args: &mut PJRT_DeviceDescription_Id_Args| {
        args.id = get::<Description>(args.device_description).id;
        Ok(())
    });
    table.add(|args: &mut PJRT_DeviceDescription_ProcessIndex_Args| {
        args.process_index = get::<Description>(args.device_description).process_index;
        Ok(())
    });
    table.add(|args: &mut PJRT_DeviceDescription_Kind_Args| {
        let description = get::<Description>(args.device_description);
        (args.device_kind, args.device_kind_size) = reply::text(args, &description.kind);
        Ok(())
    });
    table.add(|args: &mut PJRT_DeviceDescription_ToString_Args| {
        let description = get::<Description>(args.device_description);
        (args.to_string, args.to_string_size) = reply::text(args, &description.label);
        Ok(())
    });
    table.add(|args: &mut PJRT_DeviceDescription_DebugString_Args| {
        let description = get::<Description>(args.device_description);
        (args.debug_string, args.debug_string_size) = reply::text(args, &description.debug_string);
        Ok(())
    });
    table.add(|args: &mut PJRT_DeviceDescription_Attributes_Args| {
        let description = get::<Description>(args.device_description);
        let own =
            description.place.as_ref().map_or(attributes::of_every_type(), attributes::Place::attributes);
        (args.attributes, args.num_attributes) = reply::array(args, own);
        Ok(())
    });
}

fn install_memories(table: &mut Table) {
    table.add(|args: &mut PJRT_Memory_Id_Args| {
        args.id = get::<Memory>(args.memory).id;
        Ok(())
    });
    table.add(|args: &mut PJRT_Memory_Kind_Args| {
        (args.kind, args.kind_size) = reply::text(args, get::<Memory>(args.memory).kind);
        Ok(())
    });
    table.add(|args: &mut PJRT_Memory_Kind_Id_Args| {
        args.kind_id = get::<Memory>(args.memory).kind.len() as i32;
        Ok(())
    });
    table.add(|args: &mut PJRT_Memory_ToString_Args| {
        (args.to_string, args.to_string_size) = reply::text(args, &get::<Memory>(args.memory).label);
        Ok(())
    });
}
