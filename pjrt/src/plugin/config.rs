//! JAX's plugin configuration file: `{"library_path": "…", "create_options": {…}}`.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::error::near_miss;
use crate::options::{ValueType, known};
use crate::{Error, ErrorKind, Options, Result, Value};

const MAX_BYTES: u64 = 32 << 20;
const KEYS: [&str; 2] = ["library_path", "create_options"];
const EXAMPLE: &str =
    r#"Write it as in {"library_path": "plugin.so", "create_options": {"cpu_device_count": 8}}."#;

/// Returns the library's path, which is relative to the file's folder, and the client options.
pub(super) fn read(path: &Path) -> Result<(PathBuf, Options)> {
    let (library, options) = parse(&read_small(path)?).map_err(|error| {
        error.explain(ErrorKind::InvalidArgument, format!("cannot use the configuration {}", path.display()))
    })?;
    Ok((path.parent().unwrap_or(path).join(library), options))
}

pub(super) fn read_small(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause| Error::io("read", path, cause);
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        let message = format!("{} is not a regular file of at most {} MiB", path.display(), MAX_BYTES >> 20);
        return Err(Error::invalid(message).advise("Check that the path is that of a JSON file."));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    Ok(bytes)
}

pub(crate) fn parse(bytes: &[u8]) -> Result<(PathBuf, Options)> {
    let refuse = |problem: String| Error::invalid(problem).advise(EXAMPLE);
    let (text, _, false) = encoding_rs::UTF_8.decode(bytes) else {
        return Err(Error::invalid("it is not UTF-8 text").advise("Save it as UTF-8."));
    };
    let json: Json =
        serde_json::from_str(&text).map_err(|cause| refuse(format!("it is not JSON: {cause}")))?;
    let fields = json.as_object().ok_or_else(|| refuse("it is not a JSON object".into()))?;
    for key in fields.keys().filter(|key| !KEYS.contains(&key.as_str())) {
        if let Some(meant) = near_miss(key, KEYS) {
            return Err(
                Error::invalid(format!("it has the key {key:?}")).advise(format!("Did you mean {meant}?"))
            );
        }
    }
    let library = json["library_path"].as_str().filter(|path| !path.is_empty() && !path.contains('\0'));
    let library = library.ok_or_else(|| refuse("it has no library_path, or that is not a path".into()))?;
    let options = match &json["create_options"] {
        Json::Null => Options::new(),
        Json::Object(all) => {
            all.iter().map(|(name, json)| Ok((name, option(name, json)?))).collect::<Result<_>>()?
        }
        _ => return Err(refuse("its create_options is not an object".into())),
    };
    Ok((library.into(), options))
}

fn option(name: &str, json: &Json) -> Result<Value> {
    let value = match json {
        Json::String(text) => Some(text.as_str().into()),
        Json::Bool(flag) => Some((*flag).into()),
        // JSON writers turn 1.0 into 1, and 1 into 1.0.
        Json::Number(number) => match (known::value_type(name), whole(json)) {
            (Some(ValueType::Int), Some(integer)) => Some(Value::Int(integer)),
            (wanted, _) if number.is_f64() || wanted == Some(ValueType::Float) => {
                number.as_f64().map(Value::from)
            }
            (_, integer) => integer.map(Value::Int),
        },
        Json::Array(items) => items.iter().map(whole).collect::<Option<Vec<_>>>().map(Value::Ints),
        Json::Null | Json::Object(_) => None,
    };
    value.ok_or_else(|| {
        Error::invalid(format!("option {name:?} has a value that PJRT cannot carry"))
            .advise("Give a string, a number, true or false, or a list of 64-bit integers.")
    })
}

/// An integer, also one written as `8.0` if a double holds it exactly.
fn whole(json: &Json) -> Option<i64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < (1_u64 << 53) as f64;
    json.as_i64().or_else(|| json.as_f64().filter(is_exact).map(|number| number as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_number_gets_the_type_of_its_option() {
        for (name, json, expected) in [
            ("cpu_device_count", "3.0", Value::Int(3)),
            ("cpu_device_count", "3.5", Value::Float(3.5)),
            ("visible_devices", "[0.0, 1]", Value::Ints(vec![0, 1])),
            ("memory_fraction", "1", Value::Float(1.0)),
            ("unknown", "3.0", Value::Float(3.0)),
            ("unknown", "3", Value::Int(3)),
        ] {
            assert_eq!(option(name, &json.parse().unwrap()).unwrap(), expected, "{name} {json}");
        }
    }
}
