//! Host memory that can be refused without an abort, and that the CPU plugin can use in place.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::copy::{copy, zero};
use super::download::contents;
use crate::element::bytes_of;
use crate::process::block::Block;
use crate::process::pool;
use crate::{Client, Element, Result};

/// The memory of one array: a block of its own, or the start of one from the pool. It need not be initialised.
pub(crate) struct Allocation {
    block: Block,
    length: usize,
    is_pooled: bool,
}

impl Allocation {
    pub fn new(length: usize, alignment: usize) -> Result<Self> {
        Ok(Self { block: Block::new(length, alignment)?, length, is_pooled: false })
    }

    pub fn for_plugin(length: usize) -> Result<Self> {
        Ok(Self { block: Block::for_plugin(length)?, length, is_pooled: false })
    }

    /// Returns memory that is to become a buffer of `client`. It may hold an earlier array's bytes.
    pub fn for_upload(client: &Client, length: usize) -> Result<Self> {
        if Self::is_pooled_for(client, length) { Self::pooled(length) } else { Self::for_plugin(length) }
    }

    fn pooled(length: usize) -> Result<Self> {
        pool::get(length)
            .map(|block| Self { block, length, is_pooled: true })
            .or_else(|_| Self::for_plugin(length))
    }

    pub fn is_pooled_for(client: &Client, length: usize) -> bool {
        length >= pool::MIN_BYTES && client.quirks().uploads_to_small_pages && client.fast_paths()
    }

    pub fn with_zeros(self) -> Self {
        // SAFETY: we own the allocation, and nothing else uses it meanwhile.
        zero(unsafe { contents(&self) });
        self
    }

    /// `bytes` must have its length.
    pub fn with_copy_of(self, bytes: &[u8]) -> Self {
        // SAFETY: we own the allocation, and nothing else uses it during the copy.
        copy(bytes, unsafe { contents(&self) });
        self
    }

    pub fn zeroed(length: usize) -> Result<Self> {
        Self::for_plugin(length).map(Self::with_zeros)
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        Ok(Self::for_plugin(bytes.len())?.with_copy_of(bytes))
    }

    pub fn start(&self) -> *mut u8 {
        self.block.start()
    }

    pub fn len(&self) -> usize {
        self.length
    }

    /// # Safety
    ///
    /// It must have been made by [`new`](Self::new) with `T`'s alignment, and be filled with values of `T`.
    #[inline]
    pub unsafe fn into_vec<T>(self) -> Vec<T> {
        let (start, length) = (self.start(), self.len() / size_of::<T>());
        std::mem::forget(self);
        // SAFETY: the caller's promise makes the layout that of a vector of this capacity.
        unsafe { Vec::from_raw_parts(start.cast(), length, length) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.is_pooled {
            pool::give_back(std::mem::replace(&mut self.block, Block::EMPTY));
        }
    }
}

/// A boxed slice that is aligned as [`Upload::zero_copy`](crate::Upload::zero_copy) needs.
pub struct HostArray<T> {
    memory: Allocation,
    element: PhantomData<T>,
}

impl<T: Element> HostArray<T> {
    /// Allocates an array of all zero bits. A length that cannot be allocated is an error.
    pub fn zeroed(length: usize) -> Result<Self> {
        Ok(Self { memory: Allocation::zeroed(length.saturating_mul(size_of::<T>()))?, element: PhantomData })
    }

    /// Copies a slice into a new aligned array.
    pub fn from_slice(elements: &[T]) -> Result<Self> {
        Ok(Self { memory: Allocation::copy_of(bytes_of(elements))?, element: PhantomData })
    }
}

#[cfg(feature = "safetensors")]
impl HostArray<u8> {
    /// Makes bytes that are soon dropped, in memory from the pool.
    ///
    /// # Safety
    ///
    /// If `write` succeeds, it must have written them all.
    pub(crate) unsafe fn written_by(
        length: usize,
        write: impl FnOnce(&mut [std::mem::MaybeUninit<u8>]) -> Result<()>,
    ) -> Result<Self> {
        let memory = if length < pool::MIN_BYTES {
            Allocation::for_plugin(length)
        } else {
            Allocation::pooled(length)
        }?;
        // SAFETY: the allocation is ours alone.
        write(unsafe { contents(&memory) }).map(|()| Self { memory, element: PhantomData })
    }
}

/// Panics if the memory cannot be allocated, where [`from_slice`](Self::from_slice) returns an error.
impl<T: Element> Clone for HostArray<T> {
    fn clone(&self) -> Self {
        Self::from_slice(self).unwrap_or_else(|error| panic!("{error}"))
    }
}

impl<T: Element> Deref for HostArray<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned past any element, and was filled with values of `T`.
        unsafe { std::slice::from_raw_parts(self.memory.start().cast(), self.memory.len() / size_of::<T>()) }
    }
}

impl<T: Element> DerefMut for HostArray<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe {
            std::slice::from_raw_parts_mut(self.memory.start().cast(), self.memory.len() / size_of::<T>())
        }
    }
}

impl<T: Element> AsRef<[T]> for HostArray<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Element + std::fmt::Debug> std::fmt::Debug for HostArray<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.deref().fmt(f)
    }
}
