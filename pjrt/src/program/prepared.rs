//! A program that has been read, checked and adapted to one plugin.

use std::borrow::Cow;

use pjrt_stablehlo::{Edits, Fault, FaultKind, Feature, Summary};

use super::{Applied, Format, Program, mending};
use crate::backend::Quirks;
use crate::{ApiVersion, Error, ErrorKind, Result};

/// What a program has to be adapted to.
pub(crate) struct Compiler<'a> {
    pub quirks: &'a Quirks,
    pub api_version: ApiVersion,
    /// The newest version of StableHLO that it reads, if it says.
    pub stablehlo_version: Option<&'a [i64]>,
    pub without_mends: &'a [String],
    /// Whether a target of custom calls is a handler that this library's `Call` serves.
    pub is_own_handler: &'a dyn Fn(&str) -> bool,
}

/// A program as the plugin gets it.
pub(crate) struct Prepared<'a> {
    pub format: Format,
    /// Text is followed by a NUL, which MLIR's lexer reads but which is not part of the code.
    bytes: Cow<'a, [u8]>,
    pub summary: Summary,
    pub uses_shardy: bool,
    pub mends: Vec<Applied>,
    /// The most regions and calls that an operation is inside.
    pub depth: usize,
    /// What may explain a failure to compile.
    pub(super) features: Vec<(Feature, Fault)>,
    /// The versions of StableHLO of bytecode that is newer than its plugin, and of the plugin.
    pub(super) newer_bytecode: Option<(Vec<i64>, Vec<i64>)>,
}

fn refusal(fault: &Fault) -> Error {
    let kind = match fault.kind() {
        FaultKind::Unsupported => ErrorKind::Unsupported,
        FaultKind::TooNew => ErrorKind::Incompatible,
        _ => ErrorKind::InvalidArgument,
    };
    Error::new(kind, fault.message()).advise(fault.advice())
}

impl Compiler<'_> {
    fn lacks(&self, feature: Feature) -> bool {
        match feature {
            Feature::Quantization | Feature::Resource => self.quirks.lacks_quantization_and_resources,
            Feature::EscapedMeshName => self.quirks.crashes_on_escaped_mesh_names,
            Feature::ManualParameter => self.quirks.aborts_on_manual_parameter,
            Feature::ReorderedDynamicResult => self.quirks.aborts_on_reordered_dynamic_result,
            _ => false,
        }
    }
}

impl Program<'_> {
    /// What the reader does not understand goes to the plugin unchecked.
    pub(crate) fn prepare(&self, compiler: &Compiler<'_>) -> Result<Prepared<'_>> {
        let (format, code) = self.decode()?;
        let (read, quirks) = (pjrt_stablehlo::Program::read(&code, format), compiler.quirks);
        // HLO protos carry no version, so a recent one is known by its instruction ids.
        if quirks.aborts_on_wide_instruction_ids && read.has_wide_instruction_ids() {
            let message = format!(
                "the HLO proto is from a newer XLA than this plugin's (API {})",
                compiler.api_version
            );
            return Err(Error::new(ErrorKind::Incompatible, message)
                .advise("Export it as StableHLO, or update the plugin."));
        }
        read.check().map_err(|fault| refusal(&fault))?;
        let features = read.features();
        if let Some((_, fault)) = features.iter().find(|(feature, _)| compiler.lacks(*feature)) {
            return Err(refusal(fault));
        }
        let wanted = mending::wanted(compiler, quirks.runs_host_code || read.has_host_computation())?;
        let (summary, uses_shardy, depth) = (read.summary(), read.uses_shardy(), read.depth());
        let mut edits = Edits::default();
        edits.stablehlo_version = compiler.stablehlo_version.map(Vec::from);
        edits.is_partitioned = summary.partitions() > 1;
        edits.patterns = wanted.iter().filter_map(|mend| mend.pattern).collect();
        edits.handlers = summary.custom_call_targets().to_vec();
        edits.handlers.retain(|target| (compiler.is_own_handler)(target));
        let rewritten = read.rewrite(&edits).map_err(|fault| refusal(&fault))?;
        let newer_bytecode = read
            .stablehlo_version()
            .zip(edits.stablehlo_version)
            .filter(|(program, plugin)| program > plugin);
        let mends = mending::applied(&wanted, &rewritten.findings)?;
        drop(read);
        let mut bytes = rewritten.code.map_or(code, Cow::Owned);
        if format == Format::Text {
            bytes = [&bytes[..], b"\0"].concat().into();
        }
        Ok(Prepared { format, bytes, summary, uses_shardy, mends, depth, features, newer_bytecode })
    }
}

impl Prepared<'_> {
    pub fn code(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - usize::from(self.format == Format::Text)]
    }

    pub fn format_name(&self) -> &'static str {
        if self.format == Format::Hlo { "hlo" } else { "mlir" }
    }

    /// Returns the number of partitions that the program is written for, if there are several.
    pub fn sharded_over(&self) -> Option<i64> {
        Some(self.summary.partitions() as i64).filter(|count| *count > 1)
    }

    /// Refuses collectives that do not fit these counts.
    pub fn check_collectives(&self, replicas: u32, partitions: u32) -> Result<()> {
        let mut collectives = self.summary.collectives().iter();
        collectives.try_for_each(|each| each.check(replicas, partitions)).map_err(|fault| refusal(&fault))
    }
}
