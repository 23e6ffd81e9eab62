//! Heartbeats as strings that expire, at `{pjrt}:1:heartbeat:KEY`.

use std::time::Duration;

use super::RedisStore;
use super::connection::Failure;
use super::resp::Value;
use crate::Result;
use crate::kv::heartbeats::{Heartbeat, Heartbeats};

fn name(key: &str) -> Vec<u8> {
    format!("{{pjrt}}:1:heartbeat:{key}").into()
}

impl Heartbeats for RedisStore {
    fn beat(&self, key: &str, count: u64, lifetime: Duration) -> Result<()> {
        let [count, lifetime] =
            [count.into(), lifetime.as_millis()].map(|number| number.to_string().into_bytes());
        self.run(|connection| {
            connection.request(&[&[b"SET", &name(key), &count, b"PX", &lifetime]]).map(drop)
        })
    }

    fn heartbeat(&self, key: &str) -> Result<Option<Heartbeat>> {
        let left = self.run(|connection| match connection.request(&[&[b"PTTL", &name(key)]])? {
            Value::Integer(milliseconds) => Ok(u64::try_from(milliseconds).ok()),
            _ => Err(Failure::not_redis()),
        })?;
        Ok(left.map(|left| Heartbeat::ExpiresIn(Duration::from_millis(left))))
    }

    fn remove_heartbeat(&self, key: &str) -> Result<()> {
        self.run(|connection| connection.request(&[&[b"UNLINK", &name(key)]]).map(drop))
    }

    /// A restart and a failover both end the connections.
    fn possible_losses(&self) -> u64 {
        self.pool.connections_lost()
    }
}
