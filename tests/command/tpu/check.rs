//! What `pjrt check` finds in libtpu.

use serde_json::json;

use crate::check::{probe, with};
use crate::support::{assert_contains, install, pjrt, run};
use library_tests::libtpu::LIBTPUS;

#[test]
fn libtpu_is_checked_as_far_as_it_can_be_without_hardware() {
    for plugin in LIBTPUS {
        install(plugin);
        let report = run(&mut pjrt(&["check", "--plugin", plugin, "--json"])).json();
        let (client, upload) = (probe(&report, "device.client"), probe(&report, "element.f32"));
        assert_eq!((&client["result"], &upload["result"]), (&json!("skipped"), &json!("skipped")));
        assert_contains(&client["detail"], &["no TPU chips"]);
        assert_eq!(upload["detail"], "needs device.client");
        let reads_past_the_end = if plugin == "tpu@0.0.55" { "" } else { "topology.code-size" };
        assert_eq!(with(&report, "fail"), reads_past_the_end, "{plugin}");
        assert_contains(
            with(&report, "pass"),
            &["table.size", "init.repeated", "topology.compile", "error.code"],
        );
    }
}
