//! XProf's own converter, which reads what a profiler writes.

use std::path::Path;
use std::time::Duration;

use super::harness::installed;
use crate::ext::compiler::files;
use crate::support::{clean, run};

const CONVERT: &str = "import sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data
print(xspace_to_tool_data(sys.argv[1:], 'trace_viewer', {})[0])";

/// The names of the spans that the trace viewer shows for a folder of logs. All must begin within `elapsed`.
pub fn span_names(logs: &Path, elapsed: Duration) -> Vec<String> {
    let mut python = clean(installed("xprof/bin/python"));
    let trace = run(python.args(["-c", CONVERT]).args(files(logs))).exits(0).json();
    let spans = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let name = |span: &serde_json::Value| {
        // Counted from 1970, the times would have overflowed.
        assert!((0.0..elapsed.as_secs_f64() * 1e6).contains(&span["ts"].as_f64().unwrap()), "{span}");
        span["name"].as_str().unwrap().to_owned()
    };
    spans.map(name).collect()
}
