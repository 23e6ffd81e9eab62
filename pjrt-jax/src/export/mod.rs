//! A function that `jax.export` has saved.

mod leaf;
mod read;
mod schema;
mod tree;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use leaf::Leaf;
use pjrt::{
    Client, CompileOptions, Compiled, Error, ErrorKind, Executable, Program, Result, Shape, Topology,
};

use crate::{convert, invalid, kernels};

/// The limit of FlatBuffers.
const MAX_BYTES: u64 = 2 << 30;

/// A function as `Exported.serialize()` saved it: its module, and the trees of its arguments and results.
///
/// Clones are cheap. The file has no checksum, so its structure is verified but a changed constant is not noticed.
#[derive(Clone)]
pub struct Export(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    pub bytes: Vec<u8>,
    pub path: Option<PathBuf>,
    module: Range<usize>,
    name: String,
    pub parameters: Leaves,
    pub results: Leaves,
    variables: Vec<String>,
    platforms: Vec<String>,
    /// Whether the export was saved with `DisabledSafetyCheck.platform()`.
    runs_anywhere: bool,
    devices: usize,
    /// The number of ordered effects. Each has a token before the module's arrays, both in and out.
    pub tokens: usize,
    pub custom_nodes: Vec<String>,
    targets: Vec<String>,
}

/// The leaves of a tree, in order and by path.
pub(crate) struct Leaves {
    all: Vec<Leaf>,
    /// `None` for a path that several share, as `{"a/b": x, "a": {"b": y}}` makes them.
    by_path: HashMap<String, Option<usize>>,
}

impl Leaves {
    fn new(all: Vec<Leaf>) -> Self {
        let mut by_path = HashMap::new();
        for (index, leaf) in all.iter().enumerate() {
            by_path.entry(leaf.path.clone()).and_modify(|only| *only = None).or_insert(Some(index));
        }
        Self { all, by_path }
    }

    /// `noun` is what the leaves are to `function`.
    pub fn find(&self, path: &str, function: &str, noun: &str) -> Result<usize> {
        match self.by_path.get(path) {
            Some(Some(index)) => Ok(*index),
            Some(None) => Err(invalid(format!("{function:?} has more than one {noun} at {path:?}"))
                .advise("Go by position.")),
            None => {
                let message = format!("{function:?} has no {noun} {path:.200?}");
                Err(Error::new(ErrorKind::NotFound, message).advise(format!("It has {}.", list(&self.all))))
            }
        }
    }
}

/// Lists the first and the last paths, since inputs often follow many weights.
pub(crate) fn list<'a>(leaves: impl IntoIterator<Item = &'a Leaf>) -> String {
    const AT_EACH_END: usize = 6;
    let mut paths: Vec<String> = leaves.into_iter().map(|leaf| format!("{:.200?}", leaf.path)).collect();
    if paths.len() > 2 * AT_EACH_END + 1 {
        let between = AT_EACH_END..paths.len() - AT_EACH_END;
        paths.splice(between.clone(), [format!("{} more", between.len())]);
    }
    if paths.is_empty() { "none".into() } else { paths.join(", ") }
}

impl Export {
    /// Reads an export from a file of up to 2 GiB.
    ///
    /// # Errors
    ///
    /// A file of another format is [`ErrorKind::InvalidArgument`], one that is cut short or malformed is
    /// [`ErrorKind::Damaged`], and one of a version that cannot be read is [`ErrorKind::Incompatible`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let mut read = || {
            let file = File::open(path)?;
            // A file of another format, however large, is refused by its first bytes.
            (&file).take(16).read_to_end(&mut bytes)?;
            if Self::is_export(&bytes) {
                bytes.try_reserve_exact(file.metadata()?.len().min(MAX_BYTES) as usize)?;
                file.take(MAX_BYTES).read_to_end(&mut bytes)?;
            }
            Ok(())
        };
        read().map_err(|cause| Error::io("read", path, cause))?;
        Self::from_file_bytes(path, bytes)
    }

    /// Reads the bytes that `Exported.serialize()` returned. It fails as [`open`](Self::open) does.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let contents =
            read::contents(bytes.into(), None).map_err(|error| error.context("cannot open the export"));
        contents.map(Arc::new).map(Self)
    }

    /// Reads the bytes of a file that the caller has read, such as a pipe. Messages name the path.
    pub fn from_file_bytes(path: impl AsRef<Path>, bytes: Vec<u8>) -> Result<Self> {
        let contents = read::contents(bytes, Some(path.as_ref().into()));
        contents
            .map(Arc::new)
            .map(Self)
            .map_err(|error| error.context(format!("cannot open {}", path.as_ref().display())))
    }

    /// Returns whether `bytes` start like an export, and not like a program, an array or a file of weights.
    pub fn is_export(bytes: &[u8]) -> bool {
        // The format has no signature. It starts with the offset of its root table, which is small and aligned.
        match bytes {
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => false,
            [low, 0..4, 0, 0, ..] => low % 4 == 0 && bytes[..2] != [0, 0],
            _ => false,
        }
    }

    /// Returns the bytes of the file.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// Returns the name of the Python function.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns the arrays that the function takes, as `jax.tree.leaves((args, kwargs))` orders them: dicts and
    /// keyword arguments are sorted by key.
    pub fn parameters(&self) -> &[Leaf] {
        &self.0.parameters.all
    }

    /// Returns the arrays that the function returns, in the order of `jax.tree.leaves`.
    pub fn results(&self) -> &[Leaf] {
        &self.0.results.all
    }

    /// Returns the index in [`parameters`](Self::parameters) of the one at this [path](Leaf::path).
    pub fn parameter_index(&self, path: &str) -> Result<usize> {
        self.0.parameters.find(path, self.name(), "argument")
    }

    /// Returns the platforms that the function was exported for, such as `cpu` and `cuda`.
    pub fn platforms(&self) -> &[String] {
        &self.0.platforms
    }

    /// Returns the number of devices that the export runs on.
    pub fn device_count(&self) -> usize {
        self.0.devices
    }

    /// Returns the variables of the export's symbolic dimensions, sorted.
    ///
    /// A [`Converter`](crate::Converter) gives them sizes.
    pub fn symbolic_dims(&self) -> &[String] {
        &self.0.variables
    }

    /// Adds to `dims` the sizes of symbolic dimensions that follow from the shapes of some parameters, which are
    /// given by index. Shapes that do not fit are left for the call to refuse.
    pub fn solve_dims(&self, shapes: &[(usize, Shape)], dims: &mut BTreeMap<String, usize>) {
        loop {
            let before = dims.len();
            for (index, shape) in shapes {
                self.parameters().get(*index).inspect(|leaf| leaf.solve(shape, dims));
            }
            if dims.len() == before {
                return;
            }
        }
    }

    /// Returns the bare module. Its parameters are the platform's index if there are several platforms, a token for
    /// each ordered effect, and then the [used](Leaf::is_used) arguments.
    pub fn program(&self) -> Program<'_> {
        self.0.bytes[self.0.module.clone()].into()
    }

    /// Compiles the [bare module](Self::program) for hardware that need not be here.
    pub fn compile_for(&self, topology: &Topology, options: &CompileOptions) -> Result<Compiled> {
        let compile = || {
            self.check_is_runnable(topology.platform_name())?;
            topology
                .compile(self.program(), options)
                .map_err(|error| self.explain(error, topology.platform_name()))
        };
        compile().map_err(|error| error.context(format!("cannot compile {}", self.described())))
    }

    pub(crate) fn compile(&self, client: &Client, options: &CompileOptions) -> Result<Executable> {
        let compile = || {
            self.check_is_runnable(client.platform_name())?;
            kernels::prepare(client, &self.0.targets)?;
            if self.platforms().len() > 1 {
                kernels::register_other_platforms(client, &self.0.targets)?;
            }
            client
                .compile_with(self.program(), options)
                .map_err(|error| self.explain(error, client.platform_name()))
        };
        compile().map_err(|error| error.context(format!("cannot compile {}", self.described())))
    }

    pub(crate) fn described(&self) -> String {
        self.0.path.as_ref().map_or_else(|| format!("{:?}", self.name()), |path| path.display().to_string())
    }

    /// Returns the number that selects this platform's branches in the module.
    pub(crate) fn platform_index(&self, platform: &str) -> Result<usize> {
        let found = self.platforms().iter().position(|own| own == platform);
        found.or(self.0.runs_anywhere.then_some(0)).ok_or_else(|| {
            let message =
                format!("it was exported for {:?}, and the plugin is for {platform:?}", self.platforms());
            Error::new(ErrorKind::Incompatible, message).advise(format!(
                "Use that platform's plugin, or give jax.export.export platforms=[{platform:?}]."
            ))
        })
    }

    fn check_is_runnable(&self, platform: &str) -> Result<()> {
        self.platform_index(platform)?;
        if self.symbolic_dims().is_empty() {
            return Ok(());
        }
        let message = format!(
            "it has the symbolic dimensions {:?}, and plugins compile only fixed sizes",
            self.symbolic_dims()
        );
        Err(Error::new(ErrorKind::Unsupported, message).advise(self.advice_to_convert(platform)))
    }

    fn advice_to_convert(&self, platform: &str) -> String {
        format!("Run `{}` where JAX is installed.", convert::command(self, platform, &BTreeMap::new()))
    }

    fn explain(&self, error: Error, platform: &str) -> Error {
        let error = kernels::explain_missing_kernel(error);
        match error.kind() {
            ErrorKind::Incompatible => error.advise(self.advice_to_convert(platform)),
            // The plugin compiles every platform's branches, and may not know another's operations.
            ErrorKind::Plugin if self.platforms().len() > 1 => error
                .advise(format!("To leave out the other platforms: {}", self.advice_to_convert(platform))),
            _ => error,
        }
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = (self.parameters().len(), self.results().len());
        write!(f, "Export({:?}, {} parameters, {} results)", self.name(), counts.0, counts.1)
    }
}
