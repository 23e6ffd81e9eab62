//! The steps from a file to an initialised plugin.

use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use once_cell::sync::Lazy;
use pjrt_sys::PJRT_Api;

use super::registry::{Failure, Registry, Turn};
use super::signals::HostSignals;
use super::{PluginSource, cuda, discover, environment, inspect, interpose, names, open, tpu};
use crate::backend::{Evidence, Identity, Quirks};
use crate::progress::Phase;
use crate::raw::{Api, gate};
use crate::stats::Counter;
use crate::{Attributes, Code, Error, ErrorKind, Result};

const RETRY_EVERY: Duration = Duration::from_millis(200);

/// Keyed by the address of the table, so that links to one file are one plugin.
static REGISTRY: Lazy<Registry<&'static Loaded, Error>> = Lazy::new(Registry::new);

/// An initialised plugin. It lasts as long as the process.
pub(super) struct Loaded {
    pub api: Api,
    pub attributes: OnceBox<Attributes>,
    pub usage: super::usage::Usage,
}

/// Runs `work` while no other thread starts a plugin. The environment is only read in here,
/// because libtpu calls `setenv` as it starts.
///
/// `work` must not log: a subscriber could be waiting for a thread that is waiting for the turn.
fn with_turn<T>(work: impl FnOnce(&Turn<'_, &'static Loaded, Error>) -> Result<T>) -> Result<T> {
    let _pass = enter()?;
    work(&REGISTRY.turn())
}

/// Call before taking a lock or logging.
pub(super) fn enter() -> Result<gate::Pass> {
    gate::watch_for_fork();
    gate::enter()
}

pub(crate) fn reading_environment<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    with_turn(|_| work())
}

/// # Safety
///
/// The source's file must be a trusted PJRT plugin, if it passes inspection.
pub(super) unsafe fn load(source: &PluginSource) -> Result<(&'static Loaded, Identity)> {
    drop(enter()?);
    let _span =
        tracing::info_span!("pjrt.load", name = source.name(), path = %source.path().display()).entered();
    // SAFETY: the caller's promise.
    let (table, identity) = unsafe { open_library(source) }?;

    let _span = tracing::info_span!("pjrt.initialize").entered();
    Phase::Initializing.begin();
    let began = Instant::now();
    loop {
        // SAFETY: the table came from the plugin's entry point.
        let start = || unsafe { initialize(table, source, &identity) };
        match with_turn(|turn| Ok(turn.get_or_start(table.addr(), start)))? {
            Ok(loaded) => return Ok((loaded, identity)),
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
pub(super) unsafe fn open_library(source: &PluginSource) -> Result<(*const PJRT_Api, Identity)> {
    Phase::OpeningLibrary.begin();
    let identity = Identity::of(&Evidence {
        name: source.name(),
        file_name: &super::file_name(source.path()),
        platform_of_file: names::from_file(source.path()).as_deref(),
        exports_tpu_symbols: inspect::plugin(source.path())?.exports_tpu_symbols,
    });
    let table = with_turn(|_| {
        environment::check_xla_flags()?;
        if identity.needs_tpu_environment {
            environment::check_tpu_bounds()?;
            tpu::prepare_environment();
        }
        let _signals = source.restore_signal_handlers.then(HostSignals::save);
        if identity.needs_cuda_libraries {
            // SAFETY: the caller trusts the plugin, and loading by name trusts the active environment.
            unsafe { cuda::preload(source.path(), &discover::site_packages()) };
        }
        // SAFETY: the caller's promise.
        unsafe { open::table(source.path()) }
    })?;
    Ok((table, identity))
}

/// # Safety
///
/// `table` must be what the source's `GetPjrtApi` returned, and the caller must have the turn.
unsafe fn initialize(
    table: *const PJRT_Api,
    source: &PluginSource,
    identity: &Identity,
) -> Result<&'static Loaded, Failure<Error>> {
    // A bad table is not remembered, since all null ones share a key.
    // SAFETY: the caller's promise.
    let api = unsafe { Api::new(table, source.path()) }.map_err(Failure::Passing)?;
    let quirks = Quirks::of(&identity.platform, &api, &source.forced_quirks);
    if quirks.exits_on_fourth_axis {
        environment::refuse_fourth_axis().map_err(Failure::Passing)?;
    }
    interpose::before_start(&api, &quirks);
    let _signals = source.restore_signal_handlers.then(HostSignals::save);
    // SAFETY: it takes no arguments, and the registry lets it succeed only once.
    let outcome = unsafe { call!(api, PJRT_Plugin_Initialize_Args {}) };
    match outcome {
        Ok(_) => {
            Counter::Initializations.add(1);
            gate::watch_for_exit();
            Ok(Box::leak(Box::new(Loaded { api, attributes: OnceBox::new(), usage: Default::default() })))
        }
        Err(error) => Err(match error.code() {
            Some(Code::ABORTED) if identity.needs_tpu_environment => {
                Failure::Passing(tpu::explain_busy(error))
            }
            Some(Code::ABORTED | Code::UNAVAILABLE | Code::RESOURCE_EXHAUSTED | Code::DEADLINE_EXCEEDED) => {
                Failure::Passing(error.advise("This may pass: try again."))
            }
            _ if error.kind() == ErrorKind::Incompatible => Failure::Lasting(error),
            _ => Failure::Lasting(
                error.advise("Mend the cause and start a new process. `pjrt doctor` may say more."),
            ),
        }),
    }
}
