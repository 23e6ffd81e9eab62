//! Reads `XLA_FLAGS` as XLA does, to see which flags a user has set.

use std::ffi::OsString;
use std::path::Path;

use crate::Result;

/// The variable's value, and the contents of the file that it names, if it names one.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct XlaFlags {
    pub variable: OsString,
    pub file: Vec<u8>,
}

impl XlaFlags {
    /// The caller must be [reading the environment](super::load::reading_environment).
    pub fn read() -> Result<Self> {
        let variable = std::env::var_os("XLA_FLAGS").unwrap_or_default();
        let named = Some(Path::new(&variable)).filter(|path| path.is_file());
        let file = named.map(super::config::read_small).transpose()?.unwrap_or_default();
        Ok(Self { variable, file })
    }

    /// Returns the last value that a flag is given, which is empty if it is only named.
    pub fn get(&self, name: &str) -> Option<String> {
        self.all().into_iter().rfind(|(given, _)| given == name).map(|(_, value)| value)
    }

    /// Returns the flags as the plugin gets them, or `None` if the variable neither has any nor names a file.
    pub fn text(&self) -> Option<&[u8]> {
        let variable = self.variable.as_encoded_bytes();
        if variable.is_empty() || variable.trim_ascii_start().starts_with(b"-") {
            return Some(variable);
        }
        Path::new(&self.variable).is_file().then_some(&self.file)
    }

    /// Returns the name and value of each flag, in order.
    pub fn all(&self) -> Vec<(String, String)> {
        let bytes = if self.file.is_empty() { self.variable.as_encoded_bytes() } else { &self.file };
        parse(&String::from_utf8_lossy(bytes))
    }
}

/// A value may be in quotes, which is all that XLA takes from the shell's syntax. It stops at the first word
/// that is not a flag.
fn parse(mut text: &str) -> Vec<(String, String)> {
    let is_space = |c: char| c.is_ascii_whitespace();
    let mut flags = Vec::new();
    while let Some(flag) = text.trim_start_matches(is_space).strip_prefix('-') {
        let (name, rest) = flag.split_at(flag.find(|c| c == '=' || is_space(c)).unwrap_or(flag.len()));
        let value;
        (value, text) = match rest.strip_prefix('=') {
            None => ("", rest),
            Some(rest) if rest.starts_with(['"', '\'']) => {
                let (quote, mut is_escaped) = (rest.as_bytes()[0] as char, false);
                let closes = |c| {
                    let closes = c == quote && !is_escaped;
                    is_escaped = quote == '"' && c == '\\' && !is_escaped;
                    closes
                };
                rest[1..].split_once(closes).unwrap_or((&rest[1..], ""))
            }
            Some(rest) => rest.split_once(is_space).unwrap_or((rest, "")),
        };
        flags.push((name.trim_start_matches('-').to_owned(), value.to_owned()));
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_inside_quotes_or_after_a_stray_word_is_not_set() {
        let get = |text: &str| XlaFlags { variable: text.into(), file: Vec::new() }.get("a");
        assert_eq!(get(" --a=1\n\t--b --a='2 3'").as_deref(), Some("2 3"));
        assert_eq!(get("--b=\"x\\\\\" --a").as_deref(), Some(""));
        for unset in ["", "--aa=1", "--b='x --a=1'", "--b=\"x\\\" --a=1\"", "--b stray --a=1", "--b='é --a=1"]
        {
            assert_eq!(get(unset), None, "{unset}");
        }
    }
}
