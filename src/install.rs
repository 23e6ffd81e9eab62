//! `pjrt install` and `pjrt uninstall`

use std::mem::discriminant;

use anyhow::{Result, ensure};
use pjrt::PluginSource;
use pjrt::install::{Installed, Installer, LibraryInstaller, Progress};
use serde_json::json;

use crate::cli::{Global, InstallArguments};
use crate::{Succeeded, output, plugins};

const LAPACK: &str = "lapack";

fn label(source: &PluginSource) -> String {
    format!("{}@{}", source.name(), source.version().unwrap_or_default())
}

/// Returns what shows progress as a bar on a terminal, and as a line for each step elsewhere.
fn show_progress(plugin: &str) -> impl FnMut(Progress) {
    let bar = output::progress_bar(0, "");
    let mut last_step = None;
    move |progress| {
        let (doing, bytes, total) = match progress {
            Progress::Downloading { bytes, .. } => ("Downloading", bytes, None),
            Progress::Verifying { bytes, total, .. } => ("Verifying", bytes, Some(total)),
            Progress::Unpacking { bytes, total, .. } => ("Unpacking", bytes, Some(total)),
            _ => ("Waiting for another process to install", 0, None),
        };
        if last_step.replace(discriminant(&progress)) != Some(discriminant(&progress)) {
            let template = if total.is_some() {
                "{msg} {wide_bar} {bytes}/{total_bytes}"
            } else {
                "{msg} {spinner} {bytes}"
            };
            bar.set_style(output::bar_style(template));
            bar.set_length(total.unwrap_or(0));
            bar.set_message(output::escape(format!("{doing} {plugin}")));
            if bar.is_hidden() {
                output::note(bar.message());
            }
        }
        bar.set_position(bytes);
    }
}

pub fn with_progress(plugin: &str, installer: &Installer) -> Result<Installed> {
    let installed = installer.install_with_progress(show_progress(plugin))?;
    if !installed.pinned && !installed.already_present {
        output::note(format!(
            "warning: {} has no pinned SHA-256, so its wheel was not verified",
            label(&installed.source)
        ));
    }
    Ok(installed)
}

/// Returns LAPACK's installer, if that is what the user named.
fn lapack(named: &str) -> Result<Option<LibraryInstaller>> {
    let named = named.trim().to_lowercase();
    let (LAPACK, version) = named.split_once('@').unwrap_or((&named, "")) else { return Ok(None) };
    let installer = pjrt_jax::lapack_installer()?;
    ensure!(
        ["", installer.version()].contains(&version),
        "only version {} of LAPACK can be installed\nLeave the version out.",
        installer.version()
    );
    Ok(Some(installer))
}

fn install_lapack(global: &Global, installer: LibraryInstaller, arguments: &InstallArguments) -> Result<()> {
    let installer = arguments.from.iter().fold(installer.repair(), LibraryInstaller::wheel);
    let (path, already_present) = match installer.verify() {
        Err(_) if !arguments.verify => (installer.install_with_progress(show_progress(LAPACK))?, false),
        verified => (verified?, true),
    };
    let version = installer.version();
    let path = path.display().to_string();
    if global.json {
        output::json(
            &json!({"name": LAPACK, "version": version, "path": path, "already_present": already_present, "pinned": true}),
        )
    } else {
        output::text(format!("{LAPACK}@{version} {}: {path}", state(arguments, already_present)))
    }
}

fn state(arguments: &InstallArguments, already_present: bool) -> &'static str {
    match (arguments.verify, already_present) {
        (true, _) => "is intact",
        (_, true) => "is already installed",
        _ => "is installed",
    }
}

pub fn install(global: &Global, arguments: &InstallArguments) -> Result<Succeeded> {
    if let Some(installer) = lapack(&arguments.plugin)? {
        return install_lapack(global, installer, arguments).map(|()| true);
    }
    let installer = arguments.from.iter().fold(Installer::new(&arguments.plugin)?.repair(), Installer::wheel);
    let Installed { source, already_present, pinned, .. } = match arguments.verify {
        true => installer.verify()?,
        false => with_progress(&arguments.plugin, &installer)?,
    };
    if let Some(other) =
        PluginSource::find(source.name()).ok().filter(|other| other.origin() != source.origin())
    {
        output::note(format!(
            "note: plain `{}` still means {}, from {}",
            source.name(),
            other.path().display(),
            other.origin()
        ));
    }
    if global.json {
        let mut entry = plugins::describe(&source);
        (entry["already_present"], entry["pinned"]) = (already_present.into(), pinned.into());
        output::json(&entry)?;
    } else {
        output::text(format!(
            "{} {}: {}",
            label(&source),
            state(arguments, already_present),
            source.path().display()
        ))?;
    }
    Ok(true)
}

pub fn uninstall(global: &Global, plugin: &str) -> Result<Succeeded> {
    if let Some(installer) = lapack(plugin)? {
        installer.uninstall()?;
        return match global.json {
            true => output::json(&json!({"removed": [{"name": LAPACK, "version": installer.version()}]})),
            false => output::text(format!("{LAPACK}@{} is removed", installer.version())),
        }
        .map(|()| true);
    }
    let removed = Installer::new(plugin)?.uninstall()?;
    if global.json {
        output::json(&json!({"removed": removed.iter().map(plugins::describe).collect::<Vec<_>>()}))?;
    } else {
        removed.iter().try_for_each(|source| output::text(format!("{} is removed", label(source))))?;
    }
    Ok(true)
}
