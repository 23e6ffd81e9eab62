//! Runs work of your own in a child process, so that a plugin's crash or hang becomes a value.
//!
//! A [`Trial`](crate::trial::Trial) does that for starting a plugin, and [`Isolation`](crate::Isolation) for
//! compiling. For other work, the child is this same program, which calls [`begin`] first in `main`. What passes
//! between the two is text, in a format of your choice.
//!
//! ```
//! use std::time::Duration;
//! use pjrt::supervise;
//!
//! fn main() -> pjrt::Result<()> {
//!     if let Some((parent, plugin)) = supervise::begin() {
//!         let count = pjrt::Client::new(&plugin).map(|client| client.devices().len());
//!         parent.finish(&count.map_or_else(|error| error.to_string(), |count| format!("{count} devices")));
//!     }
//!     match supervise::run(&[], "cpu", Duration::from_secs(60), |_| {})? {
//!         Ok(reply) => assert_eq!(reply, "4 devices"),
//!         Err(crash) => panic!("{crash}"),
//!     }
//!     Ok(())
//! }
//! ```

use std::ffi::OsString;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::isolate::helper_program::HelperProgram;
use crate::isolate::supervisor::{Child, ChildMessage};
use crate::isolate::{Role, child, wire};
use crate::process::library::is_in_program;
pub use crate::progress::Phase;
use crate::trial::Crash;
use crate::{Error, PluginSource, Result};

/// Whether a child of this program would stop at [`begin`].
static MAY_SUPERVISE: AtomicBool = AtomicBool::new(false);

struct Work;

impl Role for Work {
    const NAME: &str = "work";
    type Request = String;
    type Message = String;
    type Reply = String;
}

/// What a child reports while it runs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Report<'a> {
    /// What it gave to [`Parent::send`].
    Message(&'a str),
    /// A line of its standard output or error.
    Log(&'a str),
}

/// Runs this program again as a child, gives it a request, and blocks until it has replied or crashed.
///
/// The child gets `arguments` after one of the library's own. It is killed if it sends no message and begins no
/// [`Phase`] for `patience`.
///
/// # Errors
///
/// The outer error means that there was no child. It is [`InvalidArgument`](crate::ErrorKind::InvalidArgument) in a
/// program that has not called [`begin`], in a shared library, and in a child, since each would start copies without end.
pub fn run(
    arguments: &[OsString],
    request: &str,
    patience: Duration,
    mut on_report: impl FnMut(Report<'_>),
) -> Result<Result<String, Crash>> {
    if !MAY_SUPERVISE.load(Ordering::Relaxed) {
        return Err(Error::invalid("this process cannot supervise a child")
            .advise("Call pjrt::supervise::begin first in the program's main, and end each child with Parent::finish."));
    }
    let child = Child::<Work>::spawn_helper(&HelperProgram::This, |command| _ = command.args(arguments))?;
    child.run(&request.into(), patience, &mut |news| match news {
        ChildMessage::Message(message) => on_report(Report::Message(&message)),
        ChildMessage::Log(line) => on_report(Report::Log(line)),
    })
}

/// Returns the parent and its request, if [`run`] started this process. Call it first in `main`.
///
/// A child has no standard input, and dies with its parent. One that ends without [`Parent::finish`] has crashed.
#[track_caller]
pub fn begin() -> Option<(Parent, String)> {
    // The location is a constant in the caller's own file. A program that loaded a shared library would not make the call again.
    let is_hooked = is_in_program(std::ptr::from_ref(Location::caller()).cast());
    MAY_SUPERVISE.store(is_hooked && !child::has_marker::<Work>(), Ordering::Relaxed);
    child::begin::<Work>().map(|request| (Parent(()), request))
}

/// A child's way to speak to the process that supervises it.
#[derive(Clone, Copy, Debug)]
pub struct Parent(());

impl Parent {
    /// Sends a message. Like a phase, it shows that the child is not hanging.
    pub fn send(self, message: &str) {
        child::send::<Work>(&message.into());
    }

    /// Begins a phase that later ones do not replace, for a loop over many of the library's own.
    pub fn fix_phase(self, phase: Phase<'_>) {
        child::fix_phase(phase);
    }

    /// Sends the reply and ends this process at once, with no destructors or exit handlers.
    pub fn finish(self, reply: &str) -> ! {
        child::finish::<Work>(&reply.into())
    }
}

/// Returns a plugin's source and its settings as text for a request, so that the child does not search again.
pub fn encode_source(source: &PluginSource) -> String {
    serde_json::json!(wire::Source::from(source)).to_string()
}

/// Reads what [`encode_source`] returned.
///
/// # Safety
///
/// The text must be that function's, since a source vouches for the library at its path.
pub unsafe fn decode_source(text: &str) -> Result<PluginSource> {
    let source: wire::Source = serde_json::from_str(text).map_err(|cause| {
        Error::invalid(format!("the text is not a plugin's source: {cause}"))
            .advise("Give what encode_source returned in this same program.")
            .with_source(cause)
    })?;
    // SAFETY: the caller's promise.
    Ok(unsafe { source.into_source() })
}
