//! A client, and the steps that many probes take with it.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use pjrt::Client;
use pjrt_sys::{PJRT_Buffer_Type as Type, *};

use super::api::{self, Api};
use super::verdict::{Probed, Stop};

pub const F32: Type = Type::PJRT_Buffer_Type_F32;
pub const INPUT: [f32; 4] = [1.0, -2.0, 3.5, 4.0];
const OUTPUT: [f32; 4] = [-1.0, 2.0, -3.5, -4.0];
/// Turns [`INPUT`] into [`OUTPUT`], and may be donated its argument.
pub const PROGRAM: &str =
    "func.func @main(%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}) -> tensor<4xf32> {
  %y = stablehlo.negate %x : tensor<4xf32>
  return %y : tensor<4xf32>
}";
/// For the memory after a program's end.
pub const NOT_CODE: &str = " ~ past code_size";
/// A `CompileOptionsProto` for one replica and one partition.
pub const COMPILE_OPTIONS: [u8; 6] = [0x1a, 4, 0x20, 1, 0x28, 1];
/// What a download's destination holds beforehand.
const UNWRITTEN: u8 = 0xa5;

pub type Buffer = *mut PJRT_Buffer;
pub type Loaded = *mut PJRT_LoadedExecutable;

pub struct Session {
    pub api: Api,
    /// The library's view of the same client, which outlives the buffers that probes leave behind.
    pub facts: ManuallyDrop<Client>,
    pub client: *mut PJRT_Client,
    /// The first addressable one.
    pub device: *mut PJRT_Device,
}

impl Session {
    pub fn new(api: Api, client: Client) -> Probed<Self> {
        let device = client.addressable_devices().first().map(pjrt::Device::as_raw);
        let device = device.ok_or_else(|| Stop::Fail("none of its devices is addressable".into()))?;
        Ok(Self { api, device, client: client.as_raw(), facts: ManuallyDrop::new(client) })
    }

    /// The arguments of a plain upload. They point into `data` and `dims`.
    pub fn upload_args<T>(
        &self,
        element: Type,
        dims: &[i64],
        data: &[T],
    ) -> PJRT_Client_BufferFromHostBuffer_Args {
        let mut args = PJRT_Client_BufferFromHostBuffer_Args::new();
        (args.client, args.device, args.type_, args.data) =
            (self.client, self.device, element, data.as_ptr().cast());
        (args.dims, args.num_dims) = (dims.as_ptr(), dims.len());
        args.host_buffer_semantics =
            PJRT_HostBufferSemantics::PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
        args
    }

    /// Uploads, and waits until the host's data is free.
    pub fn send(&self, mut args: PJRT_Client_BufferFromHostBuffer_Args) -> Probed<Buffer> {
        self.api.call(&mut args)?;
        self.wait(api::handle(&args, args.done_with_host_buffer)?)?;
        api::handle(&args, args.buffer)
    }

    pub fn upload<T>(&self, element: Type, dims: &[i64], data: &[T]) -> Probed<Buffer> {
        self.send(self.upload_args(element, dims, data))
    }

    pub fn input(&self) -> Probed<Buffer> {
        self.upload(F32, &[4], &INPUT)
    }

    pub fn wait(&self, event: *mut PJRT_Event) -> Probed {
        call!(self.api, PJRT_Event_Await_Args { event })?;
        call!(self.api, PJRT_Event_Destroy_Args { event }).map(drop)
    }

    /// Downloads into `length` bytes, in the order of `minor_to_major`.
    pub fn download(&self, src: Buffer, minor_to_major: &[i64], length: usize) -> Probed<Vec<u8>> {
        const MARGIN: usize = 256;
        // Leaked, since after an error there is no knowing when the plugin has done with it.
        let room = vec![UNWRITTEN; length + MARGIN].leak();
        let mut layout = layout(minor_to_major);
        self.wait(call_for_handle!(self.api, PJRT_Buffer_ToHostBuffer_Args {
            src, host_layout: &raw mut layout, dst: room.as_mut_ptr().cast(), dst_size: length
        } => event)?)?;
        let (data, margin) = room.split_at(length);
        expect!(
            margin == [UNWRITTEN; MARGIN],
            "PJRT_Buffer_ToHostBuffer wrote past the {length} bytes of dst"
        );
        Ok(data.to_vec())
    }

    pub fn floats(&self, buffer: Buffer, minor_to_major: &[i64], count: usize) -> Probed<Vec<f32>> {
        let bytes = self.download(buffer, minor_to_major, count * size_of::<f32>())?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect())
    }

    pub fn is_deleted(&self, buffer: Buffer) -> Probed<bool> {
        Ok(call!(self.api, PJRT_Buffer_IsDeleted_Args { buffer })?.is_deleted)
    }

    pub fn compile(&self, text: &str) -> Probed<Loaded> {
        self.compile_program(program(text, ""))
    }

    pub fn compile_program(&self, program: PJRT_Program) -> Probed<Loaded> {
        call_for_handle!(self.api, PJRT_Client_Compile_Args {
            client: self.client,
            program: &raw const program,
            compile_options: COMPILE_OPTIONS.as_ptr().cast(),
            compile_options_size: COMPILE_OPTIONS.len(),
        } => executable)
    }

    pub fn executable_of(&self, loaded_executable: Loaded) -> Probed<*mut PJRT_Executable> {
        call_for_handle!(self.api, PJRT_LoadedExecutable_GetExecutable_Args { loaded_executable } => executable)
    }

    /// Runs a program of one result to its end.
    pub fn execute(&self, executable: Loaded, inputs: &[Buffer]) -> Probed<Buffer> {
        self.execute_with(executable, inputs, &mut self.options())
    }

    pub fn options(&self) -> PJRT_ExecuteOptions {
        let mut options = PJRT_ExecuteOptions::new();
        if !self.api.as_newer_caller {
            self.api.fit("PJRT_ExecuteOptions", &mut options);
        }
        options
    }

    pub fn execute_with(
        &self,
        executable: Loaded,
        inputs: &[Buffer],
        options: *mut PJRT_ExecuteOptions,
    ) -> Probed<Buffer> {
        let (mut output, mut finished) = (null_mut(), null_mut());
        let (argument_lists, output_lists) = ([inputs.as_ptr()], [&raw mut output]);
        let args = call!(
            self.api,
            PJRT_LoadedExecutable_Execute_Args {
                executable,
                options,
                argument_lists: argument_lists.as_ptr(),
                num_devices: 1,
                num_args: inputs.len(),
                output_lists: output_lists.as_ptr(),
                device_complete_events: &raw mut finished,
            }
        )?;
        self.wait(api::handle(&args, finished)?)?;
        api::handle(&args, output)
    }

    /// Checks the result of [`PROGRAM`] on [`INPUT`].
    pub fn expect_output(&self, output: Buffer) -> Probed {
        expect_eq!(self.floats(output, &[0], 4)?, OUTPUT, "the negation of {INPUT:?}");
        Ok(())
    }

    /// [`expect_output`](Self::expect_output) for a probe of something else. A result that is wrong in a plain run too is not its fault.
    pub fn expect_usual_output(&self, output: Buffer) -> Probed {
        let plain = Self { api: Api::new(self.api.table), facts: self.facts.clone(), ..*self };
        match self.expect_output(output) {
            Err(Stop::Fail(_)) if matches!(plain.run(plain.compile(PROGRAM)?), Err(Stop::Fail(_))) => Ok(()),
            checked => checked,
        }
    }

    /// Runs [`PROGRAM`], and checks that it [goes as usual](Self::expect_usual_output).
    pub fn run_as_usual(&self, executable: Loaded) -> Probed {
        self.expect_usual_output(self.execute(executable, &[self.input()?])?)
    }

    /// Runs [`PROGRAM`], and checks its result.
    pub fn run(&self, executable: Loaded) -> Probed {
        self.expect_output(self.execute(executable, &[self.input()?])?)
    }
}

/// In memory, `beyond` follows the text, and then a NUL: some plugins take the text for a C string.
pub fn program(text: &str, beyond: &str) -> PJRT_Program {
    const FORMAT: &str = "mlir";
    let mut program = PJRT_Program::new();
    (program.code, program.code_size) = (format!("{text}{beyond}\0").leak().as_mut_ptr().cast(), text.len());
    (program.format, program.format_size) = (FORMAT.as_ptr().cast(), FORMAT.len());
    program
}

/// A layout without tiles. It points into `minor_to_major`.
pub fn layout(minor_to_major: &[i64]) -> PJRT_Buffer_MemoryLayout {
    let mut tiled = PJRT_Buffer_MemoryLayout_Tiled::new();
    (tiled.minor_to_major, tiled.minor_to_major_size) = (minor_to_major.as_ptr(), minor_to_major.len());
    let mut layout = PJRT_Buffer_MemoryLayout::new();
    layout.type_ = PJRT_Buffer_MemoryLayout_Type::PJRT_Buffer_MemoryLayout_Type_Tiled;
    layout.__bindgen_anon_1.tiled = tiled;
    layout
}
