//! Reads the layouts of a program's parameters and outputs from the Layouts extension, and checks those that were asked for.

use pjrt_sys::{Function, PJRT_Layouts_MemoryLayout};
use prost::Message;

use super::{Compiled, Port};
use crate::layouts::Layouts;
use crate::{Error, ErrorKind, Layout, Result, proto};

impl Layouts {
    /// # Safety
    ///
    /// The call that took `args` just returned `start` and `length`, and their executable is alive.
    unsafe fn of_ports<F: Function>(
        &self,
        args: &F,
        start: *const *mut PJRT_Layouts_MemoryLayout,
        length: usize,
        ports: &[Port],
    ) -> Result<Vec<Layout>> {
        if length != ports.len() {
            return Err(self.0.misbehaved(F::NAME, "a count that differs from the signature's"));
        }
        // SAFETY: the executable owns the list and each layout in it.
        unsafe {
            let handles = self.0.handles(args, start, length)?;
            handles.into_iter().zip(ports).map(|(handle, port)| self.read(handle, port.shape())).collect()
        }
    }
}

impl Compiled {
    /// Fails if serialised options ask for layouts that the program has not got. For MLIR, XLA ignores some in silence.
    pub(super) fn confirm_layouts(&self, options: &[u8]) -> Result<()> {
        let asked = proto::RequestedLayouts::decode(options).unwrap_or_default();
        let result = Vec::from_iter(asked.build.and_then(|build| build.result));
        for (field, shapes, ports) in [
            ("argument_layouts", &asked.arguments, self.parameters()),
            ("result_layout", &result, self.outputs()),
        ] {
            let arrays = shapes.iter().flat_map(|each| {
                if each.tuple.is_empty() { std::slice::from_ref(each) } else { &each.tuple }
            });
            for (index, (array, port)) in arrays.zip(ports).enumerate() {
                let rank = port.shape().dims().len();
                let wanted = array
                    .layout
                    .as_ref()
                    .and_then(|layout| Layout::new(rank, &layout.minor_to_major, Vec::new()));
                if let Some((wanted, own)) = wanted.as_ref().zip(port.layout())
                    && !Layout::orders_agree(port.shape(), Some(wanted), Some(own))
                {
                    let message = format!(
                        "the compiler ignored the options' {field}: array {index} has {own}, not {wanted}"
                    );
                    return Err(Error::new(ErrorKind::Unsupported, message).advise(format!(
                        "Give it the attribute mhlo.layout_mode = \"{wanted}\" in the signature of main."
                    )));
                }
            }
        }
        Ok(())
    }

    /// For a plugin whose optimised program has no layouts.
    pub(crate) fn parameter_layouts_from_extension(&self) -> Result<Vec<Layout>> {
        let (layouts, executable) = (Layouts::of(self.api())?, self.ptr()?);
        // SAFETY: the executable is alive.
        unsafe {
            let out = call!(layouts.0, PJRT_Layouts_PJRT_Executable_GetParameterLayouts_Args { executable })?;
            layouts.of_ports(&out, out.layouts, out.num_parameters, self.parameters())
        }
    }

    /// For a plugin whose optimised program has no layouts.
    pub(crate) fn output_layouts_from_extension(&self) -> Result<Vec<Layout>> {
        let (layouts, executable) = (Layouts::of(self.api())?, self.ptr()?);
        // SAFETY: the executable is alive.
        unsafe {
            let out = call!(layouts.0, PJRT_Layouts_PJRT_Executable_GetOutputLayouts_Args { executable })?;
            layouts.of_ports(&out, out.layouts, out.num_outputs, self.outputs())
        }
    }
}
