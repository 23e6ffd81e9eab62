//! What a program says about itself, read with no plugin.
//!
//! ```
//! let program = pjrt::Program::from(
//!     "func.func @main(%image: tensor<28x28xf32>) -> tensor<28x28xf32> {
//!        %darker = stablehlo.multiply %image, %image : tensor<28x28xf32>
//!        return %darker : tensor<28x28xf32> }",
//! );
//! let summary = program.summary()?;
//! let image = &summary.parameters()[0];
//! assert_eq!((image.name(), image.shape().unwrap().dims()), (Some("image"), &[28, 28][..]));
//! # Ok::<(), pjrt::Error>(())
//! ```
//!
//! The reader is the crate `pjrt-stablehlo`. This module gives what it finds in this crate's own [`Shape`].

#[doc(inline)]
pub use pjrt_stablehlo::{Collective, Function, Grouping};

use crate::{ElementType, Shape, Sharding};

/// A program's signature, devices, collectives and calls. [`Program::summary`](crate::Program::summary) reads it.
#[derive(Clone, Debug)]
pub struct Summary {
    read: pjrt_stablehlo::Summary,
    parameters: Vec<Value>,
    results: Vec<Value>,
}

/// A parameter or a result of `main`, as the whole array that the source declares.
///
/// After compiling, a [`Port`](crate::Port) describes the part of it that each device has.
#[derive(Clone, Debug)]
pub struct Value {
    read: pjrt_stablehlo::Value,
    shape: Option<Shape>,
}

impl Summary {
    pub(super) fn new(read: pjrt_stablehlo::Summary) -> Self {
        let [parameters, results] =
            [read.parameters(), read.results()].map(|all| all.iter().map(Value::new).collect());
        Self { read, parameters, results }
    }

    /// Returns the name of the module, if the program has one.
    pub fn name(&self) -> Option<&str> {
        self.read.name()
    }

    /// Returns the parameters of `main`.
    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    /// Returns the results of `main`. A single tuple counts as its elements, as it does in a run's outputs.
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// Returns the number of replicas that the module declares in `mhlo.num_replicas`, or 1.
    pub fn replicas(&self) -> usize {
        self.read.replicas()
    }

    /// Returns the number of partitions that the module declares in `mhlo.num_partitions`, or else that the
    /// program's shardings name, or 1.
    pub fn partitions(&self) -> usize {
        self.read.partitions()
    }

    /// Returns the functions, in the order of the source.
    pub fn functions(&self) -> &[Function] {
        self.read.functions()
    }

    /// Returns the collectives of all functions, in the order of the source. The partitioner may add more.
    pub fn collectives(&self) -> &[Collective] {
        self.read.collectives()
    }

    /// Returns the targets of the program's custom calls, sorted and without repeats.
    pub fn custom_call_targets(&self) -> &[String] {
        self.read.custom_call_targets()
    }
}

impl Value {
    fn new(read: &pjrt_stablehlo::Value) -> Self {
        let shape = read.tensor().and_then(|tensor| {
            let shape = Shape::new(ElementType::from_xla(tensor.element_type().to_xla())?, tensor.dims());
            Some(shape.ok()?.with_dynamic(tensor.is_bounded()))
        });
        Self { read: read.clone(), shape }
    }

    /// Returns the value's name, if the source has one. It is cut off after 512 bytes.
    ///
    /// JAX names a parameter in its location, as `params['w']`, and a result in `jax.result_info`. In text, a
    /// parameter such as `%weights` is named `weights`, and one such as `%arg0` has no name.
    pub fn name(&self) -> Option<&str> {
        self.read.name()
    }

    /// Returns the shape of the whole array. A token appears as `pred[0]`.
    ///
    /// It is `None` for a type that no [`Shape`] describes, such as a tuple, a quantised tensor or one with an
    /// unbounded dimension.
    pub fn shape(&self) -> Option<&Shape> {
        self.shape.as_ref()
    }

    /// Returns the part of the array that each partition has, if the source gives that as a grid.
    pub fn sharding(&self) -> Option<Sharding> {
        self.read.sharding()
    }

    /// Returns whether the source lets a result reuse this parameter's memory.
    pub fn is_donatable(&self) -> bool {
        self.read.is_donatable()
    }
}
