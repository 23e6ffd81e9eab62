//! Writes new operations of StableHLO as HLO's instructions.

use crate::edit::{Change, Literal, Source, Step};
use crate::proto::{self, Computation, Instruction};
use crate::{ElementType, Tensor};

pub(super) struct Builder {
    /// The highest id of any computation, or low half of any instruction's.
    last_id: i64,
    pub computations: Vec<Computation>,
}

fn shape(tensor: &Tensor) -> Option<proto::Shape> {
    let rank = tensor.dims().len();
    Some(proto::Shape {
        element_type: tensor.element_type().to_xla(),
        dims: tensor.dims().iter().map(|size| *size as i64).collect(),
        layout: Some(proto::Layout {
            minor_to_major: (0..rank as i64).rev().collect(),
            ..Default::default()
        }),
        dynamic: vec![false; rank],
        tuple: Vec::new(),
    })
}

fn tuple(tensor: &Tensor, count: usize) -> Option<proto::Shape> {
    Some(proto::Shape {
        element_type: proto::Shape::TUPLE,
        tuple: vec![shape(tensor)?; count],
        ..Default::default()
    })
}

/// Sets one field of each item of a list, which grows to the length of `values`.
fn set_each<T: Default, V>(items: &mut Vec<T>, values: impl ExactSizeIterator<Item = V>, set: fn(&mut T, V)) {
    items.resize_with(values.len(), T::default);
    items.iter_mut().zip(values).for_each(|(item, value)| set(item, value));
}

impl Instruction {
    /// Sets the fields that stand for one of StableHLO's attributes.
    pub(super) fn set(&mut self, key: &str, value: &Literal) {
        match (key, value) {
            ("is_stable", Literal::Bool(flag)) => self.is_stable = *flag,
            ("backend_config", Literal::String(text)) => self.backend_config = text.clone(),
            ("comparison_direction", Literal::Enum(_, case)) => self.comparison_direction = (*case).into(),
            ("channel_handle", Literal::Channel(channel)) => self.channel = *channel,
            ("use_global_device_ids", _) => self.uses_global_ids = true,
            ("scatter_dimension" | "iota_dimension", Literal::Integer(axis)) => self.dimensions = vec![*axis],
            ("dimension_numbers", Literal::ConvolutionDimensions(all)) => {
                self.convolution = Some(proto::ConvolutionDimensions::at(all))
            }
            ("replica_groups", Literal::Table(ids, width)) => {
                let group = |ids: &[i64]| proto::Numbers {
                    numbers: ids.iter().copied().filter(|id| *id >= 0).collect(),
                };
                self.groups = ids.chunks(*width.max(&1)).map(group).collect();
            }
            ("padding", Literal::Table(pairs, _)) => {
                set_each(self.window(), pairs.as_chunks().0.iter(), |dim, [low, high]| {
                    (dim.low, dim.high) = (*low, *high)
                })
            }
            ("window_reversal", Literal::Bools(flags)) => {
                set_each(self.window(), flags.iter(), |dim, flag| dim.is_reversed = *flag)
            }
            (_, Literal::Integers(list)) => self.set_list(key, list),
            _ => {}
        }
    }

    fn set_list(&mut self, key: &str, list: &[i64]) {
        let all = list.iter().copied();
        match key {
            "edge_padding_low" => set_each(self.padding(), all, |dim, value| dim.low = value),
            "edge_padding_high" => set_each(self.padding(), all, |dim, value| dim.high = value),
            "interior_padding" => set_each(self.padding(), all, |dim, value| dim.interior = value),
            "start_indices" => set_each(&mut self.slice, all, |dim, value| dim.start = value),
            "limit_indices" => set_each(&mut self.slice, all, |dim, value| dim.limit = value),
            "strides" => set_each(&mut self.slice, all, |dim, value| dim.stride = value),
            "window_dimensions" => set_each(self.window(), all, |dim, value| dim.size = value),
            "window_strides" => set_each(self.window(), all, |dim, value| dim.stride = value),
            "window_dilations" => set_each(self.window(), all, |dim, value| dim.window_dilation = value),
            "base_dilations" | "lhs_dilation" => {
                set_each(self.window(), all, |dim, value| dim.base_dilation = value)
            }
            _ => self.dimensions = list.into(),
        }
    }

    fn window(&mut self) -> &mut Vec<proto::WindowDimension> {
        &mut self.window.get_or_insert_default().dims
    }

    fn padding(&mut self) -> &mut Vec<proto::PaddingDimension> {
        &mut self.padding.get_or_insert_default().dims
    }
}

impl Builder {
    pub fn after(body: &proto::ModuleBody) -> Self {
        let ids = body
            .computations
            .iter()
            .flat_map(|each| each.instructions.iter().map(|each| each.id).chain([each.id]));
        Self { last_id: ids.map(|id| id as u32).max().unwrap_or(0).into(), computations: Vec::new() }
    }

    fn instruction(&mut self, opcode: &str, operands: Vec<i64>, result: &Tensor) -> Instruction {
        self.last_id += 1;
        let (id, opcode) = (self.last_id, opcode.trim_end_matches("_in_dim").replace('_', "-"));
        Instruction {
            name: format!("mended.{id}").into(),
            id,
            opcode: opcode.into(),
            operands,
            shape: shape(result),
            ..Default::default()
        }
    }

    /// Adds a computation that returns its one parameter, or that combines `count` pairs of them. Returns its id.
    fn computation(&mut self, combiner: Option<&str>, count: usize, tensor: &Tensor) -> i64 {
        let parameter = |parameter_number| Instruction {
            parameter_number,
            ..self.instruction("parameter", Vec::new(), tensor)
        };
        let mut instructions: Vec<_> = (0..combiner.map_or(1, |_| 2 * count as i64)).map(parameter).collect();
        for at in 0..count {
            let pair = || vec![instructions[at].id, instructions[at + count].id];
            let combined = combiner.map(|combiner| self.instruction(combiner, pair(), tensor));
            instructions.extend(combined);
        }
        if count > 1 {
            let results = instructions[2 * count..].iter().map(|each| each.id).collect();
            instructions.push(Instruction {
                shape: tuple(tensor, count),
                ..self.instruction("tuple", results, tensor)
            });
        }
        let (root, id) = (self.last_id, self.last_id + 1);
        self.computations.push(Computation { name: format!("mended.{id}").into(), instructions, id, root });
        self.last_id = id;
        id
    }

    fn step(&mut self, step: &Step, operands: Vec<i64>) -> Vec<Instruction> {
        let scalar = step.result.with_dims([]);
        if let [(_, Literal::Splat(number, _))] = step.attributes[..] {
            let wide = scalar.with_element_type(ElementType::S64);
            let literal = Some(proto::Literal { shape: shape(&wide), integers: vec![number] });
            let constant = Instruction { literal, ..self.instruction("constant", Vec::new(), &wide) };
            let converted = self.instruction("convert", vec![constant.id], &scalar);
            let whole = self.instruction("broadcast", vec![converted.id], &step.result);
            return vec![constant, converted, whole];
        }
        let mut new = self.instruction(step.name, operands, &step.result);
        step.attributes.iter().for_each(|(key, value)| new.set(key, value));
        new.called_computations
            .extend(step.combiner.map(|combiner| self.computation(Some(combiner), step.results(), &scalar)));
        if step.function().is_some() {
            new.called_computations.push(self.computation(None, 1, &step.result));
            new.attributes =
                Some(proto::FrontendAttributes { entries: [("inlineable".into(), "false".into())].into() });
        }
        if step.results() == 1 {
            return vec![new];
        }
        let (id, whole) = (new.id, Instruction { shape: tuple(&step.result, step.results()), ..new });
        let element = |tuple_index| Instruction {
            tuple_index,
            ..self.instruction("get_tuple_element", vec![id], &step.result)
        };
        [whole].into_iter().chain((0..step.results() as i64).map(element)).collect()
    }

    /// Returns the instructions of a change's steps, and the id of each step's result.
    pub fn steps(&mut self, change: &Change, old: &Instruction) -> (Vec<Instruction>, Vec<i64>) {
        let (mut all, mut results) = (Vec::<Instruction>::new(), Vec::new());
        for step in change.steps.iter().filter(|step| step.results() > 0) {
            let operand = |source| match source {
                Source::Operand(index) => old.operands[index],
                Source::Step(index) => results[index],
            };
            all.extend(self.step(step, step.operands.iter().map(|each| operand(each.source)).collect()));
            results.extend(all[all.len() - step.results()..].iter().map(|each| each.id));
        }
        if let Some(last) = all.last_mut().filter(|_| change.is_replaced) {
            (last.id, last.name, last.shape, last.sharding) =
                (old.id, old.name.clone(), old.shape.clone(), old.sharding.clone());
        }
        (all, results)
    }
}
