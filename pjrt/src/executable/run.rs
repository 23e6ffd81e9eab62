//! The methods that start a run. All of them go through [`Executable::start`].

use std::sync::Arc;
use std::time::Duration;

use pjrt_sys::PJRT_ExecuteOptions;

use super::arguments::{Arguments, Collected};
use super::{Arg, Executable, Outputs, RunOptions};
use crate::client::admission::RunKind;
use crate::event::raw::require_events;
use crate::ffi::CallbackLists;
use crate::ffi::run::Lease;
use crate::process::gate;
use crate::raw::callback;
use crate::raw::dispatch::dispatch;
use crate::{Device, Error, ErrorKind, Result};

impl Executable {
    /// Starts a run on one device, and returns its outputs, which may still be being computed.
    ///
    /// Pass `&buffer` to keep an argument and `buffer` to donate it, or [`Args`](crate::Args) to mix the two.
    /// Their number, type, shape, layout, memory, device and client are checked first. A portable executable
    /// runs where its arguments are. With no arguments, give `Args::new()`.
    ///
    /// # Errors
    ///
    /// An argument that fails a check is [`ErrorKind::InvalidArgument`]. Buffers that were passed by value are dropped
    /// even then. A failure of the run itself is returned by [`Outputs::wait`], and by reading an output.
    ///
    /// # Blocking
    ///
    /// This call can block for as long as a program runs, so on an async executor use [`run_async`](Self::run_async).
    ///
    /// On the CPU, a program that the plugin estimates to be cheap runs inside this call. The estimate does not count a
    /// loop's iterations, so such a program may take any time. Otherwise the call waits:
    ///
    /// - while the device has 32 runs in flight, or a collective is waiting for the plugin's threads;
    /// - for a borrowed argument that [is donatable](crate::Port::is_donatable);
    /// - for the device's earlier runs, if an argument's memory is donated and no promise is open.
    ///
    /// On a GPU, it waits for an unfilled argument. Before PJRT API 0.116 it also waits for any that is not
    /// an upload or a run's output, and before 0.115 for a borrowed one that is donatable.
    #[inline]
    #[doc(alias = "PJRT_LoadedExecutable_Execute")]
    pub fn run<'a, A: Into<Arg<'a>>>(&self, arguments: impl IntoIterator<Item = A>) -> Result<Outputs> {
        let mut all = Collected::new(self);
        all.push_list(arguments);
        self.start_one(None, &mut all)
    }

    /// Starts a [run](Self::run) on a given device, which must be the executable's own unless that is
    /// portable.
    pub fn run_on<'a, A: Into<Arg<'a>>>(
        &self,
        device: &Device,
        arguments: impl IntoIterator<Item = A>,
    ) -> Result<Outputs> {
        let mut all = Collected::new(self);
        all.push_list(arguments);
        self.start_one(Some(device), &mut all)
    }

    /// Starts a run as [`run`](Self::run) does, with options.
    pub fn run_with<'a, A: Into<Arg<'a>>>(
        &self,
        arguments: impl IntoIterator<Item = A>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        let mut all = Collected::new(self);
        all.push_list(arguments);
        self.require_one_device()?;
        Ok(self.start_all(&mut all, options)?.remove(0))
    }

    /// Starts a run of all replicas and partitions, with a list of arguments for each of
    /// [`devices`](Self::devices), and returns the outputs of each.
    ///
    /// In a multi-process job, every process must start the same runs in the same order.
    ///
    /// # Blocking
    ///
    /// It blocks where [`run`](Self::run) does. On the CPU it also waits for every argument, and for free
    /// threads of the plugin. A program with a collective first waits for the client's earlier runs on several
    /// devices. If it also calls a handler, this returns only when the run has ended.
    pub fn run_all<'a, A, L>(&self, arguments: impl IntoIterator<Item = L>) -> Result<Vec<Outputs>>
    where
        A: Into<Arg<'a>>,
        L: IntoIterator<Item = A>,
    {
        self.run_all_with(arguments, RunOptions::NONE)
    }

    /// Starts a run on all devices as [`run_all`](Self::run_all) does, with options that they share.
    pub fn run_all_with<'a, A, L>(
        &self,
        arguments: impl IntoIterator<Item = L>,
        options: &RunOptions,
    ) -> Result<Vec<Outputs>>
    where
        A: Into<Arg<'a>>,
        L: IntoIterator<Item = A>,
    {
        let mut all = Collected::new(self);
        arguments.into_iter().for_each(|list| all.push_list(list));
        self.start_all(&mut all, options)
    }

    /// [`run_all_with`](Self::run_all_with) for the argument that `argument` gives for each list and parameter.
    pub(crate) fn run_lists<'a>(
        &self,
        lists: usize,
        options: &RunOptions,
        mut argument: impl FnMut(usize, usize) -> Arg<'a>,
    ) -> Result<Vec<Outputs>> {
        let mut all = Collected::new(self);
        for list in 0..lists {
            all.push_list((0..self.parameters().len()).map(|parameter| argument(list, parameter)));
        }
        self.start_all(&mut all, options)
    }

    fn start_one(&self, device: Option<&Device>, arguments: &mut Collected<'_>) -> Result<Outputs> {
        self.require_one_device()?;
        let mut started = None;
        self.start(device, arguments, RunOptions::NONE, std::slice::from_mut(&mut started))?;
        Ok(started.expect("a run that has started has outputs"))
    }

    fn start_all(&self, arguments: &mut Collected<'_>, options: &RunOptions) -> Result<Vec<Outputs>> {
        let (expected, given) = (if self.portable { 1 } else { self.devices().len() }, arguments.lists);
        if given != expected {
            let name = self.name();
            return Err(Error::invalid(format!(
                "{name} runs on {expected} devices here, and got {given} lists of arguments"
            ))
            .advise("Give one list for each of its devices."));
        }
        if given == 0 {
            return Ok(Vec::new());
        }
        if options.device.is_some() || self.portable {
            self.require_one_device()?;
        }
        let mut started = Vec::from_iter((0..given).map(|_| None));
        self.start(options.device.as_ref(), arguments, options, &mut started)?;
        Ok(started.into_iter().flatten().collect())
    }

    /// Fails for a program of several devices, where one replica alone would wait for ever at its first
    /// collective.
    #[inline(always)]
    fn require_one_device(&self) -> Result<()> {
        if self.0.kind == RunKind::OneDevice && !self.devices().is_empty() {
            Ok(())
        } else {
            Err(self.not_for_one_device())
        }
    }

    #[cold]
    fn not_for_one_device(&self) -> Error {
        let (all, here) = (self.replicas() * self.partitions(), self.devices().len());
        Error::invalid(format!("{} runs on {all} devices at once, {here} of them here", self.name()))
            .advise("Use run_all, with a list of arguments for each device here.")
    }

    /// Checks and starts a run. `arguments` has a list for each device that it is on, and `started` a place
    /// for that device's outputs. It is inlined so that the loops over one device disappear.
    #[inline(always)]
    fn start(
        &self,
        device: Option<&Device>,
        arguments: &mut Collected<'_>,
        options: &RunOptions,
        started: &mut [Option<Outputs>],
    ) -> Result<()> {
        if self.outline.host_calls.has_channels() {
            self.check_callbacks(options)?;
        }
        if callback::is_inside() {
            return Err(inside_a_callback());
        }
        let mut for_plugin = PJRT_ExecuteOptions::new();
        if options.has_more_than_device() {
            options.describe(self.client().api(), &mut for_plugin)?;
        }
        let arguments = &mut self.count(arguments)?;
        let first = self.place(device, arguments)?;
        let have_succeeded = self.check(&self.devices()[first..][..started.len()], arguments)?;
        // One pass for all that follows, so that a run cannot start and then fail to be followed.
        let pass = gate::enter()?;
        // The other workarounds are all for an argument that has failed, or still may.
        if !have_succeeded || self.client().quirks().frees_borrowed_donor_twice {
            self.prepare(arguments)?;
        }
        if options.has_hooks() || self.0.recovery.is_some() {
            return self.start_with_hooks(first, arguments, options, for_plugin, pass, started);
        }
        // SAFETY: the arguments have been checked and prepared, and `options` outlives the call.
        unsafe { self.launch(&pass, first, arguments, &mut for_plugin, started) }?;
        // A run that is admitted has its ticket already.
        match self.client().admission() {
            Some(_) => Ok(()),
            None => started.iter().flatten().try_for_each(Outputs::enter_backlog),
        }
    }

    #[inline(never)]
    fn start_with_hooks(
        &self,
        first: usize,
        arguments: &mut Arguments<'_, '_>,
        options: &RunOptions,
        mut for_plugin: PJRT_ExecuteOptions,
        pass: gate::Pass,
        started: &mut [Option<Outputs>],
    ) -> Result<()> {
        require_events(self.client().api())?;
        let devices = &self.devices()[first..][..started.len()];
        let lease = Arc::new(Lease::new(options.hooks.clone(), devices, self.0.recovery.clone())?);
        let mut callbacks = CallbackLists::new(&lease)?;
        callbacks.attach(&mut for_plugin);
        lease.context().inspect(|context| for_plugin.context = context.ptr());

        // SAFETY: the caller has checked and prepared the arguments. `options` and `callbacks` outlive
        // the call, and the lease lasts until the run's end.
        unsafe { self.launch(&pass, first, arguments, &mut for_plugin, started) }.inspect_err(|error| {
            // One device may have started although another could not.
            if (devices.len() > 1 && error.function().is_some())
                || started[0].is_some()
                || error.kind() == ErrorKind::Misbehaved
            {
                lease.abandon();
            }
        })?;
        let keep = |(outputs, device): (&Outputs, &Device)| {
            let (lease, ticket) = (lease.clone(), device.backlog().ticket());
            outputs.shared_event().clone().then(Box::new(|_| {
                lease.device_ended();
                drop(ticket);
                dispatch(move || drop(lease));
            }))
        };
        started
            .iter()
            .flatten()
            .zip(devices)
            .map(keep)
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<()>>()?;
        drop(pass);

        // Outputs that were computed from zeros must not be taken for good ones.
        if lease.can_fail_unseen() {
            if self.0.recovery.as_ref().is_some_and(|plan| plan.may_strand_devices) {
                self.wait_unless_stranded(&lease, started)?;
            }
            let outcomes: Vec<_> = started.iter().flatten().map(Outputs::wait).collect();
            lease.unseen_failure()?;
            outcomes.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    /// Waits for a run, or gives its failure if the devices have not ended some time after that.
    #[cold]
    fn wait_unless_stranded(&self, lease: &Lease, started: &[Option<Outputs>]) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let mut failure = Ok(());
        for outputs in started.iter().flatten() {
            let ended = outputs.ready()?;
            while ended.wait_timeout(PATIENCE).is_none() {
                failure.inspect_err(|_| {
                    self.client().admission().iter().for_each(|admission| admission.strand())
                })?;
                failure = lease.failure();
            }
        }
        Ok(())
    }
}

/// A plugin allows only so many runs at once, and the caller's own is one of them.
#[cold]
fn inside_a_callback() -> Error {
    Error::new(
        ErrorKind::Busy,
        "starting a run here could block one of the plugin's own threads, and deadlock it",
    )
    .advise("Start it on another thread, and do not wait for that here.")
}
