//! Buffers and events on a real plugin. `fake` has what it cannot show on demand.

mod downloads;
mod elements;
pub mod events;
pub mod fake;
mod layouts;
mod lifetimes;
mod notation;
mod pool;
mod round_trips;
mod sharing;
mod strides;
pub mod transfers;
mod uploads;

use pjrt::{Buffer, Client, ElementType, Executable};

use crate::support::{any_client as client, cpu, eventually};

const SIDE: usize = 256;

fn cpu_client() -> Client {
    cpu().client().build().unwrap()
}

fn both_paths() -> [Client; 2] {
    both_paths_of(client)
}

/// A client with the fast paths, and one without.
fn both_paths_of(client: fn() -> Client) -> [Client; 2] {
    let general = client();
    pjrt::test_util::use_general_paths_only(&general);
    [client(), general]
}

/// The types that the CPU plugin is new enough for.
pub fn known_types() -> impl Iterator<Item = ElementType> {
    ElementType::ALL.iter().copied().filter(|element| ![1, 6].contains(&element.bits()))
}

/// MLIR's name for an array's type.
fn tensor(element: ElementType, dims: &[usize]) -> String {
    pjrt::Shape::new(element, dims).unwrap().to_mlir()
}

/// A program that gives its argument back, laid out in this order.
fn relayout(client: &Client, element: ElementType, dims: &[usize], minor_to_major: &[usize]) -> Executable {
    let order = minor_to_major.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
    let array = tensor(element, dims);
    let text = format!(
        r#"func.func @main(%x: {array}) -> ({array} {{mhlo.layout_mode = "{{{order}}}"}}) {{
             return %x : {array}
           }}"#
    );
    client.compile(&text).unwrap()
}

/// A program that doubles its argument, in place if that is donated.
fn doubler(client: &Client, length: usize) -> Executable {
    let array = tensor(ElementType::F32, &[length]);
    let text = format!(
        "func.func @main(%x: {array} {{tf.aliasing_output = 0 : i32}}) -> {array} {{
           %y = stablehlo.add %x, %x : {array}
           return %y : {array}
         }}"
    );
    client.compile(&text).unwrap()
}

/// A program that squares a matrix, which is enough work for the plugin to do it on another thread.
fn squarer(client: &Client) -> Executable {
    squarer_with(client, &pjrt::CompileOptions::new())
}

fn squarer_with(client: &Client, options: &pjrt::CompileOptions) -> Executable {
    let array = tensor(ElementType::F32, &[SIDE, SIDE]);
    let text = format!(
        "func.func @main(%x: {array} {{jax.buffer_donor = true}}) -> {array} {{
           %y = stablehlo.dot %x, %x : ({array}, {array}) -> {array}
           %z = stablehlo.abs %y : {array}
           return %z : {array}
         }}"
    );
    client.compile_with(&text, options).unwrap()
}

/// A matrix that is its own square.
fn idempotent() -> Vec<f32> {
    vec![1.0 / SIDE as f32; SIDE * SIDE]
}

/// The end of a chain of runs, which has most likely not been computed yet.
fn chain(square: &Executable, runs: usize) -> Buffer {
    let first = square.client().buffer(&idempotent(), [SIDE, SIDE]).unwrap();
    (0..runs).fold(first, |x, _| only(square.run([x])))
}

#[track_caller]
fn only(outputs: pjrt::Result<pjrt::Outputs>) -> Buffer {
    let [buffer] = outputs.unwrap().into_array().unwrap();
    buffer
}

/// Reads it in place, if it is the CPU's.
fn viewed<T: pjrt::element::Plain>(buffer: &Buffer) -> Vec<T> {
    let is_cpu = buffer.client().platform_name() == "cpu";
    if is_cpu { buffer.view().map(<[T]>::to_vec) } else { buffer.to_vec() }.unwrap()
}

/// For a child process, since the counts are shared.
fn wait_for_no_handles() {
    eventually("no handle is alive", || pjrt::stats().live_handles() == 0);
}

fn end_a_hang() {
    // SAFETY: it takes only a number.
    unsafe { libc::alarm(120) };
}
