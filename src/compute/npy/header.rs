//! The header of a `.npy` file, which is a Python dict such as `{'descr': '<f4', 'fortran_order': False, 'shape': (2,)}`.

use anyhow::{Result, anyhow, bail, ensure};
use pjrt::Shape;

use super::{MAGIC, SAVE_AGAIN, dtype};

/// What the data's offset is a multiple of.
const ALIGNMENT: usize = 64;

pub struct Header<'a> {
    pub descr: &'a str,
    pub is_column_major: bool,
    pub dims: Vec<usize>,
}

/// The text that is left to read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn string(&mut self) -> Option<&'a str> {
        // Python 2 marked text with `u`.
        self.eat("u");
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote))?;
        self.0.split_once(quote).map(|(text, rest)| (text, self.0 = rest).0)
    }

    fn digits(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start();
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).filter(|end| *end > 0)?);
        // Python 2 marked long integers with `L`.
        self.0 = rest.strip_prefix('L').unwrap_or(rest);
        Some(digits)
    }

    /// Reads items up to the closing bracket, with commas between them and perhaps after them.
    fn items(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.expect(open)?;
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Some(())
    }
}

impl<'a> Header<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (mut descr, mut order, mut dims, mut is_structured) = (None, None, None, false);
        let mut cursor = Cursor(text);
        let parsed = cursor.items(["{", "}"], |cursor| {
            match (cursor.string()?, cursor.expect(":")?).0 {
                "descr" => {
                    is_structured = cursor.eat("[");
                    descr = Some(cursor.string()?);
                }
                "fortran_order" => order = Some(["False", "True"].into_iter().find(|word| cursor.eat(word))?),
                "shape" => {
                    let dims = dims.insert(Vec::new());
                    cursor.items(["(", ")"], |cursor| cursor.digits().map(|digits| dims.push(digits)))?;
                }
                _ => return None,
            }
            Some(())
        });
        ensure!(!is_structured, "it is a structured array\nSave each field to a file of its own.");
        let (Some(()), Some(descr), Some(order), Some(dims), "") =
            (parsed, descr, order, dims, cursor.0.trim())
        else {
            bail!("its header is damaged\n{SAVE_AGAIN}");
        };
        let dims: Option<Vec<usize>> = dims.iter().map(|digits| digits.parse().ok()).collect();
        let fits = |dims: &Vec<usize>| {
            dims.iter()
                .try_fold(1_isize, |product, dim| product.checked_mul((*dim).max(1).try_into().ok()?))
                .is_some()
        };
        let dims = (dims.filter(fits))
            .ok_or_else(|| anyhow!("its header claims a shape too large for any machine\n{SAVE_AGAIN}"))?;
        Ok(Self { descr, is_column_major: order == "True", dims })
    }

    /// Returns the stride of each axis, in elements.
    pub fn strides(&self) -> Vec<isize> {
        let faster =
            |axis: usize| if self.is_column_major { &self.dims[..axis] } else { &self.dims[axis + 1..] };
        (0..self.dims.len()).map(|axis| faster(axis).iter().product::<usize>() as isize).collect()
    }
}

/// Returns what goes before row-major data in this machine's byte order.
pub fn header(shape: &Shape) -> Result<Vec<u8>> {
    let dims: String = shape.dims().iter().map(|dim| format!("{dim}, ")).collect();
    let descr = dtype::descr(shape.element_type());
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({dims}), }}");
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let padded = format!("{text:0$}\n", length - 1);
    Ok([MAGIC, &[1, 0], &u16::try_from(length)?.to_le_bytes(), padded.as_bytes()].concat())
}
