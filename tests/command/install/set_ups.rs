//! The settings and the broken tools that people have. The index is a folder.

use std::env::consts::ARCH;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use super::*;
use crate::support::{Ran, in_child};

/// Puts a wheel that pip and uv accept into an index.
fn publish(index: &Path, version: &str, tag: &str) -> PathBuf {
    let script = "import base64, hashlib, sys, zipfile
path, library, inside, version, tag = sys.argv[1:]
info = f'xla_cpu_pjrt-{version}.dist-info'
files = {
    inside: open(library, 'rb').read(),
    f'{info}/METADATA': f'Metadata-Version: 2.1\\nName: xla-cpu-pjrt\\nVersion: {version}\\n'.encode(),
    f'{info}/WHEEL': f'Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {tag}\\n'.encode(),
}
digest = lambda data: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')
record = [f'{name},sha256={digest(data)},{len(data)}' for name, data in files.items()]
with zipfile.ZipFile(path, 'w') as wheel:
    for name, data in {**files, f'{info}/RECORD': '\\n'.join([*record, f'{info}/RECORD,,'])}.items():
        wheel.writestr(name, data)";
    let tag = format!("py3-none-{tag}_{ARCH}");
    let wheel = index.join(format!("xla_cpu_pjrt-{version}-{tag}.whl"));
    let mut python = Command::new("python3");
    run(python.args(["-c", script]).arg(&wheel).arg(Fake::new(&[]).path()).args([LIBRARY, version, &tag]))
        .exits(0);
    wheel
}

struct Machine {
    folder: tempfile::TempDir,
}

impl Machine {
    fn new() -> Self {
        // pip splits PIP_FIND_LINKS at spaces.
        let machine = Self { folder: tempfile::tempdir().unwrap() };
        ["index", "bin", "project"].iter().for_each(|name| fs::create_dir(machine.path(name)).unwrap());
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The home is inside the project, as a `PJRT_HOME=.pjrt` is.
    fn home(&self) -> PathBuf {
        self.path("project/home")
    }

    fn script(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        // Through a child, since a descriptor of ours that another test's fork inherits would keep it from running.
        run(Command::new("sh").args(["-c", r#"printf %s "$1" >"$0""#]).arg(self.path(name)).arg(text))
            .exits(0);
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn with_pip(&self, plugin: &str) -> Command {
        let mut command = at(&self.home(), &["install", plugin]);
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.current_dir(self.path("project")).env("PATH", path);
        command.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", self.path("index"));
        command
    }

    fn with_uv(&self, plugin: &str, settings: &str) -> Ran {
        let uv = pip("uv", &["install", "uv", "--target"]).join("bin");
        let python = run(Command::new("python3").args(["-c", "import sys; print(sys.executable)"])).stdout;
        self.script("bin/python3.11", &format!("#!/bin/sh\nexec {} \"$@\"", python.trim()));
        self.script("config/uv/uv.toml", &format!("no-index = true\n{settings}"));
        let mut command = self.with_pip(plugin);
        command.env("PATH", std::env::join_paths([uv, self.path("bin")]).unwrap());
        command.envs([("UV_FIND_LINKS", "../index"), ("UV_PYTHON", "3.7"), ("UV_MANAGED_PYTHON", "1")]);
        run(command.env("XDG_CONFIG_HOME", self.path("config")))
    }
}

#[test]
fn pip_may_demand_a_virtual_environment_hashes_and_other_versions() {
    let (machine, wheel) = (Machine::new(), real_wheel());
    std::os::unix::fs::symlink(&wheel, machine.path("index").join(wheel.file_name().unwrap())).unwrap();
    machine.script("constraints.txt", "xla-cpu-pjrt==7.0");
    machine.script("pip.conf", "[global]\nrequire-virtualenv = true");
    let strict = |plugin| {
        let mut command = machine.with_pip(plugin);
        command.envs([
            ("PIP_REQUIRE_VIRTUALENV", "true"),
            ("PIP_REQUIRE_HASHES", "1"),
            ("PIP_PYTHON", "/gone/python"),
        ]);
        run(command
            .env("PIP_CONSTRAINT", machine.path("constraints.txt"))
            .env("PIP_CONFIG_FILE", machine.path("pip.conf")))
    };
    strict("cpu").exits(0);
    // The user's demand for hashes stands where we have none.
    publish(&machine.path("index"), "9.9", "manylinux2014");
    assert_contains(strict("cpu@9.9").exits(1).stderr, &["demand a checksum", "--from FILE.whl"]);
    assert_eq!(contents(&machine.home()), ["cpu@0.0.1"]);
}

#[test]
fn a_stale_or_old_pip_is_passed_over() {
    let machine = Machine::new();
    publish(&machine.path("index"), "9.9", "manylinux_2_28");
    machine.script("bin/pip3", "#!/gone/python3.8\n");
    machine.script("bin/pip", "#!/bin/sh\necho 'pip 9.0.1 from /usr/lib (python 2.7)'\n");
    machine.script("bin/python3", "#!/bin/sh\necho 'No module named pip' >&2; exit 1\n");
    let alone = run(machine.with_pip("cpu@9.9").env("PATH", machine.path("bin"))).exits(1);
    assert_contains(
        alone.stderr,
        &[
            "no pip or uv on PATH works",
            "bin/pip3: cannot run",
            "9.0 is older than 20.3",
            "No module named pip",
        ],
    );
    run(&mut machine.with_pip("cpu@9.9")).exits(0);
}

#[test]
fn any_manylinux_tag_serves() {
    let machine = Machine::new();
    for (version, tag) in [("9.1", "manylinux_2_17"), ("9.2", "manylinux_2_34"), ("9.3", "manylinux2010")] {
        publish(&machine.path("index"), version, tag);
        run(&mut machine.with_pip(&format!("cpu@{version}"))).exits(0);
    }
}

#[test]
fn uv_obeys_no_project() {
    let machine = Machine::new();
    ["9.8", "9.9"]
        .iter()
        .for_each(|version| drop(publish(&machine.path("index"), version, "manylinux_2_28")));
    let (overrides, witness) = ("override-dependencies = ['xla-cpu-pjrt==9.8']", machine.path("ran"));
    machine.script(
        "project/pyproject.toml",
        &format!("[project]\nname = 'p'\nversion = '1'\n[tool.uv]\n{overrides}"),
    );
    machine.script("project/.python-version", "3.7");
    machine.script("project/.venv/pyvenv.cfg", "home = /usr/bin");
    machine.script("project/.venv/bin/python", &format!("#!/bin/sh\n: >{}\nexit 1", witness.display()));
    machine.with_uv("cpu@9.9", "").exits(0);
    assert!(
        plugins_folder(&machine.home()).join("cpu@9.9/xla_cpu_pjrt-9.9.dist-info").exists()
            && !witness.exists()
    );
    run(&mut at(&machine.home(), &["install", "cpu@9.9", "--verify"])).exits(0);

    // The user's own settings are obeyed, and what they lead to is checked.
    run(&mut at(&machine.home(), &["uninstall", "cpu"])).exits(0);
    assert_contains(
        machine.with_uv("cpu@9.9", overrides).exits(1).stderr,
        &["===9.9 was asked for", "version \"9.8\""],
    );
    assert_eq!(contents(&machine.home()), [""; 0]);
}

#[test]
fn a_wheel_must_say_what_it_is() {
    let (machine, stored) = (Machine::new(), SimpleFileOptions::default());
    let mut wheel = zip::ZipWriter::new(File::create(machine.path("bare.whl")).unwrap());
    wheel.start_file(LIBRARY, stored.compression_method(zip::CompressionMethod::Stored)).unwrap();
    wheel.write_all(&fs::read(Fake::new(&[]).path()).unwrap()).unwrap();
    wheel.finish().unwrap();
    let installer = Installer::new("cpu@9.9").unwrap().home(machine.home()).wheel(machine.path("bare.whl"));
    assert_error(installer.install(), ErrorKind::Install, &["does not say what it is"]);
}

#[test]
fn the_commands_parent_may_ignore_sigchld() {
    let machine = Machine::new();
    publish(&machine.path("index"), "9.9", "manylinux_2_31");
    let ignoring = |command: &mut Command| {
        // SAFETY: `signal` is async-signal-safe.
        run(unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGCHLD, libc::SIG_IGN))) })
    };
    ignoring(&mut machine.with_pip("cpu@9.9")).exits(0);
    ignoring(&mut at(&machine.home(), &["devices"])).exits(0);
    let crashing = Fake::new(&["crash PJRT_Client_Create SIGSEGV"]);
    assert_contains(
        ignoring(pjrt(&["devices", "--plugin"]).arg(crashing.path())).exits(1).stderr,
        &["SIGSEGV"],
    );
}

#[test]
fn so_may_the_librarys_host() {
    in_child(&[], || {
        let machine = Machine::new();
        publish(&machine.path("index"), "9.9", "manylinux_2_31");
        // SAFETY: this process runs only this test, and no handler is installed.
        unsafe {
            std::env::set_var("PIP_NO_INDEX", "1");
            std::env::set_var("PIP_FIND_LINKS", machine.path("index"));
            libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        }
        let install = |plugin| Installer::new(plugin).unwrap().home(machine.home()).install();
        assert_eq!(install("cpu@9.9").unwrap().source.version(), Some("9.9"));
        assert_error(install("cpu@9.7"), ErrorKind::Install, &["could not fetch"]);
    });
}
