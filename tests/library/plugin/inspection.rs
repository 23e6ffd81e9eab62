//! Each kind of bad file gets its own message and remedy, and none of them crashes the loader.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use pjrt::{ErrorKind, Plugin};

use crate::support::{Fake, assert_error, c_library, in_child, install, run, scratch};

const CALLS_DEPENDENCY: &str = "void *needed(void); void *GetPjrtApi(void) { return needed(); }";
const DEPENDENCY: &str = "void *needed(void) { return 0; }";

fn load(path: &Path) -> pjrt::Result<Plugin> {
    // SAFETY: each file is the fake plugin, or one that must be refused before its code runs.
    unsafe { Plugin::from_path(path) }
}

#[track_caller]
fn assert_bad(path: &Path, parts: &[&str]) {
    let error = assert_error(load(path), ErrorKind::BadLibrary, parts);
    assert!(error.to_string().starts_with(path.to_str().unwrap()), "{error}");
    assert_eq!(error.plugin(), Some(path));
}

#[track_caller]
fn assert_bad_bytes(bytes: &[u8], parts: &[&str]) {
    let folder = scratch();
    let path = folder.path().join("plugin.so");
    fs::write(&path, bytes).unwrap();
    assert_bad(&path, parts);
}

fn good_library() -> Vec<u8> {
    fs::read(Fake::new(&[]).path()).unwrap()
}

#[test]
fn what_is_not_a_file() {
    let folder = scratch();
    let (missing, link, pipe) =
        ["missing.so", "link.so", "pipe.so"].map(|name| folder.path().join(name)).into();
    std::os::unix::fs::symlink(&missing, &link).unwrap();
    for path in [missing, link] {
        assert_error(load(&path), ErrorKind::NotFound, &["does not exist", "pjrt install"]);
    }
    assert_bad(folder.path(), &["is a directory", "Point to the plugin's shared library"]);
    run(Command::new("mkfifo").arg(&pipe)).exits(0);
    assert_bad(&pipe, &["is not a regular file"]);
    assert_bad(Path::new("/dev/null"), &["is not a regular file"]);
}

#[test]
fn other_formats() {
    assert_bad_bytes(b"", &["is empty", "install it again"]);
    assert_bad_bytes(b"PK\x03\x04rest", &["is a wheel", "--from FILE.whl"]);
    assert_bad_bytes(b"\x1f\x8b\x08", &["gzip archive", "Unpack it"]);
    assert_bad_bytes(b"version https://git-lfs.github.com/spec/v1\n", &["Git LFS pointer", "git lfs pull"]);
    assert_bad_bytes(b"<html>404</html>", &["is not a shared library"]);
    assert_bad_bytes(&[0; 4096], &["starts with zeros"]);
}

#[test]
fn other_machines() {
    assert_bad_bytes(b"\xcf\xfa\xed\xfe", &["built for macOS", "build for this machine"]);
    assert_bad_bytes(b"MZ\x90\0", &["built for Windows"]);
    let good = good_library();
    for (offset, byte, words) in [
        (4, 1, "32-bit"),
        (7, 9, "another operating system"),
        (16, 1, "a program or an object file"),
        (18, 243, "built for riscv64, and this machine is"),
    ] {
        let mut bytes = good.clone();
        bytes[offset] = byte;
        assert_bad_bytes(&bytes, &[words]);
    }
}

#[test]
fn truncated_and_zero_tailed_copies() {
    let good = good_library();
    for kept in [5, 63, 64, 4096, good.len() / 10, good.len() / 2, good.len() - 64, good.len() - 1] {
        assert_bad_bytes(&good[..kept], &[&format!("is truncated: it has {kept} bytes"), "disk has room"]);
    }
    for kept in [64, 4096, good.len() / 10, good.len() / 2, good.len() - 64] {
        let mut bytes = good.clone();
        bytes[kept..].fill(0);
        assert_bad_bytes(&bytes, &["is damaged", "zeros"]);
    }
}

#[test]
fn real_plugin_truncated_and_zero_tailed() {
    let (folder, original) = (scratch(), fs::File::open(install("cpu")).unwrap());
    let path = folder.path().join("plugin.so");
    let mut start = vec![0; 8 << 20];
    original.read_exact_at(&mut start, 0).unwrap();
    fs::write(&path, start).unwrap();
    assert_bad(&path, &["is truncated"]);
    fs::File::options().write(true).open(&path).unwrap().set_len(original.metadata().unwrap().len()).unwrap();
    assert_bad(&path, &["is damaged", "zeros"]);
}

#[test]
fn a_library_that_is_no_plugin_is_never_run() {
    const ABORTS: &str = "void abort(void); __attribute__((constructor)) void start(void) { abort(); }";
    in_child(&[], || {
        let folder = scratch();
        let imports = "void *GetPjrtApi(void); void *GetPjrtApi2(void) { return GetPjrtApi(); }";
        for rest in ["", imports] {
            let path = c_library(folder.path(), "other.so", &format!("{ABORTS} {rest}"), &[]);
            assert_bad(&path, &["not a PJRT plugin", "does not export GetPjrtApi"]);
        }
    });
}

#[test]
fn a_missing_dependency_or_symbol() {
    let folder = scratch();
    let dependency = c_library(folder.path(), "libgone.so", DEPENDENCY, &[]);
    let path = c_library(folder.path(), "plugin.so", CALLS_DEPENDENCY, &["-lgone"]);
    fs::remove_file(dependency).unwrap();
    assert_bad(&path, &["needs a library that is missing", "libgone.so", "LD_LIBRARY_PATH"]);

    let path = c_library(folder.path(), "unlinked.so", CALLS_DEPENDENCY, &[]);
    assert_bad(&path, &["needs a symbol that no library here has", "needed"]);
}

#[test]
fn a_system_library_that_is_too_old() {
    for (prefix, words) in [("GLIBC", "needs a newer glibc"), ("GLIBCXX", "needs a newer libstdc++")] {
        let folder = scratch();
        let provide = |version| {
            fs::write(folder.path().join("map"), format!("{prefix}_{version} {{ global: *; }};")).unwrap();
            c_library(folder.path(), "libsystem.so", DEPENDENCY, &["-Wl,--version-script=map"])
        };
        provide("9.99");
        let path = c_library(folder.path(), "plugin.so", CALLS_DEPENDENCY, &["-lsystem"]);
        provide("2.0");
        assert_bad(&path, &[words, &format!("{prefix}_9.99")]);
    }
}

#[test]
fn paths_that_the_linker_would_expand_are_literal() {
    in_child(&[], || {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let mut plugins = Vec::new();
        for token in ["$LIB", "${ORIGIN}", "$PLATFORM"] {
            let fake = Fake::new(&[]);
            let path = fake.path().with_file_name(token).join("plugin.so");
            fs::create_dir(path.parent().unwrap()).unwrap();
            fs::hard_link(fake.path(), &path).unwrap();
            let plugin = load(&path).unwrap();
            let before = descriptors();
            assert_eq!((&load(&path).unwrap(), &fake.load().unwrap()), (&plugin, &plugin));
            assert_eq!(descriptors(), before, "loading again leaked a descriptor");
            assert!(!plugins.contains(&plugin));
            plugins.push(plugin);
        }
    });
}
