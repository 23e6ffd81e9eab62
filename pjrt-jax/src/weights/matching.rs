//! Which weight belongs to which argument.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use pjrt::Result;

use super::Weights;
use crate::{Export, Leaf, invalid};

fn normalised(name: &str) -> String {
    name.replace('.', "/")
}

/// Returns the leaf's name in a set of weights that is inside this argument, or else in one with whole paths.
fn name_inside(leaf: &Leaf, argument: Option<usize>) -> Option<&str> {
    match argument {
        None => Some(leaf.path()),
        Some(argument) => leaf.path().get(leaf.argument.1 + 1..).filter(|_| leaf.argument.0 == argument),
    }
}

/// Returns the argument that most of the names are inside, or `None` if they are whole paths.
fn choose_argument(names: &HashSet<String>, export: &Export) -> Result<Option<usize>> {
    let mut matches: BTreeMap<Option<usize>, usize> = BTreeMap::new();
    for leaf in export.parameters().iter().filter(|leaf| leaf.is_used()) {
        for argument in [None, Some(leaf.argument.0)] {
            if name_inside(leaf, argument).is_some_and(|name| names.contains(&normalised(name))) {
                *matches.entry(argument).or_default() += 1;
            }
        }
    }
    let most = matches.values().max();
    let best: Vec<_> =
        matches.iter().filter(|(_, count)| Some(*count) == most).map(|(argument, _)| *argument).collect();
    match best[..] {
        [] => Ok(None),
        [only] => Ok(only),
        [first, second, ..] => {
            let place = |argument| {
                let leaf = export.parameters().iter().find(|leaf| Some(leaf.argument.0) == argument);
                leaf.map_or("as whole paths".into(), |leaf| {
                    format!("inside {:?}", &leaf.path()[..leaf.argument.1])
                })
            };
            let (function, first, second) = (export.name(), place(first), place(second));
            Err(invalid(format!("as many weights fit {function:?} {first} as {second}")).advise(
                "Put their argument's name in front of their names, as `--weights NAME=FILE` does, or give them one by one.",
            ))
        }
    }
}

/// Returns the name of the weight for each parameter that the set binds. `sizes` have the same paths.
pub fn assign(weights: &Weights, sizes: &[&Export]) -> Result<BTreeMap<usize, Option<String>>> {
    let parameters = sizes[0].parameters();
    let argument = choose_argument(&weights.arrays.keys().map(|name| normalised(name)).collect(), sizes[0])?;
    let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, leaf) in parameters.iter().enumerate() {
        name_inside(leaf, argument).inspect(|name| by_name.entry(normalised(name)).or_default().push(index));
    }

    let (mut assigned, mut problems) = (BTreeMap::new(), Vec::new());
    for (name, (shape, _)) in &weights.arrays {
        match by_name.get(&normalised(name)).map_or(&[][..], Vec::as_slice) {
            [] if weights.allows_extra => {}
            [] => problems.push(format!("extra: {name:?}, {shape}")),
            [index] if !assigned.contains_key(index) => {
                assigned.insert(*index, Some(name.clone()));
                if !sizes.iter().any(|size| size.parameters()[*index].accepts(shape)) {
                    let leaf = &parameters[*index];
                    let fault =
                        if leaf.element_type() == shape.element_type() { "misshapen" } else { "wrong type" };
                    problems.push(format!("{fault}: {name:?} is {shape}, not {leaf}"));
                }
            }
            _ => problems.push(format!("ambiguous: {name:?}, since `.` and `/` are taken for the same")),
        }
    }
    let mut arguments: BTreeSet<usize> = assigned.keys().map(|index| parameters[*index].argument.0).collect();
    if arguments.is_empty() && !weights.arrays.is_empty() {
        // With no match at all, the argument with the most arrays is the likeliest to be meant.
        let largest =
            parameters.chunk_by(|a, b| a.argument.0 == b.argument.0).rev().max_by_key(|leaves| leaves.len());
        arguments.extend(largest.map(|leaves| leaves[0].argument.0));
    }
    for (index, leaf) in
        parameters.iter().enumerate().filter(|(_, leaf)| arguments.contains(&leaf.argument.0))
    {
        if assigned.entry(index).or_default().is_none() && leaf.is_used() {
            problems
                .push(format!("missing: {:?}, {leaf}", name_inside(leaf, argument).unwrap_or(leaf.path())));
        }
    }
    if problems.is_empty() {
        return Ok(assigned);
    }
    problems.sort();
    Err(invalid(format!("the weights do not fit {}:\n  {}", sizes[0].described(), problems.join("\n  ")))
        .advise("Check that they are this model's. Rename, convert or leave out those that are listed."))
}
