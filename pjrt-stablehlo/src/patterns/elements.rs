//! Patterns of particular element types.

use super::{Site, has_static_operands, when};
use crate::edit::{Change, Value};
use crate::ir::Type;
use crate::{ElementType, types};

fn is_narrow(element: ElementType) -> bool {
    element.bits() < 8 && element != ElementType::Pred
}

pub(super) fn narrow(site: &Site<'_>, _: &mut Change) -> Option<()> {
    let mut all = site.operation.operand_types.iter().chain(&site.operation.result_types);
    when(
        all.any(
            |id| matches!(types::element(site.module, *id), Type::Element(element) if is_narrow(*element)),
        ),
    )
}

pub(super) fn boolean_arithmetic(site: &Site<'_>, change: &mut Change) -> Option<()> {
    when(change.results.first()?.element_type() == ElementType::Pred)?;
    // Only constants go wrong.
    when(has_static_operands(site.module, site.operation))?;
    match &change.operands.clone()[..] {
        [left, right] if site.is("add") => change.elementwise("or", &[left, right]),
        _ => return when(site.is("clamp")).and_then(|()| split_clamp(change, ["or", "and"])),
    };
    change.is_replaced = true;
    Some(())
}

pub(super) fn clamp_before_maximum(site: &Site<'_>, change: &mut Change) -> Option<()> {
    when(site.is("clamp"))?;
    when(
        *site.flow.has_maximum.get_or_init(|| site.module.operations.iter().any(|each| each.is("maximum"))),
    )?;
    split_clamp(change, ["maximum", "minimum"])
}

fn split_clamp(change: &mut Change, [raise, lower]: [&'static str; 2]) -> Option<()> {
    let (result, [least, value, most]) =
        (change.results.first()?.clone(), <[Value; 3]>::try_from(change.operands.clone()).ok()?);
    let [least, most] = [least, most].map(|bound| match bound.tensor == result {
        true => bound,
        false => change.broadcast(&bound, Vec::new(), result.clone()),
    });
    let value = super::folding::hidden(change, &value);
    let raised = change.elementwise(raise, &[&value, &least]);
    change.elementwise(lower, &[&raised, &most]);
    change.is_replaced = true;
    Some(())
}

pub(super) fn narrow_population_count(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let operand = change.operands.first().filter(|_| site.is("popcnt"))?.clone();
    let element =
        Some(operand.tensor.element_type()).filter(|each| is_narrow(*each) && each.is_signed_integer())?;
    let bytes = change.cast("convert", &operand, ElementType::S8);
    let mask = change.constant((1 << element.bits()) - 1, bytes.tensor.clone());
    let own_bits = change.elementwise("and", &[&bytes, &mask]);
    let count = change.elementwise("popcnt", &[&own_bits]);
    change.cast("convert", &count, element);
    change.is_replaced = true;
    Some(())
}

pub(super) fn widening_product(site: &Site<'_>, change: &mut Change) -> Option<()> {
    when(["convolution", "dot", "dot_general"].iter().any(|name| site.is(name)))?;
    let wide = change.results.first()?.element_type();
    let is_widened = |operand: &Value| match operand.tensor.element_type() {
        ElementType::BF16 => matches!(wide, ElementType::F32 | ElementType::F64),
        element => is_narrow(element) && wide.bits() > element.bits(),
    };
    when(change.operands.iter().any(is_widened))?;
    change.operands =
        change.operands.clone().iter().map(|operand| change.cast("convert", operand, wide)).collect();
    Some(())
}
