//! A connection that is made on demand, and made again when it breaks. It never uses a proxy.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prost::bytes::{Buf, BufMut, Bytes};
use tonic::client::Grpc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};

use crate::kv::deadline::{Backoff, Deadline};
use crate::kv::tls_files::Renewed;
use crate::{Error, ErrorKind, Result};

/// However short a timeout is, the server gets this long to answer.
const LEAST_PATIENCE: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Protobuf's own limit.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// One for each server.
pub(in crate::kv) type Endpoints = Arc<Renewed<Vec<Endpoint>>>;

/// `scheme` is `http` or `https`.
pub fn endpoint(scheme: &str, (host, port): &(String, u16)) -> Result<Endpoint> {
    let endpoint = Endpoint::from_shared(format!("{scheme}://{host}:{port}"))
        .map_err(|_| Error::invalid("the store's URL has no valid host").advise("Correct the URL."))?;
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(Some(Duration::from_secs(10)))
        .tcp_keepalive_interval(Some(Duration::from_secs(5)))
        .tcp_keepalive_retries(Some(3)))
}

/// Why one try failed.
pub enum Failure {
    /// Another try may work.
    Passing(String),
    Final(Error),
}

pub struct Link {
    pub address: String,
    endpoints: Endpoints,
    current: Mutex<Current>,
}

#[derive(Default)]
struct Current {
    /// Counts the connections given up, and so picks the endpoint.
    turn: usize,
    /// With the settings that it has for its own reconnections.
    channel: Option<(Channel, Arc<Vec<Endpoint>>)>,
}

impl Link {
    pub(in crate::kv) fn new(address: String, endpoints: Endpoints) -> Self {
        Self { address, endpoints, current: Mutex::default() }
    }

    /// One try at a call that has any number of replies.
    pub async fn stream(&self, path: &str, request: Request<Bytes>) -> Result<Streaming<Bytes>, Status> {
        let channel = {
            let (endpoints, mut current) = (self.endpoints.get(), self.current.lock());
            current.channel.take_if(|(_, own)| !Arc::ptr_eq(own, &endpoints));
            let endpoint = &endpoints[current.turn % endpoints.len()];
            current.channel.get_or_insert_with(|| (endpoint.connect_lazy(), endpoints.clone())).0.clone()
        };
        let path = path.parse().map_err(|_| Status::invalid_argument("not a method's name"))?;
        let mut client = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        client.ready().await.map_err(|cause| Status::from_error(cause.into()))?;
        Ok(client.server_streaming(request, path, Encoded).await?.into_inner())
    }

    /// One try at a call that has one reply.
    pub async fn call(&self, path: &str, request: Request<Bytes>) -> Result<Bytes, Status> {
        let mut replies = self.stream(path, request).await?;
        let reply = replies.message().await?.ok_or_else(|| Status::unavailable("the reply was cut off"))?;
        replies.trailers().await?;
        Ok(reply)
    }

    pub fn servers(&self) -> usize {
        self.endpoints.get().len()
    }

    pub fn turn(&self) -> usize {
        self.current.lock().turn
    }

    /// Sends later calls over a new connection, to the next server. Of the calls that failed in one
    /// turn, only the first has this effect.
    pub fn move_on(&self, turn: usize) {
        let mut current = self.current.lock();
        if current.turn == turn {
            *current = Current { turn: turn + 1, channel: None };
        }
    }

    /// Repeats `attempt` until it works, fails for good, or runs out of time.
    pub async fn retry<T, F>(&self, deadline: Deadline, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let patience = Deadline::after(deadline.left().max(LEAST_PATIENCE));
        let (mut backoff, mut cause) = (Backoff::default(), "it did not answer".to_owned());
        for tries in 0.. {
            let turn = self.turn();
            let outcome = tokio::time::timeout(patience.left(), attempt()).await;
            let was_silent = outcome.is_err();
            match outcome {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(Failure::Final(error))) => return Err(error),
                Ok(Err(Failure::Passing(latest))) => cause = latest,
                Err(_) => {}
            }
            self.move_on(turn);
            // Even with no time left, each server is tried, and a stale connection or token is replaced.
            if was_silent || (deadline.left().is_zero() && tries > self.servers()) {
                break;
            }
            tracing::debug!(store = self.address, cause, "trying again");
            tokio::time::sleep(backoff.pause(deadline)).await;
        }
        let message = format!("cannot reach {} after {:.1?}: {cause}", self.address, deadline.spent());
        Err(Error::new(ErrorKind::Unreachable, message)
            .advise("Check the URL's scheme and port, and that the server is running, or allow more time."))
    }

    /// Sorts a status that the store has no use for itself.
    pub fn failure(&self, status: &Status) -> Failure {
        let cause = root_cause(status);
        let refused = |advice| {
            Failure::Final(
                Error::store(format!("{} refused the request: {cause}", self.address)).advise(advice),
            )
        };
        if !is_broken_connection(status) {
            return refused("See the server's log.");
        }
        // These are rustls's words; tonic does not hand over its error type.
        if ["invalid peer certificate", "received fatal alert", "received corrupt message"]
            .iter()
            .any(|words| cause.contains(words))
        {
            let message = format!("TLS with {} failed: {cause}", self.address);
            return Failure::Final(
                Error::store(message)
                    .advise("Check that the server uses TLS, and the URL's ca=, cert= and key=."),
            );
        }
        Failure::Passing(cause)
    }
}

/// A status that the server sent has no source.
pub fn is_broken_connection(status: &Status) -> bool {
    status.source().is_some()
        || matches!(status.code(), Code::Unavailable | Code::Cancelled)
        || (matches!(status.code(), Code::Internal | Code::Unknown)
            && ["Unexpected EOF", "missing grpc-status"].iter().any(|words| status.message().contains(words)))
}

fn root_cause(status: &Status) -> String {
    std::iter::successors(status.source(), |cause| (*cause).source())
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}

pub fn decode<M: prost::Message + Default>(reply: Bytes) -> Result<M, Status> {
    M::decode(reply).map_err(|cause| Status::data_loss(format!("its reply makes no sense: {cause}")))
}

/// Passes messages through as bytes, so that a retry does not encode or copy its request again.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
