//! The real CUDA plugin on a real GPU. `.ci/gpu` runs these, with the tests that hold on any platform.

mod driver;
mod handlers;
mod host_transfers;
mod memories;
mod sharing;
mod start_up;

use pjrt::{Buffer, Client, ClientBuilder, Memory};

use crate::buffer::transfers::cpu::doubler;
use crate::buffer::transfers::each_with;
use crate::support::{eventually, gpu, in_child};

const VALUES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const DOUBLED: [f32; 4] = [2.0, 4.0, 6.0, 8.0];

fn builder() -> ClientBuilder {
    gpu().expect("these tests need a GPU: run them with .ci/gpu")
}

/// Runs `body` in a process of its own, which it must leave with no handle alive.
fn on_gpu(body: impl FnOnce(&Client)) {
    in_child(&[], || {
        // SAFETY: it takes only a number. It turns a hang into a failure.
        unsafe { libc::alarm(300) };
        body(&builder().build().unwrap());
        eventually("no handle is alive", || pjrt::stats().live_handles() == 0);
    });
}

each_with!(on_gpu: contract);
each_with!(on_gpu: newer);
each_with!(on_gpu: mixed);

fn filled(client: &Client) -> Buffer {
    client.buffer(&VALUES, [4]).unwrap()
}

#[track_caller]
fn floats(buffer: &Buffer) -> Vec<f32> {
    buffer.to_vec().unwrap()
}

fn memory(client: &Client, kind: &str) -> Memory {
    client.default_device().unwrap().memories().into_iter().find(|memory| memory.kind() == kind).unwrap()
}
