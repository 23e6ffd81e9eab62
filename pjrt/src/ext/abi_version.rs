//! The AbiVersion extension: whether a runtime can run what some compiler made.

use std::ffi::c_char;
use std::fmt;

use pjrt_sys::{
    Function, PJRT_AbiVersion_Extension, PJRT_ExecutableAbiVersion, PJRT_ExecutableAbiVersion_Destroy_Args,
    PJRT_RuntimeAbiVersion, PJRT_RuntimeAbiVersion_Destroy_Args, PJRT_SerializedProto,
};

use crate::process::gate;
use crate::raw::extension::Ext;
use crate::raw::read::then_delete;
use crate::raw::{Api, Handle};
use crate::stats::Counter;
use crate::{Client, Compiled, Error, ErrorKind, Plugin, Result};

type Extension = Ext<PJRT_AbiVersion_Extension>;

/// Real ones have a few hundred bytes.
const MAX_BYTES: usize = 1 << 20;

/// The ABI version that a client's runtime offers to executables.
///
/// Send its bytes to where programs are compiled, to learn there whether they will run.
///
/// ```no_run
/// # let (program, bytes_from_the_tpu_host) = ("", []);
/// let plugin = pjrt::Plugin::load("tpu")?;
/// let runtime = pjrt::ext::RuntimeAbi::from_serialized(&plugin, &bytes_from_the_tpu_host)?;
/// let compiled = plugin.topology("v5e:2x2")?.compile(program, &pjrt::CompileOptions::new())?;
/// runtime.check_executable(&compiled.abi()?)?;
/// # Ok::<(), pjrt::Error>(())
/// ```
pub struct RuntimeAbi {
    ext: Extension,
    handle: Handle<PJRT_RuntimeAbiVersion>,
}

/// The ABI version that an executable needs of a runtime; see [`RuntimeAbi`].
pub struct ExecutableAbi {
    ext: Extension,
    handle: Handle<PJRT_ExecutableAbiVersion>,
}

/// The half of the extension that the two kinds have in common.
macro_rules! common_methods {
    ($kind:ident, $raw:ident, $destroy:ident, $from_proto:ident, $to_proto:ident, $platform_id:ident) => {
        impl $kind {
            /// Takes ownership of the version that `make` gets from the plugin.
            fn new(api: &'static Api, make: impl FnOnce(&Extension) -> Result<Handle<$raw>>) -> Result<Self> {
                let ext = api.extension::<PJRT_AbiVersion_Extension>()?;
                ext.require::<$destroy>()?;
                let handle = make(&ext)?;
                Counter::Others.add(1);
                Ok(Self { ext, handle })
            }

            /// Reads an ABI version that [`serialize`](Self::serialize) wrote, in this process or another.
            pub fn from_serialized(plugin: &Plugin, bytes: &[u8]) -> Result<Self> {
                check_length(bytes)?;
                let (serialized_proto, serialized_proto_size) = (bytes.as_ptr().cast(), bytes.len());
                Self::new(plugin.api(), |ext| {
                    // SAFETY: the bytes outlive the call, which parses and checks them.
                    let out = unsafe { call!(ext, $from_proto { serialized_proto, serialized_proto_size }) }?;
                    ext.handle(&out, out.abi_version)
                })
            }

            /// Serialises the ABI version as one of XLA's protobuf messages.
            pub fn serialize(&self) -> Result<Vec<u8>> {
                // One pass for all of it, since the deleter is the plugin's code too.
                let _pass = gate::enter()?;
                // SAFETY: the version is alive, and the bytes and their holder are then ours.
                unsafe {
                    let out = call!(self.ext, $to_proto { abi_version: self.handle.ptr() })?;
                    let holder = (out.serialized_proto_holder, out.serialized_proto_deleter);
                    take(&self.ext, &out, out.serialized_proto, out.serialized_proto_size, holder)
                }
            }

            /// Returns XLA's number for the platform, which is a hash of its name.
            pub fn platform_id(&self) -> Result<u64> {
                // SAFETY: the version is alive.
                Ok(unsafe { call!(self.ext, $platform_id { abi_version: self.handle.ptr() }) }?.platform_id)
            }
        }

        impl Drop for $kind {
            fn drop(&mut self) {
                // SAFETY: we own the handle, and nothing else refers to it.
                unsafe { self.ext.destroy(|args: &mut $destroy| args.abi_version = self.handle.ptr()) };
                Counter::Others.add(-1);
            }
        }

        impl fmt::Debug for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($kind)).field("plugin", &self.ext.path).finish_non_exhaustive()
            }
        }
    };
}

common_methods!(
    RuntimeAbi,
    PJRT_RuntimeAbiVersion,
    PJRT_RuntimeAbiVersion_Destroy_Args,
    PJRT_RuntimeAbiVersion_FromProto_Args,
    PJRT_RuntimeAbiVersion_ToProto_Args,
    PJRT_RuntimeAbiVersion_PlatformId_Args
);
common_methods!(
    ExecutableAbi,
    PJRT_ExecutableAbiVersion,
    PJRT_ExecutableAbiVersion_Destroy_Args,
    PJRT_ExecutableAbiVersion_FromProto_Args,
    PJRT_ExecutableAbiVersion_ToProto_Args,
    PJRT_ExecutableAbiVersion_PlatformId_Args
);

impl Client {
    /// Returns the ABI version that the client's runtime offers to executables. The CPU plugin does not say.
    pub fn runtime_abi(&self) -> Result<RuntimeAbi> {
        RuntimeAbi::new(self.api(), |ext| {
            // SAFETY: the client is alive.
            let out = unsafe { call!(ext, PJRT_Client_RuntimeAbiVersion_Args { client: self.ptr() }) }?;
            ext.handle(&out, out.abi_version)
        })
    }
}

impl Compiled {
    /// Returns the ABI version that the program needs of a runtime. The CPU plugin does not say.
    pub fn abi(&self) -> Result<ExecutableAbi> {
        ExecutableAbi::new(self.api(), |ext| {
            // SAFETY: the executable is alive.
            let out = unsafe { call!(ext, PJRT_Executable_GetAbiVersion_Args { executable: self.ptr()? }) }?;
            ext.handle(&out, out.abi_version)
        })
    }
}

impl RuntimeAbi {
    /// Checks that this runtime can run an executable, and otherwise fails with [`ErrorKind::Incompatible`]
    /// and the reason.
    pub fn check_executable(&self, executable: &ExecutableAbi) -> Result<()> {
        self.check_same_plugin(&executable.ext)?;
        let (abi_version, executable_abi_version) = (self.handle.ptr(), executable.handle.ptr());
        // SAFETY: both are alive, and of this plugin.
        let answer = unsafe {
            call!(
                self.ext,
                PJRT_RuntimeAbiVersion_IsCompatibleWithExecutable_Args {
                    abi_version,
                    executable_abi_version
                }
            )
        };
        verdict(
            answer,
            "the runtime cannot run the executable",
            "Compile it for that hardware, with that runtime's plugin.",
        )
    }

    /// Checks that this runtime is compatible with another, and otherwise fails with
    /// [`ErrorKind::Incompatible`] and the reason.
    ///
    /// libtpu 0.0.55 does not implement this.
    pub fn check_runtime(&self, other: &Self) -> Result<()> {
        self.check_same_plugin(&other.ext)?;
        let (abi_version, other_abi_version) = (self.handle.ptr(), other.handle.ptr());
        // SAFETY: both are alive, and of this plugin.
        let answer = unsafe {
            call!(
                self.ext,
                PJRT_RuntimeAbiVersion_IsCompatibleWithRuntime_Args { abi_version, other_abi_version }
            )
        };
        verdict(answer, "the runtimes are not compatible", "Use the same version of the plugin for both.")
    }

    fn check_same_plugin(&self, other: &Api) -> Result<()> {
        if std::ptr::eq(&*self.ext, other) {
            return Ok(());
        }
        let (ours, theirs) = (self.ext.path.display(), other.path.display());
        Err(Error::invalid(format!(
            "one ABI version belongs to the plugin {ours}, and the other to {theirs}"
        ))
        .advise("Carry one over to the other's plugin, with serialize and from_serialized."))
    }
}

/// The plugin says no with an error.
fn verdict<T>(answer: Result<T>, refusal: &str, advice: &str) -> Result<()> {
    answer.map(drop).map_err(|error| match error.kind() {
        ErrorKind::Plugin | ErrorKind::InvalidArgument => {
            error.explain(ErrorKind::Incompatible, refusal).advise(advice)
        }
        _ => error,
    })
}

fn check_length(bytes: &[u8]) -> Result<()> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::invalid(format!("{} bytes are too many for an ABI version", bytes.len()))
            .advise("Give what serialize gave."));
    }
    Ok(())
}

/// Copies a serialised message, and frees its holder.
///
/// # Safety
///
/// The plugin just returned all of these together, and the caller holds a pass.
unsafe fn take<F: Function>(
    api: &Api,
    args: &F,
    start: *const c_char,
    length: usize,
    loan: (*mut PJRT_SerializedProto, Option<unsafe extern "C" fn(*mut PJRT_SerializedProto)>),
) -> Result<Vec<u8>> {
    // SAFETY: the caller's promise, so this pass cannot be refused. The bytes last until the deleter is called.
    unsafe { then_delete(&gate::enter()?, loan, || api.bytes(args, start, length).map(<[u8]>::to_vec)) }
}
