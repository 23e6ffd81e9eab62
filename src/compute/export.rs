//! Running what `jax.export` saved: its inputs by position or by name, its weights, and its conversion.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use pjrt::supervise::Phase;
use pjrt::{Client, CompileOptions, ElementType, Shape};
use pjrt_jax::{Converter, Export, Leaf, Model, Results, Weights};

use super::{kernels, npy};
use crate::output::count;

#[derive(clap::Args)]
#[command(next_help_heading = "Converting an export")]
pub struct ConvertFlags {
    /// The size of a symbolic dimension; may be repeated
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = dim, value_hint = ValueHint::Other)]
    dims: Vec<(String, usize)>,
    /// Convert with this interpreter's JAX; with no PATH, the active environment's
    #[arg(long, value_name = "PATH", num_args = 0..=1, value_hint = ValueHint::ExecutablePath)]
    python: Option<Option<PathBuf>>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Weights of an export")]
pub struct WeightFlags {
    /// Arguments by name, from safetensors, their index or folder, or .npz; NAME=FILE puts NAME/ before each; may be repeated
    #[arg(long, value_name = "[NAME=]FILE", value_hint = ValueHint::AnyPath)]
    pub weights: Vec<PathBuf>,
    /// Ignore weights that the function does not take
    #[arg(long, requires = "weights")]
    allow_extra_weights: bool,
}

fn dim(text: &str) -> Result<(String, usize), &'static str> {
    let parsed =
        text.split_once('=').and_then(|(name, size)| Some((name.trim().into(), size.trim().parse().ok()?)));
    parsed.ok_or("write a name and a whole number, as in b=8")
}

/// Splits `NAME=FILE`, unless all of it is the name of a file.
pub fn named(argument: &Path) -> (Option<&str>, &Path) {
    let mut parts = argument.as_os_str().as_bytes().splitn(2, |byte| *byte == b'=');
    match (parts.next().and_then(|name| str::from_utf8(name).ok()), parts.next()) {
        (Some(name), Some(file)) if !argument.exists() => (Some(name), Path::new(OsStr::from_bytes(file))),
        _ => (None, argument),
    }
}

impl ConvertFlags {
    pub fn refuse_for(&self, program: &Path) -> Result<()> {
        ensure!(self.dims.is_empty() && self.python.is_none(), not_an_export(program, "--dim and --python"));
        Ok(())
    }

    pub fn convert(
        &self,
        converter: Converter,
        export: &Export,
        shapes: &[(usize, Shape)],
    ) -> Result<Export> {
        Phase::Other("converting the export").begin();
        let dims = self.dims_for(export, shapes);
        let is_unsolved = |variable: &String| dims.iter().all(|(name, _)| name != variable);
        if let Some(variable) =
            export.symbolic_dims().iter().find(|each| !shapes.is_empty() && is_unsolved(each))
        {
            let symbolic = shapes.iter().map(|(index, shape)| (&export.parameters()[*index], shape));
            let describe =
                |(leaf, shape): (&Leaf, &Shape)| format!("\n  {:?} is {shape}, for {leaf}", leaf.path());
            let list: String = symbolic.filter(|(leaf, _)| leaf.shape().is_none()).map(describe).collect();
            bail!(
                "no size of {variable:?} follows from the arrays:{list}\nCheck their shapes, or give --dim."
            );
        }
        let converter = self.python.iter().flatten().fold(converter, Converter::python);
        Ok(converter.convert(export, &borrowed(&dims))?)
    }

    /// Converts if `--python` allows it. Otherwise an export that cannot do without is refused.
    pub fn convert_if_asked(
        &self,
        converter: Converter,
        export: Export,
        shapes: &[(usize, Shape)],
    ) -> Result<Export> {
        if self.python.is_some() {
            return self.convert(converter, &export, shapes);
        }
        let variables = export.symbolic_dims();
        ensure!(
            variables.is_empty(),
            "{:?} has the symbolic dimensions {variables:?}, and only JAX can fix their sizes\nAdd --python, or run `{}` where JAX is installed.",
            export.name(),
            converter.command_line(&export, &borrowed(&self.dims_for(&export, shapes)))
        );
        ensure!(self.dims.is_empty(), "{:?} has no symbolic dimensions\nLeave out --dim.", export.name());
        Ok(export)
    }

    /// Returns the sizes that were given, as they were given, and then those that follow from `shapes`.
    fn dims_for(&self, export: &Export, shapes: &[(usize, Shape)]) -> Vec<(String, usize)> {
        let mut solved: BTreeMap<String, usize> = self.dims.iter().cloned().collect();
        export.solve_dims(shapes, &mut solved);
        self.dims.iter().cloned().chain(solved).collect()
    }
}

fn borrowed(dims: &[(String, usize)]) -> Vec<(&str, usize)> {
    dims.iter().map(|(name, size)| (name.as_str(), *size)).collect()
}

fn not_an_export(program: &Path, flags: &str) -> String {
    format!(
        "{} is not a file that jax.export saved\nLeave out {flags}, or save jax.export.export(jax.jit(f))(*args).serialize(). \
         For a model from ONNX or PyTorch, see docs/onnx-and-pytorch.md.",
        program.display()
    )
}

impl WeightFlags {
    pub fn refuse_for(&self, program: &Path) -> Result<()> {
        ensure!(self.weights.is_empty(), not_an_export(program, "--weights"));
        Ok(())
    }

    fn read(&self, client: &Client, export: &Export) -> Result<Option<Weights>> {
        let mut all = Weights::new();
        for (prefix, path) in self.weights.iter().map(|argument| named(argument)) {
            Phase::Other("reading weights").begin();
            let mut weights =
                if is_archive(path) { read_archive(client, export, path)? } else { Weights::open(path)? };
            if let Some(prefix) = prefix {
                weights = weights.rename(|name| Some(format!("{prefix}/{name}")))?;
            }
            all = all.merge(weights).with_context(|| format!("cannot add {}", path.display()))?;
        }
        Ok((!self.weights.is_empty()).then(|| if self.allow_extra_weights { all.allow_extra() } else { all }))
    }
}

fn is_archive(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && matches!(&start, b"PK\x03\x04" | b"PK\x05\x06")
}

fn read_archive(client: &Client, export: &Export, path: &Path) -> Result<Weights> {
    let mut weights = Weights::new();
    let types: HashSet<ElementType> = export.parameters().iter().map(Leaf::element_type).collect();
    npy::read_archive(path, |name, array| {
        // NumPy saves only the size of bfloat16 and the narrower types, so the function has to tell which is meant.
        let element_type = match types.iter().filter(|each| array.can_be(**each)).collect::<Vec<_>>()[..] {
            [only] => *only,
            _ if array.can_be(array.shape.element_type()) => array.shape.element_type(),
            _ => bail!(
                "it is {}, which does not say what its type is\nSave the weights as safetensors.",
                array.describe()
            ),
        };
        Ok(weights.insert(name, array.upload(client, element_type)?)?)
    })?;
    Ok(weights)
}

/// Returns each input's index among the export's parameters. `bound` are those that weights have taken.
fn positions<'a>(export: &Export, inputs: &'a [PathBuf], bound: &[usize]) -> Result<Vec<(usize, &'a Path)>> {
    let (mut placed, mut in_order) = (BTreeMap::new(), Vec::new());
    for (name, file) in inputs.iter().map(|input| named(input)) {
        match name {
            Some(name) => ensure!(
                placed.insert(export.parameter_index(name)?, file).is_none(),
                "the argument {name:?} is given twice\nGive it once."
            ),
            None => in_order.push(file),
        }
    }
    let is_open = |index: &usize| !placed.contains_key(index) && bound.binary_search(index).is_err();
    let open: Vec<usize> = (0..export.parameters().len()).filter(is_open).collect();
    if open.len() != in_order.len()
        && (!in_order.is_empty() || open.iter().any(|index| export.parameters()[*index].is_used()))
    {
        let describe = |index: &usize| {
            format!("\n  {} {}", export.parameters()[*index].path(), export.parameters()[*index])
        };
        bail!(
            "{:?} still needs {}, and got {} in order:{}\nGive one --input for each, in this order or as NAME=FILE, or give them with --weights.",
            export.name(),
            count(open.len(), "argument"),
            in_order.len(),
            open.iter().map(describe).collect::<String>()
        );
    }
    Ok(placed.into_iter().chain(open.into_iter().zip(in_order)).collect())
}

/// Runs the function to its end.
pub fn run(
    client: &Client,
    export: Export,
    (inputs, weights): (&[PathBuf], &WeightFlags),
    (conversion, options): (&ConvertFlags, &CompileOptions),
) -> Result<(Model, Results)> {
    let weights = weights.read(client, &export)?;
    let bound = weights.as_ref().map(|weights| weights.check(&export)).transpose()?.unwrap_or_default();
    let mut shapes: Vec<_> =
        bound.iter().filter_map(|(index, shape)| Some((*index, shape.clone()?))).collect();
    let (bound, mut buffers) = (Vec::from_iter(bound.into_keys()), BTreeMap::new());
    for (index, path) in positions(&export, inputs, &bound)? {
        Phase::Other("reading an input").begin();
        let (array, leaf) = (npy::read(path)?, &export.parameters()[index]);
        let (wanted, given) = (leaf.element_type(), array.describe());
        let advice = match array.can_be(wanted) {
            false => format!("Convert it with astype({}).", npy::python_name(wanted)),
            true => "Check the order of the inputs, or export the function for this shape.".into(),
        };
        ensure!(
            leaf.accepts(&array.shape_as(wanted)?) && array.can_be(wanted),
            "{} is {given}, and the argument {:?} is {leaf}\n{advice}",
            path.display(),
            leaf.path()
        );
        let buffer =
            array.upload(client, wanted).with_context(|| format!("cannot upload {}", path.display()))?;
        shapes.push((index, buffer.shape().clone()));
        buffers.insert(index, buffer);
    }

    let export = conversion.convert_if_asked(Converter::new(client), export, &shapes)?;
    let mut model = Model::with_options(client, &export, options).map_err(kernels::explain)?;
    Phase::Other("uploading weights").begin();
    weights.map(|weights| model.bind_weights(weights)).transpose()?;
    Phase::Running.begin();
    let results = match buffers.keys().any(|index| bound.contains(index))
        || buffers.len() + bound.len() < export.parameters().len()
    {
        true => model.call_named(
            buffers.into_iter().map(|(index, buffer)| (export.parameters()[index].path(), buffer)),
        ),
        // Paths need not be distinct.
        false => model.call(buffers.into_values()),
    }?;
    results.wait().with_context(|| format!("{:?} failed while running", export.name()))?;
    Ok((model, results))
}
