//! `pjrt check`: what it finds in real plugins, and in the fake's faults.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value as Json, json};

use crate::conventions::on;
use crate::support::{Fake, assert_contains, c_library, install, pjrt, run, scratch};

fn probes(report: &Json) -> &[Json] {
    report["probes"].as_array().unwrap()
}

fn name(probe: &Json) -> &str {
    probe["name"].as_str().unwrap()
}

pub fn probe<'a>(report: &'a Json, wanted: &str) -> &'a Json {
    probes(report).iter().find(|probe| name(probe) == wanted).unwrap()
}

/// The names of the probes with this result, joined by spaces.
pub fn with(report: &Json, result: &str) -> String {
    probes(report).iter().filter(|probe| probe["result"] == result).map(name).collect::<Vec<_>>().join(" ")
}

fn listed() -> Json {
    run(&mut pjrt(&["check", "--list", "--json"])).exits(0).json()
}

fn conforming(faults: &[&str]) -> Fake {
    Fake::new(&[&["quirk conforming"], faults].concat())
}

fn check(fake: &Fake, arguments: &[&str]) -> Command {
    on(fake, &[&["check"], arguments].concat())
}

#[test]
fn the_cpu_plugin_ignores_the_host_layout() {
    let path = install("cpu");
    let ran = run(&mut pjrt(&["check", "--plugin", "cpu", "--json"])).exits(1);
    let report = ran.json();
    assert_eq!((&report["name"], &report["plugin"]), (&json!("cpu"), &json!(path)));
    assert_eq!((&report["api_version"], &*ran.stderr), (&json!("0.81"), ""));
    assert_contains(&probe(&report, "layout.host")["detail"], &["host_layout is ignored"]);

    // It has each of the compiler's faults. Whether one that damages the heap also crashes is chance.
    let (of_compiler, others): (Vec<_>, Vec<_>) =
        probes(&report).iter().partition(|probe| name(probe).starts_with("compiler."));
    assert!(
        of_compiler.iter().all(|probe| probe["result"] == "fail" || probe["result"] == "crash"),
        "{of_compiler:#?}"
    );
    let others = json!({"probes": others});
    assert_eq!(
        with(&others, "fail"),
        "layout.device layout.host executable.delete serialization.client-topology error.argument-type"
    );
    assert_eq!(with(&others, "crash"), "error.element-type");
    assert_eq!(
        with(&report, "unimplemented"),
        "element.s1 element.u1 element.f6e2m3fn element.f6e3m2fn event.host-made topology.create \
         size.older-client size.older-options"
    );
    assert_eq!(with(&report, "skipped"), "topology.compile topology.code-size serialization.topology");
    assert_eq!((&report["counts"]["pass"], of_compiler.len()), (&json!(77), 32));
}

#[test]
fn a_probe_of_the_compiler_passes_where_the_fault_is_absent() {
    install("cpu");
    let mut command = pjrt(&["check", "--plugin", "cpu", "--json"]);
    let wanted = ["constant-convolution", "nan-maximum", "cropped-window", "constant-pool"];
    command.args(wanted.map(|name| format!("compiler.{name}")));
    command.env(
        "XLA_FLAGS",
        "--xla_disable_hlo_passes=algsimp,constant_folding --xla_cpu_enable_fast_min_max=false",
    );
    assert_eq!(with(&run(&mut command).exits(0).json(), "pass").matches("compiler.").count(), wanted.len());
}

#[test]
fn libtpus_variables_are_set_before_any_probe_opens_it() {
    // A stand-in, so that a mistake here cannot send the real one to a metadata server.
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        __attribute__((constructor)) static void report(void) {
            const char *value = getenv("TPU_SKIP_MDS_QUERY");
            fprintf(stderr, "opened with %s\n", value ? value : "nothing");
        }
        void *GetPjrtApi(void) { return 0; }"#;
    let folder = scratch();
    let library = c_library(folder.path(), "libtpu.so", source, &[]);
    let mut command = pjrt(&["check", "-v", "--plugin"]);
    let ran = run(command.arg(library).env_remove("TPU_SKIP_MDS_QUERY")).exits(1);
    assert_eq!(ran.stderr, "probe table.open\nopened with 1\n");
}

#[test]
fn probes_are_listed_documented_and_picked_by_name() {
    let (all, manual) = (listed(), include_str!("../../docs/check.md"));
    for (index, probe) in probes(&all).iter().enumerate() {
        let documented = if name(probe).starts_with("element.") { "element.TYPE" } else { name(probe) };
        assert_contains(manual, &[&format!("| `{documented}` |")]);
        let earlier = &probes(&all)[..index];
        assert!(index == 0 || earlier.iter().any(|other| other["name"] == probe["needs"]), "{probe}");
        assert!(earlier.iter().all(|other| name(other) != name(probe)), "{probe}");
    }
    let ran = run(&mut pjrt(&["check", "--list", "donation"])).exits(0);
    let first_words: Vec<_> = ran.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(first_words, ["PROBE", "donation.taken", "donation.withheld"]);

    assert_contains(run(&mut pjrt(&["check", "layout.hots"])).exits(2).stderr, &["layout.host"]);
    run(&mut pjrt(&["check", "--plugin", "cpu", "--plugin", "tpu"])).exits(2);
}

pub fn error(command: &mut Command) -> Json {
    run(command.args(["device.client", "--json"])).exits(1).json()["error"].take()
}

#[test]
fn the_users_mistakes_are_not_the_plugins() {
    install("cpu");
    assert_contains(error(&mut pjrt(&["check", "--plugin", "./absent.so"])), &["absent.so"]);
    assert_contains(
        error(&mut pjrt(&["check", "--plugin", "cpu", "-o", "cpu_device_count=0"])),
        &["cpu_device_count"],
    );
    assert_contains(error(pjrt(&["check", "--plugin", "cpu"]).env("XLA_FLAGS", "oops")), &["XLA_FLAGS"]);
    let one_device = ["check", "buffer.copy", "--plugin", "cpu", "-o", "cpu_device_count=1", "--json"];
    assert_eq!(with(&run(&mut pjrt(&one_device)).exits(0).json(), "skipped"), "buffer.copy");
}

#[test]
fn a_conforming_fake_passes() {
    let ran =
        run(&mut check(&conforming(&["chatter", "remote 1", "devices 3"]), &["--json", "device"])).exits(0);
    assert_eq!(ran.stderr, "");
    let report = run(&mut check(&conforming(&[]), &["--json"])).exits(0).json();
    // It has no compiler.
    let is_excused = |name: &str| name == "table.slots" || name.starts_with("compiler.");
    assert!(with(&report, "unimplemented").split(' ').all(is_excused), "{report:#}");
    assert_eq!(with(&report, "skipped"), "");
    assert_eq!(probes(&report).len(), probes(&listed()).len());
}

/// A fault, the probe that is meant for it, and words from its detail. Those of a crash start with
/// `crashed` or `while calling`.
const FAULTS: &[(&str, &str, &str)] = &[
    ("table null", "table.open", "returned null"),
    ("table misaligned", "table.open", "misaligned"),
    ("table size 8", "table.open", "8 bytes"),
    ("version 0 56", "table.version", "0.56"),
    ("version 1 0", "table.version", "major version"),
    ("table ends-before PJRT_Event_Set", "table.size", "before PJRT_Event_Set"),
    ("table size 1001", "table.size", "inside a slot"),
    ("null-slot PJRT_Client_Destroy", "table.slots", "no PJRT_Client_Destroy"),
    ("extensions 4 5 loop", "table.extensions", "loops"),
    ("extensions 4 5 4", "table.extensions", "Layouts twice"),
    ("fail PJRT_Plugin_Initialize 12", "init.first", "told to fail"),
    ("quirk wrong initializes-once", "init.repeated", "initialised already"),
    ("quirk wrong initializes-on-one-thread", "init.concurrent", "crashed with SIGABRT"),
    ("quirk wrong attributes-twice", "init.attributes", "twice"),
    ("reply PJRT_Plugin_Attributes null", "init.attributes", "null pointer"),
    ("same-ids", "device.client", "two devices with one id"),
    ("fail PJRT_Client_Destroy 13", "device.client", "PJRT_Client_Destroy"),
    ("quirk wrong lookup-first", "device.lookup", "another device for id 1"),
    ("quirk wrong lookup-first", "device.lookup-local", "hardware id 101"),
    ("quirk wrong never-addressable", "device.addressable", "is false, not true"),
    ("quirk wrong memory-left-out", "device.memories", "leaves out"),
    ("quirk wrong memory-unused", "device.memory-users", "disagrees"),
    ("quirk wrong rank-lost", "buffer.shapes", "is [3], not [3, 0]"),
    ("quirk wrong size-in-elements", "buffer.size-query", "is 4, not 16"),
    ("quirk wrong buffer-nowhere", "buffer.placement", "on another"),
    ("quirk wrong copy-is-original", "buffer.copy", "device 1"),
    ("quirk wrong never-deleted", "buffer.delete", "after PJRT_Buffer_Delete"),
    ("quirk wrong bit-flipped", "element", "came back as"),
    ("quirk wrong type-forgotten", "element.bf16", "PJRT_Buffer_ElementType"),
    ("quirk wrong layout-cut-short", "layout.reported", "order [1]"),
    ("quirk wrong strides-ignored", "layout.strides", "uploaded by columns"),
    ("quirk wrong device-layout-ignored", "layout.device", "is [1, 0], not [0, 1]"),
    ("quirk wrong host-layout-ignored", "layout.host", "host_layout is ignored"),
    ("quirk wrong never-ready", "event.await", "PJRT_Event_IsReady"),
    ("quirk wrong calls-back-twice", "event.callback", "twice"),
    ("quirk wrong upload-done-early", "event.upload-done", "reused its data"),
    ("quirk wrong deleted-is-ready", "event.deleted-buffer", "deleted buffer"),
    ("quirk wrong event-code-lost", "event.host-made", "UNKNOWN"),
    ("quirk wrong miscompiles", "executable.run", "negation"),
    ("fail-work PJRT_LoadedExecutable_Execute 13", "executable.execute", "the work failed"),
    ("fail PJRT_Client_Compile 13", "executable.compile", "INTERNAL"),
    ("quirk wrong output-types-lost", "executable.outputs", "OutputElementTypes"),
    ("quirk wrong output-dimensions", "executable.outputs", "is [5], not [4]"),
    ("quirk wrong no-replicas", "executable.devices", "NumReplicas"),
    ("quirk wrong one-fingerprint", "executable.fingerprint", "two programs"),
    ("quirk wrong executable-never-deleted", "executable.delete", "after PJRT_LoadedExecutable_Delete"),
    ("quirk wrong code-size-ignored", "executable.code-size", "not a program"),
    ("quirk wrong never-donates", "donation.taken", "donated argument"),
    ("quirk wrong always-donates", "donation.withheld", "withheld argument"),
    ("quirk wrong topology-empty", "topology.client", "device ids"),
    ("quirk wrong topology-empty", "topology.create", "no devices"),
    ("quirk wrong output-dimensions", "topology.compile", "is [5], not [4]"),
    ("quirk wrong code-size-ignored", "topology.code-size", "not a program"),
    ("quirk wrong executable-cut-short", "serialization.executable", "not a saved executable"),
    ("quirk wrong loads-anything", "serialization.truncated", "accepted half"),
    ("quirk wrong topology-cut-short", "serialization.client-topology", "not a saved topology"),
    ("quirk wrong topology-cut-short", "serialization.topology", "not a saved topology"),
    ("quirk wrong sizes-exact", "size.newer-start", "not of our size"),
    ("quirk wrong sizes-exact", "size.newer-run", "not of our size"),
    ("quirk wrong sizes-unchecked", "size.older-client", "while calling PJRT_Client_Create"),
    ("quirk wrong options-overread", "size.older-options", "while calling PJRT_LoadedExecutable_Execute"),
    ("quirk wrong sizes-unchecked", "size.too-small", "wrote past"),
    ("errors code-ok", "error.code", "gave 0"),
    ("errors code-returns-itself", "error.code", "error of its own"),
    ("quirk wrong silent-errors", "error.message", "no text"),
    ("reply PJRT_Error_Message huge", "error.message", "impossible length"),
    ("quirk wrong null-handles", "error.null-handles", "while calling PJRT_Client_Destroy"),
    ("quirk wrong lookup-any", "error.unknown-device", "accepted the device id"),
    ("quirk wrong invalid-type-accepted", "error.element-type", "accepted"),
    ("quirk wrong destination-overrun", "error.short-destination", "wrote past"),
    ("quirk wrong compiles-anything", "error.program", "accepted"),
    ("quirk wrong extra-arguments-ignored", "error.argument-count", "accepted two"),
    ("quirk wrong argument-size-unchecked", "error.argument-size", "crashed with SIGABRT"),
    ("quirk wrong argument-type-unchecked", "error.argument-type", "accepted an s32[4]"),
];

#[test]
fn a_wrong_result_skips_only_the_probes_that_need_a_right_one() {
    let report = run(&mut check(&conforming(&["quirk wrong miscompiles"]), &["--json"])).exits(1).json();
    assert_eq!(with(&report, "fail"), "executable.run");
    let needs_values = |name: &str| name.starts_with("compiler.") || name == "serialization.executable";
    assert!(with(&report, "skipped").split(' ').all(needs_values), "{report:#}");
}

#[test]
fn each_fault_of_the_fake_is_found_and_every_probe_finds_one() {
    let mut able_to_fail = BTreeSet::new();
    for (fault, wanted, words) in FAULTS {
        let report = run(&mut check(&conforming(&[fault]), &[wanted, "--json"])).exits(1).json();
        for probe in probes(&report) {
            if name(probe) != *wanted && !name(probe).starts_with(&format!("{wanted}.")) {
                assert_eq!(probe["result"], "pass", "{fault}: {probe}");
                continue;
            }
            let is_crash = words.starts_with("crashed") || words.starts_with("while calling");
            assert_eq!(probe["result"], if is_crash { "crash" } else { "fail" }, "{fault}: {probe}");
            assert_contains(&probe["detail"], &[words]);
            able_to_fail.insert(name(probe).to_owned());
        }
    }
    // The real CPU plugin fails each probe of the compiler.
    let all = probes(&listed()).iter().map(|probe| name(probe).to_owned()).collect::<Vec<_>>();
    assert_eq!(able_to_fail, all.into_iter().filter(|name| !name.starts_with("compiler.")).collect());
}

#[test]
fn a_crash_an_exit_or_a_hang_of_the_fake_ends_only_its_probe() {
    for (fault, key, value) in [
        ("crash PJRT_Buffer_Delete SIGBUS", "signal", json!("SIGBUS")),
        ("exit PJRT_Buffer_Delete 0", "exit_code", json!(0)),
        ("hang PJRT_Buffer_Delete", "timed_out", json!(true)),
    ] {
        let arguments = ["buffer.delete", "layout.host", "--json", "--timeout", "2"];
        let report = run(&mut check(&conforming(&[fault]), &arguments)).exits(1).json();
        let crash = &probe(&report, "buffer.delete")["crash"];
        assert_eq!((&crash[key], &crash["phase"]), (&value, &json!("calling PJRT_Buffer_Delete")));
        assert_eq!(crash["last_words"] == json!(["fake plugin: last words"]), key != "timed_out");
        assert_eq!(with(&report, "pass"), "table.open table.version init.first device.client layout.host");
    }
}

#[test]
fn what_the_fake_lacks_is_no_fault() {
    for (lack, wanted, words) in [
        ("null-slot PJRT_Buffer_IsDeleted", "buffer.delete", "no PJRT_Buffer_IsDeleted"),
        ("null-slot PJRT_Buffer_IsDeleted", "table.slots", "PJRT_Buffer_IsDeleted"),
        ("fail PJRT_Executable_Serialize 12", "serialization.executable", "UNIMPLEMENTED"),
        ("version 0 80", "element.s1", "0.94"),
        ("quirk wrong sizes-exact", "size.older-client", "refuses the older struct"),
    ] {
        let report = run(&mut check(&conforming(&[lack]), &[wanted, "--json"])).exits(0).json();
        assert_eq!(with(&report, "unimplemented"), wanted);
        assert_contains(&probe(&report, wanted)["detail"], &[words]);
    }
    let fake = conforming(&["fail PJRT_TopologyDescription_Create 3"]);
    let guessed = run(&mut check(&fake, &["topology.create", "--json"])).exits(0).json();
    assert_contains(&probe(&guessed, "topology.create")["detail"], &["--topology"]);
    run(&mut check(&fake, &["topology.create", "--topology", "ring"])).exits(1);
}

#[test]
fn a_fake_that_the_library_refuses_still_gets_a_report() {
    let fake = conforming(&["null-slot PJRT_Client_Create"]);
    let report = run(&mut check(&fake, &["--json"])).exits(1).json();
    assert_eq!(with(&report, "pass"), "table.open table.version table.size table.extensions");
    assert_eq!(with(&report, "fail"), "table.slots init.first");
    assert_eq!(probe(&report, "layout.host")["detail"], "needs init.first");

    // Opened without a look, it would crash the dynamic linker.
    let bytes = std::fs::read(fake.path()).unwrap();
    std::fs::write(fake.path(), &bytes[..8192]).unwrap();
    let report = run(&mut check(&fake, &["--json"])).exits(1).json();
    assert_eq!((with(&report, "fail"), &report["api_version"]), ("table.open".into(), &Json::Null));
    assert_eq!(report["counts"]["skipped"], probes(&report).len() - 1);
}

#[test]
fn the_table_explains_each_fault_of_the_fake() {
    let fake = conforming(&["quirk wrong host-layout-ignored", "crash PJRT_Buffer_Delete SIGSEGV"]);
    let ran = run(&mut check(&fake, &["layout.host", "buffer.delete"])).exits(1);
    assert_contains(
        &ran.stdout,
        &[
            "\ntable.open     pass\n",
            "\nlayout.host    FAIL    host_layout is ignored",
            "layout.host: fail\n  expected  a download follows its host_layout\n  found     host_layout is",
            "crashed with SIGSEGV while calling PJRT_Buffer_Delete",
            "fake plugin: last words",
            "\n4 pass, 1 fail, 1 crash, 0 unimplemented, 0 skipped\n",
        ],
    );
    assert_eq!(ran.stderr, "");
}
