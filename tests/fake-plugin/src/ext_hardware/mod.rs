//! The extensions that describe hardware.
//!
//! | line | effect |
//! |---|---|
//! | `quirk layout TEXT` | every layout is serialised as this, instead of as row-major |
//! | `quirk no-default-memory` | devices have no default kind of memory |
//! | `quirk tpu-count N` | the TPU extension gives this for every count |

mod tpu;

use std::sync::LazyLock;

use pjrt_sys::*;

use crate::client::Client;
use crate::device::Description;
use crate::objects::{self, Part, get};
use crate::table::Table;
use crate::topology::Topology;
use crate::{buffer, die, executable, faults, reply};

struct MemoryDescription(&'static str, i32);

struct Layout {
    rank: usize,
}

struct SerializedLayout(String);

/// The handles of objects that last as long as the plugin.
fn lasting<T: Send + Sync + 'static, const N: usize>(objects: [T; N]) -> [usize; N] {
    objects.map(|object| Part::new(object)).map(|part| std::mem::ManuallyDrop::new(part).address)
}

pub fn install(table: &mut Table) {
    install_memory_descriptions(table);
    install_layouts(table);
    tpu::install(table);
}

fn install_memory_descriptions(table: &mut Table) {
    // The default is not first, since nothing promises an order.
    static MEMORIES: LazyLock<[usize; 2]> =
        LazyLock::new(|| lasting([MemoryDescription("pinned_host", 11), MemoryDescription("device", 10)]));
    table.add_extension::<PJRT_MemoryDescriptions_Extension>(
        PJRT_Extension_Type::PJRT_Extension_Type_MemoryDescriptions,
    );
    table.add(|args: &mut PJRT_DeviceDescription_MemoryDescriptions_Args| {
        get::<Description>(args.device_description);
        (args.memory_descriptions, args.num_memory_descriptions) = reply::array(args, &*MEMORIES);
        args.default_memory_index = if faults::has(&["quirk", "no-default-memory"]) { usize::MAX } else { 1 };
        Ok(())
    });
    table.add(|args: &mut PJRT_MemoryDescription_Kind_Args| {
        let memory = get::<MemoryDescription>(args.memory_description);
        (args.kind, args.kind_size) = reply::text(args, memory.0);
        args.kind_id = memory.1;
        Ok(())
    });
}

fn install_layouts(table: &mut Table) {
    /// An executable's one parameter and one output, which are not the caller's to destroy.
    static OF_PORTS: LazyLock<[usize; 1]> = LazyLock::new(|| lasting([Layout { rank: 1 }]));
    extern "C" fn delete(serialized: *mut PJRT_Layouts_SerializedLayout) {
        objects::destroy::<SerializedLayout>(serialized);
    }
    table.add_extension::<PJRT_Layouts_Extension>(PJRT_Extension_Type::PJRT_Extension_Type_Layouts);
    table.add(|args: &mut PJRT_Layouts_MemoryLayout_Destroy_Args| {
        if OF_PORTS.contains(&args.layout.addr()) {
            die("the layout belongs to an executable");
        }
        objects::destroy::<Layout>(args.layout);
        Ok(())
    });
    table.add(|args: &mut PJRT_Layouts_MemoryLayout_Serialize_Args| {
        let order: Vec<_> = (0..get::<Layout>(args.layout).rank).rev().map(|axis| axis.to_string()).collect();
        let text = faults::find(&["quirk", "layout"]).unwrap_or(format!("{{{}}}", order.join(",")));
        args.serialized_layout = objects::create(SerializedLayout(text));
        (args.serialized_bytes, args.serialized_bytes_size) =
            reply::text(args, &get::<SerializedLayout>(args.serialized_layout).0);
        args.serialized_layout_deleter = Some(delete);
        Ok(())
    });
    table.add(|args: &mut PJRT_Layouts_PJRT_Client_GetDefaultLayout_Args| {
        get::<Client>(args.client);
        args.layout = reply::handle(args, || objects::create(Layout { rank: args.num_dims }));
        Ok(())
    });
    table.add(|args: &mut PJRT_Layouts_PJRT_Topology_GetDefaultLayout_Args| {
        get::<Topology>(args.topology_description);
        args.layout = reply::handle(args, || objects::create(Layout { rank: args.num_dims }));
        Ok(())
    });
    table.add(|args: &mut PJRT_Layouts_PJRT_Buffer_MemoryLayout_Args| {
        let rank = buffer::usable(args.buffer).array.dims.len();
        args.layout = reply::handle(args, || objects::create(Layout { rank }));
        Ok(())
    });
    table.add(|args: &mut PJRT_Layouts_PJRT_Executable_GetOutputLayouts_Args| {
        executable::check(args.executable);
        let (start, length) = reply::array::<_, _, *mut PJRT_Layouts_MemoryLayout>(args, &*OF_PORTS);
        (args.layouts, args.num_outputs) = (start.cast_mut(), length);
        Ok(())
    });
    table.add(|args: &mut PJRT_Layouts_PJRT_Executable_GetParameterLayouts_Args| {
        executable::check(args.executable);
        let (start, length) = reply::array::<_, _, *mut PJRT_Layouts_MemoryLayout>(args, &*OF_PORTS);
        (args.layouts, args.num_parameters) = (start.cast_mut(), length);
        Ok(())
    });
}
