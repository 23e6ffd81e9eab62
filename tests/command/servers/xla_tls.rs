//! Mutual TLS with the service of jaxlib 0.12.2.

use std::path::Path;
use std::time::Duration;

use pjrt::{ErrorKind, Job};

use crate::support::{assert_contains, assert_error, pjrt, run, scratch};
use library_tests::servers::harness::make_certificates;
use library_tests::servers::xla::Xla;

fn service(folder: &Path, name: &str, peer_uri_prefix: Option<&str>) -> Xla {
    make_certificates(folder);
    let mut xla = Xla::stopped("0.12.2", 1);
    let [cert, key] = ["pem", "key"].map(|ending| folder.join(format!("{name}.{ending}")));
    let options = serde_json::json!({
        "mtls_ca_file": folder.join("ca.pem"), "mtls_cert_file": cert, "mtls_key_file": key,
        "mtls_peer_uri_prefix": peer_uri_prefix,
    });
    xla.options = options.to_string();
    xla.resume();
    xla
}

fn join(xla: &Xla, folder: &Path, query: &str) -> pjrt::Result<Job> {
    let url = format!("{}?{}", xla.url(), query.replace("./", &format!("{}/", folder.display())));
    xla.node(0).store_url(url).timeout(Duration::from_secs(3)).join()
}

#[test]
fn each_side_checks_the_other() {
    let folder = scratch();
    let xla = service(folder.path(), "server", None);
    let join = |query| join(&xla, folder.path(), query);
    join("ca=./ca.pem&cert=./client.pem&key=./client.key").unwrap().store().put("key", b"value").unwrap();
    assert_error(
        join("ca=./other.pem&cert=./client.pem&key=./client.key"),
        ErrorKind::Store,
        &["TLS", "peer certificate"],
    );
    assert_contains(join("ca=./ca.pem&cert=./other.pem&key=./other.key").unwrap_err(), &[&xla.url()]);
    assert_error(join(""), ErrorKind::Unreachable, &[&xla.url()]);
    for partial in ["ca=./ca.pem", "cert=./client.pem&key=./client.key", "peer_uri_prefix=spiffe://a/"] {
        assert_error(join(partial), ErrorKind::InvalidArgument, &["all of ca=, cert= and key="]);
    }

    let mut get = pjrt(&["kv", "--store", &xla.url(), "--node-id", "0", "--nodes", "1", "get", "key"]);
    get.env("JAX_DISTRIBUTED_VERIFY_SECURE_CREDENTIALS", "True");
    assert_contains(run(&mut get).exits(1).stderr, &["SECURE_CREDENTIALS is set", "JAX_MTLS_CA_FILE"]);
    let files = [("CA", "ca.pem"), ("CERT", "client.pem"), ("KEY", "client.key")];
    get.envs(files.map(|(name, file)| (format!("JAX_MTLS_{name}_FILE"), folder.path().join(file))));
    assert_eq!(run(&mut get).exits(0).stdout, "value");
}

#[test]
fn a_uri_prefix_replaces_the_host_name_and_not_the_authority() {
    let folder = scratch();
    let xla = service(folder.path(), "spiffe", Some("spiffe://example.org/"));
    let join = |rest| join(&xla, folder.path(), &format!("cert=./spiffe.pem&key=./spiffe.key&{rest}"));
    join("ca=./ca.pem&peer_uri_prefix=spiffe://example.org/").unwrap().store().put("key", b"").unwrap();
    assert_error(join("ca=./ca.pem"), ErrorKind::Store, &["not valid for name"]);
    assert_error(
        join("ca=./ca.pem&peer_uri_prefix=spiffe://example.com/"),
        ErrorKind::Store,
        &["no URI that starts"],
    );
    assert_error(
        join("ca=./other.pem&peer_uri_prefix=spiffe://example.org/"),
        ErrorKind::Store,
        &["UnknownIssuer"],
    );
    assert_error(
        join("ca=./ca.pem&peer_uri_prefix=spiffe://example"),
        ErrorKind::InvalidArgument,
        &["slash"],
    );
}
