//! The Profiler extension: recording what a plugin does, for XProf.

mod log_dir;
mod options;
mod session;
mod xspace;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use options::{HostDetail, ProfileOptions, TpuTraceMode};

use crate::event::raw::refuse_to_block_the_plugin;
use crate::process::gate;
use crate::raw::dispatch::dispatch;
use crate::raw::{Api, callback};
use crate::{Error, Plugin, Result};
use log_dir::Destination;
use session::Session;

/// Records what a plugin does, on all threads, until it is finished or dropped. A plugin has one
/// at a time. libtpu has a profiler, and the CPU plugin does not.
///
/// Dropping it writes the file too, but can only log a failure.
///
/// ```no_run
/// # let program = "";
/// let plugin = pjrt::Plugin::load("tpu")?;
/// let profiler = plugin.profile("logs")?;
/// plugin.topology("v5e:2x2")?.compile(program, &pjrt::CompileOptions::new())?;
/// let profile = profiler.finish()?;
/// println!("wrote {:?}; open it with `xprof --logdir=logs`", profile.path());
/// # Ok::<(), pjrt::Error>(())
/// ```
#[must_use = "it records only until it is dropped"]
pub struct Profiler(Option<Recording>);

struct Recording {
    session: Session,
    started: SystemTime,
    destination: Option<Destination>,
}

/// What a [`Profiler`] recorded.
#[derive(Clone)]
pub struct Profile {
    bytes: Vec<u8>,
    started: SystemTime,
    path: Option<PathBuf>,
}

impl Plugin {
    /// Starts to record a profile, which goes into a new run in `log_dir`. Give XProf that folder.
    pub fn profile(&self, log_dir: impl AsRef<Path>) -> Result<Profiler> {
        self.profile_with(&ProfileOptions::new().log_dir(log_dir.as_ref()))
    }

    /// Starts recording a profile as [`profile`](Self::profile) does, with options.
    ///
    /// While the plugin has another profiler, it fails with [`ErrorKind::Busy`](crate::ErrorKind::Busy).
    pub fn profile_with(&self, options: &ProfileOptions) -> Result<Profiler> {
        refuse_to_block_the_plugin()?;
        let started = SystemTime::now();
        let session = Session::start(self.api(), &options.encode()?)?;
        // If this fails, the profiler's drop stops the session.
        let mut profiler = Profiler(Some(Recording { session, started, destination: None }));
        if let Some(folder) = &options.log_dir {
            let destination = Destination::new(folder, options.run.as_deref(), options.host_name.as_deref())?;
            profiler.recording().destination = Some(destination);
        }
        Ok(profiler)
    }
}

impl Profiler {
    fn recording(&mut self) -> &mut Recording {
        self.0.as_mut().expect("it is taken only as the profiler ends")
    }

    /// Stops recording, and writes the profile's file if there is a log folder.
    ///
    /// Work that is still under way may be missing, so wait for results first.
    pub fn finish(mut self) -> Result<Profile> {
        refuse_to_block_the_plugin()?;
        self.0.take().expect("it is taken only as the profiler ends").finish()
    }

    /// Returns what has been recorded so far and goes on recording, so that a long profile need not be kept
    /// in memory.
    ///
    /// It writes nothing. libtpu 0.0.55 can do this, and 0.0.19 cannot.
    pub fn drain(&mut self) -> Result<Profile> {
        refuse_to_block_the_plugin()?;
        let Recording { session, started, .. } = self.recording();
        let api = session.api();
        session.drain(|bytes| Profile::new(api, "PLUGIN_Profiler_Serialize", bytes, *started))
    }
}

impl Recording {
    fn finish(self) -> Result<Profile> {
        // Held while the file is written too, so that `exit` waits for it.
        let (_pass, api) = (gate::enter()?, self.session.api());
        let read = |bytes: &[u8]| Profile::new(api, "PLUGIN_Profiler_CollectData", bytes, self.started);
        let mut profile = self.session.collect(read)?;
        profile.path = self.destination.map(|to| to.write(&profile.bytes, self.started)).transpose()?;
        Ok(profile)
    }

    /// In a forked or exiting process, the plugin is not called and nothing is written.
    fn end_unasked(mut self) {
        let Some(_pass) = gate::try_enter() else { return };
        let ended = if self.destination.is_some() { self.finish().map(drop) } else { self.session.stop() };
        ended.unwrap_or_else(|error| warn(&error));
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        match self.0.take() {
            // Stopping may wait for the very work that called back.
            Some(recording) if callback::is_inside() => dispatch(move || recording.end_unasked()),
            Some(recording) => recording.end_unasked(),
            None => {}
        }
    }
}

/// For destructors, which a subscriber's panic must not cut short.
fn warn(error: &Error) {
    let _ = callback::contain("a subscriber", || {
        tracing::warn!(%error, "a profiler did not end well");
        Ok(())
    });
}

impl Profile {
    fn new(api: &Api, function: &'static str, bytes: &[u8], started: SystemTime) -> Result<Self> {
        let bytes = xspace::finish(bytes, started, SystemTime::now())
            .ok_or_else(|| api.misbehaved(function, "something that is not a profile"))?;
        Ok(Self { bytes, started, path: None })
    }

    /// Returns the profile as a serialised `XSpace`, which is the contents of an `.xplane.pb` file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the file that [`Profiler::finish`] wrote, if there was a log folder.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Writes the profile as a new run in a log folder, and returns the file's path.
    pub fn save(&self, log_dir: impl AsRef<Path>) -> Result<PathBuf> {
        Destination::new(log_dir.as_ref(), None, None)?.write(&self.bytes, self.started)
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").finish_non_exhaustive()
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("bytes", &self.bytes.len()).field("path", &self.path).finish()
    }
}
