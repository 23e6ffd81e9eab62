//! What users of libtpu rely on from earlier releases.

use pjrt::Plugin;

use crate::released::formats::saved;
use crate::support::in_child;

#[test]
fn a_topology_and_a_compilation_of_format_1() {
    in_child(&["tpu@0.0.55"], || {
        // SAFETY: this project saved it.
        let topology =
            unsafe { Plugin::load("tpu@0.0.55").unwrap().load_topology(&saved("topology-1")) }.unwrap();
        assert_eq!(topology.devices().len(), 4);
        // SAFETY: as above.
        let compilation = unsafe { topology.resume_compilation(&saved("compilation-1")) }.unwrap();
        assert!(pjrt::Compiled::is_serialized(&compilation.finish().unwrap()));
    });
}
