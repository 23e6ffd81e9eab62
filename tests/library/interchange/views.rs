//! Views of foreign memory on the CPU plugin.

use pjrt::{Buffer, ElementType, ErrorKind, ForeignMemory, Result, Shape};

use super::{Owner, client, doubler, dynamic, run_one};
use crate::support::assert_error;

pub fn ints(dims: &[usize]) -> Shape {
    Shape::new(ElementType::S32, dims).unwrap()
}

pub fn lend(memory: ForeignMemory<'_>, owner: Owner) -> Result<Buffer> {
    // SAFETY: each test's owner holds its whole array, unless the view is to be refused.
    unsafe { memory.into_buffer(owner.start(), owner) }
}

#[test]
fn a_view_is_the_foreign_memory_in_any_place() {
    let client = client();
    for memory in client.memories() {
        let (owner, watch) = Owner::new(&[1, 2, 3]);
        let start = owner.start();
        let buffer = lend(client.foreign_memory(&ints(&[3])).on(&memory), owner).unwrap();
        assert_eq!((buffer.memory().unwrap(), buffer.device()), (memory.clone(), &memory.devices()[0]));
        assert_eq!(buffer.view::<i32>().unwrap().as_ptr(), start.cast());
        assert_eq!(buffer.download::<i32>().unwrap().wait().unwrap(), [1, 2, 3]);
        watch.assert_held();
        buffer.delete().unwrap();
        watch.assert_dropped_by_the_library();
    }
}

#[test]
fn donating_a_view_leaves_its_memory_alone() {
    let (client, (owner, watch)) = (client(), Owner::new(&[1, 2, 3]));
    let view = lend(client.foreign_memory(&ints(&[3])), owner).unwrap();
    let result = run_one(&doubler(&client, "3xi32"), view);
    watch.assert_dropped_by_the_library();
    assert_eq!(result.to_vec::<i32>().unwrap(), [2, 4, 6]);
}

#[test]
fn the_owner_outlives_the_work_on_a_dropped_view() {
    const LENGTH: usize = 1 << 20;
    let client = client();
    let array = format!("tensor<{LENGTH}xi32>");
    let compile =
        |body| client.compile(format!("func.func @main(%x: {array}) -> {array} {{ {body} }}")).unwrap();
    let identity = compile(format!("return %x : {array}"));
    let absolute = compile(format!("%y = stablehlo.abs %x : {array} return %y : {array}"));
    let double = doubler(&client, &format!("{LENGTH}xi32"));
    for round in 0..15 {
        let (owner, watch) = Owner::new(&vec![7; LENGTH]);
        let view = lend(client.foreign_memory(&ints(&[LENGTH])), owner).unwrap();
        let (download, expected) = match round % 5 {
            0 => (view.download::<i32>(), 7),
            1 => (view.copy_to(&client.devices()[1]).unwrap().download(), 7),
            2 => (run_one(&identity, &view).download(), 7),
            3 => (run_one(&absolute, &view).download(), 7),
            _ => (run_one(&double, &view).download(), 14),
        };
        drop(view);
        watch.assert_dropped_by_the_library();
        assert!(download.unwrap().wait().unwrap().iter().all(|value| *value == expected), "round {round}");
    }
}

#[test]
fn a_view_may_be_in_another_order() {
    let (client, (owner, _)) = (client(), Owner::new(&[1, 4, 2, 5, 3, 6]));
    let view = lend(client.foreign_memory(&ints(&[2, 3])).minor_to_major([0, 1]), owner).unwrap();
    assert_eq!(view.layout().unwrap().minor_to_major(), [0, 1]);
    assert_eq!(view.to_vec::<i32>().unwrap(), [1, 2, 3, 4, 5, 6]);
    assert_error(doubler(&client, "2x3xi32").run([&view]), ErrorKind::InvalidArgument, &["layout [0, 1]"]);
}

#[test]
fn narrow_elements_are_packed() {
    let (client, shape) = (client(), Shape::new(ElementType::U4, [2, 3]).unwrap());
    let packed = || Owner::new(&[0x21_u8, 0x43, 0x65]).0;
    let rows = lend(client.foreign_memory(&shape), packed()).unwrap();
    assert_eq!(rows.copy_to(&client.devices()[1]).unwrap().to_bytes().unwrap(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(run_one(&doubler(&client, "2x3xui4"), rows).to_bytes().unwrap(), [2, 4, 6, 8, 10, 12]);
    let columns = lend(client.foreign_memory(&shape).minor_to_major([0, 1]), packed()).unwrap();
    assert_eq!(columns.to_bytes().unwrap(), [1, 3, 5, 2, 4, 6]);
}

#[test]
fn a_refused_view_drops_its_owner() {
    let (client, other) = (client(), client().default_device().unwrap());
    let (matrix, invalid) = (client.foreign_memory(&ints(&[2, 2])), ErrorKind::InvalidArgument);
    for (memory, kind, words) in [
        (matrix.clone().on(&other), invalid, "another client"),
        (matrix.clone().minor_to_major([0]), invalid, "[0] is not an order"),
        (matrix.clone().minor_to_major([1, 1]), invalid, "[1, 1] is not an order"),
        (matrix.clone().minor_to_major([0, usize::MAX]), invalid, "is not an order"),
        (matrix.clone().after_stream(1), ErrorKind::Unsupported, "stream"),
        (client.foreign_memory(dynamic(&client).shape()), invalid, "dynamic shape"),
        (client.foreign_memory(&Shape::new(ElementType::U1, [8]).unwrap()), ErrorKind::Unsupported, "0.94"),
    ] {
        let (owner, watch) = Owner::new(&[0; 4]);
        assert_error(lend(memory, owner), kind, &[words]);
        watch.assert_dropped_here();
    }
    let (owner, watch) = Owner::new(&[0; 8]);
    // SAFETY: the array is inside the owner's, and a null pointer is refused.
    unsafe {
        assert_error(matrix.clone().into_buffer(owner.start().byte_add(16), owner), invalid, &["64 bytes"]);
        assert_error(matrix.into_buffer(std::ptr::null(), ()), invalid, &["null"]);
    }
    watch.assert_dropped_here();
}

#[test]
fn an_empty_view_needs_no_memory() {
    let (client, (owner, watch)) = (client(), Owner::new::<i32>(&[]));
    // SAFETY: there are no elements.
    let view = unsafe { client.foreign_memory(&ints(&[0, 3])).into_buffer(std::ptr::null(), owner) }.unwrap();
    assert_eq!(run_one(&doubler(&client, "0x3xi32"), view).to_vec::<i32>().unwrap(), [0; 0]);
    watch.assert_dropped_by_the_library();
}
