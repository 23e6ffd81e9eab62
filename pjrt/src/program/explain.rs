//! Puts a compiler's error in the terms of the program's source.

use pjrt_stablehlo::Feature;

use super::{Format, Prepared};
use crate::{Error, ErrorKind};

/// Returns the words of XLA's errors for a program with this feature.
fn symptoms(feature: Feature) -> &'static [&'static str] {
    match feature {
        Feature::Quantization => &["!quant.", "primitive_type_invalid", "PRIMITIVE_TYPE_INVALID"],
        Feature::Resource => &["dense_resource", "dense elements attr"],
        Feature::DynamicDimension => {
            &["PadToStatic", "SliceToDynamic", "ynamism", "ynamic shape", "ynamic dim", "?x"]
        }
        _ => &[],
    }
}

/// Returns the operation that a message of XLA's says the backend lacks, as HLO or StableHLO spells it.
fn lacking_operation(message: &str) -> Option<&str> {
    let between = |before, after| Some(message.split_once(after)?.0.rsplit_once(before)?.1);
    between("HLO opcode `", "` is not supported")
        .or_else(|| between("hlo.", "' op can't be translated to XLA HLO"))
        // XLA says that of a malformed call too.
        .filter(|name| *name != "custom_call")
        .map(|name| name.trim_end_matches("-start").trim_end_matches("-done"))
}

fn substitute(operation: &str) -> &'static str {
    match operation {
        "collective-broadcast" => {
            "Use stablehlo.all_gather, and slice out the part of the group's first device."
        }
        "send" | "recv" => {
            "Use a custom call to reach the host, or stablehlo.collective_permute to reach a device."
        }
        _ if operation.contains("dynamic_") => "Give it constant sizes, or use its static form.",
        _ => "Write it with other operations, or use another plugin.",
    }
}

fn dotted(version: &[i64]) -> String {
    version.iter().map(i64::to_string).collect::<Vec<_>>().join(".")
}

impl Prepared<'_> {
    /// Makes a compiler's error short, and adds its cause where that is known. Newer bytecode and dynamic
    /// dimensions often work, so they are only mentioned once they have not.
    pub fn explain(&self, error: Error) -> Error {
        let error = error.abridged();
        let says = |words: &&str| error.full_message().contains(words);
        let is_unread = ["vhlo", "bytecode", "deserialize", "Failed to parse"].iter().any(says);
        if let Some((program, plugin)) = self.newer_bytecode.as_ref().filter(|_| is_unread) {
            return self.blame_version(error, &dotted(program), &dotted(plugin));
        }
        let feature =
            self.features.iter().find(|(feature, _)| !is_unread && symptoms(*feature).iter().any(says));
        if let Some((_, fault)) = feature {
            return error.explain(ErrorKind::Unsupported, fault.message()).advise(fault.advice());
        }
        if let Some(operation) = lacking_operation(error.full_message()) {
            // The compiler may have made the operation out of another.
            let subject = pjrt_stablehlo::Program::read(self.code(), self.format).locate(operation);
            let subject = subject.unwrap_or_else(|| format!("stablehlo.{}", operation.replace('-', "_")));
            let advice = substitute(operation);
            return error
                .explain(ErrorKind::Unsupported, format!("the plugin cannot compile {subject}"))
                .advise(advice);
        }
        // XLA's own message goes on to blame the version, which for text is rarely the cause.
        if self.format == Format::Text && says(&"Failed to parse") {
            return error.advise(if self.code().trim_ascii().iter().any(u8::is_ascii_whitespace) {
                "Check the program at the place given as -:LINE:COLUMN. A newer operation needs a newer plugin."
            } else {
                "The program is a single word. If that is a file's name, give the file's contents."
            });
        }
        if says(&"requires module with `main` function") {
            error.advise("Name the entry function main.")
        } else {
            error
        }
    }

    fn blame_version(&self, error: Error, program: &str, plugin: &str) -> Error {
        let by_mesh = self.summary.collectives().iter().find_map(|each| each.with_groups_of_mesh());
        let cause = by_mesh
            .map_or_else(String::new, |each| format!("{each} has the axes of a mesh for its groups: "));
        let versions = format!(
            "{cause}the program is StableHLO {program} bytecode, and the plugin reads up to {plugin}"
        );
        error.explain(ErrorKind::Incompatible, versions).advise(format!(
            "Write it for StableHLO {plugin}. For a file that jax.export saved, `pjrt convert FILE --output NEW` does that."
        ))
    }
}
