//! The profiler, the compiler's extensions, and loading what was compiled for a topology.

mod cpu;
mod fake;
mod fake_profiler;
pub mod queries;
mod shardings;

use std::path::{Path, PathBuf};

use pjrt::{CompileOptions, Compiled, Plugin, Topology, ext};

pub const IDENTITY: &str =
    "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";

pub fn has(bytes: &[u8], part: impl AsRef<[u8]>) -> bool {
    bytes.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

/// Every file under a folder, hidden ones included.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut all: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    all.sort();
    all
}

const _: () = {
    const fn is_a_handle<T: Send + Sync + 'static>() {}
    is_a_handle::<(ext::Profiler, ext::Profile, ext::PhasedCompilation, ext::RuntimeAbi, ext::ExecutableAbi)>(
    )
};
