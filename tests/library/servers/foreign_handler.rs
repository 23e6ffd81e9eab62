//! Another library's XLA FFI handler, written in C++ with XLA's own headers.

use pjrt::ErrorKind;

use super::harness::installed;
use crate::support::{assert_error, c_library, cpu, scratch};

const SOURCE: &str = r#"
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;

static ffi::Error Scale(float factor, ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  if (factor == 0) return ffi::Error::InvalidArgument("the factor is zero");
  for (size_t i = 0; i < x.element_count(); i++) y->typed_data()[i] = factor * x.typed_data()[i];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    scale, Scale, ffi::Ffi::Bind().Attr<float>("factor").Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());
"#;

/// Builds the handler with the headers of the jaxlib in this folder, and registers it.
fn register(client: &pjrt::Client, name: &str, packages: &str) -> pjrt::Result<()> {
    let folder = scratch();
    let include = installed(&format!("{packages}/jaxlib/include"));
    std::fs::write(folder.path().join("scale.cc"), SOURCE).unwrap();
    let flags = ["scale.cc", "-w", "-lstdc++", "-I", include.to_str().unwrap()];
    // SAFETY: the library is the one above, and is never closed.
    unsafe {
        let library = libloading::Library::new(c_library(folder.path(), "scale.so", "", &flags)).unwrap();
        client.register_foreign_handler(name, *Box::leak(Box::new(library)).get("scale").unwrap())
    }
}

#[test]
fn a_foreign_handler_runs_and_fails_as_one_of_ours_does() {
    let client = cpu().client().build().unwrap();
    register(&client, "foreign", "jaxlib-0.9.0").unwrap();
    assert_error(register(&client, "foreign", "jaxlib-0.9.0"), ErrorKind::AlreadyExists, &["foreign"]);
    let scale = |factor: f32| {
        let program = format!(
            r#"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
              %y = stablehlo.custom_call @foreign(%x) {{api_version = 4 : i32, backend_config = {{factor = {factor:?} : f32}}}}
                : (tensor<2xf32>) -> tensor<2xf32>
              return %y : tensor<2xf32> }}"#
        );
        client.compile(program)?.run([client.buffer(&[1.0_f32, 2.0], [2])?])?[0].to_vec::<f32>()
    };
    assert_eq!(scale(3.0).unwrap(), [3.0, 6.0]);
    assert_error(scale(0.0), ErrorKind::Plugin, &["`foreign` failed", "the factor is zero"]);
}

#[test]
fn one_with_newer_headers_than_the_plugin_is_refused() {
    let client = cpu().client().build().unwrap();
    assert_error(
        register(&client, "too_new", "jax-0.12.2/lib/python3.12/site-packages"),
        ErrorKind::Incompatible,
        &["the plugin's headers"],
    );
}
