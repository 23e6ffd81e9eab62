//! Which servers a network store trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme};

use super::tls_files::read_items;
use crate::{Error, Result};

/// It is named here, so the program's default is neither used nor set.
pub fn provider() -> CryptoProvider {
    // Deprecated for having no post-quantum key exchange, but far lighter to build than aws-lc.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider()
}

#[derive(Debug)]
pub struct Trust {
    roots: RootCertStore,
    /// The certificates of `ca=`.
    given: Vec<CertificateDer<'static>>,
    /// The server is known by a URI in its certificate that starts so, such as a SPIFFE id, in place of its host name.
    uri_prefix: Option<String>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// Without an authority, it is the system's roots that are trusted.
    pub fn new(ca: Option<&Path>, uri_prefix: Option<String>) -> Result<Arc<Self>> {
        if let Some(prefix) = uri_prefix.as_ref().filter(|prefix| !prefix.ends_with('/')) {
            return Err(Error::invalid(format!(
                "the peer's URI prefix {prefix:?} does not end with a slash"
            ))
            .advise("Add one, as in spiffe://example.org/, so that no longer domain matches."));
        }
        let given = ca.map_or(Ok(Vec::new()), |ca| read_items(ca, "certificate"))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(if ca.is_some() {
            given.clone()
        } else {
            rustls_native_certs::load_native_certs().certs
        });
        if roots.is_empty() {
            return Err(Error::invalid(
                "cannot set up TLS for the store: there is no root certificate to trust",
            )
            .advise("Name the authority's PEM file with ca= in the URL."));
        }
        Ok(Arc::new(Self {
            roots,
            given,
            uri_prefix,
            algorithms: provider().signature_verification_algorithms,
        }))
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let is_pinned = match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A plain `openssl req -x509` makes an authority's certificate, with no name that could be checked. A server that
            // has the key of the very certificate that was named is the one meant. Its dates have been checked by now.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause))))
                if cause.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                self.given
                    .iter()
                    .any(|own| own == leaf)
                    .then_some(true)
                    .ok_or(CertificateError::UnknownIssuer)?
            }
            other => other.map(|()| false)?,
        };
        let Some(prefix) = &self.uri_prefix else {
            return if is_pinned { Ok(()) } else { verify_server_name(&parsed, name) }
                .map(|()| ServerCertVerified::assertion());
        };
        let leaf = webpki::EndEntityCert::try_from(leaf).map_err(|_| CertificateError::BadEncoding)?;
        if leaf.valid_uri_names().any(|uri| uri.starts_with(prefix)) {
            return Ok(ServerCertVerified::assertion());
        }
        let mismatch = std::io::Error::other(format!("it has no URI that starts with {prefix}"));
        Err(CertificateError::Other(OtherError(Arc::new(mismatch))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
