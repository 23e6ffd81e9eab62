//! Makes changes to a program's text. Every operation stays on its line, so that the compiler's errors still point there.

use std::collections::HashSet;
use std::ops::Range;

use super::Cursor;
use crate::Tensor;
use crate::edit::{Change, Dialect, Literal, Source, Step, Value};
use crate::ir::{self, Edit};
use crate::structure::Structure;

/// Where the parts of one operation are.
#[derive(Default)]
struct Parts<'a> {
    result: Range<usize>,
    operands: Vec<Range<usize>>,
    /// The key and the value of each attribute.
    entries: Vec<(ir::Bytes<'a>, Range<usize>)>,
    /// Just inside the brace of its last dictionary of attributes, and whether that is empty.
    dictionary: Option<(usize, bool)>,
    /// From the colon to the end of its types.
    signature: Range<usize>,
}

/// `starts` has the offset of each operation. A change whose operation cannot be taken apart is returned as the error.
pub(crate) fn apply<'c>(
    code: &[u8],
    structure: &Structure<'_>,
    starts: &[u32],
    changes: &'c [Change],
) -> Result<Vec<u8>, &'c Change> {
    let (module, mut edits, prefix) = (&structure.module, Vec::new(), unused_prefix(code));
    for change in changes {
        // A block ends in a terminator, so every operation that is changed has a successor.
        let (id, parent) = (change.operation, module.operations[change.operation].parent);
        let next = (id + 1..starts.len()).find(|next| module.operations[*next].parent == parent);
        let span = starts[id] as usize..starts[next.ok_or(change)?] as usize;
        let writer = Writer {
            code,
            change,
            parts: parts(code, &span).ok_or(change)?,
            prefix: format!("{prefix}{id}_"),
        };
        edits.extend(writer.edits(span).ok_or(change)?);
        for (name, tensor) in change.steps.iter().filter_map(|step| Some((step.function()?, &step.result))) {
            let at = starts[structure.function_around(id).ok_or(change)?] as usize;
            let tensor = Dialect::Stablehlo.tensor(tensor);
            let function =
                format!("func.func private @{name}(%x: {tensor}) -> {tensor} {{ return %x : {tensor} }} ");
            edits.push((at..at, function.into()));
        }
    }
    Ok(ir::edited(code, 0..code.len(), edits))
}

/// Returns a start for the names of new values that no name in the program has.
fn unused_prefix(code: &[u8]) -> String {
    const STEM: &str = "%mended";
    let digits = |at: usize| code[at + STEM.len()..].split(|byte| !byte.is_ascii_digit()).next();
    let taken: HashSet<_> = memchr::memmem::find_iter(code, STEM).filter_map(digits).collect();
    let free = (0..).find(|number: &usize| !taken.contains(number.to_string().as_bytes()));
    format!("{STEM}{}_", free.unwrap_or_default())
}

fn parts<'a>(code: &'a [u8], span: &Range<usize>) -> Option<Parts<'a>> {
    let (mut text, mut parts, mut depth) = (Cursor::new(&code[..span.end]), Parts::default(), 0_usize);
    text.at = span.start;
    loop {
        let (byte, start) = (text.peek()?, text.at);
        match byte {
            b'%' => {
                text.value();
                parts.operands.push(start..text.at);
            }
            b'=' if parts.result.is_empty()
                && depth == 0
                && parts.operands.first().is_some_and(|first| first.start == span.start) =>
            {
                (parts.result, text.at) = (span.start..start, start + 1);
                parts.operands.clear();
            }
            b'"' => drop(text.raw_string()?),
            b'(' => (depth, text.at) = (depth + 1, start + 1),
            b')' => (depth, text.at) = (depth.checked_sub(1)?, start + 1),
            b'<' if text.eat("<") && text.sees("{") => {
                entries(&mut text, &mut parts).and_then(|_| text.close())?
            }
            b'<' => text.close()?,
            b'{' if text.sees_dictionary() => {
                parts.dictionary = Some((start + 1, entries(&mut text, &mut parts)? == 0))
            }
            b'{' | b'[' => drop(text.group()?),
            b':' if depth == 0 => {
                return signature_end(text).map(|end| Parts { signature: start..end, ..parts });
            }
            _ => text.at += text.word().is_empty() as usize,
        }
    }
}

/// Reads a dictionary, and returns its number of entries.
fn entries<'a>(text: &mut Cursor<'a>, parts: &mut Parts<'a>) -> Option<usize> {
    text.expect("{")?;
    let entry = |text: &mut Cursor<'a>| {
        let key = text.name()?;
        let start = text.at;
        text.skip_item()?;
        parts.entries.push((key, start..text.at));
        Some(())
    };
    text.list("}", entry).map(|all| all.len())
}

fn signature_end(mut text: Cursor<'_>) -> Option<usize> {
    text.expect(":")?;
    loop {
        match text.peek()? {
            b'(' => drop(text.group()?),
            b'!' => drop(text.prefixed()),
            _ => drop(text.word()),
        }
        let mut ahead = text;
        if ahead.sees("<") {
            ahead.group()?;
            text = ahead;
        }
        if !(ahead.eat("->") || ahead.eat(",")) {
            return Some(text.at);
        }
        text = ahead;
    }
}

struct Writer<'a> {
    code: &'a [u8],
    change: &'a Change,
    parts: Parts<'a>,
    prefix: String,
}

fn signature<'t>(operands: &[Value], results: impl IntoIterator<Item = &'t Tensor>) -> String {
    let spell = |tensor| Dialect::Stablehlo.tensor(tensor);
    let operands: Vec<_> =
        operands.iter().map(|operand| Dialect::Stablehlo.tensor(&operand.tensor)).collect();
    format!(
        ": ({}) -> ({})",
        operands.join(", "),
        results.into_iter().map(spell).collect::<Vec<_>>().join(", ")
    )
}

fn joined(numbers: Range<usize>, item: impl Fn(usize) -> String) -> String {
    numbers.map(item).collect::<Vec<_>>().join(", ")
}

impl Writer<'_> {
    fn name(&self, source: Source) -> Option<String> {
        match source {
            Source::Operand(index) => Some(ir::lossy(&self.code[self.parts.operands.get(index)?.clone()])),
            Source::Step(index) => Some(format!("{}{index}", self.prefix)),
        }
    }

    /// Writes a step in the generic form.
    fn step(&self, index: usize, step: &Step) -> Option<String> {
        let is_last = self.change.is_replaced && index + 1 == self.change.steps.len();
        // A result that nothing uses need not have a name.
        let result = match is_last && !self.parts.result.is_empty() {
            true => ir::lossy(&self.code[self.parts.result.clone()]),
            false if step.results() == 0 => return Some(String::new()),
            false => joined(index..index + step.results(), |index| format!("{}{index}", self.prefix)),
        };
        let operands: Vec<_> =
            step.operands.iter().map(|each| self.name(each.source)).collect::<Option<_>>()?;
        let region = step.combiner.map_or_else(String::new, |combiner| {
            let (scalar, name) = (Dialect::Stablehlo.tensor(&step.result.with_dims([])), &self.prefix);
            let count = step.results();
            let combine = |at| {
                format!("{name}c{at} = stablehlo.{combiner} {name}a{at}, {name}a{} : {scalar} ", at + count)
            };
            format!(
                "({{ ^bb0({}): {}stablehlo.return {} : {} }}) ",
                joined(0..2 * count, |at| format!("{name}a{at}: {scalar}")),
                (0..count).map(combine).collect::<String>(),
                joined(0..count, |at| format!("{name}c{at}")),
                joined(0..count, |_| scalar.clone())
            )
        });
        Some(format!(
            "{result} = \"{}.{}\"({}) {region}{{{}}} {} ",
            if step.function().is_some() { "func" } else { "stablehlo" },
            step.name,
            operands.join(", "),
            step.entries(Dialect::Stablehlo),
            signature(&step.operands, vec![&step.result; step.results()])
        ))
    }

    fn edits(&self, span: Range<usize>) -> Option<Vec<Edit>> {
        let (change, parts) = (self.change, &self.parts);
        let steps: String =
            (0..).zip(&change.steps).map(|(index, step)| self.step(index, step)).collect::<Option<_>>()?;
        let replace = |range: &Range<usize>, text: String| -> Edit {
            let lines = memchr::memchr_iter(b'\n', &self.code[range.clone()]).count();
            (range.clone(), (text + &"\n".repeat(lines)).into())
        };
        if change.is_replaced {
            return Some(vec![replace(&span, steps)]);
        }
        let mut edits = vec![(span.start..span.start, steps.into())];
        for (range, operand) in parts.operands.iter().zip(&change.operands) {
            edits.push(replace(range, self.name(operand.source)?));
        }
        if !change.steps.is_empty() {
            edits.push(replace(&parts.signature, signature(&change.operands, &change.results)));
        }
        // An attribute in the dictionary takes the place of the one in a custom form's own syntax.
        let mut added = Vec::new();
        for (key, value) in &change.attributes {
            let given = parts.entries.iter().find(|(known, _)| **known == *key.as_bytes());
            match (given, value) {
                (Some((_, range)), whole @ Literal::WithEntry(inner, value)) => {
                    let mut text = Cursor::new(&self.code[..range.end]);
                    text.at = range.start;
                    match text.eat("=") && text.eat("{") {
                        true => {
                            edits.push(insertion((text.at, text.sees("}")), &[(inner, (**value).clone())]))
                        }
                        false if text.eat("\"\"") => {
                            edits.push(replace(range, format!(" = {}", change.dialect.literal(whole))))
                        }
                        false => return None,
                    }
                }
                (Some((_, range)), _) => {
                    edits.push(replace(range, format!(" = {}", change.dialect.literal(value))))
                }
                (None, _) => added.push((*key, value.clone())),
            }
        }
        let colon = parts.signature.start;
        edits.extend((!added.is_empty()).then(|| match parts.dictionary {
            Some(dictionary) => insertion(dictionary, &added),
            None => (colon..colon, format!("{{{}}} ", change.dialect.entries(&added)).into()),
        }));
        Some(edits)
    }
}

fn insertion((at, is_empty): (usize, bool), attributes: &[(&str, Literal)]) -> Edit {
    (at..at, (Dialect::Stablehlo.entries(attributes) + if is_empty { "" } else { ", " }).into())
}
