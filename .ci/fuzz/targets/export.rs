#![no_main]

use pjrt::{ElementType, Shape};
use pjrt_jax::{Export, Weights};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(export) = Export::from_bytes(data) else { return };
    let shape = Shape::new(ElementType::F32, [8, 4]).unwrap();
    for (index, leaf) in export.parameters().iter().enumerate().take(16) {
        assert!(export.parameter_index(leaf.path()).ok().is_none_or(|found| found == index));
        assert!(leaf.shape().is_none_or(|shape| leaf.accepts(shape)), "{leaf}");
        export.solve_dims(&[(index, shape.clone())], &mut Default::default());
    }
    let _ = Weights::new().check(&export);
});
