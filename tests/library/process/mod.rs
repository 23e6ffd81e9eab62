//! What the library does to the process that it is in.

pub mod exit;
pub mod fork;
#[cfg(feature = "server-tests")]
pub mod hosts;
pub mod signals;
