//! The mends, in the command and with it as the helper.

use crate::support::{assert_contains, install, pjrt, run, scratch};
use library_tests::backend::mends::controls::*;
use pjrt::CompileOptions;
use pjrt::{CompilationCache, Isolation};

#[test]
fn they_are_part_of_the_caches_key_and_survive_a_helper_and_saving() {
    let folder = scratch();
    let cache = CompilationCache::open(folder.path()).unwrap();
    let cached = || CompileOptions::new().cache(&cache);
    let isolated = cached().isolate_compiler(Isolation::new().helper(env!("CARGO_BIN_EXE_pjrt")));
    for (name, mend) in
        [("constant-convolution", "constant-folding"), ("shifted-update", "overlapping-update")]
    {
        assert_eq!(outcome(name, mend, cached().without_mend(mend)), (false, false));
        assert_eq!(
            [isolated.clone(), cached()].map(|options| outcome(name, mend, options)),
            [(true, true); 2]
        );
    }
    assert_eq!((cache.misses(), cache.hits()), (4, 2));
}

#[test]
fn the_command_shows_them() {
    install("cpu");
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/src/check/cases/cropped-convolution.mlir");
    let compile = |more: &[&str]| run(pjrt(&["compile", "--plugin=cpu", program]).args(more)).exits(0);
    assert_contains(
        compile(&[]).stdout,
        &["mends\n  constant-folding\n  nan-maximum\n  cropping-convolution\n"],
    );
    assert_eq!(compile(&["--json", "--without-mend", "all"]).json()["mends"], serde_json::json!([]));
}
