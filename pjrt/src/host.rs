//! What this machine has, as far as can be told without loading a plugin. `pjrt doctor` reports these.
//!
//! ```
//! if let Some((pid, name)) = pjrt::host::tpu_lock_holder() {
//!     println!("{name} (process {pid}) has the {} TPU chips", pjrt::host::tpu_chips().len());
//! }
//! ```

pub use crate::job::local::LocalRank;
pub use crate::plugin::cuda::data_folder as cuda_data_folder;
pub use crate::plugin::tpu::{chips as tpu_chips, lock_holder as tpu_lock_holder};
