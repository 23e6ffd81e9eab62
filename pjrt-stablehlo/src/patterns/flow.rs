//! What values may be computed from, once a compiler has inlined calls and simplified loops.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};

use crate::ir::{Definition, Kind, Module, OperationId, ValueId};
use crate::structure::Structure;
use crate::types;

/// How many values all searches together may visit, for each of the program's. After that, anything may depend on anything.
const VISITS_PER_VALUE: usize = 64;

/// A value, with the results of one operation taken as one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Result(OperationId),
    Argument(ValueId),
}

pub(super) struct Flow<'s> {
    structure: &'s Structure<'s>,
    links: OnceCell<Links>,
    visits_left: Cell<usize>,
    /// The answers of [`Self::has_one_reader`] so far.
    with_one_reader: RefCell<HashMap<Node, bool>>,
    /// For each operation, whether no simplification can make its result a constant.
    pub varies: OnceCell<Vec<bool>>,
    pub has_nested_slice: OnceCell<bool>,
    pub has_maximum: OnceCell<bool>,
    pub has_select_and_scatter: OnceCell<bool>,
    /// The numbers of elements that dynamic slices give, with gathers at one place.
    pub slice_sizes: OnceCell<HashSet<Option<u64>>>,
    /// The operations whose region combines the elements of a scatter.
    pub scatter_regions: OnceCell<HashSet<OperationId>>,
}

#[derive(Default)]
struct Links {
    /// For an operation with regions or a call, the terminators that give its results.
    terminators: HashMap<OperationId, Vec<OperationId>>,
    /// For a function, its calls.
    calls: HashMap<OperationId, Vec<OperationId>>,
    /// For each argument, its index among those of its operation's blocks.
    positions: HashMap<ValueId, usize>,
    /// How many operands each node is.
    uses: HashMap<Node, usize>,
}

impl Node {
    fn of(module: &Module<'_>, value: ValueId) -> Self {
        module.source(value).map_or(Self::Argument(value), Self::Result)
    }
}

impl Links {
    fn of(structure: &Structure<'_>) -> Self {
        let (module, mut links, mut counts) = (&structure.module, Self::default(), HashMap::new());
        for (id, operation) in module.operations.iter().enumerate() {
            if let Some(parent) =
                operation.parent.filter(|_| !operation.has_results && !operation.operands.is_empty())
            {
                links.terminators.entry(parent).or_default().push(id);
            }
            for value in &operation.operands {
                *links.uses.entry(Node::of(module, *value)).or_default() += 1;
            }
        }
        for call in structure.functions.iter().flat_map(|function| &function.calls) {
            let callee = structure.functions[call.callee].operation;
            let returned = links.terminators.get(&callee).and_then(|all| all.last().copied());
            links.terminators.entry(call.operation).or_default().extend(returned);
            links.calls.entry(callee).or_default().push(call.operation);
        }
        for (value, definition) in module.values.iter().enumerate() {
            if let Definition::Argument(owner) = definition {
                links
                    .positions
                    .insert(value, *counts.entry(owner).and_modify(|count| *count += 1).or_insert(0));
            }
        }
        links
    }
}

impl<'s> Flow<'s> {
    pub fn new(structure: &'s Structure<'s>) -> Self {
        let (links, varies, has_nested_slice, has_maximum, slice_sizes, scatter_regions) = Default::default();
        let visits_left = Cell::new(VISITS_PER_VALUE * (structure.module.values.len() + 64));
        Self {
            structure,
            links,
            visits_left,
            with_one_reader: RefCell::default(),
            varies,
            has_nested_slice,
            has_maximum,
            has_select_and_scatter: OnceCell::new(),
            slice_sizes,
            scatter_regions,
        }
    }

    fn module(&self) -> &Module<'_> {
        &self.structure.module
    }

    /// Returns an operation's operand, and its number of elements if that is known.
    pub fn operand(&self, id: OperationId, index: usize) -> Option<(Node, Option<u64>)> {
        let (module, operation) = (self.module(), &self.module().operations[id]);
        let value = *operation.operands.get(index)?;
        let count = operation.operand_type(index).and_then(|each| types::element_count(module, each));
        Some((Node::of(module, value), count))
    }

    fn links(&self) -> &Links {
        self.links.get_or_init(|| Links::of(self.structure))
    }

    fn sources(&self, node: Node) -> Vec<(Node, Option<u64>)> {
        let (module, links) = (self.module(), self.links());
        let listed =
            |table: &'_ HashMap<_, Vec<OperationId>>, id| table.get(&id).cloned().unwrap_or_default();
        let operands = |id: OperationId| {
            (0..module.operations[id].operands.len()).filter_map(move |index| self.operand(id, index))
        };
        match node {
            // HLO's parameters are instructions.
            Node::Result(id) if module.operations[id].is("parameter") => module.operations[id]
                .parent
                .into_iter()
                .flat_map(|function| listed(&links.calls, function))
                .flat_map(operands)
                .collect(),
            Node::Result(id) => {
                listed(&links.terminators, id).into_iter().chain([id]).flat_map(operands).collect()
            }
            Node::Argument(value) => {
                let Definition::Argument(owner) = module.values[value] else { return Vec::new() };
                let (position, operation) = (links.positions[&value], &module.operations[owner]);
                match operation.kind {
                    Kind::Function => listed(&links.calls, owner)
                        .into_iter()
                        .filter_map(|call| self.operand(call, position))
                        .collect(),
                    _ => Vec::from_iter(
                        position
                            .checked_rem(operation.operands.len())
                            .and_then(|index| self.operand(owner, index)),
                    ),
                }
            }
        }
    }

    /// Returns the sources that have `count` elements, or all if that is not given. Each counts as a visit.
    fn visit(&self, node: Node, count: Option<u64>) -> Option<impl Iterator<Item = Node>> {
        let left = self.visits_left.get().checked_sub(1)?;
        let sources = self.sources(node);
        self.visits_left.set(left.saturating_sub(sources.len()));
        let fits = move |own: Option<u64>| count.is_none() || own.is_none() || own == count;
        Some(sources.into_iter().filter_map(move |(source, own)| fits(own).then_some(source)))
    }

    /// Returns a node and all that it may be computed from, by way of values with `count` elements if that is given.
    /// It is `None` once the searches have gone on for too long.
    pub fn ancestors(&self, start: Node, count: Option<u64>) -> Option<HashSet<Node>> {
        let (mut found, mut unvisited) = (HashSet::from([start]), vec![start]);
        while let Some(node) = unvisited.pop() {
            unvisited.extend(self.visit(node, count)?.filter(|source| found.insert(*source)));
        }
        Some(found)
    }

    pub fn is_parameter(&self, node: Node) -> bool {
        let module = self.module();
        match node {
            Node::Result(id) => module.operations[id].is("parameter"),
            Node::Argument(value) => {
                matches!(module.values[value], Definition::Argument(owner) if module.operations[owner].kind == Kind::Function)
            }
        }
    }

    /// Returns whether a node is computed from another of `count` elements, or is passed one.
    pub fn has_source(&self, node: Node, count: Option<u64>) -> bool {
        self.visit(node, count).is_none_or(|mut sources| sources.next().is_some())
    }

    /// Returns whether an array and its [ancestors](Self::ancestors) of that size are each used once, and all start at the
    /// program's parameters, as a key-value cache does. Then nothing but the array's user reads their memory, and nothing
    /// equal can be merged with them. A chain of updates takes linear time.
    pub fn has_one_reader(&self, start: Node, count: Option<u64>) -> bool {
        let mut known = self.with_one_reader.borrow_mut();
        let (mut found, mut unvisited) = (HashSet::from([start]), vec![start]);
        while let Some(node) = unvisited.pop() {
            let is_private = || {
                self.links().uses.get(&node) == Some(&1)
                    && (self.is_parameter(node) || self.has_source(node, count))
            };
            let sources = match known.get(&node) {
                Some(true) => continue,
                None if is_private() => self.visit(node, count),
                _ => None,
            };
            let Some(sources) = sources else {
                known.insert(start, false);
                return false;
            };
            unvisited.extend(sources.filter(|source| found.insert(*source)));
        }
        known.extend(found.into_iter().map(|node| (node, true)));
        true
    }
}
