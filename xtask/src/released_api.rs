//! Compares the public API of both libraries, with all features, against that of the last release.
//!
//! Each released item must still be there with the same signature, auto traits included. That is stricter
//! than semver, which would allow a parameter to become generic. Additions are free, but for those
//! that a user's `match`, struct literal or trait implementation would have to name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use crate::{cargo, forget_libraries, run, scratch, workspace};

const RELEASE: &str = "adfb730";
/// The name of each package, and of its library. `pjrt_sys` is not among them, since it follows the header.
const LIBRARIES: [(&str, &str); 1] = [("pjrt-safe", "pjrt")];
const READER: (&str, &str) = ("pjrt-stablehlo", "pjrt_stablehlo");

/// Returns a folder with the last release's files.
pub fn unpack_release() -> Result<PathBuf> {
    let released = scratch(RELEASE)?;
    let archive = released.with_extension("tar");
    run(Command::new("git").current_dir(workspace()).args(["archive", RELEASE, "--output"]).arg(&archive))?;
    run(Command::new("tar").current_dir(&released).arg("-xf").arg(&archive))?;
    Ok(released)
}

pub fn check() -> Result<()> {
    let released = unpack_release()?;
    let mut breaks = Vec::new();
    for library in LIBRARIES {
        let (before, mut now) = (promises(&released, library)?, promises(workspace(), library)?);
        if now.contains("pub use pjrt::Sharding") {
            now = with_sharding(now)?;
        }
        println!("{}: {} released items", library.0, before.len());
        breaks.extend(before.difference(&now).cloned());
    }
    ensure!(breaks.is_empty(), "these items of {RELEASE} have changed or gone:\n  {}", breaks.join("\n  "));
    Ok(())
}

/// `pjrt::Sharding` is the reader's type, and rustdoc lists only the name of what comes from another crate.
fn with_sharding(lines: BTreeSet<String>) -> Result<BTreeSet<String>> {
    let of_reader = promises(workspace(), READER)?;
    let renamed = |line: String| {
        line.replace("pjrt_stablehlo::sharding::Sharding", "pjrt::Sharding")
            .replace("pjrt_stablehlo::Sharding", "pjrt::Sharding")
    };
    Ok(lines.into_iter().chain(of_reader).map(renamed).collect())
}

/// A line for each feature, each public item, and each list of members that cannot grow.
fn promises(folder: &Path, (package, library): (&str, &str)) -> Result<BTreeSet<String>> {
    let path = scratch("target")?.join("doc").join(library).with_extension("json");
    forget_libraries(folder)?;
    let _ = std::fs::remove_file(&path);
    run(cargo(folder)?
        .env("RUSTC_BOOTSTRAP", "1")
        // The release is unpacked inside this workspace, whose flags would be added to its own.
        .env("RUSTDOCFLAGS", "")
        .args(["rustdoc", "--quiet", "--locked", "--all-features", "--package", package])
        .args(["-Zunstable-options", "--output-format=json"])
        // The reader's `Sharding` is defined in a hidden module.
        .args((package == READER.0).then_some(["--", "--document-hidden-items"]).into_iter().flatten()))?;
    let index = serde_json::from_slice::<Json>(&std::fs::read(&path)?)?["index"].take();

    // Blanket implementations follow from the others, and change with the dependencies.
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let mut lines = features(folder, package)?;
    // To gain an auto trait breaks nothing.
    for item in api.items().filter(|item| !item.to_string().contains(" !core::")) {
        let members = closed_members(&index, &index[item.id().0.to_string()]);
        lines.extend(members.map(|members| format!("{item} has exactly {}", members.join(", "))));
        // Whether its private fields have names is not a promise.
        lines.insert(item.to_string().trim_end_matches("(_)").to_owned());
    }
    Ok(lines)
}

fn features(folder: &Path, package: &str) -> Result<BTreeSet<String>> {
    let metadata = cargo(folder)?.args(["metadata", "--no-deps", "--format-version=1"]).output()?;
    let metadata: Json = serde_json::from_slice(&metadata.stdout)?;
    let found = metadata["packages"].as_array().into_iter().flatten().find(|each| each["name"] == package);
    let features =
        found.and_then(|found| found["features"].as_object()).context("cargo lists no features")?;
    let public = features.keys().filter(|name| !name.starts_with("__"));
    Ok(public.map(|name| format!("the feature {name} of {package}")).collect())
}

/// The variants of an exhaustive enum, the fields of an exhaustive struct or variant, or the items
/// that a trait requires. Their order counts, since casts and `repr(C)` depend on it.
fn closed_members<'a>(index: &'a Json, item: &Json) -> Option<Vec<&'a str>> {
    if item["attrs"].as_array()?.contains(&"non_exhaustive".into()) {
        return None;
    }
    let (kind, inner) = item["inner"].as_object()?.iter().next()?;
    let ids = match kind.as_str() {
        "enum" => &inner["variants"],
        "trait" => &inner["items"],
        "struct" | "variant" => {
            let (_, fields) = inner["kind"].as_object()?.iter().next()?;
            if fields["has_stripped_fields"] == true {
                return None;
            }
            fields.get("fields").unwrap_or(fields)
        }
        _ => return None,
    };
    let members = ids.as_array()?.iter().map(|id| &index[id.to_string()]);
    // A private field of a tuple struct has no entry, and so no name.
    members
        .filter(|member| member["inner"]["function"]["has_body"] != true)
        .map(|member| member["name"].as_str())
        .collect()
}
