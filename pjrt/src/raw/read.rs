//! Reads what a plugin returned, by pointer and length only.
//!
//! Each method takes the call's argument struct, so that an error can name the function.

use std::ffi::c_char;

use pjrt_sys::Function;

use super::{Api, Handle};
use crate::Result;

/// A length past these is taken for garbage, such as -1 or a field that was never set.
pub(super) const MAX_TEXT_BYTES: usize = 64 << 20;
pub(crate) const MAX_ITEMS: usize = 1 << 22;
const MAX_BYTES: usize = 1 << 40;

/// # Safety
///
/// If the pointer and length pass the checks here, they must describe values that stay valid for `'a`.
pub(crate) unsafe fn slice<'a, T>(
    start: *const T,
    length: usize,
    limit: usize,
) -> Result<&'a [T], &'static str> {
    if length == 0 {
        Ok(&[])
    } else if start.is_null() {
        Err("a null pointer with a non-zero length")
    } else if !start.is_aligned() {
        Err("a misaligned array")
    } else if length > limit {
        Err("an impossible length")
    } else {
        // SAFETY: it is non-null, aligned and far below `isize::MAX`; the caller vouches for the rest.
        Ok(unsafe { std::slice::from_raw_parts(start, length) })
    }
}

impl Api {
    pub fn handle<F: Function, T>(&self, _: &F, pointer: *mut T) -> Result<Handle<T>> {
        Handle::new(pointer).ok_or_else(|| self.misbehaved(F::NAME, "a null handle"))
    }

    /// # Safety
    ///
    /// The plugin just returned `start` and `length`, and their owner outlives `'a`.
    pub unsafe fn array<'a, F: Function, T>(&self, _: &F, start: *const T, length: usize) -> Result<&'a [T]> {
        // SAFETY: the caller's promise.
        unsafe { slice(start, length, MAX_ITEMS) }.map_err(|fault| self.misbehaved(F::NAME, fault))
    }

    /// # Safety
    ///
    /// The plugin just returned `start` and `length`, and their owner is still alive.
    pub unsafe fn handles<F: Function, T>(
        &self,
        args: &F,
        start: *const *mut T,
        length: usize,
    ) -> Result<Vec<Handle<T>>> {
        // SAFETY: the caller's promise; the pointers are copied out before returning.
        let pointers = unsafe { self.array(args, start, length) }?;
        pointers.iter().map(|pointer| self.handle(args, *pointer)).collect()
    }

    /// # Safety
    ///
    /// The plugin just returned `start` and `length`, and their owner outlives `'a`.
    pub unsafe fn bytes<'a, F: Function>(
        &self,
        _: &F,
        start: *const c_char,
        length: usize,
    ) -> Result<&'a [u8]> {
        // SAFETY: the caller's promise.
        unsafe { slice(start.cast(), length, MAX_BYTES) }.map_err(|fault| self.misbehaved(F::NAME, fault))
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    ///
    /// # Safety
    ///
    /// The plugin just returned `start` and `length`, and their owner is still alive.
    pub unsafe fn text<F: Function>(&self, _: &F, start: *const c_char, length: usize) -> Result<String> {
        // SAFETY: the caller's promise; the bytes are copied out before returning.
        let bytes = unsafe { slice(start.cast(), length, MAX_TEXT_BYTES) };
        Ok(String::from_utf8_lossy(bytes.map_err(|fault| self.misbehaved(F::NAME, fault))?).into_owned())
    }
}

/// Reads what a call lent, and then runs the deleter that came with it.
///
/// # Safety
///
/// The plugin just returned `owner` and `deleter`. The pass must have been taken before that call,
/// since the deleter is the plugin's code too.
pub(crate) unsafe fn then_delete<T, O>(
    _: &super::gate::Pass,
    (owner, deleter): (O, Option<unsafe extern "C" fn(O)>),
    read: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let result = read();
    if let Some(delete) = deleter {
        // SAFETY: it is called once, with what it came with, after the last use of what that owns.
        drop(unsafe { super::exception::catching(delete, owner) });
    }
    result
}
