//! Arrays in other orders than row-major, on the host and on the device.

use pjrt::array::Array;
use pjrt::{CompileOptions, ElementType, ErrorKind, HostArray, Layout};

use super::{both_paths_of, cpu_client, relayout};
use crate::support::assert_error;

const ROWS: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const COLUMNS: [f32; 6] = [1.0, 4.0, 2.0, 5.0, 3.0, 6.0];
const NEGATE: &str = r#"func.func @main(%x: tensor<2x3xf32> {mhlo.layout_mode = "{0,1}", jax.buffer_donor = true})
      -> (tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) {
    %y = stablehlo.negate %x : tensor<2x3xf32>
    return %y : tensor<2x3xf32> }"#;

#[test]
fn any_order_on_the_device_is_downloaded_in_any_order() {
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let (dims, values) = ([2, 3, 4], Vec::from_iter(0..24));
    for client in both_paths_of(cpu_client) {
        for own in orders {
            let program = relayout(&client, ElementType::S32, &dims, &own);
            let [computed] =
                program.run([client.buffer(&values, dims).unwrap()]).unwrap().into_array().unwrap();
            let uploaded = client.upload(dims).layout(program.outputs()[0].layout()).copy(&values).unwrap();
            for (buffer, order @ [fast, middle, slow]) in
                [&computed, &uploaded].into_iter().flat_map(|each| orders.map(|order| (each, order)))
            {
                let (layout, step) = (Layout::from_minor_to_major(order).unwrap(), [12, 4, 1]);
                let value = |at: usize| {
                    at % dims[fast] * step[fast]
                        + at / dims[fast] % dims[middle] * step[middle]
                        + at / dims[fast] / dims[middle] * step[slow]
                };
                let expected = Vec::from_iter((0..24).map(|at| value(at) as i32));
                assert_eq!(buffer.to_vec_with_layout::<i32>(&layout).unwrap(), expected);
                assert_eq!(buffer.download_with_layout::<i32>(&layout).unwrap().wait().unwrap(), expected);
                assert_eq!(
                    buffer.copy_with_layout(&layout).unwrap().view_with_layout::<i32>(&layout).unwrap(),
                    expected
                );
                assert_eq!(
                    buffer.view_with_layout::<i32>(&layout).ok(),
                    (own == order).then_some(&expected[..])
                );
                assert_eq!(buffer.has_layout(&layout).unwrap(), own == order);
                assert!(buffer.to_f64_vec().unwrap().into_iter().eq((0..24).map(f64::from)));
            }
        }
    }
}

#[test]
fn every_upload_can_feed_a_column_major_parameter() {
    let client = cpu_client();
    let negate = client.compile(NEGATE).unwrap();
    let upload = || client.upload([2, 3]).layout(negate.parameters()[0].layout());
    let shared = upload().strides([1, 2]).try_zero_copy(HostArray::from_slice(&COLUMNS).unwrap()).unwrap();
    let array = Array::from(client.buffer(&ROWS, [2, 3]).unwrap())
        .into_layout(negate.parameters()[0].layout())
        .unwrap();
    let others = [
        upload().copy(&ROWS),
        upload().take(ROWS),
        upload().zero_copy(ROWS),
        upload().strides([1, 2]).copy(&COLUMNS),
    ];
    let shards =
        [negate.split(0, &ROWS).unwrap(), array.clone().into_shards().unwrap(), array.into_shards().unwrap()]
            .into_iter()
            .flatten();
    for buffer in others.map(Result::unwrap).into_iter().chain([shared]).chain(shards) {
        assert_eq!(negate.run([&buffer]).unwrap()[0].to_vec::<f32>().unwrap(), ROWS.map(|x| -x));
        let [once] = negate.run([buffer]).unwrap().into_array().unwrap();
        assert_eq!(negate.run([once]).unwrap()[0].to_vec::<f32>().unwrap(), ROWS);
    }
    assert_eq!(
        negate.run([upload().zeros(ElementType::F32).unwrap()]).unwrap()[0].to_vec::<f32>().unwrap(),
        [0.0; 6]
    );
    assert_error(
        negate.run([client.buffer(&ROWS, [2, 3]).unwrap()]),
        ErrorKind::InvalidArgument,
        &["Upload::layout"],
    );
}

#[test]
fn a_layout_that_cannot_be_had_is_refused() {
    let (client, by_columns) = (cpu_client(), Layout::column_major(2));
    let upload = || client.upload([2, 2]).layout(&by_columns);
    assert_error(upload().zeros(ElementType::S4), ErrorKind::Unsupported, &["share bytes"]);
    assert_error(upload().promise(ElementType::F32), ErrorKind::Unsupported, &["default layout"]);
    assert_error(
        client.upload([4]).layout(&by_columns).copy(&[0; 4]),
        ErrorKind::InvalidArgument,
        &["not a layout of s32[4]"],
    );
    let tiled: Layout = "{0,1:T(0,-1)}".parse().unwrap();
    assert_error(upload().layout(&tiled).copy(&[0; 4]), ErrorKind::InvalidArgument, &["tiles"]);
    let dynamic = r#"func.func @main(%x: tensor<3x4xi32>, %n: tensor<i32>) -> (tensor<?x4xi32, #stablehlo.bounds<3, ?>> {mhlo.layout_mode = "{0,1}"}) {
        %y = stablehlo.set_dimension_size %x, %n, dim = 0 : (tensor<3x4xi32>, tensor<i32>) -> tensor<?x4xi32, #stablehlo.bounds<3, ?>>
        return %y : tensor<?x4xi32, #stablehlo.bounds<3, ?>> }"#;
    assert_error(
        client.compile(dynamic),
        ErrorKind::Unsupported,
        &["a dynamic result that is not row-major"],
    );
    client.compile(dynamic.replace("{0,1}", "{1,0}")).unwrap();
    let huge = Layout::column_major(usize::MAX);
    assert_error(
        client.scalar(1).unwrap().to_vec_with_layout::<i32>(&huge),
        ErrorKind::InvalidArgument,
        &["same rank"],
    );
    assert_error(Layout::from_minor_to_major([0, 0]), ErrorKind::InvalidArgument, &["once"]);
}

#[test]
fn a_results_layout_in_serialised_options_is_never_ignored() {
    // By compile_options.proto and xla_data.proto: build options (3), result_layout (2), an F32 of [2, 3] with the order [0, 1].
    let options =
        CompileOptions::from_serialized(b"\x1a\x0e\x12\x0c\x10\x0b\x1a\x02\x02\x03\x2a\x04\x0a\x02\x00\x01")
            .unwrap();
    let client = cpu_client();
    let plain = client.compile_with(NEGATE.replace(r#" {mhlo.layout_mode = "{0,1}"})"#, ")"), &options);
    assert_error(plain, ErrorKind::Unsupported, &["result_layout", r#"mhlo.layout_mode = "{0,1}""#]);
    assert_eq!(
        client.compile_with(NEGATE, &options).unwrap().outputs()[0].layout(),
        Some(&Layout::column_major(2))
    );
}
