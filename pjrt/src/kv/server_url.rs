//! The URL of a network store. Messages repeat no part of it, since any part may be a misplaced password.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// `scheme://[[user]:password@]host[:port][,host…][/path][?query]`. It is not `Debug`, because it holds the password.
pub struct ServerUrl {
    pub scheme: String,
    /// User and password, decoded.
    pub credentials: Option<[Vec<u8>; 2]>,
    /// There is at least one. An IPv6 address keeps its brackets.
    pub servers: Vec<(String, u16)>,
    /// Without its slash.
    pub path: String,
    pub query: String,
    /// The advice for a URL that is refused.
    form: &'static str,
}

/// A fault completes "the store's URL …".
type Parsed<T> = std::result::Result<T, &'static str>;

fn refuse(fault: &str, form: &str) -> Error {
    Error::invalid(format!("the store's URL {fault}")).advise(form)
}

impl ServerUrl {
    pub fn parse(url: &str, default_port: u16, form: &'static str) -> Result<Self> {
        parse(url.trim(), default_port, form).map_err(|fault| refuse(fault, form))
    }

    pub fn refuse(&self, fault: &str) -> Error {
        refuse(fault, self.form)
    }

    /// Returns the URL's scheme and servers.
    pub fn address(&self) -> String {
        let servers: Vec<_> = self.servers.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        format!("{}://{}", self.scheme, servers.join(","))
    }

    /// Returns the files in the query, which only a scheme that `is_secure` may have.
    #[cfg(any(feature = "etcd", feature = "redis"))]
    pub fn tls_files(&self, is_secure: bool) -> Result<Option<super::tls_files::TlsFiles>> {
        match is_secure {
            true => {
                super::tls_files::TlsFiles::parse(&self.query).map(Some).map_err(|fault| self.refuse(fault))
            }
            false if self.query.is_empty() => Ok(None),
            false => Err(self.refuse("has parameters, which only the schemes with TLS take")),
        }
    }
}

fn parse(url: &str, default_port: u16, form: &'static str) -> Parsed<ServerUrl> {
    let (scheme, rest) = url.split_once("://").ok_or("has no scheme")?;
    let (credentials, rest) = match rest.rsplit_once('@') {
        Some((before, _)) if before.contains('?') => {
            return Err("is ambiguous: write ? as %3F in a password, and @ as %40 in a parameter");
        }
        Some((before, rest)) => {
            let (user, password) = before.split_once(':').ok_or("has no colon before its password")?;
            (Some([user, password].map(|text| percent_decode_str(text).collect())), rest)
        }
        None => (None, rest),
    };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, path) = place.split_once('/').unwrap_or((place, ""));
    let server = |text| host_and_port(text, default_port).map(|(host, port)| (host.to_owned(), port));
    let (scheme, servers) =
        (scheme.to_ascii_lowercase(), servers.split(',').map(server).collect::<Parsed<_>>()?);
    Ok(ServerUrl { scheme, credentials, servers, path: path.into(), query: query.into(), form })
}

fn host_and_port(text: &str, default_port: u16) -> Parsed<(&str, u16)> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
        None => (text, Some(default_port)),
    };
    let is_valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(literal) => literal.parse::<Ipv6Addr>().is_ok(),
        None => {
            (1..=253).contains(&host.len())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        }
    };
    if !is_valid {
        return Err("has no valid host: a name, an IPv4 address, or an IPv6 address in brackets");
    }
    Ok((host, port.ok_or("has a port that is not a number from 1 to 65535")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_have_ports_and_no_credentials() {
        for (url, address) in [
            ("ETCD://host/", "etcd://host:7"),
            ("etcd://[::1]", "etcd://[::1]:7"),
            ("etcds://me:p@s/s@[::1]:8,b?ca=/x", "etcds://[::1]:8,b:7"),
        ] {
            assert_eq!(ServerUrl::parse(url, 7, "").unwrap().address(), address);
        }
        let target = ServerUrl::parse("etcd://m%3Ae:a:%40@h?ca=a%20b", 7, "").unwrap();
        assert_eq!(target.credentials, Some(["m:e".into(), "a:@".into()]));
        assert_eq!(target.query, "ca=a%20b");
    }

    #[test]
    fn refusals_repeat_nothing() {
        for rest in ["", "me:secret", "secret@h", "me:secret?@h", "me:secret@", "::1", "h:0", "a,"] {
            let error = ServerUrl::parse(&format!("etcd://{rest}"), 7, "").err().expect(rest);
            assert!(!error.to_string().contains("secret"), "{error}");
        }
    }
}
