//! Keeps helpers warm between compilations. Each compilation that is under way has one to itself.

use std::os::unix::process::CommandExt;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::messages::{Compiler, Setup};
use crate::executable::isolated::VARIABLE;
use crate::isolate::helper_program::HelperProgram;
use crate::isolate::supervisor::Child;
use crate::{Error, ErrorKind, Plugin, Result};

/// A helper ends once it has been idle for between one and two times this.
const KEEP_FOR: Duration = Duration::from_secs(60);
/// A helper that still has more memory after a compilation is not kept.
const MAX_IDLE_BYTES: u64 = 1 << 30;

/// The helpers that are free, each with the time since when.
static IDLE: Mutex<Vec<(Helper, Instant)>> = Mutex::new(Vec::new());

pub(super) struct Helper {
    pub child: Child<Compiler>,
    /// The only plugin that this helper loads.
    pub plugin: Plugin,
    program: HelperProgram,
    pub setup: Option<Setup>,
    /// Dropping this ends the thread that started the child.
    _keeper: Sender<()>,
}

impl Helper {
    /// Takes an idle helper of this plugin, at best one that is set up already.
    pub fn take_idle(program: &HelperProgram, plugin: &Plugin, setup: &Setup) -> Option<Self> {
        let mut idle = IDLE.lock();
        let candidates = idle
            .iter()
            .enumerate()
            .filter(|(_, (helper, _))| helper.plugin == *plugin && helper.program == *program);
        let (index, _) = candidates.max_by_key(|(_, (helper, _))| helper.setup.as_ref() == Some(setup))?;
        Some(idle.remove(index).0)
    }

    /// The kernel kills a child with the thread that started it, so each has a thread that lasts as long.
    pub fn start(program: &HelperProgram, plugin: &Plugin) -> Result<Self> {
        let (variables, to_run) = (plugin.compiler_variables(), program.clone());
        let ((started, child), (keeper, dropped)) = (mpsc::channel(), mpsc::channel());
        let keep = move || {
            let _ = started.send(Child::spawn_helper(&to_run, |command| {
                // In a group of its own, it is spared a Ctrl-C that the parent handles.
                command.envs(variables).env_remove(VARIABLE).process_group(0);
            }));
            while dropped.recv_timeout(KEEP_FOR) == Err(RecvTimeoutError::Timeout) {
                let expired: Vec<_> =
                    IDLE.lock().extract_if(.., |(_, since)| since.elapsed() >= KEEP_FOR).collect();
                drop(expired);
            }
        };
        let cannot = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Io, format!("cannot start a thread for the compiler's helper: {cause}"))
                .advise("Raise `ulimit -u`, `ulimit -v` or the container's limit.")
        };
        std::thread::Builder::new().name("pjrt-helper".into()).spawn(keep).map_err(|cause| cannot(&cause))?;
        let child = child.recv().map_err(|cause| cannot(&cause))??;
        Ok(Self { child, plugin: plugin.clone(), program: program.clone(), setup: None, _keeper: keeper })
    }

    /// What the allocator has kept would count against the next compilation, so a helper that has much is dropped.
    pub fn put_back(self, max_memory: Option<u64>) {
        let most = max_memory.map_or(MAX_IDLE_BYTES, |limit| MAX_IDLE_BYTES.min(limit / 2));
        if self.child.process.own_memory().is_none_or(|bytes| bytes <= most) {
            IDLE.lock().push((self, Instant::now()));
        }
    }
}
