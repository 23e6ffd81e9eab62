//! The layouts of a handler's arrays, which XLA would otherwise choose and does not tell.

use super::{Site, when};
use crate::edit::{Change, Literal};
use crate::ir::{Attribute, Kind, Module, Type, TypeId};
use crate::{dense, types};

/// The entry that a call's `backend_config` gains if some array is not row-major.
///
/// It is a string such as `0,1;1,0;0`: for each operand and then each result that is not a token, its dimensions from minor to major.
pub const LAYOUTS_ATTRIBUTE: &str = "pjrt.layouts";

/// XLA's number for the convention of its typed FFI.
const TYPED_FFI: i64 = 4;

/// Returns the row-major order of a type, which is `None` for a token.
fn row_major(module: &Module<'_>, id: TypeId) -> Option<Option<Vec<i64>>> {
    match module.type_of(id) {
        Type::Token => Some(None),
        _ => Some(Some((0..types::tensor(module, id)?.dims().len() as i64).rev().collect())),
    }
}

pub(super) fn call(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let (module, call) = (site.module, site.operation);
    when(call.kind == Kind::CustomCall)?;
    let target = module.string(call, "call_target_name")?;
    let is_listed = site.edits.handlers.iter().any(|name| name.as_bytes() == target);
    when(module.get(call, "api_version")?.as_integer() == Some(TYPED_FFI))?;
    let results = types::results(module, call);
    let orders = |all: &[TypeId]| all.iter().map(|id| row_major(module, *id)).collect::<Option<Vec<_>>>();
    // StableHLO has no layouts for other tuples.
    let Some((operands, results)) = orders(&call.operand_types).zip(orders(results)) else { return Some(()) };
    let given = ["operand_layouts", "result_layouts"]
        .map(|key| module.get(call, key).map_or(&[][..], Attribute::items))
        .concat();
    if given.is_empty() {
        when(operands.iter().chain(&results).flatten().any(|order| order.len() > 1))?;
        for (key, orders) in [("operand_layouts", operands), ("result_layouts", results)] {
            change.set(key, Literal::Layouts(orders.into_iter().map(Option::unwrap_or_default).collect()));
        }
        return Some(());
    }
    let usual = operands
        .iter()
        .chain(&results)
        .zip(given)
        .filter_map(|(usual, given)| Some((usual.as_ref()?, given)));
    let both = usual
        .map(|(usual, given)| Some((usual, dense::integers(module, module.attribute(given))?)))
        .collect::<Option<Vec<_>>>()?;
    when(is_listed && both.iter().any(|(usual, given)| *usual != given))?;
    let spell = |order: &Vec<i64>| order.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
    let listed = both.iter().map(|(_, given)| spell(given)).collect::<Vec<_>>().join(";");
    let config = match module.string(call, "backend_config") {
        // HLO has the dictionary as text.
        Some(text) if call.dialect.is_empty() || !text.is_empty() => {
            let rest = text.trim_ascii_start().strip_prefix(b"{").unwrap_or(b"}");
            let comma = if rest.trim_ascii_start().starts_with(b"}") { "" } else { ", " };
            Literal::String(
                [format!("{{{LAYOUTS_ATTRIBUTE} = \"{listed}\"{comma}").as_bytes(), rest].concat(),
            )
        }
        _ => Literal::WithEntry(LAYOUTS_ATTRIBUTE, Literal::String(listed.into()).into()),
    };
    change.set("backend_config", config);
    Some(())
}
