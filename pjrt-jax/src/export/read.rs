//! From the bytes of a file to an export.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use flatbuffers::{ForwardsUOffset, InvalidFlatbuffer, Vector};
use pjrt::{Error, ErrorKind, Program, Result};

use super::leaf::ArrayType;
use super::schema::{self, Aval, Exported, Version};
use super::tree::Paths;
use super::{Contents, Export, Leaf};

/// JAX raises the version for compatible changes too, so a newer file is refused only if it cannot be read.
const NEWEST_VERSION: u16 = 13;
/// The calling conventions in which tokens are `!stablehlo.token`, and come after the platform's index.
const CALLING_CONVENTIONS: std::ops::RangeInclusive<u16> = 9..=10;
const DISABLED_PLATFORM_CHECK: i8 = 0;

pub const SAVE: &str =
    "Write the file with Path(name).write_bytes(jax.export.export(jax.jit(f))(*args).serialize()).";

pub fn contents(bytes: Vec<u8>, path: Option<PathBuf>) -> Result<Contents> {
    if !Export::is_export(&bytes) {
        let what = if bytes.is_empty() { "empty" } else { "not a file that jax.export saved" };
        let advice = format!("{SAVE} For a model from ONNX or PyTorch, see docs/onnx-and-pytorch.md.");
        return Err(crate::invalid(format!("it is {what}")).advise(advice));
    }
    let damaged = |problem: String| match schema::root::<Version<'_>>(&bytes)
        .map(Version::serialization_version)
    {
        Ok(Some(version)) if version > NEWEST_VERSION => too_new(format!(
            "it has version {version} of JAX's format, this release knows up to {NEWEST_VERSION}, and {problem}"
        )),
        _ => Error::new(ErrorKind::Damaged, format!("it is damaged: {problem}"))
            .advise("Copy or save it again, as binary."),
    };
    let exported = schema::root::<Exported<'_>>(&bytes).map_err(|fault| match fault {
        // The function's name is the last thing in a file, and the first that is verified.
        InvalidFlatbuffer::RangeOutOfBounds { range, .. } if range.start < 1 << 31 => Error::new(
            ErrorKind::Damaged,
            format!("it is cut short: it has {} bytes, and needs at least {}", bytes.len(), range.end),
        )
        .advise("Copy or save it again."),
        other => damaged(other.to_string().lines().next().unwrap_or_default().trim_end_matches('.').into()),
    })?;
    match exported.calling_convention_version().unwrap_or(0) {
        0 => return Err(damaged("it has no calling convention".into())),
        version if CALLING_CONVENTIONS.contains(&version) => {}
        version => {
            return Err(too_new(format!(
                "it has version {version} of JAX's calling convention, and this release knows {CALLING_CONVENTIONS:?}"
            )));
        }
    }
    let contents = interpret(exported, &bytes).map_err(damaged)?;
    Ok(Contents { bytes, path, ..contents })
}

fn too_new(message: String) -> Error {
    Error::new(ErrorKind::Incompatible, message)
        .advise("Update this program, or save the function with JAX 0.10 to 0.12.")
}

/// The result lacks its bytes and its path.
fn interpret(exported: Exported<'_>, bytes: &[u8]) -> Result<Contents, String> {
    let code = exported.mlir_module_serialized().ok_or("it has no module")?.bytes();
    let platforms: Vec<String> = exported.platforms().into_iter().flatten().map(String::from).collect();
    if platforms.is_empty() || !code.starts_with(b"ML\xefR") {
        return Err("it has no platform, or its module is not StableHLO bytecode".into());
    }
    let mut arguments = Paths::of_arguments(exported.in_tree().ok_or("it has no tree of arguments")?)?;
    let mut results = Paths::of_results(exported.out_tree().ok_or("it has no tree of results")?)?;
    let kept: Vec<usize> = exported.module_kept_var_idx().into_iter().flatten().map(usize::from).collect();
    if !kept.is_sorted_by(|a, b| a < b) || kept.last().is_some_and(|last| *last >= arguments.len()) {
        return Err("its list of used arguments does not fit its tree".into());
    }
    let tokens = exported.ordered_effects().map_or(0, |effects| effects.len());
    let hidden = usize::from(platforms.len() > 1) + tokens;

    // A module that the reader cannot read has no names, and is left to the plugin.
    let summary = Program::from(code).summary().ok();
    if let Some(summary) = &summary {
        if (summary.parameters().len(), summary.results().len())
            != (hidden + kept.len(), tokens + results.len())
        {
            return Err("its module has other parameters or results than its trees".into());
        }
        for (leaf, parameter) in kept.iter().zip(&summary.parameters()[hidden..]) {
            arguments.learn(*leaf, parameter.name().unwrap_or_default(), 0);
        }
        for (leaf, result) in summary.results()[tokens..].iter().enumerate() {
            results.learn(leaf, result.name().unwrap_or_default(), 1);
        }
    }

    let unique = array_types(exported.unique_avals())?;
    let mut parameters = leaves(&arguments, &unique, exported.in_avals_idxs(), exported.in_avals())?;
    parameters
        .iter_mut()
        .enumerate()
        .for_each(|(index, leaf)| leaf.is_used = kept.binary_search(&index).is_ok());
    let distinct: HashMap<_, _> =
        parameters.iter().map(|leaf| (Arc::as_ptr(&leaf.array), &leaf.array)).collect();
    let variables: BTreeSet<&str> = distinct.values().flat_map(|array| array.variables()).collect();
    let short_count = || exported.nr_devices_short().map(|count| count as u32);
    let mut checks = exported.disabled_checks().into_iter().flatten();
    let start = code.as_ptr().addr() - bytes.as_ptr().addr();
    Ok(Contents {
        bytes: Vec::new(),
        path: None,
        module: start..start + code.len(),
        name: exported.function_name().unwrap_or_default().into(),
        variables: variables.into_iter().map(String::from).collect(),
        results: super::Leaves::new(leaves(
            &results,
            &unique,
            exported.out_avals_idxs(),
            exported.out_avals(),
        )?),
        parameters: super::Leaves::new(parameters),
        platforms,
        runs_anywhere: checks.any(|check| check.kind().unwrap_or(0) == DISABLED_PLATFORM_CHECK),
        devices: exported.nr_devices().or_else(short_count).ok_or("it is for no devices")? as usize,
        tokens,
        custom_nodes: arguments.custom_nodes.into_iter().chain(results.custom_nodes).collect(),
        targets: summary.map(|summary| summary.custom_call_targets().to_vec()).unwrap_or_default(),
    })
}

type Avals<'a> = Option<Vector<'a, ForwardsUOffset<Aval<'a>>>>;

fn array_types(avals: Avals<'_>) -> Result<Vec<Arc<ArrayType>>, String> {
    avals.into_iter().flatten().map(|aval| ArrayType::read(aval).map(Arc::new)).collect()
}

/// From version 10, a file lists each distinct type once, and may have no other list.
fn leaves(
    paths: &Paths,
    unique: &[Arc<ArrayType>],
    indices: Option<Vector<'_, u32>>,
    listed: Avals<'_>,
) -> Result<Vec<Leaf>, String> {
    let types = match indices.filter(|indices| !indices.is_empty()) {
        Some(indices) => indices.iter().map(|index| unique.get(index as usize).cloned()).collect(),
        None => Some(array_types(listed)?),
    };
    let types = types.filter(|types| types.len() == paths.len()).ok_or("its arrays do not fit its trees")?;
    let leaf = |((path, argument), array)| Leaf { path, argument, is_used: true, array };
    Ok(paths.finish()?.into_iter().zip(types).map(leaf).collect())
}
