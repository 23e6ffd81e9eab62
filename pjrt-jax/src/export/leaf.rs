//! One array among a function's arguments or results.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use pjrt::{ElementType, Shape};

use super::schema::Aval;

/// JAX's types, by their number in the file. `float0`, the type of an integer's gradient, is stored as `bool`.
const TYPES: [ElementType; 27] = {
    use ElementType::*;
    [
        Pred,
        S8,
        S16,
        S32,
        S64,
        U8,
        U16,
        U32,
        U64,
        F16,
        F32,
        F64,
        C64,
        C128,
        BF16,
        S4,
        U4,
        F8E4M3B11FNUZ,
        F8E4M3FN,
        F8E4M3FNUZ,
        F8E5M2,
        F8E5M2FNUZ,
        Pred,
        F8E4M3,
        F8E3M4,
        F8E8M0FNU,
        F4E2M1FN,
    ]
};
/// The types of PRNG keys come next. Each key is this many `u32`: threefry2x32, rbg and unsafe_rbg.
const KEY_WORDS: [usize; 3] = [2, 4, 4];

/// One array in the tree of a function's arguments or results. `Display` writes its type, as in `f32[b,4]`.
///
/// A typed PRNG key appears as its `jax.random.key_data`: `u32` elements, with one more axis.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub(crate) path: String,
    /// The number of the function's own argument that it is part of, and the length of that part of the path.
    pub(crate) argument: (usize, usize),
    pub(crate) is_used: bool,
    pub(super) array: Arc<ArrayType>,
}

#[derive(Debug)]
pub(super) struct ArrayType {
    element_type: ElementType,
    dims: Vec<Dim>,
    shape: Option<Shape>,
    is_key: bool,
}

#[derive(Debug)]
enum Dim {
    Fixed(usize),
    /// An expression as Python prints it, such as `2*b + 1` or `floordiv(b, 2)`.
    Symbolic(String),
}

impl ArrayType {
    pub fn read(aval: Aval<'_>) -> Result<Self, String> {
        let number = aval.dtype().unwrap_or(0) as u8 as usize;
        let key_words = number.checked_sub(TYPES.len()).and_then(|key| KEY_WORDS.get(key));
        let element_type = TYPES.get(number).copied().or(key_words.map(|_| ElementType::U32));
        let element_type = element_type
            .filter(|_| aval.kind().unwrap_or(0) == 0)
            .ok_or_else(|| format!("an array has the unknown type {number}"))?;
        let dim = |text: &str| match text.parse() {
            Ok(size) => Ok(Dim::Fixed(size)),
            _ if variables(text).next().is_some() && !text.contains(char::is_control) => {
                Ok(Dim::Symbolic(text.into()))
            }
            _ => Err(format!("an array has the dimension {text:.40?}")),
        };
        let mut dims = aval.shape().into_iter().flatten().map(dim).collect::<Result<Vec<_>, _>>()?;
        dims.extend(key_words.copied().map(Dim::Fixed));
        let fixed = dims.iter().map(|dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None });
        let shape = fixed.collect::<Option<Vec<_>>>().map(|dims| Shape::new(element_type, dims));
        let shape = shape.transpose().map_err(|error| error.full_message().to_owned())?;
        Ok(Self { element_type, dims, shape, is_key: key_words.is_some() })
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.dims.iter().flat_map(|dim| variables(if let Dim::Symbolic(text) = dim { text } else { "" }))
    }
}

/// Returns the words of an expression that are neither numbers nor functions.
fn variables(expression: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let words = expression.split_inclusive(is_separator).filter(|word| !word.ends_with('('));
    words
        .map(move |word| word.trim_end_matches(is_separator))
        .filter(|word| word.starts_with(|c: char| !c.is_numeric()))
}

impl Leaf {
    /// Returns the leaf's path in the tree, such as `params/layers/0/w`.
    ///
    /// A path is made of the argument's name, dict keys, field names and list indices. An argument that the function
    /// never uses has its position for a name. A result that is not inside any container is `result`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Returns the type of the leaf's elements.
    pub fn element_type(&self) -> ElementType {
        self.array.element_type
    }

    /// Returns the shape of the whole array, or `None` if a dimension is symbolic.
    pub fn shape(&self) -> Option<&Shape> {
        self.array.shape.as_ref()
    }

    /// Returns whether the function reads the leaf.
    ///
    /// An unused argument is checked if it is given, and then ignored.
    pub fn is_used(&self) -> bool {
        self.is_used
    }

    /// Returns whether the leaf is an array of typed PRNG keys.
    pub fn is_key(&self) -> bool {
        self.array.is_key
    }

    /// Returns whether an array of this shape fits the leaf, for some size of each symbolic dimension.
    pub fn accepts(&self, shape: &Shape) -> bool {
        let fits = |(dim, given): (&Dim, &usize)| !matches!(dim, Dim::Fixed(size) if size != given);
        shape.element_type() == self.element_type()
            && shape.dims().len() == self.array.dims.len()
            && self.array.dims.iter().zip(shape.dims()).all(fits)
    }

    /// Adds the variables whose values follow from this being the array's shape.
    pub(super) fn solve(&self, shape: &Shape, known: &mut BTreeMap<String, usize>) {
        for (dim, size) in self.array.dims.iter().zip(shape.dims()) {
            if let Dim::Symbolic(expression) = dim
                && let Some((variable, value)) = solve(expression, *size, known)
            {
                known.insert(variable.into(), value);
            }
        }
    }
}

/// Solves a sum of products that is linear in one unknown variable, which is all that JAX itself solves.
fn solve<'a>(expression: &'a str, size: usize, known: &BTreeMap<String, usize>) -> Option<(&'a str, usize)> {
    let (mut rest, mut sign, mut unknown) = (i64::try_from(size).ok()?, 1_i64, None);
    if expression.contains(['(', '^']) {
        return None;
    }
    for term in expression.split(' ') {
        if let "+" | "-" = term {
            sign = if term == "-" { -1 } else { 1 };
            continue;
        }
        let (mut coefficient, mut variable) = (sign, None);
        for factor in term.split('*') {
            match factor.parse().ok().or_else(|| i64::try_from(*known.get(factor)?).ok()) {
                Some(value) => coefficient = coefficient.checked_mul(value)?,
                None if variable.is_none() && unknown.is_none() => variable = Some(factor),
                None => return None,
            }
        }
        match variable {
            Some(variable) => unknown = Some((variable, coefficient)),
            None => rest = rest.checked_sub(coefficient)?,
        }
    }
    let (variable, coefficient) = unknown.filter(|(variable, _)| variables(variable).eq([*variable]))?;
    (rest.checked_rem(coefficient)? == 0).then_some((variable, usize::try_from(rest / coefficient).ok()?))
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dim = |dim: &Dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Symbolic(expression) => expression.clone(),
        };
        write!(
            f,
            "{}[{}]",
            self.element_type(),
            self.array.dims.iter().map(dim).collect::<Vec<_>>().join(",")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linear_dimensions_are_solved() {
        let known = BTreeMap::from([("a".to_owned(), 3)]);
        for (expression, size, value) in [
            ("b", 8, Some(8)),
            ("2*b + 2", 8, Some(3)),
            ("b - 1", 8, Some(9)),
            ("- b + 10", 8, Some(2)),
            ("a*b + a", 9, Some(2)),
            ("2*b", 7, None),
            ("b + c", 8, None),
            ("b^2", 4, None),
            ("floordiv(b, 2)", 4, None),
            ("a", 4, None),
        ] {
            assert_eq!(solve(expression, size, &known), value.map(|value| ("b", value)), "{expression}");
        }
        assert!(variables("max(2*b_1, floordiv(n, 3))^2").eq(["b_1", "n"]));
    }
}
