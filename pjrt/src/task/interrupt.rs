//! A wait that its host can end, as Python does on Ctrl-C.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use super::queue::refuse_inside_a_task;
use crate::Result;
use crate::event::raw::refuse_to_block_the_plugin;

const CHECK_EVERY: Duration = Duration::from_millis(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks on a [`Task`](crate::Task), an [`Event`](crate::Event), a download or anything else here that can be awaited, and calls
/// `check` on this thread every 50 ms meanwhile.
///
/// If `check` fails, its error is returned and the work is dropped. That cancels a task which has not started. Work that has
/// started runs to its end on another thread, since PJRT cannot stop it.
///
/// Where [`Task::wait`](crate::Task::wait) would fail with [`Busy`](crate::ErrorKind::Busy), so does the inner result.
///
/// ```
/// let client = pjrt::Client::cpu()?;
/// let (never, _promise) = client.upload([]).promise(pjrt::ElementType::F32)?;
/// let outcome = pjrt::wait_interruptibly(never.ready()?, || Err("Ctrl-C"));
/// assert_eq!(outcome.unwrap_err(), "Ctrl-C");
/// # Ok::<(), pjrt::Error>(())
/// ```
pub fn wait_interruptibly<T, E>(
    work: impl IntoFuture<Output = Result<T>>,
    mut check: impl FnMut() -> Result<(), E>,
) -> Result<Result<T>, E> {
    let (mut work, waker) =
        (std::pin::pin!(work.into_future()), Waker::from(Arc::new(Unpark(std::thread::current()))));
    let mut has_waited = false;
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(outcome);
        }
        if let Err(error) = refuse_to_block_the_plugin().and_then(|()| refuse_inside_a_task()) {
            return Ok(Err(error));
        }
        if std::mem::replace(&mut has_waited, true) {
            check()?;
        }
        std::thread::park_timeout(CHECK_EVERY);
    }
}
