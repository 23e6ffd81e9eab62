//! DLPack on the CPU plugin.

use std::sync::Arc;

use dlpark::ffi::{DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::{DlpackFlags, Managed};
use pjrt::dlpack::Tensor;
use pjrt::{ElementType, ErrorKind};

use super::made::{dtype, legacy, versioned};
use super::{client, column_major, doubler, dynamic, run_one, token};
use crate::buffer::events::failed_result;
use crate::support::assert_error;

const SIX: [i32; 6] = [1, 2, 3, 4, 5, 6];

#[test]
fn an_export_describes_the_buffer_and_holds_it() {
    let buffer = Arc::new(column_major(&client()));
    let export = || Tensor::from_buffer(buffer.clone()).unwrap();
    // SAFETY: each pointer is a new tensor of that kind.
    let (new, old) = unsafe {
        (
            Managed::<DLManagedTensorVersioned>::from_raw(export().into_raw().unwrap().cast()).unwrap(),
            Managed::<DLManagedTensor>::from_raw(export().into_raw_legacy().unwrap().cast()).unwrap(),
        )
    };
    assert_eq!((new.version().major, new.flags()), (1, DlpackFlags::READ_ONLY));
    for seen in [new.validate_export().unwrap(), old.validate_export().unwrap()] {
        assert_eq!((seen.shape(), seen.strides()), (&[2, 3][..], Some(&[1, 2][..])));
        assert_eq!((seen.dtype(), seen.device(), seen.byte_offset()), (dtype(0, 32), DLDevice::CPU, 0));
        assert_eq!(seen.data_ptr().addr(), buffer.address().unwrap());
    }
    assert_eq!(Arc::strong_count(&buffer), 3);
    std::thread::spawn(move || drop((new, old))).join().unwrap();
    assert_eq!(Arc::strong_count(&buffer), 1);
}

#[test]
fn every_element_type_goes_there_and_back_in_place() {
    let (from, to) = (client(), client().devices().pop().unwrap());
    for element_type in ElementType::ALL.iter().copied().filter(|element| ![1, 6].contains(&element.bits())) {
        let mask = if element_type == ElementType::Pred { 1 } else { (1 << element_type.bits().min(7)) - 1 };
        let bytes = Vec::from_iter((1..).take(15 * element_type.bytes()).map(|byte: u32| byte as u8 & mask));
        let buffer = from.upload([3, 5]).bytes_of(element_type).copy(&bytes).unwrap();
        let (shape, address) = (buffer.shape().clone(), buffer.address().unwrap());
        let pointer = Tensor::from_buffer(buffer).unwrap().into_raw().unwrap();
        // SAFETY: it is a new tensor.
        let back = unsafe { Tensor::from_raw(pointer) }.unwrap().into_buffer(&to).unwrap();
        assert_eq!((back.shape(), back.device(), back.address().unwrap()), (&shape, &to, address));
        assert_eq!(back.to_bytes().unwrap(), bytes, "{element_type}");
    }
}

#[test]
fn an_aligned_row_major_tensor_is_shared_and_never_written() {
    let client = client();
    let after_a_line = [&[0; 16][..], &SIX].concat();
    for (tensor, watch) in [
        versioned(&SIX, &[2, 1, 3], &[3, 3, 1]).take(),
        versioned(&SIX, &[2, 1, 3], &[3, -99, 1]).flagged(DlpackFlags::READ_ONLY).take(),
        versioned(&after_a_line, &[2, 1, 3], &[3, 0, 1]).offset(64).take(),
        legacy(&SIX, &[2, 1, 3], &[0; 3]).edit(|old| old.dl_tensor.strides = std::ptr::null_mut()).take(),
    ] {
        let address = tensor.as_ptr().addr();
        let buffer = tensor.into_buffer(&client.default_device().unwrap()).unwrap();
        assert_eq!(buffer.address().unwrap(), address);
        watch.assert_held();
        let result = run_one(&doubler(&client, "2x1x3xi32"), buffer);
        watch.assert_dropped_by_the_library();
        assert_eq!(result.to_vec::<i32>().unwrap(), [2, 4, 6, 8, 10, 12]);
    }
}

#[test]
fn any_other_tensor_is_copied_unless_that_is_forbidden() {
    let device = client().default_device().unwrap();
    let data = Vec::from_iter(0..12);
    for (strides, offset, expected, reason) in [
        ([2, 1], 4, [1, 2, 3, 4], "not aligned to 64 bytes"),
        ([4, 1], 0, [0, 1, 4, 5], "gaps"),
        ([1, 5], 0, [0, 5, 1, 6], "gaps"),
        ([0, 1], 0, [0, 1, 0, 1], "repeat"),
        ([1, 1], 0, [0, 1, 1, 2], "repeat"),
        ([-2, 1], 8, [2, 3, 0, 1], "backwards"),
        ([-6, -2], 44, [11, 9, 5, 3], "backwards"),
    ] {
        let make = || versioned(&data, &[2, 2], &strides).offset(offset).take();
        let (tensor, watch) = make();
        let buffer = tensor.into_buffer(&device).unwrap();
        watch.assert_dropped_here();
        assert_eq!(buffer.view::<i32>().unwrap(), expected);

        let (tensor, watch) = make();
        assert_error(
            tensor.into_buffer_without_copy(&device),
            ErrorKind::Unsupported,
            &[reason, "into_buffer"],
        );
        watch.assert_dropped_here();
    }
}

#[test]
fn a_transposed_tensor_is_shared_only_on_request() {
    let device = client().default_device().unwrap();
    let make = || versioned(&[1, 4, 2, 5, 3, 6], &[2, 3], &[1, 2]).take().0;
    assert_eq!(make().into_buffer(&device).unwrap().view::<i32>().unwrap(), SIX);
    let tensor = make();
    let address = tensor.as_ptr().addr();
    let shared = tensor.into_buffer_without_copy(&device).unwrap();
    assert_eq!((shared.address().unwrap(), shared.to_vec::<i32>().unwrap()), (address, SIX.into()));
    assert_eq!(Tensor::from_buffer(shared).unwrap().strides(), [1, 2]);
}

#[test]
fn narrow_elements_may_be_packed_or_padded() {
    let (device, packed) = (client().default_device().unwrap(), [0x21_u8, 0x43, 0x65]);
    let read = |tensor: Tensor| tensor.into_buffer(&device).unwrap().to_bytes().unwrap();
    assert_eq!(read(versioned(&packed, &[3], &[1]).typed(dtype(1, 4)).offset(1).take().0), [3, 4, 5]);
    assert_eq!(
        read(versioned(&packed, &[2, 2], &[-3, 1]).typed(dtype(1, 4)).offset(2).take().0),
        [5, 6, 2, 3]
    );

    let flag = DlpackFlags::IS_SUBBYTE_TYPE_PADDED;
    let padded = || versioned(&[1_u8, 0xff, 3], &[3], &[1]).typed(dtype(0, 4)).flagged(flag).take().0;
    assert_eq!(read(padded()), [1, 0xf, 3]);
    // SAFETY: it is a new tensor.
    assert_eq!(read(unsafe { Tensor::from_raw(padded().into_raw().unwrap()) }.unwrap()), [1, 0xf, 3]);
    assert_error(padded().into_buffer_without_copy(&device), ErrorKind::Unsupported, &["a byte each"]);
    assert_error(padded().into_raw_legacy(), ErrorKind::Unsupported, &["versioned"]);
}

#[test]
fn scalars_and_empty_arrays_cross() {
    let client = client();
    let device = client.default_device().unwrap();
    let cross = |buffer| Tensor::from_buffer(buffer).unwrap().into_buffer_without_copy(&device).unwrap();
    assert_eq!(cross(client.scalar(7).unwrap()).to_scalar::<i32>().unwrap(), 7);
    assert_eq!(cross(client.buffer::<f32>(&[], [3, 0]).unwrap()).shape().dims(), [3, 0]);
    assert_eq!(cross(token(&client)).shape().to_string(), "pred[0]");
    let (empty, watch) = versioned(&SIX, &[0, 2], &[i64::MIN, i64::MAX]).offset(1).take();
    assert!(empty.as_ptr().is_null());
    assert_eq!(empty.into_buffer(&device).unwrap().shape().dims(), [0, 2]);
    watch.assert_dropped_here();
}

#[test]
fn a_dynamic_or_failed_buffer_is_not_exported() {
    let client = client();
    let (dynamic, failed) = (Arc::new(dynamic(&client)), failed_result(&client));
    assert_error(Tensor::from_buffer(dynamic.clone()), ErrorKind::Unsupported, &["dynamic", "copy_to"]);
    assert_eq!(Tensor::from_buffer(dynamic.copy_to(dynamic.device()).unwrap()).unwrap().shape().dims(), [2]);
    let expected = failed.wait().unwrap_err().to_string();
    assert_eq!(Tensor::from_buffer(failed).unwrap_err().to_string(), expected);
}

#[test]
fn a_malformed_tensor_is_refused_and_deleted() {
    let (invalid, unsupported) = (ErrorKind::InvalidArgument, ErrorKind::Unsupported);
    let good = || versioned(&SIX, &[6], &[1]);
    for (made, kind, words) in [
        (good().edit(|new| new.version.major = 2), invalid, "version"),
        (good().edit(|new| new.dl_tensor.ndim = -1), invalid, "-1"),
        (good().edit(|new| new.dl_tensor.shape = std::ptr::null_mut()), invalid, "null"),
        (good().edit(|new| new.dl_tensor.data = std::ptr::null_mut()), invalid, "null"),
        (good().edit(|new| new.dl_tensor.dtype.lanes = 4), unsupported, "4 lanes"),
        (good().typed(dtype(200, 8)), unsupported, "code 200"),
        (good().typed(dtype(2, 128)), unsupported, "128 bits"),
        (good().offset(u64::MAX), invalid, "too large"),
        (versioned(&SIX, &[6], &[i64::MIN]), invalid, "too large"),
        (versioned(&SIX, &[-6], &[1]), invalid, "-6"),
        (versioned(&SIX, &[1 << 56], &[0]), invalid, "too large"),
        (versioned(&SIX, &[1; 65], &[1; 65]), invalid, "65 dimensions"),
    ] {
        let (tensor, watch) = made.try_take();
        assert_error(tensor, kind, &[words]);
        watch.assert_dropped_here();
    }
    // SAFETY: null is allowed.
    assert_error(unsafe { Tensor::from_raw(std::ptr::null_mut()) }, invalid, &["null"]);
}

#[test]
fn only_host_memory_reaches_the_cpu() {
    let device = client().default_device().unwrap();
    let on = |device_type| versioned(&SIX, &[6], &[1]).on(DLDevice { device_type, device_id: 0 }).take().0;
    assert_eq!(
        on(DLDeviceType::CUDAHOST).into_buffer_without_copy(&device).unwrap().to_vec::<i32>().unwrap(),
        SIX
    );
    assert_error(on(DLDeviceType::CUDA).into_buffer(&device), ErrorKind::InvalidArgument, &["CUDA device 0"]);
    assert_error(on(DLDeviceType(99)).into_buffer(&device), ErrorKind::Unsupported, &["kind 99"]);
    // SAFETY: the stream is never used.
    let waiting = || unsafe { on(DLDeviceType::CUDAHOST).after_stream(1) };
    assert_error(waiting().into_buffer(&device), ErrorKind::InvalidArgument, &["no streams"]);
    assert_error(waiting().into_raw(), ErrorKind::InvalidArgument, &["waits for a stream"]);
}
