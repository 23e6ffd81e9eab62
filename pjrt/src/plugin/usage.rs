//! Records a plugin's first uses, and the environment that it read then.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::race::OnceBox;

use super::load::reading_environment;
use super::xla_flags::XlaFlags;
use super::{Plugin, build_id};
use crate::Result;
use crate::digest::{random_hex, sha256_hex};
use crate::options::known::DEVICE_COUNT_FLAG;

#[derive(Default)]
pub(super) struct Usage {
    /// A plugin reads its flags once, so a later change to the variables does not reach it.
    first_settings: OnceBox<Settings>,
    has_warned_of_change: AtomicBool,
    has_compiled: AtomicBool,
    build_id: OnceBox<String>,
}

/// The variables that steer the compiler.
struct Settings {
    flags: XlaFlags,
    libtpu_arguments: OsString,
    digest: String,
}

impl Settings {
    fn read() -> Result<Self> {
        let (flags, libtpu) = reading_environment(|| {
            Ok((XlaFlags::read()?, std::env::var_os("LIBTPU_INIT_ARGS").unwrap_or_default()))
        })?;
        let parts = [flags.variable.as_encoded_bytes(), b"\0", libtpu.as_encoded_bytes(), b"\0", &flags.file];
        Ok(Self { digest: sha256_hex(&parts), flags, libtpu_arguments: libtpu })
    }
}

impl Plugin {
    /// The first client or topology makes most of a plugin's lazy statics, and reads its flags.
    pub(crate) fn note_first_use(&self) {
        self.loaded.usage.first_settings.get_or_init(|| {
            crate::process::watch_for_exit();
            let unknown = |_| Settings {
                flags: XlaFlags::default(),
                libtpu_arguments: OsString::new(),
                digest: random_hex(),
            };
            Box::new(Settings::read().unwrap_or_else(unknown))
        });
    }

    /// Returns the value that `XLA_FLAGS` had for this flag when the plugin read it.
    pub(crate) fn given_flag(&self, name: &str) -> Option<String> {
        self.loaded.usage.first_settings.get()?.flags.get(name)
    }

    /// Returns the variables that steer the compiler, as they were when the plugin read them.
    pub(crate) fn compiler_variables(&self) -> Vec<(&'static str, OsString)> {
        let of = |first: &Settings| {
            vec![
                ("XLA_FLAGS", first.flags.variable.clone()),
                ("LIBTPU_INIT_ARGS", first.libtpu_arguments.clone()),
            ]
        };
        self.loaded.usage.first_settings.get().map(of).unwrap_or_default()
    }

    /// Warns, once, if `XLA_FLAGS` has gained a setting since the plugin read it.
    pub(crate) fn warn_of_late_flags(&self) {
        let usage = &self.loaded.usage;
        let (Some(first), Ok(now)) = (usage.first_settings.get(), reading_environment(XlaFlags::read)) else {
            return;
        };
        if now == first.flags {
            return;
        }
        // The library itself reads the number of devices, for each client.
        let is_late = |(name, _): &(String, String)| {
            name != DEVICE_COUNT_FLAG && first.flags.get(name) != now.get(name)
        };
        if let Some((name, _)) = now.all().into_iter().find(is_late)
            && !usage.has_warned_of_change.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "{name} was set in XLA_FLAGS after the {} plugin had read that variable, and has no effect. \
                 Set it before the first client or topology is made, or use CompileOptions::xla_flag.",
                self.name()
            );
        }
    }

    /// The compiler has statics of its own.
    pub(crate) fn note_first_compilation(&self) {
        if !self.loaded.usage.has_compiled.swap(true, Ordering::Relaxed) {
            crate::process::watch_for_exit();
        }
    }

    /// Returns the compiler's settings for a cache key: as they were at first and as they are now, since the
    /// plugin may have read either.
    pub(crate) fn compiler_settings(&self) -> Result<String> {
        let first = self.loaded.usage.first_settings.get().map_or("", |first| &first.digest);
        Ok(first.to_owned() + &Settings::read()?.digest)
    }

    pub(crate) fn build_id(&self) -> &str {
        self.loaded.usage.build_id.get_or_init(|| {
            let of_file = || std::fs::read(self.source().path()).ok().map(|bytes| sha256_hex(&[&bytes]));
            // With no way to tell, no other process counts as the same build.
            Box::new(
                build_id::of_library_at(self.api().code_address())
                    .or_else(of_file)
                    .unwrap_or_else(random_hex),
            )
        })
    }
}
