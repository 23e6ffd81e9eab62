//! What any plugin with PJRT API 0.77 must do.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use pjrt::element::I4;
use pjrt::{Client, Code, ElementType, ErrorKind, Shape};

use super::{VALUES, assert_failed, filled, floats, four_floats, promised, unfilled, unfilled_of};
use crate::support::{assert_error, eventually};

const INVALID: ErrorKind = ErrorKind::InvalidArgument;

pub fn a_buffer_is_ready_once_every_byte_is_written(client: &Client) {
    let (buffer, mut writer) = unfilled(client);
    let (ready, download) = (buffer.ready().unwrap(), buffer.download::<f32>().unwrap());
    writer.copy(3, &VALUES[3..]).unwrap();
    writer.take(0, vec![VALUES[0]]).unwrap();
    writer.copy::<u8>(4, &VALUES[1].to_ne_bytes()).unwrap();
    writer.copy::<f32>(1, &[]).unwrap();
    assert_eq!((writer.size_on_device(), writer.missing_bytes(), ready.is_ready()), (16, 4, false));
    writer.take(2, [VALUES[2]]).unwrap();
    assert_eq!((download.wait().unwrap(), writer.missing_bytes()), (VALUES.into(), 0));
    assert_error(writer.copy(0, &VALUES), INVALID, &["overlap"]);
    assert_error(writer.fail(Code::ABORTED, "too late"), INVALID, &["is complete"]);
    assert_eq!(floats(&buffer), VALUES);
}

pub fn a_bad_piece_is_refused_and_the_rest_can_follow(client: &Client) {
    let (buffer, mut writer) = unfilled(client);
    writer.copy(1, &VALUES[1..3]).unwrap();
    for (offset, count) in [(0, 2), (1, 1), (2, 2), (0, 4)] {
        assert_error(writer.copy(offset, &VALUES[..count]), INVALID, &["overlap 4..12"]);
    }
    for offset in [4, 5, usize::MAX / 4 + 1, usize::MAX] {
        assert_error(writer.take(offset, [0.0_f32]), INVALID, &["do not fit in f32[4]"]);
    }
    assert_error(writer.copy(0, &[1_i32]), INVALID, &["f32[4] as s32"]);
    writer.copy(0, &VALUES[..1]).unwrap();
    writer.copy(3, &VALUES[3..]).unwrap();
    assert_eq!(floats(&buffer), VALUES);
}

pub fn each_writer_of_an_upload_ends_in_its_own_way(client: &Client) {
    let memory = client.memories().into_iter().rfind(|memory| memory.kind() == "pinned_host").unwrap();
    let upload = client.upload_in_pieces(vec![four_floats(); 5]).to(&memory).metadata("step", "7");
    let (buffers, mut writers): (Vec<_>, Vec<_>) = upload.start().unwrap().into_iter().unzip();
    assert_eq!(buffers[4].memory().unwrap(), memory);
    writers[1].copy(0, &VALUES[..3]).unwrap();
    writers[3].copy(0, &VALUES[..1]).unwrap();
    let mut next = || writers.remove(0);
    next().fill(VALUES).unwrap();
    drop(next());
    next().fail(Code::DATA_LOSS, "a bad checksum").unwrap();
    assert_error(next().fill(VALUES), INVALID, &["overlap"]);
    // The last writer is still alive.
    assert_eq!(floats(&buffers[0]), VALUES);
    assert_failed(buffers[1].to_vec::<f32>(), Code::CANCELLED, "4 of its 16 bytes missing");
    assert_failed(buffers[1].read_raw(0, &mut [0_u8; 16]), Code::CANCELLED, "dropped");
    assert_failed(buffers[2].wait(), Code::DATA_LOSS, "a bad checksum");
    assert_failed(buffers[3].wait(), Code::ABORTED, "overlap");
    assert_error(next().fill([1.0_f32]), INVALID, &["cannot fill f32[4] with 1 f32"]);
    assert_failed(buffers[4].wait(), Code::ABORTED, "cannot fill");
}

pub fn empty_scalar_and_packed_arrays_come_in_pieces(client: &Client) {
    assert!(client.upload_in_pieces([]).start().unwrap().is_empty());
    let of = |element, dims: &[usize]| unfilled_of(client, Shape::new(element, dims).unwrap());
    for element in [ElementType::F32, ElementType::Pred] {
        let (empty, writer) = of(element, &[0]);
        empty.wait().unwrap();
        writer.fill([0_u8; 0]).unwrap();
    }
    let (flag, writer) = of(ElementType::Pred, &[]);
    writer.fill([true]).unwrap();
    assert!(flag.to_scalar::<bool>().unwrap());
    let (packed, mut writer) = of(ElementType::S4, &[4]);
    writer.take(0, vec![0x11_u8; writer.size_on_device()]).unwrap();
    assert_eq!(packed.to_vec::<I4>().unwrap(), [I4::new(1).unwrap(); 4]);
}

pub fn writers_work_from_many_threads_and_outlive_their_buffers(client: &Client) {
    let pairs = client.upload_in_pieces(vec![four_floats(); 16]).start().unwrap();
    let piece = Arc::<[f32]>::from(&VALUES[..2]);
    std::thread::scope(|scope| {
        for (index, (buffer, mut writer)) in pairs.into_iter().enumerate() {
            let (piece, buffer) = (piece.clone(), Some(buffer).filter(|_| index % 4 < 2));
            scope.spawn(move || {
                writer.take(0, piece).unwrap();
                if index % 2 == 0 {
                    writer.copy(2, &VALUES[2..]).unwrap();
                }
                drop(writer);
                let read = buffer.map(|buffer| buffer.to_vec::<f32>().ok());
                assert!(read.is_none_or(|read| read == (index % 2 == 0).then(|| VALUES.into())));
            });
        }
    });
    eventually("the pieces are released", || Arc::strong_count(&piece) == 1);
}

pub fn a_part_can_be_read(client: &Client) {
    let (buffer, mut part, mut bytes) = (filled(client), [0.0_f32; 2], [0_u8; 4]);
    buffer.read_raw(1, &mut part).unwrap();
    buffer.read_raw(12, &mut bytes).unwrap();
    assert_eq!((part, f32::from_ne_bytes(bytes)), ([2.0, 3.0], 4.0));
    buffer.read_raw::<f32>(4, &mut []).unwrap();
    for offset in [3, 5, usize::MAX / 4, usize::MAX] {
        assert_error(buffer.read_raw(offset, &mut part), INVALID, &["do not fit"]);
        assert_error(buffer.download_raw::<f32>(offset, 2), INVALID, &["do not fit"]);
    }
    assert_error(buffer.read_raw(0, &mut [0_i32]), INVALID, &["f32[4] as s32"]);
    let downloads = [(2, 2), (0, 1), (4, 0)].map(|(offset, count)| buffer.download_raw::<f32>(offset, count));
    drop(buffer);
    let [last, first, none] = downloads.map(Result::unwrap);
    assert_eq!((last.wait().unwrap(), pollster::block_on(first).unwrap()), (vec![3.0, 4.0], vec![1.0]));
    assert!(none.wait().unwrap().is_empty());
}

pub fn a_promise_is_kept_failed_or_dropped(client: &Client) {
    let (later, promise) = promised(client);
    let (ready, download) = (later.ready().unwrap(), later.download::<f32>().unwrap());
    let source = filled(client);
    assert!(!ready.is_ready());
    promise.fulfill(source).unwrap();
    assert_eq!((download.wait().unwrap(), floats(&later)), (VALUES.into(), VALUES.into()));

    let (later, promise) = promised(client);
    promise.fail(Code::UNAVAILABLE, "no peer").unwrap();
    assert_failed(later.to_vec::<f32>(), Code::UNAVAILABLE, "no peer");
    assert_failed(later.read_raw(0, &mut [0_u8]), Code::UNAVAILABLE, "no peer");
    let later = promised(client).0;
    assert_failed(later.wait(), Code::CANCELLED, "promise was dropped");
    // Nobody is left to read this one.
    let promise = promised(client).1;
    promise.fulfill(filled(client)).unwrap();
}

pub fn a_promise_refuses_the_wrong_buffer_and_fails(client: &Client) {
    let elsewhere = client.memories().into_iter().find(|memory| memory.kind() == "pinned_host").unwrap();
    let wrong =
        [client.buffer(&VALUES, [2, 2]), client.buffer(&[0; 4], [4]), filled(client).copy_to(&elsewhere)];
    for buffer in wrong {
        let (later, promise) = promised(client);
        assert_error(promise.fulfill(buffer.unwrap()), INVALID, &["cannot fulfil a promise of f32[4]"]);
        assert_failed(later.wait(), Code::ABORTED, "cannot fulfil");
    }
    let (later, promise) = promised(client);
    let ready = later.ready().unwrap();
    assert_error(promise.fulfill(later), INVALID, &["its own promise"]);
    assert_failed(ready.wait(), Code::ABORTED, "its own promise");

    let (later, promise) = promised(client);
    let lost = client.upload([4]).failed(ElementType::F32, Code::DATA_LOSS, "lost").unwrap();
    assert_failed(promise.fulfill(lost), Code::DATA_LOSS, "lost");
    assert_failed(later.wait(), Code::DATA_LOSS, "lost");
    assert_error(client.upload([4]).promise(ElementType::S4), ErrorKind::Unsupported, &["s4[4]"]);
}

pub fn a_failed_buffer_fails_whatever_uses_it(client: &Client) {
    let lost = || client.upload([2, 2]).failed(ElementType::F32, Code::DATA_LOSS, "lost").unwrap();
    assert_eq!(lost().layout().unwrap().minor_to_major(), [1, 0]);
    let elsewhere = client.memories().into_iter().find(|memory| memory.kind() == "pinned_host").unwrap();
    let uses = [
        lost().to_vec::<f32>().map(drop),
        lost().copy_to(&elsewhere).and_then(|copy| copy.wait()),
        lost().read_raw(0, &mut [0.0_f32]),
        lost().download_raw::<f32>(0, 4).and_then(|part| part.wait()).map(drop),
        lost().bitcast(ElementType::U32, [4]).and_then(|cast| cast.wait()),
        lost().after(filled(client).ready().unwrap()).and_then(|held| held.wait()),
        filled(client).after(lost().ready().unwrap()).and_then(|held| held.wait()),
    ];
    uses.into_iter().for_each(|outcome| assert_failed(outcome, Code::DATA_LOSS, "lost"));
}

pub fn a_buffer_can_be_held_back_by_an_event(client: &Client) {
    let ((first, first_writer), (second, second_writer)) = (unfilled(client), unfilled(client));
    let held = second.after(first.ready().unwrap()).unwrap();
    let ready = held.ready().unwrap();
    second_writer.fill(VALUES).unwrap();
    assert!(!ready.is_ready());
    first_writer.fill([0.0_f32; 4]).unwrap();
    assert_eq!(floats(&held), VALUES);
    // A buffer that has been read may hold an external reference.
    assert_eq!(floats(&held.after(ready).unwrap()), VALUES);
}

pub fn callbacks_that_wait_cannot_starve_what_they_wait_for(client: &Client) {
    // More than there are threads for callbacks.
    const WAITERS: usize = 300;
    let ((first, writer), (sender, outcomes)) = (unfilled(client), mpsc::channel());
    let (held, ready) = (Arc::new(filled(client).after(first.ready().unwrap()).unwrap()), filled(client));
    ready.wait().unwrap();
    for (held, sender) in std::iter::repeat_n((held, sender), WAITERS) {
        let read = move |_| drop(sender.send(held.download_raw::<f32>(0, 4).and_then(|part| part.wait())));
        ready.ready().unwrap().on_ready(read);
    }
    writer.fill(VALUES).unwrap();
    for _ in 0..WAITERS {
        assert_eq!(outcomes.recv_timeout(Duration::from_secs(60)).unwrap().unwrap(), VALUES);
    }
}

pub fn an_error_does_not_grow_as_it_is_passed_on(client: &Client) {
    let message = format!("{} is lost", "é".repeat(500));
    let lost = client.upload([4]).failed(ElementType::F32, Code::DATA_LOSS, &message).unwrap();
    let last = (0..200).fold(lost, |earlier, _| filled(client).after(earlier.ready().unwrap()).unwrap());
    let length = last.wait().unwrap_err().to_string().len();
    assert!(length < 5000, "the message has {length} bytes");
    assert_failed(last.wait(), Code::DATA_LOSS, &message);
}

pub fn no_boolean_is_other_than_0_or_1(client: &Client) {
    let (bytes, upload) = ([0_u8, 1, 2, 255], || client.upload([4]).bytes_of(ElementType::Pred));
    let made = [
        upload().copy(&bytes),
        upload().zero_copy(bytes),
        upload().strides([-1]).offset(3).copy(&[255_u8, 2, 1, 0]),
        client.buffer(&bytes, [4]).unwrap().bitcast(ElementType::Pred, [4]),
    ];
    for buffer in made {
        assert_eq!(buffer.unwrap().download_raw::<u8>(0, 4).unwrap().wait().unwrap(), [0, 1, 1, 1]);
    }
    let unfilled = || unfilled_of(client, Shape::new(ElementType::Pred, [4]).unwrap());
    let (buffer, mut writer) = unfilled();
    for outcome in [writer.copy(0, &bytes), writer.take(0, bytes), unfilled().1.fill(bytes)] {
        assert_error(outcome, INVALID, &["pred[4]", "neither 0 nor 1"]);
    }
    writer.copy::<u8>(0, &[0, 1, 1, 0]).unwrap();
    assert_eq!(buffer.to_vec::<bool>().unwrap(), [false, true, true, false]);
}

pub fn a_bitcast_keeps_the_bytes(client: &Client) {
    let source = filled(client);
    assert_eq!(floats(&source), VALUES);
    let bits = source.bitcast(ElementType::U32, [2, 2]).unwrap();
    assert_eq!(
        (bits.shape().dims(), bits.to_vec::<u32>().unwrap()),
        (&[2, 2][..], VALUES.map(f32::to_bits).into())
    );
    let bytes = bits.bitcast(ElementType::U8, [16]).unwrap();
    assert_eq!(bytes.to_vec::<u8>().unwrap(), VALUES.map(f32::to_ne_bytes).concat());
    assert_error(bytes.bitcast(ElementType::S4, [16]), INVALID, &["u8[16] as s4[16]"]);
    assert_error(filled(client).bitcast(ElementType::F64, [4]), INVALID, &["f32[4] as f64[4]"]);
    let narrow =
        client.buffer(&[I4::new(-1).unwrap(); 3], [3]).unwrap().bitcast(ElementType::U4, [3]).unwrap();
    assert_eq!(narrow.to_bytes().unwrap(), [15; 3]);
    let empty = client.buffer::<f32>(&[], [0]).unwrap().bitcast(ElementType::S8, [3, 0]).unwrap();
    assert_eq!(empty.shape().to_string(), "s8[3,0]");
}

macro_rules! names {
    ($then:path, $with:ident) => {
        $then!($with, contract,
            a_buffer_is_ready_once_every_byte_is_written
            a_bad_piece_is_refused_and_the_rest_can_follow
            each_writer_of_an_upload_ends_in_its_own_way
            empty_scalar_and_packed_arrays_come_in_pieces
            writers_work_from_many_threads_and_outlive_their_buffers
            a_part_can_be_read
            a_promise_is_kept_failed_or_dropped
            a_promise_refuses_the_wrong_buffer_and_fails
            a_failed_buffer_fails_whatever_uses_it
            a_buffer_can_be_held_back_by_an_event
            callbacks_that_wait_cannot_starve_what_they_wait_for
            an_error_does_not_grow_as_it_is_passed_on
            no_boolean_is_other_than_0_or_1
            a_bitcast_keeps_the_bytes
        );
    };
}
pub(crate) use names;
