//! Noticing dead nodes on real servers, and only dead ones.

mod chaos;
mod nodes;

use std::time::{Duration, Instant};

use pjrt::{ErrorKind, Job, JobFailure};

use super::etcd::Etcd;
use super::harness::{Port, Process};
use super::redis::Redis;
use super::startup::on_threads;
use super::xla::{Xla, python};
use crate::kv::contract::LONG;
use crate::support::{assert_contains, assert_error, eventually, file_url, scratch};
use nodes::{Node, Plan, act_as_node};

const LIMIT: Duration = Duration::from_secs(5);
const ENDLESS: Plan =
    Plan { heartbeat_timeout: LIMIT, barriers: usize::MAX, is_hasty: false, keeps_key: true };

fn url_of(members: &[Etcd]) -> String {
    format!("etcd://{}", members.iter().map(|member| member.port.address()).collect::<Vec<_>>().join(","))
}

/// The barriers' own timeout would give another error.
fn killing_a_node_ends_the_barrier(url: &str, victim: usize) {
    let mut nodes: Vec<_> = (0..3).map(|id| Node::start(id, url)).collect();
    nodes[victim].await_barriers(5);
    drop(nodes.remove(victim));
    let killed = Instant::now();
    for outcomes in nodes.into_iter().map(Node::outcomes) {
        let expected = format!(
            "NodeFailed Some(NodeDied({victim})) the barrier \"step\" cannot pass: node {victim} died"
        );
        assert_contains(outcomes.last().unwrap(), &[&expected]);
    }
    println!(
        "{url}: the others had ended {:.1?} after the kill, with a limit of {LIMIT:?}",
        killed.elapsed()
    );
}

#[test]
fn a_kill_is_noticed_on_etcd() {
    if !act_as_node(ENDLESS) {
        let members = Etcd::cluster();
        killing_a_node_ends_the_barrier(&url_of(&members), 0);
    }
}

#[test]
fn a_kill_is_noticed_on_redis() {
    if !act_as_node(ENDLESS) {
        killing_a_node_ends_the_barrier(&Redis::start().url(), 1);
    }
}

#[test]
fn a_kill_is_noticed_in_a_folder() {
    if !act_as_node(ENDLESS) {
        killing_a_node_ends_the_barrier(&file_url(scratch().path()), 2);
    }
}

#[test]
fn a_kill_is_noticed_on_every_jaxlib() {
    if !act_as_node(ENDLESS) {
        for (victim, version) in ["0.9.2", "0.10.2", "0.12.2"].into_iter().enumerate() {
            let mut xla = Xla::stopped(version, 3);
            xla.options = format!(r#"{{"heartbeat_timeout": {}}}"#, LIMIT.as_secs());
            xla.resume();
            killing_a_node_ends_the_barrier(&xla.url(), victim);
        }
    }
}

/// JAX's process 0 aborts at the news, and its service with it.
#[test]
fn a_death_is_named_even_though_jax_then_aborts() {
    if act_as_node(ENDLESS) {
        return;
    }
    let port = Port::free();
    let mut command = python("0.12.2", "xla_stepper.py");
    let _jax = Process(command.arg(port.address()).stderr(std::process::Stdio::null()).spawn().unwrap());
    let [survivor, victim] = [1, 2].map(|id| Node::start(id, &format!("xla://{}", port.address())));
    victim.await_barriers(5);
    drop(victim);
    assert_contains(survivor.outcomes().last().unwrap(), &["NodeFailed Some(NodeDied(2))"]);
}

fn join_three(url: &str, limit: Duration) -> Vec<Job> {
    on_threads(0..3, |id| {
        Job::builder().store_url(url).node(id, 3).timeout(LONG).heartbeat_timeout(limit).join().unwrap()
    })
}

fn on_every_server(test: impl Fn(&str)) {
    test(&Etcd::start().url());
    test(&Redis::start().url());
    ["0.9.2", "0.12.2"].into_iter().for_each(|version| test(&Xla::start(version, 3).url()));
}

#[test]
fn a_second_job_waits_for_the_first_on_every_server() {
    let (etcd, redis) = (Etcd::start(), Redis::start());
    for url in [etcd.url(), redis.url()] {
        crate::job::rivals::a_second_job_is_refused_or_waits(&pjrt::kv::open(&url).unwrap());
    }
}

#[test]
fn a_restart_after_all_nodes_were_killed_needs_no_new_prefix_and_clears_their_keys() {
    if act_as_node(Plan { heartbeat_timeout: Duration::from_secs(2), ..ENDLESS }) {
        return;
    }
    let (etcd, redis, folder) = (Etcd::start(), Redis::start(), scratch());
    let urls = [etcd.url(), redis.url(), file_url(folder.path())];
    let killed: Vec<_> = urls.iter().flat_map(|url| (0..3).map(|id| Node::start(id, url))).collect();
    killed.iter().for_each(|node| node.await_barriers(3));
    drop(killed);
    on_threads(0..3, |index: usize| {
        drop(join_three(&urls[index], LIMIT));
        let store = pjrt::kv::open(&urls[index]).unwrap();
        eventually("two keys are left", || store.list("").unwrap().len() == 2);
    });
}

#[test]
fn a_node_that_leaves_is_named_at_a_barrier() {
    on_every_server(|url| {
        on_threads(join_three(url, LONG), |job| {
            job.barrier("step", LONG).unwrap();
            if job.node_id() != 1 {
                assert_error(job.barrier("step", LONG), ErrorKind::NodeFailed, &["node 1 left"]);
                assert_eq!(job.failure(), Some(JobFailure::NodeLeft(1)));
            }
        });
    });
}

#[test]
fn a_wait_for_a_key_ends_when_no_writer_remains() {
    on_every_server(|url| {
        on_threads(join_three(url, LONG), |job| {
            if job.node_id() == 0 {
                assert_error(job.store().get("result", LONG), ErrorKind::TimedOut, &["\"result\"", " left"]);
            }
        });
    });
}

#[test]
fn leases_and_heartbeats_go_with_their_nodes() {
    let (etcd, redis) = (Etcd::start(), Redis::start());
    let leases = || crate::support::run(&mut etcd.etcdctl(&["lease", "list"])).exits(0).stdout;
    let jobs = [join_three(&etcd.url(), LONG), join_three(&redis.url(), LONG)];
    assert_contains(leases(), &["found 3 leases"]);
    assert!(redis.ask("KEYS {pjrt}:1:heartbeat:*").starts_with("*3"));
    drop(jobs);
    assert_contains(leases(), &["found 0 leases"]);
    assert_eq!((etcd.raw_keys().len(), redis.ask("KEYS *live*")), (2, "*0\r\n".into()));
}

#[test]
fn a_long_outage_is_reported_and_the_job_goes_on_after_it() {
    let mut redis = Redis::start_with("redis-server", &["--appendonly", "yes", "--appendfsync", "always"]);
    let jobs = join_three(&redis.url(), Duration::from_secs(2));
    redis.kill();
    on_threads(&jobs, |job| {
        assert_error(job.barrier("step", LONG), ErrorKind::Unreachable, &["has been unreachable", "refused"]);
        assert_error(job.store().get("key", LONG), ErrorKind::Unreachable, &[&redis.url()]);
        assert_eq!(job.failure(), Some(JobFailure::StoreUnreachable));
    });
    redis.restart();
    on_threads(&jobs, |job| {
        eventually("the store is back", || job.check().is_ok());
        job.barrier("step", LONG).unwrap();
    });
}

#[test]
fn a_dead_service_is_unreachable_before_the_timeout() {
    let mut xla = Xla::start("0.12.2", 3);
    let jobs = join_three(&xla.url(), Duration::from_secs(1));
    xla.kill();
    on_threads(jobs, |job| assert_error(job.barrier("step", LONG), ErrorKind::Unreachable, &["process 0"]));
}

/// The service keeps to the timeout of the first to arrive, and would pass the barrier without the node that gave up.
#[test]
fn a_node_that_gives_up_on_the_service_ends_the_barrier_for_all() {
    let xla = Xla::start("0.12.2", 3);
    let jobs = join_three(&xla.url(), LONG);
    std::thread::scope(|scope| {
        let patient = scope.spawn(|| jobs[0].barrier("step", LONG));
        std::thread::sleep(Duration::from_millis(500));
        assert_error(jobs[1].barrier("step", Duration::ZERO), ErrorKind::TimedOut, &[]);
        assert_error(jobs[2].barrier("step", LONG), ErrorKind::TimedOut, &[]);
        assert_error(patient.join().unwrap(), ErrorKind::TimedOut, &[]);
    });
    on_threads(jobs, |job| job.barrier("step", LONG).unwrap());
}

/// The service remembers only the latest use of a name.
#[test]
fn a_node_that_is_a_use_behind_catches_up_with_the_same_outcomes() {
    for version in ["0.9.2", "0.12.2"] {
        let xla = Xla::start(version, 2);
        let jobs = super::startup::on_threads(0..2, |id| xla.node(id).join().unwrap());
        assert_error(jobs[0].barrier("step", Duration::ZERO), ErrorKind::TimedOut, &[]);
        let outcomes = on_threads(&jobs, |job| {
            let late = job.node_id() == 1;
            std::thread::sleep(Duration::from_millis(if late { 500 } else { 0 }));
            let mut outcomes = if late { vec![] } else { vec![Err(ErrorKind::TimedOut)] };
            outcomes.resize_with(4, || job.barrier("step", LONG).map_err(|error| error.kind()));
            outcomes
        });
        assert!(outcomes[0] == outcomes[1] && outcomes[0][3].is_ok(), "{outcomes:?}");
        on_threads(jobs, drop);
    }
}

#[test]
fn a_panic_fails_a_jax_job() {
    let mut xla = Xla::stopped("0.12.2", 3);
    xla.options = r#"{"heartbeat_timeout": 3}"#.into();
    xla.resume();
    let mut jobs = join_three(&xla.url(), LONG);
    let doomed = jobs.remove(1);
    std::thread::spawn(move || panic!("on purpose, in node {}", doomed.node_id())).join().unwrap_err();
    on_threads(jobs, |job| assert_eq!(job.wait_for_failure(LONG), Some(JobFailure::NodeLeft(1))));
}

#[test]
fn a_node_that_leaves_during_an_outage_has_not_died() {
    let mut redis = Redis::start_with("redis-server", &["--appendonly", "yes", "--appendfsync", "always"]);
    let mut jobs = join_three(&redis.url(), Duration::from_secs(6));
    redis.kill();
    jobs.pop();
    redis.restart();
    assert_eq!(jobs[1].wait_for_failure(Duration::from_secs(9)), None);
}

#[test]
fn a_redis_user_with_the_rights_for_keys_alone_still_joins() {
    let redis = Redis::start();
    let rights = "~{pjrt}:* +multi +exec +xadd +xread +zadd +zrem +zrangebylex +unlink +select";
    redis.ask(&format!("ACL SETUSER old on >pw {rights}\r\nACL SETUSER new on >pw {rights} +set +pttl"));
    let jobs = on_threads(["new", "old", "new"].into_iter().enumerate(), |(id, user)| {
        let node =
            Job::builder().store_url(format!("redis://{user}:pw@{}", redis.port.address())).node(id, 3);
        node.heartbeat_timeout(Duration::from_secs(1)).join().unwrap()
    });
    assert_eq!(jobs.iter().map(Job::has_heartbeats).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(jobs[0].wait_for_failure(Duration::from_secs(3)), None);
    on_threads(jobs, |job| job.barrier("step", LONG).unwrap());
}

#[test]
fn a_node_that_was_paused_for_too_long_learns_that_it_was_given_up() {
    if act_as_node(Plan { heartbeat_timeout: Duration::from_secs(2), ..ENDLESS }) {
        return;
    }
    let redis = Redis::start();
    let [first, paused, last] = [0, 1, 2].map(|id| Node::start(id, &redis.url()));
    paused.await_barriers(5);
    let outcomes = paused.process.paused(|| [first.outcomes(), last.outcomes()]);
    let own = paused.outcomes();
    assert_contains(own.last().unwrap(), &["this node, 1, was taken for dead"]);
    assert_eq!(outcomes.map(|outcomes| outcomes.len()), [own.len(); 2]);
}

#[test]
fn a_suspended_job_learns_that_another_has_taken_its_prefix() {
    if act_as_node(Plan { heartbeat_timeout: Duration::from_secs(2), keeps_key: false, ..ENDLESS }) {
        return;
    }
    let redis = Redis::start();
    let nodes = [0, 1, 2].map(|id| Node::start(id, &redis.url()));
    nodes.iter().for_each(|node| node.await_barriers(3));
    let [first, second, third] = nodes.each_ref().map(|node| &node.process);
    first.paused(|| second.paused(|| third.paused(|| drop(join_three(&redis.url(), LIMIT)))));
    let ends = nodes.map(|node| node.outcomes().pop().unwrap());
    ends.iter().for_each(|end| assert_contains(end, &["NodeFailed Some(NodeDied("]));
    assert_contains(ends.concat(), &["was taken for dead"]);
}

#[test]
fn a_join_ends_on_time_when_the_store_goes_away() {
    use super::startup::Metered;
    let redis = Redis::start();
    let node = Job::builder().store_url(redis.url()).node(0, 2).timeout(Duration::from_secs(2));
    let joining = std::thread::spawn(|| node.join());
    redis.await_waiters(1);
    // Reading still works, so the wait ends as usual. The write that follows is retried for what is left of the time.
    redis.ask(&format!("REPLICAOF 127.0.0.1 {}", Port::free().number));
    let error = assert_error(joining.join().unwrap(), ErrorKind::Unreachable, &["READONLY"]);
    assert_contains(error, &["within 0.0ns"]);
}
