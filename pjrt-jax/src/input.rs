//! An argument of a call, and its way to the devices.

use pjrt::array::{Array, ArrayArg};
use pjrt::safetensors::Tensor;
use pjrt::{Buffer, ElementType, Executable, Result, Shape};

use crate::{Leaf, invalid};

/// An argument of a call: a whole array, which the model moves or cuts into shards as the function needs.
///
/// A `&`[`Buffer`] or an `&`[`Array`] converts into one that survives the call. A `Buffer` or an `Array` is
/// consumed, so that a function with `donate_argnums` can reuse its memory. A [`Tensor`] is read from its file.
#[derive(Debug)]
pub struct Input<'a>(Source<'a>);

#[derive(Debug)]
enum Source<'a> {
    Array(Array),
    Buffer(&'a Buffer),
    Tensor(Tensor),
    Seed(u32),
}

impl Input<'_> {
    /// Makes the key that `jax.random.key(seed)` or `jax.random.PRNGKey(seed)` would, of the kind that the
    /// parameter takes. For a wider seed, whose key depends on `jax_enable_x64`, give the key's data.
    pub fn seed(seed: u32) -> Self {
        Self(Source::Seed(seed))
    }

    /// `parameter` gives a seed its shape.
    pub(crate) fn shape<'s>(&'s self, parameter: &'s Leaf) -> Result<&'s Shape> {
        Ok(match &self.0 {
            Source::Array(array) => array.shape(),
            Source::Buffer(buffer) => buffer.shape(),
            Source::Tensor(tensor) => tensor.shape(),
            Source::Seed(_) => {
                let is_one_key = |shape: &&Shape| {
                    shape.element_type() == ElementType::U32
                        && (shape.dims() == [2] || (parameter.is_key() && shape.dims().len() == 1))
                };
                parameter.shape().filter(is_one_key).ok_or_else(|| {
                    invalid(format!(
                        "the argument {:?} is {parameter}, which is not one PRNG key",
                        parameter.path()
                    ))
                    .advise("Give an array for it, and check the order of the arguments.")
                })?
            }
        })
    }
}

impl<'a> Input<'a> {
    /// Returns it as the executable's parameter `index` needs it. It has that parameter's whole shape.
    pub(crate) fn place(self, executable: &Executable, index: usize) -> Result<ArrayArg<'a>> {
        let is_whole = executable.replicas() * executable.partitions() == 1;
        match self.0 {
            Source::Buffer(buffer)
                if is_whole
                    && *buffer.device() == executable.devices()[0]
                    && executable.parameters()[index]
                        .layout()
                        .map_or(Ok(true), |own| buffer.has_layout(own))? =>
            {
                Ok(buffer.into())
            }
            _ => self.into_array(executable, index).map(Into::into),
        }
    }

    /// [`place`](Self::place) for an argument that is kept.
    pub(crate) fn into_array(self, executable: &Executable, index: usize) -> Result<Array> {
        let (placement, port) = (executable.parameter_placement(index)?, &executable.parameters()[index]);
        match self.0 {
            Source::Array(array) => array.reshard(placement),
            Source::Buffer(buffer) => Array::from_bytes(placement, buffer.shape(), &buffer.to_bytes()?),
            Source::Tensor(tensor) => tensor.upload_sharded(placement),
            // The high and the low half of the seed. An `rbg` key has them twice.
            Source::Seed(seed) => {
                let shape = executable.whole_shape(port)?;
                Array::from_slice(placement, shape.dims(), &[0, seed].repeat(shape.element_count() / 2))
            }
        }?
        .into_layout(port.layout())
    }
}

impl From<Buffer> for Input<'_> {
    fn from(buffer: Buffer) -> Self {
        Array::from(buffer).into()
    }
}

impl<'a> From<&'a Buffer> for Input<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self(Source::Buffer(buffer))
    }
}

impl From<Array> for Input<'_> {
    fn from(array: Array) -> Self {
        Self(Source::Array(array))
    }
}

impl From<&Array> for Input<'_> {
    fn from(array: &Array) -> Self {
        array.clone().into()
    }
}

impl From<Tensor> for Input<'_> {
    fn from(tensor: Tensor) -> Self {
        Self(Source::Tensor(tensor))
    }
}
