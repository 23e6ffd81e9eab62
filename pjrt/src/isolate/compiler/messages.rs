//! The messages between a process and the helper that compiles for it.

use serde::{Deserialize, Serialize};

use crate::OptimizedProgram;
use crate::executable::snapshot::Snapshot;
use crate::isolate::{Role, wire};

pub(super) struct Compiler;

impl Role for Compiler {
    const NAME: &str = "compiler";
    type Request = Request;
    type Message = ();
    /// After a compilation, the saved executable is attached. For a topology, so is the optimised program.
    type Reply = Result<Option<Details>, wire::Error>;
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    SetUp(Box<Setup>),
    /// The program and its serialised options are attached. These mends have been made to them.
    Compile(Vec<String>),
}

/// The settings that a helper needs in order to compile as its parent would.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Setup {
    pub source: wire::Source,
    pub hardware: Hardware,
    /// The platform and the name of each handler. The compiler only asks whether they exist.
    pub handlers: Vec<(String, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Hardware {
    /// A client with these options.
    Client(wire::Values),
    /// A topology with this name and these options.
    Named(String, wire::Values),
    /// A topology in its saved form.
    Saved(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "crate::MemoryUse")]
struct MemoryUse {
    code_bytes: i64,
    argument_bytes: i64,
    output_bytes: i64,
    alias_bytes: i64,
    temp_bytes: i64,
    host_temp_bytes: i64,
    peak_bytes: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Memory(#[serde(with = "MemoryUse")] crate::MemoryUse);

/// A [`Snapshot`] without the code of its optimised program.
#[derive(Serialize, Deserialize)]
pub(super) struct Details {
    name: String,
    replicas: usize,
    partitions: usize,
    memory_use: Option<Memory>,
    costs: Option<wire::Values>,
    fingerprint: Option<Vec<u8>>,
    /// In a list, since JSON has one null.
    code_size: Vec<Option<usize>>,
    optimized_format: Option<String>,
}

impl Details {
    /// Also returns the code.
    pub fn of(snapshot: Snapshot) -> (Self, Vec<u8>) {
        let Snapshot { name, replicas, partitions, memory_use, costs, fingerprint, code_size, optimized } =
            snapshot;
        let (optimized_format, code) = optimized.map(|program| (program.format, program.code)).unzip();
        let (memory_use, costs) = (memory_use.map(Memory), costs.as_ref().map(wire::Values::new));
        let code_size = Vec::from_iter(code_size);
        (
            Self { name, replicas, partitions, memory_use, costs, fingerprint, code_size, optimized_format },
            code.unwrap_or_default(),
        )
    }

    pub fn into_snapshot(self, code: Vec<u8>) -> Snapshot {
        Snapshot {
            name: self.name,
            replicas: self.replicas,
            partitions: self.partitions,
            memory_use: self.memory_use.map(|memory| memory.0),
            costs: self.costs.map(wire::Values::collect),
            fingerprint: self.fingerprint,
            code_size: self.code_size.first().copied(),
            optimized: self.optimized_format.map(|format| OptimizedProgram { format, code }),
        }
    }
}
