//! Certificates for TLS on loopback.

use std::path::Path;

use crate::support::{clean, run};

/// Writes `NAME.pem` and `NAME.key` for `ca`, for the `server`, `client` and `spiffe` that it signs, and for `other`.
pub fn make_certificates(folder: &Path) {
    let leaf =
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    let spiffe = &*leaf.replace("IP:127.0.0.1", "URI:spiffe://example.org/worker");
    for (name, extra) in [("ca", ""), ("other", ""), ("server", leaf), ("client", leaf), ("spiffe", spiffe)] {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {extra}"
        );
        run(clean("openssl").current_dir(folder).args(line.split_whitespace())).exits(0);
    }
}
