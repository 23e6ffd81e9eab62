//! The strided copy, against the definition of strides: an element is at the offset plus each index times its stride.

use fastrand::Rng;
use pjrt::{Client, ElementType, ErrorKind};

use super::{both_paths, client};
use crate::support::assert_error;

/// A part of a larger array, whose dimensions are in any order and may be cropped, stepped over or reversed.
#[derive(Debug)]
struct View {
    dims: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    /// Of the larger array.
    length: usize,
}

impl View {
    fn random(random: &mut Rng, dims: &[usize]) -> Self {
        let (mut order, is_plain) = (Vec::from_iter((0..dims.len()).rev()), random.bool());
        if random.u8(..4) > 0 {
            random.shuffle(&mut order);
        }
        let mut view = Self { dims: dims.into(), strides: vec![0; dims.len()], offset: 0, length: 1 };
        for axis in order {
            let mut rarely = || usize::from(!is_plain && random.u8(..5) == 0);
            let (stride, margin, is_reversed) = (view.length * (1 + rarely()), rarely(), rarely() == 1);
            view.strides[axis] = if is_reversed { -(stride as isize) } else { stride as isize };
            view.offset += stride * (margin + if is_reversed { dims[axis] - 1 } else { 0 });
            view.length = stride * (dims[axis] + margin);
        }
        view
    }

    /// In row-major order.
    fn positions(&self) -> Vec<usize> {
        self.dims.iter().zip(&self.strides).fold(vec![self.offset], |outer, (length, stride)| {
            let along = |start: usize| {
                (0..*length as isize).map(move |index| (start as isize + index * stride) as usize)
            };
            outer.into_iter().flat_map(along).collect()
        })
    }
}

fn up_and_down(client: &Client, random: &mut Rng, element: ElementType, dims: &[usize]) {
    let (mut from, to, width) = (View::random(random, dims), View::random(random, dims), element.bytes());
    if !dims.is_empty() && random.u8(..6) == 0 {
        from.strides[random.usize(..dims.len())] = 0;
    }
    let (mut source, mut expected) = (vec![0; from.length * width], vec![7; to.length * width]);
    random.fill(&mut source);
    let mut target = expected.clone();
    let upload = client.upload(dims).bytes_of(element).offset(from.offset).strides(&from.strides);
    let buffer = upload.copy(&source).unwrap();
    let dense = buffer.to_bytes().unwrap();
    for ((from, to), element) in from.positions().into_iter().zip(to.positions()).zip(dense.chunks(width)) {
        assert!(source[from * width..][..width] == *element, "{buffer:?}");
        expected[to * width..][..width].copy_from_slice(element);
    }
    buffer.read_bytes_strided_into(&mut target, to.offset, &to.strides).unwrap();
    assert!(target == expected, "{buffer:?} to {to:?}");
}

#[test]
fn any_view_is_gathered_and_scattered() {
    use ElementType::*;
    let (clients, mut random) = (both_paths(), Rng::with_seed(24));
    for round in 0..600 {
        let mut room = 6000;
        let dim = |_| {
            let length = random.choice([1, 2, 3, 3, 4, 5, 8, 16, 17, 33, 70, 600]).unwrap().min(room);
            room /= length;
            length
        };
        let dims: Vec<usize> = (0..round % 7).map(dim).collect();
        up_and_down(&clients[round % 2], &mut random, [U8, U16, U32, U64, C128][round % 5], &dims);
    }
}

#[test]
fn a_view_that_two_threads_share_is_too() {
    let (client, mut random) = (client(), Rng::with_seed(24));
    for dims in [&[523, 517][..], &[3, 301, 299], &[4; 9], &[2, 140_001], &[270_001]] {
        up_and_down(&client, &mut random, ElementType::C128, dims);
    }
    up_and_down(&client, &mut random, ElementType::U32, &[1031, 1029]);
}

#[test]
fn strides_that_leave_the_target_or_overlap_write_nothing() {
    let (buffer, mut target) = (client().buffer(&[1, 2, 3, 4, 5, 6], [2, 3]).unwrap(), [9; 6]);
    for (offset, strides, words) in [
        (1, &[3, 1][..], "elements 1 to 6"),
        (0, &[-3, 1], "elements -3 to 2"),
        (usize::MAX, &[isize::MAX, isize::MIN], "the data has 6"),
        (0, &[1], "1 strides"),
        (0, &[0, 1], "may share places"),
        (0, &[2, 1], "may share places"),
    ] {
        assert_error(
            buffer.read_strided_into(&mut target, offset, strides),
            ErrorKind::InvalidArgument,
            &[words],
        );
    }
    assert_error(
        buffer.read_strided_into(&mut [0_u32; 6], 0, [3, 1]),
        ErrorKind::InvalidArgument,
        &["as u32"],
    );
    assert_eq!(target, [9; 6]);
}
