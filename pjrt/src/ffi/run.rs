//! The state that the handlers and callbacks of one run share.
//!
//! The plugin is given numbers, not pointers. If it calls after the run has ended or failed, it finds
//! nothing under its number.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};
use pjrt_sys::{
    PJRT_ExecuteContext, PJRT_ExecuteContext_Destroy_Args, PJRT_FFI_Extension, PJRT_FFI_UserData,
    XLA_FFI_InvokeContext, XLA_FFI_InvokeContext_Get_Args, XLA_FFI_TypeId,
};

use super::recovery::{Plan, Recovery};
use super::registry::{Registry, create_context};
use super::xla::Xla;
use super::{RecvStream, SendChunk};
use crate::process::gate;
use crate::raw::dispatch::dispatch;
use crate::raw::{Api, Handle};
use crate::stats::Counter;
use crate::{Device, Error, Result};

static OPEN: Mutex<BTreeMap<usize, Arc<Run>>> = Mutex::new(BTreeMap::new());

pub(crate) type OnSend = dyn Fn(SendChunk<'_>) -> super::Result + Send + Sync;
pub(crate) type OnRecv = dyn Fn(&mut RecvStream) -> super::Result + Send + Sync;

/// What the user gave for a run.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub data: Vec<Arc<dyn Any + Send + Sync>>,
    pub sends: Vec<(i64, Arc<OnSend>)>,
    pub recvs: Vec<(i64, Arc<OnRecv>)>,
}

pub(crate) struct Run {
    pub(super) hooks: Hooks,
    pub(super) devices: Vec<Device>,
    /// Present if a device that stopped at a failed handler would strand the others at a collective.
    pub(super) recovery: Option<Recovery>,
    progress: Mutex<Progress>,
    receiver_ended: Condvar,
}

#[derive(Default)]
struct Progress {
    /// The first failure that the plugin has not been told of.
    failure: Option<Error>,
    receivers: usize,
}

/// A run as a plugin's thread holds it. If a run fails to start on one of its devices, this can be
/// the last hold on the user's data, which must not be dropped there.
pub(super) struct Found(Option<Arc<Run>>);

impl std::ops::Deref for Found {
    type Target = Run;

    fn deref(&self) -> &Run {
        self.0.as_ref().expect("it is only taken as this is dropped")
    }
}

impl Drop for Found {
    fn drop(&mut self) {
        if let Some(last) = self.0.take().and_then(Arc::into_inner) {
            dispatch(|| drop(last));
        }
    }
}

impl Run {
    /// Returns how many ids the run needs: one for each channel of each device, and at least one.
    fn numbers(&self) -> usize {
        self.channels() * self.devices.len()
    }

    pub(super) fn channels(&self) -> usize {
        self.hooks.sends.len().max(self.hooks.recvs.len()).max(1)
    }

    /// The run that a number is of, and how far the number is past its first.
    pub(super) fn find(number: *mut c_void) -> Option<(Found, usize)> {
        let open = OPEN.lock();
        let (first, run) = open.range(..=number.addr()).next_back()?;
        Some(number.addr() - first)
            .filter(|offset| *offset < run.numbers())
            .map(|offset| (Found(Some(run.clone())), offset))
    }

    /// Records a failure, unless there has been one.
    pub(super) fn fail(&self, error: Error) {
        self.progress.lock().failure.get_or_insert(error);
    }

    pub(super) fn failure(&self) -> Result<()> {
        self.progress.lock().failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn receiver_starts(&self) {
        self.progress.lock().receivers += 1;
    }

    pub(super) fn receiver_ends(&self) {
        self.progress.lock().receivers -= 1;
        self.receiver_ended.notify_all();
    }
}

impl Registry {
    /// # Safety
    ///
    /// `context` must be that of a call that is under way in this plugin.
    pub(super) unsafe fn run_of(&self, xla: &Xla, context: *mut XLA_FFI_InvokeContext) -> Option<Found> {
        let mut type_id = XLA_FFI_TypeId { type_id: *self.run_type.get()? };
        let mut args = XLA_FFI_InvokeContext_Get_Args::new();
        (args.ctx, args.type_id) = (context, &raw mut type_id);
        // SAFETY: the plugin has execute contexts, so a run that can call a handler has the blank one at least.
        unsafe { xla.succeeds(&mut args) }.then(|| Run::find(args.data))?.map(|(run, _)| run)
    }
}

/// Keeps a run's numbers and its context alive. Hold it until the run has ended.
pub(crate) struct Lease {
    pub(super) run: Arc<Run>,
    pub(super) first_number: usize,
    context: Option<Handle<PJRT_ExecuteContext>>,
    abandoned: AtomicBool,
}

impl Lease {
    /// `devices` must not be empty.
    pub fn new(hooks: Hooks, devices: &[Device], plan: Option<Arc<Plan>>) -> Result<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let pass = gate::enter()?;
        let (progress, receiver_ended) = Default::default();
        let recovery = plan.map(|plan| Recovery::new(plan, devices.len()));
        let run = Arc::new(Run { hooks, devices: devices.to_vec(), recovery, progress, receiver_ended });
        let first_number = NEXT.fetch_add(run.numbers(), Ordering::Relaxed);
        OPEN.lock().insert(first_number, run.clone());
        Counter::Others.add(1);
        let mut lease = Self { run, first_number, context: None, abandoned: false.into() };
        if lease.run.recovery.is_some() || !lease.run.hooks.data.is_empty() {
            lease.make_context(Registry::of(lease.api(), &pass))?;
        }
        Ok(lease)
    }

    fn api(&self) -> &'static Api {
        self.run.devices[0].client().api()
    }

    fn make_context(&mut self, registry: &Registry) -> Result<()> {
        let (api, extension) = (self.api(), self.api().extension::<PJRT_FFI_Extension>()?);
        api.require::<PJRT_ExecuteContext_Destroy_Args>()?;
        let context = self.context.insert(create_context(api)?).ptr();
        let type_id = registry.register_run_type(&extension)?;
        let user_data =
            PJRT_FFI_UserData { type_id, data: std::ptr::without_provenance_mut(self.first_number) };
        // SAFETY: the context is alive and not yet in use, and the plugin does not follow the number.
        unsafe { call!(extension, PJRT_FFI_UserData_Add_Args { context, user_data }) }.map(drop)
    }

    pub fn context(&self) -> Option<Handle<PJRT_ExecuteContext>> {
        self.context
    }

    /// For a run that may be under way, and whose end we will never hear of. Its context is leaked.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
        self.device_ended();
    }

    /// Call when a device has ended its part, and so will call no more handlers.
    pub fn device_ended(&self) {
        self.run.recovery.iter().for_each(Recovery::stop_waiting);
    }

    /// Whether the run can fail without the plugin knowing, and so without its outputs showing it.
    pub fn can_fail_unseen(&self) -> bool {
        self.run.recovery.is_some() || !self.run.hooks.recvs.is_empty()
    }

    /// Gives such a failure, if there has been one so far.
    pub fn failure(&self) -> Result<()> {
        self.run.failure()
    }

    /// Gives such a failure, once the devices have finished.
    pub fn unseen_failure(&self) -> Result<()> {
        self.run.receiver_ended.wait_while(&mut self.run.progress.lock(), |progress| progress.receivers > 0);
        self.run.failure()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !gate::is_forked() {
            OPEN.lock().remove(&self.first_number);
        }
        if let Some(context) = self.context.filter(|_| !self.abandoned.load(Ordering::Relaxed)) {
            let fill = |args: &mut PJRT_ExecuteContext_Destroy_Args| args.context = context.ptr();
            // SAFETY: we own it, and its run has ended or never began.
            unsafe { self.api().destroy(fill) };
        }
        Counter::Others.add(-1);
    }
}
