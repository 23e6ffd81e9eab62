//! JAX's kernels, for any program that the command is given.

use anyhow::Result;
use pjrt::supervise::Phase;
use pjrt::{Client, CompileOptions, ErrorKind, Executable, Program};

use crate::cli::Selection;

/// For `--install`. `code` is a program, an export or a saved executable.
pub fn install_lapack_if_needed(selection: &Selection, code: &[u8]) -> Result<()> {
    const PREFIX: &str = "lapack_";
    let is_needed = || match Program::from(code).summary() {
        Ok(summary) => summary.custom_call_targets().iter().any(|target| target.starts_with(PREFIX)),
        Err(_) => code.windows(PREFIX.len()).any(|window| window == PREFIX.as_bytes()),
    };
    if selection.install && is_needed() && pjrt_jax::load_lapack().is_err() {
        Phase::Other("installing LAPACK").begin();
        pjrt_jax::lapack_installer()?.install()?;
    }
    Ok(())
}

pub fn compile(client: &Client, code: &[u8], options: &CompileOptions) -> pjrt::Result<Executable> {
    pjrt_jax::compile(client, code, options).map_err(explain)
}

/// # Safety
///
/// As for [`Client::load_executable`].
pub unsafe fn load(client: &Client, saved: &[u8]) -> pjrt::Result<Executable> {
    // A plugin that takes no handlers can still load a program that calls none.
    let _ = pjrt_jax::register_kernels(client);
    // SAFETY: the caller's promise.
    unsafe { client.load_executable(saved) }.map_err(explain)
}

/// The library's advice for a missing handler is for Rust programmers.
pub fn explain(error: pjrt::Error) -> pjrt::Error {
    let error =
        if error.kind() == ErrorKind::Unsupported { error } else { pjrt_jax::explain_missing_kernel(error) };
    if error.kind() == ErrorKind::Unsupported || !error.full_message().contains("No FFI handler registered") {
        return error;
    }
    error.advise(
        "This command has only JAX's own CPU kernels. Take that custom call out, or run the program in the application that has it.",
    )
}
