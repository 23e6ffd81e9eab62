//! Decodes the tables of attributes and types. Each dialect starts an entry with a code for its kind.

use super::{Cursor, Entry, File};
use crate::ElementType;
use crate::ir::{self, Attribute, Bytes, Elements, Mesh, Module, Type};
use crate::{dense, text};

/// A size, which is negative if it is dynamic.
fn size(cursor: &mut Cursor<'_>) -> Option<Option<u64>> {
    cursor.signed().map(|size| size.try_into().ok())
}

impl<'a> File<'a> {
    pub(super) fn decode_entries(&self, module: &mut Module<'a>) {
        module.types = self.types.iter().map(|entry| self.decode_type(*entry).unwrap_or_default()).collect();
        let decode = |entry: &Entry<'a>| self.decode_attribute(*entry, &module.types).unwrap_or_default();
        module.attributes = self.attributes.iter().map(decode).collect();
    }

    fn decode_type(&self, entry: Entry<'a>) -> Option<Type> {
        let mut fields = entry.contents;
        if !entry.is_encoded {
            return Some(text::read_simple_type(fields.rest()));
        }
        let tensor = |encoding, mut fields: Cursor<'_>| {
            Some(Type::Tensor { encoding, dims: fields.list(size)?, element: fields.number()? })
        };
        Some(match (entry.dialect, fields.number()?) {
            (b"builtin", 2) | (b"vhlo", 8) => {
                Type::Function(fields.list(Cursor::number)?, fields.list(Cursor::number)?)
            }
            (b"builtin", 9) | (b"vhlo", 1) => {
                ir::complex_of(&Type::Element(element(*self.types.get(fields.number()?)?)?))
            }
            (b"builtin", 13) | (b"vhlo", 20) => tensor(None, fields)?,
            (b"builtin", 14) | (b"vhlo", 21) => tensor(Some(fields.number()?), fields)?,
            (b"builtin", 15) | (b"vhlo", 23) => Type::Tuple(fields.list(Cursor::number)?),
            (b"builtin", 18) | (b"vhlo", 25) => Type::Unranked,
            (b"stablehlo" | b"mhlo", 0) | (b"vhlo", 22) => Type::Token,
            (b"builtin", 1) | (b"vhlo", 9) => Type::Index,
            (b"quant", _) | (b"vhlo", 24 | 30) => Type::Quantized,
            _ => Type::Element(element(entry)?),
        })
    }

    fn decode_attribute(&self, entry: Entry<'a>, types: &[Type]) -> Option<Attribute<'a>> {
        let mut fields = entry.contents;
        if !entry.is_encoded {
            return (fields.rest() == b"true\0").then_some(Attribute::Bool(true));
        }
        Some(match (entry.dialect, fields.number()?) {
            (b"builtin", 0) | (b"vhlo", 1) => Attribute::Array(fields.list(Cursor::number)?),
            (b"builtin", 1) | (b"vhlo", 6) => {
                Attribute::Dictionary(fields.list(|pair| self.string_attribute(pair).zip(pair.number()))?)
            }
            (b"builtin", 2 | 3) | (b"vhlo", 14) => Attribute::String(self.string(fields.number()?)?.into()),
            (b"builtin", 4) => Attribute::String(self.string_attribute(&mut fields)?),
            (b"builtin", 6) | (b"vhlo", 17) => Attribute::Type(fields.number()?),
            (b"builtin", 7) => Attribute::Bool(true),
            (b"builtin", 8) | (b"vhlo", 9) => match types.get(fields.number()?)? {
                Type::Element(narrow) if narrow.bits() <= 8 => Attribute::Integer(fields.byte()?.into()),
                // The value is extended with zeros, whatever its sign.
                Type::Element(ElementType::S32) => Attribute::Integer((fields.signed()? as i32).into()),
                Type::Index => Attribute::Index(fields.signed()?),
                _ => Attribute::Integer(fields.signed()?),
            },
            (b"builtin", 10) => Attribute::Within(fields.number()?),
            (b"builtin", 11) => {
                Attribute::FileAndLine(self.string_attribute(&mut fields)?, fields.number()? as u64)
            }
            (b"builtin", 14) => Attribute::Name(self.string_attribute(&mut fields)?, fields.number()),
            (b"builtin", 16) => Attribute::Resource,
            (b"builtin", 17) => match (types.get(fields.number()?)?, fields.number()?) {
                (Type::Element(ElementType::S64), _count) => {
                    Attribute::Integers(dense::from_little_endian(fields.blob()?.rest()))
                }
                (Type::Element(ElementType::Pred), _count) => {
                    Attribute::Integers(fields.blob()?.rest().iter().copied().map(i64::from).collect())
                }
                _ => return None,
            },
            (b"builtin", 18) | (b"vhlo", 15) => {
                Attribute::Dense(fields.number()?, Elements::LittleEndian(fields.blob()?.rest()))
            }
            (b"builtin", 22) => Attribute::FileAndLine(
                self.string_attribute(&mut fields)?,
                *fields.list(Cursor::number)?.first()? as u64,
            ),
            (b"stablehlo" | b"mhlo", 1) => Attribute::Integer(fields.signed()?),
            (b"stablehlo", 13) | (b"vhlo", 18) => Attribute::Bounds(fields.list(size)?),
            (b"stablehlo", 3) | (b"vhlo", 4) => Attribute::String(
                ["", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"].get(fields.number()?)?.as_bytes().into(),
            ),
            (b"stablehlo", 4) => {
                let mut positions = || {
                    let others = [fields.signed()?, fields.signed()?];
                    Some([fields.list(Cursor::signed)?, others.into()].concat())
                };
                Attribute::ConvolutionDimensions([positions()?, positions()?, positions()?].into())
            }
            // A custom call's version of the API.
            (b"vhlo", 5) => Attribute::Integer(fields.number()? as i64),
            (b"vhlo", 2) => Attribute::Bool(fields.number()? != 0),
            (b"vhlo", 23) => {
                let (mesh, mut axes) = (fields.number()?, self.fields_of(&mut fields, b"vhlo", 1)?);
                let axis = |axes: &mut Cursor<'a>| {
                    let mut axis = self.fields_of(axes, b"vhlo", 22)?;
                    self.string_attribute(&mut axis)
                        .filter(|_| axis.number() == Some(0))
                        .map(|name| ir::lossy(&name))
                };
                Attribute::MeshGroups(mesh, axes.list(axis)?)
            }
            (b"sdy", 2) => {
                let axis = |axes: &mut Cursor<'a>| {
                    let mut axis = self.fields_of(axes, b"sdy", 1)?;
                    Some((ir::lossy(self.string(axis.number()?)?), axis.signed()?))
                };
                Attribute::Mesh(Mesh { axes: fields.list(axis)?, lists_devices: fields.number()? > 0 })
            }
            (b"sdy", 6) => {
                Attribute::NamedSharding(fields.number()?, fields.list(|dims| self.axes_of_dimension(dims))?)
            }
            _ => return None,
        })
    }

    /// Returns `None` for a dimension that is open, or is cut by a part of an axis.
    fn axes_of_dimension(&self, reference: &mut Cursor<'a>) -> Option<Vec<String>> {
        let mut dimension = self.fields_of(reference, b"sdy", 5)?;
        let axis = |axes: &mut Cursor<'a>| {
            let mut axis = self.fields_of(axes, b"sdy", 4)?;
            self.string(axis.number()?).filter(|_| axis.number() == Some(0)).map(ir::lossy)
        };
        dimension.list(axis).filter(|_| dimension.byte() == Some(1))
    }

    /// Follows a reference to an attribute that must be of this kind, and returns its fields.
    fn fields_of(&self, reference: &mut Cursor<'a>, dialect: &[u8], code: usize) -> Option<Cursor<'a>> {
        let mut entry = *self.attributes.get(reference.number()?)?;
        (entry.is_encoded && entry.dialect == dialect && entry.contents.number()? == code)
            .then_some(entry.contents)
    }

    /// Follows a reference to a string attribute.
    fn string_attribute(&self, reference: &mut Cursor<'a>) -> Option<Bytes<'a>> {
        let fields = self.fields_of(&mut reference.clone(), b"builtin", 2);
        let mut fields = self.fields_of(reference, b"vhlo", 14).or(fields)?;
        self.string(fields.number()?).map(Into::into)
    }
}

fn element(mut entry: Entry<'_>) -> Option<ElementType> {
    match (entry.dialect, entry.contents.number()?) {
        (b"vhlo", code) => ElementType::from_vhlo(code),
        (b"builtin", 0) => {
            let width_and_sign = entry.contents.number()?;
            let prefix = ["i", "si", "ui"].get(width_and_sign & 3)?;
            ElementType::from_mlir(&format!("{prefix}{}", width_and_sign >> 2))
        }
        (b"builtin", code @ 3..=6) => ElementType::from_mlir(["bf16", "f16", "f32", "f64"][code - 3]),
        _ => None,
    }
}
