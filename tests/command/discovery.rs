//! The search for plugins, through the command.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::support::{assert_contains, install, pjrt, run, scratch};

pub fn link(plugin: &str, path: PathBuf) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(install(plugin), &path).unwrap();
    path
}

fn device_count(json: &Json) -> usize {
    json["platforms"][0]["devices"].as_array().unwrap().len()
}

#[test]
fn packages_and_file_names_give_the_platform() {
    let folder = scratch();
    let site = folder.path().join("lib/python3.11/site-packages");
    for path in [
        "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
        "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
        "jax_plugins/acme/engine.so",
    ] {
        link("cpu", site.join(path));
    }
    fs::create_dir(site.join("jax_cuda12_pjrt-0.12.1.dist-info")).unwrap();
    for file in
        ["libpjrt_neuron.so", "pjrt-plugin-Metal.so", "pjrt_c_api_rocm_v0.83.1_plugin.so", "libunrelated.so"]
    {
        link("cpu", folder.path().join("loose").join(file));
    }
    let with_places = |arguments: &[&str]| {
        let mut command = pjrt(arguments);
        command.env("PJRT_HOME", folder.path()).env("VIRTUAL_ENV", folder.path());
        run(command.env("PJRT_PLUGIN_LIBRARY_PATH", folder.path().join("loose"))).exits(0).json()
    };
    let names = |list: &Json, key: &str| {
        list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        names(&with_places(&["plugins", "--json"])["plugins"], "name"),
        ["neuron", "metal", "rocm", "acme", "cuda", "cpu"]
    );
    assert_eq!(
        names(&with_places(&["devices", "--json"])["platforms"], "plugin_name"),
        ["cuda", "neuron", "metal", "rocm", "acme", "cpu"]
    );
    assert_eq!(device_count(&with_places(&["devices", "--json", "--plugin", "CUDA@0.12.1"])), 4);
}

fn with_config(folder: &Path, bytes: &[u8], more: &[&str]) -> crate::support::Ran {
    let path = folder.join("config.JSON");
    fs::write(&path, bytes).unwrap();
    let mut command = pjrt(&["devices", "--plugin", "mine", "--json"]);
    run(command.args(more).env("PJRT_NAMES_AND_LIBRARY_PATHS", format!(" Mine : {} ,", path.display())))
}

#[test]
fn a_configuration_is_read_as_editors_save_it() {
    let folder = scratch();
    link("cpu", folder.path().join("né, ici.so"));
    let text =
        "{\r\n \"library_path\": \"né, ici.so\",\r\n \"create_options\": {\"cpu_device_count\": 3}\r\n}\r\n";
    let marked = format!("\u{feff}{text}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    for bytes in [text.into(), marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        assert_eq!(device_count(&with_config(folder.path(), &bytes, &[]).exits(0).json()), 3);
    }
    let overridden = with_config(folder.path(), text.as_bytes(), &["-o", "cpu_device_count=5"]);
    assert_eq!(device_count(&overridden.exits(0).json()), 5);
}

#[test]
fn a_bad_configuration_names_the_file_and_the_fault() {
    let folder = scratch();
    for (text, words) in [
        (&b"{\n\"library_path\": }"[..], "line 2"),
        (b"[]", "not a JSON object"),
        (b"{}", "no library_path"),
        (b"{\"library_path\": \"\xe9\"}", "Save it as UTF-8"),
        (br#"{"library_path": "x", "create_option": {}}"#, "Did you mean create_options?"),
        (br#"{"library_path": "x", "create_options": {"a": [1.5]}}"#, "cannot carry"),
    ] {
        assert_contains(with_config(folder.path(), text, &[]).exits(1).stderr, &["config.JSON", words]);
    }
}

#[test]
fn a_broken_setting_is_reported_and_not_passed_over() {
    install("cpu");
    let cpu = || pjrt(&["devices", "--plugin", "cpu"]);
    let ran = run(cpu().env("PJRT_NAMES_AND_LIBRARY_PATHS", "cpu:/missing.so")).exits(1);
    assert_contains(ran.stderr, &["PJRT_NAMES_AND_LIBRARY_PATHS", "/missing.so does not exist"]);
    assert_contains(
        run(cpu().env("PJRT_NAMES_AND_LIBRARY_PATHS", "/only/a/path.so")).exits(1).stderr,
        &["not NAME:PATH"],
    );
    run(cpu().env("PJRT_NAMES_AND_LIBRARY_PATHS", "other:/missing.json")).exits(0);
}

#[test]
fn nothing_found_lists_the_places_and_never_the_working_directory() {
    let folder = scratch();
    link("cpu", folder.path().join("xla_cpu_pjrt.so"));
    let home = folder.path().join("home");
    let ran = run(pjrt(&["devices"])
        .current_dir(&folder)
        .env("PJRT_HOME", &home)
        .env("PJRT_PLUGIN_LIBRARY_PATH", ":"))
    .exits(1);
    assert_contains(
        ran.stderr,
        &[
            "PJRT_NAMES_AND_LIBRARY_PATHS",
            "TPU_LIBRARY_PATH",
            "VIRTUAL_ENV",
            home.to_str().unwrap(),
            "`pjrt install cpu`",
        ],
    );
    assert!(!home.exists(), "something was fetched unasked");
    assert_contains(
        run(&mut pjrt(&["devices", "--plugin", "tpu@9.9"])).exits(1).stderr,
        &["`pjrt install tpu@9.9`"],
    );
    assert_contains(
        run(&mut pjrt(&["devices", "--plugin", "cdua"])).exits(1).stderr,
        &["Did you mean cuda?"],
    );
    let by_path = pjrt::Plugin::load("/tmp/plugin.so");
    crate::support::assert_error(by_path, pjrt::ErrorKind::InvalidArgument, &["Plugin::from_path"]);
}

#[test]
fn a_platform_that_was_asked_for_never_falls_back() {
    install("cpu");
    for (variable, value) in [("JAX_PLATFORMS", "cuda,cpu"), ("PJRT_DEVICE", "CUDA")] {
        let json = run(pjrt(&["devices", "--json"]).env(variable, value)).exits(1).json();
        assert_eq!(json["unavailable"][0]["name"], "cuda");
        assert_contains(
            run(crate::support::example("devices").env(variable, value)).exits(1).stderr,
            &["cuda"],
        );
    }
    let json = run(pjrt(&["devices", "--json"]).env("JAX_PLATFORMS", " CPU ").env("PJRT_DEVICE", "tpu"))
        .exits(0)
        .json();
    assert_eq!((device_count(&json), &json["unavailable"]), (4, &serde_json::json!([])));
}
