//! All that the command prints. Text from plugins, stores and file names is never trusted with the
//! terminal.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value as Json;

/// Control characters, and those that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text for one line or one cell.
pub fn escape(text: impl Display) -> String {
    let mut escaped = String::new();
    for c in text.to_string().chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

fn escape_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| escape(line) + "\n").collect()
}

/// Puts `margin` before each line but the first.
pub fn hang(text: impl Display, margin: &str) -> String {
    text.to_string().replace('\n', &format!("\n{margin}"))
}

/// Writes to standard output. A closed pipe is not an error: the reader has had enough.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    stream(|stdout| stdout.write_all(bytes))
}

/// [`bytes`], for more than is worth holding in memory.
pub fn stream(write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
    let mut stdout = std::io::BufWriter::new(std::io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

/// Prints a result.
pub fn text(text: impl Display) -> Result<()> {
    bytes(escape_lines(text).as_bytes())
}

/// Prints a result as JSON.
pub fn json(document: &Json) -> Result<()> {
    bytes(json_text(document).as_bytes())
}

/// Escapes also the characters that JSON would let through.
pub fn json_text(document: &Json) -> String {
    let mut escaped = String::new();
    for c in format!("{document:#}\n").chars() {
        if is_unsafe(c) && c != '\n' { escaped += &format!("\\u{:04x}", c as u32) } else { escaped.push(c) }
    }
    escaped
}

/// Prints a message on standard error.
pub fn note(message: impl Display) {
    let _ = std::io::stderr().write_all(escape_lines(message).as_bytes());
}

/// A bar on standard error, which is drawn only if that is a terminal.
pub fn progress_bar(length: u64, template: &str) -> ProgressBar {
    ProgressBar::new(length).with_style(bar_style(template)).with_finish(indicatif::ProgressFinish::AndClear)
}

pub fn bar_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}

/// A JSON value as a person would write it.
pub fn plain(value: &Json) -> String {
    match value {
        Json::Null => "-".into(),
        Json::String(text) => text.clone(),
        Json::Array(items) if items.is_empty() => "-".into(),
        Json::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Returns an error's contexts and its cause. The library's message has the text of its own source already.
pub fn describe(error: &anyhow::Error) -> String {
    let ours = error.chain().position(|link| link.is::<pjrt::Error>()).map_or(usize::MAX, |index| index + 1);
    error.chain().take(ours).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
