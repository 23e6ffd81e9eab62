//! Helpers that are other programs, for hosts whose `main` is not ours.

use library_tests::executable::ADD;
use pjrt::{Client, CompileOptions, ErrorKind, Isolation};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pjrt::trial::{Outcome, Trial};

use crate::support::{Child, assert_error, built_library, clean, cpu, in_child, install, run, scratch};
use library_tests::isolate::*;

const COMMAND: &str = env!("CARGO_BIN_EXE_pjrt");

fn compile_by(helper: impl Into<PathBuf>) -> pjrt::Result<pjrt::Executable> {
    Client::cpu()?.compile_with(ADD, &CompileOptions::new().isolate_compiler(Isolation::new().helper(helper)))
}

/// Runs `body` in a fresh process that has no hook, and has these variables.
fn unhooked(variables: &[(&str, &str)], body: impl FnOnce()) {
    if Child::case().is_some() {
        return body();
    }
    install("cpu");
    let mut child = Child::new("");
    child.0.envs(variables.iter().copied());
    child.passes();
}

fn script(folder: &Path, body: &str) -> PathBuf {
    let path = folder.join("helper");
    std::fs::write(&path, format!("#!/bin/sh\n{body}")).unwrap();
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    path
}

#[test]
fn the_command_serves_a_program_that_has_no_hook() {
    unhooked(&[("PJRT_HELPER", COMMAND)], || {
        let client = isolated_client();
        assert_error(compile_crashing(&client), ErrorKind::Crashed, &["in a helper process", "Its stack"]);
        assert_still_compiles(&client);
        assert_eq!(std::fs::read_link(format!("/proc/{}/exe", helpers()[0])).unwrap(), Path::new(COMMAND));
        assert!(matches!(Trial::new(cpu().source()).run().unwrap(), Outcome::Started(_)));
        // The option comes before the variable, and before a helper that is warm.
        assert_error(compile_by("/missing/pjrt"), ErrorKind::NotFound, &["\"/missing/pjrt\" was not found"]);
        assert_error(
            Trial::new(cpu().source()).helper("missing").run(),
            ErrorKind::NotFound,
            &["PJRT_HELPER"],
        );
    });
}

#[test]
fn with_no_hook_and_no_command_nothing_is_compiled() {
    unhooked(&[("PATH", ".")], || {
        std::env::set_current_dir(Path::new(COMMAND).parent().unwrap()).unwrap();
        let words = ["pjrt::trial::hook()", "not on the PATH"];
        assert_error(isolated_client().compile(ADD), ErrorKind::Unsupported, &words);
        assert_error(Trial::new(cpu().source()).run(), ErrorKind::Unsupported, &words);
    });
}

#[test]
fn a_program_of_another_version_or_kind_is_refused() {
    in_child(&["cpu"], || {
        let folder = scratch();
        for (body, words) in [
            (
                r#"read greeting; echo '{"Version":"9.0.0"}' >&0; exec sleep 600"#,
                r#"has version "9.0.0", and this"#,
            ),
            ("echo 'unknown option' >&2; exit 2", r#"It said "unknown option""#),
            ("echo nonsense >&0; exec sleep 600", "does not answer as a helper"),
        ] {
            assert_error(
                compile_by(script(folder.path(), body)),
                ErrorKind::Incompatible,
                &[words, "same release"],
            );
            assert!(helpers().is_empty());
        }
        assert_error(compile_by(folder.path()), ErrorKind::Io, &["cannot run the helper"]);
        let this = std::env::current_exe().unwrap();
        assert_error(compile_by(this), ErrorKind::InvalidArgument, &["is this program, which has no hook"]);
    });
}

#[test]
fn a_library_in_python_uses_the_command_and_never_the_interpreter() {
    install("cpu");
    let python = run(clean("python3").args(["-c", "import sys; print(end=sys.executable)"])).exits(0).stdout;
    let ask = |path: &Path| {
        let code = "import ctypes, sys
ask = ctypes.CDLL(sys.argv[1]).ask
ask.restype = ctypes.c_char_p
for request in b'hook', b'trial cpu', b'sum - 2 1':
    print(ask(request).decode().splitlines()[0])";
        let mut command = clean(&python);
        command.args(["-S", "-c", code]).arg(built_library("pjrt_host_library"));
        run(command.env("PATH", path).env("PJRT_ISOLATE_COMPILER", "1")).exits(0).stdout
    };
    assert_eq!(ask(Path::new(COMMAND).parent().unwrap()), "ok \nok cpu started with 4 devices\nok 5\n");
    assert_eq!(ask("/missing".as_ref()).matches("pjrt is not on the PATH").count(), 2);
}
