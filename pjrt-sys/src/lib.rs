//! Generated declarations of XLA's PJRT C API, its extensions and XLA FFI. For a safe client, see
//! the `pjrt-safe` package.
//!
//! The structs grow with the header, so they are `#[non_exhaustive]`, and `new` makes one that is
//! zeroed but for its `struct_size`. Enums are newtypes, since a plugin may be newer than we are.
//!
//! An older plugin's table is shorter than [`PJRT_Api`], so never make a `&PJRT_Api` from the
//! pointer that `GetPjrtApi` returns. Compare [`Function::OFFSET`] with its `struct_size` instead.
//!
//! ```
//! use pjrt_sys::{Function, PJRT_Client_Create_Args};
//!
//! let args = PJRT_Client_Create_Args::new();
//! assert_eq!(args.struct_size, pjrt_sys::PJRT_Client_Create_Args_STRUCT_SIZE);
//! assert_eq!(PJRT_Client_Create_Args::NAME, "PJRT_Client_Create");
//! ```

#![no_std]

#[cfg(not(target_pointer_width = "64"))]
compile_error!(
    "PJRT plugins exist only for 64-bit targets. To build for others too, depend on this crate under \
     [target.'cfg(target_pointer_width = \"64\")'.dependencies], and put the same cfg on the code that uses it"
);

mod sealed {
    pub trait Sealed {}
}

/// A struct that starts with its own size, and that later headers may lengthen.
pub trait Versioned: Copy + Default + sealed::Sealed {
    /// The header's `*_STRUCT_SIZE`. Unlike `size_of`, it leaves out trailing padding.
    const STRUCT_SIZE: usize;
}

/// Ties an argument struct to the one table slot that takes it.
pub trait Function: Versioned {
    /// The struct that holds the slot: [`PJRT_Api`] or an extension.
    type Table: Versioned;
    /// What the function returns: an error pointer, or nothing.
    type Output;
    /// The function's name in the header.
    const NAME: &'static str;
    /// The slot's offset in the table, in bytes.
    const OFFSET: usize;

    /// Reads the slot.
    fn slot(table: &Self::Table) -> Option<unsafe extern "C" fn(*mut Self) -> Self::Output>;
}

macro_rules! versioned {
    ($name:ident, $($size:ident).+, $value:expr) => {
        impl $name {
            /// Zeroed, but for its `struct_size`.
            #[inline]
            pub const fn new() -> Self {
                // SAFETY: the fields are numbers, raw pointers, newtype enums and optional
                // function pointers, and zero is a value of each.
                let mut new: Self = unsafe { core::mem::zeroed() };
                new.$($size).+ = $value;
                new
            }
        }
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                Self::new()
            }
        }
        impl crate::sealed::Sealed for $name {}
        impl crate::Versioned for $name {
            const STRUCT_SIZE: usize = $value;
        }
    };
}

macro_rules! function {
    ($name:literal, $table:ident, $slot:ident, $args:ident, $output:ty) => {
        impl crate::Function for $args {
            type Table = $table;
            type Output = $output;
            const NAME: &'static str = $name;
            const OFFSET: usize = core::mem::offset_of!($table, $slot);

            #[inline]
            fn slot(table: &$table) -> Option<unsafe extern "C" fn(*mut Self) -> $output> {
                table.$slot
            }
        }
    };
}

#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
mod generated {
    // C++ classes that the cross-host extension only points to.
    type xla_GlobalDeviceId = core::ffi::c_void;
    type xla_CrossHostTransferKey = core::ffi::c_void;

    include!("generated/c.rs");
    include!("generated/cxx.rs");
    include!("generated/functions.rs");
}

pub use generated::*;
