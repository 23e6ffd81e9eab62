//! `pjrt run` and `pjrt compile`.

mod arrays;
mod compile;
mod exports;
mod mends;
mod messages;
mod names;
mod outputs;
pub(crate) mod programs;
mod shards;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value as Json;

use crate::support::{install, pjrt, run, scratch};

/// A file that tests/npy/make.py wrote.
fn fixture(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/npy").join(name);
    if name.contains('.') { path } else { path.with_extension("npy") }
}

/// A program that gives back its argument `copies` times.
fn identity(tensor: &str, copies: usize) -> String {
    let (values, types) =
        (vec!["%x"; copies].join(", "), vec![format!("tensor<{tensor}>"); copies].join(", "));
    format!("func.func @main(%x: tensor<{tensor}>) -> ({types}) {{ return {values} : {types} }}")
}

const DOUBLE: &str = "func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = stablehlo.add %x, %x : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}";

const ENDLESS: &str = "func.func @main() -> tensor<f32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %end = stablehlo.while(%x = %one) : tensor<f32> cond {
    %go = stablehlo.compare LE, %x, %one : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.cosine %x : tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  return %end : tensor<f32>
}";

/// It is valid, and crashes the compiler.
const CRASHING: &str = include_str!("../../../src/check/cases/zero-remainder.mlir");

/// A working folder with the program `p.mlir`.
pub struct Desk(tempfile::TempDir);

impl Desk {
    pub fn new(program: &str) -> Self {
        install("cpu");
        let desk = Self(scratch());
        desk.write("p.mlir", program);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The words of a command line, in which `@name` is an input from the fixtures.
    fn pjrt(&self, line: &str) -> Command {
        let mut command = pjrt(&[]);
        for word in line.split(' ') {
            match word.strip_prefix('@') {
                Some(name) => command.arg("--input").arg(fixture(name)),
                None => command.arg(word),
            };
        }
        command.current_dir(self.0.path()).env("JAX_PLATFORMS", "cpu");
        command
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Json {
        run(self.pjrt(line).arg("--json")).exits(0).json()
    }

    /// Those of the first output.
    #[track_caller]
    fn values(&self, line: &str) -> Json {
        self.json(line)["outputs"][0]["values"].take()
    }

    #[track_caller]
    fn prints(&self, line: &str) -> String {
        run(&mut self.pjrt(line)).exits(0).stdout
    }

    #[track_caller]
    pub fn fails(&self, line: &str) -> String {
        let ran = run(&mut self.pjrt(line)).exits(1);
        assert_eq!(ran.stdout, "");
        ran.stderr
    }
}
