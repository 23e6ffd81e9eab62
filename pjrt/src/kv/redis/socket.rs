//! A TCP connection on which nothing, not even finding the host, outlasts a deadline.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc;
use std::time::Duration;

use crate::kv::MAX_VALUE_BYTES;
use crate::kv::deadline::Deadline;

/// A server that owes an answer and is quiet for this long is taken for lost.
const SILENCE: Duration = Duration::from_secs(10);
/// A value that is already arriving at a megabyte a second or more may finish after the cutoff.
const TIME_PER_BYTE: Duration = Duration::from_micros(1);
/// The largest reply, with room for TLS's records. This bounds the memory and time that an endless reply can take.
const MAX_REPLY_BYTES: usize = MAX_VALUE_BYTES + MAX_VALUE_BYTES / 8;

fn no_answer() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the server did not answer")
}

fn resolve(host: &str, port: u16, cutoff: Deadline) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    // On a thread, because the system's resolver takes no timeout.
    let (name, (found, answer)) = ((host.to_owned(), port), mpsc::channel());
    std::thread::Builder::new()
        .name("pjrt-resolve".into())
        .spawn(move || found.send(name.to_socket_addrs()))?;
    let addresses = answer.recv_timeout(cutoff.left());
    Ok(addresses.map_err(|_| io::Error::other("the host's name was not resolved in time"))??.collect())
}

pub(super) struct Socket {
    tcp: TcpStream,
    pub cutoff: Deadline,
    /// How long the server may hold back its next byte on purpose.
    wait: Duration,
    received: usize,
}

impl Socket {
    pub fn connect(host: &str, port: u16, cutoff: Deadline) -> io::Result<Self> {
        let (addresses, mut failure) = (resolve(host, port, cutoff)?, no_answer());
        for (tried, address) in addresses.iter().enumerate() {
            // One address that swallows packets must leave time for the others.
            let share = cutoff.left().min(SILENCE) / (addresses.len() - tried) as u32;
            match TcpStream::connect_timeout(address, share.max(Duration::from_millis(1))) {
                // With nobody listening on a local port, the system may connect it to itself.
                Ok(tcp) if tcp.local_addr()? == *address => failure = io::ErrorKind::ConnectionRefused.into(),
                Ok(tcp) => {
                    tcp.set_nodelay(true)?;
                    return Ok(Self { tcp, cutoff, wait: Duration::ZERO, received: 0 });
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Starts a request whose reply the server may hold for `wait`.
    pub fn begin(&mut self, wait: Duration) {
        (self.wait, self.received) = (wait, 0);
    }

    fn timed(
        &self,
        patience: Duration,
        mut transfer: impl FnMut(&TcpStream, Option<Duration>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let patience = Deadline::after(patience);
        loop {
            let allowed = self.cutoff.allowed + TIME_PER_BYTE * self.received as u32;
            let left = allowed.saturating_sub(self.cutoff.spent()).min(patience.left());
            if left.is_zero() {
                return Err(no_answer());
            }
            match transfer(&self.tcp, Some(left)) {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.received > MAX_REPLY_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let length = self.timed(self.wait + SILENCE, |mut tcp, left| {
            tcp.set_read_timeout(left)?;
            tcp.read(buffer)
        })?;
        self.received += length;
        Ok(length)
    }
}

/// Without `write_vectored`, which can raise SIGPIPE where `write` cannot.
impl Write for Socket {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.timed(SILENCE, |mut tcp, left| {
            tcp.set_write_timeout(left)?;
            tcp.write(buffer)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
