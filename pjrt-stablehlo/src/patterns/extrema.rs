//! Maxima and minima of floats, in forms that keep NaN and are quick.
//!
//! Most are done on integer keys. A key has its float's place in the order, and NaN's beats all.

use super::windows::{Padding, Window, pad_and_slice};
use super::{Site, when};
use crate::edit::{Attributes, Change, Dialect, Literal, SECOND_RESULT, Value};
use crate::ir::{Attribute, Kind};
use crate::sharding::unravel;
use crate::structure::channel;
use crate::{ElementType, summary};

/// Fewer elements are not worth the operations that the compiler would gain.
const LARGE: usize = 4096;
/// A shorter row gains nothing from vectors.
const LONG_ROW: usize = 32;
/// A window of up to this many elements is written out.
const SMALL_WINDOW: i64 = 25;
const EXTREMA: &[&str] = &["maximum", "minimum"];

/// Turns a float's bits into its key, or back, by flipping all but the sign of a negative one.
fn flip(change: &mut Change, bits: &Value) -> Value {
    let width = bits.tensor.element_type().bits() as i64;
    let [shift, mask] =
        [width - 1, i64::MAX >> (64 - width)].map(|number| change.constant(number, bits.tensor.clone()));
    let signs = change.elementwise("shift_right_arithmetic", &[bits, &shift]);
    let flips = change.elementwise("and", &[&signs, &mask]);
    change.elementwise("xor", &[bits, &flips])
}

/// Adds a reduction of the keys of all the operands, and makes the operation's result from that.
fn on_keys(
    change: &mut Change,
    name: &'static str,
    attributes: Attributes,
    combiner: &'static str,
    copies: usize,
) -> Option<()> {
    let result = change.results.first().filter(|_| change.results.len() == 1)?.clone();
    let element = Some(result.element_type()).filter(|element| element.is_float())?;
    when(change.operands.iter().all(|operand| operand.tensor.element_type().is_float()))?;
    let (float, integer, highest) = match element {
        ElementType::F64 => (element, ElementType::S64, i64::MAX),
        _ => (ElementType::F32, ElementType::S32, i32::MAX.into()),
    };
    let mut keys = Vec::new();
    for operand in change.operands.clone() {
        let floats = change.cast("convert", &operand, float);
        let bits = change.cast("bitcast_convert", &floats, integer);
        let of_numbers = flip(change, &bits);
        let of_nan =
            change.constant(if combiner == "maximum" { highest } else { -highest }, bits.tensor.clone());
        let is_nan = change.compare(["NE", "FLOAT"], &floats, &floats);
        keys.push(change.elementwise("select", &[&is_nan, &of_nan, &of_numbers]));
    }
    let keys: Vec<_> = keys.iter().flat_map(|key| vec![key; copies]).collect();
    let mut best = change.add(name, &keys, attributes, result.with_element_type(integer));
    change.combine_by(combiner);
    if copies == 2 {
        let again = change.add(SECOND_RESULT, &[], Vec::new(), best.tensor.clone());
        best = change.elementwise(combiner, &[&best, &again]);
    }
    let bits = flip(change, &best);
    let floats = change.cast("bitcast_convert", &bits, float);
    change.cast("convert", &floats, element);
    change.is_replaced = true;
    Some(())
}

pub(super) fn reduction(site: &Site<'_>, change: &mut Change) -> Option<()> {
    when(change.operands.len() == 2 && (site.is("reduce") || site.is("reduce_window")))?;
    let (dims, combiner) = (change.operands[0].tensor.dims(), site.combiner(EXTREMA)?);
    when(dims.iter().fold(1, |all: usize, size| all.saturating_mul(*size)) >= LARGE)?;
    if site.is("reduce") {
        // Across columns, the floats themselves are vectorised.
        let axes = site.integers("dimensions")?;
        let row = dims.iter().rposition(|size| *size > 1).filter(|row| axes.contains(&(*row as i64)))?;
        when(dims[row] > LONG_ROW)?;
        // XLA stores the keys before it reduces one array, and computes them as it goes when it reduces two.
        return on_keys(change, "reduce", vec![("dimensions", Literal::Integers(axes))], combiner, 2);
    }
    // An earlier rule may have taken the padding out.
    when(change.attributes.is_empty())?;
    let window = Window::of(site, dims.len())?;
    let Window { lists, padding } = &window;
    let is_plain = lists[..2].concat().iter().all(|dilation| *dilation == 1)
        && padding.iter().all(|amount| *amount >= 0);
    if is_plain
        && (1..=SMALL_WINDOW)
            .contains(&lists[2].iter().fold(1, |all: i64, size| all.saturating_mul(*size.max(&0))))
    {
        // Before any operand is replaced, since a rule that gives up is not undone.
        let (array, result) = (&change.operands[0].tensor, change.results.first()?);
        when(result.element_type().is_float() && result.element_type() == array.element_type())?;
        let rank = array.dims().len();
        when(
            [result.dims().len(), lists[2].len(), lists[3].len()] == [rank; 3] && padding.len() == 2 * rank,
        )?;
        when(!result.dims().contains(&0))?;
        // The mend of `select_and_scatter` chooses XLA's older emitter, which is slow at padding inside a loop.
        let is_gradient = || site.structure.needed().any(|(_, each)| each.is("select_and_scatter"));
        if padding.iter().any(|amount| *amount > 0)
            && *site.flow.has_select_and_scatter.get_or_init(is_gradient)
        {
            let edges = padding.as_chunks().0.iter().map(|&[low, high]| Padding { low, high, interior: 0 });
            let [array, initial] = [0, 1].map(|index| change.operands[index].clone());
            change.operands[0] = pad_and_slice(change, &array, Some(&initial), &edges.collect::<Vec<_>>())?;
            return over_slices(change, &vec![0; padding.len()], (&lists[2], &lists[3]), combiner);
        }
        // Where windows overlap, XLA would compute an element again for each that has it.
        if lists[2].iter().zip(&lists[3]).any(|(size, stride)| size > stride) {
            super::slices::materialize(site, change, 0)?;
        }
        return over_slices(change, padding, (&lists[2], &lists[3]), combiner);
    }
    on_keys(change, "reduce_window", window.attributes(), combiner, 1)
}

/// Along one axis, the elements of an array that one place of a moving window passes over.
struct Overlap {
    /// The start and the limit of their slice.
    ends: [i64; 2],
    count: usize,
    /// The numbers of windows, before and after those, in which the place is outside the array.
    padding: Padding,
}

impl Overlap {
    /// `index` is the place's in the first window.
    fn of([size, windows]: [usize; 2], index: i64, stride: i64) -> Option<Self> {
        when(stride > 0)?;
        let (size, windows) = (i64::try_from(size).ok()?, i64::try_from(windows).ok()?);
        let windows_before = |bound: i64| {
            let distance = bound.checked_sub(index)?.max(0) as u64;
            Some((distance.div_ceil(stride as u64) as i64).min(windows))
        };
        let (first, end) = (windows_before(0)?, windows_before(size)?);
        let index_in = |window: i64| window.checked_mul(stride)?.checked_add(index);
        let ends = [index_in(first)?, index_in(end - 1)?.checked_add(1)?];
        Some(Self {
            ends,
            count: (end - first) as usize,
            padding: Padding { low: first, high: windows - end, interior: 0 },
        })
    }
}

/// Combines one strided slice for each place in the window.
///
/// Each is padded by itself. XLA would store a padded array that they shared, which takes longer than all the rest.
fn over_slices(
    change: &mut Change,
    padding: &[i64],
    (window, strides): (&[i64], &[i64]),
    combiner: &'static str,
) -> Option<()> {
    let (result, [array, initial]) =
        (change.results.first()?.clone(), <[Value; 2]>::try_from(change.operands.clone()).ok()?);
    let mut best = change.broadcast(&initial, Vec::new(), result.clone());
    best = super::folding::hidden(change, &best);
    let window: Vec<usize> = window.iter().map(|size| *size as usize).collect();
    for place in 0..window.iter().product() {
        let overlap = |(axis, offset): (usize, usize)| {
            let sizes = [array.tensor.dims()[axis], result.dims()[axis]];
            Overlap::of(sizes, (offset as i64).checked_sub(padding[2 * axis])?, strides[axis])
        };
        let overlaps: Vec<Overlap> =
            unravel(place, &window).into_iter().enumerate().map(overlap).collect::<Option<_>>()?;
        // Padding has the initial value, which `best` has met.
        if overlaps.iter().any(|each| each.count == 0) {
            continue;
        }
        let [starts, limits] = [0, 1].map(|end| overlaps.iter().map(|each| each.ends[end]).collect());
        let inside = result.with_dims(overlaps.iter().map(|each| each.count));
        let slice = change.slice(&array, [starts, limits, strides.to_vec()], inside);
        let padding: Vec<Padding> = overlaps.into_iter().map(|each| each.padding).collect();
        let padded = pad_and_slice(change, &slice, Some(&initial), &padding)?;
        best = change.elementwise(combiner, &[&best, &padded]);
    }
    change.is_replaced = true;
    Some(())
}

/// A partitioner finishes these with an `all_reduce` of its own.
fn partitioned(site: &Site<'_>, change: &mut Change) -> Option<()> {
    when(change.results.first()?.element_type().is_float())?;
    if site.is("reduce") {
        let (combiner, axes) = (site.combiner(EXTREMA)?, Literal::Integers(site.integers("dimensions")?));
        return reduction(site, change)
            .or_else(|| on_keys(change, "reduce", vec![("dimensions", axes)], combiner, 1));
    }
    // It does so for a scatter only if the region is one operation.
    let combiner = EXTREMA.iter().find(|name| site.is(name))?;
    let regions = site.flow.scatter_regions.get_or_init(|| {
        let scatters = site.module.operations.iter().enumerate().filter(|(_, each)| each.is("scatter"));
        scatters.map(|(id, _)| site.structure.callee_of(id).unwrap_or(id)).collect()
    });
    when(regions.contains(&site.operation.parent?))?;
    let [left, right] = <[Value; 2]>::try_from(change.operands.clone()).ok()?;
    change.operands[0] = change.elementwise(combiner, &[&left, &right]);
    Some(())
}

pub(super) fn collective(site: &Site<'_>, change: &mut Change) -> Option<()> {
    if site.edits.is_partitioned && partitioned(site, change).is_some() {
        return Some(());
    }
    let Kind::Collective(name @ ("all_reduce" | "reduce_scatter")) = site.operation.kind else { return None };
    let combiner = site
        .combiner(EXTREMA)
        .filter(|_| change.operands.iter().any(|each| each.tensor.element_type().is_float()))?;
    // It is found even if it cannot be written again.
    collective_attributes(site, change.dialect)
        .and_then(|attributes| on_keys(change, name, attributes, combiner, 1))
        .or(Some(()))
}

fn collective_attributes(site: &Site<'_>, dialect: Dialect) -> Option<Attributes> {
    let (module, operation) = (site.module, site.operation);
    let groups = summary::collective::groups_of(module, operation)?;
    let width = groups.iter().map(Vec::len).max().unwrap_or(0);
    let padded =
        groups.iter().flat_map(|group| group.iter().copied().chain(std::iter::repeat(-1)).take(width));
    let mut attributes = vec![("replica_groups", Literal::Table(padded.collect(), width))];
    if site.is("reduce_scatter") {
        attributes.push((
            "scatter_dimension",
            Literal::Integer(module.get(operation, "scatter_dimension")?.as_integer()?),
        ));
    }
    let uses_global_ids =
        module.get(operation, "use_global_device_ids").and_then(Attribute::as_bool) == Some(true);
    match (dialect, channel(module, operation)?) {
        (Dialect::Vhlo, channel) => attributes.extend([
            ("channel_id", Literal::Integer(channel)),
            ("use_global_device_ids", Literal::Bool(uses_global_ids)),
        ]),
        (Dialect::Stablehlo, channel) => {
            attributes.extend((channel > 0).then_some(("channel_handle", Literal::Channel(channel))));
            attributes
                .extend(uses_global_ids.then_some(("use_global_device_ids", Literal::Verbatim("unit"))));
        }
    }
    Some(attributes)
}
