//! Which Rust type stands for which element type.

use std::fmt;

use super::ElementType;

pub(super) mod sealed {
    pub trait Sealed {}
}

/// A Rust type that arrays can hold. It is sealed.
// Unsafe code relies on each implementor having the size of its `TYPE`, no padding, and zero as a value.
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {
    /// The element type that it stands for.
    const TYPE: ElementType;
}

/// An [`Element`] of whole bytes for which any bits are a value, so that a device's memory can be
/// viewed as it. `bool` is not one: plugins return other bytes than 0 and 1.
pub trait Plain: Element {}

/// A complex number, laid out as C and the `num-complex` crate lay theirs out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Complex<T> {
    /// The real part.
    pub re: T,
    /// The imaginary part.
    pub im: T,
}

/// Writes `1+2i`, with any precision applied to both parts.
impl<T: fmt::Display> fmt::Display for Complex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part =
            |part: &T| f.precision().map_or_else(|| part.to_string(), |digits| format!("{part:.digits$}"));
        let (re, im) = (part(&self.re), part(&self.im));
        write!(f, "{re}{}{im}i", if im.starts_with('-') { "" } else { "+" })
    }
}

macro_rules! element {
    ($rust:ty => $variant:ident $(, $plain:ident)?) => {
        impl $crate::element::scalar::sealed::Sealed for $rust {}
        impl $crate::Element for $rust {
            const TYPE: $crate::ElementType = $crate::ElementType::$variant;
        }
        $(impl $crate::element::$plain for $rust {})?
        const _: () = assert!(size_of::<$rust>() == $crate::ElementType::$variant.bytes());
    };
}
pub(super) use element;

element!(bool => Pred);
element!(i8 => S8, Plain);
element!(i16 => S16, Plain);
element!(i32 => S32, Plain);
element!(i64 => S64, Plain);
element!(u8 => U8, Plain);
element!(u16 => U16, Plain);
element!(u32 => U32, Plain);
element!(u64 => U64, Plain);
element!(f32 => F32, Plain);
element!(f64 => F64, Plain);
element!(Complex<f32> => C64, Plain);
element!(Complex<f64> => C128, Plain);

element!(half::f16 => F16, Plain);
element!(half::bf16 => BF16, Plain);
#[cfg(feature = "num-complex-0_4")]
element!(num_complex::Complex<f32> => C64, Plain);
#[cfg(feature = "num-complex-0_4")]
element!(num_complex::Complex<f64> => C128, Plain);

#[inline]
pub(crate) fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no element type has padding, so every byte is initialised.
    unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}
