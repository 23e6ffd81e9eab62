//! The store's operations, as etcd requests that are all safe to repeat.

use std::time::Duration;

use prost::bytes::Bytes;

use super::client::Client;
use super::layout::{self, CHUNK_BYTES, Record};
use super::wire::{self, Compare, Operation, Range, RangeReply, Transaction, TransactionReply};
use crate::kv::deadline::{Backoff, Deadline};
use crate::kv::errors::quoted;
use crate::{Error, ErrorKind, Result};

const KEYS_PER_PAGE: i64 = 1000;

fn write(key: Vec<u8>, value: Vec<u8>) -> Operation {
    Operation { put: Some(wire::Put { key, value }), ..Operation::default() }
}

fn all_from(start: Vec<u8>) -> wire::Delete {
    wire::Delete { end: layout::end_of(&start), key: start }
}

/// A key that does not exist has the creation revision 0.
fn created(key: Vec<u8>, relation: i32) -> Compare {
    Compare { relation, target: wire::CREATE_REVISION, key, create_revision: Some(0) }
}

impl Client {
    /// Each request gets the whole timeout, so that a large value fails only if it stops moving.
    pub async fn put(&self, key: &str, value: &Bytes, timeout: Duration) -> Result<()> {
        let deadline = || Deadline::after(timeout);
        loop {
            let record = Record::new(value);
            let discard = |deadline| self.call::<()>(wire::DELETE, all_from(record.chunks_at(key)), deadline);
            if record.chunks > 0 {
                if self.read(layout::record_key(key), deadline()).await?.0.is_some() {
                    return Err(Error::key_exists(key));
                }
                for (number, chunk) in value.chunks(CHUNK_BYTES).enumerate() {
                    let upload = vec![write(record.chunk_key(key, number), chunk.to_vec())];
                    if let Err(error) = self.apply(upload, deadline()).await {
                        if error.kind() != ErrorKind::Unreachable {
                            let _ = discard(Deadline::after(Duration::ZERO)).await;
                        }
                        return Err(error);
                    }
                }
            }
            let holder = self.commit(key, &record, deadline()).await?;
            // Finding our own stamp means that an earlier try worked, and its reply was lost.
            if holder.as_ref().is_some_and(|holder| holder.starts_with(&record.stamp)) {
                return Ok(());
            }
            if record.chunks > 0 {
                discard(deadline()).await?;
            }
            if holder.is_some() || record.chunks == 0 {
                return Err(Error::key_exists(key));
            }
        }
    }

    /// Writes the record if the key is free. Returns the start of the record that is there now, or
    /// `None` if a delete took our chunks in the meantime.
    async fn commit(&self, key: &str, record: &Record, deadline: Deadline) -> Result<Option<Bytes>> {
        let at = layout::record_key(key);
        let mut conditions = vec![created(at.clone(), wire::EQUAL)];
        // A delete that took any chunk took the first.
        conditions.extend((record.chunks > 0).then(|| created(record.chunk_key(key, 0), wire::GREATER)));
        let read =
            Operation { range: Some(Range { key: at.clone(), ..Range::default() }), ..Operation::default() };
        let transaction =
            Transaction { conditions, then: vec![write(at, record.encode())], otherwise: vec![read] };
        let reply: TransactionReply = self.call(wire::TRANSACTION, transaction, deadline).await?;
        if reply.succeeded {
            return Ok(Some(record.stamp.clone()));
        }
        Ok(reply.replies.into_iter().find_map(|reply| Some(reply.range?.entries.pop()?.value)))
    }

    pub async fn get(&self, key: &str, deadline: Deadline) -> Result<Vec<u8>> {
        let mut backoff = Backoff::default();
        loop {
            // This runs once more when time is up, which tells a missing key from a missing server.
            let revision = match self.try_get(key, deadline).await? {
                (Some(value), _) => return Ok(value),
                _ if deadline.left().is_zero() => return Err(Error::key_timed_out(key, deadline.allowed)),
                (None, revision) => revision,
            };
            let watch = self.watch(layout::record_key(key), revision);
            if let Ok(Some(record)) = tokio::time::timeout(deadline.left(), watch).await
                && let Some(value) = self.assemble(key, &record, deadline.allowed).await?
            {
                return Ok(value);
            }
            tokio::time::sleep(backoff.pause(deadline)).await;
        }
    }

    /// Reads a key without waiting, and returns the store's revision with its value.
    pub async fn try_get(&self, key: &str, deadline: Deadline) -> Result<(Option<Vec<u8>>, i64)> {
        let mut incomplete = None;
        loop {
            let (record, revision) = self.read(layout::record_key(key), deadline).await?;
            let Some(record) = record else { return Ok((None, revision)) };
            // A delete would have taken the record along with its chunks.
            if incomplete.as_ref() == Some(&record) {
                return Err(self.damaged(key));
            }
            match self.assemble(key, &record, deadline.allowed).await? {
                Some(value) => return Ok((Some(value), revision)),
                None => incomplete = Some(record),
            }
        }
    }

    /// A record's value, or `None` if a chunk is gone.
    async fn assemble(&self, key: &str, record: &Bytes, timeout: Duration) -> Result<Option<Vec<u8>>> {
        let record = Record::decode(record).ok_or_else(|| self.damaged(key))?;
        let mut value = record.inline.to_vec();
        value.reserve_exact(record.chunks * CHUNK_BYTES);
        for number in 0..record.chunks {
            match self.read(record.chunk_key(key, number), Deadline::after(timeout)).await?.0 {
                Some(chunk) => value.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
        Ok(Some(value))
    }

    pub async fn list(&self, prefix: &str, deadline: Deadline) -> Result<Vec<String>> {
        let (mut from, mut keys) = (layout::record_key(prefix), Vec::new());
        let end = layout::end_of(&from);
        loop {
            let range = Range { key: from, end: end.clone(), limit: KEYS_PER_PAGE, keys_only: true };
            let page: RangeReply = self.call(wire::RANGE, range, deadline).await?;
            keys.extend(page.entries.iter().filter_map(|entry| layout::key_of(&entry.key)));
            match page.entries.last() {
                Some(last) if page.more => from = [&last.key[..], &[0]].concat(),
                _ => return Ok(keys),
            }
        }
    }

    pub async fn delete(&self, key: &str, deadline: Deadline) -> Result<()> {
        let record = || wire::Delete { key: layout::record_key(key), end: Vec::new() };
        self.remove(|| [record(), all_from(layout::chunks_of_key(key))], deadline).await
    }

    pub async fn delete_prefix(&self, prefix: &str, deadline: Deadline) -> Result<()> {
        self.remove(|| [layout::record_key(prefix), layout::chunks_of_prefix(prefix)].map(all_from), deadline)
            .await
    }

    /// Deletes records and their chunks together.
    async fn remove(&self, ranges: impl Fn() -> [wire::Delete; 2], deadline: Deadline) -> Result<()> {
        let together = ranges().map(|range| Operation { delete: Some(range), ..Operation::default() });
        match self.apply(together.into(), deadline).await {
            // A full etcd refuses every transaction, so no put can come between the two either.
            Err(error) if error.full_message().contains("space exceeded") => {
                let [records, chunks] = ranges();
                self.call::<()>(wire::DELETE, records, deadline).await?;
                self.call(wire::DELETE, chunks, deadline).await
            }
            other => other,
        }
    }

    async fn read(&self, key: Vec<u8>, deadline: Deadline) -> Result<(Option<Bytes>, i64)> {
        let mut reply: RangeReply =
            self.call(wire::RANGE, Range { key, ..Range::default() }, deadline).await?;
        Ok((reply.entries.pop().map(|entry| entry.value), reply.header.unwrap_or_default().revision))
    }

    /// Does all of the operations or none.
    async fn apply(&self, then: Vec<Operation>, deadline: Deadline) -> Result<()> {
        self.call(wire::TRANSACTION, Transaction { then, ..Transaction::default() }, deadline).await
    }

    fn damaged(&self, key: &str) -> Error {
        Error::store(format!("the key {} is damaged in {}", quoted(key), self.link.address))
            .advise("Delete it, and keep other programs away from the keys under pjrt/.")
    }
}
