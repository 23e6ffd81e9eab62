//! Turns an `xla://` URL, and JAX's variables for mutual TLS, into an endpoint.

use std::path::PathBuf;

use crate::kv::grpc::{self, Endpoints, tls};
use crate::kv::server_url::ServerUrl;
use crate::kv::tls_files::{Renewed, TlsFiles};
use crate::plugin::load::reading_environment;
use crate::{Error, Result};

/// JAX has no default, but this is the port that it picks on GKE.
const DEFAULT_PORT: u16 = 8482;
const FORM: &str = "Write xla://host:port, with the coordinator address of jax.distributed.initialize. \
                    For mutual TLS, add ?ca=FILE&cert=FILE&key=FILE, and perhaps &peer_uri_prefix=PREFIX.";

/// Returns the address for messages too.
pub(super) fn parse(url: &str) -> Result<(String, Endpoints)> {
    let url = ServerUrl::parse(url, DEFAULT_PORT, FORM)?;
    let ([server], None, "") = (&url.servers[..], &url.credentials, &*url.path) else {
        return Err(url.refuse("has a user, a path or several hosts, which xla:// does not take"));
    };
    let (files, uri_prefix) = match &*url.query {
        "" => reading_environment(from_variables)?,
        query => from_query(query).map_err(|fault| url.refuse(fault))?,
    };
    let server = server.clone();
    let make = move |files: &TlsFiles| {
        Ok(vec![match (&files.ca, &files.identity, &uri_prefix) {
            (None, None, None) => grpc::endpoint("http", &server)?,
            (Some(_), Some(_), _) => {
                tls::secure(grpc::endpoint("https", &server)?, &server.0, files, uri_prefix.clone())?
            }
            _ => return Err(incomplete()),
        }])
    };
    Ok((url.address(), Renewed::new(files, make)?.into()))
}

fn incomplete() -> Error {
    Error::invalid("mutual TLS needs an authority, a certificate and its key").advise(
        "Give all of ca=, cert= and key= in the URL, or all of JAX_MTLS_CA_FILE, JAX_MTLS_CERT_FILE and JAX_MTLS_KEY_FILE.",
    )
}

fn from_query(query: &str) -> Result<(TlsFiles, Option<String>), &'static str> {
    const PREFIX: &str = "peer_uri_prefix=";
    let (prefixes, others): (Vec<_>, Vec<_>) = query.split('&').partition(|part| part.starts_with(PREFIX));
    let files = TlsFiles::parse(&others.join("&"))?;
    let decode =
        |part: &str| percent_encoding::percent_decode_str(&part[PREFIX.len()..]).decode_utf8_lossy().into();
    match prefixes[..] {
        [] => Ok((files, None)),
        [prefix] => Ok((files, Some(decode(prefix)))),
        _ => Err("has a repeated parameter"),
    }
}

fn from_variables() -> Result<(TlsFiles, Option<String>)> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let [ca, cert, key] = ["JAX_MTLS_CA_FILE", "JAX_MTLS_CERT_FILE", "JAX_MTLS_KEY_FILE"]
        .map(|name| variable(name).map(PathBuf::from));
    // JAX's words for true.
    let must_be_secure = variable("JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS").is_some_and(|value| {
        ["y", "yes", "t", "true", "on", "1"].iter().any(|word| value.eq_ignore_ascii_case(word))
    });
    if cert.is_some() != key.is_some() {
        return Err(incomplete());
    }
    if must_be_secure && cert.is_none() {
        return Err(incomplete().context("JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS is set"));
    }
    let uri_prefix = variable("JAX_MTLS_PEER_URI_PREFIX").map(|prefix| prefix.to_string_lossy().into());
    Ok((TlsFiles { ca, identity: cert.zip(key) }, uri_prefix))
}
