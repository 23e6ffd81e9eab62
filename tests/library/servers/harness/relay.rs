//! Stands between a client and a server, and makes connections fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use super::Port;
use crate::kv::contract::LONG;

#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    Pass,
    /// The request goes through, but nothing more comes back on its connection.
    Mute,
}

type Hook = dyn Fn(&[u8]) -> Then + Send + Sync;

/// Forwards connections to a port on loopback.
pub struct Relay {
    pub address: String,
    sockets: Arc<Mutex<Vec<TcpStream>>>,
    /// Hears when the awaited request is on its way.
    sent: mpsc::Receiver<()>,
}

impl Relay {
    /// Calls `act` before forwarding the `nth` request, from 1, that contains `text`.
    pub fn new(
        server: &Port,
        text: &'static str,
        nth: usize,
        act: impl Fn() -> Then + Send + Sync + 'static,
    ) -> Self {
        let (seen, (tell, sent)) = (AtomicUsize::new(0), mpsc::channel());
        let hook: Arc<Hook> = Arc::new(move |bytes| {
            if !bytes.windows(text.len()).any(|window| window == text.as_bytes())
                || seen.fetch_add(1, Ordering::SeqCst) + 1 != nth
            {
                return Then::Pass;
            }
            let then = act();
            let _ = tell.send(());
            then
        });
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.address());
        let relay =
            Self { address: listener.local_addr().unwrap().to_string(), sockets: Arc::default(), sent };
        let sockets = Arc::downgrade(&relay.sockets);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(sockets) = sockets.upgrade() else { return };
                let Ok(server) = TcpStream::connect(&server) else { continue };
                sockets.lock().unwrap().push(client.try_clone().unwrap());
                let (hook, muted) = (hook.clone(), Arc::new(AtomicBool::new(false)));
                let mute = muted.clone();
                pump(&client, &server, move |bytes| {
                    mute.fetch_or(hook(bytes) == Then::Mute, Ordering::SeqCst);
                    true
                });
                pump(&server, &client, move |_| !muted.load(Ordering::SeqCst));
            }
        });
        relay
    }

    pub fn await_request(&self) {
        self.sent.recv_timeout(LONG).expect("the request never came");
    }

    /// False once, after the awaited request.
    pub fn is_waiting(&self) -> bool {
        self.sent.try_recv().is_err()
    }

    /// Closes the connections so far.
    pub fn cut(&self) {
        self.sockets.lock().unwrap().drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

fn pump(from: &TcpStream, to: &TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if passes(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
