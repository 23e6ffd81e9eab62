//! What a framework's loops do to the real CPU plugin. Each test could abort, so each runs in a child.

mod collectives;
mod failures;
mod float_mode;
mod handlers;
mod limits;
mod polling;
mod readers;
pub mod settings;

use std::sync::{Arc, Mutex};

use pjrt::{Buffer, Client, CompileOptions, Device, Executable, Outputs, Result};

use crate::support::{Child, install, subscribe};

pub const ARRAY: &str = "tensor<4xf32>";

pub fn case(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../programs/cases/{name}.mlir", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Runs `body` in a child whose client has four devices and this many threads, whatever the machine.
#[track_caller]
pub fn with_threads(threads: usize, body: impl FnOnce(Client)) {
    if Child::case().is_some() {
        // SAFETY: it takes no pointer. The signal ends a child that hangs, which fails its test.
        unsafe { libc::alarm(300) };
        return body(Client::cpu().unwrap());
    }
    install("cpu");
    let mut child = Child::new("");
    child.0.env("PJRT_NPROC", threads.to_string());
    child.passes();
}

/// The fewest threads that the plugin has, which leaves a collective none to spare.
#[track_caller]
pub fn on_four_threads(body: impl FnOnce(Client)) {
    with_threads(4, body);
}

/// Collects the library's warnings from now on. The result takes those so far.
pub fn warnings() -> impl Fn() -> Vec<String> {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let shared = heard.clone();
    subscribe(move |line| shared.lock().unwrap().extend(line.contains("WARN").then(|| line.to_owned())));
    move || std::mem::take(&mut *heard.lock().unwrap())
}

pub fn filled(device: &Device, value: f32) -> Buffer {
    device.client().upload([4]).to(device).copy(&[value; 4]).unwrap()
}

pub fn ones(executable: &Executable) -> Vec<[Buffer; 1]> {
    executable.devices().iter().map(|device| [filled(device, 1.0)]).collect()
}

pub fn call(handler: &str, operand: &str) -> String {
    format!(
        "stablehlo.custom_call @{handler}({operand}) {{api_version = 4 : i32, has_side_effect = true, backend_config = {{}}}}
           : ({ARRAY}) -> {ARRAY}"
    )
}

/// A portable program that the plugin queues rather than runs inside the call. `step` makes `%y` from `%x`, and
/// the result is 4,096 times that. It may take the place of `%x` if `donates`.
pub fn queued(client: &Client, step: &str, donates: bool) -> Executable {
    let alias = if donates { "{tf.aliasing_output = 0 : i32}" } else { "" };
    let text = format!(
        "func.func @main(%x: {ARRAY} {alias}) -> {ARRAY} {{
           %y = {step}
           %wide = stablehlo.broadcast_in_dim %y, dims = [0] : ({ARRAY}) -> tensor<4x4096xf32>
           %steps = stablehlo.iota dim = 1 : tensor<4x4096xf32>
           %ramp = stablehlo.add %wide, %steps : tensor<4x4096xf32>
           %high = stablehlo.constant dense<0x7F800000> : tensor<f32>
           %least = stablehlo.reduce(%ramp init: %high) applies stablehlo.minimum across dimensions = [1]
             : (tensor<4x4096xf32>, tensor<f32>) -> {ARRAY}
           %scale = stablehlo.constant dense<4096.0> : {ARRAY}
           %z = stablehlo.multiply %least, %scale : {ARRAY}
           return %z : {ARRAY} }}"
    );
    client.compile_with(text, &CompileOptions::new().portable(true)).unwrap()
}

pub const ABS: &str = "stablehlo.abs %x : tensor<4xf32>";

#[track_caller]
pub fn assert_all(run: Result<Vec<Outputs>>, expected: f32) {
    for outputs in run.unwrap() {
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [expected; 4]);
    }
}
