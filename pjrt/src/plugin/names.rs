//! The names of plugins: as users type them, and as makers spell their files.

use std::path::Path;

use crate::{Error, Result};

const MAX_BYTES: usize = 64;

/// `NAME` or `NAME@VERSION`. Both parts are safe as a file name and as an argument to pip.
#[derive(Debug, PartialEq, Clone)]
pub(crate) struct Spec {
    pub name: String,
    pub version: Option<String>,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let (name, version) =
            lower.split_once('@').map_or((&*lower, None), |(name, version)| (name, Some(version)));
        if is_word(name) && version.is_none_or(is_version) {
            return Ok(Self { name: name.to_owned(), version: version.map(str::to_owned) });
        }
        let start: String = text.chars().take(200).collect();
        Err(Error::invalid(format!("{start:?} is not the name of a plugin")).advise(
            match text.contains('/') {
                true => "Give a name such as cpu. To load a file in Rust, use the unsafe Plugin::from_path.",
                false => "Write NAME or NAME@VERSION, as in cpu or tpu@0.0.19.",
            },
        ))
    }

    pub fn matches(&self, name: &str, version: Option<&str>) -> bool {
        let same_name = self.name == name || (self.name == "gpu" && ["cuda", "rocm"].contains(&name));
        same_name && self.version.as_deref().is_none_or(|wanted| Some(wanted) == version)
    }
}

impl std::fmt::Display for Spec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, "@{version}"))
    }
}

pub(crate) fn is_word(text: &str) -> bool {
    text.len() <= MAX_BYTES
        && text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_alphanumeric() || "_-.+".contains(c))
}

pub(crate) fn is_version(text: &str) -> bool {
    is_word(text) && text.is_ascii() && text.starts_with(|c: char| c.is_ascii_digit())
}

/// Orders 0.0.9 before 0.0.19.
pub(super) fn version_key(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
}

pub(super) fn library_stem(path: &Path) -> Option<String> {
    let name = super::file_name(path).to_lowercase();
    name.strip_suffix(".so").or_else(|| name.strip_suffix(".dylib")).map(str::to_owned)
}

/// The name under which a package of `jax_plugins` registers its plugin, if its `__init__.py` has that as a plain string.
pub(super) fn from_package(package: &Path) -> Option<String> {
    let script = Some(package.join("__init__.py")).filter(|script| script.is_file())?;
    let source = crate::program::read_file(&script, 1 << 20).ok()?;
    let source = String::from_utf8_lossy(&source);
    let outside_docstrings: String = source.split("\"\"\"").step_by(2).collect();
    let code: String = outside_docstrings
        .lines()
        .filter_map(|line| line.split('#').next())
        .flat_map(str::split_whitespace)
        .collect();
    let names = code.split("register_plugin(").skip(1).filter_map(|arguments| {
        let by_keyword = arguments.split_once("plugin_name=").filter(|(before, _)| !before.contains(')'));
        let quoted = by_keyword.map_or(arguments, |(_, value)| value).strip_prefix(['"', '\''])?;
        quoted.split_once(['"', '\'']).filter(|(_, rest)| rest.starts_with([',', ')']))
    });
    names.map(|(name, _)| name.to_lowercase()).find(|name| is_word(name))
}

/// The platform that a file's name stands for, if it follows one of the makers' patterns.
pub(super) fn from_file(path: &Path) -> Option<String> {
    const EXCEPTIONS: [(&str, &str); 3] = [("libtpu", "tpu"), ("libtt", "tt"), ("xla_gpu_pjrt", "cuda")];
    const PATTERNS: [(&str, &str); 6] = [
        ("pjrt_c_api_", "_plugin"),
        ("pjrt_plugin_", ""),
        ("pjrt-plugin-", ""),
        ("pjrt_", ""),
        ("xla_", "_pjrt"),
        ("xla_", "_plugin"),
    ];
    let stem = library_stem(path)?;
    if let Some((_, name)) = EXCEPTIONS.iter().find(|(known, _)| *known == stem) {
        return Some((*name).into());
    }
    let stem = stem.strip_prefix("lib").unwrap_or(&stem);
    let name =
        PATTERNS.iter().find_map(|(prefix, suffix)| stem.strip_prefix(prefix)?.strip_suffix(suffix))?;
    // gopjrt puts the version after the platform: pjrt_c_api_cpu_v0.83.1_plugin.so.
    let name =
        name.split_once("_v").filter(|(_, version)| is_version(version)).map_or(name, |(name, _)| name);
    is_word(name).then(|| name.to_owned())
}
