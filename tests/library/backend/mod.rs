//! The workarounds for plugins' quirks, and the mends of the compiler's faults.

pub mod fake_quirks;
pub mod mends;
pub mod tpu_quirks;
