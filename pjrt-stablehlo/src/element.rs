//! The types of elements, and how each format spells them.

use std::fmt;

macro_rules! element_types {
    ($($name:ident = $mlir:literal, $bits:literal, $xla:literal, $vhlo:expr;)*) => {
        /// The type of a tensor's elements. `Display` gives MLIR's spelling.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", $mlir, "`")] $name,)*
        }

        const SPELLINGS: &[Spelling] =
            &[$(Spelling { element: ElementType::$name, mlir: $mlir, bits: $bits, xla: $xla, vhlo: $vhlo }),*];
    };
}

struct Spelling {
    element: ElementType,
    mlir: &'static str,
    bits: usize,
    xla: i32,
    /// Its code in VHLO's bytecode, if it has one to itself.
    vhlo: Option<usize>,
}

element_types! {
    Pred = "i1", 1, 1, Some(0);
    S1 = "si1", 1, 30, None;
    S2 = "i2", 2, 26, Some(31);
    S4 = "i4", 4, 21, Some(10);
    S8 = "i8", 8, 2, Some(11);
    S16 = "i16", 16, 3, Some(12);
    S32 = "i32", 32, 4, Some(13);
    S64 = "i64", 64, 5, Some(14);
    U1 = "ui1", 1, 31, None;
    U2 = "ui2", 2, 27, Some(32);
    U4 = "ui4", 4, 22, Some(15);
    U8 = "ui8", 8, 6, Some(16);
    U16 = "ui16", 16, 7, Some(17);
    U32 = "ui32", 32, 8, Some(18);
    U64 = "ui64", 64, 9, Some(19);
    F4E2M1FN = "f4E2M1FN", 4, 32, Some(37);
    F6E2M3FN = "f6E2M3FN", 6, 36, Some(38);
    F6E3M2FN = "f6E3M2FN", 6, 35, Some(39);
    F8E3M4 = "f8E3M4", 8, 29, Some(36);
    F8E4M3 = "f8E4M3", 8, 28, Some(35);
    F8E4M3B11FNUZ = "f8E4M3B11FNUZ", 8, 23, Some(29);
    F8E4M3FN = "f8E4M3FN", 8, 20, Some(6);
    F8E4M3FNUZ = "f8E4M3FNUZ", 8, 25, Some(27);
    F8E5M2 = "f8E5M2", 8, 19, Some(7);
    F8E5M2FNUZ = "f8E5M2FNUZ", 8, 24, Some(28);
    F8E8M0FNU = "f8E8M0FNU", 8, 33, Some(40);
    BF16 = "bf16", 16, 16, Some(2);
    F16 = "f16", 16, 10, Some(3);
    F32 = "f32", 32, 11, Some(4);
    F64 = "f64", 64, 12, Some(5);
    C64 = "complex<f32>", 64, 15, None;
    C128 = "complex<f64>", 128, 18, None;
}

impl ElementType {
    fn spelling(self) -> &'static Spelling {
        &SPELLINGS[self as usize]
    }

    fn find(is_it: impl Fn(&Spelling) -> bool) -> Option<Self> {
        SPELLINGS.iter().find(|each| is_it(each)).map(|each| each.element)
    }

    /// Returns the number of bits in one element.
    pub fn bits(self) -> usize {
        self.spelling().bits
    }

    /// Parses MLIR's spelling of a type, such as `ui8` or `complex<f32>`.
    pub fn from_mlir(name: &str) -> Option<Self> {
        Self::find(|each| each.mlir == name)
    }

    /// Returns the type that has this number in XLA's `PrimitiveType`.
    pub fn from_xla(number: i32) -> Option<Self> {
        Self::find(|each| each.xla == number)
    }

    /// Returns the type's number in XLA's `PrimitiveType`.
    pub fn to_xla(self) -> i32 {
        self.spelling().xla
    }

    pub(crate) fn is_float(self) -> bool {
        self.spelling().mlir.starts_with(['f', 'b'])
    }

    /// Returns the bits after the point, for a float of whole bytes that has IEEE's bias and a negative zero.
    pub(crate) fn fraction_bits(self) -> Option<u32> {
        Some(match self {
            Self::F8E5M2 => 2,
            Self::F8E4M3 | Self::F8E4M3FN => 3,
            Self::F8E3M4 => 4,
            Self::BF16 => 7,
            Self::F16 => 10,
            Self::F32 => 23,
            Self::F64 => 52,
            _ => return None,
        })
    }

    pub(crate) fn is_signed_integer(self) -> bool {
        self != Self::Pred && self.spelling().mlir.starts_with(['i', 's'])
    }

    pub(crate) fn is_unsigned_integer(self) -> bool {
        self.spelling().mlir.starts_with('u')
    }

    pub(crate) fn from_vhlo(code: usize) -> Option<Self> {
        Self::find(|each| each.vhlo == Some(code))
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.spelling().mlir)
    }
}
