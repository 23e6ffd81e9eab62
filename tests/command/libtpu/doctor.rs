//! What `pjrt doctor` says of libtpu.

use serde_json::json;

use crate::doctor::{assert_exit_is_blamed_on, checked_report, platform};
use crate::support::{assert_contains, install, pjrt, run};
use library_tests::libtpu::Tier;

library_tests::on_both_tiers!(
    it_covers_each_platform_and_fails_only_for_one_that_was_requested,
    a_variable_that_makes_libtpu_exit_is_named,
);

fn it_covers_each_platform_and_fails_only_for_one_that_was_requested(tier: &Tier) {
    install("tpu");
    let json = checked_report();
    let platform = |name| platform(&json, name);
    assert_eq!(
        (&platform("tpu")["works"], &platform("tpu")["api_version"]),
        (&json!(false), &json!(format!("0.{}", tier.minor_versions.last().unwrap())))
    );
    assert_contains(platform("tpu"), &["no TPU chips", "Profiler"]);
    assert_contains(
        run(&mut pjrt(&["doctor", "--plugin", "tpu"])).exits(1).stdout,
        &["tpu: does not work", "TPU_SKIP_MDS_QUERY=1"],
    );
    assert_contains(
        run(&mut pjrt(&["doctor", "--topology", "v5e:2x2"])).exits(0).stdout,
        &["tpu: works, with 4 devices"],
    );
}

fn a_variable_that_makes_libtpu_exit_is_named(tier: &Tier) {
    let variable = ("LIBTPU_INIT_ARGS", "--no_such_flag");
    assert_exit_is_blamed_on(tier.old, variable, "initialising the plugin", "no_such_flag");
}
