//! The tests that run the `pjrt` command or an example. The library's own are in `tests/library`.

mod check;
mod conventions;
mod discovery;
mod doctor;
mod examples;
mod home;
mod install;
mod isolation;
mod job;
mod kv;
mod libtpu;
mod released;
mod run;
#[cfg(feature = "server-tests")]
mod servers;
mod stress;
mod support;
mod third_party_plugins;
#[cfg(feature = "tpu-tests")]
mod tpu;
