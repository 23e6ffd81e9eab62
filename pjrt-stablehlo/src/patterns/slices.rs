//! Patterns of dynamic slices and updates.

use std::collections::HashSet;

use super::flow::Node;
use super::{Site, when};
use crate::edit::{Change, IDENTITY, Literal};
use crate::ir::{Module, Operation, OperationId};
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

/// Returns whether a gather or a scatter may have one index. A compiler makes a dynamic slice or update of that.
fn is_at_one_place(module: &Module<'_>, operation: &Operation<'_>) -> bool {
    let indices = || types::element_count(module, operation.operand_type(operation.operands.len() / 2)?);
    let rank = || Some(types::tensor_with(module, operation.operand_type(0)?, Some(1))?.dims().len() as u64);
    (operation.is("gather") || operation.is("scatter")) && indices() <= rank()
}

/// Returns whether an operation's first operand may be what a dynamic slice or a gather at one place gives, of those that `counts`.
fn is_of_slice(site: &Site<'_>, id: OperationId, counts: fn(&Operation<'_>) -> bool) -> bool {
    let (module, flow) = (site.module, site.flow);
    let is_slice =
        |each: &Operation<'_>| each.is("dynamic_slice") || each.is("gather") && is_at_one_place(module, each);
    let sizes = flow.slice_sizes.get_or_init(|| {
        let results =
            module.operations.iter().filter(|each| is_slice(each)).flat_map(|each| &each.result_types);
        results.map(|id| types::element_count(module, *id)).collect()
    });
    let is_wanted = |node: &Node| matches!(node, Node::Result(id) if is_slice(&module.operations[*id]) && counts(&module.operations[*id]));
    flow.operand(id, 0).is_some_and(|(whole, count)| {
        (count.is_none() || sizes.contains(&count) || sizes.contains(&None))
            && flow.ancestors(whole, count).is_none_or(|all| all.iter().any(is_wanted))
    })
}

pub(super) fn nested(site: &Site<'_>, change: &mut Change) -> Option<()> {
    if is_at_one_place(site.module, site.operation) {
        return when(is_of_slice(site, site.id, |_| true)).and_then(|()| materialize(site, change, 0));
    }
    when(is_dynamic_slice(site.operation))?;
    let is_of_gather = is_of_slice(site, site.id, |each| each.is("gather"));
    let is_nested = |(id, each): (usize, &Operation<'_>)| {
        is_dynamic_slice(each) && is_of_slice(site, id, is_dynamic_slice)
    };
    let any = *site.flow.has_nested_slice.get_or_init(|| site.structure.needed().any(is_nested));
    let apart = when(is_of_gather).and_then(|()| materialize(site, change, 0));
    when(any).and_then(|()| clamp_indices(site, change)).or(apart)
}

/// Passes an operand through a function that is not inlined.
pub(super) fn materialize(site: &Site<'_>, change: &mut Change, index: usize) -> Option<()> {
    let (value, mut name) = (change.operands.get(index)?.clone(), format!("materialize_{}_{index}", site.id));
    while site.structure.has_function(&name) {
        name.push('_');
    }
    change.operands[index] =
        change.add(IDENTITY, &[&value], vec![("callee", Literal::Symbol(name))], value.tensor.clone());
    Some(())
}

/// Whether some update may read the memory that the operation writes to.
fn overlaps(site: &Site<'_>, array: usize, update: usize) -> Option<bool> {
    let ((array, count), (update, _)) =
        (site.flow.operand(site.id, array)?, site.flow.operand(site.id, update)?);
    if site.flow.has_one_reader(array, count) {
        return Some(false);
    }
    let (same_memory, read) = (site.flow.ancestors(array, count)?, site.flow.ancestors(update, None)?);
    // An array that comes from a parameter of its size is only equal to what reads that parameter. Any other may be merged
    // with one that is computed alike. So may one that is passed on, since other calls may pass other things.
    let parameters = || same_memory.iter().filter(|node| site.flow.is_parameter(**node));
    let may_be_made_up =
        parameters().count() == 0 || parameters().any(|node| site.flow.has_source(*node, count));
    let has_size = |each: &usize| types::element_count(site.module, *each) == count;
    let mergeable = |node: &Node| {
        let Node::Result(id) = *node else { return None };
        let operation = &site.module.operations[id];
        // A compiler computes these again for each use.
        let is_free = operation.operands.is_empty()
            || ["broadcast", "broadcast_in_dim"].iter().any(|name| operation.is(name));
        let builds = !operation.operand_types.is_empty() && !operation.operand_types.iter().any(has_size);
        (operation.result_types.iter().any(has_size) && !is_free && (builds || may_be_made_up))
            .then_some(operation.name)
    };
    let names: HashSet<_> = same_memory.iter().filter_map(mergeable).collect();
    Some(
        !same_memory.is_disjoint(&read) || read.iter().filter_map(mergeable).any(|name| names.contains(name)),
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
    when(!at_risk.is_empty())?;
    at_risk.into_iter().try_for_each(|index| materialize(site, change, index))
}
