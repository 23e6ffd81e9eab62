//! Custom calls that start a kernel, and those that run on the host.

use pjrt::ffi::{self, Call};
use pjrt::{Client, ErrorKind, Result, RunOptions};

use super::driver::Scale;
use super::{DOUBLED, doubler, filled, floats, on_gpu};
use crate::support::{assert_contains, assert_error};

const ON_HOST: &str = r#", mhlo.frontend_attributes = {_xla_compute_type = "host"}"#;

fn call(client: &Client, name: &str, attributes: &str, options: &RunOptions) -> Result<Vec<f32>> {
    let text = format!(
        "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {{
           %y = stablehlo.custom_call @{name}(%x)
             {{api_version = 4 : i32, backend_config = {{factor = 3.0 : f32}}{attributes}}}
             : (tensor<4xf32>) -> tensor<4xf32>
           return %y : tensor<4xf32> }}"
    );
    client.compile(text)?.run_with([filled(client)], options)?[0].to_vec()
}

#[test]
fn a_handler_starts_a_kernel_with_an_attribute_and_the_runs_data() {
    on_gpu(|client| {
        let kernel = Scale::load();
        let launch = move |call: &Call| {
            assert_error(call.input::<f32>(0).map(drop), ErrorKind::InvalidArgument, &["is on a device"]);
            assert_eq!(call.device_ordinal()?, 0);
            let factor = call.attribute::<f32>("factor")? * call.data::<f32>().unwrap_or(&1.0);
            // SAFETY: the program gives it four floats, and takes four.
            unsafe { kernel.launch(call.input_pointer(0)?, call.output_pointer(0)?, factor, call.stream()?) };
            Ok(())
        };
        // SAFETY: the kernel writes all of the result.
        unsafe { client.register_device_handler("scale", launch) }.unwrap();
        assert_eq!(call(client, "scale", "", &RunOptions::new()).unwrap(), [3.0, 6.0, 9.0, 12.0]);
        let options = RunOptions::new().data(10.0_f32);
        assert_eq!(call(client, "scale", "", &options).unwrap(), [30.0, 60.0, 90.0, 120.0]);
        // SAFETY: it never succeeds.
        let again = unsafe { client.register_device_handler("scale", |_| Err("never".into())) };
        assert_error(again, ErrorKind::AlreadyExists, &["`scale`"]);
    });
}

#[test]
fn a_device_handler_that_fails_or_panics_fails_only_its_run() {
    on_gpu(|client| {
        // SAFETY: neither succeeds.
        unsafe {
            client.register_device_handler("fails", |_| Err("no kernel".into())).unwrap();
            client.register_device_handler("panics", |_| panic!("no kernel")).unwrap();
        }
        for name in ["fails", "panics"] {
            assert_contains(call(client, name, "", &RunOptions::new()).unwrap_err(), &[name, "no kernel"]);
            assert_eq!(floats(&doubler(client).run([filled(client)]).unwrap()[0]), DOUBLED);
        }
    });
}

fn scale(x: &[f32], y: &mut [f32], call: &Call) -> ffi::Result {
    let factor: f32 = call.attribute("factor")?;
    y.iter_mut().zip(x).for_each(|(y, x)| *y = factor * x);
    Ok(())
}

#[test]
fn a_host_handler_is_never_given_the_devices_memory() {
    on_gpu(|client| {
        client.plugin().register_handler("scale", scale).unwrap();
        assert_contains(call(client, "scale", "", &RunOptions::new()).unwrap_err(), &["scale"]);
    });
}

#[test]
fn a_host_handler_runs_in_a_computation_on_the_host() {
    on_gpu(|client| {
        client.plugin().register_handler("scale", scale).unwrap();
        assert_eq!(call(client, "scale", ON_HOST, &RunOptions::new()).unwrap(), [3.0, 6.0, 9.0, 12.0]);
    });
}

#[test]
fn a_host_handler_that_fails_fails_only_its_run() {
    on_gpu(|client| {
        client.plugin().register_handler("fails", |_: &Call| Err("no result".into())).unwrap();
        assert_contains(call(client, "fails", ON_HOST, &RunOptions::new()).unwrap_err(), &["no result"]);
        assert_eq!(floats(&doubler(client).run([filled(client)]).unwrap()[0]), DOUBLED);
    });
}
