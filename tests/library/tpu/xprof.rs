//! XProf's own converter reads what libtpu's profiler writes.

use std::time::Instant;

use super::{LIBTPUS, compile, slice};
use crate::servers::xprof::span_names;
use crate::support::{Child, install, scratch};

#[test]
fn the_trace_viewer_shows_a_compilation() {
    if let Some(case) = Child::case() {
        let (libtpu, logs) = case.split_once(' ').unwrap();
        let topology = slice(libtpu);
        let profiler = topology.plugin().profile(logs).unwrap();
        compile(&topology, "matmul.mlir");
        return drop(profiler);
    }
    for libtpu in LIBTPUS {
        install(libtpu);
        let (logs, start) = (scratch(), Instant::now());
        Child::new(&format!("{libtpu} {}", logs.path().display())).passes();
        let names = span_names(logs.path(), start.elapsed());
        let named = |part: &str| names.iter().any(|name| name.contains(part));
        assert!(named("TpuCompiler::Compile"), "{libtpu}: {names:?}");
        assert_eq!(named("layout-assignment"), libtpu != LIBTPUS[0], "{libtpu}: {names:?}");
    }
}
