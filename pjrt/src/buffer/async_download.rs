//! Downloads that are waited for later.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::Buffer;
use super::download::{Plan, contents, normalise};
use super::host::Allocation;
use super::raw_read::Landing;
use crate::event::raw::RawEvent;
use crate::{Element, ElementType, Error, Event, Layout, Result};

impl Buffer {
    /// Starts copying the buffer to a new vector, and returns a future for it.
    ///
    /// The buffer may be dropped meanwhile. For a dynamic shape, this first waits for the size.
    #[inline]
    #[doc(alias = "PJRT_Buffer_ToHostBuffer")]
    pub fn download<T: Element>(&self) -> Result<Download<T>> {
        Ok(Download { transfer: self.start_download(T::TYPE, align_of::<T>(), None)?, element: PhantomData })
    }

    /// Starts a [`download`](Self::download) whose dimensions are in a layout's order, as for
    /// [`to_vec_with_layout`](Self::to_vec_with_layout).
    pub fn download_with_layout<T: Element>(&self, layout: &Layout) -> Result<Download<T>> {
        Ok(Download {
            transfer: self.start_download(T::TYPE, align_of::<T>(), Some(layout))?,
            element: PhantomData,
        })
    }

    fn start_download(
        &self,
        wanted: ElementType,
        alignment: usize,
        order: Option<&Layout>,
    ) -> Result<Transfer> {
        let plan = self.plan(wanted, order)?;
        let memory = Arc::new(Allocation::new(plan.shape.byte_count(), alignment)?);
        let event = if memory.len() == 0 {
            self.ready()?
        } else {
            let reading = self.start_reading();
            // SAFETY: the memory has the shape's size. The event shares it until the plugin has
            // finished, which it does even if we have lost interest.
            let copied = unsafe {
                RawEvent::new(self.client(), self.start_copy(reading.source(), &plan, memory.start())?)
            };
            Event::of(copied, (memory.clone(), reading))?
        };
        Ok(Transfer { event, arrival: Some(DownloadState::Whole { plan, alignment, memory }) })
    }
}

/// A download that is under way: `.await` it, or [`wait`](Self::wait). Dropping or forgetting it is
/// always safe.
#[must_use = "a download does nothing useful unless it is awaited"]
pub struct Download<T> {
    transfer: Transfer,
    element: PhantomData<fn() -> T>,
}

struct Transfer {
    event: Event,
    arrival: Option<DownloadState>,
}

enum DownloadState {
    Whole {
        plan: Plan,
        alignment: usize,
        memory: Arc<Allocation>,
    },
    /// Bytes as they lie on the device.
    Part(Landing),
}

impl Transfer {
    fn wait(mut self) -> Result<Allocation> {
        self.event.wait()?;
        self.take()
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<Allocation>> {
        ready!(Pin::new(&mut self.event).poll(context))?;
        Poll::Ready(self.take())
    }

    /// Takes the downloaded memory.
    ///
    /// Call it only after the event has succeeded, when the plugin no longer writes there.
    fn take(&mut self) -> Result<Allocation> {
        let finished =
            || Error::invalid("a download was polled after it had finished").advise("Await it once.");
        let (plan, alignment, mut memory) = match self.arrival.take().ok_or_else(finished)? {
            DownloadState::Whole { plan, alignment, memory } => {
                (plan, alignment, Arc::into_inner(memory).ok_or_else(finished)?)
            }
            DownloadState::Part(landing) => return landing.lock().take().ok_or_else(finished),
        };
        if plan.reorder.is_some() {
            let ordered = Allocation::new(memory.len(), alignment)?;
            // SAFETY: both are ours alone, and the plugin has filled the first.
            unsafe {
                plan.gather(std::slice::from_raw_parts(memory.start(), memory.len()), contents(&ordered))
            };
            memory = ordered;
        }
        // SAFETY: it is ours alone, and has been filled.
        unsafe { normalise(plan.shape.element_type(), contents(&memory)) };
        Ok(memory)
    }
}

impl<T: Element> Download<T> {
    /// # Safety
    ///
    /// Once `event` has succeeded, `landing` must hold values of `T`, in memory with its alignment.
    pub(super) unsafe fn of_part(event: Event, landing: Landing) -> Self {
        Self {
            transfer: Transfer { event, arrival: Some(DownloadState::Part(landing)) },
            element: PhantomData,
        }
    }

    /// Returns whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.transfer.event.is_ready()
    }

    /// Blocks until the download has ended, and returns the elements.
    #[inline]
    pub fn wait(self) -> Result<Vec<T>> {
        // SAFETY: it was allocated for `T`, and every element has been written and normalised.
        self.transfer.wait().map(|memory| unsafe { memory.into_vec() })
    }
}

impl<T: Element> Future for Download<T> {
    type Output = Result<Vec<T>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // SAFETY: it was allocated for `T`, and every element has been written and normalised.
        self.transfer.poll(context).map_ok(|memory| unsafe { memory.into_vec() })
    }
}

impl<T> std::fmt::Debug for Download<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Download").field("is_ready", &self.transfer.event.is_ready()).finish()
    }
}
