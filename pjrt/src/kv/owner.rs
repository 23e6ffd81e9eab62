//! Keeps a forked child away from its parent's store.

use crate::process::gate;
use crate::{Error, ErrorKind, Result};

/// The process that opened a store. A forked child would read its parent's replies, and lacks the
/// threads behind the connections. The gate alone notices a fork only once a plugin has been loaded.
#[derive(Clone, Copy)]
pub(crate) struct Owner(u32);

impl Owner {
    pub fn this_process() -> Self {
        Self(std::process::id())
    }

    pub fn is_this_process(self) -> bool {
        self.0 == std::process::id()
    }

    pub fn check(self) -> Result<()> {
        gate::refuse_if_forked()?;
        if !self.is_this_process() {
            return Err(Error::new(ErrorKind::Forked, "this process was forked after the store was opened")
                .advise("Open the store, or join the job, in the process that uses it."));
        }
        Ok(())
    }
}
