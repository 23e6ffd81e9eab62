//! The JSON keys that the last release gave for a TPU.

use crate::released::assert_keeps_json_keys;
use crate::support::install;

#[test]
fn the_commands_json_keys() {
    install("tpu");
    assert_keeps_json_keys(&[]);
}
