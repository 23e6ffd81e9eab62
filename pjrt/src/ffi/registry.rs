//! Registering handlers, and what each plugin has been told.

use std::ffi::c_void;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use pjrt_sys::{
    PJRT_ExecuteContext, PJRT_FFI_Extension, PJRT_FFI_Type_Info, XLA_FFI_ByteSpan, XLA_FFI_CallFrame,
    XLA_FFI_Error, XLA_FFI_Handler_Bundle,
};

use super::entry::{self, ASKED_BY, Body, Function, Registered};
use super::xla::{HEADER_VERSION, Xla};
use super::{Call, Handler};
use crate::error::optional;
use crate::event::raw::refuse_to_block_the_plugin;
use crate::process::gate;
use crate::process::handlers::{self, Access};
use crate::raw::extension::Ext;
use crate::raw::{Api, Handle, callback};
use crate::{Client, Error, ErrorKind, Plugin, Result};

/// XLA's name for the platform whose handlers get host memory, in any plugin.
const HOST: &str = "host";

static ALL: Mutex<Vec<&'static Registry>> = Mutex::new(Vec::new());

/// The handlers that this copy of the library has given one plugin. Plugins forget nothing, so this is never dropped.
pub(crate) struct Registry {
    api: &'static Api,
    /// The platform and the name of each of our handlers.
    names: Mutex<Vec<(String, String)>>,
    foreign_names: Mutex<Vec<String>>,
    blank_context: OnceCell<Option<Handle<PJRT_ExecuteContext>>>,
    /// XLA's number for the one type of user data that we add to contexts: a run's number.
    pub(super) run_type: OnceCell<i64>,
}

impl Registry {
    /// The caller holds a pass, since a forked child may have inherited these locks.
    pub fn of(api: &'static Api, _: &gate::Pass) -> &'static Self {
        let mut all = ALL.lock();
        all.iter().copied().find(|registry| std::ptr::eq(registry.api, api)).unwrap_or_else(|| {
            let (names, foreign_names, blank_context, run_type) = Default::default();
            let new = &*Box::leak(Box::new(Self { api, names, foreign_names, blank_context, run_type }));
            all.push(new);
            new
        })
    }

    /// Returns the registry of the plugin that [`handlers`] knows by this number, if there is one.
    pub(super) fn find(plugin: usize) -> Option<&'static Self> {
        ALL.lock().iter().copied().find(|registry| registry.plugin() == plugin)
    }

    pub(super) fn plugin(&self) -> usize {
        self.api.code_address().addr()
    }

    /// Hold this while the plugin compiles or loads a program. Registrations wait meanwhile, and
    /// later compilations wait for them, or overlapping ones could keep them out for ever.
    pub fn hold(api: &'static Api) -> Result<handlers::Lock> {
        let plugin = Self::of(api, &gate::enter()?).plugin();
        // A compilation that is under way may be waiting for this callback, or for its thread.
        Ok(handlers::lock(plugin, if callback::is_inside() { Access::ReadAtOnce } else { Access::Read }))
    }

    /// Returns the platform and the name of each handler.
    pub fn names(&self) -> Vec<(String, String)> {
        self.names.lock().clone()
    }

    /// Returns whether any copy of the library has registered a handler of this name.
    pub fn has_handler(&self, name: &str) -> bool {
        handlers::has(self.plugin(), name)
    }

    /// [`has_handler`](Self::has_handler), without this copy's foreign handlers.
    pub fn has_rust_handler(&self, name: &str) -> bool {
        self.has_handler(name) && !self.foreign_names.lock().iter().any(|foreign| foreign == name)
    }

    /// Makes the [blank context](Self::blank_context), for a program that may call a handler.
    pub fn make_blank_context(&self) -> Result<()> {
        self.blank_context.get_or_try_init(|| optional(|| create_context(self.api))).map(drop)
    }

    /// The context for a run that has none of its own: XLA crashes if a handler looks for data
    /// without one. There is none until a handler is registered or called for.
    pub fn blank_context(&self) -> Option<Handle<PJRT_ExecuteContext>> {
        self.blank_context.get().copied().flatten()
    }

    pub(super) fn register_run_type(&self, extension: &Ext<PJRT_FFI_Extension>) -> Result<i64> {
        unsafe extern "C" fn delete_nothing(_: *mut c_void) {}
        let register = || {
            // The address keeps two copies of this crate in one process apart.
            let name = format!("pjrt::ffi::Run@{self:p}");
            let mut info =
                PJRT_FFI_Type_Info { deleter: Some(delete_nothing), serialize: None, deserialize: None };
            // SAFETY: the name and the description outlive the call, which copies them.
            let out = unsafe {
                call!(
                    extension,
                    PJRT_FFI_Type_Register_Args {
                        type_name: name.as_ptr().cast(),
                        type_name_size: name.len(),
                        type_info: &raw mut info,
                    }
                )
            };
            out.map(|out| out.type_id)
        };
        handlers::set_supervisor(entry::supervise_for_another_copy);
        self.run_type.get_or_try_init(register).copied()
    }
}

/// For a failure to compile or load a program.
pub(crate) fn explain_missing_handler(error: Error) -> Error {
    match error.details().message.contains("No FFI handler registered") {
        true => error.advise(
            "Give it to Plugin::register_handler before compiling or loading the program. \
             The crate pjrt-safe-jax has JAX's own kernels, such as LAPACK's.",
        ),
        false => error,
    }
}

pub(super) fn create_context(api: &Api) -> Result<Handle<PJRT_ExecuteContext>> {
    // SAFETY: it takes nothing.
    let out = unsafe { call!(api, PJRT_ExecuteContext_Create_Args {}) }?;
    api.handle(&out, out.context)
}

impl Plugin {
    /// Registers a custom call that runs on the host. The [`ffi`](crate::ffi) module has an example.
    ///
    /// It serves all of this plugin's clients, from any of their threads, until the process ends.
    /// Register it before compiling or loading a program that calls it. A name that is taken gives
    /// [`ErrorKind::AlreadyExists`]. A process can register 1,024 handlers.
    ///
    /// On an accelerator, only the parts of a program that are computed on the host can call it.
    pub fn register_handler<Parameters>(&self, name: &str, handler: impl Handler<Parameters>) -> Result<()> {
        register(self.api(), None, name, true, Body::Rust(Box::new(move |call| handler.invoke(call))))
    }
}

impl Client {
    /// Registers a custom call that starts work on this client's kind of device, such as a CUDA
    /// kernel. It gets [pointers](Call::input_pointer) and [the stream](Call::stream), and no slices.
    /// Otherwise it is as [`Plugin::register_handler`].
    ///
    /// # Safety
    ///
    /// Whenever the handler succeeds, it or the work that it has put on the stream must write all of
    /// every output. They start as stale memory, which safe code could go on to read.
    pub unsafe fn register_device_handler(
        &self,
        name: &str,
        handler: impl Fn(&Call) -> super::Result + Send + Sync + 'static,
    ) -> Result<()> {
        register(self.api(), self.accelerator(), name, false, Body::Rust(Box::new(handler)))
    }

    /// Registers another library's `XLA_FFI_Handler` for this client's kind of device, such as a symbol that
    /// `XLA_FFI_DEFINE_HANDLER_SYMBOL` defines. Otherwise it is as [`Plugin::register_handler`].
    ///
    /// It is called at the stage `execute` only. One that was built with headers that the plugin does not
    /// support gives [`ErrorKind::Incompatible`].
    ///
    /// # Safety
    ///
    /// The handler must stay loaded until the process ends, and be sound on any thread for any call that a program
    /// makes of it. If it succeeds, it must have written all of every result, or put that work on the stream.
    /// It must not unwind, and must answer the call for its metadata, which comes during the registration.
    #[doc(alias = "XLA_FFI_Handler_Register", alias = "register_ffi_target")]
    pub unsafe fn register_foreign_handler(
        &self,
        name: &str,
        handler: unsafe extern "C" fn(*mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error,
    ) -> Result<()> {
        register(self.api(), self.accelerator(), name, false, Body::Foreign(handler))
    }

    fn accelerator(&self) -> Option<&str> {
        (!self.quirks().runs_host_code).then(|| self.platform_name())
    }
}

/// Makes sure that there is a handler of this name, in a process that compiles programs and never runs them.
pub(crate) fn register_stand_in(api: &'static Api, platform: &str, name: &str) -> Result<()> {
    let body = Body::Rust(Box::new(|_: &Call| Err("this process only compiles".into())));
    match register(api, Some(platform), name, false, body) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// `accelerator` is the platform whose memory the handler gets, unless that is the host's.
fn register(
    api: &'static Api,
    accelerator: Option<&str>,
    name: &str,
    on_host: bool,
    body: Body,
) -> Result<()> {
    let platform = accelerator.unwrap_or(HOST);
    refuse_to_block_the_plugin()?;
    if name.is_empty() {
        return Err(
            Error::invalid("a custom call's name is empty").advise("Give the name that programs call.")
        );
    }
    let (pass, extension) = (gate::enter()?, api.extension::<PJRT_FFI_Extension>()?);
    extension.require::<pjrt_sys::PJRT_FFI_Register_Handler_Args>()?;
    let (registry, key) = (Registry::of(api, &pass), (platform.to_owned(), name.to_owned()));
    let _alone = handlers::lock(registry.plugin(), Access::Write);
    if registry.names.lock().contains(&key) {
        return Err(taken(name));
    }
    registry.make_blank_context()?;
    let (function, slot) = entry::claim()?;
    let mut registered = Some(Box::new(Registered {
        name: name.to_owned(),
        what: format!("the custom call `{name}`"),
        on_host,
        has_host_memory: accelerator.is_none(),
        registry,
        body,
    }));
    // The plugin is about to ask a foreign handler for its version. A closure waits, so that a refusal drops it.
    if let Some(foreign) = registered.take_if(|registered| matches!(registered.body, Body::Foreign(_))) {
        slot.get_or_init(|| foreign);
    }
    ASKED_BY.set(None);
    // SAFETY: the names outlive the call, and the function is an `XLA_FFI_Handler` that lasts for ever.
    unsafe {
        call!(
            extension,
            PJRT_FFI_Register_Handler_Args {
                target_name: name.as_ptr().cast(),
                target_name_size: name.len(),
                handler: function as *mut c_void,
                platform_name: platform.as_ptr().cast(),
                platform_name_size: platform.len(),
            }
        )
    }?;
    confirm(ASKED_BY.take(), (platform, name), function).map_err(|error| error.about(api.path.clone()))?;
    match registered {
        Some(registered) => _ = slot.get_or_init(|| registered),
        None => registry.foreign_names.lock().push(name.to_owned()),
    }
    registry.names.lock().push(key);
    handlers::add(registry.plugin(), name);
    Ok(())
}

/// PJRT's function discards XLA's verdict. XLA's own function gives it, and accepts a registration
/// that it already has, so the same one is made again there.
fn confirm(xla: Option<Xla>, (platform, name): (&str, &str), function: Function) -> Result<()> {
    let refused = format!("the plugin did not take the custom call `{name}`");
    let xla = xla.ok_or_else(|| {
        Error::new(
            ErrorKind::Incompatible,
            format!("{refused}: it never showed the handler its XLA FFI table"),
        )
        .advise("Use a newer plugin.")
    })?;
    let span = |text: &str| XLA_FFI_ByteSpan { ptr: text.as_ptr().cast(), len: text.len() };
    let execute = Some(function);
    // Before 0.4, `traits` lay where `record` is now. Both are zero.
    let bundle =
        XLA_FFI_Handler_Bundle { instantiate: None, prepare: None, initialize: None, execute, record: None };
    // SAFETY: the names outlive the call, and the function lasts for ever.
    let verdict = unsafe {
        call!(xla, XLA_FFI_Handler_Register_Args { name: span(name), platform: span(platform), bundle })
    };
    verdict.map(drop).map_err(|error| {
        if error.to_string().contains("Duplicate") {
            return taken(name);
        }
        let ((major, minor), (our_major, our_minor)) = (xla.version(), HEADER_VERSION);
        error.explain(ErrorKind::Incompatible, refused).advise(format!(
            "It has XLA FFI {major}.{minor}, and this program speaks up to {our_major}.{our_minor}. \
             Update whichever is older, or build a foreign handler with the plugin's headers."
        ))
    })
}

fn taken(name: &str) -> Error {
    Error::new(ErrorKind::AlreadyExists, format!("the plugin already has a custom call named `{name}`"))
        .advise(
            "A handler serves every client and cannot be replaced. Register it once, or use another name.",
        )
}
