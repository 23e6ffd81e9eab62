//! Why a program is refused.

use std::fmt;

/// A reason not to give a program to a compiler. Its text has the operation, its place and the remedy.
#[derive(Clone, Debug)]
pub struct Fault {
    kind: FaultKind,
    message: String,
    advice: String,
}

/// The category of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// The program is wrong.
    Invalid,
    /// The program is valid, and asks for what the compiler lacks.
    Unsupported,
    /// The program needs a newer version of StableHLO.
    TooNew,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { kind, message: message.into(), advice: advice.into() }
    }

    /// Returns the category of the fault.
    pub fn kind(&self) -> FaultKind {
        self.kind
    }

    /// Returns the cause, with no full stop.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns the remedy, as whole sentences.
    pub fn advice(&self) -> &str {
        &self.advice
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.message, self.advice)
    }
}

impl std::error::Error for Fault {}
