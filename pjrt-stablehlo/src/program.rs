//! A program that has been read: the way into all the rest.

use std::fmt;

use crate::bytecode::downgrade::{Addition, TooNew};
use crate::structure::Structure;
use crate::{Fault, FaultKind, Feature, Pattern, Summary, bytecode, checks, features, hlo, patterns, text};

/// The form that a program is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// MLIR's text, in custom or generic form, as UTF-8.
    Text,
    /// MLIR's bytecode, portable or not.
    Bytecode,
    /// A serialised `HloModuleProto`.
    Hlo,
}

impl Format {
    /// Tells the format by the contents. Whatever is neither bytecode nor an HLO proto is taken for text.
    pub fn of(code: &[u8]) -> Self {
        match code.starts_with(bytecode::MAGIC) {
            true => Self::Bytecode,
            false if hlo::is_hlo(code) => Self::Hlo,
            false => Self::Text,
        }
    }
}

/// A program that has been read, as far as it could be.
pub struct Program<'a> {
    code: &'a [u8],
    structure: Structure<'a>,
    source: Source<'a>,
}

/// What each format needs in order to be rewritten.
enum Source<'a> {
    /// A program in text, with the offset of each operation.
    Text(Vec<u32>),
    Bytecode(Box<bytecode::File<'a>>),
    Hlo {
        has_wide_ids: bool,
    },
}

/// The changes that [`Program::rewrite`] is to make. By default there are none.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Edits {
    /// The newest version of StableHLO that the compiler reads, such as `[1, 13, 3]`. In bytecode, a newer version of
    /// an operation becomes the older one if that means the same. In text, booleans that are given as bytes become bits.
    pub stablehlo_version: Option<Vec<i64>>,
    /// Whether the compiler will divide the program among devices, and so add collectives of its own.
    pub is_partitioned: bool,
    /// What to look for, and to write in another way where that can be done.
    pub patterns: Vec<Pattern>,
    /// The targets of the custom calls that may be given [`LAYOUTS_ATTRIBUTE`](crate::LAYOUTS_ATTRIBUTE).
    pub handlers: Vec<String>,
}

/// The outcome of [`Program::rewrite`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rewritten {
    /// The new program, in the format of the old, or `None` if that needs no change.
    pub code: Option<Vec<u8>>,
    /// The first place of each pattern that was removed, and of each that remains.
    pub findings: Vec<Finding>,
}

/// A place where a program has a [`Pattern`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What was found.
    pub pattern: Pattern,
    /// The operation and its place, as in `stablehlo.sort in @main (line 3, column 8)`.
    pub place: String,
    /// Whether the rewritten program is rid of it there. Some patterns are only found, and few can be removed from MHLO.
    pub is_removed: bool,
}

impl<'a> Program<'a> {
    /// Reads a program. This cannot fail: see [`is_complete`](Self::is_complete).
    pub fn read(code: &'a [u8], format: Format) -> Self {
        let (module, source) = match format {
            Format::Text => {
                let (module, starts) = text::read(code);
                (module, Source::Text(starts))
            }
            Format::Bytecode => {
                let (module, file) = bytecode::read(code);
                (module, Source::Bytecode(file.into()))
            }
            Format::Hlo => {
                let (module, has_wide_ids) = hlo::read(code);
                (module, Source::Hlo { has_wide_ids })
            }
        };
        Self { code, structure: Structure::of(module), source }
    }

    /// Returns whether the program was read to its end. If not, little is checked and nothing is rewritten.
    pub fn is_complete(&self) -> bool {
        self.structure.module.is_complete
    }

    /// Returns the program's signature, devices, collectives and calls.
    pub fn summary(&self) -> Summary {
        Summary::of(&self.structure)
    }

    /// Returns the most regions and calls that an operation is inside. XLA recurses once for each.
    pub fn depth(&self) -> usize {
        self.structure.depth
    }

    /// Returns whether the program has Shardy's operations or attributes, which XLA's older partitioner rejects.
    pub fn uses_shardy(&self) -> bool {
        self.structure.module.uses_shardy
    }

    /// Returns whether the program asks an accelerator to compute some part on the host.
    pub fn has_host_computation(&self) -> bool {
        self.structure.module.has_host_computation
    }

    /// Returns the version of StableHLO that portable bytecode was written for.
    pub fn stablehlo_version(&self) -> Option<Vec<i64>> {
        if let Source::Bytecode(file) = &self.source { file.stablehlo_version() } else { None }
    }

    /// Returns whether this is an HLO proto whose instructions have the 64-bit ids of recent versions of XLA.
    pub fn has_wide_instruction_ids(&self) -> bool {
        matches!(self.source, Source::Hlo { has_wide_ids: true })
    }

    /// Refuses what crashes or hangs XLA, or has it return uninitialised memory, on any number of devices.
    ///
    /// [`Collective::check`](crate::Collective::check) does the rest, once that number is known.
    pub fn check(&self) -> Result<(), Fault> {
        checks::all(&self.structure)
    }

    /// Returns each feature that the program needs, with the fault that it is for a compiler that lacks it.
    pub fn features(&self) -> Vec<(Feature, Fault)> {
        features::all(&self.structure)
    }

    /// Returns the name and the place of the first operation that `main` needs and that has this name.
    ///
    /// The name has no dialect, and may be spelt as in StableHLO or as in HLO: `all_reduce` or `all-reduce`.
    pub fn locate(&self, name: &str) -> Option<String> {
        self.structure.needed().find(|(_, each)| each.is(name)).map(|(id, _)| self.structure.describe(id))
    }

    /// Makes edits that keep the program's meaning exactly. An HLO proto without a name, which XLA refuses, also gets one.
    ///
    /// # Errors
    ///
    /// [`FaultKind::TooNew`] if an operation uses what its newer version added, and [`FaultKind::Unsupported`] if one
    /// that needs a change is written in a way that cannot be edited.
    pub fn rewrite(&self, edits: &Edits) -> Result<Rewritten, Fault> {
        let (code, structure, module) = (self.code, &self.structure, &self.structure.module);
        if !module.is_complete {
            return Ok(Rewritten::default());
        }
        let (changes, mut found) = patterns::search(structure, matches!(self.source, Source::Text(_)), edits);
        let cannot_edit = |subject: &str| {
            let advice = "Print the program again with MLIR's own printer, or as portable bytecode.";
            Fault::new(
                FaultKind::Unsupported,
                format!("{subject} is written in a way that cannot be edited"),
                advice,
            )
        };
        let (version, is_changed) = (edits.stablehlo_version.as_deref(), !changes.is_empty());
        let code = match &self.source {
            Source::Text(starts) => {
                let packed =
                    version.and_then(|version| text::booleans::packed(code, &module.boolean_bytes, version));
                let apply =
                    || text::edit::apply(packed.as_deref().unwrap_or(code), structure, starts, &changes);
                (is_changed.then(apply).transpose())
                    .map_err(|change| cannot_edit(&structure.describe(change.operation)))?
                    .or(packed)
            }
            Source::Bytecode(file) => file.rewrite(structure, version, &changes).map_err(|cause| {
                cause.map_or_else(|| cannot_edit("the bytecode"), |cause| self.too_new(cause, version))
            })?,
            Source::Hlo { .. } => {
                let changed = is_changed.then(|| hlo::edit::apply(code, module, &changes));
                let is_nameless = module.string(&module.operations[0], "sym_name") == Some(b"");
                if is_nameless {
                    Some(hlo::edit::with_name(changed.as_deref().unwrap_or(code)))
                } else {
                    changed
                }
            }
        };
        let mut seen = std::collections::HashSet::new();
        found.retain(|(pattern, _, is_removed)| seen.insert((*pattern, *is_removed)));
        let finding =
            |(pattern, id, is_removed)| Finding { pattern, place: structure.describe(id), is_removed };
        Ok(Rewritten { code, findings: found.into_iter().map(finding).collect() })
    }

    fn too_new(&self, (id, upgrade): TooNew, version: Option<&[i64]>) -> Fault {
        let dotted = |version: &[i64]| version.iter().map(i64::to_string).collect::<Vec<_>>().join(".");
        let added = if let Addition::Property(name) = upgrade.addition { name } else { "regions" };
        let message = format!(
            "{} has {added}, which needs StableHLO {}, and the plugin reads up to {}",
            self.structure.describe(id),
            dotted(&upgrade.since),
            dotted(version.unwrap_or_default())
        );
        Fault::new(FaultKind::TooNew, message, "Write the operation without that, or use a newer plugin.")
    }
}

impl fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} bytes, {} operations)", self.code.len(), self.structure.module.operations.len())
    }
}
