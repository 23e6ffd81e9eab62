//! What the summary and the checks ask of a type.

use crate::ir::{Attribute, Kind, Module, Operation, Type, TypeId};
use crate::{ElementType, MAX_RANK};

/// The type of an array whose dimensions are all static or bounded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    element_type: ElementType,
    dims: Vec<usize>,
    is_bounded: Vec<bool>,
}

impl Tensor {
    /// Returns the type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// Returns the size of each dimension, or for a dynamic dimension its bound.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Returns whether each dimension is only a bound.
    pub fn is_bounded(&self) -> &[bool] {
        &self.is_bounded
    }

    pub(crate) fn with_element_type(&self, element_type: ElementType) -> Self {
        Self { element_type, ..self.clone() }
    }

    pub(crate) fn with_dims(&self, dims: impl IntoIterator<Item = usize>) -> Self {
        let dims = Vec::from_iter(dims);
        Self { element_type: self.element_type, is_bounded: vec![false; dims.len()], dims }
    }

    /// XLA passes a token as `pred[0]`.
    pub(crate) fn token() -> Self {
        Self { element_type: ElementType::Pred, dims: vec![0], is_bounded: vec![false] }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dimension {
    Static(u64),
    Bounded(u64),
    Unbounded,
    /// The dimension is dynamic, in a tensor whose encoding could not be read.
    Unknown,
}

impl Dimension {
    /// Returns its size, or its bound.
    pub fn most(self) -> Option<u64> {
        if let Self::Static(size) | Self::Bounded(size) = self { Some(size) } else { None }
    }
}

/// Returns nothing for a type that is not a ranked tensor.
pub(crate) fn dimensions<'m>(module: &'m Module<'_>, id: TypeId) -> impl Iterator<Item = Dimension> + 'm {
    let (dims, encoding) = match module.type_of(id) {
        Type::Tensor { dims, encoding, .. } => {
            (&dims[..], encoding.map(|encoding| module.attribute(encoding)))
        }
        _ => (&[][..], None),
    };
    dims.iter().enumerate().map(move |(axis, dim)| match (dim, encoding) {
        (Some(size), _) => Dimension::Static(*size),
        (None, None) => Dimension::Unbounded,
        (None, Some(Attribute::Bounds(bounds))) => {
            bounds.get(axis).copied().flatten().map_or(Dimension::Unbounded, Dimension::Bounded)
        }
        (None, Some(_)) => Dimension::Unknown,
    })
}

pub(crate) fn element<'m>(module: &'m Module<'_>, id: TypeId) -> &'m Type {
    if let Type::Tensor { element, .. } = module.type_of(id) {
        module.type_of(*element)
    } else {
        &Type::Unknown
    }
}

pub(crate) fn tensor(module: &Module<'_>, id: TypeId) -> Option<Tensor> {
    tensor_with(module, id, None)
}

/// Takes `unbounded` for the size of a dimension that has no bound.
pub(crate) fn tensor_with(module: &Module<'_>, id: TypeId, unbounded: Option<u64>) -> Option<Tensor> {
    let Type::Element(element_type) = *element(module, id) else { return None };
    if dimensions(module, id).nth(MAX_RANK).is_some() || overflows(module, id) {
        return None;
    }
    let dims: Vec<usize> =
        dimensions(module, id).map(|dim| dim.most().or(unbounded)?.try_into().ok()).collect::<Option<_>>()?;
    let is_bounded: Vec<bool> =
        dimensions(module, id).map(|dim| matches!(dim, Dimension::Bounded(_))).collect();
    Some(Tensor { element_type, dims, is_bounded })
}

/// Returns the number of elements of a static tensor.
pub(crate) fn element_count(module: &Module<'_>, id: TypeId) -> Option<u64> {
    let times = |all: u64, dim| if let Dimension::Static(size) = dim { all.checked_mul(size) } else { None };
    dimensions(module, id).try_fold(1, times).filter(|_| matches!(module.type_of(id), Type::Tensor { .. }))
}

pub(crate) fn is_dynamic(module: &Module<'_>, id: TypeId) -> bool {
    matches!(module.type_of(id), Type::Unranked)
        || dimensions(module, id).any(|dim| !matches!(dim, Dimension::Static(_)))
}

pub(crate) fn is_unbounded(module: &Module<'_>, id: TypeId) -> bool {
    matches!(module.type_of(id), Type::Unranked)
        || dimensions(module, id).any(|dim| dim == Dimension::Unbounded)
}

/// Whether XLA cannot count the type's bytes in 64 bits.
pub(crate) fn overflows(module: &Module<'_>, id: TypeId) -> bool {
    let Type::Element(element_type) = element(module, id) else { return false };
    let bytes = dimensions(module, id)
        .filter_map(Dimension::most)
        .fold(element_type.bits().div_ceil(8) as u64, u64::saturating_mul);
    bytes > i64::MAX as u64
}

/// Returns the types of an operation's results, or of a function's parameters.
pub(crate) fn made_by<'m>(
    module: &'m Module<'_>,
    operation: &'m Operation<'_>,
) -> impl Iterator<Item = TypeId> + 'm {
    let declared =
        (operation.kind == Kind::Function).then(|| module.get(operation, "function_type")).flatten();
    let declared =
        if let Some(Attribute::Type(id)) = declared { module.type_of(*id) } else { &Type::Unknown };
    if let Type::Function(parameters, _) = declared { &parameters[..] } else { &operation.result_types }
        .iter()
        .copied()
}

/// Returns the types of an operation's results. A single tuple counts as its elements.
pub(crate) fn results<'m>(module: &'m Module<'_>, operation: &'m Operation<'_>) -> &'m [TypeId] {
    match operation.result_types.first().map(|first| module.type_of(*first)) {
        Some(Type::Tuple(elements)) if operation.result_types.len() == 1 => elements,
        _ => &operation.result_types,
    }
}
