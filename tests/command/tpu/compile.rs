//! `pjrt compile` on libtpu.

use serde_json::json;

use crate::run::Desk;
use crate::run::programs::sharded;
use crate::support::{assert_contains, install};

#[test]
fn it_compiles_for_a_tpu_that_is_not_here() {
    let desk = Desk::new(&sharded(r#"{"a"}, {"b"}"#, r#"{"a"}, {}"#));
    for plugin in ["tpu@0.0.19", "tpu@0.0.55"] {
        install(plugin);
        let report =
            desk.json(&format!("compile p.mlir --plugin {plugin} --topology v5e:2x2 --output p.exe"));
        let parameter = &report["parameters"][0];
        assert_eq!((&parameter["shape"], &parameter["device_shape"]), (&json!([4, 4]), &json!([2, 2])));
        assert!(report["memory"]["argument_bytes"].as_u64().unwrap() >= 16, "{report}");
        assert_contains(desk.fails("run p.exe @grid"), &["is for the tpu platform", "this client is cpu"]);
    }
}
