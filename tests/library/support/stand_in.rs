//! A home in which the only libtpu is our stand-in. `tests/fake-plugin/src/libtpu` says what that does.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Child, built_library, home, install, scratch};

pub const STAND_IN: &str = "tpu@0.0.19-stand-in";
const LIBRARY: &str = "libtpu_stand_in.so";

fn folder(home: &Path, plugin: &str) -> PathBuf {
    home.join("plugins").join(std::env::consts::ARCH).join(plugin)
}

pub fn installed() -> Option<PathBuf> {
    Some(folder(&home(), STAND_IN).join(LIBRARY)).filter(|library| library.exists())
}

/// Runs the test again in a process whose [`home`] has the stand-in and the real CPU plugin, and there runs `body`.
pub fn with_stand_in(body: impl FnOnce()) {
    if installed().is_some() {
        return body();
    }
    assert!(
        pjrt::host::tpu_chips().is_empty(),
        "the stand-in would lock this machine's real TPUs: give `--skip stand_in::`"
    );
    install("cpu");
    let own = scratch();
    let stand_in = folder(own.path(), STAND_IN);
    fs::create_dir_all(&stand_in).unwrap();
    let bytes = fs::copy(built_library("tpu_stand_in"), stand_in.join(LIBRARY)).unwrap();
    let manifest = serde_json::json!({"format": 1, "library": LIBRARY, "library_bytes": bytes});
    fs::write(stand_in.join("manifest.json"), manifest.to_string()).unwrap();
    std::os::unix::fs::symlink(folder(&home(), "cpu@0.0.1"), folder(own.path(), "cpu@0.0.1")).unwrap();

    let mut again = Child::as_parent();
    again.0.env("PJRT_HOME", own.path()).env("PJRT_TEST_HOME", own.path());
    again.0.envs(std::env::vars().filter(|(name, _)| name == "PJRT_TEST_EXIT_RUNS"));
    again.passes();
}
