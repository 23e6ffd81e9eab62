//! `pjrt kv`.

use std::process::Command;

use serde_json::json;

use crate::support::{assert_contains, file_url, pjrt, run, run_together, scratch};

fn kv(folder: &tempfile::TempDir, arguments: &[&str]) -> Command {
    let mut command = pjrt(&["kv", "--store", &file_url(folder.path())]);
    command.args(arguments);
    command
}

#[test]
fn each_action_and_its_exit_code() {
    let folder = scratch();
    let kv = |arguments: &[&str]| run(&mut kv(&folder, arguments));
    assert_contains(kv(&["try-get", "../é a"]).exits(1).stderr, &["not found"]);
    assert_contains(kv(&["get", "a", "--timeout", "0"]).exits(1).stderr, &["timed out", "\"a\"", "file://"]);
    assert_eq!(kv(&["put", "../é a", "-1"]).exits(0).stdout, "");
    assert_contains(kv(&["put", "../é a", "2"]).exits(1).stderr, &["already exists"]);
    assert_eq!(kv(&["get", "../é a"]).exits(0).stdout, "-1");
    assert_eq!(kv(&["try-get", "../é a", "--json"]).exits(0).json(), json!({"key": "../é a", "value": "-1"}));

    kv(&["--prefix", "p/", "put", "\x1b[2J", ""]).exits(0);
    assert_eq!(kv(&["list", "--json"]).exits(0).json(), json!({"keys": ["../é a", "p/\x1b[2J"]}));
    assert!(!kv(&["list", "p"]).exits(0).stdout.contains('\x1b'));
    assert_eq!(kv(&["list", ".."]).exits(0).stdout, "../é a\n");
    for _ in 0..2 {
        kv(&["delete", "../é a"]).exits(0);
    }
    assert!(kv(&["--json", "try-get", "../é a"]).exits(1).json()["error"].is_string());
    kv(&["put", "key"]).exits(2);
    assert_contains(run(&mut pjrt(&["kv", "get", "a"])).exits(2).stderr, &["--store"]);
}

#[test]
fn get_waits_and_the_store_may_be_named_anywhere() {
    let folder = scratch();
    let (url, mut by_variable) = (file_url(folder.path()), pjrt(&["kv", "get", "key"]));
    by_variable.env("PJRT_STORE", &url);
    let ran = run_together([by_variable, pjrt(&["kv", "put", "key", "value", "--store", &url])]);
    assert_eq!(ran.into_iter().map(|ran| ran.exits(0).stdout).collect::<Vec<_>>(), ["value", ""]);
}

#[test]
fn binary_values_pass_through_standard_input_and_output() {
    let (folder, bytes) = (scratch(), (0..=255).cycle().take(300_000).collect::<Vec<u8>>());
    std::fs::write(folder.path().join("input"), &bytes).unwrap();
    run(kv(&folder, &["put", "key", "-"]).stdin(std::fs::File::open(folder.path().join("input")).unwrap()))
        .exits(0);
    assert!(kv(&folder, &["get", "key"]).output().unwrap().stdout == bytes);
    let json = run(&mut kv(&folder, &["get", "key", "--json"])).exits(0).json();
    assert!(json["value"].is_null() && json["hex"].as_str().unwrap().starts_with("000102"));
}

#[test]
fn a_password_is_never_printed() {
    for url in ["file://me:hunter2@localhost/a", "nonsense://me:hunter2@localhost", "me:hunter2@localhost"] {
        for (arguments, code) in [(&["get", "a", "--json", "-v"][..], 1), (&["--help"], 0), (&["get"], 2)] {
            let ran = run(pjrt(&["kv"]).args(arguments).env("PJRT_STORE", url)).exits(code);
            assert!(!(ran.stdout + &ran.stderr).contains("hunter2"), "{url} {arguments:?}");
        }
    }
}
