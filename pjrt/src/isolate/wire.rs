//! The library's public types as they pass between a parent and its child. These copies keep serde, and the
//! form of the messages, out of the public API.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Code, ErrorKind, PluginSource};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Value {
    Str(String),
    Bytes(Vec<u8>),
    Int(i64),
    Ints(Vec<i64>),
    /// A float as its bits, since JSON has no NaN.
    Float(u32),
    Bool(bool),
}

/// Options or attributes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Values(BTreeMap<String, Value>);

impl Values {
    pub fn new<'a>(values: impl IntoIterator<Item = (impl ToString, &'a crate::Value)>) -> Self {
        let copy = |value: &crate::Value| match value.clone() {
            crate::Value::Str(text) => Value::Str(text),
            crate::Value::Bytes(bytes) => Value::Bytes(bytes),
            crate::Value::Int(number) => Value::Int(number),
            crate::Value::Ints(list) => Value::Ints(list),
            crate::Value::Float(number) => Value::Float(number.to_bits()),
            crate::Value::Bool(flag) => Value::Bool(flag),
        };
        Self(values.into_iter().map(|(name, value)| (name.to_string(), copy(value))).collect())
    }

    pub fn collect<T: FromIterator<(String, crate::Value)>>(self) -> T {
        let original = |value| match value {
            Value::Str(text) => crate::Value::Str(text),
            Value::Bytes(bytes) => crate::Value::Bytes(bytes),
            Value::Int(number) => crate::Value::Int(number),
            Value::Ints(list) => crate::Value::Ints(list),
            Value::Float(bits) => crate::Value::Float(f32::from_bits(bits)),
            Value::Bool(flag) => crate::Value::Bool(flag),
        };
        self.0.into_iter().map(|(name, value)| (name, original(value))).collect()
    }
}

/// An error without its backtrace. A path is an `OsString`, since it need not be UTF-8.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Error {
    /// An index into `ErrorKind::ALL`.
    kind: usize,
    code: Option<u32>,
    function: Option<String>,
    plugin: Option<OsString>,
    message: String,
    is_abridged: bool,
    advice: Option<String>,
    payloads: Vec<(String, Vec<u8>)>,
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        let details = error.details().clone();
        Self {
            kind: details.kind as usize,
            code: details.code.map(Code::number),
            function: details.function.map(Into::into),
            plugin: error.plugin().map(Into::into),
            message: details.message,
            is_abridged: details.is_abridged,
            advice: details.advice,
            payloads: details.payloads,
        }
    }
}

impl Error {
    pub fn into_error(self) -> crate::Error {
        crate::Error::new(ErrorKind::ALL[self.kind % ErrorKind::ALL.len()], self.message).edit(|details| {
            details.code = self.code.map(Code);
            details.function = self.function.map(Into::into);
            details.plugin = self.plugin.map(|path| PathBuf::from(path).into());
            (details.is_abridged, details.advice, details.payloads) =
                (self.is_abridged, self.advice, self.payloads);
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "crate::Origin")]
enum Origin {
    Path,
    NamesAndLibraryPaths,
    TpuLibraryPath,
    PluginLibraryPath,
    Installed,
    SitePackages,
}

/// A plugin's source with its settings, so that the child does not search again.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    name: String,
    version: Option<String>,
    path: OsString,
    #[serde(with = "Origin")]
    origin: crate::Origin,
    setup: Result<Values, Error>,
    wait: Duration,
    restore_signal_handlers: bool,
    forced_quirks: Vec<String>,
}

impl From<&PluginSource> for Source {
    fn from(source: &PluginSource) -> Self {
        let PluginSource { name, version, path, origin, setup, wait, restore_signal_handlers, forced_quirks } =
            source.clone();
        let setup = setup.map(|options| Values::new(options.iter())).map_err(Error::from);
        Self { name, version, path: path.into(), origin, setup, wait, restore_signal_handlers, forced_quirks }
    }
}

impl Source {
    /// Returns the source that this was made from.
    ///
    /// # Safety
    ///
    /// It must have been made from one, since a source vouches for its path.
    pub unsafe fn into_source(self) -> PluginSource {
        let Self { name, version, path, origin, setup, wait, restore_signal_handlers, forced_quirks } = self;
        let setup = setup.map(Values::collect).map_err(Error::into_error);
        PluginSource {
            name,
            version,
            path: path.into(),
            origin,
            setup,
            wait,
            restore_signal_handlers,
            forced_quirks,
        }
    }
}
