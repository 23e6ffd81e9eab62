//! Reads `redis://[[user]:password@]host[:port][/db][?ca=…&cert=…&key=…]`.

use crate::Result;
use crate::kv::server_url::ServerUrl;
use crate::kv::tls_files::TlsFiles;

const DEFAULT_PORT: u16 = 6379;
const FORM: &str = "Write redis://[[user]:password@]host[:port][/db], or rediss://…?ca=FILE&cert=FILE&key=FILE for TLS. \
                    Percent-encode any ? % in a password, and any @ & % in a path.";

/// It is not `Debug`, so that its password cannot be printed.
pub(super) struct Target {
    /// The URL without credentials or parameters.
    pub address: String,
    pub host: String,
    pub port: u16,
    pub database: u32,
    /// The user, which may be empty, and the password.
    pub login: Option<[Vec<u8>; 2]>,
    pub tls: Option<TlsFiles>,
}

pub(super) fn parse(url: &str) -> Result<Target> {
    let url = ServerUrl::parse(url, DEFAULT_PORT, FORM)?;
    let [(host, port)] = &url.servers[..] else { return Err(url.refuse("has several hosts")) };
    let (database, address) = match url.path.parse() {
        _ if url.path.is_empty() => (0, url.address()),
        Ok(0) => (0, url.address()),
        Ok(number) => (number, format!("{}/{number}", url.address())),
        Err(_) => return Err(url.refuse("has a database that is not a number")),
    };
    let (host, tls) =
        (host.trim_matches(['[', ']']).into(), url.tls_files(matches!(&*url.scheme, "rediss" | "valkeys"))?);
    Ok(Target { address, host, port: *port, database, login: url.credentials.clone(), tls })
}
