//! Waiting, in every way that there is.

use std::pin::Pin;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use pjrt::{Buffer, Client};

use super::{SIDE, chain, client, cpu_client, end_a_hang, idempotent, only, squarer, wait_for_no_handles};
use crate::support::in_child;

/// The result of a run that starts well, and then finds a matrix too large to allocate.
pub fn failed_result(client: &Client) -> Buffer {
    let text = "func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %a = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<16777216x16777216xf32>
          %b = stablehlo.optimization_barrier %a : tensor<16777216x16777216xf32>
          %c = stablehlo.dot %b, %b
            : (tensor<16777216x16777216xf32>, tensor<16777216x16777216xf32>) -> tensor<16777216x16777216xf32>
          %d = stablehlo.optimization_barrier %c : tensor<16777216x16777216xf32>
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %y = stablehlo.reduce(%d init: %zero) applies stablehlo.add across dimensions = [0, 1]
            : (tensor<16777216x16777216xf32>, tensor<f32>) -> tensor<f32>
          return %y : tensor<f32>
        }";
    only(client.compile(text).unwrap().run([client.scalar(1.0_f32).unwrap()]))
}

#[test]
fn an_event_blocks_calls_back_or_is_awaited_on_any_executor() {
    let square = squarer(&client());
    let event = chain(&square, 3).ready().unwrap();
    event.wait().unwrap();
    assert!(event.is_ready() && event.wait().is_ok());

    let (send, receive) = mpsc::channel();
    chain(&square, 3).ready().unwrap().on_ready(move |outcome| send.send(outcome).unwrap());
    receive.recv().unwrap().unwrap();

    let work = async |square: pjrt::Executable| {
        let outputs = square.run([chain(&square, 3)])?;
        outputs.ready()?.await?;
        chain(&square, 3).download::<f32>()?.await
    };
    assert!(pollster::block_on(work(square.clone())).unwrap() == idempotent());
    let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert!(tokio.block_on(tokio.spawn(work(square))).unwrap().unwrap() == idempotent());
}

#[test]
fn the_error_of_an_event_that_is_already_ready_is_never_lost() {
    in_child(&[], || {
        let failed = failed_result(&cpu_client());
        let code = failed.wait().unwrap_err().code();
        for _ in 0..1000 {
            let (send, receive) = mpsc::channel();
            failed.ready().unwrap().on_ready(move |outcome| send.send(outcome).unwrap());
            let event = failed.ready().unwrap();
            for outcome in [event.wait(), pollster::block_on(event), receive.recv().unwrap(), failed.wait()] {
                assert_eq!(outcome.unwrap_err().code(), code);
            }
        }
    });
}

#[test]
fn events_and_downloads_may_be_dropped_or_forgotten_at_any_moment() {
    in_child(&[], || {
        let square = squarer(&client());
        for round in 0..40 {
            let buffer = chain(&square, round % 3);
            let (mut event, mut download) = (buffer.ready().unwrap(), buffer.download::<f32>().unwrap());
            if round & 1 == 0 {
                let context = &mut Context::from_waker(Waker::noop());
                let _ = (Pin::new(&mut event).poll(context), Pin::new(&mut download).poll(context));
            }
            if round & 2 == 0 {
                drop((event, download))
            } else {
                std::mem::forget((event, download))
            }
            // This would most likely get the memory of a download that was freed too soon.
            let canary = vec![7.0_f32; SIDE * SIDE];
            buffer.download::<f32>().unwrap().wait().unwrap();
            assert!(std::hint::black_box(canary).iter().all(|value| *value == 7.0));
        }
        drop(square);
        wait_for_no_handles();
    });
}

#[test]
fn sixteen_callbacks_may_each_wait_for_another_download() {
    in_child(&[], || {
        end_a_hang();
        let (square, (send, receive)) = (squarer(&client()), mpsc::channel());
        let together = Arc::new(Barrier::new(16));
        for _ in 0..16 {
            let (square, send, together) = (square.clone(), send.clone(), together.clone());
            chain(&square, 2).ready().unwrap().on_ready(move |_| {
                together.wait();
                send.send(chain(&square, 1).download::<f32>().unwrap().wait().unwrap()).unwrap();
            });
        }
        assert!(receive.iter().take(16).all(|values| values == idempotent()));
    });
}

#[test]
fn the_last_client_handle_may_go_in_a_callback_or_a_waker() {
    struct Holder(Mutex<Option<Client>>);
    impl Wake for Holder {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take();
        }
    }
    in_child(&[], || {
        for in_a_waker in [false, true].repeat(3) {
            let client = client();
            let mut event = chain(&squarer(&client), 20).ready().unwrap();
            if in_a_waker {
                let waker = Waker::from(Arc::new(Holder(Mutex::new(Some(client)))));
                let _ = Pin::new(&mut event).poll(&mut Context::from_waker(&waker));
            } else {
                event.on_ready(move |_| drop(client));
            }
            wait_for_no_handles();
        }
    });
}
