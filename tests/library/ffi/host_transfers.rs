//! Send and receive callbacks. No real plugin can run them without hardware.

use std::sync::{Arc, Mutex};

use pjrt::{Buffer, Client, ErrorKind, Outputs, Result, RunOptions, ffi};

use crate::support::{Fake, assert_error, cpu, eventually};

/// It receives four floats on channel 2, and sends them on channel 1.
pub const ECHO: &str = r#"func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %start = stablehlo.after_all : !stablehlo.token
  %y, %received = "stablehlo.recv"(%start) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>,
      is_host_transfer = true, mhlo.frontend_attributes = {
        _xla_host_transfer_handler_name = "pjrt_rendezvous", _xla_host_transfer_rendezvous = "2"}}
    : (!stablehlo.token) -> (tensor<4xf32>, !stablehlo.token)
  %sent = "stablehlo.send"(%y, %received) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>,
      is_host_transfer = true, mhlo.frontend_attributes = {
        _xla_host_transfer_handler_name = "pjrt_rendezvous", _xla_host_transfer_rendezvous = "1"}}
    : (tensor<4xf32>, !stablehlo.token) -> !stablehlo.token
  return %x : tensor<4xf32>
}"#;

#[test]
fn the_cpu_plugin_refuses_such_a_program_and_ignores_spare_callbacks() {
    let client = cpu().client().build().unwrap();
    assert_error(client.compile(ECHO), ErrorKind::Unsupported, &["recv"]);
    let identity = client
        .compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }")
        .unwrap();
    let spare = RunOptions::new().on_send(1, |_| Err("called".into())).on_recv(2, |_| Err("called".into()));
    let outputs = identity.run_with([client.scalar(3.0_f32).unwrap()], &spare).unwrap();
    assert_eq!((outputs[0].to_scalar::<f32>().unwrap(), identity.send_channels()), (3.0, vec![]));
}

fn fake_client(faults: &[&str]) -> (Fake, Client) {
    let fake = Fake::new(faults);
    let client = fake.load().unwrap().client().build().unwrap();
    (fake, client)
}

fn argument(client: &Client, device: usize) -> Result<[Buffer; 1]> {
    Ok([client.upload([4]).to(&client.devices()[device]).copy(&[0.0_f32; 4])?])
}

fn echo(client: &Client, options: &RunOptions) -> Result<Outputs> {
    client.compile(ECHO)?.run_with(argument(client, 0)?, options)
}

fn four_floats(stream: &mut ffi::RecvStream) -> ffi::Result {
    Ok(stream.write(&[1.0_f32; 4])?)
}

#[test]
fn each_fake_device_receives_and_sends_in_parts() {
    let ((fake, client), chunks) = (fake_client(&[]), Arc::new(Mutex::new(Vec::new())));
    let log = chunks.clone();
    let options = RunOptions::new()
        .on_send(9, |_| Err("a spare channel".into()))
        .on_send(1, |_| Err("one that is replaced".into()))
        .on_send(1, move |chunk| {
            assert_eq!((chunk.bytes().len(), chunk.total_bytes()), (8, 16));
            assert_error(
                chunk.to_vec::<pjrt::element::Complex<f64>>(),
                ErrorKind::InvalidArgument,
                &["8 bytes"],
            );
            log.lock().unwrap().push((chunk.device().id(), chunk.to_vec::<i32>()?, chunk.is_last()));
            Ok(())
        })
        .on_recv(2, |stream| {
            stream.write(&[stream.device().id()])?;
            stream.write::<u8>(&[])?;
            assert_eq!([stream.total_bytes()?, stream.written_bytes()?, stream.granule_bytes()?], [16, 4, 4]);
            Ok(stream.write(&[5, 6, 7])?)
        });
    let replicated =
        client.compile(format!("module attributes {{mhlo.num_replicas = 2 : i32}} {{ {ECHO} }}")).unwrap();
    replicated.run_all_with([0, 1].map(|device| argument(&client, device).unwrap()), &options).unwrap();
    let expected =
        [(0, vec![0, 5], false), (0, vec![6, 7], true), (1, vec![1, 5], false), (1, vec![6, 7], true)];
    assert_eq!(*chunks.lock().unwrap(), expected);
    drop((options, replicated, client));
    eventually("everything is released", || (fake.count("alive"), Arc::strong_count(&chunks)) == (0, 1));
}

#[test]
fn a_missing_callback_never_reaches_the_fake() {
    let (_fake, client) = fake_client(&[]);
    let compiled = client.compile(ECHO).unwrap();
    // SAFETY: the bytes have only just been saved.
    let loaded = unsafe { client.load_executable(&compiled.serialize().unwrap()) }.unwrap();
    let (x, kind) = (argument(&client, 0).unwrap(), ErrorKind::InvalidArgument);
    for program in [compiled, loaded] {
        let no_send = ["sends to the host on channel 1, which has no callback", "RunOptions::on_send"];
        assert_error(program.run(&x), kind, &no_send);
        assert_error(program.run_all([&x]), kind, &no_send);
        let wrong_channel = RunOptions::new().on_send(1, |_| Ok(())).on_recv(1, four_floats);
        assert_error(program.run_with(&x, &wrong_channel), kind, &["receives from the host on channel 2"]);
    }
}

#[test]
fn a_failed_receive_fails_the_run_and_does_not_strand_the_fake() {
    type Receive = fn(&mut ffi::RecvStream) -> ffi::Result;
    let (fake, client) = fake_client(&[]);
    let cases: [(Receive, ErrorKind, &str); 6] = [
        (|_| Err("no input".into()), ErrorKind::Plugin, "receiving on channel 2 failed: no input"),
        (|_| panic!("no input"), ErrorKind::Panicked, "receiving on channel 2 panicked: no input"),
        (|stream| Ok(stream.write(&[1_i32])?), ErrorKind::InvalidArgument, "left 12 bytes unwritten"),
        (
            |stream| Ok(stream.write(&[1_i32; 5])?),
            ErrorKind::InvalidArgument,
            "20 bytes: the array has room for 16",
        ),
        (|stream| Ok(stream.write(&[1_u8; 3])?), ErrorKind::InvalidArgument, "in multiples of 4"),
        (|stream| Ok(argument(stream.device().client(), 0)?[0].wait()?), ErrorKind::Busy, "deadlock"),
    ];
    for (receive, kind, words) in cases {
        let sent = Arc::new(Mutex::new(0));
        let count = sent.clone();
        let send = move |_: ffi::SendChunk<'_>| {
            *count.lock().unwrap() += 1;
            Ok(())
        };
        assert_error(echo(&client, &RunOptions::new().on_recv(2, receive).on_send(1, send)), kind, &[words]);
        assert_eq!(*sent.lock().unwrap(), 0, "the zeros were sent on");
    }
    let too_late = RunOptions::new()
        .on_send(1, |_| Ok(()))
        .on_recv(2, |stream| four_floats(stream).and(Err("too late".into())));
    assert_error(echo(&client, &too_late), ErrorKind::Plugin, &["too late"]);
    drop(client);
    eventually("everything is released", || fake.count("alive") == 0);
}

#[test]
fn a_failed_send_fails_the_run_on_the_fake() {
    let (fake, client) = fake_client(&[]);
    let options = || RunOptions::new().on_recv(2, four_floats);
    let refuses = options().on_send(1, |_| Err("full".into()));
    assert_error(echo(&client, &refuses), ErrorKind::Plugin, &["sending on channel 1 failed: full"]);
    let panics = options().on_send(1, |_| panic!("full"));
    assert_error(echo(&client, &panics), ErrorKind::Plugin, &["sending on channel 1 panicked: full"]);
    assert_eq!((fake.count("created Chunk"), fake.count("destroyed Chunk")), (2, 2));
}

#[test]
fn a_fake_that_cannot_be_answered_is_not_started() {
    for function in ["AddChunk", "CurrentBytes", "Destroy", "GranuleSize", "TotalBytes"] {
        let function = format!("PJRT_CopyToDeviceStream_{function}");
        let (_fake, client) = fake_client(&[&format!("null-slot {function}")]);
        let options = RunOptions::new().on_recv(2, four_floats).on_send(1, |_| Ok(()));
        assert_error(echo(&client, &options), ErrorKind::Unsupported, &[&function]);
    }
}

#[test]
fn sweep_an_echo_on_the_fake() {
    crate::raw::sweep::sweep(|plugin| {
        let options = RunOptions::new().on_recv(2, four_floats).on_send(1, |_| Ok(()));
        let outcome = echo(&plugin.client().build()?, &options).map(drop);
        // The last handles go on another thread, and their destructors are among the scenario's calls.
        eventually("the run is released", || pjrt::stats().live_handles() == 0);
        outcome
    });
}
