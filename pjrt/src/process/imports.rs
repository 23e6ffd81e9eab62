//! Sends one library's calls of a C function to a function of ours. The host's own calls go where they did.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;

/// A function of the C library that plugins may be made to call through us. `F` is its type.
pub(crate) struct Import<F> {
    name: &'static CStr,
    replacement: F,
    /// What the first such plugin called before: the C library's function, or another copy's replacement.
    next: AtomicPtr<()>,
    /// An address in each library that has been redirected.
    redirected: Mutex<Vec<usize>>,
}

impl<F: Copy> Import<F> {
    /// # Safety
    ///
    /// `F` must be the type of the function, and `replacement` must keep its contract.
    pub const unsafe fn new(name: &'static CStr, replacement: F) -> Self {
        assert!(size_of::<F>() == size_of::<*mut ()>());
        Self {
            name,
            replacement,
            next: AtomicPtr::new(std::ptr::null_mut()),
            redirected: Mutex::new(Vec::new()),
        }
    }

    /// Redirects the plugin that holds `address`, and returns whether it imports the function.
    pub fn redirect_in(&self, address: *const c_void) -> bool {
        // The turn keeps another copy from changing the same page.
        super::turn::with_turn(|| {
            let mut redirected = self.redirected.lock();
            redirected.contains(&address.addr())
                || (self.redirect_once(address) && {
                    redirected.push(address.addr());
                    true
                })
        })
    }

    #[cfg(target_os = "linux")]
    fn redirect_once(&self, address: *const c_void) -> bool {
        // SAFETY: `F` is a function pointer.
        let replacement: *mut () = unsafe { std::mem::transmute_copy(&self.replacement) };
        let replace = |previous: *mut ()| {
            let _ = self.next.compare_exchange(
                std::ptr::null_mut(),
                previous,
                Ordering::SeqCst,
                Ordering::SeqCst,
            );
            replacement
        };
        /// The imports of the last plugin, by its first address. Finding them passes over tens of thousands of relocations.
        static LAST: Mutex<(usize, Vec<(&CStr, u64)>)> = Mutex::new((0, Vec::new()));
        let Some(image) = super::image::Image::holding(address) else { return false };
        let mut last = LAST.lock();
        if last.0 != image.start() {
            *last = (image.start(), image.imports().unwrap_or_default());
        }
        let slots = last.1.iter().filter(|(name, _)| *name == self.name);
        // SAFETY: `new`'s caller vouches for the replacement, and we have the turn.
        slots.filter(|slot| unsafe { image.redirect(**slot, replace) }).count() > 0
    }

    #[cfg(not(target_os = "linux"))]
    fn redirect_once(&self, _: *const c_void) -> bool {
        let _ = (self.name, self.replacement);
        false
    }

    /// Returns the function that the plugin meant to call.
    ///
    /// # Safety
    ///
    /// Only for the replacement, which nothing calls until there is one.
    pub unsafe fn next(&self) -> F {
        // SAFETY: the dynamic linker or another copy put a function of this type in the slot that we took.
        unsafe { std::mem::transmute_copy(&self.next.load(Ordering::SeqCst)) }
    }
}
