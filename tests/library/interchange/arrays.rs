//! The arrays of ndarray, on the CPU plugin.

use ndarray::{
    Array, Array0, Array1, Array2, Array3, ArrayD, ArrayRef2, ArrayView, ArrayView1, ArrayView2, ArrayViewD,
    Axis, ShapeBuilder, Slice, arr0, array, s,
};
use pjrt::element::Complex;
use pjrt::{Client, Element, ErrorKind};

use super::{client, column_major, dynamic};
use crate::buffer::events::failed_result;
use crate::support::assert_error;

/// Slices, reverses, transposes and broadcasts at random.
fn any_view_survives<T: Element + PartialEq + std::fmt::Debug>(client: &Client, element: fn(usize) -> T) {
    let mut random = fastrand::Rng::with_seed(size_of::<T>() as u64);
    for _ in 0..400 {
        let dims = Vec::from_iter((0..random.usize(..5)).map(|_| random.usize(1..6)));
        let elements = (0..dims.iter().product()).map(element).collect();
        let whole = ArrayD::from_shape_vec(dims.clone(), elements).unwrap();
        let mut view = whole.view();
        for (axis, length) in dims.iter().enumerate() {
            let start = if random.u8(..4) == 0 { random.usize(..=*length) } else { 0 };
            let step = random.choice([1, 1, 1, -1, -1, 2, -3]).unwrap();
            view.slice_axis_inplace(Axis(axis), Slice::new(start as isize, None, step));
        }
        let mut order = Vec::from_iter(0..dims.len());
        random.shuffle(&mut order);
        let view = view.permuted_axes(order);
        let wider =
            Vec::from_iter(view.shape().iter().map(|dim| if *dim == 1 { random.usize(1..4) } else { *dim }));
        let view = view.broadcast(wider).unwrap();
        let buffer = client.upload_ndarray(&view).unwrap();
        assert_eq!(ArrayD::<T>::try_from(&buffer).unwrap(), view, "strides {:?}", view.strides());
    }
}

#[test]
fn any_view_of_any_width_is_uploaded() {
    let client = client();
    any_view_survives(&client, |index| index % 3 == 0);
    any_view_survives(&client, |index| index as u16);
    any_view_survives(&client, |index| index as f32);
    any_view_survives(&client, |index| index as i64);
    any_view_survives(&client, |index| Complex { re: index as f64, im: -1.0 });
}

#[test]
fn every_kind_of_array_goes_to_any_place() {
    let (client, matrix) = (client(), array![[1, 2], [3, 4]]);
    let (device, memory) = (client.devices().pop().unwrap(), client.memories().pop().unwrap());
    let reference: &ArrayRef2<i32> = &matrix;
    let buffers = [
        client.upload_ndarray(&matrix),
        client.upload_ndarray(reference),
        client.upload_ndarray_to(&matrix.to_shared(), &device),
        client.upload_ndarray_to(&matrix.clone().view_mut(), &memory),
    ]
    .map(Result::unwrap);
    buffers.iter().for_each(|buffer| assert_eq!(Array2::<i32>::try_from(buffer).unwrap(), matrix));
    assert_eq!((buffers[2].device(), buffers[3].memory().unwrap()), (&device, memory));
    assert_eq!(Array0::<u8>::try_from(&client.upload_ndarray(&arr0(7_u8)).unwrap()).unwrap(), arr0(7));
}

#[test]
fn the_gaps_of_a_view_are_not_touched() {
    // SAFETY: it takes only a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new and never unmapped, and the rows lie in its first and last pages.
    let rows = unsafe {
        let start = libc::mmap(std::ptr::null_mut(), 3 * page, access, flags, -1, 0).cast::<u8>();
        start.write_bytes(1, page);
        start.add(2 * page).write_bytes(2, page);
        assert_eq!(libc::mprotect(start.add(page).cast(), page, libc::PROT_NONE), 0);
        ArrayView::from_shape_ptr((2, page).strides((2 * page, 1)), start)
    };
    for view in [rows, rows.t(), rows.slice(s![..;-1, ..])] {
        assert_eq!(Array2::<u8>::try_from(&client().upload_ndarray(&view).unwrap()).unwrap(), view);
    }
}

#[test]
fn a_view_is_the_buffers_own_memory_in_its_own_order() {
    let client = client();
    let matrix = array![[1, 2, 3], [4, 5, 6]];
    for (buffer, strides) in
        [(client.upload_ndarray(&matrix).unwrap(), [3, 1]), (column_major(&client), [1, 2])]
    {
        let view = ArrayView2::<i32>::try_from(&buffer).unwrap();
        assert_eq!((view, view.strides()), (matrix.view(), &strides[..]));
        assert_eq!(view.as_ptr().addr(), buffer.address().unwrap());
        assert_eq!(ArrayViewD::<i32>::try_from(&buffer).unwrap(), matrix.view().into_dyn());
        let owned = Array2::<i32>::try_from(&buffer).unwrap();
        assert!(owned == matrix && owned.is_standard_layout());
    }
    let empty = client.upload_ndarray(&Array::<f32, _>::zeros((3, 0))).unwrap();
    assert_eq!(ArrayView2::<f32>::try_from(&empty).unwrap().shape(), [3, 0]);
}

#[test]
fn a_dynamic_buffer_is_downloaded_at_its_actual_size() {
    let buffer = dynamic(&client());
    assert_eq!(Array1::<i32>::try_from(&buffer).unwrap(), array![1, 2]);
    assert_error(ArrayView1::<i32>::try_from(&buffer), ErrorKind::Unsupported, &["to_vec"]);
}

#[test]
fn the_wrong_rank_type_or_size_is_an_error() {
    let (client, invalid) = (client(), ErrorKind::InvalidArgument);
    let buffer = client.buffer(&[1, 2], [1, 2]).unwrap();
    assert_error(Array3::<i32>::try_from(&buffer), invalid, &["s32[1,2]", "3 dimensions"]);
    assert_error(ArrayView1::<i32>::try_from(&buffer), invalid, &["s32[1,2]", "1 dimensions"]);
    assert_error(Array2::<f32>::try_from(&buffer), invalid, &["as f32"]);
    assert_error(ArrayView2::<u32>::try_from(&buffer), invalid, &["as u32"]);

    let failed = failed_result(&client);
    assert_eq!(ArrayViewD::<f32>::try_from(&failed).unwrap_err().code(), failed.wait().unwrap_err().code());

    let one = arr0(1_u8);
    assert_error(
        client.upload_ndarray(&one.broadcast(1 << 55).unwrap()),
        ErrorKind::OutOfMemory,
        &["allocate"],
    );
    assert_error(client.upload_ndarray(&one.broadcast(1 << 60).unwrap()), invalid, &["too large"]);
    assert_error(client.upload_ndarray(&one.broadcast(vec![1; 65]).unwrap()), invalid, &["65 dimensions"]);
}
