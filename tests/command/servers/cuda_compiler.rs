//! Compiling for GPUs that are not here, on the real CUDA plugin.

use crate::support::{pjrt, run, scratch};
use library_tests::executable::fixture;
use library_tests::servers::cuda::compiler::*;

#[test]
fn the_command_compiles_for_a_cluster_that_is_not_here() {
    let folder = scratch();
    std::fs::write(folder.path().join("p.mlir"), fixture("matmul_shardy.mlir")).unwrap();
    let mut compile = pjrt(&["compile", "p.mlir", "--json", "--plugin", CUDA, "--topology", "1x2x4"]);
    compile.args(["-o", &format!("target_config={H100}"), "--output", "p.exe"]).current_dir(folder.path());
    let report = run(with_compiler(&mut compile)).exits(0).json();
    assert_eq!(report["parameters"][0]["device_shape"], serde_json::json!([2, 3]));
    assert_eq!(report["memory"]["argument_bytes"], 4 * (6 + 24));
    assert!(pjrt::Compiled::is_serialized(&std::fs::read(folder.path().join("p.exe")).unwrap()));
}
