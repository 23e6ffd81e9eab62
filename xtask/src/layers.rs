//! Checks that each layer of the library uses only itself and those before it.
//!
//! `lib.rs` declares the layers in order, each under a line that starts with [`HEADING`]. A copy of the
//! library is cut off before each heading and compiled. Unlike a search for imports, that also finds
//! a use through a re-export, or of a method that a later layer adds to a type.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{cargo, forget_libraries, run, scratch, workspace};

const HEADING: &str = "// Layer: ";

pub fn check() -> Result<()> {
    let copy = scratch("layers")?;
    fs::remove_dir_all(&copy)?;
    fs::create_dir(&copy)?;
    let parts = [
        "Cargo.toml",
        "Cargo.lock",
        "README.md",
        "build.rs",
        "benches",
        "pjrt",
        "pjrt-jax",
        "pjrt-stablehlo",
        "pjrt-sys",
        "src",
        "tests",
        "xtask",
    ];
    run(Command::new("cp").current_dir(workspace()).arg("-a").args(parts).arg(&copy))?;

    forget_libraries(&copy)?;
    let root = copy.join("pjrt/src/lib.rs");
    let whole = fs::read_to_string(&root)?;
    let headings: Vec<usize> = whole.match_indices(HEADING).map(|(at, _)| at).collect();
    ensure!(headings.len() > 1, "lib.rs has no lines that start with {HEADING:?}");
    for pair in headings.windows(2) {
        let layer = whole[pair[0] + HEADING.len()..].lines().next().unwrap_or_default();
        println!("{layer}");
        fs::write(&root, format!("#![allow(warnings)]\n{}", &whole[..pair[1]]))?;
        run(cargo(&copy)?.args(["check", "--quiet", "--locked", "--all-features", "--package", "pjrt-safe"]))
            .with_context(|| format!("the layer `{layer}` uses one that comes after it"))?;
    }
    Ok(())
}
