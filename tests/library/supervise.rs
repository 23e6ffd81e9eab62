//! Work of the user's own in a child. The tests of the command have its crashes and hangs.

use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::supervise::{self, Report};

use crate::support::{Child, assert_contains, assert_error, in_child};

const HOOKED: &str = "TEST_SUPERVISES";
const PATIENCE: Duration = Duration::from_secs(120);

/// The test harness owns `main`, so the child's work comes before it.
#[cfg(test)]
#[used]
#[unsafe(link_section = ".init_array")]
static HOOK: extern "C" fn() = {
    extern "C" fn hook() {
        let Some((parent, request)) = std::env::var_os(HOOKED).and_then(|_| supervise::begin()) else {
            return;
        };
        parent.send(&request);
        match &*request {
            "nest" => parent.finish(&supervise::run(&[], "nest", PATIENCE, |_| {}).unwrap_err().to_string()),
            "leave" => std::process::exit(0),
            _ => parent.finish(&format!("{:?}", std::env::args().skip(2).collect::<Vec<_>>())),
        }
    }
    hook
};

#[test]
fn text_passes_unchanged_and_a_child_has_no_children() {
    if Child::case().is_none() {
        let mut child = Child::new("");
        child.0.env(HOOKED, "1");
        return drop(child.passes());
    }
    let (request, mut messages) = ("NaN\n\0\"é", Vec::new());
    let reply = supervise::run(&["a b".into()], request, PATIENCE, |report| {
        if let Report::Message(message) = report {
            messages.push(message.to_owned());
        }
    });
    assert_eq!((reply.unwrap().unwrap(), messages), (r#"["a b"]"#.into(), vec![request.to_owned()]));
    assert_contains(supervise::run(&[], "nest", PATIENCE, |_| {}).unwrap().unwrap(), &["cannot supervise"]);
    let crash = supervise::run(&[], "leave", PATIENCE, |_| {}).unwrap().unwrap_err();
    assert!(matches!(crash.ending, pjrt::trial::Ending::Exit(0)), "{crash}");
}

#[test]
fn a_program_that_would_run_again_from_the_top_is_refused() {
    in_child(&[], || {
        assert_error(supervise::run(&[], "", PATIENCE, |_| {}), ErrorKind::InvalidArgument, &["begin first"]);
    });
}
