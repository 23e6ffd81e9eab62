//! Compiling, and the programs that come of it.

mod arguments;
mod asynchronous;
pub(crate) mod boundary;
mod compile;
pub(crate) mod compile_options;
mod compiled;
mod host_calls;
mod introspection;
pub(crate) mod isolated;
mod launch;
mod layouts;
mod load;
mod mend_flags;
pub(crate) mod outline;
pub(crate) mod outputs;
mod prepare;
pub(crate) mod processor;
mod reserve;
mod run;
mod run_options;
pub(crate) mod saved;
pub(crate) mod signature;
pub(crate) mod snapshot;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use once_cell::race::OnceBox;
use pjrt_sys::{
    PJRT_Buffer_Destroy_Args, PJRT_Event_Destroy_Args, PJRT_ExecuteContext, PJRT_LoadedExecutable,
    PJRT_LoadedExecutable_Destroy_Args,
};
use smallvec::SmallVec;

pub use arguments::{Arg, Args};
pub use compile_options::CompileOptions;
pub use compiled::{Compiled, MemoryUse, OptimizedProgram};
pub use outputs::Outputs;
pub use run_options::RunOptions;
pub use signature::Port;

use crate::backend::sizes::older_size;
use crate::client::admission::RunKind;
use crate::ffi::recovery::Plan;
use crate::ffi::registry::Registry;
use crate::process::gate;
use crate::raw::Handle;
use crate::raw::stack::with_enough_stack;
use crate::{Client, Device, Result};
use compiled::CompiledFor;
use outputs::OutputFacts;

/// A program that is ready to run on a client's devices. Clones are cheap, and any number of
/// threads may run it at once. It dereferences to [`Compiled`], for its signature and its costs.
///
/// ```
/// let client = pjrt::Client::cpu()?;
/// let double = client.compile(
///     "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
///        %y = stablehlo.add %x, %x : tensor<2xf32>
///        return %y : tensor<2xf32>
///      }",
/// )?;
/// let x = client.buffer(&[1.0_f32, 2.0], [2])?;
/// assert_eq!(double.run([&x])?[0].to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), pjrt::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "PJRT_LoadedExecutable_Destroy")]
pub struct Executable(Arc<Shared>);

struct Shared {
    /// Before `loaded`, which it must not outlive.
    compiled: Compiled,
    /// Where it runs, or for a portable one, where it can.
    devices: Vec<Device>,
    /// For each of `devices`. It is inline because the plugin's run evicts our data from the processor's first cache.
    output_facts: SmallVec<[Arc<OutputFacts>; 1]>,
    can_release_outputs: bool,
    /// The `struct_size` of `PJRT_ExecuteOptions` in the plugin's version.
    options_size: usize,
    /// For each parameter, the key of a buffer that needs no check but of its device.
    keys: Vec<u64>,
    /// The parameters that the plugin deletes unless told not to.
    donatable: Vec<usize>,
    kind: RunKind,
    /// The sizes of the blocks of memory to reserve for each device, if one that failed to allocate would strand the others.
    blocks: Vec<usize>,
    /// How its devices are to finish after a handler has failed, if they could otherwise strand each other.
    recovery: Option<Arc<Plan>>,
    blank_context: Option<Handle<PJRT_ExecuteContext>>,
    launches: AtomicU32,
    /// Made on first use, for each device that a run can start from.
    boundaries: Box<[OnceBox<boundary::Boundary>]>,
    loaded: Loaded,
}

struct Loaded {
    handle: Handle<PJRT_LoadedExecutable>,
    client: Client,
    /// The most regions and calls that an operation is inside.
    depth: usize,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // With no thread to be had, it leaks.
        drop(with_enough_stack(self.depth, || {
            let fill = |args: &mut PJRT_LoadedExecutable_Destroy_Args| args.executable = self.handle.ptr();
            // SAFETY: we own the handle, and the plugin lets runs that are under way finish.
            unsafe { self.client.api().destroy(fill) };
            Ok(())
        }));
    }
}

impl Executable {
    /// # Safety
    ///
    /// `handle` must be a live executable of `client`, which the caller gives up.
    unsafe fn new(
        client: &Client,
        handle: Handle<PJRT_LoadedExecutable>,
        portable: bool,
        input: outline::Input<'_>,
    ) -> Result<Self> {
        let (api, loaded) = (client.api(), Loaded { handle, client: client.clone(), depth: input.depth() });
        // SAFETY: `loaded` keeps the executable alive, and is dropped after `compiled`.
        let compiled = unsafe {
            let out =
                call!(api, PJRT_LoadedExecutable_GetExecutable_Args { loaded_executable: handle.ptr() })?;
            Compiled::new(
                api.handle(&out, out.executable)?,
                CompiledFor::Client(client.clone()),
                portable,
                input,
            )?
        };
        // SAFETY: both handles are alive, and the client owns the devices.
        let (outputs, handles) = unsafe {
            (
                call!(api, PJRT_Executable_NumOutputs_Args { executable: compiled.ptr()? })?.num_outputs,
                call_for_handles!(api, PJRT_LoadedExecutable_AddressableDevices_Args { executable: handle.ptr() }
                => addressable_devices, num_addressable_devices)?,
            )
        };
        // A run writes that many handles into a list that is sized by the signature.
        if outputs != compiled.outputs().len() {
            return Err(
                api.misbehaved("PJRT_Executable_NumOutputs", "a count that differs from the signature's")
            );
        }
        let mut devices = client.addressable_devices();
        if !portable {
            let find =
                |handle: &Handle<_>| devices.iter().find(|device| device.facts().handle == *handle).cloned();
            let found = handles.iter().map(find).collect::<Option<_>>();
            devices = found.ok_or_else(|| {
                api.misbehaved("PJRT_LoadedExecutable_AddressableDevices", "an unknown device")
            })?;
        }
        let output_facts =
            devices.iter().map(|device| OutputFacts::new(device, compiled.outputs())).collect();
        let donatable = (0..)
            .zip(compiled.parameters())
            .filter(|(_, port)| port.is_donatable())
            .map(|(index, _)| index)
            .collect();
        let (registry, calls) = (Registry::of(api, &gate::enter()?), &compiled.outline.host_calls);
        if calls.has_collectives {
            client.allow_collective(compiled.name())?;
        }
        let kind = match compiled.replicas() * compiled.partitions() {
            1 => RunKind::OneDevice,
            _ if calls.has_collectives => RunKind::Collective,
            _ => RunKind::Parallel,
        };
        // On the host, a custom call may also be to the handler of a release that does not share its names.
        if calls.targets.iter().any(|name| client.quirks().runs_host_code || registry.has_handler(name)) {
            registry.make_blank_context()?;
        }
        let needs_recovery = kind == RunKind::Collective
            && client.quirks().strands_devices_on_failure
            && calls.targets.iter().any(|name| registry.has_handler(name));
        let needs_reservation = kind == RunKind::Collective && client.quirks().strands_devices_without_memory;
        Ok(Self(Arc::new(Shared {
            kind,
            blocks: needs_reservation.then(|| reserve::blocks_of(&compiled)).transpose()?.unwrap_or_default(),
            recovery: needs_recovery.then(|| Plan::of(&compiled, registry)).transpose()?.map(Arc::new),
            blank_context: registry.blank_context(),
            keys: compiled.parameters().iter().map(|port| arguments::key(client, port)).collect(),
            boundaries: (0..if portable { devices.len().max(1) } else { 1 })
                .map(|_| OnceBox::new())
                .collect(),
            compiled,
            devices,
            output_facts,
            can_release_outputs: api.has::<PJRT_Buffer_Destroy_Args>()
                && api.has::<PJRT_Event_Destroy_Args>(),
            options_size: older_size("PJRT_ExecuteOptions", api.version)
                .unwrap_or(pjrt_sys::PJRT_ExecuteOptions_STRUCT_SIZE),
            donatable,
            launches: 0.into(),
            loaded,
        })))
    }

    /// Returns the client that the executable runs on.
    #[inline]
    pub fn client(&self) -> &Client {
        &self.0.loaded.client
    }

    /// Returns this process's devices that the executable runs on: the first replica's partitions, then the
    /// second's, and so on.
    ///
    /// For a portable executable, those that it can run on.
    #[inline]
    #[doc(alias = "PJRT_LoadedExecutable_AddressableDevices")]
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }
}

impl std::ops::Deref for Executable {
    type Target = Compiled;

    #[inline]
    fn deref(&self) -> &Compiled {
        &self.0.compiled
    }
}

/// Two executables are equal if one is a clone of the other.
impl PartialEq for Executable {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Executable {}

impl Hash for Executable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Executable").field(&self.0.compiled).finish()
    }
}
