//! Changes to a program, in terms that every format shares. Each format's own module makes them.

mod spelling;

pub(crate) use spelling::{Dialect, Literal};

use crate::ir::OperationId;
use crate::{ElementType, Tensor};

/// A value that a new operation can use.
#[derive(Clone)]
pub(crate) struct Value {
    pub source: Source,
    pub tensor: Tensor,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// The operand at this index of the operation that is being changed.
    Operand(usize),
    /// The result of the step at this index.
    Step(usize),
}

pub(crate) type Attributes = Vec<(&'static str, Literal)>;

/// The name of a step that calls a new function, which returns its argument and is not inlined. Its one attribute is `callee`.
pub(crate) const IDENTITY: &str = "call";

/// The name of a step that is no operation, and stands for the second result of the one before it.
pub(crate) const SECOND_RESULT: &str = "";

/// A new operation of StableHLO's.
pub(crate) struct Step {
    pub name: &'static str,
    pub operands: Vec<Value>,
    pub attributes: Attributes,
    /// The operation by which its region combines two scalars, for each result.
    pub combiner: Option<&'static str>,
    pub result: Tensor,
}

/// All that happens to one operation.
pub(crate) struct Change {
    pub operation: OperationId,
    pub dialect: Dialect,
    /// The operations that go before it.
    pub steps: Vec<Step>,
    /// Whether the operation goes, and the last step gives its result.
    pub is_replaced: bool,
    /// Its operands and the types of its results. Both are empty unless all are static tensors.
    pub operands: Vec<Value>,
    pub results: Vec<Tensor>,
    /// The attributes that it gains, or that take the place of its own.
    pub attributes: Attributes,
}

impl Step {
    /// Returns the number of its results, which have one type. Only a `reduce` of two arrays has two.
    pub fn results(&self) -> usize {
        match self.name {
            SECOND_RESULT => 0,
            "reduce" => self.operands.len() / 2,
            _ => 1,
        }
    }

    /// Returns the name of the function that the step needs, if it is an [`IDENTITY`].
    pub fn function(&self) -> Option<&str> {
        if let [(_, Literal::Symbol(name))] = &self.attributes[..] { Some(name) } else { None }
    }

    /// Returns its attributes as the inside of a dictionary.
    pub fn entries(&self, dialect: Dialect) -> String {
        let not_inlined = Literal::WithEntry("inlineable", Literal::String("false".into()).into());
        let more = self.function().map(|_| ("mhlo.frontend_attributes", not_inlined));
        dialect.entries(&self.attributes.iter().cloned().chain(more).collect::<Vec<_>>())
    }
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.attributes.is_empty()
    }

    /// Returns how many values the program gains.
    pub fn new_values(&self) -> usize {
        self.steps.len() - usize::from(self.is_replaced)
    }

    pub fn new_operations(&self) -> usize {
        self.new_values() - self.steps.iter().filter(|step| step.results() == 0).count()
    }

    pub fn add(
        &mut self,
        name: &'static str,
        operands: &[&Value],
        attributes: Attributes,
        result: Tensor,
    ) -> Value {
        let operands = operands.iter().copied().cloned().collect();
        self.steps.push(Step { name, operands, attributes, combiner: None, result: result.clone() });
        Value { source: Source::Step(self.steps.len() - 1), tensor: result }
    }

    /// Gives the last step a region.
    pub fn combine_by(&mut self, combiner: &'static str) {
        self.steps.last_mut().into_iter().for_each(|step| step.combiner = Some(combiner));
    }

    /// Adds an operation whose result has the type of its last operand.
    pub fn elementwise(&mut self, name: &'static str, operands: &[&Value]) -> Value {
        self.add(name, operands, Vec::new(), operands[operands.len() - 1].tensor.clone())
    }

    /// Adds a `compare` with a direction and a type, such as `EQ` and `FLOAT`.
    pub fn compare(&mut self, [direction, order]: [&'static str; 2], left: &Value, right: &Value) -> Value {
        let attributes = vec![
            ("comparison_direction", Literal::Enum("comparison_direction", direction)),
            ("compare_type", Literal::Enum("comparison_type", order)),
        ];
        self.add("compare", &[left, right], attributes, left.tensor.with_element_type(ElementType::Pred))
    }

    /// Adds a `convert` or a `bitcast_convert`, unless the value has that type.
    pub fn cast(&mut self, name: &'static str, value: &Value, element_type: ElementType) -> Value {
        match value.tensor.element_type() == element_type {
            true => value.clone(),
            false => self.add(name, &[value], Vec::new(), value.tensor.with_element_type(element_type)),
        }
    }

    /// Adds a `slice` with these starts, limits and strides.
    pub fn slice(&mut self, value: &Value, bounds: [Vec<i64>; 3], result: Tensor) -> Value {
        let attributes =
            ["start_indices", "limit_indices", "strides"].into_iter().zip(bounds.map(Literal::Integers));
        self.add("slice", &[value], attributes.collect(), result)
    }

    /// Adds a `broadcast_in_dim` that puts the value's dimensions at these axes of the result.
    pub fn broadcast(&mut self, value: &Value, axes: Vec<i64>, result: Tensor) -> Value {
        self.add(
            "broadcast_in_dim",
            &[value],
            vec![("broadcast_dimensions", Literal::Integers(axes))],
            result,
        )
    }

    /// Adds a constant whose elements are all this number.
    pub fn constant(&mut self, number: i64, tensor: Tensor) -> Value {
        self.add("constant", &[], vec![("value", Literal::Splat(number, tensor.clone()))], tensor)
    }

    pub fn set(&mut self, key: &'static str, value: Literal) {
        self.attributes.retain(|(known, _)| *known != key);
        self.attributes.push((key, value));
    }
}
