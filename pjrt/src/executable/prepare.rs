//! Keeps from a plugin the checked arguments on which it would crash, miscompute or waste memory.

use super::arguments::Arguments;
use super::{Arg, Executable};
use crate::buffer::producer::Failure;
use crate::client::admission::RunKind;
use crate::{Buffer, BufferWriter, Code, Error, ErrorKind, Result};

impl Executable {
    /// May wait for an argument, or replace it by a buffer of the same shape on the same device.
    #[inline(never)]
    pub(super) fn prepare(&self, arguments: &mut Arguments<'_, '_>) -> Result<()> {
        let quirks = self.client().quirks();
        if quirks.frees_borrowed_donor_twice {
            self.donate_copies(arguments)?;
        }
        if quirks.misses_late_failures {
            self.await_each(arguments, Buffer::settle)?;
        }
        if quirks.aborts_on_failed_argument && self.0.kind != RunKind::OneDevice {
            // A device with a failed argument would skip the run, and the others wait for it.
            self.await_each(arguments, Buffer::await_success)?;
        } else if quirks.aborts_on_failed_argument {
            for index in self.0.donatable.iter().copied() {
                let argument = &mut arguments.all[index];
                if !argument.must_survive() {
                    continue;
                }
                // The caller of a donation may be the one to end the event that the buffer waits for.
                if let Arg::Donate(buffer) = argument
                    && let Some(copy) = buffer.copy_within_device()?
                {
                    *buffer = copy;
                } else {
                    argument.buffer().await_success().map_err(|error| self.unavailable(index, error))?;
                }
            }
        }
        if quirks.lengthens_inherited_failures {
            let failure = |(at, buffer): (usize, &Buffer)| Some((at, buffer.producer.as_ref()?.failure()?));
            // The plugin reports the first argument that has failed.
            let first_failed = arguments.buffers().enumerate().find_map(failure);
            if let Some((at, failure)) = first_failed {
                self.replace_failed(arguments, at, &failure)?;
            }
        }
        Ok(())
    }

    fn await_each(&self, arguments: &Arguments<'_, '_>, wait: fn(&Buffer) -> Result<()>) -> Result<()> {
        let mut buffers = arguments.buffers().enumerate();
        buffers.try_for_each(|(at, buffer)| wait(buffer).map_err(|error| self.unavailable(at, error)))
    }

    /// `at` counts through the lists of all devices.
    #[cold]
    fn unavailable(&self, at: usize, error: Error) -> Error {
        error.context(format!(
            "argument {} of {} is not available",
            at % self.parameters().len(),
            self.name()
        ))
    }

    /// Gives the run a buffer that has failed with the first message, so that the chain of messages ends here.
    #[cold]
    fn replace_failed(&self, arguments: &mut Arguments<'_, '_>, at: usize, failure: &Failure) -> Result<()> {
        let failed = arguments.all[at].buffer();
        let upload = failed.client().upload_in_pieces([failed.shape().clone()]).to(failed.device());
        let fail = |(buffer, writer): (Buffer, BufferWriter)| {
            writer.fail(failure.code, &failure.message).map(|()| buffer).ok()
        };
        let Some(stand_in) = upload.start().ok().and_then(|mut pairs| fail(pairs.pop()?)) else {
            // An upload cannot be of dynamic shape, nor fail if it is empty. So the run fails now instead of later.
            let kind = if failure.code == Code::RESOURCE_EXHAUSTED {
                ErrorKind::OutOfMemory
            } else {
                ErrorKind::Plugin
            };
            let error = Error::new(kind, &failure.message);
            return Err(self.unavailable(at, error.edit(|details| details.code = Some(failure.code))));
        };
        arguments.all[at] = Arg::Donate(stand_in);
        Ok(())
    }

    #[cold]
    fn donate_copies(&self, arguments: &mut Arguments<'_, '_>) -> Result<()> {
        let parameters = self.parameters().iter().enumerate().cycle();
        for (argument, (index, parameter)) in arguments.all.iter_mut().zip(parameters) {
            if parameter.is_donatable() && argument.must_survive() {
                *argument = Arg::Donate(self.copy_of(index, argument.buffer())?);
            }
        }
        Ok(())
    }

    fn copy_of(&self, index: usize, argument: &Buffer) -> Result<Buffer> {
        argument.settle().map_err(|error| self.unavailable(index, error))?;
        let copy = if argument.shape().is_dynamic() {
            Err(Error::new(ErrorKind::Unsupported, "its shape is dynamic"))
        } else {
            argument.copy_in_own_memory()
        };
        let copy = copy.map_err(|error| {
            error
                .context(format!("argument {index} of {} is borrowed, and could not be copied", self.name()))
                .advise("Donate it, or use a plugin of PJRT API 0.115 or later.")
        })?;
        // The plugin chooses the copy's layout.
        self.check_fully(index, &copy, argument.device()).map(|()| copy)
    }
}
