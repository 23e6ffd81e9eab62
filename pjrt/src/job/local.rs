//! Shares a host's GPUs among the nodes that a scheduler has started on it.

use super::cluster::{Environment, Variables, variable};
use crate::plugin::load::reading_environment;
use crate::{Error, Result};

/// The variables that Slurm sets when it gives each task GPUs of its own.
const SLURM_BINDINGS: [&str; 4] =
    ["SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_PER_TASK", "SLURM_TRES_BIND"];

/// A node's place among those that Slurm or Open MPI has started on its host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalRank {
    /// This node's number among the host's nodes.
    pub rank: Option<usize>,
    /// The CUDA ordinals that it is to use, unless that is all.
    pub gpus: Option<Vec<i64>>,
}

impl LocalRank {
    /// Reads this process's environment. It fails for a variable that is malformed.
    pub fn detect() -> Result<Self> {
        reading_environment(|| Self::of(&variable))
    }

    fn of(variables: Variables<'_>) -> Result<Self> {
        let environment = Environment(variables);
        let (rank, ranks) = match environment.number("OMPI_COMM_WORLD_LOCAL_RANK")? {
            Some(rank) => (Some(rank), environment.number("OMPI_COMM_WORLD_LOCAL_SIZE")?),
            None if variables("SLURM_STEP_NODELIST").is_some() => {
                let counts = variables("SLURM_STEP_TASKS_PER_NODE").zip(environment.number("SLURM_NODEID")?);
                (
                    environment.number("SLURM_LOCALID")?,
                    counts.and_then(|(counts, host)| tasks_on(&counts, host)),
                )
            }
            None => (None, None),
        };
        if let Some(list) = variables("JAX_LOCAL_DEVICE_IDS") {
            let ids: Option<Vec<i64>> =
                list.split(',').map(|id| id.trim().parse::<u16>().ok().map(i64::from)).collect();
            let refuse = || {
                Error::invalid(format!("JAX_LOCAL_DEVICE_IDS is {list:.200?}, which is not a list of GPUs"))
                    .advise("Write it as 0,1, or unset it.")
            };
            return Ok(Self { rank, gpus: Some(ids.ok_or_else(refuse)?) });
        }
        let binds_gpus = |name: &&str| {
            variables(name).is_some_and(|value| {
                let is_for_gpus =
                    name.starts_with("SLURM_GPU") || value.contains("gres/gpu") || value.contains("gres:gpu");
                is_for_gpus && !value.ends_with("none")
            })
        };
        let visible = variables("CUDA_VISIBLE_DEVICES").map_or(usize::MAX, |list| list.split(',').count());
        let shares_gpus = ranks.is_some_and(|ranks| (2..=visible).contains(&ranks))
            && !SLURM_BINDINGS.iter().any(binds_gpus);
        Ok(Self { rank, gpus: rank.filter(|_| shares_gpus).map(|rank| vec![rank as i64]) })
    }
}

/// Reads one host's count from a list such as `2(x3),1`.
fn tasks_on(counts: &str, mut host: usize) -> Option<usize> {
    for entry in counts.split(',') {
        let (count, hosts) =
            entry.strip_suffix(')').and_then(|entry| entry.split_once("(x")).unwrap_or((entry, "1"));
        match host.checked_sub(hosts.parse().ok()?) {
            Some(later) => host = later,
            None => return count.parse().ok(),
        }
    }
    None
}

#[test]
fn only_ranks_that_share_gpus_get_one_each() {
    const OPEN_MPI: &str = "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2";
    const SLURM: &str =
        "SLURM_STEP_NODELIST=n[1-4] SLURM_STEP_TASKS_PER_NODE=4(x3),1 SLURM_NODEID=2 SLURM_LOCALID=3";
    let of = |variables: String| {
        let pairs = || variables.split_whitespace().filter_map(|pair| pair.split_once('='));
        LocalRank::of(&|name| pairs().rfind(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    };
    for (scheduler, more, gpus) in [
        ("", "", &[][..]),
        ("", "SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=2", &[]),
        (OPEN_MPI, "", &[1]),
        (OPEN_MPI, SLURM, &[1]),
        (OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1", &[]),
        (OPEN_MPI, "CUDA_VISIBLE_DEVICES=5", &[]),
        (OPEN_MPI, "JAX_LOCAL_DEVICE_IDS=2,3", &[2, 3]),
        (SLURM, "CUDA_VISIBLE_DEVICES=0,1,2,3 SLURM_TRES_PER_TASK=cpu=8 SLURM_GPU_BIND=none", &[3]),
        (SLURM, "SLURM_NODEID=3 SLURM_LOCALID=0", &[]),
        (SLURM, "SLURM_TRES_PER_TASK=cpu=8,gres/gpu=4", &[]),
        (SLURM, "SLURM_GPUS_PER_TASK=4", &[]),
    ] {
        assert_eq!(
            of(format!("{scheduler} {more}")).unwrap().gpus.unwrap_or_default(),
            gpus,
            "{scheduler} {more}"
        );
    }
    assert_eq!(of(SLURM.into()).unwrap().rank, Some(3));
    assert!(of("JAX_LOCAL_DEVICE_IDS=0,-1".into()).unwrap_err().to_string().contains("0,-1"));
}
