//! Registering handlers, and compiling calls of them.

use pjrt::{ErrorKind, Plugin};

use super::in_child_for_each_libtpu;
use crate::ffi::registration::filling;
use crate::ffi::{F32_BY_4, calling};
use crate::support::{assert_error, in_child};

/// Its XLA FFI is newer than our header, and the CPU plugin's is older.
#[test]
fn only_the_newest_libtpu_takes_handlers() {
    in_child_for_each_libtpu(|name| {
        let outcome = Plugin::load(name).unwrap().register_handler("on_the_host", filling(1.0));
        match name {
            "tpu@0.0.55" => outcome.unwrap(),
            _ => drop(assert_error(outcome, ErrorKind::Unsupported, &["no FFI extension"])),
        }
    });
}

#[test]
fn libtpu_compiles_a_call_that_is_computed_on_the_host() {
    in_child(&["tpu@0.0.55"], || {
        let plugin = Plugin::load("tpu@0.0.55").unwrap();
        let compile = |attributes| {
            let text = calling("offloaded", &[F32_BY_4], &[F32_BY_4], attributes);
            plugin.topology("v5e:2x2")?.compile(text, &pjrt::CompileOptions::new())
        };
        let on_host = r#"backend_config = {}, mhlo.frontend_attributes = {_xla_compute_type = "host"}"#;
        assert_error(compile(on_host), ErrorKind::Plugin, &["offloaded", "register_handler"]);
        plugin.register_handler("offloaded", filling(1.0)).unwrap();
        compile(on_host).unwrap();
        assert_error(compile(""), ErrorKind::InvalidArgument, &["Custom emitter for offloaded not found"]);
    });
}
