//! Runs that fail, at once or later.

use pjrt::{Code, CompileOptions};

use super::*;
use crate::support::{any_client, assert_contains, in_child};

/// Its second output is larger than the address space, so it takes no memory to fail.
const TOO_LARGE: &str =
    "func.func @main(%x: tensor<3xf32>) -> (tensor<3xf32>, tensor<3x281474976710656xf32>) {
  %y = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<3xf32>) -> tensor<3x281474976710656xf32>
  return %x, %y : tensor<3xf32>, tensor<3x281474976710656xf32>
}";

/// For each of four devices, a buffer whose computation fails.
fn failed_buffers(client: &Client) -> Vec<Buffer> {
    let executable = client.compile_with(TOO_LARGE, &CompileOptions::new().replicas(4)).unwrap();
    let outputs = executable.run_all(one_each(&executable, 0.0)).unwrap();
    outputs.into_iter().map(|outputs| outputs.into_vec().remove(0)).collect()
}

#[test]
fn a_failure_on_one_device_is_reported() {
    in_child(&[], || {
        let client = any_client();
        let x = client.buffer(&[1.0_f32; 3], [3]).unwrap();
        let error = client.compile(TOO_LARGE).unwrap().run([&x]).and_then(|run| run.wait()).unwrap_err();
        assert_contains(error, &["Out of memory"]);
        assert_eq!(floats(&x), [1.0; 3]);
        let unknown = DOUBLE.replace(
            "add %x, %x : tensor<3xf32>",
            "custom_call @nobody(%x) : (tensor<3xf32>) -> tensor<3xf32>",
        );
        assert_eq!(client.compile(unknown).unwrap_err().code(), Some(Code::NOT_FOUND));
    });
}

#[test]
fn a_failure_on_replicas_comes_by_every_way_of_waiting() {
    in_child(&[], || {
        let executable = client().compile_with(TOO_LARGE, &CompileOptions::new().replicas(4)).unwrap();
        for outputs in executable.run_all(one_each(&executable, 0.0)).unwrap() {
            // After the first, the event is one that is already ready.
            let ready = || outputs.ready()?.wait();
            for result in [outputs.wait(), ready(), outputs[0].wait(), outputs[0].to_bytes().map(drop)] {
                assert_contains(result.unwrap_err(), &["Out of memory"]);
            }
            outputs[1].to_bytes().unwrap_err();
        }
    });
}

#[test]
fn a_failure_passes_to_the_runs_that_depend_on_it() {
    in_child(&[], || {
        let client = client();
        let (double, failed) = (client.compile(DOUBLE).unwrap(), failed_buffers(&client).remove(0));
        let unaliased = client.compile(DOUBLE.replace(" {tf.aliasing_output = 0 : i32}", "")).unwrap();
        assert_contains(unaliased.run([&failed]).and_then(|run| run.wait()).unwrap_err(), &["Out of memory"]);
        assert_contains(double.run([&failed]).and_then(|run| run.wait()).unwrap_err(), &["Out of memory"]);
        assert_contains(double.run([failed]).and_then(|run| run.wait()).unwrap_err(), &["Out of memory"]);
    });
}

#[test]
fn a_failed_argument_of_one_replica_does_not_strand_the_others() {
    in_child(&[], || {
        let client = client();
        let total = client.compile(ALL_REDUCE).unwrap();
        let mut inputs = one_each(&total, 0.0);
        inputs[2] = [failed_buffers(&client).remove(2)];
        let result = total.run_all(&inputs).and_then(|all| all.iter().try_for_each(pjrt::Outputs::wait));
        assert_contains(result.unwrap_err(), &["Out of memory"]);
        assert_eq!(floats(&total.run_all(one_each(&total, 0.0)).unwrap()[0][0]), [6.0; 3]);
    });
}
