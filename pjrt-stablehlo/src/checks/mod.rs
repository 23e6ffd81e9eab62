//! What is wrong with a program on any number of devices.

mod attributes;
mod operations;
mod shardings;

use crate::ir::OperationId;
use crate::structure::Structure;
use crate::{Fault, FaultKind, Feature, types};

/// The most regions and calls that an operation may be inside. The compiler's stack is sized by the depth.
const MAX_DEPTH: usize = 10_000;

/// Refuses what crashes or hangs plugins.
pub(crate) fn all(structure: &Structure<'_>) -> Result<(), Fault> {
    // MLIR's parser recurses for each bracket, so this holds for a program that cannot be read to its end too.
    let brackets = structure.module.bracket_depth;
    if brackets > MAX_DEPTH {
        let message = format!("the program nests brackets {brackets} deep, and the limit is {MAX_DEPTH}");
        let advice = "Look for an attribute or a type whose brackets are not closed.";
        return Err(Fault::new(FaultKind::Invalid, message, advice));
    }
    if !structure.module.is_complete {
        return Ok(());
    }
    [calls, sizes, operations::check, attributes::check, shardings::check]
        .iter()
        .try_for_each(|check| check(structure))
}

impl Structure<'_> {
    /// `problem` continues a sentence whose subject is the operation.
    fn invalid(&self, operation: OperationId, problem: &str, advice: &str) -> Result<(), Fault> {
        Err(Fault::new(FaultKind::Invalid, format!("{} {problem}", self.describe(operation)), advice))
    }
}

fn calls(structure: &Structure<'_>) -> Result<(), Fault> {
    if let Some(function) = structure.functions.iter().find(|function| function.depth == 0) {
        let advice = "Define it or remove it. To call code outside the program, use stablehlo.custom_call.";
        return structure.invalid(function.operation, "has no body", advice);
    }
    if let Some(call) = structure.recursion {
        let problem = "leads back to its own function, and XLA has no recursion";
        return structure.invalid(call, problem, "Write the recursion as a stablehlo.while.");
    }
    if structure.depth > MAX_DEPTH {
        let message = format!(
            "the program nests regions and calls {} deep, and the limit is {MAX_DEPTH}",
            structure.depth
        );
        return Err(Fault::new(FaultKind::Invalid, message, "Write what is repeated as a stablehlo.while."));
    }
    Ok(())
}

fn sizes(structure: &Structure<'_>) -> Result<(), Fault> {
    let module = &structure.module;
    let overflows: Vec<bool> = (0..module.types.len()).map(|id| types::overflows(module, id)).collect();
    for (id, operation) in structure.needed() {
        if types::made_by(module, operation).any(|each| overflows.get(each) == Some(&true)) {
            return structure.invalid(id, "has a tensor of 2^63 bytes or more", "Check its dimensions.");
        }
    }
    // Elsewhere, XLA may work out a dimension's size.
    let Some(main) = structure.main_operation() else { return Ok(()) };
    let mut parameters = types::made_by(module, &module.operations[main]);
    let Some(index) = parameters.position(|each| types::is_unbounded(module, each)) else { return Ok(()) };
    let message = format!(
        "{} has a dynamic dimension with no bound in parameter {index}, and XLA needs every size to compile",
        structure.describe(main)
    );
    Err(Fault::new(FaultKind::Unsupported, message, Feature::DynamicDimension.advice()))
}
