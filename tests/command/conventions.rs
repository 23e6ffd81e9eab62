//! What scripts rely on: JSON, exit codes, clean streams, and a command that outlives its plugin.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};

use crate::support::{Fake, assert_contains, install, pjrt, run};

pub fn on(fake: &Fake, arguments: &[&str]) -> Command {
    let mut command = pjrt(arguments);
    command.arg("--plugin").arg(fake.path());
    command
}

/// What `pjrt devices` finds, once the CPU's entry has been compared with the manual's.
pub fn checked_devices_json() -> Json {
    let cpu = install("cpu");
    let ran = run(&mut pjrt(&["--json", "devices", "-o", "cpu_device_count=12"])).exits(0);
    let json = ran.json();
    let platform = &json["platforms"][0];
    for (key, value) in [
        ("name", json!("cpu")),
        ("platform_version", json!("cpu")),
        ("plugin", json!(cpu)),
        ("api_version", json!("0.81")),
        ("process_index", json!(0)),
    ] {
        assert_eq!(platform[key], value);
    }
    assert_eq!(platform["devices"].as_array().unwrap().len(), 12);
    let memories = ["device", "pinned_host", "unpinned_host"];
    assert_eq!(
        platform["devices"][11],
        json!({"id": 11, "kind": "cpu", "process_index": 0, "addressable": true, "local_hardware_id": 11,
               "attributes": {}, "memories": memories})
    );
    assert_eq!(ran.stderr, "");
    json
}

#[test]
fn devices_json_has_the_documented_keys() {
    assert!(checked_devices_json()["unavailable"].is_array());
}

#[test]
fn wrong_usage_exits_2_and_failure_exits_1() {
    install("cpu");
    for arguments in [
        &[][..],
        &["nonsense"],
        &["devices", "-o", "novalue"],
        &["devices", "-o", "a:double=1"],
        &["devices", "--timeout", "nan"],
        &["stress", "--threads", "0"],
    ] {
        assert_eq!(run(&mut pjrt(arguments)).exits(2).stdout, "");
    }
    let ran = run(&mut pjrt(&["devices", "--plugin", "cpu", "--plugin", "absent", "--json"])).exits(1);
    assert_eq!(
        (&ran.json()["platforms"][0]["name"], &ran.json()["unavailable"][0]["name"]),
        (&json!("cpu"), &json!("absent"))
    );
    assert_contains(
        &run(&mut pjrt(&["uninstall", "cpu@7", "--json"])).exits(1).json()["error"],
        &["not installed"],
    );
    assert_contains(
        run(&mut pjrt(&["devices", "--plugin", "cpu", "-o", "colour=red"])).exits(0).stderr,
        &["warning", "colour"],
    );
}

#[test]
fn version_and_completions() {
    assert_contains(
        run(&mut pjrt(&["--version"])).exits(0).stdout,
        &[env!("CARGO_PKG_VERSION"), env!("PJRT_COMMIT"), std::env::consts::ARCH],
    );
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(run(&mut pjrt(&["completions", shell])).exits(0).stdout, &["doctor", "topology"]);
    }
}

#[test]
fn a_plugins_logs_and_text_never_reach_the_terminal_raw() {
    let fake = Fake::new(&["chatter", r"kind red\x1b[31m\x0aline\xc2\x9b"]);
    let quiet = run(&mut on(&fake, &["devices"])).exits(0);
    assert_contains(&quiet.stdout, &[r"red\u{1b}[31m\nline\u{9b}"]);
    assert_eq!(quiet.stderr, "");
    let verbose = run(&mut on(&fake, &["devices", "-v", "--json"])).exits(0);
    assert_eq!(verbose.json()["platforms"][0]["devices"][0]["kind"], "red\x1b[31m\nline\u{9b}");
    assert!(!verbose.stdout.contains(['\x1b', '\u{9b}']));
    assert_eq!(verbose.stderr.lines().count(), 2, "{}", verbose.stderr);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    install("cpu");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(run(pjrt(&["devices", "--plugin", "cpu"]).stdout(writer)).exits(0).stderr, "");
}

#[test]
fn every_command_reports_a_crash_an_exit_and_a_hang() {
    for (fault, words) in [
        (
            "crash PJRT_Plugin_Initialize SIGSEGV",
            &["SIGSEGV", "initialising the plugin", "fake plugin: last words"][..],
        ),
        ("crash PJRT_Client_Create SIGABRT", &["SIGABRT", "while creating", "fake plugin: last words"]),
        ("crash PJRT_Client_Destroy SIGBUS", &["SIGBUS", "destroying"]),
        ("exit PJRT_Client_Create 0", &["called exit(0)", "while creating", "fake plugin: last words"]),
    ] {
        for command in ["devices", "doctor", "stress"] {
            let ran = run(&mut on(&Fake::new(&[fault]), &[command])).exits(1);
            assert_contains(ran.stdout + &ran.stderr, &[words, &["Likely cause"]].concat());
        }
    }
    let fake = Fake::new(&["hang PJRT_Client_Create"]);
    std::thread::scope(|scope| {
        for command in [&["devices"][..], &["doctor"], &["stress", "--processes=1"]] {
            let mut command = on(&fake, command);
            scope.spawn(move || {
                let ran = run(command.args(["--timeout", "0.5"])).exits(1);
                assert_contains(ran.stdout + &ran.stderr, &["timed out", "Likely cause"]);
            });
        }
    });
}

#[test]
fn killing_the_command_leaves_no_child() {
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    use std::os::unix::process::CommandExt;
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let fake = Fake::new(&["chatter", "hang PJRT_Client_Devices"]);
        let mut command = on(&fake, &["devices", "-v"]);
        // SAFETY: `signal` may be called after a fork. A shell starts background jobs with this one ignored.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut parent = command.stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(parent.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let is_child = |pid: &i32| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.lines().any(|line| line == format!("PPid:\t{}", parent.id()))
        };
        let child = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.unwrap().file_name().to_str()?.parse().ok())
            .find(is_child)
            .unwrap();
        // SAFETY: these take only numbers and one `pollfd`, and the new descriptor is ours alone.
        let ended = unsafe {
            let watch = OwnedFd::from_raw_fd(libc::syscall(libc::SYS_pidfd_open, child, 0) as i32);
            libc::kill(parent.id() as i32, signal);
            libc::poll(
                &mut libc::pollfd { fd: watch.as_raw_fd(), events: libc::POLLIN, revents: 0 },
                1,
                60_000,
            )
        };
        assert_eq!(ended, 1);
        assert!(!parent.wait().unwrap().success());
    }
}
