//! Patterns of dynamic slices and updates.

use std::collections::HashSet;

use super::flow::Node;
use super::{Site, when};
use crate::edit::{Change, IDENTITY, Literal};
use crate::ir::Operation;
use crate::{ElementType, types};

fn is_dynamic_slice(operation: &Operation<'_>) -> bool {
    operation.is("dynamic_slice") || operation.is("dynamic_update_slice")
}

/// Adds what clamps each index of a dynamic slice or update as that operation would. Narrow ones are also widened,
/// since a compiler may add two of them.
pub(super) fn clamp_indices(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let (first, part) = match site.is("dynamic_slice") {
        true => (1, change.results.first()?.clone()),
        false => (2, change.operands.get(1)?.tensor.clone()),
    };
    let sizes: Vec<_> = change
        .operands
        .first()?
        .tensor
        .dims()
        .iter()
        .zip(part.dims())
        .map(|(whole, part)| whole.saturating_sub(*part))
        .collect();
    when(!sizes.is_empty() && change.operands.len() == first + sizes.len())?;
    for (index, last) in (first..).zip(sizes) {
        let given = change.operands[index].clone();
        let element = given.tensor.element_type();
        let wide = if element.bits() < 32 { ElementType::S32 } else { element };
        let given = change.cast("convert", &given, wide);
        let highest = if wide.bits() == 32 { i32::MAX.into() } else { i64::MAX };
        let [least, most] =
            [0, highest.min(last as i64)].map(|bound| change.constant(bound, given.tensor.clone()));
        change.operands[index] = change.elementwise("clamp", &[&least, &given, &most]);
    }
    Some(())
}

pub(super) fn nested(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let (module, flow) = (site.module, site.flow);
    let is_slice =
        |node: &Node| matches!(node, Node::Result(id) if module.operations[*id].is("dynamic_slice"));
    let is_of_slice = |(id, _): (usize, &Operation<'_>)| {
        let Some((whole, count)) = flow.operand(id, 0) else { return false };
        flow.ancestors(whole, count).is_none_or(|all| all.iter().any(is_slice))
    };
    when(is_dynamic_slice(site.operation))?;
    let any = || site.structure.needed().filter(|(_, each)| is_dynamic_slice(each)).any(is_of_slice);
    when(*flow.has_nested_slice.get_or_init(any))?;
    clamp_indices(site, change)
}

/// Whether some update may read the memory that the operation writes to.
fn overlaps(site: &Site<'_>, array: usize, update: usize) -> Option<bool> {
    let ((array, count), (update, _)) =
        (site.flow.operand(site.id, array)?, site.flow.operand(site.id, update)?);
    let (same_memory, read) = (site.flow.ancestors(array, count)?, site.flow.ancestors(update, None)?);
    // Two operations that build an array alike from smaller ones may be merged.
    let builder = |node: &Node| {
        let Node::Result(id) = *node else { return None };
        let operation = &site.module.operations[id];
        let has_size = |each: &usize| types::element_count(site.module, *each) == count;
        let builds =
            operation.result_types.iter().any(has_size) && !operation.operand_types.iter().any(has_size);
        (builds && !operation.operand_types.is_empty() && !operation.is("broadcast_in_dim"))
            .then_some(operation.name)
    };
    let builders: HashSet<_> = same_memory.iter().filter_map(builder).collect();
    Some(
        !same_memory.is_disjoint(&read)
            || read.iter().filter_map(builder).any(|name| builders.contains(name)),
    )
}

pub(super) fn overlapping_update(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let (arrays, first_update) = match change.operands.len() {
        2.. if site.is("dynamic_update_slice") => (1, 1),
        count @ 3.. if site.is("scatter") => (count / 2, count / 2 + 1),
        _ => return None,
    };
    // The indices of a scatter are read as it goes too.
    let read = arrays..first_update + arrays;
    let at_risk = |index: &usize| (0..arrays).any(|array| overlaps(site, array, *index).unwrap_or(true));
    let at_risk: Vec<usize> = read.filter(|index| *index < change.operands.len()).filter(at_risk).collect();
    for index in &at_risk {
        let (update, mut name) =
            (change.operands[*index].clone(), format!("materialize_{}_{index}", site.id));
        while site.structure.has_function(&name) {
            name.push('_');
        }
        change.operands[*index] =
            change.add(IDENTITY, &[&update], vec![("callee", Literal::Symbol(name))], update.tensor.clone());
    }
    when(!at_risk.is_empty())
}
