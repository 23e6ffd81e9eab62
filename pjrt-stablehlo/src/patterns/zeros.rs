//! Patterns in which a simplification takes the two zeros of a float for one.

use super::{Site, has_static_operands, when};
use crate::edit::{Change, Literal};
use crate::ir::{Module, Operation, ValueId};
use crate::{ElementType, dense};

/// How many operations that only copy may lie between a constant and its use.
const MAX_COPIES: usize = 8;

fn elements<'m>(
    module: &'m Module<'_>,
    constant: &Operation<'_>,
) -> Option<impl Iterator<Item = Option<f64>> + 'm> {
    when(constant.is("constant"))?;
    dense::floats(module, module.get(constant, "value")?)
}

/// Returns whether a value is a constant, or copies of one, whose every element is this zero.
fn is_all(module: &Module<'_>, value: ValueId, zero: f64) -> bool {
    let source = |value: &ValueId| module.source(*value).map(|id| &module.operations[id]);
    let copied = |each: &&Operation<'_>| {
        let moves = ["broadcast", "broadcast_in_dim", "reshape", "reverse", "slice", "transpose"]
            .iter()
            .any(|name| each.is(name));
        // A conversion may lose the sign.
        when(moves || each.is("convert") && zero.is_sign_positive())?;
        source(each.operands.first()?)
    };
    let mut chain = std::iter::successors(source(&value), copied).take(MAX_COPIES);
    let all = chain.find_map(|each| elements(module, each));
    all.is_some_and(|mut all| all.all(|each| each.map(f64::to_bits) == Some(zero.to_bits())))
}

pub(super) fn signed_zero(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let element = change.results.first()?.element_type();
    when(element.fraction_bits().is_some())?;
    when(has_static_operands(site.module, site.operation) && site.operation.dialect != b"mhlo")?;
    let is = |index: usize, zero| is_all(site.module, site.operation.operands[index], zero);
    let kept = match change.operands.len() {
        0 => return counting_constant(site, change),
        2 if site.is("add") && is(0, 0.0) => 1,
        2 if site.is("add") && is(1, 0.0) || site.is("subtract") && is(1, -0.0) => 0,
        _ => return None,
    };
    let value = change.operands[kept].clone();
    // A comparison of floats would take a subnormal for zero too.
    let integer = ElementType::from_mlir(&format!("i{}", element.bits()))?;
    let bits = change.cast("bitcast_convert", &value, integer);
    let sign = change.constant(i64::MIN >> (64 - element.bits()), bits.tensor.clone());
    let is_zero = change.compare(["EQ", "SIGNED"], &bits, &sign);
    let positive = change.elementwise("abs", &[&value]);
    change.operands[kept] = change.elementwise("select", &[&is_zero, &positive, &value]);
    Some(())
}

/// Computes `[-0, 1, 2, …]`, which would be taken for an `iota`.
fn counting_constant(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let (tensor, mut all) = (change.results[0].clone(), elements(site.module, site.operation)?);
    when(matches!(tensor.dims(), [size] if *size > 1) && all.next()??.to_bits() == (-0.0_f64).to_bits())?;
    when(all.eq((1..tensor.dims()[0]).map(|index| Some(index as f64))))?;
    let counts = change.add("iota", &[], vec![("iota_dimension", Literal::Integer(0))], tensor.clone());
    let zeros = change.constant(0, tensor);
    let opposite = change.elementwise("subtract", &[&zeros, &counts]);
    change.elementwise("negate", &[&opposite]);
    change.is_replaced = true;
    Some(())
}
