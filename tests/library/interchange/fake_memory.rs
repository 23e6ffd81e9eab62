//! References, views and DMA mappings, where the CPU plugin cannot show them.

use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use pjrt::dlpack::Tensor;
use pjrt::{ElementType, ErrorKind, ExternalReference, Shape, Shared};

use super::views::{ints, lend};
use super::{Owner, fake_client};
use crate::support::{assert_error, eventually};

const TAKEN: &str = "calls PJRT_Buffer_IncreaseExternalReferenceCount";
const RELEASED: &str = "calls PJRT_Buffer_DecreaseExternalReferenceCount";

#[test]
fn each_external_reference_is_released_once() {
    // Memory that is read in place has one reference for all.
    for (faults, expected) in [(&[][..], 1), (&["padded"], 3)] {
        let (fake, client) = fake_client(faults);
        let buffer = Arc::new(client.buffer(&[1, 2], [2]).unwrap());
        let references = [(); 3].map(|()| ExternalReference::new(buffer.clone()).unwrap());
        assert_eq!(buffer.to_vec::<i32>().unwrap(), [1, 2]);
        drop((buffer, client));
        assert_eq!((fake.count(TAKEN), fake.count(RELEASED)), (expected, 0));
        drop(references);
        assert_eq!((fake.count(RELEASED), fake.count("alive")), (expected, 0));
    }
}

#[test]
fn nothing_is_taken_that_could_not_be_released() {
    let (fake, client) = fake_client(&[
        "null-slot PJRT_Buffer_DecreaseExternalReferenceCount",
        "null-slot PJRT_Client_DmaUnmap",
    ]);
    assert_error(ExternalReference::new(client.scalar(1).unwrap()), ErrorKind::Unsupported, &["Decrease"]);
    assert_error(client.dma_array::<u8>(1), ErrorKind::Unsupported, &["DmaUnmap"]);
    assert_eq!((fake.count(TAKEN), fake.count("calls PJRT_Client_DmaMap")), (0, 0));
}

#[test]
fn the_owner_outlives_a_late_read_of_a_dropped_view() {
    let ((fake, client), (owner, watch)) = (fake_client(&["hold-events"]), Owner::new(&[1, 2]));
    let download = lend(client.foreign_memory(&ints(&[2])), owner).unwrap().download::<i32>().unwrap();
    watch.assert_held();
    fake.release_events();
    watch.assert_dropped_by_the_library();
    assert_eq!(download.wait().unwrap(), [1, 2]);
}

#[test]
fn the_owner_is_dropped_once_if_a_refusal_calls_back() {
    let ((_fake, client), (owner, watch)) = (fake_client(&["quirk refuse-view"]), Owner::new(&[1, 2]));
    assert_error(lend(client.foreign_memory(&ints(&[2])), owner), ErrorKind::Plugin, &["no such stream"]);
    watch.assert_dropped_by_the_library();
}

#[test]
fn a_view_that_the_plugin_would_misread_is_refused() {
    let (_fake, client) = fake_client(&["version 0 65"]);
    let (matrix, memories) = (client.foreign_memory(&ints(&[2, 2])), client.memories());
    for (memory, words) in [
        (matrix.clone().minor_to_major([0, 1]), "in the order [0, 1]"),
        (client.foreign_memory(&Shape::new(ElementType::U4, [4]).unwrap()), "does not pack"),
        (matrix.clone().on(&memories[1]), "needs PJRT API 0.66"),
    ] {
        assert_error(lend(memory, Owner::new(&[0; 4]).0), ErrorKind::Unsupported, &[words]);
    }
    assert_eq!(lend(matrix.on(&memories[0]), Owner::new(&[0; 4]).0).unwrap().memory().unwrap(), memories[0]);
}

#[test]
fn a_dma_array_stays_mapped_until_its_upload_ends() {
    let (fake, client) = fake_client(&["hold-events"]);
    let mut array = client.dma_array::<i32>(3).unwrap();
    assert_eq!(*array, [0; 3]);
    array.copy_from_slice(&[1, 2, 3]);
    let download = client.upload([3]).take(array).unwrap().download::<i32>().unwrap();
    drop(client);
    assert!(fake.count("dma bytes") > 0);
    fake.release_events();
    assert_eq!(download.wait().unwrap(), [1, 2, 3]);
    eventually("everything is released", || (fake.count("dma bytes"), fake.count("alive")) == (0, 0));
}

#[test]
fn a_dma_array_can_be_refilled_between_uploads() {
    let (fake, client) = fake_client(&[]);
    let mut array = Arc::new(client.dma_array::<i32>(2).unwrap());
    for value in 1..4 {
        eventually("the upload has let go", || Arc::strong_count(&array) == 1);
        Arc::get_mut(&mut array).unwrap().fill(value);
        assert_eq!(
            client.upload([2]).take(Shared::new(&array)).unwrap().to_vec::<i32>().unwrap(),
            [value; 2]
        );
    }
    assert_eq!(fake.count("calls PJRT_Client_DmaMap"), 1);
}

#[test]
fn a_dma_array_may_be_empty_but_not_impossible() {
    let (fake, client) = fake_client(&[]);
    assert!(client.dma_array::<f64>(0).unwrap().is_empty());
    for length in [1 << 58, usize::MAX] {
        assert_error(client.dma_array::<f64>(length), ErrorKind::OutOfMemory, &["cannot allocate"]);
    }
    assert_eq!(fake.count("dma bytes"), 0);
}

#[test]
fn memory_that_cannot_be_unmapped_is_not_freed() {
    let (_fake, client) = fake_client(&["fail PJRT_Client_DmaUnmap 13"]);
    let [mut reported, mut dropped] = [(); 2].map(|()| client.dma_array::<u8>(1).unwrap());
    (reported[0], dropped[0]) = (1, 2);
    let starts = [reported.as_ptr(), dropped.as_ptr()];
    assert_error(reported.unmap(), ErrorKind::Plugin, &["PJRT_Client_DmaUnmap"]);
    drop(dropped);
    // SAFETY: the pages have been leaked.
    assert_eq!(starts.map(|start| unsafe { start.read_volatile() }), [1, 2]);
}

#[test]
fn mapping_never_blocks_the_plugins_thread() {
    struct Once(Mutex<Option<Box<dyn FnOnce() + Send>>>);
    impl Wake for Once {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take().unwrap()();
        }
    }
    let (fake, client) = fake_client(&["hold-events"]);
    let (array, mut event) = (client.dma_array::<u8>(1).unwrap(), client.scalar(0).unwrap().ready().unwrap());
    let ((send_errors, errors), (send_thread, unmapper)) = (mpsc::channel(), mpsc::channel());
    let body = move || send_errors.send([client.dma_array::<u8>(1).map(drop), array.unmap()]).unwrap();
    let waker = Waker::from(Arc::new(Once(Mutex::new(Some(Box::new(body))))));
    assert!(std::pin::Pin::new(&mut event).poll(&mut Context::from_waker(&waker)).is_pending());
    fake.during("PJRT_Client_DmaUnmap", move || send_thread.send(std::thread::current().id()).unwrap());
    fake.release_events();
    assert_eq!(errors.recv().unwrap().map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::Busy; 2]);
    assert_ne!(unmapper.recv().unwrap(), std::thread::current().id());
    eventually("everything is released", || (fake.count("dma bytes"), fake.count("alive")) == (0, 0));
}

#[test]
fn sweep() {
    crate::raw::sweep::sweep(|plugin| {
        let client = plugin.client().build()?;
        client.dma_array::<f32>(4)?.unmap()?;
        let view = lend(client.foreign_memory(&ints(&[2, 2])), Owner::new(&[1, 2, 3, 4]).0)?;
        assert_ne!(view.address()?, 0);
        let tensor = Tensor::from_buffer(view)?;
        // Only the host's memory can be imported on another device.
        let device = &client.devices()[usize::from(tensor.dlpack_device() == (1, 0))];
        let copy = tensor.into_buffer(device)?;
        assert_eq!(ndarray::ArrayView2::<i32>::try_from(&copy)?, ndarray::array![[1, 2], [3, 4]]);
        ExternalReference::new(client.upload([2]).zeros(ElementType::U4)?).map(drop)
    });
}
