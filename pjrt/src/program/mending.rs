//! Chooses the mends that one program needs on one plugin.

use pjrt_stablehlo::Finding;

use super::Compiler;
use crate::backend::mends::{MENDS, Mend, Otherwise, Setting};
use crate::error::near_miss;
use crate::{Error, ErrorKind, Result};

/// Stands for every mend, where one is named.
pub(crate) const ALL: &str = "all";

/// A mend that a program has had, or that the compiler's options are to give it.
pub(crate) struct Applied {
    pub name: &'static str,
    /// The first operation that needs it, unless every program does.
    pub place: Option<String>,
    pub setting: Option<Setting>,
}

/// Returns the mends that this compiler needs, without those that the user has turned off.
pub(super) fn wanted(compiler: &Compiler<'_>, runs_on_host: bool) -> Result<Vec<&'static Mend>> {
    let names = || MENDS.iter().map(|mend| mend.name).chain([ALL]);
    if let Some(unknown) = compiler.without_mends.iter().find(|name| names().all(|known| known != *name)) {
        let spelt: Vec<String> = names().map(|name| name.replace('-', "_")).collect();
        let advice = match near_miss(unknown, spelt.iter().map(String::as_str)) {
            Some(meant) => format!("Did you mean {}?", meant.replace('_', "-")),
            None => format!("Give one of {}.", names().collect::<Vec<_>>().join(", ")),
        };
        return Err(Error::invalid(format!("there is no mend called {unknown:.200?}")).advise(advice));
    }
    let is_off = |mend: &Mend| compiler.without_mends.iter().any(|name| name == ALL || name == mend.name);
    let quirks = compiler.quirks.of_program(runs_on_host);
    Ok(MENDS.iter().filter(|mend| (mend.is_needed)(&quirks) && !is_off(mend)).collect())
}

pub(super) fn applied(wanted: &[&Mend], findings: &[Finding]) -> Result<Vec<Applied>> {
    let mut all = Vec::new();
    for Mend { name, pattern, otherwise, .. } in wanted {
        let place = |is_removed| {
            findings
                .iter()
                .find(|each| Some(each.pattern) == *pattern && each.is_removed == is_removed)
                .map(|each| each.place.clone())
        };
        all.extend(match (*otherwise, place(false)) {
            (Otherwise::Set(setting), place) if place.is_some() || pattern.is_none() => {
                Some(Applied { name, place, setting: Some(setting) })
            }
            (Otherwise::Refuse(remedy), Some(place)) => {
                let message = format!(
                    "the plugin may compute {place} wrongly, and the mend {name} cannot be made there"
                );
                return Err(Error::new(ErrorKind::Unsupported, message).advise(remedy));
            }
            _ => place(true).map(|place| Applied { name, place: Some(place), setting: None }),
        });
    }
    Ok(all)
}
