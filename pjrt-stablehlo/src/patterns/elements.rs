//! Patterns of particular element types.

use super::{Site, when};
use crate::edit::{Change, Literal, Value};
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
    let result = change.results.first().filter(|result| result.element_type() == ElementType::Pred)?.clone();
    match &change.operands.clone()[..] {
        [left, right] if site.is("add") => change.elementwise("or", &[left, right]),
        [least, value, most] if site.is("clamp") => {
            let mut whole = |bound: &Value| match bound.tensor == result {
                true => bound.clone(),
                false => {
                    let dimensions = vec![("broadcast_dimensions", Literal::Integers(Vec::new()))];
                    change.add("broadcast_in_dim", &[bound], dimensions, result.clone())
                }
            };
            let (least, most) = (whole(least), whole(most));
            let raised = change.elementwise("or", &[value, &least]);
            change.elementwise("and", &[&raised, &most])
        }
        _ => return None,
    };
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
