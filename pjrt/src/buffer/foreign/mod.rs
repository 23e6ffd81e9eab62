//! Memory that is shared with other libraries.

mod dma;
mod reference;
#[cfg(any(feature = "dlpack", feature = "ndarray-0_17"))]
mod scattered;
mod shared;
pub(super) mod view;

pub use dma::DmaArray;
pub use reference::ExternalReference;
#[cfg(any(feature = "dlpack", feature = "ndarray-0_17"))]
pub(crate) use scattered::Scattered;
pub use shared::Shared;
pub use view::ForeignMemory;
