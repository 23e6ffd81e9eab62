//! `pjrt run`

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use pjrt::supervise::Phase;
use pjrt::{CompilationCache, ElementType, Executable, PluginSource, Shape, array};
use pjrt_jax::Export;
use serde_json::{Value as Json, json};

use super::export::{self, ConvertFlags, WeightFlags};
use super::npy::{self, Array};
use super::publish::{self, Part};
use super::{
    CompileFlags, ONE_PLUGIN, cache_outcome, check_usage, in_child, items, kernels, read_program, show,
    wrong_usage,
};
use crate::cli::{Global, Selection};
use crate::output::{self, count, escape};
use crate::{Succeeded, table, worker};

#[derive(clap::Args)]
#[command(mut_arg("topology", |flag| flag.hide(true)), mut_arg("plugins", |flag| flag.help(ONE_PLUGIN)))]
pub struct Arguments {
    /// What jax.export saved, StableHLO as text or bytecode, an HLO proto, or what `pjrt compile` saved
    #[arg(value_hint = ValueHint::FilePath)]
    program: PathBuf,
    /// The next argument, or for an export the one at the path NAME; give one for each parameter
    #[arg(long = "input", value_name = "[NAME=]FILE.npy", value_hint = ValueHint::FilePath)]
    inputs: Vec<PathBuf>,
    /// Write the results here as 0.npy, 1.npy, …, instead of printing them
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    output_dir: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    flags: CompileFlags,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    conversion: ConvertFlags,
}

pub fn run(global: &Global, arguments: &Arguments) -> Result<Succeeded> {
    let Arguments { program, inputs, output_dir, selection, .. } = arguments;
    let files =
        inputs.iter().chain(&arguments.weights.weights).map(|input| export::named(input).1.to_owned());
    let files: Vec<PathBuf> = files.collect();
    check_usage(selection, files.iter().chain([program]));
    if selection.topology.is_some() {
        wrong_usage("a topology has no hardware to run on\nUse `pjrt compile`, or leave out --topology.");
    }
    let mut spool = output_dir.as_deref().map_or_else(publish::spool, publish::spool_for_folder)?;
    let Some(mut report) = in_child(global, selection, Some(&spool))? else { return Ok(false) };
    let shapes: Vec<Shape> = items(&report["outputs"]).iter().map(shape_in).collect::<Result<_>>()?;
    spool.rewind()?;

    if let Some(folder) = output_dir {
        let part =
            |shape: &Shape| Ok(Part { header: npy::header(shape)?, length: shape.byte_count() as u64 });
        let parts: Vec<Part> = shapes.iter().map(part).collect::<Result<_>>()?;
        publish::set(&spool, &parts, folder, &files, worker::patience(global))?;
        let mut rows = Vec::new();
        for (index, shape) in shapes.iter().enumerate() {
            let path = folder.join(publish::name(index)).display().to_string();
            report["outputs"][index]["file"] = json!(path);
            rows.push([path, shape.to_string()].into_iter().chain(name_of(&report, index)).collect());
        }
        if global.json {
            output::json(&report)?;
        } else if !rows.is_empty() {
            output::text(table::render(rows))?;
        }
    } else if global.json {
        print_json(report, &shapes, &spool)?;
    } else {
        for (index, shape) in shapes.iter().enumerate() {
            let values = show::text(shape, &next_array(&spool, shape)?)?;
            let name = name_of(&report, index).map(|name| format!(" {}", escape(name))).unwrap_or_default();
            output::text(format!(
                "{}output {index}: {shape}{name}\n{values}",
                if index > 0 { "\n" } else { "" }
            ))?;
        }
    }
    Ok(true)
}

/// The path of an export's result.
fn name_of(report: &Json, index: usize) -> Option<String> {
    report["outputs"][index]["name"].as_str().map(String::from)
}

/// Streams each array into its place in the report.
fn print_json(mut report: Json, shapes: &[Shape], spool: &File) -> Result<()> {
    // All are read first, so that a failure cannot leave half a document.
    let arrays: Vec<Vec<u8>> = shapes.iter().map(|shape| next_array(spool, shape)).collect::<Result<_>>()?;
    (0..shapes.len()).for_each(|index| report["outputs"][index]["values"] = Json::Null);
    let frame = output::json_text(&report);
    // No string can hold this, since its quotes would be escaped.
    let mut pieces = frame.split(r#""values": null"#);
    output::stream(|stdout| {
        for ((shape, data), before) in shapes.iter().zip(&arrays).zip(&mut pieces) {
            write!(stdout, r#"{before}"values": "#)?;
            show::json(stdout, shape, data)?;
        }
        pieces.try_for_each(|rest| stdout.write_all(rest.as_bytes()))
    })
}

fn shape_in(output: &Json) -> Result<Shape> {
    let element_type: ElementType = output["type"].as_str().unwrap_or_default().parse()?;
    let dims: Vec<usize> = serde_json::from_value(output["shape"].clone())?;
    Ok(Shape::new(element_type, &dims)?)
}

fn next_array(mut spool: &File, shape: &Shape) -> Result<Vec<u8>> {
    let (mut data, bytes) = (Vec::new(), shape.byte_count());
    ensure!(
        data.try_reserve_exact(bytes).is_ok(),
        "cannot allocate {bytes} bytes for {shape}\nMake the program's outputs smaller."
    );
    data.resize(bytes, 0);
    spool.read_exact(&mut data).context("cannot read the results back")?;
    Ok(data)
}

pub fn work(arguments: &Arguments, source: &PluginSource) -> Result<Json> {
    let Arguments { program, inputs, selection, flags, weights, conversion, .. } = arguments;
    let code = read_program(program)?;
    kernels::install_lapack_if_needed(selection, &code)?;
    if Export::is_export(&code) {
        return run_export(arguments, source, Export::from_file_bytes(program, code)?);
    }
    weights.refuse_for(program)?;
    conversion.refuse_for(program)?;
    ensure!(
        !(pjrt::Compiled::is_serialized(&code) && flags.change_the_result()),
        "{} is compiled already\nGive --replicas, --partitions, --xla-flag and --without-mend to `pjrt compile` instead.",
        program.display()
    );
    let read = |path: &PathBuf| {
        Phase::Other("reading an input").begin();
        npy::read(path)
    };
    let arrays: Vec<Array> = inputs.iter().map(read).collect::<Result<_>>()?;
    let (options, cache) = flags.options()?;
    let client = source.load()?.client().options(selection.options_for(source)).build()?;
    let executable = if pjrt::Compiled::is_serialized(&code) {
        // SAFETY: the user named the file in order to run its code, and this is a child process.
        unsafe { kernels::load(&client, &code) }
            .with_context(|| format!("cannot load {}", program.display()))?
    } else {
        kernels::compile(&client, &code, &options)
            .with_context(|| format!("cannot compile {}", program.display()))?
    };

    check(&executable, program, inputs, &arrays)?;
    let arrays = upload(&executable, inputs, arrays)?;
    Phase::Running.begin();
    let results = executable.run_arrays(arrays).and_then(|all| all.wait().map(|()| all));
    report(
        &executable,
        cache,
        &results.with_context(|| format!("{} failed while running", program.display()))?,
    )
}

fn run_export(arguments: &Arguments, source: &PluginSource, export: Export) -> Result<Json> {
    let Arguments { inputs, selection, flags, weights, conversion, .. } = arguments;
    let (options, cache) = flags.options()?;
    let client = source.load()?.client().options(selection.options_for(source)).build()?;
    let (model, results) = export::run(&client, export, (inputs, weights), (conversion, &options))?;
    let mut report = report(model.executable(), cache, &results)?;
    for (index, leaf) in model.export().results().iter().enumerate() {
        report["outputs"][index]["name"] = leaf.path().into();
    }
    Ok(report)
}

/// Writes the results to the spool, and describes the run.
fn report(
    executable: &Executable,
    cache: Option<CompilationCache>,
    results: &[array::Array],
) -> Result<Json> {
    let mut outputs = Vec::new();
    for (index, result) in results.iter().enumerate() {
        Phase::Other("fetching a result").begin();
        let fetched = result.actual_shape().and_then(|shape| Ok((shape, result.to_bytes()?)));
        let (shape, data) = fetched.with_context(|| format!("cannot fetch output {index}"))?;
        worker::spool()?.write_all(&data).with_context(|| format!("cannot write output {index} to disk"))?;
        outputs.push(json!({"type": shape.element_type().to_string(), "shape": shape.dims()}));
    }
    Phase::DestroyingClient.begin();
    Ok(json!({
        "name": executable.name(),
        "platform": executable.client().platform_name(),
        "replicas": executable.replicas(),
        "partitions": executable.partitions(),
        "cache": cache_outcome(cache),
        "outputs": outputs,
    }))
}

/// The library checks too, but knows neither the files nor the whole arrays.
fn check(executable: &Executable, program: &Path, paths: &[PathBuf], arrays: &[Array]) -> Result<()> {
    let (program, replicas) = (program.display(), executable.replicas());
    ensure!(
        executable.devices().len() == replicas * executable.partitions(),
        "{program} needs devices of other hosts\nRun it from a program that joins a multi-host job."
    );
    let whole = |port| executable.whole_shape(port);
    let wanted: Vec<Shape> = executable.parameters().iter().map(whole).collect::<pjrt::Result<_>>()?;
    if wanted.len() != arrays.len() {
        let list = wanted.iter().map(Shape::to_string).collect::<Vec<_>>().join(", ");
        let unused = " jax.jit drops unused arguments, unless given keep_unused=True. A file from jax.export takes them all.";
        bail!(
            "{program} takes {} ({list}), and got {}\nGive one --input for each, in order.{}",
            count(wanted.len(), "argument"),
            arrays.len(),
            if arrays.len() > wanted.len() { unused } else { "" }
        );
    }
    for (index, ((path, array), wanted)) in paths.iter().zip(arrays).zip(&wanted).enumerate() {
        let port = &executable.parameters()[index];
        let fits =
            [wanted, &executable.padded_shape(port)?].iter().any(|shape| shape.dims() == array.shape.dims());
        let advice = if !fits && replicas > 1 {
            format!("The first axis is for the {replicas} replicas: stack an array for each.")
        } else if !fits {
            "Check the order of the inputs, or export the program for this shape.".into()
        } else if !array.can_be(wanted.element_type()) {
            format!("Convert it with astype({}).", npy::python_name(wanted.element_type()))
        } else {
            continue;
        };
        let name = port.name().map(|name| format!(" (the parameter is {name:.200?})")).unwrap_or_default();
        bail!(
            "{} is {}, and argument {index} of {program} is {wanted}{name}\n{advice}",
            escape(path.display()),
            array.describe()
        );
    }
    Ok(())
}

/// A file's data is freed as soon as the devices have it.
fn upload(executable: &Executable, paths: &[PathBuf], files: Vec<Array>) -> Result<Vec<array::Array>> {
    let upload = |(index, (path, file)): (usize, (&PathBuf, Array))| {
        Phase::Other("uploading an input").begin();
        let array = executable.upload_argument(index, &file.data, file.shape.dims(), &file.strides);
        array.with_context(|| format!("cannot upload {}", path.display()))
    };
    paths.iter().zip(files).enumerate().map(upload).collect()
}
