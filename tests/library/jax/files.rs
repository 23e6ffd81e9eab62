//! Files that cannot be opened or compiled.

use pjrt::ErrorKind;
use pjrt_jax::{Converter, Export, Model};

use super::{client, export, saved};
use crate::support::{assert_error, scratch};

/// Returns the export with another value in a 16-bit field of its root table.
fn with_field(name: &str, slot: usize, value: u16) -> Vec<u8> {
    let mut bytes = export(name).as_bytes().to_vec();
    let integer = |at: usize| i32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as isize;
    let table = integer(0) as usize;
    let at = table + integer(table.wrapping_add_signed(-integer(table)) + 4 + 2 * slot) as u16 as usize;
    bytes[at..at + 2].copy_from_slice(&value.to_le_bytes());
    bytes
}

#[test]
fn an_export_describes_itself_without_a_plugin() {
    let mlp = export("mlp_symbolic");
    let described: Vec<_> = mlp.parameters().iter().map(|leaf| format!("{} {leaf}", leaf.path())).collect();
    assert_eq!(described[1], "params/layers/0/w f32[4,6]");
    assert_eq!(described[5..], ["params/spare f32[2]", "x f32[b,4]"]);
    assert_eq!((mlp.name(), mlp.symbolic_dims()), ("mlp", &["b".into()][..]));
    assert!(!export("mlp").parameters()[5].is_used());
    assert_eq!(export("platforms").platforms(), ["tpu", "cuda", "cpu"]);
    assert_eq!(export("sharded").device_count(), 4);
    assert!(export("key_rbg").parameters()[0].is_key());
}

#[test]
fn other_files_are_refused_for_what_they_are_not() {
    let programs = saved().join("../../programs/exported");
    for entry in [programs, saved().join("../../npy")].iter().flat_map(|folder| folder.read_dir().unwrap()) {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap();
        assert_error(
            Export::from_bytes(bytes),
            ErrorKind::InvalidArgument,
            &["jax.export.export(jax.jit(f))"],
        );
    }
    assert_error(
        Export::open("/dev/zero"),
        ErrorKind::InvalidArgument,
        &["not a file that jax.export saved"],
    );
    assert_error(Export::open(saved().join("absent.jax")), ErrorKind::NotFound, &["absent.jax"]);
    assert_error(Export::from_bytes([]), ErrorKind::InvalidArgument, &["it is empty"]);
}

#[test]
fn a_file_that_is_cut_anywhere_says_so() {
    let whole = export("mlp").as_bytes().to_vec();
    // The last string ends with a zero and some padding.
    for length in 4..whole.len() - 4 {
        assert_error(Export::from_bytes(&whole[..length]), ErrorKind::Damaged, &["cut short"]);
    }
}

#[test]
fn damage_is_an_error_or_goes_unnoticed_but_never_panics() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(12), 0);
    for name in ["mlp_symbolic", "classes", "tokens", "sharded"] {
        let whole = export(name);
        for _ in 0..1000 {
            let mut bytes = whole.as_bytes().to_vec();
            let at = random.usize(..bytes.len());
            bytes[at] ^= random.u8(1..);
            refused +=
                Export::from_bytes(bytes).is_err_and(|error| error.kind() == ErrorKind::Damaged) as usize;
        }
    }
    assert!(refused > 400, "{refused}");
}

#[test]
fn a_newer_version_is_refused_only_if_it_cannot_be_read() {
    const FORMAT: usize = 0;
    const CALLING_CONVENTION: usize = 14;
    let mut newer = with_field("mlp", FORMAT, 99);
    assert_eq!(Export::from_bytes(newer.clone()).unwrap().parameters().len(), 7);
    let module = newer.windows(4).position(|window| window == b"ML\xefR").unwrap();
    newer[module] = b'?';
    assert_error(
        Export::from_bytes(newer),
        ErrorKind::Incompatible,
        &["version 99 of JAX's format", "Update"],
    );
    let newer = with_field("mlp", CALLING_CONVENTION, 11);
    assert_error(
        Export::from_bytes(newer),
        ErrorKind::Incompatible,
        &["version 11 of JAX's calling convention"],
    );
}

#[test]
fn what_the_cpu_cannot_compile_has_its_own_message() {
    let client = client();
    for (name, kind, words) in [
        ("for_tpu", ErrorKind::Incompatible, &["exported for [\"tpu\"]", "platforms=[\"cpu\"]"][..]),
        ("for_cuda", ErrorKind::Unsupported, &["cusolver_syevd_ffi, a kernel for cuda"]),
        (
            "mlp_symbolic",
            ErrorKind::Unsupported,
            &["symbolic dimensions [\"b\"]", "pjrt convert", "--dim b=N"],
        ),
        ("shard_map", ErrorKind::Incompatible, &["pjrt convert"]),
    ] {
        let error = assert_error(Model::new(&client, &export(name)), kind, words);
        assert!(!error.to_string().contains("register_handler"), "{error}");
    }
}

#[test]
fn a_conversion_without_python_gives_the_command() {
    let (client, folder) = (client(), scratch());
    let file = folder.path().join("it's.jax");
    std::fs::copy(saved().join("mlp_symbolic.jax"), &file).unwrap();
    let (export, converter) = (Export::open(&file).unwrap(), Converter::new(&client).without_cache());
    let convert = |python: &str, dims: &[_]| converter.clone().python(python).convert(&export, dims);
    let command = format!("`pjrt convert \"{}\" --dim b=8 --plugin cpu --output ", file.display());
    assert_error(
        convert("/no/python", &[("b", 8)]),
        ErrorKind::NotFound,
        &["needs Python with JAX", &command],
    );
    assert_error(convert("true", &[("b", 8)]), ErrorKind::InvalidArgument, &["gave no result"]);
    for (dims, words) in [
        (&[][..], "\"b\" has no size"),
        (&[("b", 0)], "cannot be 0"),
        (&[("b", 1), ("b", 2)], "both 1 and 2"),
        (&[("c", 1)], "no symbolic dimension \"c\""),
    ] {
        assert_error(convert("true", dims), ErrorKind::InvalidArgument, &[words]);
    }
}
