//! Whether an upload shared its memory, and what a backend asks of a device.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use pjrt::element::I4;
use pjrt::{ElementType, ErrorKind, HostArray, Shared};

use super::{cpu_client, doubler, known_types};
use crate::support::assert_error;

#[test]
fn a_buffer_tells_whether_it_is_the_callers_memory() {
    let (client, data) = (cpu_client(), Arc::new(HostArray::from_slice(&[1_u8; 200]).unwrap()));
    for (offset, strides, reason) in
        [(0, 1, None), (64, 1, None), (1, 1, Some("not aligned")), (0, 2, Some("rewritten"))]
    {
        let upload = || client.upload([100]).offset(offset).strides([strides]);
        let buffer = upload().zero_copy(Shared::new(&data)).unwrap();
        let is_same = buffer.view::<u8>().unwrap().as_ptr() == data[offset..].as_ptr();
        assert_eq!([buffer.is_zero_copy().unwrap(), is_same], [reason.is_none(); 2]);
        match (upload().try_zero_copy(Shared::new(&data)), reason) {
            (refused, Some(reason)) => drop(assert_error(refused, ErrorKind::Unsupported, &[reason])),
            (shared, None) => assert!(shared.unwrap().is_zero_copy().unwrap()),
        }
        assert!(!upload().take(Shared::new(&data)).unwrap().is_zero_copy().unwrap());
        assert!(!buffer.copy_to(&client.devices()[1]).unwrap().is_zero_copy().unwrap());
    }
    let narrow = client.upload([4]).try_zero_copy(HostArray::<I4>::zeroed(4).unwrap());
    assert_error(narrow, ErrorKind::Unsupported, &["packs"]);
}

#[test]
fn a_device_supports_the_types_of_its_version() {
    let device = cpu_client().default_device().unwrap();
    assert!(
        ElementType::ALL.iter().copied().filter(|each| device.supports(*each).unwrap()).eq(known_types())
    );
}

#[test]
fn an_upload_is_ready_once_its_device_has_been_waited_for() {
    let (client, data) = (cpu_client(), Arc::<[u8]>::from(vec![1; 4 << 20]));
    for round in 0..100 {
        let upload = client.upload([data.len() - 1]).offset(1);
        let buffer =
            if round % 2 == 0 { upload.take(data.clone()) } else { upload.zero_copy(data.clone()) }.unwrap();
        buffer.device().synchronize().unwrap();
        assert!(buffer.is_ready());
    }
}

#[test]
fn a_device_is_waited_for_until_its_queued_run_has_ended() {
    let client = cpu_client();
    let (x, promise) = client.upload([4]).promise(ElementType::F32).unwrap();
    let (outputs, (send, ended)) = (doubler(&client, 4).run([x]).unwrap(), mpsc::channel());
    client.devices()[1].synchronize().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| send.send(client.devices()[0].synchronize().map(|()| outputs.try_wait())));
        assert!(ended.recv_timeout(Duration::from_millis(50)).is_err());
        promise.fulfill(client.buffer(&[1.0_f32; 4], [4]).unwrap()).unwrap();
        assert!(matches!(ended.recv().unwrap(), Ok(Some(Ok(())))));
    });
}
