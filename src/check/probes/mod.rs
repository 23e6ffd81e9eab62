//! The list of probes. Scripts depend on their names.

mod buffers;
mod compiler;
mod devices;
mod errors;
mod events;
mod executables;
mod init;
mod layouts;
mod serialization;
mod sizes;
mod table;
mod topologies;

use std::sync::LazyLock;

use super::subject::Subject;
use super::verdict::Probed;

// The probes that others need. Each stands before those others in the list.
const OPEN: &str = "table.open";
const VERSION: &str = "table.version";
const INITIALIZED: &str = "init.first";
const CLIENT: &str = "device.client";
const COMPILED: &str = "executable.compile";
const EXECUTED: &str = "executable.execute";
const RUN: &str = "executable.run";
const TOPOLOGY: &str = "topology.create";

static ALL: LazyLock<Vec<Probe>> = LazyLock::new(|| {
    let families = [
        table::probes,
        init::probes,
        devices::probes,
        buffers::probes,
        layouts::probes,
        events::probes,
        executables::probes,
        compiler::probes,
        topologies::probes,
        serialization::probes,
        sizes::probes,
        errors::probes,
    ];
    families.iter().flat_map(|probes| probes()).collect()
});

type Body = dyn Fn(&Subject<'_>) -> Probed + Send + Sync;

pub struct Probe {
    /// The probe's family, a dot, and its own name.
    pub name: String,
    pub expects: &'static str,
    /// The probe that must have passed for this one to mean anything.
    pub needs: Option<&'static str>,
    pub run: Box<Body>,
}

fn probe(
    name: &str,
    needs: impl Into<Option<&'static str>>,
    expects: &'static str,
    run: impl Fn(&Subject<'_>) -> Probed + Send + Sync + 'static,
) -> Probe {
    Probe { name: name.to_owned(), expects, needs: needs.into(), run: Box::new(run) }
}

impl Probe {
    fn family(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub fn depends_on(&self, other: &Self) -> bool {
        self.needs.and_then(find).is_some_and(|needed| needed.name == other.name || needed.depends_on(other))
    }
}

pub fn find(name: &str) -> Option<&'static Probe> {
    ALL.iter().find(|probe| probe.name == name)
}

/// What a user may ask for: each family and each probe.
pub fn names() -> Vec<&'static str> {
    let mut names: Vec<&str> = ALL.iter().map(Probe::family).collect();
    names.dedup();
    names.extend(ALL.iter().map(|probe| probe.name.as_str()));
    names
}

/// With no names, all.
pub fn named(names: &[String]) -> Vec<&'static Probe> {
    let is_named = |probe: &Probe| names.iter().any(|name| *name == probe.name || name == probe.family());
    ALL.iter().filter(|probe| names.is_empty() || is_named(probe)).collect()
}

pub fn with_prerequisites(wanted: &[&Probe]) -> Vec<&'static Probe> {
    let is_wanted =
        |probe: &&Probe| wanted.iter().any(|other| other.name == probe.name || other.depends_on(probe));
    ALL.iter().filter(is_wanted).collect()
}
