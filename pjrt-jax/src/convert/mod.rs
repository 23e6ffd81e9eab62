//! What only JAX can do to an export.

mod cache;
mod python;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use pjrt::{Client, Plugin, Result, Topology};
use serde_json::json;

use crate::{Export, invalid};

/// Runs the user's own JAX to fit an export to one plugin: it gives symbolic dimensions their sizes, leaves out the
/// other platforms, and writes the plugin's version of StableHLO. The result is an ordinary export.
///
/// Results are cached in `PJRT_HOME`, so each conversion needs Python once.
///
/// ```no_run
/// use pjrt_jax::{Converter, Export, Model};
///
/// let (client, export) = (pjrt::Client::cpu()?, Export::open("any_batch.jax")?);
/// let converter = Converter::new(&client);
/// let mut model = Model::new(&client, &converter.convert(&export, &[("b", 1)])?)?;
/// model.add_size(&converter.convert(&export, &[("b", 32)])?)?;
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "call `convert`"]
pub struct Converter {
    platform: String,
    stablehlo_version: Option<String>,
    python: Option<PathBuf>,
    timeout: Duration,
    cache: Cache,
}

#[derive(Clone, Debug)]
enum Cache {
    InHome,
    In(PathBuf),
    None,
}

impl Converter {
    /// Makes a converter for this client's platform and plugin.
    pub fn new(client: &Client) -> Self {
        Self::for_plugin(client.plugin(), client.platform_name())
    }

    /// Makes a converter for hardware that need not be here.
    pub fn for_topology(topology: &Topology) -> Self {
        Self::for_plugin(topology.plugin(), topology.platform_name())
    }

    fn for_plugin(plugin: &Plugin, platform: &str) -> Self {
        let version =
            plugin.attributes().ok().and_then(|all| all.get("stablehlo_current_version")?.as_ints());
        Self {
            platform: platform.into(),
            stablehlo_version: version
                .map(|parts| parts.iter().map(i64::to_string).collect::<Vec<_>>().join(".")),
            python: None,
            timeout: Duration::from_secs(600),
            cache: Cache::InHome,
        }
    }

    /// Uses this interpreter, or this environment's. The default is that of the active virtual or conda environment,
    /// or else `python3` on the `PATH`. It needs `flatbuffers`, and a JAX at least as new as the export's.
    pub fn python(self, program: impl Into<PathBuf>) -> Self {
        Self { python: Some(program.into()), ..self }
    }

    /// Sets how long Python may run before it is killed. The default is ten minutes.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Caches results in this folder instead of the [default one](Self::default_cache_folder).
    pub fn cache_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Cache::In(folder.into()), ..self }
    }

    /// Returns the folder of the cached conversions, which is in `PJRT_HOME` unless [that is read-only](pjrt::cache_folder).
    pub fn default_cache_folder() -> Result<PathBuf> {
        pjrt::cache_folder("converted")
    }

    /// Turns off the cache of converted exports.
    pub fn without_cache(self) -> Self {
        Self { cache: Cache::None, ..self }
    }

    /// Converts an export, given a size for each of its [symbolic dimensions](Export::symbolic_dims).
    /// It blocks for some seconds, unless the result is cached.
    ///
    /// # Errors
    ///
    /// Without Python or JAX it is [`ErrorKind::NotFound`](pjrt::ErrorKind::NotFound), and the message has the
    /// command to run elsewhere. If JAX refuses the export or the sizes, the message is JAX's.
    pub fn convert(&self, export: &Export, dims: &[(&str, usize)]) -> Result<Export> {
        let convert = || {
            // It is part of the cache's key, so its keys are sorted, whichever features serde_json has.
            let request = json!({
                "custom_nodes": export.0.custom_nodes,
                "dims": self.check_dims(export, dims)?,
                "platform_index": export.platform_index(&self.platform)?,
                "stablehlo_version": self.stablehlo_version,
            });
            let request = request.to_string();
            let folder = match &self.cache {
                Cache::InHome => Self::default_cache_folder().ok(),
                Cache::In(folder) => Some(folder.clone()),
                Cache::None => None,
            };
            let key = [request.as_bytes(), export.as_bytes()];
            let entry = folder.map(|folder| cache::Entry::new(&folder, key));
            if let Some(cached) = entry.as_ref().and_then(cache::Entry::read) {
                return Export::from_bytes(cached);
            }
            let elsewhere = self.command_line(export, dims);
            let bytes =
                python::run(self.python.as_deref(), &request, export.as_bytes(), self.timeout, &elsewhere)?;
            let converted = Export::from_bytes(bytes)?;
            entry.inspect(|entry| entry.write(converted.as_bytes()));
            Ok(converted)
        };
        convert()
            .map_err(|error: pjrt::Error| error.context(format!("cannot convert {}", export.described())))
    }

    /// Returns the `pjrt convert` command that does this conversion, quoted for a shell. A size that is not given is `N`.
    pub fn command_line(&self, export: &Export, dims: &[(&str, usize)]) -> String {
        command(export, &self.platform, &dims.iter().copied().collect())
    }

    fn check_dims<'a>(&self, export: &Export, dims: &[(&'a str, usize)]) -> Result<BTreeMap<&'a str, usize>> {
        let (variables, mut sizes) = (export.symbolic_dims(), BTreeMap::new());
        let refuse = |problem: String| {
            let advice =
                format!("Give each of its symbolic dimensions, {variables:?}, one size of 1 or more.");
            Err(invalid(problem).advise(if variables.is_empty() {
                "Give no sizes: its shapes are fixed."
            } else {
                &advice
            }))
        };
        for (name, size) in dims {
            if !variables.iter().any(|variable| variable == name) {
                return refuse(format!("it has no symbolic dimension {name:?}"));
            }
            if !(1..=i32::MAX as usize).contains(size) {
                return refuse(format!("{name:?} cannot be {size}"));
            }
            if let Some(other) = sizes.insert(*name, *size).filter(|other| other != size) {
                return refuse(format!("{name:?} is given as both {other} and {size}"));
            }
        }
        match variables.iter().find(|variable| !sizes.contains_key(variable.as_str())) {
            Some(missing) => refuse(format!("{missing:?} has no size")),
            None => Ok(sizes),
        }
    }
}

pub(crate) fn command(export: &Export, platform: &str, dims: &BTreeMap<&str, usize>) -> String {
    let mut file = export.0.path.clone().unwrap_or_else(|| "FILE.jax".into());
    if file.to_string_lossy().starts_with('-') {
        file = std::path::Path::new(".").join(file);
    }
    let quoted = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    let mut command = format!("pjrt convert {}", quoted(&file.to_string_lossy()));
    for variable in export.symbolic_dims() {
        let size = dims.get(variable.as_str()).map_or_else(|| "N".into(), usize::to_string);
        command += &format!(" --dim {}={size}", quoted(variable));
    }
    let output = file.with_extension("converted.jax");
    command + &format!(" --plugin {} --output {}", quoted(platform), quoted(&output.to_string_lossy()))
}
