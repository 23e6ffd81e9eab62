//! Installing and removing plugins, with the real pip, uv and wheels where those can show the case.

mod repair;
mod set_ups;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pjrt::ErrorKind;
use pjrt::install::{Installer, Progress};
use zip::write::SimpleFileOptions;

use crate::support::{Fake, assert_contains, assert_error, home, pjrt, run, scratch};

const LIBRARY: &str = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so";

/// Runs pip once into a folder that lasts between runs.
fn pip(folder: &str, arguments: &[&str]) -> PathBuf {
    let folder = home().join(folder);
    fs::create_dir_all(home()).unwrap();
    let lock = File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        run(Command::new("python3").args(["-m", "pip"]).args(arguments).arg(&partial)).exits(0);
        fs::rename(partial, &folder).unwrap();
    }
    folder
}

fn real_wheel() -> PathBuf {
    let folder = pip("cpu-wheel", &["download", "--no-deps", "xla-cpu-pjrt==0.0.1", "--dest"]);
    fs::read_dir(folder).unwrap().next().unwrap().unwrap().path()
}

/// A wheel of version 9.9 around the fake plugin, with whatever `more` adds.
fn homemade_wheel(folder: &Path, more: impl FnOnce(&mut zip::ZipWriter<File>)) -> PathBuf {
    let path = folder.join("made here.whl");
    let mut wheel = zip::ZipWriter::new(File::create(&path).unwrap());
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    wheel.start_file(LIBRARY, stored).unwrap();
    wheel.write_all(&fs::read(Fake::new(&[]).path()).unwrap()).unwrap();
    wheel.start_file("xla_cpu_pjrt-9.9.dist-info/METADATA", stored).unwrap();
    more(&mut wheel);
    wheel.finish().unwrap();
    path
}

fn at(home: &Path, arguments: &[&str]) -> Command {
    let mut command = pjrt(arguments);
    command.env("PJRT_HOME", home);
    command
}

fn plugins_folder(home: &Path) -> PathBuf {
    home.join("plugins").join(std::env::consts::ARCH)
}

/// All that is there but the empty lock files.
fn contents(home: &Path) -> Vec<String> {
    let names = fs::read_dir(plugins_folder(home))
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.ends_with(".lock")).collect()
}

#[test]
fn concurrent_first_runs_download_once() {
    let home = scratch();
    let runs: Vec<_> = std::thread::scope(|scope| {
        let threads = [(); 3].map(|()| {
            scope.spawn(|| run(&mut at(home.path(), &["devices", "--install", "--json"])).exits(0))
        });
        threads.map(|thread| thread.join().unwrap()).into()
    });
    assert!(runs.iter().all(|ran| ran.json()["platforms"][0]["devices"].as_array().unwrap().len() == 4));
    assert_eq!(runs.iter().filter(|ran| ran.stderr.contains("Unpacking")).count(), 1);
    assert_eq!(contents(home.path()), ["cpu@0.0.1"]);
}

#[test]
fn uv_serves_where_there_is_no_pip() {
    let (home, uv) = (scratch(), pip("uv", &["install", "uv", "--target"]).join("bin"));
    let python = run(Command::new("python3").args(["-c", "import sys; print(sys.executable)"])).stdout;
    let ran = run(at(home.path(), &["devices", "--install"]).env("PATH", uv).env("UV_PYTHON", python.trim()))
        .exits(0);
    assert_contains(ran.stdout, &["cpu: 4 devices"]);
}

#[test]
fn a_wheel_serves_where_there_is_neither() {
    let (home, wheel) = (scratch(), real_wheel());
    let offline = |arguments: &[&str]| run(at(home.path(), arguments).env("PATH", "/missing"));
    assert_contains(offline(&["install", "cpu"]).exits(1).stderr, &["neither pip nor uv", "--from FILE.whl"]);
    let from = ["install", "CPU", "--json", "--from", wheel.to_str().unwrap()];
    let json = offline(&from).exits(0).json();
    assert_eq!(
        (&json["version"], &json["pinned"], &json["already_present"]),
        (&"0.0.1".into(), &true.into(), &false.into())
    );
    assert_eq!(offline(&from).exits(0).json()["already_present"], true);
    assert_contains(offline(&["install", "tpu", "--from", from[4]]).exits(1).stderr, &["is in libtpu"]);
    assert_contains(
        offline(&["install", "cpu@0.0.2", "--from", from[4]]).exits(1).stderr,
        &["version 0.0.1, not 0.0.2"],
    );
    offline(&["devices"]).exits(0);
}

#[test]
fn a_changed_or_cut_wheel_installs_nothing() {
    let home = scratch();
    let (path, mut bytes) = (home.path().join("bad.whl"), fs::read(real_wheel()).unwrap());
    let install = || Installer::new("cpu").unwrap().home(home.path()).wheel(&path).install();
    bytes[1 << 20] ^= 1;
    fs::write(&path, &bytes).unwrap();
    assert_error(install(), ErrorKind::Install, &["fails its checksum", "Nothing was installed"]);
    fs::write(&path, &bytes[..1 << 20]).unwrap();
    assert_error(install(), ErrorKind::Install, &["not a whole wheel"]);
    assert_eq!(contents(home.path()), [""; 0]);
}

#[test]
fn a_wheel_cannot_write_outside_its_folder() {
    let folder = scratch();
    let (home, outside) = (folder.path().join("home"), folder.path().join("escaped"));
    let refused = |wheel| {
        assert_error(
            Installer::new("cpu").unwrap().home(&home).wheel(wheel).install(),
            ErrorKind::Install,
            &["outside its folder"],
        )
    };
    for name in ["../../../../../escaped", outside.to_str().unwrap(), "a/../../b", "..\\c"] {
        refused(homemade_wheel(folder.path(), |wheel| {
            wheel.start_file(name, SimpleFileOptions::default()).unwrap()
        }));
    }
    refused(homemade_wheel(folder.path(), |wheel| {
        wheel.add_symlink("link", "/tmp", SimpleFileOptions::default()).unwrap()
    }));
    assert!(!outside.exists() && contents(&home).is_empty());
}

#[test]
fn names_and_versions_are_only_ever_names_and_versions() {
    for name in ["cpu@../../x", "cpu@--index-url=x", "cpu@1 2", "../cpu", "cpu@", "rocm", ""] {
        assert_error(Installer::new(name), ErrorKind::InvalidArgument, &[]);
    }
}

#[test]
fn an_unpinned_version_says_so_and_a_missing_one_fails() {
    let home = scratch();
    let wheel = homemade_wheel(home.path(), |_| {});
    assert_contains(
        run(at(home.path(), &["install", "cpu", "--from"]).arg(wheel)).exits(0).stderr,
        &["cpu@9.9 has no pinned SHA-256"],
    );
    assert_contains(
        run(at(home.path(), &["install", "cpu@9.8"]).env("PIP_NO_INDEX", "1")).exits(1).stderr,
        &["could not fetch", "9.8"],
    );
    assert_eq!(contents(home.path()), ["cpu@9.9"]);
}

/// As libtpu 0.0.43 to 0.0.44.1 are.
#[test]
fn a_version_that_is_published_only_for_a_newer_python_installs() {
    let (home, index) = (scratch(), scratch());
    let wheel = index
        .path()
        .join(format!("xla_cpu_pjrt-9.9-cp314-cp314-manylinux_2_31_{}.whl", std::env::consts::ARCH));
    let describe = |wheel: &mut zip::ZipWriter<File>| {
        wheel
            .write_all(b"Metadata-Version: 2.1\nName: xla-cpu-pjrt\nVersion: 9.9\nRequires-Python: >=3.14\n")
            .unwrap();
        wheel.start_file("xla_cpu_pjrt-9.9.dist-info/WHEEL", SimpleFileOptions::default()).unwrap();
        wheel.write_all(b"Wheel-Version: 1.0\n").unwrap();
    };
    fs::rename(homemade_wheel(index.path(), describe), wheel).unwrap();
    let mut install = at(home.path(), &["install", "cpu@9.9"]);
    run(install.current_dir(index.path()).env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", ".")).exits(0);
    assert_eq!(contents(home.path()), ["cpu@9.9"]);
}

#[test]
fn an_interrupted_install_is_invisible_and_is_cleared_by_the_next() {
    let (home, wheel) = (scratch(), real_wheel());
    let installer = Installer::new("cpu").unwrap().home(home.path()).wheel(&wheel);
    let mut command = at(home.path(), &["install", "cpu", "--from", wheel.to_str().unwrap()]);
    let mut victim = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(victim.stderr.take().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap().contains("Unpacking"))
        .unwrap()
        .unwrap();
    victim.kill().unwrap();
    victim.wait().unwrap();
    // Whether or not it got to the end, no half of a plugin is there.
    let listed = || {
        run(&mut at(home.path(), &["plugins", "--json"])).exits(0).json()["plugins"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert!(listed().iter().all(|plugin| plugin["problem"].is_null()));
    let mut looked = false;
    let look_once = |progress| {
        if matches!(progress, Progress::Unpacking { .. }) && !std::mem::replace(&mut looked, true) {
            assert!(listed().is_empty());
        }
    };
    installer.install_with_progress(look_once).unwrap();
    assert_eq!(contents(home.path()), ["cpu@0.0.1"]);
}

#[test]
fn repair_and_removal_leave_a_loaded_library_alone() {
    let home = scratch();
    let installer =
        Installer::new("cpu").unwrap().home(home.path()).wheel(homemade_wheel(home.path(), |_| {}));
    let plugin = installer.install().unwrap().source.load().unwrap();
    let manifest = plugins_folder(home.path()).join("cpu@9.9/manifest.json");
    fs::write(&manifest, "{").unwrap();
    assert_contains(
        run(&mut at(home.path(), &["devices"])).exits(1).stderr,
        &["damaged", "`pjrt install cpu@9.9`"],
    );
    assert!(!installer.install().unwrap().already_present);
    assert_eq!(plugin.client().build().unwrap().platform_name(), "fake");

    fs::write(&manifest, r#"{"format": 2}"#).unwrap();
    assert_error(installer.install(), ErrorKind::Incompatible, &["newer release"]);
    assert_eq!(run(&mut at(home.path(), &["uninstall", "cpu"])).exits(0).stdout, "cpu@9.9 is removed\n");
    assert_eq!(plugin.client().build().unwrap().platform_name(), "fake");
    assert_eq!(contents(home.path()), [""; 0]);
    assert_contains(run(&mut at(home.path(), &["uninstall", "cpu"])).exits(1).stderr, &["not installed"]);
}

/// Written out by hand, so that a change to the installer cannot move it along.
#[test]
fn format_1_opens() {
    let home = scratch();
    let folder = plugins_folder(home.path()).join("cpu@1.0");
    fs::create_dir_all(&folder).unwrap();
    let bytes = fs::copy(Fake::new(&[]).path(), folder.join("a.so")).unwrap();
    fs::write(
        folder.join("manifest.json"),
        format!(r#"{{"format": 1, "library": "a.so", "library_bytes": {bytes}}}"#),
    )
    .unwrap();
    assert_eq!(
        run(&mut at(home.path(), &["devices", "--plugin", "cpu@1.0", "--json"])).exits(0).json()["platforms"]
            [0]["name"],
        "fake"
    );
}
