//! The arguments of a run, and their checks.

use std::mem::ManuallyDrop;

use smallvec::SmallVec;

use super::{Executable, Port};
use crate::error::optional;
use crate::{Buffer, Client, Device, Error, Memory, Result};

/// An argument of a run. `&Buffer` converts into a borrowed one, and `Buffer` into a donated one.
#[derive(Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// The buffer survives the run, whatever the program aliases.
    Borrow(&'a Buffer),
    /// The buffer is consumed, even if the run fails. If the parameter
    /// [is donatable](Port::is_donatable), an output reuses its memory.
    Donate(Buffer),
}

impl<'a> From<&'a Buffer> for Arg<'a> {
    #[inline]
    fn from(buffer: &'a Buffer) -> Self {
        Self::Borrow(buffer)
    }
}

impl From<Buffer> for Arg<'_> {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::Donate(buffer)
    }
}

/// A list of arguments, for a run that borrows some buffers and consumes others.
///
/// ```
/// let client = pjrt::Client::cpu()?;
/// let add = client.compile(
///     "func.func @main(%step: tensor<i32>, %total: tensor<i32> {tf.aliasing_output = 0 : i32}) -> tensor<i32> {
///        %sum = stablehlo.add %step, %total : tensor<i32>
///        return %sum : tensor<i32> }",
/// )?;
/// let (step, mut state) = (client.scalar(2)?, vec![client.scalar(0)?]);
/// for _ in 0..3 {
///     state = add.run(pjrt::Args::new().borrow([&step]).donate(state))?.into_vec();
/// }
/// assert_eq!(state[0].to_scalar::<i32>()?, 6);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use = "give it to a run"]
pub struct Args<'a>(Vec<Arg<'a>>);

impl<'a> Args<'a> {
    /// Creates an empty list, which is also how to run a program that takes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds buffers that survive the run.
    pub fn borrow(mut self, buffers: impl IntoIterator<Item = &'a Buffer>) -> Self {
        self.0.extend(buffers.into_iter().map(Arg::Borrow));
        self
    }

    /// Adds buffers that the run consumes.
    pub fn donate(mut self, buffers: impl IntoIterator<Item = Buffer>) -> Self {
        self.0.extend(buffers.into_iter().map(Arg::Donate));
        self
    }
}

impl<'a> IntoIterator for Args<'a> {
    type Item = Arg<'a>;
    type IntoIter = std::vec::IntoIter<Arg<'a>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Arg<'_> {
    #[inline]
    pub(super) fn buffer(&self) -> &Buffer {
        match self {
            Self::Borrow(buffer) => buffer,
            Self::Donate(buffer) => buffer,
        }
    }

    /// Returns whether the run must leave the argument's memory as it is.
    #[inline]
    pub(super) fn must_survive(&self) -> bool {
        match self {
            Self::Borrow(_) => true,
            Self::Donate(buffer) => buffer.has_forgotten_readers(),
        }
    }
}

/// What a caller gave for a run: a list for each device, end to end. Up to 64 arguments need no allocation.
pub(super) struct Collected<'a> {
    all: ManuallyDrop<SmallVec<[Arg<'a>; 64]>>,
    pub lists: usize,
    /// The number of the program's parameters.
    width: usize,
    /// The length of a list that has another.
    wrong_length: Option<usize>,
}

impl<'a> Collected<'a> {
    #[inline(always)]
    pub fn new(executable: &Executable) -> Self {
        Self { all: ManuallyDrop::default(), lists: 0, width: executable.0.keys.len(), wrong_length: None }
    }

    #[inline(always)]
    pub fn push_list<A: Into<Arg<'a>>>(&mut self, list: impl IntoIterator<Item = A>) {
        let mut length = 0;
        for argument in list {
            self.all.push(argument.into());
            length += 1;
        }
        self.lists += 1;
        if length != self.width {
            self.wrong_length.get_or_insert(length);
        }
    }
}

impl Drop for Collected<'_> {
    /// A list of borrowed arguments on the stack has nothing to release, and is spared a call for each.
    #[inline(always)]
    fn drop(&mut self) {
        if self.all.spilled() || self.all.iter().any(|argument| matches!(argument, Arg::Donate(_))) {
            // SAFETY: the list is not used again.
            unsafe { ManuallyDrop::drop(&mut self.all) };
        }
    }
}

/// The arguments of a run, once each device is known to have the right number.
pub(super) struct Arguments<'list, 'a> {
    pub all: &'list mut [Arg<'a>],
    width: usize,
}

impl<'a> Arguments<'_, 'a> {
    /// Returns one device's arguments.
    #[inline(always)]
    pub fn list(&self, offset: usize) -> impl Iterator<Item = &Buffer> {
        self.all[offset * self.width..][..self.width].iter().map(Arg::buffer)
    }

    #[inline(always)]
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.all.iter().map(Arg::buffer)
    }

    /// Returns each device's argument for one parameter.
    pub fn at_parameter(&self, index: usize) -> impl Iterator<Item = &Arg<'a>> {
        self.all[index..].iter().step_by(self.width)
    }
}

impl Executable {
    /// Checks arguments for a run on `device` without running, so that a mistake does not consume the buffers
    /// that were to be donated.
    pub fn check_arguments<'a>(
        &self,
        device: &Device,
        arguments: impl IntoIterator<Item = &'a Buffer>,
    ) -> Result<()> {
        let mut all = Collected::new(self);
        all.push_list(arguments);
        self.position_of(device)?;
        self.check(std::slice::from_ref(device), &self.count(&mut all)?).map(drop)
    }

    fn position_of(&self, device: &Device) -> Result<usize> {
        self.devices().iter().position(|own| own == device).ok_or_else(|| {
            let whose = if device.client() == self.client() { "" } else { " of another client" };
            Error::invalid(format!("{} cannot run on device {}{whose}", self.name(), device.id()))
                .advise("Compile it for that device, with a device assignment, or as portable.")
        })
    }

    /// Returns the position among its devices of the first that a run is on.
    #[inline]
    pub(super) fn place(&self, device: Option<&Device>, arguments: &Arguments<'_, '_>) -> Result<usize> {
        let beside_arguments = || {
            let first = arguments.buffers().next().filter(|_| self.portable).map(Buffer::device);
            first.filter(|device| device.client() == self.client())
        };
        device.or_else(beside_arguments).map_or(Ok(0), |device| self.position_of(device))
    }

    #[inline(always)]
    pub(super) fn count<'list, 'a>(
        &self,
        collected: &'list mut Collected<'a>,
    ) -> Result<Arguments<'list, 'a>> {
        match collected.wrong_length {
            None => Ok(Arguments { all: &mut collected.all, width: collected.width }),
            Some(given) => Err(self.miscount(given)),
        }
    }

    /// Checks each list for its device, since plugins accept any argument that has the right number of
    /// bytes. Returns whether all the arguments [have succeeded](Buffer::has_succeeded).
    #[inline(always)]
    pub(super) fn check(&self, devices: &[Device], arguments: &Arguments<'_, '_>) -> Result<bool> {
        let mut have_succeeded = true;
        for (offset, device) in devices.iter().enumerate() {
            let (keys, list) =
                (&self.0.keys[..], &arguments.all[offset * arguments.width..][..self.0.keys.len()]);
            for index in 0..keys.len() {
                let buffer = list[index].buffer();
                if buffer.facts.key != keys[index] || buffer.device() != device {
                    self.check_fully(index, buffer, device)?;
                }
                have_succeeded &= buffer.has_succeeded();
            }
        }
        Ok(have_succeeded)
    }

    #[cold]
    pub(crate) fn miscount(&self, given: usize) -> Error {
        Error::invalid(format!(
            "{} takes {} arguments, and got {given}",
            self.name(),
            self.parameters().len()
        ))
        .advise("Its `parameters` method lists them.")
    }

    #[inline(never)]
    pub(super) fn check_fully(&self, index: usize, buffer: &Buffer, device: &Device) -> Result<()> {
        let parameter = &self.parameters()[index];
        if buffer.device() != device || buffer.shape() != parameter.shape() || !same_order(buffer, parameter)?
        {
            return Err(self.mismatch(index, buffer, device));
        }
        if has_one_address_space(self.client()) || parameter.shape().may_be_token() {
            return Ok(());
        }
        let (Some(needs), Some(memory)) = (parameter.memory_kind(), optional(|| buffer.memory())?) else {
            return Ok(());
        };
        if can_stand_for(&memory, needs, device) {
            return Ok(());
        }
        let problem = format!("is in {} memory, and is needed in {needs} memory", memory.kind());
        Err(self.bad_argument(index, &problem).advise("Move it with Buffer::copy_to."))
    }

    #[cold]
    fn mismatch(&self, index: usize, buffer: &Buffer, device: &Device) -> Error {
        let parameter = &self.parameters()[index];
        let (given, wanted) = (buffer.shape(), parameter.shape());
        let (problem, advice) = if buffer.client() != self.client() {
            ("belongs to another client".to_owned(), "Upload it with the client that compiled the program.")
        } else if given != wanted {
            (
                format!("is {given}, and the program takes {wanted}"),
                "Check the order and the types of the arguments.",
            )
        } else if buffer.device() != device {
            (
                format!("is on device {}, and is needed on device {}", buffer.device().id(), device.id()),
                "Move it with Buffer::copy_to.",
            )
        } else {
            let order = |layout: Option<&crate::Layout>| {
                layout.map(|layout| layout.minor_to_major().to_vec()).unwrap_or_default()
            };
            let (has, needs) = (order(buffer.layout().ok()), order(parameter.layout()));
            (
                format!("is {given} with the layout {has:?}, and the program takes {needs:?}"),
                "Upload it with Upload::layout and the parameter's layout, or convert it with Buffer::copy_with_layout or Array::into_layout.",
            )
        };
        self.bad_argument(index, &problem).advise(advice)
    }

    pub(crate) fn bad_argument(&self, index: usize, problem: &str) -> Error {
        Error::invalid(format!(
            "argument {index} of {} {problem}{}",
            self.name(),
            self.parameters()[index].name_note()
        ))
    }
}

/// Code for the host would follow a pointer into the device, and not every plugin checks. The host's
/// two kinds pass for each other, since older compilers do not tell them apart.
fn can_stand_for(memory: &Memory, needed_kind: &str, device: &Device) -> bool {
    match (is_host_kind(memory.kind()), is_host_kind(needed_kind)) {
        (true, false) => device.default_memory().is_none_or(|own| own == *memory),
        (is_on_host, needs_host) => is_on_host == needs_host,
    }
}

pub(super) fn is_host_kind(kind: &str) -> bool {
    kind.ends_with("_host")
}

fn has_one_address_space(client: &Client) -> bool {
    client.quirks().has_one_address_space
}

/// No shape has this key, so every argument is checked in full.
const NO_FAST_MATCH: u64 = 1;

/// Returns the key of a buffer that needs no check but of its device.
pub(super) fn key(client: &Client, parameter: &Port) -> u64 {
    let shape_suffices = parameter.ordered_layout().is_none() && has_one_address_space(client);
    parameter.shape().key().filter(|_| shape_suffices).map_or(NO_FAST_MATCH, Into::into)
}

/// A buffer in another order would be read transposed, silently.
#[inline]
fn same_order(buffer: &Buffer, parameter: &Port) -> Result<bool> {
    let Some(wanted) = parameter.ordered_layout() else { return Ok(true) };
    let shape = parameter.shape();
    Ok(optional(|| buffer.layout())?.is_none_or(|given| given.order(shape).eq(wanted.order(shape))))
}
