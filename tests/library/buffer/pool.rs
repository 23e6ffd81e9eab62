//! The host memory that uploads reuse.

use pjrt::{Client, ElementType};

use crate::executable::overhead::peak_growth;
use crate::support::{Child, eventually, install};

const MIB: usize = 1 << 20;

fn resident() -> usize {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
}

/// In a child, where freed memory goes back to the system at once.
fn alone(body: impl FnOnce(Client)) {
    if Child::case().is_some() {
        return body(Client::cpu().unwrap());
    }
    install("cpu");
    let mut child = Child::new("");
    child.0.env("MALLOC_MMAP_THRESHOLD_", "131072");
    print!("{}", child.passes().stdout);
}

#[test]
fn memory_is_reused_only_once_its_buffer_has_gone_and_shows_nothing_of_it() {
    alone(|client| {
        let address = |buffer: &pjrt::Buffer| buffer.view::<u8>().unwrap().as_ptr();
        let kept = client.buffer(&vec![1_u8; 5 * MIB], [5 * MIB]).unwrap();
        let secret = address(&client.buffer(&vec![2_u8; 5 * MIB], [5 * MIB]).unwrap());
        let length = 5 * MIB - 999;
        let zeros = client.upload([length]).zeros(ElementType::U8).unwrap();
        assert!(address(&zeros) == secret && zeros.to_bytes().unwrap() == vec![0; length]);
        drop(zeros);
        let repeated = client.upload([length]).strides([0]).copy(&[3_u8]).unwrap();
        assert!(address(&repeated) == secret && repeated.to_bytes().unwrap() == vec![3; length]);
        assert!(kept.to_bytes().unwrap() == vec![1; 5 * MIB]);
    });
}

#[test]
fn the_plugins_own_large_arrays_are_recycled_and_given_back() {
    alone(|client| {
        let (length, address) = (10 * MIB, |buffer: &pjrt::Buffer| buffer.view::<f32>().unwrap().as_ptr());
        let (double, data, before) = (super::doubler(&client, length), vec![1.5_f32; length], resident());
        let (x, mut seen) = (client.buffer(&data, [length]).unwrap(), std::collections::HashSet::new());
        for _ in 0..10 {
            let [y] = double.run([&x]).unwrap().into_array().unwrap();
            let copy = y.copy_to(&client.devices()[1]).unwrap();
            assert!(copy.view::<f32>().unwrap().iter().step_by(999).all(|each| *each == 3.0));
            seen.extend([address(&y), address(&copy)]);
        }
        assert!(seen.len() <= 6 && seen.iter().all(|start| start.addr() % (2 * MIB) == 0), "{seen:?}");
        drop(x);
        eventually("the pool is empty", || resident() < before + 16 * MIB);
    });
}

#[test]
fn memory_is_flat_over_many_transfers_and_is_given_back() {
    alone(|client| {
        let mut random = fastrand::Rng::with_seed(18);
        let mut source = vec![0; 17 * MIB];
        random.fill(&mut source);
        let (mut target, mut levels) = (source.clone(), Vec::new());
        let before = resident();
        for _ in 0..10 {
            for _ in 0..1000 {
                let length = 2_f64.powf(10.0 + 14.0 * random.f64()) as usize;
                let data = &source[random.usize(..MIB)..][..length];
                client.buffer(data, [length]).unwrap().read_into(&mut target[..length]).unwrap();
                assert!(target[..length] == *data);
            }
            levels.push(resident().saturating_sub(before) / MIB);
        }
        println!("MiB held after each 1,000 transfers: {levels:?}");
        // One block of each size up to 16 MiB makes 200 MiB.
        assert!(levels.iter().all(|level| *level < 220), "{levels:?}");
        eventually("the pool is empty", || resident() < before + 16 * MIB);
    });
}

#[test]
fn idle_memory_makes_way_for_other_sizes() {
    alone(|client| {
        let data = vec![1_u8; 128 * MIB];
        let upload = |mib: usize| client.buffer(&data[..mib * MIB], [mib * MIB]).unwrap().wait().unwrap();
        assert!(peak_growth(|| (64..=128).step_by(8).for_each(upload)) < (256 + 128 + 16) * MIB);
    });
}
