//! Compiles every Rust block of the manual, checks its links to files, and checks that rustdoc has each page and each C
//! function's name.
//!
//! A block is the body of a function, and may use the values in `manual_context.rs` without making them.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{cargo, run, scratch, workspace};

const CONTEXT: &str = include_str!("../manual_context.rs");

pub fn check() -> Result<()> {
    let mut pages: Vec<_> =
        fs::read_dir(workspace().join("docs"))?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    pages.sort();
    let in_rustdoc = fs::read_to_string(workspace().join("pjrt/src/manual.rs"))?;
    for page in &pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        ensure!(in_rustdoc.contains(&format!("{name:?}")), "pjrt/src/manual.rs lacks the page {name}");
        let text = fs::read_to_string(page)?;
        for link in text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            let is_file = link.ends_with(".md") || link.starts_with("../");
            ensure!(
                !is_file || page.with_file_name(link).exists(),
                "{name} links to {link}, which is missing"
            );
        }
    }

    let folder = scratch("manual")?;
    write_package(&folder, &as_functions(&pages, |_| Some(""))?, "")?;
    run(cargo(&folder)?.args(["check", "--quiet"]))
        .context("each function is named after a page and a block's number")?;
    check_aliases()
}

/// Returns the contents of a page's blocks in one language.
pub fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    let all = text.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    all.filter(move |(kind, _)| kind.split(',').next() == Some(language)).map(|(_, code)| code)
}

/// Returns Rust source with a function for each block, which is named after its page and its number.
/// `more_values` gives what a block of that name takes for granted besides, or `None` to leave it out.
pub fn as_functions(pages: &[PathBuf], more_values: impl Fn(&str) -> Option<&'static str>) -> Result<String> {
    let (items, values) = CONTEXT.split_once("// Values\n").context("the context has no values")?;
    let mut source = items.to_owned();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_").to_lowercase();
        for (number, block) in blocks(&fs::read_to_string(page)?, "rust").enumerate() {
            let function = format!("{name}_{}", number + 1);
            if let Some(more) = more_values(&function) {
                writeln!(
                    source,
                    "async fn {function}() -> pjrt::ffi::Result {{\n{values}{more}{{\n{block}\n}}\nOk(()) }}"
                )?;
            }
        }
    }
    Ok(source)
}

/// Writes a package that depends on today's libraries. `targets` ends its manifest.
pub fn write_package(folder: &Path, source: &str, targets: &str) -> Result<()> {
    let manifest = format!(
        r#"package = {{ name = "manual", edition = "2024" }}
           lib.path = "blocks.rs"
           workspace = {{}}
           profile.dev.debug = false
           [dependencies]
           ndarray = "0.17"
           pollster = "0.4"
           tempfile = "3"
           pjrt-safe = {{ path = {:?}, features = ["dlpack", "install", "ndarray-0_17", "safetensors"] }}
           pjrt-safe-jax.path = {:?}
           {targets}"#,
        workspace().join("pjrt"),
        workspace().join("pjrt-jax")
    );
    for (file, text) in [("Cargo.toml", &*manifest), ("blocks.rs", source), ("add.mlir", "")] {
        fs::write(folder.join(file), text)?;
    }
    fs::copy(workspace().join("Cargo.lock"), folder.join("Cargo.lock"))?;
    Ok(())
}

fn check_aliases() -> Result<()> {
    let mut search = std::process::Command::new("grep");
    let found =
        search.current_dir(workspace()).args(["-rhzoP", r"(?s)doc\(alias.*?\)\]", "pjrt/src"]).output()?;
    let aliases = String::from_utf8_lossy(&found.stdout);
    for line in fs::read_to_string(workspace().join(".ci/functions.txt"))?
        .lines()
        .filter(|line| !line.starts_with('#'))
    {
        let (function, item) = line.split_once(' ').unwrap_or_default();
        ensure!(
            aliases.contains(&format!("\"PJRT_{function}\"")),
            "{item} lacks the doc(alias) PJRT_{function}"
        );
    }
    Ok(())
}
