//! Outputs appear whole or not at all.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::{CRASHING, DOUBLE, Desk, ENDLESS, fixture, identity};
use crate::support::{assert_contains, clean, run, run_together};

#[test]
fn an_output_may_be_an_input_and_keeps_its_permissions() {
    let desk = Desk::new(DOUBLE);
    let report = desk.json("run p.mlir @f32 --output-dir a/b");
    assert_eq!(report["outputs"], json!([{"type": "f32", "shape": [2, 3], "file": "a/b/0.npy"}]));
    fs::set_permissions(desk.path("a/b/0.npy"), fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(desk.prints("run p.mlir --input a/b/0.npy --output-dir a/b/"), "a/b/0.npy  f32[2,3]\n");
    assert_eq!(desk.values("run p.mlir --input a/b/0.npy")[1], json!([24.0, 32.0, 40.0]));
    assert_eq!(desk.path("a/b/0.npy").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!([desk.list("."), desk.list("a/b")], [vec!["a", "p.mlir"], vec!["0.npy"]]);
    desk.prints("run p.mlir @f32 --output-dir c/.");
    assert_eq!(desk.list("c"), ["0.npy"]);
}

#[test]
fn an_earlier_runs_outputs_go_and_the_users_files_stay() {
    let desk = Desk::new(&identity("2x3xf32", 5));
    desk.prints("run p.mlir @f32 --output-dir out");
    desk.write("p.mlir", DOUBLE);
    for name in ["out/3.npy", "out/5.npy", "out/01.npy", "out/notes.txt"] {
        desk.write(name, "mine");
    }
    fs::rename(desk.path("out/4.npy"), desk.path("out/9.npy")).unwrap();
    fs::create_dir_all(desk.path("out/.pjrt-partial-killed/new")).unwrap();
    let has_attributes = xattr::set(desk.path("p.mlir"), "user.test", b"").is_ok();

    let ran = run(&mut desk.pjrt("run p.mlir --input out/2.npy --output-dir out")).exits(0);
    assert_contains(ran.stderr, &["warning", "is not an output of this run"]);
    let mut expected = vec!["0.npy", "01.npy", "1.npy", "2.npy", "3.npy", "5.npy", "9.npy", "notes.txt"];
    expected.retain(|name| *name != "1.npy" || !has_attributes);
    assert_eq!(desk.list("out"), expected);
}

#[test]
fn a_failure_or_a_crash_changes_nothing() {
    let desk = Desk::new(&identity("2x3xf32", 2));
    desk.write("crash.mlir", CRASHING);
    desk.write("old.exe", "old");
    fs::create_dir_all(desk.path("out/1.npy")).unwrap();
    desk.write("out/0.npy", "old");
    let before = desk.list(".");
    assert_contains(desk.fails("run p.mlir @f32 --output-dir out"), &["1.npy there is a folder"]);
    assert_contains(desk.fails("run p.mlir @f32 --output-dir old.exe/x"), &["old.exe is not a folder"]);
    assert_contains(desk.fails("compile p.mlir --output out"), &["it is a folder"]);
    for line in [
        "run p.mlir @f64 --output-dir new/er",
        "run crash.mlir --without-mend=all --output-dir out",
        "compile crash.mlir --without-mend=all --output old.exe",
        "compile crash.mlir --without-mend=all --output new.exe",
    ] {
        desk.fails(line);
    }
    assert_eq!((desk.list("."), desk.list("out").len()), (before, 2));
    assert_eq!([desk.read("out/0.npy"), desk.read("old.exe")], [b"old"; 2]);
}

#[test]
fn a_write_that_fails_halfway_changes_nothing() {
    // The data fits the limit of 512 bytes, and with a header the second file does not.
    let desk = Desk::new(
        "func.func @main() -> (tensor<1xi8>, tensor<500xi8>) {
           %a = stablehlo.constant dense<1> : tensor<1xi8>
           %b = stablehlo.constant dense<1> : tensor<500xi8>
           return %a, %b : tensor<1xi8>, tensor<500xi8>
         }",
    );
    desk.write("0.npy", "old");
    let script = r#"trap "" XFSZ; ulimit -f 1; exec "$0" run p.mlir --plugin cpu --output-dir ."#;
    let ran = run(clean("sh").args(["-c", script, env!("CARGO_BIN_EXE_pjrt")]).current_dir(desk.path(".")));
    assert_contains(ran.exits(1).stderr, &["cannot write to .", "too large"]);
    assert_eq!(desk.list("."), ["0.npy", "p.mlir"]);
    assert_eq!(desk.read("0.npy"), b"old");
}

#[test]
fn a_kill_leaves_nothing() {
    let desk = Desk::new("");
    run(clean("mkfifo").arg(desk.path("pipe"))).exits(0);
    let mut command = desk.pjrt("run pipe --output-dir out").spawn().unwrap();
    // Opening waits for the child, by when the command has made all that it makes beforehand.
    let mut pipe = fs::File::options().write(true).open(desk.path("pipe")).unwrap();
    pipe.write_all(ENDLESS.as_bytes()).unwrap();
    command.kill().unwrap();
    command.wait().unwrap();
    assert_eq!(desk.list("."), ["p.mlir", "pipe"]);
}

#[test]
fn runs_into_one_folder_do_not_mix() {
    let desk = Desk::new(&identity("2x3xf32", 20));
    desk.write("q.mlir", identity("4x4xi32", 20));
    let lines = ["run p.mlir @f32 --output-dir out", "run q.mlir @grid --output-dir out"].repeat(2);
    for ran in run_together(lines.into_iter().map(|line| desk.pjrt(line))) {
        ran.exits(0);
    }
    assert_eq!(desk.list("out").len(), 20);
    assert!((1..20).all(|index| desk.read(&format!("out/{index}.npy")) == desk.read("out/0.npy")));
}

#[test]
fn an_executable_may_replace_its_program_or_go_through_a_link() {
    let desk = Desk::new(DOUBLE);
    symlink("p.mlir", desk.path("link")).unwrap();
    desk.prints("compile p.mlir --output link");
    assert!(desk.path("link").is_symlink() && desk.read("p.mlir").starts_with(b"\x89PJRTEXE"));
    run(desk.pjrt("run p.mlir --input").arg(fixture("f32"))).exits(0);
}
