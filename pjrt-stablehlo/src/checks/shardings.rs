//! GSPMD's shardings, which are strings that no verifier reads.

use std::collections::HashSet;

use crate::ir::{Attribute, Kind, Module, Operation};
use crate::structure::Structure;
use crate::summary::shardings::grid;
use crate::{Fault, proto, types};

pub(super) fn check(structure: &Structure<'_>) -> Result<(), Fault> {
    // Many operations have the same sharding, so each is read once.
    let (module, mut seen) = (&structure.module, HashSet::new());
    for (id, dictionary) in structure.dictionaries() {
        let text = module.entry(dictionary, "mhlo.sharding").and_then(Attribute::as_string);
        let sharding = text.filter(|text| seen.insert(*text)).and_then(grid);
        if let Some(problem) = sharding.and_then(|(sharding, _)| problem(&sharding)) {
            let advice = "In {devices=[2,2]<=[4]}, both lists must multiply to the number of partitions.";
            return structure.invalid(id, &format!("has an mhlo.sharding whose {problem}"), advice);
        }
    }
    // With one partition, XLA drops these calls unread.
    let mut calls = structure.needed().filter(|(_, each)| each.kind == Kind::CustomCall);
    match calls.find_map(|(id, call)| Some((id, manual_misfit(module, call)?))) {
        Some((id, problem)) if crate::summary::sharded_over(module).is_some() => {
            let advice = "On its manual side, give it the shape of one shard and the sharding {manual}.";
            structure.invalid(id, &problem, advice)
        }
        _ => Ok(()),
    }
}

fn problem(sharding: &proto::Sharding) -> Option<&'static str> {
    let product = |dims: &[i64]| dims.iter().copied().fold(1, i64::saturating_mul);
    let listed = match sharding.partitions.len() {
        0 => product(&sharding.iota_dims),
        count => count as i64,
    };
    let mut axes = sharding.iota_permutation.clone();
    axes.sort_unstable();
    if sharding.grid.iter().chain(&sharding.iota_dims).any(|size| *size < 1) {
        Some("sizes are not all positive")
    } else if product(&sharding.grid) > 1 && product(&sharding.grid) != listed {
        Some("grid has another number of devices than its list")
    } else if !axes.into_iter().eq(0..sharding.iota_dims.len() as i32) {
        Some("T(…) is not a permutation of its list's axes")
    } else {
        None
    }
}

/// Says what is wrong with a call that enters or leaves manual sharding. Each device must have the same shape on both sides.
fn manual_misfit(module: &Module<'_>, call: &Operation<'_>) -> Option<String> {
    let target = |call| module.string(call, "call_target_name");
    let enters = match target(call)? {
        b"SPMDFullToShardShape" => true,
        b"SPMDShardToFullShape" => false,
        _ => return None,
    };
    let input = call.inputs.first().map(|input| &module.operations[*input]);
    let input = input.filter(|input| target(input) == Some(b"Sharding"))?;
    let annotation = |call| module.string(call, "mhlo.sharding").filter(|text| text.starts_with(b"{"));
    let (before, after) = (annotation(input)?, annotation(call)?);
    if memchr::memmem::find(if enters { after } else { before }, b"manual").is_none() {
        return Some("has no manual sharding on the side of its shards".into());
    }
    // The partitioner may cut these further.
    let is_open = |call| module.string(call, "backend_config").is_some_and(|config| !config.is_empty());
    if is_open(input) || is_open(call) {
        return None;
    }
    let on_device = |sharding: &[u8], whole| {
        let counts = match sharding {
            b"{manual}" | b"{replicated}" => Vec::new(),
            _ => grid(sharding)?.0.grid,
        };
        let counts = counts.into_iter().map(|count| count.max(1) as usize).chain(std::iter::repeat(1));
        let whole = types::tensor(module, whole)?;
        Some(whole.dims().iter().zip(counts).map(|(size, count)| size.div_ceil(count)).collect::<Vec<_>>())
    };
    let (taken, given) =
        (on_device(before, *call.operand_types.first()?)?, on_device(after, *call.result_types.first()?)?);
    (taken != given).then(|| format!("takes {taken:?} on each device, and gives {given:?}"))
}
