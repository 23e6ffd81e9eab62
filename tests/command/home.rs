//! A home that is shared, read-only or unreadable, and `pjrt cache`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pjrt::{ErrorKind, PluginSource};
use serde_json::Value as Json;

use crate::support::{assert_contains, assert_error, in_child, install, pjrt, run, scratch};

/// A `PJRT_HOME` with the CPU plugin, and a user's own cache directory beside it.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new() -> Self {
        let (machine, library) = (Self(scratch()), install("cpu"));
        let plugins = machine.path("home/plugins").join(std::env::consts::ARCH);
        fs::create_dir_all(&plugins).unwrap();
        std::os::unix::fs::symlink(library.ancestors().nth(3).unwrap(), plugins.join("cpu@0.0.1")).unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn chmod(&self, names: &[&str], mode: u32) {
        names
            .iter()
            .for_each(|name| fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap());
    }

    /// The command, which has to keep to permissions even as root.
    fn pjrt(&self, arguments: &[&str]) -> Command {
        const DAC_OVERRIDE_AND_READ_SEARCH: [libc::c_ulong; 2] = [1, 2];
        let mut command = pjrt(arguments);
        command
            .current_dir(self.0.path())
            .env("PJRT_HOME", self.path("home"))
            .env("XDG_CACHE_HOME", self.path("own"));
        // SAFETY: `prctl` is async-signal-safe. It fails for a user who lacks these capabilities anyway.
        unsafe {
            command.pre_exec(|| {
                Ok(DAC_OVERRIDE_AND_READ_SEARCH
                    .iter()
                    .for_each(|each| _ = libc::prctl(libc::PR_CAPBSET_DROP, *each)))
            })
        };
        command
    }

    /// Compiles a program of this size, and returns whether that was a hit or a miss.
    fn compile(&self, size: usize) -> Json {
        let program = format!(
            "func.func @main(%x: tensor<{size}xf32>) -> tensor<{size}xf32> {{ return %x : tensor<{size}xf32> }}"
        );
        fs::write(self.path("p.mlir"), program).unwrap();
        let ran = run(&mut self.pjrt(&["compile", "p.mlir", "--plugin=cpu", "--cache", "--json"])).exits(0);
        assert_eq!(ran.stderr, "");
        ran.json()["cache"].take()
    }

    fn caches(&self, more: &[&str]) -> Json {
        run(self.pjrt(&["cache", "--json"]).args(more)).exits(0).json()["caches"].take()
    }
}

fn only_file(folder: &Path) -> fs::Metadata {
    let [file] = &fs::read_dir(folder).unwrap().flatten().collect::<Vec<_>>()[..] else {
        panic!("{folder:?}")
    };
    file.metadata().unwrap()
}

#[test]
fn the_cache_is_shown_and_cleared() {
    let machine = Machine::new();
    assert_eq!(machine.caches(&[])[0]["entries"], 0);
    assert!(!machine.path("home/cache").exists());
    assert_eq!([machine.compile(1), machine.compile(1)], ["miss", "hit"]);
    fs::create_dir_all(machine.path("home/converted/1")).unwrap();
    fs::write(machine.path("home/converted/1").join("a".repeat(64)), [0; 7]).unwrap();
    let caches = machine.caches(&[]);
    assert_eq!(
        [&caches[0]["bytes"], &caches[1]["bytes"]],
        [only_file(&machine.path("home/cache/v1")).len(), 7]
    );

    fs::write(machine.path("home/cache/v1/notes.txt"), "mine").unwrap();
    assert_contains(
        run(&mut machine.pjrt(&["cache", "--clear"])).exits(0).stdout,
        &["converted: 1 entry (7 B) removed from"],
    );
    assert_eq!(only_file(&machine.path("home/cache/v1")).len(), 4);
    assert_eq!(machine.compile(1), "miss");
}

#[test]
fn with_a_read_only_home_the_cache_is_the_users_own() {
    let machine = Machine::new();
    machine.chmod(&["home"], 0o555);
    assert_eq!([machine.compile(1), machine.compile(1)], ["miss", "hit"]);
    assert_eq!(machine.caches(&["--clear"])[0]["folder"], machine.path("own/pjrt/cache").to_str().unwrap());

    // What was cached there while it could be written is still found.
    machine.chmod(&["home"], 0o755);
    assert_eq!(machine.compile(2), "miss");
    machine.chmod(&["home", "home/cache", "home/cache/v1"], 0o500);
    assert_eq!([machine.compile(2), machine.compile(3), machine.compile(3)], ["hit", "miss", "hit"]);
    machine.chmod(&["home", "home/cache", "home/cache/v1"], 0o700);
}

#[test]
fn an_unreadable_home_is_not_an_empty_one() {
    let machine = Machine::new();
    machine.chmod(&["home"], 0);
    for arguments in [&["devices"][..], &["devices", "--plugin=cpu"], &["plugins"], &["uninstall", "cpu"]] {
        let said = run(&mut machine.pjrt(arguments)).exits(1).stderr;
        assert_contains(&said, &["home/plugins", "Check the path and its permissions"]);
        assert_eq!(said.matches("Permission denied").count(), 1, "{said}");
    }
    let named = format!("cpu:{}", install("cpu").display());
    run(machine.pjrt(&["devices"]).env("PJRT_NAMES_AND_LIBRARY_PATHS", named)).exits(0);
    machine.chmod(&["home"], 0o700);
}

#[test]
fn a_forbidden_library_is_not_a_damaged_one() {
    let machine = Machine::new();
    let folder = format!("home/plugins/{}/cpu@0.0.1", std::env::consts::ARCH);
    fs::remove_file(machine.path(&folder)).unwrap();
    fs::create_dir_all(machine.path(&format!("{folder}/inner"))).unwrap();
    fs::write(machine.path(&format!("{folder}/manifest.json")), r#"{"format": 1, "library": "inner/a.so"}"#)
        .unwrap();
    machine.chmod(&[&format!("{folder}/inner")], 0);
    assert_contains(run(&mut machine.pjrt(&["devices"])).exits(1).stderr, &["a.so: Permission denied"]);
    machine.chmod(&[&format!("{folder}/inner")], 0o700);
}

#[test]
fn a_caches_name_is_one_word() {
    for name in ["/etc", "../x", "..", ""] {
        assert_error(pjrt::cache_folder(name), ErrorKind::InvalidArgument, &["name of a cache"]);
    }
}

#[test]
fn a_lack_of_descriptors_is_named() {
    in_child(&["cpu"], || {
        PluginSource::find("cpu").unwrap();
        let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
        // SAFETY: the struct is alive.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        let held: Vec<_> = std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect();
        let error = assert_error(pjrt::Client::auto(), ErrorKind::Io, &["Too many open files", "ulimit -n"]);
        let source = std::error::Error::source(&error).unwrap().downcast_ref::<std::io::Error>().unwrap();
        assert_eq!(source.raw_os_error(), Some(libc::EMFILE));
        assert_error(pjrt::Client::cpu(), ErrorKind::Io, &["ulimit -n"]);
        drop(held);
        pjrt::Client::cpu().unwrap();
    });
}
