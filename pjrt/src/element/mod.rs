//! The types of array elements, as values and as Rust types.

mod minifloat;
mod scalar;
mod small;

use std::fmt;

use once_cell::race::OnceBox;
use pjrt_sys::PJRT_Buffer_Type;

pub(crate) use scalar::bytes_of;
pub use scalar::{Complex, Element, Plain};
pub use small::*;

use crate::{ApiVersion, Error, ErrorKind, Result};

struct Facts {
    name: &'static str,
    bits: usize,
    pjrt: PJRT_Buffer_Type,
    /// The type's number in XLA's `PrimitiveType`, which protobuf messages use.
    xla: i32,
    /// The first minor version of the API that has it. Older plugins crash on it.
    since: i32,
}

macro_rules! element_types {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $bits:literal, $pjrt:ident, $xla:literal, $since:literal;)*) => {
        /// The type of an array's elements. `Display` gives XLA's name for it, such as `f32`.
        ///
        /// On the host, an element of under eight bits takes the low bits of a whole byte.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $($(#[$doc])* $variant,)*
        }

        impl ElementType {
            /// Every type that this release knows.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        const FACTS: &[Facts] =
            &[$(Facts { name: $name, bits: $bits, pjrt: PJRT_Buffer_Type::$pjrt, xla: $xla, since: $since }),*];
    };
}

// The header does not say when a type arrived: that is from XLA's changelog of the C API. For the
// 6-bit floats it is the oldest header known to have them.
element_types! {
    /// `bool`
    Pred = "pred", 8, PJRT_Buffer_Type_PRED, 1, 0;
    /// [`I1`]
    S1 = "s1", 1, PJRT_Buffer_Type_S1, 30, 94;
    /// [`I2`]
    S2 = "s2", 2, PJRT_Buffer_Type_S2, 26, 0;
    /// [`I4`]
    S4 = "s4", 4, PJRT_Buffer_Type_S4, 21, 0;
    /// `i8`
    S8 = "s8", 8, PJRT_Buffer_Type_S8, 2, 0;
    /// `i16`
    S16 = "s16", 16, PJRT_Buffer_Type_S16, 3, 0;
    /// `i32`
    S32 = "s32", 32, PJRT_Buffer_Type_S32, 4, 0;
    /// `i64`
    S64 = "s64", 64, PJRT_Buffer_Type_S64, 5, 0;
    /// [`U1`]
    U1 = "u1", 1, PJRT_Buffer_Type_U1, 31, 94;
    /// [`U2`]
    U2 = "u2", 2, PJRT_Buffer_Type_U2, 27, 0;
    /// [`U4`]
    U4 = "u4", 4, PJRT_Buffer_Type_U4, 22, 0;
    /// `u8`
    U8 = "u8", 8, PJRT_Buffer_Type_U8, 6, 0;
    /// `u16`
    U16 = "u16", 16, PJRT_Buffer_Type_U16, 7, 0;
    /// `u32`
    U32 = "u32", 32, PJRT_Buffer_Type_U32, 8, 0;
    /// `u64`
    U64 = "u64", 64, PJRT_Buffer_Type_U64, 9, 0;
    /// [`F4E2M1FN`]
    F4E2M1FN = "f4e2m1fn", 4, PJRT_Buffer_Type_F4E2M1FN, 32, 63;
    /// [`F6E2M3FN`]
    F6E2M3FN = "f6e2m3fn", 6, PJRT_Buffer_Type_F6E2M3FN, 36, 115;
    /// [`F6E3M2FN`]
    F6E3M2FN = "f6e3m2fn", 6, PJRT_Buffer_Type_F6E3M2FN, 35, 115;
    /// [`F8E3M4`]
    F8E3M4 = "f8e3m4", 8, PJRT_Buffer_Type_F8E3M4, 29, 55;
    /// [`F8E4M3`]
    F8E4M3 = "f8e4m3", 8, PJRT_Buffer_Type_F8E4M3, 28, 55;
    /// [`F8E4M3B11FNUZ`]
    F8E4M3B11FNUZ = "f8e4m3b11fnuz", 8, PJRT_Buffer_Type_F8E4M3B11FNUZ, 23, 0;
    /// [`F8E4M3FN`]
    F8E4M3FN = "f8e4m3fn", 8, PJRT_Buffer_Type_F8E4M3FN, 20, 0;
    /// [`F8E4M3FNUZ`]
    F8E4M3FNUZ = "f8e4m3fnuz", 8, PJRT_Buffer_Type_F8E4M3FNUZ, 25, 0;
    /// [`F8E5M2`]
    F8E5M2 = "f8e5m2", 8, PJRT_Buffer_Type_F8E5M2, 19, 0;
    /// [`F8E5M2FNUZ`]
    F8E5M2FNUZ = "f8e5m2fnuz", 8, PJRT_Buffer_Type_F8E5M2FNUZ, 24, 0;
    /// [`F8E8M0FNU`]
    F8E8M0FNU = "f8e8m0fnu", 8, PJRT_Buffer_Type_F8E8M0FNU, 33, 63;
    /// [`BF16`]
    BF16 = "bf16", 16, PJRT_Buffer_Type_BF16, 16, 0;
    /// [`F16`]
    F16 = "f16", 16, PJRT_Buffer_Type_F16, 10, 0;
    /// `f32`
    F32 = "f32", 32, PJRT_Buffer_Type_F32, 11, 0;
    /// `f64`
    F64 = "f64", 64, PJRT_Buffer_Type_F64, 12, 0;
    /// [`Complex<f32>`]
    C64 = "c64", 64, PJRT_Buffer_Type_C64, 15, 0;
    /// [`Complex<f64>`]
    C128 = "c128", 128, PJRT_Buffer_Type_C128, 18, 0;
}

impl ElementType {
    const fn facts(self) -> &'static Facts {
        &FACTS[self as usize]
    }

    /// Returns the number of bits in one element.
    pub const fn bits(self) -> usize {
        self.facts().bits
    }

    /// Returns the number of bytes that one element takes on the host.
    pub const fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Returns MLIR's spelling of the type, such as `i32`, `ui8`, `f8E4M3FN`, `complex<f32>`, or `i1` for `Pred`.
    pub fn to_mlir(self) -> String {
        let name = self.facts().name;
        match (self, name.split_at(1)) {
            (Self::Pred, _) => "i1".into(),
            (Self::S1, _) => "si1".into(),
            (_, ("s", bits)) => format!("i{bits}"),
            (_, ("u", bits)) => format!("ui{bits}"),
            (_, ("c", _)) => format!("complex<f{}>", self.bits() / 2),
            (_, ("f", rest)) => format!("f{}", rest.to_ascii_uppercase()),
            _ => name.into(),
        }
    }

    /// Parses MLIR's spelling of a type, as [`to_mlir`](Self::to_mlir) gives it.
    pub fn from_mlir(name: &str) -> Result<Self> {
        Self::from_mlir_name(name).ok_or_else(|| {
            Error::invalid(format!("{name:.200?} is not an element type of MLIR"))
                .advise("Use a name such as f32, bf16, i32, ui8, i1 or complex<f32>.")
        })
    }

    pub(crate) fn from_mlir_name(name: &str) -> Option<Self> {
        static NAMES: OnceBox<Vec<String>> = OnceBox::new();
        let names = NAMES.get_or_init(|| Box::new(Self::ALL.iter().map(|known| known.to_mlir()).collect()));
        names.iter().position(|known| known == name).map(|index| Self::ALL[index])
    }

    pub(crate) fn from_xla(number: i32) -> Option<Self> {
        Self::ALL.iter().copied().find(|element_type| element_type.facts().xla == number)
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.facts().name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn from_pjrt(number: PJRT_Buffer_Type) -> Option<Self> {
        Self::ALL.iter().copied().find(|element_type| element_type.facts().pjrt == number)
    }

    /// Returns the type's number in the C API, or an error if a plugin of this version lacks it.
    pub(crate) fn to_pjrt(self, plugin: ApiVersion) -> Result<PJRT_Buffer_Type> {
        let needed = ApiVersion::new(0, self.facts().since);
        if plugin < needed {
            let message =
                format!("the element type {self} needs PJRT API {needed}, and the plugin has {plugin}");
            return Err(
                Error::new(ErrorKind::Unsupported, message).advise("Use a wider type, or a newer plugin.")
            );
        }
        Ok(self.facts().pjrt)
    }
}

/// From XLA's name for it, as `Display` gives.
impl std::str::FromStr for ElementType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(name).ok_or_else(|| {
            Error::invalid(format!("{name:?} is not an element type"))
                .advise("Use XLA's name, such as f32, bf16, s32 or pred.")
        })
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().name)
    }
}

#[test]
fn the_reader_knows_each_type_by_the_same_name_and_number() {
    for each in ElementType::ALL {
        let read = pjrt_stablehlo::ElementType::from_mlir(&each.to_mlir()).unwrap();
        assert_eq!(
            (ElementType::from_xla(read.to_xla()), read.bits().div_ceil(8)),
            (Some(*each), each.bytes())
        );
    }
}
