//! External references, addresses and shared owners on the CPU plugin.

use std::sync::Arc;

use pjrt::element::U4;
use pjrt::{ElementType, ErrorKind, ExternalReference, HostArray, Shared};

use super::{client, doubler, dynamic, run_one, token};
use crate::buffer::events::failed_result;
use crate::support::{assert_error, eventually};

#[test]
fn a_reference_outlives_every_other_handle() {
    let reference = {
        let client = client();
        ExternalReference::new(run_one(&doubler(&client, "2xi32"), client.buffer(&[1, 2], [2]).unwrap()))
    };
    let reference = reference.unwrap();
    // SAFETY: the reference holds two `i32` in host memory.
    assert_eq!(unsafe { *reference.as_ptr().cast::<[i32; 2]>() }, [2, 4]);
    assert_eq!(reference.buffer().address().unwrap(), reference.as_ptr().addr());
}

#[test]
fn a_referenced_buffer_can_be_borrowed_and_later_donated() {
    let client = client();
    for (element_type, array) in [(ElementType::U8, "64xui8"), (ElementType::U4, "64xui4")] {
        let double = doubler(&client, array);
        let ones = client.upload([64]).bytes_of(element_type).copy(&[1_u8; 64]).unwrap();
        let buffer = Arc::new(run_one(&double, ones));
        let reference = ExternalReference::new(buffer.clone()).unwrap();
        assert_eq!(run_one(&double, &*buffer).to_bytes().unwrap(), [4; 64]);
        assert_eq!(buffer.to_bytes().unwrap(), [2; 64]);
        let address = reference.as_ptr().addr();
        drop(reference);
        let result = run_one(&double, Arc::into_inner(buffer).unwrap());
        assert_eq!((result.address().unwrap(), result.to_bytes().unwrap()), (address, vec![4; 64]));
    }
}

#[test]
fn many_threads_may_take_references_at_once() {
    let client = client();
    let narrow = client.upload([2]).bytes_of(ElementType::U4).copy(&[1_u8, 2]).unwrap();
    assert_eq!(narrow.to_vec::<U4>().unwrap().len(), 2);
    for buffer in [narrow, client.buffer(&[0x21_u8], [1]).unwrap()].map(Arc::new) {
        let take = || {
            let held = Vec::from_iter((0..2000).map(|_| ExternalReference::new(buffer.clone()).unwrap()));
            // SAFETY: each holds one byte in host memory.
            assert!(held.iter().all(|reference| unsafe { *reference.as_ptr().cast::<u8>() } == 0x21));
            buffer.to_bytes().unwrap();
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(take))));
        Arc::into_inner(buffer).unwrap().delete().unwrap();
    }
}

#[test]
fn empty_dynamic_and_failed_buffers_are_harmless() {
    let client = client();
    for empty in [token(&client), client.buffer::<f32>(&[], [0, 3]).unwrap()] {
        assert_eq!(empty.address().unwrap(), 0);
        assert!(ExternalReference::new(empty).unwrap().as_ptr().is_null());
    }
    let reference = ExternalReference::new(dynamic(&client)).unwrap();
    // SAFETY: the reference holds at least two `i32` in host memory.
    assert_eq!(unsafe { *reference.as_ptr().cast::<[i32; 2]>() }, [1, 2]);

    let failed = failed_result(&client);
    let expected = failed.wait().unwrap_err().to_string();
    assert_eq!(failed.address().unwrap_err().to_string(), expected);
    assert_eq!(ExternalReference::new(failed).unwrap_err().to_string(), expected);
}

#[test]
fn one_host_array_can_back_many_buffers() {
    let (client, weights) = (client(), Arc::new(HostArray::from_slice(&[1, 2]).unwrap()));
    let lend = |device| client.upload([2]).to(device).zero_copy(Shared::new(&weights)).unwrap();
    let devices = client.devices();
    let buffers = Vec::from_iter(devices.iter().map(lend));
    assert!(buffers.iter().all(|buffer| buffer.address().unwrap() == weights.as_ptr().addr()));
    assert_eq!(Arc::strong_count(&weights), 1 + buffers.len());
    drop(buffers);
    eventually("the array is free again", || Arc::strong_count(&weights) == 1);
}

#[test]
fn the_cpu_has_no_direct_memory_access() {
    assert_error(client().dma_array::<f32>(4), ErrorKind::Unsupported, &["PJRT_Client_DmaMap"]);
}
