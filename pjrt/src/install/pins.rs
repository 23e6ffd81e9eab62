//! The makers' packages, and the checksums of the wheels that this release was tested with.

use std::env::consts::ARCH;

#[derive(Clone, Copy, Debug)]
pub(super) struct Package {
    pub plugin: &'static str,
    pub name: &'static str,
    /// Where the plugin is inside the wheel.
    pub library: &'static str,
}

pub(super) const PACKAGES: [Package; 3] = [
    Package { plugin: "cpu", name: "xla-cpu-pjrt", library: "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so" },
    Package { plugin: "tpu", name: "libtpu", library: "libtpu/libtpu.so" },
    Package { plugin: "cuda", name: "jax-cuda12-pjrt", library: "jax_plugins/xla_cuda12/xla_cuda_plugin.so" },
];

/// Plugin, version, architecture and SHA-256. Where a version has a wheel for each Python, it is 3.11's.
#[rustfmt::skip]
const PINS: &[[&str; 4]] = &[
    ["cpu", "0.0.1", "x86_64", "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc"],
    ["cpu", "0.0.1", "aarch64", "8f613be6e891858f40d64f9799319502fff42689661944fc18a6ffd8210b30c9"],
    ["tpu", "0.0.1", "x86_64", "43661fe17af8bb9796ff6ae7796c195f695c39237739f081020c8e40b6bb40a6"],
    ["tpu", "0.0.19", "x86_64", "78efd0c33d0b23b4ef37a410cb640ed05154d8cec1eedbee3fcb7d210337b5f7"],
    ["tpu", "0.0.55", "x86_64", "42f11fcd905b03e50d555eb1abfe769a1483695a30cd80e52f7c6c86b8902abc"],
    ["cuda", "0.10.2", "x86_64", "806d1fd29038b6acf5a2b289dd62192abea977ee26aef60ea295b1d28a23acf8"],
    ["cuda", "0.12.1", "x86_64", "37e8f85c75dff29d5626e4a3a57124e2afdb641f79111fc4e462ecf66bbd1342"],
];

/// One version of a package.
#[derive(Debug)]
pub(super) struct Release {
    pub package: Package,
    pub version: String,
    pub sha256: Option<&'static str>,
}

impl Release {
    pub fn of_plugin(package: Package, version: String) -> Self {
        let sha256 = PINS.iter().find(|pin| pin[..3] == [package.plugin, &version, ARCH]).map(|pin| pin[3]);
        Self { package, version, sha256 }
    }

    /// Exact equality: with `==`, 0.0.1.0 would fetch 0.0.1 and escape its pin.
    pub fn requirement(&self) -> String {
        format!("{}==={}", self.package.name, self.version)
    }

    /// The Pythons to ask for a wheel in the name of, in turn. The plugin is the same in each, but some versions are
    /// published only for newer ones, and a pin is that of one wheel.
    pub fn pythons(&self) -> &'static [&'static str] {
        &["3.11", "3.12", "3.13", "3.14"][..if self.sha256.is_some() { 1 } else { 4 }]
    }

    /// pip's options for a wheel that is tagged with one of these minor versions of glibc. With them, the local
    /// Python does not decide which wheel comes.
    pub fn pip_arguments(python: &str, glibcs: impl IntoIterator<Item = u32>) -> Vec<String> {
        let fixed = ["download", "--no-deps", "--only-binary=:all:"].map(String::from).into_iter();
        let python = [format!("--python-version={python}"), format!("--platform=manylinux2014_{ARCH}")];
        let tags = glibcs.into_iter().map(|minor| format!("--platform=manylinux_2_{minor}_{ARCH}"));
        fixed.chain(python).chain(tags).collect()
    }

    /// The command that a user can fetch the wheel with. It has only the tags that the makers use.
    pub fn pip_command(&self) -> String {
        format!(
            "pip {} {}",
            Self::pip_arguments(self.pythons()[0], [27, 28, 31]).join(" "),
            self.requirement()
        )
    }

    pub fn folder_name(&self) -> String {
        format!("{}@{}", self.package.plugin, self.version)
    }
}
