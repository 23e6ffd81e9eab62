//! Reading, writing and printing arrays.

use serde_json::json;

use super::{DOUBLE, Desk, fixture, identity};
use crate::support::assert_contains;

fn data_of(file: &[u8]) -> &[u8] {
    &file[10 + usize::from(u16::from_le_bytes([file[8], file[9]]))..]
}

pub fn with_header(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn with_shape(shape: &str, data: &[u8]) -> Vec<u8> {
    with_header(&format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n"), data)
}

#[test]
fn every_version_order_and_byte_order_is_read() {
    let desk = Desk::new(DOUBLE);
    desk.write("python2.npy", with_shape("(2L, 3L)", data_of(&std::fs::read(fixture("f32")).unwrap())));
    for input in ["@f32", "@f32_v2", "@f32_v3", "@f32_fortran", "@f32_big", "--input python2.npy"] {
        let doubled = json!([[0.0, 2.0, 4.0], [6.0, 8.0, 10.0]]);
        assert_eq!(desk.values(&format!("run p.mlir {input}")), doubled, "{input}");
    }
}

#[test]
fn every_type_is_read_printed_and_written() {
    let (small, complex) = (json!([0.5, -2.0, 3.0]), json!([[1.0, 2.0], [-3.0, -0.5]]));
    let cube = json!([[[0, 1], [2, 3], [4, 5]], [[6, 7], [8, 9], [10, 11]]]);
    for (name, tensor, code, values) in [
        ("scalar", "i64", "<i8", json!(i64::MIN)),
        ("u64", "1xui64", "<u8", json!([u64::MAX])),
        ("empty", "2x0x3xf32", "<f4", json!([[], []])),
        ("bool", "3xi1", "|b1", json!([true, false, true])),
        ("specials", "4xf32", "<f4", json!(["NaN", "Infinity", "-Infinity", 0.1])),
        ("cube_fortran_big", "2x3x2xi16", "<i2", cube),
        ("f16", "3xf16", "<f2", small.clone()),
        ("bf16", "3xbf16", "<V2", small.clone()),
        ("f8e4m3fn", "3xf8E4M3FN", "|V1", small.clone()),
        ("f8e5m2", "3xf8E5M2", "|V1", small),
        ("s4", "3xi4", "|V1", json!([-8, -1, 7])),
        ("c64", "2xcomplex<f32>", "<c8", complex.clone()),
        ("c128_big", "2xcomplex<f64>", "<c16", complex),
    ] {
        let desk = Desk::new(&identity(tensor, 1));
        desk.prints(&format!("run p.mlir @{name} --output-dir out"));
        assert_eq!(desk.values("run p.mlir --input out/0.npy"), values, "{name}");
        let written = desk.read("out/0.npy");
        assert_contains(String::from_utf8_lossy(&written), &[&format!("'{code}', 'fortran_order': False")]);
        if !name.ends_with("big") {
            assert_eq!(data_of(&written), data_of(&std::fs::read(fixture(name)).unwrap()), "{name}");
        }
    }
}

/// `numpy.load` reads each of these as the same array.
#[test]
fn every_spelling_of_a_header_is_read() {
    let (desk, data) = (Desk::new(&identity("2xf32", 1)), [1.5_f32, -2.0].map(f32::to_ne_bytes).concat());
    let of_type = |descr| format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (2,), }}\n");
    let others = [
        r#"{"shape":(2,),"fortran_order":True,"descr":"<f4"}"#,
        "{u'descr': u'<f4',\n 'fortran_order': False, 'shape': ( 2 , )}",
    ];
    for header in ["f4", "=f4", "|f4", "float32", "f", "<f", "single"]
        .map(of_type)
        .iter()
        .map(String::as_str)
        .chain(others)
    {
        desk.write("x.npy", with_header(header, &data));
        assert_eq!(desk.values("run p.mlir --input x.npy"), json!([1.5, -2.0]), "{header}");
    }
}

#[test]
fn a_void_must_have_the_bits_of_its_type() {
    for (tensor, bytes, values) in [
        ("2xi4", [0x08, 0x07], Some(json!([-8, 7]))),
        // A view of `int8` has the sign in the bits above.
        ("2xi4", [0xf8, 0x07], Some(json!([-8, 7]))),
        ("2xi4", [0x38, 0x07], None),
        ("2xui4", [0xf8, 0x07], None),
        ("2xi2", [0x04, 0x01], None),
        ("2xf4E2M1FN", [0x38, 0x01], None),
    ] {
        let desk = Desk::new(&identity(tensor, 1));
        desk.write("x.npy", with_header("{'descr': '|V1', 'fortran_order': False, 'shape': (2,)}", &bytes));
        match values {
            Some(values) => assert_eq!(desk.values("run p.mlir --input x.npy"), values),
            None => assert_contains(
                desk.fails("run p.mlir --input x.npy"),
                &["x.npy is void8[2]", "astype(ml_dtypes."],
            ),
        }
    }
}

/// Python prints these as `(-1-0j)` and `(-0+0j)`.
#[test]
fn a_complex_number_keeps_the_sign_of_each_zero() {
    let (desk, data) =
        (Desk::new(&identity("2xcomplex<f32>", 1)), [-1.0_f32, -0.0, -0.0, 0.0].map(f32::to_le_bytes));
    desk.write(
        "x.npy",
        with_header("{'descr': '<c8', 'fortran_order': False, 'shape': (2,)}", &data.concat()),
    );
    assert_contains(desk.prints("run p.mlir --input x.npy"), &["[-1.0-0.0j, -0.0+0.0j]"]);
}

#[test]
fn other_kinds_of_file_are_named() {
    let desk = Desk::new(DOUBLE);
    for (name, words) in [
        ("archive.npz", "Unzip it"),
        ("list.pickle", "is a pickle"),
        ("objects", "pickled Python objects"),
        ("strings", "holds strings"),
        ("dates", "dates or times"),
        ("structured", "structured array"),
        ("make.py", "not a .npy file"),
        ("missing", "Check the path"),
    ] {
        assert_contains(desk.fails(&format!("run p.mlir @{name}")), &["cannot read", name, words]);
    }
}

#[test]
fn a_header_is_not_taken_at_its_word() {
    let (desk, good) = (Desk::new(DOUBLE), std::fs::read(fixture("f32")).unwrap());
    let cut = [3, 8, 9, 60, 128, good.len() - 1].map(|length| (good[..length].to_vec(), "truncated"));
    for (bytes, words) in cut.into_iter().chain([
        (Vec::new(), "is empty"),
        ([&good[..], &good].concat(), "one array to each file"),
        (with_shape("(1000000, 1000000, 1000)", &[0; 24]), "needs 4000000000000000 bytes"),
        (with_shape("(4294967296, 4294967296)", &[]), "too large for any machine"),
        (with_shape("(0, 4611686018427387904)", &[]), "too large for any machine"),
        (with_shape("(-2, 3)", &[0; 24]), "header is damaged"),
        (with_header(&"(".repeat(9000), &[]), "header is damaged"),
        (with_header("{'descr': '<f4'}", &[]), "header is damaged"),
        (b"\x93NUMPY\x02\0\xff\xff\xff\xff".to_vec(), "claims to have 4294967295 bytes"),
        (b"\x93NUMPY\x04\0\0\0".to_vec(), "version 4.0"),
    ]) {
        desk.write("bad.npy", bytes);
        assert_contains(desk.fails("run p.mlir --input bad.npy"), &["cannot read bad.npy", words]);
    }
}

#[test]
fn a_mismatch_names_the_file_the_argument_and_both_shapes() {
    let desk = Desk::new(DOUBLE);
    assert_contains(
        desk.fails("run p.mlir @f64"),
        &["f64.npy is f64[2,3], and argument 0 of p.mlir is f32[2,3]", "astype(numpy.float32)"],
    );
    assert_contains(desk.fails("run p.mlir @grid"), &["grid.npy is s32[4,4]", "f32[2,3]"]);
    assert_contains(desk.fails("run p.mlir"), &["takes 1 argument (f32[2,3]), and got 0"]);
    // Each pair has the same number of bytes.
    for (tensor, name, words) in [
        ("3x2xf32", "f32", "is f32[3,2]"),
        ("3xf16", "bf16", "is void16[3]"),
        ("3xbf16", "f16", "ml_dtypes.bfloat16"),
        ("3xf8E4M3FN", "f8e5m2", "ml_dtypes.float8_e4m3fn"),
    ] {
        assert_contains(Desk::new(&identity(tensor, 1)).fails(&format!("run p.mlir @{name}")), &[words]);
    }
}

#[test]
fn text_is_aligned_and_abbreviated_and_json_is_complete() {
    assert_eq!(
        Desk::new(DOUBLE).prints("run p.mlir @f32"),
        "output 0: f32[2,3]\n[[ 0.0,  2.0,  4.0],\n [ 6.0,  8.0, 10.0]]\n"
    );
    assert_contains(
        Desk::new(&identity("2xcomplex<f32>", 2)).prints("run p.mlir @c64"),
        &["-3.0-0.5j]\n\noutput 1"],
    );
    let iota = |dims: &str| {
        let tensor = format!("tensor<{dims}i32>");
        Desk::new(&format!(
            "func.func @main() -> {tensor} {{ %x = stablehlo.iota dim = 0 : {tensor}\n return %x : {tensor} }}"
        ))
    };
    let desk = iota("5000x");
    assert_contains(desk.prints("run p.mlir"), &["[   0,    1,    2, ..., 4997, 4998, 4999]"]);
    assert_eq!(desk.values("run p.mlir"), json!((0..5000).collect::<Vec<_>>()));
    assert!(iota(&"4x".repeat(9)).prints("run p.mlir").lines().count() < 1000);
}
