//! A PJRT plugin that does on demand what real ones do rarely.
//!
//! It reads `faults.txt` from beside its own file; `faults.rs` lists the lines. To add a function,
//! add one closure to a module's `install`. It aborts on any misuse that would crash a real plugin.

mod attributes;
mod buffer;
mod call;
mod client;
mod control;
mod counters;
mod details;
mod device;
mod error;
mod event;
mod executable;
mod ext_compiler;
mod ext_hardware;
mod faults;
mod foreign;
mod host_calls;
mod kv;
mod leak;
pub mod libtpu;
mod nonconformance;
mod objects;
mod plugin;
mod reply;
mod table;
mod topology;
mod transfers;

use std::sync::LazyLock;

/// PJRT's entry point.
#[unsafe(no_mangle)]
pub extern "C" fn GetPjrtApi() -> *const pjrt_sys::PJRT_Api {
    static ADDRESS: LazyLock<usize> = LazyLock::new(|| {
        let mut table = table::Table::new();
        error::install(&mut table);
        plugin::install(&mut table);
        event::install(&mut table);
        client::install(&mut table);
        device::install(&mut table);
        topology::install(&mut table);
        buffer::install(&mut table);
        executable::install(&mut table);
        transfers::install(&mut table);
        foreign::install(&mut table);
        host_calls::install(&mut table);
        ext_hardware::install(&mut table);
        ext_compiler::install(&mut table);
        details::install(&mut table);
        nonconformance::install(&mut table);
        if libtpu::is_on() {
            libtpu::install(&mut table);
        }
        table.publish().expose_provenance()
    });
    std::ptr::with_exposed_provenance(*ADDRESS)
}

/// What a real plugin's failed `CHECK` does.
fn die(reason: impl std::fmt::Display) -> ! {
    eprintln!("fake plugin: Check failed: {reason}");
    std::process::abort()
}
