//! Compiling in a helper, and the reports of crashes, through the command.

mod helpers;

use crate::support::{assert_contains, assert_error, install, pjrt, run, scratch};
use library_tests::isolate::*;
use pjrt::{Client, ErrorKind};

#[test]
fn the_variable_turns_it_on_in_the_library_and_in_the_command() {
    hooked(&[("PJRT_ISOLATE_COMPILER", "1")], || {
        let client = Client::cpu().unwrap();
        assert_error(compile_crashing(&client), ErrorKind::Crashed, &["in a helper process"]);
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/src/check/cases/cropped-window.mlir");
        let compile = |value| {
            run(pjrt(&["compile", "--plugin=cpu", "--without-mend=all", program])
                .env("PJRT_ISOLATE_COMPILER", value))
            .exits(1)
        };
        assert_contains(compile("1").stderr, &["in a helper process"]);
        assert_contains(compile("maybe").stderr, &["PJRT_ISOLATE_COMPILER is \"maybe\""]);
        assert!(!compile("0").stderr.contains("helper"));
    });
}

#[test]
fn a_crash_with_a_damaged_heap_keeps_its_signal_and_its_address() {
    install("cpu");
    let report = run(&mut pjrt(&["check", "compiler.sort-ties", "--plugin=cpu", "--json"])).exits(1).json();
    let crash = &report["probes"].as_array().unwrap().last().unwrap()["crash"];
    assert_eq!((&crash["signal"], &crash["stack"][0]["offset"].is_u64()), (&"SIGSEGV".into(), &true));
}

#[test]
fn the_command_reports_a_wild_write_a_wild_jump_and_a_full_stack() {
    let folder = scratch();
    for (fault, words) in [
        ("*(volatile int *)8 = 1", "crash.so+0x"),
        ("((void (*)(void))8)()", "Its stack:\n    0x8\n"),
        ("volatile char room[256]; GetPjrtApi()", "has overflowed its stack"),
    ] {
        let source = format!("void *GetPjrtApi(void) {{ {fault}; return 0; }}");
        let library = crate::support::c_library(folder.path(), "crash.so", &source, &[]);
        assert_contains(
            run(pjrt(&["devices", "--plugin"]).arg(library)).exits(1).stderr,
            &["SIGSEGV", words],
        );
    }
}
