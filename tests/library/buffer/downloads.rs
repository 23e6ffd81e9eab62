//! Ways back to the host.

use pjrt::{Buffer, Client, ElementType, ErrorKind};

use super::{both_paths, both_paths_of, client, cpu_client, only, relayout, viewed};
use crate::support::{assert_error, in_child, nth_device};

/// Also checks that nothing is written past the end of a slice.
#[track_caller]
fn assert_reads(buffer: &Buffer, expected: &[i32]) {
    let bytes: Vec<u8> = expected.iter().flat_map(|value| value.to_ne_bytes()).collect();
    let (mut typed, mut raw) = (vec![-7; expected.len() + 64], vec![0; bytes.len()]);
    buffer.read_into(&mut typed[..expected.len()]).unwrap();
    assert_eq!(typed, [expected, &[-7; 64]].concat());
    buffer.read_bytes_into(&mut raw).unwrap();
    assert_eq!([raw, buffer.to_bytes().unwrap()], [&bytes[..]; 2]);
    assert_eq!(buffer.to_vec::<i32>().unwrap(), expected);
    assert_eq!(buffer.download::<i32>().unwrap().wait().unwrap(), expected);
    assert_eq!(pollster::block_on(buffer.download::<i32>().unwrap()).unwrap(), expected);
}

#[test]
fn a_column_major_result_is_row_major_by_every_route() {
    let values = [1, 2, 3, 4, 5, 6];
    for client in both_paths() {
        let rows = client.buffer(&values, [2, 3]).unwrap();
        let columns = only(relayout(&client, ElementType::S32, &[2, 3], &[0, 1]).run([&rows]));
        assert_eq!(rows.layout().unwrap().minor_to_major(), [1, 0]);
        assert_eq!(columns.layout().unwrap().minor_to_major(), [0, 1]);
        assert_eq!((columns.layout().unwrap().tiles().count(), columns.size_on_device().unwrap()), (0, 24));
        assert_eq!(viewed::<i32>(&rows), values);
        assert_error(columns.view::<i32>(), ErrorKind::Unsupported, &["row-major", "to_vec"]);
        assert_reads(&columns, &values);
        client.devices().iter().for_each(|device| assert_reads(&columns.copy_to(device).unwrap(), &values));
        client.memories().iter().for_each(|memory| assert_reads(&columns.copy_to(memory).unwrap(), &values));
    }
}

#[test]
fn the_wrong_type_or_length_is_refused() {
    let buffer = client().buffer(&[1, 2], [2]).unwrap();
    let invalid = ErrorKind::InvalidArgument;
    assert_error(buffer.to_vec::<f32>(), invalid, &["s32[2] as f32"]);
    assert_error(buffer.view::<u32>(), invalid, &["s32[2] as u32"]);
    assert_error(buffer.download::<i64>(), invalid, &["s32[2] as s64"]);
    assert_error(buffer.to_scalar::<i32>(), invalid, &["8 bytes", "has 4"]);
    assert_error(buffer.read_into(&mut [0; 3]), invalid, &["8 bytes", "has 12"]);
    assert_error(buffer.read_bytes_into(&mut [0; 7]), invalid, &["8 bytes", "has 7"]);
}

/// The numbers from 0 in a 3 × 4 array, with one dimension cut to `size`.
fn cut(client: &Client, axis: usize, size: i32) -> Buffer {
    let result = ["?x4xi32, #stablehlo.bounds<3, ?>", "3x?xi32, #stablehlo.bounds<?, 4>"][axis];
    let text = format!(
        "func.func @main(%x: tensor<3x4xi32>, %n: tensor<i32>) -> tensor<{result}> {{
           %y = stablehlo.set_dimension_size %x, %n, dim = {axis}
             : (tensor<3x4xi32>, tensor<i32>) -> tensor<{result}>
           return %y : tensor<{result}>
         }}"
    );
    let whole = client.buffer(&Vec::from_iter(0..12), [3, 4]).unwrap();
    only(client.compile(&text).unwrap().run([whole, client.scalar(size).unwrap()]))
}

#[test]
fn a_dynamic_result_has_its_actual_size() {
    in_child(&[], || {
        for client in both_paths() {
            for (axis, size, dims, expected) in [
                (0, 2, [2, 4], &[0, 1, 2, 3, 4, 5, 6, 7][..]),
                (1, 2, [3, 2], &[0, 1, 4, 5, 8, 9]),
                (1, 0, [3, 0], &[]),
            ] {
                let buffer = cut(&client, axis, size);
                assert_eq!(buffer.shape().to_string(), ["s32[<=3,4]", "s32[3,<=4]"][axis]);
                assert_eq!(buffer.actual_shape().unwrap().dims(), dims);
                assert_reads(&buffer, expected);
                for device in &client.devices() {
                    assert_reads(&buffer.copy_to(device).unwrap(), expected);
                }
            }
        }
    });
}

#[test]
fn a_token_reads_as_an_empty_array() {
    in_child(&[], || {
        let client = client();
        let text = "func.func @main() -> !stablehlo.token {
                      %token = stablehlo.after_all : !stablehlo.token
                      return %token : !stablehlo.token
                    }";
        let token = only(client.compile(text).unwrap().run::<pjrt::Arg>([]));
        assert!(token.to_vec::<bool>().unwrap().is_empty());
        assert!(token.copy_to(&nth_device(&client, 1)).unwrap().to_bytes().unwrap().is_empty());
        assert_eq!(token.layout().unwrap().minor_to_major(), [0]);
        assert_eq!(
            (token.size_on_device().unwrap(), token.memory().ok()),
            (0, token.device().default_memory())
        );
        // Nothing tells the two apart, so each must pass for the other.
        for array in ["!stablehlo.token", "tensor<0xi1>"] {
            let text = format!("func.func @main(%x: {array}) -> {array} {{ return %x : {array} }}");
            let identity = client.compile(&text).unwrap();
            for argument in [&token, &client.buffer::<bool>(&[], [0]).unwrap()] {
                identity.run([argument]).unwrap().wait().unwrap();
            }
        }
        token.delete().unwrap();
    });
}

#[test]
fn a_failed_result_gives_its_error_by_every_route() {
    in_child(&[], || {
        let [fast, general] = both_paths_of(cpu_client).map(|client| {
            let failed = super::events::failed_result(&client);
            let moved = failed.copy_to(&nth_device(&client, 1));
            let errors = [
                failed.wait().err(),
                failed.to_vec::<f32>().err(),
                failed.to_scalar::<f32>().err(),
                failed.view::<f32>().err(),
                failed.download::<f32>().and_then(|download| download.wait()).err(),
                moved.and_then(|moved| moved.to_bytes()).err(),
                failed.copy_to(failed.device()).err(),
            ];
            errors.map(|error| error.map(|error| (error.kind(), error.code())).unwrap())
        });
        assert_eq!(fast, general);
    });
}
