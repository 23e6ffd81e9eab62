//! The path of a call into a plugin.

pub mod fake_rules;
pub mod sweep;
pub mod table;
