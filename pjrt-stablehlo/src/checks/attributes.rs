//! Attributes that no verifier knows, and that XLA casts to one form without looking.

use std::collections::HashSet;

use crate::Fault;
use crate::ir::{Attribute, AttributeId, Kind, Module};
use crate::structure::Structure;

/// What an attribute must be. One that the reader does not know fits any form.
enum Form {
    Bool,
    Integer,
    Integers,
    /// A string that starts so.
    String(&'static str),
    /// An attribute of some dialect.
    Foreign,
    ArrayOf(&'static Form),
    /// A dictionary that has these entries.
    With(&'static [(&'static str, Form)]),
    /// Anything but a dictionary that has one of these entries in another form.
    Any(&'static [(&'static str, Form)]),
    /// Anything but an `index`, or a dictionary with one at any depth.
    NoIndex,
}

const ALIAS: Form = Form::With(&[
    ("output_index", Form::Integers),
    (
        "alias",
        Form::With(&[
            ("kind", Form::String("")),
            ("parameter_index", Form::Integers),
            ("parameter_number", Form::Integer),
        ]),
    ),
]);
const SHARDY: Form =
    Form::Any(&[("xla.sdy.meshes", Form::String("{")), ("xla.sdy.sharding", Form::String("#sdy"))]);
const WIDTH: &str = "Give each integer in it a width, such as i64. A handler cannot take an index.";

/// Each attribute, its form, and the remedy.
static RULES: [(&str, Form, &str); 7] = [
    ("backend_config", Form::NoIndex, WIDTH),
    ("mhlo.backend_config", Form::NoIndex, WIDTH),
    (
        "mhlo.cross_program_prefetches",
        Form::ArrayOf(&Form::Foreign),
        "Give a list of #mhlo.cross_program_prefetch.",
    ),
    (
        "mhlo.frontend_attributes",
        SHARDY,
        "Give each of its xla.sdy entries as a string that holds Shardy's attribute.",
    ),
    (
        "mhlo.input_output_alias",
        Form::ArrayOf(&ALIAS),
        "Leave it out, and put tf.aliasing_output on the parameter.",
    ),
    ("mhlo.parameter_replication", Form::ArrayOf(&Form::Bool), "Give a list of booleans."),
    (
        "mhlo.spmd_parameters_shardings",
        Form::ArrayOf(&Form::String("")),
        "Give a list of shardings, as strings.",
    ),
];

pub(super) fn check(structure: &Structure<'_>) -> Result<(), Fault> {
    // Many operations may share one attribute, so each is looked at once.
    let (module, mut seen) = (&structure.module, HashSet::new());
    for (id, dictionary) in structure.dictionaries() {
        let Attribute::Dictionary(entries) = module.attribute(dictionary) else { continue };
        for (key, value) in entries {
            let is_read = |form: &Form| {
                !matches!(form, Form::NoIndex) || module.operations[id].kind == Kind::CustomCall
            };
            let rule = RULES.iter().find(|(known, form, _)| known.as_bytes() == &**key && is_read(form));
            if let Some((key, _, advice)) = rule.filter(|(_, form, _)| !fits(module, *value, form, &mut seen))
            {
                return structure.invalid(id, &format!("has its {key} in a form that crashes XLA"), advice);
            }
        }
    }
    Ok(())
}

fn fits(
    module: &Module<'_>,
    attribute: AttributeId,
    form: &'static Form,
    seen: &mut HashSet<(AttributeId, *const Form)>,
) -> bool {
    let mut unread = vec![(attribute, form)];
    while let Some((id, form)) = unread.pop() {
        if !seen.insert((id, form)) {
            continue;
        }
        match (form, module.attribute(id)) {
            (Form::ArrayOf(item), Attribute::Array(items)) => {
                unread.extend(items.iter().map(|id| (*id, *item)))
            }
            (Form::With(known) | Form::Any(known), Attribute::Dictionary(entries)) => {
                for (name, inner) in *known {
                    match entries.iter().find(|(key, _)| **key == *name.as_bytes()) {
                        Some((_, value)) => unread.push((*value, inner)),
                        None if matches!(form, Form::With(_)) => return false,
                        None => {}
                    }
                }
            }
            (Form::NoIndex, Attribute::Dictionary(entries)) => {
                unread.extend(entries.iter().map(|(_, id)| (*id, form)))
            }
            (Form::NoIndex, Attribute::Index(_)) => return false,
            (Form::String(start), Attribute::String(text))
                if text.trim_ascii_start().starts_with(start.as_bytes()) => {}
            // XLA ignores a list's attribute that is no list.
            (Form::NoIndex | Form::Any(_) | Form::ArrayOf(_), _)
            | (
                Form::Bool | Form::Integer,
                Attribute::Bool(_) | Attribute::Integer(_) | Attribute::Index(_),
            )
            | (Form::Integers, Attribute::Integers(_) | Attribute::Dense(..))
            | (_, Attribute::Unknown) => {}
            _ => return false,
        }
    }
    true
}
