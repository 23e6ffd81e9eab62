//! `pjrt devices`, `stress` and `check` on libtpu, and the examples that list devices.

mod discovery;
mod doctor;

use serde_json::json;

use crate::check::{error, probe};
use crate::conventions::checked_devices_json;
use crate::stress::{counts, stress};
use crate::support::{assert_contains, example, install, pjrt, run};
use library_tests::libtpu::Tier;

library_tests::on_both_tiers!(
    devices_json_has_the_documented_keys,
    a_pod_fits_a_narrow_table,
    threads_race_the_first_load_of_libtpu,
    devices_and_topology,
    old_libtpu_aborts_on_concurrent_initialisation,
    a_mistyped_topology_is_the_users_mistake,
);

fn devices_json_has_the_documented_keys(_: &Tier) {
    let tpu = install("tpu");
    let json = checked_devices_json();
    let unavailable =
        json["unavailable"].as_array().unwrap().iter().find(|entry| entry["name"] == "tpu").unwrap();
    assert_eq!(unavailable["plugin"], json!(tpu));
    assert_contains(&unavailable["reason"], &["no TPU chips"]);
}

fn a_pod_fits_a_narrow_table(_: &Tier) {
    install("tpu");
    let ran = run(&mut pjrt(&["devices", "--topology", "v5e:16x16"])).exits(0);
    let table: Vec<&str> = ran.stdout.lines().skip_while(|line| !line.starts_with("ID")).collect();
    assert_eq!(
        (table.len(), table[0], table[256]),
        (257, "ID   KIND         PROCESS  COORDS", "255  TPU v5 lite  63       15,15,0")
    );
    assert_eq!(ran.stderr, "");
}

fn threads_race_the_first_load_of_libtpu(tier: &Tier) {
    install("cpu");
    install(tier.old);
    let json = stress(&format!(
        "--plugin {} --topology v5e:2x2 --iterations 2 --threads 8 --processes 25",
        tier.old
    ));
    assert_eq!(counts(&json), [400, 0, 0, 25, 0, 0, 0]);
    for work in ["--topology v5e:2x2", "-o cpu_device_count=12"] {
        let json = stress(&format!(
            "--plugin cpu --plugin {} {work} --iterations 2 --threads 8 --processes 3",
            tier.old
        ));
        assert_eq!(counts(&json), [48, 0, 0, 6, 0, 0, 0]);
    }
}

fn devices_and_topology(_: &Tier) {
    install("cpu");
    install("tpu");
    assert_contains(run(&mut example("devices")).exits(0).stdout, &["   3  cpu  device, pinned_host"]);
    assert_contains(
        run(example("topology").arg("v5e:4x4")).exits(0).stdout,
        &["  15  TPU v5 lite  host 3  at [3, 3, 0]"],
    );
}

fn old_libtpu_aborts_on_concurrent_initialisation(tier: &Tier) {
    install(tier.old);
    let report =
        run(&mut pjrt(&["check", "init.concurrent", "--plugin", tier.old, "--json"])).exits(1).json();
    let crash = &probe(&report, "init.concurrent")["crash"];
    assert_eq!(crash["signal"], "SIGABRT", "{report:#}");
    assert_contains(&crash["phase"], &["PJRT_Plugin_Initialize"]);
}

fn a_mistyped_topology_is_the_users_mistake(tier: &Tier) {
    install(tier.old);
    let mistyped = ["check", "topology.create", "--plugin", tier.old, "--topology", "v5e-2x2"];
    assert_contains(error(&mut pjrt(&mistyped)), &["v5e-2x2", "INVALID_ARGUMENT"]);
}
