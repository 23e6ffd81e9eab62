//! How an array is cut up among partitions.

use std::ops::Range;
use std::sync::Arc;

use crate::proto;

/// Far more than any machine has. A program that names more is not worth the memory.
const MAX_DEVICES: usize = 1 << 22;

/// An array cut into a grid of equal shards. Several partitions may hold the same shard.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    grid: Vec<usize>,
    /// For each partition, the row-major number of its shard.
    shards: Arc<[usize]>,
}

impl Sharding {
    /// Returns the number of shards along each dimension. All ones means that the array is replicated.
    pub fn grid(&self) -> &[usize] {
        &self.grid
    }

    /// Returns the position in the grid of a partition's shard.
    ///
    /// Multiplied by the shard's dimensions, it gives the index of its first element in the whole array.
    pub fn shard_of(&self, partition: usize) -> Option<Vec<usize>> {
        self.shards.get(partition).map(|number| unravel(*number, &self.grid))
    }

    /// Returns the indices, along each dimension, that a partition holds of a whole array with these
    /// dimensions.
    ///
    /// Where the grid does not divide one, the last ranges are short or empty, and the rest of their shards
    /// is padding. `None` if there is no such partition, or the rank is another.
    pub fn ranges_of(&self, partition: usize, whole: &[usize]) -> Option<Vec<Range<usize>>> {
        let range = |((place, shards), dim): ((usize, &usize), &usize)| shard_range(place, *shards, *dim);
        let place = self.shard_of(partition).filter(|place| place.len() == whole.len())?;
        Some(place.into_iter().zip(&self.grid).zip(whole).map(range).collect())
    }

    /// Returns the row-major number of a partition's shard, or `None` if there is no such partition.
    pub fn number_of(&self, partition: usize) -> Option<usize> {
        self.shards.get(partition).copied()
    }

    /// Reads XLA's `OpSharding` for an array of this rank. Returns `None` unless it is a grid over all the partitions.
    #[doc(hidden)]
    pub fn decode(sharding: &proto::Sharding, rank: usize, partitions: usize) -> Option<Self> {
        if !(1..=MAX_DEVICES).contains(&partitions) {
            return None;
        }
        if sharding.kind == proto::Sharding::REPLICATED {
            return Some(Self { grid: vec![1; rank], shards: vec![0; partitions].into() });
        }
        if sharding.kind != proto::Sharding::TILED
            || sharding.extra_axes.iter().any(|kind| *kind != proto::Sharding::REPLICATED)
        {
            return None;
        }
        let full_grid = dims_with_product(&sharding.grid, partitions)?;
        // Axes past the array's own are those along which shards are repeated.
        let (grid, repeats) = full_grid.split_at_checked(rank)?;
        let repeats: usize = repeats.iter().product();
        let owners = match &sharding.partitions[..] {
            [] => transposed_iota(
                &dims_with_product(&sharding.iota_dims, partitions)?,
                &sharding.iota_permutation,
            )?,
            listed => listed.iter().map(|partition| *partition as usize).collect(),
        };
        let mut shards = vec![None; partitions];
        for (cell, owner) in owners.into_iter().take(partitions).enumerate() {
            *shards.get_mut(owner)? = Some(cell / repeats);
        }
        Some(Self { grid: grid.to_vec(), shards: shards.into_iter().collect::<Option<_>>()? })
    }
}

/// Returns the indices that one of so many shards holds of a dimension.
pub fn shard_range(place: usize, shards: usize, dim: usize) -> Range<usize> {
    let edge = |place: usize| dim.div_ceil(shards).saturating_mul(place).min(dim);
    edge(place)..edge(place + 1)
}

fn dims_with_product(dims: &[i64], product: usize) -> Option<Vec<usize>> {
    let dims: Vec<usize> = dims.iter().map(|dim| *dim as usize).collect();
    (dims.iter().try_fold(1, |all: usize, dim| all.checked_mul(*dim)) == Some(product)).then_some(dims)
}

/// Returns the index in a grid of the cell that has this number in row-major order.
pub fn unravel(mut number: usize, dims: &[usize]) -> Vec<usize> {
    let mut index = vec![0; dims.len()];
    for (place, dim) in index.iter_mut().zip(dims).rev() {
        (*place, number) = (number % dim, number / dim);
    }
    index
}

/// The numbers 0, 1, 2… laid out in `dims`, transposed, and read in order: XLA's `<=[2,2]T(1,0)`.
pub(crate) fn transposed_iota(dims: &[usize], permutation: &[i32]) -> Option<Vec<usize>> {
    let count = dims.iter().fold(1, |all: usize, dim| all.saturating_mul(*dim));
    if !(1..=MAX_DEVICES).contains(&count) || dims.len() > crate::MAX_RANK {
        return None;
    }
    let is_permutation =
        permutation.len() == dims.len() && (0..dims.len() as i32).all(|axis| permutation.contains(&axis));
    let axes = is_permutation.then(|| permutation.iter().map(|axis| *axis as usize))?;
    let (lengths, strides): (Vec<usize>, Vec<usize>) =
        axes.map(|axis| (dims[axis], dims[axis + 1..].iter().product::<usize>())).unzip();
    let number =
        |cell| unravel(cell, &lengths).iter().zip(&strides).map(|(index, stride)| index * stride).sum();
    Some((0..count).map(number).collect())
}
