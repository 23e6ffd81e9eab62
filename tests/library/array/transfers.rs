//! Making, reading and moving arrays.

use fastrand::Rng;
use pjrt::ErrorKind::{InvalidArgument, NoDevices, NotFound};
use pjrt::array::{Array, Mesh, PartitionSpec, Placement};
use pjrt::{ElementType, Shape};

use super::{assert_counts, client, counting, numbers_in, random_dims, random_placement};
use crate::support::assert_error;

#[test]
fn any_array_is_made_read_and_resharded() {
    let (client, other, random) = (client(), client(), &mut Rng::with_seed(13));
    for _ in 0..400 {
        let dims = random_dims(random);
        let placement = random_placement(random, &client, dims.len());
        let array = Array::from_slice(&placement, &dims, &counting(&dims)).unwrap();
        assert_counts(&array, &placement);

        let mut asked = Vec::new();
        let from_fn = Array::from_fn(&placement, &dims, |ranges| {
            asked.push(ranges.to_vec());
            let (starts, extents): (Vec<_>, Vec<_>) =
                ranges.iter().map(|range| (range.start, range.len())).unzip();
            Ok(numbers_in(&dims, &starts, &extents))
        });
        assert_counts(&from_fn.unwrap(), &placement);
        let elements: usize =
            asked.iter().map(|ranges| ranges.iter().map(|it| it.len()).product::<usize>()).sum();
        assert_eq!(elements, array.shape().element_count(), "a shard was asked for twice");

        let mut buffers = array.clone().into_shards().unwrap();
        random.shuffle(&mut buffers);
        assert_counts(&Array::from_buffers(&placement, &dims, buffers).unwrap(), &placement);

        for client in [&client, &client, &other] {
            let target = random_placement(random, client, dims.len());
            assert_counts(&array.reshard(&target).unwrap(), &target);
        }
    }
}

#[test]
fn every_type_is_cut_and_joined() {
    let (client, random) = (client(), &mut Rng::with_seed(14));
    let mesh = Mesh::new(&client, [("x", 2), ("y", 3)]).unwrap();
    for element in crate::buffer::known_types() {
        let shape = Shape::new(element, [5, 4]).unwrap();
        let mask =
            if element == ElementType::Pred { 1 } else { u8::MAX >> 8_usize.saturating_sub(element.bits()) };
        let bytes: Vec<u8> = (0..shape.byte_count()).map(|_| random.u8(..) & mask).collect();
        let array = Array::from_bytes(&mesh.placement(["x", "y"]).unwrap(), &shape, &bytes).unwrap();
        let moved = array.reshard(&mesh.placement(["y", "x"]).unwrap()).unwrap();
        assert_eq!(moved.to_bytes().unwrap(), bytes, "{element}");
        let zeros = Array::zeros(array.placement(), &shape).unwrap();
        assert_eq!(zeros.to_bytes().unwrap(), vec![0; bytes.len()], "{element}");
    }
}

#[test]
fn an_array_moves_between_memories() {
    let on_device = Mesh::new(&client(), [("x", 2)]).unwrap().placement(["x"]).unwrap();
    let on_host = on_device.in_memory("pinned_host").unwrap();
    assert_eq!(
        (on_host.in_memory("device").unwrap(), on_host.memory_kind()),
        (on_device.clone(), Some("pinned_host"))
    );
    let moved = Array::from_slice(&on_device, [4], &counting(&[4])).unwrap().reshard(&on_host).unwrap();
    assert_counts(&moved, &on_host);
    assert!(moved.shards().iter().all(|shard| shard.memory().unwrap().kind() == "pinned_host"));
    assert_error(
        Array::from_buffers(&on_device, [4], moved.into_shards().unwrap()),
        InvalidArgument,
        &["kind of memory"],
    );
    assert_error(on_device.in_memory("tape"), NotFound, &["tape", "pinned_host"]);
}

#[test]
fn mistakes_are_refused() {
    let (client, other) = (client(), client());
    let devices = client.devices();
    assert_error(
        Mesh::new(&client, [("x", 4), ("y", 4)]),
        InvalidArgument,
        &["from 12 devices", "cpu_device_count"],
    );
    assert_error(Mesh::new(&client, [("x", usize::MAX), ("y", 2)]), InvalidArgument, &["from 12 devices"]);
    for axes in [[("x", 2), ("x", 2)], [("x", 0), ("y", 2)], [("", 2), ("y", 2)]] {
        assert_error(Mesh::new(&client, axes), InvalidArgument, &["name of its own"]);
    }
    assert_error(
        Mesh::new(&client, (0..).map(|axis: u64| (axis.to_string(), 1))),
        InvalidArgument,
        &["64 axes"],
    );
    assert_error(Mesh::from_devices(&[], [("x", 1)]), InvalidArgument, &["0 devices"]);
    for second in [&devices[0], &other.devices()[1]] {
        assert_error(
            Mesh::from_devices(&[devices[0].clone(), second.clone()], [("x", 2)]),
            InvalidArgument,
            &["different devices"],
        );
    }
    let described = Mesh::for_topology(&client.topology().unwrap(), [("x", 2)]).unwrap();
    assert_error(described.replicated(), NoDevices, &["Mesh::new"]);

    let mesh = Mesh::new(&client, [("x", 2), ("y", 2)]).unwrap();
    assert_error(
        mesh.placement(["z"]),
        InvalidArgument,
        &["\"z\"", "Mesh(\"x\": 2, \"y\": 2) does not have"],
    );
    assert_error(
        mesh.placement(PartitionSpec::new().dim(["x", "y"]).dim(["x"])),
        InvalidArgument,
        &["twice"],
    );
    let placement = mesh.placement([Some("x"), None]).unwrap();
    assert_error(Array::from_slice(&placement, [4], &[0; 4]), InvalidArgument, &["2 or more dimensions"]);
    assert_error(Array::from_slice(&placement, [2, 2], &[0; 5]), InvalidArgument, &["4 elements", "has 5"]);
    assert_error(
        Array::from_fn(&placement, [4, 2], |_| Ok(vec![0; 8])),
        InvalidArgument,
        &["[0..2, 0..2]", "has 8"],
    );
    assert_error(placement.ranges_of(&devices[4], [2, 2]), InvalidArgument, &["device 4"]);

    let array = Array::from_slice(&placement, [2, 2], &[0; 4]).unwrap();
    assert_error(array.to_vec::<f32>(), InvalidArgument, &["s32[2,2] as f32"]);
    assert_error(array.to_scalar::<i32>(), InvalidArgument, &["not one value"]);
    let shards = || array.clone().into_shards().unwrap();
    assert_error(
        Array::from_buffers(&placement, [2, 2], shards().drain(1..)),
        InvalidArgument,
        &["[0, 1, 2, 3]"],
    );
    assert_error(Array::from_buffers(&placement, [4, 2], shards()), InvalidArgument, &["s32[2,2]"]);
    let scalar = Array::from(client.scalar(7).unwrap());
    assert_eq!((scalar.to_scalar::<i32>().unwrap(), scalar.placement()), (7, &Placement::from(&devices[0])));
    assert_error(scalar.reshard(&placement), InvalidArgument, &["2 or more dimensions"]);
}
