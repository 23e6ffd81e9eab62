//! Decides what each handler of a program does after a failure, and warns where nothing is sure to work.

use std::collections::{BTreeSet, HashMap};

use prost::Message;

use super::graph::{Construct, ConstructKind, Graph, HandlerCall, Node, Program};
use crate::ffi::registry::Registry;
use crate::{Compiled, Result, proto};

/// What a handler's calls do once the run has failed. All calls of one name have the same role, since a
/// handler cannot tell which of them it is serving.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Every device makes the same calls, and none overlaps with a collective. So the devices can all stop at one.
    Checkpoint,
    /// Every device makes the same calls, and their results steer it. So all must get results that steer alike.
    Mirrored,
    /// The handler's results are zeros.
    Zeroed,
}

pub(crate) struct Plan {
    roles: HashMap<String, Role>,
    /// Whether the devices wait for each other at every checkpoint, because the results of one steer them.
    /// No device then goes on from a call that has failed on another.
    pub(super) in_lockstep: bool,
    /// Whether made-up results may keep a device in a loop that has no checkpoint.
    pub(super) may_loop_for_ever: bool,
    /// Whether the program has a shape that the plan does not cover.
    pub may_strand_devices: bool,
}

/// What is sure of the executions of a computation, or of the calls of a handler.
#[derive(Clone, Copy)]
struct Placement {
    /// The executions are the same on every device.
    is_uniform: bool,
    /// The executions do not overlap with a collective outside them.
    is_ordered: bool,
}

impl Placement {
    const BEST: Self = Self { is_uniform: true, is_ordered: true };

    fn limit(&mut self, is_uniform: bool, is_ordered: bool) {
        (self.is_uniform, self.is_ordered) = (self.is_uniform && is_uniform, self.is_ordered && is_ordered);
    }
}

impl Plan {
    pub fn of(compiled: &Compiled, registry: &Registry) -> Result<Self> {
        let program = Program {
            replicas: compiled.replicas(),
            partitions: compiled.partitions(),
            is_handler: &|name| registry.has_handler(name),
        };
        let optimized = compiled.optimized_program()?;
        let module = optimized.hlo_module().and_then(|module| proto::ModuleBody::decode(module).ok());
        let (plan, hazards) = match module.and_then(|module| Graph::read(&module, &program)) {
            Some(graph) => Self::from_graph(&graph),
            None => (
                Self {
                    roles: HashMap::new(),
                    in_lockstep: false,
                    may_loop_for_ever: true,
                    may_strand_devices: true,
                },
                vec!["a handler fails, since the compiled program could not be analysed".into()],
            ),
        };
        for hazard in hazards {
            tracing::warn!(
                "a failure may strand the devices of {} at a collective if {hazard}",
                compiled.name()
            );
        }
        Ok(plan)
    }

    pub(super) fn role_of(&self, name: &str) -> Role {
        self.roles.get(name).copied().unwrap_or(Role::Zeroed)
    }

    /// Also returns each case that the plan does not cover, as the end of "… may strand the devices if …".
    fn from_graph(graph: &Graph) -> (Self, Vec<String>) {
        let calls = || graph.computations.iter().flat_map(|computation| &computation.handler_calls);
        let constructs = || graph.computations.iter().flat_map(|computation| &computation.constructs);
        let names_among = |nodes: &[bool]| -> BTreeSet<&str> {
            calls().filter(|call| nodes[call.result]).map(|call| call.name.as_str()).collect()
        };
        let decisions = || constructs().filter(|each| graph.affects_peers(each)).filter_map(decision);

        // These can send devices different ways, and these can keep them all in a loop.
        let steering = names_among(&graph.dependencies(decisions(), false));
        let looping = names_among(&graph.dependencies(constructs().filter_map(loop_condition), true));
        // A sum that all devices share can also send them different ways, if each compares it with its own value.
        let varies = graph
            .dependents(graph.device_specific.iter().copied().chain(calls().map(|call| call.result)), false);
        let summed = names_among(&graph.shared_dependencies(decisions().filter(|node| varies[*node])));
        let role = |(name, placement): (&str, Placement)| match placement {
            Placement { is_uniform: true, is_ordered: true } => (name.to_owned(), Role::Checkpoint),
            Placement { is_uniform: true, .. } if steering.contains(name) => {
                (name.to_owned(), Role::Mirrored)
            }
            _ => (name.to_owned(), Role::Zeroed),
        };
        let roles: HashMap<_, _> = placements(graph, &varies).into_iter().map(role).collect();
        let in_lockstep =
            steering.iter().chain(&looping).chain(&summed).any(|name| roles[*name] == Role::Checkpoint);
        let results_but_for = |role: Role| {
            let roles = &roles;
            calls().filter(move |call| roles[&call.name] != role).map(|call| call.result)
        };

        // A mirrored result steers all devices alike only if nothing else in the decision differs between
        // them. Another mirrored result may: the two can come from different devices.
        let mirrored = calls().filter(|call| roles[&call.name] == Role::Mirrored).map(|call| call.result);
        let mirrored = graph.dependents(mirrored, false);
        let sources = graph.device_specific.iter().copied().chain(results_but_for(Role::Mirrored));
        let sources = sources.chain(graph.combinations(&mirrored));
        let differs = graph.dependents(sources, false);
        let mixed = names_among(&graph.dependencies(decisions().filter(|node| differs[*node]), false));
        let mut hazards = Vec::new();
        for name in steering.union(&summed) {
            let (reason, remedy) = match roles[*name] {
                Role::Checkpoint => continue,
                _ if summed.contains(name) => (
                    "by way of a collective, together with values that may differ between devices",
                    "have all devices make the call, with an operand from each collective beside it",
                ),
                Role::Zeroed => {
                    ("and not every device is sure to make the same calls of it", "have all devices call it")
                }
                Role::Mirrored if mixed.contains(name) => (
                    "together with values that may differ between devices, while a collective may be running",
                    "give the call an operand from each collective beside it",
                ),
                Role::Mirrored if graph.overlapping_handlers.contains(*name) => (
                    "and two of its calls may overlap, so that their results cannot be told apart",
                    "register the handler under a name for each call",
                ),
                Role::Mirrored => continue,
            };
            hazards.push(format!(
                "a handler fails: the result of `{name}` chooses a branch or ends a loop, {reason}. \
                 Pass that decision through an all_reduce, or {remedy}."
            ));
        }

        let is_made_up = graph.dependents(results_but_for(Role::Checkpoint), true);
        let has_checkpoint = has_checkpoint(graph, |call| roles[&call.name] == Role::Checkpoint);
        let may_be_endless = |each: &Construct| {
            let has_handler =
                each.callees.iter().any(|callee| !graph.computations[*callee].handlers.is_empty());
            loop_condition(each)
                .is_some_and(|node| is_made_up[node] || (has_handler && graph.is_constant(node)))
                && !each.callees.iter().any(|callee| has_checkpoint[*callee])
        };
        let may_loop_for_ever = constructs().any(may_be_endless);
        hazards.extend(may_loop_for_ever.then(|| {
            "a handler fails and zeros in place of its results do not end a loop, which has no call at which \
             all devices can stop. In that loop, call a handler on every device, with an operand from each \
             of the loop's collectives."
                .into()
        }));
        (Self { roles, in_lockstep, may_loop_for_ever, may_strand_devices: !hazards.is_empty() }, hazards)
    }
}

/// The value that decides what a construct executes.
fn decision(construct: &Construct) -> Option<Node> {
    match construct.kind {
        ConstructKind::Conditional(node) | ConstructKind::While(node) => Some(node),
        ConstructKind::Call | ConstructKind::Other => None,
    }
}

fn loop_condition(construct: &Construct) -> Option<Node> {
    decision(construct).filter(|_| matches!(construct.kind, ConstructKind::While(_)))
}

/// Returns the placement of each handler's calls, in a run in which none fails. `differs` marks the nodes that
/// may differ between devices.
fn placements<'a>(graph: &'a Graph, differs: &[bool]) -> HashMap<&'a str, Placement> {
    let (mut of_computation, mut of_handler) =
        (vec![Placement::BEST; graph.computations.len()], HashMap::new());
    for (index, computation) in graph.computations.iter().enumerate().rev() {
        let outer = of_computation[index];
        for call in &computation.handler_calls {
            let placement = of_handler.entry(call.name.as_str()).or_insert(Placement::BEST);
            placement.limit(outer.is_uniform, outer.is_ordered && call.is_ordered);
        }
        for construct in &computation.constructs {
            // A program that works takes all its devices, equally often, to a collective that needs them all.
            let synchronizes = |callee: &usize| graph.computations[*callee].synchronizes;
            for callee in &construct.callees {
                let is_uniform = match construct.kind {
                    ConstructKind::Call => true,
                    ConstructKind::Conditional(node) => !differs[node] || synchronizes(callee),
                    ConstructKind::While(node) => {
                        !differs[node] || construct.callees.iter().any(synchronizes)
                    }
                    ConstructKind::Other => false,
                };
                of_computation[*callee]
                    .limit(outer.is_uniform && is_uniform, outer.is_ordered && construct.is_ordered);
            }
        }
    }
    of_handler
}

/// For each computation, whether every execution of it reaches a checkpoint.
fn has_checkpoint(graph: &Graph, is_checkpoint: impl Fn(&HandlerCall) -> bool) -> Vec<bool> {
    let mut found = Vec::new();
    for computation in &graph.computations {
        let mut calls = computation.constructs.iter().filter(|each| each.kind == ConstructKind::Call);
        found.push(
            computation.handler_calls.iter().any(&is_checkpoint) || calls.any(|call| found[call.callees[0]]),
        );
    }
    found
}
