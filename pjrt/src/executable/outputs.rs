//! The results of one run on one device.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use pjrt_sys::{
    PJRT_Buffer, PJRT_Buffer_Destroy_Args, PJRT_Event, PJRT_Event_Await_Args, PJRT_Event_Destroy_Args,
    PJRT_Event_IsReady_Args,
};
use smallvec::SmallVec;

use super::Port;
use crate::buffer::Facts;
use crate::buffer::producer::Producer;
use crate::client::admission::Slot;
use crate::error::optional;
use crate::event::raw::{self, RawEvent};
use crate::event::watch::Watch;
use crate::process::gate;
use crate::raw::{Api, Handle, callback};
use crate::stats::Counter;
use crate::{Buffer, Client, Device, Error, Event, Result};

/// The shapes and device that the outputs of every run on one device share.
pub(super) struct OutputFacts {
    api: &'static Api,
    device: Device,
    each: SmallVec<[Arc<Facts>; 2]>,
}

impl OutputFacts {
    pub fn new(device: &Device, ports: &[Port]) -> Arc<Self> {
        let each = ports.iter().map(|port| Facts::new(device.clone(), port.shape().clone())).collect();
        Arc::new(Self { api: device.client().api(), device: device.clone(), each })
    }
}

/// The buffers that a run returns, which may still be being computed.
///
/// Use it as a slice, or take the buffers out with [`into_array`](Self::into_array) or `into_iter`. `.await`
/// it to wait for the run.
#[must_use = "a failure of the run may show only in its outputs"]
pub struct Outputs {
    /// Their `facts` are bitwise copies that hold no count: `facts` below keeps those alive. That saves two
    /// atomic operations on shared memory for each output, which docs/performance.md measures.
    buffers: Vec<ManuallyDrop<Buffer>>,
    finished: Handle<PJRT_Event>,
    /// Takes `finished` over, once a callback needs it to outlive `self`.
    shared_event: OnceCell<Arc<RawEvent>>,
    ready: Watch,
    /// Whether the run had already succeeded when its outputs were returned.
    has_succeeded: bool,
    facts: Arc<OutputFacts>,
    launch_id: i32,
}

thread_local! {
    /// The lists of this thread's last few runs, kept so that the next need not allocate.
    static SPARE: RefCell<Vec<Vec<ManuallyDrop<Buffer>>>> = const { RefCell::new(Vec::new()) };
}

const SPARE_LISTS: usize = 8;

impl Outputs {
    /// # Safety
    ///
    /// The handles must be what a successful run just gave, one for each of `facts`. The caller gives
    /// them up. Any that is not null is released, even if this fails.
    #[inline(always)]
    pub(super) unsafe fn new(
        facts: &Arc<OutputFacts>,
        handles: &[*mut PJRT_Buffer],
        event: *mut PJRT_Event,
        launch_id: i32,
    ) -> Result<Self> {
        let Some(finished) = Handle::new(event).filter(|_| handles.iter().all(|handle| !handle.is_null()))
        else {
            // SAFETY: the caller's promise.
            return Err(unsafe { release_incomplete(facts.api, handles, event) });
        };
        let mut buffers = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        buffers.reserve(handles.len());
        let (places, mut length) = (buffers.spare_capacity_mut(), 0);
        for ((place, handle), facts) in places.iter_mut().zip(handles).zip(&facts.each) {
            // SAFETY: no handle is null. The copy of the `Arc` is never dropped, nor lent beyond `self`.
            let buffer =
                unsafe { Buffer::uncounted(Handle::new(*handle).unwrap_unchecked(), std::ptr::read(facts)) };
            place.write(ManuallyDrop::new(buffer));
            length += 1;
        }
        // SAFETY: that many have just been written.
        unsafe { buffers.set_len(length) };
        Counter::Buffers.add(length as isize);
        Counter::Events.add(1);
        let (shared_event, facts) = (OnceCell::new(), facts.clone());
        Ok(Self {
            buffers,
            finished,
            shared_event,
            ready: Watch::default(),
            has_succeeded: false,
            facts,
            launch_id,
        })
    }

    /// Asks whether the run has already ended well, as one does that the plugin ran inside its call.
    #[inline(always)]
    pub(super) fn check_success(&mut self, pass: &gate::Pass) -> bool {
        let (api, event) = (self.facts.api.under(pass), self.finished.ptr());
        let (mut ready, mut wait) = (PJRT_Event_IsReady_Args::new(), PJRT_Event_Await_Args::new());
        (ready.event, wait.event) = (event, event);
        // SAFETY: the event is alive, no other thread has it yet, and it is ready by the second call.
        self.has_succeeded =
            unsafe { api.call(&mut ready).is_ok() && ready.is_ready && api.call(&mut wait).is_ok() };
        self.has_succeeded
    }

    /// Keeps `slot` until the run ends, and links the run to those that produce its `arguments`.
    #[inline(never)]
    pub(super) fn follow(&mut self, slot: Slot, arguments: &mut dyn Iterator<Item = &Buffer>) -> Result<()> {
        let (number, producer) = (slot.number, Producer::new(self.facts.api, slot));
        for argument in arguments {
            argument.note_run(Some(number));
            argument.producer.iter().for_each(|source| producer.consume(source));
        }
        self.buffers.iter_mut().for_each(|buffer| buffer.producer = Some(producer.clone()));
        // SAFETY: `self` keeps the run's event alive.
        unsafe { producer.watch(self.finished) }
    }

    /// Keeps a run that is not followed in its device's backlog, until it ends.
    #[inline(never)]
    pub(super) fn enter_backlog(&self) -> Result<()> {
        // SAFETY: `self` keeps the event alive.
        let has_ended = optional(|| unsafe { raw::has_ended(self.facts.api, self.finished) });
        if !matches!(has_ended, Ok(Some(true))) && raw::require_events(self.facts.api).is_ok() {
            let ticket = self.facts.device.backlog().ticket();
            // If the plugin refuses the callback, a thread of ours waits for the event instead.
            let _ = self.shared_event().clone().then(Box::new(|_| drop(ticket)));
        }
        has_ended.map(drop)
    }

    #[inline]
    fn client(&self) -> &Client {
        self.facts.device.client()
    }

    /// Blocks until the run has ended, and returns its error if it failed.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        if self.has_succeeded && !callback::is_inside() {
            gate::refuse_if_forked()
        } else {
            self.wait_for_plugin()
        }
    }

    fn wait_for_plugin(&self) -> Result<()> {
        if self.client().quirks().awaits_events_without_lock {
            return self.ready()?.wait();
        }
        raw::refuse_to_block_the_plugin()?;
        // SAFETY: `self` keeps the event alive, and without that quirk several threads may wait for it at once.
        unsafe { call!(self.facts.api, PJRT_Event_Await_Args { event: self.finished.ptr() }) }.map(drop)
    }

    /// Returns the run's outcome if it has ended, or `None`, without blocking. It allocates nothing.
    #[inline]
    #[doc(alias("PJRT_Event_Error", "PJRT_Event_IsReady"))]
    pub fn try_wait(&self) -> Option<Result<()>> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let (api, event) = (self.facts.api, self.finished.ptr());
        // SAFETY: `self` keeps the event alive.
        match unsafe { raw::has_ended(api, self.finished) } {
            Ok(false) => return None,
            Ok(true) => {}
            Err(error) => return Some(Err(error)),
        }
        let _alone = self.client().quirks().awaits_events_without_lock.then(|| ONE_AT_A_TIME.lock());
        // SAFETY: the event is alive, and ready: plugins abort if it is not.
        Some(unsafe { call!(api, PJRT_Event_Error_Args { event }) }.map(drop))
    }

    /// Returns an event for the end of the run.
    pub fn ready(&self) -> Result<Event> {
        gate::refuse_if_forked()?;
        raw::require_events(self.facts.api)?;
        // SAFETY: `self` keeps the event alive.
        let has_ended = optional(|| unsafe { raw::has_ended(self.facts.api, self.finished) })? == Some(true);
        self.ready.event(has_ended, || Ok(self.shared_event().clone()))
    }

    pub(super) fn shared_event(&self) -> &Arc<RawEvent> {
        self.shared_event.get_or_init(|| {
            Counter::Events.add(-1);
            // SAFETY: this runs once, and `drop` leaves the event alone once it has.
            unsafe { RawEvent::new(self.client(), self.finished) }
        })
    }

    /// Returns the run's launch id, by which [`Device::poison_run`] finds it.
    ///
    /// All the devices of a run share one. It is 0 for every run on a single device.
    pub fn launch_id(&self) -> i32 {
        self.launch_id
    }

    /// Takes the buffers, if there are exactly `N`: `let [loss, weights] = outputs.into_array()?`.
    pub fn into_array<const N: usize>(self) -> Result<[Buffer; N]> {
        exactly(self.into_vec())
    }

    /// Takes the first `N` buffers, and the rest: `let ([loss], weights) = outputs.into_parts()?`.
    pub fn into_parts<const N: usize>(self) -> Result<([Buffer; N], Vec<Buffer>)> {
        first_and_rest(self.into_vec())
    }

    /// Consumes the outputs, and returns the buffers.
    pub fn into_vec(mut self) -> Vec<Buffer> {
        self.take_buffers().collect()
    }

    /// Leaves only the run's event. Buffers that the iterator does not reach are leaked.
    pub(crate) fn take_buffers(&mut self) -> impl Iterator<Item = Buffer> {
        let own = |buffer: ManuallyDrop<Buffer>| {
            // From here on the buffer drops its `facts`, so it needs a count of its own.
            std::mem::forget(buffer.facts.clone());
            ManuallyDrop::into_inner(buffer)
        };
        self.buffers.drain(..).map(own)
    }
}

/// There is no `DerefMut`, which would let a buffer be swapped out without its count.
impl Deref for Outputs {
    type Target = [Buffer];

    #[inline]
    fn deref(&self) -> &[Buffer] {
        // SAFETY: `ManuallyDrop<Buffer>` has the layout of `Buffer`.
        unsafe { std::slice::from_raw_parts(self.buffers.as_ptr().cast(), self.buffers.len()) }
    }
}

impl IntoIterator for Outputs {
    type Item = Buffer;
    type IntoIter = std::vec::IntoIter<Buffer>;

    fn into_iter(self) -> Self::IntoIter {
        self.into_vec().into_iter()
    }
}

impl<'a> IntoIterator for &'a Outputs {
    type Item = &'a Buffer;
    type IntoIter = std::slice::Iter<'a, Buffer>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Drop for Outputs {
    #[inline]
    fn drop(&mut self) {
        let (api, pass) = (self.facts.api, gate::try_enter());
        if self.shared_event.get_mut().is_none() {
            if let Some(pass) = &pass {
                let mut args = PJRT_Event_Destroy_Args::new();
                args.event = self.finished.ptr();
                // SAFETY: we still own the event.
                unsafe { api.destroy_with(pass, &mut args) };
            }
            Counter::Events.add(-1);
        }
        let mut args = PJRT_Buffer_Destroy_Args::new();
        for buffer in &mut self.buffers {
            buffer.drop_records();
            if let Some(pass) = &pass {
                buffer.unpin();
                args.buffer = buffer.ptr();
                // SAFETY: we own the handle, and the buffer is never used or dropped again.
                unsafe { api.destroy_with(pass, &mut args) };
            }
        }
        Counter::Buffers.add(-(self.buffers.len() as isize));
        self.buffers.clear();
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARE_LISTS {
                spare.push(std::mem::take(&mut self.buffers));
            }
        });
    }
}

pub(crate) fn exactly<T, const N: usize>(outputs: Vec<T>) -> Result<[T; N]> {
    outputs.try_into().map_err(|all: Vec<T>| miscount(all.len(), format_args!("not {N}")))
}

pub(crate) fn first_and_rest<T, const N: usize>(mut outputs: Vec<T>) -> Result<([T; N], Vec<T>)> {
    let rest = outputs.split_off(N.min(outputs.len()));
    let first = outputs.try_into().map_err(|all: Vec<T>| miscount(all.len(), format_args!("fewer than {N}")));
    Ok((first?, rest))
}

fn miscount(count: usize, problem: std::fmt::Arguments<'_>) -> Error {
    Error::invalid(format!("the program has {count} outputs, {problem}"))
        .advise("Its `outputs` method lists them.")
}

#[cold]
unsafe fn release_incomplete(api: &Api, handles: &[*mut PJRT_Buffer], event: *mut PJRT_Event) -> Error {
    for handle in handles.iter().filter(|handle| !handle.is_null()) {
        // SAFETY: the caller gives up the buffer.
        unsafe { api.destroy(|args: &mut PJRT_Buffer_Destroy_Args| args.buffer = *handle) };
    }
    if !event.is_null() {
        // SAFETY: the caller gives up the event.
        unsafe { raw::destroy(api, event) };
    }
    api.misbehaved("PJRT_LoadedExecutable_Execute", "a null output or event")
}

impl std::fmt::Debug for Outputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.deref().fmt(f)
    }
}
