//! Rust code that a program calls while it runs: custom calls, and transfers to and from the host.
//!
//! A handler is a function or closure. Its [parameters](Handler) take the call's operands and
//! results in order, and a `&`[`Call`] gives the attributes.
//!
//! ```
//! use pjrt::ffi::{self, Call};
//!
//! fn scale(x: &[f32], y: &mut [f32], call: &Call) -> ffi::Result {
//!     let factor: f32 = call.attribute("factor")?;
//!     y.iter_mut().zip(x).for_each(|(y, x)| *y = factor * x);
//!     Ok(())
//! }
//!
//! let client = pjrt::Client::cpu()?;
//! client.plugin().register_handler("scale", scale)?;
//! let triple = client.compile(
//!     "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
//!        %y = stablehlo.custom_call @scale(%x) {api_version = 4 : i32, backend_config = {factor = 3.0 : f32}}
//!          : (tensor<2xf32>) -> tensor<2xf32>
//!        return %y : tensor<2xf32> }",
//! )?;
//! let x = client.buffer(&[1.0_f32, 2.0], [2])?;
//! assert_eq!(triple.run([&x])?[0].to_vec::<f32>()?, [3.0, 6.0]);
//! # Ok::<(), pjrt::Error>(())
//! ```
//!
//! A mismatch, an error or a panic fails the run. Inside a handler, a call that would wait for the
//! plugin, or start a run, fails with [`ErrorKind::Busy`].
//! [`RunOptions`](crate::RunOptions) carry data for handlers, and the callbacks for transfers.

mod arrays;
mod attributes;
mod call;
mod entry;
mod handler;
pub(crate) mod recovery;
pub(crate) mod registry;
pub(crate) mod run;
mod transfers;
mod xla;

pub use arrays::{InPlace, Input, Output};
pub use attributes::{Attribute, Dictionary};
pub use call::Call;
pub use handler::Handler;
pub(crate) use transfers::CallbackLists;
pub use transfers::{RecvStream, SendChunk};

use crate::raw::callback;
use crate::{Code, Error, ErrorKind};

/// The result of a handler or a callback. `?` takes any error, and `Err("text".into())` makes one.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs a user's code for the plugin. A failure has a code, and starts with `what`.
fn guard(what: &str, body: impl FnOnce() -> Result) -> crate::Result<()> {
    // Printing and dropping the error are the user's code too.
    let adopt = |error: Box<dyn std::error::Error + Send + Sync>| {
        let error = match error.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(theirs) => Error::new(ErrorKind::Plugin, theirs.to_string()),
        };
        error.context(format_args!("{what} failed"))
    };
    callback::guard(what, || body().map_err(adopt)).map_err(|error| {
        let code = code_of(&error);
        error.edit(|details| details.code = Some(code))
    })
}

fn code_of(error: &Error) -> Code {
    // XLA's conversion has no case for a code that it does not know.
    let known = error.code().map(Code::known);
    known.unwrap_or(match error.kind() {
        ErrorKind::InvalidArgument => Code::INVALID_ARGUMENT,
        ErrorKind::NotFound => Code::NOT_FOUND,
        ErrorKind::Unsupported => Code::UNIMPLEMENTED,
        ErrorKind::OutOfMemory => Code::RESOURCE_EXHAUSTED,
        ErrorKind::Busy => Code::FAILED_PRECONDITION,
        ErrorKind::Panicked | ErrorKind::Misbehaved => Code::INTERNAL,
        _ => Code::UNKNOWN,
    })
}

/// `fault` completes "the plugin passed …".
fn malformed(fault: &str) -> Error {
    Error::new(ErrorKind::Misbehaved, format!("the plugin passed {fault}"))
        .advise("This is a fault in the plugin: report it to its makers, or try another version.")
}

/// # Safety
///
/// The plugin passed `start` and `length` for a call that outlasts `'a`.
unsafe fn list<'a, T>(start: *const T, length: usize) -> crate::Result<&'a [T]> {
    // SAFETY: the caller's promise.
    unsafe { crate::raw::read::slice(start, length, isize::MAX as usize / size_of::<T>()) }.map_err(malformed)
}

/// # Safety
///
/// As for [`list`].
unsafe fn item<'a, T>(pointer: *const T) -> crate::Result<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { list(pointer, 1) }.map(|one| &one[0])
}
