//! The options that the official plugins take, and the values that they survive.

use super::value::ValueType;
use super::{Options, Value};
use crate::error::near_miss;
use crate::{Error, Result};

/// Each CPU device is a thread, and 100,000 of them hang the plugin.
const MAX_CPU_DEVICES: i64 = 2048;
pub(crate) const MAX_NODES: i64 = 1 << 20;
const MAX_GPUS: u32 = 1 << 18;
/// The platform under which the options of every GPU's topology are listed.
pub(crate) const GPU_PLATFORM: &str = "cuda";
/// The names of the topology that has this machine's GPUs.
pub(crate) const THIS_MACHINES_GPUS: [&str; 2] = ["cuda", "gpu"];
/// The XLA flag that JAX takes the CPU's number of devices from, and the option that the plugin takes it from.
pub(crate) const DEVICE_COUNT_FLAG: &str = "xla_force_host_platform_device_count";
pub(crate) const DEVICE_COUNT_OPTION: &str = "cpu_device_count";
pub(crate) const COLLECTIVE_TIMEOUT_FLAG: &str = "xla_cpu_collective_call_terminate_timeout_seconds";
/// The flags that XLA's CPU runtime reads from `XLA_FLAGS` itself, whatever a program was compiled with.
pub(crate) const PROCESS_WIDE_FLAGS: [&str; 4] = [
    COLLECTIVE_TIMEOUT_FLAG,
    "xla_cpu_collective_call_warn_stuck_seconds",
    "xla_cpu_collective_call_warn_stuck_timeout_seconds",
    DEVICE_COUNT_FLAG,
];
const INT32: i64 = i32::MAX as i64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Client,
    Topology,
    GpuTopology,
    Compiler,
}

#[derive(Clone, Copy)]
enum Rule {
    Str,
    Bool,
    Int(i64, i64),
    /// One or more integers in a range. The CUDA plugin aborts on a list of no devices.
    Ints(i64, i64),
    /// One integer in a range for each axis of a TPU mesh, of which there are three or four.
    Axes(i64, i64),
    /// Above zero, up to this.
    Fraction(f32),
    /// The text of a GPU cluster's shape.
    Cluster,
}

struct Known {
    platform: &'static str,
    target: Target,
    name: &'static str,
    rule: Rule,
}

const fn client(platform: &'static str, name: &'static str, rule: Rule) -> Known {
    Known { platform, target: Target::Client, name, rule }
}

const fn topology(platform: &'static str, name: &'static str, rule: Rule) -> Known {
    Known { platform, target: Target::Topology, name, rule }
}

const fn gpu_topology(name: &'static str, rule: Rule) -> Known {
    Known { platform: GPU_PLATFORM, target: Target::GpuTopology, name, rule }
}

const KNOWN: &[Known] = &[
    client("cpu", DEVICE_COUNT_OPTION, Rule::Int(1, MAX_CPU_DEVICES)),
    client("cuda", "abort_collectives_on_failure", Rule::Bool),
    client("cuda", "allocator", Rule::Str),
    client("cuda", "collective_memory_size", Rule::Int(0, i64::MAX)),
    client("cuda", "enable_mock_nccl", Rule::Bool),
    client("cuda", "max_inflight_computations", Rule::Int(1, INT32)),
    // Above 1 with unified memory.
    client("cuda", "memory_fraction", Rule::Fraction(64.0)),
    client("cuda", "memory_fraction_policy", Rule::Str),
    client("cuda", "mock_gpu_topology", Rule::Cluster),
    client("cuda", "node_id", Rule::Int(0, MAX_NODES - 1)),
    client("cuda", "num_nodes", Rule::Int(1, MAX_NODES)),
    client("cuda", "partition_index", Rule::Int(0, INT32)),
    client("cuda", "platform_name", Rule::Str),
    client("cuda", "preallocate", Rule::Bool),
    client("cuda", "should_stage_host_to_device_transfers", Rule::Bool),
    client("cuda", "use_tfrt_gpu_client", Rule::Bool),
    client("cuda", "visible_devices", Rule::Ints(0, INT32)),
    client("tpu", "executable_compatibility_check_on_deserialization", Rule::Bool),
    client("tpu", "max_inflight_computations", Rule::Int(1, INT32)),
    client("tpu", "maximum_premapped_buffer_size_for_transfers_in_bytes", Rule::Int(0, i64::MAX)),
    client("tpu", "ml_framework_name", Rule::Str),
    client("tpu", "ml_framework_version", Rule::Str),
    client("tpu", "num_premapped_partitions", Rule::Int(1, INT32)),
    client("tpu", "pinned_host_allocation_mode", Rule::Str),
    client("tpu", "premapped_buffer_size", Rule::Int(0, i64::MAX)),
    client("tpu", "skip_megascale_pjrt_client", Rule::Bool),
    client("tpu", "throttle_low_priority_host_transfers", Rule::Bool),
    client("tpu", "tpu_allow_async_allocations", Rule::Bool),
    client("tpu", "use_global_tpu_system", Rule::Bool),
    client("tpu", "use_tf_pjrt_client", Rule::Int(0, 1)),
    gpu_topology("host_target_machine_options", Rule::Str),
    gpu_topology("target_config", Rule::Str),
    gpu_topology("topology", Rule::Cluster),
    gpu_topology("visible_devices", Rule::Ints(0, INT32)),
    topology("tpu", "chip_config_name", Rule::Str),
    // libtpu divides by these.
    topology("tpu", "chips_per_host_bounds", Rule::Axes(1, 1024)),
    topology("tpu", "num_slices", Rule::Int(1, 4096)),
    topology("tpu", "wrap", Rule::Axes(0, 1)),
];

impl Rule {
    fn value_type(self) -> ValueType {
        match self {
            Self::Str | Self::Cluster => ValueType::Str,
            Self::Bool => ValueType::Bool,
            Self::Int(..) => ValueType::Int,
            Self::Ints(..) | Self::Axes(..) => ValueType::Ints,
            Self::Fraction(_) => ValueType::Float,
        }
    }

    fn allows(self, value: &Value) -> bool {
        let within = |list: &[i64], low, high| list.iter().all(|number| (low..=high).contains(number));
        match (self, value) {
            (Self::Int(low, high), Value::Int(number)) => within(&[*number], low, high),
            (Self::Ints(low, high), Value::Ints(list)) => !list.is_empty() && within(list, low, high),
            (Self::Axes(low, high), Value::Ints(list)) => {
                matches!(list.len(), 3 | 4) && within(list, low, high)
            }
            (Self::Fraction(high), Value::Float(number)) => *number > 0.0 && *number <= high,
            (Self::Cluster, Value::Str(text)) => survives_as_cluster(text),
            (Self::Cluster, Value::Bytes(bytes)) => survives_as_cluster(&String::from_utf8_lossy(bytes)),
            _ => self.value_type() == value.value_type(),
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Str | Self::Bool => self.value_type().to_string(),
            Self::Int(low, i64::MAX) => format!("an integer of at least {low}"),
            Self::Int(low, high) => format!("an integer from {low} to {high}"),
            Self::Ints(low, high) => format!("a list of one or more integers from {low} to {high}"),
            Self::Axes(low, high) => {
                format!("one integer from {low} to {high} for each axis, such as 1,1,1")
            }
            Self::Fraction(high) => format!("a float above 0, up to {high}"),
            Self::Cluster => {
                format!("partitions, hosts in each and GPUs in each, such as 1x2x8, up to {MAX_GPUS} GPUs")
            }
        }
    }
}

/// The three numbers of a text such as `1x2x8`, read as the CUDA plugin does.
pub(crate) fn cluster(text: &str) -> Option<[i64; 3]> {
    let counts: Option<Vec<i64>> = text.split('x').map(|count| count.trim().parse().ok()).collect();
    counts?.try_into().ok()
}

/// The plugin multiplies them unchecked, and allocates for the product. Any other text it refuses.
fn survives_as_cluster(text: &str) -> bool {
    let gpus = |counts: [i64; 3]| {
        counts.into_iter().try_fold(1_u32, |all, count| all.checked_mul(count.try_into().ok()?))
    };
    cluster(text).is_none_or(|counts| gpus(counts).is_some_and(|gpus| (1..=MAX_GPUS).contains(&gpus)))
}

pub(crate) fn value_type(name: &str) -> Option<ValueType> {
    KNOWN.iter().find(|known| known.name == name).map(|known| known.rule.value_type())
}

/// Rules go by the option's name alone, since a plugin can be loaded under any name.
pub(crate) fn check(target: Target, name: &str, value: &Value) -> Result<()> {
    let Some(known) = KNOWN.iter().find(|known| known.target == target && known.name == name) else {
        return Ok(());
    };
    if known.rule.allows(value) {
        return Ok(());
    }
    let given = match value.value_type() {
        same if same == known.rule.value_type() => value.to_string().chars().take(60).collect(),
        other => other.to_string(),
    };
    Err(Error::invalid(format!("option {name} cannot be {given}"))
        .advise(format!("Give {}.", known.rule.describe())))
}

/// Refuses a near miss of one of the platform's options, which the CPU plugin would ignore.
pub(crate) fn check_spelling(platform: &str, target: Target, options: &Options) -> Result<()> {
    let names =
        || KNOWN.iter().filter(|known| (known.platform, known.target) == (platform, target)).map(|k| k.name);
    for (name, _) in options.iter().filter(|(name, _)| names().all(|known| known != *name)) {
        if let Some(meant) = near_miss(name, names()) {
            return Err(Error::invalid(format!("the {platform} plugin has no option {name}"))
                .advise(format!("Did you mean {meant}?")));
        }
    }
    Ok(())
}

/// Warns of each option that is not one of the platform's, for a plugin that would ignore it in silence.
pub(crate) fn warn_of_unknown(platform: &str, target: Target, options: &Options) {
    let is_known = |name: &str| {
        KNOWN.iter().any(|known| (known.platform, known.target, known.name) == (platform, target, name))
    };
    for (name, _) in options.iter().filter(|(name, _)| !is_known(name)) {
        let advice = match name.trim_start_matches('-').starts_with("xla_") {
            true => "An XLA flag belongs in XLA_FLAGS.",
            false => "Check its name, or leave it out.",
        };
        tracing::warn!(
            "the {platform} plugin is not known to take the option {name}, and may ignore it. {advice}"
        );
    }
}

impl crate::Options {
    /// Returns whether a platform, such as `cpu`, is known to take the option of this name, or `None` if no platform is.
    pub fn is_known_for(name: &str, platform: &str) -> Option<bool> {
        value_type(name).map(|_| KNOWN.iter().any(|known| known.name == name && known.platform == platform))
    }
}
