//! What the tests share: real plugins, clean processes, and assertions on text.

mod c_library;
mod child;
mod command;
mod fake;
mod platform;
mod probe;
mod stand_in;
mod subscriber;

use std::path::PathBuf;

pub use c_library::{c_library, cxx_library};
pub use child::{Child, in_child};
pub use command::{Ran, clean, run, run_together};
pub use fake::Fake;
pub use platform::{any_client, gpu, nth_device};
pub use probe::{Request, file_url, memory, probe};
pub use stand_in::{STAND_IN, with_stand_in};
pub use subscriber::subscribe;

/// `tmp` in cargo's target folder, whose path it gives only to the tests of a `tests` folder.
pub fn temporary_folder() -> PathBuf {
    let folder = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("tmp");
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// The tests' `PJRT_HOME`, which lasts between runs.
pub fn home() -> PathBuf {
    let default = || temporary_folder().join("pjrt-home");
    std::env::var_os("PJRT_TEST_HOME").map_or_else(default, PathBuf::from)
}

/// Installs a real plugin into [`home`] if it is missing, and returns its library. Under
/// [`with_stand_in`], any libtpu is the stand-in.
pub fn install(plugin: &str) -> PathBuf {
    if let Some(stand_in) = stand_in::installed().filter(|_| plugin.starts_with("tpu")) {
        return stand_in;
    }
    assert!(
        cfg!(feature = "tpu-tests") || !plugin.starts_with("tpu"),
        "move this test to the module libtpu or tpu"
    );
    pjrt::install::Installer::new(plugin).unwrap().home(home()).install().unwrap().source.path().to_owned()
}

/// The real CPU plugin, in this process. libtpu changes the process, so it needs [`in_child`].
pub fn cpu() -> pjrt::Plugin {
    // SAFETY: it is the makers' library, and its checksum was verified.
    unsafe { pjrt::Plugin::from_path(install("cpu")) }.unwrap()
}

/// A `cdylib` of this workspace, which cargo builds for the tests that depend on its package.
pub fn built_library(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(libloading::library_filename(name))
}

/// A scratch folder whose path has spaces and accents, on the same file system as [`home`].
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("scratch été ").tempdir_in(temporary_folder()).unwrap()
}

/// Waits for what another thread is bound to do. The limit only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !is_so() {
        assert!(start.elapsed().as_secs() < 120, "gave up waiting until {what}");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(
    result: pjrt::Result<T>,
    kind: pjrt::ErrorKind,
    parts: &[&str],
) -> pjrt::Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_contains(&error, parts);
    error
}

pub const MB: u64 = 1_000_000;

/// Runs `body` while the process may map only this much more.
pub fn with_spare_memory<T>(bytes: u64, body: impl FnOnce() -> T) -> T {
    let limit = |rlim_cur| {
        let limit = libc::rlimit { rlim_cur, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the struct is alive.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    };
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split("VmSize:").nth(1).unwrap().split_whitespace().next().unwrap();
    limit(kib.parse::<u64>().unwrap() * 1024 + bytes);
    let result = body();
    limit(libc::RLIM_INFINITY);
    result
}
