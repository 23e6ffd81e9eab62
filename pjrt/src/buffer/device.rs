//! What a framework's backend asks of a device about its arrays and its work.

use crate::event::raw;
use crate::process::gate;
use crate::{Code, Device, ElementType, ErrorKind, Result};

impl Device {
    /// Blocks until every run that has been started on the device, and every copy and upload to it,
    /// has ended. Work that starts meanwhile, or is still in a [task](crate::Task)'s queue, is not waited for.
    ///
    /// The failures of that work stay with its outputs. This fails only for another host's device, where nothing may block, or
    /// if a handler's failure has stranded the client's devices at a collective.
    ///
    /// ```
    /// pjrt::Client::cpu()?.default_device()?.synchronize()?;
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    pub fn synchronize(&self) -> Result<()> {
        self.require_addressable()?;
        gate::refuse_if_forked()?;
        raw::refuse_to_block_the_plugin()?;
        let mut has_ended = self.backlog().waiter(std::time::Duration::from_millis(100));
        while !has_ended() {
            self.client().admission().map_or(Ok(()), |admission| admission.refuse_if_stranded())?;
        }
        Ok(())
    }

    /// Returns whether the device can hold arrays of a type, by uploading a small one and waiting for it.
    ///
    /// A program may still be refused for an operation on that type. Any failure but the plugin's refusal is returned.
    pub fn supports(&self, element_type: ElementType) -> Result<bool> {
        match self.client().upload([8]).to(self).zeros(element_type).and_then(|buffer| buffer.wait()) {
            Err(error)
                if error.kind() == ErrorKind::Unsupported || error.code() == Some(Code::INVALID_ARGUMENT) =>
            {
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }
}
