//! Our own threads, for users' callbacks and destructors. On the plugin's, those could deadlock it.
//!
//! A pool grows whenever no thread is free, so one callback may wait for another. If the system refuses it a thread,
//! one that was started beforehand tries again.

use std::collections::VecDeque;
use std::thread::Thread;
use std::time::Duration;

use once_cell::sync::OnceCell;
use parking_lot::{Condvar, Mutex};

use crate::raw::callback;
use crate::raw::float_mode::NormalMode;

const MAX_THREADS: usize = 256;
const IDLE_FOR: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_millis(10);

/// For jobs that may block, as any of a user's may.
pub(crate) static CALLBACKS: Pool = Pool::new("pjrt-callback");
/// For our own steps towards ending a buffer or a download. Every thread of the other pool may be
/// waiting for one of these, so they must not wait for a user.
pub(crate) static PROGRESS: Pool = Pool::new("pjrt-progress");
/// For the work of tasks whose turn has come.
pub(crate) static TASKS: Pool = Pool::new("pjrt-task");

static STARTER: OnceCell<Thread> = OnceCell::new();

/// Starts the thread that tries again. Call it before any work that may need a pool, while threads can still be had.
pub(crate) fn prepare() {
    let start_threads = || {
        loop {
            let have_threads =
                [&CALLBACKS, &PROGRESS, &TASKS].map(|pool| pool.try_keep_one_free(&mut pool.state.lock()));
            if have_threads.contains(&false) { std::thread::sleep(RETRY_EVERY) } else { std::thread::park() }
        }
    };
    let builder = || std::thread::Builder::new().name("pjrt-starter".into());
    let _ =
        STARTER.get_or_try_init(|| builder().spawn(start_threads).map(|started| started.thread().clone()));
}

/// A thread that gets its stack and little else aborts the process at its first allocation.
fn has_room_for_a_thread() -> bool {
    const BYTES: usize = 8 << 20;
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and goes unused.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), BYTES, access, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, BYTES) == 0
    }
}

pub(crate) struct Pool {
    name: &'static str,
    state: Mutex<State>,
    job_added: Condvar,
}

struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    /// Threads that are not running a job, and so will look at the queue.
    free: usize,
}

pub(crate) fn dispatch(job: impl FnOnce() + Send + 'static) {
    CALLBACKS.run(job);
}

impl Pool {
    const fn new(name: &'static str) -> Self {
        let state = Mutex::new(State { jobs: VecDeque::new(), threads: 0, free: 0 });
        Self { name, state, job_added: Condvar::new() }
    }

    pub fn run(&'static self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.jobs.push_back(Box::new(job));
        if !self.job_added.notify_one() {
            self.keep_one_free(&mut state);
        }
    }

    fn keep_one_free(&'static self, state: &mut State) {
        if !self.try_keep_one_free(state) {
            STARTER.get().inspect(|starter| starter.unpark());
        }
    }

    /// Returns `false` if a thread is needed, and the system refuses it.
    fn try_keep_one_free(&'static self, state: &mut State) -> bool {
        if state.free > 0 || state.jobs.is_empty() || state.threads == MAX_THREADS {
            return true;
        }
        if !has_room_for_a_thread() {
            return false;
        }
        let started = std::thread::Builder::new().name(self.name.into()).spawn(|| self.work());
        started.map(|_| (state.threads, state.free) = (state.threads + 1, 1)).is_ok()
    }

    fn work(&'static self) {
        // One of the plugin's threads may have started this one.
        std::mem::forget(NormalMode::enter());
        let mut state = self.state.lock();
        loop {
            self.job_added.wait_while_for(&mut state, |state| state.jobs.is_empty(), IDLE_FOR);
            state.free -= 1;
            let Some(job) = state.jobs.pop_front() else { break };
            self.keep_one_free(&mut state);
            drop(state);
            // The panic hook has reported it, and there is nobody else to tell.
            let _ = callback::contain("a callback", || {
                job();
                Ok(())
            });
            state = self.state.lock();
            state.free += 1;
        }
        state.threads -= 1;
    }
}
