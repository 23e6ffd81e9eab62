//! DLPack on platforms other than the CPU. The fake's devices have the ordinals 100 and 101.

use dlpark::DlpackFlags;
use dlpark::ffi::DLDevice;
use pjrt::dlpack::Tensor;
use pjrt::{ElementType, ErrorKind};

use super::fake_client;
use super::made::{dtype, versioned};
use crate::support::assert_error;

const CUDA: [&str; 2] = ["quirk platform cuda", "null-slot PJRT_Buffer_IsOnCpu"];
const VIEWS: &str = "calls PJRT_Client_CreateViewOfDeviceBuffer";

#[test]
fn a_cuda_buffer_is_exported_with_its_ordinal_and_kind_of_memory() {
    let (fake, client) = fake_client(&CUDA);
    for (memory, expected) in client.devices()[1].memories().iter().zip([(2, 101), (3, 0)]) {
        let tensor = Tensor::from_buffer(client.upload([2]).to(memory).copy(&[1, 2]).unwrap()).unwrap();
        assert_eq!((tensor.dlpack_device(), tensor.is_read_only()), (expected, true));
        // SAFETY: the fake's device memory is really the host's.
        assert_eq!(unsafe { *tensor.as_ptr().cast::<[i32; 2]>() }, [1, 2]);
    }
    assert_eq!((fake.count("calls PJRT_Buffer_DecreaseExternalReferenceCount"), fake.count("alive")), (2, 1));
}

#[test]
fn a_cuda_tensor_is_shared_after_its_stream_on_its_own_device() {
    let (fake, client) = fake_client(&CUDA);
    let make = || versioned(&[1, 2], &[2], &[1]).on(DLDevice::cuda(101)).take();
    assert_error(
        make().0.into_buffer(&client.devices()[0]),
        ErrorKind::InvalidArgument,
        &["CUDA device 101"],
    );
    let (tensor, watch) = make();
    // SAFETY: the fake only counts streams.
    let buffer = unsafe { tensor.after_stream(77) }.into_buffer(&client.devices()[1]).unwrap();
    assert_eq!((fake.count(VIEWS), fake.count("view streams")), (1, 77));
    assert_eq!(buffer.to_vec::<i32>().unwrap(), [1, 2]);
    watch.assert_held();
    drop(buffer);
    watch.assert_dropped_by_the_library();
}

#[test]
fn a_cuda_tensor_that_cannot_be_shared_is_copied_or_refused() {
    let (_fake, client) = fake_client(&CUDA);
    let device = client.default_device().unwrap();
    let make = |stride| versioned(&[1, 2, 3], &[2], &[stride]).on(DLDevice::cuda(100));
    for (flags, offset, reason, expected) in
        [(DlpackFlags::READ_ONLY, 0, "read-only", [1, 2]), (DlpackFlags::empty(), 4, "16 bytes", [2, 3])]
    {
        let take = || make(1).flagged(flags).offset(offset).take();
        assert_error(take().0.into_buffer_without_copy(&device), ErrorKind::Unsupported, &[reason]);
        let (tensor, watch) = take();
        let copy = tensor.into_buffer(&device).unwrap();
        watch.wait();
        assert_eq!(copy.to_vec::<i32>().unwrap(), expected);
    }
    assert_error(make(2).take().0.into_buffer(&device), ErrorKind::Unsupported, &["contiguous"]);
}

#[test]
fn a_host_tensor_is_uploaded_to_an_accelerator() {
    let (fake, client) = fake_client(&["off-cpu"]);
    let (device, make) = (&client.devices()[1], || versioned(&[1, 2], &[2], &[1]).take().0);
    assert_error(make().into_buffer_without_copy(device), ErrorKind::Unsupported, &["not a CPU"]);
    let buffer = make().into_buffer(device).unwrap();
    assert_eq!(
        (buffer.to_vec::<i32>().unwrap(), buffer.device(), fake.count(VIEWS)),
        (vec![1, 2], device, 0)
    );
    assert_error(Tensor::from_buffer(buffer), ErrorKind::Unsupported, &["neither in host memory"]);
}

#[test]
fn padding_is_refused_and_a_byte_for_each_narrow_element_is_flagged() {
    let (fake, client) = fake_client(&[]);
    let narrow = client.upload([3]).bytes_of(ElementType::U4).copy(&[1_u8, 2, 3]).unwrap();
    let copy = Tensor::from_buffer(narrow).unwrap().into_buffer(&client.devices()[1]).unwrap();
    assert_eq!(copy.to_bytes().unwrap(), [1, 2, 3]);
    fake.set(&["padded"]);
    assert_error(Tensor::from_buffer(copy), ErrorKind::Unsupported, &["is padded"]);
}

#[test]
fn the_types_that_the_cpu_plugin_lacks_are_unpacked() {
    let (_fake, client) = fake_client(&[]);
    let packed = [0b1000_0001_u8, 0b0011_0000, 0b1111_1100];
    for (dtype, shape, expected) in [
        (dtype(15, 6), "f6e2m3fn[4]", [1, 2, 3, 63]),
        (dtype(16, 6), "f6e3m2fn[4]", [1, 2, 3, 63]),
        (dtype(0, 1), "s1[4]", [1, 0, 0, 0]),
        (dtype(1, 1), "u1[4]", [1, 0, 0, 0]),
    ] {
        let buffer =
            versioned(&packed, &[4], &[1]).typed(dtype).take().0.into_buffer(&client.devices()[0]).unwrap();
        assert_eq!((buffer.shape().to_string(), buffer.to_bytes().unwrap()), (shape.into(), expected.into()));
    }
}

#[test]
fn a_tensor_that_a_cpu_plugin_cannot_view_is_copied() {
    // With no fault, the fake still cannot view packed elements.
    for fault in ["", "null-slot PJRT_Client_CreateViewOfDeviceBuffer"] {
        let (_fake, client) = fake_client(&["quirk platform cpu", fault]);
        let (device, make) =
            (&client.devices()[0], || versioned(&[0x21_u8, 0], &[2], &[1]).typed(dtype(1, 4)).take().0);
        assert_error(make().into_buffer_without_copy(device), ErrorKind::Unsupported, &[]);
        assert_eq!(make().into_buffer(device).unwrap().to_bytes().unwrap(), [1, 2]);
    }
}
