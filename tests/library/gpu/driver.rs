//! The few calls of NVIDIA's driver with which a test plays another library.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

/// `y[i] = factor * x[i]`, with a thread for each element.
const SCALE: &std::ffi::CStr = c".version 7.0\n.target sm_50\n.address_size 64
.visible .entry scale(.param .u64 x, .param .u64 y, .param .f32 factor) {
  .reg .u32 index; .reg .u64 from, to; .reg .f32 value, by;
  mov.u32 index, %tid.x;
  ld.param.u64 from, [x]; ld.param.u64 to, [y]; ld.param.f32 by, [factor];
  mad.wide.u32 from, index, 4, from; mad.wide.u32 to, index, 4, to;
  ld.f32 value, [from]; mul.f32 value, value, by; st.f32 [to], value;
  ret;
}";

// SAFETY: it is the system's driver, which the plugin has loaded already.
static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

/// Calls a function that must succeed. The types must be those of cuda.h.
macro_rules! cu {
    ($name:ident($($value:expr => $type:ty),*)) => {{
        let function = DRIVER.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name)).unwrap();
        assert_eq!(function($($value),*), 0, stringify!($name));
    }};
}

/// Makes the context that the plugin uses for the first GPU this thread's.
fn enter() {
    let mut context = null_mut();
    // SAFETY: the plugin has started the driver, and `context` is a live pointer.
    unsafe {
        cu!(cuDevicePrimaryCtxRetain(&raw mut context => *mut *mut c_void, 0 => i32));
        cu!(cuCtxSetCurrent(context => *mut c_void));
    }
}

/// Memory on the first GPU.
pub struct DeviceArray(usize);

impl DeviceArray {
    pub fn new(values: &[f32]) -> Self {
        enter();
        let (mut start, bytes) = (0, size_of_val(values));
        // SAFETY: both sides have that many bytes.
        unsafe {
            cu!(cuMemAlloc_v2(&raw mut start => *mut usize, bytes => usize));
            cu!(cuMemcpyHtoD_v2(start => usize, values.as_ptr() => *const f32, bytes => usize));
            cu!(cuCtxSynchronize());
        }
        Self(start)
    }

    pub fn start(&self) -> *mut c_void {
        std::ptr::without_provenance_mut(self.0)
    }
}

impl Drop for DeviceArray {
    fn drop(&mut self) {
        enter();
        // SAFETY: the allocation is ours.
        unsafe { cu!(cuMemFree_v2(self.0 => usize)) }
    }
}

/// Reads four floats, in order with the work on `stream` and nothing else. The driver checks `start`.
pub fn read(start: *const c_void, stream: isize) -> [f32; 4] {
    enter();
    let mut values = [0.0; 4];
    // SAFETY: `values` has 16 bytes, and outlives the wait.
    unsafe {
        cu!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr() => *mut f32, start => *const c_void, 16 => usize, stream => isize));
        cu!(cuStreamSynchronize(stream => isize));
    }
    values
}

/// A stream that waits for no other.
pub fn new_stream() -> isize {
    enter();
    let mut stream = 0;
    // SAFETY: `stream` is a live integer.
    unsafe { cu!(cuStreamCreate(&raw mut stream => *mut isize, 1 => u32)) };
    stream
}

/// The kernel in [`SCALE`].
#[derive(Clone, Copy)]
pub struct Scale(usize);

impl Scale {
    pub fn load() -> Self {
        enter();
        let (mut module, mut function) = (0, 0);
        // SAFETY: the texts are C strings, and the results are live integers.
        unsafe {
            cu!(cuModuleLoadData(&raw mut module => *mut usize, SCALE.as_ptr() => *const c_char));
            cu!(cuModuleGetFunction(&raw mut function => *mut usize, module => usize, c"scale".as_ptr() => *const c_char));
        }
        Self(function)
    }

    /// # Safety
    ///
    /// `x` and `y` must be four floats on the GPU, until the stream has run it.
    pub unsafe fn launch(self, x: *const c_void, y: *mut c_void, factor: f32, stream: isize) {
        let parameters: [*const c_void; 3] =
            [(&raw const x).cast(), (&raw const y).cast(), (&raw const factor).cast()];
        // SAFETY: these are the kernel's parameters, and the caller vouches for the arrays.
        unsafe {
            cu!(cuLaunchKernel(
                self.0 => usize, 1 => u32, 1 => u32, 1 => u32, 4 => u32, 1 => u32, 1 => u32, 0 => u32,
                stream => isize, parameters.as_ptr() => *const *const c_void, null_mut() => *mut c_void
            ))
        }
    }
}
