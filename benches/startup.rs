//! Counts what a job's start-up asks of etcd and Redis. `docs/scaling.md` has the figures.

use std::time::Duration;

use serde_json::{Value as Json, json};

use library_tests::servers::etcd::Etcd;
use library_tests::servers::redis::server::Redis;
use library_tests::servers::startup::{Metered, measure, requests_while_waiting};

const NODES: [usize; 3] = [16, 64, 256];
const IDLE: Duration = Duration::from_secs(20);
const DELAY: Duration = Duration::from_secs(3);

fn rows(store: &str, server: &dyn Metered) -> Vec<Json> {
    let mut rows = Vec::new();
    for nodes in NODES {
        rows.extend(measure(server, nodes, IDLE).map(|phase| {
            json!({
                "store": store, "nodes": nodes, "phase": phase.name, "requests": phase.counts.requests,
                "bytes": phase.counts.bytes, "connections": phase.counts.connections,
                "milliseconds": phase.time.as_millis(),
            })
        }));
        rows.push(json!({
            "store": store, "nodes": nodes, "phase": "waiting",
            "requests": requests_while_waiting(server, nodes, DELAY), "milliseconds": DELAY.as_millis(),
        }));
    }
    rows
}

fn main() {
    let mut results = rows("redis", &Redis::start());
    results.extend(rows("etcd", &Etcd::start()));
    if std::env::args().any(|argument| argument == "--json") {
        return println!("{:#}", Json::from(results));
    }
    let columns = ["store", "nodes", "phase", "requests", "bytes", "connections", "milliseconds"];
    let print = |cells: [String; 7]| println!("{}", cells.map(|cell| format!("{cell:>13}")).concat());
    print(columns.map(String::from));
    for row in results {
        print(columns.map(|column| match &row[column] {
            Json::Null => "-".into(),
            Json::String(text) => text.clone(),
            number => number.to_string(),
        }));
    }
}
