//! Operations that StableHLO's own folder of constants gets wrong. It runs before XLA, and no flag turns it off.

use super::{Site, has_static_operands, slices, when};
use crate::edit::{Change, Literal, Source, Value};
use crate::ir::{Attribute, Definition, Module, Type, ValueId};
use crate::types;

/// The operations whose result varies if any operand does. A simplification may drop an operand of any other.
const VARYING: [&str; 20] = [
    "abs",
    "add",
    "broadcast_in_dim",
    "convert",
    "convolution",
    "divide",
    "dot_general",
    "dynamic_slice",
    "exponential",
    "gather",
    "log",
    "maximum",
    "minimum",
    "negate",
    "reduce_window",
    "reshape",
    "rsqrt",
    "sqrt",
    "tanh",
    "transpose",
];

fn varies(module: &Module<'_>, of_operations: &[bool], value: ValueId) -> bool {
    match module.values[value] {
        Definition::Result(id) => of_operations.get(id) == Some(&true),
        // A loop may pass a constant on unchanged.
        Definition::Argument(owner) => !module.operations[owner].is("while"),
        Definition::Unknown => false,
    }
}

fn of_operations(module: &Module<'_>) -> Vec<bool> {
    let mut all = Vec::with_capacity(module.operations.len());
    for operation in &module.operations {
        let is_float = operation.result_types.first().is_some_and(
            |id| matches!(types::element(module, *id), Type::Element(element) if element.is_float()),
        );
        let passes_on = || {
            VARYING.iter().any(|name| operation.is(name))
                || is_float && ["multiply", "reduce", "subtract"].iter().any(|name| operation.is(name))
        };
        let is_opaque = operation.is("call") || operation.is("custom_call");
        all.push(
            is_opaque || operation.operands.iter().any(|each| varies(module, &all, *each)) && passes_on(),
        );
    }
    all
}

pub(super) fn foldable(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let (module, operation) = (site.module, site.operation);
    // HLO and MHLO never meet this folder, and a constant is static.
    when(!matches!(operation.dialect, b"" | b"mhlo") && has_static_operands(module, operation))?;
    let element = change.operands.last()?.tensor.element_type();
    let order = || module.get(operation, "compare_type").and_then(Attribute::as_string).unwrap_or_default();
    // The operands that must all be constants.
    let folded = match operation.plain_name() {
        b"compare" if order() == b"TOTALORDER" || element.is_signed_integer() && order() != b"SIGNED" => 0..2,
        b"maximum" | b"minimum" | b"clamp" if element.is_float() => 0..change.operands.len(),
        b"divide" | b"remainder" if element.is_signed_integer() || element.is_unsigned_integer() => 0..2,
        b"gather" if element.is_unsigned_integer() => 1..2,
        // The indices that have been clamped are small.
        b"dynamic_slice" if element.is_unsigned_integer() => {
            return when(matches!(change.operands.last()?.source, Source::Operand(_)))
                .and_then(|()| slices::clamp_indices(site, change));
        }
        _ => return None,
    };
    let known = site.flow.varies.get_or_init(|| of_operations(module));
    when(!operation.operands.get(folded.clone())?.iter().any(|each| varies(module, known, *each)))?;
    change.operands[folded.end - 1] = hidden(change, &change.operands[folded.end - 1].clone());
    Some(())
}

/// Returns the same value, by way of an operation that the folder leaves and XLA removes.
pub(super) fn hidden(change: &mut Change, value: &Value) -> Value {
    change.add("reverse", &[value], vec![("dimensions", Literal::Integers(Vec::new()))], value.tensor.clone())
}
