//! The mode in which the plugin is a stand-in for libtpu 0.0.19 on a machine with no chips.
//!
//! | libtpu was seen to | the stand-in |
//! |---|---|
//! | have API 0.73, with 114 slots | has a table that ends there, at a guard page |
//! | abort when two threads initialise it | does too, and takes 20 ms so that they meet |
//! | take over signals | takes the same ones, both as it is opened and as it is initialised, when it spares no handler |
//! | call `setenv` | sets enough variables to move the environment's array |
//! | ask a cloud server for metadata, without `TPU_SKIP_MDS_QUERY=1` | aborts instead |
//! | exit on an unknown flag or on malformed bounds | does too, and knows any flag that starts with `--xla_` |
//! | lock `/tmp/libtpu_lockfile`, without `ALLOW_MULTIPLE_LIBTPU_LOAD=1` | locks the same file |
//! | crash now and then after `fork`, or when it is used during `exit` | always aborts |
//! | make no client, but describe slices by name | knows four generations, refuses any option, and gives no `num_cores` |
//! | compile for a slice | cannot |
//!
//! In all else it is the fake plugin, with only those of its extensions that libtpu 0.0.19 has.

mod process;
mod slices;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pjrt_sys::*;

use crate::error::Status;
use crate::table::Table;

pub(crate) use process::check_usable;

/// The part of the mode that lines of `faults.txt` can say. 952 bytes hold the table's header and 114 slots.
pub(crate) const FAULTS: [&str; 3] = ["version 0 73", "table size 952", "slow PJRT_Plugin_Initialize 20"];

static IS_ON: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_on() -> bool {
    IS_ON.load(SeqCst)
}

/// Turns the mode on. The dynamic linker calls this as it opens the stand-in.
pub extern "C" fn construct() {
    IS_ON.store(true, SeqCst);
    process::take_signals(true);
}

pub(crate) fn install(table: &mut Table) {
    table.wrap::<PJRT_Plugin_Initialize_Args>(|_, _| process::initialize());
    table.wrap::<PJRT_Client_Create_Args>(|_, _| {
        Err(Status::new(2, "stand-in for libtpu: no chip was found"))
    });
    table.wrap::<PJRT_Compile_Args>(|_, _| Err(Status::new(12, "stand-in for libtpu: it has no compiler")));
    table.remove_extension::<PJRT_AbiVersion_Extension>();
    table.remove_extension::<PJRT_FFI_Extension>();
    table.remove_extension::<PJRT_PhaseCompile_Extension>();
    table.remove_extension::<PJRT_Shardings_Extension>();
    table.remove_extension::<PJRT_Stream_Extension>();
    table.remove_extension::<PJRT_TpuTopology_Extension>();
    slices::install(table);
}
