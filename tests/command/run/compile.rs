//! `pjrt compile`, and running what it saves.

use serde_json::json;

use super::programs::sharded;
use super::{DOUBLE, Desk};
use crate::support::assert_contains;

#[test]
fn it_reports_signature_memory_and_cost() {
    let desk = Desk::new(DOUBLE);
    let report = desk.json("compile p.mlir");
    let port = |name: Option<&str>| {
        json!({
            "name": name,
            "type": "f32", "shape": [2, 3], "device_shape": [2, 3], "dynamic": false, "shards": null, "donatable": false
        })
    };
    assert_eq!(
        (&report["parameters"], &report["outputs"]),
        (&json!([port(Some("x"))]), &json!([port(None)]))
    );
    assert_eq!((&report["memory"]["argument_bytes"], &report["cost"]["flops"]), (&json!(24), &json!(6.0)));
    assert_contains(
        desk.prints("compile p.mlir"),
        &["for cpu: 1 replica", "argument 0  f32[2,3]", "24 B", "flops"],
    );
    assert_eq!(desk.list("."), ["p.mlir"]);
}

#[test]
fn a_saved_executable_runs_unless_it_is_damaged() {
    let desk = Desk::new(&sharded(r#"{"a"}, {"b"}"#, r#"{"a"}, {}"#));
    let report = desk.json("compile p.mlir --output built/p.exe");
    let mut saved = desk.read("built/p.exe");
    assert_eq!(report["output"], json!({"file": "built/p.exe", "bytes": saved.len()}));
    assert_eq!(desk.values("run built/p.exe @grid")[1], json!([1, 5, 9, 13]));

    assert_contains(desk.fails("run built/p.exe @grid --replicas 2"), &["compiled already"]);
    assert_contains(desk.fails("compile built/p.exe"), &["compiled already"]);
    assert_contains(desk.fails("run built/p.exe @grid -o cpu_device_count=2"), &["another topology"]);
    saved[1000] ^= 1;
    desk.write("bad.exe", saved);
    assert_contains(desk.fails("run bad.exe @grid"), &["cannot load bad.exe", "damaged"]);
}
