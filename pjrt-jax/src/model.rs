//! A compiled export, with the arguments that stay the same from call to call.

use std::fmt;
use std::sync::Arc;

use pjrt::array::{Array, ArrayArg};
use pjrt::{Client, CompileOptions, ElementType, Error, ErrorKind, Executable, Result, Shape, Task};

use crate::export::list;
use crate::{Export, Input, Leaf, Results, Weights, invalid};

/// A compiled [`Export`], which is called like the Python function.
///
/// Any number of threads may call it at once.
///
/// Arguments that stay the same, such as weights, are bound once, and each call gives the others. A model can hold
/// [several sizes](Self::add_size) of one function, which share what is bound.
pub struct Model {
    client: Client,
    options: CompileOptions,
    /// There is at least one.
    sizes: Vec<Size>,
    /// For each of the function's parameters.
    bound: Vec<Option<Bound>>,
}

/// A bound argument's shape, and its value if the function uses it.
type Bound = (Shape, Option<Array>);

/// The function for one set of shapes.
struct Size {
    export: Export,
    executable: Executable,
    /// The platform's index and the tokens, which come before the function's own arguments.
    hidden: Vec<Array>,
    /// For each of the function's parameters, the executable's.
    ports: Vec<Option<usize>>,
}

impl Size {
    fn compile(client: &Client, export: &Export, options: &CompileOptions) -> Result<Self> {
        let executable = export.compile(client, options)?;
        let first = usize::from(export.platforms().len() > 1) + export.0.tokens;
        let mut next = first..;
        let ports =
            export.parameters().iter().map(|leaf| leaf.is_used().then(|| next.next()).flatten()).collect();

        let agree = |ports: Option<&[pjrt::Port]>, leaves: &[Leaf]| {
            let whole = |port| executable.whole_shape(port).ok();
            let used = leaves.iter().filter(|leaf| leaf.is_used());
            ports.is_some_and(|ports| ports.iter().map(whole).eq(used.map(|leaf| leaf.shape().cloned())))
        };
        if !agree(executable.parameters().get(first..), export.parameters())
            || !agree(executable.outputs().get(export.0.tokens..), export.results())
        {
            let message = format!("{} compiled to other shapes than it declares", export.described());
            return Err(
                invalid(message).advise("Leave out any number of replicas or partitions. An `unreduced` sharding has no whole array: reduce it inside the function.")
            );
        }

        let platform = export.platform_index(client.platform_name())?;
        let hidden = |(index, port): (usize, &pjrt::Port)| {
            let (placement, shape) = (executable.parameter_placement(index)?, executable.whole_shape(port)?);
            match shape.element_type() {
                ElementType::S32 => Array::from_slice(placement, shape.dims(), &[platform as i32]),
                ElementType::S64 => Array::from_slice(placement, shape.dims(), &[platform as i64]),
                _ => Array::zeros(placement, &shape),
            }
        };
        let hidden =
            executable.parameters()[..first].iter().enumerate().map(hidden).collect::<Result<_>>()?;
        Ok(Self { export: export.clone(), executable, hidden, ports })
    }

    /// Calls `place` with the executable's parameter for one of the function's, unless that is unused.
    fn place<T>(
        &self,
        index: usize,
        place: impl FnOnce(&Executable, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        let placed = self.ports[index].map(|port| place(&self.executable, port)).transpose();
        placed.map_err(|error| {
            error.context(format!("cannot pass {:?}", self.export.parameters()[index].path()))
        })
    }
}

impl Model {
    /// Compiles an export for a client, with the [kernels](crate::register_kernels) that it needs.
    ///
    /// # Errors
    ///
    /// An export for another platform, or one that is too new for the plugin, is [`ErrorKind::Incompatible`].
    /// Symbolic dimensions and kernels that cannot be supplied are [`ErrorKind::Unsupported`], and a missing LAPACK
    /// is [`ErrorKind::NotFound`].
    pub fn new(client: &Client, export: &Export) -> Result<Self> {
        Self::with_options(client, export, &CompileOptions::new())
    }

    /// Compiles an export as [`new`](Self::new) does, with options such as a cache.
    ///
    /// They apply to later sizes too.
    pub fn with_options(client: &Client, export: &Export, options: &CompileOptions) -> Result<Self> {
        let sizes = vec![Size::compile(client, export, options)?];
        let bound = export.parameters().iter().map(|_| None).collect();
        Ok(Self { client: client.clone(), options: options.clone(), sizes, bound })
    }

    /// Compiles the same function for other shapes. A call uses the first size that fits its arguments.
    ///
    /// The export must have the same name and trees, and use and shard its arguments in the same way. A size that
    /// the model has already is [`ErrorKind::AlreadyExists`].
    pub fn add_size(&mut self, export: &Export) -> Result<()> {
        fn outline(export: &Export) -> impl Iterator<Item = (&str, bool)> {
            export.parameters().iter().map(|leaf| (leaf.path(), leaf.is_used()))
        }
        fn results(export: &Export) -> impl Iterator<Item = (&str, ElementType)> {
            export.results().iter().map(|leaf| (leaf.path(), leaf.element_type()))
        }
        fn shapes(export: &Export) -> impl Iterator<Item = Option<&Shape>> {
            export.parameters().iter().map(Leaf::shape)
        }
        fn shardings(size: &Size) -> Vec<Option<&pjrt::Sharding>> {
            size.executable.parameters()[size.hidden.len()..].iter().map(pjrt::Port::sharding).collect()
        }
        let differs = |how: &str| {
            invalid(format!("{} {how} than {}", export.described(), self.export().described())).advise(
                "Convert all sizes from one export with symbolic dimensions, or make a model for each.",
            )
        };
        if !outline(export).eq(outline(self.export())) {
            return Err(differs("takes or uses other arguments"));
        }
        if export.name() != self.export().name() || !results(export).eq(results(self.export())) {
            return Err(differs("has another name or other results"));
        }
        if self.sizes.iter().any(|size| shapes(&size.export).eq(shapes(export))) {
            let message = format!("the model has the size of {} already", export.described());
            return Err(Error::new(ErrorKind::AlreadyExists, message).advise("Add each size once."));
        }
        let (size, first) = (Size::compile(&self.client, export, &self.options)?, &self.sizes[0]);
        if shardings(&size) != shardings(first) || size.executable.devices() != first.executable.devices() {
            return Err(differs("places its arguments otherwise"));
        }
        self.sizes.push(size);
        Ok(())
    }

    /// Returns the export that the model was made from.
    pub fn export(&self) -> &Export {
        &self.sizes[0].export
    }

    /// Returns the executable of the export's bare module, to ask for its costs and its memory.
    pub fn executable(&self) -> &Executable {
        &self.sizes[0].executable
    }

    /// Binds the argument at this [path](Leaf::path) for all later calls, in place of any earlier value.
    ///
    /// # Errors
    ///
    /// An unknown path is [`ErrorKind::NotFound`], and a value of another shape or type is [`ErrorKind::InvalidArgument`].
    pub fn bind(&mut self, path: &str, value: impl Into<Input<'static>>) -> Result<()> {
        let index = self.export().parameter_index(path)?;
        self.bound[index] = Some(self.prepare(index, value.into())?);
        Ok(())
    }

    /// Binds weights to the arguments of the same names, as [`Weights`] describes.
    ///
    /// # Errors
    ///
    /// One error lists every weight that is missing, extra or of the wrong shape. After any error, nothing has been bound.
    pub fn bind_weights(&mut self, weights: Weights) -> Result<()> {
        let exports: Vec<&Export> = self.sizes.iter().map(|size| &size.export).collect();
        let prepare = |(index, value): (usize, Option<Input<'static>>)| {
            let unused = || self.export().parameters()[index].shape().cloned().map(|shape| (shape, None));
            Ok((index, value.map(|value| self.prepare(index, value)).transpose()?.or_else(unused)))
        };
        let prepared: Vec<_> = weights.assign(&exports)?.into_iter().map(prepare).collect::<Result<_>>()?;
        prepared.into_iter().for_each(|(index, value)| self.bound[index] = value);
        Ok(())
    }

    fn prepare(&self, index: usize, input: Input<'static>) -> Result<Bound> {
        let shape = input.shape(&self.export().parameters()[index])?.clone();
        let size = self.size_for(&[(index, &shape)])?;
        Ok((shape, size.place(index, |executable, port| input.into_array(executable, port))?))
    }

    /// Starts the function on the arguments that are not bound, in the order of [`Export::parameters`].
    ///
    /// Give the unused ones too, unless all that remain are unused. It blocks where [`Executable::run_arrays`] does, and
    /// while an argument is moved between devices. For a mix of kinds, convert each with `Input::from`.
    ///
    /// # Errors
    ///
    /// A wrong number of arguments, or one of another shape or type, is [`ErrorKind::InvalidArgument`]. An argument that
    /// was passed by value is dropped even then. A failure of the run itself is returned by reading a result.
    pub fn call<'a, A: Into<Input<'a>>>(&self, arguments: impl IntoIterator<Item = A>) -> Result<Results> {
        self.call_in_order(arguments.into_iter().map(Into::into).collect())
    }

    /// Queues a [`call`](Self::call), and returns a [`Task`] that ends when the run has.
    ///
    /// It queues as [`Executable::schedule`] does.
    pub fn call_async<A: Into<Input<'static>>>(
        self: &Arc<Self>,
        arguments: impl IntoIterator<Item = A>,
    ) -> Task<Results> {
        let (model, inputs) = (self.clone(), arguments.into_iter().map(Into::into).collect());
        self.executable().schedule(move |_| {
            let results = model.call_in_order(inputs)?;
            results.wait().map(|()| results)
        })
    }

    /// Starts the function on arguments that are named by [path](Leaf::path).
    ///
    /// Unused ones may be left out, and a bound one is replaced for this call only.
    ///
    /// # Errors
    ///
    /// An unknown path is [`ErrorKind::NotFound`]. Otherwise it fails as [`call`](Self::call) does.
    pub fn call_named<'a, A: Into<Input<'a>>>(
        &self,
        arguments: impl IntoIterator<Item = (impl AsRef<str>, A)>,
    ) -> Result<Results> {
        let mut given: Vec<Option<Input<'a>>> = self.bound.iter().map(|_| None).collect();
        for (path, input) in arguments {
            if given[self.export().parameter_index(path.as_ref())?].replace(input.into()).is_some() {
                return Err(invalid(format!("the argument {:?} is given twice", path.as_ref()))
                    .advise("Give it once."));
            }
        }
        self.start(given)
    }

    /// Starts a function whose arguments are all bound, or that has none.
    pub fn call_bound(&self) -> Result<Results> {
        self.call_in_order(Vec::new())
    }

    fn call_in_order(&self, inputs: Vec<Input<'_>>) -> Result<Results> {
        let parameters = self.export().parameters().iter().zip(&self.bound);
        let open = parameters.filter(|(_, bound)| bound.is_none()).map(|(leaf, _)| leaf);
        let (wanted, given) = (open.clone().count(), inputs.len());
        if given != wanted && given > 0 {
            let message = format!(
                "{:?} takes {wanted} more arrays ({}), and got {given}",
                self.export().name(),
                list(open)
            );
            return Err(invalid(message).advise(
                "Give one for each, in this order, or give them by name. Weights can be bound first, with Model::bind_weights.",
            ));
        }
        let mut inputs = inputs.into_iter();
        self.start(self.bound.iter().map(|bound| bound.is_none().then(|| inputs.next()).flatten()).collect())
    }

    /// `given` has an entry for each of the function's parameters.
    fn start(&self, given: Vec<Option<Input<'_>>>) -> Result<Results> {
        let (mut shapes, mut missing) = (Vec::with_capacity(given.len()), Vec::new());
        for (index, leaf) in self.export().parameters().iter().enumerate() {
            match (&given[index], &self.bound[index]) {
                (Some(input), _) => shapes.push((index, input.shape(leaf)?)),
                (None, _) if !leaf.is_used() => {}
                (None, Some((shape, _))) => shapes.push((index, shape)),
                (None, None) => missing.push(leaf),
            }
        }
        if !missing.is_empty() {
            let message = format!("{:?} got no value for {}", self.export().name(), list(missing));
            return Err(invalid(message).advise("Give each as an argument, or among the weights."));
        }
        let size = self.size_for(&shapes)?;
        let mut arguments: Vec<ArrayArg<'_>> = size.hidden.iter().map(Into::into).collect();
        for (index, (input, bound)) in given.into_iter().zip(&self.bound).enumerate() {
            arguments.extend(match input {
                Some(input) => size.place(index, |executable, port| input.place(executable, port))?,
                None => bound.as_ref().and_then(|(_, array)| array.as_ref()).map(Into::into),
            });
        }
        let outputs = size.executable.run_arrays(arguments)?;
        Ok(Results::new(&size.export, outputs))
    }

    /// Returns the first size in which the parameters with these indices have these shapes.
    fn size_for(&self, shapes: &[(usize, &Shape)]) -> Result<&Size> {
        let fits = |size: &Size, (index, shape): &(usize, &Shape)| {
            size.export.parameters()[*index].shape() == Some(shape)
        };
        self.sizes.iter().find(|size| shapes.iter().all(|each| fits(size, each))).ok_or_else(|| {
            let misfit = |each: &&(usize, &Shape)| !self.sizes.iter().all(|size| fits(size, each));
            let describe = |(index, shape): &(usize, &Shape)| {
                let wanted: Vec<String> =
                    self.sizes.iter().map(|size| size.export.parameters()[*index].to_string()).collect();
                let path = self.export().parameters()[*index].path();
                format!("{path:?} is {shape}, and {:?} takes {}", self.export().name(), wanted.join(" or "))
            };
            invalid(shapes.iter().filter(misfit).map(describe).collect::<Vec<_>>().join("\n")).advise(
                "Check the order and the types of the arguments, or export the function for these shapes.",
            )
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = self.bound.iter().flatten().count();
        write!(f, "Model({:?}, {} sizes, {bound} arguments bound)", self.export().name(), self.sizes.len())
    }
}
