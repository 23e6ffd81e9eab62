//! The ways to hear of a failure, in a folder. `servers::liveness` kills and pauses real processes.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use pjrt::{ErrorKind, Job, JobBuilder, JobFailure};

use super::{LONG, Minimal, begin, finish, node};
use crate::support::{Child, Fake, assert_error, eventually, file_url, memory, run, scratch};

const SECOND: Duration = Duration::from_secs(1);

fn in_folder(folder: &Path, id: usize, nodes: usize) -> JobBuilder {
    Job::builder().store_url(file_url(folder)).node(id, nodes).timeout(LONG)
}

fn join_all(folder: &Path, nodes: usize) -> Vec<Job> {
    finish((0..nodes).map(|id| begin(in_folder(folder, id, nodes))).collect())
}

/// In a child, joins as node 1 of 2 and then calls `end`. In the parent, returns node 0 once the child has ended.
fn outlive(folder: &Path, end: fn() -> !, before_the_end: impl FnOnce(&Job)) -> Job {
    if let Some(folder) = Child::case() {
        let job = in_folder(folder.as_ref(), 1, 2).heartbeat_timeout(2 * SECOND).join().unwrap();
        job.store().put("early", b"value").unwrap();
        job.barrier("end", LONG).unwrap();
        end();
    }
    let mut child = Child::new(folder.to_str().unwrap());
    let child = std::thread::spawn(move || run(&mut child.0));
    let job = in_folder(folder, 0, 2).join().unwrap();
    before_the_end(&job);
    job.barrier("end", LONG).unwrap();
    child.join().unwrap();
    job
}

fn die() -> ! {
    // SAFETY: it takes only a number.
    unsafe { libc::_exit(1) }
}

#[test]
fn a_death_reaches_every_kind_of_waiter() {
    let (folder, (tell, told), mut awaited) = (scratch(), mpsc::channel(), None);
    let job = outlive(folder.path(), die, |job| {
        assert_eq!((job.failure(), job.wait_for_failure(Duration::ZERO)), (None, None));
        job.check().unwrap();
        job.on_failure(|_| panic!("on purpose"));
        job.on_failure(move |failure| tell.send(failure).unwrap());
        (0..100_000).for_each(|_| drop(job.failed()));
        awaited = Some(job.failed());
    });
    let death = JobFailure::NodeDied(1);
    assert_error(job.store().get("late", Duration::MAX), ErrorKind::NodeFailed, &["\"late\"", "node 1 died"]);
    assert_eq!((told.recv().unwrap(), awaited.unwrap().wait().unwrap()), (death, death));
    assert_eq!((job.wait_for_failure(Duration::MAX), job.failed().wait().unwrap()), (Some(death), death));
    assert_error(job.check(), ErrorKind::NodeFailed, &["node 1 died", "file://"]);
    for _ in 0..2 {
        assert_error(job.barrier("step", Duration::MAX), ErrorKind::NodeFailed, &["node 1 died"]);
    }
    // The keys stay usable, as for a last word.
    assert_eq!(job.store().get("early", LONG).unwrap(), b"value");
    job.store().put("last", b"").unwrap();
}

#[test]
fn exiting_without_dropping_the_job_is_leaving() {
    let folder = scratch();
    let job = outlive(folder.path(), || std::process::exit(0), |_| {});
    assert_eq!(job.wait_for_failure(4 * SECOND), None);
    assert_error(job.barrier("step", LONG), ErrorKind::NodeFailed, &["node 1 left"]);
}

#[test]
fn exiting_with_an_error_fails_the_job() {
    let folder = scratch();
    let job = outlive(folder.path(), || pjrt::exit(3), |_| {});
    assert_eq!(job.wait_for_failure(LONG), Some(JobFailure::NodeLeft(1)));
}

#[test]
fn node_0_sends_heartbeats_while_it_clears_a_crashed_attempt() {
    let folder = scratch();
    let crashed: Vec<_> =
        [0, 1].map(|id| begin(in_folder(folder.path(), id, 2).heartbeat_timeout(Duration::MAX))).into();
    let crashed = finish(crashed);
    crashed[0].store().put("left over", b"").unwrap();
    std::mem::forget(crashed);
    // As if its nodes had promised heartbeats, and died.
    let store = pjrt::kv::open(&crate::support::file_url(folder.path())).unwrap();
    let area = store
        .list("")
        .unwrap()
        .iter()
        .find_map(|key| key.strip_suffix("data/left over").map(String::from))
        .unwrap();
    (0..2).for_each(|id| store.put(&format!("{area}live/timeout/{id}"), b"1000").unwrap());
    let files = || std::fs::read_dir(folder.path().join("v1")).unwrap().map(|entry| entry.unwrap().path());
    let left_over = files().find(|path| path.to_str().unwrap().ends_with("left%20over")).unwrap();
    for number in 0..30_000 {
        std::fs::File::create(format!("{}{number}", left_over.display())).unwrap();
    }
    let jobs =
        finish([0, 1].map(|id| begin(in_folder(folder.path(), id, 2).heartbeat_timeout(SECOND))).into());
    super::barriers::all_pass(&jobs, "step");
    assert!(jobs[1].failure().is_none() && files().count() < 20);
}

#[test]
fn the_plugin_is_told_and_runs_name_the_incarnations() {
    let (folder, fake, mut kept) = (scratch(), Fake::new(&[]), None);
    let _job = outlive(folder.path(), die, |job| {
        job.store().put("fake:local_topology/fake/1", b"<1>").unwrap();
        let client = fake.load().unwrap().client().option("abort_collectives_on_failure", true).job(job);
        let client = kept.insert(client.build().unwrap());
        assert_eq!(
            ["0.1", "1.2"].map(|process| fake.count(&format!("process {process} state 3 error 0:"))),
            [1, 1]
        );
        let text = "module attributes {mhlo.num_replicas = 2 : i32} {
            func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> } }";
        let program = client.compile(text).unwrap();
        let upload = |device| [client.upload([4]).to(device).copy(&[0.0_f32; 4]).unwrap()];
        program.run_all(program.devices().iter().map(upload)).unwrap();
        // The fake adds them up for each of its two devices.
        assert_eq!([fake.count("incarnation 0"), fake.count("incarnation 1")], [2, 4]);
    });
    eventually("the plugin is told", || fake.count("process 1.2 state 4 error 14:node 1 died") == 1);
}

#[test]
fn workers_may_hand_in_their_results_and_leave() {
    let folder = scratch();
    let mut jobs = join_all(folder.path(), 3);
    let (slow, quick, gatherer) = (jobs.remove(2), jobs.remove(1), jobs.remove(0));
    quick.store().put("1", b"one").unwrap();
    drop(quick);
    assert_error(gatherer.store().get("2", 2 * SECOND), ErrorKind::TimedOut, &["2.0s", "\"2\""]);
    slow.store().put("2", b"two").unwrap();
    drop(slow);
    assert_eq!(gatherer.wait_for_failure(2 * SECOND), None);
    assert_eq!(["1", "2"].map(|key| gatherer.store().get(key, LONG).unwrap()), [b"one", b"two"]);
    assert_error(
        gatherer.store().get("3", Duration::MAX),
        ErrorKind::TimedOut,
        &["no other node", "node 1 left"],
    );
    assert_eq!(gatherer.failure(), None);
}

#[test]
fn a_panic_fails_the_job() {
    let folder = scratch();
    let mut jobs = join_all(folder.path(), 3);
    let doomed = jobs.remove(0);
    std::thread::spawn(move || panic!("on purpose, in node {}", doomed.node_id())).join().unwrap_err();
    for job in jobs {
        assert_error(job.store().get("seed", LONG), ErrorKind::NodeFailed, &["node 0 left"]);
    }
}

#[test]
fn leaving_ends_a_wait_for_a_failure() {
    let folder = scratch();
    let (jobs, (tell, told)) = (join_all(folder.path(), 2), mpsc::channel());
    let awaited = jobs[0].failed();
    jobs[0].on_failure(move |failure| tell.send(failure).unwrap());
    drop(jobs);
    assert_error(awaited.wait(), ErrorKind::InvalidArgument, &["no longer in the job"]);
    told.recv().unwrap_err();
}

/// A node in a store of the user's own writes what one of release adfb730 does.
#[test]
fn a_node_without_heartbeats_is_never_taken_for_dead() {
    let folder = scratch();
    let built_in = pjrt::kv::open(&file_url(folder.path())).unwrap();
    let own = std::sync::Arc::new(Minimal(built_in.clone())) as _;
    let start = |store, id| begin(node(store, id, 3).heartbeat_timeout(SECOND));
    let mut jobs = finish(vec![start(&built_in, 0), start(&own, 1), start(&built_in, 2)]);
    assert_eq!(jobs.iter().map(Job::has_heartbeats).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(jobs[0].wait_for_failure(3 * SECOND), None);
    super::barriers::all_pass(&jobs, "step");
    jobs.pop();
    for job in jobs {
        assert_error(job.barrier("step", LONG), ErrorKind::NodeFailed, &["node 2 left"]);
    }
}

#[test]
fn the_heartbeat_timeout_has_limits() {
    let short = node(&memory(), 0, 1).heartbeat_timeout(SECOND / 2);
    assert_error(short.join(), ErrorKind::InvalidArgument, &["500ms", "at least a second"]);
    let folder = scratch();
    let start = |id| begin(in_folder(folder.path(), id, 2).heartbeat_timeout(Duration::MAX));
    assert!(!finish(vec![start(0), start(1)]).iter().any(Job::has_heartbeats));
}
