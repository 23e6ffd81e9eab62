//! Layouts and kinds of memory, on the real CPU plugin.

use pjrt::test_util::{buffer_layout, output_layouts, parameter_layouts};
use pjrt::{ErrorKind, Layout, Port};

use super::*;
use crate::support::assert_error;

pub const BY_COLUMNS: &str = r#"func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {mhlo.layout_mode = "{0,1}"}) {
  return %x : tensor<2x3xf32>
}"#;

pub const WITH_TOKEN: &str = "func.func @main(%x: tensor<2x3xi4>) -> (tensor<2x3xi4>, !stablehlo.token) {
  %token = stablehlo.create_token : !stablehlo.token
  return %x, %token : tensor<2x3xi4>, !stablehlo.token
}";

pub fn in_signature(ports: &[Port]) -> Vec<Layout> {
    ports.iter().map(|port| port.layout().unwrap().clone()).collect()
}

#[test]
fn the_cpu_is_row_major_for_every_type() {
    let (client, mut known) = (client(), 0);
    let topology = client.topology().unwrap();
    for element_type in ElementType::ALL {
        for (dims, order) in [(&[][..], &[][..]), (&[0], &[0]), (&[2, 1 << 40, 3], &[2, 1, 0])] {
            let shape = Shape::new(*element_type, dims).unwrap();
            let Ok(layout) = client.default_layout(&shape) else {
                assert_error(client.default_layout(&shape), ErrorKind::Unsupported, &["needs PJRT API"]);
                assert_error(topology.default_layout(&shape), ErrorKind::Unsupported, &["needs PJRT API"]);
                continue;
            };
            assert_eq!((layout.minor_to_major(), layout.tiles().count()), (order, 0));
            assert_eq!(topology.default_layout(&shape).unwrap(), layout);
            known += 1;
        }
    }
    assert_eq!(known, 3 * 28);
    assert_eq!(client.default_layout(&floats(&[1; 64])).unwrap().minor_to_major().len(), 64);
    assert_error(topology.memory_kinds(), ErrorKind::Unsupported, &["GetMemorySpaceKindIds"]);
    for description in [client.devices()[0].description(), &topology.devices()[0]] {
        assert_eq!((description.memory_kinds(), description.default_memory_kind()), (&[][..], None));
    }
}

#[test]
fn the_extension_agrees_about_the_cpus_buffers_and_outputs() {
    let client = client();
    let (executable, rows) =
        (client.compile(BY_COLUMNS).unwrap(), client.buffer(&[0_f32; 6], [2, 3]).unwrap());
    // SAFETY: we have just made it.
    let loaded = unsafe { client.load_executable(&executable.serialize().unwrap()) }.unwrap();
    let [columns] = executable.run([&rows]).unwrap().into_array().unwrap();
    // The plugin fills its lists at the first call.
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for compiled in [&executable, &loaded] {
                    assert_eq!(output_layouts(compiled).unwrap(), in_signature(compiled.outputs()));
                }
                for (buffer, text) in [(&rows, "{1,0}"), (&columns, "{0,1}")] {
                    assert_eq!(buffer_layout(buffer).unwrap().to_string(), text);
                    assert_eq!(buffer.layout().unwrap().to_string(), text);
                }
            });
        }
    });
    assert_error(parameter_layouts(&executable), ErrorKind::Unsupported, &["GetParameterLayouts"]);
}

#[test]
fn tokens_do_not_abort_the_cpu() {
    let client = client();
    let executable = client.compile(WITH_TOKEN).unwrap();
    assert_error(output_layouts(&executable), ErrorKind::Unsupported, &["token"]);
    let outputs = executable.run([client.upload([2, 3]).zeros(ElementType::S4).unwrap()]).unwrap();
    assert_eq!(buffer_layout(&outputs[0]).unwrap().to_string(), "{1,0:E(4)}");
    assert_eq!(buffer_layout(&outputs[1]).unwrap().to_string(), "{0}");
}

#[test]
fn the_cpu_has_no_slices() {
    let topology = client().topology().unwrap();
    assert_error(topology.tpu_slice(), ErrorKind::Unsupported, &["no TpuTopology extension"]);
    assert_error(topology.plugin().tpu_generation("tpu7x"), ErrorKind::Unsupported, &["TpuTopology"]);
}
