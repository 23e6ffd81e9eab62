//! What only the newest libtpu does as it starts.

use pjrt::Plugin;

use super::LIBTPUS;
use crate::buffer::transfers::newer;
use crate::support::{Child, eventually, in_child, install};

#[test]
fn a_new_libtpu_takes_four_axes() {
    if Child::case().is_some() {
        Plugin::load("tpu@0.0.55").unwrap();
        return;
    }
    install("tpu@0.0.55");
    let mut child = Child::new("");
    child.0.env("TPU_CHIPS_PER_HOST_BOUNDS", "2,2,1,1");
    child.passes();
}

#[test]
fn libtpu_makes_events_without_a_client() {
    in_child(&LIBTPUS[2..], || {
        newer::end_events(&Plugin::load(LIBTPUS[2]).unwrap());
        eventually("no handle is alive", || pjrt::stats().live_handles() == 0);
    });
}
