//! Calls to etcd: logging in, and telling its passing failures from its refusals.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use prost::Message;
use prost::bytes::Bytes;
use tokio::sync::Mutex;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Code, Request, Status};

use super::{settings, wire};
use crate::Result;
use crate::kv::deadline::Deadline;
use crate::kv::grpc::{Failure, Link, decode, is_broken_connection};

const GREETING_TIME: Duration = Duration::from_millis(500);
const CHECK_CREDENTIALS: &str =
    "Check the user and password in the URL, and the user's rights to the keys under pjrt/.";

pub struct Client {
    pub link: Link,
    credentials: Option<(String, String)>,
    /// Locked while logging in, so that concurrent calls share one login: it costs the server a hash.
    login: Mutex<Login>,
    /// The last turn of the link in which a member answered, and how many have not since.
    greeted: AtomicUsize,
    silences: AtomicUsize,
}

enum Login {
    Due,
    /// There is no token if the server asks for none.
    Done(Option<AsciiMetadataValue>),
}

impl Client {
    pub fn new(url: &str) -> Result<Self> {
        let (link, credentials) = settings::parse(url)?;
        Ok(Self {
            link,
            credentials,
            login: Mutex::new(Login::Due),
            greeted: usize::MAX.into(),
            silences: 0.into(),
        })
    }

    /// Tries a member with a read before it is given anything else. One that is frozen takes connections, and would hold a
    /// request until the pings gave up, or carry it out long after.
    async fn greet(&self) -> Result<(), Failure> {
        let turn = self.link.turn();
        if self.greeted.load(Relaxed) == turn || self.link.servers() == 1 {
            return Ok(());
        }
        // If all are that slow, they get longer.
        let patience = GREETING_TIME * (1 << (self.silences.load(Relaxed) / self.link.servers()).min(4));
        let read = wire::Range { key: b"pjrt/".into(), ..Default::default() }.encode_to_vec();
        match tokio::time::timeout(patience, self.link.call(wire::RANGE, request(read.into(), &None))).await {
            Ok(Err(status)) if is_broken_connection(&status) => Err(self.failure(&status)),
            // A refusal for want of a token is an answer too.
            Ok(_) => {
                self.greeted.store(turn, Relaxed);
                self.silences.store(0, Relaxed);
                Ok(())
            }
            Err(_) => {
                self.silences.fetch_add(usize::from(self.link.turn() == turn), Relaxed);
                Err(Failure::Passing("it did not answer".into()))
            }
        }
    }

    /// The request must be safe to repeat.
    pub async fn call<R: Message + Default>(
        &self,
        path: &str,
        body: impl Message,
        deadline: Deadline,
    ) -> Result<R> {
        let body = Bytes::from(body.encode_to_vec());
        let attempt = || async {
            self.greet().await?;
            let token = self.token().await?;
            match self.link.call(path, request(body.clone(), &token)).await.and_then(decode) {
                Ok(reply) => Ok(reply),
                Err(status) if self.credentials.is_some() && wants_new_token(&status) => {
                    let mut login = self.login.lock().await;
                    if matches!(&*login, Login::Done(current) if *current == token) {
                        *login = Login::Due;
                    }
                    Err(Failure::Passing(status.message().to_owned()))
                }
                Err(status) => Err(self.failure(&status)),
            }
        };
        self.link.retry(deadline, attempt).await
    }

    /// Waits for a key's first value after `revision`. It gives `None` if the watch ends first, as on
    /// compaction, a lost connection or an expired token; a fresh read then repairs or reports that.
    pub async fn watch(&self, key: Vec<u8>, revision: i64) -> Option<Bytes> {
        let create = Some(wire::NewWatch { key, start_revision: revision.saturating_add(1) });
        let request = request(wire::Watch { create }.encode_to_vec().into(), &self.token().await.ok()?);
        let mut replies = self.link.stream(wire::WATCH, request).await.ok()?;
        loop {
            let reply: wire::WatchReply = decode(replies.message().await.ok()??).ok()?;
            match reply.events.into_iter().find(|event| event.kind == wire::PUT_EVENT) {
                Some(event) => return Some(event.entry?.value),
                None if reply.canceled => return None,
                None => {}
            }
        }
    }

    async fn token(&self) -> Result<Option<AsciiMetadataValue>, Failure> {
        let Some((user, password)) = self.credentials.clone() else { return Ok(None) };
        let mut login = self.login.lock().await;
        if let Login::Done(token) = &*login {
            return Ok(token.clone());
        }
        let body = wire::Authenticate { user, password }.encode_to_vec();
        let mut token =
            match self.link.call(wire::AUTHENTICATE, request(body.into(), &None)).await.and_then(decode) {
                Ok(wire::AuthenticateReply { token }) => AsciiMetadataValue::try_from(token).ok(),
                Err(status) if status.message().contains("authentication is not enabled") => None,
                Err(status) => return Err(self.failure(&status)),
            };
        token.iter_mut().for_each(|token| token.set_sensitive(true));
        *login = Login::Done(token.clone());
        Ok(token)
    }

    fn failure(&self, status: &Status) -> Failure {
        let says = |words| status.message().contains(words);
        // A proposal is dropped while the leader hands over to another.
        let is_passing = status.code() == Code::DeadlineExceeded
            || [
                "too many requests",
                "context deadline exceeded",
                "context canceled",
                "raft proposal dropped",
            ]
            .into_iter()
            .any(says);
        match self.link.failure(status) {
            Failure::Final(_) if is_passing => Failure::Passing(status.message().to_owned()),
            Failure::Final(error) if !is_broken_connection(status) => Failure::Final(match status.code() {
                Code::Unimplemented => {
                    error.advise("Check that this is the client port of etcd 3.4 or later.")
                }
                Code::PermissionDenied => error.advise(CHECK_CREDENTIALS),
                _ if says("authentication failed") || wants_new_token(status) => {
                    error.advise(CHECK_CREDENTIALS)
                }
                _ if says("space exceeded") => {
                    error.advise("Delete keys, compact and defragment etcd, and then disarm its alarm.")
                }
                _ => error,
            }),
            other => other,
        }
    }
}

fn wants_new_token(status: &Status) -> bool {
    status.code() == Code::Unauthenticated
        || [
            "invalid auth token",
            "revision of auth store is old",
            "revision in header is old",
            "user name is empty",
        ]
        .iter()
        .any(|words| status.message().contains(words))
}

fn request(body: Bytes, token: &Option<AsciiMetadataValue>) -> Request<Bytes> {
    let mut request = Request::new(body);
    // Without this, a member that is cut off from its cluster keeps a watch open and silent.
    request.metadata_mut().insert("hasleader", AsciiMetadataValue::from_static("true"));
    if let Some(token) = token {
        request.metadata_mut().insert("token", token.clone());
    }
    request
}
