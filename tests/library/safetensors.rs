//! Weights from safetensors files, which the format's own crate writes wherever it can.

use std::path::{Path, PathBuf};

use pjrt::element::F4E2M1FN;
use pjrt::safetensors::TensorFile;
use pjrt::{Buffer, Client, Device, ElementType, ErrorKind, Result};
use safetensors::tensor::{Dtype, TensorView};

use crate::support::{Fake, assert_error, cpu, eventually, scratch};

const BOTH_WAYS: [fn(&Path) -> Result<TensorFile>; 2] = [|path| TensorFile::open(path), map];

fn map(path: &Path) -> Result<TensorFile> {
    // SAFETY: each test has files of its own, and changes none that is mapped.
    unsafe { TensorFile::map(path) }
}

fn device() -> Device {
    cpu().client().build().unwrap().default_device().unwrap()
}

struct Saved {
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Saved {
    fn bytes(bytes: &[u8]) -> Self {
        let folder = scratch();
        let path = folder.path().join("model.safetensors");
        std::fs::write(&path, bytes).unwrap();
        Self { path, _folder: folder }
    }

    fn tensors(tensors: &[(&str, Dtype, &[usize], &[u8])]) -> Self {
        let views = tensors
            .iter()
            .map(|(name, dtype, dims, data)| (*name, TensorView::new(*dtype, dims.to_vec(), data).unwrap()));
        Self::bytes(&safetensors::serialize(views, Some([("format".into(), "pt".into())].into())).unwrap())
    }

    /// The header is padded so that the data starts at `start`.
    fn raw(header: &str, start: usize, data: &[u8]) -> Self {
        let header = format!("{header:0$}", start - 8);
        Self::bytes(&[&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat())
    }

    /// `x`, which is 0, 1, 2 and so on.
    fn counting(length: usize, start: usize) -> Self {
        let header =
            format!(r#"{{"x":{{"dtype":"F32","shape":[{length}],"data_offsets":[0,{}]}}}}"#, 4 * length);
        Self::raw(&header, start, &counting(length).iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>())
    }

    fn upload(&self, open: fn(&Path) -> Result<TensorFile>, device: &Device) -> Result<Buffer> {
        open(&self.path)?.tensor("x")?.upload(device)
    }

    fn is_mapped(&self) -> bool {
        std::fs::read_to_string("/proc/self/maps").unwrap().contains(self.path.to_str().unwrap())
    }

    #[track_caller]
    fn is_refused(&self, kind: ErrorKind, words: &str) {
        for open in BOTH_WAYS {
            assert_error(open(&self.path), kind, &[self.path.to_str().unwrap(), words]);
        }
    }
}

fn counting(length: usize) -> Vec<f32> {
    (0..length).map(|x| x as f32).collect()
}

fn apply(client: &Client, from: &str, to: &str, operation: &str, x: Buffer) -> Buffer {
    let donor = if from == to { "{tf.aliasing_output = 0 : i32}" } else { "" };
    let text = format!(
        "func.func @main(%x: tensor<{from}> {donor}) -> tensor<{to}> {{
           %y = stablehlo.{operation} %x : (tensor<{from}>) -> tensor<{to}>
           return %y : tensor<{to}>
         }}"
    );
    client.compile(&text).unwrap().run([x]).unwrap().into_vec().remove(0)
}

#[test]
fn a_file_lists_its_tensors_and_uploads_them_anywhere() {
    let saved = Saved::tensors(&[
        ("matrix", Dtype::U8, &[2, 3], &[1, 2, 3, 4, 5, 6]),
        ("échelle", Dtype::F64, &[], &0.5_f64.to_le_bytes()),
        ("empty", Dtype::F32, &[0, 4], &[]),
    ]);
    let client = device().client().clone();
    let (second, memory) = (&client.devices()[1], client.memories().pop().unwrap());
    for open in BOTH_WAYS {
        let file = open(&saved.path).unwrap();
        let listed: Vec<_> =
            file.tensors().iter().map(|it| format!("{} {}", it.name(), it.shape())).collect();
        assert_eq!(listed, ["empty f32[0,4]", "matrix u8[2,3]", "échelle f64[]"]);
        assert_eq!(*file.metadata(), [("format".into(), "pt".into())].into());

        let [empty, matrix, scale] = file.tensors() else { unreachable!() };
        assert!(empty.upload(second).unwrap().to_vec::<f32>().unwrap().is_empty());
        let scale = scale.upload(second).unwrap();
        assert_eq!((scale.device(), scale.to_scalar::<f64>().unwrap()), (second, 0.5));
        let placed = matrix.upload(&memory).unwrap();
        assert_eq!(placed.memory().unwrap(), memory);
        assert_eq!(placed.to_vec::<u8>().unwrap(), [1, 2, 3, 4, 5, 6]);
        let last_columns = client.upload([2, 2]).strides([3, 1]).offset(1).take(matrix.bytes().unwrap());
        assert_eq!(last_columns.unwrap().to_vec::<u8>().unwrap(), [2, 3, 5, 6]);
    }
}

#[test]
fn each_type_keeps_its_value() {
    // The bits of the number 2, or of -2 in the types that have a sign.
    let cases: [(Dtype, &str, u64, f32); 17] = [
        (Dtype::U8, "ui8", 2, 2.0),
        (Dtype::U16, "ui16", 2, 2.0),
        (Dtype::U32, "ui32", 2, 2.0),
        (Dtype::U64, "ui64", 2, 2.0),
        (Dtype::I8, "i8", !1, -2.0),
        (Dtype::I16, "i16", !1, -2.0),
        (Dtype::I32, "i32", !1, -2.0),
        (Dtype::I64, "i64", !1, -2.0),
        (Dtype::F8_E4M3, "f8E4M3FN", 0xc0, -2.0),
        (Dtype::F8_E4M3FNUZ, "f8E4M3FNUZ", 0xc8, -2.0),
        (Dtype::F8_E5M2, "f8E5M2", 0xc0, -2.0),
        (Dtype::F8_E5M2FNUZ, "f8E5M2FNUZ", 0xc4, -2.0),
        (Dtype::F8_E8M0, "f8E8M0FNU", 0x80, 2.0),
        (Dtype::BF16, "bf16", 0xc000, -2.0),
        (Dtype::F16, "f16", 0xc000, -2.0),
        (Dtype::F32, "f32", 0xc000_0000, -2.0),
        (Dtype::F64, "f64", 0xc000 << 48, -2.0),
    ];
    let device = device();
    for (dtype, name, bits, value) in cases {
        let saved = Saved::tensors(&[("x", dtype, &[], &bits.to_le_bytes()[..dtype.bitsize() / 8])]);
        for open in BOTH_WAYS {
            let wide = apply(device.client(), name, "f32", "convert", saved.upload(open, &device).unwrap());
            assert_eq!(wide.to_scalar::<f32>().unwrap(), value, "{dtype}");
        }
    }
    let saved = Saved::tensors(&[("x", Dtype::C64, &[], [1.0, 2.0].map(f32::to_le_bytes).as_flattened())]);
    let imaginary =
        apply(device.client(), "complex<f32>", "f32", "imag", saved.upload(map, &device).unwrap());
    assert_eq!(imaginary.to_scalar::<f32>().unwrap(), 2.0);
}

#[test]
fn booleans_are_zero_or_one() {
    let device = device();
    for stored in [[0, 1, 1, 1], [0, 1, 2, 255]] {
        let saved = Saved::tensors(&[("x", Dtype::BOOL, &[4], &stored)]);
        for open in BOTH_WAYS {
            let numbers =
                apply(device.client(), "4xi1", "4xi32", "convert", saved.upload(open, &device).unwrap());
            assert_eq!(numbers.to_vec::<i32>().unwrap(), [0, 1, 1, 1]);
        }
    }
}

#[test]
fn four_bits_are_unpacked_and_six_are_refused() {
    let saved = Saved::tensors(&[
        ("x", Dtype::F4, &[2, 3], &[0x21, 0xf7, 0x40]),
        ("y", Dtype::F6_E2M3, &[4], &[0; 3]),
    ]);
    let (device, values) = (device(), [0.5, 1.0, 6.0, -6.0, 0.0, 2.0]);
    for open in BOTH_WAYS {
        let narrow = saved.upload(open, &device).unwrap();
        assert_eq!(narrow.to_vec::<F4E2M1FN>().unwrap(), values.map(F4E2M1FN::from_f32));
        let wide = apply(device.client(), "2x3xf4E2M1FN", "2x3xf32", "convert", narrow);
        assert_eq!(wide.to_vec::<f32>().unwrap(), values);

        let six = open(&saved.path).unwrap().tensor("y").unwrap().clone();
        assert_eq!(six.shape().element_type(), ElementType::F6E2M3FN);
        assert_error(six.upload(&device), ErrorKind::Unsupported, &["f6e2m3fn", "\"y\""]);
    }
}

#[test]
fn an_aligned_tensor_is_used_in_place_and_keeps_the_map() {
    let (saved, device) = (Saved::counting(1 << 16, 128), device());
    let file = map(&saved.path).unwrap();
    let in_the_map = file.tensor("x").unwrap().bytes().unwrap().as_ref().as_ptr();
    let x = file.tensor("x").unwrap().upload(&device).unwrap();
    drop(file);
    std::fs::remove_file(&saved.path).unwrap();
    assert_eq!(x.view::<f32>().unwrap().as_ptr().cast(), in_the_map);
    assert_eq!(x.view::<f32>().unwrap(), counting(1 << 16));
    assert!(saved.is_mapped() && x.is_zero_copy().unwrap());

    // The map is read-only, so a write in place would be a segfault.
    let negated = apply(device.client(), "65536xf32", "65536xf32", "negate", x);
    assert_eq!(negated.view::<f32>().unwrap()[7], -7.0);
    eventually("the map has gone", || !saved.is_mapped());
}

#[test]
fn a_misaligned_tensor_is_copied_and_frees_the_map() {
    let device = device();
    for start in [129, 136] {
        let saved = Saved::counting(1 << 20, start);
        let x = saved.upload(map, &device).unwrap();
        eventually("the map has gone", || !saved.is_mapped());
        assert_eq!(x.view::<f32>().unwrap(), counting(1 << 20));
    }
}

#[test]
fn a_tensor_is_shared_on_demand_or_refused_with_the_reason() {
    let (aligned, misaligned, device) = (Saved::counting(999, 128), Saved::counting(999, 136), device());
    let share = |file: Result<TensorFile>| file?.get("x").unwrap().try_zero_copy(&device);
    assert_eq!(share(map(&aligned.path)).unwrap().view::<f32>().unwrap(), counting(999));
    assert_error(share(map(&misaligned.path)), ErrorKind::Unsupported, &["\"x\"", "multiple of 64"]);
    assert_error(share(TensorFile::open(&aligned.path)), ErrorKind::Unsupported, &["not mapped"]);
    assert!(!misaligned.upload(map, &device).unwrap().is_zero_copy().unwrap());
    assert!(map(&aligned.path).unwrap().get("y").is_none());
}

#[test]
fn a_file_that_shrinks_while_open_is_an_error() {
    let (saved, device) = (Saved::counting(1 << 16, 128), device());
    let file = TensorFile::open(&saved.path).unwrap();
    let earlier = file.tensors()[0].upload(&device).unwrap();
    std::fs::write(&saved.path, []).unwrap();
    assert_error(file.tensors()[0].upload(&device), ErrorKind::Damaged, &["\"x\"", "truncated while open"]);
    assert_eq!(earlier.view::<f32>().unwrap(), counting(1 << 16));
}

#[test]
fn a_file_that_is_rewritten_while_open_is_an_error() {
    let weights = |value: f32| Saved::tensors(&[("x", Dtype::F32, &[1], &value.to_le_bytes())]);
    let (newer, device) = (std::fs::read(weights(2.0).path).unwrap(), device());
    // Many times, since a file's time moves only with the ticks of the kernel's clock.
    for round in 0..40 {
        let saved = weights(1.0);
        let (file, time) =
            (TensorFile::open(&saved.path).unwrap(), saved.path.metadata().unwrap().modified());
        std::fs::write(&saved.path, &newer).unwrap();
        if round % 2 == 0 {
            // As `cp -p` does.
            std::fs::File::open(&saved.path).unwrap().set_modified(time.unwrap()).unwrap();
        }
        if round % 4 == 0 {
            std::fs::hard_link(&saved.path, saved.path.with_extension("link")).unwrap();
        }
        let (x, words) = (&file.tensors()[0], ["\"x\"", "changed while open"]);
        assert_error(x.upload(&device), ErrorKind::Damaged, &words);
        assert_error(x.bytes().map(drop), ErrorKind::Damaged, &words);
    }
}

#[test]
fn a_file_may_be_moved_replaced_or_removed_while_open() {
    let changes: [fn(&Path) -> std::io::Result<()>; 5] = [
        |path| std::fs::remove_file(path),
        |path| std::fs::rename(path, path.with_extension("old")),
        |path| std::fs::rename(&Saved::counting(4, 128).path, path),
        |path| std::fs::hard_link(path, path.with_extension("link")),
        |path| std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o400)),
    ];
    for change in changes {
        let saved = Saved::counting(8, 128);
        let file = TensorFile::open(&saved.path).unwrap();
        change(&saved.path).unwrap();
        assert_eq!(file.tensors()[0].upload(&device()).unwrap().to_vec::<f32>().unwrap(), counting(8));
    }
}

#[test]
fn a_missing_name_gets_a_suggestion() {
    let names = ["model.LayerNorm.bias", "model.wte.weight"];
    let saved = Saved::tensors(&names.map(|name| (name, Dtype::U8, &[][..], &[0][..])));
    let file = TensorFile::open(&saved.path).unwrap();
    for (asked, advice) in [
        ("model.wte.wieght", "mean \"model.wte.weight\""),
        ("wte.weight", "mean \"model.wte.weight\""),
        ("base.model.wte.weight", "mean \"model.wte.weight\""),
        ("model.LayerNorm.bais", "mean \"model.LayerNorm.bias\""),
        ("", "the first of its 2 is \"model.LayerNorm.bias\""),
    ] {
        assert_error(file.tensor(asked), ErrorKind::NotFound, &[&format!("has no tensor {asked:?}"), advice]);
    }
    let empty = TensorFile::open(&Saved::raw("{}", 16, &[]).path).unwrap();
    assert_error(empty.tensor("x"), ErrorKind::NotFound, &["none at all"]);
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let whole = std::fs::read(&Saved::counting(4, 72).path).unwrap();
    for length in 0..whole.len() {
        Saved::bytes(&whole[..length])
            .is_refused(ErrorKind::Damaged, &format!("truncated: it has {length} bytes"));
    }
    Saved::bytes(&[&whole[..], b"\n"].concat()).is_refused(ErrorKind::Damaged, "accounts for only 88");
}

#[test]
fn other_files_are_named() {
    let npy = include_bytes!("../npy/f32.npy");
    for (contents, words) in [
        (
            &b"version https://git-lfs.github.com/spec/v1\noid sha256:e1ff\nsize 352824413\n"[..],
            "git lfs pull",
        ),
        (include_bytes!("../npy/list.pickle"), "a Python pickle"),
        (include_bytes!("../npy/archive.npz"), "a zip archive"),
        (b"GGUF\x03\0\0\0\0\0\0\0", "a GGUF file"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (br#"{"metadata": {}, "weight_map": {}}"#, "index of a split checkpoint"),
        (npy, "is not a safetensors file"),
        (&[0; 64], "is not a safetensors file"),
    ] {
        Saved::bytes(contents).is_refused(ErrorKind::InvalidArgument, words);
    }
    // These lengths start with the bytes that a pickle, a web page and JSON start with.
    for length in [0x280, 0x13c, 0x7b] {
        TensorFile::open(&Saved::counting(1, 8 + length).path).unwrap();
    }

    let saved = Saved::bytes(&[]);
    std::fs::remove_file(&saved.path).unwrap();
    saved.is_refused(ErrorKind::NotFound, "cannot read");
    assert!(std::process::Command::new("mkfifo").arg(&saved.path).status().unwrap().success());
    saved.is_refused(ErrorKind::InvalidArgument, "not a regular file");
    assert_error(
        TensorFile::open(saved.path.parent().unwrap()),
        ErrorKind::InvalidArgument,
        &["not a regular"],
    );
}

#[test]
fn a_header_that_is_wrong_is_refused() {
    let file = |dtype: &str, shape: &str, offsets: &str, bytes: usize| {
        let header = format!(r#"{{"x":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offsets}]}}}}"#);
        Saved::raw(&header, 8, &vec![0; bytes])
    };
    file("F32", "2", "0,4", 4).is_refused(ErrorKind::Damaged, "invalid shape");
    file("F32", "1", "4,8", 8).is_refused(ErrorKind::Damaged, "invalid offset");
    file("F32", "-1", "0,4", 4).is_refused(ErrorKind::Damaged, "cannot be read");
    file("F128", "1", "0,16", 16).is_refused(ErrorKind::Unsupported, "its type \"F128\" is unknown");
    let with_null = r#"{"__metadata__":null,"x":{"dtype":"F128","shape":[1],"data_offsets":[0,16]}}"#;
    Saved::raw(with_null, 8, &[0; 16]).is_refused(ErrorKind::Unsupported, "F128");
    file("F4", "3", "0,2", 2).is_refused(ErrorKind::Damaged, "byte boundary");
    file("U8", "4294967296,4294967296", "0,0", 0).is_refused(ErrorKind::Damaged, "overflow");
    file("U8", "1099511627776", "0,1099511627776", 0).is_refused(ErrorKind::Damaged, "truncated");
    file("U8", "0,4294967296,4294967296", "0,0", 0).is_refused(ErrorKind::InvalidArgument, "too large");
    file("U8", &["1"; 65].join(","), "0,1", 1).is_refused(ErrorKind::InvalidArgument, "65 dimensions");
}

#[test]
fn the_map_outlasts_a_transfer_on_the_fake() {
    let (saved, fake) = (Saved::counting(64, 128), Fake::new(&["hold-events"]));
    let device = fake.load().unwrap().client().build().unwrap().default_device().unwrap();
    drop(saved.upload(map, &device).unwrap());
    assert!(saved.is_mapped());
    fake.release_events();
    eventually("the map has gone", || !saved.is_mapped());
}

#[test]
fn sweep_of_uploads_on_the_fake() {
    crate::raw::sweep::sweep(|plugin| {
        let (saved, device) = (Saved::counting(64, 128), plugin.client().build()?.default_device()?);
        for open in BOTH_WAYS {
            assert_eq!(saved.upload(open, &device)?.to_vec::<f32>()?, counting(64));
        }
        Ok(())
    });
}
