//! Saving and restoring arrays. The safetensors crate reads what is written.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use pjrt::ErrorKind::{AlreadyExists, InvalidArgument, NotFound, Unsupported};
use pjrt::array::{Array, Mesh, Placement};
use pjrt::safetensors::{Checkpoint, TensorFile};
use pjrt::{Client, Code, ElementType, Job, Shape};
use safetensors::SafeTensors;

use super::{assert_counts, client, counting, random_dims, random_placement};
use crate::support::{Child, assert_contains, assert_error, eventually, in_child, install, memory, scratch};

fn files_in(folder: &Path) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

fn bytes(numbers: &[i32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn failed(client: &Client) -> Array {
    let (buffer, promise) = client.upload([4]).promise(ElementType::U8).unwrap();
    promise.fail(Code::ABORTED, "on purpose").unwrap();
    buffer.into()
}

#[test]
fn any_arrays_are_restored_onto_any_mesh() {
    let (client, random, folder) = (client(), &mut Rng::with_seed(16), scratch());
    let path = folder.path().join("all.safetensors");
    // The large ones have rows that are read one by one, and rows that are read together.
    let all_dims: Vec<Vec<usize>> =
        (0..200).map(|_| random_dims(random)).chain([vec![9, 9000], vec![40_000, 9]]).collect();
    let make = |dims: &Vec<usize>| {
        Array::from_slice(&random_placement(random, &client, dims.len()), dims, &counting(dims)).unwrap()
    };
    let arrays: Vec<Array> = all_dims.iter().map(make).collect();
    let name = |index: usize| format!("layers/\"é\".{index}");
    (0..).map(name).zip(&arrays).collect::<Checkpoint>().metadata("step", "7").save(&path).unwrap();

    let contents = std::fs::read(&path).unwrap();
    let (theirs, ours) = (SafeTensors::deserialize(&contents).unwrap(), TensorFile::open(&path).unwrap());
    assert_eq!((ours.metadata()["step"].as_str(), files_in(folder.path())), ("7", 1));
    let grid = Mesh::new(&client, [("x", 2), ("y", 3)]).unwrap().placement(["x", "y"]).unwrap();
    for (index, dims) in all_dims.iter().enumerate() {
        let view = theirs.tensor(&name(index)).unwrap();
        assert_eq!((view.shape(), view.data()), (&dims[..], &bytes(&counting(dims))[..]));
        let placement =
            if index < 200 { random_placement(random, &client, dims.len()) } else { grid.clone() };
        assert_counts(&ours.tensor(&name(index)).unwrap().upload_sharded(&placement).unwrap(), &placement);
    }
}

#[test]
fn a_type_is_saved_as_it_is_or_refused() {
    let (client, folder) = (client(), scratch());
    let (path, mut saved) = (folder.path().join("type.safetensors"), 0);
    let placement = Mesh::new(&client, [("x", 2)]).unwrap().placement([None, Some("x")]).unwrap();
    for element in crate::buffer::known_types() {
        let shape = Shape::new(element, [2, 3]).unwrap();
        let data: Vec<u8> = (0..shape.byte_count()).map(|index| u8::from(index % 3 == 0)).collect();
        match Checkpoint::new().array("a", &Array::from_bytes(&placement, &shape, &data).unwrap()).save(&path)
        {
            Err(error) => {
                drop(assert_error(Err::<(), _>(error), Unsupported, &["\"a\"", &shape.to_string()]))
            }
            Ok(()) => {
                let back = TensorFile::open(&path).unwrap().tensors()[0].upload_sharded(&placement).unwrap();
                assert_eq!((back.shape(), back.to_bytes().unwrap()), (&shape, data));
                saved += 1;
            }
        }
    }
    assert_eq!(saved, 20);
}

#[test]
fn a_failed_save_leaves_the_earlier_file() {
    let (client, folder) = (client(), scratch());
    let (path, link) = (folder.path().join("model.safetensors"), folder.path().join("latest"));
    let good = Array::from(client.scalar(1).unwrap());
    let one = || Checkpoint::new().array("good", &good);
    one().save(&path).unwrap();
    let before = std::fs::read(&path).unwrap();

    assert_contains(
        one().array("bad", &failed(&client)).save(&path).unwrap_err(),
        &["\"bad\"", "on purpose"],
    );
    assert_error(one().array("good", &good).save(&path), AlreadyExists, &["\"good\""]);
    assert_error(one().array("__metadata__", &good).save(&path), AlreadyExists, &["format"]);
    assert_error(one().save(folder.path().join("no/such")), NotFound, &["no/such"]);
    for path in [folder.path(), &folder.path().join("new/"), &folder.path().join("new/."), Path::new("")] {
        assert_error(one().save(path), InvalidArgument, &["not a regular file"]);
    }
    assert_eq!((std::fs::read(&path).unwrap(), files_in(folder.path())), (before, 1));

    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o400)).unwrap();
    symlink(&path, &link).unwrap();
    Checkpoint::new().save(&link).unwrap();
    assert!(link.is_symlink() && TensorFile::open(&path).unwrap().tensors().is_empty());
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o400);
}

#[test]
fn the_next_save_removes_what_a_killed_one_left_and_spares_a_live_one() {
    if let Some(path) = Child::case() {
        let (buffer, _unfulfilled) = client().upload([4]).promise(ElementType::U8).unwrap();
        // It waits for the array until it is killed.
        return Checkpoint::new().array("late", &Array::from(buffer)).save(path).unwrap();
    }
    install("cpu");
    let folder = scratch();
    let (path, other) = (folder.path().join("m".repeat(255)), folder.path().join("other"));
    let mut child = Child::new(path.to_str().unwrap()).0.stdout(std::process::Stdio::null()).spawn().unwrap();
    let has_begun = |entry: std::fs::DirEntry| entry.metadata().unwrap().len() > 0;
    eventually("the child's save begins", || folder.path().read_dir().unwrap().flatten().any(has_begun));
    let files_after_saving = |path| Checkpoint::new().save(path).map(|()| files_in(folder.path())).ok();

    let beside_a_live_save = files_after_saving(&path);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(beside_a_live_save, Some(2));
    assert_eq!(files_after_saving(&other), Some(3));
    assert_eq!(files_after_saving(&path), Some(2));
    assert!(path.exists() && other.exists());
}

#[test]
fn the_nodes_of_a_job_all_save_or_all_fail() {
    let (client, folder, store) = (client(), scratch(), memory());
    let (path, elsewhere) = (folder.path().join("job.safetensors"), scratch());
    let node = |id: usize| {
        let job = Job::builder().store(store.clone()).node(id, 3).join().unwrap();
        let own = Array::from_slice(&Placement::from(&client.devices()[0]), [4], &[id as u8; 4]).unwrap();
        let save = |name: &str, array: &Array, path: &Path| {
            Checkpoint::new().array(name, array).save_in_job(&job, path, Duration::from_secs(120))
        };
        (0..3).for_each(|_| save("first", &own, &path).unwrap());
        assert_eq!(job.store().list("").unwrap().len(), 8, "an earlier save's keys remain");
        job.barrier("counted", Duration::from_secs(120)).unwrap();
        assert_contains(
            save(if id == 2 { "other" } else { "a" }, &own, &path).unwrap_err(),
            &["nodes 0 and 2"],
        );
        assert_contains(
            save("a", &if id == 0 { failed(&client) } else { own.clone() }, &path).unwrap_err(),
            &["on purpose"],
        );
        let unshared = if id == 1 { elsewhere.path().join("job.safetensors") } else { path.clone() };
        assert_contains(save("a", &own, &unshared).unwrap_err(), &["all the nodes share"]);
        job.barrier("done", Duration::from_secs(120)).unwrap();
        if id == 0 {
            let alone = Checkpoint::new().save_in_job(&job, &path, Duration::from_millis(1));
            assert_error(alone, pjrt::ErrorKind::TimedOut, &["node 1"]);
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|id| drop(scope.spawn(move || node(id)))));
    assert_eq!(TensorFile::open(&path).unwrap().tensor("first").unwrap().bytes().unwrap().as_ref(), [0; 4]);
    assert_eq!(files_in(folder.path()), 1);
}

#[test]
fn a_node_that_gives_up_keeps_node_0_from_saving() {
    let (client, folder, store) = (client(), scratch(), memory());
    let (slow, promise) = client.upload([]).promise(ElementType::S32).unwrap();
    let join = |id| Job::builder().store(store.clone()).node(id, 2).join().unwrap();
    let save = |job: &Job, array: &Array, timeout| {
        Checkpoint::new().array("a", array).save_in_job(job, folder.path().join("a"), timeout)
    };
    std::thread::scope(|scope| {
        let first = scope.spawn(|| save(&join(0), &slow.into(), Duration::from_secs(120)));
        let (job, one) = (join(1), client.scalar(1).unwrap());
        assert_error(
            save(&job, &client.scalar(1).unwrap().into(), Duration::from_millis(200)),
            pjrt::ErrorKind::TimedOut,
            &["node 0"],
        );
        promise.fulfill(one).unwrap();
        assert_error(first.join().unwrap(), pjrt::ErrorKind::TimedOut, &["gave up"]);
    });
    assert_eq!(files_in(folder.path()), 0);
}

#[test]
fn the_same_checkpoint_has_the_same_bytes_behind_a_new_link() {
    let folder = scratch();
    symlink("target", folder.path().join("link")).unwrap();
    let checkpoint = (0..20).fold(Checkpoint::new(), |all, key| all.metadata(key.to_string(), ""));
    ["link", "other"].iter().for_each(|name| checkpoint.save(folder.path().join(name)).unwrap());
    let [first, second] = ["target", "other"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    assert_eq!(first, second);
}

#[test]
fn a_full_disk_is_an_error() {
    in_child(&["cpu"], || {
        let (client, folder) = (client(), scratch());
        let large = Array::from(client.buffer(&[0_u8; 10_000], [10_000]).unwrap());
        // SAFETY: the limit is a live struct, and ignoring the signal only turns it into an error.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 5000, rlim_max: 5000 });
        }
        let outcome = Checkpoint::new().array("a", &large).save(folder.path().join("large"));
        assert_error(outcome, pjrt::ErrorKind::Io, &["cannot write", "large"]);
        assert_eq!(files_in(folder.path()), 0);
    });
}
