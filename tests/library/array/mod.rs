//! Meshes and whole arrays. servers/jax_meshes.rs compares their placement with JAX's.

mod checkpoints;
mod fake;
mod running;
mod transfers;

use fastrand::Rng;
use pjrt::Client;
use pjrt::array::{Array, Mesh, PartitionSpec, Placement};

use crate::support::cpu;

pub const DEVICES: usize = 12;

pub fn client() -> Client {
    cpu().client().option("cpu_device_count", DEVICES).build().unwrap()
}

/// A mesh of shuffled devices.
pub fn random_mesh(random: &mut Rng, client: &Client) -> Mesh {
    let mut left = DEVICES;
    let mut axes = Vec::new();
    for name in ["x", "the \"y\"", "z"].into_iter().take(random.usize(1..=3)) {
        axes.push((name, random.usize(1..=left.min(4))));
        left /= axes[axes.len() - 1].1;
    }
    let mut devices = client.devices();
    random.shuffle(&mut devices);
    Mesh::from_devices(&devices[..axes.iter().map(|(_, size)| size).product()], axes).unwrap()
}

/// A spec of at most `rank` dimensions, and the number of shards along each of those.
pub fn random_spec(random: &mut Rng, mesh: &Mesh, rank: usize) -> (PartitionSpec, Vec<usize>) {
    let mut axes: Vec<(&str, usize)> = mesh.axes().collect();
    random.shuffle(&mut axes);
    let (mut spec, mut grid) = (PartitionSpec::new(), vec![1; rank]);
    for shards in grid.iter_mut().take(rank.saturating_sub(random.usize(..4) / 3)) {
        let own = axes.split_off(axes.len().saturating_sub(random.usize(..=2)));
        *shards = own.iter().map(|(_, size)| size).product();
        spec = spec.dim(own.iter().map(|(name, _)| *name));
    }
    (spec, grid)
}

fn random_placement(random: &mut Rng, client: &Client, rank: usize) -> Placement {
    let mesh = random_mesh(random, client);
    mesh.placement(random_spec(random, &mesh, rank).0).unwrap()
}

fn random_dims(random: &mut Rng) -> Vec<usize> {
    (0..random.usize(..=3)).map(|_| random.usize(..=7)).collect()
}

/// 1, 2, 3 and so on, so that no element is like padding.
pub fn counting(dims: &[usize]) -> Vec<i32> {
    (1..=dims.iter().product::<usize>() as i32).collect()
}

/// The row-major numbers, from 1, of a box that starts at `starts`. Those outside the array are 0.
fn numbers_in(dims: &[usize], starts: &[usize], extents: &[usize]) -> Vec<i32> {
    let number = |mut cell: usize| {
        let (mut number, mut stride) = (1, 1);
        for axis in (0..dims.len()).rev() {
            let index = starts[axis] + cell % extents[axis];
            if index >= dims[axis] {
                return 0;
            }
            (number, stride, cell) = (number + index * stride, stride * dims[axis], cell / extents[axis]);
        }
        number as i32
    };
    (0..extents.iter().product()).map(number).collect()
}

/// Checks the whole of an array of [`counting`], and each of this process's buffers.
#[track_caller]
fn assert_counts(array: &Array, placement: &Placement) {
    assert_eq!(array.to_vec::<i32>().unwrap(), counting(array.shape().dims()), "{array:?}");
    assert_shards_count(array, placement);
}

#[track_caller]
pub fn assert_shards_count(array: &Array, placement: &Placement) {
    let (dims, devices) = (array.shape().dims(), placement.addressable_devices());
    assert_eq!((array.placement(), array.shards().len()), (placement, devices.len()));
    for (shard, device) in array.shards().iter().zip(&devices) {
        let starts: Vec<usize> =
            placement.ranges_of(device, dims).unwrap().iter().map(|range| range.start).collect();
        assert_eq!((shard.device(), shard.shape()), (device, &placement.shard_shape(array.shape()).unwrap()));
        assert_eq!(
            shard.to_vec::<i32>().unwrap(),
            numbers_in(dims, &starts, shard.shape().dims()),
            "{array:?}"
        );
    }
}
