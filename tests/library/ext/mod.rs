//! The plugins' extensions.

pub mod compiler;
pub mod hardware;
