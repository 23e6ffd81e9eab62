//! Makes changes to an HLO proto. The fields that the reader does not know are copied as they are.

use std::collections::HashMap;

use prost::Message;

use super::steps::Builder;
use crate::edit::{Change, Literal, Source};
use crate::ir::Module;
use crate::proto::{self, Instruction};

pub(crate) fn with_name(code: &[u8]) -> Vec<u8> {
    [code, &proto::ModuleBody { name: b"main".into(), ..Default::default() }.encode_to_vec()].concat()
}

/// `changes` must be in the order of their operations.
pub(crate) fn apply(code: &[u8], module: &Module<'_>, changes: &[Change]) -> Vec<u8> {
    let mut operations = (0..).zip(&module.operations).filter(|(_, each)| each.has_results).map(|(id, _)| id);
    let (mut changes, body) =
        (changes.iter().peekable(), proto::ModuleBody::decode(code).unwrap_or_default());
    let (mut computations, mut builder) = (body.computations.iter(), Builder::after(&body));
    let edited = map_field(code, proto::COMPUTATIONS, |computation| {
        let all = computations.next().map_or(&[][..], |each| &each.instructions);
        let shapes: HashMap<u32, _> = all.iter().map(|each| (each.id as u32, &each.shape)).collect();
        vec![map_field(computation, proto::INSTRUCTIONS, |bytes| {
            let id = operations.next();
            let Some(change) = changes.next_if(|change| Some(change.operation) == id) else {
                return vec![bytes.to_vec()];
            };
            let old = Instruction::decode(bytes).unwrap_or_default();
            let (steps, results) = builder.steps(change, &old);
            let mut instructions: Vec<_> = steps.iter().map(Message::encode_to_vec).collect();
            if !change.is_replaced {
                let operands =
                    old.operands.iter().filter_map(|id| (*shapes.get(&(*id as u32))?).clone()).collect();
                let mut new = fields(change, &old, operands);
                let operand = |source| match source {
                    Source::Operand(index) => old.operands[index],
                    Source::Step(index) => results[index],
                };
                new.operands = change.operands.iter().map(|each| operand(each.source)).collect();
                instructions.push(overwritten(bytes, &new.encode_to_vec()));
            }
            instructions
        })]
    });
    // A computation must come before its callers.
    [proto::ModuleBody { computations: builder.computations, ..Default::default() }.encode_to_vec(), edited]
        .concat()
}

/// Returns a message with the fields of another in place of its own. Protobuf itself would merge them.
fn overwritten(old: &[u8], new: &[u8]) -> Vec<u8> {
    let tags: Vec<u32> = proto::fields(new).map(|(tag, _)| tag).collect();
    proto::fields(old)
        .filter(|(tag, _)| !tags.contains(tag))
        .flat_map(|(_, field)| field)
        .chain(new)
        .copied()
        .collect()
}

/// Returns an instruction that has only the fields which the change's attributes set.
fn fields(change: &Change, old: &Instruction, mut operands: Vec<proto::Shape>) -> Instruction {
    let lay_out = |shapes: &mut [proto::Shape], orders: &[Vec<i64>]| {
        for (shape, order) in
            shapes.iter_mut().zip(orders).filter(|(shape, _)| shape.element_type != proto::Shape::TOKEN)
        {
            shape.layout = Some(proto::Layout { minor_to_major: order.clone(), ..Default::default() });
        }
    };
    let mut new = Instruction { window: old.window.clone(), ..Default::default() };
    for (key, value) in &change.attributes {
        match (*key, value) {
            ("operand_layouts", Literal::Layouts(orders)) => {
                lay_out(&mut operands, orders);
                (new.constrains_layout, new.operand_shapes) = (true, operands.clone());
            }
            ("result_layouts", Literal::Layouts(orders)) => {
                let shape = new.shape.insert(old.shape.clone().unwrap_or_default());
                lay_out(
                    if shape.tuple.is_empty() { std::slice::from_mut(shape) } else { &mut shape.tuple },
                    orders,
                );
            }
            _ => new.set(key, value),
        }
    }
    new
}

/// Returns a message with each embedded one of this number replaced by any number of others.
fn map_field(message: &[u8], number: u32, mut replace: impl FnMut(&[u8]) -> Vec<Vec<u8>>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(message.len());
    for (_, field) in proto::fields(message) {
        match proto::embedded(field, number).next() {
            Some(contents) => prost::encoding::bytes::encode_repeated(number, &replace(contents), &mut bytes),
            None => bytes.extend_from_slice(field),
        }
    }
    bytes
}
