//! Reads a node's place in its job from the scheduler's variables. No server is asked.
//!
//! Coordinator addresses are worked out as JAX does, so that we find a JAX process 0.

#[cfg(test)]
mod tests;

use std::path::Path;

use crate::{Error, Result};

/// JAX takes its port from the last 4,096, by the job's number.
const FIRST_PORT: usize = 61_440;
const PORTS: usize = 4096;
const GKE_PORT: usize = 8482;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Cluster {
    pub node_id: Option<usize>,
    pub nodes: Option<usize>,
    /// `host:port`.
    pub coordinator: Option<String>,
    /// The same on all nodes, and unlike that of other jobs.
    pub name: Option<String>,
}

/// Gives a variable's value, unless it is unset or blank.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(super) struct Environment<'a>(pub Variables<'a>);

/// Reads this process's environment, as [`Variables`] does.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn detect(variables: Variables<'_>) -> Result<Cluster> {
    let environment = Environment(variables);
    // Open MPI first: under Slurm, its processes inherit the variables of its own daemons.
    let schedulers = [Environment::open_mpi, Environment::slurm, Environment::gke, Environment::kubernetes];
    let found = schedulers
        .iter()
        .find_map(|detect| detect(&environment).transpose())
        .transpose()?
        .unwrap_or_default();
    Ok(Cluster {
        node_id: environment.number("JAX_PROCESS_ID")?.or(found.node_id),
        nodes: environment
            .number("JAX_NUM_PROCESSES")?
            .or(environment.number("JAX_PROCESS_COUNT")?)
            .or(found.nodes),
        coordinator: variables("JAX_COORDINATOR_ADDRESS").or(found.coordinator),
        name: found.name,
    })
}

impl Environment<'_> {
    pub fn number(&self, name: &str) -> Result<Option<usize>> {
        let refuse = |text| {
            Error::invalid(format!("{name} is {text:?}, which is not a whole number"))
                .advise("Correct it or unset it.")
        };
        self.0(name).map(|text| text.parse().map_err(|_| refuse(text))).transpose()
    }

    fn address(&self, host: &str, port: usize) -> Result<String> {
        Ok(format!("{host}:{}", self.number("JAX_COORDINATOR_PORT")?.unwrap_or(port)))
    }

    fn open_mpi(&self) -> Result<Option<Cluster>> {
        let Some(node_id) = self.number("OMPI_COMM_WORLD_RANK")? else { return Ok(None) };
        // Up to version 4: `1531576320.0;tcp://10.0.0.1,10.0.0.2:34911`, or `tcp6://[…]`.
        let uri = self.0("OMPI_MCA_orte_hnp_uri").unwrap_or_default();
        let job = uri.split_once('.').and_then(|(job, _)| job.parse::<usize>().ok());
        let before = |rest: &str, ends: [char; 2]| rest.split(ends).next().unwrap_or_default().to_owned();
        let host = (uri.split_once("tcp://").map(|(_, rest)| before(rest, [',', ':'])))
            .or(uri.split_once("tcp6://[").map(|(_, rest)| format!("[{}]", before(rest, [',', ']']))));
        let coordinator =
            host.zip(job).map(|(host, job)| self.address(&host, FIRST_PORT + job / PORTS % PORTS));
        let name =
            self.0("PMIX_NAMESPACE").or(job.map(|job| job.to_string())).map(|job| format!("ompi-{job}"));
        Ok(Some(Cluster {
            node_id: Some(node_id),
            nodes: self.number("OMPI_COMM_WORLD_SIZE")?,
            coordinator: coordinator.transpose()?,
            name,
        }))
    }

    /// Only inside a step: a batch script has `SLURM_NTASKS` too, but is a single process.
    fn slurm(&self) -> Result<Option<Cluster>> {
        let (Some(hosts), Some(job)) = (self.0("SLURM_STEP_NODELIST"), self.number("SLURM_JOB_ID")?) else {
            return Ok(None);
        };
        Ok(Some(Cluster {
            node_id: self.number("SLURM_PROCID")?,
            nodes: self.number("SLURM_STEP_NUM_TASKS")?.or(self.number("SLURM_NTASKS")?),
            coordinator: Some(self.address(&first_host(&hosts), FIRST_PORT + job % PORTS)?),
            name: Some(format!("slurm-{job}.{}", self.0("SLURM_STEP_ID").unwrap_or_default())),
        }))
    }

    fn gke(&self) -> Result<Option<Cluster>> {
        // libtpu puts a warning in this variable when it is unset.
        let Ok(Some(worker)) = self.number("TPU_WORKER_ID") else { return Ok(None) };
        let in_file =
            self.0("TPU_PROCESS_ADDRESSES_PATH").map(|path| read_addresses(path.as_ref())).transpose()?;
        let Some(hosts) = in_file.or(self.0("TPU_PROCESS_ADDRESSES")).or(self.0("TPU_WORKER_HOSTNAMES"))
        else {
            return Ok(None);
        };
        let in_slice = hosts.split(',').count();
        let first = self.0("MEGASCALE_COORDINATOR_ADDRESS").unwrap_or(hosts);
        let first = first.split([',', ':']).next().unwrap_or_default().trim();
        Ok(Some(Cluster {
            node_id: Some(
                self.number("MEGASCALE_SLICE_ID")?
                    .unwrap_or(0)
                    .saturating_mul(in_slice)
                    .saturating_add(worker),
            ),
            nodes: Some(self.number("MEGASCALE_NUM_SLICES")?.unwrap_or(1).saturating_mul(in_slice)),
            coordinator: Some(self.address(first, GKE_PORT)?),
            name: Some(format!("gke-{first}")),
        }))
    }

    /// An indexed job's pods are told their index, and their host name is `JOB-INDEX`.
    fn kubernetes(&self) -> Result<Option<Cluster>> {
        let Some(index) = self.number("JOB_COMPLETION_INDEX")? else { return Ok(None) };
        let name = self.0("HOSTNAME")
            .and_then(|host| Some(format!("k8s-{}", host.strip_suffix(&format!("-{index}"))?)));
        Ok(Some(Cluster { node_id: Some(index), name, ..Cluster::default() }))
    }
}

/// Returns the list of addresses in a file, with only commas between them.
fn read_addresses(path: &Path) -> Result<String> {
    let bytes = crate::program::read_file(path, 64 << 20)
        .map_err(|error| error.context("TPU_PROCESS_ADDRESSES_PATH is set"))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let addresses: Vec<&str> =
        text.split([',', '\n']).map(str::trim).filter(|address| !address.is_empty()).collect();
    if addresses.is_empty() {
        return Err(Error::invalid(format!(
            "TPU_PROCESS_ADDRESSES_PATH names {}, which lists no address",
            path.display()
        ))
        .advise("Start once the file has been written, or unset the variable."));
    }
    Ok(addresses.join(","))
}

/// The first host of a list such as `rack[2-3]n[07,10-12],login`.
pub(crate) fn first_host(list: &str) -> String {
    let (mut host, mut in_brackets, mut past_first) = (String::new(), false, false);
    for c in list.chars() {
        match c {
            '[' | ']' => (in_brackets, past_first) = (c == '[', false),
            ',' | '-' if in_brackets => past_first = true,
            ',' => break,
            _ if !past_first => host.push(c),
            _ => {}
        }
    }
    host
}
