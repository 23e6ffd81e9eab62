//! How long a helper lives.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;
use crate::support::eventually;

fn is_running(process: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{process}/status"))
        .is_ok_and(|status| !status.contains("\nState:\tZ"))
}

#[test]
fn it_outlives_the_thread_that_started_it_and_is_replaced_if_it_dies() {
    hooked(&[], || {
        let client = isolated_client();
        std::thread::scope(|scope| drop(scope.spawn(|| assert_still_compiles(&client))));
        let first = helpers();
        assert_still_compiles(&client);
        assert_eq!((helpers(), first.len()), (first.clone(), 1));
        // SAFETY: it takes only numbers, and the process is our own child, which has not been waited for.
        unsafe { libc::kill(first[0], libc::SIGKILL) };
        eventually("the helper has died", || !is_running(first[0]));
        assert_still_compiles(&client);
    });
}

#[test]
fn a_program_that_ignores_its_childrens_deaths_still_gets_the_report() {
    hooked(&[], || {
        // SAFETY: both take only numbers.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        let client = isolated_client();
        assert_error(compile_crashing(&client), ErrorKind::Crashed, &["SIGABRT"]);
        assert_still_compiles(&client);
        // SAFETY: it takes only numbers, and the process is our own idle child.
        unsafe { libc::kill(helpers()[0], libc::SIGKILL) };
        eventually("the helper has died", || helpers().is_empty());
        assert_still_compiles(&client);
    });
}

#[test]
fn a_hook_that_comes_too_late_is_named() {
    crate::support::in_child(&["cpu"], || {
        // The test harness has parsed the arguments by now, as it will in the helper.
        pjrt::trial::hook();
        assert_error(isolated_client().compile(ADD), ErrorKind::Crashed, &["hook() first in main"]);
    });
}

#[test]
fn it_dies_with_its_parent_in_the_middle_of_a_compilation() {
    if Child::case().is_some() {
        let client = isolated_client();
        assert_still_compiles(&client);
        let helper = helpers()[0];
        std::thread::spawn(move || client.compile(endless()));
        let is_compiling = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|name| name == "pjrt-compile\n")
        };
        eventually("it compiles", || {
            std::fs::read_dir(format!("/proc/{helper}/task")).unwrap().flatten().any(is_compiling)
        });
        println!("\nhelper {helper}");
        loop {
            std::thread::park();
        }
    }
    install("cpu");
    let mut parent = Child::new("").0.env(HOOKED, "1").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines().map(Result::unwrap);
    let helper = lines.find_map(|line| line.strip_prefix("helper ")?.parse().ok());
    parent.kill().unwrap();
    parent.wait().unwrap();
    eventually("the helper has died", || !is_running(helper.unwrap()));
}
