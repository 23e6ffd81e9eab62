//! Patterns of padding, windows and convolutions.

use super::{Site, when};
use crate::edit::{Attributes, Change, Dialect, Literal, Value};
use crate::ir::{Attribute, CONVOLUTION_FIELDS};
use crate::types;

/// What a `pad` adds to one dimension: before it, after it, and between its elements.
#[derive(Clone, Copy, Default)]
pub(super) struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: i64,
}

/// The attributes of a `reduce_window`.
pub(super) struct Window {
    /// In the order of [`Self::KEYS`].
    pub lists: Vec<Vec<i64>>,
    pub padding: Vec<i64>,
}

impl Window {
    const KEYS: [&str; 4] = ["base_dilations", "window_dilations", "window_dimensions", "window_strides"];

    pub fn of(site: &Site<'_>, rank: usize) -> Option<Self> {
        let lists = Self::KEYS.iter().map(|key| site.integers_or(&[key], rank, 1)).collect::<Option<_>>()?;
        Some(Self { lists, padding: site.integers_or(&["padding"], 2 * rank, 0)? })
    }

    pub fn attributes(self) -> Attributes {
        let lists = Self::KEYS.into_iter().zip(self.lists.into_iter().map(Literal::Integers));
        lists.chain([("padding", Literal::Table(self.padding, 2))]).collect()
    }

    fn leaves_alone(&self, axis: usize) -> bool {
        self.lists.iter().all(|list| list[axis] == 1) && self.padding[2 * axis..][..2] == [0, 0]
    }
}

fn crops(all: &[Padding]) -> bool {
    all.iter().any(|each| each.low < 0 || each.high < 0)
}

/// Reads the padding of a window. Dilating its base is the same as padding the interior.
fn window_padding(site: &Site<'_>, dilations: &[&str], rank: usize) -> Option<Vec<Padding>> {
    let (edges, dilations) =
        (site.integers_or(&["padding", "pad"], 2 * rank, 0)?, site.integers_or(dilations, rank, 1)?);
    let padding = |([low, high], dilation): (&[i64; 2], i64)| {
        Some(Padding { low: *low, high: *high, interior: dilation.checked_sub(1)? })
    };
    edges.as_chunks().0.iter().zip(dilations).map(padding).collect()
}

/// Returns the size of a dimension with its positive padding, and the part of that which the negative padding leaves.
/// That part is empty if more is cut off than there is.
fn extent(size: usize, Padding { low, high, interior }: Padding) -> Option<(usize, [i64; 2])> {
    let size = i64::try_from(size).ok().filter(|_| interior >= 0)?;
    let padded = (size - 1)
        .max(0)
        .checked_mul(interior)?
        .checked_add(size)?
        .checked_add(low.max(0))?
        .checked_add(high.max(0))?;
    let start = low.min(0).checked_neg()?.min(padded);
    Some((padded as usize, [start, (padded + high.min(0)).max(start)]))
}

/// Adds what pads a value so, with no negative padding. `fill` is a scalar, or else zero.
pub(super) fn pad_and_slice(
    change: &mut Change,
    value: &Value,
    fill: Option<&Value>,
    padding: &[Padding],
) -> Option<Value> {
    when(padding.len() == value.tensor.dims().len())?;
    let extents: Vec<_> = value
        .tensor
        .dims()
        .iter()
        .zip(padding)
        .map(|(size, each)| extent(*size, *each))
        .collect::<Option<_>>()?;
    let fill = fill.cloned().unwrap_or_else(|| change.constant(0, value.tensor.with_dims([])));
    let of_each =
        |part: fn(&Padding) -> i64| Literal::Integers(padding.iter().map(|each| part(each).max(0)).collect());
    let amounts = vec![
        ("edge_padding_low", of_each(|each| each.low)),
        ("edge_padding_high", of_each(|each| each.high)),
        ("interior_padding", of_each(|each| each.interior)),
    ];
    let padded = change.add(
        "pad",
        &[value, &fill],
        amounts,
        value.tensor.with_dims(extents.iter().map(|(size, _)| *size)),
    );
    let edges = |side: usize| extents.iter().map(|(_, kept)| kept[side]).collect();
    let kept = value.tensor.with_dims(extents.iter().map(|(_, [start, limit])| (limit - start) as usize));
    Some(change.slice(&padded, [edges(0), edges(1), vec![1; padding.len()]], kept))
}

fn leave_unpadded(change: &mut Change, dilations: &'static str, rank: usize) {
    change.set("padding", Literal::Table(vec![0; 2 * rank], 2));
    change.set(dilations, Literal::Integers(vec![1; rank]));
}

pub(super) fn negative_padding(site: &Site<'_>, change: &mut Change) -> Option<()> {
    when(site.is("pad") || site.is("reduce_window"))?;
    let (rank, operands) = (change.operands.first()?.tensor.dims().len(), change.operands.clone());
    // The second half of a window's operands are the values that it pads the first half with.
    let (arrays, fills) = operands.split_at(operands.len() / 2);
    let padding = if site.is("pad") {
        let [low, high, interior] =
            ["edge_padding_low", "edge_padding_high", "interior_padding"].map(|key| site.integers(key));
        low?.into_iter()
            .zip(high?)
            .zip(interior?)
            .map(|((low, high), interior)| Padding { low, high, interior })
            .collect()
    } else {
        window_padding(site, &["base_dilations"], rank)?
    };
    when(
        crops(&padding)
            && !arrays.is_empty()
            && arrays.iter().all(|each| each.tensor.dims() == arrays[0].tensor.dims()),
    )?;
    for (index, (array, fill)) in arrays.iter().zip(fills).enumerate() {
        change.operands[index] = pad_and_slice(change, array, Some(fill), &padding)?;
    }
    match site.is("pad") {
        true => change.is_replaced = true,
        false => leave_unpadded(change, "base_dilations", rank),
    }
    Some(())
}

pub(super) fn uniform_sum(site: &Site<'_>, change: &mut Change) -> Option<()> {
    when(site.is("reduce_window") && change.is_empty())?;
    let ([array, initial], [result]) = (&change.operands.clone()[..], &change.results.clone()[..]) else {
        return None;
    };
    let source = &site.module.operations[site.module.source(*site.operation.operands.first()?)?];
    when(source.is("broadcast_in_dim") || source.is("broadcast"))?;
    when(types::element_count(site.module, source.operand_type(0)?) == Some(1))?;
    let (dims, element) = (array.tensor.dims(), result.element_type());
    when(element.is_float() && element == array.tensor.element_type() && result.dims().len() == dims.len())?;
    let (window, combiner) = (Window::of(site, dims.len())?, site.combiner(&["add"])?);
    let is_repeated: Vec<bool> =
        (0..dims.len()).map(|axis| dims[axis] > 1 && window.leaves_alone(axis)).collect();
    when(is_repeated.contains(&true))?;
    let once = |dims: &[usize]| {
        result
            .with_dims(dims.iter().zip(&is_repeated).map(|(size, repeats)| if *repeats { 1 } else { *size }))
    };
    let limits = once(dims).dims().iter().map(|size| *size as i64).collect();
    let part = change.slice(array, [vec![0; dims.len()], limits, vec![1; dims.len()]], once(dims));
    let sums = change.add("reduce_window", &[&part, initial], window.attributes(), once(result.dims()));
    change.combine_by(combiner);
    // HLO's broadcast only adds dimensions.
    let kept: Vec<usize> = (0..dims.len()).filter(|axis| !is_repeated[*axis]).collect();
    let sums = change.add(
        "reshape",
        &[&sums],
        Vec::new(),
        result.with_dims(kept.iter().map(|axis| result.dims()[*axis])),
    );
    change.broadcast(&sums, kept.into_iter().map(|axis| axis as i64).collect(), result.clone());
    change.is_replaced = true;
    Some(())
}

pub(super) fn padded_select_and_scatter(site: &Site<'_>, _: &mut Change) -> Option<()> {
    when(site.is("select_and_scatter") && site.integers("padding")?.iter().any(|amount| *amount != 0))
}

/// Returns the positions of a convolution's spatial dimensions and then its other two, in its input, kernel and output.
fn convolution_dimensions(site: &Site<'_>, change: &Change) -> Option<[Vec<usize>; 3]> {
    when(site.is("convolution") && change.operands.len() == 2)?;
    let all = match site.module.get(site.operation, "dimension_numbers") {
        Some(Attribute::ConvolutionDimensions(all)) => (**all).clone(),
        _ => CONVOLUTION_FIELDS
            .map(|keys| keys.iter().filter_map(|key| site.integers(key)).flatten().collect()),
    };
    let rank = change.operands[0].tensor.dims().len();
    let is_order =
        |order: &Vec<i64>| order.len() == rank && (0..rank as i64).all(|axis| order.contains(&axis));
    when(rank > 2 && change.operands[1].tensor.dims().len() == rank && all.iter().all(is_order))?;
    Some(all.map(|order| order.into_iter().map(|axis| axis as usize).collect()))
}

pub(super) fn cropping_convolution(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let [input, ..] = convolution_dimensions(site, change)?;
    let spatial = window_padding(site, &["lhs_dilation", "lhs_dilate", "base_dilations"], input.len() - 2)
        .filter(|all| crops(all))?;
    let mut padding = vec![Padding::default(); input.len()];
    input.iter().zip(&spatial).for_each(|(axis, each)| padding[*axis] = *each);
    change.operands[0] = pad_and_slice(change, &change.operands[0].clone(), None, &padding)?;
    leave_unpadded(change, "lhs_dilation", spatial.len());
    Some(())
}

pub(super) fn reversing_convolution(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let [_, axes, _] = convolution_dimensions(site, change)?;
    let flags = site.integers_or(&["window_reversal", "reverse"], axes.len() - 2, 0)?;
    let reversed: Vec<i64> =
        axes.iter().zip(&flags).filter(|(_, flag)| **flag != 0).map(|(axis, _)| *axis as i64).collect();
    let kernel = change.operands[1].clone();
    when(!reversed.is_empty())?;
    change.operands[1] = change.add(
        "reverse",
        &[&kernel],
        vec![("dimensions", Literal::Integers(reversed))],
        kernel.tensor.clone(),
    );
    change.set("window_reversal", Literal::Bools(vec![false; flags.len()]));
    Some(())
}

pub(super) fn reordering_convolution(site: &Site<'_>, change: &mut Change) -> Option<()> {
    let [input, kernel, output] = convolution_dimensions(site, change)?;
    let (spatial, window) = (input.len() - 2, change.operands[1].tensor.dims());
    let features_are_last = [&input, &output].iter().all(|order| order[spatial + 1] == spatial + 1);
    when(input != output && features_are_last && kernel[..spatial].iter().all(|axis| window[*axis] == 1))?;
    let mut permutation = vec![0; input.len()];
    output.iter().zip(&input).for_each(|(to, from)| permutation[*to] = *from);
    let (image, listed) = (change.operands[0].clone(), |axes: &[usize]| {
        axes.iter().map(|axis| *axis as i64).collect::<Vec<_>>()
    });
    let transposed = image.tensor.with_dims(permutation.iter().map(|axis| image.tensor.dims()[*axis]));
    change.operands[0] = change.add(
        "transpose",
        &[&image],
        vec![("permutation", Literal::Integers(listed(&permutation)))],
        transposed,
    );
    match (change.dialect, CONVOLUTION_FIELDS[0]) {
        (Dialect::Stablehlo, _) => change.set(
            "dimension_numbers",
            Literal::ConvolutionDimensions([listed(&output), listed(&kernel), listed(&output)]),
        ),
        (Dialect::Vhlo, [spatial_key, batch_key, _]) => {
            change.set(spatial_key, Literal::Integers(listed(&output[..spatial])));
            change.set(batch_key, Literal::Integer(output[spatial] as i64));
        }
    }
    Some(())
}
