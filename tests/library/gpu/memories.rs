//! The device's memory and the host's, which here are not the same.

use std::sync::Arc;

use pjrt::{Buffer, Client, Code, ElementType, ErrorKind, Executable, Result, Shape, Shared};

use super::{DOUBLED, VALUES, builder, doubler, filled, floats, memory, on_gpu};
use crate::support::{assert_error, eventually, in_child};

#[test]
fn only_host_memory_is_viewed() {
    on_gpu(|client| {
        assert_error(filled(client).view::<f32>(), ErrorKind::Unsupported, &["host memory", "to_vec"]);
        let pinned = filled(client).copy_to(&memory(client, "pinned_host")).unwrap();
        assert_eq!(pinned.view::<f32>().unwrap(), VALUES);
    });
}

/// Doubles four floats on the host, and leaves them there.
fn host_doubler(client: &Client) -> Executable {
    let text = r#"func.func @main(%x: tensor<4xf32> {mhlo.memory_kind = "pinned_host"})
        -> (tensor<4xf32> {mhlo.memory_kind = "pinned_host"}) {
      %y = stablehlo.add %x, %x {mhlo.frontend_attributes = {_xla_compute_type = "host"}} : tensor<4xf32>
      %z = stablehlo.custom_call @annotate_device_placement(%y) {has_side_effect = true,
          mhlo.frontend_attributes = {_xla_buffer_placement = "pinned_host"}} : (tensor<4xf32>) -> tensor<4xf32>
      return %z : tensor<4xf32>
    }"#;
    client.compile(text).unwrap()
}

#[test]
fn a_program_takes_and_gives_host_memory() {
    on_gpu(|client| {
        let (program, pinned) = (host_doubler(client), memory(client, "pinned_host"));
        assert_eq!(program.parameter_memory_kinds().unwrap(), ["pinned_host"]);
        assert_eq!(program.output_memory_kinds().unwrap(), ["pinned_host"]);
        let doubled = program.run([client.upload([4]).to(&pinned).copy(&VALUES).unwrap()]).unwrap();
        assert_eq!((floats(&doubled[0]), doubled[0].memory().unwrap()), (DOUBLED.into(), pinned));
    });
}

#[test]
fn device_memory_is_not_taken_for_the_hosts() {
    on_gpu(|client| {
        let run = host_doubler(client).run([filled(client)]).and_then(|run| run[0].to_vec::<f32>());
        assert_error(run, ErrorKind::InvalidArgument, &["argument 0", "is needed in"]);
    });
}

#[test]
fn host_memory_is_not_taken_for_the_devices() {
    on_gpu(|client| {
        let pinned = client.upload([4]).to(&memory(client, "pinned_host")).copy(&VALUES).unwrap();
        let run = doubler(client).run([pinned]).and_then(|run| run[0].to_vec::<f32>());
        assert_error(run, ErrorKind::InvalidArgument, &["argument 0", "is needed in"]);
    });
}

#[test]
fn a_whole_array_is_split_into_the_memory_that_the_program_takes() {
    on_gpu(|client| {
        let program = host_doubler(client);
        assert_eq!(program.parameters()[0].memory_kind(), Some("pinned_host"));
        assert_eq!(floats(&program.run(program.split(0, &VALUES).unwrap()).unwrap()[0]), DOUBLED);
    });
}

#[test]
fn every_way_to_run_out_of_memory_is_an_error_that_passes() {
    type Attempt = fn(&Client, usize) -> Result<Buffer>;
    let attempts: [Attempt; 6] = [
        |client, bytes| client.buffer(&vec![1_u8; bytes], [bytes]),
        |client, bytes| client.upload([bytes]).take(vec![1_u8; bytes]),
        |client, bytes| client.upload([bytes]).zeros(ElementType::U8),
        |client, bytes| {
            let pinned = client.upload([bytes]).to(&memory(client, "pinned_host")).zeros(ElementType::U8)?;
            pinned.copy_to(&client.default_device()?)
        },
        |client, bytes| {
            let (buffer, writer) =
                client.upload_in_pieces([Shape::new(ElementType::U8, [bytes])?]).start()?.remove(0);
            writer.fill(vec![1_u8; bytes]).map(|()| buffer)
        },
        // SAFETY: it is never read.
        |client, _| unsafe {
            client.upload([1 << 50]).to(&memory(client, "pinned_host")).uninitialized(ElementType::U8)
        },
    ];
    in_child(&[], || {
        let client = &builder().option("memory_fraction", 0.001).build().unwrap();
        let limit = client.default_device().unwrap().memory_stats().unwrap().unwrap().bytes_limit.unwrap();
        // The plugin waits ten seconds before it gives up.
        std::thread::scope(|scope| {
            for attempt in attempts {
                let error = move || attempt(client, 2 * limit as usize).and_then(|it| it.wait()).unwrap_err();
                scope.spawn(move || assert_eq!(error().code(), Some(Code::RESOURCE_EXHAUSTED)));
            }
        });
        assert_eq!(floats(&doubler(client).run([filled(client)]).unwrap()[0]), DOUBLED);
    });
}

#[test]
fn every_element_type_crosses_between_the_memories() {
    on_gpu(|client| {
        let has_six_bit_floats = client.plugin().api_version() >= pjrt::ApiVersion::new(0, 115);
        for element in ElementType::ALL.iter().copied().filter(|it| has_six_bit_floats || it.bits() != 6) {
            let mask = if element == ElementType::Pred { 1 } else { (1 << element.bits().min(7)) - 1 };
            let bytes = Vec::from_iter((1..=15 * element.bytes()).map(|byte| byte as u8 & mask));
            println!("{element}");
            for [from, to] in [["device", "pinned_host"], ["pinned_host", "device"]] {
                let buffer =
                    client.upload([3, 5]).to(&memory(client, from)).bytes_of(element).copy(&bytes).unwrap();
                assert_eq!(buffer.to_bytes().unwrap(), bytes, "{element} in {from}");
                let copy = buffer.copy_to(&memory(client, to)).unwrap();
                assert_eq!(copy.to_bytes().unwrap(), bytes, "{element} to {to}");
            }
        }
    });
}

#[test]
fn a_run_waits_for_an_unfilled_argument_and_shares_its_failure() {
    on_gpu(|client| {
        let double = doubler(client);
        for (is_filled, is_donated) in [(true, true), (true, false), (false, true), (false, false)] {
            let (x, writer) =
                client.upload_in_pieces([filled(client).shape().clone()]).start().unwrap().remove(0);
            let other = std::thread::spawn(move || {
                // The outcome is the same in either order.
                std::thread::sleep(std::time::Duration::from_millis(50));
                is_filled.then(|| writer.fill(VALUES).unwrap());
            });
            let outputs = if is_donated { double.run([x]) } else { double.run([&x]) };
            match outputs.and_then(|outputs| outputs[0].to_vec::<f32>()) {
                Ok(values) => assert_eq!((is_filled, values), (true, DOUBLED.into())),
                Err(error) => assert!(!is_filled && error.to_string().contains("was dropped"), "{error}"),
            }
            other.join().unwrap();
        }
    });
}

#[test]
fn registered_pages_are_uploaded() {
    on_gpu(|client| {
        let mut array = client.dma_array::<f32>(4).unwrap();
        array.copy_from_slice(&VALUES);
        let array = Arc::new(array);
        assert_eq!(floats(&client.upload([4]).take(Shared::new(&array)).unwrap()), VALUES);
        eventually("the upload lets go", || Arc::strong_count(&array) == 1);
        Arc::into_inner(array).unwrap().unmap().unwrap();
    });
}
