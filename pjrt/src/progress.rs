//! Reports what the process is doing, so that a supervisor can say what a crash interrupted.

use std::fmt;
use std::sync::OnceLock;

static OBSERVER: OnceLock<fn(Phase<'_>)> = OnceLock::new();

/// A step of the work. It displays as the end of "the plugin crashed while …".
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "`Display` describes each")]
pub enum Phase<'a> {
    Starting,
    OpeningLibrary,
    Initializing,
    JoiningJob,
    FindingMissingNodes,
    LeavingJob,
    CreatingClient,
    ListingDevices,
    DestroyingClient,
    CreatingTopology,
    DestroyingTopology,
    Compiling,
    LoadingExecutable,
    Running,
    /// A direct call of the C function of this name.
    Calling(&'a str),
    /// A step of the program's own, in these words.
    Other(&'a str),
}

impl Phase<'_> {
    /// Tells the supervising parent, if there is one, that this phase has begun.
    pub fn begin(self) {
        if let Some(observer) = OBSERVER.get() {
            observer(self);
        }
    }
}

/// Sets the one observer of the process.
pub(crate) fn observe(observer: fn(Phase<'_>)) {
    OBSERVER.get_or_init(|| observer);
}

impl fmt::Display for Phase<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::OpeningLibrary => "opening the library",
            Self::Initializing => "initialising the plugin",
            Self::JoiningJob => "joining the job",
            Self::FindingMissingNodes => "finding out who is missing",
            Self::LeavingJob => "leaving the job",
            Self::CreatingClient => "creating a client",
            Self::ListingDevices => "listing devices",
            Self::DestroyingClient => "destroying the client",
            Self::CreatingTopology => "creating a topology",
            Self::DestroyingTopology => "destroying the topology",
            Self::Compiling => "compiling the program",
            Self::LoadingExecutable => "loading the executable",
            Self::Running => "running the program",
            Self::Calling(function) => return write!(f, "calling {function}"),
            Self::Other(words) => words,
        })
    }
}
