//! How a module hangs together: its functions, their calls, and which operations the compiler keeps.

use std::collections::HashMap;
use std::sync::Arc;

use crate::ir::{Attribute, AttributeId, Kind, Module, Operation, OperationId, Place, lossy, shown};

pub(crate) struct Structure<'m> {
    pub module: Module<'m>,
    pub functions: Vec<Function>,
    by_name: HashMap<Vec<u8>, usize>,
    pub main: Option<usize>,
    /// For each operation, the function that it is in.
    function_of: Vec<Option<usize>>,
    /// For each operation, whether `main` needs it, for its result or for its effect.
    pub is_needed: Vec<bool>,
    /// A call that leads back to its own function.
    pub recursion: Option<OperationId>,
    /// The most regions and calls that any operation is inside.
    pub depth: usize,
}

pub(crate) struct Function {
    pub operation: OperationId,
    pub name: Arc<str>,
    pub calls: Vec<Call>,
    /// How many regions its deepest operation is inside. It is 0 if there is no body.
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub operation: OperationId,
    pub callee: usize,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    Open,
    /// With the function's depth, calls included.
    Done(usize),
}

impl<'m> Structure<'m> {
    pub fn of(owned: Module<'m>) -> Self {
        let module = &owned;
        let operations = &module.operations[..];
        let (mut functions, mut by_name) = (Vec::new(), HashMap::new());
        let (mut function_of, mut depths) = (vec![None; operations.len()], vec![0; operations.len()]);
        for (id, operation) in operations.iter().enumerate() {
            let is_at_top =
                operation.parent.is_none_or(|parent| parent == 0 && operations[0].kind == Kind::Module);
            if operation.kind == Kind::Function && is_at_top {
                let name = module.string(operation, "sym_name").unwrap_or_default();
                by_name.entry(name.to_vec()).or_insert(functions.len());
                function_of[id] = Some(functions.len());
                functions.push(Function {
                    operation: id,
                    name: lossy(name).into(),
                    calls: Vec::new(),
                    depth: 0,
                });
            } else if let Some(parent) = operation.parent {
                (function_of[id], depths[id]) = (function_of[parent], depths[parent] + 1);
            }
        }
        for (id, operation) in operations.iter().enumerate() {
            let Some(caller) = function_of[id].map(|function| &mut functions[function]) else { continue };
            let callees = callees(module, operation).filter_map(|name| by_name.get(name));
            caller.calls.extend(callees.map(|callee| Call {
                operation: id,
                callee: *callee,
                depth: depths[id],
            }));
            caller.depth = caller.depth.max(depths[id]);
        }
        let (main, depth) = (by_name.get(&b"main"[..]).copied(), depths.into_iter().max().unwrap_or(0));
        let mut structure = Self {
            module: owned,
            by_name,
            functions,
            main,
            function_of,
            is_needed: Vec::new(),
            recursion: None,
            depth,
        };

        let mut visits = vec![Visit::NotYet; structure.functions.len()];
        main.into_iter().for_each(|main| structure.follow_calls(main, &mut visits));
        structure.mark_needed(&visits);
        // XLA also converts the public functions that nothing calls.
        for index in 0..visits.len() {
            let function = &structure.module.operations[structure.functions[index].operation];
            if structure.module.string(function, "sym_visibility") != Some(b"private") {
                structure.follow_calls(index, &mut visits);
            }
        }
        structure
    }

    /// Searches depth first, with a stack of its own.
    fn follow_calls(&mut self, start: usize, visits: &mut [Visit]) {
        let mut path = Vec::from_iter((visits[start] == Visit::NotYet).then_some((start, 0)));
        while let Some((index, next_call)) = path.pop() {
            let function = &self.functions[index];
            let Some(call) = function.calls.get(next_call) else {
                let through = |call: &Call| {
                    if let Visit::Done(depth) = visits[call.callee] { call.depth + depth } else { 0 }
                };
                let depth = function.calls.iter().map(through).fold(function.depth, usize::max);
                (visits[index], self.depth) = (Visit::Done(depth), self.depth.max(depth));
                continue;
            };
            visits[index] = Visit::Open;
            path.push((index, next_call + 1));
            match visits[call.callee] {
                Visit::NotYet => path.push((call.callee, 0)),
                Visit::Open => self.recursion = self.recursion.or(Some(call.operation)),
                Visit::Done(_) => {}
            }
        }
    }

    /// `visits` marks the functions that `main` reaches.
    fn mark_needed(&mut self, visits: &[Visit]) {
        let operations = &self.module.operations;
        let mut has_effect: Vec<bool> =
            operations.iter().map(|operation| has_effect(&self.module, operation)).collect();
        for (id, operation) in operations.iter().enumerate().rev() {
            operation.parent.into_iter().for_each(|parent| has_effect[parent] |= has_effect[id]);
        }
        let mut is_kept: Vec<bool> =
            operations.iter().zip(has_effect).map(|(each, effect)| effect || !each.has_results).collect();
        // Every use of a result comes after the regions of its operation.
        for (id, operation) in operations.iter().enumerate().rev() {
            if is_kept[id] && operation.parent.is_none_or(|parent| is_kept[parent]) {
                operation
                    .operands
                    .iter()
                    .filter_map(|each| self.module.source(*each))
                    .for_each(|input| is_kept[input] = true);
            }
        }
        for (id, operation) in operations.iter().enumerate() {
            let is_reached = self.function_of[id].is_some_and(|function| visits[function] != Visit::NotYet);
            let is_in_kept =
                operation.kind == Kind::Function || operation.parent.is_some_and(|parent| is_kept[parent]);
            is_kept[id] &= is_reached && is_in_kept;
        }
        self.is_needed = is_kept;
    }

    pub fn needed(&self) -> impl Iterator<Item = (OperationId, &Operation<'m>)> {
        self.module.operations.iter().enumerate().filter(|(id, _)| self.is_needed[*id])
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.by_name.contains_key(name.as_bytes())
    }

    /// Returns the first function that an operation calls.
    pub fn callee_of(&self, id: OperationId) -> Option<OperationId> {
        let callee =
            callees(&self.module, &self.module.operations[id]).find_map(|name| self.by_name.get(name))?;
        Some(self.functions[*callee].operation)
    }

    pub fn main_operation(&self) -> Option<OperationId> {
        self.main.map(|main| self.functions[main].operation)
    }

    /// Returns the dictionaries of the module and of each operation that is needed, a function's parameters and results
    /// included. One that several share comes once, with the first of them.
    pub fn dictionaries(&self) -> impl Iterator<Item = (OperationId, AttributeId)> {
        let module = &self.module;
        let top =
            module.operations.first().filter(|first| first.kind == Kind::Module).map(|first| (0, first));
        let all = top.into_iter().chain(self.needed()).flat_map(move |(id, operation)| {
            let keys = if operation.kind == Kind::Function { &["arg_attrs", "res_attrs"][..] } else { &[] };
            let of_values =
                keys.iter().filter_map(move |key| module.get(operation, key)).flat_map(Attribute::items);
            operation.dictionaries.iter().chain(of_values).map(move |dictionary| (id, *dictionary))
        });
        let mut is_new = vec![true; module.attributes.len()];
        all.filter(move |(_, dictionary)| is_new.get_mut(*dictionary).is_some_and(std::mem::take))
    }

    pub fn function_around(&self, operation: OperationId) -> Option<OperationId> {
        self.function_of[operation].map(|function| self.functions[function].operation)
    }

    pub fn function_name(&self, operation: OperationId) -> Option<Arc<str>> {
        self.function_of[operation].map(|function| self.functions[function].name.clone())
    }

    /// Names an operation and its place, as in `stablehlo.sort in @main (line 3, column 8)`.
    pub fn describe(&self, id: OperationId) -> String {
        let operation = &self.module.operations[id];
        let function = self.function_name(id).map(|name| format!("@{}", shown(name.as_bytes())));
        let name = match (operation.dialect, operation.plain_name()) {
            (b"vhlo", name) => format!("stablehlo.{}", shown(name)),
            (b"", name) => shown(name),
            (dialect, name) => format!("{}.{}", shown(dialect), shown(name)),
        };
        let subject = match function {
            Some(function) if operation.kind == Kind::Function => function,
            Some(function) => format!("{name} in {function}"),
            None => name,
        };
        let place = match operation.place {
            Place::Text { line, column } => Some(format!("line {line}, column {column}")),
            Place::Location(location) => self.module.describe_location(location),
            Place::Unknown => None,
        };
        place.map_or_else(|| subject.clone(), |place| format!("{subject} ({place})"))
    }
}

/// Returns the names of the functions that an operation calls.
fn callees<'m>(module: &'m Module<'_>, operation: &Operation<'_>) -> impl Iterator<Item = &'m [u8]> {
    let named = match operation.kind {
        Kind::Call => module.string(operation, "callee"),
        Kind::Composite => module.string(operation, "decomposition"),
        _ => None,
    };
    let listed = module.get(operation, "called_computations").map_or(&[][..], Attribute::items);
    listed.iter().filter_map(|name| module.attribute(*name).as_string()).chain(named)
}

/// Whether the compiler may keep the operation though nothing uses its results.
fn has_effect(module: &Module<'_>, operation: &Operation<'_>) -> bool {
    match operation.kind {
        Kind::Collective(_) => channel(module, operation) != Some(0),
        Kind::Feed | Kind::CustomCall => true,
        _ => {
            operation.name.starts_with(b"send")
                || operation.name.starts_with(b"recv")
                || callees(module, operation).next().is_some()
        }
    }
}

/// Returns a collective's channel, which is 0 if it has none, or `None` if it could not be read.
pub(crate) fn channel(module: &Module<'_>, collective: &Operation<'_>) -> Option<i64> {
    module
        .get(collective, "channel_handle")
        .or(module.get(collective, "channel_id"))
        .map_or(Some(0), Attribute::as_integer)
}
