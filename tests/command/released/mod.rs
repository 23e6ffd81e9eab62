//! The command keeps each flag, and each JSON key with its type, that `tests/formats/command-1` lists.

mod home;

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value as Json;

use crate::conventions::on;
use crate::support::{Fake, file_url, install, pjrt, run, scratch};

const SUBCOMMANDS: &str = "devices,plugins,install,uninstall,doctor,stress,kv,kv put,kv get,kv try-get,kv list,\
    kv delete,run,compile,check,completions";

#[track_caller]
fn assert_keeps(kind: &str, today: &BTreeSet<String>) {
    let listed = fs::read_to_string(library_tests::released::fixture("command-1")).unwrap();
    let released: Vec<_> = listed.lines().filter_map(|line| line.strip_prefix(kind)).collect();
    let missing: Vec<_> = released.iter().filter(|line| !today.contains(**line)).collect();
    assert!(!released.is_empty() && missing.is_empty(), "the command has lost {missing:#?}");
}

#[test]
fn its_flags() {
    let mut flags = BTreeSet::new();
    for subcommand in SUBCOMMANDS.split(',') {
        let help = run(pjrt(&[]).args(subcommand.split(' ')).arg("-h")).exits(0).stdout;
        let declarations = help.lines().map(str::trim).filter(|line| line.starts_with('-'));
        for declaration in declarations.map(|line| line.split("  ").next().unwrap()) {
            let value = if declaration.contains('<') { " VALUE" } else { "" };
            let names = declaration.split([' ', ',']).filter(|word| word.starts_with('-'));
            flags.extend(names.map(|name| format!("{subcommand} {name}{value}")));
        }
    }
    assert_keeps("flag ", &flags);
}

/// Adds the path of each value, alone and with its type. The list gives no type for what was null.
fn describe(path: &str, json: &Json, lines: &mut BTreeSet<String>) {
    let kind = match json {
        // Their keys are the plugin's or the machine's.
        Json::Object(_) if [".attributes", ".cost", ".environment"].iter().any(|key| path.ends_with(key)) => {
            "object"
        }
        Json::Object(fields) => {
            fields.iter().for_each(|(key, value)| describe(&format!("{path}.{key}"), value, lines));
            "object"
        }
        Json::Array(items) => {
            items.iter().for_each(|item| describe(&format!("{path}[]"), item, lines));
            "array"
        }
        Json::String(_) => "string",
        Json::Number(_) => "number",
        Json::Bool(_) => "bool",
        Json::Null => "null",
    };
    lines.extend([path.to_owned(), format!("{path} {kind}")]);
}

/// `with_topologies` is the flag, if one is needed, that chooses a plugin which makes topologies by name.
pub fn assert_keeps_json_keys(with_topologies: &[&str]) {
    let desk = scratch();
    install("cpu");
    let identity = "func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> { return %x : tensor<2x3xf32> }";
    fs::write(desk.path().join("p.mlir"), identity).unwrap();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/npy/f32.npy"), desk.path().join("x.npy")).unwrap();
    let installed = desk.path().join("plugins").join(std::env::consts::ARCH).join("cpu@0.0.1");
    fs::create_dir_all(&installed).unwrap();
    let crashing = Fake::new(&["crash PJRT_Client_Create SIGSEGV"]);

    let mut keys = BTreeSet::new();
    for (name, line, status) in [
        ("devices", "devices", 0),
        ("devices", "devices --topology v5e:2x2", 0),
        ("devices", "devices --plugin cpu --node-id 0 --nodes 1", 0),
        ("devices", "devices CRASHING", 1),
        ("plugins", "plugins", 0),
        ("install", "install cpu", 0),
        ("uninstall", "uninstall cpu", 0),
        ("doctor", "doctor --plugin cpu", 0),
        ("doctor", "doctor CRASHING", 1),
        ("stress", "stress --plugin cpu --iterations 1 --threads 1 --processes 1", 0),
        ("stress", "stress --processes 1 CRASHING", 1),
        ("kv-put", "kv put key value", 0),
        ("kv-get", "kv get key", 0),
        ("kv-try-get", "kv try-get key", 0),
        ("kv-list", "kv list", 0),
        ("kv-delete", "kv delete key", 0),
        ("error", "kv try-get key", 1),
        ("run", "run p.mlir --plugin cpu --input x.npy --cache", 0),
        ("run", "run p.mlir --plugin cpu --input x.npy --output-dir out", 0),
        ("run", "run p.mlir CRASHING", 1),
        ("compile", "compile p.mlir --plugin cpu --output p.exe", 0),
        ("compile", "compile p.mlir --topology v5e:2x2", 0),
        ("check", "check --plugin cpu layout.host", 1),
        ("check-list", "check --list", 0),
    ] {
        let arguments: Vec<_> = line.trim_end_matches(" CRASHING").split(' ').collect();
        let mut command =
            if line.ends_with("CRASHING") { on(&crashing, &arguments) } else { pjrt(&arguments) };
        match arguments[0] {
            "kv" => drop(command.env("PJRT_STORE", file_url(desk.path()))),
            "uninstall" => drop(command.env("PJRT_HOME", desk.path())),
            _ if arguments.contains(&"--topology") => drop(command.args(with_topologies)),
            _ => {}
        }
        describe(name, &run(command.arg("--json").current_dir(desk.path())).exits(status).json(), &mut keys);
    }
    assert_keeps("json ", &keys);
}

#[test]
fn its_json_keys() {
    assert_keeps_json_keys(&["--plugin", Fake::new(&[]).path().to_str().unwrap()]);
}
