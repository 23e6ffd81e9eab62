//! What describes hardware: saved topologies, kinds of memory, layouts and TPU slices.

mod fake;
pub mod layouts;
mod saved;

use pjrt::ext::MemoryKind;
use pjrt::{Client, ElementType, Plugin, Result, Shape, Topology};

const IDENTITY: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }";

pub fn client() -> Client {
    crate::support::cpu().client().build().unwrap()
}

pub fn load(plugin: &Plugin, saved: &[u8]) -> Result<Topology> {
    // SAFETY: these tests only load what a plugin saved, or what is refused before a plugin sees it.
    unsafe { plugin.load_topology(saved) }
}

pub fn floats(dims: &[usize]) -> Shape {
    Shape::new(ElementType::F32, dims).unwrap()
}

pub fn names(kinds: &[MemoryKind]) -> Vec<&str> {
    kinds.iter().map(MemoryKind::name).collect()
}
