//! Results are JAX's by default, and no setting is ignored in silence.

use pjrt::{CompilationCache, ErrorKind, Plugin};

use super::*;
use crate::support::{assert_contains, assert_error, in_child, scratch};

pub const FAST: &str = "xla_cpu_enable_fast_min_max";
pub const TIMEOUT: &str = "xla_cpu_collective_call_terminate_timeout_seconds";

/// Runs `body` in a child for each value of `XLA_FLAGS`, and gives it that value's index.
pub fn for_each_flags(all: &[&str], body: impl FnOnce(usize)) {
    if let Some(index) = Child::case() {
        return body(index.parse().unwrap());
    }
    install("cpu");
    for (index, flags) in all.iter().enumerate() {
        let mut child = Child::new(&index.to_string());
        child.0.env("XLA_FLAGS", flags);
        child.passes();
    }
}

/// Whether each output of `nan_max` has the NaN of its input, as in StableHLO's specification and in JAX.
pub fn keeps_nan(client: &Client, options: &CompileOptions) -> bool {
    let x = client.buffer(&[1.0, f32::NAN, -1.0], [3]).unwrap();
    let outputs = client.compile_with(case("nan_max"), options).unwrap().run([x]).unwrap();
    let printed: Vec<_> =
        outputs.iter().map(|output| format!("{:?}", output.to_vec::<f32>().unwrap())).collect();
    printed == ["[1.0, NaN, 0.0]", "[1.0, NaN, 0.0]", "[NaN]"]
}

#[test]
fn max_keeps_nan_unless_the_user_says_otherwise() {
    let folder = scratch();
    let file = folder.path().join("flags");
    std::fs::write(&file, format!("--xla_dump_max_hlo_modules=1\n--{FAST}=true\n")).unwrap();
    let (on, off, quoted) =
        (format!("--{FAST}"), format!("--{FAST}=false"), format!("--xla_dump_hlo_module_re='a --{FAST}'"));
    for_each_flags(&[&on, file.to_str().unwrap(), "", &off, &quoted], |index| {
        let (client, new) = (Client::cpu().unwrap(), CompileOptions::new);
        let cache = CompilationCache::open(folder.path()).unwrap();
        for _compiled_then_cached in 0..2 {
            assert_eq!(keeps_nan(&client, &new().cache(&cache)), index >= 2);
            assert!(!keeps_nan(&client, &new().xla_flag(FAST, true).cache(&cache)));
            assert!(keeps_nan(&client, &new().xla_flag(FAST, false).cache(&cache)));
        }
        // Debug options, which are field 3 of field 3, with the flag as their field 140. Without their
        // field 323, the number of parts to compile in, the plugin refuses them.
        for (serialized, keeps) in
            [(&b"\x1a\x08\x1a\x06\xe0\x08\x01\x98\x14\x01"[..], false), (b"\x1a\x02\x20\x01", index >= 2)]
        {
            assert_eq!(keeps_nan(&client, &CompileOptions::from_serialized(serialized).unwrap()), keeps);
        }
    });
}

/// The values are JAX 0.10.2's, of `minimum`, `clip`, `min` and a `reduce_window` with `max`.
#[test]
fn min_clamp_and_pooling_keep_nan() {
    in_child(&["cpu"], || {
        let text = r#"func.func @main(%x: tensor<4xf64>) -> (tensor<4xf64>, tensor<4xf64>, tensor<f64>, tensor<2xf64>) {
          %zero = stablehlo.constant dense<0.0> : tensor<4xf64>
          %one = stablehlo.constant dense<1.0> : tensor<4xf64>
          %high = stablehlo.constant dense<0x7FF0000000000000> : tensor<f64>
          %low = stablehlo.negate %high : tensor<f64>
          %a = stablehlo.minimum %zero, %x : tensor<4xf64>
          %b = stablehlo.clamp %zero, %x, %one : tensor<4xf64>
          %c = stablehlo.reduce(%x init: %high) applies stablehlo.minimum across dimensions = [0] : (tensor<4xf64>, tensor<f64>) -> tensor<f64>
          %d = "stablehlo.reduce_window"(%x, %low) ({
          ^bb0(%p: tensor<f64>, %q: tensor<f64>):
            %m = stablehlo.maximum %p, %q : tensor<f64>
            stablehlo.return %m : tensor<f64>
          }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 2>} : (tensor<4xf64>, tensor<f64>) -> tensor<2xf64>
          return %a, %b, %c, %d : tensor<4xf64>, tensor<4xf64>, tensor<f64>, tensor<2xf64> }"#;
        let client = Client::cpu().unwrap();
        let outputs = client
            .compile(text)
            .unwrap()
            .run([client.buffer(&[f64::NAN, 2.0, -1.0, 0.5], [4]).unwrap()])
            .unwrap();
        let printed: Vec<_> =
            outputs.iter().map(|output| format!("{:?}", output.to_vec::<f64>().unwrap())).collect();
        assert_eq!(printed, ["[NaN, 0.0, -1.0, 0.0]", "[NaN, 1.0, 0.0, 0.5]", "[NaN]", "[NaN, 0.5]"]);
    });
}

#[test]
fn the_device_count_comes_from_xla_flags_unless_it_is_an_option() {
    let flag = |count| {
        format!("--xla_force_host_platform_device_count=2 --xla_force_host_platform_device_count={count}")
    };
    for_each_flags(&[&flag("8"), &flag("'1'"), &flag("0"), &flag("many")], |index| {
        let count = |client: Result<Client>| client.map(|client| client.devices().len());
        match index {
            0 | 1 => assert_eq!(count(Client::cpu()).unwrap(), [8, 1][index]),
            2 => drop(assert_error(
                Client::cpu(),
                ErrorKind::InvalidArgument,
                &["XLA_FLAGS sets", "from 1 to 2048"],
            )),
            _ => {
                return drop(assert_error(
                    Client::cpu(),
                    ErrorKind::InvalidArgument,
                    &["\"many\"", "Give it a number"],
                ));
            }
        }
        assert_eq!(
            count(Plugin::load("cpu").unwrap().client().option("cpu_device_count", 3).build()).unwrap(),
            3
        );
    });
}

#[test]
fn a_setting_in_the_wrong_place_gets_a_warning() {
    for_each_flags(&[&format!("--{TIMEOUT}=100")], |_| {
        let warnings = warnings();
        let one_warning =
            |words: &[&str]| assert_contains(<[String; 1]>::try_from(warnings()).unwrap()[0].clone(), words);
        let client = Plugin::load("cpu").unwrap().client().option("cpu_device_count", 4).build().unwrap();
        client.compile_with(case("all_reduce"), &CompileOptions::new().xla_flag(FAST, true)).unwrap();
        assert_eq!(warnings(), [""; 0]);
        for flag in [TIMEOUT, "xla_force_host_platform_device_count"] {
            client.compile_with(case("all_reduce"), &CompileOptions::new().xla_flag(flag, 5)).unwrap();
            one_warning(&[flag, "Set it in XLA_FLAGS"]);
            client.plugin().client().option(flag, 5).build().unwrap();
            one_warning(&[flag, "belongs in XLA_FLAGS"]);
        }
        // SAFETY: no other thread of this child reads the environment.
        unsafe { std::env::set_var("XLA_FLAGS", format!("--{TIMEOUT}=100 --{FAST}=true")) };
        assert!(keeps_nan(&client, &CompileOptions::new()) && keeps_nan(&client, &CompileOptions::new()));
        one_warning(&[FAST, "has no effect"]);
    });
}

#[test]
fn a_path_or_too_few_devices_is_explained() {
    let client = crate::support::cpu().client().option("cpu_device_count", 2).build().unwrap();
    assert_error(client.compile("model.mlir\n"), ErrorKind::Plugin, &["give the file's contents"]);
    assert_error(client.compile("func.func main"), ErrorKind::Plugin, &["-:LINE:COLUMN"]);
    let export = crate::jax::export("sharded");
    assert_error(pjrt_jax::Model::new(&client, &export), ErrorKind::InvalidArgument, &["needs 4 devices"]);
}
