//! Named arrays that are bound to a function's arguments together.

mod matching;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::BufReader;
use std::path::{Component, Path};

use pjrt::safetensors::TensorFile;
use pjrt::{Buffer, Error, ErrorKind, Result, Shape};

use crate::{Export, Input, invalid};

const INDEX: &str = "model.safetensors.index.json";
const SINGLE_FILE: &str = "model.safetensors";

/// Named arrays for [`Model::bind_weights`](crate::Model::bind_weights). Files are read only as they are bound.
///
/// Names match [paths](crate::Leaf::path) with `.` and `/` taken for the same. Either they all start with the name
/// of one of the function's arguments, as `params.layers.0.w` does, or they are all inside one argument, as
/// `layers.0.w` is. An argument that gets any weight must get all that the function uses.
#[derive(Debug, Default)]
#[must_use = "give it to Model::bind_weights"]
pub struct Weights {
    arrays: BTreeMap<String, (Shape, Input<'static>)>,
    allows_extra: bool,
}

impl Weights {
    /// Makes an empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens a safetensors file, the `.json` index of a set of them, or a folder with `model.safetensors.index.json`
    /// or `model.safetensors`.
    ///
    /// Only the headers are read until the weights are bound.
    ///
    /// # Errors
    ///
    /// A missing file is [`ErrorKind::NotFound`], and one that is cut short or malformed is [`ErrorKind::Damaged`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            return Self::open(
                Some(path.join(INDEX)).filter(|index| index.exists()).unwrap_or(path.join(SINGLE_FILE)),
            );
        }
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            return Self::open_index(path);
        }
        Ok(Self::from(&TensorFile::open(path)?))
    }

    fn open_index(path: &Path) -> Result<Self> {
        let refuse = |problem: String| {
            Error::new(
                ErrorKind::Damaged,
                format!("{} is not an index of safetensors files: {problem}", path.display()),
            )
            .advise(format!(
                "Give the model's {INDEX}, whose weight_map names a file beside it for each tensor."
            ))
        };
        let mut reader = BufReader::new(File::open(path).map_err(|cause| Error::io("read", path, cause))?);
        // Some editors start a file with a byte order mark.
        if std::io::BufRead::fill_buf(&mut reader).is_ok_and(|start| start.starts_with("\u{feff}".as_bytes()))
        {
            std::io::BufRead::consume(&mut reader, 3);
        }
        let mut index: serde_json::Value =
            serde_json::from_reader(reader).map_err(|cause| refuse(cause.to_string()))?;
        let map = index.get_mut("weight_map").ok_or_else(|| refuse("it has no weight_map".into()))?.take();
        let map: BTreeMap<String, String> =
            serde_json::from_value(map).map_err(|cause| refuse(cause.to_string()))?;
        let mut files = BTreeMap::new();
        for name in map.values().collect::<BTreeSet<_>>() {
            if !Path::new(name)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return Err(refuse(format!("{name:?} is outside its folder")));
            }
            files.insert(name, TensorFile::open(path.with_file_name(name))?);
        }
        let mut weights = Self::new();
        for (name, file) in &map {
            let tensor = files[file].tensor(name)?.clone();
            weights.arrays.insert(name.clone(), (tensor.shape().clone(), tensor.into()));
        }
        Ok(weights)
    }

    /// Adds an array that is on a device already. A name that is taken is [`ErrorKind::AlreadyExists`].
    pub fn insert(&mut self, name: impl Into<String>, buffer: Buffer) -> Result<()> {
        self.add(name.into(), (buffer.shape().clone(), buffer.into()))
    }

    /// Adds the weights of another set. A name that both have is [`ErrorKind::AlreadyExists`].
    pub fn merge(mut self, other: Self) -> Result<Self> {
        self.allows_extra |= other.allows_extra;
        other.arrays.into_iter().try_for_each(|(name, array)| self.add(name, array)).map(|()| self)
    }

    /// Gives each array a new name, or leaves it out for `None`. A repeated name is [`ErrorKind::AlreadyExists`].
    ///
    /// ```no_run
    /// let weights = pjrt_jax::Weights::open("model.safetensors")?;
    /// let weights = weights.rename(|name| name.strip_prefix("transformer.").map(String::from))?;
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    pub fn rename(mut self, mut new_name: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        for (name, array) in std::mem::take(&mut self.arrays) {
            new_name(&name).map(|name| self.add(name, array)).transpose()?;
        }
        Ok(self)
    }

    /// Allows weights that the function does not take, such as the head of another task in a checkpoint.
    pub fn allow_extra(self) -> Self {
        Self { allows_extra: true, ..self }
    }

    /// Matches the weights with an export's parameters, without a client, and fails as binding them would.
    ///
    /// Returns the index of each parameter that would be bound, with the shape of its weight. An unused one may have none.
    pub fn check(&self, export: &Export) -> Result<BTreeMap<usize, Option<Shape>>> {
        let shape =
            |(index, name): (usize, Option<String>)| (index, name.map(|name| self.arrays[&name].0.clone()));
        Ok(matching::assign(self, &[export])?.into_iter().map(shape).collect())
    }

    /// Returns the value of each parameter that it binds. An unused one may have none.
    pub(crate) fn assign(mut self, sizes: &[&Export]) -> Result<Vec<(usize, Option<Input<'static>>)>> {
        let names = matching::assign(&self, sizes)?;
        Ok(names
            .into_iter()
            .map(|(index, name)| (index, name.and_then(|name| Some(self.arrays.remove(&name)?.1))))
            .collect())
    }

    fn add(&mut self, name: String, array: (Shape, Input<'static>)) -> Result<()> {
        if self.arrays.contains_key(&name) {
            let error =
                invalid(format!("{name:?}")).explain(ErrorKind::AlreadyExists, "two weights have one name");
            return Err(error.advise("Give each set of weights the name of its own argument."));
        }
        self.arrays.insert(name, array);
        Ok(())
    }
}

/// For a file that is [mapped](TensorFile::map), or open already.
impl From<&TensorFile> for Weights {
    fn from(file: &TensorFile) -> Self {
        let entry = |tensor: &pjrt::safetensors::Tensor| {
            (tensor.name().into(), (tensor.shape().clone(), tensor.clone().into()))
        };
        Self { arrays: file.tensors().iter().map(entry).collect(), allows_extra: false }
    }
}
