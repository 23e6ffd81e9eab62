//! `pjrt doctor`, on what real plugins die of.

use serde_json::{Value as Json, json};

use crate::support::{assert_contains, clean, install, pjrt, run};

pub fn platform<'a>(report: &'a Json, name: &str) -> &'a Json {
    report["platforms"].as_array().unwrap().iter().find(|platform| platform["name"] == name).unwrap()
}

/// The report on all platforms, of which the CPU works and CUDA does not.
pub fn checked_report() -> Json {
    let cpu = install("cpu");
    let json = run(&mut pjrt(&["doctor", "--json"])).exits(0).json();
    let platform = |name| platform(&json, name);
    assert_eq!(
        platform("cpu")["plugin"],
        json!({"name": "cpu", "version": "0.0.1", "path": cpu, "source": "installed"})
    );
    assert_eq!((&platform("cpu")["works"], &platform("cpu")["devices"]), (&json!(true), &json!(4)));
    assert_eq!((&platform("cuda")["works"], &json["tpu_chips"]), (&json!(false), &json!([])));
    json
}

#[test]
fn it_covers_each_platform_and_fails_only_for_one_that_was_requested() {
    assert_eq!(platform(&checked_report(), "tpu")["works"], false);
    assert_contains(
        run(&mut pjrt(&["doctor", "--plugin", "cuda"])).exits(1).stdout,
        &["cuda: does not work"],
    );
}

#[track_caller]
pub fn assert_exit_is_blamed_on(
    plugin: &str,
    (variable, value): (&str, &str),
    phase: &str,
    last_words: &str,
) {
    install(plugin);
    let json = run(pjrt(&["doctor", "--json", "--plugin", plugin]).env(variable, value)).exits(1).json();
    let crash = &json["platforms"][0]["crash"];
    assert_eq!(crash["phase"], phase, "{json}");
    assert_contains(&crash["last_words"], &[last_words]);
    assert_contains(&crash["likely_cause"], &[variable]);
}

#[test]
fn a_variable_that_makes_a_plugin_exit_is_named() {
    for (value, last_words) in
        [("--no_such_flag", "Unknown flag"), ("--xla_cpu_enable_fast_math=3", "xla_cpu_enable_fast_math")]
    {
        assert_exit_is_blamed_on("cpu", ("XLA_FLAGS", value), "creating a client", last_words);
    }
}

#[test]
fn a_malformed_search_variable_is_part_of_the_report() {
    let json = run(pjrt(&["doctor", "--json"]).env("PJRT_NAMES_AND_LIBRARY_PATHS", "/a.so")).exits(0).json();
    assert_eq!(json["environment"]["PJRT_NAMES_AND_LIBRARY_PATHS"], "/a.so");
    assert_contains(&json["platforms"][0]["reason"], &["not NAME:PATH"]);
}

#[test]
fn running_out_of_threads_is_diagnosed() {
    install("cpu");
    // Root has no limit on threads, but their stacks need address space.
    let mut limited = clean("sh");
    limited.args(["-c", r#"ulimit -v 2000000 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_pjrt")]);
    let ran = run(limited.args(["doctor", "--plugin", "cpu", "-o", "cpu_device_count=2048"])).exits(1);
    assert_contains(ran.stdout, &["SIGABRT", "cannot start more threads"]);
}

#[test]
fn the_report_holds_no_secret() {
    install("cpu");
    let mut doctor = pjrt(&["doctor", "--json", "--plugin", "cpu", "-o", "api_key=option-hunter2"]);
    doctor.env("PJRT_STORE", "redis://me:url-hunter2@localhost:1").env("TPU_ACCESS_TOKEN", "name-hunter2");
    let ran = run(doctor
        .env("XLA_FLAGS", "--auth_token=flag-hunter2 --password word-hunter2")
        .env("MY_NOTES", "other-hunter2"))
    .exits(1);
    assert!(!ran.stdout.contains("hunter2"), "{}", ran.stdout);
    assert_eq!(ran.json()["environment"]["PJRT_STORE"], "redis://[hidden]@localhost:1");
    assert_contains(&ran.json()["platforms"][0]["crash"]["last_words"], &["--auth_token=[hidden]"]);
}
