//! Futures for work that would block, which runs on this library's threads.

mod interrupt;
mod job;
mod queue;

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex};

pub use interrupt::wait_interruptibly;
pub(crate) use queue::{Lane, MAX_QUEUED, holding_up_tasks, push, queue_is_full};

use crate::event::Subscription;
use crate::event::raw::refuse_to_block_the_plugin;
use crate::process::gate;
use crate::raw::callback;
use crate::{Buffer, Error, ErrorKind, Event, Result};

/// A compilation, a run or a download that is queued or under way. `.await` it on any executor.
///
/// The work is queued as the task is made, and runs on one of this library's threads, so making, polling or
/// dropping a task never waits for it. **Dropping it cancels work that has not started.** Work that has started runs to its
/// end, since PJRT cannot stop it.
///
/// Each device has a queue, and so has the compiler. One that holds 1,024 tasks refuses the next with
/// [`ErrorKind::Busy`]. A panic in the work is [`ErrorKind::Panicked`]. Arguments that were given by value are dropped with
/// a task that is refused or cancelled.
///
/// ```
/// async fn double(client: &pjrt::Client) -> pjrt::Result<f32> {
///     let program = "func.func @main(%x: tensor<f32>) -> tensor<f32> {
///        %y = stablehlo.add %x, %x : tensor<f32>
///        return %y : tensor<f32> }";
///     let executable = client.compile_async(program, &pjrt::CompileOptions::new()).await?;
///     executable.run_async([client.scalar(2.0_f32)?]).await?[0].to_scalar()
/// }
/// # assert_eq!(pollster::block_on(double(&pjrt::Client::cpu()?))?, 4.0);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[must_use = "dropping a task cancels its work, unless that has started"]
pub struct Task<T> {
    shared: Arc<Shared<T>>,
    /// The task's place in the queue, if the task may be cancelled.
    ticket: Option<u64>,
    /// The events that it has waited for, which would otherwise keep its callback until they end.
    subscriptions: Option<Arc<Subscriptions>>,
}

type Subscriptions = Mutex<Vec<Subscription>>;

struct Shared<T> {
    state: Mutex<State<T>>,
    ended: Condvar,
}

enum State<T> {
    Pending(Option<Waker>),
    Ended(Result<T>),
    Taken,
}

/// Sets a task's outcome. Dropping it sets an error, so that no task waits for ever.
pub(crate) struct Completer<T>(Weak<Shared<T>>);

/// Whether dropping a task takes its work out of the queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnDrop {
    Cancel,
    Run,
}

impl<T> Task<T> {
    pub(crate) fn pending() -> (Self, Completer<T>) {
        let shared = Arc::new(Shared { state: Mutex::new(State::Pending(None)), ended: Condvar::new() });
        let completer = Completer(Arc::downgrade(&shared));
        (Self { shared, ticket: None, subscriptions: None }, completer)
    }

    pub(crate) fn ready(outcome: Result<T>) -> Self {
        let (task, completer) = Self::pending();
        completer.complete(outcome);
        task
    }

    /// Returns whether the work has ended, so that [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        gate::is_forked() || !matches!(*self.shared.state.lock(), State::Pending(_))
    }

    /// Blocks until the work has ended, for code that has no executor.
    ///
    /// Inside a handler, another task's work or a cache's `compile`, which could then wait for itself, this fails with [`ErrorKind::Busy`].
    pub fn wait(self) -> Result<T> {
        gate::refuse_if_forked()?;
        if !self.is_ready() {
            refuse_to_block_the_plugin()?;
            queue::refuse_inside_a_task()?;
        }
        let mut state = self.shared.state.lock();
        self.shared.ended.wait_while(&mut state, |state| matches!(state, State::Pending(_)));
        state.take()
    }
}

impl<T: Send + 'static> Task<T> {
    /// Gives `value` once all the events have succeeded, or else the error of the first that has not.
    pub(crate) fn after(events: Result<Vec<Event>>, value: T) -> Self {
        match events {
            Ok(events) if !events.iter().all(Event::is_ready) => {
                let (task, completer) = Self::pending();
                task.once_ended(events, Box::new(|outcome| completer.complete(outcome.map(|()| value))))
            }
            ended => Self::ready(ended.and_then(|all| all.iter().try_for_each(Event::wait)).map(|()| value)),
        }
    }

    /// Runs `work` when its turn comes in all the lanes.
    pub(crate) fn queue(
        lanes: Vec<Lane>,
        on_drop: OnDrop,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        let (mut task, completer) = Self::pending();
        task.ticket = completer.queue(lanes, on_drop, work).filter(|_| on_drop == OnDrop::Cancel);
        task
    }

    /// [`queue`](Self::queue) once the events have succeeded, so that waiting for them takes no turn.
    pub(crate) fn queue_after(
        events: Result<Vec<Event>>,
        lane: Lane,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        let events = match events {
            Ok(events) => events,
            Err(error) => return Self::ready(Err(error)),
        };
        let (task, completer) = Self::pending();
        let then = move |outcome: Result<()>| match outcome {
            Ok(()) => _ = completer.queue(vec![lane], OnDrop::Cancel, work),
            Err(error) => completer.complete(Err(error)),
        };
        task.once_ended(events, Box::new(then))
    }

    fn once_ended(mut self, events: Vec<Event>, then: Box<dyn FnOnce(Result<()>) + Send>) -> Self {
        when_all(events.into_iter(), Arc::downgrade(self.subscriptions.insert(Arc::default())), then);
        self
    }
}

/// Calls `then` once all the events have succeeded, or with the error of the first that has not, unless `owner` goes first.
fn when_all(
    mut events: std::vec::IntoIter<Event>,
    owner: Weak<Subscriptions>,
    then: Box<dyn FnOnce(Result<()>) + Send>,
) {
    let Some(event) = events.next() else { return then(Ok(())) };
    let Some(subscriptions) = owner.upgrade() else { return };
    let subscription = event.subscribe(move |outcome| match outcome {
        Ok(()) => when_all(events, owner, then),
        failure => then(failure),
    });
    subscriptions.lock().push(subscription);
}

impl<T: Send + 'static> Completer<T> {
    /// Returns the work's ticket, unless the queue refused it and the task has that error.
    fn queue(
        self,
        lanes: Vec<Lane>,
        on_drop: OnDrop,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Option<u64> {
        let work = move |turn: Result<queue::Turn>| match turn {
            Ok(_) if on_drop == OnDrop::Cancel && self.is_abandoned() => {}
            // The turn ends before the task does, so that whoever is woken finds the lanes free.
            turn => self.complete(turn.and_then(|_turn| callback::contain("a task", work))),
        };
        push(lanes, Box::new(work))
    }
}

impl<T> State<T> {
    fn take(&mut self) -> Result<T> {
        match std::mem::replace(self, Self::Taken) {
            Self::Ended(outcome) => outcome,
            _ => Err(Error::invalid("a task was polled after it had finished").advise("Await it once.")),
        }
    }
}

impl<T> Completer<T> {
    pub fn is_abandoned(&self) -> bool {
        self.0.strong_count() == 0
    }

    pub fn complete(mut self, outcome: Result<T>) {
        self.finish(|| outcome);
    }

    fn finish(&mut self, outcome: impl FnOnce() -> Result<T>) {
        let Some(shared) = std::mem::take(&mut self.0).upgrade() else { return };
        let ended = State::Ended(outcome());
        let before = std::mem::replace(&mut *shared.state.lock(), ended);
        shared.ended.notify_all();
        if let State::Pending(Some(waker)) = before {
            waker.wake();
        }
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.finish(|| Err(Error::new(ErrorKind::Panicked, "a task's work panicked")));
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        gate::refuse_if_forked()?;
        // Cloning and dropping a waker are foreign code, so they run outside the lock.
        let mut waker = Some(context.waker().clone());
        match &mut *self.shared.state.lock() {
            State::Pending(registered) => std::mem::swap(registered, &mut waker),
            ended => return Poll::Ready(ended.take()),
        }
        Poll::Pending
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.ticket.into_iter().for_each(queue::cancel);
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("is_ready", &self.is_ready()).finish()
    }
}

/// Awaiting a buffer waits until it has been produced, and gives it back unless that failed.
impl IntoFuture for Buffer {
    type Output = Result<Self>;
    type IntoFuture = Task<Self>;

    fn into_future(self) -> Task<Self> {
        Task::after(self.ready().map(|event| vec![event]), self)
    }
}
