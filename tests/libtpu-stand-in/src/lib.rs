//! A stand-in for libtpu: the fake plugin in its [`libtpu`](pjrt_fake_plugin::libtpu) mode.
//!
//! It is a file of its own for the two things that `faults.txt` cannot switch on: a symbol and a constructor.

/// The library recognises libtpu by this name, and never calls it.
#[unsafe(no_mangle)]
pub extern "C" fn GetLibtpuSdkApi() {}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = pjrt_fake_plugin::libtpu::construct;
