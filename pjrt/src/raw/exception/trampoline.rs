//! A stack frame that stops C++ exceptions, made without a C++ compiler.
//!
//! The frame has a personality routine of its own. That never touches the unwinder's context, whose layout is
//! private to whichever unwinder the plugin was linked with. So the unwinder resumes the frame where it was, as if
//! the call had returned, and the caller learns of the exception from a variable.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Exception;
use super::itanium::{self, UnwindHeader};

/// How many threads have something in [`CAUGHT`]. In a shared library, a thread-local costs a call to read.
static THREADS_WITH_EXCEPTION: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static CAUGHT: Cell<Option<NonNull<UnwindHeader>>> = const { Cell::new(None) };
}

/// The unwind table refers to the routine through this, so that it needs no relocation in any kind of library. Its section
/// is named for the routine, or a linker would merge the tables of two copies of this crate.
macro_rules! with_personality {
    ($($instruction:literal),* $(,)?) => {
        std::arch::naked_asm!(
            ".pushsection .data.rel.ro.{personality}, \"aw\"",
            ".balign 8",
            "2: .quad {personality}",
            ".set .Lpjrt_personality, 2b",
            ".popsection",
            ".cfi_startproc",
            // Indirect, relative to the program counter, in four bytes.
            ".cfi_personality 0x9b, .Lpjrt_personality",
            $($instruction,)*
            ".cfi_endproc",
            personality = sym personality,
        )
    };
}

/// Returns `function(args)`, or an unspecified word if that threw.
#[cfg(target_arch = "x86_64")]
// SAFETY: it keeps the C convention, and its unwind table describes its frame. The unwinder arrives by an indirect jump.
#[unsafe(naked)]
unsafe extern "C" fn trampoline(args: *mut c_void, function: *const ()) -> *mut c_void {
    with_personality!(
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        "call rsi",
        "endbr64",
        "pop rbp",
        ".cfi_def_cfa_offset 8",
        "ret",
    )
}

/// Returns `function(args)`, or an unspecified word if that threw.
#[cfg(target_arch = "aarch64")]
// SAFETY: it keeps the C convention, and its unwind table describes its frame. The hints are `bti c` and `bti j`.
#[unsafe(naked)]
unsafe extern "C" fn trampoline(args: *mut c_void, function: *const ()) -> *mut c_void {
    with_personality!(
        "hint #34",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        "blr x1",
        "hint #36",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
    )
}

/// Claims each C++ exception. Another language's, and the unwinding of a cancelled thread, pass through.
extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    class: u64,
    exception: *mut UnwindHeader,
    _context: *mut c_void,
) -> c_int {
    const SEARCH_PHASE: c_int = 1;
    const FORCE_UNWIND: c_int = 8;
    const HANDLER_FOUND: c_int = 6;
    const INSTALL_CONTEXT: c_int = 7;
    const CONTINUE_UNWIND: c_int = 8;
    if actions & FORCE_UNWIND != 0 || !itanium::is_cxx(class) {
        return CONTINUE_UNWIND;
    }
    if actions & SEARCH_PHASE != 0 {
        return HANDLER_FOUND;
    }
    CAUGHT.set(NonNull::new(exception));
    THREADS_WITH_EXCEPTION.fetch_add(1, Relaxed);
    INSTALL_CONTEXT
}

/// # Safety
///
/// `function` must be a C function that may be called with `args`.
#[inline(always)]
pub(super) unsafe fn call(function: *const (), args: *mut c_void) -> Result<*mut c_void, Exception> {
    // SAFETY: the caller's promise.
    let returned = unsafe { trampoline(args, function) };
    // A thread always sees its own part of the count.
    match THREADS_WITH_EXCEPTION.load(Relaxed) {
        0 => Ok(returned),
        _ => take_exception().map_or(Ok(returned), Err),
    }
}

#[cold]
#[inline(never)]
fn take_exception() -> Option<Exception> {
    let caught = CAUGHT.take()?;
    THREADS_WITH_EXCEPTION.fetch_sub(1, Relaxed);
    // SAFETY: the personality routine claimed it as C++'s, and nothing else has it.
    Some(unsafe { itanium::consume(caught) })
}
