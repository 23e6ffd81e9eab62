//! One conversation with the server, and what its failures mean.

use std::io::{self, BufReader, Read, Write};
use std::time::Duration;

use rustls::{ClientConnection, StreamOwned};

use super::resp::{self, Command, Value};
use super::socket::Socket;
use super::tls::Tls;
use super::url::Target;
use crate::kv::deadline::Deadline;

const CHECK_CREDENTIALS: &str = "Check the user and password, as in redis://user:password@host.";

pub(super) enum Failure {
    /// Another try may work.
    Lost(String),
    Refused {
        cause: String,
        advice: &'static str,
    },
}

impl Failure {
    pub fn refused(cause: impl Into<String>, advice: &'static str) -> Self {
        Self::Refused { cause: cause.into(), advice }
    }

    /// Makes the error for a server that is not Redis.
    ///
    /// It does not quote the answer, which may be an echo of the password.
    pub fn not_redis() -> Self {
        Self::refused("the answer is not that of Redis", "Check the port, and use rediss:// for TLS.")
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match (error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()), error.kind()) {
            (Some(tls), _) => Self::refused(
                format!("TLS failed: {tls}"),
                "Check that the server uses TLS, and the host name, ca=, cert= and key= in the URL.",
            ),
            (_, io::ErrorKind::UnexpectedEof) => Self::Lost("the connection was closed".into()),
            (_, io::ErrorKind::FileTooLarge | io::ErrorKind::InvalidInput)
                if error.raw_os_error().is_none() =>
            {
                Self::not_redis()
            }
            _ => Self::Lost(error.to_string()),
        }
    }
}

impl Failure {
    /// Sorts an error that the server replied with.
    pub fn of_server(cause: String) -> Self {
        let advice = match cause.split(' ').next().unwrap_or_default() {
            // READONLY is what the old primary says during a failover.
            "LOADING" | "BUSY" | "TRYAGAIN" | "MASTERDOWN" | "READONLY" | "NOREPLICAS" | "UNBLOCKED" => {
                return Self::Lost(cause);
            }
            "ERR" if cause.starts_with("ERR max number of clients") => return Self::Lost(cause),
            "NOAUTH" | "WRONGPASS" => CHECK_CREDENTIALS,
            "ERR" if cause.contains("unauthenticated") => CHECK_CREDENTIALS,
            "ERR" if cause.contains("DB index") => "Use a lower database number in the URL.",
            "ERR" if cause.contains("unknown command") => {
                "Name the primary itself, and not a Sentinel. It must be Valkey, or Redis 5 or later."
            }
            "NOPERM" => "Allow this user the keys {pjrt}:* and the commands in docs/stores.md.",
            "MOVED" | "ASK" | "CLUSTERDOWN" => "Use a server that is not in cluster mode.",
            "OOM" => "Raise the server's maxmemory, or delete keys.",
            _ => "Check the server's settings and log. It must be Valkey, or Redis 5 or later.",
        };
        Self::refused(cause, advice)
    }
}

enum Stream {
    Plain(Socket),
    Tls(Box<StreamOwned<ClientConnection, Socket>>),
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl Stream {
    fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &mut stream.sock,
        }
    }

    fn text(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &mut **stream,
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.text().read(buffer)
    }
}

pub(super) struct Connection(BufReader<Stream>);

impl Connection {
    pub fn open(target: &Target, tls: Option<&Tls>, cutoff: Deadline) -> Result<Self, Failure> {
        let socket = Socket::connect(&target.host, target.port, cutoff)?;
        let mut connection = Self(BufReader::new(match tls {
            Some(tls) => Stream::Tls(Box::new(StreamOwned::new(tls.session()?, socket))),
            None => Stream::Plain(socket),
        }));
        if let Some([user, password]) = &target.login {
            let login: Command<'_> =
                if user.is_empty() { &[b"AUTH", password] } else { &[b"AUTH", user, password] };
            connection.request(&[login]).map_err(|failure| match failure {
                // A server that does not know the command repeats its arguments.
                Failure::Refused { cause, .. }
                    if cause.starts_with("ERR") || cause.starts_with("WRONGPASS") =>
                {
                    Failure::refused("the server refused the user or password", CHECK_CREDENTIALS)
                }
                other => other,
            })?;
        }
        if target.database != 0 {
            connection.request(&[&[b"SELECT", target.database.to_string().as_bytes()]])?;
        }
        Ok(connection)
    }

    pub fn set_cutoff(&mut self, cutoff: Deadline) {
        self.0.get_mut().socket().cutoff = cutoff;
    }

    /// Sends the commands together, and gives the last one's reply.
    pub fn request(&mut self, commands: &[Command<'_>]) -> Result<Value, Failure> {
        self.request_and_wait(commands, Duration::ZERO)
    }

    /// [`request`](Self::request) for a reply that the server may hold for `wait`.
    pub fn request_and_wait(&mut self, commands: &[Command<'_>], wait: Duration) -> Result<Value, Failure> {
        self.0.get_mut().socket().begin(wait);
        let text = self.0.get_mut().text();
        if let Err(error) = text.write_all(&resp::encode(commands)).and_then(|()| text.flush()) {
            // A server that hangs up on a long request has said why.
            if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
                self.replies(commands.len())?;
            }
            return Err(error.into());
        }
        self.replies(commands.len())
    }

    fn replies(&mut self, count: usize) -> Result<Value, Failure> {
        (0..count).try_fold(Value::Nil, |_, _| match resp::read(&mut self.0)? {
            Value::Error(error) => Err(Failure::of_server(error)),
            reply => Ok(reply),
        })
    }
}
