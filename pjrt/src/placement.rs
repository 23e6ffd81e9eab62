//! Which device holds which shard of an array.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use pjrt_stablehlo::sharding::{shard_range, unravel};

use crate::{Client, Device, Error, ErrorKind, Memory, Result, Shape};

/// Describes how an [`Array`](crate::array::Array) is cut into shards, and which devices hold each.
///
/// It is JAX's `Sharding`.
///
/// Get one from [`Mesh::placement`](crate::array::Mesh::placement), from a [`Device`], or from
/// [`Executable::parameter_placement`](crate::Executable::parameter_placement). Clones are cheap.
///
/// Two are equal if they put the same shards on the same devices, in the same kind of memory, whatever meshes they came from.
#[derive(Clone)]
#[doc(alias = "NamedSharding")]
pub struct Placement {
    shards: Arc<Shards>,
    /// `None` for each device's default.
    memory_kind: Option<Arc<str>>,
}

struct Shards {
    client: Client,
    /// The number of shards along each dimension, up to the last that has several.
    grid: Vec<usize>,
    /// The leading dimensions that have a shard for each index, and which the buffers lack: a program's replicas.
    stacked_dims: usize,
    /// Each device's index in the client, and the row-major number of its shard, in the order of the devices.
    holders: Vec<(usize, usize)>,
    /// The same for this process's devices.
    local: Vec<(Device, usize)>,
    /// Of all the above, so that a comparison costs the same on any number of devices.
    digest: [u8; 32],
    /// The partition spec that it was made from and its number of dimensions, if there was one.
    spec: Option<(String, usize)>,
}

impl Placement {
    /// `holders` has different devices of `client`, with at least one for each shard of `grid`.
    pub(crate) fn new(
        client: &Client,
        grid: &[usize],
        stacked_dims: usize,
        holders: impl Iterator<Item = (usize, usize)>,
        spec: Option<(String, usize)>,
    ) -> Self {
        let grid = grid[..grid.iter().rposition(|shards| *shards > 1).map_or(0, |last| last + 1)].to_vec();
        let mut holders: Vec<(usize, usize)> = holders.collect();
        holders.sort_unstable();
        let is_local = |(index, _): &&(usize, usize)| client.inventory().devices[*index].addressable;
        let local =
            holders.iter().filter(is_local).map(|(index, shard)| (Device::new(client, *index), *shard));
        let by_id = holders.iter().flat_map(|(index, shard)| {
            [client.inventory().devices[*index].description.id() as usize, *shard]
        });
        let numbers = [stacked_dims, grid.len()].into_iter().chain(grid.iter().copied()).chain(by_id);
        let digest = crate::digest::sha256(&[&numbers.flat_map(usize::to_le_bytes).collect::<Vec<u8>>()]);
        let (client, local) = (client.clone(), local.collect());
        Self {
            shards: Arc::new(Shards { client, grid, stacked_dims, holders, local, digest, spec }),
            memory_kind: None,
        }
    }

    /// Returns the same placement in another [kind](Memory::kind) of memory, such as `pinned_host`.
    ///
    /// A kind that one of its devices lacks is [`ErrorKind::NotFound`].
    pub fn in_memory(&self, kind: &str) -> Result<Self> {
        let has_kind = |memory: &Memory| memory.kind() == kind;
        if let Some((device, _)) =
            self.local().iter().find(|(device, _)| !device.memories().iter().any(has_kind))
        {
            let kinds: Vec<String> = device.memories().iter().map(|memory| memory.kind().into()).collect();
            let message = format!("device {} has no memory of the kind {kind:.200?}", device.id());
            return Err(Error::new(ErrorKind::NotFound, message).advise(format!("Use one of {kinds:?}.")));
        }
        let is_default = self.local().iter().all(|(device, _)| device.default_memory().iter().any(has_kind));
        Ok(Self { shards: self.shards.clone(), memory_kind: (!is_default).then(|| kind.into()) })
    }

    /// Returns the placement's kind of memory, or `None` for the devices' default.
    pub fn memory_kind(&self) -> Option<&str> {
        self.memory_kind.as_deref()
    }

    /// Returns the client that the placement's devices belong to.
    pub fn client(&self) -> &Client {
        &self.shards.client
    }

    /// Returns the devices of all processes that hold a shard, in the order of [`Client::devices`].
    pub fn devices(&self) -> Vec<Device> {
        self.shards.holders.iter().map(|(index, _)| Device::new(self.client(), *index)).collect()
    }

    /// Returns this process's devices that hold a shard, in the order of [`Array::shards`](crate::array::Array::shards).
    pub fn addressable_devices(&self) -> Vec<Device> {
        self.local().iter().map(|(device, _)| device.clone()).collect()
    }

    /// Returns whether each of the placement's devices holds the whole array.
    pub fn is_replicated(&self) -> bool {
        self.shards.grid.is_empty()
    }

    /// Returns the shape of each buffer of an array of this shape. A dimension that does not divide is rounded up.
    pub fn shard_shape(&self, whole: &Shape) -> Result<Shape> {
        self.check(whole.dims())?;
        let stacked = self.shards.stacked_dims;
        let dims = whole.dims().iter().zip(self.grid()).map(|(dim, shards)| dim.div_ceil(shards));
        let dynamic: Vec<bool> = whole.dynamic_axes().skip(stacked).collect();
        Ok(Shape::new(whole.element_type(), dims.skip(stacked).collect::<Vec<_>>())?.with_dynamic(&dynamic))
    }

    /// Returns the indices along each dimension that a device holds, of an array with these dimensions.
    ///
    /// Where a dimension does not divide, the last ranges are short or empty, and the rest of their buffers is padding.
    pub fn ranges_of(&self, device: &Device, dims: impl AsRef<[usize]>) -> Result<Vec<Range<usize>>> {
        self.check(dims.as_ref())?;
        self.shard_of(device).map(|shard| self.ranges(shard, dims.as_ref())).ok_or_else(|| {
            Error::invalid(format!("device {} is not among those of {self}", device.id()))
                .advise("Use one of Placement::devices.")
        })
    }

    /// Returns the number of a device's shard.
    pub(crate) fn shard_of(&self, device: &Device) -> Option<usize> {
        let at = self.shards.holders.binary_search_by_key(&device.index(), |(index, _)| *index).ok()?;
        (device.client() == self.client()).then_some(self.shards.holders[at].1)
    }

    fn check(&self, dims: &[usize]) -> Result<()> {
        let Shards { grid, stacked_dims, spec, .. } = &*self.shards;
        let rank = spec.as_ref().map_or(grid.len(), |(_, rank)| *rank);
        let advice = if dims.len() < rank {
            format!("It is for arrays of {rank} or more dimensions.")
        } else if dims[..*stacked_dims] != grid[..*stacked_dims] {
            format!(
                "The dimensions must start with {:?}: one array for each replica.",
                &grid[..*stacked_dims]
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("an array of dimensions {dims:?} cannot be {self}")).advise(advice))
    }

    /// Returns the number of shards along each dimension, without end.
    pub(crate) fn grid(&self) -> impl Iterator<Item = usize> {
        self.shards.grid.iter().copied().chain(std::iter::repeat(1))
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.grid.iter().product()
    }

    /// Returns this process's devices, each with the number of its shard.
    #[inline]
    pub(crate) fn local(&self) -> &[(Device, usize)] {
        &self.shards.local
    }

    /// Returns the number of each shard that this process holds, with the positions in `local` of its holders.
    pub(crate) fn local_shards(&self) -> Vec<(usize, Vec<usize>)> {
        let mut groups = std::collections::BTreeMap::<usize, Vec<usize>>::new();
        (0..)
            .zip(self.local())
            .for_each(|(position, (_, shard))| groups.entry(*shard).or_default().push(position));
        groups.into_iter().collect()
    }

    /// Returns whether the first of all the devices that hold a shard is this process's.
    #[cfg(feature = "safetensors")]
    pub(crate) fn is_first_holder_of(&self, shard: usize) -> bool {
        let first = self.shards.holders.iter().find(|(_, held)| *held == shard);
        first.is_some_and(|(index, _)| self.client().inventory().devices[*index].addressable)
    }

    /// `dims` must have been checked.
    pub(crate) fn ranges(&self, shard: usize, dims: &[usize]) -> Vec<Range<usize>> {
        let grid: Vec<usize> = self.grid().take(dims.len()).collect();
        let places = unravel(shard, &grid).into_iter().zip(&grid).zip(dims);
        places.map(|((place, shards), dim)| shard_range(place, *shards, *dim)).collect()
    }

    /// Returns a buffer's dimensions, with a 1 for each that it lacks.
    pub(crate) fn unstacked(&self, shard: &Shape) -> Vec<usize> {
        std::iter::repeat_n(1, self.shards.stacked_dims).chain(shard.dims().iter().copied()).collect()
    }

    /// Returns a value that is the same in each process for the same shards on the same devices.
    pub(crate) fn digest(&self) -> &[u8; 32] {
        &self.shards.digest
    }

    /// Returns whether the two are equal but for their kinds of memory.
    #[inline]
    pub(crate) fn has_shards_of(&self, other: &Self) -> bool {
        self.client() == other.client() && self.digest() == other.digest()
    }
}

/// A whole shape and its placement, which all the arrays from one output of an executable share.
pub(crate) struct ArrayType {
    pub shape: Shape,
    pub placement: Placement,
}

/// The whole array on one device.
impl From<&Device> for Placement {
    fn from(device: &Device) -> Self {
        Self::new(device.client(), &[], 0, [(device.index(), 0)].into_iter(), None)
    }
}

impl PartialEq for Placement {
    fn eq(&self, other: &Self) -> bool {
        self.has_shards_of(other) && self.memory_kind == other.memory_kind
    }
}

impl Eq for Placement {}

impl Hash for Placement {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest().hash(state);
    }
}

/// Writes the grid, and the ids of each shard's devices: `cut [2, 1] over devices {0, 1} {2, 3}`.
impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 16;
        let Shards { client, grid, stacked_dims, holders, spec, .. } = &*self.shards;
        let mut by_shard = holders.clone();
        by_shard.sort_by_key(|(_, shard)| *shard);
        let id =
            |(index, _): &(usize, usize)| client.inventory().devices[*index].description.id().to_string();
        let groups = by_shard[..holders.len().min(MOST_SHOWN)].chunk_by(|a, b| a.1 == b.1);
        let groups: Vec<String> = groups
            .map(|group| format!("{{{}}}", group.iter().map(id).collect::<Vec<_>>().join(", ")))
            .collect();
        match (holders.len(), stacked_dims) {
            (1, _) => write!(f, "whole on device {}", id(&holders[0]))?,
            _ if grid.is_empty() => write!(f, "replicated on devices {}", groups[0])?,
            (_, 0) => write!(f, "cut {grid:?} over devices {}", groups.join(" "))?,
            _ => write!(f, "stacked {grid:?} over devices {}", groups.join(" "))?,
        }
        if holders.len() > MOST_SHOWN {
            write!(f, " and {} more", holders.len() - MOST_SHOWN)?;
        }
        spec.iter().try_for_each(|(spec, _)| write!(f, " by {spec}"))?;
        self.memory_kind.iter().try_for_each(|kind| write!(f, " in {kind} memory"))
    }
}

impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Placement({self})")
    }
}
