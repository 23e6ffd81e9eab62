//! The functions of the plugin as a whole. The wrapper enforces the rules of initialisation.
//!
//! With `quirk ignores-signal N`, initialising has the process ignore that signal.

use pjrt_sys::*;

use crate::table::Table;
use crate::{attributes, faults, reply};

pub fn install(table: &mut Table) {
    table.add(|_: &mut PJRT_Plugin_Initialize_Args| {
        if let Some(signal) = faults::number(&["quirk", "ignores-signal"]) {
            // SAFETY: it takes only numbers.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        Ok(())
    });
    table.add(|args: &mut PJRT_Plugin_Attributes_Args| {
        (args.attributes, args.num_attributes) = reply::array(args, attributes::of_every_type());
        Ok(())
    });
}
