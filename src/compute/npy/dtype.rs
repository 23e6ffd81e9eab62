//! NumPy's names for element types.

use anyhow::{Result, bail};
use pjrt::ElementType;

use super::SAVE_NUMBERS;

/// The types that NumPy has too. Each has its code, its name, and its other spellings on 64-bit Linux and macOS.
const NATIVE: [(ElementType, &str, &str, &str); 14] = [
    (ElementType::Pred, "b1", "bool", "? bool_"),
    (ElementType::S8, "i1", "int8", "b byte"),
    (ElementType::S16, "i2", "int16", "h short"),
    (ElementType::S32, "i4", "int32", "i intc"),
    (ElementType::S64, "i8", "int64", "l q n p int int_ intp long longlong"),
    (ElementType::U8, "u1", "uint8", "B ubyte"),
    (ElementType::U16, "u2", "uint16", "H ushort"),
    (ElementType::U32, "u4", "uint32", "I uintc"),
    (ElementType::U64, "u8", "uint64", "L Q N P uint uintp ulong ulonglong"),
    (ElementType::F16, "f2", "float16", "e half"),
    (ElementType::F32, "f4", "float32", "f single"),
    (ElementType::F64, "f8", "float64", "d float double"),
    (ElementType::C64, "c8", "complex64", "F csingle"),
    (ElementType::C128, "c16", "complex128", "D complex cdouble"),
];

const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

/// What a header's `descr` says.
pub struct Dtype {
    /// For a void, unsigned integers of its size.
    pub element_type: ElementType,
    /// `ml_dtypes` saves its types as void: the file gives only their size.
    pub is_void: bool,
    pub is_swapped: bool,
}

impl Dtype {
    pub fn parse(descr: &str) -> Result<Self> {
        let code = descr.strip_prefix(['<', '>', '=', '|']).unwrap_or(descr);
        let is_swapped = descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE_ORDER);
        let known = NATIVE.iter().find(|(_, short, name, others)| {
            [*short, *name].into_iter().chain(others.split(' ')).any(|each| each == code)
        });
        let element_type = match (known, code) {
            (Some(known), _) => known.0,
            // That is how `ml_dtypes` saves this one type.
            (_, "f1") => ElementType::F8E5M2,
            (_, "V1") => ElementType::U8,
            (_, "V2") => ElementType::U16,
            _ if code.starts_with('O') || code == "object" => {
                bail!("it holds pickled Python objects\n{SAVE_NUMBERS}")
            }
            _ if code.starts_with(['S', 'U']) => bail!("it holds strings\n{SAVE_NUMBERS}"),
            _ if code.starts_with(['M', 'm']) => bail!("it holds dates or times\n{SAVE_NUMBERS}"),
            _ => bail!("XLA has no type like its {descr:.40}\n{SAVE_NUMBERS}"),
        };
        Ok(Self { element_type, is_void: code.starts_with('V'), is_swapped })
    }
}

fn native(element_type: ElementType) -> Option<(&'static str, &'static str)> {
    NATIVE.iter().find(|entry| entry.0 == element_type).map(|entry| (entry.1, entry.2))
}

/// Returns the `descr` of a type in this machine's byte order. Those that NumPy lacks are void.
pub fn descr(element_type: ElementType) -> String {
    let size = element_type.bytes();
    let code = native(element_type).map_or_else(|| format!("V{size}"), |(code, _)| code.into());
    format!("{}{code}", if size == 1 { '|' } else { NATIVE_ORDER })
}

/// Returns whether voids of this size could be what `ml_dtypes` saves for a type.
pub fn void_can_be(wanted: ElementType, size: usize, data: &[u8]) -> bool {
    let spare = 8 * wanted.bytes() - wanted.bits();
    let is_signed = matches!(wanted, ElementType::S1 | ElementType::S2 | ElementType::S4);
    // The bits above a narrow element are zero, or else extend its sign.
    let fits = |byte: &u8| {
        byte << spare >> spare == *byte || is_signed && ((byte << spare) as i8 >> spare) as u8 == *byte
    };
    native(wanted).is_none() && wanted.bytes() == size && (spare == 0 || data.iter().all(fits))
}

/// What Python calls the type, as in `numpy.float32` or `ml_dtypes.float8_e5m2`.
pub fn python_name(element_type: ElementType) -> String {
    let name = element_type.to_string();
    match (native(element_type), name.split_at(1)) {
        (Some((_, name)), _) => format!("numpy.{name}"),
        (_, ("s", bits)) => format!("ml_dtypes.int{bits}"),
        (_, ("u", bits)) => format!("ml_dtypes.uint{bits}"),
        (_, ("f", rest)) => format!("ml_dtypes.float{}", rest.replacen('e', "_e", 1)),
        _ => "ml_dtypes.bfloat16".into(),
    }
}
