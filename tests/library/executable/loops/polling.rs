//! Asking whether work has ended costs no memory, however often it is asked.

use std::sync::mpsc::channel;

use pjrt::Code;
use pjrt::ElementType::F32;

use super::*;
use crate::executable::overhead::{allocated, peak_growth};
use crate::support::assert_contains;

#[test]
fn a_loop_that_polls_stays_flat() {
    on_four_threads(|client| {
        let (gate, opens) = client.upload([4]).promise(F32).unwrap();
        let outputs = queued(&client, ABS, false).run([&gate]).unwrap();
        let copy = outputs[0].copy_to(&client.devices()[1]).unwrap();
        let buffers = [&gate, &outputs[0], &copy];
        let poll = || {
            for mut event in
                buffers.iter().map(|buffer| buffer.ready()).chain([outputs.ready()]).map(Result::unwrap)
            {
                let mut context = std::task::Context::from_waker(std::task::Waker::noop());
                assert!(!event.is_ready() && std::pin::Pin::new(&mut event).poll(&mut context).is_pending());
            }
            assert!(buffers.iter().all(|buffer| !buffer.is_ready()));
        };
        poll();
        let growth = peak_growth(|| (0..200_000).for_each(|_| poll()));
        assert!(growth < 4 << 20, "{growth} bytes");
        assert_eq!(allocated(poll), 0);

        opens.fulfill(filled(gate.device(), 1.0)).unwrap();
        for buffer in buffers {
            buffer.wait().unwrap();
            assert!(buffer.is_ready());
            assert!(buffer.ready().unwrap().is_ready());
        }
    });
}

#[test]
fn a_future_that_is_dropped_leaves_nothing_behind() {
    on_four_threads(|client| {
        let (buffer, _promise) = client.upload([4]).promise(F32).unwrap();
        let array = pjrt::array::Array::from(buffer);
        let give_up =
            || assert!(!array.clone().into_future().is_ready() && !array.to_vec_async::<f32>().is_ready());
        give_up();
        let growth = peak_growth(|| (0..200_000).for_each(|_| give_up()));
        assert!(growth < 4 << 20, "{growth} bytes");
    });
}

#[test]
fn each_event_of_one_buffer_tells_its_own_listener() {
    on_four_threads(|client| {
        let ((buffer, promise), (called, calls)) = (client.upload([4]).promise(F32).unwrap(), channel());
        for called in vec![called; 3] {
            buffer.ready().unwrap().on_ready(move |outcome| called.send(outcome).unwrap());
            drop(buffer.ready().unwrap());
        }
        let tasks = [(); 2].map(|()| buffer.ready().unwrap());
        let tasks = tasks.map(|event| std::thread::spawn(move || pollster::block_on(event)));
        promise.fail(Code::DATA_LOSS, "a bad checksum").unwrap();
        let outcomes: Vec<_> = calls.into_iter().chain(tasks.map(|task| task.join().unwrap())).collect();
        assert_eq!(outcomes.len(), 5);
        outcomes.into_iter().for_each(|outcome| assert_contains(outcome.unwrap_err(), &["a bad checksum"]));
        assert!(buffer.is_ready());
    });
}

#[test]
fn a_failed_chain_of_afters_keeps_its_first_message() {
    let Some(length) = Child::case() else {
        install("cpu");
        let [short, long] = ["20", "400"].map(|length| Child::new(length).passes().stderr.len());
        return assert!(long <= short * 21, "{short} bytes, and then {long}");
    };
    let client = Client::cpu().unwrap();
    let (mut last, promise) = client.upload([4]).promise(F32).unwrap();
    let first = last.ready().unwrap();
    for step in 0..length.parse().unwrap() {
        let other = client.buffer(&[0.0_f32; 4], [4]).unwrap();
        let (held, event) = if step % 2 == 0 { (other, last.ready()) } else { (last, other.ready()) };
        last = held.after(event.unwrap()).unwrap();
    }
    promise.fail(Code::DATA_LOSS, "a bad checksum").unwrap();
    let [first, last] = [first, last.ready().unwrap()].map(|event| event.wait().unwrap_err());
    assert_eq!((last.code(), last.to_string()), (Some(Code::DATA_LOSS), first.to_string()));
}
