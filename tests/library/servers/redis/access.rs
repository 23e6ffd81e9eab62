//! URLs, passwords and TLS.

use std::time::Duration;

use pjrt::ErrorKind;
use pjrt::kv::{open, open_with_timeout};

use super::Redis;
use crate::kv::contract::LONG;
use crate::servers::harness::make_certificates;
use crate::support::{assert_error, scratch};

#[track_caller]
fn assert_discreet<T: std::fmt::Debug>(result: pjrt::Result<T>, kind: ErrorKind, part: &str) {
    let error = assert_error(result, kind, &[part]);
    assert!(!format!("{error:#?}").contains("sesame"), "{error}");
}

/// Opening connects to nothing.
#[test]
fn urls_are_read_and_never_repeated() {
    for (url, address) in [
        ("redis://localhost", "redis://localhost:6379"),
        ("REDIS://me:sesame@localhost:7/", "redis://localhost:7"),
        ("redis://sesame:1/2@localhost", "redis://localhost:6379"),
        ("valkey://:se@sa:me@[::1]/2", "valkey://[::1]:6379/2"),
    ] {
        assert_eq!(format!("{:?}", open(url).unwrap()), format!("Store({address:?})"));
    }
    for (url, fault) in [
        ("redis://", "host"),
        ("redis://:sesame@", "host"),
        ("redis://::1", "brackets"),
        ("redis://sesame@localhost", "colon"),
        ("redis://me:sesame", "port"),
        ("redis://localhost:0", "port"),
        ("redis://me:sesame?@localhost", "%3F"),
        ("redis://a,b", "several hosts"),
        ("redis://localhost/sesame", "database"),
        ("redis://localhost?ca=sesame", "only the schemes with TLS"),
        ("rediss://localhost?password=sesame", "other than"),
        ("rediss://localhost?ca=a&ca=b", "repeated"),
        ("rediss://localhost?key=sesame", "only one"),
    ] {
        assert_discreet(open(url), ErrorKind::InvalidArgument, fault);
    }
}

#[test]
fn passwords_are_checked_at_once() {
    let server = Redis::start_with("redis-server", &["--requirepass", "sesame/é@"]);
    // The rights that the manual asks for.
    let rights = "~{pjrt}:* +multi +exec +xadd +xread +zadd +zrem +zrangebylex +unlink +select";
    server.ask(&format!(
        "AUTH sesame/é@\r\nACL SETUSER me on >sesame2 {rights}\r\nACL SETUSER idle on >sesame3"
    ));
    let store = |login: &str| {
        open_with_timeout(&format!("redis://{login}127.0.0.1:{}/1", server.port.number), LONG).unwrap()
    };
    for login in [":sesame%2Fé%40@", "me:sesame2@"] {
        let store = store(login);
        store.put("key", b"value").unwrap();
        assert_eq!(store.get("key", LONG).unwrap(), b"value");
        store.delete_prefix("").unwrap();
    }
    for login in [":sesame@", "me:sesame@", ""] {
        assert_discreet(store(login).get("key", LONG), ErrorKind::Store, "password");
    }
    assert_discreet(store("idle:sesame3@").try_get("key"), ErrorKind::Store, "NOPERM");
    // The server hangs up in the middle of this one.
    assert_discreet(
        open(&server.url()).unwrap().put("key", &vec![0; 32 << 20]),
        ErrorKind::Store,
        "password",
    );
}

#[test]
fn a_password_that_the_server_echoes_is_not_printed() {
    let server = Redis::start_with("redis-server", &["--rename-command", "AUTH", ""]);
    let store = open(&server.url().replace("//", "//:sesame@")).unwrap();
    assert_discreet(store.try_get("key"), ErrorKind::Store, "password");
}

#[test]
fn tls_checks_both_sides() {
    let folder = scratch();
    make_certificates(folder.path());
    let file = |name: &str| folder.path().join(name).display().to_string();
    let (ca, cert, key) = (file("ca.pem"), file("server.pem"), file("server.key"));
    let ports = ["--port", "0", "--tls-port", "PORT", "--requirepass", "sesame"];
    let files = ["--tls-ca-cert-file", &ca, "--tls-cert-file", &cert, "--tls-key-file", &key];
    let server = Redis::start_with("redis-server", &[ports, files].concat());
    let identity = format!("cert={}&key={}", file("client.pem"), file("client.key"));
    let store =
        |host: &str, query: &str| open(&format!("rediss://:sesame@{host}:{}?{query}", server.port.number));

    let (good, value) = (store("127.0.0.1", &format!("ca={ca}&{identity}")).unwrap(), vec![7; 3 << 20]);
    good.put("key", &value).unwrap();
    assert!(good.get("key", LONG).unwrap() == value);
    assert_error(good.get("absent", Duration::from_millis(30)), ErrorKind::TimedOut, &["rediss://127.0.0.1"]);

    for (host, query) in [
        ("127.0.0.1", format!("ca={}&{identity}", file("other.pem"))),
        ("127.0.0.1", identity.clone()),
        ("localhost", format!("ca={ca}&{identity}")),
        ("127.0.0.1", format!("ca={ca}")),
    ] {
        assert_discreet(store(host, &query).unwrap().try_get("key"), ErrorKind::Store, "TLS failed");
    }
    assert_discreet(store("127.0.0.1", &format!("ca={key}")), ErrorKind::InvalidArgument, "certificate");
    assert_discreet(store("127.0.0.1", &format!("ca={}", file("none"))), ErrorKind::NotFound, "none");
}
