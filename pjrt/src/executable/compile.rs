//! From a program to the plugin's compiler and back.

use pjrt_sys::{PJRT_Executable_Destroy_Args, PJRT_Program};

use super::compile_options::{CUDA_DATA_DIR, Destination, Resolved};
use super::compiled::CompiledFor;
use super::isolated::Isolated;
use super::outline::{Declared, Input, Outline};
use super::saved::{self, Target};
use super::{Compiled, Executable};
use crate::backend::Quirks;
use crate::envelope::Envelope;
use crate::ffi::registry::{Registry, explain_missing_handler};
use crate::process::gate;
use crate::program::{Compiler, Prepared};
use crate::progress::Phase;
use crate::raw::stack::on_own_stack;
use crate::{
    Client, Code, CompileOptions, DeviceAssignment, DeviceDescription, Error, ErrorKind, Plugin, Program,
    Result, Topology,
};

impl Plugin {
    /// Reads and checks a program, and adapts it to this plugin.
    pub(crate) fn prepare<'p>(
        &self,
        quirks: &Quirks,
        program: &'p Program<'_>,
        options: &CompileOptions,
    ) -> Result<Prepared<'p>> {
        let attributes = self.attributes().ok();
        let stablehlo_version = attributes.and_then(|all| all.get("stablehlo_current_version")?.as_ints());
        let handlers = Registry::of(self.api(), &gate::enter()?);
        program.prepare(&Compiler {
            quirks,
            api_version: self.api_version(),
            stablehlo_version,
            without_mends: &options.without_mends,
            is_own_handler: &|name| handlers.has_rust_handler(name),
        })
    }

    fn cuda_data_dir(&self) -> Option<String> {
        let is_wanted = self.identity().needs_cuda_libraries && self.given_flag(CUDA_DATA_DIR).is_none();
        is_wanted
            .then(|| crate::plugin::cuda::data_folder(self.source().path()))??
            .into_os_string()
            .into_string()
            .ok()
    }

    /// Makes a call of the compiler, to which `compile` passes a description that points into `program`.
    fn call_compiler<T: Send>(
        &self,
        program: &Prepared<'_>,
        compile: impl FnOnce(&PJRT_Program) -> Result<T> + Send,
    ) -> Result<T> {
        Phase::Compiling.begin();
        let handlers = Registry::hold(self.api())?;
        let compiled = on_own_stack(program.depth, || {
            let (mut described, code, format) = (PJRT_Program::new(), program.code(), program.format_name());
            // The plugin does not write through it.
            (described.code, described.code_size) = (code.as_ptr().cast_mut().cast(), code.len());
            (described.format, described.format_size) = (format.as_ptr().cast(), format.len());
            compile(&described)
        });
        drop(handlers);
        self.note_first_compilation();
        compiled.map_err(|error| explain_missing_handler(program.explain(error)))
    }
}

impl Client {
    /// Compiles a program with the default options, and blocks until the executable is ready.
    ///
    /// The program is read first, and what is known to crash or hang a plugin is refused. The compiler has bugs
    /// of its own too, which only [`Isolation`](crate::Isolation) keeps from this process.
    ///
    /// # Errors
    ///
    /// `program` is the text or the bytes themselves, not a path. A mistake that the reader finds is
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), what the plugin cannot take is
    /// [`Unsupported`](crate::ErrorKind::Unsupported), and bytecode that is too new is
    /// [`Incompatible`](crate::ErrorKind::Incompatible). The compiler's own errors are [`Plugin`](crate::ErrorKind::Plugin).
    #[doc(alias = "PJRT_Client_Compile")]
    pub fn compile<'a>(&self, program: impl Into<Program<'a>>) -> Result<Executable> {
        self.compile_program(&program.into(), &CompileOptions::new())
    }

    /// Compiles a program as [`compile`](Self::compile) does, with options.
    pub fn compile_with<'a>(
        &self,
        program: impl Into<Program<'a>>,
        options: &CompileOptions,
    ) -> Result<Executable> {
        self.compile_program(&program.into(), options)
    }

    fn compile_program(&self, program: &Program<'_>, options: &CompileOptions) -> Result<Executable> {
        drop(gate::enter()?);
        // The compiler removes a collective of one device, so the executable would not show it.
        if self.nodes() > 1 && program.summary().is_ok_and(|summary| !summary.collectives().is_empty()) {
            self.allow_collective("the program")?;
        }
        let isolated = Isolated::for_client(self, options)?;
        let program = self.plugin().prepare(self.quirks(), program, options)?;
        let choose = |replicas, partitions| match replicas * partitions {
            // The plugin's choice would be device 0, which may be another host's.
            1 => DeviceAssignment::new(1, 1, [self.default_device()?.id()]),
            _ => self.default_device_assignment(replicas, partitions),
        };
        let ids = self.inventory().devices.iter().map(|device| device.description.id()).collect();
        self.plugin().warn_of_late_flags();
        let resolved = options.resolve(
            &program,
            &Destination {
                given_flag: &|name| self.plugin().given_flag(name),
                cuda_data_dir: self.plugin().cuda_data_dir(),
                limits_parameters: self.quirks().limits_parameters,
                ids,
                choose: &choose,
            },
        )?;
        let _span = tracing::info_span!("pjrt.compile", bytes = program.code().len()).entered();
        let compile = |resolved: &Resolved| match &isolated {
            Some(isolated) => isolated.compile_for_client(self, &program, resolved),
            None => self.mapping_code(|| self.compile_here(&program, resolved)),
        };
        let executable = match &options.cache {
            // The other nodes may have found it in their caches, and will then never compile it.
            Some(cache) if self.quirks().shards_autotuning && self.nodes() > 1 => {
                cache.get_or_compile(self, &program, &resolved, &|| compile(&resolved.tuned_alone()?))
            }
            Some(cache) => cache.get_or_compile(self, &program, &resolved, &|| compile(&resolved)),
            None => compile(&resolved),
        }?;
        executable.confirm_layouts(&resolved.bytes).map(|()| executable)
    }

    fn compile_here(&self, program: &Prepared<'_>, options: &Resolved) -> Result<Executable> {
        let api = self.api();
        self.require_executables()?;
        let loaded = self.plugin().call_compiler(program, |program| {
            // SAFETY: the client is alive, and the program and the checked options outlive the call.
            let out = unsafe {
                call!(
                    api,
                    PJRT_Client_Compile_Args {
                        client: self.ptr(),
                        program,
                        compile_options: options.bytes.as_ptr().cast(),
                        compile_options_size: options.bytes.len(),
                    }
                )
            }?;
            api.handle(&out, out.executable)
        })?;
        // SAFETY: the plugin just gave us the executable.
        unsafe { Executable::new(self, loaded, options.portable, Input::Source(program, options)) }
    }
}

impl Topology {
    /// Compiles a program for this topology, whose hardware need not be present.
    ///
    /// Save the result with [`Compiled::serialize`] and load it where the hardware is, or give it to
    /// [`Client::load_compiled`].
    #[doc(alias = "PJRT_Compile")]
    pub fn compile<'a>(&self, program: impl Into<Program<'a>>, options: &CompileOptions) -> Result<Compiled> {
        self.compile_program(&program.into(), options)
    }

    pub(crate) fn resolve(&self, program: &Prepared<'_>, options: &CompileOptions) -> Result<Resolved> {
        let ids: Vec<i32> = self.devices().iter().map(DeviceDescription::id).collect();
        let choose =
            |replicas, partitions| DeviceAssignment::new(replicas, partitions, &ids[..replicas * partitions]);
        if options.cache.is_some() {
            tracing::warn!(
                "the compilation cache is not used for a topology. Save the result with Compiled::serialize."
            );
        }
        self.plugin().warn_of_late_flags();
        options.resolve(
            program,
            &Destination {
                given_flag: &|name| self.plugin().given_flag(name),
                cuda_data_dir: self.plugin().cuda_data_dir(),
                limits_parameters: self.quirks().limits_parameters,
                ids: ids.clone(),
                choose: &choose,
            },
        )
    }

    /// Wraps bytes as being for this hardware. Loading asks the plugin for their signature.
    pub(crate) fn seal(
        &self,
        envelope: &Envelope,
        portable: bool,
        declared: &Declared,
        payload: &[u8],
    ) -> Result<Vec<u8>> {
        let outline = Outline::of_source_alone(declared.clone());
        envelope.seal(&saved::header(&Target::of_topology(self), portable, &outline, ""), payload)
    }

    fn compile_program(&self, program: &Program<'_>, options: &CompileOptions) -> Result<Compiled> {
        drop(gate::enter()?);
        let isolated = Isolated::requested(options, None)?;
        let program = self.plugin().prepare(self.quirks(), program, options)?;
        let options = self.resolve(&program, options)?;
        let _span = tracing::info_span!("pjrt.compile", bytes = program.code().len()).entered();
        let compiled = match isolated {
            Some(isolated) => isolated.compile_for_topology(self, &program, &options),
            None => self.compile_here(&program, options.clone()),
        }?;
        compiled.confirm_layouts(&options.bytes).map(|()| compiled)
    }

    fn compile_here(&self, program: &Prepared<'_>, options: Resolved) -> Result<Compiled> {
        let api = self.plugin().api();
        api.require::<PJRT_Executable_Destroy_Args>()?;
        let handle = self.plugin().call_compiler(program, |program| {
            // SAFETY: the topology is alive, and the program and the checked options outlive the call.
            let out = unsafe {
                call!(
                    api,
                    PJRT_Compile_Args {
                        topology: self.ptr(),
                        program,
                        compile_options: options.bytes.as_ptr().cast(),
                        compile_options_size: options.bytes.len(),
                    }
                )
            }?;
            api.handle(&out, out.executable)
        });
        let handle = handle.map_err(|error| self.explain_refusal(error))?;
        let (home, input) = (CompiledFor::Topology(self.clone()), Input::Source(program, &options));
        // SAFETY: the plugin just gave us the executable.
        let mut compiled = unsafe { Compiled::new(handle, home, options.portable, input) }?;
        compiled.unloaded_options = Some(options.bytes);
        Ok(compiled)
    }

    fn explain_refusal(&self, error: Error) -> Error {
        match error.code() {
            Some(Code::UNIMPLEMENTED | Code::NOT_FOUND) if self.quirks().cannot_compile_for_topology => error
                .explain(ErrorKind::Unsupported, "the CPU plugin cannot compile for a topology")
                .advise("Compile with Client::compile instead."),
            _ => error,
        }
    }
}
