//! GSPMD's shardings, which are strings that no verifier reads.

use std::collections::{HashMap, HashSet};

use crate::ir::{Attribute, Definition, Kind, Module, Operation, OperationId, ValueId};
use crate::structure::Structure;
use crate::summary::shardings::{grid, is_manual};
use crate::{Fault, MAX_RANK, proto, types};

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
    let mut calls = structure.needed().filter(|(_, each)| each.kind == Kind::CustomCall);
    let mut sides = Sides { structure, known: HashMap::new() };
    match calls.find_map(|(id, _)| Some((id, sides.misfit(id)?))) {
        // With one partition, XLA drops these calls unread.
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

/// How a value is sharded on one side of a call that enters or leaves manual sharding.
#[derive(Clone)]
struct Side {
    is_manual: bool,
    /// The number of shards along each dimension, unless the partitioner may cut it further.
    grid: Option<Vec<i64>>,
}

/// The sides that have been read, since many calls may share one.
struct Sides<'s> {
    structure: &'s Structure<'s>,
    known: HashMap<ValueId, Option<Side>>,
}

fn side(sharding: Option<&Attribute<'_>>, is_open: bool) -> Option<Side> {
    let text = sharding?.as_string().filter(|text| text.starts_with(b"{"))?;
    let counts = match text {
        b"{manual}" | b"{replicated}" => Some(Vec::new()),
        _ => grid(text).map(|(sharding, _)| sharding.grid.into_iter().take(MAX_RANK).collect()),
    };
    Some(Side { is_manual: is_manual(text), grid: counts.filter(|_| !is_open) })
}

fn side_of_call(module: &Module<'_>, call: &Operation<'_>) -> Option<Side> {
    let is_open = module.string(call, "backend_config").is_some_and(|config| !config.is_empty());
    side(module.get(call, "mhlo.sharding"), is_open)
}

impl Sides<'_> {
    /// Knows a parameter of `main`, and the result of a `@Sharding`.
    fn of_operand(&mut self, value: ValueId) -> Option<Side> {
        let (module, main) = (&self.structure.module, self.structure.main_operation());
        let read = || match module.values[value] {
            Definition::Result(id) => Some(&module.operations[id])
                .filter(|input| module.string(input, "call_target_name") == Some(b"Sharding"))
                .and_then(|input| side_of_call(module, input)),
            Definition::Argument(function) if Some(function) == main => {
                let earlier = module.values[..value]
                    .iter()
                    .rev()
                    .take_while(|each| **each == Definition::Argument(function));
                let attributes =
                    module.get(&module.operations[function], "arg_attrs")?.items().get(earlier.count())?;
                side(module.entry(*attributes, "mhlo.sharding"), false)
            }
            _ => None,
        };
        self.known.entry(value).or_insert_with(read).clone()
    }

    /// Says what is wrong with such a call. Each device must have the same shape on both of its sides.
    fn misfit(&mut self, id: OperationId) -> Option<String> {
        let (module, call) = (&self.structure.module, &self.structure.module.operations[id]);
        let enters = match module.string(call, "call_target_name")? {
            b"SPMDFullToShardShape" => true,
            b"SPMDShardToFullShape" => false,
            _ => return None,
        };
        let (before, after) = (self.of_operand(*call.operands.first()?), side_of_call(module, call));
        if !if enters { &after } else { &before }.as_ref()?.is_manual {
            return Some("has no manual sharding on the side of its shards".into());
        }
        let on_device = |side: Option<Side>, whole| {
            let counts =
                side?.grid?.into_iter().map(|count| count.max(1) as usize).chain(std::iter::repeat(1));
            let whole = types::tensor(module, whole)?;
            Some(
                whole.dims().iter().zip(counts).map(|(size, count)| size.div_ceil(count)).collect::<Vec<_>>(),
            )
        };
        let (taken, given) = (
            on_device(before, *call.operand_types.first()?)?,
            on_device(after, *call.result_types.first()?)?,
        );
        (taken != given).then(|| format!("takes {taken:?} on each device, and gives {given:?}"))
    }
}
