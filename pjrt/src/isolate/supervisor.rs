//! The parent's side of supervision.

use std::io;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use super::crash::Suspect;
use super::fatal_log::FatalLog;
use super::helper_program::{HelperProgram, remedy};
use super::lines::{Lines, readable};
use super::process::Process;
use super::stack::Dump;
use super::{Crash, Ending, Frame, Role, VERSION, marker};
use crate::plugin::load::reading_environment;
use crate::progress::Phase;
use crate::{Error, ErrorKind, Result};

/// How often to look at a child that says nothing, since its own children can hold its pipes open.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const MEASURE_EVERY: Duration = Duration::from_millis(10);
/// How long a child that has crashed, or is past its limits, may say nothing while it dumps its stack.
const TIME_TO_DUMP: Duration = Duration::from_millis(500);
/// How long another program may take to say which version it has.
const TIME_TO_GREET: Duration = Duration::from_secs(20);
const MAX_LOG_LINE: usize = 4096;

/// A message from a child that is still running.
pub enum ChildMessage<'a, R: Role> {
    /// From [`send`](super::child::send).
    Message(R::Message),
    /// A line of its standard output or error.
    Log(&'a str),
}

/// When a child is killed.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// How long it may send nothing. Logging does not count.
    pub patience: Duration,
    pub max_memory: Option<u64>,
}

/// A reply and its attachments, or how the child failed to give them.
pub(super) type Answer<R> = Result<(<R as Role>::Reply, Vec<Vec<u8>>), Crash>;

/// A program that is running in the role `R`. It dies with this value, and with the thread that started it.
pub struct Child<R> {
    pub(super) process: Process,
    socket: UnixStream,
    frames: Lines,
    log: Lines,
    role: PhantomData<fn(R)>,
}

fn failed(cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot run a child process: {cause}"))
        .advise("Check the limits on processes, memory and open files: `ulimit -a`.")
        .with_source(cause)
}

impl<R: Role> Child<R> {
    /// Starts the child. Another program is asked for its version, and gets nothing else unless that is ours.
    pub(crate) fn spawn_helper(
        program: &HelperProgram,
        configure: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let spawn = || {
            let ((socket, their_socket), (log, their_log)) = (UnixStream::pair()?, io::pipe()?);
            let mut command = program.command();
            command.arg(marker::<R>()).stdin(OwnedFd::from(their_socket));
            configure(command.stdout(their_log.try_clone()?).stderr(their_log));
            let (frames, log) =
                (Lines::new(socket.try_clone()?.into(), usize::MAX), Lines::new(log.into(), MAX_LOG_LINE));
            Ok(Self { process: Process::new(command.spawn()?), socket, frames, log, role: PhantomData })
        };
        match (reading_environment(|| Ok(spawn()))?, program) {
            (started, HelperProgram::This) => started.map_err(failed),
            (Ok(child), HelperProgram::Other(file)) => child.check_version(file),
            (Err(cause), HelperProgram::Other(file)) => Err(Error::io("run the helper", file, cause)),
        }
    }

    fn check_version(mut self, file: &Path) -> Result<Self> {
        // If this fails the child has died, which the loop finds out.
        let _ = Frame::<(), ()>::Version(VERSION.into()).write(&self.socket, &[]);
        let (began, mut answer, mut last_words) = (Instant::now(), None, FatalLog::default());
        while answer.is_none() && began.elapsed() < TIME_TO_GREET {
            let has_ended = self.process.ending().map_err(failed)?.is_some();
            let [has_frames, has_log] = readable([&self.frames, &self.log], MEASURE_EVERY);
            if has_frames {
                self.frames.read(|line| answer.replace(line).and(None));
            }
            if has_log {
                self.log.read(|line| (last_words.hear(&String::from_utf8_lossy(&line)), None).1);
            }
            if has_ended && !(has_frames || has_log) {
                break;
            }
        }
        let problem = match answer.and_then(|line| serde_json::from_slice::<Frame<(), ()>>(&line).ok()) {
            Some(Frame::Version(theirs)) if theirs == VERSION => return Ok(self),
            Some(Frame::Version(theirs)) => {
                format!("has version {theirs:.100?}, and this library has {VERSION:?}")
            }
            None if began.elapsed() >= TIME_TO_GREET => format!("has not answered in {TIME_TO_GREET:?}"),
            _ => last_words.into_lines().iter().take(1).fold(
                "does not answer as a helper, so it is another program or an older one".to_owned(),
                |problem, said| format!("{problem}. It said {said:?}"),
            ),
        };
        Err(Error::new(ErrorKind::Incompatible, format!("the helper {file:?} {problem}")).advise(remedy()))
    }

    /// Makes one request, and waits for the child to end. It is killed if it sends nothing for `patience`.
    pub fn run(
        mut self,
        request: &R::Request,
        patience: Duration,
        on_news: &mut dyn FnMut(ChildMessage<'_, R>),
    ) -> Result<Result<R::Reply, Crash>> {
        let answer = self.watch(request, &[], Limits { patience, max_memory: None }, true, on_news);
        Ok(answer.map_err(failed)?.map(|(reply, _)| reply))
    }

    /// Makes one of many requests. After a crash, the child can only be dropped.
    pub(super) fn ask(
        &mut self,
        request: &R::Request,
        attachments: &[&[u8]],
        limits: Limits,
    ) -> Result<Answer<R>> {
        let mut log = |news: ChildMessage<'_, R>| {
            if let ChildMessage::Log(line) = news {
                tracing::debug!(role = R::NAME, line, "a child process printed");
            }
        };
        self.watch(request, attachments, limits, false, &mut log).map_err(failed)
    }

    fn watch(
        &mut self,
        request: &R::Request,
        attachments: &[&[u8]],
        limits: Limits,
        until_exit: bool,
        on_news: &mut dyn FnMut(ChildMessage<'_, R>),
    ) -> io::Result<Answer<R>> {
        self.socket.set_write_timeout(Some(limits.patience.max(LOOK_EVERY)))?;
        // If this fails the child has died or hung, which the loop finds out.
        let _ = Frame::<(), _>::Body(request).write(&self.socket, attachments);

        let (mut heard, mut last_frame) = (Response::<R>::new(), Instant::now());
        // How it is ending, and since when. A second crash, while it dumps its stack, does not count.
        let mut stopping: Option<(Ending, Instant)> = None;
        let ending = loop {
            // Looking before reading means that all that it said is read before we stop.
            let ended = self.process.ending()?;
            let pause = match ended {
                Some(_) => Duration::ZERO,
                None if !self.frames.is_open => Duration::from_millis(1),
                None if limits.max_memory.is_some() || stopping.is_some() => MEASURE_EVERY,
                None => LOOK_EVERY.min(limits.patience.max(MEASURE_EVERY)),
            };
            let [has_frames, has_log] = readable([&self.frames, &self.log], pause);
            if has_frames {
                last_frame = Instant::now();
                self.frames.read(|line| heard.frame(line, on_news));
            }
            if has_log {
                self.log.read(|line| heard.log(&line, on_news));
            }
            if let Some(reply) = heard.reply.take_if(|_| !until_exit && stopping.is_none()) {
                return Ok(Ok((reply, heard.attachments)));
            }
            stopping = stopping.or_else(|| Some((Ending::Signal(heard.dump.signal()?), Instant::now())));
            let is_overdue = last_frame.elapsed() > limits.patience;
            match (ended, stopping) {
                (Some(ending), _) if is_overdue || !(has_frames || has_log) => break ending,
                (None, Some((ending, since))) if since.max(last_frame).elapsed() > TIME_TO_DUMP => {
                    break ending;
                }
                (None, None) => {
                    let is_over = |max: &u64| self.process.own_memory() > Some(*max);
                    let limit = limits.max_memory.filter(is_over).map(Ending::MemoryLimit);
                    match limit.or(is_overdue.then_some(Ending::Timeout(limits.patience))) {
                        Some(limit) if self.process.ask_for_stack() => {
                            stopping = Some((limit, Instant::now()))
                        }
                        Some(limit) => break limit,
                        None => {}
                    }
                }
                _ => {}
            }
        };
        Ok(match heard.reply.filter(|_| until_exit) {
            Some(reply) => Ok((reply, heard.attachments)),
            None => {
                let (ending, words) =
                    (stopping.map_or(ending, |(first, _)| first), heard.last_words.into_lines());
                Err(Crash::new(heard.phase, heard.suspect, ending, words, heard.dump.into_stack()))
            }
        })
    }
}

/// All that a child has sent in answer to one request.
struct Response<R: Role> {
    phase: String,
    suspect: Suspect,
    reply: Option<R::Reply>,
    attachments: Vec<Vec<u8>>,
    awaits_attachment: bool,
    last_words: FatalLog,
    dump: Dump,
}

impl<R: Role> Response<R> {
    fn new() -> Self {
        let (reply, attachments, awaits_attachment, last_words, dump) = Default::default();
        let (phase, suspect) = (Phase::Starting.to_string(), Suspect::Main);
        Self { phase, suspect, reply, attachments, awaits_attachment, last_words, dump }
    }

    /// Returns the length of the attachment that comes next, if one does.
    fn frame(&mut self, line: Vec<u8>, on_news: &mut dyn FnMut(ChildMessage<'_, R>)) -> Option<usize> {
        if std::mem::take(&mut self.awaits_attachment) {
            self.attachments.push(line);
            return None;
        }
        match serde_json::from_slice(&line) {
            Ok(Frame::Phase(phase, suspect)) => (self.phase, self.suspect) = (phase, suspect),
            Ok(Frame::Message(message)) => on_news(ChildMessage::Message(message)),
            Ok(Frame::Version(_)) => {}
            Ok(Frame::Body(reply)) => self.reply = Some(reply),
            Ok(Frame::Attachment(length)) => {
                self.awaits_attachment = true;
                return Some(length);
            }
            Err(_) if self.dump.take_line(&line) => {}
            Err(_) => self.last_words.hear(&String::from_utf8_lossy(&line)),
        }
        None
    }

    fn log(&mut self, line: &[u8], on_news: &mut dyn FnMut(ChildMessage<'_, R>)) -> Option<usize> {
        let line = String::from_utf8_lossy(line.trim_ascii_end());
        self.last_words.hear(&line);
        on_news(ChildMessage::Log(&line));
        None
    }
}
