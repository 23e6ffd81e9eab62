//! The parameters and results of `main`, as the source declares them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::shardings::Meshes;
use crate::ir::{Attribute, AttributeId, Module, Operation, Type, TypeId, lossy};
use crate::text::Cursor;
use crate::types;
use crate::{Sharding, Tensor, proto};

/// Each value has its own copy of its name, though many may share one in the source.
const MAX_TEXT_BYTES: usize = 512;

/// A parameter or a result of `main`, as the whole array that the source declares.
#[derive(Clone, Debug)]
pub struct Value {
    name: Option<String>,
    tensor: Option<Tensor>,
    is_tuple: bool,
    is_donatable: bool,
    partitions: usize,
    sharding: Annotation<Arc<proto::Sharding>>,
    minor_to_major: Annotation<Vec<i64>>,
    memory_kind: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
enum Annotation<T> {
    Absent,
    Given(T),
    /// The sharding is left to the compiler, or is in a form that the reader does not know.
    Unknown,
}

impl<T> Annotation<T> {
    fn of<A>(attribute: Option<A>, read: impl FnOnce(A) -> Option<T>) -> Self {
        attribute.map_or(Self::Absent, |attribute| read(attribute).map_or(Self::Unknown, Self::Given))
    }
}

impl Value {
    /// Returns the value's name, if the source has one. It is cut off after 512 bytes.
    ///
    /// JAX names a parameter in its location, as `params['w']`, and a result in `jax.result_info`. In text, a
    /// parameter such as `%weights` is named `weights`, and one such as `%arg0` has no name.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Returns the type of the whole array. A token appears as an empty vector of `i1`.
    ///
    /// It is `None` for a type that no [`Tensor`] describes, such as a tuple, a quantised tensor or one with an
    /// unbounded dimension.
    pub fn tensor(&self) -> Option<&Tensor> {
        self.tensor.as_ref()
    }

    /// Returns the part of the array that each partition has, if the source gives that as a grid.
    pub fn sharding(&self) -> Option<Sharding> {
        let Annotation::Given(sharding) = &self.sharding else { return None };
        Sharding::decode(sharding, self.tensor()?.dims().len(), self.partitions)
            .filter(|_| self.partitions > 1)
    }

    /// Returns whether the source lets a result reuse this parameter's memory.
    pub fn is_donatable(&self) -> bool {
        self.is_donatable
    }

    /// Describes one device's part as an optimised program would, or names what keeps that from being known:
    /// its `type`, `sharding`, `layout` or `memory`.
    ///
    /// `may_be_sharded` is whether the compiler may shard a value that has no annotation.
    #[doc(hidden)]
    pub fn on_device(
        &self,
        partitions: usize,
        may_be_sharded: bool,
    ) -> Result<(proto::Shape, proto::Sharding), &'static str> {
        if self.is_tuple {
            return Ok((
                proto::Shape { element_type: proto::Shape::TUPLE, ..Default::default() },
                Default::default(),
            ));
        }
        let whole = self.tensor().ok_or("type")?;
        let sharding = match &self.sharding {
            _ if partitions == 1 => proto::Sharding::default(),
            Annotation::Absent if !may_be_sharded => proto::Sharding::default(),
            Annotation::Given(sharding) => (**sharding).clone(),
            _ => return Err("sharding"),
        };
        let decoded = Sharding::decode(&sharding, whole.dims().len(), partitions).ok_or("sharding")?;
        let minor_to_major = match &self.minor_to_major {
            Annotation::Absent => (0..whole.dims().len() as i64).rev().collect(),
            Annotation::Given(order) => order.clone(),
            Annotation::Unknown => return Err("layout"),
        };
        let memory_space =
            proto::Layout::memory_space(self.memory_kind.as_deref().unwrap_or("device")).ok_or("memory")?;
        let shape = proto::Shape {
            element_type: whole.element_type().to_xla(),
            dims: whole
                .dims()
                .iter()
                .zip(decoded.grid())
                .map(|(dim, shards)| dim.div_ceil(*shards) as i64)
                .collect(),
            dynamic: whole.is_bounded().to_vec(),
            layout: Some(proto::Layout { minor_to_major, memory_space, tiles: Vec::new() }),
            tuple: Vec::new(),
        };
        Ok((shape, sharding))
    }
}

/// Returns a function's parameters and results. The last parameters of `named` give the parameters' names.
pub(super) fn signature(
    module: &Module<'_>,
    function: &Operation<'_>,
    named: &Operation<'_>,
    meshes: &Meshes<'_>,
    partitions: usize,
) -> Option<(Vec<Value>, Vec<Value>)> {
    let Attribute::Type(function_type) = module.get(function, "function_type")? else { return None };
    let Type::Function(inputs, results) = module.type_of(*function_type) else { return None };
    let [input_attributes, result_attributes] =
        ["arg_attrs", "res_attrs"].map(|key| module.get(function, key).map_or(&[][..], Attribute::items));
    // Many values may share one attribute.
    let shardings = RefCell::new(HashMap::new());
    let read_sharding = |sharding: &Attribute<'_>| {
        let read = || meshes.sharding(sharding).map(Arc::new);
        shardings.borrow_mut().entry(std::ptr::from_ref(sharding).addr()).or_insert_with(read).clone()
    };
    let value = |value_type: TypeId, attributes: Option<&AttributeId>, location: Option<AttributeId>| {
        let get = |key| module.entry(*attributes?, key);
        let text =
            |key| get(key).and_then(Attribute::as_string).map(|text| &text[..text.len().min(MAX_TEXT_BYTES)]);
        let name = text("jax.result_info").or(text("jax.arg_info")).or_else(|| module.name_in(location?));
        let frontend = |key: &[u8]| {
            if let Attribute::Dictionary(all) = get("mhlo.frontend_attributes")? {
                all.iter().find(|(name, _)| **name == *key).map(|_| &Attribute::Unknown)
            } else {
                None
            }
        };
        let sharding = get("sdy.sharding").or(get("mhlo.sharding")).or(frontend(b"xla.sdy.sharding"));
        let order = |mode| {
            let mut mode = Cursor::new(mode);
            mode.expect("{").and_then(|()| mode.list("}", Cursor::integer))
        };
        Value {
            name: name
                .filter(|name| !name.is_empty())
                .map(|name| lossy(&name[..name.len().min(MAX_TEXT_BYTES)])),
            tensor: match module.type_of(value_type) {
                Type::Token => Some(Tensor::token()),
                _ => types::tensor(module, value_type),
            },
            is_tuple: matches!(module.type_of(value_type), Type::Tuple(_)),
            is_donatable: get("tf.aliasing_output").is_some()
                || get("jax.buffer_donor").and_then(Attribute::as_bool) == Some(true),
            partitions,
            sharding: Annotation::of(sharding, read_sharding),
            minor_to_major: Annotation::of(
                text("mhlo.layout_mode").filter(|mode| *mode != b"default"),
                order,
            ),
            memory_kind: text("mhlo.memory_kind").map(lossy),
        }
    };
    let first_named = named.parameter_locations.len().saturating_sub(inputs.len());
    let location = |index: usize| *named.parameter_locations.get(first_named + index)?;
    let parameters =
        (0..).zip(inputs).map(|(index, each)| value(*each, input_attributes.get(index), location(index)));
    let results = match results[..].first().filter(|_| results.len() == 1).map(|only| module.type_of(*only)) {
        Some(Type::Tuple(elements)) => {
            // The tuple's annotations are not taken apart.
            let whole = value(results[0], result_attributes.first(), None);
            let element = |each: &TypeId| {
                let mut element = value(*each, None, None);
                if whole.sharding != Annotation::Absent {
                    element.sharding = Annotation::Unknown;
                }
                element
            };
            elements.iter().map(element).collect()
        }
        _ => {
            (0..).zip(results).map(|(index, each)| value(*each, result_attributes.get(index), None)).collect()
        }
    };
    Some((parameters.collect(), results))
}
