//! Layouts and kinds of memory.

use pjrt::test_util::{output_layouts, parameter_layouts};
use pjrt::{ElementType, ErrorKind, Shape};

use super::*;
use crate::ext::hardware::layouts::{BY_COLUMNS, WITH_TOKEN, in_signature};
use crate::ext::hardware::{floats, names};
use crate::support::{assert_error, in_child};

#[test]
fn a_tpu_tiles_its_arrays() {
    in_child(&[NEWEST], || {
        let topology = tpu("v5e:2x2", &[]).unwrap();
        for (element_type, dims, text) in [
            (ElementType::F32, &[][..], "{:T(128)}"),
            (ElementType::F32, &[300, 3], "{0,1:T(4,128)}"),
            (ElementType::BF16, &[1024, 1024], "{1,0:T(8,128)(2,1)}"),
            (ElementType::S4, &[300, 3], "{0,1:T(8,128)(8,1)E(4)}"),
        ] {
            let shape = Shape::new(element_type, dims).unwrap();
            let layout = topology.default_layout(&shape).unwrap();
            assert_eq!(layout.to_string(), text);
            assert_eq!(topology.layout_in("device", &shape, None).unwrap().to_string(), text);
            assert_eq!(topology.layout_in("device", &shape, Some(&layout)).unwrap().to_string(), text);
        }

        let compiled = topology.compile(BY_COLUMNS, &CompileOptions::new()).unwrap();
        assert_eq!(parameter_layouts(&compiled).unwrap(), in_signature(compiled.parameters()));
        assert_eq!(output_layouts(&compiled).unwrap(), in_signature(compiled.outputs()));
        assert_eq!(compiled.outputs()[0].layout().unwrap().to_string(), "{0,1:T(4,128)}");
        let compiled = topology.compile(WITH_TOKEN, &CompileOptions::new()).unwrap();
        assert_eq!(format!("{:?}", output_layouts(&compiled).unwrap()), "[{1,0:T(8,128)(8,1)E(4)}, {0}]");
    });
}

#[test]
fn each_kind_of_memory_has_its_layout() {
    in_child(&[NEWEST], || {
        let (topology, shape) = (tpu("v5e:2x2", &[]).unwrap(), floats(&[300, 3]));
        let kinds = topology.memory_kinds().unwrap();
        assert_eq!(names(&kinds), ["device", "pinned_host", "unpinned_host", "kind -1055367350"]);
        let layout_in = |kind, wanted: Option<&str>| {
            let wanted = wanted.map(|text| text.parse().unwrap());
            topology.layout_in(kind, &shape, wanted.as_ref()).map(|layout| layout.to_string())
        };
        assert_eq!(layout_in("unpinned_host", None).unwrap(), "{1,0}");
        assert_eq!(layout_in("pinned_host", None).unwrap(), "{0,1:T(4,128)}");
        assert_eq!(layout_in(kinds[3].name(), None).unwrap(), "{0,1:T(4,128)}");
        assert_eq!(layout_in("device", Some("{1,0}")).unwrap(), "{1,0:T(8,128)}");
        assert_eq!(layout_in("device", Some("{1,0:T(16,128)}")).unwrap(), "{1,0:T(16,128)}");
        assert_error(layout_in("device", Some("{1,0:T(0)}")), ErrorKind::InvalidArgument, &["invalid tiles"]);
        assert_error(
            layout_in("device", Some("{0}")),
            ErrorKind::InvalidArgument,
            &["not a layout of f32[300,3]"],
        );
        assert_error(layout_in("host", None), ErrorKind::InvalidArgument, &["one of: device, pinned_host"]);

        let several = tpu("v5e:2x2", &["num_slices=2"]).unwrap();
        assert_eq!(several.default_layout(&shape).unwrap(), topology.default_layout(&shape).unwrap());
        assert_error(
            several.layout_in("device", &shape, None),
            ErrorKind::Unsupported,
            &["MakeCanonicalShape"],
        );
    });
}

#[test]
fn each_libtpu_gives_what_it_has() {
    in_child(&LIBTPUS, || {
        for (age, name) in LIBTPUS.into_iter().enumerate() {
            let topology = Plugin::load(name).unwrap().topology("v5e:2x2").unwrap();
            if age < 2 {
                // Their Layouts extension ends before these.
                let compiled = topology.compile(IDENTITY, &CompileOptions::new()).unwrap();
                assert_error(output_layouts(&compiled), ErrorKind::Unsupported, &["GetOutputLayouts"]);
                assert_error(
                    topology.default_layout(&floats(&[2])),
                    ErrorKind::Unsupported,
                    &["GetDefaultLayout"],
                );
                assert_error(
                    topology.layout_in("device", &floats(&[2]), None),
                    ErrorKind::Unsupported,
                    &["KindIds"],
                );
            }
            let device = topology.devices()[3].clone();
            drop(topology);
            let expected: &[&str] = if age == 0 { &[] } else { &["device", "pinned_host", "unpinned_host"] };
            assert_eq!((device.id(), names(device.memory_kinds())), (3, expected.to_vec()));
            assert_eq!(device.default_memory_kind(), device.memory_kinds().first());
        }
        assert_eq!(pjrt::stats().live_handles(), 0);
    });
}
