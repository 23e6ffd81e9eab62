//! What a program says about itself.

pub(crate) mod collective;
pub(crate) mod shardings;
mod value;

use std::collections::BTreeSet;

pub use collective::{Collective, Grouping};
pub use value::Value;

use crate::ir::{Attribute, Kind, Module, lossy};
use crate::structure::{Structure, channel};

/// A program's signature, devices, collectives and calls. [`Program::summary`](crate::Program::summary) reads it.
#[derive(Clone, Debug)]
pub struct Summary {
    name: Option<String>,
    declared_replicas: Option<i64>,
    sharded_over: Option<i64>,
    /// The parameters and the results of `main`, if it was read.
    signature: Option<(Vec<Value>, Vec<Value>)>,
    host_sends: BTreeSet<i64>,
    host_recvs: BTreeSet<i64>,
    functions: Vec<Function>,
    collectives: Vec<Collective>,
    targets: Vec<String>,
}

/// One of a program's functions, or of an HLO proto's computations.
#[derive(Clone, Debug)]
pub struct Function {
    name: String,
    callees: Vec<usize>,
}

impl Function {
    /// Returns the function's name, without the `@`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the functions that it calls, as sorted indices into [`Summary::functions`].
    pub fn callees(&self) -> &[usize] {
        &self.callees
    }
}

impl Summary {
    pub(crate) fn of(structure: &Structure<'_>) -> Self {
        let module = &structure.module;
        let name = module.operations.first().filter(|first| first.kind == Kind::Module);
        let mut summary = Self {
            name: name.and_then(|first| module.string(first, "sym_name")).map(lossy),
            declared_replicas: declared(module, "mhlo.num_replicas").filter(|count| *count >= 0),
            sharded_over: sharded_over(module),
            signature: None,
            host_sends: host_channels(structure, b"send"),
            host_recvs: host_channels(structure, b"recv"),
            functions: Vec::new(),
            collectives: Vec::new(),
            targets: Vec::new(),
        };
        if !module.is_complete {
            return summary;
        }
        let meshes = shardings::Meshes::of(module);
        let main = structure.main_operation().map(|main| &module.operations[main]);
        // JAX wraps a function with symbolic dimensions or tokens in a `main` whose parameters have no names.
        let wrapped = structure.functions.iter().find(|each| &*each.name == "_wrapped_jax_export_main");
        let named = wrapped.map(|each| &module.operations[each.operation]);
        summary.signature = main.and_then(|main| {
            value::signature(module, main, named.unwrap_or(main), &meshes, summary.partitions())
        });
        summary.collectives = collective::all(structure, &meshes);
        let function = |each: &crate::structure::Function| Function {
            name: each.name.to_string(),
            callees: each.calls.iter().map(|call| call.callee).collect::<BTreeSet<_>>().into_iter().collect(),
        };
        summary.functions = structure.functions.iter().map(function).collect();
        let custom_calls = module.operations.iter().filter(|each| each.kind == Kind::CustomCall);
        let targets = custom_calls
            .filter_map(|call| module.get(call, "call_target_name").and_then(Attribute::as_string));
        summary.targets = targets.collect::<BTreeSet<_>>().into_iter().map(lossy).collect();
        summary
    }

    /// Returns the name of the module, if the program has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Returns whether the signature of `main` was read. If not, it has no parameters or results here.
    pub fn has_signature(&self) -> bool {
        self.signature.is_some()
    }

    /// Returns the parameters of `main`.
    pub fn parameters(&self) -> &[Value] {
        self.signature.as_ref().map_or(&[], |(parameters, _)| parameters)
    }

    /// Returns the results of `main`. A single tuple counts as its elements, as it does in a run's outputs.
    pub fn results(&self) -> &[Value] {
        self.signature.as_ref().map_or(&[], |(_, results)| results)
    }

    /// Returns the number of replicas that the module declares in `mhlo.num_replicas`, or 1.
    pub fn replicas(&self) -> usize {
        self.declared_replicas.unwrap_or(1) as usize
    }

    /// Returns the number of partitions that the module declares in `mhlo.num_partitions`, or else that the
    /// program's shardings name, or 1.
    pub fn partitions(&self) -> usize {
        self.sharded_over.unwrap_or(1) as usize
    }

    /// Returns the channels on which the program sends to the host.
    pub fn host_sends(&self) -> &BTreeSet<i64> {
        &self.host_sends
    }

    /// Returns the channels on which the program receives from the host.
    pub fn host_recvs(&self) -> &BTreeSet<i64> {
        &self.host_recvs
    }

    /// Returns the functions, in the order of the source.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// Returns the collectives of all functions, in the order of the source. The partitioner may add more.
    pub fn collectives(&self) -> &[Collective] {
        &self.collectives
    }

    /// Returns the targets of the program's custom calls, sorted and without repeats.
    pub fn custom_call_targets(&self) -> &[String] {
        &self.targets
    }
}

fn declared(module: &Module<'_>, key: &str) -> Option<i64> {
    module.operations.iter().find_map(|each| module.get(each, key)?.as_integer())
}

/// Returns the number of partitions that the module declares or that its shardings name, if there are several.
pub(crate) fn sharded_over(module: &Module<'_>) -> Option<i64> {
    declared(module, "mhlo.num_partitions")
        .filter(|count| *count > 1)
        .or_else(|| shardings::first_size(module))
}

fn host_channels(structure: &Structure<'_>, operation: &[u8]) -> BTreeSet<i64> {
    let module = &structure.module;
    let transfers = structure.needed().map(|(_, each)| each).filter(|each| each.name.starts_with(operation));
    transfers
        .filter(|each| module.get(each, "is_host_transfer").and_then(Attribute::as_bool) == Some(true))
        .filter_map(|each| channel(module, each))
        .collect()
}
