//! The end of asynchronous work.

mod promise;
pub(crate) mod raw;
pub(crate) mod status;
pub(crate) mod watch;

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::raw::dispatch::{CALLBACKS, PROGRESS, Pool};
pub use promise::EventPromise;
use raw::RawEvent;

use crate::Result;
use crate::process::gate;
use crate::raw::callback;

/// Signals when some work has ended, and whether it succeeded.
///
/// Block on it, give it a callback, or `.await` it on any executor. Dropping or forgetting it is
/// always safe, and does not cancel the work.
///
/// ```
/// let buffer = pjrt::Client::cpu()?.scalar(1.5_f32)?;
/// buffer.ready()?.wait()?;
/// buffer.ready()?.on_ready(|outcome| println!("{outcome:?}"));
/// let task = async move { buffer.ready()?.await };
/// # Ok::<(), pjrt::Error>(())
/// ```
#[must_use = "an event is the only way to hear of this work's failure"]
#[doc(alias = "PJRT_Event_Destroy")]
pub struct Event {
    signal: Arc<Signal>,
    /// Tells its listener from those of the other events for the same work.
    key: u64,
}

#[derive(Default)]
struct Signal {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<()>>,
    listeners: BTreeMap<u64, Listener>,
    last_key: u64,
}

enum Listener {
    Task(Waker),
    Callback(&'static Pool, Box<dyn FnOnce(Result<()>) + Send>),
}

impl Listener {
    fn tell(self, outcome: Result<()>) {
        match self {
            Self::Task(waker) => waker.wake(),
            Self::Callback(pool, callback) => pool.run(|| callback(outcome)),
        }
    }
}

impl Event {
    /// `in_use` is what the work needs. It is dropped when that ends, before anybody hears of it.
    pub(crate) fn of(raw: Arc<RawEvent>, in_use: impl Send + 'static) -> Result<Self> {
        let signal = Arc::<Signal>::default();
        let event = Self { signal: signal.clone(), key: 0 };
        raw.then(Box::new(move |outcome| {
            drop(in_use);
            let listeners = {
                let mut state = signal.state.lock();
                state.outcome = Some(outcome.clone());
                std::mem::take(&mut state.listeners)
            };
            signal.ended.notify_all();
            for listener in listeners.into_values() {
                // One task's waker must not keep the others from being woken.
                let _ = callback::contain("a waker", || {
                    listener.tell(outcome.clone());
                    Ok(())
                });
            }
        }))?;
        Ok(event)
    }

    /// Returns another event for the same work.
    fn another(&self) -> Self {
        let mut state = self.signal.state.lock();
        state.last_key += 1;
        Self { signal: self.signal.clone(), key: state.last_key }
    }

    /// Returns whether the event's work has ended, in success or failure.
    pub fn is_ready(&self) -> bool {
        gate::is_forked() || self.signal.state.lock().outcome.is_some()
    }

    /// Blocks until the event's work has ended, and returns its outcome. It may be called more than once.
    pub fn wait(&self) -> Result<()> {
        loop {
            if let Some(outcome) = self.wait_timeout(Duration::MAX) {
                return outcome;
            }
        }
    }

    /// Blocks until the event's work has ended and returns its outcome, or returns `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        let allowed = gate::refuse_if_forked()
            .and_then(|()| if self.is_ready() { Ok(()) } else { raw::refuse_to_block_the_plugin() });
        if allowed.is_err() {
            return Some(allowed);
        }
        let mut state = self.signal.state.lock();
        self.signal.ended.wait_while_for(&mut state, |state| state.outcome.is_none(), timeout);
        state.outcome.clone()
    }

    /// Calls `callback` once the work has ended, even if it already has. It runs on a thread of this
    /// library's, not the plugin's, so it may block and may use anything here.
    #[doc(alias = "PJRT_Event_OnReady")]
    pub fn on_ready(self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        self.call_back(&CALLBACKS, Box::new(callback));
    }

    /// [`on_ready`](Self::on_ready), unless the result is dropped before the work has ended.
    pub(crate) fn subscribe(self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Subscription {
        let subscription = Subscription { signal: self.signal.clone(), key: self.key };
        self.on_ready(callback);
        subscription
    }

    /// [`on_ready`](Self::on_ready) for a step of our own, which users' callbacks may be waiting for.
    pub(crate) fn then(self, step: impl FnOnce(Result<()>) + Send + 'static) {
        self.call_back(&PROGRESS, Box::new(step));
    }

    fn call_back(self, pool: &'static Pool, callback: Box<dyn FnOnce(Result<()>) + Send>) {
        // A forked child has no threads of ours.
        if let Err(error) = gate::refuse_if_forked() {
            return callback(Err(error));
        }
        if let Some((listener, outcome)) = self.listen(Listener::Callback(pool, callback)) {
            listener.tell(outcome);
        }
    }

    /// Registers a listener. If the work has already ended, returns the listener with the outcome instead.
    fn listen(&self, listener: Listener) -> Option<(Listener, Result<()>)> {
        let mut state = self.signal.state.lock();
        if let Some(outcome) = state.outcome.clone() {
            return Some((listener, outcome));
        }
        let replaced = state.listeners.insert(self.key, listener);
        // A waker's destructor is foreign code, so it runs after the lock.
        drop(state);
        drop(replaced);
        None
    }
}

pub(crate) struct Subscription {
    signal: Arc<Signal>,
    key: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // The callback's destructor runs after the lock.
        let _callback = (!gate::is_forked()).then(|| self.signal.state.lock().listeners.remove(&self.key));
    }
}

impl Drop for Event {
    /// A callback stays, and a task that has lost interest is not kept waiting.
    fn drop(&mut self) {
        if gate::is_forked() {
            return;
        }
        let mut state = self.signal.state.lock();
        if let Some(Listener::Task(_)) = state.listeners.get(&self.key) {
            let waker = state.listeners.remove(&self.key);
            drop(state);
            drop(waker);
        }
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        gate::refuse_if_forked()?;
        self.listen(Listener::Task(context.waker().clone()))
            .map_or(Poll::Pending, |(_, outcome)| Poll::Ready(outcome))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("is_ready", &self.is_ready()).finish()
    }
}
