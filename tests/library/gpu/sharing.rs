//! Device memory that is shared with another library.

use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use pjrt::dlpack::Tensor;
use pjrt::{ElementType, ErrorKind, ExternalReference, Shape};

use super::driver::{self, DeviceArray, Scale};
use super::{DOUBLED, VALUES, doubler, filled, floats, memory, on_gpu};
use crate::support::{assert_error, eventually};

const F32: DLDataType = DLDataType { code: DLDataTypeCode(2), bits: 32, lanes: 1 };

fn tensor(
    array: &Arc<DeviceArray>,
    offset: u64,
    dims: &[i64],
    strides: &[i64],
    flags: DlpackFlags,
) -> Tensor {
    let owner = Box::new(array.clone());
    let mut new = Dynamic::new(dims, strides).initialize_as::<DLManagedTensorVersioned>(owner).unwrap();
    new.set_data(array.start()).set_device(DLDevice::cuda(0)).set_dtype(F32);
    // SAFETY: each test's array has the floats that it describes, and the tensor is given up.
    unsafe {
        let managed = new.finish().into_raw();
        ((*managed).flags, (*managed).dl_tensor.byte_offset) = (flags, offset);
        Tensor::from_raw(managed.cast()).unwrap()
    }
}

#[test]
fn another_library_reads_a_result_where_it_lies() {
    on_gpu(|client| {
        let doubled = Arc::new(doubler(client).run([filled(client)]).unwrap().into_vec().remove(0));
        let stream = driver::new_stream();
        // SAFETY: the stream is never destroyed.
        unsafe { doubled.make_stream_wait(stream) }.unwrap();
        assert_eq!(driver::read(std::ptr::without_provenance(doubled.address().unwrap()), stream), DOUBLED);
        assert_eq!(driver::read(ExternalReference::new(doubled.clone()).unwrap().as_ptr(), stream), DOUBLED);
        let tensor = Tensor::from_buffer(doubled).unwrap();
        assert_eq!((tensor.dlpack_device(), driver::read(tensor.as_ptr(), stream)), ((2, 0), DOUBLED));
        let pinned = Tensor::from_buffer(filled(client).copy_to(&memory(client, "pinned_host")).unwrap());
        assert_eq!(floats(&pinned.unwrap().into_buffer(&client.default_device().unwrap()).unwrap()), VALUES);
    });
}

#[test]
fn foreign_memory_waits_for_its_stream_and_is_given_back() {
    on_gpu(|client| {
        let (array, kernel) = (Arc::new(DeviceArray::new(&VALUES)), Scale::load());
        let stream = client.default_device().unwrap().external_stream().unwrap();
        let view = client.foreign_memory(&Shape::new(ElementType::F32, [4]).unwrap());
        // SAFETY: the array has four floats, and the stream is never destroyed.
        let refused = unsafe {
            view.clone().after_stream(driver::new_stream()).into_buffer(array.start(), array.clone())
        };
        assert_error(refused, ErrorKind::Plugin, &["Device::external_stream"]);
        // SAFETY: the array has four floats, and outlives the buffer that waits for the kernels.
        (0..1001).for_each(|_| unsafe { kernel.launch(array.start(), array.start(), -1.0, stream) });
        // SAFETY: nothing writes to the array after the stream's work.
        let buffer = unsafe { view.after_stream(stream).into_buffer(array.start(), array.clone()) }.unwrap();
        assert_eq!(floats(&doubler(client).run([&buffer]).unwrap()[0]), DOUBLED.map(|x| -x));
        drop(buffer);
        eventually("the owner is dropped", || Arc::strong_count(&array) == 1);
    });
}

#[test]
fn a_writable_tensor_is_shared_and_a_read_only_one_survives_donation() {
    on_gpu(|client| {
        let (device, stream) = (client.default_device().unwrap(), driver::new_stream());
        for (flags, is_shared) in [(DlpackFlags::empty(), true), (DlpackFlags::READ_ONLY, false)] {
            let array = Arc::new(DeviceArray::new(&VALUES));
            let buffer = tensor(&array, 0, &[4], &[1], flags).into_buffer(&device).unwrap();
            assert_eq!(buffer.address().unwrap() == array.start().addr(), is_shared);
            assert_eq!(floats(&doubler(client).run([buffer]).unwrap()[0]), DOUBLED);
            assert_eq!(driver::read(array.start(), stream), if is_shared { DOUBLED } else { VALUES });
            eventually("the deleter is called", || Arc::strong_count(&array) == 1);
        }
    });
}

#[test]
fn an_awkward_tensor_is_copied_or_refused() {
    on_gpu(|client| {
        let (device, plain) = (client.default_device().unwrap(), DlpackFlags::empty());
        let array = Arc::new(DeviceArray::new(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]));
        let misaligned = tensor(&array, 4, &[4], &[1], plain).into_buffer(&device).unwrap();
        assert_eq!(floats(&doubler(client).run([misaligned]).unwrap()[0]), DOUBLED);
        for import in [Tensor::into_buffer, Tensor::into_buffer_without_copy] {
            let transposed = import(tensor(&array, 0, &[2, 2], &[1, 2], plain), &device).unwrap();
            assert_eq!(floats(&transposed), [0.0, 2.0, 1.0, 3.0]);
            assert_error(
                import(tensor(&array, 0, &[4], &[2], plain), &device),
                ErrorKind::Unsupported,
                &["strides [2]"],
            );
        }
        let least_aligned = tensor(&array, 16, &[4], &[1], plain).into_buffer(&device).unwrap();
        assert_eq!(floats(&doubler(client).run([least_aligned]).unwrap()[0]), [8.0, 10.0, 12.0, 14.0]);
    });
}
