//! The reader of programs: what it reports, refuses and rewrites. `tests/programs/faulty` has the programs that
//! crash or mislead a plugin, and `export.py` wrote their other formats.

mod attributes;
mod collectives;
pub mod faults;
mod nesting;
mod newer;
pub mod summary;

use crate::executable::{client, fixture, floats};

fn file(path: &str) -> std::io::Result<Vec<u8>> {
    std::fs::read(format!("{}/../programs/{path}", env!("CARGO_MANIFEST_DIR")))
}

/// A faulty program as text, and in each other format that can hold it.
pub fn formats(name: &str) -> Vec<(&'static str, Vec<u8>)> {
    let other = |suffix| Some((suffix, file(&format!("exported/faulty_{name}.{suffix}")).ok()?));
    let mut all = vec![("mlir", file(&format!("faulty/{name}.mlir")).unwrap())];
    all.extend(["mlirbc", "plain.mlirbc", "pb"].into_iter().filter_map(other));
    assert!(all.iter().any(|(suffix, _)| suffix.ends_with("mlirbc")), "{name}");
    all
}

pub use collectives::random_collective;
