//! What the tests of all servers share.

mod certificates;
mod port;
mod process;
mod relay;

pub use certificates::make_certificates;
pub use port::Port;
pub use process::{Process, installed, with_dead_proxy, without_proxy};
pub use relay::{Relay, Then};

pub fn inside_tokio(body: impl FnOnce()) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async { body() });
}
