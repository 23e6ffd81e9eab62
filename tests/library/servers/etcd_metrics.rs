//! Reads etcd's counters from its `/metrics` page, for the start-up benchmark.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::etcd::Etcd;
use super::startup::{Counts, Metered};

fn metrics(etcd: &Etcd) -> String {
    let (mut socket, mut page) = (TcpStream::connect(etcd.port.address()).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut page).unwrap();
    page
}

/// The sum over all of a metric's labels.
fn total(page: &str, metric: &str) -> u64 {
    let value = |line: &str| line.strip_prefix(metric)?.rsplit_once(' ')?.1.parse::<f64>().ok();
    page.lines().filter_map(value).reduce(|a, b| a + b).unwrap_or_else(|| panic!("etcd has no {metric}"))
        as u64
}

impl Metered for Etcd {
    fn url(&self) -> String {
        self.url()
    }

    fn counts(&self) -> Counts {
        let page = metrics(self);
        Counts {
            requests: total(&page, "grpc_server_started_total"),
            bytes: total(&page, "etcd_network_client_grpc_received_bytes_total")
                + total(&page, "etcd_network_client_grpc_sent_bytes_total"),
            connections: None,
        }
    }

    fn waiters(&self) -> usize {
        total(&metrics(self), "etcd_debugging_mvcc_watcher_total") as usize
    }
}
