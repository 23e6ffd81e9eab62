//! The one error type.

use std::backtrace::Backtrace;
use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pjrt_sys::PJRT_Error_Code;

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Set in a forked child. Capturing a backtrace takes locks, which a thread that no longer runs may hold.
pub(crate) static OTHER_THREADS_ARE_GONE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The kind of error that this thread's caller is about to discard.
    static EXPECTED: Cell<Option<ErrorKind>> = const { Cell::new(None) };
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The category of an [`Error`], for a program to act on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $name,)*
        }

        impl ErrorKind {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

kinds! {
    /// No such plugin, file, device or key.
    NotFound,
    /// An argument, option, variable or configuration file was refused.
    InvalidArgument,
    /// The file is not a library that this machine can load as a plugin.
    BadLibrary,
    /// The plugin's API version or function table cannot be used.
    Incompatible,
    /// The plugin lacks this function, or is too old for it.
    Unsupported,
    /// Another process holds the hardware, or the call would have to wait for its own caller.
    Busy,
    /// The plugin works, but its hardware is not on this machine.
    NoDevices,
    /// The plugin reported some other failure; see [`Error::code`].
    Plugin,
    /// The plugin broke the rules of the API, for example by returning a null handle.
    Misbehaved,
    /// This process was forked from one that had loaded a plugin, or opened the store.
    Forked,
    /// This process is exiting.
    Exiting,
    /// A plugin could not be fetched, verified or unpacked.
    Install,
    /// A key was written twice, or a handler registered twice.
    AlreadyExists,
    /// A key or a node did not come in time, or an [isolated](crate::Isolation) compiler did not finish.
    TimedOut,
    /// A store's server did not answer in time.
    Unreachable,
    /// A store failed in some other way, as by refusing a password.
    Store,
    /// Code that the plugin called back panicked.
    Panicked,
    /// A saved executable or topology fails its checksum, or a file of weights is cut short or malformed.
    Damaged,
    /// The host or a device is out of memory, or the process out of memory mappings. If the plugin found that, the
    /// [code](Error::code) is [`Code::RESOURCE_EXHAUSTED`].
    OutOfMemory,
    /// The operating system refused something.
    Io,
    /// An [isolated](crate::Isolation) compiler crashed. This process is unharmed.
    Crashed,
    /// A node that the call was waiting for has died or left; see [`Job::failure`](crate::Job::failure).
    NodeFailed,
}

/// Writes the variant's name, such as `NotFound`.
impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

/// A PJRT status code. These are the canonical gRPC and Abseil codes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Code(pub(crate) u32);

macro_rules! codes {
    ($($name:ident = $c_name:ident,)*) => {
        impl Code {
            $(
                #[doc = concat!("`", stringify!($c_name), "`")]
                pub const $name: Self = Self(PJRT_Error_Code::$c_name.0);
            )*
        }

        impl fmt::Display for Code {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => f.write_str(stringify!($name)),)*
                    Self(other) => write!(f, "code {other}"),
                }
            }
        }
    };
}

codes! {
    CANCELLED = PJRT_Error_Code_CANCELLED,
    UNKNOWN = PJRT_Error_Code_UNKNOWN,
    INVALID_ARGUMENT = PJRT_Error_Code_INVALID_ARGUMENT,
    DEADLINE_EXCEEDED = PJRT_Error_Code_DEADLINE_EXCEEDED,
    NOT_FOUND = PJRT_Error_Code_NOT_FOUND,
    ALREADY_EXISTS = PJRT_Error_Code_ALREADY_EXISTS,
    PERMISSION_DENIED = PJRT_Error_Code_PERMISSION_DENIED,
    RESOURCE_EXHAUSTED = PJRT_Error_Code_RESOURCE_EXHAUSTED,
    FAILED_PRECONDITION = PJRT_Error_Code_FAILED_PRECONDITION,
    ABORTED = PJRT_Error_Code_ABORTED,
    OUT_OF_RANGE = PJRT_Error_Code_OUT_OF_RANGE,
    UNIMPLEMENTED = PJRT_Error_Code_UNIMPLEMENTED,
    INTERNAL = PJRT_Error_Code_INTERNAL,
    UNAVAILABLE = PJRT_Error_Code_UNAVAILABLE,
    DATA_LOSS = PJRT_Error_Code_DATA_LOSS,
    UNAUTHENTICATED = PJRT_Error_Code_UNAUTHENTICATED,
}

impl Code {
    /// Returns the code's number in the C API.
    pub fn number(self) -> u32 {
        self.0
    }

    /// Plugins abort on a code that they do not know, which one of another plugin's errors could have.
    pub(crate) fn known(self) -> Self {
        if (Self::CANCELLED.0..=Self::UNAUTHENTICATED.0).contains(&self.0) { self } else { Self::UNKNOWN }
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The error of any call in this crate. Its text says what happened, and then what to do about it.
///
/// `{:?}` prints the same text, so that returning one from `main` reads well. `{:#?}` adds the
/// fields and the backtrace.
///
/// ```
/// let error = pjrt::Client::cpu()?.buffer(&[1, 2, 3], [2, 2]).unwrap_err();
/// assert_eq!(error.kind(), pjrt::ErrorKind::InvalidArgument);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias("PJRT_Error_Destroy", "PJRT_Error_Message"))]
pub struct Error(Arc<Details>);

#[derive(Clone)]
pub(crate) struct Details {
    pub kind: ErrorKind,
    pub code: Option<Code>,
    pub function: Option<Cow<'static, str>>,
    pub plugin: Option<Arc<Path>>,
    pub message: String,
    /// Whether a long message is shown in part.
    pub is_abridged: bool,
    /// Whether the plugin threw it. Unlike a call that returns an error, that one may have kept what it was given.
    pub is_thrown: bool,
    pub advice: Option<String>,
    pub payloads: Vec<(String, Vec<u8>)>,
    backtrace: Arc<Backtrace>,
    source: Option<Source>,
}

/// The error that led to an [`Error`]. It is only ever read, so a panic cannot leave it half changed.
#[derive(Clone)]
struct Source(Arc<dyn std::error::Error + Send + Sync>);

impl std::panic::UnwindSafe for Source {}
impl std::panic::RefUnwindSafe for Source {}

impl Error {
    /// Returns the category of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the status code, if the plugin gave one.
    #[doc(alias = "PJRT_Error_GetCode")]
    pub fn code(&self) -> Option<Code> {
        self.0.code
    }

    /// Returns the C function that failed or is missing, such as `PJRT_Client_Create`.
    pub fn function(&self) -> Option<&str> {
        self.0.function.as_deref()
    }

    /// Returns the path of the plugin concerned.
    pub fn plugin(&self) -> Option<&Path> {
        self.0.plugin.as_deref()
    }

    /// Returns the message in full, without the advice. A compiler's can quote the whole program, so
    /// `Display` shows only its first and last lines.
    pub fn full_message(&self) -> &str {
        &self.0.message
    }

    /// Returns the next step for the user, which `Display` shows after the message.
    pub fn advice(&self) -> Option<&str> {
        self.0.advice.as_deref()
    }

    /// Returns the payloads that the plugin attached, each under the URL of its type. That needs API 0.99.
    #[doc(alias = "PJRT_Error_ForEachPayload")]
    pub fn payloads(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.payloads.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }

    /// Returns the backtrace of where the error was made.
    ///
    /// It is always captured, and symbols are looked up only if printed.
    pub fn backtrace(&self) -> &Backtrace {
        &self.0.backtrace
    }

    /// Makes an error, for a crate that builds on this one. The message gives the cause, with no full stop.
    ///
    /// ```
    /// let error = pjrt::Error::new(pjrt::ErrorKind::NotFound, "it has no weights").advise("Train it first.");
    /// assert_eq!(error.context("cannot load a.ckpt").to_string(), "cannot load a.ckpt: it has no weights\nTrain it first.");
    /// ```
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let others_gone = matches!(kind, ErrorKind::Exiting | ErrorKind::Forked)
            || OTHER_THREADS_ARE_GONE.load(Ordering::Relaxed);
        let is_expected = EXPECTED.get() == Some(kind);
        let backtrace =
            if others_gone || is_expected { Backtrace::disabled() } else { Backtrace::force_capture() };
        Self(Arc::new(Details {
            kind,
            code: None,
            function: None,
            plugin: None,
            message: message.into(),
            is_abridged: false,
            is_thrown: false,
            advice: None,
            payloads: Vec::new(),
            backtrace: Arc::new(backtrace),
            source: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// Makes the error for a file. `action` completes "cannot …", as in "read".
    pub fn io(action: &str, path: &Path, cause: std::io::Error) -> Self {
        let missing = cause.kind() == std::io::ErrorKind::NotFound;
        let kind = if missing { ErrorKind::NotFound } else { ErrorKind::Io };
        let advice = match cause.raw_os_error() {
            Some(libc::ENOSPC | libc::EDQUOT) => "Free some disk space.",
            Some(libc::EMFILE | libc::ENFILE) => "Close some files, or raise the limit with `ulimit -n`.",
            _ => "Check the path and its permissions.",
        };
        Self::new(kind, format!("cannot {action} {}: {cause}", path.display()))
            .advise(advice)
            .with_source(cause)
    }

    /// Sets what [`source`](std::error::Error::source) returns. The message is to say what went wrong without it.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.edit(|details| details.source = Some(Source(Arc::new(source))))
    }

    /// Returns the `errno` that led to this.
    pub(crate) fn os_error(&self) -> Option<i32> {
        self.0.source.as_ref()?.0.downcast_ref::<std::io::Error>()?.raw_os_error()
    }

    pub(crate) fn details(&self) -> &Details {
        &self.0
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Sets the next step, as one or more whole sentences. It replaces any earlier advice.
    #[must_use]
    pub fn advise(self, advice: impl Into<String>) -> Self {
        self.edit(|details| details.advice = Some(advice.into()))
    }

    /// Puts an explanation in front of the message, and changes the kind to match.
    #[must_use]
    pub fn explain(self, kind: ErrorKind, explanation: impl fmt::Display) -> Self {
        self.edit(|details| {
            details.kind = kind;
            details.message = format!("{explanation}: {}", details.message);
        })
    }

    /// Puts an explanation in front of the message, and keeps the kind.
    #[must_use]
    pub fn context(self, explanation: impl fmt::Display) -> Self {
        let kind = self.kind();
        self.explain(kind, explanation)
    }

    /// Returns the message as the plugin gave it, if all that we have added is the function and the code.
    pub(crate) fn original_message(&self) -> &str {
        let added = self
            .function()
            .zip(self.code())
            .map(|(function, code)| format!("{function} failed with {code}: "));
        added.and_then(|added| self.0.message.strip_prefix(&added)).unwrap_or(&self.0.message)
    }

    /// Marks it as a compiler's, whose message may be too long to show.
    pub(crate) fn abridged(self) -> Self {
        self.edit(|details| details.is_abridged = true)
    }

    pub(crate) fn about(self, plugin: impl Into<Arc<Path>>) -> Self {
        self.edit(|details| details.plugin = Some(plugin.into()))
    }
}

impl Error {
    /// A compiler gives the cause first, then quotes the program, and may end with a summary.
    fn shown_message(&self) -> Cow<'_, str> {
        const WHOLE_BYTES: usize = 4096;
        const FIRST_LINES: usize = 8;
        const LAST_LINES: usize = 2;
        const LINE_CHARS: usize = 360;
        let message = &self.0.message;
        if !self.0.is_abridged || message.len() <= WHOLE_BYTES {
            return message.into();
        }
        let mut lines = message.lines();
        let first: Vec<_> = lines.by_ref().take(FIRST_LINES).collect();
        let mut last: Vec<_> = lines.by_ref().rev().take(LAST_LINES).collect();
        last.extend(lines.next().map(|_| "…"));
        let mut shown = String::new();
        for line in first.into_iter().chain(last.into_iter().rev()) {
            let cut = line.char_indices().nth(LINE_CHARS).map(|(at, _)| at);
            shown.extend([&line[..cut.unwrap_or(line.len())], cut.map_or("\n", |_| " …\n")]);
        }
        let size = message.len();
        (shown + &format!("[{size} bytes in all: see Error::full_message, or give the command -v]")).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown_message())?;
        if let (Some(plugin), Some(_)) = (&self.0.plugin, &self.0.function) {
            write!(f, " (plugin {})", plugin.display())?;
        }
        self.0.advice.iter().try_for_each(|advice| write!(f, "\n{advice}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !f.alternate() {
            return fmt::Display::fmt(self, f);
        }
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("code", &self.0.code)
            .field("function", &self.0.function)
            .field("plugin", &self.0.plugin)
            .field("message", &self.shown_message())
            .field("advice", &self.0.advice)
            .field("backtrace", &self.0.backtrace)
            .finish()
    }
}

/// The source of a file's error is its [`std::io::Error`]. The message already has that text.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_ref().map(|source| &*source.0 as _)
    }
}

/// Turns a missing optional function into `None`.
#[inline]
pub(crate) fn optional<T>(call: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    none_if(ErrorKind::Unsupported, call)
}

/// Turns an error of one kind into `None`. That error captures no backtrace, which is most of its cost.
#[inline]
pub(crate) fn none_if<T>(expected: ErrorKind, call: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    struct Restore(Option<ErrorKind>);
    impl Drop for Restore {
        fn drop(&mut self) {
            EXPECTED.set(self.0);
        }
    }
    let _outer = Restore(EXPECTED.replace(Some(expected)));
    match call() {
        Err(error) if error.kind() == expected => Ok(None),
        other => other.map(Some),
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn near_miss<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase().replace(['-', ' '], "_");
    candidates
        .into_iter()
        // The distance takes time in both lengths, and is at least their difference.
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 12 && word.len() <= 1024)
        .map(|candidate| (strsim::osa_distance(&word, candidate), candidate))
        .filter(|(distance, candidate)| *distance <= (candidate.len() / 4).min(3))
        .min()
        .map(|(_, candidate)| candidate)
}

#[test]
fn only_a_discarded_error_has_no_backtrace() {
    let is_captured =
        |kind| Error::new(kind, "").backtrace().status() == std::backtrace::BacktraceStatus::Captured;
    let inside = optional(|| Ok([ErrorKind::Unsupported, ErrorKind::Plugin].map(is_captured)));
    assert_eq!((inside.unwrap(), is_captured(ErrorKind::Unsupported)), (Some([false, true]), true));
}
