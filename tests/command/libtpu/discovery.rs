//! The search for libtpu, through the command.

use std::path::PathBuf;

use pjrt::{ErrorKind, Plugin};

use crate::discovery::link;
use crate::support::{Child, assert_contains, assert_error, install, pjrt, run, scratch};
use library_tests::libtpu::Tier;

library_tests::on_both_tiers!(
    the_dynamic_linker_finds_it_by_its_file_name,
    the_order_is_the_documented_one,
    a_platform_that_was_asked_for_never_falls_back,
);

fn the_order_is_the_documented_one(tier: &Tier) {
    let folder = scratch();
    let root = folder.path().canonicalize().unwrap();
    let at = |path: &str| link(tier.all[0], root.join(path));
    let installed = install("tpu");
    let places: [(&str, PathBuf, PathBuf); 6] = [
        (
            "PJRT_NAMES_AND_LIBRARY_PATHS",
            format!("TPU:{}", root.join("a:b.so").display()).into(),
            at("a:b.so"),
        ),
        ("TPU_LIBRARY_PATH", root.join("b.so"), at("b.so")),
        (
            "PJRT_PLUGIN_LIBRARY_PATH",
            format!("/missing::{}", root.join("c").display()).into(),
            at("c/pjrt_c_api_tpu_plugin.so"),
        ),
        ("PJRT_HOME", crate::support::home(), installed),
        ("VIRTUAL_ENV", root.join("venv"), at("venv/lib/python3.12/site-packages/libtpu/libtpu.so")),
        ("CONDA_PREFIX", root.join("conda"), at("conda/lib/python3.10/site-packages/libtpu/libtpu.so")),
    ];
    for first in 0..places.len() {
        let mut command = pjrt(&["devices", "--plugin", "Tpu", "--topology", "v5e:2x2", "--json"]);
        command
            .env("PJRT_HOME", root.join("empty"))
            .envs(places[first..].iter().map(|(name, value, _)| (name, value)));
        let json = run(&mut command).exits(0).json();
        assert_eq!(json["platforms"][0]["plugin"], places[first].2.to_str().unwrap());
    }
}

fn a_platform_that_was_asked_for_never_falls_back(_: &Tier) {
    install("cpu");
    install("tpu");
    for (variable, value) in [("JAX_PLATFORMS", "tpu,cpu"), ("PJRT_DEVICE", "TPU")] {
        assert_eq!(
            run(pjrt(&["devices", "--json"]).env(variable, value)).exits(1).json()["unavailable"][0]["name"],
            "tpu"
        );
        let ran = run(crate::support::example("devices").env(variable, value)).exits(1);
        assert_contains(ran.stderr, &["no TPU chips"]);
    }
}

fn the_dynamic_linker_finds_it_by_its_file_name(tier: &Tier) {
    let Some(path) = Child::case() else {
        let folder = scratch();
        let path = link(tier.old, folder.path().join("libtpu.so"));
        let mut child = Child::new(path.to_str().unwrap());
        child.0.env("LD_LIBRARY_PATH", folder.path());
        child.passes();
        return;
    };
    // SAFETY: the names lead to the plugin, to nothing, and to a part of the C library.
    let load = |name| unsafe { Plugin::from_library_name(name) };
    library_tests::process::signals::handle(libc::SIGHUP);
    let tpu = load("libtpu.so").unwrap();
    assert_eq!((tpu.name(), tpu.source().path().to_str().unwrap()), ("tpu", &*path));
    assert_eq!(tpu.topology("v5e:2x2").unwrap().devices().len(), 4);
    assert!(
        tpu == Plugin::load(tier.old).unwrap()
            && library_tests::process::signals::reaches_our_handler(libc::SIGHUP)
    );
    assert_error(load("libnothing.so"), ErrorKind::NotFound, &["libnothing.so", "LD_LIBRARY_PATH"]);
    assert_error(load("libm.so.6"), ErrorKind::BadLibrary, &["GetPjrtApi"]);
}
