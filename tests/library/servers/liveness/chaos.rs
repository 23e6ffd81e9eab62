//! Seeded pauses, restarts, changes of leader and rival launches during 200 barriers, and at last a kill.

use std::time::Duration;

use super::nodes::{Node, Plan, act_as_node};
use super::url_of;
use crate::servers::etcd::Etcd;
use crate::servers::redis::Redis;
use crate::support::{assert_contains, file_url, scratch};

const BARRIERS: usize = 200;
const PLAN: Plan =
    Plan { heartbeat_timeout: Duration::from_secs(8), barriers: usize::MAX, is_hasty: true, keeps_key: true };

/// `PJRT_TEST_SEED` tries other histories. `disturb_store` is given the longest that it may take.
fn run(url: &str, mut disturb_store: impl FnMut(&mut fastrand::Rng, Duration)) {
    let seed = std::env::var("PJRT_TEST_SEED").map_or(14, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut nodes: Vec<_> = (0..3).map(|id| Node::start(id, url)).collect();
    let mut rivals = Vec::new();
    for (turn, step) in (5..BARRIERS).step_by(16).enumerate() {
        nodes[0].await_barriers(step + random.usize(..8));
        // One pause and one outage come close to the limit.
        let length = PLAN.heartbeat_timeout.mul_f64(if turn / 2 == 2 { 0.9 } else { random.f64() / 5.0 });
        // The rival's node 2 never comes, so that it fails even on a store that has forgotten the job.
        let (url, time) = (url.to_owned(), length + Duration::from_millis(500));
        let rival =
            move |id| pjrt::Job::builder().store_url(&url).node(id, 3).timeout(time).join().unwrap_err();
        rivals.extend([0, 1].map(|id| {
            let rival = rival.clone();
            std::thread::spawn(move || rival(id))
        }));
        match turn % 2 {
            0 => nodes[random.usize(..3)].process.paused(|| std::thread::sleep(length)),
            _ => disturb_store(&mut random, length),
        }
    }
    nodes.iter().for_each(|node| node.await_barriers(BARRIERS));
    let kinds: Vec<_> = rivals.into_iter().map(|rival| rival.join().unwrap().kind()).collect();
    assert!(kinds.contains(&pjrt::ErrorKind::Busy), "{kinds:?}");
    let victim = random.usize(..3);
    nodes[victim].process.0.kill().unwrap();
    let dead = nodes.remove(victim).outcomes();
    let [one, other] = [nodes.remove(0).outcomes(), nodes.remove(0).outcomes()];
    // Of the barriers that time out, a node may do several before it hears of the death.
    let common = one.len().min(other.len());
    assert_eq!(one[..common], other[..common], "seed {seed}");
    assert_eq!(dead, one[..dead.len()], "seed {seed}");
    for outcomes in [&one, &other] {
        assert_contains(outcomes.last().unwrap(), &[&format!("NodeFailed Some(NodeDied({victim}))")]);
    }
    assert!(one.iter().filter(|outcome| *outcome == "passed").count() > BARRIERS / 2);
}

#[test]
fn on_etcd() {
    if act_as_node(PLAN) {
        return;
    }
    let mut members = Etcd::cluster();
    let (url, ids, mut faults) = (url_of(&members), members.each_ref().map(Etcd::member_id), 0);
    run(&url, |random, length| {
        let (chosen, pause) = (random.usize(..3), || std::thread::sleep(length));
        faults += 1;
        match faults % 3 {
            // Only the leader takes the command.
            0 if length < Duration::from_secs(2) => members.iter().for_each(|member| {
                crate::support::run(&mut member.etcdctl(&["move-leader", &ids[chosen]]));
            }),
            1 => {
                members[chosen].kill();
                pause();
                members[chosen].resume();
            }
            _ => members[chosen].process().paused(pause),
        }
    });
}

fn restarts(settings: &[&str]) {
    let mut redis = Redis::start_with("redis-server", settings);
    run(&redis.url(), |random, length| match random.u8(..3) {
        0 => redis.process().paused(|| std::thread::sleep(length)),
        _ => {
            redis.kill();
            std::thread::sleep(length);
            redis.restart();
        }
    });
}

#[test]
fn on_redis() {
    if !act_as_node(PLAN) {
        restarts(&["--appendonly", "yes", "--appendfsync", "always"]);
    }
}

/// A barrier that times out just as its verdict is lost can end both ways, so here none does.
#[test]
fn on_a_redis_that_forgets() {
    if !act_as_node(Plan { is_hasty: false, keeps_key: false, ..PLAN }) {
        restarts(&[]);
    }
}

#[test]
fn in_a_folder() {
    if !act_as_node(PLAN) {
        run(&file_url(scratch().path()), |_, _| {});
    }
}
