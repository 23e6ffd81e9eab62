//! Writes new attributes and types as MLIR's text. Bytecode can hold them in that form too.

use std::collections::BTreeMap;

use crate::{ElementType, Tensor};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Dialect {
    Stablehlo,
    /// The versioned form of StableHLO, which portable bytecode has.
    Vhlo,
}

/// The value of a new attribute.
#[derive(Clone)]
pub(crate) enum Literal {
    Bool(bool),
    Integer(i64),
    Integers(Vec<i64>),
    Bools(Vec<bool>),
    /// A table of this width, row after row.
    Table(Vec<i64>, usize),
    Splat(i64, Tensor),
    String(Vec<u8>),
    /// The order of each array's dimensions, from minor to major.
    Layouts(Vec<Vec<i64>>),
    /// One of StableHLO's enumerations, and its case.
    Enum(&'static str, &'static str),
    Symbol(String),
    Verbatim(&'static str),
    /// As in [`Attribute::ConvolutionDimensions`](crate::ir::Attribute::ConvolutionDimensions). Only StableHLO has this.
    ConvolutionDimensions([Vec<i64>; 3]),
    /// A collective's channel. Only StableHLO has this.
    Channel(i64),
    /// The dictionary that the operation has for this attribute, with one more entry.
    WithEntry(&'static str, Box<Literal>),
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn dense<T: ToString>(items: &[T], element: &str) -> String {
    let listed =
        if items.is_empty() { String::new() } else { format!("[{}]", list(items.iter().map(T::to_string))) };
    format!("dense<{listed}> : tensor<{}x{element}>", items.len())
}

fn array<T: ToString>(items: &[T], element: &str) -> String {
    format!(
        "array<{element}{}{}>",
        if items.is_empty() { "" } else { ": " },
        list(items.iter().map(T::to_string))
    )
}

impl Dialect {
    pub fn tensor(self, tensor: &Tensor) -> String {
        let dims: String = tensor.dims().iter().map(|size| format!("{size}x")).collect();
        match (self, tensor.element_type()) {
            (Self::Stablehlo, element) => format!("tensor<{dims}{element}>"),
            (Self::Vhlo, ElementType::Pred) => format!("!vhlo.tensor_v1<{dims}!vhlo.bool_v1>"),
            (Self::Vhlo, complex @ (ElementType::C64 | ElementType::C128)) => {
                format!("!vhlo.tensor_v1<{dims}!vhlo.complex_v1<!vhlo.f{}_v1>>", complex.bits() / 2)
            }
            (Self::Vhlo, element) => format!("!vhlo.tensor_v1<{dims}!vhlo.{element}_v1>"),
        }
    }

    pub fn literal(self, literal: &Literal) -> String {
        let of_kind = |kind: &str, plain: String| match self {
            Self::Stablehlo => plain,
            Self::Vhlo => format!("#vhlo.{kind}_v1<{plain}>"),
        };
        match (self, literal) {
            (_, Literal::Bool(flag)) => of_kind("bool", flag.to_string()),
            (_, Literal::Integer(number)) => of_kind("integer", format!("{number} : i64")),
            (_, Literal::Verbatim(text)) => (*text).into(),
            (Self::Stablehlo, Literal::Symbol(name)) => format!("@{name}"),
            (Self::Vhlo, Literal::Symbol(name)) => self.literal(&Literal::String(name.clone().into())),
            (_, Literal::ConvolutionDimensions([input, kernel, output])) => {
                let labels = |positions: &[i64], others: [&str; 2]| {
                    let names = (0..positions.len() - 2)
                        .map(|spatial| spatial.to_string())
                        .chain(others.map(Into::into));
                    list(positions.iter().zip(names).collect::<BTreeMap<_, _>>().values())
                };
                let (input, kernel, output) =
                    (labels(input, ["b", "f"]), labels(kernel, ["i", "o"]), labels(output, ["b", "f"]));
                format!("#stablehlo.conv<[{input}]x[{kernel}]->[{output}]>")
            }
            (_, Literal::Channel(handle)) => {
                format!("#stablehlo.channel_handle<handle = {handle}, type = 1>")
            }
            (Self::Stablehlo, Literal::Integers(items)) => array(items, "i64"),
            (Self::Stablehlo, Literal::Bools(items)) => array(items, "i1"),
            (Self::Vhlo, Literal::Integers(items)) => of_kind("tensor", dense(items, "i64")),
            (Self::Vhlo, Literal::Bools(items)) => of_kind("tensor", dense(items, "i1")),
            (_, Literal::Table(items, width)) => {
                let rows: Vec<_> =
                    items.chunks(*width.max(&1)).map(|row| format!("[{}]", list(row))).collect();
                let listed = if rows.is_empty() { String::new() } else { format!("[{}]", list(&rows)) };
                of_kind("tensor", format!("dense<{listed}> : tensor<{}x{width}xi64>", rows.len()))
            }
            (_, Literal::Splat(number, tensor)) => {
                let element = match tensor.element_type() {
                    ElementType::C64 | ElementType::C128 => format!("({number}.0, 0.0)"),
                    float if float.is_float() => format!("{number}.0"),
                    _ => number.to_string(),
                };
                of_kind("tensor", format!("dense<{element}> : {}", Self::Stablehlo.tensor(tensor)))
            }
            (_, Literal::String(bytes)) => {
                let escaped = |byte: &u8| match byte.is_ascii_alphanumeric() {
                    true => char::from(*byte).to_string(),
                    false => format!("\\{byte:02X}"),
                };
                of_kind("string", format!("\"{}\"", bytes.iter().map(escaped).collect::<String>()))
            }
            (_, Literal::Layouts(orders)) => of_kind(
                "array",
                format!("[{}]", list(orders.iter().map(|order| of_kind("tensor", dense(order, "index"))))),
            ),
            (Self::Stablehlo, Literal::Enum(name, case)) => format!("#stablehlo<{name} {case}>"),
            (Self::Vhlo, Literal::Enum(name, case)) => format!("#vhlo<{name}_v1 {case}>"),
            (Self::Stablehlo, Literal::WithEntry(key, value)) => {
                format!("{{{key} = {}}}", self.literal(value))
            }
            (Self::Vhlo, Literal::WithEntry(key, value)) => {
                format!("#vhlo.dict_v1<{{#vhlo.string_v1<\"{key}\"> = {}}}>", self.literal(value))
            }
        }
    }

    /// Returns the attributes of a private function that takes and returns one such tensor.
    pub fn function(self, name: &str, tensor: &Tensor) -> String {
        let (tensor, string) =
            (self.tensor(tensor), |text: &str| self.literal(&Literal::String(text.into())));
        let signature = match self {
            Self::Stablehlo => format!("({tensor}) -> {tensor}"),
            Self::Vhlo => format!(
                "#vhlo.type_v1<!vhlo.func_v1<({tensor}) -> {tensor}>>, arg_attrs = #vhlo.array_v1<[]>, res_attrs = #vhlo.array_v1<[]>"
            ),
        };
        format!(
            "{{sym_name = {}, sym_visibility = {}, function_type = {signature}}}",
            string(name),
            string("private")
        )
    }

    /// Returns the entries of a dictionary, without its braces.
    pub fn entries(self, attributes: &[(&str, Literal)]) -> String {
        list(attributes.iter().map(|(key, value)| format!("{key} = {}", self.literal(value))))
    }
}
