//! The seeded mix of `pjrt stress --work`, on the real plugin, and proof that it can fail.

use std::time::{Duration, Instant};

use crate::conventions::on;
use crate::support::{Fake, assert_contains, install, pjrt, run};

/// Each seed is one client. With `PJRT_TEST_MIX_SECONDS`, it goes on to further seeds for that long.
#[test]
fn random_runs_from_many_threads_give_the_right_values() {
    install("cpu");
    let seconds = std::env::var("PJRT_TEST_MIX_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let (end, mut runs) = (Instant::now() + Duration::from_secs(seconds), 0);
    for seed in (0_usize..).take_while(|seed| *seed < 9 || Instant::now() < end) {
        let (devices, threads) = ([2, 4, 8][seed % 3], [8, 1, 3, 5, 2, 7, 4, 6][seed % 8]);
        let rounds = if seconds == 0 { 48 } else { 240 } / threads;
        let line =
            format!("--seed {seed} --threads {threads} --iterations {rounds} -o cpu_device_count={devices}");
        let mut command =
            pjrt(&["stress", "--work", "--json", "--plugin=cpu", "--processes=1", "--timeout=120"]);
        // The plugin has no thread to spare, or several.
        command.args(line.split(' ')).env("PJRT_NPROC", if seed % 4 == 3 { "12" } else { "1" });
        let ran = run(&mut command).exits(0);
        let report = ran.json();
        assert_eq!(["failures", "crashes", "live_handles"].map(|key| &report[key]), [0; 3]);
        assert_eq!((report["left_out"].as_array().unwrap().len(), &*ran.stderr), (0, ""));
        runs += report["runs"].as_u64().unwrap();
    }
    assert!(runs > 9000, "{runs}");
    println!("{runs} runs");
}

fn on_fake(faults: &[&str]) -> crate::support::Ran {
    let arguments = ["stress", "--work", "--json", "--seed=1", "--processes=1", "--timeout=2"];
    run(&mut on(&Fake::new(&[&["devices 1"], faults].concat()), &arguments)).exits(1)
}

#[test]
fn a_hang_a_crash_or_a_wrong_result_fails_it() {
    let hung = on_fake(&["hang PJRT_LoadedExecutable_Execute"]);
    assert_eq!(hung.json()["crash_details"][0]["timed_out"], true);
    assert_contains(hung.stderr, &["--seed 1", "hung"]);
    let crashed = on_fake(&["crash PJRT_LoadedExecutable_Execute SIGABRT"]).json();
    assert_eq!(crashed["crash_details"][0]["phase"], "running a mix of programs");
    // Every program of the fake's gives back its argument.
    assert_contains(on_fake(&[]).stderr, &["a wrong result"]);
}
