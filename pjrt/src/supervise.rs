//! Runs work of your own in a child process, so that a plugin's crash or hang becomes a value.
//!
//! A [`Trial`](crate::trial::Trial) does that for starting a plugin, and [`Isolation`](crate::Isolation) for
//! compiling. For other work, define a [`Role`]. The child is this same program, which calls [`begin`] first in `main`.
//!
//! ```
//! use std::time::Duration;
//! use pjrt::supervise::{self, Child, Role};
//!
//! struct CountDevices;
//!
//! impl Role for CountDevices {
//!     const NAME: &str = "count-devices";
//!     type Request = String;
//!     type Message = ();
//!     type Reply = Result<usize, String>;
//! }
//!
//! fn main() -> pjrt::Result<()> {
//!     if let Some(name) = supervise::begin::<CountDevices>() {
//!         let count = || Ok(pjrt::Plugin::load(&name)?.client().build()?.devices().len());
//!         supervise::finish::<CountDevices>(&count().map_err(|error: pjrt::Error| error.to_string()));
//!     }
//!     let child = Child::<CountDevices>::spawn(|_| {})?;
//!     match child.run(&"cpu".into(), Duration::from_secs(60), &mut |_| {})? {
//!         Ok(reply) => assert_eq!(reply, Ok(4)),
//!         Err(crash) => panic!("{crash}"),
//!     }
//!     Ok(())
//! }
//! ```

pub use crate::isolate::Role;
pub use crate::isolate::child::{begin, finish, fix_phase, send};
pub use crate::isolate::supervisor::{Child, ChildMessage};
pub use crate::isolate::wire::Source as SentSource;
pub use crate::progress::Phase;
