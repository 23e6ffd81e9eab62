//! Finds the copy of this library that leads, with no file, socket or variable.
//!
//! Each copy has an ELF note that gives the place of a pointer. That is null until the copy has been used, and then
//! leads to the leader's state.

use std::sync::atomic::{AtomicPtr, Ordering};

use super::Shared;

static POINTER: AtomicPtr<Shared> = AtomicPtr::new(std::ptr::null_mut());

// The note's owner is `pjrt-safe`, its type is the format, 1, and its contents are the pointer's distance from them.
#[cfg(target_os = "linux")]
std::arch::global_asm!(
    ".hidden {pointer}",
    ".pushsection .note.pjrt-safe, \"a\", %note",
    ".balign 4",
    ".long 10, 4, 1",
    ".asciz \"pjrt-safe\"",
    ".balign 4",
    ".long {pointer} - .",
    ".popsection",
    pointer = sym POINTER,
);

/// This is not inlined, so that no other library refers to the pointer.
#[inline(never)]
pub(super) fn known() -> Option<&'static Shared> {
    // SAFETY: it is null or a static of a copy that stays mapped.
    unsafe { POINTER.load(Ordering::Acquire).as_ref() }
}

/// Returns the leader's state, which is `own` if no copy has been used. `join` runs once, while no other copy's does.
#[inline(never)]
pub(super) fn elect(own: &'static Shared, join: impl FnOnce(&'static Shared)) -> &'static Shared {
    system::stay_mapped();
    system::alone(|| {
        known().unwrap_or_else(|| {
            let shared = system::leader_of_others().unwrap_or(own);
            join(shared);
            POINTER.store(std::ptr::from_ref(shared).cast_mut(), Ordering::Release);
            shared
        })
    })
}

#[cfg(target_os = "linux")]
mod system {
    use std::sync::atomic::{AtomicPtr, Ordering};

    use crate::process::Shared;
    use crate::process::image::Image;

    /// Plugins and other copies keep pointers into this one, so `dlclose` must leave it.
    pub fn stay_mapped() {
        if let Some(name) =
            Image::holding(stay_mapped as _).map(|own| own.name).filter(|name| !name.is_empty())
        {
            // SAFETY: the library is loaded already, so no code runs.
            unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
        }
    }

    /// The dynamic linker holds a lock while it lists its libraries, and that is the one lock which all copies know.
    pub fn alone<T>(work: impl FnOnce() -> T) -> T {
        let mut work = Some(work);
        Image::find_map(|_| work.take().map(|work| work())).expect("a process has a program")
    }

    pub fn leader_of_others() -> Option<&'static Shared> {
        Image::find_map(|image| {
            image.notes(b"pjrt-safe", 1).find_map(|contents| {
                let distance = i32::from_ne_bytes(*contents.first_chunk()?);
                let pointer = contents.as_ptr().expose_provenance().wrapping_add_signed(distance as isize);
                // SAFETY: the note is a copy's, which is mapped while it is listed. Its pointer is as ours is.
                unsafe {
                    (*std::ptr::with_exposed_provenance::<AtomicPtr<Shared>>(pointer))
                        .load(Ordering::Acquire)
                        .as_ref()
                }
            })
        })
    }
}

/// Each copy leads itself.
#[cfg(not(target_os = "linux"))]
mod system {
    pub fn stay_mapped() {}

    pub fn alone<T>(work: impl FnOnce() -> T) -> T {
        static ALONE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _alone = ALONE.lock();
        work()
    }

    pub fn leader_of_others() -> Option<&'static crate::process::Shared> {
        None
    }
}
