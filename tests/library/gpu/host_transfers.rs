//! Send and receive callbacks.

use std::sync::mpsc;

use pjrt::{Client, ErrorKind, Result, RunOptions, ffi};

use super::{DOUBLED, VALUES, filled, floats, on_gpu};
use crate::ffi::host_transfers::ECHO;
use crate::support::{assert_contains, assert_error};

type Receive = fn(&mut ffi::RecvStream) -> ffi::Result;

fn whole(stream: &mut ffi::RecvStream) -> ffi::Result {
    Ok(stream.write(&DOUBLED)?)
}

/// Gives what the program sent.
fn echo(client: &Client, receive: Receive) -> Result<Vec<f32>> {
    let (sender, sent) = mpsc::channel();
    let options = RunOptions::new()
        .on_recv(2, receive)
        .on_send(1, move |chunk| Ok(sender.send(chunk.to_vec::<f32>()?)?));
    assert_eq!(floats(&client.compile(ECHO)?.run_with([filled(client)], &options)?[0]), VALUES);
    Ok(sent.try_iter().flatten().collect())
}

#[test]
fn an_array_is_received_and_sent_back() {
    on_gpu(|client| assert_eq!(echo(client, whole).unwrap(), DOUBLED));
}

#[test]
fn an_array_is_received_in_parts() {
    let in_parts: Receive = |stream| Ok(DOUBLED.chunks(1).try_for_each(|part| stream.write(part))?);
    on_gpu(|client| assert_eq!(echo(client, in_parts).unwrap(), DOUBLED));
}

#[test]
fn a_missing_callback_is_refused() {
    on_gpu(|client| {
        let program = client.compile(ECHO).unwrap();
        assert_eq!((program.send_channels(), program.recv_channels()), (vec![1], vec![2]));
        assert_error(program.run([filled(client)]), ErrorKind::InvalidArgument, &["has no callback"]);
    });
}

#[test]
fn a_failed_receive_fails_only_its_run() {
    let cases: [(Receive, &str); 4] = [
        (|_| Err("no input".into()), "failed: no input"),
        (|_| panic!("no input"), "panicked: no input"),
        (|stream| Ok(stream.write(&[1_i32])?), "left 12 bytes unwritten"),
        (|stream| Ok(stream.write(&[1_i32; 5])?), "has room for 16"),
    ];
    on_gpu(|client| {
        for (receive, words) in cases {
            assert_contains(echo(client, receive).unwrap_err(), &[words]);
            assert_eq!(echo(client, whole).unwrap(), DOUBLED);
        }
    });
}

#[test]
fn a_failed_send_fails_only_its_run() {
    on_gpu(|client| {
        let options = || RunOptions::new().on_recv(2, whole);
        for options in
            [options().on_send(1, |_| Err("full".into())), options().on_send(1, |_| panic!("full"))]
        {
            let run = client.compile(ECHO).unwrap().run_with([filled(client)], &options);
            assert_contains(run.and_then(|outputs| outputs.wait()).unwrap_err(), &["channel 1", "full"]);
            assert_eq!(echo(client, whole).unwrap(), DOUBLED);
        }
    });
}

#[test]
fn a_run_that_only_sends_may_be_dropped() {
    let text = r#"func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %start = stablehlo.after_all : !stablehlo.token
      %sent = "stablehlo.send"(%x, %start) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>,
          is_host_transfer = true} : (tensor<4xf32>, !stablehlo.token) -> !stablehlo.token
      return %x : tensor<4xf32>
    }"#;
    on_gpu(|client| {
        let (program, (sender, sent)) = (client.compile(text).unwrap(), mpsc::channel());
        let options = RunOptions::new().on_send(1, move |chunk| Ok(sender.send(chunk.to_vec::<f32>()?)?));
        (0..100).for_each(|_| drop(program.run_with([filled(client)], &options).unwrap()));
        drop((program, options));
        assert_eq!(Vec::from_iter(sent), [VALUES; 100]);
    });
}

/// Receives `data` as an array of this type, and gives the bytes that the program sent back.
fn echo_bytes(client: &Client, array: &str, data: Vec<u8>) -> Vec<u8> {
    let text = ECHO.replace("(tensor<4xf32>, !", &format!("(tensor<{array}>, !"));
    let (sender, sent) = mpsc::channel();
    let options = RunOptions::new()
        .on_recv(2, move |stream| Ok(data.chunks(1 << 20).try_for_each(|part| stream.write(part))?))
        .on_send(1, move |chunk| Ok(sender.send(chunk.bytes().to_vec())?));
    client.compile(&text).unwrap().run_with([filled(client)], &options).unwrap().wait().unwrap();
    sent.try_iter().collect::<Vec<_>>().concat()
}

#[test]
fn a_large_array_is_echoed() {
    let data = Vec::from_iter((0..16 << 20).map(|index: u32| (index % 251) as u8));
    on_gpu(|client| assert!(echo_bytes(client, "4096x4096xui8", data.clone()) == data));
}

#[test]
fn an_empty_array_is_echoed() {
    on_gpu(|client| assert_eq!(echo_bytes(client, "0xf32", vec![]), [0_u8; 0]));
}
