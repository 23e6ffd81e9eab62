//! What is seldom asked about a program.

use std::ffi::c_char;
use std::sync::Arc;

use pjrt_sys::Function;
use prost::Message;

use super::{Compiled, Executable};
use crate::error::optional;
use crate::process::gate;
use crate::raw::read::then_delete;
use crate::{CompileOptions, DeviceAssignment, ElementType, Error, ErrorKind, Result, proto};

impl Compiled {
    /// A compiler may narrow a type or shard a result. The source's signature would then be wrong, and a download
    /// would be part stale memory. A plugin that cannot describe its outputs is taken at the source's word.
    pub(super) fn confirm_outputs(&self) -> Result<()> {
        let (api, executable) = (self.api(), self.ptr()?);
        // SAFETY: the executable is alive, and owns the lists.
        let (types, dims) = unsafe {
            let types = call!(api, PJRT_Executable_OutputElementTypes_Args { executable })
                .and_then(|out| api.array(&out, out.output_types, out.num_output_types));
            let dims = call!(api, PJRT_Executable_OutputDimensions_Args { executable }).and_then(|out| {
                let ranks = api.array(&out, out.dim_sizes, out.num_outputs)?;
                Ok((ranks, api.array(&out, out.dims, ranks.iter().copied().fold(0, usize::saturating_add))?))
            });
            (types.unwrap_or_default(), dims.unwrap_or_default())
        };
        let (ranks, mut all_dims) = dims;
        for (index, port) in self.outputs().iter().enumerate() {
            let (shape, own_dims) =
                (port.shape(), ranks.get(index).and_then(|rank| all_dims.split_off(..*rank)));
            let is_other = types
                .get(index)
                .is_some_and(|own| ElementType::from_pjrt(*own) != Some(shape.element_type()))
                || own_dims
                    .is_some_and(|own| !own.iter().map(|dim| *dim as usize).eq(shape.dims().iter().copied()));
            if is_other && !shape.may_be_token() {
                let message = format!(
                    "the plugin has compiled output {index} as something other than the {shape} of the source"
                );
                return Err(Error::new(ErrorKind::Unsupported, message)
                    .advise("Use a type that the plugin has, and state the result's sharding on main."));
            }
        }
        Ok(())
    }

    /// Returns the size of the program's machine code in bytes, if the plugin knows it.
    #[doc(alias = "PJRT_Executable_SizeOfGeneratedCodeInBytes")]
    pub fn code_size(&self) -> Result<Option<usize>> {
        if let Some(size) = self.snapshot().and_then(|snapshot| snapshot.code_size) {
            return Ok(size);
        }
        // SAFETY: the executable is alive.
        let out = unsafe {
            call!(self.api(), PJRT_Executable_SizeOfGeneratedCodeInBytes_Args { executable: self.ptr()? })
        }?;
        Ok(out.size_in_bytes.try_into().ok())
    }

    /// Returns the options that the program was compiled with, defaults included.
    #[doc(alias = "PJRT_Executable_GetCompileOptions")]
    pub fn compile_options(&self) -> Result<CompileOptions> {
        let (api, pass) = (self.api(), gate::enter()?);
        // SAFETY: the executable is alive, and the bytes last until the deleter is called.
        unsafe {
            let out = call!(api, PJRT_Executable_GetCompileOptions_Args { executable: self.ptr()? })?;
            then_delete(
                &pass,
                (out.serialized_compile_options, out.serialized_compile_options_deleter),
                || {
                    CompileOptions::from_serialized(api.bytes(
                        &out,
                        out.serialized_bytes,
                        out.serialized_bytes_size,
                    )?)
                },
            )
        }
    }

    /// Returns the [kind](crate::Memory::kind) of memory that each parameter must be in.
    #[doc(alias = "PJRT_Executable_ParameterMemoryKinds")]
    pub fn parameter_memory_kinds(&self) -> Result<Vec<String>> {
        // SAFETY: the executable is alive, and owns the lists.
        unsafe {
            let out =
                call!(self.api(), PJRT_Executable_ParameterMemoryKinds_Args { executable: self.ptr()? })?;
            self.texts(&out, out.memory_kinds, out.memory_kind_sizes, out.num_parameters)
        }
    }

    /// Returns the [kind](crate::Memory::kind) of memory that each output will be in.
    #[doc(alias = "PJRT_Executable_OutputMemoryKinds")]
    pub fn output_memory_kinds(&self) -> Result<Vec<String>> {
        // SAFETY: the executable is alive, and owns the lists.
        unsafe {
            let out = call!(self.api(), PJRT_Executable_OutputMemoryKinds_Args { executable: self.ptr()? })?;
            self.texts(&out, out.memory_kinds, out.memory_kind_sizes, out.num_outputs)
        }
    }

    /// # Safety
    ///
    /// The plugin just returned these parallel lists, which the executable owns.
    unsafe fn texts(
        &self,
        out: &impl Function,
        starts: *const *const c_char,
        sizes: *const usize,
        count: usize,
    ) -> Result<Vec<String>> {
        let api = self.api();
        // SAFETY: the caller's promise.
        let (starts, sizes) = unsafe { (api.array(out, starts, count)?, api.array(out, sizes, count)?) };
        // SAFETY: the strings have the same owner as the lists.
        starts.iter().zip(sizes).map(|(start, size)| unsafe { api.text(out, *start, *size) }).collect()
    }
}

impl Executable {
    /// Returns the devices of all the executable's replicas and partitions, on all hosts.
    ///
    /// A portable executable has none.
    #[doc(alias = "PJRT_LoadedExecutable_GetDeviceAssignment")]
    pub fn device_assignment(&self) -> Result<Option<DeviceAssignment>> {
        // Asking would crash the CPU plugin.
        if self.portable {
            return Ok(None);
        }
        let (api, executable, pass) = (self.api(), self.as_raw(), gate::enter()?);
        // SAFETY: the executable is alive, and the bytes last until the deleter is called.
        let decoded = unsafe {
            let out = call!(api, PJRT_LoadedExecutable_GetDeviceAssignment_Args { executable })?;
            then_delete(
                &pass,
                (out.serialized_device_assignment, out.serialized_device_assignment_deleter),
                || {
                    let bytes = api.bytes(&out, out.serialized_bytes, out.serialized_bytes_size)?;
                    Ok(proto::DeviceAssignment::decode(bytes).unwrap_or_default())
                },
            )
        }?;
        let (replicas, partitions) = (self.replicas(), self.partitions());
        let id = |place: usize| {
            i32::try_from(*decoded.devices.get(place % partitions)?.numbers.get(place / partitions)?).ok()
        };
        let ids: Vec<i32> = (0..replicas * partitions).map(id).collect::<Option<_>>().ok_or_else(|| {
            api.misbehaved("PJRT_LoadedExecutable_GetDeviceAssignment", "an assignment of another size")
        })?;
        DeviceAssignment::new(replicas, partitions, ids).map(Some)
    }

    /// Returns the replica and the partition that each of [`devices`](Self::devices) runs.
    ///
    /// In a job of several hosts, this says which shards are this host's.
    #[doc(alias = "PJRT_LoadedExecutable_AddressableDeviceLogicalIds")]
    pub fn replicas_and_partitions(&self) -> Result<Vec<(usize, usize)>> {
        let (replicas, partitions, here) = (self.replicas(), self.partitions(), self.devices().len());
        if self.portable {
            return Ok(vec![(0, 0); here]);
        }
        let listed = match optional(|| self.logical_ids())? {
            Some(listed) => listed,
            None if here == replicas * partitions => {
                (0..here).map(|at| (at / partitions, at % partitions)).collect()
            }
            None => {
                let assignment = self.device_assignment()?;
                let ids = assignment.as_ref().map_or(&[][..], DeviceAssignment::device_ids);
                let places =
                    self.devices().iter().filter_map(|own| ids.iter().position(|id| *id == own.id()));
                places.map(|at| (at / partitions, at % partitions)).collect()
            }
        };
        if listed.len() != here
            || listed.iter().any(|(replica, part)| *replica >= replicas || *part >= partitions)
        {
            let function = "PJRT_LoadedExecutable_AddressableDeviceLogicalIds";
            return Err(self.api().misbehaved(function, "a list that does not fit the executable"));
        }
        Ok(listed)
    }

    fn logical_ids(&self) -> Result<Vec<(usize, usize)>> {
        let (api, executable) = (self.api(), self.as_raw());
        // SAFETY: the executable is alive, and owns the list.
        let ids = unsafe {
            let out = call!(api, PJRT_LoadedExecutable_AddressableDeviceLogicalIds_Args { executable })?;
            api.array(&out, out.addressable_device_logical_ids, out.num_addressable_device_logical_ids)?
        };
        Ok(ids.iter().map(|id| (id.replica as usize, id.partition as usize)).collect())
    }

    /// Returns the executable's [fingerprint](Compiled::fingerprint), even on a plugin that has only the
    /// older C function.
    #[doc(alias = "PJRT_LoadedExecutable_Fingerprint")]
    pub fn fingerprint(&self) -> Result<Vec<u8>> {
        if let Some(fingerprint) = optional(|| self.0.compiled.fingerprint())? {
            return Ok(fingerprint);
        }
        let (api, executable) = (self.api(), self.as_raw());
        // SAFETY: the executable is alive, and owns the bytes.
        unsafe {
            let out = call!(api, PJRT_LoadedExecutable_Fingerprint_Args { executable })?;
            api.bytes(&out, out.executable_fingerprint, out.executable_fingerprint_size).map(<[u8]>::to_vec)
        }
    }

    /// Returns the C handle, for [`Plugin::raw_extension`](crate::Plugin::raw_extension).
    ///
    /// The handle lasts as long as `self`, which still owns it. [`Compiled::as_raw_compiled`] gives the `PJRT_Executable`.
    #[inline]
    pub fn as_raw(&self) -> *mut pjrt_sys::PJRT_LoadedExecutable {
        self.0.loaded.handle.ptr()
    }

    /// Consumes the executable, and unloads it after its runs end.
    ///
    /// Returns `false`, and unloads nothing, if a clone still exists. Dropping it does the same, but cannot
    /// report a failure.
    #[doc(alias("PJRT_LoadedExecutable_Delete", "PJRT_LoadedExecutable_IsDeleted"))]
    pub fn delete(self) -> Result<bool> {
        let Some(last) = Arc::into_inner(self.0) else { return Ok(false) };
        let (api, executable) = (last.compiled.api(), last.loaded.handle.ptr());
        // SAFETY: the executable is alive, and is only destroyed after this.
        unsafe { call!(api, PJRT_LoadedExecutable_Delete_Args { executable }) }.map(|_| true)
    }
}
