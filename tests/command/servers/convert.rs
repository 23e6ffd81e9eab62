//! What needs the user's own JAX: conversions, and the recipes that the manual and the messages give.

use std::path::Path;
use std::time::Duration;

use pjrt::ErrorKind;
use pjrt_jax::{Converter, Export};

use crate::support::{assert_contains, assert_error, clean, example, install, pjrt, run, scratch};
use library_tests::jax::cases::Case;
use library_tests::jax::{client, saved};
use library_tests::servers::jax_exports::{NEWEST, python};

fn run_python(folder: &Path, script: &str) -> String {
    run(clean(python(NEWEST)).args(["-c", script]).current_dir(folder).env("JAX_PLATFORMS", "cpu"))
        .exits(0)
        .stdout
}

fn command(folder: &Path, line: &str) -> std::process::Command {
    install("cpu");
    let mut command = pjrt(&line.split_whitespace().collect::<Vec<_>>());
    let environment = python(NEWEST).ancestors().nth(2).unwrap().to_owned();
    command.current_dir(folder).env("JAX_PLATFORMS", "cpu").env("VIRTUAL_ENV", environment);
    command
}

fn block<'a>(page: &'a str, language: &str, index: usize) -> &'a str {
    page.split(&format!("```{language}\n")).nth(index + 1).unwrap().split("```").next().unwrap()
}

#[test]
fn getting_started_and_the_manual_work_with_the_newest_jax() {
    let (folder, page) = (scratch(), include_str!("../../../docs/getting-started.md"));
    let manual = include_str!("../../../docs/jax.md");
    let check = r#"
print("[" + ", ".join(f"{each:.4f}" for each in predict(params, x, jax.random.key(42))["sample"].flat) + "]")
np.save("x.npy", x), np.save("key.npy", jax.random.key_data(jax.random.key(42)))"#;
    let script = [block(page, "python", 0), block(manual, "python", 1), &check.replace(".flat", ".ravel()")];
    let jaxs = run_python(folder.path(), &script.concat());
    install("cpu");
    assert!(include_str!("../../../examples/jax_export.rs").ends_with(block(page, "rust", 1)));
    assert_eq!(run(example("jax_export").current_dir(folder.path())).exits(0).stdout, jaxs);

    let blocks = manual.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines: Vec<&str> =
        blocks.flat_map(str::lines).filter_map(|line| line.strip_prefix("pjrt ")).collect();
    assert!(lines.len() >= 4);
    for line in lines {
        run(&mut command(folder.path(), line.split('#').next().unwrap())).exits(0);
    }
}

#[test]
fn the_manuals_training_on_a_mesh_gives_jaxs_losses() {
    let (folder, manual) = (scratch(), include_str!("../../../docs/jax.md"));
    let train = r#"
w = np.zeros((4, 2), np.float32)
for _ in range(5):
    w, loss = jax.jit(step)(w, np.full((8, 4), 0.5, np.float32))
    print(f"{loss:.4f}")"#;
    let imports = "from pathlib import Path\nimport jax, numpy as np\n";
    let jaxs = run_python(folder.path(), &[imports, block(manual, "python", 0), train].concat());
    assert_eq!(Export::open(folder.path().join("step.jax")).unwrap().device_count(), 4);
    install("cpu");
    assert!(include_str!("../../../examples/jax_train.rs").ends_with(block(manual, "rust", 0)));
    assert_eq!(run(example("jax_train").current_dir(folder.path())).exits(0).stdout, jaxs);
}

#[test]
fn the_recipes_in_messages_work() {
    let (client, folder) = (client(), scratch());
    std::fs::write(folder.path().join("p.mlir"), "module {}").unwrap();
    let messages = [
        Export::from_bytes("text").unwrap_err().to_string(),
        client.compile("HloModule m\nENTRY e {}").unwrap_err().to_string(),
        run(&mut command(folder.path(), "run p.mlir --dim b=1")).exits(1).stderr,
    ];
    for message in messages {
        let recipe =
            &message[message.find("jax.export.export(").unwrap()..message.find(".serialize()").unwrap()];
        let before = "import jax\nx = jax.random.key(0)\nf, args = jax.random.normal, [x]";
        run_python(folder.path(), &format!("{before}\nopen('f.jax', 'wb').write({recipe}.serialize())"));
        pjrt_jax::Model::new(&client, &Export::open(folder.path().join("f.jax")).unwrap()).unwrap();
    }
}

#[test]
fn the_command_and_a_model_feed_a_column_major_argument() {
    let folder = scratch();
    let script = "import jax, numpy as np
from jax.experimental.layout import Format, Layout
x = np.arange(6, dtype='f').reshape(2, 3)
f = jax.jit(lambda x: -x, in_shardings=Format(Layout((1, 0)), jax.numpy.asarray(x).sharding))
exported = jax.export.export(f)(jax.ShapeDtypeStruct(x.shape, x.dtype))
open('f.jax', 'wb').write(exported.serialize()), open('f.mlir', 'w').write(exported.mlir_module()), np.save('x.npy', x + 1)
assert 'mhlo.layout_mode = \"{0,1}\"' in exported.mlir_module()";
    run_python(folder.path(), script);
    for line in ["run f.jax --input x.npy", "run f.mlir --input x.npy"] {
        assert_contains(
            run(&mut command(folder.path(), line)).exits(0).stdout,
            &["[-1.0, -2.0, -3.0]", "[-4.0, -5.0, -6.0]"],
        );
    }
}

#[test]
fn a_conversion_needs_python_once() {
    let (client, folder, case) = (client(), scratch(), Case::named(&saved(), "mlp_symbolic"));
    let (converter, export) = (Converter::new(&client).cache_in(folder.path()), case.export());
    let (with, without) = (converter.clone().python(python(NEWEST)), converter.python("/no/python"));
    let first = with.convert(&export, &[("b", 8)]).unwrap();
    assert_eq!(without.convert(&export, &[("b", 8)]).unwrap().as_bytes(), first.as_bytes());
    assert_error(without.convert(&export, &[("b", 9)]), ErrorKind::NotFound, &["--dim b=9"]);

    let entry = folder.path().join("1").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(entry, first.as_bytes()).unwrap();
    assert_error(without.convert(&export, &[("b", 8)]), ErrorKind::NotFound, &["needs Python"]);
    case.check(&client, &with.convert(&export, &[("b", 8)]).unwrap());
    let hasty = with.timeout(Duration::from_millis(1));
    assert_error(hasty.convert(&export, &[("b", 9)]), ErrorKind::TimedOut, &["longer timeout"]);
}

#[test]
fn a_conversion_that_jax_refuses_gives_its_reason() {
    let (client, folder) = (client(), scratch());
    let script = "import jax
spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape('b', constraints=['b >= 4']), 'float32')
open('f.jax', 'wb').write(jax.export.export(jax.jit(lambda x: x * 2))(spec).serialize())";
    run_python(folder.path(), script);
    let export = Export::open(folder.path().join("f.jax")).unwrap();
    let convert =
        |python| Converter::new(&client).without_cache().python(python).convert(&export, &[("b", 2)]);
    assert_error(convert(python(NEWEST)), ErrorKind::InvalidArgument, &["b >= 4"]);
    assert_error(
        convert(library_tests::servers::harness::installed("python")),
        ErrorKind::NotFound,
        &["No module named 'jax'"],
    );
}

#[test]
fn the_command_takes_sizes_from_inputs_and_weights_from_numpy() {
    let folder = scratch();
    let script = "import jax, numpy as np
f = jax.jit(lambda params, x: x.reshape(-1, 2) @ params['a']['w'] + params['b'].astype('float32'))
w, b, x = np.arange(6, dtype='f').reshape(3, 2).T, jax.numpy.ones(3, 'bfloat16'), np.arange(6, dtype='f')
params, spec = {'a': {'w': w}, 'b': b}, jax.ShapeDtypeStruct(jax.export.symbolic_shape('2*n'), 'f')
open('f.jax', 'wb').write(jax.export.export(f, platforms=['tpu', 'cpu'])(params, spec).serialize())
np.savez('plain.npz', **{'a/w': w, 'b': b}), np.savez_compressed('small.npz', **{'a.w': w, 'b': b})
np.save('x.npy', x), np.save('odd.npy', x[:5])
print(f(params, x).tolist())";
    let jaxs: serde_json::Value = serde_json::from_str(&run_python(folder.path(), script)).unwrap();
    let pjrt = |line: &str| run(&mut command(folder.path(), line));
    let values = |line: &str| pjrt(&format!("{line} --json")).exits(0).json()["outputs"][0]["values"].take();
    assert_eq!(values("run f.jax --weights plain.npz --input x.npy --python"), jaxs);
    assert_contains(
        pjrt("run f.jax --weights plain.npz --input odd.npy --python").exits(1).stderr,
        &["\"x\" is f32[5], for f32[2*n]"],
    );

    let refusal = pjrt("run f.jax --weights plain.npz --input x.npy").exits(1).stderr;
    let advised = refusal.split('`').nth(1).unwrap();
    assert_eq!(advised, "pjrt convert f.jax --dim n=3 --plugin cpu --output f.converted.jax");
    let report = pjrt(&format!("{} --json", &advised[5..])).exits(0).json();
    assert_eq!(report["parameters"][2], serde_json::json!({"name": "x", "type": "f32", "shape": [6]}));
    assert_eq!(values("run f.converted.jax --weights params=small.npz --input x=x.npy"), jaxs);
    assert_contains(pjrt("convert f.jax --dim n=3 --output f.jax").exits(1).stderr, &["would be replaced"]);
    // The result is an ordinary export, for JAX too.
    let again = "\nback = jax.export.deserialize(bytearray(open('f.converted.jax', 'rb').read()))
assert (back.call(params, x) == f(params, x)).all()";
    run_python(folder.path(), &format!("{script}{again}"));
}
