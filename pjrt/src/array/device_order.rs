//! Orders a TPU slice's devices so that a mesh's axes follow its links. The result is that of JAX 0.12's `make_mesh`.
//!
//! Small slices have a fixed ring through their chips. A larger one is a torus, whose axes are dealt out to the
//! mesh's, the last first. Where JAX refuses to split a torus's axis, this splits it as JAX does when it is allowed to.

use std::cmp::Reverse;

use pjrt_stablehlo::sharding::unravel;

use crate::{DeviceDescription, Error, Result};

const RING_OF_4: &[usize] = &[0, 1, 3, 2];
const RING_OF_8_CORES: &[usize] = &[0, 1, 2, 3, 6, 7, 4, 5];
const RING_OF_2_BY_4: &[usize] = &[0, 1, 2, 3, 7, 6, 5, 4];
const RING_OF_4_BY_4: &[usize] = &[0, 1, 2, 3, 7, 6, 5, 9, 10, 11, 15, 14, 13, 12, 8, 4];
const RING_OF_CUBE: &[usize] = &[0, 1, 3, 2, 6, 7, 5, 4];
const TRANSPOSED_CUBE: &[usize] = &[0, 4, 2, 6, 1, 5, 3, 7];

/// A device's id, and its chip's x, y and z and its core on that chip.
type Core = (i32, [i64; 4]);

/// Returns the devices' ids in the row-major order of a mesh of these sizes, whose product is their number.
pub(super) fn arrange(devices: &[&DeviceDescription], sizes: &[usize], has_torus: bool) -> Result<Vec<i32>> {
    let number = |device: &DeviceDescription, name| device.attributes().get(name)?.as_int();
    let core = |device: &&DeviceDescription| {
        let &[x, y, z] = device.attributes().get("coords")?.as_ints()? else { return None };
        let place = [x, y, z, number(device, "core_on_chip")?];
        let is_sane = place.iter().all(|at| (0..1 << 15).contains(at));
        (is_sane && has_torus).then_some((device.id(), place))
    };
    let mut by_id: Vec<i32> = devices.iter().map(|device| device.id()).collect();
    by_id.sort_unstable();
    let Some(cores) = devices.iter().map(core).collect::<Option<Vec<Core>>>() else { return Ok(by_id) };
    if devices.iter().any(|device| number(device, "slice_index") != number(devices[0], "slice_index")) {
        return Err(Error::invalid(
            "the mesh's devices are in several slices, which have no links between them",
        )
        .advise("Order them yourself, and use Mesh::from_devices."));
    }
    let kind = devices[0].kind();
    Ok(fixed_ring(kind, &cores, sizes).or_else(|| along_torus(kind, &cores, sizes)).unwrap_or(by_id))
}

fn fixed_ring(kind: &str, cores: &[Core], sizes: &[usize]) -> Option<Vec<i32>> {
    let mut x_fastest = cores.to_vec();
    x_fastest.sort_by_key(|(_, [x, y, z, _])| [*z, *y, *x]);
    let last_chip = cores.iter().map(|(_, [x, y, z, _])| [*x, *y, *z]).max()?;
    let is_one_axis = sizes.contains(&cores.len());
    let is_narrow = || bounds(cores).1[..2].iter().all(|chips| *chips <= 2);
    let (cores, ring) = match (kind, cores.len(), last_chip) {
        ("TPU v2" | "TPU v3", count, _) if count == 8 || sizes.last() == Some(&8) => (cores, RING_OF_8_CORES),
        ("TPU v2" | "TPU v3", ..) => (cores, &[0][..]),
        ("TPU v4 lite" | "TPU8i", 4, _) => (cores, RING_OF_4),
        ("TPU v5 lite" | "TPU v5e" | "TPU v6 lite", count, last_chip) => match (count, last_chip) {
            (4, [1, 1, 0]) => (&x_fastest[..], RING_OF_4),
            (8, [1, 1, 1]) => (&x_fastest[..], TRANSPOSED_CUBE),
            (8, _) => (&x_fastest[..], RING_OF_2_BY_4),
            (16, [3, 3, 0]) if is_one_axis => (&x_fastest[..], RING_OF_4_BY_4),
            _ => return None,
        },
        ("TPU v5" | "TPU v5p", 8, [1, 1, 1]) => (&x_fastest[..], RING_OF_CUBE),
        ("TPU7x" | "TPU7", 8 | 16 | 24 | 32, _) if is_narrow() => (cores, RING_OF_8_CORES),
        _ => return None,
    };
    Some(cores.chunks_exact(ring.len()).flat_map(|group| ring.iter().map(|at| group[*at].0)).collect())
}

/// Returns the lowest coordinate along each axis, and the axis's length.
fn bounds(cores: &[Core]) -> ([i64; 4], [usize; 4]) {
    let along = |axis: usize| cores.iter().map(move |(_, place)| place[axis]);
    let lowest = [0, 1, 2, 3].map(|axis| along(axis).min().unwrap_or(0));
    (lowest, [0, 1, 2, 3].map(|axis| (along(axis).max().unwrap_or(0) - lowest[axis] + 1) as usize))
}

/// Returns `None` unless the devices fill a box.
fn along_torus(kind: &str, cores: &[Core], sizes: &[usize]) -> Option<Vec<i32>> {
    let (lowest, lengths) = bounds(cores);
    if lengths.iter().product::<usize>() != cores.len() {
        return None;
    }
    let cores_first = matches!(kind, "TPU7x" | "TPU7");
    let torus = &lengths[..if cores_first || kind == "TPU8i" || lengths[3] > 1 { 4 } else { 3 }];
    let shares = whole_axes(torus, sizes, cores_first).or_else(|| split_axes(torus, sizes))?;

    // A coordinate has a digit for each axis of the mesh, and a place in the mesh has those of each coordinate.
    let radices: Vec<Vec<usize>> =
        (0..torus.len()).map(|axis| shares.iter().map(|share| share[axis]).collect()).collect();
    let mut ids = vec![None; cores.len()];
    for (id, place) in cores {
        let digits: Vec<Vec<usize>> = (0..torus.len())
            .map(|axis| unravel((place[axis] - lowest[axis]) as usize, &radices[axis]))
            .collect();
        let pairs = (0..sizes.len()).flat_map(|own| (0..torus.len()).map(move |axis| (own, axis)));
        ids[pairs.fold(0, |position, (own, axis)| position * shares[own][axis] + digits[axis][own])] =
            Some(*id);
    }
    ids.into_iter().collect()
}

/// For each axis of the mesh, the factor that it takes of each axis of the torus.
type Shares = Vec<Vec<usize>>;

/// Gives each axis of the mesh as many whole axes of the torus as multiply to its size.
fn whole_axes(torus: &[usize], sizes: &[usize], cores_first: bool) -> Option<Shares> {
    let (mut free, mut shares) = ((1_u32 << torus.len()) - 1, vec![vec![1; torus.len()]; sizes.len()]);
    let members = |set: u32| (0..torus.len()).filter(move |axis| set >> axis & 1 == 1);
    for (share, size) in shares.iter_mut().zip(sizes).rev() {
        let fits =
            |set: &u32| set & !free == 0 && members(*set).map(|axis| torus[axis]).product::<usize>() == *size;
        let preference = |set: &u32| {
            // The link between a chip's two cores is the fastest.
            let ranks = || members(*set).map(|axis| if cores_first { (axis + 1) % 4 } else { 0 });
            (
                Reverse(set.count_ones()),
                ranks().min(),
                ranks().sum::<usize>(),
                members(*set).collect::<Vec<_>>(),
            )
        };
        let chosen = (0..=free).filter(fits).min_by_key(preference)?;
        members(chosen).for_each(|axis| share[axis] = torus[axis]);
        free &= !chosen;
    }
    Some(shares)
}

/// Prefers whole axes of the torus, then those that are split already, and then the first.
fn split_axes(torus: &[usize], sizes: &[usize]) -> Option<Shares> {
    let (mut left, mut shares) = (torus.to_vec(), vec![Vec::new(); sizes.len()]);
    for (share, size) in shares.iter_mut().zip(sizes).rev() {
        let preference = |factors: &Vec<usize>| {
            let axes = || {
                factors.iter().zip(torus).zip(&left).map(|((factor, length), left)| (*factor, *length, *left))
            };
            let whole = || {
                axes()
                    .filter(|(factor, length, _)| factor == length && *factor > 1)
                    .map(|(factor, ..)| factor)
            };
            let of_split: usize =
                axes().filter(|(_, length, left)| left < length).map(|(factor, ..)| factor).product();
            (whole().product::<usize>(), whole().count(), of_split, factors.clone())
        };
        *share = factorisations(*size, &left).into_iter().max_by_key(preference)?;
        left.iter_mut().zip(&*share).for_each(|(left, factor)| *left /= factor);
    }
    Some(shares)
}

/// Returns each way to write `product` with one divisor of each of the `limits`.
fn factorisations(product: usize, limits: &[usize]) -> Vec<Vec<usize>> {
    let Some((limit, rest)) = limits.split_first() else {
        return Vec::from_iter((product == 1).then(Vec::new));
    };
    let divisors =
        (1..=*limit).filter(|divisor| limit.is_multiple_of(*divisor) && product.is_multiple_of(*divisor));
    let starting_with = |first: usize| {
        factorisations(product / first, rest).into_iter().map(move |rest| [vec![first], rest].concat())
    };
    divisors.flat_map(starting_with).collect()
}
