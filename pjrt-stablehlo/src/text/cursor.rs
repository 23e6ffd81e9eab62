//! The tokens of MLIR's text. Each method first passes over spaces and comments.

use crate::ir::Bytes;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    code: &'a [u8],
    pub at: usize,
    /// The deepest nesting of brackets that it has passed over.
    pub deepest: usize,
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'.')
}

impl<'a> Cursor<'a> {
    pub fn new(code: &'a [u8]) -> Self {
        Self { code, at: 0, deepest: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.code[self.at..]
    }

    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.code[start..self.at]
    }

    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.rest() {
                [b' ' | b'\n' | b'\t' | b'\r', ..] => self.at += 1,
                rest @ [b'/', b'/', ..] => self.at += memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
                rest => return rest.first().copied(),
            }
        }
    }

    pub fn sees(&mut self, token: &str) -> bool {
        self.peek() == token.bytes().next() && self.rest().starts_with(token.as_bytes())
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_there = self.sees(token);
        self.at += if is_there { token.len() } else { 0 };
        is_there
    }

    pub fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().position(|byte| !belongs(*byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    /// Reads an identifier or an unsigned number. It is empty if there is neither.
    pub fn word(&mut self) -> &'a [u8] {
        self.peek();
        self.take_while(is_in_word)
    }

    /// Reads a name with its sign, such as `%x`, `#loc1` or `^bb0`. The cursor must be at the sign.
    pub fn prefixed(&mut self) -> &'a [u8] {
        let start = self.at;
        self.at += 1;
        self.take_while(|byte| is_in_word(byte) || byte == b'-');
        self.since(start)
    }

    /// Reads a value, and returns its name without the count of `%pair:2` or the index of `%pair#1`.
    pub fn value(&mut self) -> &'a [u8] {
        self.peek();
        let (name, mut ahead) = (self.prefixed(), *self);
        if (ahead.eat(":") || ahead.eat("#")) && ahead.digits().is_some() {
            *self = ahead;
        }
        name
    }

    /// Tells a dictionary from a region, by what follows its first word. The cursor must be at the brace.
    pub fn sees_dictionary(mut self) -> bool {
        self.at += 1;
        let key = self.raw_string().unwrap_or_else(|| self.word());
        matches!(self.peek(), Some(b'=' | b',' | b':' | b'}')) && !key.ends_with(b"return")
    }

    /// Reads decimal digits, as in a shape, where `0x3` is two dimensions.
    pub fn digits(&mut self) -> Option<u64> {
        self.peek();
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        // A number that is too large stays too large.
        let append = |all: u64, digit: &u8| all.saturating_mul(10).saturating_add((digit - b'0').into());
        (!digits.is_empty()).then(|| digits.iter().fold(0, append))
    }

    pub fn integer(&mut self) -> Option<i64> {
        let is_negative = self.eat("-");
        let word = str::from_utf8(self.word()).ok()?;
        let size =
            word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| i64::from_str_radix(hex, 16)).ok()?;
        Some(if is_negative { -size } else { size })
    }

    /// Reads all the rest as integers or booleans, which may be in nested lists.
    pub fn integers(&mut self) -> Option<Vec<i64>> {
        let mut all = Vec::new();
        while self.peek().is_some() {
            if !(self.eat("[") || self.eat("]") || self.eat(",")) {
                let flag = ["false", "true"].iter().position(|flag| self.eat(flag));
                all.push(flag.map(|flag| flag as i64).or_else(|| self.integer())?);
            }
        }
        Some(all)
    }

    /// Reads a string, and leaves its escapes in.
    pub fn raw_string(&mut self) -> Option<&'a [u8]> {
        self.expect("\"")?;
        let start = self.at;
        loop {
            let Some(length) = memchr::memchr2(b'"', b'\\', self.rest()) else {
                self.at = self.code.len();
                return None;
            };
            self.at += length + 1;
            if self.code[self.at - 1] == b'"' {
                return Some(&self.code[start..self.at - 1]);
            }
            self.at = self.code.len().min(self.at + 1);
        }
    }

    pub fn string(&mut self) -> Option<Bytes<'a>> {
        let mut rest = self.raw_string()?;
        if memchr::memchr(b'\\', rest).is_none() {
            return Some(rest.into());
        }
        let mut bytes = Vec::with_capacity(rest.len());
        while !rest.is_empty() {
            let (byte, length) = match rest {
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
                [b'\\', high, low, ..] => (hex_byte([*high, *low])?, 3),
                _ => (rest[0], 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        Some(bytes.into())
    }

    /// Reads a key or a symbol's name, which may be quoted.
    pub fn name(&mut self) -> Option<Bytes<'a>> {
        if self.sees("\"") {
            self.string()
        } else {
            Some(self.word()).filter(|word| !word.is_empty()).map(Into::into)
        }
    }

    /// Passes over everything up to the next comma or closing bracket of this level, which it leaves.
    pub fn skip_item(&mut self) -> Option<()> {
        self.skip_until(true)
    }

    /// Passes over a pair of brackets, and returns what is between them. The cursor must be at the first.
    pub fn group(&mut self) -> Option<&'a [u8]> {
        self.at += 1;
        let start = self.at;
        self.close().map(|()| &self.code[start..self.at - 1])
    }

    /// Passes over the closing bracket of this level.
    pub fn close(&mut self) -> Option<()> {
        self.skip_until(false).map(|()| self.at += 1)
    }

    fn skip_until(&mut self, stops_at_comma: bool) -> Option<()> {
        let mut depth = 0_usize;
        loop {
            match self.rest() {
                [] => return None,
                [b'"', ..] => drop(self.raw_string()?),
                [b'/', b'/', ..] => drop(self.peek()),
                // An arrow, and the comparisons of an affine set.
                [b'-', b'>', ..] | [b' ', b'<' | b'>', b'=', ..] => self.at += 2,
                [b'(' | b'[' | b'{' | b'<', ..] => {
                    (depth, self.at, self.deepest) = (depth + 1, self.at + 1, self.deepest.max(depth + 1))
                }
                [b')' | b']' | b'}' | b'>', ..] if depth == 0 => return Some(()),
                [b')' | b']' | b'}' | b'>', ..] => (depth, self.at) = (depth - 1, self.at + 1),
                [b',', ..] if depth == 0 && stops_at_comma => return Some(()),
                _ => self.at += 1,
            }
        }
    }

    /// Reads items up to the bracket `close`, with commas between them.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    /// Reads `name =`.
    pub fn field(&mut self, name: &str) -> Option<()> {
        self.expect(name).and_then(|()| self.expect("="))
    }
}

pub(crate) fn hex_byte(digits: [u8; 2]) -> Option<u8> {
    u8::from_str_radix(str::from_utf8(&digits).ok()?, 16).ok()
}
