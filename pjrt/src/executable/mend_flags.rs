//! Adds the flags of a program's mends to the user's own, which win.

use std::collections::BTreeMap;

use crate::backend::mends::{FAST_MIN_MAX, Setting};
use crate::program::Applied;
use crate::proto::{self, Override, OverrideValue};

const DISABLED_PASSES: &str = "xla_disable_hlo_passes";
/// XLA aborts if this is given beside the other list.
const ONLY_PASSES: &str = "xla_enable_hlo_passes_only";

/// The flags that a user has set, in any of the three ways.
pub(super) struct UsersFlags<'a> {
    pub options: &'a proto::CompileOptions,
    pub of_variable: &'a dyn Fn(&str) -> Option<String>,
}

impl UsersFlags<'_> {
    fn get(&self, name: &str) -> Option<String> {
        if let Some(Override { value }) = self.options.overrides.get(name) {
            return Some(if let Some(OverrideValue::Str(text)) = value {
                text.clone()
            } else {
                String::new()
            });
        }
        let listed = |passes: &[String]| Some(passes.join(",")).filter(|list| !list.is_empty());
        // Serialised debug options replace all of `XLA_FLAGS`. JAX writes its defaults there, which are not the user's.
        match (self.options.build.as_ref().and_then(|build| build.debug.as_ref()), name) {
            (None, _) => (self.of_variable)(name),
            (Some(debug), FAST_MIN_MAX) => debug.cpu_fast_min_max.map(|flag| flag.to_string()),
            (Some(debug), DISABLED_PASSES) => listed(&debug.disabled_passes),
            (Some(debug), ONLY_PASSES) => listed(&debug.only_passes),
            _ => None,
        }
    }

    /// Returns the flags to add, and the names of the mends that hold.
    ///
    /// A list of disabled passes gains ours, since its author did not ask for the others' faults. An empty one stays empty.
    pub fn mend(&self, mends: &[Applied]) -> (BTreeMap<String, Override>, Vec<String>) {
        let (mut flags, mut names, theirs) = (BTreeMap::new(), Vec::new(), self.get(DISABLED_PASSES));
        let has_chosen_passes =
            theirs.as_deref() == Some("") || self.get(ONLY_PASSES).is_some_and(|list| !list.is_empty());
        let mut passes = Vec::from_iter(theirs.as_deref());
        for Applied { name, place, setting } in mends {
            match *setting {
                Some(Setting::FlagOff(flag)) if self.get(flag).is_some() => continue,
                Some(Setting::PassOff(_)) if has_chosen_passes => continue,
                Some(Setting::FlagOff(flag)) => drop(flags.insert(flag, OverrideValue::Bool(false))),
                Some(Setting::PassOff(pass)) => {
                    passes.push(pass);
                    flags.insert(DISABLED_PASSES, OverrideValue::Str(passes.join(",")));
                }
                None => {}
            }
            tracing::info!(mend = name, place, "working around a fault of the compiler");
            names.push((*name).to_owned());
        }
        (
            flags
                .into_iter()
                .map(|(name, value)| (name.to_owned(), Override { value: Some(value) }))
                .collect(),
            names,
        )
    }
}
