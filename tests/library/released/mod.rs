//! What users rely on from earlier releases. A release wrote the files in `tests/formats`, which are
//! never rewritten: a new format adds new ones. `cargo xtask released-api` checks the Rust API.

pub mod formats;

use std::path::{Path, PathBuf};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../formats").join(name)
}
