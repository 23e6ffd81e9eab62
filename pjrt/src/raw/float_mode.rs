//! The processor's floating-point mode. XLA's threads flush subnormal numbers to zero, and so do the threads that they
//! start. Rust code assumes the normal mode, in which `a != b` means that `a - b != 0`.

/// Keeps this thread in the normal mode until it is dropped.
pub(crate) struct NormalMode(Option<register::Mode>);

impl NormalMode {
    #[inline]
    pub fn enter() -> Self {
        let found = register::get();
        Self((found & register::CONTROL != register::NORMAL).then(|| {
            // SAFETY: this is the mode that Rust assumes.
            unsafe { register::set(register::NORMAL) };
            found
        }))
    }
}

impl Drop for NormalMode {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the plugin that called us had this mode, and we do no arithmetic on the way back to it.
        self.0.inspect(|mode| unsafe { register::set(*mode) });
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    /// MXCSR.
    pub type Mode = u32;
    /// All but the flags of past exceptions.
    pub const CONTROL: Mode = 0xffc0;
    /// Exceptions are masked, results are rounded to the nearest, and nothing is flushed.
    pub const NORMAL: Mode = 0x1f80;

    #[inline]
    pub fn get() -> Mode {
        let mut mode = 0;
        // SAFETY: it writes four bytes to `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
        mode
    }

    #[inline]
    pub unsafe fn set(mode: Mode) {
        // SAFETY: it reads four bytes from `mode`, which the caller vouches for.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    /// FPCR.
    pub type Mode = u64;
    pub const CONTROL: Mode = !0;
    pub const NORMAL: Mode = 0;

    #[inline]
    pub fn get() -> Mode {
        let mode;
        // SAFETY: any thread may read this register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode
    }

    #[inline]
    pub unsafe fn set(mode: Mode) {
        // SAFETY: the caller vouches for the mode.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack, preserves_flags)) };
    }
}

/// XLA changes the mode on no other 64-bit processor.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Mode = u8;
    pub const CONTROL: Mode = 0;
    pub const NORMAL: Mode = 0;

    pub fn get() -> Mode {
        NORMAL
    }

    pub unsafe fn set(_: Mode) {}
}
