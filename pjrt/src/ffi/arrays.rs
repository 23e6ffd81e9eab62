//! A call's operands and results, and the rules for lending them as slices.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::slice::from_raw_parts;

use pjrt_sys::{XLA_FFI_Buffer, XLA_FFI_CallFrame, XLA_FFI_DataType, XLA_FFI_RetType};
use smallvec::SmallVec;

use super::{item, list, malformed};
use crate::shape::Dims;
use crate::{ElementType, Error, ErrorKind, Result, Shape};

/// An operand of a custom call. It dereferences to its elements.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a, T> {
    pub(super) elements: &'a [T],
    pub(super) array: &'a Described,
}

/// A result of a custom call, which starts as zeros. It dereferences to its elements.
#[derive(Debug)]
pub struct Output<'a, T> {
    pub(super) elements: &'a mut [T],
    pub(super) array: &'a Described,
}

/// A result of a custom call, which starts as one of the operands. It dereferences to its elements.
///
/// Nothing is copied if the call's `output_operand_aliases` tie the two together.
#[derive(Debug)]
pub struct InPlace<'a, T> {
    pub(super) elements: &'a mut [T],
    pub(super) array: &'a Described,
}

macro_rules! lent_arrays {
    ($($name:ident $($deref_mut:ident)?,)*) => {$(
        impl<T> $name<'_, T> {
            /// Returns the array's element type and dimensions.
            ///
            /// The elements are row-major, unless the call [gives a layout](super::Call::input_layout).
            pub fn shape(&self) -> &Shape {
                &self.array.shape
            }

            /// Returns the array's dimensions, or an error unless there are `RANK` of them: `let [rows,
            /// columns] = x.dims()?`.
            pub fn dims<const RANK: usize>(&self) -> Result<[usize; RANK]> {
                self.shape().dims().try_into().map_err(|_| self.array.mismatch(&format!("rank {RANK}")))
            }
        }

        impl<T> Deref for $name<'_, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                self.elements
            }
        }

        $(impl<T> DerefMut for $name<'_, T> {
            fn $deref_mut(&mut self) -> &mut [T] {
                self.elements
            }
        })?
    )*};
}

lent_arrays! {
    Input,
    Output deref_mut,
    InPlace deref_mut,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Operand,
    Result,
}

/// The part of an array that other threads may see.
#[derive(Debug)]
pub(super) struct Described {
    role: Role,
    index: usize,
    pub shape: Shape,
}

pub(super) fn name(role: Role, index: usize) -> String {
    format!("{} {index}", if role == Role::Operand { "operand" } else { "result" })
}

impl Described {
    fn name(&self) -> String {
        name(self.role, self.index)
    }

    pub fn mismatch(&self, wanted: &str) -> Error {
        Error::invalid(format!("{} is {}, and the handler takes {wanted}", self.name(), self.shape))
            .advise("Make the handler's parameters match the program's call.")
    }
}

pub(super) struct Array {
    pub described: Described,
    pub start: *mut u8,
    /// A slice of it has been made, which may last until the handler returns.
    lent: Cell<bool>,
}

pub(super) type Arrays = SmallVec<[Array; 4]>;

/// Reads a frame's list of buffers, without its tokens.
///
/// # Safety
///
/// `buffers` must point to `XLA_FFI_Buffer`s.
pub(super) unsafe fn read(buffers: &[*mut c_void], role: Role) -> Result<Arrays> {
    let mut arrays = Arrays::new();
    for buffer in buffers {
        // SAFETY: the caller's promise.
        let buffer = unsafe { item(buffer.cast::<XLA_FFI_Buffer>()) }?;
        if buffer.dtype == XLA_FFI_DataType::XLA_FFI_DataType_TOKEN {
            continue;
        }
        let index = arrays.len();
        let element_type = ElementType::from_xla(buffer.dtype.0 as i32).ok_or_else(|| {
            let message =
                format!("{} has XLA's element type {}, which is unknown", name(role, index), buffer.dtype.0);
            Error::new(ErrorKind::Unsupported, message).advise("Update this program.")
        })?;
        // SAFETY: the buffer owns its dimensions.
        let dims = unsafe { list(buffer.dims, buffer.rank as usize) }?;
        let shape = Shape::new(element_type, dims.iter().map(|dim| *dim as usize).collect::<Dims>())?;
        arrays.push(Array {
            described: Described { role, index, shape },
            start: buffer.data.cast(),
            lent: false.into(),
        });
    }
    Ok(arrays)
}

impl Array {
    pub fn shape(&self) -> &Shape {
        &self.described.shape
    }

    /// Checks that the array is in host memory and in the form that [`lend`](Self::lend) and
    /// [`settle`](Self::settle) assume.
    pub fn check_for_host(&self) -> Result<()> {
        // Whether they are packed is in their layout, which a handler is not told.
        if self.shape().element_type().bits() < 8 {
            return Err(self
                .described
                .mismatch("only elements of whole bytes")
                .advise("Convert it in the program."));
        }
        if self.start.is_null() && self.shape().byte_count() > 0 {
            return Err(malformed("an array with no memory"));
        }
        Ok(())
    }

    fn overlaps(&self, other: &Self) -> bool {
        let end = |array: &Self| array.start.addr().saturating_add(array.shape().byte_count());
        self.start.addr().max(other.start.addr()) < end(self).min(end(other))
    }

    /// Returns a pointer to the array's elements, for a slice that is mutable if the array is a result.
    ///
    /// That is refused if it would break Rust's rules, given what has been lent of `all`.
    pub fn lend<'a>(
        &self,
        (wanted, alignment): (ElementType, usize),
        mut all: impl Iterator<Item = &'a Self>,
    ) -> Result<*mut u8> {
        let given = self.shape().element_type();
        if given != wanted && (given, wanted) != (ElementType::Pred, ElementType::U8) {
            return Err(self.described.mismatch(&wanted.to_string()));
        }
        let is_mutable = |array: &Self| array.described.role == Role::Result;
        let clashes = |other: &&Self| {
            other.lent.get() && (is_mutable(self) || is_mutable(other)) && self.overlaps(other)
        };
        if let Some(other) = all.find(clashes) {
            let (this, that) = (self.described.name(), other.described.name());
            return Err(match std::ptr::eq(self, other) {
                true => {
                    Error::invalid(format!("the handler took {this} twice")).advise("Take each result once.")
                }
                false => Error::invalid(format!("{this} shares its memory with {that}"))
                    .advise("Take an aliased operand and its result together, as one InPlace."),
            });
        }
        let start = if self.shape().byte_count() == 0 {
            std::ptr::without_provenance_mut(alignment)
        } else {
            self.start
        };
        if start.addr() % alignment != 0 {
            return Err(malformed("a misaligned array"));
        }
        self.lent.set(true);
        Ok(start)
    }

    /// Makes a result fit for the program, whatever the handler did with it.
    ///
    /// # Safety
    ///
    /// It must be a result in host memory that has passed [`check_for_host`](Self::check_for_host),
    /// and no slice of any array may remain.
    pub unsafe fn settle(&self, operands: &[Self]) {
        let bytes = self.shape().byte_count();
        let holds_an_operand =
            |operand: &Self| operand.start == self.start && operand.shape() == self.shape();
        if bytes == 0 {
        } else if !self.lent.get() && !operands.iter().any(holds_an_operand) {
            // SAFETY: the caller's promise.
            unsafe { self.start.write_bytes(0, bytes) };
        } else if self.shape().element_type() == ElementType::Pred {
            // SAFETY: the caller's promise, and lending or the operand has initialised it.
            let flags = unsafe { std::slice::from_raw_parts_mut(self.start, bytes) };
            // Compiled code takes each for 0 or 1.
            flags.iter_mut().for_each(|flag| *flag = (*flag != 0).into());
        }
    }
}

/// The results of a call whose handler has returned, as bytes.
#[derive(Default)]
pub(super) struct Results(Arrays);

/// A copy of each of a call's [`Results`].
pub(super) type Snapshot = Vec<Vec<MaybeUninit<u8>>>;

impl Results {
    /// Leaves out what cannot be read, and elements of under a byte, whose size in memory is unknown.
    ///
    /// # Safety
    ///
    /// The frame must outlive the result. Its arrays must be in host memory, and no slice of one may remain.
    pub unsafe fn of(frame: *const XLA_FFI_CallFrame) -> Self {
        // SAFETY: the frame has this field in every version, and owns its lists.
        let read_all = || unsafe {
            let (rets, is_buffer) =
                ((*frame).rets, |kind: &_| *kind == XLA_FFI_RetType::XLA_FFI_RetType_BUFFER);
            list(rets.types, rets.size as usize).ok().filter(|kinds| kinds.iter().all(is_buffer))?;
            read(list(rets.rets, rets.size as usize).ok()?, Role::Result).ok()
        };
        let mut arrays = read_all().unwrap_or_default();
        arrays.retain(|array| array.shape().element_type().bits() >= 8 && !array.start.is_null());
        Self(arrays)
    }

    pub fn snapshot(&self) -> Snapshot {
        // SAFETY: each is host memory of this size, which the slice does not take to be initialised.
        let bytes = |array: &Array| unsafe { from_raw_parts(array.start.cast(), array.shape().byte_count()) };
        self.0.iter().map(|array| bytes(array).to_vec()).collect()
    }

    /// Fills each from its counterpart in `contents`, or with zeros if that is missing or of another size.
    pub fn overwrite(&self, contents: &[Vec<MaybeUninit<u8>>]) {
        for (index, array) in self.0.iter().enumerate() {
            let size = array.shape().byte_count();
            match contents.get(index).filter(|bytes| bytes.len() == size) {
                // SAFETY: it is host memory of this size that nothing borrows, and the vector is our own.
                Some(bytes) => unsafe { array.start.copy_from_nonoverlapping(bytes.as_ptr().cast(), size) },
                // SAFETY: it is host memory of this size that nothing borrows.
                None => unsafe { array.start.write_bytes(0, size) },
            }
        }
    }
}
