//! The search for plugins. docs/plugins.md documents its order.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::load::reading_environment;
use super::names::{self, Spec};
use super::{Origin, PluginSource, entries, file_name, home, python, tpu, try_entries};
use crate::error::near_miss;
use crate::{Error, ErrorKind, Result};

const PYTHON_ENVIRONMENTS: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];

fn variable(name: impl ToString) -> Option<OsString> {
    std::env::var_os(name.to_string()).filter(|value| !value.as_bytes().trim_ascii().is_empty())
}

/// Lists the folders of a search, and keeps the first failure.
#[derive(Default)]
struct Folders {
    /// One that this user may not read. It matters only if the search finds nothing.
    forbidden: Option<Error>,
    /// Any other, such as a lack of descriptors. A search that went on could choose another plugin than usual.
    fatal: Option<Error>,
}

impl Folders {
    fn entries(&mut self, folder: &Path) -> Vec<PathBuf> {
        try_entries(folder).unwrap_or_else(|error| {
            let is_passing = matches!(error.os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
            let slot = if is_passing { &mut self.fatal } else { &mut self.forbidden };
            slot.get_or_insert(error.context("the search for plugins is incomplete"));
            Vec::new()
        })
    }
}

/// Returns the plugins, and the error of a place that could have held more.
fn search() -> Result<(Vec<PluginSource>, Option<Error>)> {
    let (mut sources, mut folders) = (Vec::new(), Folders::default());
    for (name, path) in named_paths(&variable(Origin::NamesAndLibraryPaths).unwrap_or_default())? {
        sources.push(PluginSource::configured(&name, path, Origin::NamesAndLibraryPaths));
    }
    if let Some(path) = variable(Origin::TpuLibraryPath) {
        sources.push(PluginSource::new("tpu", path.as_ref(), Origin::TpuLibraryPath));
    }
    for path in search_folders(&variable(Origin::PluginLibraryPath).unwrap_or_default()) {
        // TensorFlow puts a file in this variable, where other clients put folders.
        let files = if path.is_file() { vec![path.clone()] } else { folders.entries(&path) };
        let named = |file: &PathBuf| {
            Some(PluginSource::new(&names::from_file(file)?, file, Origin::PluginLibraryPath))
        };
        sources.extend(files.iter().filter_map(named));
        sources.extend(packages(&path, Origin::PluginLibraryPath, &mut folders));
    }
    if let Ok(home) = home::folder() {
        sources.extend(home::installed(&folders.entries(&home::plugins_folder(&home))));
    }
    for folder in site_packages_with(&mut folders) {
        sources.extend(packages(&folder, Origin::SitePackages, &mut folders));
    }
    folders.fatal.map_or(Ok((sources, folders.forbidden)), Err)
}

pub(super) fn all() -> Result<Vec<PluginSource>> {
    match reading_environment(search)? {
        (sources, Some(unreadable)) if sources.is_empty() => Err(unreadable),
        (sources, _) => Ok(sources),
    }
}

pub(super) fn find(spec: &Spec) -> Result<PluginSource> {
    let (sources, unreadable) = reading_environment(search)?;
    let found = sources.iter().find(|source| spec.matches(source.name(), source.version()));
    found.cloned().ok_or_else(|| unreadable.unwrap_or_else(|| not_found(Some(spec), &sources)))
}

pub(super) fn preferred() -> Result<Vec<PluginSource>> {
    let requested = requested_platforms()?;
    if !requested.is_empty() {
        return requested.iter().map(|name| PluginSource::find(name)).collect();
    }
    let mut sources: Vec<PluginSource> = Vec::new();
    for source in PluginSource::all()? {
        if sources.iter().all(|earlier| earlier.name() != source.name()) {
            sources.push(source);
        }
    }
    sources.sort_by_key(|source| match source.name() {
        "cuda" => 0,
        "tpu" => 2,
        "cpu" => 3,
        _ => 1,
    });
    if sources.is_empty() { Err(not_found(None, &[])) } else { Ok(sources) }
}

/// The platforms that `JAX_PLATFORMS`, or else `PJRT_DEVICE`, asks for, in order.
pub fn requested_platforms() -> Result<Vec<String>> {
    let list = reading_environment(|| Ok(variable("JAX_PLATFORMS").or_else(|| variable("PJRT_DEVICE"))))?;
    let list = list.unwrap_or_default().to_string_lossy().to_lowercase();
    Ok(list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
}

/// Parses `name:path,name:path`. A path may hold colons and spaces, but no comma.
pub(crate) fn named_paths(list: &OsStr) -> Result<Vec<(String, &Path)>> {
    let items =
        list.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty());
    let parse = |item| -> Option<(String, &Path)> {
        let (name, path) = <[u8]>::split_at(item, item.iter().position(|byte| *byte == b':')?);
        let (name, path) = (str::from_utf8(name).ok()?.trim().to_lowercase(), path[1..].trim_ascii());
        (names::is_word(&name) && !path.is_empty()).then(|| (name, Path::new(OsStr::from_bytes(path))))
    };
    let refuse = |item| {
        let item = String::from_utf8_lossy(item);
        Error::invalid(format!("{} has the entry {item:?}, which is not NAME:PATH", Origin::NamesAndLibraryPaths))
            .advise("Write it as in cpu:/opt/cpu.so,tpu:/opt/tpu.json. A path with a comma needs a JSON configuration.")
    };
    let mut pairs = items.map(|item| parse(item).ok_or_else(|| refuse(item))).collect::<Result<Vec<_>>>()?;
    // In JAX, the last entry for a name wins.
    pairs.reverse();
    Ok(pairs)
}

/// An empty entry would mean the working directory.
pub(crate) fn search_folders(list: &OsStr) -> Vec<PathBuf> {
    std::env::split_paths(list).filter(|path| !path.as_os_str().is_empty()).collect()
}

pub(super) fn site_packages() -> Vec<PathBuf> {
    site_packages_with(&mut Folders::default())
}

fn site_packages_with(listing: &mut Folders) -> Vec<PathBuf> {
    let prefixes = PYTHON_ENVIRONMENTS.into_iter().filter_map(variable);
    let mut folders: Vec<PathBuf> = prefixes
        .flat_map(|prefix| listing.entries(&Path::new(&prefix).join("lib")))
        .filter(|folder| file_name(folder).starts_with("python"))
        .map(|folder| folder.join("site-packages"))
        .chain(python::site_packages())
        // conda links python3.1 to python3.11.
        .filter_map(|folder| folder.canonicalize().ok())
        .collect();
    let mut seen = HashSet::new();
    folders.retain(|folder| seen.insert(folder.clone()));
    folders
}

/// Returns the folders of Python packages in which plugins are looked for, in order.
///
/// They are those of the active virtual or conda environment, and then those of the interpreter that this library has been loaded into.
pub fn python_package_folders() -> Result<Vec<PathBuf>> {
    reading_environment(|| Ok(site_packages()))
}

/// The plugins among the Python packages in a folder.
fn packages(root: &Path, origin: Origin, folders: &mut Folders) -> Vec<PluginSource> {
    let mut libraries = vec![root.join("libtpu/libtpu.so")];
    libraries.retain(|library| library.is_file());
    for package in
        ["jax_plugins", "xla_plugins"].map(|namespace| folders.entries(&root.join(namespace))).concat()
    {
        let mut files = folders.entries(&package);
        files.retain(|file| names::library_stem(file).is_some());
        let by_pattern = files.iter().position(|file| names::from_file(file).is_some());
        libraries
            .extend(by_pattern.or((files.len() == 1).then_some(0)).map(|index| files.swap_remove(index)));
    }
    let source = |library: &PathBuf| {
        let package = library.parent().map(file_name).unwrap_or_default();
        let of_jax = library.parent().filter(|package| package.starts_with(root.join("jax_plugins")));
        let name = of_jax.and_then(names::from_package).or_else(|| names::from_file(library));
        let name = name.unwrap_or_else(|| package.trim_start_matches("xla_").to_owned());
        PluginSource {
            version: package_version(root, &package, &name),
            ..PluginSource::new(&name, library, origin)
        }
    };
    libraries.iter().map(source).collect()
}

/// Reads the version from a folder name such as `jax_cuda12_pjrt-0.12.1.dist-info`.
fn package_version(root: &Path, package: &str, name: &str) -> Option<String> {
    let known =
        [package, &format!("jax_{}_pjrt", package.trim_start_matches("xla_")), &format!("jax_{name}_plugin")];
    entries(root).iter().find_map(|folder| {
        let folder = file_name(folder);
        let (distribution, version) = folder.strip_suffix(".dist-info")?.split_once('-')?;
        known.contains(&distribution).then(|| version.to_owned())
    })
}

/// Each place of the search, in order, with its present value.
pub fn searched_places() -> Result<Vec<String>> {
    let show = |name: String| match variable(&name) {
        Some(value) => format!("{name} ({})", value.display()),
        None => format!("{name} (not set)"),
    };
    reading_environment(|| {
        let variables = [Origin::NamesAndLibraryPaths, Origin::TpuLibraryPath, Origin::PluginLibraryPath];
        let mut places = variables.map(|origin| show(origin.to_string())).to_vec();
        places.push(match home::folder() {
            Ok(home) => format!("installed plugins ({})", home::plugins_folder(&home).display()),
            Err(_) => show("PJRT_HOME".into()),
        });
        places.extend(PYTHON_ENVIRONMENTS.map(|name| format!("site-packages of {}", show(name.into()))));
        places.extend(
            python::site_packages()
                .iter()
                .filter(|folder| folder.is_dir())
                .map(|folder| format!("this interpreter's {}", folder.display())),
        );
        Ok(places)
    })
}

fn not_found(spec: Option<&Spec>, sources: &[PluginSource]) -> Error {
    let mut message = match spec {
        Some(spec) if spec.name == "tpu" && tpu::chips().is_empty() => {
            format!("no {spec} plugin was found, and this machine has no TPU chips. Looked in:")
        }
        Some(spec) => format!("no {spec} plugin was found. Looked in:"),
        None => "no PJRT plugin was found. Looked in:".to_owned(),
    };
    message.extend(searched_places().iter().flatten().map(|place| format!("\n  {place}")));
    let label = |source: &PluginSource| {
        Spec { name: source.name.clone(), version: source.version.clone() }.to_string()
    };
    if !sources.is_empty() {
        message += &format!("\nFound only: {}", sources.iter().map(label).collect::<Vec<_>>().join(", "));
    }
    let known = sources.iter().map(PluginSource::name).chain(home::DEFAULT_VERSIONS.map(|(name, _)| name));
    let advice = match spec {
        None => "Install one with `pjrt install cpu` (or tpu, or cuda).".to_owned(),
        Some(spec) if spec.name == "gpu" => "Install one with `pjrt install cuda`.".to_owned(),
        Some(spec) if spec.name == "libtpu" => "Did you mean tpu?".to_owned(),
        Some(spec) if home::default_version(&spec.name).is_some() => {
            format!("Install it with `pjrt install {spec}`.")
        }
        Some(Spec { name, .. }) => match near_miss(name, known).filter(|meant| meant != name) {
            Some(meant) => format!("Did you mean {meant}?"),
            None => format!(
                "Register it with {}={name}:PATH, or get an official one with `pjrt install cpu` (or tpu, or cuda).",
                Origin::NamesAndLibraryPaths
            ),
        },
    };
    Error::new(ErrorKind::NotFound, message).advise(advice)
}
