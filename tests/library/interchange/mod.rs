//! Memory that is shared with other libraries. `servers::dlpack` has the tests against NumPy and JAX.

mod arrays;
mod dlpack;
mod fake_dlpack;
mod fake_memory;
mod made;
mod references;
mod views;

use std::sync::mpsc;

use pjrt::{Buffer, Client, Element, Executable, HostArray};

use crate::support::{Fake, cpu};

fn client() -> Client {
    cpu().client().build().unwrap()
}

fn fake_client(faults: &[&str]) -> (Fake, Client) {
    let fake = Fake::new(faults);
    let client = fake.load().unwrap().client().build().unwrap();
    (fake, client)
}

#[track_caller]
fn run_one<'a>(program: &Executable, argument: impl Into<pjrt::Arg<'a>>) -> Buffer {
    let [buffer] = program.run([argument]).unwrap().into_array().unwrap();
    buffer
}

/// A program that doubles its argument, in place if that is donated.
fn doubler(client: &Client, array: &str) -> Executable {
    let text = format!(
        "func.func @main(%x: tensor<{array}> {{tf.aliasing_output = 0 : i32}}) -> tensor<{array}> {{
           %y = stablehlo.add %x, %x : tensor<{array}>
           return %y : tensor<{array}>
         }}"
    );
    client.compile(&text).unwrap()
}

/// `[[1, 2, 3], [4, 5, 6]]`, as a program leaves it in column-major order.
fn column_major(client: &Client) -> Buffer {
    let text = r#"func.func @main(%x: tensor<2x3xi32>) -> (tensor<2x3xi32> {mhlo.layout_mode = "{0,1}"}) {
                    return %x : tensor<2x3xi32>
                  }"#;
    run_one(&client.compile(text).unwrap(), client.buffer(&[1, 2, 3, 4, 5, 6], [2, 3]).unwrap())
}

/// `[1, 2]`, with room for four.
fn dynamic(client: &Client) -> Buffer {
    let text = "func.func @main(%x: tensor<4xi32>) -> tensor<?xi32, #stablehlo.bounds<4>> {
                  %n = stablehlo.constant dense<2> : tensor<i32>
                  %y = stablehlo.set_dimension_size %x, %n, dim = 0
                    : (tensor<4xi32>, tensor<i32>) -> tensor<?xi32, #stablehlo.bounds<4>>
                  return %y : tensor<?xi32, #stablehlo.bounds<4>>
                }";
    run_one(&client.compile(text).unwrap(), client.buffer(&[1, 2, 3, 4], [4]).unwrap())
}

fn token(client: &Client) -> Buffer {
    let text = "func.func @main(%x: tensor<i32>) -> !stablehlo.token {
                  %token = stablehlo.after_all : !stablehlo.token
                  return %token : !stablehlo.token
                }";
    run_one(&client.compile(text).unwrap(), client.scalar(0).unwrap())
}

/// Aligned memory that is spoilt when it is dropped, so that a later read shows.
struct Owner {
    bytes: HostArray<u8>,
    original: Vec<u8>,
    report: mpsc::Sender<Dropped>,
}

#[derive(Debug)]
struct Dropped {
    thread: Option<String>,
    was_intact: bool,
}

struct Watch(mpsc::Receiver<Dropped>);

impl Owner {
    fn new<T: Element>(elements: &[T]) -> (Self, Watch) {
        // SAFETY: no element type has padding.
        let bytes = unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        let (report, watch) = mpsc::channel();
        (Self { bytes: HostArray::from_slice(bytes).unwrap(), original: bytes.into(), report }, Watch(watch))
    }

    fn start(&self) -> *const std::ffi::c_void {
        self.bytes.as_ptr().cast()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let was_intact = *self.bytes == *self.original;
        self.bytes.fill(0xff);
        std::hint::black_box(&self.bytes);
        drop(self.report.send(Dropped { thread: std::thread::current().name().map(Into::into), was_intact }));
    }
}

impl Watch {
    #[track_caller]
    fn assert_held(&self) {
        assert_eq!(self.0.try_recv().unwrap_err(), mpsc::TryRecvError::Empty);
    }

    #[track_caller]
    fn assert_dropped_here(self) {
        assert_eq!(self.0.try_recv().unwrap().thread.as_deref(), std::thread::current().name());
    }

    #[track_caller]
    fn assert_dropped_by_the_library(self) {
        assert_eq!(self.wait().as_deref(), Some("pjrt-callback"));
    }

    /// Gives the name of the thread that dropped it. The limit only turns a hang into a failure.
    #[track_caller]
    fn wait(self) -> Option<String> {
        let dropped = self.0.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
        assert!(dropped.was_intact);
        dropped.thread
    }
}
