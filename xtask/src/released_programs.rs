//! Tries the last release's own programs on today's library and command.
//!
//! Its examples, and those of its rustdoc, are run. The Rust blocks of its manual are fragments, and are compiled. Its
//! command lines are run too, or only parsed if they need other hardware or take minutes.
//!
//! A break that is meant has a row in CHANGELOG.md, with the name from this check's error in `<!-- breaks: NAME -->`.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use crate::released_api::unpack_release;
use crate::{cargo, manual, run, scratch, workspace};

/// The examples that need only the CPU plugin, and what the release's own tests expect of each.
const PRINTED: [(&str, &str); 7] = [
    ("custom_call", "[0.50, 0.50, 0.27, 0.73]\n"),
    ("devices", "   3  cpu  device, pinned_host"),
    ("multi_host", "seed 42"),
    ("readme", "[2.0, 4.0] on CpuDevice(id=0)\n"),
    ("sharded", "device 3: [130.0, 12.0, 150.0, 14.0]"),
    ("train", " 0.00"),
    ("trial", "devices: 4"),
];
const ONLY_PARSED: [&str; 6] = ["tpu", "cuda", "--topology", "my_plugin", "--processes 20", "pjrt check  "];
const MATMUL: &str = "func.func @main(%x: tensor<1x1xf32>, %w: tensor<1x1xf32>) -> tensor<1x1xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  return %y : tensor<1x1xf32> }";
const MODEL: &str = "func.func @main(%x: tensor<1x1xf32>) -> tensor<1x1xf32> { return %x : tensor<1x1xf32> }";

struct Release {
    folder: PathBuf,
    changelog: String,
}

pub fn check() -> Result<()> {
    let release = Release {
        folder: unpack_release()?,
        changelog: fs::read_to_string(workspace().join("CHANGELOG.md"))?,
    };
    run(Command::new(env!("CARGO")).current_dir(workspace()).args(["build", "--quiet", "--profile=test"]))?;
    release.run_command_lines()?;
    release.run_programs()
}

/// What the release's blocks take for granted, where today's do not.
fn more_values(block: &str) -> &'static str {
    match block {
        "custom_calls_3" | "transfers_1" => "let program: Executable = given();",
        "programs_2" => "let weights: Vec<Buffer> = given();",
        "programs_4" => {
            "let (port, device, [partition, height, width]): (&pjrt::Port, &pjrt::Device, [usize; 3]) = given();"
        }
        _ => "",
    }
}

/// Has a program find the tests' plugins, and no other.
fn with_plugins(command: &mut Command) -> &mut Command {
    let home =
        std::env::var_os("PJRT_TEST_HOME").map_or(workspace().join("target/tmp/pjrt-home"), PathBuf::from);
    command.env("PJRT_HOME", home).env("TPU_SKIP_MDS_QUERY", "1").env("JAX_PLATFORMS", "cpu")
}

fn succeeded(name: &str, output: Output) -> Result<String> {
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    // `pjrt check` fails when it has done its work and found a fault.
    ensure!(
        output.status.success() || printed.contains(" fail, 0 crash"),
        "the release's `{name}` no longer works:\n{printed}{errors}"
    );
    Ok(printed.into_owned())
}

/// Returns the files under a folder that have an extension, in order.
fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
        if kind.is_dir() {
            found.extend(files(&path, extension)?);
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

impl Release {
    fn must_work(&self, name: &str) -> bool {
        !self.changelog.contains(&format!("<!-- breaks: {name} -->"))
    }

    fn pages(&self) -> Result<Vec<PathBuf>> {
        Ok([files(&self.folder.join("docs"), "md")?, vec![self.folder.join("README.md")]].concat())
    }

    fn run_command_lines(&self) -> Result<()> {
        let folder = scratch("released-commands")?;
        let header = format!("{:117}\n", "{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1), }");
        let three = [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &3.0_f32.to_le_bytes()].concat();
        for (name, bytes) in [
            ("x.npy", &*three),
            ("w.npy", &three),
            ("matmul.mlir", MATMUL.as_bytes()),
            ("model.mlir", MODEL.as_bytes()),
        ] {
            fs::write(folder.join(name), bytes)?;
        }
        let _ = fs::remove_dir_all(folder.join("out"));

        let mut lines = vec!["pjrt install cpu".to_owned()];
        for page in self.pages()? {
            let text = fs::read_to_string(page)?;
            let blocks = manual::blocks(&text, "sh").chain(manual::blocks(&text, "bash"));
            lines.extend(
                blocks
                    .flat_map(str::lines)
                    .map(|line| line.trim_start_matches("srun ").replace("cargo run -- ", "pjrt ")),
            );
        }
        lines.retain(|line| line.starts_with("pjrt "));
        for line in &lines {
            let name = line.split(" #").next().unwrap_or_default().trim_end();
            let help = ONLY_PARSED.iter().any(|words| line.contains(words)).then_some("--help");
            if self.must_work(name) {
                let mut pjrt = Command::new(workspace().join("target/debug/pjrt"));
                succeeded(
                    name,
                    with_plugins(&mut pjrt)
                        .current_dir(&folder)
                        .args(name.split(' ').skip(1))
                        .args(help)
                        .output()?,
                )?;
            }
        }
        println!("{} released command lines", lines.len());
        Ok(())
    }

    /// Returns a module for each example of the rustdoc. Those that need libtpu are only compiled.
    fn doctests(&self) -> Result<String> {
        let mut source = String::new();
        for path in files(&self.folder.join("pjrt/src"), "rs")? {
            let text = fs::read_to_string(&path)?;
            let comments = text
                .lines()
                .filter_map(|line| line.trim_start().strip_prefix("///").or(line.strip_prefix("//!")));
            let prose = comments.collect::<Vec<_>>().join("\n");
            let file = path.strip_prefix(self.folder.join("pjrt/src"))?.with_extension("");
            for (index, block) in prose.split("```").skip(1).step_by(2).enumerate() {
                let name = format!("{}_{}", file.to_string_lossy().replace('/', "_"), index + 1);
                let (kind, code) = block.split_once('\n').context("a block is empty")?;
                let kind = if kind.is_empty() && code.contains("\"tpu") { "no_run" } else { kind };
                if self.must_work(&name) {
                    writeln!(source, "#[doc = {:?}]\npub mod {name} {{}}", format!(" ```{kind}\n{code}```"))?;
                }
            }
        }
        Ok(source)
    }

    fn run_programs(&self) -> Result<()> {
        let folder = scratch("released-programs")?;
        let blocks =
            manual::as_functions(&self.pages()?, |name| self.must_work(name).then(|| more_values(name)))?;
        let mut examples = String::new();
        for entry in fs::read_dir(self.folder.join("examples"))? {
            let path = entry?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            if path.is_file() && self.must_work(&name) {
                writeln!(examples, "[[example]]\nname = {name:?}\npath = {path:?}")?;
            }
        }
        manual::write_package(&folder, &(blocks + &self.doctests()?), &examples)?;
        let mut build = cargo(&folder)?;
        run(build.args(["build", "--quiet", "--examples"]))
            .context("an error names the release's example, or its page and block")?;
        run(with_plugins(&mut cargo(&folder)?).args(["test", "--quiet", "--doc"]))?;

        for (name, expected) in PRINTED.into_iter().filter(|(name, _)| self.must_work(name)) {
            let mut example = Command::new(scratch("target")?.join("debug/examples").join(name));
            let printed = succeeded(name, with_plugins(&mut example).output()?)?;
            ensure!(
                printed.contains(expected),
                "the release's `{name}` no longer prints {expected:?}:\n{printed}"
            );
        }
        Ok(())
    }
}
