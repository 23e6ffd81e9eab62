//! Turns an `etcd://` or `etcds://` URL into endpoints.

use std::time::Duration;

use tonic::transport::Endpoint;

use crate::Result;
use crate::kv::grpc::{self, Link, tls};
use crate::kv::server_url::ServerUrl;
use crate::kv::tls_files::{Renewed, TlsFiles};

const DEFAULT_PORT: u16 = 2379;
const FORM: &str =
    "Write etcd://[user:password@]host[:port], or for TLS etcds://…[?ca=FILE&cert=FILE&key=FILE].";
/// etcd hangs up on a client that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// A user and a password.
pub type Credentials = (String, String);

pub(super) fn parse(url: &str) -> Result<(Link, Option<Credentials>)> {
    let url = ServerUrl::parse(url, DEFAULT_PORT, FORM)?;
    let credentials = match url.credentials.clone().map(|both| both.map(String::from_utf8)) {
        _ if !url.path.is_empty() => return Err(url.refuse("has a path")),
        Some([Ok(user), Ok(password)]) if !user.is_empty() => Some((user, password)),
        Some([Ok(_), Ok(_)]) => return Err(url.refuse("needs both a user and a password before the @")),
        Some(_) => return Err(url.refuse("has an escape that is not UTF-8")),
        None => None,
    };
    let (is_secure, address) = (url.scheme == "etcds", url.address());
    let files = url.tls_files(is_secure)?.unwrap_or_default();
    let make = move |files: &TlsFiles| {
        url.servers.iter().map(|server| endpoint(server, is_secure.then_some(files))).collect()
    };
    Ok((Link::new(address, Renewed::new(files, make)?.into()), credentials))
}

fn endpoint(server: &(String, u16), files: Option<&TlsFiles>) -> Result<Endpoint> {
    let endpoint = grpc::endpoint(if files.is_some() { "https" } else { "http" }, server)?
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(ANSWER_TIME);
    match files {
        Some(files) => tls::secure(endpoint, &server.0, files, None),
        None => Ok(endpoint),
    }
}
