//! The real CUDA plugins, on a stand-in driver whose device memory is the host's. It starts no kernels.

use pjrt::{Args, Buffer, Client, Code, ElementType, ErrorKind, Options, RunOptions, Value};

use super::{VALUES, assert_failed, each_with, filled, floats, promised, unfilled};
use crate::servers::cuda::{cuda_home, driver_with_memory};
use crate::support::{Child, assert_contains, assert_error, eventually};

const PINNED_VERSIONS: &str = "0.10.2 0.12.1";

fn with_cuda(body: impl FnOnce(&Client)) {
    if let Some(plugin) = Child::case() {
        // SAFETY: it takes only a number. It turns a hang into a failure.
        unsafe { libc::alarm(120) };
        body(&pjrt::Plugin::load(&plugin).unwrap().client().option("preallocate", false).build().unwrap());
        return eventually("no handle is alive", || pjrt::stats().live_handles() == 0);
    }
    let versions = std::env::var("TEST_CUDA_VERSIONS").unwrap_or_else(|_| PINNED_VERSIONS.into());
    versions.split(' ').for_each(|version| start_child(&format!("cuda@{version}")));
}

fn start_child(plugin: &str) {
    println!("with {plugin}");
    let driver = driver_with_memory(plugin);
    let mut child = Child::new(plugin);
    child
        .0
        .env("PJRT_HOME", cuda_home())
        .env("LD_LIBRARY_PATH", driver.path())
        .env(crate::isolate::HOOKED, "1");
    child.passes();
}

each_with!(with_cuda: contract);
each_with!(with_cuda: newer);
each_with!(with_cuda: mixed);

#[test]
fn an_isolated_compiler_serves_the_topology_and_not_the_client() {
    with_cuda(|client| {
        let identity = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }";
        let isolated = pjrt::CompileOptions::new().isolate_compiler(pjrt::Isolation::new());
        assert_error(client.compile_with(identity, &isolated), ErrorKind::Unsupported, &["its topology"]);
        let compiled = client.topology().unwrap().compile(identity, &isolated);
        // SAFETY: we have just saved it.
        let reloaded =
            unsafe { client.plugin().load_topology(&client.topology().unwrap().serialize().unwrap()) };
        if reloaded.is_err() {
            assert_ne!(Child::case().unwrap(), "cuda@0.12.1");
            assert_error(compiled, ErrorKind::Unsupported, &["helper cannot start", "Deserialize"]);
        } else {
            let x = client.buffer(&[1.0_f32, 2.0], [2]).unwrap();
            let outputs = client.load_compiled(&compiled.unwrap()).unwrap().run([x]).unwrap();
            assert_eq!(outputs[0].to_vec::<f32>().unwrap(), [1.0, 2.0]);
        }

        let cluster = client.plugin().topology("1x2x4").unwrap();
        let [theirs, ours] = [isolated, Default::default()]
            .map(|options| cluster.compile(identity, &options.replicas(8)).unwrap());
        assert_eq!((theirs.replicas(), theirs.memory_use().ok()), (8, ours.memory_use().ok()));
    });
}

#[test]
fn a_topology_is_the_cluster_that_it_names() {
    with_cuda(|client| {
        let count =
            |name, options| client.plugin().topology_with(name, &options).map(|it| it.devices().len());
        let shaped = |shape: Value| Options::new().with("topology", shape);
        assert_eq!(count("cuda", Options::new()).unwrap(), 1);
        assert_eq!(count("2X3x8", Options::new()).unwrap(), 48);
        assert_eq!(count("any label", shaped("1x2x4".into())).unwrap(), 8);
        for name in ["h100", "2x8", "v5e:2x2"] {
            assert_error(count(name, Options::new()), ErrorKind::InvalidArgument, &[name, "1x2x8"]);
        }
        for shape in ["-1x1x1", "-1x-1x1", "1x0x1", " 1000x+1000x1000", "65536x65536x1"] {
            let (text, bytes) = (shaped(shape.into()), shaped(Value::Bytes(shape.into())));
            for outcome in [count(shape, Options::new()), count("cuda", text), count("cuda", bytes)] {
                assert_error(outcome, ErrorKind::InvalidArgument, &["1x2x8"]);
            }
        }
        assert_eq!(count("2x4096x8", Options::new()).unwrap(), 65536);
        assert_error(count("1x2x8", shaped("1x4x8".into())), ErrorKind::InvalidArgument, &["contradicts"]);
        let blank = Options::new().with("target_config", "");
        assert_error(count("1x1x1", blank), ErrorKind::InvalidArgument, &["no cores"]);
        let none = Options::new().with("visible_devices", Value::Ints(vec![]));
        assert_error(count("cuda", none.clone()), ErrorKind::InvalidArgument, &["one or more"]);
        assert_error(
            client.plugin().client().options(none).build(),
            ErrorKind::InvalidArgument,
            &["one or more"],
        );
        for name in ["topology", "target_config", "host_target_machine_options", "visible_devices"] {
            assert_error(count("cuda", Options::new().with(name, 3)), ErrorKind::InvalidArgument, &[name]);
        }
    });
}

#[test]
fn an_argument_must_be_on_the_side_that_its_parameter_is() {
    with_cuda(|client| {
        let device = client.default_device().unwrap();
        // Before 0.12.1, a device does not have the last.
        let count = if client.plugin().api_version() < pjrt::ApiVersion::new(0, 118) { 2 } else { 3 };
        for kind in ["device", "pinned_host", "unpinned_host"].into_iter().take(count) {
            let text = format!(
                r#"func.func @main(%x: tensor<4xf32> {{mhlo.memory_kind = "{kind}", tf.aliasing_output = 0 : i32}})
                     -> (tensor<4xf32> {{mhlo.memory_kind = "{kind}"}}) {{ return %x : tensor<4xf32> }}"#
            );
            let program = client.compile(text).unwrap();
            assert_eq!(program.parameters()[0].memory_kind(), Some(kind));
            assert_eq!(program.split(0, &VALUES).unwrap()[0].memory().unwrap().kind(), kind);
            for memory in device.memories() {
                let outcome = program
                    .check_arguments(&device, [&client.upload([4]).to(&memory).copy(&VALUES).unwrap()]);
                if (memory.kind() == "device") == (kind == "device") {
                    outcome.unwrap();
                } else {
                    assert_error(
                        outcome,
                        ErrorKind::InvalidArgument,
                        &[&format!("is needed in {kind} memory")],
                    );
                }
            }
        }
    });
}

/// Returns its three arguments, each in the memory of the one that it was if that is donated.
fn pass_through(client: &Client) -> pjrt::Executable {
    let text = "func.func @main(%a: tensor<4xf32> {tf.aliasing_output = 0 : i32},
        %b: tensor<4xf32> {tf.aliasing_output = 1 : i32}, %c: tensor<4xf32> {tf.aliasing_output = 2 : i32})
        -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
      return %a, %b, %c : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
    }";
    client.compile(text).unwrap()
}

/// With these, a run takes the path of one on several devices.
fn not_plain() -> RunOptions {
    RunOptions::new().call_location("here")
}

#[test]
fn a_borrowed_argument_that_is_returned_does_not_share_its_memory() {
    with_cuda(|client| {
        let (program, of) = (pass_through(client), |value: f32| client.buffer(&[value; 4], [4]).unwrap());
        let kept = of(2.0);
        let arguments = || Args::new().donate([of(1.0)]).borrow([&kept]).donate([of(3.0)]);
        let general = program.run_with(arguments(), &not_plain()).unwrap();
        for outputs in [program.run(arguments()).unwrap(), general] {
            assert_eq!(Vec::from_iter(outputs.iter().map(floats)), [[1.0; 4], [2.0; 4], [3.0; 4]]);
            assert_ne!(outputs[1].address().unwrap(), kept.address().unwrap());
        }
        assert_eq!(floats(&kept), [2.0; 4]);
    });
}

#[test]
fn an_argument_that_fails_while_the_run_is_starting_fails_the_run() {
    with_cuda(|client| {
        let program = pass_through(client);
        for is_general in [false, true] {
            let ((half_filled, writer), (later, promise)) = (unfilled(client), promised(client));
            let cases: [(Buffer, Box<dyn Send>); 2] =
                [(half_filled, Box::new(writer)), (later, Box::new(promise))];
            for (late, end) in cases {
                let other = std::thread::spawn(move || {
                    // The outcome is the same in either order.
                    std::thread::sleep(std::time::Duration::from_millis(50));
                    drop(end);
                });
                let arguments = [filled(client), late, filled(client)];
                let outputs = if is_general {
                    program.run_with(arguments, &not_plain())
                } else {
                    program.run(arguments)
                };
                assert_failed(outputs.and_then(|it| it[0].to_vec::<f32>()), Code::CANCELLED, "was dropped");
                other.join().unwrap();
            }
        }
    });
}

#[test]
fn a_buffer_has_a_layout_however_it_was_made() {
    with_cuda(|client| {
        let upload = || client.upload([2, 2]);
        let tensor = pjrt::dlpack::Tensor::from_buffer(upload().copy(&VALUES).unwrap()).unwrap();
        let buffers = [
            tensor.into_buffer(&client.default_device().unwrap()),
            upload().zeros(ElementType::F32),
            // SAFETY: it is never read.
            unsafe { upload().uninitialized(ElementType::F32) },
            upload().failed(ElementType::F32, Code::CANCELLED, "lost"),
            upload().promise(ElementType::F32).map(|(buffer, _)| buffer),
            filled(client).bitcast(ElementType::F32, [2, 2]),
        ];
        for buffer in buffers {
            assert_eq!(buffer.unwrap().layout().unwrap().minor_to_major(), [1, 0]);
        }
    });
}

#[test]
fn a_run_receives_an_empty_array_and_ends_even_if_that_fails() {
    let text = r#"func.func @main() -> tensor<4xf32> {
      %start = stablehlo.after_all : !stablehlo.token
      %none, %next = "stablehlo.recv"(%start) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 3>,
          is_host_transfer = true} : (!stablehlo.token) -> (tensor<0xf32>, !stablehlo.token)
      %x, %end = "stablehlo.recv"(%next) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>,
          is_host_transfer = true} : (!stablehlo.token) -> (tensor<4xf32>, !stablehlo.token)
      return %x : tensor<4xf32>
    }"#;
    with_cuda(|client| {
        let program = client.compile(text).unwrap();
        let second = RunOptions::new().on_recv(2, |stream| Ok(stream.write(&VALUES)?));
        let run = |options| program.run_with(Args::new(), &options);
        assert_eq!(floats(&run(second.clone().on_recv(1, |_| Ok(()))).unwrap()[0]), VALUES);
        assert_contains(run(second.on_recv(1, |_| Err("no data".into()))).unwrap_err(), &["no data"]);
    });
}

#[test]
fn a_borrowed_argument_that_has_failed_gives_its_own_error() {
    with_cuda(|client| {
        let lost = client.upload([4]).failed(ElementType::F32, Code::DATA_LOSS, "a bad checksum").unwrap();
        let outputs = pass_through(client).run([&filled(client), &lost, &filled(client)]);
        assert_failed(outputs.and_then(|it| it.wait()), Code::DATA_LOSS, "a bad checksum");
    });
}
