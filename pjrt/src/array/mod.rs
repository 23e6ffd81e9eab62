//! Whole arrays whose shards are on several devices, as in JAX.
//!
//! A [`Mesh`] names the axes of a grid of devices, and a [`PartitionSpec`] says which of them cut each dimension. Together
//! they give a [`Placement`]. An [`Array`] has a shape, a placement, and a buffer for each of this process's devices.
//! [`Executable::run_arrays`](crate::Executable::run_arrays) takes and gives them.
//!
//! ```
//! use pjrt::array::{Array, Mesh};
//!
//! let client = pjrt::Client::cpu()?;
//! let mesh = Mesh::new(&client, [("x", 2), ("y", 2)])?;
//! let matrix = Array::from_slice(&mesh.placement(["x", "y"])?, [2, 4], &[1, 2, 3, 4, 5, 6, 7, 8])?;
//! assert_eq!(matrix.shards()[3].to_vec::<i32>()?, [7, 8]);
//!
//! let program = r#"sdy.mesh @mesh = <["x"=2, "y"=2]>
//!     func.func @main(%x: tensor<2x4xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> tensor<2x4xi32> {
//!       %y = stablehlo.negate %x : tensor<2x4xi32>
//!       return %y : tensor<2x4xi32> }"#;
//! let options = pjrt::CompileOptions::new().device_assignment(&mesh.device_assignment());
//! let [negated] = client.compile_with(program, &options)?.run_arrays([&matrix])?.into_array()?;
//! assert_eq!(negated.to_vec::<i32>()?, [-1, -2, -3, -4, -5, -6, -7, -8]);
//! # Ok::<(), pjrt::Error>(())
//! ```

mod device_order;
mod download;
mod mesh;
mod outputs;
mod reshard;
mod run;
mod spec;
mod split;
pub(crate) mod upload;
pub(crate) mod window;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub use mesh::Mesh;
pub use outputs::ArrayOutputs;
pub use run::ArrayArg;
pub use spec::PartitionSpec;

use crate::placement::ArrayType;
pub use crate::placement::Placement;
use crate::{Buffer, Error, Result, Shape, Task};

/// An immutable array, cut into shards or replicated on any number of devices. It may still be being computed.
///
/// In a job, each process holds only the shards of its own devices. Clones are cheap and share the buffers, so an
/// array is donated to a run only when no other clone of it remains.
#[derive(Clone)]
pub struct Array(Arc<Parts>);

type Shards = SmallVec<[Buffer; 4]>;

struct Parts {
    array_type: Arc<ArrayType>,
    /// One for each of the placement's addressable devices, of its shard shape.
    shards: Shards,
}

/// Puts shards in the order of a placement's addressable devices.
fn sort_by_device(shards: &mut [Buffer]) {
    shards.sort_unstable_by_key(|buffer| buffer.device().index());
}

impl Array {
    fn new(shape: Shape, placement: Placement, shards: Shards) -> Self {
        Self(Arc::new(Parts { array_type: Arc::new(ArrayType { shape, placement }), shards }))
    }

    /// Makes an array from one buffer for each of the placement's addressable devices, in any order, without copying.
    ///
    /// Each must have the [shard shape](Placement::shard_shape), and be in the placement's kind of memory. Buffers of the same
    /// shard are trusted to be equal.
    #[doc(alias = "make_array_from_single_device_arrays")]
    pub fn from_buffers(
        placement: &Placement,
        dims: impl AsRef<[usize]>,
        buffers: impl IntoIterator<Item = Buffer>,
    ) -> Result<Self> {
        Self::from_shards(placement, dims.as_ref(), buffers.into_iter().collect())
    }

    fn from_shards(placement: &Placement, dims: &[usize], mut shards: Shards) -> Result<Self> {
        sort_by_device(&mut shards);
        let devices = placement.local().iter().map(|(device, _)| device);
        if shards.is_empty() || !shards.iter().map(Buffer::device).eq(devices.clone()) {
            let wanted: Vec<i32> = devices.map(crate::Device::id).collect();
            return Err(Error::invalid(format!("cannot make an array that is {placement} from {shards:?}"))
                .advise(format!(
                    "Give one buffer of the placement's client on each of the devices {wanted:?}."
                )));
        }
        let shape = Shape::new(shards[0].shape().element_type(), dims)?;
        let wanted = placement.shard_shape(&shape)?;
        for buffer in &shards {
            if *buffer.shape() != wanted {
                return Err(Error::invalid(format!(
                    "{buffer:?} is not a shard of {shape}, which is {placement}"
                ))
                .advise(format!("Give buffers of {wanted}, padded where a dimension does not divide.")));
            }
            if placement_of(buffer)?.memory_kind() != placement.memory_kind() {
                return Err(Error::invalid(format!(
                    "{buffer:?} is in another kind of memory than its placement"
                ))
                .advise("Use Placement::in_memory, or move it with Buffer::copy_to."));
            }
        }
        Ok(Self::new(shape, placement.clone(), shards))
    }

    /// Returns the shape of the whole array. For a dynamic one, see [`actual_shape`](Self::actual_shape).
    pub fn shape(&self) -> &Shape {
        &self.0.array_type.shape
    }

    /// Returns how the array is sharded, and which devices hold the shards.
    pub fn placement(&self) -> &Placement {
        &self.0.array_type.placement
    }

    /// Returns this process's shards, in the order of [`Placement::addressable_devices`].
    pub fn shards(&self) -> &[Buffer] {
        &self.0.shards
    }

    /// Consumes the array, and returns this process's shards.
    ///
    /// If a clone of the array remains, they are copied.
    pub fn into_shards(self) -> Result<Vec<Buffer>> {
        match Arc::try_unwrap(self.0) {
            Ok(parts) => Ok(parts.shards.into_vec()),
            Err(shared) => {
                let copy = |shard: &Buffer| {
                    upload::to_place(&shared.array_type.placement, shard.device(), |place| {
                        let copy = shard.copy_to(place)?;
                        match shard.own_order()? {
                            Some(own) if !copy.has_layout(own)? => copy.copy_with_layout(own),
                            _ => Ok(copy),
                        }
                    })
                };
                shared.shards.iter().map(copy).collect()
            }
        }
    }

    /// Blocks until this process's shards have been produced, and returns the error if that failed.
    pub fn wait(&self) -> Result<()> {
        self.shards().iter().try_for_each(Buffer::wait)
    }
}

/// Awaiting an array waits until this process's shards have been produced, and gives it back unless that failed.
impl IntoFuture for Array {
    type Output = Result<Self>;
    type IntoFuture = Task<Self>;

    fn into_future(self) -> Task<Self> {
        Task::after(self.shards().iter().map(Buffer::ready).collect(), self)
    }
}

fn placement_of(buffer: &Buffer) -> Result<Placement> {
    let on_device = Placement::from(buffer.device());
    match crate::error::optional(|| buffer.memory())? {
        Some(memory) => on_device.in_memory(memory.kind()),
        None => Ok(on_device),
    }
}

/// The whole array, on the buffer's device.
impl From<Buffer> for Array {
    fn from(buffer: Buffer) -> Self {
        // A run checks the memory again.
        let placement = placement_of(&buffer).unwrap_or_else(|_| buffer.device().into());
        Self::new(buffer.shape().clone(), placement, [buffer].into_iter().collect())
    }
}

/// A clone.
impl From<&Self> for Array {
    fn from(array: &Self) -> Self {
        array.clone()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({}, {})", self.shape(), self.placement())
    }
}
