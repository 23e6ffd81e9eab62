//! Turns `--plugin`, `--install` and `-o` into plugins and their options.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use pjrt::trial::{Outcome, Trial};
use pjrt::{ErrorKind, Options, PluginSource};

use crate::cli::Selection;
use crate::install;

pub struct Choice {
    /// The plugin's name or path, as the user wrote it.
    pub name: String,
    pub source: pjrt::Result<PluginSource>,
    /// Whether the plugin was asked for, and not merely found.
    pub requested: bool,
}

fn is_path(plugin: &OsStr) -> bool {
    let extension = Path::new(plugin).extension().unwrap_or_default().to_ascii_lowercase();
    plugin.as_encoded_bytes().contains(&b'/')
        || ["so", "dylib", "dll", "json", "whl"].iter().any(|known| extension == *known)
}

/// Returns whether `Client::auto` would pass over a plugin. Where only the plugin can tell, it is tried in a child.
fn is_passed_over(source: &PluginSource) -> bool {
    let fails = || matches!(Trial::new(source).run(), Ok(Outcome::Failed(error)) if source.is_for_other_machine(&error));
    source.has_hardware().map_or_else(fails, |is_here| !is_here)
}

impl Selection {
    /// The plugins that were asked for, or else one for each platform that is found.
    pub fn choices(&self) -> Result<Vec<Choice>> {
        let mut requested = self.plugins.clone();
        if requested.is_empty() {
            requested = match self.topology {
                Some(_) => vec!["tpu".into()],
                None => PluginSource::requested_names()?.into_iter().map(OsString::from).collect(),
            };
        }
        if !requested.is_empty() {
            return requested.iter().map(|plugin| self.choose(plugin)).collect();
        }
        if self.install {
            self.choose("cpu".as_ref())?;
        }
        Ok(match PluginSource::preferred() {
            Ok(all) => all
                .into_iter()
                .map(|source| self.choice(source.name().to_owned(), Ok(source), false))
                .collect(),
            Err(error) => vec![self.choice("cpu".into(), Err(error), false)],
        })
    }

    /// The plugins that `--plugin` names, or else the one that a program would get by default.
    pub fn named_or_best(&self) -> Result<Vec<Choice>> {
        let mut choices = self.choices()?;
        if self.plugins.is_empty() {
            // As in `Client::auto`, the last is taken if all the others are passed over.
            let last = choices.len() - 1;
            let usable =
                |choice: &Choice| choice.requested || !choice.source.as_ref().is_ok_and(is_passed_over);
            choices = vec![choices.swap_remove(choices[..last].iter().position(usable).unwrap_or(last))];
        }
        Ok(choices)
    }

    fn choose(&self, plugin: &OsStr) -> Result<Choice> {
        if is_path(plugin) {
            // SAFETY: the user named the file, and it is only ever loaded in a child process.
            let source = unsafe { PluginSource::from_path(plugin) };
            return Ok(self.choice(source.name().to_owned(), Ok(source), true));
        }
        let name = plugin.to_string_lossy().trim().to_lowercase();
        let mut source = PluginSource::find(&name);
        let to_install = match &source {
            Err(error) if error.kind() == ErrorKind::NotFound => Some(name.clone()),
            // Does nothing unless it is damaged.
            Ok(found) if found.origin() == pjrt::Origin::Installed => {
                found.version().map(|version| format!("{}@{version}", found.name()))
            }
            _ => None,
        };
        if let Some(plugin) = to_install.filter(|_| self.install) {
            source = Ok(install::with_progress(&plugin, &pjrt::install::Installer::new(&plugin)?)?.source);
        }
        Ok(self.choice(name.split('@').next().unwrap_or_default().to_owned(), source, true))
    }

    fn choice(&self, name: String, source: pjrt::Result<PluginSource>, requested: bool) -> Choice {
        Choice {
            name,
            source: source.map(|source| source.wait_if_busy(self.wait.unwrap_or_default())),
            requested,
        }
    }

    /// The options for one plugin. When several may be in use, an option that belongs to one
    /// official platform is kept from the others.
    pub fn options_for(&self, source: &PluginSource) -> Options {
        let shared = self.plugins.len() != 1 && ["cpu", "tpu", "cuda"].contains(&source.name());
        let all = self.options.iter().cloned().flatten();
        all.filter(|(name, _)| !shared || pjrt::Options::is_known_for(name, source.name()) != Some(false))
            .collect()
    }
}
