//! Launches a prepared run on the plugin, and tracks its completion.

use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering;

use pjrt_sys::{
    PJRT_Buffer, PJRT_Buffer_Destroy_Args, PJRT_Event, PJRT_Event_Destroy_Args, PJRT_ExecuteOptions,
};
use smallvec::SmallVec;

use super::arguments::Arguments;
use super::{Arg, Executable, Outputs};
use crate::Result;
use crate::buffer::open_promise::OpenPromise;
use crate::client::admission::{Launch, RunKind, RunNumber};
use crate::process::gate::Pass;
use crate::raw::Handle;

/// The indices of the donatable parameters whose arguments the plugin must leave alone.
type Kept = SmallVec<[i64; 64]>;

/// Declares a list that the plugin reads or fills, on the stack for up to `$room` items. Unlike a `SmallVec`,
/// it costs nothing to use once it is filled, and its vector disappears where the length is known to fit.
macro_rules! scratch {
    ($name:ident = [$item:expr; $length:expr], $room:literal) => {
        let (mut on_stack, mut on_heap) = ([const { MaybeUninit::uninit() }; $room], Vec::new());
        let $name = filled(&mut on_stack, &mut on_heap, $length, $item);
    };
}

#[inline(always)]
fn filled<'a, T: Copy>(
    on_stack: &'a mut [MaybeUninit<T>],
    on_heap: &'a mut Vec<T>,
    length: usize,
    item: T,
) -> &'a mut [T] {
    /// Filling this many takes a few stores, where a length that is not known takes a call.
    const FEW: usize = 4;
    if length > on_stack.len() {
        *on_heap = vec![item; length];
        return on_heap;
    }
    on_stack[..FEW].fill(MaybeUninit::new(item));
    if length > FEW {
        on_stack[FEW..length].fill(MaybeUninit::new(item));
    }
    // SAFETY: these items have just been written, and `MaybeUninit<T>` has the layout of `T`.
    unsafe { &mut *(&raw mut on_stack[..length] as *mut [T]) }
}

impl Executable {
    /// Waits for the run's turn, starts it on the devices from `first` on, and puts their outputs in `started`.
    ///
    /// # Safety
    ///
    /// The arguments must have been checked for those devices, and prepared. What `options` point to must
    /// last as long as the header says.
    #[inline(always)]
    pub(super) unsafe fn launch(
        &self,
        pass: &Pass,
        first: usize,
        arguments: &mut Arguments<'_, '_>,
        options: &mut PJRT_ExecuteOptions,
        started: &mut [Option<Outputs>],
    ) -> Result<()> {
        let (client, kind) = (self.client(), self.0.kind);
        let (api, devices) = (client.api(), &self.devices()[first..][..started.len()]);
        if !self.0.can_release_outputs {
            api.require::<PJRT_Buffer_Destroy_Args>()?;
            api.require::<PJRT_Event_Destroy_Args>()?;
        }

        let has_donors = !self.0.donatable.is_empty();
        let drain = if has_donors { self.last_reader_of_donated(arguments) } else { None };
        let mut has_readers = false;
        let launch = Launch::admit(client.admission(), devices, kind, drain, &mut has_readers)?;
        if has_readers {
            self.donate_copies_of_unready(arguments)?;
        }
        if let Some(launch) = launch.as_ref().filter(|_| kind == RunKind::OneDevice && OpenPromise::any()) {
            hold_for_promises(launch, arguments)?;
        }
        let mut kept = Kept::new();
        if has_donors {
            self.choose_kept(arguments, has_readers, &mut kept);
            if !kept.is_empty() {
                (options.non_donatable_input_indices, options.num_non_donatable_input_indices) =
                    (kept.as_ptr(), kept.len());
            }
        }
        let reservation = if self.0.blocks.is_empty() { None } else { self.reserve(arguments, &kept)? };
        options.struct_size = self.0.options_size;
        if options.context.is_null() {
            options.context = self.0.blank_context.map_or(null_mut(), Handle::ptr);
        }

        let (parameters, results) = (self.parameters().len(), self.outputs().len());
        scratch!(handles = [null_mut::<PJRT_Buffer>(); devices.len() * (parameters + results)], 256);
        let (inputs, outputs) = handles.split_at_mut(devices.len() * parameters);
        inputs
            .iter_mut()
            .zip(&*arguments.all)
            .for_each(|(handle, argument)| *handle = argument.buffer().ptr());
        scratch!(input_lists = [null(); devices.len()], 8);
        scratch!(output_lists = [outputs.as_mut_ptr(); devices.len()], 8);
        for offset in 0..devices.len() {
            input_lists[offset] = inputs[offset * parameters..].as_ptr();
            output_lists[offset] = output_lists[offset].wrapping_add(offset * results);
        }
        scratch!(events = [null_mut::<PJRT_Event>(); devices.len()], 8);

        // Two runs that reach two devices in opposite orders would wait for each other. Admission rules that out too.
        let in_order = (kind != RunKind::OneDevice && launch.is_none()).then(|| client.launch_order().lock());
        match kind {
            RunKind::OneDevice => options.launch_id = 0,
            _ => self.identify_run(options),
        }
        // SAFETY: the executable is alive. Each device has a list of checked arguments, room for every
        // output and room for an event, and all outlive the call.
        unsafe {
            call!(
                api.under(pass),
                PJRT_LoadedExecutable_Execute_Args {
                    executable: self.as_raw(),
                    options,
                    argument_lists: input_lists.as_ptr(),
                    num_devices: devices.len(),
                    num_args: parameters,
                    output_lists: output_lists.as_ptr(),
                    device_complete_events: events.as_mut_ptr(),
                    execute_device: if self.portable { devices[0].facts().handle.ptr() } else { null_mut() },
                }
            )
        }?;
        drop(in_order);

        // Every device's handles are taken over before any failure is returned.
        let mut outcome = Ok(());
        for (offset, (device, place)) in devices.iter().zip(started).enumerate() {
            let (facts, handles) =
                (&self.0.output_facts[first + offset], &outputs[offset * results..][..results]);
            // SAFETY: the run has just given us these handles, one for each of `facts`.
            let adopted = unsafe { Outputs::new(facts, handles, events[offset], options.launch_id) };
            let followed = match adopted {
                Ok(outputs) => {
                    let outputs = place.get_or_insert(outputs);
                    match &launch {
                        Some(_) if outputs.check_success(pass) => continue,
                        Some(launch) => outputs
                            .follow(launch.slot(device, reservation.clone()), &mut arguments.list(offset)),
                        None => {
                            arguments.list(offset).for_each(|argument| argument.note_run(None));
                            continue;
                        }
                    }
                }
                Err(error) => Err(error),
            };
            if followed.is_err() && outcome.is_ok() {
                outcome = followed;
            }
        }
        if let Some(launch) = launch {
            launch.end();
        }
        outcome
    }

    /// A run that overwrites a buffer would inherit the failure of an unfinished run that reads it.
    #[inline(never)]
    fn last_reader_of_donated(&self, arguments: &Arguments<'_, '_>) -> Option<RunNumber> {
        let donatable = self.0.donatable.iter().flat_map(|index| arguments.at_parameter(*index));
        self.client().quirks().fails_donor_with_reader.then(|| donatable.filter_map(last_reader).max())?
    }

    /// Keeps an unfinished run's failure from one that is donated what it reads. The plugin can only be told to
    /// copy a buffer that has succeeded, so the others are copied here.
    #[cold]
    fn donate_copies_of_unready(&self, arguments: &mut Arguments<'_, '_>) -> Result<()> {
        for (argument, parameter) in arguments.all.iter_mut().zip(self.parameters().iter().cycle()) {
            if parameter.is_donatable()
                && last_reader(argument).is_some()
                && !argument.buffer().has_succeeded()
                && let Some(copy) = argument.buffer().copy_within_device()?
            {
                *argument = Arg::Donate(copy);
            }
        }
        Ok(())
    }

    /// The plugin deletes each donatable argument unless it is told to keep it, in which case it makes a copy.
    /// One list serves all devices, so one borrower keeps a parameter's argument on them all.
    #[inline(never)]
    fn choose_kept(&self, arguments: &mut Arguments<'_, '_>, has_readers: bool, kept: &mut Kept) {
        // The plugin aborts if a buffer that it copies has failed.
        let must_keep = |argument: &Arg<'_>| {
            argument.must_survive()
                || has_readers && last_reader(argument).is_some() && argument.buffer().has_succeeded()
        };
        let indices = self.0.donatable.iter().filter(|index| arguments.at_parameter(**index).any(must_keep));
        kept.extend(indices.map(|index| *index as i64));
        for argument in arguments.all.iter_mut() {
            if let Arg::Donate(buffer) = argument {
                buffer.unpin();
            }
        }
    }

    /// Collectives find each other by the launch id, so runs that overlap must differ in it, and the
    /// hosts of one run must agree.
    #[inline(never)]
    fn identify_run(&self, options: &mut PJRT_ExecuteOptions) {
        self.client().name_incarnations(options);
        let id = if self.devices().len() == self.replicas() * self.partitions() {
            crate::process::next_launch()
        } else if options.launch_id != 0 {
            return;
        } else {
            let [a, b, c, d, ..] = crate::digest::sha256(&[self.name().as_bytes()]);
            u32::from_le_bytes([a, b, c, d]).wrapping_add(self.0.launches.fetch_add(1, Ordering::Relaxed))
        };
        options.launch_id = (id % i32::MAX as u32 + 1) as i32;
    }
}

/// Returns the last run that may still be reading a donated argument.
fn last_reader(argument: &Arg<'_>) -> Option<RunNumber> {
    if let Arg::Donate(buffer) = argument { buffer.last_reading_run() } else { None }
}

/// A run's output is left out: if it waits for a promise, so does its run, which is ahead on the same device.
#[cold]
fn hold_for_promises(launch: &Launch<'_>, arguments: &Arguments<'_, '_>) -> Result<()> {
    for buffer in arguments.buffers().filter(|buffer| !buffer.is_settled()) {
        let event = buffer.ready()?;
        if !event.is_ready() {
            launch.hold_until(move || event.is_ready());
        }
    }
    Ok(())
}
