//! A compiled program, apart from any device, and all that can be asked about it.

use std::fmt;

use pjrt_sys::{PJRT_Executable, PJRT_Executable_Destroy_Args, PJRT_Program};

use super::Port;
use super::outline::{Input, Outline};
use super::saved::{self, Target};
use super::signature::Signature;
use super::snapshot::Snapshot;
use crate::error::optional;
use crate::raw::stack::with_enough_stack;
use crate::raw::{Api, Handle, read};
use crate::stats::Counter;
use crate::version::since;
use crate::{Attributes, Client, Error, ErrorKind, Result, Topology};

/// What a program was compiled for.
pub(super) enum CompiledFor {
    Client(Client),
    Topology(Topology),
}

impl CompiledFor {
    pub fn api(&self) -> &'static Api {
        match self {
            Self::Client(client) => client.api(),
            Self::Topology(topology) => topology.plugin().api(),
        }
    }
}

/// An executable in the plugin.
struct Owner {
    api: &'static Api,
    handle: Handle<PJRT_Executable>,
    /// The most regions and calls that an operation is inside.
    depth: usize,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // With no thread to be had, it leaks.
        drop(with_enough_stack(self.depth, || {
            let fill = |args: &mut PJRT_Executable_Destroy_Args| args.executable = self.handle.ptr();
            // SAFETY: we own the handle, and what it came from is dropped after this.
            unsafe { self.api.destroy(fill) };
            Ok(())
        }));
        Counter::Executables.add(-1);
    }
}

enum Backing {
    Plugin(Owner),
    /// A helper process compiled it for a topology. PJRT has no way to bring that into this one without a client.
    Snapshot(Box<Snapshot>),
}

/// A compiled program, apart from any device.
///
/// [`Topology::compile`] makes one without hardware, and an [`Executable`](crate::Executable) dereferences to
/// one, which cannot outlive it:
///
/// ```compile_fail,E0505
/// # fn example(executable: pjrt::Executable) {
/// let compiled: &pjrt::Compiled = &executable;
/// drop(executable);
/// compiled.fingerprint();
/// # }
/// ```
#[doc(alias = "PJRT_Executable_Destroy")]
#[doc(alias = "PJRT_LoadedExecutable_GetExecutable")]
pub struct Compiled {
    name: String,
    replicas: usize,
    partitions: usize,
    pub(crate) portable: bool,
    pub(super) outline: Outline,
    /// The plugin's bytes that it was loaded from, where the plugin cannot give them again.
    loaded_from: std::sync::OnceLock<Vec<u8>>,
    /// The options that it was compiled with, if that was for a topology. Loading takes them again.
    pub(super) unloaded_options: Option<Vec<u8>>,
    signature: Signature,
    /// Before `home`, which it must not outlive.
    backing: Backing,
    home: CompiledFor,
}

/// The memory that one run needs on each device, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The machine code. The CUDA plugin gives 0 for a program that was compiled with no GPU.
    pub code_bytes: i64,
    /// The arguments.
    pub argument_bytes: i64,
    /// The outputs.
    pub output_bytes: i64,
    /// The part of the outputs that reuses donated arguments.
    pub alias_bytes: i64,
    /// Scratch space.
    pub temp_bytes: i64,
    /// Scratch space in the host's memory.
    pub host_temp_bytes: i64,
    /// The most at any one time, if the plugin is new enough to say. It is at least the arguments, the outputs
    /// that reuse none of them, and the scratch space.
    pub peak_bytes: Option<i64>,
}

/// A program after optimisation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OptimizedProgram {
    /// Usually `hlo_with_config`, for a serialised `HloModuleProtoWithConfig`.
    pub format: String,
    /// The program in that format.
    pub code: Vec<u8>,
}

impl OptimizedProgram {
    /// Returns its `HloModuleProto`, if it is in one of XLA's formats.
    pub(crate) fn hlo_module(&self) -> Option<&[u8]> {
        match self.format.as_str() {
            "hlo_with_config" => crate::proto::module_within(&self.code),
            "hlo" => Some(&self.code),
            _ => None,
        }
    }
}

impl Compiled {
    /// # Safety
    ///
    /// `handle` must be a live executable from `home`, which the caller gives up. If it came from a
    /// loaded executable, that must outlive the result.
    pub(super) unsafe fn new(
        handle: Handle<PJRT_Executable>,
        home: CompiledFor,
        portable: bool,
        input: Input<'_>,
    ) -> Result<Self> {
        Counter::Executables.add(1);
        let (api, executable, owner) =
            (home.api(), handle.ptr(), Owner { api: home.api(), handle, depth: input.depth() });
        // SAFETY: each call takes only the executable, which `owner` keeps alive with its name.
        let (name, replicas, partitions) = unsafe {
            (
                optional(
                    || call_for_text!(api, PJRT_Executable_Name_Args { executable } => executable_name, executable_name_size),
                )?,
                call!(api, PJRT_Executable_NumReplicas_Args { executable })?.num_replicas,
                call!(api, PJRT_Executable_NumPartitions_Args { executable })?.num_partitions,
            )
        };
        if !(1..=read::MAX_ITEMS).contains(&replicas.saturating_mul(partitions)) {
            return Err(api.misbehaved("PJRT_Executable_NumPartitions", "an impossible number of devices"));
        }
        let (outline, is_from_source) = input.into_outline(partitions, || owner.optimized_program())?;
        let (name, backing) = (name.unwrap_or_default(), Backing::Plugin(owner));
        let mut compiled = Self::assemble(name, (replicas, partitions), portable, outline, backing, home)?;
        if is_from_source {
            compiled.confirm_outputs()?;
        }
        compiled.fill_in_layouts()?;
        Ok(compiled)
    }

    /// Stands for what a helper process compiled for `topology`, and saved.
    pub(crate) fn from_snapshot(topology: &Topology, saved: &[u8], snapshot: Snapshot) -> Result<Self> {
        let opened = saved::open(&crate::envelope::EXECUTABLE, saved)?;
        opened.check(&Target::of_topology(topology), None)?;
        let (name, devices) = (snapshot.name.clone(), (snapshot.replicas, snapshot.partitions));
        let (backing, home) = (Backing::Snapshot(snapshot.into()), CompiledFor::Topology(topology.clone()));
        let compiled = Self::assemble(name, devices, opened.portable, opened.outline(), backing, home)?;
        compiled.keep_payload(opened.payload)?;
        Ok(compiled)
    }

    fn assemble(
        name: String,
        (replicas, partitions): (usize, usize),
        portable: bool,
        outline: Outline,
        backing: Backing,
        home: CompiledFor,
    ) -> Result<Self> {
        let mut signature = Signature::decode(&outline.module, partitions)?;
        signature.declare(&outline.declared);
        let (loaded_from, unloaded_options) = Default::default();
        Ok(Self {
            name,
            replicas,
            partitions,
            portable,
            outline,
            loaded_from,
            unloaded_options,
            signature,
            backing,
            home,
        })
    }

    /// Keeps the plugin's bytes, for when it cannot give them again.
    pub(super) fn keep_payload(&self, payload: &[u8]) -> Result<()> {
        let mut copy = Vec::new();
        copy.try_reserve_exact(payload.len()).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, "cannot allocate a copy of the saved executable")
        })?;
        copy.extend_from_slice(payload);
        self.loaded_from.get_or_init(|| copy);
        Ok(())
    }

    /// Official plugins put every layout in the optimised program, and are never asked.
    fn fill_in_layouts(&mut self) -> Result<()> {
        if self.parameters().iter().any(Port::lacks_layout) {
            let layouts = optional(|| self.parameter_layouts_from_extension())?.unwrap_or_default();
            self.signature
                .parameters
                .iter_mut()
                .zip(layouts)
                .for_each(|(port, layout)| port.set_layout(layout));
        }
        if self.outputs().iter().any(Port::lacks_layout) {
            let layouts = optional(|| self.output_layouts_from_extension())?.unwrap_or_default();
            self.signature.outputs.iter_mut().zip(layouts).for_each(|(port, layout)| port.set_layout(layout));
        }
        Ok(())
    }

    fn owner(&self) -> Result<&Owner> {
        match &self.backing {
            Backing::Plugin(owner) => Ok(owner),
            Backing::Snapshot(_) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("{} was compiled in a helper process, which did not give this detail", self.name),
            )
            .advise("Load it on a client and ask there, or compile it without isolation.")),
        }
    }

    pub(super) fn snapshot(&self) -> Option<&Snapshot> {
        if let Backing::Snapshot(snapshot) = &self.backing { Some(snapshot) } else { None }
    }

    pub(crate) fn ptr(&self) -> Result<*mut PJRT_Executable> {
        self.owner().map(|owner| owner.handle.ptr())
    }

    pub(crate) fn api(&self) -> &'static Api {
        self.home.api()
    }

    /// Returns the name of the program's module.
    #[doc(alias = "PJRT_Executable_Name")]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the names of the [mends](crate::manual::mends) that the program was compiled with.
    pub fn mends(&self) -> &[String] {
        &self.outline.mends
    }

    /// Returns the number of replicas: copies of the program that run side by side.
    #[doc(alias = "PJRT_Executable_NumReplicas")]
    pub fn replicas(&self) -> usize {
        self.replicas
    }

    /// Returns the number of devices that each replica is sharded over.
    #[doc(alias = "PJRT_Executable_NumPartitions")]
    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// Returns the shape, layout and sharding of each parameter, as one device sees it.
    #[inline]
    pub fn parameters(&self) -> &[Port] {
        &self.signature.parameters
    }

    /// Returns the shape, layout and sharding of each output, as one device sees it.
    #[inline]
    #[doc(alias(
        "PJRT_Executable_NumOutputs",
        "PJRT_Executable_OutputDimensions",
        "PJRT_Executable_OutputElementTypes"
    ))]
    pub fn outputs(&self) -> &[Port] {
        &self.signature.outputs
    }

    /// Returns the compiler's estimates, such as `flops` and `bytes accessed`.
    #[doc(alias = "PJRT_Executable_GetCostAnalysis")]
    pub fn cost_analysis(&self) -> Result<Attributes> {
        if let Some(costs) = self.snapshot().and_then(|snapshot| snapshot.costs.clone()) {
            return Ok(costs);
        }
        // SAFETY: the executable is alive, and owns the properties.
        unsafe {
            call_for_attributes!(self.api(), PJRT_Executable_GetCostAnalysis_Args { executable: self.ptr()? } => properties, num_properties)
        }
    }

    /// Returns the memory that one run needs on each device.
    #[doc(alias = "PJRT_Executable_GetCompiledMemoryStats")]
    pub fn memory_use(&self) -> Result<MemoryUse> {
        if let Some(memory_use) = self.snapshot().and_then(|snapshot| snapshot.memory_use) {
            return Ok(memory_use);
        }
        // SAFETY: the executable is alive.
        let out = unsafe {
            call!(self.api(), PJRT_Executable_GetCompiledMemoryStats_Args { executable: self.ptr()? })
        }?;
        // The CPU plugin's own figure leaves out the scratch memory.
        let allocated = [out.argument_size_in_bytes, out.output_size_in_bytes, out.temp_size_in_bytes];
        let needed =
            allocated.into_iter().fold(0, i64::saturating_add).saturating_sub(out.alias_size_in_bytes);
        Ok(MemoryUse {
            code_bytes: out.generated_code_size_in_bytes,
            argument_bytes: out.argument_size_in_bytes,
            output_bytes: out.output_size_in_bytes,
            alias_bytes: out.alias_size_in_bytes,
            temp_bytes: out.temp_size_in_bytes,
            host_temp_bytes: out.host_temp_size_in_bytes,
            peak_bytes: (self.api().version >= since::PEAK_MEMORY)
                .then_some(out.peak_memory_in_bytes.max(needed)),
        })
    }

    /// Returns the program after the compiler's optimisations.
    #[doc(alias = "PJRT_Executable_OptimizedProgram")]
    pub fn optimized_program(&self) -> Result<OptimizedProgram> {
        match self.snapshot().and_then(|snapshot| snapshot.optimized.clone()) {
            Some(optimized) => Ok(optimized),
            None => self.owner()?.optimized_program(),
        }
    }

    /// Returns a fingerprint, which is equal for two programs that were compiled from the same inputs.
    #[doc(alias = "PJRT_Executable_Fingerprint")]
    pub fn fingerprint(&self) -> Result<Vec<u8>> {
        if let Some(fingerprint) = self.snapshot().and_then(|snapshot| snapshot.fingerprint.clone()) {
            return Ok(fingerprint);
        }
        // SAFETY: the executable is alive, and owns the bytes.
        unsafe {
            let out = call!(self.api(), PJRT_Executable_Fingerprint_Args { executable: self.ptr()? })?;
            self.api()
                .bytes(&out, out.executable_fingerprint, out.executable_fingerprint_size)
                .map(<[u8]>::to_vec)
        }
    }

    /// Serialises the program for [`Client::load_executable`].
    ///
    /// It has a checksum, and names the platform, the plugin's build and the hardware that it is for.
    #[doc(alias = "PJRT_Executable_Serialize")]
    pub fn serialize(&self) -> Result<Vec<u8>> {
        self.serialize_with_key("")
    }

    pub(crate) fn serialize_with_key(&self, key: &str) -> Result<Vec<u8>> {
        self.with_serialized(|payload| {
            let target = self.target().limited_to(&self.outline.max_isa, Some(payload));
            crate::envelope::EXECUTABLE
                .seal(&saved::header(&target, self.portable, &self.outline, key), payload)
        })
    }

    pub(super) fn target(&self) -> Target {
        match &self.home {
            CompiledFor::Client(client) => Target::of_client(client),
            CompiledFor::Topology(topology) => Target::of_topology(topology),
        }
    }

    /// Lends the plugin's own serialised form.
    fn with_serialized<T: Send>(&self, read: impl FnOnce(&[u8]) -> Result<T> + Send) -> Result<T> {
        match self.loaded_from.get() {
            Some(payload) => read(payload),
            None => with_enough_stack(self.outline.declared.depth, || self.serialize_in_plugin(read)),
        }
    }

    fn serialize_in_plugin<T>(&self, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let pass = crate::process::gate::enter()?;
        // SAFETY: the executable is alive.
        let out = unsafe { call!(self.api(), PJRT_Executable_Serialize_Args { executable: self.ptr()? }) };
        let out =
            out.map_err(|error| match error.to_string().contains("`LessThan` is not serializable") {
                true => error.advise("On the CPU, serialise a program that sorts before its first run."),
                false => error,
            })?;
        // SAFETY: the bytes last until the deleter is called.
        unsafe {
            read::then_delete(&pass, (out.serialized_executable, out.serialized_executable_deleter), || {
                read(self.api().bytes(&out, out.serialized_bytes, out.serialized_bytes_size)?)
            })
        }
    }
}

impl Owner {
    fn optimized_program(&self) -> Result<OptimizedProgram> {
        let (api, executable) = (self.api, self.handle.ptr());
        let mut program = PJRT_Program::new();
        // SAFETY: the executable is alive. With no `code`, this only sets the size.
        unsafe {
            call!(api, PJRT_Executable_OptimizedProgram_Args { executable, program: &raw mut program })
        }?;
        let mut code = Vec::new();
        code.try_reserve_exact(program.code_size).map_err(|_| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("cannot allocate {} bytes for the optimised program", program.code_size),
            )
        })?;
        code.resize(program.code_size, 0_u8);
        program.code = code.as_mut_ptr().cast();
        // SAFETY: `code` has the size that `program` states, and the plugin owns the format's name.
        let format = unsafe {
            let out =
                call!(api, PJRT_Executable_OptimizedProgram_Args { executable, program: &raw mut program })?;
            api.text(&out, program.format, program.format_size)?
        };
        Ok(OptimizedProgram { format, code })
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shapes =
            |ports: &[Port]| ports.iter().map(|port| port.shape().to_string()).collect::<Vec<_>>().join(", ");
        write!(f, "{}({}) -> ({})", self.name, shapes(self.parameters()), shapes(self.outputs()))
    }
}
