//! A program's collectives, and whether they fit its replicas and partitions.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::shardings::Meshes;
use crate::ir::{Attribute, Iota, Kind, Module, Operation};
use crate::sharding::transposed_iota;
use crate::structure::{Structure, channel};
use crate::types;
use crate::{Fault, FaultKind, dense};

/// An operation in which devices exchange data.
#[derive(Clone, Debug)]
pub struct Collective {
    operation: &'static str,
    function: Arc<str>,
    grouping: Option<Grouping>,
    /// The grouping that it has with a channel, for when it is not known whether it has one.
    with_channel: Grouping,
    groups: Option<Groups>,
    has_groups_of_mesh: bool,
    /// The sizes of group that its results' sizes or its split count are made for.
    implied_sizes: BTreeSet<u64>,
    /// The operation's name and location, if the compiler keeps it.
    description: Option<String>,
}

/// What the ids in a [`Collective`]'s groups stand for. The names are those of StableHLO's specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Grouping {
    /// Replicas. Each partition has groups of its own.
    CrossReplica,
    /// Partitions. Each replica has groups of its own.
    CrossPartition,
    /// Replicas. A group has all the partitions of its replicas.
    CrossReplicaAndPartition,
    /// Devices, each numbered as its replica times the number of partitions, plus its partition.
    FlattenedIds,
}

impl Collective {
    /// Returns the operation's name in StableHLO, without the dialect, such as `all_reduce`.
    pub fn operation(&self) -> &str {
        self.operation
    }

    /// Returns the name of the function that the collective is in.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// Returns what the ids in the collective's groups stand for, or `None` if the reader does not know the
    /// form of its channel.
    pub fn grouping(&self) -> Option<Grouping> {
        self.grouping
    }

    /// Returns the collective's groups of ids, without padding, unless the reader does not know their form.
    ///
    /// Groups that are given as an iota or as a mesh's axes are also left unknown once a program's have over
    /// a million ids.
    ///
    /// An empty list stands for one group of all. For `collective_permute`, each group is a source and a target.
    pub fn groups(&self) -> Option<&[Vec<i64>]> {
        self.groups.as_deref()
    }

    /// Returns the collective's name and place if its groups are the axes of a mesh, which needs StableHLO 1.16.
    pub fn with_groups_of_mesh(&self) -> Option<&str> {
        self.description.as_deref().filter(|_| self.has_groups_of_mesh)
    }

    /// Refuses a collective that does not fit these counts, which XLA answers with an abort, a wrong result or
    /// uninitialised memory.
    pub fn check(&self, replicas: u32, partitions: u32) -> Result<(), Fault> {
        let (replicas, partitions) = (i64::from(replicas), i64::from(partitions));
        let (Some(description), Some(groups)) = (&self.description, self.groups()) else { return Ok(()) };
        let misfit = |grouping| self.misfit(groups, grouping, replicas, partitions);
        if self.grouping.is_none() && misfit(Grouping::CrossReplica).is_none() {
            return Ok(());
        }
        let grouping = self.grouping.unwrap_or(self.with_channel);
        let Some(problem) = misfit(grouping) else { return Ok(()) };
        const REPLICAS: &str = "mhlo.num_replicas on the module, or replicas in the compile options";
        const PARTITIONS: &str = "mhlo.num_partitions on the module, or partitions in the compile options";
        let advice = match grouping {
            Grouping::CrossPartition => {
                format!("With a channel, its ids are partitions. Correct them, or set {PARTITIONS}.")
            }
            Grouping::FlattenedIds => {
                format!("Correct the operation, or set {REPLICAS}; or set {PARTITIONS}.")
            }
            _ => format!("Correct the operation, or set {REPLICAS}."),
        };
        let devices = format!("{} and {}", counted(replicas, "replica"), counted(partitions, "partition"));
        let message = format!("{description} {problem}, and the program is compiled for {devices}");
        Err(Fault::new(FaultKind::Invalid, message, advice))
    }

    fn misfit(
        &self,
        groups: &[Vec<i64>],
        grouping: Grouping,
        replicas: i64,
        partitions: i64,
    ) -> Option<String> {
        let (noun, count, devices_per_id) = match grouping {
            Grouping::CrossReplica => ("replica", replicas, 1),
            Grouping::CrossPartition => ("partition", partitions, 1),
            Grouping::CrossReplicaAndPartition => ("replica", replicas, partitions),
            Grouping::FlattenedIds => ("device", replicas.saturating_mul(partitions), 1),
        };
        let ids = || groups.iter().flatten().copied();
        if let Some(id) = ids().find(|id| !(0..count).contains(id)) {
            return Some(format!("names {noun} {id}"));
        }
        if self.operation == "collective_permute" {
            return None;
        }
        let mut seen = HashSet::new();
        if let Some(id) = ids().find(|id| !seen.insert(*id)) {
            return Some(format!("has {noun} {id} in its groups twice"));
        }
        let needs_all = !groups.is_empty() && self.operation != "collective_broadcast";
        if let Some(id) = (0..count).find(|id| !seen.contains(id)).filter(|_| needs_all) {
            return Some(format!("has {noun} {id} in no group"));
        }
        let sizes = groups.iter().map(|group| group.len() as i64).chain(groups.is_empty().then_some(count));
        let (size, implied) = sizes.map(|size| size.saturating_mul(devices_per_id)).find_map(|size| {
            Some((size, self.implied_sizes.iter().find(|implied| **implied != size as u64)?))
        })?;
        Some(format!("is sized for groups of {implied}, but its group has {}", counted(size, "device")))
    }
}

fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn all(structure: &Structure<'_>, meshes: &Meshes<'_>) -> Vec<Collective> {
    let (module, mut decoded, mut iotas) = (&structure.module, HashMap::new(), Iotas::default());
    let read = |(id, operation): (usize, &Operation<'_>)| {
        let Kind::Collective(name) = operation.kind else { return None };
        let is_permute = name == "collective_permute";
        let listed = module.get(operation, if is_permute { "source_target_pairs" } else { "replica_groups" });
        // In bytecode, many operations share one attribute.
        let groups = listed.and_then(|listed| {
            let decode = || groups(module, meshes, &mut iotas, listed, is_permute);
            decoded.entry((std::ptr::from_ref(listed), is_permute)).or_insert_with(decode).clone()
        });
        let uses_global_ids =
            module.get(operation, "use_global_device_ids").and_then(Attribute::as_bool) == Some(true);
        let with_channel = match name {
            "all_gather" | "all_reduce" | "reduce_scatter" if uses_global_ids => Grouping::FlattenedIds,
            "all_gather" | "all_reduce" | "reduce_scatter" => Grouping::CrossReplicaAndPartition,
            _ => Grouping::CrossPartition,
        };
        let channel = channel(module, operation);
        Some(Collective {
            operation: name,
            function: structure.function_name(id)?,
            grouping: channel.map(|channel| if channel > 0 { with_channel } else { Grouping::CrossReplica }),
            with_channel,
            groups,
            has_groups_of_mesh: matches!(listed, Some(Attribute::MeshGroups(..))),
            implied_sizes: implied_sizes(module, operation, name),
            description: structure.is_needed[id].then(|| structure.describe(id)),
        })
    };
    module.operations.iter().enumerate().filter_map(read).collect()
}

/// Returns the groups of one collective, if the reader knows their form.
pub(crate) fn groups_of(module: &Module<'_>, collective: &Operation<'_>) -> Option<Groups> {
    let listed = module.get(collective, "replica_groups")?;
    let meshes =
        if matches!(listed, Attribute::MeshGroups(..)) { Meshes::of(module) } else { Meshes::none(module) };
    groups(module, &meshes, &mut Iotas::default(), listed, false)
}

fn implied_sizes(module: &Module<'_>, collective: &Operation<'_>, name: &str) -> BTreeSet<u64> {
    let counts = collective.operand_types.iter().zip(&collective.result_types);
    let counts = counts.filter_map(|(operand, result)| {
        types::element_count(module, *operand).zip(types::element_count(module, *result))
    });
    let ratio = |whole: u64, part: u64| whole.checked_div(part).filter(|ratio| ratio * part == whole);
    match name {
        "all_gather" => counts.filter_map(|(operand, result)| ratio(result, operand)).collect(),
        "reduce_scatter" => counts.filter_map(|(operand, result)| ratio(operand, result)).collect(),
        _ => module
            .get(collective, "split_count")
            .and_then(|count| count.as_integer()?.try_into().ok())
            .into_iter()
            .collect(),
    }
}

type Groups = Arc<[Vec<i64>]>;

/// The groups that have been written out from a few numbers, which could stand for gigabytes.
#[derive(Default)]
struct Iotas {
    known: HashMap<Iota, Option<Groups>>,
    ids: usize,
}

impl Iotas {
    fn expand(&mut self, iota: Iota) -> Option<Groups> {
        /// Enough for 128 ways to group 8,192 devices.
        const MAX_IDS: usize = 1 << 20;
        let expand = |Iota { dims, permutation, group_size }: &Iota| {
            let count = dims.iter().try_fold(1, |all: usize, dim| all.checked_mul(*dim))?;
            self.ids = self.ids.checked_add(count).filter(|all| *all <= MAX_IDS && *group_size > 0)?;
            let ids = transposed_iota(dims, permutation)?;
            Some(ids.chunks(*group_size).map(|group| group.iter().map(|id| *id as i64).collect()).collect())
        };
        self.known.entry(iota).or_insert_with_key(expand).clone()
    }
}

fn groups(
    module: &Module<'_>,
    meshes: &Meshes<'_>,
    iotas: &mut Iotas,
    listed: &Attribute<'_>,
    are_pairs: bool,
) -> Option<Groups> {
    match listed {
        Attribute::Lists(lists) => Some(lists[..].into()),
        Attribute::IotaGroups(iota) => iotas.expand((**iota).clone()),
        Attribute::MeshGroups(mesh, axes) => {
            let (sizes, mut permutation) = meshes.arrange(*mesh, axes.iter())?;
            let dims: Vec<usize> = sizes.into_iter().map(|size| size as usize).collect();
            let group_size = permutation[..axes.len()]
                .iter()
                .fold(1, |all: usize, axis| all.saturating_mul(dims[*axis as usize]));
            permutation.rotate_left(axes.len());
            iotas.expand(Iota { dims, permutation, group_size })
        }
        Attribute::Dense(table, _) => {
            let [_, width] = *types::tensor(module, *table)?.dims() else { return None };
            let without_padding =
                |group: &[i64]| group.iter().copied().filter(|id| are_pairs || *id != -1).collect();
            Some(dense::integers(module, listed)?.chunks(width.max(1)).map(without_padding).collect())
        }
        _ => None,
    }
}
