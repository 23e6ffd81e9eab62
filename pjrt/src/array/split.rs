//! Whole arrays on the host, for the lists of buffers that `run_all` takes and gives.

use super::Array;
use super::download::View;
use super::window::Window;
use crate::element::bytes_of;
use crate::executable::boundary::nth;
use crate::placement::ArrayType;
use crate::{Buffer, Device, Element, Error, ErrorKind, Executable, Outputs, Result, Shape};

impl Executable {
    /// Cuts a row-major array of a parameter's [whole shape](crate::Compiled::whole_shape) into a buffer for
    /// each of [`devices`](Self::devices), which must all be this process's, in the parameter's layout. Where the grid does not divide a
    /// dimension, the last shards are padded with zeros, unless the array comes with its padding.
    ///
    /// [`Array::from_slice`] and [`run_arrays`](Self::run_arrays) do the same with no lists, and in a job.
    ///
    /// ```
    /// let negate = pjrt::Client::cpu()?.compile(
    ///     r#"func.func @main(%x: tensor<4xi32> {mhlo.sharding = "{devices=[2]<=[2]}"})
    ///            -> (tensor<4xi32> {mhlo.sharding = "{devices=[2]<=[2]}"}) {
    ///          %y = stablehlo.negate %x : tensor<4xi32>
    ///          return %y : tensor<4xi32>
    ///        }"#,
    /// )?;
    /// let shards = negate.split(0, &[1, 2, 3, 4])?;
    /// assert_eq!(shards[1].to_vec::<i32>()?, [3, 4]);
    /// let results = negate.run_all(shards.iter().map(|shard| [shard]))?;
    /// let (_shape, whole) = negate.join::<i32>(0, &results)?;
    /// assert_eq!(whole, [-1, -2, -3, -4]);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    pub fn split<T: Element>(&self, parameter: usize, whole: &[T]) -> Result<Vec<Buffer>> {
        self.check_type(parameter, T::TYPE)?;
        self.split_bytes(parameter, bytes_of(whole))
    }

    /// Cuts an array into buffers as [`split`](Self::split) does, from the native-endian bytes of elements of
    /// any type.
    pub fn split_bytes(&self, parameter: usize, whole: &[u8]) -> Result<Vec<Buffer>> {
        let port = nth(self.parameters(), parameter, "parameter")?;
        let shapes = [self.whole_shape(port)?, self.padded_shape(port)?];
        let Some(shape) = shapes.iter().find(|shape| shape.byte_count() == whole.len()) else {
            let (shape, wanted, given, name) =
                (&shapes[0], shapes[0].byte_count(), whole.len(), port.name_note());
            let message = format!(
                "the whole of parameter {parameter} is {shape}, of {wanted} bytes, and the data has {given}{name}"
            );
            return Err(Error::invalid(message).advise("Compiled::whole_shape gives the shape."));
        };
        let devices = self.all_devices()?;
        let array = Array::from_bytes(self.parameter_placement(parameter)?, shape, whole)?;
        let mut shards = array.into_layout(port.layout())?.into_shards()?;
        shards.sort_by_cached_key(|shard| devices.iter().position(|device| device == shard.device()));
        Ok(shards)
    }

    /// Uploads a whole array in any order as the argument of a parameter, in its placement and layout.
    ///
    /// `bytes` are native-endian elements of the parameter's type, and `strides` count elements. `dims` are those of
    /// the [whole](crate::Compiled::whole_shape) or the [padded](crate::Compiled::padded_shape) shape; others are refused.
    pub fn upload_argument(
        &self,
        parameter: usize,
        bytes: &[u8],
        dims: &[usize],
        strides: &[isize],
    ) -> Result<Array> {
        let port = nth(self.parameters(), parameter, "parameter")?;
        let (placement, whole) = (self.parameter_placement(parameter)?, self.whole_shape(port)?);
        let shape = Shape::new(whole.element_type(), dims)?;
        if shape != whole && shape != self.padded_shape(port)? {
            let message =
                format!("the whole of parameter {parameter} is {whole}, not {shape}{}", port.name_note());
            return Err(Error::invalid(message).advise("Compiled::whole_shape gives the shape."));
        }
        let given =
            Array::from_window(placement, &shape, bytes, &Window::within(bytes.len(), &shape, 0, strides)?)?;
        Array::from_buffers(placement, whole.dims(), given.into_shards()?)?.into_layout(port.layout())
    }

    /// Downloads one output from all the results of [`run_all`](Self::run_all), as one row-major
    /// array. Its shape is the [whole shape](crate::Compiled::whole_shape), with actual sizes for dynamic ones.
    pub fn join<T: Element>(&self, output: usize, results: &[Outputs]) -> Result<(Shape, Vec<T>)> {
        self.view_of(output, results)?.to_vec()
    }

    /// Downloads a whole output as [`join`](Self::join) does, as the native-endian bytes of elements of any
    /// type.
    pub fn join_bytes(&self, output: usize, results: &[Outputs]) -> Result<(Shape, Vec<u8>)> {
        self.view_of(output, results)?.to_bytes()
    }

    fn check_type(&self, parameter: usize, given: crate::ElementType) -> Result<()> {
        let port = nth(self.parameters(), parameter, "parameter")?;
        let (wanted, name) = (port.shape().element_type(), port.name_note());
        if given != wanted {
            return Err(Error::invalid(format!(
                "parameter {parameter} has {wanted} elements, not {given}{name}"
            ))
            .advise("Convert the data first."));
        }
        Ok(())
    }

    /// One for each replica and partition. For a portable executable, the first that it can run on.
    fn all_devices(&self) -> Result<&[Device]> {
        self.devices().get(..self.replicas() * self.partitions()).ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, "some of the program's devices are on other hosts")
                .advise("Use pjrt::array::Array, which holds only this host's shards.")
        })
    }

    fn view_of<'a>(&'a self, output: usize, results: &'a [Outputs]) -> Result<View<'a>> {
        let (port, devices) = (nth(self.outputs(), output, "output")?, self.all_devices()?);
        let fits = |buffer: &Buffer, device| {
            buffer.shape() == port.shape() && (self.portable || buffer.device() == device)
        };
        let shards = results.iter().zip(devices);
        let shards =
            shards.map(|(outputs, device)| outputs.get(output).filter(|buffer| fits(buffer, device)));
        let mut shards: Vec<&Buffer> =
            shards.collect::<Option<_>>().filter(|_| results.len() == devices.len()).ok_or_else(|| {
                Error::invalid("these are not the results of one run of this executable")
                    .advise("Give all that run_all gave, in its order.")
            })?;
        shards.sort_by_key(|shard| shard.device().index());
        let ArrayType { shape, placement } = &*self.boundary(None)?.outputs[output];
        Ok(View { shape, placement, shards })
    }
}
