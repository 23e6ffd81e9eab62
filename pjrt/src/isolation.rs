//! The limits under which a helper process compiles.

use std::path::PathBuf;
use std::time::Duration;

/// Limits for compiling in a helper process, where a crash or a hang of the compiler is an ordinary error.
///
/// The helper is this same program if its `main` starts with [`trial::hook`](crate::trial::hook), and otherwise the
/// `pjrt` command on the `PATH`; [`helper`](Self::helper) names another. Give this to
/// [`ClientBuilder::isolate_compiler`](crate::ClientBuilder::isolate_compiler) or
/// [`CompileOptions::isolate_compiler`](crate::CompileOptions::isolate_compiler). `PJRT_ISOLATE_COMPILER=1`
/// turns it on everywhere else, with the default limits.
///
/// It serves CPU clients of one host, and topologies. Any other compilation fails with
/// [`ErrorKind::Unsupported`](crate::ErrorKind::Unsupported), and is never done in this process instead.
///
/// ```no_run
/// use std::time::Duration;
///
/// fn main() -> pjrt::Result<()> {
///     pjrt::trial::hook();
///     let isolation = pjrt::Isolation::new().timeout(Duration::from_secs(30)).max_memory(4 << 30);
///     let client = pjrt::Plugin::load("cpu")?.client().isolate_compiler(isolation).build()?;
///     match client.compile(pjrt::Program::from_file("model.mlir")?) {
///         Err(error) if error.kind() == pjrt::ErrorKind::Crashed => eprintln!("{error}"),
///         other => println!("{:?}", other?),
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Isolation {
    pub(crate) timeout: Duration,
    pub(crate) max_memory: Option<u64>,
    pub(crate) helper: Option<PathBuf>,
}

impl Isolation {
    /// Returns the default limits: ten minutes, and as much memory as the machine has.
    pub fn new() -> Self {
        Self { timeout: Duration::from_secs(600), max_memory: None, helper: None }
    }

    /// Sets how long one compilation may take before it fails with
    /// [`ErrorKind::TimedOut`](crate::ErrorKind::TimedOut). Starting a helper does not count.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how many bytes of resident memory a helper may have of its own before its compilation fails with
    /// [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory). It is checked every 10 ms, and needs Linux.
    pub fn max_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// Sets the program that compiles, by its path or by its name on the `PATH`, in place of `PJRT_HELPER`.
    ///
    /// It is the `pjrt` command, or any program whose `main` starts with [`trial::hook`](crate::trial::hook). Unless it has
    /// this version of the library, compiling fails with [`ErrorKind::Incompatible`](crate::ErrorKind::Incompatible).
    pub fn helper(self, program: impl Into<PathBuf>) -> Self {
        Self { helper: Some(program.into()), ..self }
    }
}

impl Default for Isolation {
    fn default() -> Self {
        Self::new()
    }
}
