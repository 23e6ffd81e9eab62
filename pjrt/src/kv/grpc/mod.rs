//! What the etcd and XLA stores share: gRPC from blocking code, with retries.

mod driver;
mod link;
pub(super) mod tls;

pub(super) use driver::Driver;
#[cfg(feature = "xla")]
pub(super) use link::Endpoints;
pub(super) use link::{Failure, Link, decode, endpoint, is_broken_connection};

/// Declares protobuf messages, one field a line. Fields that we do not use are left out.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = [$($wire:tt)*],)* })*) => {
        $(
            $(#[$doc])*
            #[derive(prost::Message)]
            pub struct $name { $(#[prost($($wire)*)] pub $field: $type,)* }
        )*
    };
}
pub(super) use messages;
