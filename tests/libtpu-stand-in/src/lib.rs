//! A stand-in for libtpu: the fake plugin in its [`libtpu`](pjrt_fake_plugin::libtpu) mode.
//!
//! It is a file of its own for the two things that `faults.txt` cannot switch on: a symbol and a constructor.

/// The library recognises libtpu by this name, and never calls it.
#[unsafe(no_mangle)]
pub extern "C" fn GetLibtpuSdkApi() {}

#[used]
#[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static CONSTRUCTOR: extern "C" fn() = pjrt_fake_plugin::libtpu::construct;
