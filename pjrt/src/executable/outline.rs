//! A program's outline: the facts that the checks of its runs need.

use pjrt_stablehlo::Value;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::OptimizedProgram;
use super::compile_options::Resolved;
use super::host_calls::HostCalls;
use crate::program::Prepared;
use crate::{Error, ErrorKind, Result, proto};

/// The part of a program that describes its parameters and outputs. It is saved with an executable, since asking
/// for it again slows loading by a sixth, and some plugins cannot say.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Outline {
    /// An `HloModuleProto` with only those fields. It is empty if the plugin has yet to be asked.
    pub module: Vec<u8>,
    pub(super) host_calls: HostCalls,
    #[serde(default)]
    pub declared: Declared,
    /// The value of `xla_cpu_max_isa` that it was compiled with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub max_isa: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mends: Vec<String>,
}

/// What the source says and an optimised program does not.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Declared {
    pub parameters: Vec<DeclaredValue>,
    pub results: Vec<DeclaredValue>,
    /// The most regions and calls that an operation is inside.
    pub depth: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct DeclaredValue {
    pub name: Option<String>,
    /// The dimensions of the whole array, in a program of several partitions.
    pub dims: Option<Vec<usize>>,
}

/// What an executable was made from.
pub(crate) enum Input<'a> {
    Source(&'a Prepared<'a>, &'a Resolved),
    Saved(Outline),
}

impl Outline {
    pub fn of_source_alone(declared: Declared) -> Self {
        Self { declared, ..Self::default() }
    }
}

impl Declared {
    pub fn of(program: &Prepared<'_>) -> Self {
        let summary = &program.summary;
        let value = |value: &Value| DeclaredValue {
            name: value.name().map(str::to_owned),
            dims: value.tensor().filter(|_| summary.partitions() > 1).map(|whole| whole.dims().to_vec()),
        };
        let [parameters, results] =
            [summary.parameters(), summary.results()].map(|all| all.iter().map(value).collect());
        Self { parameters, results, depth: program.depth }
    }
}

pub(super) fn unreadable() -> Error {
    Error::new(ErrorKind::Unsupported, "the compiled program has no signature that can be read")
        .advise("Its arguments could not be checked. Use another plugin.")
}

impl Input<'_> {
    pub fn depth(&self) -> usize {
        match self {
            Self::Source(program, _) => program.depth,
            Self::Saved(outline) => outline.declared.depth,
        }
    }

    /// Prefers XLA's optimised program, which has the compiler's own choices. `optimized` asks the plugin for that.
    /// Also returns whether the signature is only the source's word.
    pub fn into_outline(
        self,
        partitions: usize,
        optimized: impl FnOnce() -> Result<OptimizedProgram>,
    ) -> Result<(Outline, bool)> {
        let (source, declared, max_isa, mends) = match self {
            Self::Saved(outline) if !outline.module.is_empty() => return Ok((outline, false)),
            Self::Saved(outline) => (None, outline.declared, outline.max_isa, outline.mends),
            Self::Source(program, options) => (
                Some((program, options)),
                Declared::of(program),
                options.max_isa.clone(),
                options.mends.clone(),
            ),
        };
        let optimized = crate::error::optional(optimized)?;
        let hlo = optimized.as_ref().and_then(OptimizedProgram::hlo_module);
        let (mut module, host_calls) = match (hlo, source) {
            (Some(hlo), _) => {
                proto::Module::decode(hlo).ok().zip(HostCalls::of(hlo)).ok_or_else(unreadable)?
            }
            (None, Some((program, options))) => {
                (module_of(program, options, partitions)?, HostCalls::declared(&program.summary, partitions))
            }
            (None, None) => return Err(unreadable()),
        };
        module.untuple(declared.parameters.len());
        Ok((Outline { module: module.encode_to_vec(), host_calls, declared, max_isa, mends }, hlo.is_none()))
    }
}

/// Writes the signature that the source declares as an optimised program would have it.
fn module_of(program: &Prepared<'_>, options: &Resolved, partitions: usize) -> Result<proto::Module> {
    let summary = Some(&program.summary).filter(|summary| summary.has_signature()).ok_or_else(unreadable)?;
    let (parameters, results) = (summary.parameters(), summary.results());
    let on_device = |noun: &str, values: &[Value], propagates: &[bool]| {
        let describe = |(index, value): (usize, &Value)| {
            let may_be_sharded = propagates.get(index).or(propagates.first()) == Some(&true);
            value.on_device(partitions, may_be_sharded).map_err(|unknown| {
                let message = format!(
                    "the plugin does not give its programs' signatures, and the {unknown} of {noun} {index} cannot be read from the source"
                );
                Error::new(ErrorKind::Unsupported, message)
                    .advise(format!("State the {unknown} plainly on main, and leave none of it to the compiler."))
            })
        };
        values.iter().enumerate().map(describe).collect::<Result<(Vec<_>, Vec<_>)>>()
    };
    let (shapes, parameter_shardings) = on_device("parameter", parameters, &options.propagate_to_parameters)?;
    let (tuple, result_shardings) = on_device("result", results, &options.propagate_to_outputs)?;
    let result = proto::Shape { element_type: proto::Shape::TUPLE, tuple, ..Default::default() };
    let donors = (0..).zip(parameters).filter(|(_, value)| value.is_donatable());
    Ok(proto::Module {
        signature: Some(proto::ProgramShape { parameters: shapes, result: Some(result) }),
        parameter_shardings,
        output_sharding: Some(proto::Sharding {
            kind: proto::Sharding::TUPLE,
            tuple: result_shardings,
            ..Default::default()
        }),
        donors: Some(proto::Donors {
            entries: donors.map(|(parameter, _)| proto::Donor { parameter, within: Vec::new() }).collect(),
        }),
        aliases: None,
    })
}
