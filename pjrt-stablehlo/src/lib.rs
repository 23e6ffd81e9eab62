//! Reads, checks and edits the programs that XLA compiles: StableHLO as text or bytecode, and HLO protos.
//!
//! It needs no compiler and no plugin, takes time and memory in proportion to the program, and never recurses on
//! it. It is not a verifier: what it does not understand is passed over, so a valid program is never refused for
//! being unfamiliar. Its edits keep the meaning exactly.
//!
//! ```
//! use pjrt_stablehlo::{Format, Program};
//!
//! let code = b"func.func @main(%image: tensor<28x28xf32>) -> tensor<28x28xf32> {
//!     %again = func.call @main(%image) : (tensor<28x28xf32>) -> tensor<28x28xf32>
//!     return %again : tensor<28x28xf32> }";
//! let program = Program::read(code, Format::of(code));
//!
//! let summary = program.summary();
//! let image = &summary.parameters()[0];
//! assert_eq!((image.name(), image.tensor().unwrap().dims()), (Some("image"), &[28, 28][..]));
//!
//! let fault = program.check().unwrap_err();
//! assert!(fault.message().starts_with("func.call in @main (line 2, column 14) leads back to its own function"));
//! ```
//!
//! The PJRT client `pjrt-safe` does this for every program before a plugin has it.

#![forbid(unsafe_code)]

mod bytecode;
mod checks;
mod dense;
mod edit;
mod element;
mod fault;
mod features;
mod hlo;
mod ir;
mod patterns;
mod program;
// These two serve the client, which is released together with this crate.
#[doc(hidden)]
pub mod proto;
#[doc(hidden)]
pub mod sharding;
mod structure;
mod summary;
mod text;
mod types;

pub use element::ElementType;
pub use fault::{Fault, FaultKind};
pub use features::Feature;
pub use patterns::{LAYOUTS_ATTRIBUTE, Pattern};
pub use program::{Edits, Finding, Format, Program, Rewritten};
#[doc(inline)]
pub use sharding::Sharding;
pub use summary::{Collective, Function, Grouping, Summary, Value};
pub use types::Tensor;

/// The most dimensions that a tensor or a mesh may have for the reader to describe it.
const MAX_RANK: usize = 64;
