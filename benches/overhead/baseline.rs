//! The obvious C program, written straight on `pjrt_sys`: argument structs filled once and reused,
//! copying uploads, `ToHostBuffer`, a completion event for each run, and no checks.

use std::path::Path;
use std::ptr::null_mut;

use pjrt_sys::*;

#[derive(Clone, Copy)]
pub struct Api(&'static PJRT_Api);

// SAFETY: the table never changes, and its functions may be called from any thread.
unsafe impl Sync for Api {}

impl Api {
    /// The safe API must have initialised the plugin already.
    pub fn of(library: &Path) -> Self {
        let mut table = PJRT_Api::new();
        // SAFETY: it is a real plugin, and only as much of its table is copied as both have.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(library).unwrap()));
            let theirs = library.get::<unsafe extern "C" fn() -> *const usize>("GetPjrtApi").unwrap()();
            (&raw mut table).cast::<u8>().copy_from(theirs.cast(), theirs.read().min(PJRT_Api_STRUCT_SIZE));
        }
        Self(Box::leak(Box::new(table)))
    }

    #[inline(always)]
    fn call<F: Function<Table = PJRT_Api, Output = *mut PJRT_Error>>(self, args: &mut F) {
        // SAFETY: this file passes only live handles and memory of the right size, to slots that
        // every plugin has.
        assert!(unsafe { F::slot(self.0).unwrap_unchecked()(args) }.is_null(), "{} failed", F::NAME);
    }

    pub fn create_and_destroy_client(self) -> impl FnMut(bool) {
        let (mut create, mut destroy) = (PJRT_Client_Create_Args::new(), PJRT_Client_Destroy_Args::new());
        move |check| {
            self.call(&mut create);
            assert!(!check || self.devices(create.client).len() == 4);
            destroy.client = create.client;
            self.call(&mut destroy);
        }
    }

    fn devices(self, client: *mut PJRT_Client) -> Vec<*mut PJRT_Device> {
        let mut list = PJRT_Client_AddressableDevices_Args::new();
        list.client = client;
        self.call(&mut list);
        // SAFETY: the client owns the list.
        unsafe { std::slice::from_raw_parts(list.addressable_devices, list.num_addressable_devices) }.to_vec()
    }
}

/// It lasts as long as the benchmark.
pub struct Client {
    pub api: Api,
    handle: *mut PJRT_Client,
    devices: Vec<*mut PJRT_Device>,
}

// SAFETY: PJRT's objects may be used from any thread.
unsafe impl Sync for Client {}

/// With the device of each replica.
pub struct Executable(*mut PJRT_LoadedExecutable, Vec<*mut PJRT_Device>);

// SAFETY: as for `Client`.
unsafe impl Sync for Executable {}

impl Client {
    pub fn new(api: Api) -> Self {
        let mut create = PJRT_Client_Create_Args::new();
        api.call(&mut create);
        Self { api, handle: create.client, devices: api.devices(create.client) }
    }

    pub fn sharing(api: Api, client: &pjrt::Client) -> Self {
        let handle = Box::leak(Box::new(client.clone())).as_raw();
        Self { api, handle, devices: api.devices(handle) }
    }

    pub fn compile(&self, text: &str, replicas: u8) -> Executable {
        // The numbers of replicas and partitions: the smallest options that the plugin takes.
        let options = [0x1a, 0x04, 0x20, replicas, 0x28, 0x01];
        let text = std::ffi::CString::new(text).unwrap();
        let (mut program, mut compile) = (PJRT_Program::new(), PJRT_Client_Compile_Args::new());
        (program.code, program.code_size) = (text.as_ptr().cast_mut(), text.count_bytes());
        (program.format, program.format_size) = (c"mlir".as_ptr(), 4);
        (compile.client, compile.program) = (self.handle, &raw const program);
        (compile.compile_options, compile.compile_options_size) = (options.as_ptr().cast(), options.len());
        self.api.call(&mut compile);
        Executable(compile.executable, self.devices[..replicas.into()].to_vec())
    }

    /// The structs of one thread.
    pub fn calls(&self) -> Calls {
        let mut calls = Calls {
            api: self.api,
            upload: Default::default(),
            download: Default::default(),
            wait: Default::default(),
            destroy_event: Default::default(),
            destroy: Default::default(),
        };
        (calls.upload.client, calls.upload.device) = (self.handle, self.devices[0]);
        calls.upload.type_ = PJRT_Buffer_Type::PJRT_Buffer_Type_F32;
        calls.upload.host_buffer_semantics =
            PJRT_HostBufferSemantics::PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
        calls
    }
}

pub struct Calls {
    api: Api,
    upload: PJRT_Client_BufferFromHostBuffer_Args,
    download: PJRT_Buffer_ToHostBuffer_Args,
    wait: PJRT_Event_Await_Args,
    destroy_event: PJRT_Event_Destroy_Args,
    destroy: PJRT_Buffer_Destroy_Args,
}

impl Calls {
    #[inline]
    fn finish(&mut self, event: *mut PJRT_Event) {
        (self.wait.event, self.destroy_event.event) = (event, event);
        self.api.call(&mut self.wait);
        self.api.call(&mut self.destroy_event);
    }

    #[inline]
    fn destroy(&mut self, buffer: *mut PJRT_Buffer) {
        self.destroy.buffer = buffer;
        self.api.call(&mut self.destroy);
    }

    #[inline]
    fn upload<T>(&mut self, data: &[T], dims: &[i64]) -> *mut PJRT_Buffer {
        (self.upload.data, self.upload.dims, self.upload.num_dims) =
            (data.as_ptr().cast(), dims.as_ptr(), dims.len());
        self.api.call(&mut self.upload);
        // The data was only lent for the call, so there is nothing to wait for.
        self.destroy_event.event = self.upload.done_with_host_buffer;
        self.api.call(&mut self.destroy_event);
        self.upload.buffer
    }

    /// Returns an upload of `u8` or `f32` that the plugin reorders itself. The strides count bytes, and stay inside `data`.
    pub fn strided<'a>(
        mut self,
        data: &'a [u8],
        is_u8: bool,
        dims: &[usize],
        strides: Vec<i64>,
    ) -> impl FnMut() + use<'a> {
        let dims: Vec<i64> = dims.iter().map(|dim| *dim as i64).collect();
        if is_u8 {
            self.upload.type_ = PJRT_Buffer_Type::PJRT_Buffer_Type_U8;
        }
        move || {
            (self.upload.byte_strides, self.upload.num_byte_strides) = (strides.as_ptr(), strides.len());
            let buffer = self.upload(data, &dims);
            self.destroy(buffer);
        }
    }

    /// Replaces the contents of `target`, which must have room for `length` elements.
    #[inline]
    fn download(&mut self, buffer: *mut PJRT_Buffer, target: &mut Vec<f32>, length: usize) {
        assert!(target.capacity() >= length);
        (self.download.src, self.download.dst, self.download.dst_size) =
            (buffer, target.as_mut_ptr().cast(), length * 4);
        self.api.call(&mut self.download);
        self.finish(self.download.event);
        // SAFETY: the plugin has written that many.
        unsafe { target.set_len(length) };
    }

    #[inline]
    pub fn round_trip(&mut self, data: &[f32], target: &mut Vec<f32>) {
        let buffer = self.upload(data, &[data.len() as i64]);
        self.download(buffer, target, data.len());
        self.destroy(buffer);
    }

    /// Runs on the same scalars on each device, waits, and destroys the outputs. A check compares
    /// each device's with `expected`.
    pub fn runner(
        mut self,
        Executable(executable, devices): &Executable,
        inputs: &[f32],
        expected: Vec<f32>,
    ) -> impl FnMut(bool) + use<> {
        let upload = |device: &*mut PJRT_Device| {
            self.upload.device = *device;
            inputs.iter().map(|input| self.upload(&[*input], &[])).collect::<Vec<_>>().leak().as_ptr()
        };
        let input_lists = devices.iter().map(upload).collect::<Vec<_>>().leak();
        let room = |_| vec![null_mut(); expected.len()].leak().as_mut_ptr();
        let output_lists = &*devices.iter().map(room).collect::<Vec<_>>().leak();
        let mut execute = PJRT_LoadedExecutable_Execute_Args::new();
        (execute.executable, execute.options) = (*executable, Box::into_raw(Box::default()));
        (execute.argument_lists, execute.output_lists) = (input_lists.as_ptr(), output_lists.as_ptr());
        (execute.num_devices, execute.num_args) = (devices.len(), inputs.len());
        execute.device_complete_events = vec![null_mut(); devices.len()].leak().as_mut_ptr();
        move |check| {
            self.api.call(&mut execute);
            for device in 0..output_lists.len() {
                // SAFETY: the plugin has just filled the list, which is never freed.
                self.finish(unsafe { *execute.device_complete_events.add(device) });
            }
            for list in output_lists {
                // SAFETY: as for the events.
                let outputs = unsafe { std::slice::from_raw_parts(*list, expected.len()) };
                for (output, expected) in outputs.iter().zip(&expected) {
                    if check {
                        let mut value = Vec::with_capacity(1);
                        self.download(*output, &mut value, 1);
                        assert_eq!(value, [*expected]);
                    }
                    self.destroy(*output);
                }
            }
        }
    }
}
