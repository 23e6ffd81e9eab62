//! Every way that data moves, against a plain upload of as many bytes. One that reorders is also timed in NumPy, and in the plugin.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use pjrt::array::{Array, Mesh, Placement};
use pjrt::element::{BF16, F16};
use pjrt::safetensors::{Checkpoint, TensorFile};
use pjrt::{Buffer, Client, ElementType, Layout, Result};

use crate::baseline;
use crate::measure::{Side, medians};

/// Each is a square of `f32`, by its side.
const SIZES: [(&str, usize); 3] = [("4kib", 32), ("1mib", 512), ("64mib", 4096)];

struct Route<'a> {
    name: &'static str,
    ours: Side<'a>,
    plugin: Option<Side<'a>>,
    /// The same work on `x`, a flat `f32` array, or on `b`, its bytes. `n` is the side.
    numpy: Option<String>,
}

fn route<'a, T>(name: &'static str, mut work: impl FnMut() -> Result<T> + 'a) -> Route<'a> {
    Route { name, ours: Box::new(move |_| drop(black_box(work().unwrap()))), plugin: None, numpy: None }
}

fn upload<'a>(name: &'static str, mut work: impl FnMut() -> Result<Buffer> + 'a) -> Route<'a> {
    route(name, move || work()?.wait())
}

impl Route<'_> {
    fn against(self, numpy: &str) -> Self {
        Self { numpy: Some(numpy.into()), ..self }
    }
}

/// Uploads with an offset and strides. Only those that reorder have rivals.
fn strided<'a>(client: &'a Client, raw: &baseline::Client, bytes: &'a [u8], n: usize) -> Vec<Route<'a>> {
    use ElementType::{F32, U8};
    let (side, rank) = (n as isize, n.ilog2() as usize);
    let (width, row) = (4 * n / 3, (4 * n / 3 * 3) as isize);
    let all = [
        ("upload_unit_axis", F32, vec![n, 1, n], vec![side, 0, 1], 0, false),
        ("upload_cropped_image", U8, vec![n - 2, width - 2, 3], vec![row, 3, 1], row + 3, false),
        ("upload_broadcast", F32, vec![n, n], vec![0, 1], 0, false),
        ("upload_upside_down", U8, vec![n, width, 3], vec![-row, 3, 1], row * (side - 1), true),
        ("upload_mirrored", U8, vec![n, width, 3], vec![row, -3, 1], row - 3, true),
        ("upload_bgr", U8, vec![n, width, 3], vec![row, 3, -1], 2, true),
        ("upload_planes", U8, vec![3, n, width], vec![1, row, 3], 0, true),
        ("upload_transposed", F32, vec![n, n], vec![1, side], 0, true),
        ("upload_transposed_u8", U8, vec![2 * n, 2 * n], vec![1, 2 * side], 0, true),
        ("upload_column_major", F32, vec![4; rank], (0..rank).map(|axis| 1 << (2 * axis)).collect(), 0, true),
    ];
    let make = |(name, element, dims, strides, offset, reorders): (
        _,
        ElementType,
        Vec<usize>,
        Vec<isize>,
        isize,
        bool,
    )| {
        let in_bytes: Vec<i64> =
            strides.iter().map(|stride| (stride * element.bytes() as isize) as i64).collect();
        let (first, dtype) = (offset as usize * element.bytes(), if element == U8 { "u1" } else { "f4" });
        let numpy = format!("np.ndarray({dims:?}, '{dtype}', b, {first}, {in_bytes:?}).copy()");
        let mut plugin = raw.calls().strided(&bytes[first..], element == U8, &dims, in_bytes.clone());
        let plugin = (reorders && strides.iter().all(|stride| *stride > 0))
            .then(|| Box::new(move |_| plugin()) as Side<'a>);
        let ours = move || {
            client.upload(&dims).bytes_of(element).offset(offset as usize).strides(&strides).copy(bytes)
        };
        Route { plugin, numpy: reorders.then_some(numpy), ..upload(name, ours) }
    };
    all.into_iter().map(make).collect()
}

fn buffers<'a>(client: &'a Client, data: &'a [f32], n: usize) -> Result<Vec<Route<'a>>> {
    let (shared, second) = (std::sync::Arc::<[f32]>::from(data), client.devices().remove(1));
    let (lent, by_columns) = (shared.clone(), &*Box::leak(Box::new(Layout::column_major(2))));
    let held = |buffer: Buffer| &*Box::leak(Box::new(buffer));
    let (square, mut target) = (held(client.buffer(data, [n, n])?), data.to_vec());
    let columns = held(square.copy_with_layout(by_columns)?);
    let halves = held(client.buffer(&Vec::from_iter(data.iter().copied().map(F16::from_f32)), [n, n])?);
    let brains = held(client.buffer(&Vec::from_iter(data.iter().copied().map(BF16::from_f32)), [n, n])?);
    let (mut in_order, mut wider) = (data.to_vec(), vec![0.0_f32; n * (n + 1)]);
    let matrix = ndarray::ArrayView2::from_shape((n, n), data).expect("it is a square");
    Ok(vec![
        upload("take", move || client.upload([n, n]).take(shared.clone())),
        upload("zero_copy_unaligned", move || client.upload([n, n]).zero_copy(lent.clone())),
        upload("zeros", move || client.upload([n, n]).zeros(ElementType::F32)),
        upload("copy_to", move || square.copy_to(&second)),
        upload("copy_to_same_device", move || square.copy_to(square.device())),
        upload("upload_own_layout", move || {
            client.upload([n, n]).strides([1, n as isize]).layout(by_columns).copy(data)
        }),
        upload("upload_ndarray_slice", move || client.upload_ndarray(&matrix.slice(ndarray::s![1.., 1..]))),
        route("read_into", move || square.read_into(&mut in_order)),
        route("to_vec", move || square.to_vec::<f32>()),
        route("download", move || square.download::<f32>()?.wait()),
        route("to_vec_own_layout", move || columns.to_vec_with_layout::<f32>(by_columns)),
        route("read_into_wider", move || square.read_strided_into(&mut wider, 1, [n as isize + 1, 1])),
        route("to_f32_vec_of_f16", move || halves.to_f32_vec()),
        route("to_f32_vec_of_bf16", move || brains.to_f32_vec()),
        route("read_into_transposed", move || columns.read_into(&mut target))
            .against("x.reshape(n, n).T.copy()"),
    ])
}

fn arrays<'a>(client: &'a Client, data: &'a [f32], n: usize, file: &'a Path) -> Result<Vec<Route<'a>>> {
    let mesh = Mesh::new(client, [("x", 4)])?;
    let held = |placement: Placement| &*Box::leak(Box::new(placement));
    let (rows, columns) = (held(mesh.placement(["x"])?), held(mesh.placement([None, Some("x")])?));
    let (by_rows, by_columns) =
        (Array::from_slice(rows, [n, n], data)?, Array::from_slice(columns, [n, n], data)?);
    let (thin, moved) = (Array::from_slice(columns, [n * n / 4, 4], data)?, by_rows.clone());
    Checkpoint::from_iter([("square", &by_rows), ("thin", &thin)]).save(file)?;
    // SAFETY: nothing else knows of the file.
    let (opened, mapped) = (TensorFile::open(file)?, unsafe { TensorFile::map(file) }?);
    let [square, sharded, narrow] = ["square", "square", "thin"].map(|name| opened.tensor(name).cloned());
    let (square, sharded, narrow, mapped) = (square?, sharded?, narrow?, mapped.tensor("square")?.clone());
    let device = &*Box::leak(Box::new(client.default_device()?));
    let split = "[part.copy() for part in np.hsplit(x.reshape(-1, 4), 4)]";
    Ok(vec![
        route("split_rows", move || Array::from_slice(rows, [n, n], data)?.wait()),
        route("split_padded", move || Array::from_slice(rows, [n - 1, n], &data[n..])?.wait()),
        route("split_columns", move || Array::from_slice(columns, [n, n], data)?.wait()),
        route("join_rows", move || by_rows.to_vec::<f32>()),
        route("join_columns", move || by_columns.to_vec::<f32>()),
        route("reshard", move || moved.reshard(columns)?.wait()),
        upload("tensor_read", move || square.upload(device)),
        upload("tensor_mapped", move || mapped.upload(device)),
        route("tensor_columns", move || sharded.upload_sharded(columns)?.wait()),
        route("split_thin", move || Array::from_slice(columns, [n * n / 4, 4], data)?.wait()).against(split),
        route("join_thin", move || thin.to_vec::<f32>()).against("np.hstack(np.vsplit(x.reshape(-1, 1), 4))"),
        route("tensor_thin", move || narrow.upload_sharded(columns)?.wait()).against(split),
    ])
}

fn numpy_nanoseconds(python: &str, work: &str, n: usize) -> f64 {
    let script = format!(
        "import numpy as np, statistics, timeit\nn = {n}; x = np.arange(n * n, dtype='f4'); b = x.view('u1'); k = 1 + 2**18 // n**2\n\
         print(statistics.median(timeit.repeat(lambda: {work}, number=k, repeat=7)) / k * 1e9)"
    );
    let output = Command::new(python).args(["-c", &script]).output().expect("--jax takes a Python");
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap_or_else(|_| panic!("{output:?}"))
}

pub fn print(
    client: &Client,
    raw: &baseline::Client,
    python: Option<&str>,
    filters: &[String],
) -> Result<()> {
    println!("{:<30}{:>12}{:>12}{:>12}{:>12}", "name", "ours µs", "to upload", "to plugin", "to NumPy");
    for (size, n) in SIZES {
        let (data, folder) =
            (Vec::from_iter((0..n * n).map(|at| at as f32)), tempfile::tempdir().expect("a folder"));
        let (bytes, file) =
            (Vec::from_iter(data.iter().flat_map(|each| each.to_ne_bytes())), folder.path().join("x"));
        let all =
            [strided(client, raw, &bytes, n), buffers(client, &data, n)?, arrays(client, &data, n, &file)?];
        for Route { name, ours, plugin, numpy } in all.into_iter().flatten() {
            let name = format!("{name}_{size}");
            if !filters.is_empty() && !filters.iter().any(|filter| name.contains(filter)) {
                continue;
            }
            let plain = upload("", || client.buffer(&data, [n, n])).ours;
            let times =
                medians([ours, plain].into_iter().chain(plugin).collect(), Duration::from_millis(500));
            let numpy = python.zip(numpy).map(|(python, work)| numpy_nanoseconds(python, &work, n));
            let ratio = |other: Option<f64>| {
                other.map(|other| format!("{:.2}", times[0] / other)).unwrap_or_default()
            };
            let [plain, plugin, numpy] = [Some(times[1]), times.get(2).copied(), numpy].map(ratio);
            println!("{name:<30}{:>12.1}{plain:>12}{plugin:>12}{numpy:>12}", times[0] / 1e3);
        }
    }
    Ok(())
}
