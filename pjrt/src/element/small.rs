//! The element types that Rust lacks. They hold and convert values, and do no arithmetic.

use std::cmp::Ordering;
use std::fmt;
use std::num::ParseFloatError;
use std::str::FromStr;

use super::ElementType;
use super::minifloat::{Format, Specials};
use super::scalar::element;
use crate::Error;

macro_rules! float {
    ($(#[$doc:meta])* $name:ident(u8), $exponent:literal, $fraction:literal, $bias:literal, $specials:ident $(, $plain:ident)?) => {
        impl $name {
            const FORMAT: Format =
                Format { exponent_bits: $exponent, fraction_bits: $fraction, bias: $bias, specials: Specials::$specials };
        }
        float!($(#[$doc])* $name(u8), |value| Self::FORMAT.encode(value) as u8, |bits| Self::FORMAT.decode(bits.into()) $(, $plain)?);
    };
    ($(#[$doc:meta])* $name:ident(half::$half:ident)) => {
        float!($(#[$doc])* $name(u16), |value| half::$half::from_f32(value).to_bits(), |bits| half::$half::from_bits(bits).to_f32(), Plain);
    };
    ($(#[$doc:meta])* $name:ident($bits:ty), |$value:ident| $encoded:expr, |$pattern:ident| $decoded:expr $(, $plain:ident)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name($bits);

        impl $name {
            /// Returns the value with these bits. Any above the type's width are dropped.
            pub const fn from_bits(bits: $bits) -> Self {
                Self(bits & (<$bits>::MAX >> (<$bits>::BITS as usize - ElementType::$name.bits())))
            }

            /// Returns the value's bit pattern.
            pub const fn to_bits(self) -> $bits {
                self.0
            }

            /// Rounds an `f32` to the nearest value of this type, with ties to even.
            ///
            /// One that is too large becomes infinity if the type has it, or else NaN if it has that, or else
            /// the largest value.
            #[inline]
            pub fn from_f32($value: f32) -> Self {
                Self($encoded)
            }

            /// Converts the value to `f32`, exactly.
            #[inline]
            pub fn to_f32(self) -> f32 {
                let $pattern = self.0;
                $decoded
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        /// Parses an `f32`, and rounds it as [`from_f32`](Self::from_f32) does.
        impl FromStr for $name {
            type Err = ParseFloatError;

            fn from_str(text: &str) -> Result<Self, ParseFloatError> {
                text.parse().map(Self::from_f32)
            }
        }

        printed_as!($name, to_f32);
        element!($name => $name $(, $plain)?);
    };
}

macro_rules! integer {
    ($(#[$doc:meta])* $name:ident($whole:ty) => $variant:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            const SPARE_BITS: usize = 8 - ElementType::$variant.bits();

            /// Converts an integer to this type, or returns `None` if it is out of range.
            pub const fn new(value: $whole) -> Option<Self> {
                let narrow = Self(value as u8 & (u8::MAX >> Self::SPARE_BITS));
                if narrow.get() == value { Some(narrow) } else { None }
            }

            /// Returns the value as a Rust integer.
            pub const fn get(self) -> $whole {
                ((self.0 as $whole) << Self::SPARE_BITS) >> Self::SPARE_BITS
            }
        }

        impl Ord for $name {
            fn cmp(&self, other: &Self) -> Ordering {
                self.get().cmp(&other.get())
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                text.parse().ok().and_then(Self::new).ok_or_else(|| {
                    Error::invalid(format!("{text:.200?} is not a value of {}", ElementType::$variant))
                        .advise("Give a whole number in the type's range.")
                })
            }
        }

        printed_as!($name, get);
        element!($name => $variant);
    };
}

macro_rules! printed_as {
    ($name:ident, $value:ident) => {
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.$value(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.$value(), f)
            }
        }
    };
}

float! {
    /// IEEE 754 half precision.
    F16(half::f16)
}
float! {
    /// bfloat16: the upper half of an `f32`.
    BF16(half::bf16)
}
float! {
    /// An 8-bit float with 3 bits of exponent, up to 15.5.
    F8E3M4(u8), 3, 4, 3, Ieee, Plain
}
float! {
    /// An 8-bit float with 4 bits of exponent, up to 240.
    F8E4M3(u8), 4, 3, 7, Ieee, Plain
}
float! {
    /// An 8-bit float up to 30, with no infinities or -0.
    F8E4M3B11FNUZ(u8), 4, 3, 11, NanForMinusZero, Plain
}
float! {
    /// An 8-bit float up to 448, with no infinities.
    F8E4M3FN(u8), 4, 3, 7, OneNan, Plain
}
float! {
    /// An 8-bit float up to 240, with no infinities or -0.
    F8E4M3FNUZ(u8), 4, 3, 8, NanForMinusZero, Plain
}
float! {
    /// An 8-bit float with 5 bits of exponent, up to 57,344.
    F8E5M2(u8), 5, 2, 15, Ieee, Plain
}
float! {
    /// An 8-bit float up to 57,344, with no infinities or -0.
    F8E5M2FNUZ(u8), 5, 2, 16, NanForMinusZero, Plain
}
float! {
    /// An 8-bit power of two, for scale factors. It has no sign and no zero.
    F8E8M0FNU(u8), 8, 0, 127, PowerOfTwo, Plain
}
float! {
    /// A 6-bit float up to 7.5, with no infinities or NaN.
    F6E2M3FN(u8), 2, 3, 1, None
}
float! {
    /// A 6-bit float up to 28, with no infinities or NaN.
    F6E3M2FN(u8), 3, 2, 3, None
}
float! {
    /// A 4-bit float up to 6, with no infinities or NaN.
    F4E2M1FN(u8), 2, 1, 1, None
}

integer! {
    /// -1 or 0.
    I1(i8) => S1
}
integer! {
    /// An integer from -2 to 1.
    I2(i8) => S2
}
integer! {
    /// An integer from -8 to 7.
    I4(i8) => S4
}
integer! {
    /// 0 or 1.
    U1(u8) => U1
}
integer! {
    /// An integer from 0 to 3.
    U2(u8) => U2
}
integer! {
    /// An integer from 0 to 15.
    U4(u8) => U4
}
