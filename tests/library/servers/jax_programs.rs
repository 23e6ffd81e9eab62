//! The committed programs are what JAX exports.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use crate::support::{clean, run, scratch};

fn contents(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let files = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name(), std::fs::read(file.path()).unwrap())).collect()
}

#[test]
fn the_fixtures_are_current() {
    let (programs, fresh) = (Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("programs"), scratch());
    let python = super::harness::installed("jax-0.10.2/bin/python");
    run(clean(python).arg(programs.join("export.py")).arg(fresh.path())).exits(0);
    let (fresh, committed) = (contents(fresh.path()), contents(&programs.join("exported")));
    assert!(fresh.keys().eq(committed.keys()), "{:?}", fresh.keys());
    for (name, bytes) in fresh {
        assert!(committed[&name] == bytes, "{name:?} is stale: run export.py tests/programs/exported");
    }
}
