//! TLS for a gRPC connection.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;

use tonic::transport::{ClientTlsConfig, Endpoint, Identity};

use crate::kv::tls_files::{self, TlsFiles};
use crate::kv::trust::Trust;
use crate::{Error, Result};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// Adds TLS to an endpoint for `host`.
pub fn secure(
    endpoint: Endpoint,
    host: &str,
    files: &TlsFiles,
    uri_prefix: Option<String>,
) -> Result<Endpoint> {
    // Some builds of etcd do not announce HTTP/2 in the handshake.
    let mut tls = ClientTlsConfig::new()
        .timeout(HANDSHAKE_TIME)
        .assume_http2(true)
        .domain_name(host.trim_matches(['[', ']']));
    if let Some((cert, key)) = &files.identity {
        tls = tls.identity(Identity::from_pem(read_pem(cert, "certificate")?, read_pem(key, "private key")?));
    }
    endpoint.tls_config_with_verifier(tls, Trust::new(files.ca.as_deref(), uri_prefix)?).map_err(|error| {
        Error::invalid(format!("cannot set up TLS for {host}: {}", error.source().unwrap_or(&error)))
            .advise("Give PEM files: ca= for the authority, and cert= with its unencrypted key=.")
    })
}

fn read_pem(path: &Path, what: &str) -> Result<Vec<u8>> {
    let label = format!("{}-----", what.to_uppercase());
    tls_files::read_pem(path, what, |pem| String::from_utf8_lossy(&pem).contains(&label).then_some(pem))
}
