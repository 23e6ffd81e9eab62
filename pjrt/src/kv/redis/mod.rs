//! `redis://`: a store in Redis or Valkey.
//!
//! In format 1, a key is the stream `{pjrt}:1:key:KEY`, whose only entry has the id `0-1` and the
//! fields `writer` and `value`. The server refuses that id a second time, and wakes those who wait
//! for it. The sorted set `{pjrt}:1:index` holds the keys, and changes in the same transactions.

mod connection;
mod expiry;
mod pool;
mod resp;
mod socket;
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

use super::Store;
use super::deadline::Deadline;
use super::errors::quoted;
use super::heartbeats::BuiltIn;
use crate::digest::random_hex;
use crate::{Error, Result};
use connection::{Connection, Failure};
use pool::Pool;
use resp::{Command, Value};

const KEY_PREFIX: &str = "{pjrt}:1:key:";
const INDEX: &str = "{pjrt}:1:index";
/// Keys in one request, so that a long list does not hold up the server's other clients.
const PAGE: usize = 1000;
/// A wait is renewed this often. Nothing else tells a quiet connection from a dead one.
const LONGEST_BLOCK: Duration = Duration::from_secs(20);
/// The time that a request has for its answer, however short the timeout.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct RedisStore {
    pool: Arc<Pool>,
    timeout: Duration,
}

struct Entry {
    /// Drawn anew for each put, which can then recognise its own work.
    writer: Vec<u8>,
    value: Vec<u8>,
}

fn stream(key: &str) -> String {
    format!("{KEY_PREFIX}{key}")
}

fn items<const N: usize>(value: Value) -> Option<[Value; N]> {
    let Value::Array(items) = value else { return None };
    items.try_into().ok()
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    let Value::Bytes(bytes) = value else { return None };
    Some(bytes)
}

fn entry(reply: Value) -> Option<Entry> {
    let [stream] = items(reply)?;
    let [_name, entries] = items(stream)?;
    let [entry] = items(entries)?;
    let [_id, fields] = items(entry)?;
    let [_, writer, _, value] = items(fields)?;
    Some(Entry { writer: bytes(writer)?, value: bytes(value)? })
}

fn read(connection: &mut Connection, key: &str, wait: Duration) -> Result<Option<Entry>, Failure> {
    // Rounded up: 0 would mean for ever.
    let (milliseconds, stream) = (wait.as_micros().div_ceil(1000).to_string(), stream(key));
    let block: Command<'_> = if wait.is_zero() { &[] } else { &[b"BLOCK", milliseconds.as_bytes()] };
    let request =
        [&[&b"XREAD"[..]], block, &[b"COUNT", b"1", b"STREAMS", stream.as_bytes(), b"0-0"]].concat();
    match connection.request_and_wait(&[&request], wait)? {
        Value::Nil => Ok(None),
        reply => entry(reply).map(Some).ok_or_else(|| {
            Failure::refused(format!("the key {} was not written by this store", quoted(key)), "Delete it.")
        }),
    }
}

/// Changes keys and the index together, and gives the reply to the first change.
fn transact(connection: &mut Connection, keys: Command<'_>, index: Command<'_>) -> Result<Value, Failure> {
    match items(connection.request(&[&[b"MULTI"], keys, index, &[b"EXEC"]])?)
        .ok_or_else(Failure::not_redis)?
    {
        [_, Value::Error(error)] => Err(Failure::of_server(error)),
        [reply, _] => Ok(reply),
    }
}

/// Says whether the key was free.
fn write(connection: &mut Connection, key: &str, writer: &str, value: &[u8]) -> Result<bool, Failure> {
    let stream = stream(key);
    let add: Command<'_> =
        &[b"XADD", stream.as_bytes(), b"0-1", b"writer", writer.as_bytes(), b"value", value];
    match transact(connection, add, &[b"ZADD", INDEX.as_bytes(), b"0", key.as_bytes()])? {
        Value::Error(error) if error.contains("equal or smaller") => Ok(false),
        Value::Error(error) => Err(Failure::of_server(error)),
        _ => Ok(true),
    }
}

impl RedisStore {
    pub fn open(url: &str, timeout: Duration) -> Result<Self> {
        Ok(Self { pool: Arc::new(Pool::new(url::parse(url)?)?), timeout })
    }

    fn run<T>(&self, work: impl FnMut(&mut Connection) -> Result<T, Failure>) -> Result<T> {
        self.pool.run(Deadline::after(self.timeout), Deadline::after(self.timeout.max(GRACE)), work)
    }

    /// The first keys with this prefix that come after `after`.
    fn page(&self, prefix: &str, after: Option<&String>) -> Result<Vec<String>> {
        let from = after.map_or_else(|| format!("[{prefix}"), |key| format!("({key}"));
        // No text holds this byte, so it sorts after all that can follow the prefix.
        let to = [b"(", prefix.as_bytes(), b"\xff"].concat();
        let count = PAGE.to_string();
        let request: Command<'_> =
            &[b"ZRANGEBYLEX", INDEX.as_bytes(), from.as_bytes(), &to, b"LIMIT", b"0", count.as_bytes()];
        self.run(|connection| {
            let Value::Array(keys) = connection.request(&[request])? else {
                return Err(Failure::not_redis());
            };
            let is_new = |key: &String| Some(key) > after;
            let keys: Option<_> =
                keys.into_iter().map(|key| String::from_utf8(bytes(key)?).ok().filter(is_new)).collect();
            keys.ok_or_else(|| Failure::refused(format!("{INDEX} is damaged"), "Use another database."))
        })
    }

    fn remove(&self, keys: &[String]) -> Result<()> {
        let streams: Vec<String> = keys.iter().map(|key| stream(key)).collect();
        let unlink =
            Vec::from_iter(["UNLINK"].into_iter().chain(streams.iter().map(|it| &**it)).map(str::as_bytes));
        let index =
            Vec::from_iter(["ZREM", INDEX].into_iter().chain(keys.iter().map(|it| &**it)).map(str::as_bytes));
        let together = self.run(|connection| match transact(connection, &unlink, &index)? {
            Value::Error(error) => Err(Failure::of_server(error)),
            _ => Ok(()),
        });
        match together {
            // A full server queues no command for a transaction. If only the first of these is done, deleting again ends it.
            Err(error) if error.full_message().contains(": OOM ") => {
                self.run(|connection| connection.request(&[&unlink, &index]).map(drop))
            }
            other => other,
        }
    }

    fn each_page(&self, prefix: &str, mut visit: impl FnMut(&[String]) -> Result<()>) -> Result<()> {
        let mut page = self.page(prefix, None)?;
        while !page.is_empty() {
            visit(&page)?;
            if page.len() < PAGE {
                break;
            }
            page = self.page(prefix, page.last())?;
        }
        Ok(())
    }
}

impl Store for RedisStore {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let (writer, mut was_sent) = (random_hex(), false);
        let won = self.run(|connection| {
            let is_repeat = std::mem::replace(&mut was_sent, true);
            // The key in the way may be our own, if the reply to an earlier try was lost.
            Ok(write(connection, key, &writer, value)?
                || is_repeat
                    && read(connection, key, Duration::ZERO)?
                        .is_some_and(|entry| entry.writer == writer.as_bytes()))
        })?;
        if won { Ok(()) } else { Err(Error::key_exists(key)) }
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let (deadline, cutoff) = (Deadline::after(timeout), Deadline::after(timeout.saturating_add(GRACE)));
        loop {
            let wait = |connection: &mut _| read(connection, key, deadline.left().min(LONGEST_BLOCK));
            match self.pool.run(deadline, cutoff, wait)? {
                Some(entry) => return Ok(entry.value),
                None if deadline.left().is_zero() => return Err(Error::key_timed_out(key, timeout)),
                None => {}
            }
        }
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.run(|connection| read(connection, key, Duration::ZERO))?.map(|entry| entry.value))
    }

    fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        self.each_page(prefix, |page| {
            keys.extend_from_slice(page);
            Ok(())
        })?;
        Ok(keys)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.remove(&[key.to_owned()])
    }

    fn delete_prefix(&self, prefix: &str) -> Result<()> {
        self.each_page(prefix, |page| self.remove(page))
    }

    fn address(&self) -> String {
        self.pool.address().to_owned()
    }

    fn __built_in(&self, timeout: Duration) -> Option<BuiltIn> {
        Some(BuiltIn(Arc::new(Self { pool: self.pool.clone(), timeout })))
    }
}
