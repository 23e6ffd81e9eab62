//! A child process, as the operating system sees it.

use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use super::Ending;

/// A child that does not outlive this value.
pub(super) struct Process {
    child: Child,
    /// Whether something else has waited for the process, after which its id may be another process's.
    is_reaped: bool,
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.ending(), Ok(None)) {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

impl Process {
    pub fn new(child: Child) -> Self {
        Self { child, is_reaped: false }
    }

    /// Returns `None` while it runs. In a program that ignores `SIGCHLD` its status is lost, and is given as -1.
    pub fn ending(&mut self) -> io::Result<Option<Ending>> {
        if self.is_reaped {
            return Ok(Some(Ending::Exit(-1)));
        }
        let status = match self.child.try_wait() {
            Err(cause) if cause.raw_os_error() == Some(libc::ECHILD) => {
                self.is_reaped = true;
                return self.ending();
            }
            other => other?,
        };
        Ok(status
            .map(|status| status.signal().map_or(Ending::Exit(status.code().unwrap_or(-1)), Ending::Signal)))
    }

    /// Returns the bytes of its resident memory that no file backs.
    pub fn own_memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
        kilobytes.trim().parse::<u64>().ok().map(|kilobytes| kilobytes << 10)
    }

    /// Has a thread that is running, or else the main one, dump its stack and end the process. Returns whether it
    /// was asked to. The process must not have been waited for, or its id could be another's.
    pub fn ask_for_stack(&self) -> bool {
        #[cfg(all(feature = "backtrace", target_os = "linux"))]
        {
            let process = self.child.id();
            let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
            let is_running = |thread: &fs::DirEntry| {
                fs::read_to_string(thread.path().join("status"))
                    .is_ok_and(|status| status.contains("\nState:\tR"))
            };
            let thread =
                threads.filter(is_running).find_map(|thread| thread.file_name().to_str()?.parse().ok());
            let [process, thread] = [process, thread.unwrap_or(process)].map(libc::c_long::from);
            // SAFETY: it takes only numbers, and reaches no thread outside our own child.
            unsafe { libc::syscall(libc::SYS_tgkill, process, thread, super::stack::dump::ON_REQUEST) == 0 }
        }
        #[cfg(not(all(feature = "backtrace", target_os = "linux")))]
        false
    }
}
