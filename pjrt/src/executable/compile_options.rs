//! How to compile a program.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use prost::Message;

use super::mend_flags::UsersFlags;
use super::processor::{self, MAX_ISA};
use crate::options::known::PROCESS_WIDE_FLAGS;
use crate::program::Prepared;
use crate::proto::{self, OverrideValue};
use crate::{CompilationCache, DeviceAssignment, Error, Isolation, Options, Result, Value};

/// Options for compiling a program.
///
/// The default suits most: one device, or as many replicas and partitions as the program declares, with the
/// partitioner that it needs, and with the known faults of the plugin's compiler [mended](crate::manual::mends).
///
/// ```
/// let options = pjrt::CompileOptions::new().partitions(4).xla_flag("xla_cpu_enable_fast_math", false);
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct CompileOptions {
    /// What JAX serialised. Ours are appended, which in protobuf overrides.
    base: Vec<u8>,
    build: proto::BuildOptions,
    portable: Option<bool>,
    flags: Options,
    pub(crate) cache: Option<CompilationCache>,
    pub(crate) isolation: Option<Isolation>,
    pub(crate) without_mends: Vec<String>,
    /// In a helper, the mends that its parent has made.
    earlier_mends: Vec<String>,
}

pub(super) const CUDA_DATA_DIR: &str = "xla_gpu_cuda_data_dir";

/// What a program is compiled for.
pub(crate) struct Destination<'a> {
    /// Returns a flag's value in `XLA_FLAGS`.
    pub given_flag: &'a dyn Fn(&str) -> Option<String>,
    /// The value for [`CUDA_DATA_DIR`], unless the options have one.
    pub cuda_data_dir: Option<String>,
    pub limits_parameters: bool,
    /// The ids of its devices.
    pub ids: Vec<i32>,
    /// Which devices to use when the options do not say.
    pub choose: &'a dyn Fn(usize, usize) -> Result<DeviceAssignment>,
}

/// Checked options, ready for the plugin.
#[derive(Clone)]
pub(crate) struct Resolved {
    pub bytes: Vec<u8>,
    pub portable: bool,
    /// The value of [`MAX_ISA`] that the compiler will have, or nothing.
    pub max_isa: String,
    pub mends: Vec<String>,
    /// For each parameter or for all, whether the compiler may shard it if it has no annotation.
    pub propagate_to_parameters: Vec<bool>,
    pub propagate_to_outputs: Vec<bool>,
}

/// JAX's limit.
const MOST_UNTUPLED_PARAMETERS: usize = 2000;

impl Resolved {
    /// Returns options with which the compiler waits for no other process, unless the user has chosen otherwise.
    pub fn tuned_alone(&self) -> Result<Self> {
        const FLAG: &str = "xla_gpu_shard_autotuning";
        let mut alone = self.clone();
        if !decode(&self.bytes)?.overrides.contains_key(FLAG) {
            let overrides =
                [(FLAG.into(), proto::Override { value: Some(OverrideValue::Bool(false)) })].into();
            alone.bytes.extend(proto::CompileOptions { overrides, ..Default::default() }.encode_to_vec());
        }
        Ok(alone)
    }
}

impl CompileOptions {
    /// Creates the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from a serialised `CompileOptionsProto`, such as JAX's `CompileOptions.SerializeAsString()`.
    pub fn from_serialized(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let base = bytes.into();
        decode(&base)?;
        Ok(Self { base, ..Self::default() })
    }

    /// Sets the number of copies of the program that run side by side on their own data.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.build.replicas = Some(replicas.try_into().unwrap_or(i64::MAX));
        self
    }

    /// Sets the number of devices that each replica is sharded over.
    pub fn partitions(mut self, partitions: usize) -> Self {
        self.build.partitions = Some(partitions.try_into().unwrap_or(i64::MAX));
        self
    }

    /// Sets the device for each replica and partition, and so the numbers of both.
    pub fn device_assignment(mut self, assignment: &DeviceAssignment) -> Self {
        self.build.assignment = Some(to_proto(assignment));
        self
    }

    /// Sets whether to shard one program over the partitions (SPMD). By default, if there are several.
    pub fn spmd(mut self, spmd: bool) -> Self {
        self.build.spmd = Some(spmd);
        self
    }

    /// Sets whether to shard with Shardy, not GSPMD. By default, if the program has `sdy` annotations.
    pub fn shardy(mut self, shardy: bool) -> Self {
        self.build.shardy = Some(shardy);
        self
    }

    /// Sets whether the compiler may shard the parameters that have no annotation, or must replicate them.
    pub fn propagate_to_parameters(mut self, propagate: bool) -> Self {
        self.build.propagate_to_parameters = vec![propagate];
        self
    }

    /// Sets whether the compiler may shard the outputs that have no annotation, or must replicate them.
    pub fn propagate_to_outputs(mut self, propagate: bool) -> Self {
        self.build.propagate_to_outputs = vec![propagate];
        self
    }

    /// Sets whether a single-device executable can run on any device, instead of on one.
    pub fn portable(self, portable: bool) -> Self {
        Self { portable: Some(portable), ..self }
    }

    /// Overrides one of `XLA_FLAGS` for this program only. The CPU's flags for the number of devices and for
    /// the timeouts of collectives work only in `XLA_FLAGS`, and get a warning here.
    pub fn xla_flag(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.flags.set(name.trim_start_matches('-'), value);
        self
    }

    /// Turns off one of the [mends](crate::manual::mends) of the compiler's faults by its name, or every one by `all`.
    ///
    /// The program may then give a wrong result or crash. An unknown name is an error when it is compiled.
    pub fn without_mend(mut self, name: impl Into<String>) -> Self {
        self.without_mends.push(name.into());
        self
    }

    /// For a program that has been prepared once, and has had these mends.
    pub(crate) fn mended_already(self, earlier_mends: Vec<String>) -> Self {
        Self { earlier_mends, ..self }.without_mend(crate::program::mending::ALL)
    }

    /// Sets a cache to look in before compiling, and to save the result in.
    ///
    /// Only clients use it, not topologies.
    pub fn cache(self, cache: &CompilationCache) -> Self {
        Self { cache: Some(cache.clone()), ..self }
    }

    /// Compiles the program in a helper process, under these limits instead of the client's.
    ///
    /// See [`Isolation`].
    pub fn isolate_compiler(self, isolation: Isolation) -> Self {
        Self { isolation: Some(isolation), ..self }
    }

    /// Fills in the defaults, and refuses what would abort the plugin.
    pub(crate) fn resolve(&self, program: &Prepared<'_>, destination: &Destination<'_>) -> Result<Resolved> {
        let mut ours = proto::CompileOptions {
            build: Some(self.build.clone()),
            portable: self.portable,
            ..Default::default()
        };
        self.flags.check(crate::options::known::Target::Compiler)?;
        for (name, value) in self.flags.iter() {
            ours.overrides
                .insert(name.to_owned(), proto::Override { value: Some(to_override(name, value)?) });
        }
        let base = decode(&self.base)?;
        let debug = base.build.and_then(|build| build.debug).unwrap_or_default();
        // JAX's options always name a folder, which may be that of another machine.
        let has_folder = base.overrides.contains_key(CUDA_DATA_DIR)
            || debug.cuda_data_dir.is_some_and(|folder| Path::new(&folder).is_dir());
        if let Some(folder) = destination.cuda_data_dir.clone().filter(|_| !has_folder) {
            ours.overrides
                .entry(CUDA_DATA_DIR.into())
                .or_insert(proto::Override { value: Some(OverrideValue::Str(folder)) });
        }
        let mut bytes = [self.base_without_replaced_lists(), ours.encode_to_vec()].concat();
        let merged = decode(&bytes)?;
        let (overrides, mut mends) =
            UsersFlags { options: &merged, of_variable: destination.given_flag }.mend(&program.mends);
        bytes.extend(proto::CompileOptions { overrides, ..Default::default() }.encode_to_vec());
        mends.extend_from_slice(&self.earlier_mends);
        merged.overrides.iter().try_for_each(|(name, flag)| check_flag(name, flag.value.as_ref()))?;
        for name in PROCESS_WIDE_FLAGS.into_iter().filter(|name| merged.overrides.contains_key(*name)) {
            tracing::warn!("{name} has no effect as an option of one program. Set it in XLA_FLAGS.");
        }
        let max_isa = match merged.overrides.get(MAX_ISA).and_then(|flag| flag.value.as_ref()) {
            Some(OverrideValue::Str(level)) => Some(level.clone()),
            // Serialised debug options replace all of `XLA_FLAGS`.
            _ => merged
                .build
                .as_ref()
                .and_then(|build| build.debug.clone())
                .map_or((destination.given_flag)(MAX_ISA), |debug| debug.cpu_max_isa),
        };
        let max_isa = max_isa.unwrap_or_default();
        processor::check_level(&max_isa)?;
        let (portable, given) = (merged.portable == Some(true), merged.build.unwrap_or_default());
        // XLA makes the tuple as it converts MLIR.
        let is_tupled = destination.limits_parameters
            && program.summary.parameters().len() > MOST_UNTUPLED_PARAMETERS
            && program.format != crate::program::Format::Hlo;
        if merged.tupled_arguments == Some(true) && !is_tupled {
            return Err(Error::invalid(
                "the options ask for arguments in one tuple, which buffers cannot be",
            )
            .advise("Turn off parameter_is_tupled_arguments."));
        }

        let (assigned, sharded_over) = (given.assignment.as_ref(), program.sharded_over());
        let replicas = given.replicas.or(assigned.map(|all| all.replicas.into()));
        let replicas = replicas.unwrap_or(program.summary.replicas() as i64);
        let partitions = given.partitions.or(assigned.map(|all| all.partitions.into()));
        let partitions = partitions.or(sharded_over).unwrap_or(1);
        check_counts(replicas, partitions, sharded_over, destination.ids.len())?;
        program.check_collectives(replicas as u32, partitions as u32)?;
        let needs_shardy = program.uses_shardy;
        if sharded_over.is_some()
            && (given.spmd == Some(false) || needs_shardy && given.shardy == Some(false))
        {
            return Err(Error::invalid("the program is sharded, and the options turn off its partitioner")
                .advise("Leave out spmd and shardy."));
        }
        if portable && (replicas * partitions > 1 || given.assignment.is_some()) {
            return Err(Error::invalid("a portable executable runs on one device, chosen at each run")
                .advise("Leave out replicas, partitions and the device assignment."));
        }
        let assignment = match &given.assignment {
            Some(assignment) => {
                check_assignment(assignment, replicas, partitions, &destination.ids).map(|()| None)?
            }
            None if portable => None,
            None => Some(to_proto(&(destination.choose)(replicas as usize, partitions as usize)?)),
        };
        let defaults = proto::BuildOptions {
            // An absent ordinal would be read as device 0, and any other may not exist.
            device_ordinal: Some(-1),
            replicas: Some(replicas),
            partitions: Some(partitions),
            spmd: given.spmd.or(Some(partitions > 1)),
            shardy: given.shardy.or(Some(needs_shardy)),
            process_count: given.process_count.or(Some(1)),
            assignment,
            ..Default::default()
        };
        let tupled_arguments = is_tupled.then_some(true);
        bytes.extend(
            proto::CompileOptions { build: Some(defaults), tupled_arguments, ..Default::default() }
                .encode_to_vec(),
        );
        let proto::BuildOptions { propagate_to_parameters, propagate_to_outputs, .. } = given;
        Ok(Resolved { bytes, portable, max_isa, mends, propagate_to_parameters, propagate_to_outputs })
    }

    /// Protobuf would join our lists to those of the base, where we mean to replace them.
    fn base_without_replaced_lists(&self) -> Vec<u8> {
        let is_replaced = |tag| match tag {
            // An assignment gives the numbers of replicas and partitions too.
            4 | 5 | 9 => self.build.assignment.is_some(),
            12 => !self.build.propagate_to_outputs.is_empty(),
            18 => !self.build.propagate_to_parameters.is_empty(),
            _ => false,
        };
        let mut base = Vec::new();
        for (tag, field) in proto::fields(&self.base) {
            if tag != 3 {
                base.extend(field);
                continue;
            }
            let build = proto::RawBuildOptions::decode(field).unwrap_or_default().build;
            let kept = proto::fields(&build).filter(|(tag, _)| !is_replaced(*tag));
            let build = kept.flat_map(|(_, field)| field).copied().collect();
            base.extend(proto::RawBuildOptions { build }.encode_to_vec());
        }
        base
    }
}

fn decode(bytes: &[u8]) -> Result<proto::CompileOptions> {
    proto::CompileOptions::decode(bytes).map_err(|cause| {
        Error::invalid(format!("the compile options are not a CompileOptionsProto: {cause}"))
            .advise("Check where they came from.")
    })
}

fn to_override(name: &str, value: &Value) -> Result<OverrideValue> {
    Ok(match value {
        Value::Str(text) => OverrideValue::Str(text.clone()),
        Value::Bool(flag) => OverrideValue::Bool(*flag),
        Value::Int(number) => OverrideValue::Int(*number),
        // By way of its digits, so that 0.1 does not become 0.10000000149.
        Value::Float(number) => OverrideValue::Double(number.to_string().parse().unwrap_or((*number).into())),
        _ => {
            return Err(Error::invalid(format!("the XLA flag {name} cannot be a list or bytes"))
                .advise("Give a list as text, with commas."));
        }
    })
}

/// Plugins refuse an unknown flag or a wrong type themselves. These they accept, and then abort or hang.
fn check_flag(name: &str, value: Option<&OverrideValue>) -> Result<()> {
    let advice = match (name, value) {
        ("xla_cpu_parallel_codegen_split_count", Some(OverrideValue::Int(0..=1024))) => return Ok(()),
        ("xla_cpu_parallel_codegen_split_count", _) => "Give an integer from 0 to 1024.",
        (_, Some(OverrideValue::Bool(false))) => return Ok(()),
        _ if name.starts_with("xla_unsupported_crash_on_") => "Leave it out: it is for debugging XLA.",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("with this value, the XLA flag {name} can crash the compiler")).advise(advice))
}

fn to_proto(assignment: &DeviceAssignment) -> proto::DeviceAssignment {
    let of_partition = |partition| proto::Numbers {
        numbers: assignment
            .device_ids()
            .iter()
            .skip(partition)
            .step_by(assignment.partitions())
            .map(|id| i64::from(*id))
            .collect(),
    };
    proto::DeviceAssignment {
        replicas: assignment.replicas() as i32,
        partitions: assignment.partitions() as i32,
        devices: (0..assignment.partitions()).map(of_partition).collect(),
    }
}

fn check_counts(replicas: i64, partitions: i64, sharded_over: Option<i64>, devices: usize) -> Result<()> {
    if replicas < 1 || partitions < 1 || replicas.saturating_mul(partitions) > devices as i64 {
        let message =
            format!("cannot compile {replicas} replicas of {partitions} partitions for {devices} devices");
        return Err(Error::invalid(message).advise(if replicas < 1 || partitions < 1 {
            "Both must be at least 1.".into()
        } else {
            let needed = replicas.saturating_mul(partitions);
            format!("The program needs {needed} devices. On the CPU, the option cpu_device_count gives more.")
        }));
    }
    // With one partition, the CPU plugin would silently ignore the shardings.
    match sharded_over.filter(|declared| *declared != partitions) {
        Some(declared) => Err(Error::invalid(format!(
            "the program is sharded over {declared} partitions, and the options say {partitions}"
        ))
        .advise("Leave the number out, or export the program again.")),
        None => Ok(()),
    }
}

fn check_assignment(
    assignment: &proto::DeviceAssignment,
    replicas: i64,
    partitions: i64,
    ids: &[i32],
) -> Result<()> {
    let fits = (i64::from(assignment.replicas), i64::from(assignment.partitions)) == (replicas, partitions)
        && assignment.devices.len() as i64 == partitions
        && assignment.devices.iter().all(|devices| devices.numbers.len() as i64 == replicas);
    if !fits {
        return Err(Error::invalid(format!(
            "the device assignment is not one of {replicas} replicas and {partitions} partitions"
        ))
        .advise("Give one assignment, and leave the numbers out."));
    }
    let mut unused: HashSet<i64> = ids.iter().map(|id| i64::from(*id)).collect();
    match assignment.devices.iter().flat_map(|devices| &devices.numbers).find(|id| !unused.remove(id)) {
        Some(id) => Err(Error::invalid(format!(
            "the device assignment has device {id}, which does not exist or is in it twice"
        ))
        .advise("Use each of the devices' ids at most once.")),
        None => Ok(()),
    }
}

impl fmt::Debug for CompileOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompileOptions")
            .field("replicas", &self.build.replicas)
            .field("partitions", &self.build.partitions)
            .field("portable", &self.portable)
            .field("xla_flags", &self.flags)
            .field("without_mends", &self.without_mends)
            .finish_non_exhaustive()
    }
}

#[test]
fn a_float_flag_keeps_its_digits() {
    assert!(to_override("flag", &0.1.into()).unwrap() == OverrideValue::Double(0.1));
}
