//! A call's `backend_config`, read in place.

use std::ffi::c_void;
use std::fmt;

use pjrt_sys::{
    XLA_FFI_Array, XLA_FFI_AttrType, XLA_FFI_Attrs, XLA_FFI_ByteSpan, XLA_FFI_DataType, XLA_FFI_Scalar,
};

use super::{item, list};
use crate::element::Plain;
use crate::{Element, ElementType, Error, Result};

/// A type that an attribute of a custom call can be read as. It is sealed. Numbers are not converted.
///
/// | type | in StableHLO |
/// |---|---|
/// | `bool`, the integers of 8 to 64 bits, `f32`, `f64` | `true`, `7 : i32`, `7 : ui8`, `0.5 : f32` |
/// | `&str`, or `&[u8]` for any bytes | `"text"` |
/// | `&[T]` | `array<i64: 1, 2>`, `dense<[1.0, 2.0]> : tensor<2xf32>` |
/// | [`Dictionary`] | `{depth = 2 : i32}` |
/// | `Option` of any of these | one that may be left out |
pub trait Attribute<'a>: Decode<'a> {}

pub trait Decode<'a>: Sized {
    /// How messages name the type.
    fn describe() -> String;

    /// `None` if the entry is of another type, or is missing.
    fn decode(entry: Option<Entry<'a>>) -> Result<Option<Self>>;
}

/// The pointers are to as many values of that type, and last for `'a`.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    Scalar(Option<ElementType>, *const c_void),
    Array(Option<ElementType>, *const c_void, usize),
    Text(&'a [u8]),
    Dictionary(Dictionary<'a>),
    Unknown,
}

impl Entry<'_> {
    /// # Safety
    ///
    /// `kind` and `value` must be an attribute that outlives the result.
    unsafe fn new(kind: XLA_FFI_AttrType, value: *const c_void) -> Result<Self> {
        let element = |number: XLA_FFI_DataType| ElementType::from_xla(number.0 as i32);
        // SAFETY: the kind says which struct it is.
        unsafe {
            match kind {
                XLA_FFI_AttrType::XLA_FFI_AttrType_SCALAR => item(value.cast::<XLA_FFI_Scalar>())
                    .map(|scalar| Self::Scalar(element(scalar.dtype), scalar.value)),
                XLA_FFI_AttrType::XLA_FFI_AttrType_ARRAY => item(value.cast::<XLA_FFI_Array>())
                    .map(|array| Self::Array(element(array.dtype), array.data, array.size)),
                XLA_FFI_AttrType::XLA_FFI_AttrType_STRING => bytes(value.cast()).map(Self::Text),
                XLA_FFI_AttrType::XLA_FFI_AttrType_DICTIONARY => {
                    Dictionary::new(item(value.cast())?).map(Self::Dictionary)
                }
                _ => Ok(Self::Unknown),
            }
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Scalar(Some(element), _) => element.to_string(),
            Self::Array(Some(element), ..) => format!("an array of {element}"),
            Self::Text(bytes) if str::from_utf8(bytes).is_ok() => "a string".into(),
            Self::Text(_) => "a string that is not UTF-8".into(),
            Self::Dictionary(_) => "a dictionary".into(),
            _ => "of an unknown type".into(),
        }
    }
}

/// # Safety
///
/// The span and its bytes must outlive `'a`.
unsafe fn bytes<'a>(span: *const XLA_FFI_ByteSpan) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { item(span).and_then(|span| list(span.ptr.cast(), span.len)) }
}

/// Named attributes: those of a custom call, or a dictionary among them.
#[derive(Clone, Copy)]
pub struct Dictionary<'a> {
    names: &'a [*mut XLA_FFI_ByteSpan],
    kinds: &'a [XLA_FFI_AttrType],
    values: &'a [*mut c_void],
}

impl<'a> Dictionary<'a> {
    /// # Safety
    ///
    /// All that `attributes` points to must outlive `'a`.
    pub(super) unsafe fn new(attributes: &XLA_FFI_Attrs) -> Result<Self> {
        let (XLA_FFI_Attrs { names, types, attrs, .. }, count) = (*attributes, attributes.size as usize);
        // SAFETY: the caller's promise.
        unsafe {
            Ok(Self { names: list(names, count)?, kinds: list(types, count)?, values: list(attrs, count)? })
        }
    }

    /// Returns the names of the dictionary's entries.
    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.numbered_names().map(|(_, name)| name).filter(|name| *name != pjrt_stablehlo::LAYOUTS_ATTRIBUTE)
    }

    fn numbered_names(&self) -> impl Iterator<Item = (usize, &'a str)> + use<'a> {
        // SAFETY: the names last for `'a`.
        let read = |span: &*mut XLA_FFI_ByteSpan| str::from_utf8(unsafe { bytes(*span) }.ok()?).ok();
        self.names.iter().enumerate().filter_map(move |(index, span)| Some((index, read(span)?)))
    }

    /// Returns the entry with this name. [`Attribute`] lists the types.
    pub fn get<T: Attribute<'a>>(&self, name: &str) -> Result<T> {
        let entry = self.find(name)?;
        T::decode(entry)?.ok_or_else(|| self.mismatch(name, entry, &T::describe()))
    }

    fn find(&self, name: &str) -> Result<Option<Entry<'a>>> {
        let found = self.numbered_names().find(|(_, known)| *known == name);
        // SAFETY: the lists are of one length, and their entries last for `'a`.
        found.map(|(index, _)| unsafe { Entry::new(self.kinds[index], self.values[index]) }).transpose()
    }

    fn mismatch(&self, name: &str, entry: Option<Entry<'_>>, wanted: &str) -> Error {
        let found = entry
            .map_or_else(|| format!("is missing from {self:?}"), |entry| format!("is {}", entry.describe()));
        Error::invalid(format!("the attribute `{name}` {found}, and the handler takes {wanted}"))
            .advise("Check the call's backend_config.")
    }
}

impl fmt::Debug for Dictionary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.names().collect::<Vec<_>>().join(", "))
    }
}

macro_rules! scalars {
    ($($scalar:ty as $stored:ty: $convert:expr),*) => {$(
        impl Attribute<'_> for $scalar {}
        impl Decode<'_> for $scalar {
            fn describe() -> String {
                Self::TYPE.to_string()
            }

            fn decode(entry: Option<Entry<'_>>) -> Result<Option<Self>> {
                let Some(Entry::Scalar(Some(Self::TYPE), value)) = entry else { return Ok(None) };
                // SAFETY: it points to one value of this size, and any bits are a `$stored`.
                unsafe { item(value.cast::<$stored>()) }.map(|stored| Some($convert(*stored)))
            }
        }
    )*};
    ($($number:ty)*) => { scalars!($($number as $number: std::convert::identity),*); };
}

scalars!(bool as u8: |byte| byte != 0);
scalars!(i8 i16 i32 i64 u8 u16 u32 u64 f32 f64);

impl<'a, T: Plain> Attribute<'a> for &'a [T] {}
impl<'a, T: Plain> Decode<'a> for &'a [T] {
    fn describe() -> String {
        format!("an array of {}", T::TYPE)
    }

    fn decode(entry: Option<Entry<'a>>) -> Result<Option<Self>> {
        let (start, length) = match entry {
            Some(Entry::Array(element, start, length)) if element == Some(T::TYPE) => (start.cast(), length),
            Some(Entry::Text(bytes)) if T::TYPE == ElementType::U8 => (bytes.as_ptr().cast(), bytes.len()),
            _ => return Ok(None),
        };
        // SAFETY: it points to that many values of `T`, which last for `'a`.
        unsafe { list(start, length) }.map(Some)
    }
}

impl<'a> Attribute<'a> for &'a str {}
impl<'a> Decode<'a> for &'a str {
    fn describe() -> String {
        "a string".into()
    }

    fn decode(entry: Option<Entry<'a>>) -> Result<Option<Self>> {
        Ok(if let Some(Entry::Text(bytes)) = entry { str::from_utf8(bytes).ok() } else { None })
    }
}

impl<'a> Attribute<'a> for Dictionary<'a> {}
impl<'a> Decode<'a> for Dictionary<'a> {
    fn describe() -> String {
        "a dictionary".into()
    }

    fn decode(entry: Option<Entry<'a>>) -> Result<Option<Self>> {
        Ok(if let Some(Entry::Dictionary(dictionary)) = entry { Some(dictionary) } else { None })
    }
}

impl<'a, T: Attribute<'a>> Attribute<'a> for Option<T> {}
impl<'a, T: Attribute<'a>> Decode<'a> for Option<T> {
    fn describe() -> String {
        T::describe()
    }

    fn decode(entry: Option<Entry<'a>>) -> Result<Option<Self>> {
        if entry.is_none() { Ok(Some(None)) } else { Ok(T::decode(entry)?.map(Some)) }
    }
}
