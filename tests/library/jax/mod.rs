//! `pjrt-jax`, on the files that tests/jax/cases.py saved with JAX 0.12.2. servers/jax_*.rs use fresh ones.

mod calls;
pub mod cases;
mod files;
pub mod kernels;
pub mod weights;

use std::path::{Path, PathBuf};

use pjrt::Client;
use pjrt_jax::{Export, Model};

use crate::support::{Child, cpu, home, install};
use cases::Case;

pub fn saved() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../jax/saved")
}

pub fn client() -> Client {
    cpu().client().build().unwrap()
}

pub fn export(name: &str) -> Export {
    Export::open(saved().join(format!("{name}.jax"))).unwrap()
}

fn model(client: &Client, name: &str) -> (Model, Case) {
    (Model::new(client, &export(name)).unwrap(), Case::named(&saved(), name))
}

/// A fresh process for the current test, with the CPU plugin and LAPACK installed and no Python to be found.
pub fn child_with_lapack(case: &str) -> Child {
    install("cpu");
    pjrt_jax::lapack_installer().unwrap().home(home()).install().unwrap();
    let mut child = Child::new(case);
    child.0.env("PATH", "");
    child
}

#[track_caller]
fn with_lapack(body: impl FnOnce()) {
    match Child::case() {
        Some(_) => body(),
        None => drop(child_with_lapack("").passes()),
    }
}

#[test]
fn saved_functions_give_jaxs_results() {
    with_lapack(|| {
        let client = client();
        let cases: Vec<Case> = Case::all(&saved()).into_iter().filter(|case| case.dims.is_none()).collect();
        assert!(cases.len() > 15);
        cases.iter().for_each(|case| case.check(&client, &case.export()));
    });
}
