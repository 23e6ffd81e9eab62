//! The child's side of supervision.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use serde::Serialize;

use super::crash::Suspect;
use super::{Frame, Role, VERSION, marker};
use crate::progress::{self, Phase};

static PARENT: OnceCell<Mutex<UnixStream>> = OnceCell::new();
static PHASE_FIXED: AtomicBool = AtomicBool::new(false);

/// Returns the parent's request, if this process was started in the role `R`.
pub fn begin<R: Role>() -> Option<R::Request> {
    requests::<R>().map(|mut next| next().0)
}

pub fn has_marker<R: Role>() -> bool {
    std::env::args_os().nth(1).is_some_and(|first| first == *marker::<R>())
}

/// If this process was started in the role `R`, returns a function that waits for the next request and its
/// attachments. That ends the process once the parent has hung up.
pub(super) fn requests<R: Role>() -> Option<impl FnMut() -> (R::Request, Vec<Vec<u8>>)> {
    if !has_marker::<R>() {
        return None;
    }
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
    // Somebody typed the marker: leave it to the program's own parser.
    socket.local_addr().ok()?;
    #[cfg(target_os = "linux")]
    // SAFETY: it takes only numbers. It ends us with the thread that started us; if that
    // has gone already, our first write fails.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL)
    };
    if let Ok(null) = File::open("/dev/null") {
        // SAFETY: both descriptors are open, and standard input stays so.
        unsafe { libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO) };
    }
    let mut reader = BufReader::new(socket.try_clone().unwrap_or_else(|_| leave(1)));
    #[cfg(feature = "backtrace")]
    super::stack::dump::install(socket.as_raw_fd());
    PARENT.get_or_init(|| Mutex::new(socket));
    progress::observe(|phase| {
        if !PHASE_FIXED.load(Ordering::Relaxed) {
            write_phase(phase);
        }
    });
    Some(move || {
        let request = read::<R>(&mut reader).unwrap_or_else(|| leave(1));
        Phase::Starting.begin();
        request
    })
}

fn read<R: Role>(reader: &mut impl BufRead) -> Option<(R::Request, Vec<Vec<u8>>)> {
    let mut attachments = Vec::new();
    loop {
        let mut line = String::new();
        reader.read_line(&mut line).ok()?;
        match serde_json::from_str::<Frame<(), R::Request>>(&line).ok()? {
            Frame::Body(request) => return Some((request, attachments)),
            Frame::Attachment(length) => {
                let mut bytes = Vec::with_capacity(length + 1);
                reader.take(length as u64 + 1).read_to_end(&mut bytes).ok()?;
                bytes.pop();
                attachments.push(bytes);
            }
            Frame::Version(_) => write::<(), ()>(&Frame::Version(VERSION.into()), &[]),
            Frame::Phase(..) | Frame::Message(()) => return None,
        }
    }
}

/// Sets a phase that the library's own do not replace, for a loop over many of them.
pub fn fix_phase(phase: Phase<'_>) {
    PHASE_FIXED.store(true, Ordering::Relaxed);
    write_phase(phase);
}

fn write_phase(phase: Phase<'_>) {
    write::<(), ()>(&Frame::Phase(phase.to_string(), Suspect::of(phase)), &[]);
}

/// Sends a message. Like a phase, it shows that the child is not hanging.
pub fn send<R: Role>(message: &R::Message) {
    write::<_, ()>(&Frame::Message(message), &[]);
}

pub(super) fn reply<R: Role>(reply: &R::Reply, attachments: &[&[u8]]) {
    write::<(), _>(&Frame::Body(reply), attachments);
}

/// Sends the reply and ends the process, without the plugin's exit handlers.
pub fn finish<R: Role>(last: &R::Reply) -> ! {
    reply::<R>(last, &[]);
    leave(0)
}

fn write<Message: Serialize, Body: Serialize>(frame: &Frame<Message, Body>, attachments: &[&[u8]]) {
    if PARENT.get().is_some_and(|parent| frame.write(&parent.lock(), attachments).is_err()) {
        leave(1)
    }
}

fn leave(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
