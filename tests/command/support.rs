//! The library's helpers, and the programs that this package builds.

use std::path::Path;
use std::process::Command;

pub use library_tests::support::*;

/// The `pjrt` command.
pub fn pjrt(arguments: &[&str]) -> Command {
    let mut command = clean(env!("CARGO_BIN_EXE_pjrt"));
    command.args(arguments);
    command
}

/// One of the programs in examples/, which `cargo test` builds.
pub fn example(name: &str) -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_pjrt")).with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --profile test --examples`", path.display());
    clean(path)
}
