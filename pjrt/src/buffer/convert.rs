//! Downloads of elements of any real type, as `f32` or `f64`.

use std::mem::MaybeUninit;

use half::slice::HalfFloatSliceExt;

use super::Buffer;
use super::copy::fill;
use super::host::Allocation;
use crate::element::*;
use crate::{Error, Result};

/// Converts the native-endian bytes of elements, rounding each once to the nearest.
macro_rules! conversion {
    ($function:ident, $float:ty) => {
        pub(crate) fn $function(element_type: ElementType, bytes: &[u8]) -> Result<Vec<$float>> {
            macro_rules! whole {
                ($rust:ty) => {
                    convert(bytes, |bytes| <$rust>::from_ne_bytes(bytes) as $float)
                };
            }
            macro_rules! tiny_float {
                ($rust:ident) => {{
                    let table: [$float; 256] =
                        std::array::from_fn(|bits| $rust::from_bits(bits as u8).to_f32().into());
                    convert(bytes, |[bits]| table[usize::from(bits)])
                }};
            }
            let spare_bits = 8_usize.saturating_sub(element_type.bits());
            match element_type {
                ElementType::Pred | ElementType::U1 | ElementType::U2 | ElementType::U4 | ElementType::U8 => {
                    whole!(u8)
                }
                ElementType::S1 | ElementType::S2 | ElementType::S4 | ElementType::S8 => {
                    convert(bytes, |[byte]| (byte.cast_signed() << spare_bits >> spare_bits).into())
                }
                ElementType::S16 => whole!(i16),
                ElementType::S32 => whole!(i32),
                ElementType::S64 => whole!(i64),
                ElementType::U16 => whole!(u16),
                ElementType::U32 => whole!(u32),
                ElementType::U64 => whole!(u64),
                ElementType::F32 => whole!(f32),
                ElementType::F64 => whole!(f64),
                ElementType::F16 => convert_parts(bytes, halves),
                ElementType::BF16 => {
                    convert(bytes, |bytes| BF16::from_bits(u16::from_ne_bytes(bytes)).to_f32().into())
                }
                ElementType::F4E2M1FN => tiny_float!(F4E2M1FN),
                ElementType::F6E2M3FN => tiny_float!(F6E2M3FN),
                ElementType::F6E3M2FN => tiny_float!(F6E3M2FN),
                ElementType::F8E3M4 => tiny_float!(F8E3M4),
                ElementType::F8E4M3 => tiny_float!(F8E4M3),
                ElementType::F8E4M3B11FNUZ => tiny_float!(F8E4M3B11FNUZ),
                ElementType::F8E4M3FN => tiny_float!(F8E4M3FN),
                ElementType::F8E4M3FNUZ => tiny_float!(F8E4M3FNUZ),
                ElementType::F8E5M2 => tiny_float!(F8E5M2),
                ElementType::F8E5M2FNUZ => tiny_float!(F8E5M2FNUZ),
                ElementType::F8E8M0FNU => tiny_float!(F8E8M0FNU),
                ElementType::C64 | ElementType::C128 => {
                    Err(Error::invalid(format!("cannot read {element_type} elements as real numbers"))
                        .advise("Use to_vec with the type Complex."))
                }
            }
        }
    };
}

conversion!(to_f32s, f32);
conversion!(to_f64s, f64);

fn convert<const N: usize, F: Send>(bytes: &[u8], element: impl Fn([u8; N]) -> F + Sync) -> Result<Vec<F>> {
    convert_parts(bytes, |from, to| {
        to.iter_mut().zip(from).for_each(|(to, from)| _ = to.write(element(*from)))
    })
}

/// The processor's own instructions are only used for whole slices.
fn halves<F: From<f32>>(from: &[[u8; 2]], to: &mut [MaybeUninit<F>]) {
    const BATCH: usize = 256;
    let (mut narrow, mut wide) = ([half::f16::ZERO; BATCH], [0.0; BATCH]);
    for (from, to) in from.chunks(BATCH).zip(to.chunks_mut(BATCH)) {
        narrow.iter_mut().zip(from).for_each(|(half, bytes)| *half = half::f16::from_ne_bytes(*bytes));
        narrow.convert_to_f32_slice(&mut wide);
        to.iter_mut().zip(&wide).for_each(|(to, float)| _ = to.write((*float).into()));
    }
}

/// `part` must write all of its second slice, which is as long as its first.
fn convert_parts<const N: usize, F: Send>(
    bytes: &[u8],
    part: impl Fn(&[[u8; N]], &mut [MaybeUninit<F>]) + Sync,
) -> Result<Vec<F>> {
    let elements = bytes.as_chunks::<N>().0;
    let memory = Allocation::new(elements.len().saturating_mul(size_of::<F>()), align_of::<F>())
        .map_err(|error| error.advise("Read the array in its own type, with to_vec."))?;
    // SAFETY: the allocation is ours alone, and has room for that many.
    let target = unsafe { std::slice::from_raw_parts_mut(memory.start().cast(), elements.len()) };
    fill(target, &|start, target| part(&elements[start..][..target.len()], target));
    // SAFETY: it was allocated for `F`, and every part has been written.
    Ok(unsafe { memory.into_vec() })
}

impl Buffer {
    /// Waits for the buffer, and converts its elements to the nearest `f32`. They may be of any type but a
    /// complex one, and booleans become 0 and 1.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        self.converted(to_f32s)
    }

    /// Waits for the buffer, and converts its elements to `f64`, which is exact for every real type but the
    /// 64-bit integers.
    pub fn to_f64_vec(&self) -> Result<Vec<f64>> {
        self.converted(to_f64s)
    }

    fn converted<F: Element>(&self, convert: fn(ElementType, &[u8]) -> Result<Vec<F>>) -> Result<Vec<F>> {
        let own = self.shape().element_type();
        if own == F::TYPE {
            self.to_vec()
        } else if self.own_order()?.is_none_or(|layout| layout.is_row_major(self.shape())) {
            convert(own, self.on_host()?.bytes())
        } else {
            convert(own, &self.to_bytes()?)
        }
    }
}
