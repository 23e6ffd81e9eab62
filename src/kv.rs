//! `pjrt kv`. It loads no plugin, so it needs no child.

use std::ffi::OsString;
use std::io::{IsTerminal, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pjrt::kv::{MAX_VALUE_BYTES, Store};
use serde_json::json;

use crate::cli::Global;
use crate::job::JobFlags;
use crate::{Succeeded, output};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    job: JobFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set a key, which can be done once
    Put {
        key: String,
        /// The value, or - to read it from standard input
        #[arg(allow_negative_numbers = true)]
        value: OsString,
    },
    /// Wait for a key and print its value
    Get { key: String },
    /// Print a key's value, or fail if it is not set
    TryGet { key: String },
    /// Print the keys that start with some text
    List {
        #[arg(id = "start", value_name = "PREFIX", default_value = "")]
        start: String,
    },
    /// Remove a key
    Delete { key: String },
}

pub fn run(global: &Global, Arguments { action, job: flags }: &Arguments) -> Result<Succeeded> {
    let Some(url) = flags.url() else {
        use clap::CommandFactory;
        let message = "kv needs a store: give --store URL, or set PJRT_STORE";
        crate::cli::Cli::command().error(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
    };
    // XLA's service answers only the members of its job.
    let job = url.to_ascii_lowercase().starts_with("xla://").then(|| flags.join(global)).transpose()?;
    let store = match &job {
        Some(job) => job.store().clone(),
        None => pjrt::kv::open_with_timeout(url, global.timeout)?,
    };
    if !matches!(action, Action::Put { value, .. } if value == "-") {
        explain_a_long_wait(store.address(), global.timeout);
    }
    act(global, &*store, flags.prefix.as_deref().unwrap_or_default(), action).map(|()| true)
}

/// A mistyped address is otherwise silent until the timeout.
fn explain_a_long_wait(address: String, timeout: Duration) {
    const PATIENCE: Duration = Duration::from_secs(5);
    if timeout > PATIENCE * 2 && std::io::stderr().is_terminal() {
        let _ = std::thread::Builder::new().spawn(move || {
            std::thread::sleep(PATIENCE);
            output::note(format_args!("note: still waiting for {address}; --timeout is {timeout:?}"));
        });
    }
}

fn act(global: &Global, store: &dyn Store, prefix: &str, action: &Action) -> Result<()> {
    let full = |key: &str| format!("{prefix}{key}");
    let done = |key| if global.json { output::json(&json!({"key": key})) } else { Ok(()) };
    match action {
        Action::Put { key, value } if value == "-" => {
            let mut bytes = Vec::new();
            // One byte past the limit is enough for the store to refuse it.
            std::io::stdin()
                .take(MAX_VALUE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
                .context("cannot read standard input")?;
            store.put(&full(key), &bytes)?;
            done(key)
        }
        Action::Put { key, value } => {
            store.put(&full(key), value.as_encoded_bytes())?;
            done(key)
        }
        Action::Get { key } => print_value(global, key, &store.get(&full(key), global.timeout)?),
        Action::TryGet { key } => match store.try_get(&full(key))? {
            Some(value) => print_value(global, key, &value),
            None => bail!("the key {key:?} was not found in {}\nUse `get` to wait for it.", store.address()),
        },
        Action::List { start } => {
            let keys = store.list(&full(start))?;
            let keys: Vec<&str> = keys.iter().filter_map(|key| key.strip_prefix(prefix)).collect();
            if global.json {
                return output::json(&json!({"keys": keys}));
            }
            output::bytes(keys.iter().map(|key| output::escape(key) + "\n").collect::<String>().as_bytes())
        }
        Action::Delete { key } => {
            store.delete(&full(key))?;
            done(key)
        }
    }
}

fn print_value(global: &Global, key: &str, value: &[u8]) -> Result<()> {
    match (global.json, str::from_utf8(value)) {
        (true, Ok(text)) => output::json(&json!({"key": key, "value": text})),
        (true, Err(_)) => {
            output::json(&json!({"key": key, "value": null, "hex": base16ct::lower::encode_string(value)}))
        }
        _ if !std::io::stdout().is_terminal() => output::bytes(value),
        (_, Ok(text)) => output::text(text),
        (_, Err(_)) => output::text(value.escape_ascii()),
    }
}
