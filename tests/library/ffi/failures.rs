//! Handlers that fail, or do what would deadlock the plugin.

use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use pjrt::ffi::{self, Call, InPlace};
use pjrt::{Code, CompileOptions, ErrorKind, RunOptions};

use super::*;
use crate::support::{assert_contains, assert_error, eventually, in_child};

/// The device on which `flaky` fails. With `ALL` it fails everywhere.
static FAILS_ON: AtomicI32 = AtomicI32::new(NONE);
const NONE: i32 = -1;
const ALL: i32 = -2;

const CALL: &str = "stablehlo.custom_call @flaky(%x) {api_version = 4 : i32, backend_config = {}} \
    : (tensor<4xf32>) -> tensor<4xf32>";
const TOTAL: &str = r#""stablehlo.all_reduce"(%y) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) {replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>} : (tensor<4xf32>) -> tensor<4xf32>"#;
/// Enough arithmetic that the plugin runs the program on a thread of its own.
const HEAVY: &str =
    "%wide = stablehlo.broadcast_in_dim %y, dims = [0] : (tensor<4xf32>) -> tensor<4x4096xf32>
    %z = stablehlo.dot_general %wide, %wide, batching_dims = [0] x [0], contracting_dims = [1] x [1]
      : (tensor<4x4096xf32>, tensor<4x4096xf32>) -> tensor<4xf32>";
const LIGHT: &str = "%z = stablehlo.add %y, %y : tensor<4xf32>";

fn flaky(_: InPlace<f32>, call: &Call) -> ffi::Result {
    if [ALL, call.device_ordinal()?].contains(&FAILS_ON.load(SeqCst)) {
        Err("out of luck".into())
    } else {
        Ok(())
    }
}

/// `body` makes `%z` from `%x`.
fn compile(client: &Client, replicas: usize, body: &str) -> Executable {
    let text = format!("func.func @main(%x: {F32_BY_4}) -> {F32_BY_4} {{\n{body}\nreturn %z : {F32_BY_4} }}");
    client.compile_with(text, &CompileOptions::new().replicas(replicas)).unwrap()
}

fn ones(program: &Executable) -> Vec<[Buffer; 1]> {
    program
        .devices()
        .iter()
        .map(|device| [program.client().upload([4]).to(device).copy(&[1.0_f32; 4]).unwrap()])
        .collect()
}

#[track_caller]
fn assert_unlucky<T: std::fmt::Debug>(result: Result<T>) {
    assert_error(result, ErrorKind::Plugin, &["the custom call `flaky` failed: out of luck"]);
}

#[test]
fn an_error_or_a_panic_of_any_kind_fails_the_run() {
    #[derive(Debug)]
    struct Unprintable;
    impl std::error::Error for Unprintable {}
    impl std::fmt::Display for Unprintable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("not to be printed")
        }
    }
    let (client, plugin) = (client(), cpu());
    plugin.register_handler("parses", |_: &Call| Ok("x".parse::<i32>().map(drop)?)).unwrap();
    plugin.register_handler("has_nul", |_: &Call| Err("one\0two".into())).unwrap();
    plugin.register_handler("panics", |x: InPlace<f32>| panic!("got {}", x[3])).unwrap();
    plugin.register_handler("unprintable", |_: &Call| Err(Unprintable.into())).unwrap();
    plugin.register_handler("streams", |call: &Call| Ok(call.stream().map(drop)?)).unwrap();
    for (name, code, words) in [
        ("parses", Code::UNKNOWN, "`parses` failed: invalid digit"),
        ("has_nul", Code::UNKNOWN, r"one\0two"),
        ("panics", Code::INTERNAL, "the custom call `panics` panicked: got 4"),
        ("unprintable", Code::INTERNAL, "panicked: not to be printed"),
        ("streams", Code::UNKNOWN, "XLA_FFI_Stream_Get failed"),
    ] {
        assert_eq!(
            assert_error(run_unary(&client, name, ""), ErrorKind::Plugin, &[words]).code(),
            Some(code)
        );
    }
}

#[test]
fn a_failure_reaches_waits_downloads_and_dependent_runs() {
    in_child(&[], || {
        let client = client();
        client.plugin().register_handler("flaky", flaky).unwrap();
        for (replicas, rest) in [(1, LIGHT), (1, HEAVY), (4, LIGHT), (4, HEAVY)] {
            let program = compile(&client, replicas, &format!("%y = {CALL}\n{rest}"));
            let dependent = compile(&client, replicas, "%z = stablehlo.negate %x : tensor<4xf32>");
            FAILS_ON.store(replicas as i32 - 1, SeqCst);
            // The plugin may run a light program inside the call that starts it.
            match program.run_all(ones(&program)) {
                Err(error) if rest == LIGHT => assert_unlucky(Err::<(), _>(error)),
                all => {
                    let all = all.unwrap();
                    let (failed, others) = all.split_last().unwrap();
                    others.iter().for_each(|run| run.wait().unwrap());
                    assert_unlucky(failed.wait());
                    assert_unlucky(failed.try_wait().unwrap());
                    assert_unlucky(failed.ready().unwrap().wait());
                    assert_unlucky(failed[0].to_vec::<f32>());
                    assert_unlucky(failed[0].download::<f32>().and_then(|download| download.wait()));
                    assert_unlucky(
                        dependent.run_all(&all).and_then(|all| all.iter().try_for_each(Outputs::wait)),
                    );
                }
            }
            FAILS_ON.store(NONE, SeqCst);
            program.run_all(ones(&program)).unwrap().iter().for_each(|run| run.wait().unwrap());
        }
    });
}

#[test]
fn a_failure_on_one_device_does_not_strand_the_others_at_a_collective() {
    in_child(&[], || {
        static LATER_CALLS: AtomicUsize = AtomicUsize::new(0);
        let client = client();
        client.plugin().register_handler("flaky", flaky).unwrap();
        let later = |_: InPlace<f32>| {
            LATER_CALLS.fetch_add(1, SeqCst);
            Ok(())
        };
        client.plugin().register_handler("later", later).unwrap();
        let body = format!("%y = {CALL}\n%t = {TOTAL}\n%z = {}", CALL.replace("flaky(%x)", "later(%t)"));
        let compiled = compile(&client, 4, &body);
        // SAFETY: the bytes have only just been saved.
        let loaded = unsafe { client.load_executable(&compiled.serialize().unwrap()) }.unwrap();
        for program in [&compiled, &loaded] {
            for fails_on in [0, 2, ALL] {
                FAILS_ON.store(fails_on, SeqCst);
                assert_unlucky(program.run_all(ones(program)));
                assert_unlucky(program.run_all_with(ones(program), &RunOptions::new().data(1)));
            }
            assert_eq!(LATER_CALLS.load(SeqCst), 0, "a handler saw what was computed from zeros");
        }
        FAILS_ON.store(NONE, SeqCst);
        assert_eq!(compiled.run_all(ones(&compiled)).unwrap()[3][0].to_vec::<f32>().unwrap(), [4.0; 4]);
        drop((compiled, loaded, client));
        eventually("everything is released", || pjrt::stats().live_handles() == 0);
    });
}

#[test]
fn a_loop_that_waits_for_a_failed_handler_ends() {
    in_child(&[], || {
        let client = client();
        client.plugin().register_handler("flaky", flaky).unwrap();
        let body = format!(
            "%z = stablehlo.while(%v = %x) : {F32_BY_4}
             cond {{
               %first = stablehlo.slice %v [0:1] : (tensor<4xf32>) -> tensor<1xf32>
               %value = stablehlo.reshape %first : (tensor<1xf32>) -> tensor<f32>
               %limit = stablehlo.constant dense<100.0> : tensor<f32>
               %more = stablehlo.compare LT, %value, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
               stablehlo.return %more : tensor<i1>
             }} do {{
               %y = {}
               %t = {TOTAL}
               stablehlo.return %t : {F32_BY_4}
             }}",
            CALL.replace("%x", "%v")
        );
        let program = compile(&client, 4, &body);
        FAILS_ON.store(1, SeqCst);
        assert_unlucky(program.run_all(ones(&program)));
        FAILS_ON.store(NONE, SeqCst);
        assert_eq!(program.run_all(ones(&program)).unwrap()[0][0].to_vec::<f32>().unwrap(), [256.0; 4]);
    });
}

#[test]
fn a_handler_cannot_block_on_the_plugin() {
    in_child(&[], || {
        let client = client();
        let (single, several) = (
            compile(&client, 1, &LIGHT.replace("%y", "%x")),
            compile(&client, 4, &LIGHT.replace("%y", "%x")),
        );
        let (earlier, own) = (single.run([one_to_four(&client)]).unwrap(), client.clone());
        earlier.wait().unwrap();
        let blocks = move |_: InPlace<f32>| {
            let x = one_to_four(&own);
            let refused = [
                earlier.wait(),
                x.wait(),
                x.to_vec::<f32>().map(drop),
                single.run([&x]).map(drop),
                single.run_with([&x], &RunOptions::new().data(1)).map(drop),
                several.run_all(ones(&several)).map(drop),
                own.plugin().register_handler("nested", || Ok(())),
            ];
            refused.into_iter().for_each(|result| drop(assert_error(result, ErrorKind::Busy, &["deadlock"])));
            earlier.try_wait().unwrap()?;
            drop(own.plugin().client().build()?);
            compile(&own, 1, &LIGHT.replace("%y", "%x"));
            Ok(x.wait()?)
        };
        client.plugin().register_handler("flaky", blocks).unwrap();
        for rest in [LIGHT, HEAVY] {
            let error =
                floats(compile(&client, 1, &format!("%y = {CALL}\n{rest}")).run([one_to_four(&client)]))
                    .unwrap_err();
            assert_eq!(error.code(), Some(Code::FAILED_PRECONDITION), "{error}");
            assert_contains(error, &["`flaky` failed: waiting here would block"]);
        }
    });
}

#[test]
fn a_run_outlives_everything_that_started_it() {
    in_child(&[], || {
        type Gate = std::sync::Mutex<std::sync::mpsc::Receiver<f32>>;
        let (client, (open, gate)) = (client(), std::sync::mpsc::channel());
        let waits = |mut x: InPlace<f32>, call: &Call| {
            x.fill(call.data::<Gate>()?.lock().unwrap().recv()?);
            Ok(())
        };
        client.plugin().register_handler("flaky", waits).unwrap();
        let program = compile(&client, 1, &format!("%y = {CALL}\n{HEAVY}"));
        let start = |options| program.run_with([one_to_four(&client)], &options).unwrap();
        let options = RunOptions::new().data(Gate::new(gate));
        let (kept, dropped) = (start(options.clone()), start(options));
        drop((dropped, program, client));
        let polls = || {
            crate::executable::overhead::allocated(|| kept.try_wait().into_iter().for_each(Result::unwrap))
        };
        assert_eq!((kept.try_wait().is_none(), polls()), (true, 0));
        (0..2).for_each(|_| open.send(2.0).unwrap());
        eventually("the run has ended", || kept.try_wait().map(Result::unwrap).is_some());
        assert_eq!(polls(), 0);
        assert_eq!(floats(Ok(kept)).unwrap(), [16384.0; 4]);
        eventually("the data is dropped", || open.send(0.0).is_err());
        eventually("everything is released", || pjrt::stats().live_handles() == 0);
    });
}
