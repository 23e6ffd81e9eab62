//! TLS for `rediss://`.

use std::io;
use std::sync::Arc;

use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection};

use crate::kv::tls_files::{TlsFiles, read_items};
use crate::kv::trust::{self, Trust};
use crate::{Error, Result};

pub(super) struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    pub fn new(host: &str, files: &TlsFiles) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot set up TLS for the store: {cause}"))
                .advise("Check the host name, ca=, cert= and key= in its URL.")
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(trust::provider()))
            .with_safe_default_protocol_versions()
            .map_err(|cause| unusable(&cause))?
            .dangerous()
            .with_custom_certificate_verifier(Trust::new(files.ca.as_deref(), None)?);
        let config = match &files.identity {
            Some((cert, key)) => {
                let key = read_items::<PrivateKeyDer>(key, "private key")?.swap_remove(0);
                let chain = read_items(cert, "certificate")?;
                builder.with_client_auth_cert(chain, key).map_err(|cause| unusable(&cause))?
            }
            None => builder.with_no_client_auth(),
        };
        let name = ServerName::try_from(host.to_owned()).map_err(|cause| unusable(&cause))?;
        Ok(Self { config: Arc::new(config), name })
    }

    pub fn session(&self) -> io::Result<ClientConnection> {
        ClientConnection::new(self.config.clone(), self.name.clone()).map_err(io::Error::other)
    }
}
