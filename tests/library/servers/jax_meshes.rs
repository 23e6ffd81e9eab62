//! Placement and the order of devices, against JAX's.

use fastrand::Rng;
use pjrt::array::Mesh;
use pjrt::{DeviceDescription, Result};
use serde_json::{Value as Json, json};

use crate::array::{client, random_mesh, random_spec};
use crate::support::{Fake, clean, run, scratch};

/// Compares our answers with JAX's, and returns how many JAX gave.
pub fn assert_jax_agrees(cases: Vec<(Json, Json)>) -> usize {
    let (folder, (questions, ours)): (_, (Vec<Json>, Vec<Json>)) = (scratch(), cases.into_iter().unzip());
    let path = folder.path().join("questions.json");
    std::fs::write(&path, serde_json::to_vec(&questions).unwrap()).unwrap();
    let mut python = clean(super::harness::installed("jax-0.12.2/bin/python"));
    let theirs = run(python.args(["-c", include_str!("jax_meshes.py")]).arg(path)).exits(0).json();
    let answered = (0..ours.len()).filter(|index| !theirs[index].is_null());
    answered.inspect(|index| assert_eq!(ours[*index], theirs[index], "{}", questions[*index])).count()
}

#[test]
fn each_device_holds_what_it_does_in_jax() {
    let (client, random) = (client(), &mut Rng::with_seed(17));
    let case = |_| {
        let (mesh, rank) = (random_mesh(random, &client), random.usize(..=4));
        let (spec, grid) = random_spec(random, &mesh, rank);
        // JAX takes only dimensions that divide.
        let dims: Vec<usize> = grid.iter().map(|shards| shards * random.usize(1..=5)).collect();
        let placement = mesh.placement(&spec).unwrap();
        let ranges = |id: &i32| placement.ranges_of(&client.device(*id).unwrap(), &dims).unwrap();
        let edges = |id| Json::from_iter(ranges(id).iter().map(|range| json!([range.start, range.end])));
        let ((names, sizes), spec): ((Vec<_>, Vec<_>), Vec<_>) = (mesh.axes().unzip(), spec.dims().collect());
        let question =
            json!({"ids": mesh.device_ids(), "names": names, "sizes": sizes, "spec": spec, "dims": dims});
        (question, mesh.device_ids().iter().map(edges).collect())
    };
    assert_eq!(assert_jax_agrees((0..1000).map(case).collect()), 1000);
}

/// Every mesh of up to three axes, on all the devices and on the first half.
pub fn orders(
    devices: &[DeviceDescription],
    make: impl Fn(Vec<(String, usize)>) -> Result<Mesh>,
) -> Vec<(Json, Json)> {
    let describe = |device: &DeviceDescription| {
        let (coords, core) =
            (device.attributes()["coords"].as_ints(), device.attributes()["core_on_chip"].as_int());
        json!({"id": device.id(), "device_kind": device.kind(), "coords": coords, "core_on_chip": core})
    };
    let described: Json = devices.iter().map(describe).collect();
    let divisors = |count: usize| (1..=count).filter(move |divisor| count.is_multiple_of(*divisor));
    let mut meshes = Vec::new();
    for count in [devices.len(), devices.len() / 2] {
        meshes.push(vec![count]);
        for first in divisors(count) {
            meshes.push(vec![first, count / first]);
            meshes.extend(divisors(count / first).map(|second| vec![first, second, count / first / second]));
        }
    }
    let case = |sizes: Vec<usize>| {
        let mesh = make((0..).map(|axis: u8| axis.to_string()).zip(sizes.iter().copied()).collect()).unwrap();
        let mut ids = mesh.device_ids().to_vec();
        ids.sort_unstable();
        ids.dedup();
        assert_eq!(ids.len(), sizes.iter().product::<usize>());
        (json!({"devices": described, "sizes": sizes}), json!(mesh.device_ids()))
    };
    meshes.into_iter().map(case).collect()
}

#[test]
fn a_torus_is_ordered_as_in_jax() {
    const FLAT: &[&str] =
        &["2 2 1 1", "2 4 1 1", "4 2 1 1", "2 2 2 1", "4 4 1 1", "4 8 1 1", "8 8 1 1", "8 16 1 1"];
    const SOLID: &[&str] =
        &["2 2 1 1", "2 2 2 1", "2 2 4 1", "2 4 4 1", "4 4 4 1", "4 4 8 1", "4 4 12 1", "2 2 2 2"];
    const TWO_CORES: &[&str] = &["2 2 1 2", "2 2 2 2", "2 2 4 2", "2 4 4 2", "4 4 4 2"];
    let generations = [
        ("TPU v3", &["2 2 1 2", "4 4 1 2"][..]),
        ("TPU v4", SOLID),
        ("TPU v4 lite", &["2 2 1 1", "2 4 1 1"]),
        ("TPU v5 lite", FLAT),
        ("TPU v5", SOLID),
        ("TPU v6 lite", FLAT),
        ("TPU7x", TWO_CORES),
        ("TPU8i", &["2 1 1 2", "2 2 2 2"]),
    ];
    let (fake, mut cases) = (Fake::with_quirks(&[], &["has_torus"]), Vec::new());
    let plugin = fake.load().unwrap();
    for (kind, torus) in generations.iter().flat_map(|(kind, all)| all.iter().map(move |torus| (kind, torus)))
    {
        let count: usize = torus.split(' ').map(|size| size.parse::<usize>().unwrap()).product();
        fake.set(&[&format!("devices {count}"), &format!("kind {kind}"), &format!("torus {torus}")]);
        let client = plugin.client().build().unwrap();
        let devices: Vec<_> = client.devices().iter().map(|device| device.description().clone()).collect();
        cases.extend(orders(&devices, |axes| Mesh::new(&client, axes)));
    }
    let (asked, answered) = (cases.len(), assert_jax_agrees(cases));
    println!("JAX has {answered} of {asked} meshes");
    assert!(answered > asked * 9 / 10);
}
