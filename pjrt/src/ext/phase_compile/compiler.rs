//! The five C functions.

use std::ffi::{CString, c_char};

use pjrt_sys::{
    Function, PJRT_PhaseCompile_C_Buffers_Destroy_Args, PJRT_PhaseCompile_Destroy_Compiler_Args,
    PJRT_PhaseCompile_Extension, PJRT_PhaseCompile_Get_Compiler_Args, PJRT_PhaseCompiler,
};

use crate::process::gate;
use crate::raw::Handle;
use crate::raw::exception::catching;
use crate::raw::extension::Ext;
use crate::stats::Counter;
use crate::{ErrorKind, Result, Topology};

/// A plugin's phase compiler, for one of that plugin's topologies.
pub(super) struct Compiler {
    ext: Ext<PJRT_PhaseCompile_Extension>,
    handle: Handle<PJRT_PhaseCompiler>,
    pub topology: Topology,
}

impl Compiler {
    pub fn new(topology: &Topology) -> Result<Self> {
        let ext = topology.plugin().api().extension::<PJRT_PhaseCompile_Extension>()?;
        // The CPU plugin lists the extension, and leaves this slot empty.
        ext.require::<PJRT_PhaseCompile_Get_Compiler_Args>()
            .map_err(|error| error.advise("It cannot compile in phases; libtpu 0.0.55 can."))?;
        ext.require::<PJRT_PhaseCompile_Destroy_Compiler_Args>()?;
        ext.require::<PJRT_PhaseCompile_C_Buffers_Destroy_Args>()?;
        if topology.quirks().compiles_phases_for_one_slice {
            topology.tpu_slice().map_err(|error| match error.kind() {
                ErrorKind::Unsupported => error.advise("Use Topology::compile, which takes several slices."),
                _ => error,
            })?;
        }
        // SAFETY: it takes nothing.
        let out = unsafe { call!(ext, PJRT_PhaseCompile_Get_Compiler_Args {}) }?;
        let handle = ext.handle(&out, out.phase_compiler.cast_mut())?;
        Counter::Others.add(1);
        Ok(Self { ext, handle, topology: topology.clone() })
    }

    pub fn phases(&self) -> Result<Vec<String>> {
        let pass = gate::enter()?;
        // SAFETY: the compiler is alive, and the names are then ours.
        let names = unsafe {
            let out =
                call!(self.ext, PJRT_PhaseCompile_Get_PhaseNames_Args { phase_compiler: self.handle.ptr() })?;
            self.take(&pass, &out, out.phase_names, out.phase_names_sizes, out.num_phase_names)?
        };
        Ok(names.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
    }

    /// Takes and gives serialised partial programs.
    ///
    /// # Safety
    ///
    /// `inputs` must be meant for this phase, and `options` checked for the topology. libtpu trusts both.
    /// The table of handlers must be held.
    pub unsafe fn run(&self, phase: &str, inputs: &[&[u8]], options: &[u8]) -> Result<Vec<Vec<u8>>> {
        let pass = gate::enter()?;
        let name = CString::new(phase).map_err(|_| {
            self.ext.misbehaved("PJRT_PhaseCompile_Get_PhaseNames", "a name with a NUL in it")
        })?;
        let (mut names, name_sizes) = ([name.as_ptr()], [phase.len()]);
        let (mut starts, sizes): (Vec<*const c_char>, Vec<usize>) =
            inputs.iter().map(|input| (input.as_ptr().cast(), input.len())).unzip();
        // SAFETY: the caller's promise. The compiler and the topology are alive and of one plugin, and
        // the lists outlive the call.
        let out = unsafe {
            call!(
                self.ext,
                PJRT_PhaseCompile_Run_Phase_Args {
                    phase_compiler: self.handle.ptr(),
                    input_programs: starts.as_mut_ptr(),
                    input_programs_sizes: sizes.as_ptr(),
                    num_input_programs: inputs.len(),
                    phases_to_run: names.as_mut_ptr(),
                    phases_to_run_sizes: name_sizes.as_ptr(),
                    num_phases_to_run: 1,
                    compile_options: options.as_ptr().cast(),
                    compile_options_size: options.len(),
                    topology: self.topology.ptr(),
                }
            )
        };
        self.topology.plugin().note_first_compilation();
        let out = out.map_err(crate::Error::abridged)?;
        // SAFETY: the plugin just gave us the lists.
        unsafe {
            self.take(&pass, &out, out.output_programs, out.output_programs_sizes, out.num_output_programs)
        }
    }

    /// Copies and frees a list of buffers.
    ///
    /// # Safety
    ///
    /// The plugin just gave us the lists, with this length.
    unsafe fn take<F: Function>(
        &self,
        _: &gate::Pass,
        args: &F,
        starts: *mut *const c_char,
        sizes: *const usize,
        count: usize,
    ) -> Result<Vec<Vec<u8>>> {
        // SAFETY: the caller's promise. Lists that make no sense are left alone, not freed.
        let all =
            unsafe { self.ext.array(args, starts, count)?.iter().zip(self.ext.array(args, sizes, count)?) };
        // SAFETY: the buffers last until they are freed, below.
        let copies =
            all.map(|(start, size)| unsafe { self.ext.bytes(args, *start, *size) }.map(<[u8]>::to_vec));
        let copies = copies.collect();
        let mut destroy = PJRT_PhaseCompile_C_Buffers_Destroy_Args::new();
        (destroy.char_buffers, destroy.char_buffer_sizes, destroy.num_char_buffers) = (starts, sizes, count);
        // SAFETY: they are ours, and are not used again.
        drop(unsafe { catching(self.ext.require()?, &raw mut destroy) });
        copies
    }
}

impl Drop for Compiler {
    fn drop(&mut self) {
        if let (Some(_pass), Ok(destroy)) = (gate::try_enter(), self.ext.require()) {
            let mut args = PJRT_PhaseCompile_Destroy_Compiler_Args::new();
            args.phase_compiler = self.handle.ptr();
            // SAFETY: we own the compiler, and nothing else refers to it.
            drop(unsafe { catching(destroy, &raw mut args) });
        }
        Counter::Others.add(-1);
    }
}
