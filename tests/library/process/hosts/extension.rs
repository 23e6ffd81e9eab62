//! The example of a Python extension, in an environment that is not active.

use std::path::Path;

use crate::servers::harness::installed;
use crate::support::{clean, install, run, scratch};

#[test]
fn the_example_passes_its_own_tests() {
    let (folder, jax) = (scratch(), installed("jax-0.12.2"));
    let (environment, packages) = (folder.path().join("venv"), "lib/python3.12/site-packages");
    run(clean(jax.join("bin/python")).args(["-m", "venv", "--without-pip"]).arg(&environment)).exits(0);

    // The plugin is where pip would put it, and nowhere else.
    let plugin = environment.join(packages).join("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so");
    std::fs::create_dir_all(plugin.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(install("cpu"), plugin).unwrap();
    std::fs::copy(super::built("extension.so"), folder.path().join("pjrt_numpy.so")).unwrap();

    let mut python = clean(environment.join("bin/python"));
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/python/tests/test_extension.py"));
    python.env("PYTHONPATH", std::env::join_paths([folder.path(), &jax.join(packages)]).unwrap());
    let ran = run(python.env("PJRT_HOME", folder.path()).env("PYTHONDONTWRITEBYTECODE", "1")).exits(0);
    crate::support::assert_contains(ran.stderr, &["Ran 7 tests", "OK"]);
}
