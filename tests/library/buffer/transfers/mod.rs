//! Buffers that are filled later, partial copies and raw memory.
//!
//! `contract` is what every plugin must do. It runs on the CPU plugin, on the fake, and with
//! `server-tests` on the CUDA plugin, which is new enough for `newer` too.

pub mod contract;
pub mod cpu;
#[cfg(feature = "server-tests")]
mod cuda_servers;
mod fake;
pub mod mixed;
pub mod newer;

use pjrt::{Buffer, BufferPromise, BufferWriter, Client, Code, ElementType, Result, Shape};

use crate::support::assert_contains;

const VALUES: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

fn four_floats() -> Shape {
    Shape::new(ElementType::F32, [4]).unwrap()
}

fn filled(client: &Client) -> Buffer {
    client.buffer(&VALUES, [4]).unwrap()
}

fn unfilled_of(client: &Client, shape: Shape) -> (Buffer, BufferWriter) {
    client.upload_in_pieces([shape]).start().unwrap().remove(0)
}

fn unfilled(client: &Client) -> (Buffer, BufferWriter) {
    unfilled_of(client, four_floats())
}

fn promised(client: &Client) -> (Buffer, BufferPromise) {
    client.upload([4]).promise(ElementType::F32).unwrap()
}

#[track_caller]
fn floats(buffer: &Buffer) -> Vec<f32> {
    buffer.to_vec().unwrap()
}

#[track_caller]
fn assert_failed<T: std::fmt::Debug>(result: Result<T>, code: Code, text: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.code(), Some(code), "{error}");
    assert_contains(error, &[text]);
}

/// Makes a test of each function, for a plugin that `$with` lends a client of.
macro_rules! each_with {
    ($with:ident: $module:ident) => {
        $crate::buffer::transfers::$module::names!($crate::buffer::transfers::each_with, $with);
    };
    ($with:ident, $module:ident, $($name:ident)*) => {$(
        #[test]
        fn $name() {
            $with($crate::buffer::transfers::$module::$name);
        }
    )*};
}
pub(crate) use each_with;
