//! Runs this program again, or a helper, as a child process, and turns the child's death into a value.
//!
//! Trials, isolated compilation and `supervise` all use it. The child's standard input is a socket, which
//! carries a line of JSON for each [`Frame`]. Its standard output and error are left to the plugin.

pub(crate) mod child;
pub(crate) mod compiler;
mod crash;
pub(crate) mod fatal_log;
pub(crate) mod helper_program;
mod lines;
mod process;
mod stack;
pub(crate) mod supervisor;
pub(crate) mod wire;

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use crash::{Crash, Ending};
pub use stack::StackFrame;

/// What a parent and a helper must agree on. Raise the last number with any change to what passes between them.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 1)");

/// One kind of child, and what passes between it and its parent. Both have the same `VERSION`, so the types are
/// free to change with it.
pub trait Role {
    /// Tells it from the other kinds in its first argument.
    const NAME: &str;
    /// What the parent asks.
    type Request: Serialize + DeserializeOwned;
    /// What the child reports along the way.
    type Message: Serialize + DeserializeOwned;
    /// What ends a request.
    type Reply: Serialize + DeserializeOwned;
}

/// The first argument of a child. It is not a variable, which the child's children would inherit.
fn marker<R: Role>() -> String {
    format!("--pjrt-child-{}", R::NAME)
}

#[derive(Serialize, Deserialize)]
enum Frame<Message, Body> {
    /// The first frame to another program, which answers with its own. Its form never changes.
    Version(String),
    Phase(String, crash::Suspect),
    Message(Message),
    /// This many raw bytes and a line feed follow. They belong to the next body.
    Attachment(usize),
    /// A request or a reply.
    Body(Body),
}

impl<Message: Serialize, Body: Serialize> Frame<Message, Body> {
    /// Writes the frame after its attachments.
    fn write(&self, socket: &UnixStream, attachments: &[&[u8]]) -> io::Result<()> {
        for bytes in attachments {
            Self::Attachment(bytes.len()).write(socket, &[])?;
            Sender(socket).write_all(bytes)?;
            Sender(socket).write_all(b"\n")?;
        }
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        Sender(socket).write_all(&line)
    }
}

/// Writes to a socket without raising `SIGPIPE` if its peer has died, which std does only from Rust 1.90.
struct Sender<'a>(&'a UnixStream);

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: the socket is open, and the bytes are readable for their length.
        let sent =
            unsafe { libc::send(self.0.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
