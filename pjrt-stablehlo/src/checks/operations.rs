//! Single operations that StableHLO's verifier accepts and XLA cannot survive.

use crate::ir::{Kind, Module, Operation, OperationId, Type, shown};
use crate::structure::Structure;
use crate::{ElementType, Fault, FaultKind, dense, types};

/// The custom calls that XLA expands itself without counting, with their numbers of operands.
const OWN_TARGETS: [(&str, usize); 13] = [
    ("Eigh", 1),
    ("LayoutConstraint", 1),
    ("ProductOfElementaryHouseholderReflectors", 2),
    ("Qr", 1),
    ("SPMDFullToShardShape", 1),
    ("SPMDShardToFullShape", 1),
    ("Sharding", 1),
    ("SliceToDynamic", 2),
    ("TopK", 1),
    ("ragged_all_to_all", 6),
    ("xla.sdy.FuncResultSharding", 1),
    ("xla.sdy.PropagationBarrier", 1),
    ("xla.sdy.ShardingGroup", 1),
];

pub(super) fn check(structure: &Structure<'_>) -> Result<(), Fault> {
    structure.needed().try_for_each(|(id, operation)| match operation.kind {
        Kind::Feed => Err(Fault::new(
            FaultKind::Unsupported,
            format!("{} would wait for ever, since PJRT has no infeed or outfeed", structure.describe(id)),
            "Pass the data as an argument or a result, or through a custom call.",
        )),
        Kind::Fft => fft(structure, id),
        Kind::CustomCall => custom_call(structure, id),
        _ => Ok(()),
    })
}

/// With a shorter length XLA leaves part of the result unwritten, and with a longer one it aborts.
fn fft(structure: &Structure<'_>, id: OperationId) -> Result<(), Fault> {
    let Some((lengths, axes)) = lengths_and_axes(&structure.module, &structure.module.operations[id]) else {
        return Ok(());
    };
    if lengths == axes {
        return Ok(());
    }
    let problem = format!("has the length {lengths:?}, and the last dimensions of its operand are {axes:?}");
    structure.invalid(id, &problem, "Slice or pad the operand to the length first.")
}

/// Returns `None` unless the transform is from complex to complex. The verifier checks the others.
fn lengths_and_axes(module: &Module<'_>, fft: &Operation<'_>) -> Option<(Vec<i64>, Vec<i64>)> {
    let (operand, result) = (*fft.operand_types.first()?, *fft.result_types.first()?);
    let is_complex =
        |id| matches!(types::element(module, id), Type::Element(ElementType::C64 | ElementType::C128));
    (is_complex(operand) && is_complex(result)).then_some(())?;
    let (operand, lengths) =
        (types::tensor(module, operand)?, dense::integers(module, module.get(fft, "fft_length")?)?);
    let axes = &operand.dims()[operand.dims().len().checked_sub(lengths.len())?..];
    Some((lengths, axes.iter().map(|size| *size as i64).collect()))
}

fn fits_top_k(module: &Module<'_>, call: &Operation<'_>) -> Option<bool> {
    let operand = types::tensor(module, *call.operand_types.first()?)?;
    let results: Vec<_> =
        types::results(module, call).iter().map(|id| types::tensor(module, *id)).collect::<Option<_>>()?;
    let (length, batch) = operand.dims().split_last()?;
    let fits = |(count, others): (&usize, &[usize])| count <= length && others == batch;
    Some(
        matches!(&results[..], [values, indices] if values.dims() == indices.dims() && values.dims().split_last().is_some_and(fits)),
    )
}

fn custom_call(structure: &Structure<'_>, id: OperationId) -> Result<(), Fault> {
    let (module, call) = (&structure.module, &structure.module.operations[id]);
    let target = module.string(call, "call_target_name").unwrap_or_default();
    let given = call.operand_types.len();
    let problem = match OWN_TARGETS.iter().find(|(own, _)| own.as_bytes() == target) {
        Some((_, needed)) if given < *needed => format!("has {given} of the {needed} operands"),
        Some(("TopK", _)) if !fits_top_k(module, call).unwrap_or(true) => {
            "lacks the 2 results, each of them no longer than its operand,".to_owned()
        }
        _ => return Ok(()),
    };
    let advice = "Correct the call. If it is meant for a handler of your own, give that another name.";
    structure.invalid(id, &format!("{problem} of XLA's own @{}", shown(target)), advice)
}
