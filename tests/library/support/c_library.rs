//! Small shared libraries, for the faults that a Rust one cannot have.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Compiles `source` into `folder`, where the library also looks for its dependencies.
pub fn c_library(folder: &Path, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    library(("CC", "cc", "source.c"), folder, name, source, flags)
}

/// [`c_library`] for C++.
pub fn cxx_library(folder: &Path, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    library(("CXX", "c++", "source.cc"), folder, name, source, flags)
}

fn library(
    (variable, compiler, file): (&str, &str, &str),
    folder: &Path,
    name: &str,
    source: &str,
    flags: &[&str],
) -> PathBuf {
    std::fs::write(folder.join(file), source).unwrap();
    let mut cc = Command::new(std::env::var(format!("TEST_{variable}")).unwrap_or(compiler.into()));
    cc.current_dir(folder).args(["-shared", "-fPIC", file, "-L.", "-Wl,-rpath,$ORIGIN", "-o", name]);
    super::run(cc.args(flags)).exits(0);
    folder.join(name)
}
