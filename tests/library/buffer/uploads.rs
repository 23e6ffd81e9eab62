//! Ways onto a device, and what is refused on the way.

use std::sync::mpsc;

use pjrt::{ElementType, ErrorKind, HostArray};

use super::{
    both_paths, both_paths_of, client, cpu_client, doubler, end_a_hang, known_types, only, viewed,
    wait_for_no_handles,
};
use crate::support::{assert_error, in_child, nth_device};

const INVALID: ErrorKind = ErrorKind::InvalidArgument;

#[test]
fn data_that_does_not_fit_the_shape_is_refused() {
    let client = client();
    assert_error(client.buffer(&[1.0_f32], [1 << 26]), INVALID, &["f32[67108864]", "the data has 1"]);
    assert_error(client.upload([1 << 26]).take(vec![1.0_f32]), INVALID, &["the data has 1"]);
    assert_error(client.upload([1 << 26]).zero_copy(vec![1.0_f32]), INVALID, &["the data has 1"]);
    assert_error(client.buffer(&[1, 2, 3], [2]), INVALID, &["2 elements", "has 3"]);
    assert_error(client.upload([1]).bytes_of(ElementType::F32).copy(&[0_u8; 3]), INVALID, &["4 bytes"]);
    assert_error(client.upload([1]).bytes_of(ElementType::F32).copy(&[0_i32]), INVALID, &["takes u8"]);
    assert_error(client.buffer(&[1], [1; 65]), INVALID, &["65 dimensions"]);
    for dims in [&[usize::MAX][..], &[1 << 32, 1 << 32], &[0, 1 << 62, 4]] {
        assert_error(client.buffer::<f32>(&[], dims), INVALID, &["too large"]);
        // SAFETY: it is never read.
        assert_error(unsafe { client.upload(dims).uninitialized(ElementType::F32) }, INVALID, &["too large"]);
    }
}

#[test]
fn strides_may_be_zero_or_negative_but_stay_inside_the_data() {
    let client = client();
    let read = |offset, strides: &[isize]| {
        client.upload([2, 3]).offset(offset).strides(strides).copy(&[0, 1, 2, 3, 4, 5, 6])?.to_vec::<i32>()
    };
    assert_eq!(read(0, &[1, 2]).unwrap(), [0, 2, 4, 1, 3, 5]);
    assert_eq!(read(1, &[3, 1]).unwrap(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(read(2, &[0, 1]).unwrap(), [2, 3, 4, 2, 3, 4]);
    assert_eq!(read(5, &[-3, -1]).unwrap(), [5, 4, 3, 2, 1, 0]);
    assert_error(read(0, &[1]), INVALID, &["1 strides", "s32[2,3]"]);
    assert_error(read(4, &[-3, -1]), INVALID, &["elements -1 to 4"]);
    assert_error(read(2, &[3, 1]), INVALID, &["elements 2 to 7", "has 7"]);
    for (offset, stride) in [(usize::MAX, 0), (0, isize::MAX), (usize::MAX, isize::MIN)] {
        assert_error(read(offset, &[stride; 2]), INVALID, &["covers elements"]);
    }
}

#[test]
fn scalars_empty_arrays_and_the_highest_rank() {
    in_child(&[], || {
        for client in both_paths() {
            for element in known_types() {
                for dims in [&[][..], &[0], &[3, 0, 2], &[0, 1 << 50], &[1 << 50, 0], &[1; 64]] {
                    let expected = vec![0; dims.iter().product::<usize>() * element.bytes()];
                    let copied = client.upload(dims).bytes_of(element).copy(&expected).unwrap();
                    let moved = copied.copy_to(&nth_device(&client, 1)).unwrap();
                    for buffer in [copied, moved, client.upload(dims).zeros(element).unwrap()] {
                        assert_eq!(buffer.shape().dims(), dims);
                        assert_eq!(buffer.to_bytes().unwrap(), expected);
                        assert_eq!(buffer.layout().unwrap().minor_to_major().len(), dims.len());
                    }
                }
            }
            let empty = client.buffer::<f32>(&[], [0]).unwrap();
            assert!(empty.view::<f32>().unwrap().is_empty());
            assert!(empty.download::<f32>().unwrap().wait().unwrap().is_empty());
        }
    });
}

#[test]
fn every_device_and_memory_can_be_written_and_copied_to() {
    let client = client();
    let source = client.buffer(&[1, 2, 3], [3]).unwrap();
    for device in client.devices() {
        for buffer in [client.upload([3]).to(&device).copy(&[1, 2, 3]), source.copy_to(&device)] {
            let buffer = buffer.unwrap();
            assert_eq!((buffer.device(), buffer.memory().ok()), (&device, device.default_memory()));
            assert_eq!(buffer.to_vec::<i32>().unwrap(), [1, 2, 3]);
        }
    }
    for memory in client.memories() {
        for buffer in [client.upload([3]).to(&memory).copy(&[1, 2, 3]), source.copy_to(&memory)] {
            let buffer = buffer.unwrap();
            assert_eq!(buffer.memory().unwrap(), memory);
            assert_eq!(buffer.copy_to(&memory).unwrap().to_vec::<i32>().unwrap(), [1, 2, 3]);
            assert_eq!(buffer.copy_to(source.device()).unwrap().to_vec::<i32>().unwrap(), [1, 2, 3]);
        }
    }
}

#[test]
fn a_place_of_another_client_is_refused() {
    let (ours, theirs) = (client(), client());
    let (device, memory) = (&theirs.devices()[0], &theirs.memories()[0]);
    for place in [pjrt::Place::from(device), memory.into()] {
        assert_error(ours.upload([]).to(place).copy(&[1]), INVALID, &["another client"]);
        assert_error(ours.upload([]).to(place).zeros(ElementType::F32), INVALID, &["another client"]);
        assert_error(ours.scalar(1).unwrap().copy_to(place), INVALID, &["another client"]);
    }
}

/// Says on which thread it is dropped.
struct Owner(HostArray<f32>, mpsc::Sender<Option<String>>);

impl AsRef<[f32]> for Owner {
    fn as_ref(&self) -> &[f32] {
        &self.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.1.send(std::thread::current().name().map(str::to_owned)).unwrap();
    }
}

#[test]
fn an_owner_is_dropped_once_on_a_thread_of_ours() {
    in_child(&[], || {
        end_a_hang();
        let client = client();
        for round in 0..300 {
            let (send, dropped) = mpsc::channel();
            let length = [16, 1 << 16][round % 2];
            let owner = Owner(HostArray::from_slice(&vec![2.0; length]).unwrap(), send);
            let buffer = match round % 3 {
                0 => client.upload([length]).take(owner),
                1 => client.upload([length]).zero_copy(owner),
                _ => client.upload([length]).strides([0]).zero_copy(owner),
            };
            assert!(buffer.unwrap().to_vec::<f32>().unwrap().iter().all(|value| *value == 2.0));
            assert_eq!(dropped.iter().collect::<Vec<_>>(), [Some("pjrt-callback".into())]);
        }
        drop(client);
        wait_for_no_handles();
    });
}

#[test]
fn zero_copy_uses_aligned_memory_in_place_and_never_writes_to_it() {
    struct Shared(std::sync::Arc<HostArray<f32>>, usize);
    impl AsRef<[f32]> for Shared {
        fn as_ref(&self) -> &[f32] {
            &self.0[self.1..][..64]
        }
    }
    for client in both_paths_of(cpu_client) {
        let host = std::sync::Arc::new(HostArray::from_slice(&[1.0_f32; 65]).unwrap());
        for skip in [0, 1] {
            let buffer = client.upload([64]).zero_copy(Shared(host.clone(), skip)).unwrap();
            assert_eq!(buffer.view::<f32>().unwrap().as_ptr() == host[skip..].as_ptr(), skip == 0);
            assert_eq!(only(doubler(&client, 64).run([buffer])).to_vec::<f32>().unwrap(), [2.0; 64]);
            assert_eq!(**host, [1.0; 65]);
        }
    }
}

#[test]
fn a_large_upload_is_independent_of_its_source_and_is_reused_when_donated() {
    const LENGTH: usize = 1 << 20;
    for client in both_paths() {
        let mut data = vec![1.0_f32; LENGTH];
        let buffer = client.buffer(&data, [LENGTH]).unwrap();
        data.fill(2.0);
        let address = buffer.address().unwrap();
        let doubled = only(doubler(&client, LENGTH).run([buffer]));
        assert!(viewed::<f32>(&doubled) == data);
        assert_eq!(doubled.address().unwrap(), address);
    }
}

#[test]
fn zeros_hold_no_stale_bytes_and_an_uninitialized_buffer_has_its_size() {
    let client = client();
    drop(client.buffer(&[-1; 1000], [1000]).unwrap());
    assert_eq!(client.upload([1000]).zeros(ElementType::S32).unwrap().to_vec::<i32>().unwrap(), [0; 1000]);
    let memory = client.memories().pop().unwrap();
    // SAFETY: it is never read.
    let buffer = unsafe { client.upload([10, 3]).to(&memory).uninitialized(ElementType::F64) }.unwrap();
    buffer.wait().unwrap();
    assert_eq!((buffer.size_on_device().unwrap(), buffer.memory().unwrap()), (240, memory));
    buffer.delete().unwrap();
}

#[test]
fn an_allocation_that_is_too_large_is_an_error() {
    in_child(&[], || {
        let (client, words) = (client(), ["cannot allocate", "smaller"]);
        let huge = || client.upload([1 << 54]);
        assert_error(HostArray::<f64>::zeroed(usize::MAX), ErrorKind::OutOfMemory, &words);
        assert_error(huge().zeros(ElementType::F32), ErrorKind::OutOfMemory, &words);
        assert_error(huge().strides([0]).copy(&[1]), ErrorKind::OutOfMemory, &words);
        // SAFETY: it is never read.
        let error = unsafe { huge().uninitialized(ElementType::F32) }.and_then(|buffer| buffer.wait());
        assert_eq!(error.unwrap_err().code(), Some(pjrt::Code::RESOURCE_EXHAUSTED));
    });
}
