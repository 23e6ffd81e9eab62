//! The steps from a file to an initialised plugin.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use parking_lot::Mutex;
use pjrt_sys::PJRT_Api;

use super::{
    Origin, PluginSource, cuda, discover, environment, hardware, inspect, interpose, names, open, tpu,
};
use crate::backend::{Evidence, Identity, Quirks};
use crate::process::signals::HostSignals;
use crate::process::turn::{self, Failure};
use crate::process::{self, gate};
use crate::progress::Phase;
use crate::raw::Api;
use crate::stats::Counter;
use crate::{Attributes, Code, Error, ErrorKind, Result};

const RETRY_EVERY: Duration = Duration::from_millis(200);

/// What this copy has made of each plugin that has started or failed for good, by the address of its table.
static SETTLED: Mutex<Vec<(usize, Result<&'static Loaded>)>> = Mutex::new(Vec::new());

/// An initialised plugin. It lasts as long as the process.
pub(super) struct Loaded {
    pub api: Api,
    pub attributes: OnceBox<Attributes>,
    pub usage: super::usage::Usage,
}

/// Runs `work` while no other thread starts a plugin. The environment is only read in here,
/// because libtpu changes it as it starts.
///
/// `work` must not log: a subscriber could be waiting for a thread that is waiting for the turn.
pub(crate) fn reading_environment<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _pass = gate::join_and_enter()?;
    turn::with_turn(work)
}

/// A plugin's library, once its constructors have run.
pub(crate) struct Opened {
    pub table: *const PJRT_Api,
    identity: Identity,
    /// The base address of each library that opening it brought in.
    libraries: Vec<usize>,
}

/// # Safety
///
/// The source's file must be a trusted PJRT plugin, if it passes inspection.
pub(super) unsafe fn load(source: &PluginSource) -> Result<(&'static Loaded, Identity)> {
    drop(gate::join_and_enter()?);
    let _span =
        tracing::info_span!("pjrt.load", name = source.name(), path = %source.path().display()).entered();
    // SAFETY: the caller's promise.
    let opened = unsafe { open_library(source) }?;

    let _span = tracing::info_span!("pjrt.initialize").entered();
    Phase::Initializing.begin();
    let began = Instant::now();
    loop {
        // SAFETY: the table came from the plugin's entry point.
        match reading_environment(|| Ok(unsafe { get_or_start(&opened, source) }))? {
            Ok(loaded) => return Ok((loaded, opened.identity)),
            Err(Failure::Passing(error)) if error.code().is_some() && began.elapsed() < source.wait => {
                tracing::debug!(%error, "waiting to try again");
                std::thread::sleep(RETRY_EVERY.min(source.wait.saturating_sub(began.elapsed())));
            }
            Err(Failure::Passing(error) | Failure::Lasting(error)) => return Err(error),
            Err(Failure::Reentered) => {
                let message =
                    format!("{} was loaded from inside its own initialisation", source.path().display());
                return Err(
                    Error::new(ErrorKind::Busy, message).advise("Load it once the outer call has returned.")
                );
            }
        }
    }
}

/// # Safety
///
/// As for [`load`].
pub(crate) unsafe fn open_library(source: &PluginSource) -> Result<Opened> {
    Phase::OpeningLibrary.begin();
    let identity = identify(source, inspect::plugin(source.path())?.exports_tpu_symbols);
    // SAFETY: the caller's promise.
    let (table, libraries) =
        unsafe { with_process_prepared(source, &identity, || open::table(source.path())) }?;
    Ok(Opened { table, identity, libraries })
}

/// Opens the library that the dynamic linker finds under a name, and returns its path.
///
/// # Safety
///
/// As for [`load`].
pub(super) unsafe fn open_by_name(name: &Path) -> Result<PathBuf> {
    let source = PluginSource::new(&names::from_file(name).unwrap_or_default(), name, Origin::Path);
    // SAFETY: the caller's promise.
    unsafe { with_process_prepared(&source, &identify(&source, false), || open::by_name(name)) }
        .map(|(path, _)| path)
}

fn identify(source: &PluginSource, exports_tpu_symbols: bool) -> Identity {
    Identity::of(&Evidence {
        name: source.name(),
        file_name: &super::file_name(source.path()),
        platform_of_file: names::from_file(source.path()).as_deref(),
        exports_tpu_symbols,
    })
}

/// Runs `open` with all that a plugin's constructors need. Also returns the base address of each library that it brought in.
///
/// # Safety
///
/// As for [`load`].
unsafe fn with_process_prepared<T>(
    source: &PluginSource,
    identity: &Identity,
    open: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<usize>)> {
    open::refuse_static_executable()?;
    reading_environment(|| {
        environment::check_xla_flags()?;
        if identity.needs_tpu_environment {
            environment::check_tpu_bounds()?;
            tpu::prepare_environment();
        }
        let (mut signals, earlier) =
            (source.restore_signal_handlers.then(HostSignals::save), open::loaded_libraries());
        if identity.needs_cuda_libraries {
            // SAFETY: the caller trusts the plugin, and loading by name trusts the active environment.
            unsafe { cuda::preload(source.path(), &discover::site_packages()) };
        }
        let opened = open();
        let mut libraries = open::loaded_libraries();
        libraries.retain(|library| !earlier.contains(library));
        signals.iter_mut().for_each(|signals| signals.suspect(&libraries));
        Ok((opened?, libraries))
    })
}

/// # Safety
///
/// The table must be what the source's `GetPjrtApi` returned, and the caller must have the turn.
unsafe fn get_or_start(opened: &Opened, source: &PluginSource) -> Result<&'static Loaded, Failure<Error>> {
    let key = opened.table.addr();
    if let Some((_, settled)) = SETTLED.lock().iter().find(|(known, _)| *known == key) {
        return settled.clone().map_err(Failure::Lasting);
    }
    // A bad table is not remembered, since all null ones share a key.
    // SAFETY: the caller's promise.
    let api = unsafe { Api::new(opened.table, source.path()) }.map_err(Failure::Passing)?;
    let failed_elsewhere = || {
        let message =
            format!("{} failed to start, for another library in this process", source.path().display());
        Error::new(ErrorKind::Plugin, message)
            .advise("See that library's error, mend the cause and start a new process.")
    };
    let settled = match turn::start_once(key, || initialize(&api, opened, source)) {
        Ok(()) => {
            Ok(&*Box::leak(Box::new(Loaded { api, attributes: OnceBox::new(), usage: Default::default() })))
        }
        Err(Failure::Lasting(error)) => Err(error.unwrap_or_else(failed_elsewhere)),
        Err(Failure::Passing(error)) => return Err(Failure::Passing(error.unwrap_or_else(failed_elsewhere))),
        Err(Failure::Reentered) => return Err(Failure::Reentered),
    };
    SETTLED.lock().push((key, settled.clone()));
    settled.map_err(Failure::Lasting)
}

/// Only for [`turn::start_once`], which lets it succeed once in a process.
fn initialize(api: &Api, opened: &Opened, source: &PluginSource) -> Result<(), Failure<Error>> {
    let identity = &opened.identity;
    let quirks = Quirks::of(&identity.platform, api, &source.forced_quirks);
    if quirks.exits_on_fourth_axis {
        environment::refuse_fourth_axis().map_err(Failure::Passing)?;
    }
    interpose::before_start(api, &quirks);
    process::environment::guard_against(api.code_address());
    process::close_before_destructors_of(api.code_address());
    let mut signals = source.restore_signal_handlers.then(HostSignals::save);
    if let Some(signals) = &mut signals {
        signals.suspect(&opened.libraries);
        signals.follow(api.code_address());
    }
    // SAFETY: it takes no arguments.
    let outcome = unsafe { call!(api, PJRT_Plugin_Initialize_Args {}) };
    match outcome {
        Ok(_) => {
            Counter::Initializations.add(1);
            process::watch_for_exit();
            Ok(())
        }
        Err(error) => Err(match error.code() {
            Some(Code::ABORTED) if identity.needs_tpu_environment => {
                Failure::Passing(tpu::explain_busy(error))
            }
            Some(Code::ABORTED | Code::UNAVAILABLE | Code::RESOURCE_EXHAUSTED | Code::DEADLINE_EXCEEDED) => {
                Failure::Passing(error.advise("This may pass: try again."))
            }
            _ if error.kind() == ErrorKind::Incompatible => Failure::Lasting(error),
            _ => Failure::Lasting(hardware::explain_no_devices(
                error.advise("Mend the cause and start a new process. `pjrt doctor` may say more."),
            )),
        }),
    }
}
