//! Reads an `HloModuleProto`. Its computations become functions, and its instructions get StableHLO's names.

pub(crate) mod edit;
mod steps;

use std::collections::HashMap;

use prost::Message;
use smallvec::SmallVec;

use crate::ElementType;
use crate::ir::{
    Attribute, AttributeId, Definition, Elements, Iota, Kind, Module, Operation, OperationId, Place, Type,
    TypeId, ValueId,
};
use crate::proto::{self, Computation, Instruction};

/// XLA's size for a dynamic dimension that has no bound.
const UNBOUNDED: i64 = i64::MIN;

/// The opcodes that the summary or a check looks at, with their names in StableHLO.
const OPCODES: [(&str, &str); 11] = [
    ("all-gather", "all_gather"),
    ("all-gather-start", "all_gather"),
    ("all-reduce", "all_reduce"),
    ("all-reduce-start", "all_reduce"),
    ("all-to-all", "all_to_all"),
    ("collective-broadcast", "collective_broadcast"),
    ("collective-permute", "collective_permute"),
    ("collective-permute-start", "collective_permute"),
    ("reduce-scatter", "reduce_scatter"),
    ("custom-call", "custom_call"),
    ("sort", "sort"),
];

pub(crate) fn is_hlo(bytes: &[u8]) -> bool {
    // Text never decodes all the way to a signature, whose result has a control character for its tag.
    proto::Module::decode(bytes)
        .is_ok_and(|module| module.signature.is_some_and(|signature| signature.result.is_some()))
}

/// Also returns whether some instruction's id needs 64 bits.
pub(crate) fn read(code: &[u8]) -> (Module<'_>, bool) {
    let body = proto::ModuleBody::decode(code).unwrap_or_default();
    let mut encoded = proto::instructions(code);
    let mut module = Module { is_complete: !body.computations.is_empty(), ..Module::default() };
    // XLA keeps these as frontend attributes and in targets, which any instruction may have.
    let has = |needle| memchr::memmem::find(code, needle).is_some();
    (module.uses_shardy, module.has_host_computation) = (has(b"xla.sdy."), has(b"_xla_compute_type"));
    module.operations.push(Operation { kind: Kind::Module, ..Operation::default() });
    module.attach(0, "sym_name", Attribute::String(body.name.clone().into()));
    if let Some(meshes) =
        body.attributes.as_ref().and_then(|attributes| attributes.entries.get("xla.sdy.meshes"))
    {
        module.attach(0, "xla.sdy.meshes", Attribute::String(meshes.clone().into()));
    }
    // Names need not differ, and only the entry may be `main`.
    let name = |each: &Computation| match each.id == body.entry {
        true => b"main".to_vec(),
        false => [&each.name[..], format!("#{}", each.id).as_bytes()].concat(),
    };
    let names: HashMap<i64, Vec<u8>> = body.computations.iter().map(|each| (each.id, name(each))).collect();
    for computation in &body.computations {
        let function = module.operations.len();
        module.operations.push(Operation { kind: Kind::Function, parent: Some(0), ..Operation::default() });
        module.attach(function, "sym_name", Attribute::String(name(computation).into()));
        let mut values = HashMap::new();
        for (instruction, bytes) in computation.instructions.iter().zip(&mut encoded) {
            let id =
                add_instruction(&mut module, function, proto::opcode(bytes), instruction, &values, &names);
            if let Some((table, data)) =
                module.operations[id].result_types.first().zip(proto::literal_data(bytes))
            {
                module.attach(id, "value", Attribute::Dense(*table, Elements::LittleEndian(data)));
            }
            // Some versions give an operand only the low half of its id.
            values.insert(instruction.id as u32, module.add_value(Definition::Result(id)));
        }
        let operands = values.get(&(computation.root as u32)).copied().into_iter().collect();
        module.operations.push(Operation { parent: Some(function), operands, ..Operation::default() });
        if computation.id == body.entry {
            add_signature(
                &mut module,
                function,
                computation,
                proto::Module::decode(code).unwrap_or_default(),
            );
        }
    }
    let mut instructions = body.computations.iter().flat_map(|each| &each.instructions);
    (module, instructions.any(|each| each.id >= i32::MAX.into()))
}

fn add_type(module: &mut Module<'_>, shape: &proto::Shape) -> TypeId {
    let new = match shape.element_type {
        // The decoder limits how deeply messages nest.
        proto::Shape::TUPLE => {
            Type::Tuple(shape.tuple.iter().map(|element| add_type(module, element)).collect())
        }
        proto::Shape::TOKEN => Type::Token,
        number => {
            let is_dynamic = |axis: usize| shape.dynamic.get(axis) == Some(&true);
            let size = |dim: i64| (dim != UNBOUNDED).then_some(dim as u64);
            let sizes = |dynamic| {
                (0..)
                    .zip(&shape.dims)
                    .map(move |(axis, dim)| size(*dim).filter(|_| is_dynamic(axis) == dynamic))
            };
            Type::Tensor {
                dims: sizes(false).collect(),
                element: module.add_type(ElementType::from_xla(number).map_or(Type::Unknown, Type::Element)),
                encoding: shape
                    .dynamic
                    .contains(&true)
                    .then(|| module.add_attribute(Attribute::Bounds(sizes(true).collect()))),
            }
        }
    };
    module.add_type(new)
}

fn add_instruction<'a>(
    module: &mut Module<'a>,
    function: OperationId,
    name: &'a [u8],
    instruction: &Instruction,
    values: &HashMap<u32, ValueId>,
    names: &HashMap<i64, Vec<u8>>,
) -> OperationId {
    let id = module.operations.len();
    let known = OPCODES.iter().find(|(opcode, _)| opcode.as_bytes() == name);
    let kind = Kind::of(b"stablehlo", known.map_or(name, |(_, known)| known.as_bytes()));
    let operands: SmallVec<[ValueId; 2]> =
        instruction.operands.iter().filter_map(|operand| values.get(&(*operand as u32)).copied()).collect();
    let place = Place::Location(module.add_attribute(Attribute::Name(instruction.name.clone().into(), None)));
    let result_types = instruction.shape.iter().map(|shape| add_type(module, shape)).collect();
    let operand_types = operands
        .iter()
        .filter_map(|each| module.source(*each))
        .flat_map(|input| module.operations[input].result_types.clone())
        .collect();
    let parent = Some(function);
    module.operations.push(Operation {
        name,
        kind,
        place,
        parent,
        operands,
        operand_types,
        result_types,
        has_results: true,
        ..Operation::default()
    });

    if !instruction.called_computations.is_empty() {
        let callees = instruction.called_computations.iter().filter_map(|callee| names.get(callee));
        let callees =
            callees.map(|name| module.add_attribute(Attribute::String(name.clone().into()))).collect();
        module.attach(id, "called_computations", Attribute::Array(callees));
    }
    if let Some(sharding) = &instruction.sharding {
        module.attach(id, "mhlo.sharding", Attribute::Sharding(sharding.clone().into()));
    }
    add_details(module, id, instruction);
    match kind {
        Kind::Sort => module.attach(id, "is_stable", Attribute::Bool(instruction.is_stable)),
        Kind::Fft => module.attach(id, "fft_length", Attribute::Integers(instruction.fft_length.clone())),
        Kind::Collective(collective) => add_collective(module, id, instruction, collective),
        _ if instruction.is_host_transfer => {
            module.attach(id, "is_host_transfer", Attribute::Bool(true));
            module.attach(id, "channel_id", Attribute::Integer(instruction.channel));
        }
        _ => {}
    }
    id
}

fn add_collective(module: &mut Module<'_>, id: OperationId, instruction: &Instruction, collective: &str) {
    let operation = &module.operations[id];
    let (count, mut results) = (operation.operand_types.len(), operation.result_types.to_vec());
    // The result of a start is the operands and then the results.
    for _ in 0..1 + usize::from(instruction.opcode.ends_with(b"-start")) {
        if let Some(Type::Tuple(elements)) = results.last().map(|last| module.type_of(*last)) {
            results = elements.clone();
        }
    }
    results.drain(..results.len().saturating_sub(count));
    module.operations[id].result_types = results.into();

    module.attach(id, "channel_id", Attribute::Integer(instruction.channel));
    module.attach(id, "use_global_device_ids", Attribute::Bool(instruction.uses_global_ids));
    let pairs = instruction.pairs.iter().map(|pair| vec![pair.source, pair.target]);
    module.attach(id, "source_target_pairs", Attribute::Lists(pairs.collect()));
    module.attach(id, "replica_groups", groups(instruction));
    if collective == "all_to_all" && instruction.dimensions.is_empty() {
        module.attach(id, "split_count", Attribute::Integer(count as i64));
    }
}

fn groups(collective: &Instruction) -> Attribute<'static> {
    match collective.replica_groups() {
        (_, Some(iota)) => Attribute::IotaGroups(Box::new(Iota {
            dims: iota.dims.iter().map(|dim| *dim as usize).collect(),
            permutation: iota.permutation.clone(),
            group_size: iota.group_size as usize,
        })),
        _ if collective.mesh_groups.is_some() => Attribute::Unknown,
        (groups, None) => Attribute::Lists(groups.iter().map(|group| group.numbers.clone()).collect()),
    }
}

fn add_signature(
    module: &mut Module<'_>,
    function: OperationId,
    entry: &Computation,
    outline: proto::Module,
) {
    let mut parameters: Vec<_> =
        entry.instructions.iter().filter(|each| each.opcode == b"parameter").collect();
    parameters.sort_by_key(|parameter| parameter.parameter_number);
    let Some(root) = entry.instructions.iter().find(|each| each.id as u32 == entry.root as u32) else {
        return;
    };
    let donatable: std::collections::HashSet<i64> = outline.donatable_parameters().collect();
    let mut describe = |shape: Option<&proto::Shape>,
                        sharding: Option<&proto::Sharding>,
                        is_donatable|
     -> (TypeId, AttributeId) {
        let mut entries = vec![("jax.buffer_donor", Attribute::Bool(is_donatable))];
        entries
            .extend(sharding.map(|sharding| ("mhlo.sharding", Attribute::Sharding(sharding.clone().into()))));
        let order = shape
            .and_then(|shape| shape.layout.as_ref())
            .map(|layout| layout.minor_to_major.iter().map(i64::to_string));
        let mode = order.map(|order| format!("{{{}}}", order.collect::<Vec<_>>().join(",")).into_bytes());
        entries.extend(mode.map(|mode| ("mhlo.layout_mode", Attribute::String(mode.into()))));
        let entries = entries
            .into_iter()
            .map(|(key, value)| (key.as_bytes().into(), module.add_attribute(value)))
            .collect();
        (
            shape.map_or(usize::MAX, |shape| add_type(module, shape)),
            module.add_attribute(Attribute::Dictionary(entries)),
        )
    };
    let describe_parameter = |each: &&Instruction| {
        describe(each.shape.as_ref(), each.sharding.as_ref(), donatable.contains(&each.parameter_number))
    };
    let (inputs, input_attributes) = parameters.iter().map(describe_parameter).unzip();
    let (results, result_attributes) = match &root.shape {
        Some(tuple) if tuple.element_type == proto::Shape::TUPLE => (0..)
            .zip(&tuple.tuple)
            .map(|(index, shape)| {
                describe(
                    Some(shape),
                    root.sharding.as_ref().map(|all| all.tuple.get(index).unwrap_or(all)),
                    false,
                )
            })
            .unzip(),
        array => std::iter::once(describe(array.as_ref(), root.sharding.as_ref(), false)).unzip(),
    };
    let function_type = module.add_type(Type::Function(inputs, results));
    module.attach(function, "function_type", Attribute::Type(function_type));
    module.attach(function, "arg_attrs", Attribute::Array(input_attributes));
    module.attach(function, "res_attrs", Attribute::Array(result_attributes));
    let name = |each: &&Instruction| {
        each.metadata.as_ref().map(|metadata| Attribute::Name(metadata.name.clone().into(), None))
    };
    let locations = parameters.iter().map(|each| name(each).map(|name| module.add_attribute(name))).collect();
    module.operations[function].parameter_locations = locations;
}

/// Gives a pad, a window, a convolution or a custom call the attributes that StableHLO has for it.
fn add_details(module: &mut Module<'_>, id: OperationId, instruction: &Instruction) {
    let mut attach = |key, list| module.attach(id, key, Attribute::Integers(list));
    if let Some(proto::PaddingConfig { dims }) = &instruction.padding {
        attach("edge_padding_low", dims.iter().map(|dim| dim.low).collect());
        attach("edge_padding_high", dims.iter().map(|dim| dim.high).collect());
        attach("interior_padding", dims.iter().map(|dim| dim.interior).collect());
    }
    if let Some(proto::Window { dims }) = &instruction.window {
        attach("padding", dims.iter().flat_map(|dim| [dim.low, dim.high]).collect());
        attach("window_dimensions", dims.iter().map(|dim| dim.size).collect());
        attach("window_strides", dims.iter().map(|dim| dim.stride).collect());
        attach("window_dilations", dims.iter().map(|dim| dim.window_dilation).collect());
        attach("base_dilations", dims.iter().map(|dim| dim.base_dilation).collect());
        attach("window_reversal", dims.iter().map(|dim| dim.is_reversed.into()).collect());
    }
    match (&instruction.opcode[..], &instruction.dimensions[..]) {
        (b"reduce", axes) => attach("dimensions", axes.into()),
        (b"reduce-scatter", [axis]) => module.attach(id, "scatter_dimension", Attribute::Integer(*axis)),
        _ => {}
    }
    if let Some(numbers) = &instruction.convolution {
        module.attach(id, "dimension_numbers", Attribute::ConvolutionDimensions(numbers.positions().into()));
    }
    if instruction.opcode == b"custom-call" {
        module.attach(
            id,
            "call_target_name",
            Attribute::String(instruction.custom_call_target.clone().into()),
        );
        module.attach(id, "api_version", Attribute::Integer(instruction.api_version.into()));
        module.attach(id, "backend_config", Attribute::String(instruction.backend_config.clone().into()));
    }
    if let Some(result) = instruction.shape.as_ref().filter(|_| instruction.constrains_layout) {
        let results = if result.tuple.is_empty() { std::slice::from_ref(result) } else { &result.tuple };
        for (key, shapes) in
            [("operand_layouts", &instruction.operand_shapes[..]), ("result_layouts", results)]
        {
            let order = |shape: &proto::Shape| shape.layout.clone().unwrap_or_default().minor_to_major;
            let orders =
                shapes.iter().map(|shape| module.add_attribute(Attribute::Integers(order(shape)))).collect();
            module.attach(id, key, Attribute::Array(orders));
        }
    }
}
