//! `pjrt stress`: small runs on real plugins, and proof that it can fail.

mod work;

use serde_json::Value as Json;

use crate::conventions::on;
use crate::support::{Fake, assert_contains, install, pjrt, run};

pub fn counts(json: &Json) -> [u64; 7] {
    ["created", "failures", "crashes", "plugin_initializations", "live_handles", "thread_growth", "fd_growth"]
        .map(|key| json[key].as_u64().unwrap())
}

pub fn stress(arguments: &str) -> Json {
    run(pjrt(&["stress", "--json"]).args(arguments.split(' '))).exits(0).json()
}

#[test]
fn cpu_clients_leave_resources_flat() {
    install("cpu");
    let json = stress("--plugin cpu --iterations 250 --threads 8 --processes 2");
    assert_eq!(counts(&json), [4000, 0, 0, 2, 0, 0, 0]);
    assert!((1..=json["p99_us"].as_u64().unwrap()).contains(&json["p50_us"].as_u64().unwrap()));
}

fn on_fake(fault: &str) -> crate::support::Ran {
    run(&mut on(
        &Fake::new(&[fault]),
        &["stress", "--json", "--iterations=50", "--threads=2", "--processes=2"],
    ))
}

#[test]
fn a_leak_fails_it() {
    assert_eq!(counts(&on_fake("devices 2").exits(0).json()), [200, 0, 0, 2, 0, 0, 0]);
    assert_eq!(counts(&on_fake("leak thread").exits(1).json()), [200, 0, 0, 2, 0, 200, 0]);
    assert_eq!(counts(&on_fake("leak fd").exits(1).json()), [200, 0, 0, 2, 0, 0, 200]);
    let ran = on_fake("leak memory 100000").exits(1);
    assert!(ran.json()["rss_growth_bytes"].as_u64().unwrap() > 19_000_000);
    assert_contains(ran.stderr, &["memory leaked"]);
}

#[test]
fn a_late_crash_or_error_fails_it() {
    let json = on_fake("crash PJRT_Client_Create SIGSEGV after 90").exits(1).json();
    assert_eq!((&json["crashes"], &json["crash_details"][0]["signal"]), (&2.into(), &"SIGSEGV".into()));
    let ran = on_fake("fail PJRT_Client_Create 8 after 90").exits(1);
    let [created, failures, crashes, ..] = counts(&ran.json());
    assert!(failures > 0 && created + failures == 200 && crashes == 0, "{}", ran.stdout);
    assert_contains(ran.stderr, &["RESOURCE_EXHAUSTED"]);
}
