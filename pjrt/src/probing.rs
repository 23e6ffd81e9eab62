//! The parts of the library that a conformance test needs, to call a plugin directly and see its own behaviour.
//!
//! A [`Plugin`] checks arguments and works around faults, which hides what such a test looks for. With these
//! functions and [`sys`](crate::sys), the test makes the calls itself, as `pjrt check` does. Do that in a
//! [child process](crate::supervise).

use pjrt_sys::{PJRT_Api, PJRT_Buffer_Type, PJRT_Extension_Type, PJRT_NamedValue};

use crate::backend::Hardware;
pub use crate::backend::sizes::older_size;
use crate::plugin::load;
use crate::process::signals::HostSignals;
pub use crate::raw::exception::{Exception, catching};
use crate::raw::{Extension, extension, named, read};
use crate::{ApiVersion, Code, ElementType, Error, Options, Plugin, PluginSource, Result};

/// Opens a plugin's library and returns the result of its `GetPjrtApi`, unchecked and uninitialised.
///
/// As in loading, the file is inspected first, and the environment is checked and made ready for libtpu.
pub fn open(source: &PluginSource) -> Result<*const PJRT_Api> {
    source.setup.as_ref().map_err(Error::clone)?;
    // SAFETY: a source comes from the search, or from a caller who vouched for it.
    unsafe { load::open_library(source) }.map(|opened| opened.table)
}

/// Runs `work`, which initialises the plugin of this table, and takes back the signals that it took over.
///
/// Meanwhile, other threads that load a plugin wait, so `work` must not wait for one of those.
pub fn keeping_signal_handlers<T>(table: &PJRT_Api, work: impl FnOnce() -> T) -> Result<T> {
    load::reading_environment(|| {
        let mut signals = HostSignals::save();
        signals.follow(table.PJRT_Client_Create.map_or(std::ptr::null(), |function| function as _));
        Ok(work())
    })
}

/// Returns a copy of a function table, in which the slots that the plugin lacks are null.
///
/// # Safety
///
/// `start` must be an aligned table, which starts with its true size.
pub unsafe fn copy_table(start: *const PJRT_Api) -> PJRT_Api {
    // SAFETY: the caller's promise.
    unsafe { extension::copy_table(start) }
}

/// Returns an array that a plugin gave as a slice, or says what is wrong with it.
///
/// # Safety
///
/// If the pointer and the length are plausible, they must be an array that lasts for `'a`.
pub unsafe fn array<'a, T>(start: *const T, length: usize) -> Result<&'a [T], &'static str> {
    // SAFETY: the caller's promise.
    unsafe { read::slice(start, length, u32::MAX as usize) }
}

/// Fails for a version whose table this library cannot use.
pub fn check_version(version: ApiVersion) -> Result<()> {
    version.check()
}

/// Returns the C value of an element type, and fails for one that is newer than the plugin.
pub fn buffer_type(element_type: ElementType, plugin: ApiVersion) -> Result<PJRT_Buffer_Type> {
    element_type.to_pjrt(plugin)
}

/// Returns options as the C API takes them. The result points into `options`.
pub fn named_values(options: &Options) -> Vec<PJRT_NamedValue> {
    named::encode(options)
}

/// Returns the status code with this number, which need not be a known one.
pub fn code(number: u32) -> Code {
    Code(number)
}

/// Returns the name that [`Plugin::extensions`] gives an extension of this type.
pub fn extension_name(kind: PJRT_Extension_Type) -> String {
    Extension { kind, start: std::ptr::null() }.name()
}

/// Returns whether the plugin needs TPU chips to make a client, whatever name it was loaded under.
pub fn needs_tpu_chips(plugin: &Plugin) -> bool {
    plugin.identity().hardware == Some(Hardware::TpuChips)
}
