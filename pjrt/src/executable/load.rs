//! Loads a program that has been compiled before.

use pjrt_sys::{PJRT_Executable_Destroy_Args, PJRT_LoadedExecutable_Destroy_Args};

use super::outline::{Declared, Input, Outline};
use super::saved::{self, Target};
use super::{Compiled, Executable};
use crate::error::optional;
use crate::ffi::registry::{Registry, explain_missing_handler};
use crate::plugin::interpose::mappings;
use crate::process::gate;
use crate::program::Prepared;
use crate::progress::Phase;
use crate::raw::stack::with_enough_stack;
use crate::{Client, Error, ErrorKind, Result};

impl Client {
    pub(super) fn require_executables(&self) -> Result<()> {
        self.api().require::<PJRT_LoadedExecutable_Destroy_Args>()?;
        self.api().require::<PJRT_Executable_Destroy_Args>()
    }

    /// Runs `load`, which gives the client another executable, unless the process has no room for its code.
    pub(super) fn mapping_code(&self, load: impl FnOnce() -> Result<Executable>) -> Result<Executable> {
        gate::refuse_if_forked()?;
        if self.quirks().crashes_without_mappings { mappings::within_limit(load) } else { load() }
    }

    /// Loads a program that was compiled in this process, by [`Topology::compile`](crate::Topology::compile) or by another
    /// client. One from another plugin, or for other hardware, is [`ErrorKind::Incompatible`].
    ///
    /// ```
    /// let program = "func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }";
    /// let compiled = pjrt::Client::cpu()?.compile(program)?;
    /// let client = pjrt::Client::cpu()?;
    /// let identity = client.load_compiled(&compiled)?;
    /// assert_eq!(identity.run([client.scalar(7.0_f32)?])?[0].to_scalar::<f32>()?, 7.0);
    /// # Ok::<(), pjrt::Error>(())
    /// ```
    #[doc(alias = "PJRT_Client_Load")]
    pub fn load_compiled(&self, compiled: &Compiled) -> Result<Executable> {
        drop(gate::enter()?);
        self.check_fits(compiled)?;
        // The plugin is given only an executable that belongs to no client.
        if let Some(options) = &compiled.unloaded_options
            && let Some(executable) =
                optional(|| self.mapping_code(|| self.load_directly(compiled, options)))?
        {
            return Ok(executable);
        }
        // SAFETY: this very plugin has only just written the bytes.
        unsafe { self.load_executable(&compiled.serialize()?) }
    }

    fn check_fits(&self, compiled: &Compiled) -> Result<()> {
        let (theirs, ours) = (compiled.target(), Target::of_client(self));
        let problem = if !std::ptr::eq(compiled.api(), self.api()) {
            let (theirs, ours) = (compiled.api().path.display(), self.api().path.display());
            format!("is from the plugin {theirs}, and this client is from {ours}")
        } else if theirs.identity() != ours.identity() {
            let [theirs, ours] =
                [&theirs, &ours].map(|target| target.0["devices"].as_str().unwrap_or_default());
            format!("is for another topology: {theirs}, and this client has {ours}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Incompatible, format!("the compiled program {problem}"))
            .advise("Compile it again, with this client or for its topology."))
    }

    fn load_directly(&self, compiled: &Compiled, options: &[u8]) -> Result<Executable> {
        Phase::LoadingExecutable.begin();
        self.require_executables()?;
        let (api, input) = (self.api(), Input::Saved(compiled.outline.clone()));
        let handlers = Registry::hold(api)?;
        let loaded = with_enough_stack(input.depth(), || {
            // SAFETY: both are alive and of this plugin, and the program is for this hardware. The plugin
            // shares the executable with the result, and leaves our handle to us.
            let out = unsafe {
                call!(
                    api,
                    PJRT_Client_Load_Args {
                        client: self.ptr(),
                        executable: compiled.ptr()?,
                        compile_options: options.as_ptr().cast(),
                        compile_options_size: options.len(),
                    }
                )
            }?;
            api.handle(&out, out.loaded_executable)
        });
        drop(handlers);
        let loaded = loaded.map_err(|error| explain_missing_handler(error.abridged()))?;
        // SAFETY: the plugin just gave us the executable.
        unsafe { Executable::new(self, loaded, compiled.portable, input) }
    }

    /// Loads an executable that [`Compiled::serialize`] saved.
    ///
    /// One that is damaged, or is for another platform, plugin build or topology, is refused before the
    /// plugin sees it.
    ///
    /// # Safety
    ///
    /// It holds machine code. The checksum catches accidents, not forgery, so the bytes must come
    /// from somewhere that you trust.
    #[doc(alias = "PJRT_Executable_DeserializeAndLoad")]
    pub unsafe fn load_executable(&self, saved: &[u8]) -> Result<Executable> {
        // SAFETY: the caller's promise.
        unsafe { self.load_saved(saved, None) }
    }

    /// `cached` is the key that a cache's entry must have, and its program.
    ///
    /// # Safety
    ///
    /// As for [`load_executable`](Self::load_executable).
    pub(crate) unsafe fn load_saved(
        &self,
        saved: &[u8],
        cached: Option<(&str, &Prepared<'_>)>,
    ) -> Result<Executable> {
        let opened = saved::open(&crate::envelope::EXECUTABLE, saved)?;
        opened.check(&Target::of_client(self), cached.map(|(key, _)| key))?;
        let mut outline = opened.outline();
        if let Some((_, program)) = cached {
            // An earlier release may have written the entry.
            outline.declared = Declared::of(program);
        }
        // SAFETY: the caller trusts the bytes, and they have passed the checks.
        self.mapping_code(|| unsafe { self.deserialize(&opened, outline) })
    }

    /// # Safety
    ///
    /// The payload must be as this build of the plugin wrote it, for this hardware.
    unsafe fn deserialize(&self, opened: &saved::Opened<'_>, outline: Outline) -> Result<Executable> {
        let (api, payload) = (self.api(), opened.payload);
        Phase::LoadingExecutable.begin();
        self.require_executables()?;
        let handlers = Registry::hold(api)?;
        let loaded = with_enough_stack(outline.declared.depth, || {
            // SAFETY: the caller's promise.
            let out = unsafe {
                call!(
                    api,
                    PJRT_Executable_DeserializeAndLoad_Args {
                        client: self.ptr(),
                        serialized_executable: payload.as_ptr().cast(),
                        serialized_executable_size: payload.len(),
                    }
                )
            }?;
            api.handle(&out, out.loaded_executable)
        });
        drop(handlers);
        let loaded = loaded.map_err(|error| {
            match error.full_message().contains("Failed to parse serialized Cpu") {
                // Protobuf's parser stops at 100 levels, and each of the program's takes three.
                true => error.advise(
                    "The CPU plugin cannot load branches and loops that nest over 30 deep. Compile it here.",
                ),
                false => explain_missing_handler(error.abridged()),
            }
        })?;
        self.plugin().note_first_compilation();
        // SAFETY: the plugin just gave us the executable.
        let executable = unsafe { Executable::new(self, loaded, opened.portable, Input::Saved(outline)) }?;
        if self.quirks().loses_code_of_loaded_executable {
            executable.keep_payload(payload)?;
        }
        Ok(executable)
    }
}
