//! Other makers' packages: their names, and machines that they are not for.

use std::fs;
use std::path::Path;

use library_tests::plugin::third_party::exceptions::throwing;

use crate::support::{assert_contains, c_library, example, install, pjrt, run, scratch};

/// Puts a file where pip would, and returns the command's list of the plugins in that folder.
fn listed(path: &str, script: Option<&str>) -> serde_json::Value {
    let root = scratch();
    let library = root.path().join(path);
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    fs::create_dir(root.path().join("jax_tt_plugin-0.1.3.dist-info")).unwrap();
    fs::write(&library, "").unwrap();
    script.inspect(|script| fs::write(library.with_file_name("__init__.py"), script).unwrap());
    let mut command = pjrt(&["plugins", "--json"]);
    run(command.env("PJRT_PLUGIN_LIBRARY_PATH", root.path()).env("PJRT_HOME", root.path())).json()["plugins"]
        [0]
    .take()
}

#[test]
fn a_plugin_has_the_name_that_jax_gives_it() {
    let tenstorrent = listed("jax_plugins/libtt/libtt.so", None);
    assert_eq!((&tenstorrent["name"], &tenstorrent["version"]), (&"tt".into(), &"0.1.3".into()));
    assert_eq!(listed("xla_plugins/xla_cuda12_pjrt/xla_gpu_pjrt.so", None)["name"], "cuda");
    for (script, name) in [
        ("xb.register_plugin(\r\n    \"ACME\",  # the name\r\n    priority=500)", "acme"),
        ("# xb.register_plugin('old')\nxb.register_plugin(plugin_name='acme')", "acme"),
        ("\"\"\"register_plugin('cpu')\"\"\"\nxb.register_plugin(priority=1, plugin_name='acme')", "acme"),
        ("xb.register_plugin(NAME, library_path=path)", "runtime"),
        ("xb.register_plugin('acme' + version)", "runtime"),
        ("xb.register_plugin('../acme')", "runtime"),
    ] {
        assert_eq!(listed("jax_plugins/runtime/driver.so", Some(script))["name"], name, "{script}");
    }
}

/// Returns what `Client::auto` and the command each make of a machine that has this plugin beside the CPU's.
fn chosen_beside(library: &Path, throw_in: &str) -> [crate::support::Ran; 2] {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/exported/matmul.mlir");
    let home = scratch();
    [example("devices"), pjrt(&["compile", program])].map(|mut command| {
        let plugins = std::env::join_paths([library, &install("cpu")]).unwrap();
        run(command
            .env("PJRT_HOME", home.path())
            .env("PJRT_PLUGIN_LIBRARY_PATH", plugins)
            .env("THROW_IN", throw_in))
    })
}

#[test]
fn one_whose_hardware_or_libraries_are_absent_is_passed_over() {
    let folder = scratch();
    let (throws, vendors) =
        (throwing(folder.path(), &[]), c_library(folder.path(), "libvendor.so", "int x;", &[]));
    let source = "extern int x; void *GetPjrtApi(void) { return &x; }";
    let needs_vendors = c_library(folder.path(), "pjrt_needy.so", source, &["-lvendor"]);
    fs::remove_file(vendors).unwrap();
    for (library, throw_in) in [(&throws, "no chips"), (&needs_vendors, "")] {
        for ran in chosen_beside(library, throw_in) {
            assert_contains(ran.exits(0).stdout, &["cpu"]);
        }
    }
    // One that the user has registered is meant for this machine.
    let registered = format!("needy:{}", needs_vendors.display());
    assert_contains(
        run(example("devices").env("PJRT_NAMES_AND_LIBRARY_PATHS", registered)).exits(1).stderr,
        &["libvendor.so"],
    );
    // Any other failure may be that of hardware which is here.
    for ran in chosen_beside(&throws, "PJRT_Client_Create") {
        assert_contains(ran.exits(1).stderr, &["the firmware is too old"]);
    }
}
