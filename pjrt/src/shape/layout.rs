//! The order of an array's elements in memory, and XLA's notation for it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use super::{Dims, MAX_RANK, Shape};
use crate::{Error, Result};

/// The sizes of a tile that XLA writes as letters: one that merges a dimension into the next, and one
/// that takes a dimension whole.
const SPECIAL_SIZES: [(&str, i64); 2] = [("*", i64::MIN), ("d", i64::MIN + 1)];

/// The order and tiling of an array's elements in a device's memory.
///
/// Downloads are row-major whatever this is, unless they [ask for another order](crate::Buffer::to_vec_with_layout).
///
/// `Display` and `FromStr` use XLA's notation. Two layouts are equal if their orders and tiles are,
/// since not every call that gives a layout gives its [`annotations`](Self::annotations).
///
/// ```
/// let layout: pjrt::Layout = "{1,0:T(8,128)(2,1)S(1)}".parse()?;
/// assert_eq!(layout.minor_to_major(), [1, 0]);
/// assert_eq!(layout.tiles().collect::<Vec<_>>(), [[8, 128], [2, 1]]);
/// assert_eq!(layout.annotations(), "S(1)");
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone, Eq)]
pub struct Layout {
    minor_to_major: Dims,
    tiles: Vec<Vec<i64>>,
    annotations: String,
}

impl Layout {
    /// `None` unless `minor_to_major` names each of the dimensions once.
    pub(crate) fn new(rank: usize, minor_to_major: &[i64], tiles: Vec<Vec<i64>>) -> Option<Self> {
        let is_order =
            minor_to_major.len() == rank && (0..rank as i64).all(|axis| minor_to_major.contains(&axis));
        is_order.then(|| Self {
            minor_to_major: minor_to_major.iter().map(|axis| *axis as usize).collect(),
            tiles,
            annotations: String::new(),
        })
    }

    /// Returns the layout in which the last dimension varies fastest, as in C.
    pub fn row_major(rank: usize) -> Self {
        Self::untiled((0..rank.min(MAX_RANK + 1)).rev().collect())
    }

    /// Returns the layout in which the first dimension varies fastest, as in Fortran.
    pub fn column_major(rank: usize) -> Self {
        Self::untiled((0..rank.min(MAX_RANK + 1)).collect())
    }

    /// Makes a layout from its dimensions, starting with the one that varies fastest. It fails unless each is named once.
    pub fn from_minor_to_major(order: impl AsRef<[usize]>) -> Result<Self> {
        let order = order.as_ref();
        if order.len() > MAX_RANK || !(0..order.len()).all(|axis| order.contains(&axis)) {
            return Err(Error::invalid(format!(
                "{:?} is not an order of dimensions",
                &order[..order.len().min(MAX_RANK)]
            ))
            .advise("Name each dimension once, counting from 0."));
        }
        Ok(Self::untiled(order.into()))
    }

    fn untiled(minor_to_major: Dims) -> Self {
        Self { minor_to_major, tiles: Vec::new(), annotations: String::new() }
    }

    pub(crate) fn require_rank_of(&self, shape: &Shape) -> Result<()> {
        if self.minor_to_major.len() != shape.dims.len() {
            return Err(Error::invalid(format!("{self} is not a layout of {shape}"))
                .advise("Give one of the same rank."));
        }
        Ok(())
    }

    /// Returns whether the elements lie in the same order in both. `None` is row-major.
    #[inline]
    pub(crate) fn orders_agree(shape: &Shape, one: Option<&Self>, other: Option<&Self>) -> bool {
        !shape.has_order()
            || match (one, other) {
                (Some(one), Some(other)) => one.order(shape).eq(other.order(shape)),
                _ => one.or(other).is_none_or(|layout| layout.is_row_major(shape)),
            }
    }

    pub(crate) fn with_annotations(self, annotations: String) -> Self {
        Self { annotations, ..self }
    }

    /// Returns the dimensions, from the one that varies fastest. Row-major is `[1, 0]`.
    pub fn minor_to_major(&self) -> &[usize] {
        &self.minor_to_major
    }

    /// Returns the sizes of the tiles that the array is cut into, as on a TPU.
    pub fn tiles(&self) -> impl Iterator<Item = &[i64]> {
        self.tiles.iter().map(Vec::as_slice)
    }

    /// Returns the rest of the layout as the plugin wrote it, in XLA's notation.
    ///
    /// `E(4)` packs elements into 4 bits each, and `S(1)` is memory space 1.
    pub fn annotations(&self) -> &str {
        &self.annotations
    }

    /// The order without the dimensions of size 1, whose place makes no difference.
    pub(crate) fn order<'a>(&'a self, shape: &'a Shape) -> impl Iterator<Item = usize> + 'a {
        self.minor_to_major.iter().copied().filter(|axis| shape.dims[*axis] > 1)
    }

    pub(crate) fn is_row_major(&self, shape: &Shape) -> bool {
        self.order(shape).is_sorted_by(|faster, slower| faster > slower)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let inside = text.trim().strip_prefix('{')?.strip_suffix('}')?;
        let (order, mut rest) = inside.split_once(':').unwrap_or((inside, ""));
        let order = numbers(order).filter(|order| order.len() <= MAX_RANK)?;
        let mut layout = Self::new(order.len(), &order, Vec::new())?;
        // Each part is a name and one or more groups in parentheses.
        while !rest.is_empty() {
            let (name, mut groups) = rest.split_at(rest.find('(')?);
            if name.is_empty()
                || !name.bytes().all(|byte| byte.is_ascii_graphic() && !b"){}:".contains(&byte))
            {
                return None;
            }
            while groups.starts_with('(') {
                let (group, after) = split_group(groups)?;
                if name == "T" {
                    layout.tiles.push(numbers(group)?);
                }
                groups = after;
            }
            if name != "T" {
                layout.annotations.push_str(&rest[..rest.len() - groups.len()]);
            }
            rest = groups;
        }
        Some(layout)
    }
}

/// Splits `text` into the inside of the parentheses that it starts with, and what follows them.
fn split_group(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0_isize;
    let end = text.bytes().position(|byte| {
        depth += isize::from(byte == b'(') - isize::from(byte == b')');
        depth == 0
    })?;
    Some((&text[1..end], &text[end + 1..]))
}

fn numbers(list: &str) -> Option<Vec<i64>> {
    let number = |word: &str| {
        let special = SPECIAL_SIZES.iter().find(|(letter, _)| *letter == word);
        special.map(|(_, size)| *size).or_else(|| word.parse().ok())
    };
    if list.is_empty() { Some(Vec::new()) } else { list.split(',').map(str::trim).map(number).collect() }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::invalid(format!("{text:.200} is not a layout")).advise(
                "Name each dimension once, fastest first, and then any tiles: {1,0} or {1,0:T(8,128)}.",
            )
        })
    }
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        (&self.minor_to_major, &self.tiles) == (&other.minor_to_major, &other.tiles)
    }
}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.minor_to_major, &self.tiles).hash(state);
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &i64| match SPECIAL_SIZES.iter().find(|(_, special)| special == size) {
            Some((letter, _)) => (*letter).to_owned(),
            None => size.to_string(),
        };
        let tile = |tile: &[i64]| format!("({})", tile.iter().map(size).collect::<Vec<_>>().join(","));
        let order = self.minor_to_major.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let tiles: String = self.tiles().map(tile).collect();
        let separator = match (tiles.is_empty(), self.annotations.is_empty()) {
            (true, true) => "",
            (true, false) => ":",
            (false, _) => ":T",
        };
        f.pad(&format!("{{{order}{separator}{tiles}{}}}", self.annotations))
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
