//! Catches the C++ exceptions that plugins let out of their C functions. One that reached Rust would abort the process.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod itanium;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod trampoline;

use std::fmt;

use crate::{Error, ErrorKind};

/// A C++ exception that has been caught and destroyed. It displays its text.
#[derive(Debug)]
pub struct Exception(Box<Thrown>);

#[derive(Debug)]
struct Thrown {
    /// What `what()` gave, or for a thrown string, the string.
    text: Option<String>,
    /// The mangled name of its type.
    type_name: String,
}

/// Calls a plugin's function. What it throws is an `Err`.
///
/// # Safety
///
/// As for calling `function` with `args`. `A` must be a pointer, and `T` a pointer or `()`.
#[inline(always)]
pub unsafe fn catching<A, T>(function: unsafe extern "C" fn(A) -> T, args: A) -> Result<T, Exception> {
    const { assert!(size_of::<A>() == size_of::<usize>() && size_of::<T>() <= size_of::<usize>()) };
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    // SAFETY: the caller's promise. Such an `A` goes in one register, and such a `T` comes back in one or in none.
    return unsafe {
        trampoline::call(function as *const (), std::mem::transmute_copy(&args))
            .map(|word| std::mem::transmute_copy(&word))
    };
    #[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
    // SAFETY: the caller's promise.
    Ok(unsafe { function(args) })
}

impl Exception {
    #[cold]
    pub(crate) fn into_error(self, function: &'static str) -> Error {
        let (kind, advice) = match &*self.0.type_name {
            "St9bad_alloc" => (ErrorKind::OutOfMemory, "Free some memory, or use smaller arrays."),
            _ => {
                (ErrorKind::Plugin, "If that does not say what to change, report it to the plugin's makers.")
            }
        };
        Error::new(kind, format!("{function} threw {self}"))
            .edit(|details| (details.function, details.is_thrown) = (Some(function.into()), true))
            .abridged()
            .advise(advice)
    }
}

impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.text.as_deref().map(str::trim_end).filter(|text| !text.is_empty()) {
            Some(text) => write!(f, "a C++ exception: {text}"),
            None => write!(f, "a C++ exception with no text, of the mangled type {}", self.0.type_name),
        }
    }
}
