//! The options that JAX gives a GPU client from the environment. An option that is set already wins.

use crate::job::local::LocalRank;
use crate::options::known::{self, Target};
use crate::plugin::load::reading_environment;
use crate::{Error, Options, Result, Value};

type Parse = fn(&str) -> Option<Value>;

/// Each variable, its option, and how JAX reads it.
const VARIABLES: [(&str, &str, Parse); 5] = [
    ("XLA_PYTHON_CLIENT_PREALLOCATE", "preallocate", |text| Some((!["false", "0"].contains(&text)).into())),
    ("XLA_PYTHON_CLIENT_ALLOCATOR", "allocator", |text| Some(text.into())),
    ("XLA_CLIENT_MEM_FRACTION", "memory_fraction", fraction),
    ("XLA_PYTHON_CLIENT_MEM_FRACTION", "memory_fraction", fraction),
    ("XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB", "collective_memory_size", |text| {
        text.parse::<i64>().ok()?.checked_mul(1 << 20).map(Value::Int)
    }),
];

fn fraction(text: &str) -> Option<Value> {
    text.parse().ok().map(Value::Float)
}

pub(super) fn add(options: &mut Options, is_one_of_several_nodes: bool) -> Result<()> {
    for (variable, name, parse) in VARIABLES {
        let text = reading_environment(|| Ok(std::env::var(variable).unwrap_or_default()))?
            .trim()
            .to_ascii_lowercase();
        let is_replaced = name == "memory_fraction" && options.get("memory_fraction_policy").is_some();
        if text.is_empty() || options.get(name).is_some() || is_replaced {
            continue;
        }
        let value = parse(&text)
            .ok_or_else(|| Error::invalid("that is not a number").advise("Correct it or unset it."));
        let checked = value.and_then(|value| known::check(Target::Client, name, &value).map(|()| value));
        options.set(name, checked.map_err(|error| error.context(format!("{variable} is {text:.60?}")))?);
    }
    if is_one_of_several_nodes && options.get("visible_devices").is_none() {
        options.extend(LocalRank::detect()?.gpus.map(|gpus| ("visible_devices", gpus)));
    }
    Ok(())
}
